//! What events refer to by an id. Any core can look one up; defining one takes them in order.

use std::borrow::Cow;

use foldhash::HashMap;
use longpole_trace::{Argument, Domain, NameId, Value};

use super::definitions::Definitions;
use crate::otf2::codes::types;
use crate::otf2::extensions;
use crate::rocprofv3;

#[derive(Clone, Copy)]
pub enum Term<'a> {
    Region(NameId),
    Text(&'a str),
    /// The string that names it.
    Domain(Domain),
    /// The rest are attributes.
    Category,
    Detail {
        name: &'static str,
        value_type: u8,
    },
    /// An event may have an attribute only once, so each repeat of a signature needs its own.
    Argument {
        argument: &'a Argument,
        value_type: u8,
        repeat: usize,
    },
}

#[derive(PartialEq, Eq, Hash)]
struct Signature<'a> {
    name: Cow<'a, str>,
    declared_type: Cow<'a, str>,
    value_type: u8,
    is_pointer: bool,
}

impl<'a> Signature<'a> {
    fn of(argument: &'a Argument, value_type: u8) -> Self {
        Self {
            name: Cow::Borrowed(&argument.name),
            declared_type: argument.declared_type.as_deref().unwrap_or("").into(),
            value_type,
            is_pointer: matches!(argument.value, Value::Pointer(_)),
        }
    }

    fn into_owned(self) -> Signature<'static> {
        let [name, declared_type] =
            [self.name, self.declared_type].map(|text| text.into_owned().into());
        Signature { name, declared_type, ..self }
    }
}

pub struct Terms {
    category: u32,
    domains: [Option<u32>; Domain::ALL.len()],
    details: HashMap<&'static str, u32>,
    /// An id for each repeat.
    arguments: HashMap<Signature<'static>, Vec<u32>>,
}

impl Terms {
    pub fn new(definitions: &mut Definitions) -> Self {
        let (name, description) = (extensions::CATEGORY, extensions::CATEGORY_DESCRIPTION);
        Self {
            category: definitions.attribute(name, description, types::STRING),
            domains: [None; _],
            details: HashMap::default(),
            arguments: HashMap::default(),
        }
    }

    #[inline]
    pub fn find(&self, term: Term, definitions: &Definitions) -> Option<u32> {
        match term {
            Term::Region(name) => definitions.known_region(name),
            Term::Text(text) => definitions.known_string(text),
            Term::Domain(domain) => self.domains[domain as usize],
            Term::Category => Some(self.category),
            Term::Detail { name, .. } => self.details.get(name).copied(),
            Term::Argument { argument, value_type, repeat } => {
                self.arguments.get(&Signature::of(argument, value_type))?.get(repeat).copied()
            }
        }
    }

    /// An argument's repeats must come in order.
    #[inline]
    pub fn find_or_define(&mut self, term: Term, definitions: &mut Definitions) -> u32 {
        self.find(term, definitions).unwrap_or_else(|| self.define(term, definitions))
    }

    fn define(&mut self, term: Term, definitions: &mut Definitions) -> u32 {
        match term {
            Term::Region(name) => definitions.region(name),
            Term::Text(text) => definitions.string(text),
            Term::Domain(domain) => {
                let id = definitions.string(&rocprofv3::category(domain));
                *self.domains[domain as usize].insert(id)
            }
            Term::Category => self.category,
            Term::Detail { name, value_type } => {
                *self.details.entry(name).or_insert(definitions.attribute(name, "", value_type))
            }
            Term::Argument { argument, value_type, .. } => {
                let signature = Signature::of(argument, value_type);
                let sort = match signature.is_pointer {
                    true => extensions::POINTER_ARGUMENT,
                    false => extensions::PLAIN_ARGUMENT,
                };
                let name = [extensions::ARGUMENT_PREFIX, &signature.name].concat();
                let description = [sort, &signature.declared_type].concat();
                let id = definitions.attribute(&name, &description, value_type);
                self.arguments.entry(signature.into_owned()).or_default().push(id);
                id
            }
        }
    }
}
