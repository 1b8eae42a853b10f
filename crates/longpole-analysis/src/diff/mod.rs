//! What changed between two runs, told apart from noise.
//!
//! Two runs say little about their own noise, so it is estimated twice: from the spread of a
//! name's calls, and from how all the other names of its kind have moved.

mod profile;

use std::collections::BTreeSet;

use foldhash::HashMap;
use longpole_trace::Domain;

pub use profile::{Profile, Usage};

use crate::work_class::is_of_threads;

/// Hundreds of names are tested, and none may stand out by chance.
const SIGMAS: f64 = 5.0;
/// With fewer, a name's calls do not show their spread.
const MANY_CALLS: u64 = 8;
/// With fewer, its peers do not show the noise.
const MANY_PEERS: usize = 5;
/// Below this a call's time depends on where its code and stack happen to lie.
const LEAST_CHANGE_OF_A_CALL_NS: f64 = 25.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Slower,
    Faster,
    Added,
    Removed,
    /// It moved, but has too few calls or peers to tell.
    Unsure,
    Noise,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Unsure => "unsure",
            Self::Noise => "noise",
        }
    }

    pub fn is_change(self) -> bool {
        self < Self::Unsure
    }
}

pub struct Row {
    /// Before and after. One that lacks the name is empty.
    pub usages: [Usage; 2],
    pub verdict: Verdict,
    /// As ratios less one: what was judged, and how large it had to be.
    pub change: Option<f64>,
    pub noise: Option<f64>,
}

impl Row {
    pub fn latest(&self) -> &Usage {
        &self.usages[usize::from(!self.usages[1].name.is_empty())]
    }

    /// Those of all rows add up to the change in elapsed time.
    pub fn effect_ns(&self) -> i64 {
        self.usages[1].on_path_ns - self.usages[0].on_path_ns
    }
}

pub struct Diff {
    /// The changes first, and each group by its effect on the elapsed time.
    pub rows: Vec<Row>,
    /// As a ratio less one, how most host functions have moved together. It is not counted as their change.
    pub drift: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Host,
    Gpu,
    Sampled,
    /// Its time depends on other threads, the system or a GPU.
    Waiting,
    /// What only the path names, such as the time before `main`, which a busy machine stretches.
    Gap,
}

/// One name's change, in logarithms.
struct Measure {
    kind: Kind,
    has_many_calls: bool,
    change: f64,
    error: f64,
    size_ns: f64,
}

fn kind_of([before, after]: &[Usage; 2]) -> Kind {
    use Domain::{Function, Marker, MemoryAllocation, Operator, Other, Python, Synchronization};
    match after.domain.or(before.domain) {
        Some(Function) if before.own.calls + after.own.calls == 0 => Kind::Sampled,
        Some(Function | Python | Operator | Marker | Other) => Kind::Host,
        None => Kind::Gap,
        Some(MemoryAllocation | Synchronization) => Kind::Waiting,
        Some(domain) if is_of_threads(domain) => Kind::Waiting,
        Some(_) => Kind::Gpu,
    }
}

impl Measure {
    fn of(usages: &[Usage; 2]) -> Option<Self> {
        let kind = kind_of(usages);
        let has_many_calls = usages.iter().all(|usage| usage.own.calls >= MANY_CALLS);
        // Interference only ever adds time, so the faster half of the calls has the least of it.
        let [(before, first_error), (after, second_error)] =
            usages.each_ref().map(|usage| match kind {
                Kind::Sampled => (usage.sampled_ns as f64, 1.0 / (usage.samples as f64).sqrt()),
                Kind::Host | Kind::Gpu if has_many_calls => {
                    let (typical, calls) = (usage.mean_between(0.0, 0.5), usage.own.calls as f64);
                    let spread = usage.mean_between(0.25, 0.5) - usage.mean_between(0.0, 0.25);
                    let blur =
                        if kind == Kind::Host { LEAST_CHANGE_OF_A_CALL_NS / SIGMAS } else { 0.0 };
                    (typical * calls, (1.5 * spread / calls.sqrt()).max(blur) / typical)
                }
                Kind::Host => (
                    usage.own_ns().saturating_sub(usage.preempted_ns).max(usage.own_ns().min(1))
                        as f64,
                    0.0,
                ),
                _ => (usage.own_ns() as f64, 0.0),
            });
        (before > 0.0 && after > 0.0).then(|| Self {
            kind,
            has_many_calls,
            change: (after / before).ln(),
            error: first_error.hypot(second_error),
            size_ns: (after - before).abs(),
        })
    }
}

