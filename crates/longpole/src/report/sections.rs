//! The text report's parts on GPUs, memory, counters and PC samples.

use longpole_analysis::{PcProfile, Place, SampleCounts, Summary};
use longpole_formats::rocprofv3::scientific;
use longpole_trace::{AgentId, LaneKind, SamplingMethod, Trace};

use super::Holdings;
use crate::print::{Screen, Table, bytes, count, counted, duration, percent, short_names};

/// Of the allocations' origins, for each agent, unless all rows are wanted.
const ORIGINS: usize = 5;

pub struct Sections<'a> {
    pub trace: &'a Trace,
    pub summary: &'a Summary<'a>,
    pub most_rows: usize,
    pub screen: Screen,
}

pub fn time(ns: u64) -> String {
    duration(ns as f64)
}

fn number(value: f64) -> String {
    match value.abs() {
        ..1e12 if value.fract() == 0.0 && value >= 0.0 => count(value as u64),
        0.01..1e6 => format!("{value:.2}"),
        _ => scientific(value, 3),
    }
}

impl Sections<'_> {
    /// Shows the first rows, and says how many more there are.
    pub fn table<T>(
        &self,
        heading: &str,
        mut table: Table,
        rows: &[T],
        mut add: impl FnMut(&mut Table, &T),
    ) -> String {
        if rows.is_empty() {
            return String::new();
        }
        rows.iter().take(self.most_rows).for_each(|row| add(&mut table, row));
        self.screen.heading(heading) + &table.render(self.screen) + &self.left_out(rows.len())
    }

    pub fn left_out(&self, rows: usize) -> String {
        self.screen.left_out(rows, self.most_rows)
    }

    fn label(&self, agent: AgentId) -> String {
        let agents = &self.trace.catalog.agents;
        let has_hosts = agents.rows().iter().any(|other| other.host != agents[agent].host);
        let host = if has_hosts { format!("{}: ", agents[agent].host) } else { String::new() };
        host + &agents[agent].label()
    }

    fn label_and_model(&self, agent: AgentId) -> String {
        let model = self.trace.catalog.agents[agent].name.as_ref().filter(|name| !name.is_empty());
        self.label(agent) + &model.map(|name| format!(" ({name})")).unwrap_or_default()
    }

    pub fn gpus(&self) -> String {
        let gpus = &self.summary.gpus;
        let columns = if gpus.iter().any(|gpu| gpu.communication_ns > 0) { 9 } else { 6 };
        let titles = [
            "busy",
            "share",
            "idle",
            "compute",
            "copy",
            "compute+copy",
            "comm",
            "compute+comm",
            "copy+comm",
        ];
        let heading = "GPU time, from each one's first work to its last; a+b is while both ran";
        self.table(heading, Table::new(&titles[..columns], "GPU"), gpus, |table, gpu| {
            let times = [
                gpu.idle_ns,
                gpu.compute_ns,
                gpu.copy_ns,
                gpu.compute_and_copy_ns,
                gpu.communication_ns,
                gpu.compute_and_communication_ns,
                gpu.copy_and_communication_ns,
            ];
            table.add(
                [time(gpu.busy_ns), percent(gpu.busy_ns, gpu.span_ns)]
                    .into_iter()
                    .chain(times.map(time)),
                &self.label_and_model(gpu.agent),
            );
        })
    }

    pub fn streams(&self) -> String {
        let catalog = &self.trace.catalog;
        let table = Table::new(&["calls", "total", "busy", "mean"], "where");
        self.table("Kernels by stream", table, &self.summary.streams, |table, stream| {
            let (lane, kernels) = (&catalog.lanes[stream.lane], &stream.kernels);
            let mut place = lane.agent.map(|agent| self.label(agent)).unwrap_or_default();
            if lane.kind != LaneKind::Device {
                place += &format!(" {} {}", lane.kind.as_str(), lane.number);
            }
            let process = &catalog.processes[lane.process];
            if catalog.processes.rows().len() > 1 {
                place += &process
                    .rank
                    .map_or(format!(", pid {}", process.pid), |rank| format!(", rank {rank}"));
            }
            table.add(
                [
                    count(kernels.calls),
                    time(kernels.total_ns),
                    time(stream.busy_ns),
                    duration(kernels.mean_ns()),
                ],
                &place,
            );
        })
    }

    pub fn memory(&self) -> String {
        let memory = &self.summary.memory;
        let mut rows: Vec<_> = memory
            .by_agent
            .iter()
            .map(|(agent, usage)| (self.label_and_model(*agent), usage))
            .collect();
        if memory.by_agent.len() > memory.by_host.len() {
            let total = |host: &str| {
                if memory.by_host.len() > 1 {
                    format!("{host}: together")
                } else {
                    "together".into()
                }
            };
            rows.extend(memory.by_host.iter().map(|(host, usage)| (total(host), usage)));
        }
        let start_ns = self.trace.bounds().unwrap_or_default().0;
        let table = Table::new(&["peak", "never freed", "peak at"], "agent");
        let mut text = self.table(
            "Memory allocated through the GPU's API",
            table,
            &rows,
            |table, (name, usage)| {
                table.add(
                    [
                        bytes(usage.peak_bytes),
                        bytes(usage.live_bytes),
                        time((usage.peak_ns - start_ns).max(0) as u64),
                    ],
                    name,
                );
            },
        );
        let oddities = [
            (memory.unknown_frees, "of an address that was not seen allocated"),
            (memory.missing_frees, "missing, since the address was allocated again"),
        ];
        for (frees, what) in oddities.into_iter().filter(|&(frees, _)| frees > 0) {
            text += &self.screen.hanging("  ", &format!("{} {what}", counted(frees, "free")));
        }
        text
    }

    pub fn holdings(&self, holdings: &Holdings) -> Vec<String> {
        let fewer = Sections {
            most_rows: if self.most_rows == usize::MAX {
                usize::MAX
            } else {
                self.most_rows.min(ORIGINS)
            },
            ..*self
        };
        let agents = || self.summary.memory.by_agent.iter().take(self.most_rows);
        let at_peak =
            agents().map(|(agent, usage)| ("Live at the peak", *agent, &usage.live_at_peak));
        let never_freed =
            agents().map(|(agent, usage)| ("Never freed", *agent, &usage.never_freed));
        let tables = at_peak.chain(never_freed).map(|(title, agent, held)| {
            let heading = format!(
                "{title} on {}: {}",
                self.label(agent),
                counted(held.len() as u64, "allocation")
            );
            let (table, rows) =
                (Table::new(&["bytes", "count"], "allocated by"), holdings.by_origin(held));
            fewer.table(&heading, table, &rows, |table, (origin, size, number)| {
                table.add([bytes(*size), count(*number)], origin)
            })
        });
        tables.collect()
    }

    pub fn counters(&self) -> String {
        let table = Table::of_symbols(
            &["counter", "dispatches", "sum", "mean", "min", "max", "stddev"],
            "kernel",
        );
        self.table("Hardware counters", table, &self.summary.counters, |table, row| {
            let figures = [row.sum, row.mean(), row.min, row.max, row.stddev()].map(number);
            table.add(
                [row.counter.into(), count(row.dispatches)].into_iter().chain(figures),
                row.kernel,
            );
        })
    }

    pub fn pc_samples(&self, profile: &PcProfile) -> [String; 3] {
        const KERNEL_WIDTH: usize = 32;
        let kernels: Vec<_> =
            profile.by_kernel.iter().filter_map(|(place, _)| place.kernel).collect();
        let short = short_names(&kernels, KERNEL_WIDTH);
        let in_kernel = |place: &Place| {
            let index = kernels
                .iter()
                .position(|&kernel| Some(kernel) == place.kernel)
                .filter(|_| profile.by_kernel.len() > 1);
            index.map(|index| format!("  in {}", short[index])).unwrap_or_default()
        };
        let titles = &["samples", "share", "issued", "stalled most by"]
            [..if profile.method == SamplingMethod::Stochastic { 4 } else { 2 }];
        let part =
            |what: &str, table, rows: &[(Place, SampleCounts)], name: &dyn Fn(&Place) -> String| {
                let heading = format!(
                    "PC samples ({}): {}, by {what}",
                    profile.method.as_str().replace('_', " "),
                    count(profile.all.samples)
                );
                self.table(&heading, table, rows, |table, (place, counts)| {
                    let reasons = counts.stall_reasons();
                    let reason = reasons.first().map(|(reason, stalls)| {
                        format!("{reason} {}", percent(*stalls, counts.samples))
                    });
                    let figures = [
                        count(counts.samples),
                        percent(counts.samples, profile.all.samples),
                        percent(counts.issued, counts.samples),
                        reason.unwrap_or_default(),
                    ];
                    table.add(figures, &name(place));
                })
            };
        let has_lines = profile.by_line.iter().any(|(place, _)| place.source.is_some());
        let or_unknown = |text: Option<&str>| text.unwrap_or("(unknown)").to_string();
        [
            part("kernel", Table::of_symbols(titles, "kernel"), &profile.by_kernel, &|place| {
                place.kernel.unwrap_or("(unknown: its dispatch is in no kernel trace)").into()
            }),
            part(
                "source line",
                Table::new(titles, "line"),
                if has_lines { &profile.by_line } else { &[] },
                &|place| or_unknown(place.source.as_deref()) + &in_kernel(place),
            ),
            part(
                "instruction",
                Table::new(titles, "instruction"),
                &profile.by_instruction,
                &|place| {
                    let line = place
                        .source
                        .as_deref()
                        .and_then(|source| source.rsplit('/').next())
                        .map(|line| format!("  at {line}"));
                    or_unknown(place.instruction.as_deref())
                        + &line.unwrap_or_default()
                        + &in_kernel(place)
                },
            ),
        ]
    }
}
