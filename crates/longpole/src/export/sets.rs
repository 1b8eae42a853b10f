//! Which processes get a set of files, and the file of settings that may go with each.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use longpole_trace::{DispatchCounter, Error, Id, PcSample, ProcessId, Trace};
use serde_json::{Map, Value, json};

use super::path_keys::words;
use crate::print;

/// About what one of rocprofv3's records takes, so that its thresholds keep their meaning.
const RECORD_BYTES: u64 = 128;

/// The processes that share each prefix.
type Groups = BTreeMap<PathBuf, Vec<ProcessId>>;

#[derive(Default)]
pub struct Sets {
    /// A set with less data is not written.
    pub least_bytes: u64,
    /// Processes that have no records are in no set, as in rocprofv3.
    pub skips_empty: bool,
    /// For `NAME_config.json`.
    pub config: Option<Map<String, Value>>,
}

impl Sets {
    pub(super) fn drop_small(&self, trace: &Trace, groups: &mut Groups) -> Result<()> {
        let least_bytes = self.least_bytes.max(self.skips_empty.into());
        if least_bytes == 0 {
            return Ok(());
        }
        let mut records = vec![0; trace.catalog.processes.rows().len()];
        trace
            .batches()
            .iter()
            .for_each(|batch| records[batch.process.index()] += batch.rows as u64);
        if self.least_bytes > 0 {
            let mut count = |process: ProcessId| {
                records[process.index()] += 1;
                Ok::<_, Error>(())
            };
            trace.visit_events(|counter: DispatchCounter| count(counter.process))?;
            trace.visit_events(|sample: PcSample| count(sample.process))?;
        }
        groups.retain(|prefix, members| {
            let bytes = members.iter().map(|id| records[id.index()] * RECORD_BYTES).sum::<u64>();
            if bytes == 0 {
                print::warn("nothing was recorded, so no trace is written");
            } else if bytes < least_bytes {
                print::note(&format!(
                    "{}_* is not written: {} is under --minimum-output-data",
                    prefix.display(),
                    print::bytes(bytes)
                ));
            }
            bytes >= least_bytes
        });
        Ok(())
    }

    pub(super) fn write_configs(&self, trace: &Trace, groups: &Groups, quiet: bool) -> Result<()> {
        let Some(config) = &self.config else { return Ok(()) };
        for (prefix, members) in groups {
            let element = |&id: &ProcessId| {
                let process = &trace.catalog.processes[id];
                json!({"metadata": {
                    "pid": process.pid, "init_time": process.start_ns, "fini_time": process.end_ns,
                    "config": config, "command": words(&process.command),
                }})
            };
            let elements: Vec<_> = members.iter().map(element).collect();
            let mut path = prefix.clone();
            path.as_mut_os_string().push("_config.json");
            let text = format!("{:#}\n", json!({"rocprofiler-sdk-tool": elements}));
            (path.parent().map_or(Ok(()), fs::create_dir_all))
                .and_then(|()| fs::write(&path, text))
                .with_context(|| format!("cannot write {}", path.display()))?;
            if !quiet {
                print::note_written(&path);
            }
        }
        Ok(())
    }
}
