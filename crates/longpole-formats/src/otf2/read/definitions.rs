//! What events refer to. Ids may be sparse: rocprofv3's are hashes.

use foldhash::{HashMap, HashSet};
use longpole_trace::text;

use super::communicators::Communicators;
use crate::otf2::anchor::Anchor;
use crate::otf2::codes::{UNDEFINED, definition, location_group, metric, node_domain};
use crate::otf2::extensions::{CATEGORY, CATEGORY_DESCRIPTION, HOST_CLASS};
use crate::otf2::fields::{Fields, Typed};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// As Score-P writes it.
    #[default]
    Standard,
    Rocprofv3,
    Longpole,
}

#[derive(Default)]
pub struct Clock {
    pub ticks_per_second: u64,
    pub start: u64,
    pub length: u64,
}

impl Clock {
    /// To the nearest nanosecond. A time that does not fit becomes one that the builder rejects.
    #[inline]
    pub fn to_ns(&self, ticks: u64) -> i64 {
        const NS_PER_SECOND: u128 = 1_000_000_000;
        let ns = match u128::from(self.ticks_per_second) {
            NS_PER_SECOND => ticks.into(),
            rate => (u128::from(ticks) * NS_PER_SECOND + rate / 2) / rate,
        };
        ns.try_into().unwrap_or(i64::MAX)
    }
}

pub struct Attribute {
    pub name: u32,
    pub description: u32,
}

pub struct Node {
    pub name: u32,
    pub class: u32,
    pub parent: u32,
}

pub struct LocationGroup {
    pub id: u32,
    pub name: u32,
    pub kind: u8,
    pub node: u32,
    pub creator: u32,
}

pub struct Location {
    pub id: u64,
    pub name: u32,
    pub kind: u8,
    pub events: u64,
    /// Positions in [`Definitions::groups`]: of its own, and of the last process defined before it.
    pub group: usize,
    pub latest_process: Option<usize>,
}

pub struct Region {
    pub name: u32,
    pub symbol: u32,
    pub file: u32,
    pub role: u8,
    pub paradigm: u8,
}

pub struct MetricMember {
    pub name: u32,
    pub scale: f64,
}

#[derive(Default)]
pub struct Definitions {
    pub dialect: Dialect,
    pub clock: Clock,
    strings: HashMap<u32, Box<[u8]>>,
    pub attributes: HashMap<u32, Attribute>,
    pub nodes: HashMap<u32, Node>,
    shared_memory_nodes: HashSet<u32>,
    /// In the file's order. `rocpd convert` uses an id again for each process.
    pub groups: Vec<LocationGroup>,
    pub group_positions: HashMap<u32, usize>,
    latest_process: Option<usize>,
    pub locations: Vec<Location>,
    pub location_kinds: HashMap<u64, u8>,
    pub regions: HashMap<u32, Region>,
    pub context_regions: HashMap<u32, u32>,
    pub parameter_names: HashMap<u32, u32>,
    pub metric_members: HashMap<u32, MetricMember>,
    /// The members of each class, and of each instance of one.
    pub metrics: HashMap<u32, Vec<u32>>,
    pub communicators: Communicators,
    /// By the kind of the property's record and the id of its owner.
    properties: HashMap<(u8, u64), Vec<(u32, Typed)>>,
}

impl Definitions {
    /// Later versions of the format add fields at the end of a record.
    pub fn add(&mut self, kind: u8, mut fields: Fields) -> Option<()> {
        match kind {
            definition::CLOCK => {
                let (ticks_per_second, start) = (fields.long()?, fields.long()?);
                self.clock = Clock { ticks_per_second, start, length: fields.long()? };
            }
            definition::STRING => {
                self.strings.insert(fields.id()?, fields.text()?.into());
            }
            definition::ATTRIBUTE => {
                let (id, name, _type) = (fields.id()?, fields.id()?, fields.byte()?);
                let description = fields.id().unwrap_or(UNDEFINED);
                self.attributes.insert(id, Attribute { name, description });
            }
            definition::NODE => {
                let (id, name, class) = (fields.id()?, fields.id()?, fields.id()?);
                self.nodes.insert(id, Node { name, class, parent: fields.id()? });
            }
            definition::NODE_DOMAIN => {
                let (node, domain) = (fields.id()?, fields.byte()?);
                self.shared_memory_nodes
                    .extend((domain == node_domain::SHARED_MEMORY).then_some(node));
            }
            definition::LOCATION_GROUP => self.add_group(fields)?,
            definition::LOCATION => self.add_location(fields)?,
            definition::REGION => self.add_region(fields)?,
            definition::CALLING_CONTEXT => {
                self.context_regions.insert(fields.id()?, fields.id()?);
            }
            definition::PARAMETER => {
                self.parameter_names.insert(fields.id()?, fields.id()?);
            }
            definition::METRIC_MEMBER => self.add_metric_member(fields)?,
            definition::METRIC_CLASS => {
                let (id, count) = (fields.id()?, fields.byte()?);
                self.metrics.insert(id, (0..count).map(|_| fields.id()).collect::<Option<_>>()?);
            }
            definition::METRIC_INSTANCE => {
                let (id, class) = (fields.id()?, fields.id()?);
                self.metrics.insert(id, self.metrics.get(&class)?.clone());
            }
            definition::NODE_PROPERTY
            | definition::LOCATION_GROUP_PROPERTY
            | definition::LOCATION_PROPERTY => {
                let (owner, name, string) = (fields.long()?, fields.id()?, fields.id()?);
                let value = fields.typed().unwrap_or(Typed::string(string));
                self.properties.entry((kind, owner)).or_default().push((name, value));
            }
            _ => self.communicators.add(kind, fields)?,
        }
        Some(())
    }

