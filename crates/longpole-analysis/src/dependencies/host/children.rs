//! How recorded processes start each other and wait for each other.

use foldhash::{HashMap, HashSet};
use longpole_trace::{Action, Catalog, LaneId, NameId, ProcessId, SyncStep};

use super::idling::{self, Idling, Pause};
use super::monitors;
use super::threads::Extents;
use super::wakes::Signalled;
use crate::dependencies::{Dependencies, LinkKind, Point, Wait};

/// A parent that was told of a child's end notices it within this time.
const PROMPT_NS: i64 = 10_000_000;
const SUPERVISED: &str = "waits for processes, from a parent that idled until they ended";

/// A thread learns that a child has ended.
struct Notice {
    lane: LaneId,
    time_ns: i64,
    child: ProcessId,
    call: Option<NameId>,
    /// It was not waiting for the child when that ended.
    is_after_the_fact: bool,
    is_stated: bool,
}

struct Family<'a> {
    catalog: &'a Catalog,
    extents: &'a Extents,
    idling: &'a Idling,
    /// Ranks, and the processes that lead to them.
    in_job: HashSet<ProcessId>,
    signalled: &'a Signalled,
}

pub fn find(
    catalog: &Catalog,
    steps: &[SyncStep],
    extents: &Extents,
    (idling, signalled): (&Idling, &Signalled),
    found: &mut Dependencies,
) {
    let mut processes: Vec<_> = extents.keys().copied().collect();
    processes.sort_unstable_by_key(|process| (extents[process].main.start_ns, *process));
    let (mut by_pid, mut parents) = (HashMap::default(), HashMap::default());
    for &id in &processes {
        let process = &catalog.processes[id];
        parents.extend(
            process.parent_pid.and_then(|pid| Some((id, *by_pid.get(&(&process.host, pid))?))),
        );
        by_pid.insert((&process.host, process.pid), id);
    }
    let has_rank = |process: &ProcessId| catalog.processes[*process].rank.is_some();
    let mut in_job: HashSet<_> = processes.iter().copied().filter(has_rank).collect();
    for child in processes.iter().rev() {
        in_job.extend(parents.get(child).filter(|_| in_job.contains(child)).copied());
    }
    // A rank's own children have its rank too, but it is no launcher of theirs.
    let is_plain = |(child, parent): &(_, _)| !in_job.contains(child) || has_rank(parent);
    let with_parents = processes.iter().filter_map(|child| Some((*child, *parents.get(child)?)));
    let plain = Vec::from_iter(with_parents.filter(is_plain));
    let monitors = monitors::find(catalog, steps, (extents, &found.lives), idling, &plain);
    found.ends.retain(|&(lane, _)| !monitors.contains(&catalog.lanes[lane].process));
    let family = Family { catalog, extents, idling, in_job, signalled };

    let mut children = HashMap::<_, Vec<_>>::default();
    processes
        .iter()
        .for_each(|child| children.entry(parents.get(child).copied()).or_default().push(*child));
    let mut calls = HashMap::<_, Vec<_>>::default();
    for step in steps.iter().filter(|step| matches!(step.action, Action::Fork | Action::Reap)) {
        calls.entry(catalog.lanes[step.lane].process).or_default().push(step);
    }
    // Ranks that a daemon started, here or on another host.
    let strays: Vec<_> = children.remove(&None).into_iter().flatten().filter(has_rank).collect();
    let mut started = HashSet::default();
    for &parent in processes.iter().rev() {
        let encloses = |stray: &ProcessId| {
            let (outer, inner) = (&extents[&parent], &extents[stray]);
            !has_rank(&parent)
                && outer.main.start_ns < inner.main.start_ns
                && inner.end_ns <= outer.end_ns
        };
        let adopted: Vec<_> = strays.iter().copied().filter(encloses).collect();
        let own = children.remove(&Some(parent)).unwrap_or_default();
        let calls = calls.remove(&parent).unwrap_or_default();
        let unstarted = own.iter().chain(&adopted).copied().filter(|&child| started.insert(child));
        let births = family.link_starts(parent, unstarted, &calls, found);
        let mut notices = family.notices(parent, &own, &adopted, &calls, found);
        notices.retain(|notice| !monitors.contains(&notice.child));
        family.link_ends(parent, notices, &births, found);
    }
}

