//! Links the ranks of each collective. All ranks begin a communicator's collectives in one order.

use foldhash::HashMap;
use longpole_trace::Action;

use super::is_collective;
use super::jobs::Rank;
use super::operations::Operation;
use crate::dependencies::{Dependencies, LinkKind, Point};

const KIND: LinkKind = LinkKind::Collective;

/// In the order of their entries.
type Parts<'a> = [&'a Operation<'a>];

pub struct Collectives {
    /// For each rank's part in each communicator, how many collectives without a number it has begun.
    counts: HashMap<((u32, u64), u32), i64>,
    /// How many of each job's ranks are in the trace.
    present: HashMap<u32, u32>,
}

impl Collectives {
    pub fn new(ranks: &[Option<Rank>]) -> Self {
        let mut present = HashMap::default();
        ranks.iter().flatten().for_each(|rank| *present.entry(rank.job).or_default() += 1);
        Self { counts: HashMap::default(), present }
    }

    /// Links those whose parts have all come and ended, or all if these are the last.
    pub fn link(&mut self, operations: &mut [Operation], is_last: bool, found: &mut Dependencies) {
        let (mut numbers, mut ordered) = (HashMap::default(), Vec::new());
        for operation in operations {
            let is_part = is_collective(operation.action);
            if is_part || operation.action == Action::CollectFrom {
                let communicator = (operation.rank.job, operation.communicator);
                let round = *operation.tag.get_or_insert_with(|| {
                    let count =
                        self.counts.entry((communicator, operation.rank.number)).or_default();
                    *count += i64::from(is_part);
                    *count
                });
                let next = numbers.len();
                ordered.push((*numbers.entry((communicator, round)).or_insert(next), &*operation));
            }
        }
        ordered.sort_by_key(|&(number, _)| number);
        for collective in ordered.chunk_by(|a, b| a.0 == b.0) {
            let (parts, sources): (Vec<_>, Vec<_>) = (collective.iter().map(|&(_, part)| part))
                .partition(|part| is_collective(part.action));
            let members = parts.iter().filter_map(|part| part.members).max();
            let present = self.present[&collective[0].1.rank.job];
            let have_come = members.is_some_and(|all| parts.len() >= all.min(present) as usize);
            if !is_last && (!have_come || parts.iter().any(|part| part.is_open())) {
                continue;
            }
            collective.iter().for_each(|(_, operation)| operation.is_done.set(true));
            let mut linker = Linker { parts: &parts, found, cause_ns: vec![i64::MIN; parts.len()] };
            linker.link_collectors();
            linker.link_named_sources(&sources);
            linker.link_meeting();
            linker.link_latecomers();
            if members.is_some_and(|all| parts.len() < all as usize) {
                linker.count_missing();
            }
        }
    }
}

fn contributes(part: &Operation) -> bool {
    matches!(part.action, Action::Collective | Action::Contribute | Action::Meet)
}

struct Linker<'a, 'b> {
    parts: &'a Parts<'a>,
    found: &'b mut Dependencies,
    /// For each part, the latest entry that it is linked to.
    cause_ns: Vec<i64>,
}

impl Linker<'_, '_> {
    fn link_exit(&mut self, (from, from_ns): (Point, i64), part: usize) {
        if let Some(call) = self.parts[part].ending.as_deref() {
            call.link(KIND, from, self.found);
            self.cause_ns[part] = self.cause_ns[part].max(from_ns);
        }
    }

    fn entry(&self, part: usize) -> (Point, i64) {
        (self.parts[part].entry(), self.parts[part].start_ns)
    }

    fn those(&self, is_wanted: impl Fn(&Operation) -> bool) -> Vec<usize> {
        (0..self.parts.len()).filter(|&part| is_wanted(self.parts[part])).collect()
    }

    fn link_collectors(&mut self) {
        let givers = self.those(contributes);
        let takers = self.those(|part| matches!(part.action, Action::Collective | Action::Collect));
        if let ([_, .., latest], [_, _, ..]) = (&givers[..], &takers[..]) {
            let hub = (self.found.add_hub(), self.entry(*latest).1);
            givers
                .iter()
                .for_each(|&giver| self.found.link(KIND, self.parts[giver].entry(), hub.0));
            return takers.iter().for_each(|&taker| self.link_exit(hub, taker));
        }
        for &giver in &givers {
            for &taker in takers.iter().filter(|&&taker| taker != giver) {
                self.link_exit(self.entry(giver), taker);
            }
        }
    }

