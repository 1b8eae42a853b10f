//! `metadata`, `agents` and `summary`.

use longpole_trace::{DomainSummary, ProcessId, Statistics, text};
use serde_json::{Value as Json, json};

use super::text::{Put, Quoted, put, put_list};
use crate::Export;
use crate::json::agents;

pub fn metadata(export: &Export, id: ProcessId, bounds: Option<(i64, i64)>, mut out: &mut Vec<u8>) {
    let process = &export.trace.catalog.processes[id];
    let node = json!({
        "id": 0, "hash": 0, "machine_id": "", "system_name": "", "hostname": process.host,
        "release": "", "version": "", "hardware_name": "", "domain_name": "",
    });
    let (first_ns, last_ns) = bounds.unzip();
    let has_times = process.start_ns != 0 || process.last_event_ns.is_some();
    let start_ns = if has_times { Some(process.start_ns) } else { first_ns };
    put!(out, r#"{"node":"#, node, r#","pid":"#, export.pid(id), r#","init_time":"#, start_ns);
    // For all that is known, a process with no end outlived the trace.
    put!(out, r#","fini_time":"#, process.end_ns.or(last_ns));
    put!(out, r#","command":"#, Json::from(words(&process.command)), r#","config":{}"#);
    if let Some(rank) = process.rank {
        put!(out, r#","rank":"#, rank);
    }
    if first_ns == Some(0) {
        put!(out, r#","clock_is_relative":true"#);
    }
    put!(out, "}");
}

/// Undoes [`text::command_line`]. Another tool's command line is split at its spaces.
fn words(command: &str) -> Vec<String> {
    let (mut words, mut is_quoted) = (vec![String::new()], false);
    let mut characters = command.chars();
    while let Some(character) = characters.next() {
        let last = words.len() - 1;
        match character {
            '\'' => is_quoted = !is_quoted,
            ' ' if !is_quoted => words.push(String::new()),
            '\\' if !is_quoted => words[last].extend(characters.next()),
            other => words[last].push(other),
        }
    }
    match text::command_line(words.iter().map(String::as_bytes)) == command {
        true => words,
        false => command.split_whitespace().map(String::from).collect(),
    }
}

/// Those of the process's host.
pub fn agents(export: &Export, process: ProcessId) -> Json {
    let catalog = &export.trace.catalog;
    let mut agents: Vec<_> = (catalog.agents.iter())
        .filter(|(_, agent)| agent.host == catalog.processes[process].host)
        .map(|(id, agent)| (agent, export.agent_number(id)))
        .collect();
    agents.sort_by_key(|&(_, number)| number);
    agents.into_iter().map(|(agent, number)| agents::entry(agent, number)).collect()
}

pub fn summary(domains: &[DomainSummary], out: &mut Vec<u8>) {
    put_list(out, domains, |mut out, summary| {
        put!(out, r#"{"domain":"#, Quoted(summary.domain.as_str()), r#","stats":{"#);
        put_statistics(&summary.all, out);
        put!(out, r#","operations":"#);
        let mut rows: Vec<_> = summary.rows.iter().collect();
        rows.sort_by_key(|(name, _)| *name);
        put_list(out, rows, |mut out, (name, statistics)| {
            put!(out, r#"{"key":"#, Quoted(name), r#","value":{"#);
            put_statistics(statistics, out);
            put!(out, "}}");
        });
        put!(out, "}}");
    });
}

fn put_statistics(statistics: &Statistics, mut out: &mut Vec<u8>) {
    let Statistics { calls, total_ns, min_ns, max_ns, squares, .. } = statistics;
    let deviation = statistics.stddev_ns();
    put!(out, r#""count":"#, calls, r#","sum":"#, total_ns, r#","sqr":"#, squares);
    put!(out, r#","min":"#, min_ns, r#","max":"#, max_ns, r#","mean":"#, statistics.mean_ns());
    put!(out, r#","stddev":"#, deviation, r#","variance":"#, deviation.powi(2));
}
