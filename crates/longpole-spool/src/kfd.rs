//! The CPUs and GPUs that AMD's kernel driver lists, for the runtime, the recorder and `longpole doctor`.

use std::fs;
use std::path::PathBuf;

/// Names a folder to read in place of the driver's, as it does for rocprofiler-sdk.
const TOPOLOGY_VARIABLE: &str = "ROCPROFILER_KFD_TOPOLOGY";
const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology";

pub struct Node {
    pub number: u32,
    /// A name and a number on each line.
    pub properties: String,
}

/// Without those that a container or a job may not use, whose properties cannot be read.
pub fn nodes() -> Vec<Node> {
    let root = PathBuf::from(std::env::var_os(TOPOLOGY_VARIABLE).unwrap_or(TOPOLOGY.into()));
    let folder = |number: u32| root.join(format!("nodes/{number}"));
    let read = |number| {
        let mut properties = fs::read_to_string(folder(number).join("properties")).ok()?;
        properties +=
            &format!("\ngpu_id {}", fs::read_to_string(folder(number).join("gpu_id")).ok()?);
        Some(Node { number, properties })
    };
    (0..).take_while(|&number| folder(number).exists()).filter_map(read).collect()
}

impl Node {
    pub fn all(&self) -> impl Iterator<Item = (&str, u64)> {
        self.properties.lines().filter_map(|line| {
            let (name, value) = line.split_once(' ')?;
            Some((name, value.trim().parse().ok()?))
        })
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.all().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn is_gpu(&self) -> bool {
        self.get("simd_count").is_some_and(|count| count > 0)
    }

    /// In hexadecimal. The partitions of one card share it.
    pub fn uuid(&self) -> Option<String> {
        self.get("unique_id").filter(|&id| id != 0).map(|id| format!("{id:016x}"))
    }

    /// Such as `gfx90a`.
    pub fn architecture(&self) -> Option<String> {
        let version = self.get("gfx_target_version").filter(|&version| version > 0)?;
        Some(format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100))
    }

    pub fn compute_units(&self) -> Option<u64> {
        self.get("simd_count")?.checked_div(self.get("simd_per_cu")?)
    }
}
