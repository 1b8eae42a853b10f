//! The columns of the two tables that stream: one row for each span, and one for each argument.

use longpole_trace::{AgentId, Argument, Catalog, Detail, Lane, LaneKind, Process, Span, Value};
use rusqlite::types::ValueRef::{self, Integer, Null, Real, Text};

pub struct Row<'a> {
    pub catalog: &'a Catalog,
    /// Of each agent, such as `GPU 0`.
    pub labels: &'a [String],
    pub id: i64,
    pub span: &'a Span,
    pub detail: Option<&'a Detail>,
    pub argument: Option<&'a Argument>,
}

pub type Column = (&'static str, for<'a> fn(&Row<'a>) -> Option<ValueRef<'a>>);

fn text(text: &str) -> Option<ValueRef<'_>> {
    Some(Text(text.as_bytes()))
}

/// SQLite has no unsigned numbers, so the highest addresses become negative.
fn number<T: Into<u64>>(value: Option<T>) -> Option<ValueRef<'static>> {
    Some(Integer(value?.into().cast_signed()))
}

impl<'a> Row<'a> {
    fn lane(&self) -> &'a Lane {
        &self.catalog.lanes[self.span.lane]
    }

    fn process(&self) -> &'a Process {
        &self.catalog.processes[self.lane().process]
    }

    fn lane_number(&self, kind: LaneKind) -> Option<u64> {
        (self.lane().kind == kind).then_some(self.lane().number)
    }

    fn agent(&self, agent: Option<AgentId>) -> Option<ValueRef<'a>> {
        text(self.labels.get(agent?.0 as usize)?)
    }
}

/// The places of those by which spans are looked up.
pub const ID: usize = 0;
pub const DOMAIN: usize = 1;
pub const START: usize = 3;
pub const END: usize = 4;
/// From here on, a column takes the details.
pub const FIRST_OF_DETAILS: usize = 13;
pub const CORRELATION: usize = 13;
pub const ARGUMENT: usize = 34;

pub const COLUMNS: [Column; 37] = [
    ("id INTEGER", |row| Some(Integer(row.id))),
    ("domain TEXT", |row| text(row.catalog.names[row.span.name].domain.as_str())),
    ("name TEXT", |row| text(&row.catalog.names[row.span.name].name)),
    ("start_ns INTEGER", |row| Some(Integer(row.span.start_ns))),
    ("end_ns INTEGER", |row| Some(Integer(row.span.end_ns))),
    ("pid INTEGER", |row| number(Some(row.process().pid))),
    ("tid INTEGER", |row| number(row.lane_number(LaneKind::Thread))),
    ("duration_ns INTEGER", |row| Some(Integer(row.span.duration_ns()))),
    ("self_ns INTEGER", |row| Some(Integer(row.span.self_ns))),
    ("depth INTEGER", |row| number(Some(row.span.depth))),
    ("unfinished INTEGER", |row| number(Some(row.span.flags & Span::UNFINISHED != 0))),
    ("host TEXT", |row| text(&row.process().host)),
    ("rank INTEGER", |row| number(row.process().rank)),
    ("correlation INTEGER", |row| number(row.detail?.correlation)),
    ("result INTEGER", |row| row.detail?.result.map(Integer)),
    ("gpu TEXT", |row| row.agent(row.lane().agent)),
    ("stream INTEGER", |row| {
        number(row.lane_number(LaneKind::Stream).or_else(|| row.detail?.stream))
    }),
    ("queue INTEGER", |row| number(row.lane_number(LaneKind::Queue).or_else(|| row.detail?.queue))),
    ("dispatch INTEGER", |row| number(row.detail?.dispatch)),
    ("grid_x INTEGER", |row| number(row.detail?.grid_x)),
    ("grid_y INTEGER", |row| number(row.detail?.grid_y)),
    ("grid_z INTEGER", |row| number(row.detail?.grid_z)),
    ("workgroup_x INTEGER", |row| number(row.detail?.workgroup_x)),
    ("workgroup_y INTEGER", |row| number(row.detail?.workgroup_y)),
    ("workgroup_z INTEGER", |row| number(row.detail?.workgroup_z)),
    ("registers INTEGER", |row| number(row.detail?.registers)),
    ("shared_bytes INTEGER", |row| number(row.detail?.shared_bytes)),
    ("scratch_bytes INTEGER", |row| number(row.detail?.scratch_bytes)),
    ("bytes INTEGER", |row| number(row.detail?.bytes)),
    ("address INTEGER", |row| number(row.detail?.address)),
    ("agent TEXT", |row| row.agent(row.detail?.agent)),
    ("source_agent TEXT", |row| row.agent(row.detail?.source_agent)),
    ("is_free INTEGER", |row| number(Some(row.catalog.names[row.span.name].is_free()))),
    ("scope TEXT", |row| text(row.catalog.names[row.span.name].scope.as_deref()?)),
    ("argument TEXT", |row| text(&row.argument?.name)),
    ("type TEXT", |row| text(row.argument?.declared_type.as_deref()?)),
    ("value", |row| match &row.argument?.value {
        Value::Int(value) => Some(Integer(*value)),
        Value::Uint(value) | Value::Pointer(value) => number(Some(*value)),
        Value::Float(value) => Some(Real(*value)),
        Value::Bool(truth) => number(Some(*truth)),
        Value::Text(value) => text(value),
    }),
];

/// Whether a field of [`Detail`] is needed, by the used columns' bits from [`FIRST_OF_DETAILS`] on.
pub fn needs_field(used: i32, field: &str) -> bool {
    let used =
        (FIRST_OF_DETAILS..COLUMNS.len()).filter(|at| used >> (at - FIRST_OF_DETAILS) & 1 != 0);
    used.map(|at| if at >= ARGUMENT { "arguments" } else { COLUMNS[at].0 })
        .any(|column| column.split(' ').next() == Some(field))
}

pub fn value<'a>(row: &Row<'a>, column: usize) -> ValueRef<'a> {
    COLUMNS.get(column).and_then(|(_, read)| read(row)).unwrap_or(Null)
}
