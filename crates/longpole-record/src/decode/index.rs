//! The catalog, with ways to find its rows by what the runtime knows of them.
//!
//! None of the look-up tables is in a checkpoint: they follow from the catalog on disk.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_spool::waits::Call;
use longpole_trace::{
    Agent, AgentId, AgentKind, Catalog, Domain, Lane, LaneId, LaneKind, Name, NameId, ProcessId,
    text,
};

use super::calls::WATCHED;
use crate::functions::modules::Modules;

pub struct Index {
    pub catalog: Catalog,
    pub host: String,
    pub modules: Arc<Modules>,
    /// By domain, scope and raw text, joined.
    names: HashMap<Vec<u8>, NameId>,
    key: Vec<u8>,
    /// By function number. Names are made on first use, since most functions are never called.
    functions: Vec<Option<NameId>>,
    loop_probes: HashMap<u32, (NameId, Option<NameId>)>,
    libc_calls: [Option<NameId>; Call::ALL.len()],
    lanes: HashMap<LaneKey, LaneId>,
}

type LaneKey = (ProcessId, Option<AgentId>, bool, u64);

fn lane_key(lane: &Lane) -> LaneKey {
    (lane.process, lane.agent, lane.kind == LaneKind::Queue, lane.number)
}

fn make_key(key: &mut Vec<u8>, domain: Domain, scope: &[u8], raw: &[u8]) {
    key.clear();
    for part in [&[domain as u8], scope, &[0], raw] {
        key.extend_from_slice(part);
    }
}

impl Index {
    pub fn new(catalog: Catalog, host: String, modules: Arc<Modules>) -> Self {
        let key_of = |name: &Name| {
            let (mut key, raw) = (Vec::new(), name.raw.as_deref().unwrap_or(name.name.as_bytes()));
            make_key(
                &mut key,
                name.domain,
                name.scope.as_deref().unwrap_or_default().as_bytes(),
                raw,
            );
            key
        };
        let names = catalog.names.iter().map(|(id, name)| (key_of(name), id)).collect();
        let lanes = catalog.lanes.iter().map(|(id, lane)| (lane_key(lane), id)).collect();
        Self {
            catalog,
            host,
            modules,
            names,
            key: Vec::new(),
            functions: Vec::new(),
            loop_probes: HashMap::default(),
            libc_calls: [None; Call::ALL.len()],
            lanes,
        }
    }

    pub fn name(&mut self, domain: Domain, scope: &[u8], raw: &[u8]) -> NameId {
        make_key(&mut self.key, domain, scope, raw);
        if let Some(&id) = self.names.get(&self.key) {
            return id;
        }
        let name = match domain {
            Domain::Function | Domain::Kernel => Name::symbol(domain, raw),
            _ => Name::plain(domain, raw),
        };
        let id = self
            .catalog
            .names
            .push(Name { scope: (!scope.is_empty()).then(|| text::from_bytes(scope)), ..name });
        self.names.insert(self.key.clone(), id);
        id
    }

    pub fn libc_call(&mut self, call: Call) -> NameId {
        let known = self.libc_calls[call as usize];
        let id = known.unwrap_or_else(|| self.name(Domain::OsRuntime, b"", call.name()));
        *self.libc_calls[call as usize].insert(id)
    }

    /// `None` for a number that no plan gave out.
    #[inline]
    pub fn function(&mut self, number: u32) -> Option<NameId> {
        self.functions.get(number as usize).copied().flatten().or_else(|| self.new_function(number))
    }

    #[cold]
    fn new_function(&mut self, number: u32) -> Option<NameId> {
        let module = self.modules.holding(number)?;
        let function = module.function(number)?;
        let id = match function.wish {
            longpole_patch::Wish::Trace => {
                self.name(Domain::Function, module.path.as_bytes(), &module.raw_name_of(function))
            }
            _ => WATCHED,
        };
        self.functions.resize(self.functions.len().max(number as usize + 1), None);
        self.functions[number as usize] = Some(id);
        Some(id)
    }

    /// The function that a loop's probe is in, and the loop that begins there.
    #[inline(never)]
    pub fn loop_probe(&mut self, number: u32) -> Option<(NameId, Option<NameId>)> {
        self.loop_probes.get(&number).copied().or_else(|| {
            let module = self.modules.holding(number)?;
            let probe = module.function(number)?.probe?;
            let begun = probe.begins.and_then(|_| self.function(number));
            let names = (self.function(module.first_function + probe.owner)?, begun);
            Some(*self.loop_probes.entry(number).or_insert(names))
        })
    }

    /// The latest lane like this one, which is added if there is none.
    pub fn lane(&mut self, lane: Lane) -> LaneId {
        self.find_lane(&lane).unwrap_or_else(|| self.new_lane(lane))
    }

    pub fn find_lane(&self, lane: &Lane) -> Option<LaneId> {
        self.lanes.get(&lane_key(lane)).copied()
    }

    pub fn new_lane(&mut self, lane: Lane) -> LaneId {
        let key = lane_key(&lane);
        let id = self.catalog.lanes.push(lane);
        self.lanes.insert(key, id);
        id
    }

    pub fn cpu(&mut self) -> AgentId {
        self.agent(AgentKind::Cpu, 0, None, None)
    }

    /// A GPU is known by its UUID, since each process may number the GPUs in its own way. It keeps
    /// the number that it first had, if that is free.
    pub fn agent(
        &mut self,
        kind: AgentKind,
        index: u32,
        uuid: Option<String>,
        name: Option<String>,
    ) -> AgentId {
        let is_it = |agent: &Agent| {
            agent.kind == kind
                && if uuid.is_some() { agent.uuid == uuid } else { agent.index == index }
        };
        if let Some((id, _)) = self.catalog.agents.iter().find(|(_, agent)| is_it(agent)) {
            return id;
        }
        let id = self.new_agent(kind, index);
        let row = self.catalog.agents.edit(id);
        (row.name, row.uuid) = (name, uuid);
        id
    }

    /// It gets the first free number from `index` on.
    pub fn new_agent(&mut self, kind: AgentKind, index: u32) -> AgentId {
        let agents = &mut self.catalog.agents;
        let is_free = |&free: &u32| {
            agents.rows().iter().all(|agent| (agent.kind, agent.index) != (kind, free))
        };
        let index = (index..=u32::MAX).chain(0..index).find(is_free).unwrap_or(index);
        agents.push(Agent::new(&self.host, kind, index))
    }
}