/// How the names of one kind have moved.
#[derive(Clone, Copy, Default)]
struct Peers {
    count: usize,
    drift: f64,
    /// How far from that one may be by chance.
    reach: f64,
}

impl Peers {
    fn of(mut changes: Vec<f64>, kind: Kind, has_many_calls: bool) -> Self {
        // More than this is not the machine's doing.
        let (most_drift, most_reach) = if kind == Kind::Gpu { (0.05, 0.1) } else { (0.3, 0.5) };
        let count = changes.len();
        if count < MANY_PEERS {
            return Self { count, ..Self::default() };
        }
        changes.sort_by(f64::total_cmp);
        let middle = changes[count / 2];
        changes.iter_mut().for_each(|change| *change = (*change - middle).abs());
        changes.sort_by(f64::total_cmp);
        // A lone call that was preempted is far out.
        let tail = if has_many_calls { 0.0 } else { 3.0 * changes[(count - 1) * 19 / 20] };
        let reach = (SIGMAS * 1.48 * changes[count / 2]).max(tail).min(most_reach);
        Self { count, drift: middle.clamp(-most_drift, most_drift), reach }
    }
}

fn least_size_ns(kind: Kind, has_many_calls: bool, elapsed_ns: f64) -> f64 {
    match kind {
        Kind::Gpu => elapsed_ns / 5000.0,
        Kind::Host if has_many_calls => (elapsed_ns / 5000.0).max(2e4),
        Kind::Host => (elapsed_ns / 5000.0).max(2e5),
        Kind::Sampled | Kind::Waiting => (elapsed_ns / 50.0).max(5e6),
        Kind::Gap => (elapsed_ns / 10.0).max(5e7),
    }
}

/// Whether its slower calls alone have changed, which the faster half does not show.
fn mean_change([before, after]: &[Usage; 2], drift: f64, elapsed_ns: f64) -> Option<f64> {
    const LEAST: f64 = 0.4;
    let error = |usage: &Usage| usage.own.stddev_ns() / (usage.own.calls as f64).sqrt();
    let difference = (after.own.mean_ns() - before.own.mean_ns()).abs();
    let change = (after.own.total_ns as f64 / before.own.total_ns as f64).ln();
    let is_sure = difference > SIGMAS * error(before).hypot(error(after))
        && difference > LEAST_CHANGE_OF_A_CALL_NS;
    let is_large = after.own.total_ns.abs_diff(before.own.total_ns) as f64 > elapsed_ns / 100.0;
    (is_sure && is_large && change.is_finite() && change.abs().min((change - drift).abs()) > LEAST)
        .then_some(change)
}

