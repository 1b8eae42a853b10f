//! Finds the children that wake now and then until they are killed, such as monitors and spinners.
//!
//! They last as long as their parents let them, so they hold nothing back.

use foldhash::{HashMap, HashSet};
use longpole_trace::{Action, Catalog, ProcessId, SyncStep};

use super::idling::{self, Idling};
use super::threads::Extents;
use crate::dependencies::Life;

/// Of all threads of a process, and of all that it started.
#[derive(Clone, Copy, Default)]
struct Use {
    busy_ns: f64,
    asleep_ns: f64,
    sleeps: usize,
}

impl Use {
    fn of(life: &Life, idling: &Idling) -> Self {
        let pauses = idling.within(life.lane, life.start_ns, life.end_ns);
        let timed = || pauses.iter().filter(|pause| pause.is_timed());
        let busy_ns = ((life.end_ns - life.start_ns) as f64 - idling::total_ns(pauses)).max(0.0);
        Self { busy_ns, asleep_ns: idling::total_ns(timed()), sleeps: timed().count() }
    }

    fn add(&mut self, other: Self) {
        self.busy_ns += other.busy_ns;
        self.asleep_ns += other.asleep_ns;
        self.sleeps += other.sleeps;
    }
}

/// With their descendants. `births` holds each child and its parent, in the order of the children's starts.
pub fn find(
    catalog: &Catalog,
    steps: &[SyncStep],
    (extents, lives): (&Extents, &[Life]),
    idling: &Idling,
    births: &[(ProcessId, ProcessId)],
) -> HashSet<ProcessId> {
    let is_killed = |&(child, parent): &(ProcessId, ProcessId)| {
        catalog.processes[child].cut_short
            && !catalog.processes[parent].cut_short
            && extents[&child].end_ns <= extents[&parent].end_ns
    };
    let mut monitors = HashSet::default();
    if !births.iter().any(is_killed) {
        return monitors;
    }
    let mut uses = HashMap::<_, Use>::default();
    for life in lives {
        uses.entry(catalog.lanes[life.lane].process).or_default().add(Use::of(life, idling));
    }
    for (child, parent) in births.iter().rev() {
        let own = uses.get(child).copied().unwrap_or_default();
        uses.entry(*parent).or_default().add(own);
    }
    let reaps = steps.iter().filter(|step| step.action == Action::Reap);
    let reaps: HashMap<_, _> =
        reaps.map(|step| ((catalog.lanes[step.lane].process, step.object), step)).collect();
    for birth @ &(child, parent) in births {
        let Use { busy_ns, asleep_ns, sleeps } = uses.get(&child).copied().unwrap_or_default();
        let life_ns = extents[&child].end_ns - extents[&child].main.start_ns;
        let is_sleeper = sleeps >= idling::FEWEST_SLEEPS
            && asleep_ns >= life_ns as f64 / 2.0
            && busy_ns <= life_ns as f64 * (1.0 - idling::SLEEPERS_SHARE);
        let was_awaited = reaps
            .get(&(parent, catalog.processes[child].pid.into()))
            .is_some_and(|reap| reap.end_ns - reap.start_ns > life_ns / 10);
        if monitors.contains(&parent) || is_killed(birth) && is_sleeper && !was_awaited {
            monitors.insert(child);
        }
    }
    monitors
}
