//! A process's tables come before its records, but are known only after them. So the records are
//! spooled while the tables grow.

mod kinds;
mod measurements;
mod records;
mod spool;
mod symbols;
mod tables;
mod text;

use std::io::{self, BufWriter, Write};

use longpole_trace::{Domain, Id, ProcessId};

use super::{HOST_TRAP_KEY, ROOT_KEY, STOCHASTIC_KEY};
use crate::{Error, Export, Output, rocprofv3};
use measurements::Measurements;
use records::Records;
use spool::Spool;
use text::{Put, put};

/// These are in `buffer_records` even when they are empty.
const UPSTREAM_DOMAINS: [Domain; 10] = [
    Domain::Kernel,
    Domain::HipApi,
    Domain::HsaApi,
    Domain::Marker,
    Domain::RcclApi,
    Domain::MemoryCopy,
    Domain::MemoryAllocation,
    Domain::ScratchMemory,
    Domain::RocdecodeApi,
    Domain::RocjpegApi,
];

fn own_domains() -> impl Iterator<Item = Domain> {
    rocprofv3::span_domains().filter(|domain| !UPSTREAM_DOMAINS.contains(domain))
}

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    let mut out = BufWriter::with_capacity(1 << 16, output.create("_results.json")?);
    let (mut event_spool, mut spool) =
        (Spool::new(output.scratch()?), Spool::new(output.scratch()?));
    let all_measurements = measurements::gather(export, &mut event_spool)?;
    let bounds = export.trace.bounds();
    write!(out, r#"{{"{ROOT_KEY}":["#)?;
    for ((process, batches), mut measurements) in
        export.batches_by_process().into_iter().zip(all_measurements)
    {
        let mut records = Records::new(export);
        export.visit_in_waves(&batches, |wave| {
            Ok(records.add(wave, &mut measurements.symbols, &mut spool)?)
        })?;
        let element = Element { export, process, bounds, records, measurements };
        element.write(&spool, &event_spool, &mut out)?;
        spool.clear();
    }
    out.write_all(b"]}\n")?;
    Ok(out.flush()?)
}

/// One process.
struct Element<'a> {
    export: &'a Export<'a>,
    process: ProcessId,
    /// Of the whole trace.
    bounds: Option<(i64, i64)>,
    records: Records<'a>,
    measurements: Measurements,
}

impl Element<'_> {
    fn write(&self, spool: &Spool, event_spool: &Spool, out: &mut impl Write) -> io::Result<()> {
        let Self { export, process, records, measurements, .. } = self;
        let is_first = process.index() == 0;
        let mut text = Vec::new();
        put!(text, if is_first { "" } else { "," }, r#"{"metadata":"#);
        tables::metadata(export, *process, self.bounds, &mut text);
        put!(text, r#","agents":"#, tables::agents(export, *process));
        put!(text, r#","counters":"#, measurements.counter_table(export));
        put!(text, r#","strings":{"callback_records":"#, records.kinds.callback_table());
        put!(text, r#","buffer_records":"#, records.kinds.buffer_table(), r#","marker_api":"#);
        out.write_all(&text)?;
        spool.copy(&records.messages, out)?;

        text.clear();
        put!(text, r#","correlation_id":{"external":[]},"counters":{"dimension_ids":[]}"#);
        let [instructions, comments] = measurements.instruction_tables();
        put!(text, r#","pc_sample_instructions":"#, instructions);
        put!(text, r#","pc_sample_comments":"#, comments);
        put!(text, r#","att_filenames":[],"code_object_snapshot_filenames":[""]}"#);
        measurements.symbols.put_tables(&export.trace.catalog, &mut text);
        // The statistics cover every process, so a script that adds up the summaries is right.
        put!(text, r#","summary":"#);
        tables::summary(if is_first { export.statistics } else { &[] }, &mut text);
        put!(text, r#","callback_records":{"counter_collection":"#);
        out.write_all(&text)?;
        event_spool.copy(&measurements.dispatches, out)?;

        let spans = |domain| (rocprofv3::category(domain), spool, &records.lists[domain as usize]);
        let samples = [
            (HOST_TRAP_KEY.into(), event_spool, &measurements.host_trap),
            (STOCHASTIC_KEY.into(), event_spool, &measurements.stochastic),
        ];
        let own = own_domains().map(spans).filter(|(.., list)| !list.is_empty());
        let mut before = r#"},"buffer_records":{"#;
        for (key, spool, list) in UPSTREAM_DOMAINS.map(spans).into_iter().chain(samples).chain(own)
        {
            write!(out, r#"{before}"{key}":"#)?;
            spool.copy(list, out)?;
            before = ",";
        }
        out.write_all(b"}}")
    }
}
