//! Pairs function entries with their exits, by stack position.
//!
//! A frame that is passed over without an exit may be dead (an exception, a `longjmp`) or only
//! suspended (a fiber), and nothing in the events says which. So it is *parked*. If its exit comes
//! after all, the span runs until then. If not, it ends when it was parked. Either way each entry
//! gives exactly one span, so call counts are always exact.

use foldhash::HashMap;
use longpole_trace::{LaneId, NameId, Span, Spans};
use serde::{Deserialize, Serialize};

/// Stands for the name of a function that is patched only to show where the stack is.
pub const WATCHED: NameId = NameId(u32::MAX);
/// More tail calls in a row than this are taken for a loop.
const LONGEST_TAIL_CHAIN: usize = 32;
const MOST_PARKED: usize = 1 << 18;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Frame {
    position: u64,
    start_ns: i64,
    self_ns: i64,
    name: NameId,
    /// It has been parked and has come back.
    resumed: bool,
}

impl Frame {
    #[inline]
    fn emit(&self, lane: LaneId, depth: usize, end_ns: i64, flags: u16, out: &mut Spans) {
        if self.name != WATCHED {
            let (depth, flags) =
                if self.resumed { (0, flags | Span::UNNESTED) } else { (depth, flags) };
            out.push(
                Span::new(lane, self.name, self.start_ns, end_ns)
                    .nested(depth, self.self_ns)
                    .flagged(flags),
            );
        }
    }
}

/// A function, and those that it led to by tail calls.
#[derive(Serialize, Deserialize)]
struct ParkedCall {
    frames: Vec<Frame>,
    lane: LaneId,
    depth: usize,
    since_ns: i64,
    caller: Option<u64>,
}

impl ParkedCall {
    fn emit_unfinished(&self, out: &mut Spans) {
        for (index, frame) in self.frames.iter().enumerate().rev() {
            frame.emit(self.lane, self.depth + index, self.since_ns, Span::UNFINISHED, out);
        }
    }
}

/// The parked frames of a process, since a fiber may come back on another thread.
#[derive(Default, Serialize, Deserialize)]
pub struct Parked {
    calls: HashMap<u64, ParkedCall>,
    /// Exits whose entry may be in another thread's events that have not been read yet.
    early_exits: HashMap<u64, i64>,
}

impl Parked {
    /// Also gets the exits of calls that a forked child inherited, which count as its parent's.
    #[cold]
    fn note_early_exit(&mut self, position: u64, time_ns: i64) {
        if self.early_exits.len() >= MOST_PARKED {
            self.early_exits.clear();
        }
        self.early_exits.insert(position, time_ns);
    }

    fn add(&mut self, position: u64, mut call: ParkedCall, out: &mut Spans) {
        if let Some(end_ns) =
            self.early_exits.remove(&position).filter(|&end_ns| end_ns >= call.frames[0].start_ns)
        {
            for frame in call.frames.iter_mut().rev() {
                let end_ns = end_ns.max(frame.start_ns);
                (frame.resumed, frame.self_ns) = (true, frame.self_ns.min(end_ns - frame.start_ns));
                frame.emit(call.lane, 0, end_ns, 0, out);
            }
            return;
        }
        if self.calls.len() >= MOST_PARKED {
            self.calls.drain().for_each(|(_, old)| old.emit_unfinished(out));
        }
        // Its place on the stack has been reused, so it is dead.
        if let Some(old) = self.calls.insert(position, call) {
            old.emit_unfinished(out);
        }
    }

    pub fn emit_unfinished(&self, out: &mut Spans) {
        self.calls.values().for_each(|call| call.emit_unfinished(out));
    }
}

/// The open calls of one thread.
#[derive(Default, Serialize, Deserialize)]
pub struct CallStack {
    pub lane: LaneId,
    /// The highest position on the thread's own stack.
    pub own_top: u64,
    frames: Vec<Frame>,
    /// Only one resumed call is on the stack at a time. This is its caller, which is still parked.
    parked_caller: Option<u64>,
    now_ns: i64,
}

impl CallStack {
    pub fn now_ns(&self) -> i64 {
        self.now_ns
    }

    /// Gives the time since the last event to the innermost call. An event that a signal handler
    /// overtook carries an older time, so the clock is never turned back.
    #[inline]
    pub fn pass_time(&mut self, time_ns: i64) {
        let time_ns = time_ns.max(self.now_ns);
        if let Some(top) = self.frames.last_mut() {
            top.self_ns += time_ns - self.now_ns;
        }
        self.now_ns = time_ns;
    }

    #[inline]
    pub fn enter(&mut self, position: u64, name: NameId, parked: &mut Parked, out: &mut Spans) {
        self.make_way(position, parked, out);
        self.push(position, name);
    }

    /// An entry and its exit with nothing between, which is what most calls are.
    #[inline]
    pub fn leaf(
        &mut self,
        position: u64,
        name: NameId,
        end_ns: i64,
        parked: &mut Parked,
        out: &mut Spans,
    ) {
        self.make_way(position, parked, out);
        let start_ns = self.now_ns;
        self.now_ns = end_ns.max(start_ns);
        let frame =
            Frame { position, start_ns, self_ns: self.now_ns - start_ns, name, resumed: false };
        frame.emit(self.lane, self.frames.len(), self.now_ns, 0, out);
    }

