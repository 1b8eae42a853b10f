//! Changes a process's code while all of its threads are stopped.

use std::io;
use std::time::Duration;

use longpole_spool::plan::{Joined, LiveEdit};

use super::process::{Memory, Process};
use super::ptrace::Thread;

const MOST_ROUNDS: usize = 20;
const PAUSE: Duration = Duration::from_millis(2);
/// Signal handlers' frames are looked for this far up each stack.
const STACK_BYTES: u64 = 256 << 10;

/// Makes the edits. Returns how many could not be made, since a thread stayed in their code.
pub fn make(pid: u32, joined: &Joined) -> io::Result<usize> {
    let is_inside = |edit: &LiveEdit| edit.address + 1..edit.address + u64::from(edit.moved_bytes);
    in_rounds(pid, joined, &joined.stale_words, |edit| (edit.old, edit.new), is_inside)
}

/// Undoes those that are still there.
pub fn undo(pid: u32, joined: &Joined) -> io::Result<usize> {
    // A thread may be between a hop and the jump that it leads to.
    let is_inside = |edit: &LiveEdit| edit.address..edit.address + u64::from(edit.is_landing);
    in_rounds(pid, joined, &[], |edit| (edit.new, edit.old), is_inside)
}

fn in_rounds<'a>(
    pid: u32,
    joined: &Joined<'a>,
    mut stale_words: &[u64],
    change: impl Fn(&LiveEdit<'a>) -> (&'a [u8], &'a [u8]),
    in_the_way: impl Fn(&LiveEdit) -> std::ops::Range<u64>,
) -> io::Result<usize> {
    let mut pending = Vec::from_iter(&joined.edits);
    for round in 0..MOST_ROUNDS {
        if pending.is_empty() {
            break;
        }
        std::thread::sleep(PAUSE * round.min(1) as u32);
        let process = Process::read(pid)?;
        let (threads, memory) = (Thread::stop_all(&process)?, process.memory()?);
        // A thread that has come meanwhile has a stack that was not mapped before.
        let process = Process::read(pid)?;
        let mut places = Vec::new();
        for (thread, registers) in &threads {
            thread.resume_transfer(*registers, &memory, joined.resume_transfer)?;
            places.push(registers.rip);
            places.extend(stack_words(&process, &memory, registers.rsp));
            for below in stale_words.iter().filter(|_| registers.fs_base != 0) {
                memory.write(registers.fs_base - below, &[0; 8])?;
            }
        }
        stale_words = &[];
        places.sort_unstable();
        let mut left = Vec::new();
        for edit in pending {
            let (range, (from, to)) = (in_the_way(edit), change(edit));
            let nearest = places.get(places.partition_point(|&place| place < range.start));
            if nearest.is_some_and(|place| range.contains(place)) {
                left.push(edit);
            } else if memory.read(edit.address, from.len()).is_ok_and(|now| now == from) {
                memory.write(edit.address, to)?;
            }
        }
        pending = left;
    }
    Ok(pending.len())
}

/// Among them is where each interrupted piece of code will go on.
fn stack_words(process: &Process, memory: &Memory, pointer: u64) -> Vec<u64> {
    let start = pointer & !7;
    let length =
        process.holding(start).map_or(0, |stack| (stack.range.end - start).min(STACK_BYTES));
    let bytes = memory.read(start, length as usize).unwrap_or_default();
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}
