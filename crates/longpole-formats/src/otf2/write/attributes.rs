//! A span's category and details, as the attributes of its Enter.

use foldhash::HashMap;
use longpole_trace::{Argument, Detail, Value};

use super::EVENT_CHUNK_BYTES;
use super::terms::Term;
use crate::Export;
use crate::export::Record;
use crate::otf2::codes::{event, types};
use crate::otf2::extensions::{self, NUMERIC_DETAILS};
use crate::otf2::fields::{Encoder, Typed};

/// So many fit in a chunk, at 15 bytes for the longest.
const MOST_ATTRIBUTES: usize = EVENT_CHUNK_BYTES as usize / 16;

/// Gives a term's id, if it can.
pub trait Ids: FnMut(Term) -> Option<u32> {}
impl<F: FnMut(Term) -> Option<u32>> Ids for F {}

/// Of one event at a time.
#[derive(Default)]
pub struct Attributes {
    list: Vec<(u32, Typed)>,
    /// How often each signature has come, by its first id.
    repeats: HashMap<u32, usize>,
}

impl Attributes {
    /// Gives `None` if an id is missing.
    #[inline]
    pub fn gather(&mut self, export: &Export, record: &Record, ids: &mut impl Ids) -> Option<()> {
        self.list.clear();
        let domain = ids(Term::Domain(record.name.domain))?;
        self.list.push((ids(Term::Category)?, Typed::string(domain)));
        if record.span.flags != 0 {
            self.add(extensions::FLAGS, Typed::uint(record.span.flags.into()), ids)?;
        }
        if record.has_detail() { self.add_detail(export, record.detail, ids) } else { Some(()) }
    }

    /// Appends the record that goes before the Enter.
    #[inline]
    pub fn encode<'a>(&self, out: &'a mut Encoder) -> &'a mut Encoder {
        out.record(event::ATTRIBUTES, |out| {
            let out = out.id(self.list.len() as u32);
            self.list.iter().fold(out, |out, &(id, value)| out.id(id).typed(value))
        })
    }

    fn add(&mut self, name: &'static str, value: Typed, ids: &mut impl Ids) -> Option<()> {
        self.list.push((ids(Term::Detail { name, value_type: value.kind })?, value));
        Some(())
    }

    fn add_detail(&mut self, export: &Export, detail: &Detail, ids: &mut impl Ids) -> Option<()> {
        let agents =
            [(extensions::AGENT, detail.agent), (extensions::SOURCE_AGENT, detail.source_agent)]
                .map(|(name, agent)| (name, agent.map(|agent| export.agent_number(agent).into())));
        let numbers = NUMERIC_DETAILS.iter().map(|field| (field.name, (field.get)(detail)));
        for (name, number) in numbers.chain(agents) {
            if let Some(number) = number {
                self.add(name, Typed::uint(number), ids)?;
            }
        }
        if let Some(result) = detail.result {
            self.add(extensions::RESULT, Typed { kind: types::INT64, bits: result as u64 }, ids)?;
        }
        self.repeats.clear();
        let arguments = detail.arguments.iter().flatten();
        arguments
            .take(MOST_ATTRIBUTES - self.list.len())
            .try_for_each(|argument| self.add_argument(argument, ids))
    }

    fn add_argument(&mut self, argument: &Argument, ids: &mut impl Ids) -> Option<()> {
        let value = match &argument.value {
            &Value::Int(number) => Typed { kind: types::INT64, bits: number as u64 },
            &Value::Uint(number) | &Value::Pointer(number) => Typed::uint(number),
            Value::Float(number) => Typed { kind: types::DOUBLE, bits: number.to_bits() },
            &Value::Bool(truth) => Typed { kind: types::UINT8, bits: truth.into() },
            Value::Text(text) => Typed::string(ids(Term::Text(text))?),
        };
        let mut id = |repeat| ids(Term::Argument { argument, value_type: value.kind, repeat });
        let first = id(0)?;
        let repeats = self.repeats.entry(first).or_default();
        self.list.push((if *repeats == 0 { first } else { id(*repeats)? }, value));
        *repeats += 1;
        Some(())
    }
}
