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
    let read = |number| {
        let mut properties = fs::read_to_string(folder(number).join("properties")).ok()?;
        properties +=
            &format!("\ngpu_id {}", fs::read_to_string(folder(number).join("gpu_id")).ok()?);
        Some(Node { number, properties })
    };
    (0..).take_while(|&number| folder(number).exists()).filter_map(read).collect()
}

fn folder(node: u32) -> PathBuf {
    PathBuf::from(std::env::var_os(TOPOLOGY_VARIABLE).unwrap_or(TOPOLOGY.into()))
        .join(format!("nodes/{node}"))
}

impl Node {
    /// Its `caches` or `mem_banks`, each with its own properties.
    pub fn parts(&self, kind: &str) -> impl Iterator<Item = Self> {
        let folder = folder(self.number).join(kind);
        (0..).map_while(move |number| {
            Some(Self {
                number,
                properties: fs::read_to_string(folder.join(format!("{number}/properties"))).ok()?,
            })
        })
    }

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

/// The GPUs that HIP shows to this process, in its order.
pub fn visible(nodes: &[Node]) -> Vec<&Node> {
    let variable = |name| std::env::var(name).ok();
    let hips = variable("HIP_VISIBLE_DEVICES").filter(|list| !list.is_empty());
    let lists = [variable("ROCR_VISIBLE_DEVICES"), hips.or(variable("CUDA_VISIBLE_DEVICES"))];
    let gpus = nodes.iter().filter(|node| node.is_gpu()).collect();
    lists.iter().flatten().fold(gpus, |gpus, list| listed(gpus, list))
}

/// A list has numbers or beginnings of UUIDs, and ends at the first that names no further GPU.
fn listed<'a>(gpus: Vec<&'a Node>, list: &str) -> Vec<&'a Node> {
    let mut chosen = Vec::<&Node>::new();
    for word in list.split(',').map(|word| word.trim().to_ascii_lowercase()) {
        let gpu = match word.strip_prefix("gpu-") {
            Some(start) => {
                gpus.iter().find(|gpu| gpu.uuid().is_some_and(|it| it.starts_with(start)))
            }
            None => word.parse().ok().and_then(|place: usize| gpus.get(place)),
        };
        match gpu.filter(|gpu| chosen.iter().all(|known| known.number != gpu.number)) {
            Some(gpu) => chosen.push(gpu),
            None => break,
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_choose_by_number_and_by_uuid() {
        let nodes = [(2, 0xabc0_0000_0000_0001u64), (3, 0xdef0_0000_0000_0002), (5, 0)].map(
            |(number, id)| Node { number, properties: format!("simd_count 4\nunique_id {id}\n") },
        );
        let chosen = |list| {
            listed(nodes.iter().collect(), list).iter().map(|it| it.number).collect::<Vec<_>>()
        };
        assert_eq!(chosen("2, 0"), [5, 2]);
        assert_eq!(chosen("GPU-DEF0,0,0,2"), [3, 2]);
        assert_eq!(chosen("1,7,0"), [3]);
        assert_eq!(chosen("-1"), []);
    }
}
