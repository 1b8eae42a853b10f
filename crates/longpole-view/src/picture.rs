//! What a screen can show of some rows: each span that is wide enough, and one item for each
//! column of the others.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use longpole_trace::{Columns, Error, Id, NameId, Spans};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::Timeline;
use crate::index::Group;

/// For each thread. Beyond so many, batches are drawn from their digests even if those are coarse.
const MOST_SPANS_READ: usize = 750_000;
const LONGEST_NAME: usize = 200;

#[derive(Clone, Copy)]
pub struct Screen {
    pub from: i64,
    pub to: i64,
    pub columns: u32,
}

impl Screen {
    /// A column is 2 to this power long, so that panning leaves the columns where they are.
    pub(crate) fn shift(self) -> u32 {
        let column_ns = self.to.saturating_sub(self.from) / i64::from(self.columns.max(1));
        (column_ns.max(1) as u64).next_power_of_two().ilog2().min(62)
    }
}

pub(crate) fn shortened(name: &str) -> String {
    name.chars().take(LONGEST_NAME).collect()
}

#[derive(Clone, Copy)]
struct Item {
    start: i64,
    end: i64,
    name: NameId,
    /// The time of the span or group that gave the name.
    weight: f32,
    busy: f64,
    count: u64,
}

impl Item {
    #[inline]
    fn absorb(&mut self, other: &Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        (self.busy, self.count) = (self.busy + other.busy, self.count + other.count);
        if other.weight > self.weight {
            (self.name, self.weight) = (other.name, other.weight);
        }
    }
}

#[derive(Clone, Default)]
struct Row {
    wide: Vec<Item>,
    /// With their columns.
    narrow: Vec<(i64, Item)>,
}

struct Picture<'a> {
    screen: Screen,
    shift: u32,
    origin_ns: i64,
    /// By track: its first row here, and the depths of its rows.
    wanted: &'a [(usize, Range<u32>)],
    rows: Vec<Row>,
}

impl Picture<'_> {
    #[inline]
    fn row_of(&self, track: u32, group: &Group) -> Option<usize> {
        let ((first, depths), depth) = (self.wanted.get(track as usize)?, u32::from(group.depth));
        let is_seen = group.end_ns.wrapping_sub(self.origin_ns) >= self.screen.from
            && group.start_ns.wrapping_sub(self.origin_ns) <= self.screen.to;
        (is_seen && depths.contains(&depth)).then(|| first + (depth - depths.start) as usize)
    }

    #[inline]
    fn add(&mut self, track: u32, group: &Group) {
        let Some(row) = self.row_of(track, group) else { return };
        let [start, end] = [group.start_ns, group.end_ns].map(|it| it.wrapping_sub(self.origin_ns));
        let item = Item {
            start,
            end,
            name: group.name,
            weight: group.busy_ns,
            busy: group.busy_ns.into(),
            count: group.count.into(),
        };
        let (row, column) = (&mut self.rows[row], start >> self.shift);
        match row.narrow.last_mut() {
            _ if end.wrapping_sub(start) >> self.shift > 0 => row.wide.push(item),
            Some((last_column, last)) if *last_column == column => last.absorb(&item),
            _ => row.narrow.push((column, item)),
        }
    }
}

impl Row {
    /// In the order of their starts.
    fn into_items(mut self, most_wide: usize) -> Vec<Item> {
        self.narrow.sort_unstable_by_key(|(column, _)| *column);
        self.narrow.dedup_by(|later, earlier| {
            let is_same = later.0 == earlier.0;
            if is_same {
                earlier.1.absorb(&later.1);
            }
            is_same
        });
        // Only spans that overlap can be so many. The shortest of them become one.
        if self.wide.len() > most_wide {
            self.wide.sort_unstable_by_key(|item| Reverse(item.end.saturating_sub(item.start)));
            let rest = self.wide.split_off(most_wide).into_iter();
            self.wide.extend(rest.reduce(|mut all, item| (all.absorb(&item), all).1));
        }
        self.wide.extend(self.narrow.into_iter().map(|(_, item)| item));
        self.wide.sort_unstable_by_key(|item| (item.start, Reverse(item.end)));
        self.wide
    }
}