    /// Scans, and the parts that say which ranks they got something from.
    fn link_named_sources(&mut self, sources: &Parts) {
        let scanners = self.those(|part| part.action == Action::Scan);
        if scanners.is_empty() && sources.is_empty() {
            return;
        }
        let parts = self.parts;
        let by_rank: HashMap<_, _> =
            parts.iter().enumerate().map(|(index, part)| (part.rank.number, index)).collect();
        let peer_of = |operation: &Operation| by_rank.get(&operation.peer?).copied();
        for source in sources {
            if let (Some(giver), Some(&taker)) = (peer_of(source), by_rank.get(&source.rank.number))
            {
                self.link_exit(self.entry(giver), taker);
            }
        }
        let mut followers: HashMap<_, _> =
            scanners.iter().filter_map(|&part| Some((peer_of(parts[part])?, part))).collect();
        for &first in scanners.iter().filter(|&&part| peer_of(parts[part]).is_none()) {
            let (mut part, mut before) = (first, self.entry(first));
            while let Some(follower) = followers.remove(&part) {
                if part != first {
                    let hub = self.found.add_hub();
                    self.found.link(KIND, before.0, hub);
                    self.found.link(KIND, parts[part].entry(), hub);
                    before = (hub, before.1.max(parts[part].start_ns));
                }
                self.link_exit(before, follower);
                part = follower;
            }
        }
    }

    /// Links the exit of each [`Action::Meet`] to the entries before it, through a chain of hubs.
    fn link_meeting(&mut self) {
        const HOW: &str = "from the ranks that had entered an MPI call when another left it";
        if self.parts.len() < 2 {
            return;
        }
        let meeting = self.those(|part| part.action == Action::Meet).into_iter();
        let mut exits: Vec<_> =
            meeting.filter_map(|part| Some((part, self.parts[part].ending.as_deref()?))).collect();
        exits.sort_by_key(|(_, call)| call.wait.end_ns);
        let (mut linked, mut hub) = (0, None);
        for (part, call) in exits {
            let entered = self.parts.partition_point(|part| part.start_ns < call.wait.end_ns);
            if entered > linked {
                let next = self.found.add_hub();
                let entries = self.parts[linked..entered].iter().map(|part| part.entry());
                entries.chain(hub).for_each(|from| self.found.infer(KIND, from, next, HOW));
                (linked, hub) = (entered, Some(next));
            }
            if let Some(hub) = hub {
                call.infer(KIND, hub, HOW, self.found);
            }
            self.cause_ns[part] = i64::MAX;
        }
    }

    /// A rank may wait for one that it needs nothing from, since data is passed on along a tree.
    fn link_latecomers(&mut self) {
        const HOW: &str = "from a collective that returned soon after a late rank entered it";
        /// Ranks that enter this close together may just happen to.
        const LATE_NS: i64 = 20_000;
        for (part, &cause_ns) in self.parts.iter().zip(&self.cause_ns) {
            let Some(call) = part.ending.as_deref().filter(|call| call.operations.get() == 1)
            else {
                continue;
            };
            let entered = self.parts.partition_point(|part| part.start_ns < call.wait.end_ns);
            let Some(latest) = self.parts[..entered].last() else { continue };
            let entry_ns = latest.start_ns;
            let late_ns = entry_ns.saturating_sub(cause_ns.max(call.wait.start_ns));
            if late_ns > LATE_NS.max(call.wait.end_ns.saturating_sub(entry_ns)) {
                call.infer(KIND, latest.entry(), HOW, self.found);
            }
        }
    }

    fn count_missing(&mut self) {
        self.found.count_problem("MPI collectives with ranks that are not in the trace", 1);
        for call in self.parts.iter().filter_map(|part| part.ending.as_deref()) {
            call.waits(self.found);
        }
    }
}
