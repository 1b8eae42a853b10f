//! One thread's open Python calls and operators, and the names that it has given the recorder.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::event::{ENTER, EXIT};
use longpole_spool::message::Message;
use longpole_spool::python::{self, MOST_NAMES, OPERATOR};

use super::api::{API, Object};
use crate::process::FORK_LOCAL;
use crate::{clock, thread};

/// All zeroes is a new thread's state.
pub struct ThreadState(RefCell<Option<Box<Stacks>>>);

impl ThreadState {
    pub fn release(&self) {
        let _ = self.0.try_borrow_mut().map(|mut stacks| stacks.take());
    }
}

#[inline]
pub fn with<T>(work: impl FnOnce(&mut Stacks) -> T) -> Option<T> {
    let mut stacks = thread::current().python.0.try_borrow_mut().ok()?;
    let stacks = stacks.get_or_insert_default();
    let image = FORK_LOCAL.image.load(Relaxed);
    if stacks.image != image {
        stacks.begin_image(image);
    }
    Some(work(stacks))
}

#[derive(Clone, Copy)]
pub struct Code {
    /// Counts the process's code objects.
    pub number: usize,
    /// In a folder such as `site-packages`.
    pub is_installed: bool,
}

#[derive(Clone, Copy)]
enum Level {
    /// It has no name if it was inherited through `fork`.
    Function { frame: Object, name: Option<u32>, is_installed: bool },
    /// It lasts for so many calls that are not Python's, or with none for the function above it.
    Line { calls: u32 },
}

#[derive(Default)]
struct Names {
    count: u32,
    /// By the number of the code object.
    functions: Vec<Option<u32>>,
    lines: BTreeMap<(u32, u32), u32>,
    operators: BTreeMap<Vec<u8>, u32>,
}

impl Names {
    #[cold]
    fn add(&mut self, message: &Message) -> Option<u32> {
        (self.count < MOST_NAMES && thread::current().stream.write(message)).then_some(())?;
        self.count += 1;
        Some(self.count - 1)
    }
}

#[derive(Default)]
pub struct Stacks {
    image: u32,
    levels: Vec<Level>,
    /// The addresses by which PyTorch knows them.
    operators: Vec<usize>,
    pub pushed_ranges: Vec<usize>,
    names: Names,
}

fn write(kind: u64, name: u32, depth: usize, time: u64) {
    thread::current().stream.write_event(time, python::tag(kind, name, depth));
}

impl Stacks {
    #[cold]
    fn begin_image(&mut self, image: u32) {
        (self.image, self.names) = (image, Names::default());
        for level in &mut self.levels {
            if let Level::Function { name, .. } = level {
                *name = None;
            }
        }
    }

    fn push(&mut self, level: Level, name: u32, time: u64) {
        write(ENTER, name, self.levels.len(), time);
        self.levels.push(level);
    }

    fn pop(&mut self, time: u64) -> Option<Level> {
        self.levels.pop().inspect(|_| write(EXIT, 0, self.levels.len(), time))
    }

    /// `describe` gives its name, its file and its first line.
    #[inline]
    pub fn enter_function(
        &mut self,
        frame: Object,
        code: Code,
        describe: impl FnOnce() -> Option<(Vec<u8>, Vec<u8>, u32)>,
    ) -> Option<()> {
        let name = self.names.functions.get(code.number).copied().flatten().or_else(|| {
            let (name, file, line) = describe()?;
            let name = self.names.add(&Message::PythonFunction { name: &name, file: &file, line });
            self.names.functions.resize(self.names.functions.len().max(code.number + 1), None);
            self.names.functions[code.number] = name;
            name
        })?;
        let time = clock::now();
        // A kernel's innermost line is a framework's. This one is the user's.
        if code.is_installed
            && matches!(self.levels.last(), Some(Level::Function { is_installed: false, .. }))
        {
            self.push_line(0, time);
        }
        self.push(
            Level::Function { frame, name: Some(name), is_installed: code.is_installed },
            name,
            time,
        );
        Some(())
    }

    /// If `wanted` is open, ends the innermost function and returns its frame.
    #[inline]
    pub fn leave_toward(&mut self, wanted: Object, time: u64) -> Option<Object> {
        self.levels
            .iter()
            .rfind(|level| matches!(level, Level::Function { frame, .. } if *frame == wanted))?;
        self.leave_function(time)
    }

    #[inline]
    fn leave_function(&mut self, time: u64) -> Option<Object> {
        loop {
            if let Level::Function { frame, .. } = self.pop(time)? {
                if matches!(self.levels.last(), Some(Level::Line { calls: 0 })) {
                    self.pop(time);
                }
                return Some(frame);
            }
        }
    }

    pub fn leave_all(&mut self, time: u64) -> Vec<Object> {
        std::iter::from_fn(|| self.leave_function(time)).collect()
    }

    fn push_line(&mut self, calls: u32, time: u64) -> Option<()> {
        let &Level::Function { frame, name: Some(function), .. } = self.levels.last()? else {
            return None;
        };
        // SAFETY: we hold a reference to the frame, which is this thread's. Its line is only read,
        // so that needs no GIL.
        let line = u32::try_from(unsafe { (API.get()?.line_of)(frame) }).ok()?;
        let name = self.names.lines.get(&(function, line)).copied().or_else(|| {
            let name = self.names.add(&Message::PythonLine { function, line })?;
            Some(*self.names.lines.entry((function, line)).or_insert(name))
        })?;
        self.push(Level::Line { calls }, name, time);
        Some(())
    }

    pub fn enter_line(&mut self, time: u64) {
        match self.levels.last_mut() {
            Some(Level::Line { calls }) => *calls += 1,
            _ => _ = self.push_line(1, time),
        }
    }

    pub fn leave_line(&mut self) {
        match self.levels.last_mut() {
            Some(Level::Line { calls: 1 }) => _ = self.pop(clock::now()),
            Some(Level::Line { calls: calls @ 2.. }) => *calls -= 1,
            _ => {}
        }
    }

    pub fn is_in_operator(&self) -> bool {
        !self.operators.is_empty()
    }

    pub fn enter_operator(&mut self, address: usize, text: &[u8]) {
        self.enter_line(clock::now());
        let name = self.names.operators.get(text).copied().or_else(|| {
            let name = self.names.add(&Message::Operator { name: text })?;
            Some(*self.names.operators.entry(text.into()).or_insert(name))
        });
        name.inspect(|name| write(ENTER, OPERATOR | name, self.operators.len(), clock::now()));
        self.operators.push(address);
    }

    pub fn leave_operator(&mut self, address: usize) -> Option<()> {
        let (time, depth) =
            (clock::now(), self.operators.iter().rposition(|&open| open == address)?);
        while self.operators.len() > depth {
            self.operators.pop();
            write(EXIT, OPERATOR, self.operators.len(), time);
            self.leave_line();
        }
        Some(())
    }
}
