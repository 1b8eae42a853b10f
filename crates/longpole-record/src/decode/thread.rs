//! Reads the events of one stream.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use longpole_spool::event::{self, Piece, Tag};
use longpole_spool::message::{Marker, Message, Payload};
use longpole_spool::python::INTERPRETED;
use longpole_spool::wire::Wire;
use longpole_trace::{Argument, Detail, Domain, Lane, Mapping, Spans, Value, text};
use serde::{Deserialize, Serialize};

use super::Output;
use super::api_calls::{self, ApiCalls};
use super::calls::CallStack;
use super::image::{Image, Intent};
use super::mpi::MpiCalls;
use super::openmp::OpenMp;
use super::python::Python;
use super::ranges::{Nest, Open};
use super::waits::Waits;
use crate::functions::budget::Account;
use crate::functions::planner::Question;
use crate::{clock, sampling};

/// Messages nest only as deep as signal handlers do. More are the remains of dropped ones.
const MOST_PARTIAL_MESSAGES: usize = 8;

#[inline]
fn is_of_calls(tag: Tag) -> bool {
    (event::ENTER..=event::JUMP).contains(&tag.kind())
}

#[derive(Default, Serialize, Deserialize)]
pub struct Thread {
    /// Zero for the stream of GPU records.
    pub tid: u32,
    /// Set once it has a lane.
    pub started: bool,
    /// Its name is final, or has been looked up.
    pub named: bool,
    pub calls: CallStack,
    pub waits: Waits,
    pub openmp: OpenMp,
    pub mpi: MpiCalls,
    python: Python,
    #[serde(skip)]
    account: Account,
    markers: Nest,
    api_calls: ApiCalls,
    partial_messages: Vec<Vec<u8>>,
}

impl Thread {
    pub fn new(tid: u32) -> Self {
        Self { tid, ..Self::default() }
    }

    /// Reads up to the first event that is not written yet. Returns the number of words used.
    pub fn read(&mut self, words: &[AtomicU64], image: &mut Image, out: &mut Output) -> usize {
        let (mut at, mut buffer) = (0, [0; Piece::MAX_LENGTH]);
        loop {
            let is_piece =
                words.get(at + 1).is_some_and(|tag| Tag(tag.load(Relaxed)).heads_piece());
            if self.started && !is_piece {
                let before_ns = self.calls.now_ns();
                let calls = &words[at..][..self.read_calls(&words[at..], image, out)];
                at += calls.len();
                self.charge(calls, before_ns, image, out);
                at += self.read_python(&words[at..], image, out);
                let now_ns = self.calls.now_ns().max(self.python.now_ns());
                image.last_event_ns = image.last_event_ns.max(now_ns);
            }
            let Some([head, tag]) = words[at..].first_chunk() else { return at };
            let tag = Tag(tag.load(Acquire));
            let piece = Piece::from_head(head.load(Relaxed)).filter(|_| tag.heads_piece());
            match piece
                .and_then(|piece| Some((piece, words.get(at + 2..at + piece.stored_bytes() / 8)?)))
            {
                _ if tag.0 == 0 => return at,
                Some((piece, body)) => {
                    let places = buffer.as_chunks_mut().0.iter_mut().zip(body);
                    places.for_each(|(bytes, word)| *bytes = word.load(Relaxed).to_le_bytes());
                    let bytes = &buffer[..piece.length];
                    match tag.0 == event::PIECE {
                        true => self.read_piece(piece, bytes, image, out),
                        false => {
                            out.writer.state.health.invalid +=
                                u64::from(!self.read_api_call(tag, bytes, image, out))
                        }
                    }
                    at += 2 + body.len();
                }
                // It is of the other kind of calls, or was written just after we had looked.
                None if self.started && is_of_calls(tag) => {}
                None => {
                    out.writer.state.health.invalid += 1;
                    at += 2;
                }
            }
        }
    }

