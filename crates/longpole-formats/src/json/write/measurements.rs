//! Hardware counters and PC samples.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{AgentId, DispatchCounter, Id, NameId, PcSample, SamplingMethod};
use serde_json::{Value as Json, json};

use super::records::{Launch, agent_id};
use super::spool::{List, Spool};
use super::symbols::{Symbol, Symbols};
use super::text::{Handle, Put, Quoted, Sizes, put};
use crate::{Error, Export};

/// What closes a dispatch's list of counters, and the dispatch.
const DISPATCH_END: &str = r#"],"stream_id":{"handle":0}}"#;

/// Of one process.
#[derive(Default)]
pub struct Measurements {
    pub symbols: Symbols,
    pub dispatches: List,
    pub host_trap: List,
    pub stochastic: List,
    counters: BTreeSet<(Option<AgentId>, NameId)>,
    /// With no counter in it, and then the counters that it has so far.
    last_dispatch: Option<(DispatchCounter, Vec<NameId>)>,
    /// An instruction and its source line, with their index in the tables.
    instructions: HashMap<[Option<Arc<str>>; 2], usize>,
}

/// For each process. They are stored together, so this reads them once for all.
pub fn gather(export: &Export, spool: &mut Spool) -> Result<Vec<Measurements>, Error> {
    let processes = export.trace.catalog.processes.rows();
    let mut all: Vec<_> = processes.iter().map(|_| Measurements::default()).collect();
    export.trace.visit_events(|row: DispatchCounter| {
        all[row.process.index()].add_counter(export, row, spool).map_err(Error::Write)
    })?;
    export.visit_pc_samples(|sample| {
        all[sample.process.index()].add_sample(sample, spool).map_err(Error::Write)
    })?;
    Ok(all)
}

fn counter_id(name: NameId) -> u64 {
    u64::from(name.0) + 1
}

impl Measurements {
    fn add_counter(
        &mut self,
        export: &Export,
        row: DispatchCounter,
        spool: &mut Spool,
    ) -> io::Result<()> {
        let (name, value) = (row.name, row.value);
        self.counters.insert((row.agent, name));
        let dispatch = DispatchCounter { name: NameId::default(), value: 0.0, ..row };
        match &mut self.last_dispatch {
            // Two values of one counter in one dispatch would be taken for parts of a sum.
            Some((last, names)) if *last == dispatch && !names.contains(&name) => {
                names.push(name);
                let out = self.dispatches.last_item();
                out.truncate(out.len() - DISPATCH_END.len());
                out.push(b',');
            }
            _ => {
                self.begin_dispatch(export, &dispatch, spool)?;
                self.last_dispatch = Some((dispatch, vec![name]));
            }
        }
        let mut out = self.dispatches.last_item();
        put!(out, r#"{"counter_id":"#, Handle(counter_id(name)), r#","value":"#, value, "}");
        put!(out, DISPATCH_END);
        Ok(())
    }

    fn begin_dispatch(
        &mut self,
        export: &Export,
        row: &DispatchCounter,
        spool: &mut Spool,
    ) -> io::Result<()> {
        let DispatchCounter { kernel, registers, accum_registers, scalar_registers, .. } = *row;
        let symbol = Symbol { name: kernel, registers, accum_registers, scalar_registers };
        let segments = [row.shared_bytes, row.scratch_bytes];
        let wanted_id = row.kernel_id.unwrap_or(u64::from(kernel.0) + 1);
        // Only the product of the three sizes is kept.
        let flat = |size: Option<u64>| Sizes([size, size.and(Some(1)), size.and(Some(1))]);
        let launch = Launch {
            agent: agent_id(export, row.agent),
            queue: row.queue,
            kernel_id: self.symbols.id(wanted_id, symbol, segments),
            dispatch: row.dispatch,
            segments,
            workgroup: flat(row.workgroup_size),
            grid: flat(row.grid_size),
        };
        let mut out = spool.new_item(&mut self.dispatches)?;
        put!(out, r#"{"thread_id":"#, row.thread, r#","dispatch_data":{"size":168"#);
        put!(out, r#","correlation_id":{"internal":"#, row.correlation, r#","external":0}"#);
        put!(out, r#","start_timestamp":"#, row.start_ns, r#","end_timestamp":"#, row.end_ns);
        put!(out, r#","dispatch_info":"#, launch, r#"},"records":["#);
        Ok(())
    }

    fn add_sample(&mut self, sample: &PcSample, spool: &mut Spool) -> io::Result<()> {
        let next = self.instructions.len();
        let index = match [sample.instruction.clone(), sample.source.clone()] {
            [None, None] => -1,
            texts => *self.instructions.entry(texts).or_insert(next) as i64,
        };
        let is_stochastic = sample.method == SamplingMethod::Stochastic;
        let list = if is_stochastic { &mut self.stochastic } else { &mut self.host_trap };
        let mut out = spool.new_item(list)?;
        put!(out, r#"{"record":{"hw_id":null,"#);
        put!(out, r#""pc":{"code_object_id":null,"code_object_offset":null}"#);
        put!(out, r#","exec_mask":"#, sample.exec_mask, r#","timestamp":"#, sample.time_ns);
        put!(out, r#","dispatch_id":"#, sample.dispatch);
        put!(out, r#","corr_id":{"internal":"#, sample.correlation.unwrap_or(0));
        put!(out, r#","external":0},"wrkgrp_id":"#, Sizes([None; 3]), r#","wave_in_grp":null"#);
        if is_stochastic {
            put!(out, r#","flags":{"has_mem_cnt":0},"wave_issued":"#, sample.issued.map(u32::from));
            put!(out, r#","inst_type":"#, sample.instruction_type.as_deref().map(Quoted));
            put!(out, r#","wave_cnt":"#, sample.wave_count, r#","snapshot":{"stall_reason":"#);
            put!(out, sample.stall_reason.as_deref().map(Quoted), "}");
        }
        put!(out, r#"},"inst_index":"#, index, "}");
        Ok(())
    }

    pub fn counter_table(&self, export: &Export) -> Json {
        let entry = |&(agent, name): &(Option<AgentId>, NameId)| {
            json!({
                "agent_id": {"handle": agent_id(export, agent).0},
                "id": {"handle": counter_id(name)},
                "name": export.trace.catalog.names[name].name,
                "is_constant": null, "is_derived": null,
                "description": "", "block": "", "expression": "",
                "dimensions": [], "instances": [],
            })
        };
        self.counters.iter().map(entry).collect()
    }

    /// The instructions, and their comments.
    pub fn instruction_tables(&self) -> [Json; 2] {
        let mut entries: Vec<_> = self.instructions.iter().collect();
        entries.sort_by_key(|&(_, index)| index);
        [0, 1].map(|column| {
            entries.iter().map(|(texts, _)| texts[column].as_deref().unwrap_or("")).collect()
        })
    }
}
