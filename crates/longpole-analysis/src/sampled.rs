//! The time that sampled call stacks give each function, on and off the CPU.

use std::cmp::Reverse;

use foldhash::HashMap;
use longpole_trace::{Error, Id, Name, NameId, Sample, Stall, Trace};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampledTime {
    /// Of those on the CPU.
    pub samples: u64,
    pub cpu_ns: u64,
    pub blocked_ns: u64,
    pub preempted_ns: u64,
}

impl SampledTime {
    fn of(sample: &Sample) -> Self {
        let (none, ns) = (Self::default(), sample.weight_ns.unwrap_or(0).max(0).cast_unsigned());
        match sample.stall {
            None => Self { samples: sample.stack.is_some().into(), cpu_ns: ns, ..none },
            Some(Stall::Blocked) => Self { blocked_ns: ns, ..none },
            Some(Stall::Preempted) => Self { preempted_ns: ns, ..none },
        }
    }

    fn absorb(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.blocked_ns = self.blocked_ns.saturating_add(other.blocked_ns);
        self.preempted_ns = self.preempted_ns.saturating_add(other.preempted_ns);
    }

    pub fn off_cpu_ns(&self) -> u64 {
        self.blocked_ns.saturating_add(self.preempted_ns)
    }
}

pub struct SampledFunction<'trace> {
    /// `None` for the time whose stack is not known.
    pub name: Option<&'trace Name>,
    /// While it was the innermost.
    pub own: SampledTime,
    /// While it was anywhere on the stack, once however often.
    pub inclusive: SampledTime,
}

#[derive(Default)]
pub struct SampledProfile<'trace> {
    pub all: SampledTime,
    /// By their own time on the CPU, then their inclusive time on and off it.
    pub functions: Vec<SampledFunction<'trace>>,
}

pub fn sampled_profile(trace: &Trace) -> Result<SampledProfile<'_>, Error> {
    let stacks = trace.catalog.stacks.rows();
    let (mut all, mut unknown) = (SampledTime::default(), SampledTime::default());
    let mut times = vec![SampledTime::default(); stacks.len()];
    trace.visit_rows(|sample: Sample| {
        let time = SampledTime::of(&sample);
        all.absorb(time);
        let named = sample.stack.filter(|stack| stacks[stack.index()].name.is_some());
        named.map_or(&mut unknown, |stack| &mut times[stack.index()]).absorb(time);
        Ok::<(), Error>(())
    })?;

    let (mut callees, mut to_do) = (vec![Vec::new(); stacks.len()], Vec::new());
    for (node, stack) in stacks.iter().enumerate() {
        match stack.caller {
            Some(caller) => callees[caller.index()].push(node),
            None => to_do.push((node, false)),
        }
    }
    // Each function's own and inclusive time, and how often it is on the way to the node in hand.
    let mut rows = HashMap::<NameId, (SampledTime, SampledTime, u32)>::default();
    while let Some((node, is_leaving)) = to_do.pop() {
        let (time, row) =
            (times[node], stacks[node].name.map(|name| rows.entry(name).or_default()));
        if is_leaving {
            if let Some((_, inclusive, depth)) = row {
                *depth -= 1;
                if *depth == 0 {
                    inclusive.absorb(time);
                }
            }
            if let Some(caller) = stacks[node].caller {
                times[caller.index()].absorb(time);
            }
        } else {
            if let Some((own, _, depth)) = row {
                own.absorb(time);
                *depth += 1;
            }
            to_do.push((node, true));
            to_do.extend(callees[node].iter().map(|&callee| (callee, false)));
        }
    }

    let named = rows.into_iter().map(|(name, (own, inclusive, _))| SampledFunction {
        name: Some(&trace.catalog.names[name]),
        own,
        inclusive,
    });
    let unknown = SampledFunction { name: None, own: unknown, inclusive: unknown };
    let mut functions: Vec<_> =
        named.chain([unknown]).filter(|row| row.inclusive != SampledTime::default()).collect();
    functions.sort_by_key(|row| {
        let times = (row.own.cpu_ns, row.inclusive.cpu_ns, row.inclusive.off_cpu_ns());
        (Reverse(times), row.name.map(|name| (&name.name, &name.scope)))
    });
    Ok(SampledProfile { all, functions })
}