    /// The recorder's hot loop. Stops at anything that is not a call's event.
    #[inline(never)]
    fn read_calls(&mut self, words: &[AtomicU64], image: &mut Image, out: &mut Output) -> usize {
        let (spans, parked, calls) =
            (out.writer.spans(image.process), &mut image.parked, &mut self.calls);
        let (mut recent, mut unknown) = (clock::Window::default(), 0);
        let mut time_of = |word: &AtomicU64| out.clock.ns_near(word.load(Relaxed), &mut recent);
        let mut unread = words.as_chunks().0;
        while let [[time, tag], rest @ ..] = unread {
            let tag = Tag(tag.load(Acquire));
            if !is_of_calls(tag) || tag.function() >= INTERPRETED {
                break;
            }
            unread = rest;
            calls.pass_time(time_of(time));
            let position = tag.stack_position();
            match tag.kind() {
                event::EXIT => calls.exit(position, parked, spans),
                event::JUMP => {
                    calls.unwind_to(position, parked, spans);
                    let probe = (tag.function() != 0).then(|| out.index.loop_probe(tag.function()));
                    probe
                        .flatten()
                        .inspect(|&(owner, next)| calls.pass_loop_probe(owner, next, spans));
                }
                kind => match (out.index.function(tag.function()), unread) {
                    (None, _) => unknown += 1,
                    (Some(name), _) if kind == event::TAIL_ENTER => {
                        calls.tail_enter(position, name, parked, spans)
                    }
                    (Some(name), [[end, next], rest @ ..])
                        if next.load(Acquire) == tag.exit().0 =>
                    {
                        unread = rest;
                        calls.leaf(position, name, time_of(end), parked, spans);
                    }
                    (Some(name), _) => calls.enter(position, name, parked, spans),
                },
            }
        }
        out.writer.state.health.invalid += unknown;
        words.len() / 2 * 2 - unread.len() * 2
    }

    fn read_python(&mut self, words: &[AtomicU64], image: &Image, out: &mut Output) -> usize {
        let (spans, mut recent, mut unknown) =
            (out.writer.spans(image.process), clock::Window::default(), 0);
        let events = words.as_chunks().0.iter().map(|[time, tag]| (time, Tag(tag.load(Acquire))));
        let mut count = 0;
        for (time, tag) in
            events.take_while(|&(_, tag)| is_of_calls(tag) && tag.function() >= INTERPRETED)
        {
            let time_ns = out.clock.ns_near(time.load(Relaxed), &mut recent);
            unknown += u64::from(self.python.read(tag, time_ns, spans).is_none());
            count += 2;
        }
        out.writer.state.health.invalid += unknown;
        count
    }

    fn charge(&mut self, calls: &[AtomicU64], before_ns: i64, image: &Image, out: &mut Output) {
        let Some((budget, (inside_ns, outside_ns))) = out.budget.as_mut().zip(image.probe_ns)
        else {
            return;
        };
        let now_ns = self.calls.now_ns();
        for function in
            budget.charge(&mut self.account, calls, now_ns - before_ns, inside_ns + outside_ns)
        {
            out.note_muted(function, now_ns);
        }
    }

    /// Returns false for an event that makes no sense.
    fn read_api_call(
        &mut self,
        tag: Tag,
        bytes: &[u8],
        image: &mut Image,
        out: &mut Output,
    ) -> bool {
        let Some((&time, values)) = bytes.split_first_chunk().filter(|_| self.started) else {
            return false;
        };
        let time_ns = out.clock.ns(u64::from_le_bytes(time));
        image.last_event_ns = image.last_event_ns.max(time_ns);
        let (function, correlation) = ((&image.api_functions, tag.function()), tag.correlation());
        if tag.kind() == event::CALL_ENTER {
            return self.api_calls.enter(function, correlation, values, (self.calls.lane, time_ns));
        }
        let result = values.first_chunk().copied().map(i32::from_le_bytes);
        self.api_calls.exit(
            function,
            correlation,
            time_ns,
            result,
            out.writer.calls(image.process),
        );
        tag.kind() == event::CALL_EXIT
    }

    fn read_piece(&mut self, piece: Piece, bytes: &[u8], image: &mut Image, out: &mut Output) {
        if piece.first && piece.last {
            return self.read_message(bytes, image, out);
        }
        if piece.first {
            if self.partial_messages.len() == MOST_PARTIAL_MESSAGES {
                self.partial_messages.remove(0);
            }
            self.partial_messages.push(Vec::new());
        }
        if let Some(partial) = self.partial_messages.last_mut() {
            partial.extend(bytes);
        }
        if let Some(whole) = self.partial_messages.pop_if(|_| piece.last) {
            self.read_message(&whole, image, out);
        }
    }

    fn read_message(&mut self, mut bytes: &[u8], image: &mut Image, out: &mut Output) {
        if !Message::decode(&mut bytes).is_some_and(|message| self.apply(message, image, out)) {
            out.writer.state.health.invalid += 1;
        }
    }

