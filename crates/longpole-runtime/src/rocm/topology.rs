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
        kfd::visible(&nodes).iter().map(|gpu| gpu.number).collect()
    });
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
