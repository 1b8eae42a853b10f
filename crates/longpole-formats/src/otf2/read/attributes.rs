//! Turns the attributes of an Enter or a Leave into a span's details.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{AgentId, Argument, Detail, Span, Value, text};

use super::definitions::{Definitions, Dialect};
use super::pairing::Call;
use crate::otf2::codes::types;
use crate::otf2::extensions::{self, NUMERIC_DETAILS};
use crate::otf2::fields::Typed;

enum Meaning {
    Category,
    Number(fn(&mut Detail, u64)),
    Agent,
    SourceAgent,
    Result,
    Flags,
    Argument { name: Arc<str>, declared_type: Option<Arc<str>>, is_pointer: bool },
}

pub struct Attributes<'a> {
    definitions: &'a Definitions,
    meanings: HashMap<u32, Meaning>,
    /// By their numbers, in our own archives.
    agents: HashMap<u64, AgentId>,
}

impl<'a> Attributes<'a> {
    pub fn new(definitions: &'a Definitions, agents: HashMap<u64, AgentId>) -> Self {
        let meanings = definitions.attributes.iter().map(|(&id, attribute)| {
            let [name, description] =
                [attribute.name, attribute.description].map(|string| definitions.text(string));
            (id, meaning(definitions.dialect, &name, &description))
        });
        Self { definitions, meanings: meanings.collect(), agents }
    }

    #[inline]
    pub fn category(&self, list: &[(u32, Typed)]) -> Option<u32> {
        let is_category =
            |(id, _): &&(u32, Typed)| matches!(self.meanings.get(id), Some(Meaning::Category));
        list.iter().find(is_category)?.1.as_string()
    }

    pub fn number(&self, list: &[(u32, Typed)], wanted: &str) -> Option<u64> {
        let is_it = |(id, _): &&(u32, Typed)| matches!(self.meanings.get(id), Some(Meaning::Argument { name, .. }) if **name == *wanted);
        list.iter().find(is_it).map(|(_, value)| value.bits)
    }

    #[inline]
    pub fn apply(&self, list: &[(u32, Typed)], call: &mut Call) {
        for (id, value) in list {
            let agent = || self.agents.get(&value.bits).copied();
            match self.meanings.get(id) {
                None | Some(Meaning::Category) => {}
                Some(Meaning::Number(set)) => set(call.detail(), value.bits),
                Some(Meaning::Agent) => call.detail().agent = agent(),
                Some(Meaning::SourceAgent) => call.detail().source_agent = agent(),
                Some(Meaning::Result) => call.detail().result = Some(value.bits as i64),
                Some(Meaning::Flags) => {
                    call.flags = value.bits as u16 & (Span::UNFINISHED | Span::UNNESTED);
                }
                Some(Meaning::Argument { name, declared_type, is_pointer }) => {
                    let value =
                        is_pointer.then_some(Value::Pointer(value.bits)).or(self.value(*value));
                    if let Some(value) = value {
                        let (name, declared_type) = (name.clone(), declared_type.clone());
                        let arguments = call.detail().arguments.get_or_insert_default();
                        arguments.push(Argument { name, declared_type, value });
                    }
                }
            }
        }
    }

    /// `None` for the id of a definition other than a string.
    pub fn value(&self, value: Typed) -> Option<Value> {
        if value.kind == types::UINT8 && self.definitions.dialect == Dialect::Longpole {
            return Some(Value::Bool(value.bits != 0));
        }
        let string = || self.definitions.string(value.as_string()?);
        value.as_number().or_else(|| string().map(|bytes| Value::Text(text::from_bytes(bytes))))
    }
}

fn meaning(dialect: Dialect, name: &str, description: &str) -> Meaning {
    let plain = || Meaning::Argument { name: name.into(), declared_type: None, is_pointer: false };
    if let Some(name) = name.strip_prefix(extensions::ARGUMENT_PREFIX)
        && dialect == Dialect::Longpole
    {
        let pointer_type = description.strip_prefix(extensions::POINTER_ARGUMENT);
        let declared_type = pointer_type.or(description.strip_prefix(extensions::PLAIN_ARGUMENT));
        return Meaning::Argument {
            name: name.into(),
            declared_type: declared_type.filter(|text| !text.is_empty()).map(Into::into),
            is_pointer: pointer_type.is_some(),
        };
    }
    match (dialect, name) {
        (Dialect::Standard, _) => plain(),
        (_, extensions::CATEGORY) => Meaning::Category,
        (Dialect::Rocprofv3, _) => plain(),
        (_, extensions::AGENT) => Meaning::Agent,
        (_, extensions::SOURCE_AGENT) => Meaning::SourceAgent,
        (_, extensions::RESULT) => Meaning::Result,
        (_, extensions::FLAGS) => Meaning::Flags,
        _ => (NUMERIC_DETAILS.iter().find(|detail| detail.name == name))
            .map_or_else(plain, |detail| Meaning::Number(detail.set)),
    }
}
