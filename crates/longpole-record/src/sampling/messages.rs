//! What the spool's messages say about stacks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use longpole_spool::message::Message;
use longpole_spool::sampling::{Mode, StackCopy};
use longpole_unwind::{Registers, Snapshot};

use super::event::{Event, Kind, ThreadId};
use crate::decode::Output;

/// Looks at each message of a thread. Returns true for those that concern nobody else.
pub fn take_message(
    message: &Message,
    time_ns: i64,
    (pid, tid): (u32, u32),
    is_foreign: bool,
    out: &mut Output,
) -> bool {
    let is_ours = matches!(
        message,
        Message::ReturnSlot { .. } | Message::TimerSample { .. } | Message::LongWait { .. }
    );
    let Some(sampler) = &mut out.sampler else { return is_ours };
    let tid = if let Message::TimerSample { tid, .. } = *message { tid } else { tid };
    let (thread, by_timer) = (ThreadId { pid, tid }, sampler.mode == Mode::Timer);
    // Perf events know a process of another pid namespace by another pid.
    if is_foreign && !by_timer {
        sampler.rows.has_foreign = true;
        return is_ours;
    }
    let kind = match *message {
        Message::ReturnSlot { slot, return_address, .. } => {
            Kind::ReturnSlot { slot, return_address }
        }
        Message::LongWait { start, site, ref stack, .. } => {
            Kind::Waited { since_ns: out.clock.ns(start), site, snapshot: snapshot(stack) }
        }
        Message::TimerSample { cpu_ns, ref stack, .. } => match snapshot(stack) {
            snapshot if by_timer => {
                Kind::Ran { weight_ns: cpu_ns.min(1 << 48).cast_signed(), snapshot }
            }
            Some(snapshot) => Kind::LeftKernel(snapshot),
            None => return true,
        },
        // Perf events tell the rest, and of more programs.
        _ if !by_timer => return false,
        Message::ProgramStart { .. } => Kind::Executed { name: None },
        Message::Forked { parent_pid, .. } => Kind::Forked { parent_pid },
        Message::ModuleLoaded { base, path, .. } => {
            let path = Path::new(OsStr::from_bytes(path));
            let whole = Path::new(&format!("/proc/{pid}/cwd")).join(path);
            let resolved = whole.canonicalize().or_else(|_| path.canonicalize());
            Kind::Loaded { base, path: resolved.unwrap_or_else(|_| path.into()) }
        }
        Message::ModuleUnloaded { base, .. } => Kind::Unloaded { base },
        Message::ThreadStart { .. } if !is_foreign => {
            sampler.shared.threads().insert(thread, time_ns);
            return false;
        }
        Message::ThreadEnd { .. } => Kind::ThreadEnded,
        Message::Exiting { .. } => Kind::ProcessEnded,
        _ => return false,
    };
    sampler.events.extend(sampler.shared.admit(Event { time_ns, thread, kind }));
    is_ours
}

fn snapshot(copy: &StackCopy) -> Option<Box<Snapshot>> {
    let words: &[_; Registers::COUNT] = copy.registers.as_chunks().0.try_into().ok()?;
    let registers = Registers::all(words.map(u64::from_le_bytes));
    Some(Box::new(Snapshot { registers, stack: copy.memory.to_vec() }))
}
