//! A digest of each batch of spans, from which it can be drawn when it is narrow on the screen.
//!
//! A digest joins the neighbours in each row into groups that last about a 32nd of the batch. So a
//! picture of N batches reads either their digests or, if N is small, their spans, and its cost has
//! a bound that does not depend on the length of the trace.

use foldhash::HashMap;
use longpole_trace::{
    Batch, Columns, Domain, Error, Id, LaneId, NameId, Sample, Span, Spans, Trace,
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

const GROUPS_IN_A_ROW: i64 = 32;
/// A digest with more is made again, coarser. Deep stacks and many threads lead to that.
const MOST_GROUPS: usize = 2048;
/// It names no spans, so its place among a lane's tracks is free for the samples.
pub const SAMPLES: Domain = Domain::Counter;

/// Spans of one lane, domain and depth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub start_ns: i64,
    pub end_ns: i64,
    pub lane: LaneId,
    /// Of the longest.
    pub name: NameId,
    pub busy_ns: f32,
    pub count: u16,
    pub depth: u16,
}

impl Group {
    #[inline]
    pub fn of(span: &Span) -> Self {
        let Span { start_ns, end_ns, lane, name, depth, .. } = *span;
        Self { start_ns, end_ns, lane, name, busy_ns: span.duration_ns() as f32, count: 1, depth }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Digest {
    pub groups: Vec<Group>,
    /// All that the batch has.
    pub names: Vec<NameId>,
}

/// A lane's spans of one domain.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Track {
    pub lane: LaneId,
    pub domain: Domain,
    pub depths: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    /// One for each of the trace's batches.
    pub(crate) digests: Vec<Digest>,
    /// Those on the CPU, each as a span of its innermost function.
    pub(crate) samples: Vec<Group>,
    pub(crate) tracks: Vec<Track>,
}

impl Index {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let domains = Vec::from_iter(trace.catalog.names.rows().iter().map(|name| name.domain));
        let digest = |(spans, seen): &mut (Spans, Vec<bool>), batch: &Batch| {
            batch.load(Columns::Common, spans)?;
            let is_new = |name: &NameId| !std::mem::replace(&mut seen[name.index()], true);
            let names = Vec::from_iter(spans.spans().iter().map(|span| span.name).filter(is_new));
            names.iter().for_each(|name| seen[name.index()] = false);
            Ok(Digest { groups: digest(spans.spans(), &domains), names })
        };
        let scratch = || (Spans::default(), vec![false; domains.len()]);
        let digests = trace
            .batches()
            .par_iter()
            .map_init(scratch, digest)
            .collect::<Result<Vec<_>, Error>>()?;

        let mut samples = Vec::new();
        trace.visit_rows(|Sample { lane, time_ns, weight_ns, stack, stall, .. }| {
            let name = stack
                .and_then(|stack| trace.catalog.stacks[stack].name)
                .filter(|_| stall.is_none());
            let start_ns = time_ns.saturating_sub(weight_ns.unwrap_or(0).max(0));
            samples.extend(name.map(|name| Group::of(&Span::new(lane, name, start_ns, time_ns))));
            Ok::<(), Error>(())
        })?;
        samples.sort_by_key(|sample| (sample.lane, sample.end_ns));
        // A thread that is preempted takes longer than a sample's weight, and one that is not, as long.
        for at in 1..samples.len() {
            if samples[at].lane == samples[at - 1].lane {
                samples[at].start_ns = samples[at].start_ns.max(samples[at - 1].end_ns);
            }
        }

        let mut depths = HashMap::<(LaneId, Domain), u32>::default();
        let of_spans = digests
            .iter()
            .flat_map(|digest| &digest.groups)
            .map(|it| (it, domains[it.name.index()]));
        for (group, domain) in of_spans.chain(samples.iter().map(|it| (it, SAMPLES))) {
            let known = depths.entry((group.lane, domain)).or_default();
            *known = (*known).max(u32::from(group.depth) + 1);
        }
        let mut tracks = Vec::from_iter(depths.into_iter().map(|((lane, domain), depths)| Track {
            lane,
            domain,
            depths,
        }));
        tracks.sort_by_key(|track| (track.lane, outermost_first(track.domain), track.domain as u8));
        Ok(Self { digests, samples, tracks })
    }

    /// For one that was stored.
    pub fn fits(&self, trace: &Trace) -> bool {
        let (names, lanes) = (trace.catalog.names.rows().len(), trace.catalog.lanes.rows().len());
        let mut groups = self.digests.iter().flat_map(|digest| &digest.groups).chain(&self.samples);
        self.digests.len() == trace.batches().len()
            && groups.all(|group| group.name.index() < names && group.lane.index() < lanes)
            && self.digests.iter().flat_map(|digest| &digest.names).all(|name| name.index() < names)
            && self.tracks.iter().all(|track| track.lane.index() < lanes)
    }
}

fn outermost_first(domain: Domain) -> u8 {
    match domain {
        Domain::Marker | Domain::GpuMarker => 0,
        Domain::Python => 1,
        Domain::Operator => 2,
        Domain::Function | SAMPLES => 3,
        _ => 4,
    }
}

fn digest(spans: &[Span], domains: &[Domain]) -> Vec<Group> {
    // A few spans that ended long before the rest must not make the groups long.
    let mut ends =
        Vec::from_iter(spans.iter().step_by(spans.len() / 64 + 1).map(|span| span.end_ns));
    ends.sort_unstable();
    let (Some(first), Some(last)) =
        (ends.get(ends.len() / 16), ends.iter().nth_back(ends.len() / 16))
    else {
        return Vec::new();
    };
    let mut longest_ns = (last.saturating_sub(*first) / GROUPS_IN_A_ROW).max(1);
    let mut groups = join(spans, domains, longest_ns);
    for _ in 0..3 {
        if groups.len() > MOST_GROUPS {
            longest_ns = longest_ns.saturating_mul((2 * groups.len() / MOST_GROUPS) as i64);
            groups = join(spans, domains, longest_ns);
        }
    }
    groups.shrink_to_fit();
    groups
}

fn join(spans: &[Span], domains: &[Domain], longest_ns: i64) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    // For each lane, by depth and domain: the place of its open group, and that group's longest span.
    let mut open = HashMap::<LaneId, Vec<(usize, i64)>>::default();
    for of_lane in spans.chunk_by(|a, b| a.lane == b.lane) {
        let open = open.entry(of_lane[0].lane).or_default();
        for span in of_lane {
            let row =
                usize::from(span.depth) * Domain::ALL.len() + domains[span.name.index()] as usize;
            if row >= open.len() {
                open.resize(row + 1, (usize::MAX, 0));
            }
            let ((place, best_ns), own_ns) = (&mut open[row], span.duration_ns());
            let joined =
                |group: &Group| (group.start_ns.min(span.start_ns), group.end_ns.max(span.end_ns));
            let has_room = |group: &&mut Group| {
                joined(group).1.saturating_sub(joined(group).0) <= longest_ns
                    && group.count < u16::MAX
            };
            match groups.get_mut(*place).filter(has_room) {
                Some(group) => {
                    (group.start_ns, group.end_ns) = joined(group);
                    (group.count, group.busy_ns) = (group.count + 1, group.busy_ns + own_ns as f32);
                    if own_ns > *best_ns {
                        (group.name, *best_ns) = (span.name, own_ns);
                    }
                }
                None => {
                    (*place, *best_ns) = (groups.len(), own_ns);
                    groups.push(Group::of(span));
                }
            }
        }
    }
    groups
}
