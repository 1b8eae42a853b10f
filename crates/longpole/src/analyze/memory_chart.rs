//! The memory chart as a diagram, from the compute units at the top to HBM at the bottom.

use std::ops::Range;

use longpole_metrics::catalog::Per;
use longpole_metrics::report::{Cell, Table};
use serde::Serialize;

use super::Look;
use super::canvas::Canvas;
use super::numbers::compact;

/// A box and the gap beside it.
const STEP: usize = 20;
const WIDTH: usize = 4 * STEP - 1;

// `{name}` stands for the metric called `chart_name`.
const COMPUTE_UNITS: [&str; 6] = [
    "Compute units: {active_cus} of {cus} active, with {occupancy} waves each",
    "Launched: {waves} waves in {workgroups} workgroups; a wave lives {wave_life} cycles",
    "Registers: {vgprs} VGPR, {sgprs} SGPR   LDS: {lds_allocation} B   Scratch: {scratch_allocation} B",
    "Instructions:",
    "  VALU {valu}   MFMA {mfma}   SALU {salu}   Branch {branch}",
    "  VMEM {vmem}   SMEM {smem}   LDS {lds}   GWS {gws}",
];
const INTO_CACHES: [&[&str]; 4] = [
    &["req {lds_requests}"],
    &["read {l1_reads}", "write {l1_writes}", "atomic {l1_atomics}"],
    &["read {scalar_reads}"],
    &["fetch {icache_fetches}"],
];
const CACHES: [&[&str]; 4] = [
    &["LDS", "busy {lds_busy}%", "latency {lds_latency}"],
    &[
        "Vector L1",
        "hit {l1_hit_rate}%",
        "latency {l1_latency}",
        "coalesced {l1_coalescing}%",
        "stalled {l1_stall}%",
    ],
    &["Scalar L1", "hit {scalar_hit_rate}%", "latency {scalar_latency}"],
    &["Instruction L1", "hit {icache_hit_rate}%", "latency {icache_latency}"],
];
const INTO_L2: [&[&str]; 4] = [
    &[],
    &["read {l1_l2_reads}", "write {l1_l2_writes}", "atomic {l1_l2_atomics}"],
    &["read {scalar_l2_reads}", "write {scalar_l2_writes}", "atomic {scalar_l2_atomics}"],
    &["read {icache_l2_reads}"],
];
const L2: [&str; 3] = [
    "L2: hit {l2_hit_rate}%",
    "read {l2_reads}   write {l2_writes}   atomic {l2_atomics}",
    "latency: read {l2_read_latency}   write {l2_write_latency}",
];
const INTO_FABRIC: [&[&str]; 3] =
    [&[], &[], &["read {fabric_reads}", "write {fabric_writes}", "atomic {fabric_atomics}"]];
const FABRIC: [&str; 2] = [
    "Fabric, to HBM, other GPUs and the host",
    "latency: read {fabric_read_latency}   write {fabric_write_latency}   atomic {fabric_atomic_latency}",
];
const INTO_HBM: [&[&str]; 3] = [&[], &[], &["read {hbm_reads}", "write {hbm_writes}"]];

const MULTIPROCESSORS: [&str; 3] = [
    "Multiprocessors: {cus}, with {occupancy} warps each while they are active",
    "Launched: {waves} warps in {workgroups} blocks, which execute {instructions} instructions",
    "Registers: {vgprs}   Shared: {lds_allocation} B   Local: {scratch_allocation} B",
];
const INTO_SHARED_AND_L1: [&[&str]; 3] = [
    &["load {lds_reads}", "store {lds_writes}"],
    &["load {global_reads}", "store {global_writes}", "atomic {global_atomics}"],
    &["local load {local_reads}", "local store {local_writes}"],
];

/// A box, or the arrow that leads down to one.
#[derive(Serialize)]
pub struct Part {
    /// Of four.
    columns: Range<usize>,
    lines: Vec<String>,
}

/// Tiers of boxes and of arrows take turns, from the top down.
#[derive(Serialize)]
pub struct Chart {
    tiers: Vec<Vec<Part>>,
    key: String,
}