    /// Returns false for a message that makes no sense.
    fn apply(&mut self, message: Message, image: &mut Image, out: &mut Output) -> bool {
        let time_ns = message.time().map_or(0, |time| out.clock.ns(time));
        image.last_event_ns = image.last_event_ns.max(time_ns);
        if sampling::take_message(&message, time_ns, (image.pid, self.tid), image.foreign, out) {
            return true;
        }
        let process = image.process;
        match message {
            Message::ThreadStart { stack_top, again, .. } => {
                self.start(time_ns, stack_top, again, image, out)
            }
            Message::Warning { text } => out.writer.state.health.warn(text::from_bytes(text)),
            Message::WarningIfCutShort { text } => {
                image.if_cut_short = Some(text::from_bytes(text))
            }
            Message::Dropped { count } => {
                out.writer.state.health.count_dropped(count);
                out.writer.state.health.warn("some GPU work was lost: it had not finished when its process ended, or the GPU's library ran out of buffers".into());
            }
            _ if !self.started => return image.gpus.apply(message, process, out),

            Message::ProgramStart { parent_pid, rank, arguments, .. } => {
                let row = out.index.catalog.processes.edit(process);
                row.command = text::command_line(arguments.split(|&byte| byte == 0));
                row.rank = text::from_bytes(rank).parse().ok();
                row.parent_pid.get_or_insert(parent_pid);
                row.start_ns = row.start_ns.min(time_ns);
            }
            Message::Forked { parent_pid, .. } => {
                image.forked = true;
                let processes = &mut out.index.catalog.processes;
                let parent = processes.rows().iter().rfind(|row| row.pid == parent_pid);
                let (command, rank) =
                    parent.map(|row| (row.command.clone(), row.rank)).unwrap_or_default();
                let row = processes.edit(process);
                (row.command, row.rank, row.parent_pid) = (command, rank, Some(parent_pid));
            }
            Message::Exiting { .. } => image.intent = Intent::Exiting,
            Message::Executing { failed, .. } => {
                image.intent = if failed { Intent::Running } else { Intent::Executing }
            }
            Message::ThreadName { tid, name, chosen_by_marker } => {
                let lane = out.index.lane(Lane::thread(process, tid));
                out.name_thread(lane, text::from_bytes(name), chosen_by_marker);
            }
            Message::ThreadEnd { .. } => self.end(time_ns, image, out),
            Message::PlanRequest { request, modules } => {
                out.ask(request, Question::Plans(modules.iter().map(Into::into).collect()))
            }
            Message::KernelQuestion { request, symbol } => {
                out.ask(request, Question::Kernel(symbol.into()))
            }
            Message::Patched { module, failure } => return out.note_patched(module, failure),
            Message::ModuleLoaded { base, path, .. } => {
                out.writer.add_row(&Mapping {
                    process,
                    time_ns,
                    base,
                    path: Some(text::from_bytes(path)),
                });
            }
            Message::ModuleUnloaded { base, .. } => {
                out.writer.add_row(&Mapping { process, time_ns, base, path: None })
            }
            Message::ProbeCost { calls: calls @ 1.., inside_ticks, outside_ticks } => {
                let each_ns = |ticks| out.clock.duration_ns(ticks) as f64 / f64::from(calls);
                image.probe_ns = Some((each_ns(inside_ticks), each_ns(outside_ticks)));
            }
            Message::OpenMpFork { .. }
            | Message::OpenMpWait { .. }
            | Message::OpenMpResume { .. }
            | Message::OpenMpEvent { .. }
            | Message::OpenMpUnlock { .. } => {
                self.openmp.apply(message, time_ns, (process, self.calls.lane), out)
            }

            Message::Mark { marker, .. } => {
                let open = self.open_marker(&marker, time_ns, out);
                self.markers.mark(open, out.writer.spans(process));
            }
            Message::RangePush { marker, .. } => {
                self.markers.push(marker.domain, self.open_marker(&marker, time_ns, out))
            }
            Message::RangePop { domain, .. } => match self.markers.pop(domain, time_ns) {
                Some((span, detail)) => out.writer.spans(process).push_with(span, detail),
                None => image.unmatched_ends += 1,
            },
            Message::RangeStart { id, marker, .. } => {
                let open = self.open_marker(&marker, time_ns, out);
                image.free_ranges.start(id, open, out.writer.spans(process));
            }
            Message::RangeStop { id, .. } => {
                image.free_ranges.stop(id, time_ns, out.writer.spans(process))
            }
            Message::LibcCall { entry, .. } => {
                self.waits.add(entry, time_ns, (process, self.calls.lane), out)
            }
            Message::MpiEnter { .. }
            | Message::MpiPart { .. }
            | Message::MpiLeave { .. }
            | Message::MpiPolled { .. } => {
                self.mpi.apply(message, time_ns, (process, self.calls.lane), out)
            }
            Message::PythonStarted => out.notes.saw_python = true,
            Message::PythonFunction { .. }
            | Message::PythonLine { .. }
            | Message::Operator { .. } => {
                return self.python.add_name(&message, &mut out.index).is_some();
            }
            Message::ApiFunction { id, api, name, parameters } => {
                image.api_functions.add(id, api, name, parameters, out)
            }
            Message::CallEnter { correlation, function, values, .. } => {
                let function = (&image.api_functions, function);
                return self.api_calls.enter(
                    function,
                    correlation,
                    values,
                    (self.calls.lane, time_ns),
                );
            }
            Message::CallArguments { correlation, api, arguments } => {
                self.api_calls.describe(api, correlation, &arguments, &mut image.api_functions)
            }
            Message::GpuStep { start, sync, api, name, .. } => {
                let call = (out.clock.ns(start).min(time_ns), time_ns);
                let name = out.index.name(api_calls::domain(api), b"", name);
                image.gpus.streams.add_step(sync, name, self.calls.lane, call, process, out);
            }
            _ => return image.gpus.apply(message, process, out),
        }
        true
    }

