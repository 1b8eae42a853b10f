//! An entry of `agents`. Its keys are the CSV's columns, except that it splits some of them.

use longpole_trace::{Agent, AgentKind, Argument, Value, text};
use serde_json::{Map, Value as Json, json};

use crate::json_reader::{Fault, JsonReader, parse_whole_float};

const CPU: u64 = 1;
const GPU: u64 = 2;
const UUID_BYTES: usize = 16;

/// In the order of the CSV's columns.
const PROPERTIES: &str = "cpu_cores_count simd_count cpu_core_id_base simd_id_base \
    max_waves_per_simd lds_size_in_kb gds_size_in_kb num_gws wave_front_size num_xcc cu_count \
    array_count num_shader_banks simd_arrays_per_engine cu_per_simd_array simd_per_cu \
    max_slots_scratch_cu gfx_target_version vendor_id device_id location_id domain \
    drm_render_minor num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine \
    num_cp_queues max_engine_clk_ccompute max_engine_clk_fcompute sdma_fw_version fw_version \
    capability cu_per_engine max_waves_per_cu family_id workgroup_max_size grid_max_size \
    local_mem_size hive_id gpu_id workgroup_max_dim grid_max_dim vendor_name model_name";
const AXES: [&str; 3] = ["x", "y", "z"];

/// Each field's name and width, from the lowest bit up.
fn bit_fields(property: &str) -> &'static [(&'static str, u32)] {
    match property {
        "sdma_fw_version" => &[("uCodeSDMA", 10), ("uCodeRes", 10)],
        "fw_version" => &[("uCode", 10), ("Major", 6), ("Minor", 8), ("Stepping", 8)],
        "capability" => &[
            ("HotPluggable", 1),
            ("HSAMMUPresent", 1),
            ("SharedWithGraphics", 1),
            ("QueueSizePowerOfTwo", 1),
            ("QueueSize32bit", 1),
            ("QueueIdleEvent", 1),
            ("VALimit", 1),
            ("WatchPointsSupported", 1),
            ("WatchPointsTotalBits", 4),
            ("DoorbellType", 2),
            ("AQLQueueDoubleMap", 1),
            ("DebugTrapSupported", 1),
            ("WaveLaunchTrapOverrideSupported", 1),
            ("WaveLaunchModeSupported", 1),
            ("PreciseMemoryOperationsSupported", 1),
            ("DEPRECATED_SRAM_EDCSupport", 1),
            ("Mem_EDCSupport", 1),
            ("RASEventNotify", 1),
            ("ASICRevision", 4),
            ("SRAM_EDCSupport", 1),
            ("SVMAPISupported", 1),
            ("CoherentHostAccess", 1),
            ("DebugSupportedFirmware", 1),
        ],
        _ => &[],
    }
}

pub struct Entry(pub Json);

impl Entry {
    pub fn read(json: &mut JsonReader) -> Result<Self, Fault> {
        let mut members = Map::new();
        json.object(|json, key| match key {
            // These lists are most of a small file.
            b"caches" | b"io_links" | b"mem_banks" => json.skip(),
            _ => json.value().map(|value| drop(members.insert(text::from_bytes(key), value))),
        })?;
        Ok(Self(members.into()))
    }

    pub fn handle(&self) -> Option<u64> {
        whole(&self.0["id"]["handle"])
    }

    pub fn kind(&self) -> AgentKind {
        match whole(&self.0["type"]) == Some(GPU) || self.0["type"] == "GPU" {
            true => AgentKind::Gpu,
            false => AgentKind::Cpu,
        }
    }

    /// Early releases do not have it.
    pub fn index(&self) -> Option<u32> {
        self.number("logical_node_type_id")
    }

    pub fn logical_node(&self) -> Option<u32> {
        self.number("logical_node_id")
    }

    fn number(&self, key: &str) -> Option<u32> {
        whole(&self.0[key])?.try_into().ok()
    }

    fn text(&self, key: &str) -> Option<String> {
        self.0[key].as_str().filter(|text| !text.is_empty()).map(String::from)
    }

    pub fn describe(&self, agent: &mut Agent) {
        (agent.node, agent.logical_node) = (self.number("node_id"), self.logical_node());
        (agent.name, agent.architecture) = match agent.kind {
            AgentKind::Cpu => (self.text("product_name").or(self.text("name")), None),
            AgentKind::Gpu => (self.text("product_name"), self.text("name")),
        };
        agent.uuid = self.uuid();
        agent.properties = Some(self.properties()).filter(|properties| !properties.is_empty());
    }

