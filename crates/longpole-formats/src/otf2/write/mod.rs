//! Writes what rocprofv3 would. Its own reader fails on most events other than Enter and Leave, so
//! plain marks and gauges are left out.

mod attributes;
mod definitions;
mod enters;
mod locations;
mod memory;
mod site;
mod spread;
mod system;
mod terms;

use std::fs;

use foldhash::HashMap;

use super::anchor::Anchor;
use super::chunks::SMALLEST_CHUNK;
use crate::blocks::Blocks;
use crate::{Error, Export, Output};
use definitions::Definitions;
use enters::Enters;
use locations::Locations;
use memory::Gauges;
use system::System;
use terms::{Term, Terms};

/// Readers hold a chunk for every location.
const EVENT_CHUNK_BYTES: u64 = SMALLEST_CHUNK;
/// For all files together.
const BUFFERED_BYTES: usize = 16 << 20;

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    let folder = output.path("_results");
    fs::create_dir_all(&folder)?;
    let mut definitions = Definitions::new(export.trace, output.path("_results.def"));
    let (mut terms, mut blocks) = (Terms::new(&mut definitions), Blocks::<Enters>::default());
    let mut system = System::new(export, folder, &mut definitions);
    let mut gauges = Gauges::new(export, &system, &mut definitions);
    let mut threads = HashMap::<_, Vec<_>>::default();
    for (id, lane) in export.trace.catalog.lanes.iter().filter(|(_, lane)| !lane.kind.on_gpu()) {
        let tid = if lane.number == 0 { export.pid(lane.process).into() } else { lane.number };
        threads.entry(lane.process).or_default().push((id, tid));
    }
    for (process, batches) in export.batches_by_process() {
        gauges.choose_host(&export.trace.catalog.processes[process].host);
        let mut locations = Locations::default();
        export.visit_in_waves(&batches, |wave| {
            let blocks = blocks.fill(wave.len(), |block, enters| {
                enters.gather(wave, block, |site| locations.position(site));
                enters.encode(export, wave, |term: Term| terms.find(term, &definitions));
            });
            for enters in &mut *blocks {
                enters.encode(export, wave, |term: Term| {
                    Some(terms.find_or_define(term, &mut definitions))
                });
            }
            locations.add(wave, blocks, &mut gauges);
            if locations.pending_bytes + definitions.pending_bytes() > BUFFERED_BYTES {
                locations.flush(&system.files)?;
                definitions.flush()?;
            }
            Ok(())
        })?;
        for (lane, tid) in threads.remove(&process).unwrap_or_default() {
            locations.add_thread(lane, tid);
        }
        let written = locations.finish(&mut system.files, &mut gauges)?;
        system.define_process(process, &written, &mut definitions)?;
        gauges.define_recorders(&written, &mut definitions);
    }
    let anchor = Anchor {
        event_chunk_bytes: EVENT_CHUNK_BYTES,
        definition_chunk_bytes: definitions.chunk_bytes,
        locations: system.finish(&mut definitions)?,
        definitions: definitions.finish()?,
        is_ours: true,
    };
    let (start_ns, end_ns) = export.trace.bounds().unwrap_or_default();
    let trace_id = (start_ns as u64 ^ (end_ns as u64).rotate_left(32)).max(1);
    Ok(fs::write(output.path("_results.otf2"), anchor.encode(trace_id).bytes())?)
}

fn ticks(time_ns: i64) -> u64 {
    time_ns.max(0) as u64
}
