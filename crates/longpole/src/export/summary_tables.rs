//! `--summary` and its kin: rocprofv3's text tables.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clap::ValueEnum;
use longpole_analysis::Summary;
use longpole_formats::rocprofv3::scientific;
use longpole_trace::{Domain, DomainSummary, Statistics};

use super::ExportFlags;
use super::statistics_files::percent;
use crate::print;

/// rocprofv3's order. Our other domains follow.
const ORDER: [Domain; 10] = [
    Domain::HsaApi,
    Domain::HipApi,
    Domain::Marker,
    Domain::Kernel,
    Domain::MemoryCopy,
    Domain::ScratchMemory,
    Domain::RcclApi,
    Domain::MemoryAllocation,
    Domain::RocdecodeApi,
    Domain::RocjpegApi,
];

#[derive(Clone, Copy, ValueEnum)]
pub enum Unit {
    Sec,
    Msec,
    Usec,
    Nsec,
}

impl Unit {
    fn name_and_ns(self) -> (&'static str, f64) {
        match self {
            Self::Sec => ("sec", 1e9),
            Self::Msec => ("msec", 1e6),
            Self::Usec => ("usec", 1e3),
            Self::Nsec => ("nsec", 1.0),
        }
    }
}

pub fn render(summary: &Summary, flags: &ExportFlags, indent: &str) -> String {
    let mut domains: Vec<_> = summary.domains.iter().collect();
    domains.sort_by_key(|summary| {
        ORDER.iter().position(|&domain| domain == summary.domain).unwrap_or(ORDER.len())
    });
    let mut groups = Vec::new();
    if flags.wants_table_of_each() {
        groups.extend(domains.iter().map(|&domain| vec![domain]));
    }
    for (pattern, regex) in &flags.summary_groups {
        let group: Vec<_> = domains
            .iter()
            .copied()
            .filter(|summary| regex.is_match(summary.domain.as_str()))
            .collect();
        if group.is_empty() {
            let names: Vec<_> = domains.iter().map(|summary| summary.domain.as_str()).collect();
            print::warn(&format!(
                "--summary-groups '{pattern}' matches the whole name of none of these: {}",
                names.join(", ")
            ));
        }
        groups.push(group);
    }
    let titled = groups.into_iter().map(|group| {
        let names: Vec<_> = group.iter().map(|summary| summary.domain.as_str()).collect();
        (format!("{} SUMMARY", names.join(" + ")), group)
    });
    let overall = (flags.wants_table_of_all()).then(|| ("SUMMARY".into(), domains));
    let tables =
        titled.chain(overall).filter(|(_, group)| !group.is_empty()).map(|(title, group)| {
            let lines: String = table(&group, flags.summary_units)
                .iter()
                .map(|line| format!("{indent}{line}\n"))
                .collect();
            format!("\n{indent}ROCPROFV3 {title}:\n\n{lines}\n")
        });
    tables.collect()
}

fn table(domains: &[&DomainSummary], unit: Unit) -> Vec<String> {
    // Equal names from different domains are one row, under the first.
    let mut by_name = BTreeMap::new();
    for summary in domains {
        for (name, row) in &summary.rows {
            by_name
                .entry(*name)
                .or_insert((summary.domain.as_str(), Statistics::default()))
                .1
                .absorb(row);
        }
    }
    let mut rows: Vec<_> = by_name
        .into_iter()
        .map(|(name, (domain, row))| (print::printable(name), domain, row))
        .collect();
    rows.sort_by_key(|(.., row)| Reverse(row.total_ns));
    let whole = rows.iter().map(|(.., row)| u128::from(row.total_ns)).sum();

    let name_width = rows.iter().map(|(name, ..)| name.chars().count()).fold(40, usize::max);
    let domain_width =
        domains.iter().map(|summary| summary.domain.as_str().len()).fold(12, usize::max);
    let widths = [name_width, domain_width, 15, 15, 15, 13, 15, 15, 15];
    // By hand, since a name may be wider than a format's width can be.
    let line = |cells: [String; 9], spaces_before: fn(usize, usize) -> usize| {
        let padded = cells.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let room = width.saturating_sub(cell.chars().count());
            let before = spaces_before(column, room);
            format!("| {}{cell}{} ", " ".repeat(before), " ".repeat(room - before))
        });
        padded.collect::<String>() + "|"
    };
    let (unit, unit_ns) = unit.name_and_ns();
    let titles = [
        "NAME",
        "DOMAIN",
        "CALLS",
        "DURATION (_)",
        "AVERAGE (_)",
        "PERCENT (INC)",
        "MIN (_)",
        "MAX (_)",
        "STDDEV",
    ];
    let rule = widths.map(|width| format!("|{}", "-".repeat(width + 2))).concat() + "|";
    let whole_time = |ns: u64| match ns as f64 / unit_ns {
        _ if unit_ns == 1.0 => ns.to_string(),
        // The shortest digits that tell the number apart, with an exponent below 0.0001.
        small if small < 1e-4 && ns > 0 => {
            scientific(small, ns.to_string().trim_end_matches('0').len() - 1)
        }
        time => time.to_string(),
    };
    let body = rows.into_iter().map(|(name, domain, row)| {
        let cells = [
            name,
            domain.into(),
            row.calls.to_string(),
            whole_time(row.total_ns),
            scientific(row.mean_ns() / unit_ns, 3),
            format!("{:.6}", percent(row.total_ns, whole)),
            whole_time(row.min_ns),
            whole_time(row.max_ns),
            scientific(row.stddev_ns() / unit_ns, 3),
        ];
        line(cells, |column, room| if column < 2 { 0 } else { room })
    });
    [line(titles.map(|title| title.replace('_', unit)), |_, room| room / 2), rule]
        .into_iter()
        .chain(body)
        .collect()
}
