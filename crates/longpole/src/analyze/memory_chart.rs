//! The memory chart as a diagram, from the compute units at the top to HBM at the bottom.

use std::cell::Cell;

use longpole_metrics::report::Table;

use super::Look;
use super::canvas::Canvas;
use super::grid::compact;

const BOX_WIDTH: usize = 19;
const STEP: usize = BOX_WIDTH + 1;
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

struct Chart<'a> {
    table: &'a Table,
    canvas: Canvas,
    lacks_a_row: Cell<bool>,
}

/// `None` if the screen is too narrow, or the table is not whole.
pub fn draw(table: &Table, look: &Look) -> Option<String> {
    let mut chart = Chart { table, canvas: Canvas::default(), lacks_a_row: false.into() };
    let is_nvidias = table.rows.iter().any(|row| row.name == "chart_dram_reads");
    let units = if is_nvidias { chart.add_nvidias() } else { chart.add_amds() };
    let key = format!(
        "Instructions and requests are per {}, {units}. A dash was not measured.",
        look.per.as_str()
    );
    (look.screen.width() >= WIDTH && !chart.lacks_a_row.get())
        .then(|| chart.canvas.text() + &look.screen.hanging("", &key))
}

impl Chart<'_> {
    /// Returns what the key says of its other figures.
    fn add_amds(&mut self) -> &'static str {
        self.add_box(0, 0, WIDTH, &COMPUTE_UNITS, COMPUTE_UNITS.len());
        self.add_arrows(&INTO_CACHES);
        let (top, height) = (self.canvas.height(), CACHES[1].len());
        CACHES
            .iter()
            .enumerate()
            .for_each(|(column, lines)| self.add_box(column * STEP, top, BOX_WIDTH, lines, height));
        self.add_arrows(&INTO_L2);
        self.add_box(STEP, self.canvas.height(), WIDTH - STEP, &L2, L2.len());
        self.add_arrows(&INTO_FABRIC);
        self.add_box(STEP, self.canvas.height(), WIDTH - STEP, &FABRIC, FABRIC.len());
        self.add_arrows(&INTO_HBM);
        self.add_box(2 * STEP, self.canvas.height(), BOX_WIDTH, &["HBM"], 1);
        "and latencies in cycles"
    }

    fn add_nvidias(&mut self) -> &'static str {
        self.add_box(0, 0, WIDTH, &MULTIPROCESSORS, MULTIPROCESSORS.len());
        self.add_arrows(&INTO_SHARED_AND_L1);
        let top = self.canvas.height();
        self.add_box(0, top, BOX_WIDTH, &["Shared memory", "conflicts {lds_conflicts}"], 2);
        self.add_box(STEP, top, WIDTH - STEP, &["L1", "hit {l1_hit_rate}%"], 2);
        self.add_arrows(&[&[], &["read {l1_l2_reads} B", "write {l1_l2_writes} B"]]);
        self.add_box(STEP, self.canvas.height(), WIDTH - STEP, &["L2: hit {l2_hit_rate}%"], 1);
        self.add_arrows(&[&[], &["read {dram_reads} B", "write {dram_writes} B"]]);
        self.add_box(STEP, self.canvas.height(), BOX_WIDTH, &["DRAM"], 1);
        "as bytes are"
    }

    fn filled(&self, template: &str) -> String {
        let mut parts = template.split('{');
        let mut text = parts.next().unwrap_or_default().to_string();
        for (name, after) in parts.filter_map(|part| part.split_once('}')) {
            let row =
                self.table.rows.iter().find(|row| row.name.strip_prefix("chart_") == Some(name));
            self.lacks_a_row.set(self.lacks_a_row.get() || row.is_none());
            // The table has this one in hundredths of a cycle.
            let scale = if name == "scalar_latency" { 100.0 } else { 1.0 };
            match row.and_then(|row| row.cells.first()?.number()) {
                Some(value) => text.extend([&*compact(value / scale), after]),
                None => text.extend(["-", after.trim_start_matches('%')]),
            }
        }
        text
    }

    fn add_box(&mut self, x: usize, y: usize, width: usize, lines: &[&str], height: usize) {
        let (edge, inner) = (format!("+{}+", "-".repeat(width - 2)), width - 4);
        self.canvas.put(x, y, &edge);
        for row in 0..height {
            let line = self.filled(lines.get(row).unwrap_or(&""));
            self.canvas.put(x, y + 1 + row, &format!("| {line:inner$} |"));
        }
        self.canvas.put(x, y + 1 + height, &edge);
    }

    fn add_arrows(&mut self, columns: &[&[&str]]) {
        let (top, height) =
            (self.canvas.height(), columns.iter().map(|labels| labels.len()).max().unwrap_or(0));
        for (column, labels) in columns.iter().enumerate().filter(|(_, labels)| !labels.is_empty())
        {
            for row in 0..height {
                let label = self.filled(labels.get(row).unwrap_or(&""));
                self.canvas.put(
                    column * STEP + 3,
                    top + row,
                    &format!("{} {label}", if row + 1 == height { 'v' } else { '|' }),
                );
            }
        }
    }
}