/// `None` if the screen is too narrow, or the table is not whole.
pub fn draw(table: &Table, look: &Look) -> Option<String> {
    let (chart, mut canvas) =
        (Chart::of(table, look.per).filter(|_| look.screen.width() >= WIDTH)?, Canvas::default());
    for (tier, are_boxes) in chart.tiers.iter().zip([true, false].into_iter().cycle()) {
        let (top, height) =
            (canvas.height(), tier.iter().map(|part| part.lines.len()).max().unwrap_or(0));
        for Part { columns, lines } in tier {
            let (x, inner) = (columns.start * STEP, columns.len() * STEP - 5);
            let rows = (0..height).map(|row| (row, lines.get(row).map_or("", String::as_str)));
            if are_boxes {
                rows.for_each(|(row, line)| {
                    canvas.put(x, top + 1 + row, &format!("| {line:inner$} |"))
                });
                [top, top + 1 + height]
                    .into_iter()
                    .for_each(|y| canvas.put(x, y, &format!("+{}+", "-".repeat(inner + 2))));
            } else {
                let shaft = |row| if row + 1 == height { 'v' } else { '|' };
                rows.for_each(|(row, line)| {
                    canvas.put(x + 3, top + row, &format!("{} {line}", shaft(row)))
                });
            }
        }
    }
    Some(canvas.text() + &look.screen.hanging("", &chart.key))
}

type Template<'a> = Vec<(Range<usize>, &'a [&'a str])>;

fn side_by_side<'a>(columns: &[&'a [&'a str]]) -> Template<'a> {
    columns
        .iter()
        .enumerate()
        .filter(|it| !it.1.is_empty())
        .map(|(at, &lines)| (at..at + 1, lines))
        .collect()
}

impl Chart {
    /// `None` if the table is not whole.
    pub fn of(table: &Table, per: Per) -> Option<Self> {
        let is_nvidias = table.rows.iter().any(|row| row.name == "chart_dram_reads");
        let (tiers, units): (Vec<Template>, _) = match is_nvidias {
            false => (
                vec![
                    vec![(0..4, &COMPUTE_UNITS)],
                    side_by_side(&INTO_CACHES),
                    side_by_side(&CACHES),
                    side_by_side(&INTO_L2),
                    vec![(1..4, &L2)],
                    side_by_side(&INTO_FABRIC),
                    vec![(1..4, &FABRIC)],
                    side_by_side(&INTO_HBM),
                    vec![(2..3, &["HBM"])],
                ],
                "and latencies in cycles",
            ),
            true => (
                vec![
                    vec![(0..4, &MULTIPROCESSORS)],
                    side_by_side(&INTO_SHARED_AND_L1),
                    vec![
                        (0..1, &["Shared memory", "conflicts {lds_conflicts}"]),
                        (1..4, &["L1", "hit {l1_hit_rate}%"]),
                    ],
                    vec![(1..2, &["read {l1_l2_reads} B", "write {l1_l2_writes} B"])],
                    vec![(1..4, &["L2: hit {l2_hit_rate}%"])],
                    vec![(1..2, &["read {dram_reads} B", "write {dram_writes} B"])],
                    vec![(1..2, &["DRAM"])],
                ],
                "as bytes are",
            ),
        };
        let part = |(columns, lines): (_, &[&str])| {
            Some(Part {
                columns,
                lines: lines.iter().map(|line| filled(table, line)).collect::<Option<_>>()?,
            })
        };
        Some(Self {
            tiers: tiers
                .into_iter()
                .map(|tier| tier.into_iter().map(part).collect())
                .collect::<Option<_>>()?,
            key: format!(
                "Instructions and requests are per {}, {units}. A dash was not measured.",
                per.as_str()
            ),
        })
    }
}

fn filled(table: &Table, template: &str) -> Option<String> {
    let mut parts = template.split('{');
    let mut text = parts.next().unwrap_or_default().to_string();
    for (name, after) in parts.filter_map(|part| part.split_once('}')) {
        let row = table.rows.iter().find(|row| row.name.strip_prefix("chart_") == Some(name))?;
        // The table has this one in hundredths of a cycle.
        let scale = if name == "scalar_latency" { 100.0 } else { 1.0 };
        match row.cells.first().and_then(Cell::number) {
            Some(value) => text.extend([&*compact(value / scale), after]),
            None => text.extend(["-", after.trim_start_matches('%')]),
        }
    }
    Some(text)
}
