//! Makes one trace of several, or of some of a trace's processes. Spans are not touched: their ids
//! are mapped as they are loaded.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::store::Row;
use crate::{Agent, AgentId, Id, LaneId, Name, NameId, ProcessId, StackId, Trace};

/// The new id for each old one, or `None` for a row that was left out.
#[derive(Default)]
pub struct IdMap {
    pub processes: Vec<Option<ProcessId>>,
    pub agents: Vec<Option<AgentId>>,
    pub lanes: Vec<Option<LaneId>>,
    pub names: Vec<Option<NameId>>,
    pub stacks: Vec<Option<StackId>>,
}

/// What a trace that is being made has already.
#[derive(Default)]
struct Known<'a> {
    names: HashMap<&'a Name, NameId>,
    /// By host.
    agents: HashMap<&'a str, Vec<AgentId>>,
}

impl Trace {
    /// A GPU that several of them used becomes one agent.
    pub fn merge(mut traces: Vec<Self>) -> Self {
        if traces.len() == 1 {
            return traces.remove(0);
        }
        let (mut merged, mut known) = (Self::default(), Known::default());
        traces.iter().for_each(|trace| merged.absorb(trace, &mut known, |_| true));
        merged
    }

    /// The chosen processes, with the agents of their hosts.
    pub fn of_processes(&self, is_chosen: impl Fn(ProcessId) -> bool) -> Self {
        let mut part = Self { event_window: self.event_window.clone(), ..Self::default() };
        part.absorb(self, &mut Known::default(), is_chosen);
        part
    }

    fn absorb<'a>(
        &mut self,
        other: &'a Self,
        Known { names, agents }: &mut Known<'a>,
        is_chosen: impl Fn(ProcessId) -> bool,
    ) {
        self.is_instrumented |= other.is_instrumented;
        let (from, mut map) = (&other.catalog, IdMap::default());
        let (mut chosen_hosts, mut other_hosts) = (HashSet::default(), HashSet::default());
        for (id, process) in from.processes.iter() {
            if is_chosen(id) { &mut chosen_hosts } else { &mut other_hosts }.insert(&process.host);
            map.processes.push(is_chosen(id).then(|| self.catalog.processes.push(process.clone())));
        }
        for (timing, id) in other.timings.iter().zip(&map.processes) {
            id.iter().for_each(|&id| self.timing(id).clone_from(timing));
        }
        for agent in from.agents.rows() {
            let is_wanted =
                chosen_hosts.contains(&agent.host) || !other_hosts.contains(&agent.host);
            let of_host = agents.entry(&agent.host).or_default();
            map.agents.push(is_wanted.then(|| self.place_agent(agent, of_host)));
        }
        for name in from.names.rows() {
            let id = names.entry(name).or_insert_with(|| self.catalog.names.push(name.clone()));
            map.names.push(Some(*id));
        }
        for mut lane in from.lanes.rows().iter().cloned() {
            let id = lane.map_ids(&map).map(|()| self.catalog.lanes.push(lane));
            map.lanes.push(id);
        }
        let first_stack = self.catalog.stacks.rows().len();
        let stacks =
            from.stacks.iter().map(|(id, _)| StackId::from_index(first_stack + id.index()));
        map.stacks = stacks.map(Some).collect();
        for mut stack in from.stacks.rows().iter().cloned() {
            // No stack and no name is left out, so this cannot fail.
            let _ = stack.map_ids(&map);
            self.catalog.stacks.push(stack);
        }

        let map = Arc::new(map);
        for mut batch in other.batches.iter().filter(|batch| is_chosen(batch.process)).cloned() {
            batch.process = map.processes[batch.process.index()].unwrap_or_default();
            batch.maps.push(map.clone());
            self.batches.push(batch);
        }
        for (tables, mut maps) in other.tables.iter().cloned() {
            maps.push(map.clone());
            self.tables.push((tables, maps));
        }
        self.health.absorb(other.health.clone());
    }

    fn place_agent(&mut self, new: &Agent, of_host: &mut Vec<AgentId>) -> AgentId {
        let agents = &mut self.catalog.agents;
        let peers =
            || of_host.iter().map(|&id| (id, &agents[id])).filter(|(_, old)| old.kind == new.kind);
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        // Processes that see different GPUs number them differently.
        let is_same = |old: &Agent| match (&old.uuid, &new.uuid, old.node, new.node) {
            (Some(old), Some(new), ..) => old == new,
            (.., Some(old_node), Some(node)) => old_node == node && agree(&old.name, &new.name),
            _ => old.index == new.index && agree(&old.name, &new.name),
        };
        if let Some((id, _)) = peers().find(|(_, old)| is_same(old)) {
            return id;
        }
        let index = match peers().any(|(_, old)| old.index == new.index) {
            true => (0..).find(|&index| peers().all(|(_, old)| old.index != index)).unwrap_or(0),
            false => new.index,
        };
        let id = agents.push(Agent { index, ..new.clone() });
        of_host.push(id);
        id
    }
}
