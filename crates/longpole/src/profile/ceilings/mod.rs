//! The roofline's ceilings, measured by small kernels that the vendor's compiler or driver builds at run time.

mod hip;
mod ptx;

use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, ensure};
use longpole_metrics::catalog::architectures::is_nvidia;
use longpole_metrics::workload::ROOFLINE_FILE;
use longpole_record::Cache;
use serde::{Deserialize, Serialize};

use super::probe::{self, Question};
use super::{Folder, Gpu};
use crate::print;
use crate::vendor::{Device, hiprtc, rocm_libraries};

/// Its arguments are a buffer, a mask for offsets in that, and how many rounds to do.
const ENTRY: &CStr = c"ceiling";
const THREADS: u32 = 256;
const BLOCKS_FOR_EACH_UNIT: u32 = 8;
/// The first that the GPU has room for. A cache serves about its own share of the buffer, and MI300's has 256 MB.
const BUFFER_BYTES: [usize; 2] = [4 << 30, 1 << 30];
/// Within the smallest L1, and within a workgroup's array in shared memory.
const SMALL_BYTES: usize = 8 << 10;
const LONG_ENOUGH_NS: f64 = 10e6;
const MOST_ROUNDS: usize = 1 << 22;
const REPEATS: usize = 5;

/// rocprof-compute needs every one of these columns, and knows no others.
const COLUMNS: [&str; 20] = [
    "HBMBw",
    "MALLBw",
    "L2Bw",
    "L1Bw",
    "LDSBw",
    "FP8Flops",
    "FP16Flops",
    "BF16Flops",
    "FP32Flops",
    "FP64Flops",
    "I8Ops",
    "I32Ops",
    "I64Ops",
    "MFMAF6F4Flops",
    "MFMAF8Flops",
    "MFMAF16Flops",
    "MFMABF16Flops",
    "MFMAF32Flops",
    "MFMAF64Flops",
    "MFMAI8Ops",
];

struct Benchmark {
    /// In `roofline.csv`.
    column: &'static str,
    source: String,
    /// The bytes or operations of a thread in one round.
    work: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ceilings {
    /// By column: the highest rate, and the lowest.
    rates: Vec<(String, f64, f64)>,
    failures: Vec<String>,
}

/// A ceiling that cannot be measured is left to the stated peak.
pub fn write(folder: &Folder, gpu: &Gpu) -> Result<()> {
    let ceilings = cached(gpu).unwrap_or_else(|error| Ceilings {
        failures: vec![format!("{error:#}")],
        ..Ceilings::default()
    });
    if !ceilings.failures.is_empty() {
        print::warn(&format!(
            "the roofline has stated peaks where its ceilings could not be measured: {}",
            ceilings.failures.join("; ")
        ));
    }
    let mut columns: Vec<_> =
        COLUMNS.into_iter().filter(|_| !is_nvidia(gpu.architecture())).collect();
    let others: Vec<_> = ceilings
        .rates
        .iter()
        .map(|(column, ..)| &**column)
        .filter(|column| !columns.contains(column))
        .collect();
    columns.extend(others);
    let (mut titles, mut cells) = (vec!["device".to_string()], vec![gpu.device.to_string()]);
    for column in columns {
        let (best, worst) =
            ceilings.rates.iter().find(|it| it.0 == column).map_or((0.0, 0.0), |it| (it.1, it.2));
        titles.extend(["", "Low", "High"].map(|ending| format!("{column}{ending}")));
        cells.extend([best, worst, best].map(|rate| format!("{rate:.1}")));
    }
    match ceilings.rates.is_empty() {
        true => Ok(()),
        false => {
            folder.write(ROOFLINE_FILE, &format!("{}\n{}\n", titles.join(","), cells.join(",")))
        }
    }
}

/// Only a whole set is kept, for that device of that host.
fn cached(gpu: &Gpu) -> Result<Ceilings> {
    let mut hasher = DefaultHasher::new();
    let sources: Vec<_> = benchmarks(gpu).into_iter().map(|benchmark| benchmark.source).collect();
    let visible = ["ROCR", "HIP", "CUDA"]
        .map(|runtime| std::env::var_os(format!("{runtime}_VISIBLE_DEVICES")));
    (rustix::system::uname().nodename(), gpu.device, visible, &gpu.specs, sources, BUFFER_BYTES)
        .hash(&mut hasher);
    let path =
        Cache::open(crate::RUNTIME)?.folder.join(format!("ceilings-{:016x}.json", hasher.finish()));
    if let Some(kept) =
        std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok())
    {
        return Ok(kept);
    }
    print::note(&format!("measuring the roofline's ceilings, to be kept in {}", path.display()));
    let ceilings: Ceilings = probe::ask(&Question::Ceilings(gpu.clone()))?;
    if ceilings.failures.is_empty() {
        _ = std::fs::write(path, serde_json::to_vec(&ceilings)?);
    }
    Ok(ceilings)
}