    #[inline]
    fn make_way(&mut self, position: u64, parked: &mut Parked, out: &mut Spans) {
        if self.frames.last().is_some_and(|top| top.position <= position) {
            self.unwind_to(position + 1, parked, out);
        }
    }

    #[inline]
    fn push(&mut self, position: u64, name: NameId) {
        self.frames.push(Frame {
            position,
            start_ns: self.now_ns,
            self_ns: 0,
            name,
            resumed: false,
        });
    }

    /// The jumper stays open, as the source has it, unless the jumps go round in a circle.
    #[inline(never)]
    pub fn tail_enter(
        &mut self,
        position: u64,
        name: NameId,
        parked: &mut Parked,
        out: &mut Spans,
    ) {
        if !self.bring_to_top(position, parked, out) {
            return self.enter(position, name, parked, out);
        }
        let chain = self.frames.iter().rev().take_while(|frame| frame.position == position);
        let length = chain.clone().count();
        let repeated =
            chain.take_while(|frame| !frame.resumed).position(|frame| frame.name == name);
        let finished =
            repeated.map_or(usize::from(length >= LONGEST_TAIL_CHAIN), |index| index + 1);
        for _ in 0..finished {
            self.pop(out);
        }
        self.push(position, name);
    }

    #[inline]
    pub fn exit(&mut self, position: u64, parked: &mut Parked, out: &mut Spans) {
        if !self.is_on_top(position) && !self.bring_to_top(position, parked, out) {
            return parked.note_early_exit(position, self.now_ns);
        }
        let mut was_resumed = self.pop(out);
        while self.is_on_top(position) {
            was_resumed = self.pop(out);
        }
        if was_resumed && let Some(caller) = self.parked_caller {
            self.resume(caller, parked);
        }
    }

    #[inline]
    fn is_on_top(&self, position: u64) -> bool {
        self.frames.last().is_some_and(|top| top.position == position)
    }

    /// Returns whether the frame had been resumed.
    #[inline]
    fn pop(&mut self, out: &mut Spans) -> bool {
        let Some(frame) = self.frames.pop() else { return false };
        frame.emit(self.lane, self.frames.len(), self.now_ns, 0, out);
        frame.resumed
    }

    /// Control has gone to code whose stack pointer is at `position`.
    #[cold]
    pub fn unwind_to(&mut self, position: u64, parked: &mut Parked, out: &mut Spans) {
        // A signal's or a fiber's stack that lies above the thread's own does not end its calls.
        let is_left =
            |frame: &&Frame| match (frame.position > self.own_top, position > self.own_top) {
                (false, true) => false,
                (true, false) => true,
                _ => frame.position < position,
            };
        let left = self.frames.iter().rev().take_while(is_left).count();
        self.park_from(self.frames.len() - left, parked, out);
    }

    /// Makes the call at `position` the innermost one, if we know of it.
    #[inline(never)]
    fn bring_to_top(&mut self, position: u64, parked: &mut Parked, out: &mut Spans) -> bool {
        if let Some(index) = self.frames.iter().rposition(|frame| frame.position == position) {
            self.park_from(index + 1, parked, out);
            return true;
        }
        if !parked.calls.contains_key(&position) {
            return false;
        }
        // One fiber has switched straight to another.
        if let Some(index) = self.frames.iter().position(|frame| frame.resumed) {
            self.park_from(index, parked, out);
        }
        self.resume(position, parked)
    }

    #[cold]
    fn resume(&mut self, position: u64, parked: &mut Parked) -> bool {
        // A later call at the same position, read early from another thread, is not this one.
        if parked
            .calls
            .get(&position)
            .is_none_or(|call| call.since_ns > self.now_ns && call.frames[0].start_ns > self.now_ns)
        {
            return false;
        }
        let Some(call) = parked.calls.remove(&position) else { return false };
        let now_ns = self.now_ns;
        self.parked_caller = call.caller;
        self.frames.extend(call.frames.into_iter().map(|frame| {
            let start_ns = frame.start_ns.min(now_ns);
            Frame {
                start_ns,
                self_ns: frame.self_ns.min(now_ns - start_ns),
                resumed: true,
                ..frame
            }
        }));
        true
    }

    fn park_from(&mut self, first: usize, parked: &mut Parked, out: &mut Spans) {
        let (mut depth, mut below) = (first, None);
        for frames in self.frames[first..].chunk_by(|a, b| a.position == b.position) {
            let (position, caller) =
                (frames[0].position, if frames[0].resumed { self.parked_caller } else { below });
            parked.add(
                position,
                ParkedCall {
                    frames: frames.to_vec(),
                    lane: self.lane,
                    depth,
                    since_ns: self.now_ns,
                    caller,
                },
                out,
            );
            (depth, below) = (depth + frames.len(), Some(position));
        }
        self.frames.truncate(first);
    }

    pub fn park_all(&mut self, parked: &mut Parked, out: &mut Spans) {
        self.park_from(0, parked, out);
    }

    /// The open calls as they would be if the thread ended at `end_ns`.
    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        let end_ns = end_ns.max(self.now_ns);
        for (depth, frame) in self.frames.iter().enumerate().rev() {
            let since_last_event =
                if depth + 1 == self.frames.len() { end_ns - self.now_ns } else { 0 };
            Frame { self_ns: frame.self_ns + since_last_event, ..*frame }.emit(
                self.lane,
                depth,
                end_ns,
                Span::UNFINISHED,
                out,
            );
        }
    }
}

#[cfg(test)]
#[path = "calls_test.rs"]
mod tests;
