//! Looks at threads and processes from outside, which they cannot notice.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use longpole_unwind::{Registers, Snapshot};

use super::event::{Mapped, ThreadId};

const STACK_BYTES: usize = 16 << 10;

pub fn exists(thread: ThreadId) -> bool {
    fs::exists(format!("/proc/{}/task/{}", thread.pid, thread.tid)).unwrap_or(true)
}

/// The code that a thread has mapped now.
pub fn mappings(thread: ThreadId) -> Vec<Mapped> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |word| u64::from_str_radix(word, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        field().filter(|permissions| permissions.contains('x'))?;
        let (offset, _device, inode) = (hex(field()?)?, field()?, field()?.parse().ok()?);
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Mapped { range: hex(start)?..hex(end)?, offset, inode, path })
    };
    let maps = fs::read(format!("/proc/{}/task/{}/maps", thread.pid, thread.tid));
    maps.unwrap_or_default().split(|&byte| byte == b'\n').filter_map(parse).collect()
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
