//! The report for programs. Its keys are a contract: add to them, and change none.

use anyhow::Result;
use clap::ValueEnum;
use longpole_analysis::{Change, GpuTime, MemoryUse, Place, SampleCounts, StreamTime, Summary};
use longpole_trace::{AgentId, Domain, DomainSummary, SamplingMethod, Statistics, Trace};
use serde_json::{Value, json};

use super::{Holdings, sampled};
use crate::inputs::SourceNote;
use crate::print;

const SHORT_NAME_WIDTH: usize = 64;

pub struct Report<'a> {
    pub trace: &'a Trace,
    pub summary: &'a Summary<'a>,
    pub holdings: &'a Holdings<'a>,
}

/// The lists of the JSON report that make a flat table.
#[derive(Clone, Copy, ValueEnum)]
pub enum CsvTable {
    Domains,
    Gpus,
    Streams,
    Memory,
    LiveAtPeak,
    NeverFreed,
    Counters,
    PcSamples,
    SampledFunctions,
}

impl Report<'_> {
    pub fn json(&self, sources: &[SourceNote]) -> Result<Value> {
        let (trace, memory) = (self.trace, &self.summary.memory);
        let processes = trace.catalog.processes.rows().iter().zip(trace.catalog.thread_counts()).map(|(process, threads)| {
            json!({
                "pid": process.pid, "rank": process.rank, "host": process.host, "command": process.command,
                "threads": threads, "cut_short": process.cut_short, "parent_pid": process.parent_pid,
                "exit_code": process.exit_code, "signal": process.signal,
            })
        });
        let by_host = memory.by_host.iter().map(|(host, usage)| {
            json!({
                "host": host, "peak_bytes": usage.peak_bytes, "live_bytes": usage.live_bytes, "peak_ns": usage.peak_ns,
                "live_at_peak": self.allocations(&usage.live_at_peak),
            })
        });
        let pc_samples = self.summary.pc_profiles.iter().map(|profile| {
            let rows = |rows: &[(Place, SampleCounts)], keys| {
                let rows = rows.iter().map(|(place, counts)| {
                    joined(place_keys(place, keys), samples(profile.method, counts))
                });
                Value::from_iter(rows)
            };
            let tables = json!({
                "kernels": rows(&profile.by_kernel, 1), "lines": rows(&profile.by_line, 2),
                "instructions": rows(&profile.by_instruction, 3),
            });
            joined(
                joined(json!({"method": profile.method}), samples(profile.method, &profile.all)),
                tables,
            )
        });
        Ok(json!({
            "elapsed_ns": trace.elapsed_ns(),
            "start_ns": trace.bounds().map(|(start_ns, _)| start_ns),
            "processes": Value::from_iter(processes),
            "domains": Value::from_iter(self.summary.domains.iter().map(domain)),
            "muted_functions": super::patched::muted(trace)?,
            "gpus": self.gpus(),
            "streams": self.streams(),
            "memory": self.memory(),
            "memory_by_host": Value::from_iter(by_host),
            "frees": {"null": memory.null_frees, "unknown": memory.unknown_frees, "missing": memory.missing_frees},
            "counters": self.counters(),
            "pc_samples": Value::from_iter(pc_samples),
            "sampled_functions": sampled::json(&self.summary.sampled),
            "modules": super::patched::modules(trace)?,
            "clocks": trace.clocks,
            "sources": sources,
            "health": trace.health,
        }))
    }

    pub fn print_csv(&self, table: CsvTable) -> Result<()> {
        let held = |list: fn(&MemoryUse) -> &[Change]| {
            self.summary
                .memory
                .by_agent
                .iter()
                .flat_map(|(_, usage)| self.allocations(list(usage)))
                .collect()
        };
        const ALLOCATION: &str = "host agent pid address bytes time_ns call marker";
        let (columns, rows): (_, Vec<Value>) = match table {
            CsvTable::Domains => {
                let rows = self.summary.domains.iter().flat_map(|summary| {
                    summary.rows.iter().map(|(name, row)| {
                        joined(json!({"domain": summary.domain, "name": name}), statistics(row))
                    })
                });
                (
                    "domain name calls total_ns self_ns min_ns max_ns mean_ns stddev_ns",
                    rows.collect(),
                )
            }
            CsvTable::Gpus => (
                "host agent name span_ns busy_ns idle_ns compute_ns copy_ns communication_ns compute_and_copy_ns \
                 compute_and_communication_ns copy_and_communication_ns exposed_copy_ns exposed_communication_ns",
                self.gpus(),
            ),
            CsvTable::Streams => (
                "host agent pid kind id calls total_ns busy_ns min_ns max_ns mean_ns stddev_ns",
                self.streams(),
            ),
            CsvTable::Memory => ("host agent kind peak_bytes live_bytes peak_ns", self.memory()),
            CsvTable::LiveAtPeak => (ALLOCATION, held(|usage| &usage.live_at_peak)),
            CsvTable::NeverFreed => (ALLOCATION, held(|usage| &usage.never_freed)),
            CsvTable::Counters => {
                ("kernel counter dispatches sum min max mean stddev", self.counters())
            }
            CsvTable::SampledFunctions => (sampled::COLUMNS, sampled::rows(&self.summary.sampled)),
            CsvTable::PcSamples => {
                let rows = self.summary.pc_profiles.iter().flat_map(|profile| {
                    profile.by_instruction.iter().map(|(place, counts)| {
                        joined(
                            joined(json!({"method": profile.method}), place_keys(place, 3)),
                            samples(profile.method, counts),
                        )
                    })
                });
                (
                    "method kernel source instruction samples issued stalled stall_reasons",
                    rows.collect(),
                )
            }
        };
        let columns: Vec<_> = columns.split_whitespace().collect();
        let cells =
            |row: &Value| Vec::from_iter(columns.iter().map(|it| print::csv_cell(&row[it])));
        print::csv(&columns, rows.iter().map(cells))
    }

    fn agent(&self, agent: AgentId) -> Value {
        let agent = &self.trace.catalog.agents[agent];
        json!({"host": agent.host, "agent": agent.label()})
    }

    fn gpus(&self) -> Vec<Value> {
        let row = |gpu: &GpuTime| {
            let times = json!({
                "name": self.trace.catalog.agents[gpu.agent].name,
                "span_ns": gpu.span_ns, "busy_ns": gpu.busy_ns, "idle_ns": gpu.idle_ns,
                "compute_ns": gpu.compute_ns, "copy_ns": gpu.copy_ns, "communication_ns": gpu.communication_ns,
                "compute_and_copy_ns": gpu.compute_and_copy_ns,
                "compute_and_communication_ns": gpu.compute_and_communication_ns,
                "copy_and_communication_ns": gpu.copy_and_communication_ns,
                "exposed_copy_ns": gpu.copy_ns - gpu.compute_and_copy_ns,
                "exposed_communication_ns": gpu.communication_ns - gpu.compute_and_communication_ns,
            });
            joined(self.agent(gpu.agent), times)
        };
        self.summary.gpus.iter().map(row).collect()
    }

    fn streams(&self) -> Vec<Value> {
        let catalog = &self.trace.catalog;
        let row = |stream: &StreamTime| {
            let lane = &catalog.lanes[stream.lane];
            let id = Some(lane.number).filter(|_| lane.kind != longpole_trace::LaneKind::Device);
            let place = json!({"pid": catalog.processes[lane.process].pid, "kind": lane.kind, "id": id, "busy_ns": stream.busy_ns});
            Some(joined(joined(self.agent(lane.agent?), place), statistics(&stream.kernels)))
        };
        self.summary.streams.iter().filter_map(row).collect()
    }

    fn memory(&self) -> Vec<Value> {
        let rows = self.summary.memory.by_agent.iter().map(|&(agent, ref usage)| {
            let figures = json!({
                "kind": self.trace.catalog.agents[agent].kind,
                "peak_bytes": usage.peak_bytes, "live_bytes": usage.live_bytes, "peak_ns": usage.peak_ns,
                "live_at_peak": self.allocations(&usage.live_at_peak),
                "never_freed": self.allocations(&usage.never_freed),
            });
            joined(self.agent(agent), figures)
        });
        rows.collect()
    }

    fn allocations(&self, held: &[Change]) -> Vec<Value> {
        let row = |allocation: &Change| {
            let (call, marker) = self.holdings.call_and_marker(allocation);
            let fields = json!({
                "pid": self.trace.catalog.processes[allocation.process].pid,
                "address": format!("{:#018x}", allocation.address),
                "bytes": allocation.bytes, "time_ns": allocation.time_ns, "call": call, "marker": marker,
            });
            Some(joined(self.agent(allocation.agent?), fields))
        };
        held.iter().filter_map(row).collect()
    }

    fn counters(&self) -> Vec<Value> {
        let rows = self.summary.counters.iter().map(|row| {
            json!({
                "kernel": row.kernel, "counter": row.counter, "dispatches": row.dispatches, "sum": row.sum,
                "min": row.min, "max": row.max, "mean": row.mean(), "stddev": row.stddev(),
            })
        });
        rows.collect()
    }
}

