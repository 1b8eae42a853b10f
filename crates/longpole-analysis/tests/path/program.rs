//! Random programs of threads and GPU streams, and a machine that runs them.

use longpole_analysis::dependencies::{Dependencies, Life, LinkKind, Point, Wait, Work};
use longpole_trace::{AgentKind, Builder, Domain, LaneId, LaneKind, NameId, Trace};
use proptest::prelude::*;

/// Three functions and two kernels.
pub const NAMES: [&str; 5] = ["f", "g", "h", "k", "l"];
pub const START_NS: i64 = 100;
const THREADS: usize = 4;
const STREAMS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub enum Act {
    Nothing,
    Signal,
    /// For one of the signals so far.
    Wait(usize, LinkKind),
    Barrier,
    Launch {
        stream: usize,
        kernel: usize,
        length_ns: i64,
        after_other_stream: bool,
    },
    Sync {
        stream: usize,
    },
}

/// A thread runs a function, and then acts.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    thread: usize,
    function: usize,
    length_ns: i64,
    act: Act,
    latency_ns: i64,
}

pub fn programs() -> impl Strategy<Value = Vec<Turn>> {
    // Even, so that halves are whole, and few, so that there are ties.
    let length = || (1..12i64).prop_map(|half| half * 2);
    let kinds = prop::sample::select(vec![LinkKind::Lock, LinkKind::Signal, LinkKind::Message]);
    let launch = |(stream, kernel, length_ns, after_other_stream)| Act::Launch {
        stream,
        kernel,
        length_ns,
        after_other_stream,
    };
    let act = prop_oneof![
        2 => Just(Act::Nothing),
        3 => Just(Act::Signal),
        4 => (0..3usize, kinds).prop_map(|(back, kind)| Act::Wait(back, kind)),
        1 => Just(Act::Barrier),
        4 => (0..STREAMS, 3..5usize, length(), any::<bool>()).prop_map(launch),
        2 => (0..STREAMS).prop_map(|stream| Act::Sync { stream }),
    ];
    let turn = |(thread, function, length_ns, act, latency_ns)| Turn {
        thread,
        function,
        length_ns,
        act,
        latency_ns,
    };
    prop::collection::vec((0..THREADS, 0..3usize, length(), act, 1..6i64).prop_map(turn), 1..50)
}

#[derive(Default)]
pub struct Run {
    pub found: Dependencies,
    /// The threads' lanes come first, and names are in the order of [`NAMES`].
    pub functions: Vec<Work>,
    faster: Option<usize>,
    now_ns: [i64; THREADS],
}

