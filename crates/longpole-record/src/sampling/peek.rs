//! Looks at threads and processes from outside, which they cannot notice.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use longpole_unwind::{Registers, Snapshot};

use super::event::ThreadId;
use crate::procfs::{self, Mapped};

const STACK_BYTES: usize = 16 << 10;

pub fn exists(thread: ThreadId) -> bool {
    fs::exists(format!("/proc/{}/task/{}", thread.pid, thread.tid)).unwrap_or(true)
}

/// The code that a thread has mapped now.
pub fn mappings(thread: ThreadId) -> impl Iterator<Item = Mapped> {
    let all = procfs::mappings(format!("/proc/{}/task/{}/maps", thread.pid, thread.tid));
    all.into_iter().flatten().filter(|mapped| mapped.is_code)
}

/// `None` if it runs. An error if it has ended, or is not ours to look at.
pub fn peek(thread: ThreadId) -> io::Result<Option<Box<Snapshot>>> {
    let folder = format!("/proc/{}/task/{}", thread.pid, thread.tid);
    let state = File::open(format!("{folder}/syscall"))?;
    let read_line = || {
        let mut line = [0; 256];
        let length = state.read_at(&mut line, 0)?;
        Ok::<_, io::Error>(String::from_utf8_lossy(&line[..length]).into_owned())
    };
    let line = read_line()?;
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut last_words = line.split_whitespace().rev().map_while(hex);
    let (Some(counter @ 1..), Some(stack_pointer)) = (last_words.next(), last_words.next()) else {
        return Ok(None);
    };
    let mut snapshot = Snapshot { registers: Registers::default(), stack: vec![0; STACK_BYTES] };
    snapshot.registers.set(Registers::PROGRAM_COUNTER, Some(counter));
    snapshot.registers.set(Registers::STACK_POINTER, Some(stack_pointer));
    let mut memory = File::open(format!("{folder}/mem"))?;
    io::Seek::seek(&mut memory, io::SeekFrom::Start(stack_pointer))?;
    let length = memory.read(&mut snapshot.stack).unwrap_or(0);
    snapshot.stack.truncate(length);
    // If it has moved on meanwhile, the copy may be torn.
    Ok((read_line()? == line).then(|| Box::new(snapshot)))
}
