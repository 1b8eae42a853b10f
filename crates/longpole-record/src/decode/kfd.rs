//! Makes an agent of a node of AMD's driver, with the properties that rocprofv3 would give it.

use longpole_spool::kfd::Node;
use longpole_trace::{Agent, AgentId, AgentKind, Argument, Value, text};

use super::Index;

pub fn agent(node: &Node, product: &[u8], index: &mut Index) -> AgentId {
    let agents = || index.catalog.agents.iter();
    if let Some((id, _)) = agents().find(|(_, agent)| agent.node == Some(node.number)) {
        return id;
    }
    let kind = if node.is_gpu() { AgentKind::Gpu } else { AgentKind::Cpu };
    let earlier = || agents().filter(|(_, agent)| agent.node.is_some());
    let (logical_node, of_kind) =
        (earlier().count(), earlier().filter(|(_, agent)| agent.kind == kind).count());
    let per = |whole: &str, part: &str| node.get(whole)?.checked_div(node.get(part)?);
    let derived = [
        ("cu_count", node.compute_units()),
        ("num_shader_banks", per("array_count", "simd_arrays_per_engine")),
        (
            "max_waves_per_cu",
            node.get("max_waves_per_simd")
                .zip(node.get("simd_per_cu"))
                .map(|(a, b)| a.saturating_mul(b)),
        ),
    ];
    let properties =
        node.all().chain(derived.into_iter().filter_map(|(name, value)| Some((name, value?))));
    let argument = |(name, value): (&str, u64)| Argument {
        name: name.into(),
        declared_type: None,
        value: Value::from_text(&value.to_string()),
    };
    // The first CPU may be there already, as the place of host memory.
    let id = match (kind, of_kind) {
        (AgentKind::Cpu, 0) => index.cpu(),
        _ => index.new_agent(kind, of_kind as u32),
    };
    let row = index.catalog.agents.edit(id);
    *row = Agent {
        name: Some(text::from_bytes(product))
            .filter(|name| !name.is_empty())
            .or(node.architecture()),
        uuid: node.uuid(),
        node: Some(node.number),
        logical_node: Some(logical_node as u32),
        architecture: node.architecture(),
        properties: Some(properties.map(argument).collect()),
        ..row.clone()
    };
    id
}
