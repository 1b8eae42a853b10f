//! Arrows from calls to the GPU work that they launched.
//!
//! The other end of an arrow is near in time, so it is searched for in a few batches, and needs no index.

use foldhash::HashMap;
use longpole_trace::{Columns, Domain, Error, Id, NameId, ProcessId, Span, Spans};

use crate::{Place, Screen, Timeline};

const MOST_BATCHES: usize = 24;
/// A graph may launch more.
const MOST_LINKED: usize = 200;

fn is_work(domain: Domain) -> bool {
    matches!(domain, Domain::Kernel | Domain::MemoryCopy | Domain::MemorySet)
}

impl Timeline<'_> {
    /// The places of the batches that have such spans, the nearest to a time first.
    fn batches_near(
        &self,
        time_ns: i64,
        is_wanted: fn(Domain) -> bool,
        is_of: impl Fn(ProcessId) -> bool,
    ) -> Vec<usize> {
        let has_some = |name: &NameId| is_wanted(self.domains[name.index()]);
        let all = self.trace.batches().iter().zip(&self.index.digests).enumerate();
        let some = all.filter(|(_, (batch, digest))| {
            is_of(batch.process) && digest.names.iter().any(has_some)
        });
        let distance = |batch: &longpole_trace::Batch| {
            batch.start_ns.saturating_sub(time_ns).max(time_ns.saturating_sub(batch.end_ns))
        };
        let mut near =
            Vec::from_iter(some.map(|(place, (batch, _))| (distance(batch).max(0), place)));
        near.sort_unstable();
        near.into_iter().map(|(_, place)| place).collect()
    }

    fn visit_correlated(
        &self,
        batch: usize,
        is_wanted: impl Fn(&Span) -> bool,
        mut visit: impl FnMut((ProcessId, u64), Place),
    ) -> Result<(), Error> {
        let (batch, mut spans) = (&self.trace.batches()[batch], Spans::default());
        batch.load(Columns::Common, &mut spans)?;
        if spans.spans().iter().any(&is_wanted) {
            batch.load_details(&mut spans, &is_wanted)?;
        }
        for span in spans.spans().iter().filter(|span| is_wanted(span)) {
            spans
                .detail(span)
                .and_then(|it| it.correlation)
                .inspect(|&id| visit((batch.process, id), self.place(span)));
        }
        Ok(())
    }

    /// The work that a call launched, or the call that launched some work.
    pub(crate) fn linked_to(&self, span: &Span, correlation: u64) -> Result<Vec<Place>, Error> {
        let is_other: fn(Domain) -> bool = match self.domains[span.name.index()] {
            domain if is_work(domain) => Domain::may_launch,
            domain if domain.may_launch() => is_work,
            _ => return Ok(Vec::new()),
        };
        let (process, mut linked) = (self.trace.catalog.lanes[span.lane].process, Vec::new());
        for batch in self
            .batches_near(span.start_ns, is_other, |it| it == process)
            .into_iter()
            .take(MOST_BATCHES)
        {
            let is_wanted = |it: &Span| is_other(self.domains[it.name.index()]);
            self.visit_correlated(batch, is_wanted, |(_, id), place| {
                linked.extend((id == correlation).then_some(place))
            })?;
            if !linked.is_empty() {
                break;
            }
        }
        linked.sort_unstable();
        linked.truncate(if is_work(self.domains[span.name.index()]) { 1 } else { MOST_LINKED });
        Ok(linked)
    }

    /// Each as its call and its work. There are none if the screen has more work than `most`.
    pub fn arrows(&self, screen: Screen, most: usize) -> Result<Vec<[Place; 2]>, Error> {
        let (from_ns, to_ns) = (self.absolute(screen.from), self.absolute(screen.to));
        let is_seen = |name: NameId, start_ns| {
            is_work(self.domains[name.index()]) && (from_ns..=to_ns).contains(&start_ns)
        };
        let (mut batches, mut sure) = (Vec::new(), 0);
        for (place, batch) in self.trace.batches().iter().enumerate() {
            let digest = &self.index.digests[place];
            let has_work = || digest.names.iter().any(|name| is_work(self.domains[name.index()]));
            if batch.end_ns < from_ns || batch.start_ns > to_ns || !has_work() {
                continue;
            }
            let groups = digest.groups.iter().filter(|it| {
                is_work(self.domains[it.name.index()])
                    && it.end_ns >= from_ns
                    && it.start_ns <= to_ns
            });
            sure += groups
                .clone()
                .filter(|it| it.start_ns >= from_ns && it.end_ns <= to_ns)
                .map(|it| usize::from(it.count))
                .sum::<usize>();
            batches.extend(groups.map(|_| place).next());
            if sure > most || batches.len() > MOST_BATCHES {
                return Ok(Vec::new());
            }
        }
        let (mut work, mut count, mut arrows) =
            (HashMap::<_, Vec<Place>>::default(), 0, Vec::new());
        for batch in batches {
            self.visit_correlated(
                batch,
                |span| is_seen(span.name, span.start_ns),
                |key, place| {
                    work.entry(key).or_default().push(place);
                    count += 1;
                },
            )?;
        }
        if work.is_empty() || count > most {
            return Ok(arrows);
        }
        let processes = Vec::from_iter(work.keys().map(|key| key.0));
        for batch in self
            .batches_near(to_ns, Domain::may_launch, |it| processes.contains(&it))
            .into_iter()
            .take(MOST_BATCHES)
        {
            if work.is_empty() {
                break;
            }
            let is_call = |span: &Span| {
                self.domains[span.name.index()].may_launch() && span.start_ns <= to_ns
            };
            self.visit_correlated(batch, is_call, |key, call| {
                arrows.extend(work.remove(&key).into_iter().flatten().map(|it| [call, it]))
            })?;
        }
        Ok(arrows)
    }
}