/// The members of two objects.
fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

fn statistics(row: &Statistics) -> Value {
    json!({
        "calls": row.calls, "total_ns": row.total_ns, "self_ns": row.self_ns, "min_ns": row.min_ns,
        "max_ns": row.max_ns, "mean_ns": row.mean_ns(), "stddev_ns": row.stddev_ns(),
    })
}

fn domain(summary: &DomainSummary) -> Value {
    let mut rows: Vec<_> = summary
        .rows
        .iter()
        .map(|(name, row)| joined(json!({"name": name}), statistics(row)))
        .collect();
    if summary.domain == Domain::Kernel {
        let names: Vec<_> = summary.rows.iter().map(|(name, _)| *name).collect();
        for (row, short) in rows.iter_mut().zip(print::short_names(&names, SHORT_NAME_WIDTH)) {
            row["short_name"] = short.into();
        }
    }
    json!({
        "domain": summary.domain, "calls": summary.all.calls, "total_ns": summary.all.total_ns,
        "busy_ns": summary.busy_ns, "rows": rows,
    })
}

/// The first `count` of the three.
fn place_keys(place: &Place, count: usize) -> Value {
    let keys = [
        ("kernel", place.kernel),
        ("source", place.source.as_deref()),
        ("instruction", place.instruction.as_deref()),
    ];
    keys.into_iter().take(count).collect()
}

fn samples(method: SamplingMethod, counts: &SampleCounts) -> Value {
    let known =
        |value: Value| if method == SamplingMethod::Stochastic { value } else { Value::Null };
    json!({
        "samples": counts.samples, "issued": known(counts.issued.into()), "stalled": known(counts.stalled().into()),
        "stall_reasons": known(counts.stall_reasons().into_iter().collect()),
    })
}
