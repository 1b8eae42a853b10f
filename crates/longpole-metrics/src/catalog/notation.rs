//! Reads a `.metrics` file into items, keeping of each only what holds for one architecture.

use std::path::Path;

use super::architectures::{begins_with_selector, selects};
use crate::{Error, Place};

pub const SEE_THE_MANUAL: &str = "docs/catalog.md describes the notation";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hardware,
    Spec,
    Term,
    Panel,
    Table,
    Metric,
    Memory,
    Pipe,
    Bound,
}

/// With the settings that each may have, besides `only` and a description.
const KINDS: [(&str, Kind, &[&str]); 9] = [
    ("hardware", Kind::Hardware, &["lacks", "spells"]),
    ("spec", Kind::Spec, &[]),
    ("term", Kind::Term, &["=", "unit", "title", "peak"]),
    ("panel", Kind::Panel, &[]),
    ("table", Kind::Table, &["columns", "unit", "holds", "file"]),
    ("metric", Kind::Metric, &["=", "unit", "title", "peak", "labels"]),
    ("memory", Kind::Memory, &["=", "peak", "measured"]),
    ("pipe", Kind::Pipe, &["=", "peak", "measured"]),
    ("bound", Kind::Bound, &["=", "figures"]),
];

#[derive(Debug)]
pub struct Item {
    pub kind: Kind,
    pub place: Place,
    /// Of a panel or a table.
    pub number: u32,
    pub name: String,
    pub description: String,
    /// One that is not listed can still be used in formulas.
    pub is_listed: bool,
    /// For a metric that has no unit from anywhere else.
    pub table_unit: String,
    settings: Vec<Setting>,
}

#[derive(Debug)]
pub struct Setting {
    key: &'static str,
    pub value: String,
    pub place: Place,
}

impl Item {
    /// The last that applies holds.
    pub fn setting(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().rfind(|setting| setting.key == key)
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.setting(key).map(|setting| &*setting.value)
    }

    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.settings
            .iter()
            .filter(move |setting| setting.key == key)
            .map(|setting| &*setting.value)
    }

    /// A setting whose parts are set apart by commas.
    pub fn list(&self, key: &str) -> Vec<&str> {
        self.value(key).into_iter().flat_map(|value| value.split(',')).map(str::trim).collect()
    }

    fn set(&mut self, key: &'static str, value: &str, place: &Place) {
        self.settings.push(Setting { key, value: value.trim().into(), place: place.clone() });
    }
}

pub fn read(path: &Path, text: &str, architecture: &str) -> Result<Vec<Item>, Error> {
    let (file, mut items) = (Place::of(path), Vec::<Item>::new());
    for (line, number) in text.lines().zip(1..) {
        let (place, content) = (file.at(number), line.trim());
        let outcome = match items.last_mut() {
            _ if content.is_empty() || content.starts_with('#') => Ok(()),
            Some(item) if line.starts_with([' ', '\t']) => {
                add_setting(item, content, &place, architecture)
            }
            _ => heading(content, &place).map(|item| items.push(item)),
        };
        outcome.map_err(|cause| place.error(cause, SEE_THE_MANUAL))?;
    }
    let mut unit = String::new();
    for item in &mut items {
        match item.kind {
            Kind::Table => unit = item.value("unit").unwrap_or_default().into(),
            Kind::Metric => item.table_unit.clone_from(&unit),
            _ => {}
        }
    }
    Ok(items)
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let is_mark = text.starts_with(['=', '>']);
    text.split_at(if is_mark { 1 } else { text.find(char::is_whitespace).unwrap_or(text.len()) })
}

/// `KIND [NUMBER] NAME[: TITLE] [[UNIT]] [= FORMULA]`
fn heading(line: &str, place: &Place) -> Result<Item, String> {
    let (word, mut rest) = first_word(line);
    let &(_, kind, _) = KINDS.iter().find(|(known, ..)| *known == word).ok_or_else(|| {
        format!("'{word}' is none of {}", KINDS.map(|(known, ..)| known).join(", "))
    })?;
    let mut number = 0;
    if matches!(kind, Kind::Panel | Kind::Table) {
        let digits;
        (digits, rest) = first_word(rest);
        number = digits.parse().map_err(|_| format!("a {word} needs a number, not '{digits}'"))?;
    }
    let (name, description, table_unit, settings) = Default::default();
    let mut item = Item {
        kind,
        place: place.clone(),
        number,
        name,
        description,
        is_listed: true,
        table_unit,
        settings,
    };
    if let Some((before, formula)) = rest.split_once('=') {
        item.set("=", formula, place);
        rest = before;
    }
    if let Some((before, unit)) =
        rest.trim_end().strip_suffix(']').and_then(|rest| rest.rsplit_once('['))
    {
        item.set("unit", unit, place);
        rest = before;
    }
    if let Some((before, title)) = rest.split_once(':') {
        item.set("title", title, place);
        rest = before;
    }
    item.name = rest.trim().into();
    let is_name = item.name.starts_with(|c: char| c.is_ascii_alphabetic())
        && item.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match is_name || kind == Kind::Hardware {
        true => Ok(item),
        false => {
            Err(format!("'{}' is no name: it must be letters, digits and underscores", item.name))
        }
    }
}

/// `[ARCHITECTURES:] KEY VALUE`
fn add_setting(
    item: &mut Item,
    line: &str,
    place: &Place,
    architecture: &str,
) -> Result<(), String> {
    let (selector, line) = match line.split_once(':').filter(|_| begins_with_selector(line)) {
        Some((selector, rest)) => (Some(selector), rest),
        None => (None, line),
    };
    let applies = selector.map_or(Ok(true), |selector| selects(selector, architecture))?;
    let (word, value) = first_word(line);
    let keys = KINDS.iter().filter(|(_, kind, _)| *kind == item.kind).flat_map(|(.., keys)| *keys);
    match (word, keys.clone().find(|key| **key == word)) {
        ("only", _) => item.is_listed = selects(value, architecture)?,
        (">", _) if !applies => {}
        (">", _) if selector.is_some() || item.description.is_empty() => {
            item.description = value.trim().into()
        }
        (">", _) => item.description = format!("{} {}", item.description, value.trim()),
        (_, Some(key)) if applies => item.set(key, value, place),
        (_, Some(_)) => {}
        (_, None) => {
            let keys: Vec<_> = keys.copied().chain(["only", ">"]).collect();
            return Err(format!("'{word}' is none of {}", keys.join(", ")));
        }
    }
    Ok(())
}
