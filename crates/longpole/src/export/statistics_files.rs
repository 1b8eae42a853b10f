//! `--stats`: rocprofv3's `*_stats.csv` files, and ours for counters and PC samples.

use std::cmp::Reverse;
use std::io;

use longpole_analysis::{CounterStatistics, PcProfile, Summary};
use longpole_formats::Output;
use longpole_formats::rocprofv3::{file_kind, scientific};
use longpole_formats::spreadsheet::quoted;
use longpole_trace::{SamplingMethod, Statistics};

pub fn write(summary: &Summary, output: &Output) -> io::Result<()> {
    let save = |kind: &str, lines: Vec<String>| {
        std::fs::write(output.path(&format!("_{kind}_stats.csv")), lines.join("\n") + "\n")
    };
    for domain in &summary.domains {
        save(&file_kind(domain.domain), durations(&domain.rows))?;
    }
    let mut domains: Vec<_> =
        summary.domains.iter().map(|domain| (domain.domain.as_str(), domain.all)).collect();
    domains.sort_by_key(|(_, all)| Reverse(all.total_ns));
    if !domains.is_empty() {
        save("domain", durations(&domains))?;
    }
    if !summary.counters.is_empty() {
        save("counter_collection", counters(&summary.counters))?;
    }
    summary.pc_profiles.iter().try_for_each(|profile| {
        save(&format!("pc_sampling_{}", profile.method.as_str()), samples(profile))
    })
}

fn header(titles: &str) -> String {
    titles.split(' ').map(quoted).collect::<Vec<_>>().join(",")
}

fn real(number: f64) -> String {
    if number.abs() > 0.01 { format!("{number:.6}") } else { scientific(number, 8) }
}

pub fn percent(part: u64, whole: u128) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 * 100.0 }
}

fn percentage(part: u64, whole: u128) -> String {
    match percent(part, whole) {
        percent @ 1.0.. => format!("{percent:.2}"),
        percent if percent > 0.01 => format!("{percent:.4}"),
        percent => scientific(percent, 3),
    }
}

/// rocprofv3's rounding shows in the last digit. We keep it where that is all that differs from
/// the true value, so that its files and ours compare equal.
fn deviation(row: &Statistics) -> f64 {
    let (exact, calls) = (row.stddev_ns(), row.calls as f64);
    let spread = row.squares as f64 - u128::from(row.total_ns).pow(2) as f64 / calls;
    let theirs = (spread / (calls - 1.0)).abs().sqrt();
    if row.total_ns < 1 << 32 && (theirs - exact).abs() <= exact * 1e-7 { theirs } else { exact }
}

fn durations(rows: &[(&str, Statistics)]) -> Vec<String> {
    let whole = rows.iter().map(|(_, row)| u128::from(row.total_ns)).sum();
    let lines = rows.iter().map(|(name, row)| {
        let Statistics { calls, total_ns, min_ns, max_ns, .. } = row;
        let (mean, share, deviation) =
            (real(row.mean_ns()), percentage(*total_ns, whole), real(deviation(row)));
        format!("{},{calls},{total_ns},{mean},{share},{min_ns},{max_ns},{deviation}", quoted(name))
    });
    [header("Name Calls TotalDurationNs AverageNs Percentage MinNs MaxNs StdDev")]
        .into_iter()
        .chain(lines)
        .collect()
}

fn counters(rows: &[CounterStatistics]) -> Vec<String> {
    let lines = rows.iter().map(|row| {
        let figures = [row.sum, row.mean(), row.min, row.max, row.stddev()].map(real).join(",");
        format!("{},{},{},{figures}", quoted(row.kernel), quoted(row.counter), row.dispatches)
    });
    [header("Kernel_Name Counter_Name Dispatches Sum Average Min Max StdDev")]
        .into_iter()
        .chain(lines)
        .collect()
}

fn samples(profile: &PcProfile) -> Vec<String> {
    let has_stalls = profile.method == SamplingMethod::Stochastic;
    let lines = profile.by_instruction.iter().map(|(place, counts)| {
        let texts = [place.kernel, place.instruction.as_deref(), place.source.as_deref()]
            .map(|text| quoted(text.unwrap_or_default()));
        let mut line = format!(
            "{},{},{}",
            texts.join(","),
            counts.samples,
            percentage(counts.samples, profile.all.samples.into())
        );
        if has_stalls {
            let reasons: Vec<_> = counts
                .stall_reasons()
                .iter()
                .map(|(reason, count)| format!("{reason}={count}"))
                .collect();
            line +=
                &format!(",{},{},{}", counts.issued, counts.stalled(), quoted(&reasons.join(" ")));
        }
        line
    });
    let more = if has_stalls { " Issued Stalled Stall_Reasons" } else { "" };
    [header(&format!("Kernel_Name Instruction Instruction_Comment Samples Percentage{more}"))]
        .into_iter()
        .chain(lines)
        .collect()
}
