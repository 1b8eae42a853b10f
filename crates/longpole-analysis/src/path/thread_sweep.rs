//! Charges one thread's time, from its end to its start, to the innermost thing that it was doing.

use longpole_trace::{ProbeCost, ProcessId, Span, Stall};

use super::accounts::{Account, Accounts};
use super::attribution::{Attribution, Context};
use super::labels::{Class, LONGEST_PLAIN_SYNC_NS, Nature};
use super::pieces::Share;
use super::sampled::Sampled;
use super::stacks::{Pause, Site, ThreadSamples, Tick};
use super::timeline::Timeline;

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
    probe_ns: (f64, f64),
    samples: &'a ThreadSamples,
    /// These three hold what is earlier than `now_ns`, in time order.
    pieces: Vec<u32>,
    ticks: &'a [Tick],
    pauses: &'a [Pause],
    now_ns: i64,
    /// From here to `now_ns` it is all one piece, with no sample and nothing to draw.
    plain_since_ns: i64,
    /// The first stands for the time outside all spans.
    frames: Vec<Frame>,
    /// Of the present piece.
    accounts: Accounts,
    shares: Vec<Share>,
    sampled: Sampled,
    timeline: Timeline,
}

impl<'a> ThreadSweep<'a> {
    pub fn new(
        context: &'a Context,
        process: ProcessId,
        pieces: Vec<u32>,
        samples: &'a ThreadSamples,
        cost: Option<&ProbeCost>,
    ) -> Self {
        let label = context.labels.of_unnamed_code(process);
        let account = Account {
            label,
            class: Class::Cpu,
            speed: context.labels.speed(label),
            is_open_to_samples: true,
        };
        Self {
            context,
            probe_ns: cost
                .map_or((0.0, 0.0), |cost| (cost.inside_ns.max(0.0), cost.outside_ns.max(0.0))),
            samples,
            pieces,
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
            shares: Vec::new(),
            sampled: Sampled::default(),
            timeline: Timeline::new(context.grain_ns.unwrap_or(0)),
        }
    }

    /// No span that is still to come may end later.
    #[inline]
    pub fn enter(&mut self, span: &Span) {
        self.go_back_to(span.end_ns);
        let labels = self.context.labels;
        let is_counted = self.piece_end_ns().is_some_and(|end_ns| span.end_ns <= end_ns);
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

    pub fn finish(mut self, all: &mut Attribution) {
        self.go_back_to(i64::MIN + 1);
        all.shares.extend(self.shares.iter().rev());
        self.sampled.share_out(self.context, &mut all.shares);
        all.slices.extend(self.timeline.finish());
    }

    fn piece_end_ns(&self) -> Option<i64> {
        self.pieces.last().map(|&piece| self.context.pieces[piece as usize].end_ns)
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
        let Some(&index) = self.pieces.last() else { return self.now_ns = from_ns };
        let piece = self.context.pieces[index as usize];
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
            self.sampled.add_tick(index, *tick);
        }
        self.accounts.book(account, now_ns - self.now_ns, cost_ns as f64);
        let is_drawn = self.context.grain_ns.is_some() && piece.is_on_path(self.context.graph);
        if is_drawn {
            let label = tick
                .map(|tick| tick.site.label)
                .or(self.sampled.last_label(index).filter(|_| account.is_open_to_samples));
            self.timeline.add(
                index,
                (self.now_ns, now_ns),
                label.unwrap_or(account.label),
                account.class,
            );
        }
        if self.now_ns == piece.start_ns {
            self.close_piece(index);
        } else if pause.is_none() && !is_drawn {
            self.plain_since_ns = limit_ns;
        }
    }

    fn close_piece(&mut self, piece: u32) {
        self.pieces.pop();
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
            let share = Share {
                piece,
                label,
                class,
                speed,
                time_ns,
                probes: (probe_ns / time_ns as f64).min(1.0) as f32,
            };
            if is_open_to_samples && !self.samples.ticks.is_empty() {
                self.sampled.add_share(share);
            } else {
                self.shares.push(share);
            }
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
