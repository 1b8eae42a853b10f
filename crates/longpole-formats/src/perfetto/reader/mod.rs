//! Reads track events, in two passes: one for the descriptions, and one for the events.

mod clocks;
mod dialects;
mod gauges;
mod packets;
mod places;
mod sequence;
mod slices;
mod survey;
mod timeline;

use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{Argument, Builder, NameId};

pub use packets::recognise;

use super::notes::TrackNote;
use crate::input::Input;
use crate::{Error, Format};
use clocks::Clocks;
use packets::{Ending, Packet};
use places::Places;
use sequence::{Event, Kind, Labels, Sequence};
use slices::{Extras, Slice, Slices};
use survey::{Dialect, Survey};
use timeline::{Timeline, Unpaired};

pub fn read(input: &Input, builder: &mut Builder) -> Result<Format, Error> {
    let mut survey = Survey::default();
    packets::visit(input, |packet| packet.into_iter().for_each(|packet| survey.add(packet)))?;
    if survey.is_joined {
        let cause = "it is several of longpole's exports joined, whose tracks cannot be told apart";
        return Err(Error::input(&input.path, cause, "Give the separate files"));
    }
    let Survey { dialect, mut clocks, tracks, agents, lacks_end, mut unread, .. } = survey;
    clocks.relate();
    builder.clock_is_relative = dialect != Dialect::Rocm || !clocks.has_snapshots();

    let places = Places::new(tracks, agents, builder);
    let mut reader = Reader::new(Slices::new(builder, places, dialect), clocks);
    let mut damaged = 0;
    let ending = packets::visit(input, |packet| {
        damaged += u64::from(packet.and_then(|packet| reader.add_packet(packet)).is_none())
    })?;
    unread.extend(reader.met_unknown_kinds.then_some("events that are no slices or counters"));
    let unpaired = reader.finish();

    let (path, health) = (input.path.display(), &mut builder.health);
    match ending {
        Ending::Stray(bytes) => health.warn(format!(
            "{path} ends in {bytes} bytes that are not Perfetto packets: those before them were read"
        )),
        Ending::Whole if !lacks_end && unpaired.settled == 0 => {}
        _ => input.warn_of_truncation(health),
    }
    let what = "packets that are damaged, or refer to a name or a clock that is missing,";
    health.count_invalid(&path, what, damaged);
    health.count_invalid(&path, "ends of slices that never began", unpaired.ends);
    if survey.buffer_overflowed {
        health.warn(format!(
            "{path} lacks records, since Perfetto's buffer filled up. Record it again with a larger buffer"
        ));
    }
    if !unread.is_empty() {
        let unread = Vec::from_iter(unread).join(", ");
        health.warn(format!("{path} also holds data that longpole does not read: {unread}"));
    }
    Ok(Format::Perfetto)
}

struct Reader<'a> {
    slices: Slices<'a>,
    clocks: Clocks,
    sequences: HashMap<u64, Sequence>,
    labels: Labels,
    /// By the labels of the category and the name.
    names: HashMap<(usize, usize), NameId>,
    /// These two are by the index of the track.
    timelines: Vec<Timeline>,
    points: BTreeMap<usize, Vec<(i64, f64)>>,
    last_ns: i64,
    met_unknown_kinds: bool,
}

impl<'a> Reader<'a> {
    fn new(slices: Slices<'a>, clocks: Clocks) -> Self {
        Self {
            slices,
            clocks,
            sequences: HashMap::default(),
            labels: Labels::default(),
            names: HashMap::default(),
            timelines: Vec::new(),
            points: BTreeMap::new(),
            last_ns: 0,
            met_unknown_kinds: false,
        }
    }

    /// `None` if it makes no sense.
    fn add_packet(&mut self, packet: &Packet) -> Option<()> {
        let Slices { builder, places, .. } = &mut self.slices;
        let sequence = self.sequences.entry(packet.sequence).or_default();
        let time_ns = sequence.advance(packet, &self.clocks, &mut self.labels, builder);
        let Some(bytes) = packet.event else { return Some(()) };
        let event = sequence.decode(bytes, time_ns, &mut self.labels, builder)?;
        self.last_ns = self.last_ns.max(event.time_ns);
        // A sensor that could not be read gives NaN, which is no reading.
        for &(uuid, value) in event.readings.iter().filter(|(_, value)| value.is_finite()) {
            let track = places.tracks.index(uuid);
            let is_step = places.tracks.all[track].is_incremental;
            let value = if is_step { sequence.add_step(uuid, value) } else { value };
            self.points.entry(track).or_default().push((event.time_ns, value));
        }
        match event.kind {
            Kind::NoSlice => {}
            Kind::Unknown => self.met_unknown_kinds = true,
            _ => self.add_edge(event),
        }
        Some(())
    }

    fn add_edge(&mut self, event: Event) {
        let Event { kind, time_ns, flow, mut arguments, .. } = event;
        let (track, dialect) = (self.slices.places.tracks.index(event.track), self.slices.dialect);
        if let Some(TrackNote::Derived) = self.slices.places.tracks.all[track].note {
            return;
        }
        if track >= self.timelines.len() {
            self.timelines.resize_with(track + 1, Timeline::default);
        }
        let stated = ["begin_ns", "end_ns"]
            .map(|name| take_time(&mut arguments, name, dialect != Dialect::Unknown));
        let (timeline, extras) =
            (&mut self.timelines[track], Extras { annotations: arguments, flow });
        let key = (event.category, event.name);
        if kind == Kind::End {
            let name = (event.name != 0).then(|| self.names.get(&key).copied()).flatten();
            return timeline.end(time_ns, name, extras);
        }
        let name = *self.names.entry(key).or_insert_with(|| {
            let labels = &self.labels.all;
            self.slices.builder.full_name(dialects::name(
                dialect,
                &labels[key.0].text,
                &labels[key.1],
            ))
        });
        let times = match (kind, stated) {
            (Kind::Whole { duration_ns }, _) => (time_ns, time_ns.saturating_add(duration_ns)),
            // The events of overlapping slices may be cut, and would be paired wrongly.
            (_, [Some(start_ns), Some(end_ns)]) => {
                timeline.begin_settled(time_ns);
                (start_ns, end_ns)
            }
            _ => return timeline.begin(time_ns, name, extras),
        };
        self.slices.add(Slice { track, name, times, flags: 0, extras });
    }

    fn finish(mut self) -> Unpaired {
        let mut unpaired = Unpaired::default();
        for (track, timeline) in self.timelines.into_iter().enumerate() {
            timeline.finish(track, self.last_ns, &mut unpaired, |slice| self.slices.add(slice));
        }
        for (track, points) in self.points {
            gauges::add(&mut self.slices, track, points);
        }
        self.slices.places.index_agents(self.slices.builder);
        unpaired
    }
}

#[inline]
fn take_time(annotations: &mut Vec<Argument>, name: &str, is_trusted: bool) -> Option<i64> {
    let at = annotations.iter().position(|annotation| is_trusted && *annotation.name == *name)?;
    let time_ns = dialects::unsigned(&annotations[at].value)?;
    annotations.remove(at);
    Some(time_ns.cast_signed())
}