fn judge(usages: [Usage; 2], measure: Option<&Measure>, peers: Peers, elapsed_ns: f64) -> Row {
    /// A sleep stays as it is on a machine that has become slower.
    const UNMOVED: f64 = 0.015;
    let Some(&Measure { kind, has_many_calls, change, error, size_ns }) = measure else {
        let (kind, usage) = (kind_of(&usages), &usages[usize::from(usages[1].own_ns() > 0)]);
        let is_sure = usage.own_ns() as f64 > least_size_ns(kind, true, elapsed_ns)
            && (kind != Kind::Sampled || usage.samples as f64 >= SIGMAS * SIGMAS);
        let verdict = match usages[0].own_ns() {
            _ if !is_sure => Verdict::Noise,
            0 => Verdict::Added,
            _ => Verdict::Removed,
        };
        return Row { usages, verdict, change: None, noise: None };
    };
    let is_lone = kind == Kind::Host && !has_many_calls && peers.count < 4 * MANY_PEERS;
    let floor = 0.03 + 0.12 / (peers.count.max(1) as f64).sqrt();
    let floor = match kind {
        Kind::Gpu if has_many_calls => floor / 3.0,
        Kind::Waiting | Kind::Gap => 0.7,
        _ if is_lone => 0.4,
        Kind::Sampled if peers.count < MANY_PEERS => 0.3,
        _ => floor,
    };
    let (noise, own) = (floor.max(peers.reach).max(SIGMAS * error), change - peers.drift);
    let has_moved =
        size_ns > least_size_ns(kind, has_many_calls, elapsed_ns) && change.abs() > UNMOVED;
    let is_measured = has_many_calls && matches!(kind, Kind::Host | Kind::Gpu);
    // One call may have been interrupted for this long, and nothing would show it.
    let interruption_ns = match kind {
        _ if is_lone => (elapsed_ns / 50.0).max(2e7),
        Kind::Host if !has_many_calls => 2e6,
        _ => 0.0,
    };
    let changed = (has_moved && own.abs() > noise && size_ns > interruption_ns).then_some(own);
    let changed =
        changed.or_else(|| mean_change(&usages, peers.drift, elapsed_ns).filter(|_| is_measured));
    let verdict = match changed {
        Some(change) if change > 0.0 => Verdict::Slower,
        Some(_) => Verdict::Faster,
        None if has_moved && own.abs() > (SIGMAS * error).max(peers.reach).max(0.05) => {
            Verdict::Unsure
        }
        None => Verdict::Noise,
    };
    Row {
        usages,
        verdict,
        change: Some(changed.unwrap_or(own).exp_m1()),
        noise: Some(noise.copysign(changed.unwrap_or(own)).exp_m1().abs()),
    }
}

impl Diff {
    pub fn between(before: &Profile, after: &Profile) -> Self {
        let keys = BTreeSet::from_iter(before.usages.keys().chain(after.usages.keys()));
        let pair = |key| {
            [before, after].map(|it| it.usages.get::<String>(key).cloned().unwrap_or_default())
        };
        let pairs = Vec::from_iter(keys.into_iter().map(pair));
        let measures = Vec::from_iter(pairs.iter().map(Measure::of));
        let group = |measure: &Measure| (measure.kind, measure.has_many_calls);
        let mut changes = HashMap::<_, Vec<f64>>::default();
        for measure in measures
            .iter()
            .flatten()
            .filter(|it| it.error < 0.1 && !matches!(it.kind, Kind::Waiting | Kind::Gap))
        {
            changes.entry(group(measure)).or_default().push(measure.change);
        }
        let peers: HashMap<_, _> = changes
            .into_iter()
            .map(|(group, changes)| (group, Peers::of(changes, group.0, group.1)))
            .collect();
        let elapsed_ns = before.elapsed_ns.max(after.elapsed_ns) as f64;
        let row = |(usages, measure): (_, &Option<Measure>)| {
            let peers = measure.as_ref().and_then(|measure| peers.get(&group(measure)));
            judge(usages, measure.as_ref(), peers.copied().unwrap_or_default(), elapsed_ns)
        };
        let mut rows = Vec::from_iter(pairs.into_iter().zip(&measures).map(row));
        rows.sort_by_key(|row| {
            let own_ns = row.usages[0].own_ns().abs_diff(row.usages[1].own_ns());
            (row.verdict.max(Verdict::Removed), std::cmp::Reverse((row.effect_ns().abs(), own_ns)))
        });
        let of_host = [(Kind::Host, true), (Kind::Host, false), (Kind::Sampled, false)];
        let drift =
            of_host.iter().filter_map(|group| peers.get(group)).find(|it| it.count >= MANY_PEERS);
        Self { rows, drift: drift.map(|peers| peers.drift.exp_m1()) }
    }
}
