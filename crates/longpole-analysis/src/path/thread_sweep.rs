//! Charges one thread's time, from its end to its start, to the innermost thing that it was doing.

use bytes::Bytes;
use longpole_trace::{LaneId, ProbeCost, Span, Stall};

use super::accounts::{Account, Accounts};
use super::attribution::{Attribution, Context};
use super::labels::{Class, LONGEST_PLAIN_SYNC_NS, Nature};
use super::sampled::Sampled;
use super::shares::Share;
use super::stacks::{Pause, Site, ThreadSamples, Tick};
use super::stints::Stints;
use super::timeline::Timeline;
use crate::tape::Writer;

#[derive(Clone, Copy)]
struct Frame {
    start_ns: i64,
    account: Account,
    /// Its label is that of the program's own code, here or further out.
    is_in_code: bool,
    /// What it has gathered in the present piece.
    time_ns: i64,
    probe_ns: f64,
}

pub struct ThreadSweep<'a> {
    context: &'a Context<'a>,
    pub lane: LaneId,
    probe_ns: (f64, f64),
    samples: &'a ThreadSamples,
    /// These three hold what is earlier than `now_ns`.
    stints: Stints<'a>,
    ticks: &'a [Tick],
    pauses: &'a [Pause],
    now_ns: i64,
    /// From here to `now_ns` it is all one piece, with no sample and nothing to draw.
    plain_since_ns: i64,
    /// The first stands for the time outside all spans.
    frames: Vec<Frame>,
    /// Of the present piece.
    accounts: Accounts,
    /// The present slab's shares with the last one's piece, and the later slabs'.
    tape: (Writer, i64),
    shares: Vec<(usize, Bytes)>,
    working_ns: i64,
    sampled: Sampled,
    timeline: Timeline,
}

impl<'a> ThreadSweep<'a> {
    pub fn new(
        context: &'a Context,
        lane: LaneId,
        stints: Stints<'a>,
        samples: &'a ThreadSamples,
        cost: Option<&ProbeCost>,
    ) -> Self {
        let label = context.labels.of_unnamed_code(context.trace.catalog.lanes[lane].process);
        let account = Account {
            label,
            class: Class::Cpu,
            speed: context.labels.speed(label),
            is_open_to_samples: true,
        };
        Self {
            context,
            lane,
            probe_ns: cost
                .map_or((0.0, 0.0), |cost| (cost.inside_ns.max(0.0), cost.outside_ns.max(0.0))),
            samples,
            stints,
            ticks: &samples.ticks,
            pauses: &samples.pauses,
            now_ns: i64::MAX,
            plain_since_ns: i64::MAX,
            frames: vec![Frame {
                start_ns: i64::MIN,
                account,
                is_in_code: false,
                time_ns: 0,
                probe_ns: 0.0,
            }],
            accounts: Accounts::default(),
            tape: Default::default(),
            shares: Vec::new(),
            working_ns: 0,
            sampled: Sampled::default(),
            timeline: Timeline::new(lane, context.grain_ns.unwrap_or(0)),
        }
    }

    /// No span that is still to come may end later.
    #[inline]
    pub fn enter(&mut self, span: &Span) {
        self.go_back_to(span.end_ns);
        let labels = self.context.labels;
        let is_counted = self.stints.present.as_ref().is_some_and(|it| span.end_ns <= it.end_ns);
        let Some(outer) = self.frames.last_mut() else { return };
        let label = labels.of_name(span.name);
        let own_speed = Some(labels.speed(label)).filter(|&speed| speed != 0);
        let is_outermost = outer.start_ns == i64::MIN;
        let speed = own_speed.unwrap_or(if is_outermost { 0 } else { outer.account.speed });
        let mut account = Account { label, class: Class::Cpu, speed, is_open_to_samples: false };
        let (mut is_in_code, mut probe_ns) = (false, 0.0);
        match labels.nature(span.name) {
            Nature::Code { is_probed } => {
                is_in_code = true;
                if is_probed && is_counted {
                    probe_ns = self.probe_ns.0;
                    outer.probe_ns += self.probe_ns.1;
                }
            }
            Nature::Marker | Nature::Absent => account.is_open_to_samples = true,
            Nature::Call(class) => account.class = class,
            Nature::GpuSync if span.duration_ns() > LONGEST_PLAIN_SYNC_NS => {
                account.class = Class::Unknown
            }
            Nature::GpuSync => {}
            Nature::System(class) => {
                account.class = class;
                let site = self.samples.site_within(span.start_ns, span.end_ns);
                match site.filter(|_| !outer.is_in_code) {
                    Some(site) => {
                        account.label = site.label;
                        account.speed =
                            own_speed.unwrap_or(if site.speed == 0 { speed } else { site.speed });
                    }
                    None if is_outermost => {}
                    None => account.label = outer.account.label,
                }
            }
        }
        self.frames.push(Frame {
            start_ns: span.start_ns,
            account,
            is_in_code,
            time_ns: 0,
            probe_ns,
        });
    }

    pub fn finish(mut self) -> Attribution {
        self.go_back_to(i64::MIN + 1);
        let Self { lane, shares, working_ns, sampled, timeline, .. } = self;
        Attribution { lane, shares, working_ns, slices: timeline.finish(&sampled), sampled }
    }

