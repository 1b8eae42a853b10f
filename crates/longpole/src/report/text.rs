//! The report as text, in full and as the summary after `trace`.

use std::cmp::Reverse;

use longpole_analysis::Summary;
use longpole_trace::{Domain, DomainSummary, Process, Statistics, Trace};

use super::Holdings;
use super::sections::Sections;
use crate::inputs::SourceNote;
use crate::print::{self, Screen, Table, count, counted, duration};

const FIGURES: [&str; 7] = ["calls", "total", "self", "mean", "min", "max", "stddev"];

/// With no `holdings`, it has the domains' tables alone.
pub fn full_report(
    trace: &Trace,
    summary: &Summary,
    holdings: Option<&Holdings>,
    sources: &[SourceNote],
    most_rows: usize,
    screen: Screen,
) -> String {
    let parts = Sections { trace, summary, most_rows, screen };
    let mut sections = vec![screen.heading(&headline(trace)) + &processes(&parts)];
    sections.push(super::clocks(trace, most_rows, screen));
    sections.extend(summary.domains.iter().map(|domain| {
        let table =
            statistics(domain, domain.rows.iter().take(most_rows), FIGURES.len(), "", screen);
        table + &parts.left_out(domain.rows.len())
    }));
    if let Some(holdings) = holdings {
        sections.extend([parts.sampled_on_cpu(true), parts.sampled_off_cpu()]);
        sections.extend([parts.gpus(), parts.streams(), parts.memory()]);
        sections.extend(parts.holdings(holdings));
        sections.push(parts.counters());
        sections.extend(summary.pc_profiles.iter().flat_map(|profile| parts.pc_samples(profile)));
    }
    let remarks =
        sources.iter().filter_map(SourceNote::remark).map(|remark| screen.hanging("", &remark));
    let is_recording =
        sources.iter().all(|source| source.format == longpole_formats::Format::Recording.name());
    sections.push(remarks.collect::<String>() + &footnotes(trace, summary, is_recording, screen));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// Sorted by self time, since the top totals would be `main` and its wrappers.
pub fn short_summary(trace: &Trace, summary: &Summary, screen: Screen) -> String {
    const ROWS: usize = 5;
    const AGENTS: usize = 20;
    let mut sections = vec![screen.heading(&format!("longpole: {}", headline(trace)))];
    let timed = summary.domains.iter().filter(|domain| domain.domain != Domain::MemoryAllocation);
    sections.extend(timed.map(|domain| {
        let mut rows: Vec<_> = domain.rows.iter().collect();
        rows.sort_by_key(|(_, statistics)| Reverse(statistics.self_ns));
        let remark = if rows.len() > ROWS {
            format!("; top {ROWS} of {} by self time", count(rows.len() as u64))
        } else {
            String::new()
        };
        statistics(domain, rows.into_iter().take(ROWS), 4, &remark, screen)
    }));
    if summary.domains.iter().all(|domain| domain.domain != Domain::Function) {
        sections.push(Sections { trace, summary, most_rows: ROWS, screen }.sampled_on_cpu(false));
    }
    let parts = Sections { trace, summary, most_rows: AGENTS, screen };
    sections.extend([parts.gpus(), parts.memory(), footnotes(trace, summary, true, screen)]);
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn headline(trace: &Trace) -> String {
    let threads: usize = trace.catalog.thread_counts().iter().sum();
    let processes = counted(trace.catalog.processes.rows().len() as u64, "process");
    format!(
        "{} elapsed, {processes}, {}",
        duration(trace.elapsed_ns() as f64),
        counted(threads as u64, "thread")
    )
}

fn ending(process: &Process) -> String {
    match (process.signal, process.exit_code) {
        (Some(signal), _) => format!("signal {signal}"),
        _ if process.cut_short => "cut short".into(),
        (_, Some(code)) => format!("exit {code}"),
        // An imported file does not say how a process ended.
        _ if process.last_event_ns.is_some() || process.end_ns.is_none() => String::new(),
        _ => "exit".into(),
    }
}

fn processes(parts: &Sections) -> String {
    let Sections { trace, most_rows, screen, .. } = *parts;
    let all = trace.catalog.processes.rows();
    let has_ranks = all.iter().any(|process| process.rank.is_some());
    let has_hosts = all.iter().any(|process| process.host != all[0].host);
    let shown = [true, has_ranks, has_hosts, true, true, true];
    let titles: Vec<_> = ["pid", "rank", "host", "threads", "time", "end"]
        .into_iter()
        .zip(shown)
        .filter_map(|(title, shown)| shown.then_some(title))
        .collect();
    let mut table = Table::new(&titles, "command");
    for (process, threads) in all.iter().zip(trace.catalog.thread_counts()).take(most_rows) {
        let cells = [
            if process.pid == 0 { "?".into() } else { process.pid.to_string() },
            process.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            process.host.clone(),
            count(threads as u64),
            process
                .end_ns
                .or(process.last_event_ns)
                .map(|end_ns| duration(end_ns as f64 - process.start_ns as f64))
                .unwrap_or_default(),
            ending(process),
        ];
        table.add(
            cells.into_iter().zip(shown).filter_map(|(cell, shown)| shown.then_some(cell)),
            &process.command,
        );
    }
    table.render(screen) + &parts.left_out(all.len())
}

fn statistics<'a>(
    domain: &DomainSummary,
    rows: impl Iterator<Item = &'a (&'a str, Statistics)>,
    figures: usize,
    remark: &str,
    screen: Screen,
) -> String {
    let mut table = Table::of_symbols(&FIGURES[..figures], "name");
    for (name, row) in rows {
        let times = [
            row.total_ns as f64,
            row.self_ns as f64,
            row.mean_ns(),
            row.min_ns as f64,
            row.max_ns as f64,
            row.stddev_ns(),
        ];
        table.add([count(row.calls)].into_iter().chain(times.map(duration)), name);
    }
    let (calls, busy) = (counted(domain.all.calls, "call"), duration(domain.busy_ns as f64));
    screen.heading(&format!("{}: {calls}, busy for {busy}{remark}", domain.domain.as_str()))
        + &table.render(screen)
}