impl Family<'_> {
    /// Returns the times at which the parent had made its children, in order.
    fn link_starts(
        &self,
        parent: ProcessId,
        children: impl Iterator<Item = ProcessId>,
        calls: &[&SyncStep],
        found: &mut Dependencies,
    ) -> Vec<i64> {
        let mut forks = HashMap::<_, Vec<_>>::default();
        calls
            .iter()
            .filter(|call| call.action == Action::Fork)
            .for_each(|fork| forks.entry(fork.object).or_default().push(*fork));
        let mut births = Vec::new();
        for child in children {
            let (life, main) = (self.extents[&child].main, self.extents[&parent].main);
            let first = Point::Moment(life.lane, life.start_ns);
            let latest = |pid: u64| {
                let forks = forks.get(&pid)?;
                forks[..forks.partition_point(|fork| fork.start_ns <= life.start_ns)].last()
            };
            match latest(self.catalog.processes[child].pid.into()).or_else(|| latest(0)) {
                Some(fork) => {
                    found.link(LinkKind::Spawn, Point::Moment(fork.lane, fork.start_ns), first);
                    births.push(fork.end_ns.min(life.start_ns).max(fork.start_ns));
                }
                None => {
                    let from = Point::Moment(main.lane, life.start_ns.min(main.end_ns));
                    found.infer(
                        LinkKind::Spawn,
                        from,
                        first,
                        "the starts of processes, from where their parent or launcher was then",
                    );
                    births.push(life.start_ns);
                }
            }
        }
        births.sort_unstable();
        births
    }

    /// In time order.
    fn notices(
        &self,
        parent: ProcessId,
        own: &[ProcessId],
        adopted: &[ProcessId],
        calls: &[&SyncStep],
        found: &mut Dependencies,
    ) -> Vec<Notice> {
        let end_ns = |child: &ProcessId| self.extents[child].end_ns;
        let mut by_end = own.to_vec();
        by_end.sort_by_key(end_ns);
        let mut by_pid = HashMap::<u64, Vec<_>>::default();
        own.iter().rev().for_each(|&child| {
            by_pid.entry(self.catalog.processes[child].pid.into()).or_default().push(child)
        });
        let (mut notices, mut reaped) = (Vec::new(), HashSet::default());
        for reap in calls.iter().filter(|call| call.action == Action::Reap) {
            found.add_wait(Wait::of(reap));
            let child = match reap.object {
                0 => by_end[..by_end.partition_point(|child| end_ns(child) <= reap.end_ns)]
                    .last()
                    .copied(),
                pid => by_pid.get_mut(&pid).and_then(|children| {
                    children.pop_if(|child| self.extents[child].main.start_ns <= reap.end_ns)
                }),
            };
            notices.extend(child.map(|child| Notice {
                lane: reap.lane,
                time_ns: reap.end_ns,
                child,
                call: reap.name,
                is_after_the_fact: end_ns(&child) < reap.start_ns,
                is_stated: true,
            }));
            reaped.extend(child);
        }
        let main = self.extents[&parent].main;
        let is_awaited = |child: &&ProcessId| {
            self.is_launcher_of(parent, **child)
                && !reaped.contains(*child)
                && end_ns(child) <= main.end_ns
        };
        notices.extend(own.iter().chain(adopted).filter(is_awaited).map(|&child| Notice {
            lane: main.lane,
            time_ns: end_ns(&child),
            child,
            call: None,
            is_after_the_fact: true,
            is_stated: false,
        }));
        notices.sort_by_key(|notice| notice.time_ns);
        notices
    }

    fn is_launcher_of(&self, parent: ProcessId, child: ProcessId) -> bool {
        self.catalog.processes[parent].rank.is_none() && self.in_job.contains(&child)
    }

    fn link_ends(
        &self,
        parent: ProcessId,
        notices: Vec<Notice>,
        births: &[i64],
        found: &mut Dependencies,
    ) {
        let mut last_ends = HashMap::default();
        for notice in notices {
            let child = &self.extents[&notice.child];
            let born_ns =
                births[..births.partition_point(|&time_ns| time_ns <= child.end_ns)].last();
            let last_end_ns = last_ends.get(&notice.lane).copied().unwrap_or(i64::MIN);
            // The thread that waits may be younger than the child.
            let own_start_ns = self.catalog.lanes[notice.lane].start_ns.unwrap_or(i64::MIN);
            let since_ns =
                born_ns.copied().unwrap_or(child.main.start_ns).max(last_end_ns).max(own_start_ns);
            let wait =
                self.supervision(parent, &notice, since_ns).filter(|_| notice.is_after_the_fact);
            let end_ns = match wait {
                Some(wait) => wait.end_ns,
                None if notice.is_stated => notice.time_ns,
                None if notice.time_ns <= last_end_ns => last_end_ns,
                None => continue,
            };
            found.waits.extend(wait);
            last_ends.insert(notice.lane, end_ns);
            for &lane in &child.last_threads {
                let (from, to) = (
                    Point::Moment(lane, child.end_ns.min(end_ns)),
                    Point::Moment(notice.lane, end_ns),
                );
                match notice.is_stated && wait.is_none() {
                    true => found.link(LinkKind::Join, from, to),
                    false => found.infer(LinkKind::Join, from, to, SUPERVISED),
                }
            }
        }
    }

    /// Launchers and the like poll, sleep and pass on output until a child has ended. All that is
    /// one wait for the child.
    fn supervision(&self, parent: ProcessId, notice: &Notice, since_ns: i64) -> Option<Wait> {
        let pauses = self.idling.within(notice.lane, since_ns, notice.time_ns.max(since_ns));
        let start_ns = pauses.first().map_or(since_ns, |first| first.start_ns.min(since_ns));
        let end_ns = pauses.last().map_or(notice.time_ns, |last| last.end_ns.max(notice.time_ns));
        let idle = idling::share(pauses, start_ns, end_ns);
        let is_explained = |pause: &Pause| self.signalled.has(notice.lane, pause.end_ns);
        let timed = || pauses.iter().filter(|pause| pause.is_timed());
        let period_ns = timed().map(|pause| pause.length_ns()).max().unwrap_or(0);
        let is_blind_poll = |pause: &Pause| pause.action == Action::Poll && !is_explained(pause);
        // A thread that others wake is waiting for them.
        let for_threads = pauses.iter().filter(|it| it.action == Action::Wait && is_explained(it));
        let alone = idle - idling::share(for_threads, start_ns, end_ns);
        let is_watching = (timed().count() >= 3 || pauses.iter().any(is_blind_poll))
            && idling::since_last_exchange(pauses).len() == pauses.len();
        let is_prompt = end_ns - self.extents[&notice.child].end_ns
            <= PROMPT_NS.max(period_ns.saturating_add(period_ns / 2));
        let is_supervising = match self.is_launcher_of(parent, notice.child) {
            true => idle >= 0.5 || !self.extents[&parent].has_steps,
            false => alone >= 0.8 && is_watching && is_prompt,
        };
        (is_supervising && since_ns < notice.time_ns).then_some(Wait {
            lane: notice.lane,
            start_ns,
            end_ns,
            call: notice.call,
        })
    }
}