impl Run {
    /// Messages and barriers always take time. Wake-ups and launches do if `has_latencies`.
    pub fn of(program: &[Turn], faster: Option<usize>, has_latencies: bool) -> Self {
        let mut run = Self { faster, now_ns: [START_NS; THREADS], ..Self::default() };
        let (mut signals, mut queued) = (Vec::new(), [None; STREAMS]);
        for &Turn { thread, function, length_ns, act, latency_ns } in program {
            run.compute(thread, function, length_ns);
            let (here, now_ns) = (run.moment(thread), run.now_ns[thread]);
            let wake_ns = if has_latencies { latency_ns } else { 0 };
            match act {
                Act::Nothing => {}
                Act::Signal => signals.push((thread, here, now_ns)),
                Act::Wait(back, kind) => {
                    if let Some(&(_, from, time_ns)) =
                        signals.iter().rev().filter(|signal| signal.0 != thread).nth(back)
                    {
                        run.wait(
                            thread,
                            kind,
                            (from, time_ns),
                            if kind == LinkKind::Message { latency_ns } else { wake_ns },
                        );
                    }
                }
                Act::Barrier => {
                    (0..THREADS).for_each(|thread| run.compute(thread, function, 2));
                    let (hub, last_ns) =
                        (run.found.add_hub(), run.now_ns.into_iter().max().unwrap());
                    for thread in 0..THREADS {
                        run.found.link(LinkKind::Barrier, run.moment(thread), hub);
                        run.wait(
                            thread,
                            LinkKind::Barrier,
                            (hub, last_ns),
                            latency_ns + thread as i64,
                        );
                    }
                }
                Act::Launch { stream, kernel, length_ns, after_other_stream } => {
                    let causes = [
                        Some((LinkKind::Launch, (here, now_ns))),
                        queued[stream].map(|end| (LinkKind::StreamOrder, end)),
                        queued[1 - stream]
                            .filter(|_| after_other_stream)
                            .map(|end| (LinkKind::DeviceDependency, end)),
                    ];
                    let start_ns = causes
                        .iter()
                        .flatten()
                        .map(|(_, (_, time_ns))| time_ns + wake_ns)
                        .max()
                        .unwrap();
                    let work = run.work(THREADS + stream, kernel, start_ns, length_ns);
                    let id = run.found.add_work(work);
                    causes
                        .into_iter()
                        .flatten()
                        .for_each(|(kind, (from, _))| run.found.link(kind, from, Point::Start(id)));
                    queued[stream] = Some((Point::End(id), work.end_ns));
                }
                Act::Sync { stream } => queued[stream]
                    .into_iter()
                    .for_each(|end| run.wait(thread, LinkKind::DeviceSync, end, wake_ns)),
            }
        }
        for thread in 0..THREADS {
            run.compute(thread, 0, 2);
            let life = Life {
                lane: LaneId(thread as u32),
                start_ns: START_NS,
                end_ns: run.now_ns[thread],
            };
            run.found.lives.push(life);
            run.found.ends.push((life.lane, life.end_ns));
        }
        run
    }

    fn moment(&self, thread: usize) -> Point {
        Point::Moment(LaneId(thread as u32), self.now_ns[thread])
    }

    fn work(&self, lane: usize, name: usize, start_ns: i64, length_ns: i64) -> Work {
        let end_ns = start_ns + if self.faster == Some(name) { length_ns / 2 } else { length_ns };
        Work {
            lane: LaneId(lane as u32),
            name: NameId(name as u32),
            start_ns,
            end_ns,
            slow_call: None,
        }
    }

    fn compute(&mut self, thread: usize, function: usize, length_ns: i64) {
        let call = self.work(thread, function, self.now_ns[thread], length_ns);
        self.functions.push(call);
        self.now_ns[thread] = call.end_ns;
    }

    fn wait(
        &mut self,
        thread: usize,
        kind: LinkKind,
        (from, from_ns): (Point, i64),
        latency_ns: i64,
    ) {
        let start_ns = self.now_ns[thread];
        self.now_ns[thread] = start_ns.max(from_ns) + latency_ns;
        let wait =
            Wait { lane: LaneId(thread as u32), start_ns, end_ns: self.now_ns[thread], call: None };
        let to = self.found.add_wait(wait);
        self.found.link(kind, from, to);
    }

    pub fn end_ns(&self) -> i64 {
        self.functions.iter().chain(&self.found.work).map(|work| work.end_ns).max().unwrap()
    }

    pub fn trace(&self) -> Trace {
        let mut builder = Builder::default();
        let (process, gpu) = (builder.process("", 1), builder.agent("", AgentKind::Gpu, 0));
        (0..THREADS).for_each(|thread| _ = builder.thread(process, thread as u64));
        (0..STREAMS)
            .for_each(|stream| _ = builder.gpu_lane(process, gpu, LaneKind::Stream, stream as u64));
        for (index, name) in NAMES.iter().enumerate() {
            builder
                .name(if index < 3 { Domain::Function } else { Domain::Kernel }, name.as_bytes());
        }
        for work in self.functions.iter().chain(&self.found.work) {
            builder.span(work.lane, work.name, work.start_ns, work.end_ns, None);
        }
        builder.finish("a run")
    }
}