    fn add_group(&mut self, mut fields: Fields) -> Option<()> {
        let (id, name, kind, node) = (fields.id()?, fields.id()?, fields.byte()?, fields.id()?);
        let creator = fields.id().unwrap_or(UNDEFINED);
        self.group_positions.insert(id, self.groups.len());
        if kind == location_group::PROCESS {
            self.latest_process = Some(self.groups.len());
        }
        self.groups.push(LocationGroup { id, name, kind, node, creator });
        Some(())
    }

    fn add_location(&mut self, mut fields: Fields) -> Option<()> {
        let (id, name, kind) = (fields.long()?, fields.id()?, fields.byte()?);
        let (events, group_id) = (fields.long()?, fields.id()?);
        let group = *self.group_positions.entry(group_id).or_insert_with(|| {
            let (name, node, creator) = (UNDEFINED, UNDEFINED, UNDEFINED);
            let kind = location_group::UNKNOWN;
            self.groups.push(LocationGroup { id: group_id, name, kind, node, creator });
            self.groups.len() - 1
        });
        if self.location_kinds.insert(id, kind).is_none() {
            let latest_process = self.latest_process;
            self.locations.push(Location { id, name, kind, events, group, latest_process });
        }
        Some(())
    }

    fn add_region(&mut self, mut fields: Fields) -> Option<()> {
        let (id, name, _description) = (fields.id()?, fields.id()?, fields.id()?);
        let (_old_type, file, _lines) =
            (fields.byte()?, fields.id()?, (fields.id()?, fields.id()?));
        let (symbol, role, paradigm) = match fields.is_empty() {
            true => (name, 0, 0),
            false => (fields.id()?, fields.byte()?, fields.byte()?),
        };
        self.regions.insert(id, Region { name, symbol, file, role, paradigm });
        Some(())
    }

    fn add_metric_member(&mut self, mut fields: Fields) -> Option<()> {
        let (id, name, _description) = (fields.id()?, fields.id()?, fields.id()?);
        let _source_mode_and_type = fields.take(3)?;
        let base: f64 = if fields.byte()? == metric::BINARY { 2.0 } else { 10.0 };
        let scale = base.powi((fields.long()? as i64).try_into().ok()?);
        self.metric_members.insert(id, MetricMember { name, scale });
        Some(())
    }

    pub fn settle_dialect(&mut self, anchor: &Anchor) {
        let is_category = |attribute: &Attribute| {
            self.bytes(attribute.name) == CATEGORY.as_bytes()
                && self.bytes(attribute.description) == CATEGORY_DESCRIPTION.as_bytes()
        };
        if anchor.is_ours {
            self.dialect = Dialect::Longpole;
        } else if self.attributes.values().any(is_category) {
            self.dialect = Dialect::Rocprofv3;
        }
    }

    pub fn clock_is_relative(&self) -> bool {
        self.dialect != Dialect::Rocprofv3 && self.clock.to_ns(self.clock.start) == 0
    }

    pub fn string(&self, id: u32) -> Option<&[u8]> {
        self.strings.get(&id).map(|bytes| &**bytes)
    }

    /// Empty if it is not defined.
    pub fn bytes(&self, string: u32) -> &[u8] {
        self.string(string).unwrap_or_default()
    }

    pub fn text(&self, string: u32) -> String {
        text::from_bytes(self.bytes(string))
    }

    /// The name of the machine that a node of the system tree is, or is part of.
    pub fn host(&self, node: u32) -> String {
        const DEEPEST: usize = 32;
        let find = |id: u32| Some((id, self.nodes.get(&id)?));
        let Some(own) = find(node) else { return String::new() };
        if self.dialect == Dialect::Rocprofv3 {
            // It names the node after the program, and gives the host as the class.
            return Some(self.text(own.1.class))
                .filter(|host| host != HOST_CLASS)
                .unwrap_or_default();
        }
        let is_host = |(id, node): &(u32, &Node)| {
            self.shared_memory_nodes.contains(id) || self.bytes(node.class) == HOST_CLASS.as_bytes()
        };
        let outwards = std::iter::successors(Some(own), |(_, node)| find(node.parent));
        self.text(outwards.take(DEEPEST).find(is_host).unwrap_or(own).1.name)
    }

    pub fn properties(&self, kind: u8, owner: u64) -> Properties<'_> {
        let list = self.properties.get(&(kind, owner)).map_or(&[][..], Vec::as_slice);
        Properties { definitions: self, list }
    }
}

pub struct Properties<'a> {
    definitions: &'a Definitions,
    list: &'a [(u32, Typed)],
}

impl Properties<'_> {
    fn get(&self, name: &str) -> Option<Typed> {
        let is_it = |(id, _): &&(u32, Typed)| self.definitions.bytes(*id) == name.as_bytes();
        self.list.iter().find(is_it).map(|(_, value)| *value)
    }

    pub fn number<T: TryFrom<u64>>(&self, name: &str) -> Option<T> {
        self.get(name)?.bits.try_into().ok()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.definitions.text(self.get(name)?.as_string()?))
    }
}