    fn uuid(&self) -> Option<String> {
        let byte = |at| whole(&self.0["uuid"]["bytes"][format!("value{at}")])?.try_into().ok();
        let bytes: Vec<u8> = (0..UUID_BYTES).map(byte).collect::<Option<_>>()?;
        bytes.iter().any(|&byte| byte != 0).then(|| text::hex(&bytes))
    }

    fn properties(&self) -> Vec<Argument> {
        let mut properties = Vec::new();
        let mut add = |name: &str, value: &Json| {
            let value = match value {
                Json::Number(number) => {
                    Value::from_text(&whole(value).map_or(number.to_string(), |it| it.to_string()))
                }
                Json::String(text) if !text.is_empty() => Value::Text(text.clone()),
                _ => return,
            };
            properties.push(Argument::untyped(name, value));
        };
        for name in PROPERTIES.split(' ') {
            let (value, fields) = (&self.0[name], bit_fields(name));
            if name.ends_with("_dim") {
                AXES.iter().for_each(|axis| add(&format!("{name}_{axis}"), &value[axis]));
            } else if fields.is_empty() {
                add(name, value);
            } else {
                let joined = fields.iter().rev().try_fold(0, |bits, (field, width)| {
                    Some(bits << width | whole(&value[field])?)
                });
                add(name, &joined.into());
            }
        }
        properties
    }
}

fn whole(number: &Json) -> Option<u64> {
    number.as_u64().or_else(|| parse_whole_float(number.as_number()?.to_string().as_bytes()))
}

/// Handle 0 stands for no agent.
pub fn handle(number: u32) -> u64 {
    u64::from(number) + 1
}

pub fn entry(agent: &Agent, number: u32) -> Json {
    let is_gpu = agent.kind == AgentKind::Gpu;
    let name = if is_gpu { &agent.architecture } else { &agent.name };
    let mut entry = json!({
        "size": 312,
        "id": {"handle": handle(number)},
        "type": if is_gpu { GPU } else { CPU },
        "name": name.as_deref().unwrap_or(""),
        "product_name": agent.name.as_deref().unwrap_or(""),
        "node_id": agent.node.filter(|_| agent.logical_node == Some(number)).unwrap_or(number),
        "logical_node_id": number,
        "logical_node_type_id": agent.index,
        "gpu_index": if is_gpu { i64::from(agent.index) } else { -1 },
        "runtime_visibility": {"hsa": null, "hip": null, "rccl": null, "rocdecode": null},
        "uuid": {"bytes": uuid_bytes(agent.uuid.as_deref().unwrap_or(""))},
        "mem_banks_count": 0, "mem_banks": [],
        "caches_count": 0, "caches": [],
        "io_links_count": 0, "io_links": [],
    });
    let property = |name: &str| match agent.property(name) {
        Some(Value::Int(number)) => json!(number),
        Some(Value::Uint(number)) => json!(number),
        // Scripts tell CPUs from GPUs by these.
        None if name == if is_gpu { "cpu_cores_count" } else { "simd_count" } => json!(0),
        None if name.ends_with("_name") => json!(""),
        other => other.map(Value::to_string).into(),
    };
    for name in PROPERTIES.split(' ') {
        let fields = bit_fields(name);
        entry[name] = if name.ends_with("_dim") {
            AXES.into_iter().map(|axis| (axis, property(&format!("{name}_{axis}")))).collect()
        } else if fields.is_empty() {
            property(name)
        } else {
            let mut bits = property(name).as_u64();
            let split = |&(field, width): &(&'static str, u32)| {
                let value = bits.map(|bits| bits % (1 << width));
                bits = bits.map(|bits| bits >> width);
                (field, value)
            };
            fields.iter().map(split).collect()
        };
    }
    entry
}

/// All zeroes stand for none.
fn uuid_bytes(uuid: &str) -> Json {
    let digits = uuid.trim_start_matches("GPU-").replace('-', "");
    let bytes = u128::from_str_radix(&digits, 16).unwrap_or(0).to_be_bytes();
    (0..UUID_BYTES).map(|at| (format!("value{at}"), bytes[at])).collect()
}
