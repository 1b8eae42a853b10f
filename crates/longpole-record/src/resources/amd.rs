//! The files in which the amdgpu driver shows a GPU's gauges.

use std::fs;
use std::path::{Path, PathBuf};

use super::gpus::Gauges;

pub fn open(render_minor: &str) -> Result<impl Fn() -> Gauges + use<>, String> {
    let device = PathBuf::from(format!("/sys/class/drm/renderD{render_minor}/device"));
    let sensors = fs::read_dir(device.join("hwmon")).into_iter().flatten().flatten().next();
    let sensors =
        sensors.map(|entry| entry.path()).ok_or(format!("{} has no sensors", device.display()))?;
    // Models differ in which of two files they have.
    let first = |folder: &Path, names: &[&str], unit: f64| {
        let number = |name| fs::read_to_string(folder.join(name)).ok()?.trim().parse::<f64>().ok();
        Some(names.iter().find_map(number)? / unit)
    };
    Ok(move || {
        [
            first(&device, &["gpu_busy_percent"], 1.0),
            first(&device, &["mem_info_vram_used"], 1.0),
            first(&sensors, &["power1_input", "power1_average"], 1e6),
            first(&sensors, &["freq1_input"], 1e6),
            first(&sensors, &["freq2_input"], 1e6),
            first(&sensors, &["temp1_input", "temp2_input"], 1e3),
        ]
    })
}
