//! Writes what rocprofv3 would. Its own reader fails on most events other than Enter and Leave, so
//! plain marks and gauges are left out.

mod attributes;
mod definitions;
mod locations;
mod memory;
mod system;

use std::fs;

use foldhash::HashMap;
use longpole_trace::Domain;

use super::anchor::Anchor;
use super::chunks::SMALLEST_CHUNK;
use crate::{Error, Export, Output, rocprofv3};
use attributes::Attributes;
use definitions::Definitions;
use locations::Locations;
use memory::Gauges;
use system::System;

/// Readers hold a chunk for every location.
const EVENT_CHUNK_BYTES: u64 = SMALLEST_CHUNK;
/// For all files together.
const BUFFERED_BYTES: usize = 16 << 20;

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    let folder = output.path("_results");
    fs::create_dir_all(&folder)?;
    let mut definitions = Definitions::new(export.trace, output.path("_results.def"));
    let mut attributes = Attributes::new(export, &mut definitions);
    let mut system = System::new(export, &folder, &mut definitions);
    let mut gauges = Gauges::new(export, &system, &mut definitions);
    let mut threads = HashMap::<_, Vec<_>>::default();
    for (id, lane) in export.trace.catalog.lanes.iter().filter(|(_, lane)| !lane.kind.on_gpu()) {
        let tid = if lane.number == 0 { export.pid(lane.process).into() } else { lane.number };
        threads.entry(lane.process).or_default().push((id, tid));
    }
    for (process, batches) in export.batches_by_process() {
        gauges.choose_host(&export.trace.catalog.processes[process].host);
        let mut locations = Locations::new(&mut system, &mut gauges);
        export.visit(&batches, |record| {
            let is_mark = record.name.domain == Domain::Marker
                && rocprofv3::kind(record.name, record.span) == "MARKER_CORE_API";
            if !is_mark {
                let region = definitions.region(record.span.name);
                locations.add(record, region, attributes.encode(record, &mut definitions));
            }
            if locations.pending_bytes() + definitions.pending_bytes() > BUFFERED_BYTES {
                locations.flush()?;
                definitions.flush()?;
            }
            Ok(())
        })?;
        for (lane, tid) in threads.remove(&process).unwrap_or_default() {
            locations.add_thread(lane, tid);
        }
        let written = locations.finish()?;
        system.define_process(process, &written, &mut definitions)?;
        gauges.define_recorders(&mut definitions);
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
