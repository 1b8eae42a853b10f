//! The GPU that a workload ran on, and corrections to what was recorded of it.

use std::path::Path;

use super::sheet::Sheet;
use crate::catalog::architectures::{has_several_dies, is_nvidia};
use crate::{Error, Place};

pub const NUMERIC_SPECS: [&str; 21] = [
    "num_xcd",
    "se_per_gpu",
    "cu_per_gpu",
    "simd_per_cu",
    "sqc_per_gpu",
    "pipes_per_gpu",
    "lds_banks_per_cu",
    "wave_size",
    "max_waves_per_cu",
    "workgroup_max_size",
    "total_l2_chan",
    "max_sclk",
    "max_mclk",
    "cur_sclk",
    "cur_mclk",
    "num_hbm_channels",
    "hbm_bw",
    "gpu_l1",
    "gpu_l2",
    "registers_per_cu",
    "lds_per_cu",
];
const ARCHITECTURE: &str = "gpu_arch";
const BYTES_PER_CHANNEL: f64 = 32.0;

/// What Omniperf 1.x and the latest rocprof-compute call them.
const OTHER_NAMES: [(&str, &str); 17] = [
    ("gpu_soc", ARCHITECTURE),
    ("numse", "se_per_gpu"),
    ("numcu", "cu_per_gpu"),
    ("numsimd", "simd_per_cu"),
    ("wavesize", "wave_size"),
    ("maxwavespercu", "max_waves_per_cu"),
    ("maxworkgroupsize", "workgroup_max_size"),
    ("sclk", "max_sclk"),
    ("mclk", "max_mclk"),
    ("l2banks", "total_l2_chan"),
    ("ldsbanks", "lds_banks_per_cu"),
    ("numsqc", "sqc_per_gpu"),
    ("hbmbw", "hbm_bw"),
    ("l1", "gpu_l1"),
    ("l2", "gpu_l2"),
    ("name", "gpu_model"),
    ("num_memory_channels", "num_hbm_channels"),
];
/// For files that have no such column.
const USUAL: [(&str, f64); 3] =
    [("num_xcd", 1.0), ("pipes_per_gpu", 4.0), ("lds_banks_per_cu", 32.0)];

#[derive(Clone, Debug, Default)]
pub struct Specs {
    /// In the file's order. Numbers are written as Rust parses them.
    fields: Vec<(String, String)>,
    /// Where they were read.
    pub place: Option<Place>,
    /// The names of those that the user corrected.
    pub corrected: Vec<String>,
}

fn spec_name(title: &str) -> String {
    let name = title.trim().to_ascii_lowercase();
    OTHER_NAMES.iter().find(|(other, _)| *other == name).map_or(name, |(_, ours)| (*ours).into())
}

impl Specs {
    pub(super) fn read(path: &Path, warnings: &mut Vec<String>) -> Result<Self, Error> {
        if !path.exists() {
            let remedy = "Restore it, or copy that of another workload from the same kind of GPU";
            return Err(Place::of(path).error(
                "it is missing, and nothing else says which GPU the counters are from",
                remedy,
            ));
        }
        let (sheet, mut specs) =
            (Sheet::open(path, &["GPU_ARCH", "GPU_SOC"], ARCHITECTURE)?, Self::default());
        sheet.read_each(warnings, |row| {
            if specs.place.is_some() {
                return Ok(());
            }
            specs.place = Some(row.place());
            for (place, name) in sheet.titles.iter().map(|title| spec_name(title)).enumerate() {
                match NUMERIC_SPECS.contains(&&*name) {
                    true if name == "hbm_bw" => specs.set_number(&name, row.real(place)?),
                    true => specs.set_number(&name, row.count(place)?),
                    false => specs.set(&name, row.text(place)),
                }
            }
            Ok(())
        })?;
        if specs.place.is_none() {
            return Err(sheet.file.at(2).error(
                "the file is truncated: it has a header but no row",
                "Restore it from a copy",
            ));
        }
        specs.complete();
        Ok(specs)
    }

    /// Adds what follows from the driver's description of an AMD GPU.
    pub fn derive_amds(&mut self) {
        if let Some((units, engines)) = self.positive("cu_per_gpu").zip(self.positive("se_per_gpu"))
        {
            self.set_number("sqc_per_gpu", (units / engines / 2.0).ceil() * engines);
        }
        let channels = match &*self.architecture() {
            "gfx906" => Some((16.0, 32.0)),
            "gfx908" | "gfx90a" => Some((32.0, 32.0)),
            other if has_several_dies(other) => {
                self.positive("num_xcd").map(|dies| (16.0 * dies, 128.0))
            }
            _ => None,
        };
        if let Some((l2, hbm)) = channels {
            self.set_number("total_l2_chan", l2);
            self.set_number("num_hbm_channels", hbm);
        }
        self.complete();
    }

