//! Pairs function entries with their exits, by stack position.
//!
//! A frame that is passed over without an exit may be dead (an exception, a `longjmp`) or only
//! suspended (a fiber), and nothing in the events says which. So it is *parked*. If its exit comes
//! after all, the span runs until then. If not, it ends when it was parked. Either way each entry
//! gives exactly one span, so call counts are always exact.

use foldhash::HashMap;
use longpole_trace::{LaneId, NameId, Span, Spans};
use serde::{Deserialize, Serialize};

use crate::Limits;

/// Stands for the name of a call that gets no span: a limit leaves it out, or its function is
/// patched only to show where the stack is.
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
    /// How many of the frames below it get spans.
    depth: u16,
    /// It has been parked and has come back.
    resumed: bool,
    /// A loop has the position of its function.
    is_loop: bool,
}

impl Frame {
    #[inline]
    fn emit(&self, lane: LaneId, end_ns: i64, flags: u16, out: &mut Spans) {
        if self.name != WATCHED {
            let (depth, flags) =
                if self.resumed { (0, flags | Span::UNNESTED) } else { (self.depth, flags) };
            out.push(
                Span::new(lane, self.name, self.start_ns, end_ns)
                    .nested(depth.into(), self.self_ns)
                    .flagged(flags),
            );
        }
    }

    #[inline]
    fn depth_inside(&self) -> u16 {
        self.depth.saturating_add((self.name != WATCHED).into())
    }
}

/// A function, and those that it led to by tail calls.
#[derive(Serialize, Deserialize)]
struct ParkedCall {
    frames: Vec<Frame>,
    lane: LaneId,
    since_ns: i64,
    caller: Option<u64>,
}

impl ParkedCall {
    fn emit_unfinished(&self, out: &mut Spans) {
        for frame in self.frames.iter().rev() {
            frame.emit(self.lane, self.since_ns, Span::UNFINISHED, out);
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
                frame.emit(call.lane, end_ns, 0, out);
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
    pub limits: Limits,
    /// Modulo [`Limits::one_in`].
    calls: u32,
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
        let frame = self.new_frame(position, name);
        self.now_ns = end_ns.max(self.now_ns);
        self.close(Frame { self_ns: self.now_ns - frame.start_ns, ..frame }, out);
    }

    #[inline]
    fn close(&mut self, frame: Frame, out: &mut Spans) {
        if frame.name != WATCHED && self.now_ns - frame.start_ns >= self.limits.shortest_ns {
            frame.emit(self.lane, self.now_ns, 0, out);
        } else if let Some(caller) = self.frames.last_mut() {
            // A resumed frame may have begun before the one that is below it now.
            caller.self_ns = (caller.self_ns + frame.self_ns).min(self.now_ns - caller.start_ns);
        }
    }

    /// Ends the loop that `owner` is in, if that is the innermost call, and begins the next.
    pub fn pass_loop_probe(&mut self, owner: NameId, next: Option<NameId>, out: &mut Spans) {
        if matches!(self.frames[..], [.., function, top] if top.is_loop && function.name == owner) {
            self.pop(out);
        }
        if let Some((&function, name)) =
            self.frames.last().filter(|top| top.name == owner).zip(next)
        {
            let frame = self.new_frame(function.position, name);
            self.frames.push(Frame { is_loop: true, ..frame });
        }
    }

    #[inline]
    fn make_way(&mut self, position: u64, parked: &mut Parked, out: &mut Spans) {
        if self.frames.last().is_some_and(|top| top.position <= position) {
            self.unwind_to(position + 1, parked, out);
        }
    }

    #[inline]
    fn new_frame(&mut self, position: u64, mut name: NameId) -> Frame {
        let depth = self.frames.last().map_or(0, Frame::depth_inside);
        if self.limits.depth.is_some_and(|most| depth >= most) {
            name = WATCHED;
        }
        if let Some(one_in) = self.limits.one_in.filter(|_| name != WATCHED) {
            name = if self.calls == 0 { name } else { WATCHED };
            self.calls = (self.calls + 1) % one_in.max(1);
        }
        Frame {
            position,
            start_ns: self.now_ns,
            self_ns: 0,
            name,
            depth,
            resumed: false,
            is_loop: false,
        }
    }

    #[inline]
    fn push(&mut self, position: u64, name: NameId) {
        let frame = self.new_frame(position, name);
        self.frames.push(frame);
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
        self.close(frame, out);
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
        for frame in call.frames {
            let start_ns = frame.start_ns.min(now_ns);
            let (self_ns, depth) = (
                frame.self_ns.min(now_ns - start_ns),
                self.frames.last().map_or(0, Frame::depth_inside),
            );
            self.frames.push(Frame { start_ns, self_ns, depth, resumed: true, ..frame });
        }
        true
    }

    fn park_from(&mut self, first: usize, parked: &mut Parked, out: &mut Spans) {
        let mut below = None;
        for frames in self.frames[first..].chunk_by(|a, b| a.position == b.position) {
            let (position, caller) =
                (frames[0].position, if frames[0].resumed { self.parked_caller } else { below });
            parked.add(
                position,
                ParkedCall {
                    frames: frames.to_vec(),
                    lane: self.lane,
                    since_ns: self.now_ns,
                    caller,
                },
                out,
            );
            below = Some(position);
        }
        self.frames.truncate(first);
    }

    pub fn park_all(&mut self, parked: &mut Parked, out: &mut Spans) {
        self.park_from(0, parked, out);
    }

    /// The open calls as they would be if the thread ended at `end_ns`.
    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        let end_ns = end_ns.max(self.now_ns);
        let mut unclaimed_ns = end_ns - self.now_ns;
        for frame in self.frames.iter().rev() {
            let self_ns = (frame.self_ns + unclaimed_ns).min(end_ns - frame.start_ns);
            unclaimed_ns = if frame.name == WATCHED { self_ns } else { 0 };
            Frame { self_ns, ..*frame }.emit(self.lane, end_ns, Span::UNFINISHED, out);
        }
    }
}

#[cfg(test)]
#[path = "calls_test.rs"]
mod tests;
