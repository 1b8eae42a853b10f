//! A span's category and details, as the attributes of its Enter.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{Argument, Detail, Domain, Value};

use super::EVENT_CHUNK_BYTES;
use super::definitions::Definitions;
use crate::export::Record;
use crate::otf2::codes::{event, types};
use crate::otf2::extensions::{self, NUMERIC_DETAILS};
use crate::otf2::fields::{Encoder, Typed};
use crate::{Export, rocprofv3};

/// So many fit in a chunk, at 15 bytes for the longest.
const MOST_ATTRIBUTES: usize = EVENT_CHUNK_BYTES as usize / 16;

#[derive(PartialEq, Eq, Hash)]
struct Signature {
    name: Arc<str>,
    declared_type: Option<Arc<str>>,
    value_type: u8,
    description: &'static str,
}

/// An event may have an attribute only once, so arguments of one signature need one each.
#[derive(Default)]
struct Namesakes {
    ids: Vec<u32>,
    /// The last event that had any, and how many it had.
    event: u64,
    used: usize,
}

pub struct Attributes<'a> {
    export: &'a Export<'a>,
    category: u32,
    /// The string of each domain.
    categories: [Option<u32>; Domain::ALL.len()],
    details: HashMap<&'static str, u32>,
    arguments: HashMap<Signature, Namesakes>,
    events: u64,
    list: Vec<(u32, Typed)>,
    encoded: Encoder,
}

impl<'a> Attributes<'a> {
    pub fn new(export: &'a Export<'a>, definitions: &mut Definitions) -> Self {
        let (name, description) = (extensions::CATEGORY, extensions::CATEGORY_DESCRIPTION);
        Self {
            export,
            category: definitions.attribute(name, description, types::STRING),
            categories: [None; _],
            details: HashMap::default(),
            arguments: HashMap::default(),
            events: 0,
            list: Vec::new(),
            encoded: Encoder::default(),
        }
    }

    /// Gives the record that goes before the Enter.
    #[inline]
    pub fn encode(&mut self, record: &Record, definitions: &mut Definitions) -> &[u8] {
        let domain = record.name.domain;
        let category = *self.categories[domain as usize]
            .get_or_insert_with(|| definitions.string(&rocprofv3::category(domain)));
        self.events += 1;
        self.list.clear();
        self.list.push((self.category, Typed::string(category)));
        if record.span.flags != 0 {
            self.add(extensions::FLAGS, Typed::uint(record.span.flags.into()), definitions);
        }
        if *record.detail != Detail::default() {
            self.add_detail(record.detail, definitions);
        }
        let encoded = self.encoded.clear().record(event::ATTRIBUTES, |out| {
            let out = out.id(self.list.len() as u32);
            self.list.iter().fold(out, |out, &(id, value)| out.id(id).typed(value))
        });
        encoded.bytes()
    }

    fn add(&mut self, name: &'static str, value: Typed, definitions: &mut Definitions) {
        let define = || definitions.attribute(name, "", value.kind);
        self.list.push((*self.details.entry(name).or_insert_with(define), value));
    }

    fn add_detail(&mut self, detail: &Detail, definitions: &mut Definitions) {
        let export = self.export;
        let agents =
            [(extensions::AGENT, detail.agent), (extensions::SOURCE_AGENT, detail.source_agent)]
                .map(|(name, agent)| (name, agent.map(|agent| export.agent_number(agent).into())));
        let numbers = NUMERIC_DETAILS.iter().map(|field| (field.name, (field.get)(detail)));
        for (name, number) in numbers.chain(agents) {
            if let Some(number) = number {
                self.add(name, Typed::uint(number), definitions);
            }
        }
        if let Some(result) = detail.result {
            let value = Typed { kind: types::INT64, bits: result as u64 };
            self.add(extensions::RESULT, value, definitions);
        }
        for argument in detail.arguments.iter().flatten().take(MOST_ATTRIBUTES - self.list.len()) {
            self.add_argument(argument, definitions);
        }
    }

    fn add_argument(&mut self, argument: &Argument, definitions: &mut Definitions) {
        let value = match &argument.value {
            &Value::Int(number) => Typed { kind: types::INT64, bits: number as u64 },
            &Value::Uint(number) | &Value::Pointer(number) => Typed::uint(number),
            Value::Float(number) => Typed { kind: types::DOUBLE, bits: number.to_bits() },
            &Value::Bool(truth) => Typed { kind: types::UINT8, bits: truth.into() },
            Value::Text(text) => Typed::string(definitions.string(text)),
        };
        let description = match argument.value {
            Value::Pointer(_) => extensions::POINTER_ARGUMENT,
            _ => extensions::PLAIN_ARGUMENT,
        };
        let (name, declared_type) = (argument.name.clone(), argument.declared_type.clone());
        let signature = Signature { name, declared_type, value_type: value.kind, description };
        let Namesakes { ids, event, used } = self.arguments.entry(signature).or_default();
        if *event != self.events {
            (*event, *used) = (self.events, 0);
        }
        if *used == ids.len() {
            let name = [extensions::ARGUMENT_PREFIX, &argument.name].concat();
            let description = [description, argument.declared_type.as_deref().unwrap_or("")];
            ids.push(definitions.attribute(&name, &description.concat(), value.kind));
        }
        self.list.push((ids[*used], value));
        *used += 1;
    }
}
