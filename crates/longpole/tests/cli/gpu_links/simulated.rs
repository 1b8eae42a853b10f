//! Random programs run on a model of a driver, which knows all that each thing waited for.

use std::collections::BTreeMap;
use std::ops::Range;

use longpole_analysis::dependencies::{LinkKind, Point};
use longpole_trace::{
    Action, AgentId, AgentKind, Argument, Builder, Detail, Domain, LaneId, LaneKind, StreamKind,
    SyncStep, Trace, Value,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::Linked;
use crate::support::Work;

crate::tests![links_are_those_of_the_driver];

const STREAMS: usize = 5;
const EVENTS: usize = 3;

/// How the trace tells of streams and events.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Steps,
    Notes,
    Handles,
    Nothing,
}

/// A time, and a bit for each kernel that has ended by then.
#[derive(Clone, Copy, Default)]
struct Past(i64, u128);

impl Past {
    fn and(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1 | other.1)
    }
}

struct Driver {
    source: Source,
    builder: Builder,
    gpu: AgentId,
    thread: LaneId,
    lanes: [LaneId; STREAMS],
    kinds: [StreamKind; STREAMS],
    streams: [Past; STREAMS],
    /// Each with its stream and its record's correlation.
    events: [Option<(Past, usize, u64)>; EVENTS],
    now: i64,
    correlation: u64,
    kernels: u32,
    /// By a kernel's name or by the time of a sync's return.
    truth: BTreeMap<String, u128>,
}

impl Driver {
    fn new(source: Source) -> Self {
        use StreamKind::{Blocking, Default, NonBlocking};
        let mut builder = Builder::default();
        let (process, gpu) = (builder.process("", 1), builder.agent("", AgentKind::Gpu, 0));
        let kinds = match source {
            Source::Steps | Source::Nothing => {
                [Default, Blocking, Blocking, NonBlocking, NonBlocking]
            }
            _ => [NonBlocking; STREAMS],
        };
        let lanes = std::array::from_fn(|at| {
            let lane = builder.gpu_lane(process, gpu, LaneKind::Stream, at as u64);
            builder.catalog.lanes.edit(lane).stream_kind =
                Some(kinds[at]).filter(|_| source != Source::Nothing);
            lane
        });
        let (streams, events, correlation, kernels, truth) = std::default::Default::default();
        let (thread, now) = (builder.thread(process, 1), 1000);
        Self {
            source,
            builder,
            gpu,
            thread,
            lanes,
            kinds,
            streams,
            events,
            now,
            correlation,
            kernels,
            truth,
        }
    }

    fn enter(&mut self, stream: usize) -> &mut Past {
        for other in 0..STREAMS {
            let pair = [self.kinds[stream], self.kinds[other]];
            if pair.contains(&StreamKind::Default) && pair.contains(&StreamKind::Blocking) {
                self.streams[stream] = self.streams[stream].and(self.streams[other]);
            }
        }
        &mut self.streams[stream]
    }

    fn step(&mut self, (choice, stream, event, length): Step) {
        self.correlation += 1;
        let (correlation, recorded) = (self.correlation, self.events[event]);
        let (name, action, awaited) = match (choice, recorded) {
            (0 | 1, _) => {
                self.events[event] = Some((*self.enter(stream), stream, correlation));
                ("EventRecord", Action::RecordEvent, None)
            }
            (2 | 3, Some((past, ..))) => {
                self.streams[stream] = self.enter(stream).and(past);
                ("StreamWaitEvent", Action::StreamWait, None)
            }
            (4, Some((past, ..))) => ("EventSynchronize", Action::EventSync, Some(past)),
            (5, _) => {
                let is_default = self.kinds[stream] == StreamKind::Default;
                let past = if is_default { *self.enter(stream) } else { self.streams[stream] };
                ("StreamSynchronize", Action::StreamSync, Some(past))
            }
            (6, _) => {
                let all = self.streams.into_iter().fold(Past::default(), Past::and);
                ("DeviceSynchronize", Action::DeviceSync, Some(all))
            }
            (7, _) => return self.now += length,
            _ => return self.launch(stream, length),
        };
        let times = (self.now, self.now.max(awaited.map_or(0, |past| past.0)) + 2000);
        self.truth.extend(awaited.map(|past| (times.1.to_string(), past.1)));
        let stream =
            Some(stream).filter(|_| !matches!(action, Action::EventSync | Action::DeviceSync));
        self.call(name, times, stream, event);
        match (self.source, action) {
            (Source::Steps, _) => self.builder.sync_step(&SyncStep {
                stream: stream.map(|stream| self.lanes[stream]),
                ..SyncStep::new(action, self.thread, times, event as u64)
            }),
            (Source::Notes, Action::EventSync | Action::StreamWait) => {
                self.note(times, stream, recorded)
            }
            (Source::Notes, Action::StreamSync | Action::DeviceSync) => {
                self.note(times, stream, None)
            }
            _ => {}
        }
    }

