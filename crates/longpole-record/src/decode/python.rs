//! One thread's Python calls and PyTorch operators.

use std::path::Path;

use longpole_spool::event::{self, Tag};
use longpole_spool::message::Message;
use longpole_spool::python::{INTERPRETED, OPERATOR};
use longpole_trace::{Domain, LaneId, NameId, Spans, text};
use serde::{Deserialize, Serialize};

use super::Index;
use super::calls::{CallStack, Parked};
use crate::Limits;

#[derive(Default, Serialize, Deserialize)]
pub struct Python {
    /// By the thread's numbers for them.
    names: Vec<NameId>,
    /// That of the functions and lines, and that of the operators. Frames are parked only if an
    /// exit was dropped.
    stacks: [(CallStack, Parked); 2],
}

/// From the library's folder or the working folder on, and else with one folder.
fn short_path(path: &str) -> &str {
    let in_library = || Some(path.rsplit_once("/lib/python3")?.1.split_once('/')?.1);
    let here = || Path::new(path).strip_prefix(std::env::current_dir().ok()?).ok()?.to_str();
    let last_two = || path.rmatch_indices('/').nth(1).map_or(path, |(at, _)| &path[at + 1..]);
    path.rsplit_once("-packages/")
        .map(|it| it.1)
        .or_else(in_library)
        .or_else(here)
        .unwrap_or_else(last_two)
}

impl Python {
    pub fn on(lane: LaneId, limits: Limits) -> Self {
        let mut python = Self::default();
        for ((stack, _), limits) in python.stacks.iter_mut().zip([limits, Limits::default()]) {
            (stack.lane, stack.own_top, stack.limits) = (lane, u64::MAX, limits);
        }
        python
    }

    pub fn add_name(&mut self, message: &Message, index: &mut Index) -> Option<()> {
        let name = match *message {
            Message::PythonFunction { name, file, line } => {
                let (name, path) = (text::from_bytes(name), text::from_bytes(file));
                index.name(
                    Domain::Python,
                    file,
                    format!("{name} ({}:{line})", short_path(&path)).as_bytes(),
                )
            }
            Message::PythonLine { function, line } => {
                let path = index.catalog.names[*self.names.get(function as usize)?]
                    .scope
                    .clone()
                    .unwrap_or_default();
                index.name(
                    Domain::Python,
                    path.as_bytes(),
                    format!("{}:{line}", short_path(&path)).as_bytes(),
                )
            }
            Message::Operator { name } => index.name(Domain::Operator, b"", name),
            _ => return None,
        };
        self.names.push(name);
        Some(())
    }

    #[inline]
    pub fn read(&mut self, tag: Tag, time_ns: i64, out: &mut Spans) -> Option<()> {
        let (stack, parked) = &mut self.stacks[usize::from(tag.function() & OPERATOR != 0)];
        stack.pass_time(time_ns);
        match tag.kind() {
            event::EXIT => stack.exit(tag.stack_position(), parked, out),
            _ => {
                let name = self.names.get((tag.function() & !(INTERPRETED | OPERATOR)) as usize)?;
                stack.enter(tag.stack_position(), *name, parked, out);
            }
        }
        Some(())
    }

    pub fn now_ns(&self) -> i64 {
        self.stacks[0].0.now_ns().max(self.stacks[1].0.now_ns())
    }

    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        for (stack, parked) in &self.stacks {
            stack.emit_unfinished(end_ns, out);
            parked.emit_unfinished(out);
        }
    }
}
