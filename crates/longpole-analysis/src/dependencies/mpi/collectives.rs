//! Links the ranks of each collective. All ranks begin a communicator's collectives in one order.

use foldhash::HashMap;
use longpole_trace::Action;

use super::is_collective;
use super::operations::{Call, Operation};
use crate::dependencies::{Dependencies, LinkKind, Point};

const KIND: LinkKind = LinkKind::Collective;

/// In the order of their entries.
type Parts<'a> = [&'a Operation<'a>];

pub fn link(operations: &[Operation], calls: &[Call], found: &mut Dependencies) {
    let (mut counts, mut numbers) = (HashMap::<_, i64>::default(), HashMap::default());
    let mut ordered = Vec::new();
    for operation in operations {
        let is_part = is_collective(operation.post.action);
        if is_part || operation.post.action == Action::CollectFrom {
            let communicator = (operation.rank.job, operation.post.object);
            let round = operation.tag.unwrap_or_else(|| {
                let count = counts.entry((communicator, operation.rank.number)).or_default();
                *count += i64::from(is_part);
                *count
            });
            let next = numbers.len();
            ordered.push((*numbers.entry((communicator, round)).or_insert(next), operation));
        }
    }
    ordered.sort_by_key(|&(number, _)| number);
    for collective in ordered.chunk_by(|a, b| a.0 == b.0) {
        let (parts, sources): (Vec<_>, Vec<_>) = (collective.iter().map(|&(_, part)| part))
            .partition(|part| is_collective(part.post.action));
        let mut linker =
            Linker { parts: &parts, calls, found, cause_ns: vec![i64::MIN; parts.len()] };
        linker.link_collectors();
        linker.link_named_sources(&sources);
        linker.link_meeting();
        linker.link_latecomers();
        linker.count_missing();
    }
}

fn contributes(part: &Operation) -> bool {
    matches!(part.post.action, Action::Collective | Action::Contribute | Action::Meet)
}

struct Linker<'a, 'b> {
    parts: &'a Parts<'a>,
    calls: &'a [Call],
    found: &'b mut Dependencies,
    /// For each part, the latest entry that it is linked to.
    cause_ns: Vec<i64>,
}

impl Linker<'_, '_> {
    fn link_exit(&mut self, (from, from_ns): (Point, i64), part: usize) {
        if let Some(call) = self.parts[part].ending(self.calls) {
            self.found.link(KIND, from, call.waits());
            self.cause_ns[part] = self.cause_ns[part].max(from_ns);
        }
    }

    fn entry(&self, part: usize) -> (Point, i64) {
        (self.parts[part].entry(), self.parts[part].post.start_ns)
    }

    fn those(&self, is_wanted: impl Fn(&Operation) -> bool) -> Vec<usize> {
        (0..self.parts.len()).filter(|&part| is_wanted(self.parts[part])).collect()
    }

    fn link_collectors(&mut self) {
        let givers = self.those(contributes);
        let takers =
            self.those(|part| matches!(part.post.action, Action::Collective | Action::Collect));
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
        let scanners = self.those(|part| part.post.action == Action::Scan);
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
                    before = (hub, before.1.max(parts[part].post.start_ns));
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
        let meeting = self.those(|part| part.post.action == Action::Meet).into_iter();
        let mut exits: Vec<_> =
            meeting.filter_map(|part| Some((part, self.parts[part].ending(self.calls)?))).collect();
        exits.sort_by_key(|(_, call)| call.wait.end_ns);
        let (mut linked, mut hub) = (0, None);
        for (part, call) in exits {
            let entered = self.parts.partition_point(|part| part.post.start_ns < call.wait.end_ns);
            if entered > linked {
                let next = self.found.add_hub();
                let entries = self.parts[linked..entered].iter().map(|part| part.entry());
                entries.chain(hub).for_each(|from| self.found.infer(KIND, from, next, HOW));
                (linked, hub) = (entered, Some(next));
            }
            if let Some(hub) = hub {
                self.found.infer(KIND, hub, call.waits(), HOW);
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
            let Some(call) = part.ending(self.calls).filter(|call| call.operations == 1) else {
                continue;
            };
            let entered = self.parts.partition_point(|part| part.post.start_ns < call.wait.end_ns);
            let Some(latest) = self.parts[..entered].last() else { continue };
            let entry_ns = latest.post.start_ns;
            let late_ns = entry_ns.saturating_sub(cause_ns.max(call.wait.start_ns));
            if late_ns > LATE_NS.max(call.wait.end_ns.saturating_sub(entry_ns)) {
                self.found.infer(KIND, latest.entry(), call.waits(), HOW);
            }
        }
    }

    fn count_missing(&mut self) {
        let members = self.parts.iter().filter_map(|part| part.post.members).max().unwrap_or(0);
        if self.parts.len() < members as usize {
            self.found.count_problem("MPI collectives with ranks that are not in the trace", 1);
            for call in self.parts.iter().filter_map(|part| part.ending(self.calls)) {
                call.waits();
            }
        }
    }
}
