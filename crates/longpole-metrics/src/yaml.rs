//! A YAML document as a tree that knows its lines, with every scalar as text.

use std::fmt;
use std::io::Read;
use std::path::Path;

use longpole_formats::Input;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, Options, Spanned};

use crate::{Error, Place};

const LARGEST_FILE_BYTES: usize = 8 << 20;

pub struct Node {
    pub line: usize,
    /// In a map, that of its key.
    pub key_line: usize,
    pub value: Value,
}

pub enum Value {
    Nothing,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let failed = longpole_formats::Error::reading(path);
    Input::new(path)?
        .open()?
        .take(LARGEST_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(failed)?;
    if bytes.len() > LARGEST_FILE_BYTES {
        let cause = format!("it is larger than {} MB", LARGEST_FILE_BYTES >> 20);
        return Err(Place::of(path).error(cause, "Check that it is the file that you mean"));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

impl Node {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut options = Options::default();
        (options.with_snippet, options.strict_booleans) = (false, true);
        options.leading_zero_numbers_as_strings = true;
        options.duplicate_keys = DuplicateKeyPolicy::LastWins;
        serde_saphyr::from_str_with_options(&read_text(path)?, options).map_err(|error| {
            let line = error.location().map(|location| location.line() as usize);
            let is_json = path.extension().is_some_and(|extension| extension == "json");
            let syntax = if is_json { "JSON" } else { "YAML" };
            // The library's advice for several documents is for programmers.
            let error = error.to_string();
            let error = error.split("; use ").next().unwrap_or_default();
            let cause = match error.contains("recursion limit") {
                true => "it is nested too deeply".into(),
                false => format!("it is not {syntax}: {error}"),
            };
            Place { line, ..Place::of(path) }.error(cause, "Mend that line")
        })
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(known, _)| known == key).map(|(_, node)| node)
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub(crate) fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(input)?;
        let line = referenced.line() as usize;
        Ok(Self { line, key_line: line, value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! as_text {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(Value::Text(scalar.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Text(format!("{number:?}")))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Nothing)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Nothing)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entry = |(key, node): (Spanned<String>, Node)| {
            (key.value, Node { key_line: key.referenced.line() as usize, ..node })
        };
        std::iter::from_fn(|| entries.next_entry().map(|it| it.map(entry)).transpose())
            .collect::<Result<_, _>>()
            .map(Value::Map)
    }
}