    fn launch(&mut self, stream: usize, length: i64) {
        let (before, number) = (*self.enter(stream), self.kernels);
        self.call("LaunchKernel", (self.now, self.now + 3000), Some(stream), 0);
        let start = before.0.max(self.now) + 100;
        self.kernels += 1;
        self.streams[stream] = Past(start + length, before.1 | 1 << (number % u128::BITS));
        self.truth.insert(format!("k{number}"), before.1);
        let name = self.builder.name(Domain::Kernel, format!("k{number}").as_bytes());
        let detail = self.detail([]);
        self.builder.span(self.lanes[stream], name, start, start + length, Some(&detail));
    }

    fn detail(&self, given: impl IntoIterator<Item = (&'static str, u64)>) -> Detail {
        let argument = |(name, value): (&str, _)| Argument {
            name: name.into(),
            declared_type: None,
            value: Value::Uint(value),
        };
        let arguments = Some(given.into_iter().map(argument).collect());
        Detail { correlation: Some(self.correlation), arguments, ..Detail::default() }
    }

    fn call(&mut self, name: &str, times: (i64, i64), stream: Option<usize>, event: usize) {
        let handles = stream.map(|it| ("stream", 0x100 + it as u64)).into_iter();
        let handles = handles.chain([("event", 0x200 + event as u64)]);
        let detail = self.detail(handles.filter(|_| self.source == Source::Handles));
        let name = self.builder.name(Domain::HipApi, format!("hip{name}").as_bytes());
        self.builder.span(self.thread, name, times.0, times.1, Some(&detail));
        self.now = times.1;
    }

    fn note(
        &mut self,
        times: (i64, i64),
        stream: Option<usize>,
        event: Option<(Past, usize, u64)>,
    ) {
        let process = self.builder.process("", 1);
        let whole = self.builder.gpu_lane(process, self.gpu, LaneKind::Device, 0);
        let detail = self.detail(event.into_iter().flat_map(|(_, stream, record)| {
            [("wait_on_stream", stream as u64), ("wait_on_cuda_event_record_corr_id", record)]
        }));
        let name = self.builder.name(Domain::Synchronization, b"Sync");
        let lane = stream.map_or(whole, |stream| self.lanes[stream]);
        self.builder.span(lane, name, times.0, times.1, Some(&detail));
    }
}

/// In the form of [`Driver::truth`], which says nothing of what the host passes on.
fn closure(linked: &Linked) -> BTreeMap<String, u128> {
    let mut links = linked.flat_links();
    links.retain(|link| link.kind != LinkKind::Launch);
    links.sort_by_key(|link| linked.time_ns(link.to));
    let mut pasts = BTreeMap::new();
    for link in links {
        let source = linked.label(link.from);
        let past = pasts.get(&source).unwrap_or(&0) | 1 << source[1..].parse::<u32>().unwrap();
        let target = match link.to {
            Point::Moment(_, time_ns) => time_ns.to_string(),
            work => linked.label(work),
        };
        *pasts.entry(target).or_default() |= past;
    }
    pasts
}

type Step = (u8, usize, usize, i64);

const SOURCES: [Source; 4] = [Source::Steps, Source::Notes, Source::Handles, Source::Nothing];

fn programs(lengths: Range<usize>) -> impl Strategy<Value = Vec<Step>> {
    prop::collection::vec((0..14u8, 0..STREAMS, 0..EVENTS, 1000..200_000i64), lengths)
}

fn runner() -> TestRunner {
    let rng_seed = RngSeed::Fixed(4);
    TestRunner::new(Config { cases: 150, rng_seed, failure_persistence: None, ..Config::default() })
}

/// Each with its title. They have too many kernels for [`Driver::truth`].
pub fn long_runs() -> Vec<(String, Trace)> {
    let mut runner = runner();
    let run = |source| {
        let mut driver = Driver::new(source);
        let program = programs(8000..9000).new_tree(&mut runner).unwrap().current();
        program.into_iter().for_each(|step| driver.step(step));
        (format!("{source:?}"), driver.builder.finish("simulated"))
    };
    SOURCES.map(run).into()
}

fn links_are_those_of_the_driver(_: &Work) {
    let outcome = runner().run(&programs(1..80), |program| {
        for source in SOURCES {
            let mut driver = Driver::new(source);
            program.iter().for_each(|&step| driver.step(step));
            let linked = Linked::of(driver.builder.finish("simulated"));
            prop_assert_eq!(linked.backward_links(), [], "{:?}", source);
            prop_assert!(linked.found.problems.is_empty(), "{:?}", source);
            driver.truth.retain(|_, past| *past != 0);
            if source != Source::Nothing {
                prop_assert_eq!(closure(&linked), driver.truth, "{:?}", source);
            }
        }
        Ok(())
    });
    outcome.unwrap();
}