    fn start(
        &mut self,
        time_ns: i64,
        stack_top: u64,
        again: bool,
        image: &Image,
        out: &mut Output,
    ) {
        let blank = Lane::thread(image.process, self.tid);
        let mut lane = out.index.lane(blank.clone());
        // The kernel reuses thread ids.
        if !again && out.index.catalog.lanes[lane].end_ns.is_some() {
            lane = out.index.new_lane(blank);
        }
        out.index.catalog.lanes.edit(lane).start_ns.get_or_insert(time_ns);
        let process = out.index.catalog.processes.edit(image.process);
        process.start_ns = process.start_ns.min(time_ns);
        (self.started, self.calls.lane, self.calls.own_top) =
            (true, lane, event::stack_position(stack_top));
        (self.calls.limits, self.python) = (out.notes.limits, Python::on(lane, out.notes.limits));
        self.calls.pass_time(time_ns);
    }

    fn end(&mut self, time_ns: i64, image: &mut Image, out: &mut Output) {
        self.openmp.end_thread(time_ns, image.process, out);
        self.mpi.abandon(time_ns, image.process, out);
        let spans = out.writer.spans(image.process);
        self.calls.pass_time(time_ns);
        self.calls.park_all(&mut image.parked, spans);
        self.emit_unfinished(time_ns, spans);
        (self.markers, self.api_calls, self.python) = Default::default();
        out.index.catalog.lanes.edit(self.calls.lane).end_ns = Some(time_ns);
    }

    fn open_marker(&self, marker: &Marker, start_ns: i64, out: &mut Output) -> Open {
        let payload = match marker.payload {
            Payload::None => None,
            Payload::Unsigned { value } => Some(Value::Uint(value)),
            Payload::Signed { bits } => Some(Value::Int(bits.cast_signed())),
            Payload::Float { bits } => Some(Value::float(f64::from_bits(bits))),
        };
        let category = (marker.category != 0).then_some(Value::Uint(marker.category.into()));
        let argument = |(name, value): (&str, Option<Value>)| {
            Some(Argument { value: value?, name: name.into(), declared_type: None })
        };
        let arguments: Vec<_> = [("category", category), ("payload", payload)]
            .into_iter()
            .filter_map(argument)
            .collect();
        let detail = (!arguments.is_empty())
            .then(|| Detail { arguments: Some(arguments), ..Detail::default() });
        Open {
            lane: self.calls.lane,
            name: out.index.name(Domain::Marker, marker.domain_name, marker.text),
            start_ns,
            detail,
        }
    }

    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        self.calls.emit_unfinished(end_ns, out);
        self.python.emit_unfinished(end_ns, out);
        self.waits.emit_unfinished(self.calls.lane, end_ns, out);
        self.openmp.emit_unfinished(end_ns, out);
        self.mpi.emit_unfinished(end_ns, out);
        self.markers
            .unfinished(end_ns)
            .for_each(|(span, detail)| out.push_with(span, detail.clone()));
        self.api_calls.emit_unfinished(end_ns, out);
    }
}
