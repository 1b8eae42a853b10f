//! The types that functions return and take, from DWARF.

use foldhash::HashMap;
use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, UnitRef};

use crate::lines::{Bytes, dwarf_of};

type Entry<'a> = DebuggingInformationEntry<Bytes<'a>>;

/// Damage may make references go round in a circle.
const DEEPEST: usize = 12;

pub struct Signature {
    pub result: String,
    pub parameters: Vec<String>,
}

/// By each function's address. Has what comes before any damage.
pub fn signatures(image: &[u8]) -> HashMap<u64, Signature> {
    let mut found = HashMap::default();
    if let Ok(file) = object::File::parse(image) {
        let _ = read(&file, &mut found);
    }
    found
}

fn read(file: &object::File, found: &mut HashMap<u64, Signature>) -> gimli::Result<()> {
    let dwarf = dwarf_of(file)?;
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let unit = unit.unit_ref(&dwarf);
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == gimli::DW_TAG_subprogram
                && let Some(range) = unit.die_ranges(entry)?.next()?
            {
                found.extend(signature(unit, entry).map(|signature| (range.begin, signature)));
            }
        }
    }
    Ok(())
}

/// `None` for one in another unit too.
fn referred<'a>(unit: UnitRef<Bytes<'a>>, entry: &Entry<'a>, name: DwAt) -> Option<Entry<'a>> {
    let AttributeValue::UnitRef(offset) = entry.attr_value(name)? else { return None };
    unit.entry(offset).ok()
}

fn signature<'a>(unit: UnitRef<Bytes<'a>>, code: &Entry<'a>) -> Option<Signature> {
    let mut entry = code.clone();
    for link in [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification] {
        if entry.has_attr(link) {
            entry = referred(unit, &entry, link)?;
        }
    }
    let (mut tree, mut parameters) = (unit.entries_tree(Some(entry.offset())).ok()?, Vec::new());
    let mut children = tree.root().ok()?.children();
    while let Some(child) = children.next().ok()? {
        if child.entry().tag() == gimli::DW_TAG_formal_parameter {
            parameters.push(type_of(unit, child.entry(), 0)?);
        }
    }
    Some(Signature { result: type_of(unit, &entry, 0)?, parameters })
}

fn type_of<'a>(unit: UnitRef<Bytes<'a>>, entry: &Entry<'a>, depth: usize) -> Option<String> {
    if !entry.has_attr(gimli::DW_AT_type) {
        return Some("void".into());
    }
    let kind = referred(unit, entry, gimli::DW_AT_type).filter(|_| depth < DEEPEST)?;
    if let Some(name) = kind.attr_value(gimli::DW_AT_name) {
        return Some(unit.attr_string(name).ok()?.to_string_lossy().into());
    }
    let ending = match kind.tag() {
        gimli::DW_TAG_pointer_type => "*",
        gimli::DW_TAG_reference_type => "&",
        gimli::DW_TAG_rvalue_reference_type => "&&",
        gimli::DW_TAG_const_type => " const",
        gimli::DW_TAG_array_type => "[]",
        gimli::DW_TAG_subroutine_type => "()",
        gimli::DW_TAG_volatile_type | gimli::DW_TAG_restrict_type => "",
        _ => return Some("{unnamed}".into()),
    };
    Some(type_of(unit, &kind, depth + 1)? + ending)
}
