//! What every kind of record has: a category, ids, and perhaps a message, arguments and counters.

use std::borrow::Cow;

use foldhash::HashMap;
use longpole_trace::{AgentId, Argument, Builder, Detail, Domain, NameId, Value, text};
use serde::Deserialize;

use super::Run;
use super::descriptions::{Descriptions, keep};
use crate::sqlite::rocpd::RESULT;
use crate::sqlite::rocpd::notes::{NOTHING, Notes};
use crate::sqlite::row::Row;

pub struct Event {
    pub category: Option<i64>,
    pub message: Option<Box<[u8]>>,
    /// These are 0 if there is none.
    correlation: u64,
    parent: u64,
}

#[derive(Deserialize)]
struct Message<'a> {
    /// As bytes, since it need not be UTF-8.
    #[serde(borrow)]
    message: Cow<'a, [u8]>,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub name: NameId,
    pub agent: Option<AgentId>,
    pub value: f64,
}

#[derive(Default)]
pub struct Events {
    events: HashMap<i64, Event>,
    /// Sorted by event and position.
    arguments: Vec<(i64, i64, Argument)>,
    readings: HashMap<i64, Vec<Reading>>,
}

impl Events {
    pub fn read(run: &Run, described: &Descriptions, builder: &mut Builder) -> Self {
        let mut all = Self::default();
        run.rows("event", |row| keep(&mut all.events, row, Event::of(row)));
        run.rows("arg", |row| all.add_argument(row, builder));
        all.arguments.sort_by_key(|&(event, position, _)| (event, position));

        // Every counter that the hardware has is listed, so they are named only when used.
        let mut counters = HashMap::default();
        run.rows("info_pmc", |row| {
            keep(&mut counters, row, (row.text("name")?, described.agent(row.int("agent_id"))))
        });
        run.records("pmc_event", |row| {
            let (event, value) = (row.int("event_id")?, row.float("value")?);
            let (name, agent) = counters.get(&row.int("pmc_id")?)?;
            let name = builder.name(Domain::Counter, name.as_bytes());
            let readings = all.readings.entry(event).or_default();
            match readings.iter_mut().find(|sum| (sum.name, sum.agent) == (name, *agent)) {
                Some(sum) => sum.value += value,
                None => readings.push(Reading { name, agent: *agent, value }),
            }
            Some(())
        });
        all
    }

    fn add_argument(&mut self, row: &Row, builder: &mut Builder) -> Option<()> {
        let from_text = || Some(Value::from_text(&text::from_bytes(row.bytes("value")?)));
        let argument = Argument {
            name: builder.text(row.bytes("name")?),
            declared_type: row
                .bytes("type")
                .filter(|text| !text.is_empty())
                .map(|text| builder.text(text)),
            value: Notes::of(row).typed.or_else(from_text)?,
        };
        self.arguments.push((row.int("event_id")?, row.int("position").unwrap_or(0), argument));
        Some(())
    }

    /// Of the record in that row.
    pub fn event(&self, row: &Row) -> Option<&Event> {
        self.events.get(&row.int("event_id")?)
    }

    pub fn readings(&self, row: &Row) -> &[Reading] {
        row.int("event_id").and_then(|id| self.readings.get(&id)).map_or(&[], |all| all)
    }

    pub fn detail(&self, row: &Row) -> Detail {
        let Some((id, event)) = row.int("event_id").zip(self.event(row)) else {
            return Detail::default();
        };
        let first = self.arguments.partition_point(|&(event, ..)| event < id);
        let own = self.arguments[first..].iter().take_while(|(event, ..)| *event == id);
        let mut arguments: Vec<_> = own.map(|(.., argument)| argument.clone()).collect();
        let result = match arguments.last() {
            Some(Argument { name, value: Value::Int(result), .. }) if **name == *RESULT => {
                Some(*result)
            }
            _ => None,
        };
        arguments.pop_if(|_| result.is_some());
        Detail {
            correlation: Some(event.correlation).filter(|&id| id != 0),
            // Work on a GPU is given as its own parent.
            parent_correlation: Some(event.parent).filter(|&id| id != 0 && id != event.correlation),
            arguments: (!arguments.is_empty()).then_some(arguments),
            result,
            ..Detail::default()
        }
    }
}

impl Event {
    /// `correlation_id` holds the user's external id. What the CSV calls so is `stack_id`.
    fn of(row: &Row) -> Self {
        let extdata = row.bytes("extdata").filter(|text| text.len() > NOTHING.len());
        let message = extdata.and_then(|text| serde_json::from_slice::<Message>(text).ok());
        Self {
            category: row.int("category_id"),
            message: message.map(|parsed| parsed.message.into()),
            correlation: row.bits("stack_id").unwrap_or(0),
            parent: row.bits("parent_stack_id").unwrap_or(0),
        }
    }
}