impl Timeline<'_> {
    /// `rows` are the depths that are wanted of each track.
    ///
    /// Each row's items are a flat list of start, end, place among the names, count and percent busy.
    pub fn picture(&self, screen: Screen, rows: &[(u32, Range<u32>)]) -> Result<Value, Error> {
        let (mut wanted, mut keys) = (vec![(0, 0..0); self.index.tracks.len()], Vec::new());
        for (track, depths) in rows {
            let Some(known) = self
                .index
                .tracks
                .get(*track as usize)
                .filter(|_| wanted[*track as usize].1.is_empty())
            else {
                continue;
            };
            let depths = depths.start..depths.end.min(known.depths);
            wanted[*track as usize] = (keys.len(), depths.clone());
            keys.extend(depths.map(|depth| (*track, depth)));
        }
        let (shift, origin_ns) = (screen.shift(), self.origin_ns);
        let blank = || Picture {
            screen,
            shift,
            origin_ns,
            wanted: &wanted,
            rows: vec![Row::default(); keys.len()],
        };
        let (batches, threads) = (self.choose_batches(&blank()), rayon::current_num_threads());
        let draw = |share: usize| {
            let (mut picture, mut spans) = (blank(), Spans::default());
            for &(place, is_read) in batches.iter().skip(share).step_by(threads) {
                if is_read {
                    self.trace.batches()[place].load(Columns::Common, &mut spans)?;
                    spans.spans().iter().for_each(|span| {
                        picture.add(self.track(span.lane, span.name), &Group::of(span))
                    });
                } else {
                    self.index.digests[place]
                        .groups
                        .iter()
                        .for_each(|it| picture.add(self.track(it.lane, it.name), it));
                }
            }
            Ok(picture.rows)
        };
        let mut whole = blank();
        self.index
            .samples
            .iter()
            .for_each(|sample| whole.add(self.sample_track(sample.lane), sample));
        for part in (0..threads).into_par_iter().map(draw).collect::<Result<Vec<_>, Error>>()? {
            for (row, mut more) in whole.rows.iter_mut().zip(part) {
                row.wide.append(&mut more.wide);
                row.narrow.append(&mut more.narrow);
            }
        }
        let items: Vec<_> = whole
            .rows
            .into_par_iter()
            .map(|row| row.into_items(4 * screen.columns as usize))
            .collect();
        let (mut places, mut names) = (HashMap::default(), Vec::new());
        let mut numbers = |item: &Item| {
            let name = *places.entry(item.name.index()).or_insert_with(|| {
                names.push(shortened(&self.trace.catalog.names[item.name].name));
                names.len() as i64 - 1
            });
            let busy =
                100.0 * item.busy.max(1.0) / (item.end.saturating_sub(item.start) as f64).max(1.0);
            [item.start, item.end, name, item.count as i64, busy.min(100.0).round() as i64]
        };
        let row = |((track, depth), items): (_, Vec<Item>)| json!({"track": track, "depth": depth, "items": Vec::from_iter(items.iter().flat_map(&mut numbers))});
        let rows = Value::from_iter(keys.into_iter().zip(items).map(row));
        Ok(Value::from_iter([("rows", rows), ("names", names.into())]))
    }

    /// Those that show, each with whether its spans are to be read.
    fn choose_batches(&self, picture: &Picture) -> Vec<(usize, bool)> {
        let (from_ns, to_ns) =
            (self.absolute(picture.screen.from), self.absolute(picture.screen.to));
        let coarseness = |(place, batch): (usize, &longpole_trace::Batch)| {
            let groups = (batch.end_ns >= from_ns && batch.start_ns <= to_ns)
                .then_some(&self.index.digests[place].groups)?;
            let seen = groups
                .iter()
                .filter(|it| picture.row_of(self.track(it.lane, it.name), it).is_some());
            Some((
                seen.map(|it| if it.count > 1 { it.end_ns.saturating_sub(it.start_ns) } else { 0 })
                    .max()?,
                place,
            ))
        };
        let mut batches: Vec<_> =
            self.trace.batches().par_iter().enumerate().filter_map(coarseness).collect();
        batches.sort_unstable_by_key(|&it| Reverse(it));
        let mut room = MOST_SPANS_READ * rayon::current_num_threads();
        let choose = |(longest_ns, place): (i64, usize)| {
            let is_read = longest_ns >> picture.shift > 0 && room > 0;
            room = room.saturating_sub(if is_read { self.trace.batches()[place].rows } else { 0 });
            (place, is_read)
        };
        batches.into_iter().map(choose).collect()
    }
}

#[cfg(test)]
mod tests {
    use longpole_trace::{Domain, Lane, Name, Process, Span, Trace};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Index;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_span_is_counted_once_and_the_wide_ones_are_exact(
            lengths in prop::collection::vec((0i64..30, 0u32..10, 0u16..2), 1..3000),
            (from, length, columns) in (0i64..9000, 1i64..90_000, 1u32..300),
        ) {
            let mut trace = Trace::default();
            let process = trace.catalog.processes.push(Process { start_ns: 500, ..Process::default() });
            let lane = trace.catalog.lanes.push(Lane::thread(process, 1));
            let name = trace.catalog.names.push(Name::plain(Domain::Kernel, b"k"));
            let mut now = 500;
            let spans = Vec::from_iter(lengths.iter().map(|&(gap, bits, depth)| {
                now += gap;
                Span::new(lane, name, now, now + (1 << bits) - 1).nested(depth.into(), 0)
            }));
            for some in spans.chunks(700) {
                let mut batch = Spans::default();
                some.iter().for_each(|span| batch.push(*span));
                trace.add_spans(process, batch);
            }
            let timeline = Timeline::new(&trace, Index::of(&trace).unwrap());
            for screen in [Screen { from, to: from + length, columns }, Screen { from: 0, to: now, columns }] {
                let picture = timeline.picture(screen, &[(0, 0..1)]).unwrap();
                let items: Vec<i64> = serde_json::from_value(picture["rows"][0]["items"].clone()).unwrap();
                let items = items.as_chunks::<5>().0;
                let in_row = spans.iter().filter(|it| it.depth == 0).map(|it| (it.start_ns - 500, it.end_ns - 500));
                let within = |margin: i64| in_row.clone().filter(move |it| it.1 + margin >= screen.from && it.0 - margin <= screen.to);
                let count = items.iter().map(|item| item[3] as usize).sum::<usize>();
                prop_assert!((within(0).count()..=within(1 << screen.shift()).count()).contains(&count));
                prop_assert!(items.len() <= 5 * columns as usize + 4);
                let wide = Vec::from_iter(within(0).filter(|it| (it.1 - it.0) >> screen.shift() > 0));
                let is_there = |it: &(i64, i64)| items.iter().any(|item| (item[0], item[1], item[3]) == (it.0, it.1, 1));
                prop_assert!(wide.len() > 4 * columns as usize || wide.iter().all(is_there));
            }
        }
    }
}
