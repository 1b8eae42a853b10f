//! Decodes track events, with the state that the packets of one sequence share.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{Argument, Builder, Value, text};

use super::clocks::{Clocks, SequenceClocks};
use super::packets::Packet;
use crate::perfetto::proto::{annotation, event, interned, legacy, packet, private};
use crate::perfetto::wire::Field::{Bytes, Number};
use crate::perfetto::wire::{all_bytes_in, bytes_in, fields, number_in};

/// An event's name or its categories.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub text: Vec<u8>,
    pub raw: Option<Vec<u8>>,
    pub scope: Option<String>,
}

/// The labels of all sequences, each once. The first is empty.
pub struct Labels {
    pub all: Vec<Label>,
    ids: HashMap<Label, usize>,
}

impl Default for Labels {
    fn default() -> Self {
        Self { all: vec![Label::default()], ids: [(Label::default(), 0)].into_iter().collect() }
    }
}

impl Labels {
    fn id(&mut self, label: Label) -> usize {
        *self.ids.entry(label).or_insert_with_key(|label| {
            self.all.push(label.clone());
            self.all.len() - 1
        })
    }

    fn plain(&mut self, text: &[u8]) -> usize {
        self.id(Label { text: text.into(), ..Label::default() })
    }

    fn joined(&mut self, categories: &[usize]) -> usize {
        const MOST: usize = 16;
        match categories {
            [] => 0,
            [only] => *only,
            several => {
                let texts = several.iter().take(MOST).map(|&id| &self.all[id].text[..]);
                let text = texts.collect::<Vec<_>>().join(&b',');
                self.plain(&text)
            }
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    Begin,
    End,
    /// An instant, or a slice that gives its own duration.
    Whole {
        duration_ns: i64,
    },
    /// It has at most the readings of counters.
    #[default]
    NoSlice,
    Unknown,
}

#[derive(Default)]
pub struct Event {
    pub kind: Kind,
    pub time_ns: i64,
    pub track: u64,
    /// Among the [`Labels`].
    pub category: usize,
    pub name: usize,
    pub flow: Option<u64>,
    pub arguments: Vec<Argument>,
    /// Each with the uuid of its counter's track.
    pub readings: Vec<(u64, f64)>,
}

#[derive(Default)]
pub struct Sequence {
    clocks: SequenceClocks,
    state: State,
    lists: Lists,
}

/// What a packet can clear.
#[derive(Default)]
struct State {
    categories: HashMap<u64, usize>,
    names: HashMap<u64, usize>,
    annotation_names: HashMap<u64, Arc<str>>,
    annotation_texts: HashMap<u64, String>,
    default_clock: Option<u64>,
    default_track: u64,
    /// The tracks of events' extra counters: those of integers, and those of doubles.
    default_extras: [Vec<u64>; 2],
    /// Of the counters that count in steps.
    totals: HashMap<u64, f64>,
}

/// An event's repeated fields. Their memory is used again for the next.
#[derive(Default)]
struct Lists {
    category_ids: Vec<u64>,
    categories: Vec<usize>,
    flows: Vec<u64>,
    extra_tracks: [Vec<u64>; 2],
    extra_values: [Vec<u64>; 2],
}

impl Lists {
    fn clear(&mut self) {
        self.categories.clear();
        let extras = self.extra_tracks.iter_mut().chain(&mut self.extra_values);
        extras.chain([&mut self.category_ids, &mut self.flows]).for_each(Vec::clear);
    }
}

impl Sequence {
    /// Takes in the state that a packet brings, and returns its time.
    #[inline]
    pub fn advance(
        &mut self,
        packet: &Packet,
        clocks: &Clocks,
        labels: &mut Labels,
        builder: &mut Builder,
    ) -> Option<i64> {
        if packet.clears_state {
            self.state = State::default();
        }
        if let Some(defaults) = packet.defaults {
            self.state.set_defaults(defaults);
        }
        if let Some(data) = packet.interned {
            self.state.intern(data, labels, builder);
        }
        if let Some(snapshot) = packet.snapshot {
            self.clocks.add_snapshot(snapshot, clocks);
        }
        let clock = packet.clock.or(self.state.default_clock).filter(|&id| id != 0);
        self.clocks.time_ns(clock, packet.timestamp?, clocks)
    }

    pub fn add_step(&mut self, track: u64, step: f64) -> f64 {
        let total = self.state.totals.entry(track).or_default();
        *total += step;
        *total
    }

    /// `None` if the event is damaged, has no time, or refers to a text that was not interned.
    #[inline]
    pub fn decode(
        &mut self,
        bytes: &[u8],
        mut time_ns: Option<i64>,
        labels: &mut Labels,
        builder: &mut Builder,
    ) -> Option<Event> {
        let Self { state, lists, .. } = self;
        let mut event = Event { track: state.default_track, ..Event::default() };
        let (mut kind, mut value, mut old_style) = (0, 0.0, None);
        lists.clear();
        for field in fields(bytes) {
            match field? {
                (event::TYPE, Number(number)) => kind = number,
                (event::TRACK, Number(uuid)) => event.track = uuid,
                (event::NAME_ID, Number(0)) => {}
                (event::NAME_ID, Number(id)) => event.name = *state.names.get(&id)?,
                (event::NAME, Bytes(name)) => event.name = labels.plain(name),
                (event::CATEGORY_ID, ids) => ids.add_varints(&mut lists.category_ids),
                (event::CATEGORY, Bytes(name)) => lists.categories.push(labels.plain(name)),
                (event::ANNOTATION, Bytes(bytes)) => {
                    state.annotation(bytes, None, builder, &mut event.arguments)?
                }
                (event::FLOW | event::LAST_OF_FLOW, ids) => ids.add_fixed(&mut lists.flows),
                (event::OLD_FLOW, ids) => ids.add_varints(&mut lists.flows),
                (event::VALUE, Number(number)) => value = number.cast_signed() as f64,
                (event::DOUBLE_VALUE, Number(bits)) => value = f64::from_bits(bits),
                (event::EXTRA_TRACKS, uuids) => uuids.add_varints(&mut lists.extra_tracks[0]),
                (event::EXTRA_VALUES, values) => values.add_varints(&mut lists.extra_values[0]),
                (event::EXTRA_DOUBLE_TRACKS, uuids) => {
                    uuids.add_varints(&mut lists.extra_tracks[1])
                }
                (event::EXTRA_DOUBLE_VALUES, values) => {
                    values.add_fixed(&mut lists.extra_values[1])
                }
                (event::TIMESTAMP_US, Number(us)) => time_ns = us.cast_signed().checked_mul(1000),
                (event::LEGACY, Bytes(bytes)) => old_style = Some(bytes),
                _ => {}
            }
        }
        for id in &lists.category_ids {
            lists.categories.push(*state.categories.get(id)?);
        }
        event.category = labels.joined(&lists.categories);
        (event.time_ns, event.flow) = (time_ns?, lists.flows.first().copied());
        let conversions = [|number: u64| number.cast_signed() as f64, f64::from_bits];
        for (which, convert) in conversions.into_iter().enumerate() {
            let own = Some(&lists.extra_tracks[which]).filter(|tracks| !tracks.is_empty());
            let pairs = own.unwrap_or(&state.default_extras[which]).iter();
            let pairs = pairs.zip(&lists.extra_values[which]);
            event.readings.extend(pairs.map(|(&track, &value)| (track, convert(value))));
        }
        match (kind, old_style) {
            (event::BEGIN, _) => event.kind = Kind::Begin,
            (event::END, _) => event.kind = Kind::End,
            (event::INSTANT, _) => event.kind = Kind::Whole { duration_ns: 0 },
            (event::COUNTER, _) => event.readings.push((event.track, value)),
            (_, Some(old_style)) => state.apply_phase(old_style, &mut event)?,
            _ => event.kind = Kind::Unknown,
        }
        Some(event)
    }
}

impl State {
    fn set_defaults(&mut self, defaults: &[u8]) {
        let of_events = bytes_in(defaults, packet::TRACK_EVENT).unwrap_or_default();
        self.default_clock = number_in(defaults, packet::CLOCK_ID);
        self.default_track = number_in(of_events, event::TRACK).unwrap_or(0);
        self.default_extras = [event::EXTRA_TRACKS, event::EXTRA_DOUBLE_TRACKS].map(|wanted| {
            let mut uuids = Vec::new();
            let lists = fields(of_events).flatten().filter(|(id, _)| *id == wanted);
            lists.for_each(|(_, list)| list.add_varints(&mut uuids));
            uuids
        });
    }

    fn intern(&mut self, data: &[u8], labels: &mut Labels, builder: &mut Builder) {
        let rows = |table| {
            all_bytes_in(data, table).map(|row| {
                let id = number_in(row, interned::ID).unwrap_or(0);
                (id, bytes_in(row, interned::TEXT).unwrap_or_default(), row)
            })
        };
        for (id, text, row) in rows(interned::CATEGORIES) {
            self.categories
                .insert(id, labels.plain(bytes_in(row, private::EXACT_NAME).unwrap_or(text)));
        }
        for (id, text, row) in rows(interned::NAMES) {
            let label = Label {
                text: bytes_in(row, private::EXACT_NAME).unwrap_or(text).into(),
                raw: bytes_in(row, private::RAW_NAME).map(Vec::from),
                scope: bytes_in(row, private::SCOPE).map(text::from_bytes),
            };
            self.names.insert(id, labels.id(label));
        }
        for (id, text, _) in rows(interned::ANNOTATION_NAMES) {
            self.annotation_names.insert(id, builder.text(text));
        }
        for (id, text, _) in rows(interned::ANNOTATION_TEXTS) {
            self.annotation_texts.insert(id, text::from_bytes(text));
        }
    }

    /// The members of a dictionary or an array become arguments such as `outer.inner[2]`.
    fn annotation(
        &self,
        bytes: &[u8],
        outer: Option<(&str, Option<usize>)>,
        builder: &mut Builder,
        arguments: &mut Vec<Argument>,
    ) -> Option<()> {
        // This limits the depth as well.
        const LONGEST_PATH: usize = 400;
        let (mut name, mut value) = (None, None);
        for field in fields(bytes) {
            match field? {
                (annotation::NAME_ID, Number(id)) => {
                    name = Some(self.annotation_names.get(&id)?.clone())
                }
                (annotation::NAME, Bytes(text)) => name = Some(builder.text(text)),
                (annotation::BOOL, Number(truth)) => value = Some(Value::Bool(truth != 0)),
                (annotation::UINT, Number(number)) => value = Some(Value::Uint(number)),
                (annotation::INT, Number(number)) => value = Some(Value::Int(number.cast_signed())),
                (annotation::DOUBLE, Number(bits)) => {
                    value = Some(Value::float(f64::from_bits(bits)))
                }
                (annotation::POINTER, Number(address)) => value = Some(Value::Pointer(address)),
                (annotation::STRING | annotation::JSON, Bytes(text)) => {
                    value = Some(Value::Text(text::from_bytes(text)))
                }
                (annotation::STRING_ID, Number(id)) => {
                    value = Some(Value::Text(self.annotation_texts.get(&id)?.clone()))
                }
                _ => {}
            }
        }
        let name = name.unwrap_or_default();
        let name = match outer {
            Some((path, Some(index))) => builder.text(format!("{path}[{index}]").as_bytes()),
            Some((path, None)) => builder.text(format!("{path}.{name}").as_bytes()),
            None => name,
        };
        if let Some(value) = value {
            arguments.push(Argument::untyped(name, value));
        } else if name.len() < LONGEST_PATH {
            let entries = all_bytes_in(bytes, annotation::ENTRY).map(|entry| (entry, None));
            let elements = all_bytes_in(bytes, annotation::ELEMENT).zip((0..).map(Some));
            for (member, index) in entries.chain(elements) {
                self.annotation(member, Some((&name, index)), builder, arguments)?;
            }
        }
        Some(())
    }

    fn apply_phase(&self, old_style: &[u8], event: &mut Event) -> Option<()> {
        if let Some(id) = number_in(old_style, legacy::NAME_ID) {
            event.name = *self.names.get(&id)?;
        }
        let phase = u8::try_from(number_in(old_style, legacy::PHASE).unwrap_or(0)).ok()?;
        let duration_us = number_in(old_style, legacy::DURATION_US).unwrap_or(0).cast_signed();
        event.kind = match phase {
            b'B' | b'b' | b'S' => Kind::Begin,
            b'E' | b'e' | b'F' => Kind::End,
            b'X' => Kind::Whole { duration_ns: duration_us.checked_mul(1000)? },
            b'I' | b'i' | b'R' | b'n' => Kind::Whole { duration_ns: 0 },
            // Metadata, and the steps of flows.
            b'M' | b's' | b't' | b'f' => Kind::NoSlice,
            _ => Kind::Unknown,
        };
        if b"beSF".contains(&phase) {
            // They pair by category and id, so each such pair gets a track that no other has.
            let id = legacy::IDS.iter().find_map(|&field| number_in(old_style, field));
            event.track = !id.unwrap_or(0) ^ (event.category as u64 + 1) << 48;
        }
        Some(())
    }
}
