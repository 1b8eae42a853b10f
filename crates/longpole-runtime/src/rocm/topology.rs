//! The GPUs, as the kernel's driver lists them. A message's `device` is the number of a node there.

use std::sync::OnceLock;

use longpole_spool::gpu::DEFAULT_STREAM_OF;
use longpole_spool::kfd::{self, Node};
use longpole_spool::message::Message;

/// The node of each of HIP's devices.
static DEVICES: OnceLock<Vec<u32>> = OnceLock::new();

/// Describes all nodes, the first time that it is called. `product` gives a node's marketing name, or nothing.
pub fn announce(product: impl Fn(u32) -> Vec<u8>) {
    DEVICES.get_or_init(|| {
        let nodes = crate::gpu::with_waits_hidden(kfd::nodes);
        super::with_work_stream(|out| {
            for Node { number, properties } in &nodes {
                let (node, properties) = (*number, properties.as_bytes());
                out.write(&Message::KfdNode { node, product: &product(node), properties });
            }
            for &Node { number: device, .. } in nodes.iter().filter(|node| node.is_gpu()) {
                let (id, default_stream) = (context_of(device), DEFAULT_STREAM_OF | device);
                out.write(&Message::GpuContext { id, root: id, device, default_stream });
            }
        });
        let variable = |name| std::env::var(name).ok();
        let hips = variable("HIP_VISIBLE_DEVICES").filter(|list| !list.is_empty());
        let lists = [variable("ROCR_VISIBLE_DEVICES"), hips.or(variable("CUDA_VISIBLE_DEVICES"))];
        let gpus = nodes.iter().filter(|node| node.is_gpu()).collect();
        lists
            .iter()
            .flatten()
            .fold(gpus, |gpus, list| visible(gpus, list))
            .iter()
            .map(|it| it.number)
            .collect()
    });
}

/// A list has numbers or beginnings of UUIDs, and ends at the first that names no further GPU.
fn visible<'a>(gpus: Vec<&'a Node>, list: &str) -> Vec<&'a Node> {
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

/// `None` if HIP has no device of that number.
pub fn node_of(ordinal: u32) -> Option<u32> {
    announce(|_| Vec::new());
    DEVICES.get()?.get(ordinal as usize).copied()
}

/// HIP has one context for each GPU.
pub fn context_of(node: u32) -> u32 {
    node + 1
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
            visible(nodes.iter().collect(), list).iter().map(|it| it.number).collect::<Vec<_>>()
        };
        assert_eq!(chosen("2, 0"), [5, 2]);
        assert_eq!(chosen("GPU-DEF0,0,0,2"), [3, 2]);
        assert_eq!(chosen("1,7,0"), [3]);
        assert_eq!(chosen("-1"), []);
    }
}
