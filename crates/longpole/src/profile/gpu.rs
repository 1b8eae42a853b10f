//! The GPU that is profiled, and what `sysinfo.csv` says of it.

use anyhow::{Context, Result, anyhow};
use longpole_metrics::catalog::architectures;
use longpole_metrics::workload::Specs;
use longpole_spool::kfd::{self, Node};
use serde::{Deserialize, Serialize};

use super::probe::{self, Question};
use crate::vendor::Device;

/// By their PCI device ids, as rocprof-compute names them.
const MODELS: [(&[u64], &str); 9] = [
    (&[0x738c], "MI100"),
    (&[0x740f], "MI210"),
    (&[0x740c], "MI250"),
    (&[0x7408], "MI250X"),
    (&[0x74a0, 0x74b4], "MI300A_A1"),
    (&[0x74a1, 0x74b5], "MI300X_A1"),
    (&[0x74a2, 0x74b6], "MI308X"),
    (&[0x74a5, 0x74b9], "MI325X"),
    (&[0x75a0, 0x75b0], "MI350"),
];

const SERIES: [(&str, &str); 5] = [
    ("gfx906", "MI50"),
    ("gfx908", "MI100"),
    ("gfx90a", "MI200"),
    ("gfx94", "MI300"),
    ("gfx950", "MI350"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Gpu {
    /// As the vendor's runtime numbers it.
    pub device: u32,
    pub specs: Vec<(String, String)>,
}

impl Gpu {
    /// AMD's comes first if it has metrics, and if `architecture` is not another's.
    pub fn find(device: u32, architecture: Option<&str>) -> Result<Self> {
        let nodes = kfd::nodes();
        let amd = kfd::visible(&nodes).get(device as usize).map(|node| Self::of_amd(device, node));
        let is_wanted = |gpu: &Self| architecture.is_none_or(|wanted| gpu.architecture() == wanted);
        let has_metrics = |gpu: &Self| architectures::all().contains(&gpu.architecture());
        let gpu = match amd {
            Some(gpu) if has_metrics(&gpu) && is_wanted(&gpu) => gpu,
            amd => probe::ask(&Question::NvidiaGpu { device }).or_else(|error| {
                amd.ok_or_else(|| anyhow!(
                    "there is no GPU {device}: AMD's driver lists {} that *_VISIBLE_DEVICES allows, and for NVIDIA's, {error}. `longpole doctor` shows what is \
                     missing; `profile --plan --arch ARCH` needs no GPU",
                    kfd::visible(&nodes).len()
                ))
            })?,
        };
        let found = gpu.architecture().to_string();
        Some(gpu).filter(is_wanted).with_context(|| {
            format!("GPU {device} is a {found}. Leave out --arch, or choose another --device")
        })
    }

    fn of_amd(device: u32, node: &Node) -> Self {
        let (mut specs, architecture) = (Specs::default(), node.architecture().unwrap_or_default());
        let model = MODELS
            .iter()
            .find(|(ids, _)| node.get("device_id").is_some_and(|id| ids.contains(&id)));
        specs.set("gpu_model", model.map_or(&*architecture, |(_, name)| name).into());
        let series = SERIES.iter().find(|(start, _)| architecture.starts_with(start));
        specs.set("gpu_series", series.map_or("", |(_, name)| name).into());
        specs.set("gpu_arch", architecture);
        let kilobytes = |level| {
            node.parts("caches")
                .filter(|it| it.get("level") == Some(level))
                .find_map(|it| it.get("size"))
        };
        let clock = node.get("max_engine_clk_fcompute");
        let memory_clock = node.parts("mem_banks").find_map(|bank| bank.get("mem_clk_max"));
        let both = |first, second| node.get(first).zip(node.get(second));
        for (name, number) in [
            ("gpu_chip_id", node.get("device_id")),
            ("gpu_l1", kilobytes(1)),
            ("gpu_l2", kilobytes(2)),
            ("cu_per_gpu", node.compute_units()),
            ("simd_per_cu", node.get("simd_per_cu")),
            (
                "se_per_gpu",
                both("array_count", "simd_arrays_per_engine")
                    .and_then(|(arrays, each)| arrays.checked_div(each)),
            ),
            ("wave_size", node.get("wave_front_size")),
            ("workgroup_max_size", Some(1024)),
            (
                "max_waves_per_cu",
                both("max_waves_per_simd", "simd_per_cu")
                    .map(|(waves, units)| waves.saturating_mul(units)),
            ),
            ("max_sclk", clock),
            ("max_mclk", memory_clock),
            // These two only because rocprof-compute's `analyze` insists on them, as on `ip_blocks`.
            ("cur_sclk", clock),
            ("cur_mclk", memory_clock),
            ("num_xcd", node.get("num_xcc").or(Some(1))),
        ] {
            specs.set_number(name, number.map_or(f64::NAN, |number| number as f64));
        }
        specs.derive_amds();
        specs.set("ip_blocks", "SQ|LDS|SQC|TA|TD|TCP|TCC|SPI|CPC|CPF".into());
        Self { device, specs: specs.fields().to_vec() }
    }

    pub(super) fn of_nvidia(device: u32) -> Result<Self> {
        // The numbers are those of `CUdevice_attribute`.
        let (gpu, mut specs) = (Device::of_cuda(device)?, Specs::default());
        specs.set("gpu_model", gpu.name()?);
        specs.set("gpu_arch", architectures::of_capability(gpu.attribute(75)?, gpu.attribute(76)?));
        for (name, attribute, divisor) in [
            ("gpu_l2", 38, 1024.0),
            ("cu_per_gpu", 16, 1.0),
            ("wave_size", 10, 1.0),
            ("workgroup_max_size", 1, 1.0),
            ("max_waves_per_cu", 39, 32.0),
            ("registers_per_cu", 82, 1.0),
            ("lds_per_cu", 81, 1.0),
            ("max_sclk", 13, 1e3),
            ("max_mclk", 36, 1e3),
        ] {
            specs.set_number(name, f64::from(gpu.attribute(attribute)?) / divisor);
        }
        let (kilohertz, bits) = (f64::from(gpu.attribute(36)?), f64::from(gpu.attribute(37)?));
        specs.set_number("hbm_bw", (2.0 * kilohertz * bits / 8.0 / 1e5).round() / 10.0);
        Ok(Self { device, specs: specs.fields().to_vec() })
    }

    pub fn spec(&self, name: &str) -> &str {
        self.specs.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    pub fn architecture(&self) -> &str {
        self.spec("gpu_arch")
    }

    /// Fit for a folder's name.
    pub fn model(&self) -> String {
        let words = self.spec("gpu_model").split(|c: char| !c.is_ascii_alphanumeric());
        Vec::from_iter(words.filter(|word| !["", "NVIDIA"].contains(word))).join("_")
    }
}
