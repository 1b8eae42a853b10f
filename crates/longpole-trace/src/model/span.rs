use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AgentId, LaneId, NameId};
use crate::store::schema::table;

/// Something that took time on a lane. A mark is a span that took none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start_ns: i64,
    pub end_ns: i64,
    /// The time in which it was the innermost span of its domain on its lane.
    pub self_ns: i64,
    pub lane: LaneId,
    pub name: NameId,
    /// How many spans of its domain on its lane enclose it.
    pub depth: u16,
    /// [`Self::UNFINISHED`] and [`Self::UNNESTED`].
    pub flags: u16,
    /// One more than the index of its detail in its batch, or zero.
    pub(crate) detail: u32,
}

impl Span {
    /// Its end was not seen: it was left by an exception or a jump, or its process ended first.
    /// `end_ns` is when that became known.
    pub const UNFINISHED: u16 = 1 << 0;
    /// It may overlap its neighbours in part: a start/stop range, or a call in a fiber.
    pub const UNNESTED: u16 = 1 << 1;

    /// An outermost span with nothing inside.
    pub fn new(lane: LaneId, name: NameId, start_ns: i64, end_ns: i64) -> Self {
        Self {
            start_ns,
            end_ns,
            self_ns: end_ns - start_ns,
            lane,
            name,
            depth: 0,
            flags: 0,
            detail: 0,
        }
    }

    pub fn nested(self, depth: usize, self_ns: i64) -> Self {
        Self { depth: depth.min(u16::MAX.into()) as u16, self_ns, ..self }
    }

    pub fn flagged(self, flags: u16) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    pub fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

table! {
    "spans":
    /// What only some spans have. `None` is "not measured".
    #[derive(Default)]
    pub struct Detail {
        /// Shared by a call and the GPU work or allocations that it caused, within one process.
        pub correlation: Option<u64>,
        pub bytes: Option<u64>,
        pub address: Option<u64>,
        /// Where a copy goes, or where memory was allocated.
        pub agent: Option<AgentId>,
        pub source_agent: Option<AgentId>,
        /// In work-items, not workgroups.
        pub grid_x: Option<u64>,
        pub grid_y: Option<u64>,
        pub grid_z: Option<u64>,
        pub workgroup_x: Option<u32>,
        pub workgroup_y: Option<u32>,
        pub workgroup_z: Option<u32>,
        /// For each work-item.
        pub registers: Option<u32>,
        /// For each workgroup.
        pub shared_bytes: Option<u32>,
        /// For each work-item.
        pub scratch_bytes: Option<u32>,
        /// What a call returned.
        pub result: Option<i64>,
        pub arguments: Option<Vec<Argument>>,
        /// The correlation of the call within which this call was made.
        pub parent_correlation: Option<u64>,
        /// The thread that launched GPU work.
        pub thread: Option<u64>,
        /// Where the lane does not say: the hardware queue, and a call's stream.
        pub queue: Option<u64>,
        pub stream: Option<u64>,
        /// Counts a process's kernel launches.
        pub dispatch: Option<u64>,
        /// The recording tool's id for a kernel's code.
        pub kernel_id: Option<u64>,
        /// AMD's accumulation and scalar registers. `registers` are the vector ones.
        pub accum_registers: Option<u32>,
        pub scalar_registers: Option<u32>,
        /// Of a scratch allocation.
        pub scratch_flags: Option<u32>,
        /// Where a copy comes from. `address` is where it goes.
        pub source_address: Option<u64>,
    }
}

impl Detail {
    pub fn grid(&self) -> Option<[u64; 3]> {
        Some([self.grid_x?, self.grid_y?, self.grid_z?])
    }

    pub fn workgroup(&self) -> Option<[u64; 3]> {
        Some([self.workgroup_x?, self.workgroup_y?, self.workgroup_z?].map(u64::from))
    }
}

/// An argument of a call, or the payload of a marker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub name: Arc<str>,
    /// As the API's header spells it.
    #[serde(rename = "type")]
    pub declared_type: Option<Arc<str>>,
    pub value: Value,
}

impl Argument {
    #[inline]
    pub fn untyped(name: impl Into<Arc<str>>, value: Value) -> Self {
        Self { name: name.into(), declared_type: None, value }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Int(i64),
    Uint(u64),
    /// Always finite; see [`Value::float`].
    Float(f64),
    Bool(bool),
    Pointer(u64),
    Text(String),
}

impl Value {
    /// JSON has no infinity and no NaN, so those become text.
    pub fn float(number: f64) -> Self {
        if number.is_finite() { Self::Float(number) } else { Self::Text(number.to_string()) }
    }

    /// Recovers the type of a value that was stored as text. [`fmt::Display`] gives the text back.
    pub fn from_text(text: &str) -> Self {
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let typed = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(Self::Pointer),
            None if is_number => (text.parse().map(Self::Int).ok())
                .or_else(|| text.parse().map(Self::Uint).ok())
                .or_else(|| text.parse().map(Self::float).ok()),
            None => text.parse().map(Self::Bool).ok(),
        };
        let is_canonical = |typed: &Self| match typed {
            Self::Int(_) | Self::Uint(_) => {
                text == "0" || !text.trim_start_matches('-').starts_with('0')
            }
            Self::Pointer(_) => {
                text == "0x0"
                    || !(text[2..].starts_with(['0', '+']) || text.contains(char::is_uppercase))
            }
            _ => typed.to_string() == text,
        };
        typed.filter(is_canonical).unwrap_or_else(|| Self::Text(text.into()))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(number) => write!(out, "{number}"),
            Self::Uint(number) => write!(out, "{number}"),
            Self::Float(number) => write!(out, "{number:?}"),
            Self::Bool(truth) => write!(out, "{truth}"),
            Self::Pointer(address) => write!(out, "{address:#x}"),
            Self::Text(text) => out.write_str(text),
        }
    }
}

/// Spans of one process, in no particular order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spans {
    pub(crate) spans: Vec<Span>,
    pub(crate) details: Vec<Detail>,
}

impl Spans {
    #[inline]
    pub fn push(&mut self, span: Span) {
        self.spans.push(Span { detail: 0, ..span });
    }

    pub fn push_with(&mut self, span: Span, detail: Option<Detail>) {
        let Some(detail) = detail.filter(|detail| *detail != Detail::default()) else {
            return self.push(span);
        };
        self.details.push(detail);
        self.spans.push(Span { detail: self.details.len() as u32, ..span });
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// For a span of this batch.
    pub fn detail(&self, span: &Span) -> Option<&Detail> {
        self.details.get((span.detail as usize).checked_sub(1)?)
    }

    #[inline]
    pub fn retain(&mut self, is_kept: impl Fn(&Span) -> bool) {
        // With no branch, since tiny calls take no time at random on a coarse clock.
        let first_gone = self.spans.iter().take_while(|span| is_kept(span)).count();
        let mut kept = first_gone;
        for at in first_gone..self.spans.len() {
            let span = self.spans[at];
            self.spans[kept] = span;
            kept += usize::from(is_kept(&span));
        }
        self.spans.truncate(kept);
    }

    pub fn clear(&mut self) {
        self.spans.clear();
        self.details.clear();
    }

    pub(crate) fn append(&mut self, other: &Self) {
        other.spans.iter().for_each(|span| self.push_with(*span, other.detail(span).cloned()));
    }
}

/// The earliest start and the latest end.
pub(crate) fn bounds(spans: &[Span]) -> (i64, i64) {
    spans.iter().fold((i64::MAX, i64::MIN), |(start, end), span| {
        (start.min(span.start_ns), end.max(span.end_ns))
    })
}