    #[inline]
    fn go_back_to(&mut self, time_ns: i64) {
        while let Some(top) = self.frames.last_mut() {
            if top.start_ns >= self.now_ns {
                let Frame { account, time_ns, probe_ns, .. } = *top;
                self.frames.pop();
                self.accounts.book(account, time_ns, probe_ns);
                continue;
            }
            let from_ns = time_ns.max(top.start_ns);
            if from_ns >= self.now_ns {
                return;
            } else if from_ns > self.plain_since_ns {
                top.time_ns += self.now_ns - from_ns;
                self.now_ns = from_ns;
            } else {
                let account = top.account;
                self.charge_back_to(from_ns, account);
            }
        }
    }

    /// Takes one step, which ends at `from_ns` or where a piece, a pause or a sample does.
    fn charge_back_to(&mut self, from_ns: i64, mut account: Account) {
        self.plain_since_ns = i64::MAX;
        let Some(piece) = self.stints.present else { return self.now_ns = from_ns };
        if piece.end_ns < self.now_ns {
            return self.now_ns = from_ns.max(piece.end_ns);
        }
        let now_ns = self.now_ns;
        while self.pauses.last().is_some_and(|pause| pause.start_ns >= now_ns) {
            self.pauses.split_off_last();
        }
        while self.ticks.last().is_some_and(|tick| tick.time_ns >= now_ns) {
            self.ticks.split_off_last();
        }
        let pause = self.pauses.last().filter(|pause| pause.end_ns >= now_ns);
        let next_change_ns =
            pause.map(|pause| pause.start_ns).or(self.pauses.last().map(|pause| pause.end_ns));
        let tick = self.ticks.last().filter(|tick| tick.time_ns >= piece.start_ns);
        let limit_ns = [next_change_ns, tick.map(|tick| tick.time_ns)]
            .into_iter()
            .flatten()
            .fold(piece.start_ns, i64::max);
        self.now_ns = from_ns.max(limit_ns);

        if let Some(pause) = pause.filter(|_| account.class == Class::Cpu) {
            account = paused(account, pause);
        }
        let cost_ns =
            tick.filter(|tick| tick.time_ns == self.now_ns).map_or(0, |tick| tick.cost_ns);
        let tick = tick.filter(|_| account.is_open_to_samples);
        if let Some(tick) = tick.filter(|tick| tick.time_ns == self.now_ns) {
            self.sampled.add_tick(&piece, *tick);
        }
        self.accounts.book(account, now_ns - self.now_ns, cost_ns as f64);
        let is_drawn = self.context.grain_ns.is_some() && piece.is_on_path;
        if is_drawn {
            let label = tick
                .map(|tick| tick.site.label)
                .or(self.sampled.last_label(&piece).filter(|_| account.is_open_to_samples));
            let is_open =
                label.is_none() && account.is_open_to_samples && !self.samples.ticks.is_empty();
            let name = (label.unwrap_or(account.label), account.class, is_open);
            self.timeline.add(&piece, (self.now_ns, now_ns), name);
        }
        if self.now_ns == piece.start_ns {
            self.close_piece(piece.piece);
        } else if pause.is_none() && !is_drawn {
            self.plain_since_ns = limit_ns;
        }
    }

    fn close_piece(&mut self, piece: u32) {
        for depth in 0..self.frames.len() {
            let frame = &mut self.frames[depth];
            let (account, time_ns, probe_ns) = (
                frame.account,
                std::mem::take(&mut frame.time_ns),
                std::mem::take(&mut frame.probe_ns),
            );
            self.accounts.book(account, time_ns, probe_ns);
        }
        for (account, (time_ns, probe_ns)) in
            self.accounts.drain().filter(|(_, (time_ns, _))| *time_ns > 0)
        {
            let Account { label, class, speed, is_open_to_samples } = account;
            let is_open = is_open_to_samples && !self.samples.ticks.is_empty();
            let probes = (probe_ns / time_ns as f64).min(1.0) as f32;
            let share = Share { piece, label, class, speed, is_open, time_ns, probes };
            share.pack(&mut self.tape.1, &mut self.tape.0);
            self.working_ns += if class.is_work() { time_ns } else { 0 };
        }
        let slab = self.stints.slab;
        self.stints.go_back();
        if self.stints.slab != slab || self.stints.present.is_none() {
            let (mut tape, _) = std::mem::take(&mut self.tape);
            self.shares.push((slab, tape.put_aside(&self.context.scratch)));
        }
    }
}

fn paused(account: Account, pause: &Pause) -> Account {
    let class = if pause.stall == Stall::Preempted { Class::Preempted } else { Class::Unknown };
    match pause.site.filter(|_| account.is_open_to_samples) {
        Some(Site { label, speed }) => Account {
            label,
            class,
            speed: if speed == 0 { account.speed } else { speed },
            is_open_to_samples: false,
        },
        // A thread is preempted in the code that it runs, but blocks wherever it chooses.
        None => Account {
            class,
            is_open_to_samples: account.is_open_to_samples && class == Class::Preempted,
            ..account
        },
    }
}