fn benchmarks(gpu: &Gpu) -> Vec<Benchmark> {
    let of = if is_nvidia(gpu.architecture()) { ptx::benchmarks } else { hip::benchmarks };
    of(gpu.architecture())
}

pub(super) fn measure(gpu: &Gpu) -> Result<Ceilings> {
    let hip = || {
        rocm_libraries("libamdhip64.so")
            .into_iter()
            .next()
            .context("no HIP runtime was found. Set ROCM_PATH to its folder")
    };
    let hip = (!is_nvidia(gpu.architecture())).then(hip).transpose()?;
    let device = hip
        .as_ref()
        .map_or_else(|| Device::of_cuda(gpu.device), |hip| Device::of_hip(hip, gpu.device))?;
    device.make_current()?;
    let allocate = |bytes| device.allocate(bytes).map(|buffer| (buffer, bytes));
    let (buffer, buffer_bytes) =
        allocate(BUFFER_BYTES[0]).or_else(|_| allocate(BUFFER_BYTES[1]))?;
    let blocks = gpu.spec("cu_per_gpu").parse::<u32>()? * BLOCKS_FOR_EACH_UNIT;
    // Far beyond the L1s, and within one half of an L2 that has two.
    let in_l2 =
        1 << (gpu.spec("gpu_l2").parse::<usize>().unwrap_or(4096).max(1024) * 1024 / 4).ilog2();
    let measure = |Benchmark { column, source, work }: &Benchmark| -> Result<(f64, f64)> {
        let code = match &hip {
            Some(hip) => hiprtc::compile(hip, source, &hip::OPTIONS)?,
            None => [source.as_bytes(), b"\0"].concat(),
        };
        let kernel = device.load(code.leak(), ENTRY)?;
        let bytes = match *column {
            "HBMBw" => buffer_bytes,
            "L2Bw" => in_l2,
            _ => SMALL_BYTES,
        };
        let time = |rounds| {
            device.time(|| device.launch(kernel, blocks, THREADS, &[buffer, bytes - 1, rounds]))
        };
        // The first launch loads the code, and the next ones raise the clocks.
        let mut rounds = 16;
        time(rounds)?;
        while time(rounds)? < LONG_ENOUGH_NS {
            // As when a compiler has taken the work out.
            ensure!(rounds < MOST_ROUNDS, "its kernel ran too fast to be true");
            rounds *= 4;
        }
        let times = (0..REPEATS).map(|_| time(rounds)).collect::<Result<Vec<_>>>()?;
        ensure!(times.iter().all(|&time| time > 0.0), "the GPU's events gave no time");
        let rates = times
            .iter()
            .map(|time| f64::from(blocks * THREADS) * f64::from(*work) * rounds as f64 / time);
        Ok((rates.clone().fold(0.0, f64::max), rates.fold(f64::MAX, f64::min)))
    };
    let mut ceilings = Ceilings::default();
    for benchmark in benchmarks(gpu) {
        match measure(&benchmark) {
            Ok((best, worst)) => ceilings.rates.push((benchmark.column.into(), best, worst)),
            Err(error) => ceilings.failures.push(format!("{}: {error:#}", benchmark.column)),
        }
    }
    Ok(ceilings)
}