fn footnotes(trace: &Trace, summary: &Summary, is_recording: bool, screen: Screen) -> String {
    let mut problems = problems(trace);
    let mut text = String::new();
    let modules = super::patched::modules(trace).unwrap_or_else(|error| {
        problems.push(error.to_string());
        Vec::new()
    });
    let (patched, functions) = modules.iter().fold((0, 0), |sum, module| {
        (sum.0 + u64::from(module.patched), sum.1 + u64::from(module.functions))
    });
    if !modules.is_empty() {
        let skipped = super::patched::skipped(trace).unwrap_or_default();
        let loops = skipped.iter().filter(|it| it.reason.starts_with("a loop")).count() as u64;
        let loops = if loops > 0 {
            format!(", and skipped {}", counted(loops, "loop"))
        } else {
            String::new()
        };
        let remark = if patched < functions || !loops.is_empty() {
            " `report --skipped-functions` lists the rest, with reasons."
        } else {
            ""
        };
        let files = counted(modules.len() as u64, "file");
        text += &screen.hanging(
            "",
            &format!(
                "Patched {} of {} in {files}{loops}.{remark}",
                count(patched),
                counted(functions, "function")
            ),
        );
    }
    let muted = super::patched::muted(trace).unwrap_or_default();
    if !muted.is_empty() {
        const NAMED: usize = 5;
        let names = Vec::from_iter(muted.iter().take(NAMED).map(|it| print::printable(&it.name)));
        let rest = if muted.len() > NAMED {
            " and more. `report --muted-functions` lists them all"
        } else {
            ""
        };
        text += &screen.hanging(
            "",
            &format!(
                "Muted {}: {}{rest}.",
                counted(muted.len() as u64, "function"),
                names.join(", ")
            ),
        );
    }
    let has_samples = summary.sampled.all.samples > 0 || !summary.pc_profiles.is_empty();
    if summary.domains.is_empty() && summary.counters.is_empty() && !has_samples {
        let remark = match (trace.span_count(), modules.is_empty()) {
            (1.., _) => "The trace has nothing in the chosen domains.",
            _ if !problems.is_empty() || !is_recording => "Nothing was recorded.",
            (_, true) => {
                "Nothing was recorded: the program did no GPU work and set no markers, or those domains were off. \
                 Add --function-trace to see its functions."
            }
            (_, false) => "Nothing was recorded: none of the chosen functions was called.",
        };
        text += &screen.hanging("", remark);
    } else if is_recording
        && modules.is_empty()
        && summary.pc_profiles.is_empty()
        && summary.counters.is_empty()
        && summary.domains.iter().all(|only| only.domain == Domain::OsRuntime)
    {
        text += &screen.hanging("", "Add --function-trace to count and time the program's calls.");
    }
    text + &screen.warnings(&problems)
}

/// Everything that makes the figures incomplete.
pub fn problems(trace: &Trace) -> Vec<String> {
    let health = &trace.health;
    let mut problems = Vec::new();
    if health.dropped > 0 || health.invalid > 0 {
        problems.push(format!(
            "the figures are incomplete: {} dropped, {} invalid",
            counted(health.dropped, "record"),
            count(health.invalid)
        ));
    }
    let cut_short: Vec<_> =
        trace.catalog.processes.rows().iter().filter(|process| process.cut_short).collect();
    if let [first, others @ ..] = &cut_short[..] {
        let how = first.signal.map_or(" (killed, or still running at the end)".into(), |signal| {
            format!(" by signal {signal}")
        });
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(", like {}", counted(others.len() as u64, "other"))
        };
        problems.push(format!(
            "process {} was cut short{how}{others}; calls that were open count up to that moment",
            first.pid
        ));
    }
    problems.extend(health.warnings.iter().cloned());
    problems
}
