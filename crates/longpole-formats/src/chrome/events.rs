//! The text of events, each of which a comma goes before.

use super::native::ArgsWriter;
use super::text::{put_microseconds, put_number, put_string};

/// What a viewer takes for a thread.
#[derive(Clone, Copy, Default)]
pub struct Row {
    pub pid: u32,
    pub tid: u32,
}

/// Its fields are added in turn, and `end` closes it.
#[must_use]
pub struct Event<'a>(&'a mut Vec<u8>);

impl<'a> Event<'a> {
    #[inline]
    pub fn begin(out: &'a mut Vec<u8>, phase: u8, name: &str, row: Row) -> Self {
        out.extend(b",\n{\"ph\":\"");
        out.extend([phase, b'"']);
        Self(out).text("name", name).number("pid", row.pid).number("tid", row.tid)
    }

    #[inline]
    pub fn text(mut self, key: &str, text: &str) -> Self {
        put_string(self.key(key), text.as_bytes());
        self
    }

    #[inline]
    pub fn number(mut self, key: &str, number: impl itoa::Integer) -> Self {
        put_number(self.key(key), number);
        self
    }

    #[inline]
    pub fn time(mut self, key: &str, time_ns: i64) -> Self {
        put_microseconds(self.key(key), time_ns);
        self
    }

    #[inline]
    pub fn end(self, fill: impl FnOnce(&mut ArgsWriter)) {
        let mut args = ArgsWriter::new(self.0);
        fill(&mut args);
        args.finish();
        self.0.push(b'}');
    }

    #[inline(always)]
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        self.0.extend(b",\"");
        self.0.extend(key.as_bytes());
        self.0.extend(b"\":");
        self.0
    }
}