    /// A stated bandwidth is trusted over a stated number of channels, which is wrong for the MI300A.
    fn complete(&mut self) {
        if is_nvidia(&self.architecture()) {
            return;
        }
        for (name, usual) in USUAL {
            if self.text(name).is_none() {
                self.set_number(name, usual);
            }
        }
        match (self.positive("hbm_bw"), self.positive("max_mclk")) {
            (Some(bandwidth), Some(clock)) => {
                let channels = bandwidth * 1000.0 / (BYTES_PER_CHANNEL * clock);
                let is_whole = (channels - channels.round()).abs() < 1e-6;
                self.set_number(
                    "num_hbm_channels",
                    if is_whole { channels.round() } else { channels },
                );
            }
            (None, _) => self.derive_bandwidth(),
            (Some(_), None) => {}
        }
    }

    fn derive_bandwidth(&mut self) {
        if let Some((clock, channels)) =
            self.number("max_mclk").zip(self.number("num_hbm_channels"))
        {
            self.set_number("hbm_bw", clock * BYTES_PER_CHANNEL * channels / 1000.0);
        }
    }

    pub fn correct(&mut self, corrections: &[(String, String)]) -> Result<(), Error> {
        let refuse = |cause: String, remedy: &str| {
            Place::of(Path::new("--specs-correction")).error(cause, remedy)
        };
        let rate_per_clock = self
            .positive("hbm_bw")
            .zip(self.positive("max_mclk"))
            .map(|(rate, clock)| rate / clock);
        for (given, value) in corrections {
            let name = spec_name(given);
            if NUMERIC_SPECS.contains(&&*name) {
                let number = value.parse().ok().filter(|number| (0.0..1e15).contains(number));
                let wrong = || {
                    refuse(
                        format!("{given} must be a number, not '{value}'"),
                        "Give it as in num_xcd:8,max_sclk:2100",
                    )
                };
                self.set_number(&name, number.ok_or_else(wrong)?);
            } else if name == ARCHITECTURE || self.text(&name).is_some() {
                self.set(&name, value.clone());
            } else {
                return Err(refuse(
                    format!("there is no spec called {given}"),
                    &format!("Choose from {ARCHITECTURE}, {}", NUMERIC_SPECS.join(", ")),
                ));
            }
            self.corrected.push(name);
        }
        let has = |name: &str| self.corrected.iter().any(|known| known == name);
        if (has("max_mclk") || has("num_hbm_channels")) && !has("hbm_bw") {
            // NVIDIA's specs have no channels.
            match rate_per_clock
                .zip(self.number("max_mclk"))
                .filter(|_| is_nvidia(&self.architecture()))
            {
                Some((rate, clock)) => self.set_number("hbm_bw", rate * clock),
                None => self.derive_bandwidth(),
            }
        }
        Ok(())
    }

    /// Such as `gfx942`, without features such as `:xnack-`.
    pub fn architecture(&self) -> String {
        let stated = self.text(ARCHITECTURE).unwrap_or_default();
        stated.split(':').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    pub fn fields(&self) -> &[(String, String)] {
        &self.fields
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    pub(crate) fn number(&self, name: &str) -> Option<f64> {
        self.text(name)?.parse().ok()
    }

    pub(crate) fn positive(&self, name: &str) -> Option<f64> {
        self.number(name).filter(|&number| number > 0.0)
    }

    pub fn set(&mut self, name: &str, value: String) {
        match self.fields.iter_mut().find(|(known, _)| known == name) {
            Some((_, known)) => *known = value,
            None => self.fields.push((name.into(), value)),
        }
    }

    pub fn set_number(&mut self, name: &str, number: f64) {
        self.set(name, if number.is_nan() { String::new() } else { number.to_string() });
    }

    /// Of the specs that make two GPUs different kinds.
    pub(super) fn first_difference(&self, other: &Self) -> Option<&'static str> {
        [ARCHITECTURE, "cu_per_gpu", "num_xcd", "total_l2_chan"]
            .into_iter()
            .find(|name| self.text(name) != other.text(name))
    }
}
