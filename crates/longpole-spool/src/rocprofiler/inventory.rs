//! What an SDK has to offer: kinds of records, agents, counters and ways to sample.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use super::abi::{self, AgentInfo, CounterInfo, SUCCESS, SamplingOffer, Status};
use super::library::{Refusal, Sdk};
use crate::handle::text;

pub struct Agent {
    /// Differs from run to run.
    pub id: u64,
    /// In the kernel driver's topology.
    pub node: u32,
    pub is_gpu: bool,
    /// False if `ROCR_VISIBLE_DEVICES` or the like hides it.
    pub is_visible: bool,
    /// As in `gfx942`.
    pub architecture: String,
    pub product: String,
}

pub struct Counter {
    pub id: u64,
    pub name: String,
    pub description: String,
    /// A counter has a block of the hardware, or an expression of other counters.
    pub block: String,
    pub expression: String,
    /// A property of the GPU, for use in expressions.
    pub is_constant: bool,
}

#[derive(Clone)]
pub struct Dimension {
    pub id: u64,
    pub name: String,
    pub instances: usize,
}

/// A kind of callback or record, with the number and name of each of its operations.
type Kind = (u32, Vec<(i32, String)>);

extern "C" fn add_kind(kind: u32, kinds: &mut Vec<u32>) -> c_int {
    kinds.push(kind);
    0
}

extern "C" fn add_operation(_: u32, operation: i32, operations: &mut Vec<i32>) -> c_int {
    operations.push(operation);
    0
}

unsafe extern "C" fn add_all<T: Copy>(
    _: u64,
    items: *const T,
    count: usize,
    all: &mut Vec<T>,
) -> Status {
    // SAFETY: the SDK passes that many items.
    all.extend((0..count).map(|index| unsafe { items.add(index).read() }));
    SUCCESS
}

unsafe extern "C" fn add_agents(
    _: u32,
    infos: *const *const u64,
    count: usize,
    all: &mut Vec<Agent>,
) -> Status {
    // SAFETY: the SDK passes that many agents, whose strings are null or C strings.
    all.extend((0..count).filter_map(|index| unsafe {
        abi::read(infos.add(index).read()).map(|info: AgentInfo| Agent {
            id: info.id,
            node: info.node,
            is_gpu: info.kind == abi::AGENT_GPU,
            is_visible: info.visibility & 1 != 0,
            architecture: text(info.name),
            product: text(info.product),
        })
    }));
    SUCCESS
}

/// Each offer begins with its size, which is the distance to the next.
unsafe extern "C" fn add_offers(
    first: *const SamplingOffer,
    count: usize,
    all: &mut Vec<SamplingOffer>,
) -> Status {
    // SAFETY: the SDK passes that many offers.
    all.extend((0..count).filter_map(|index| unsafe {
        abi::read::<SamplingOffer>(first.byte_add(index * (*first).size as usize).cast())
    }));
    SUCCESS
}

fn name_from(query: impl FnOnce(&mut *const c_char, &mut u64) -> Status) -> String {
    let mut name = null();
    query(&mut name, &mut 0);
    // SAFETY: the SDK has left the null, or put a C string there.
    unsafe { text(name) }
}

macro_rules! kind_by_name {
    ($method:ident: $kinds:ident, $kind_name:ident, $operations:ident, $operation_name:ident) => {
        pub fn $method(&self, name: &str) -> Option<Kind> {
            let (mut kinds, mut operations) = (Vec::new(), Vec::new());
            (self.$kinds)(add_kind, &mut kinds);
            let kind = (kinds.into_iter()).find(|&kind| {
                name_from(|out, length| (self.$kind_name)(kind, out, length)) == name
            })?;
            (self.$operations)(kind, add_operation, &mut operations);
            let named =
                |id| (id, name_from(|out, length| (self.$operation_name)(kind, id, out, length)));
            Some((kind, operations.into_iter().map(named).collect()))
        }
    };
}

impl Sdk {
    kind_by_name!(callback_kind: callback_kinds, callback_kind_name, callback_operations, callback_operation_name);
    kind_by_name!(buffer_kind: buffer_kinds, buffer_kind_name, buffer_operations, buffer_operation_name);

    pub fn list_agents(&self) -> Result<Vec<Agent>, Refusal> {
        let mut agents = Vec::new();
        self.check((self.agents)(
            abi::AGENT_VERSION_0,
            add_agents,
            size_of::<AgentInfo>(),
            &mut agents,
        ))?;
        Ok(agents)
    }

    pub fn list_counters(&self, agent: &Agent) -> Result<Vec<Counter>, Refusal> {
        let mut ids = Vec::new();
        self.check(self.counters.map(|list| list(agent.id, add_all, &mut ids)))?;
        let counter = |id| {
            let none = null();
            // The second is room for an SDK whose struct has grown.
            let mut infos = [CounterInfo {
                id,
                name: none,
                description: none,
                block: none,
                expression: none,
                flags: 0,
            }; 2];
            self.check(
                self.counter_info.map(|query| query(id, abi::COUNTER_VERSION_0, &mut infos)),
            )?;
            let [info, _] = infos;
            // SAFETY: the SDK has left the nulls, or put C strings there.
            let [name, description, block, expression] =
                [info.name, info.description, info.block, info.expression]
                    .map(|it| unsafe { text(it) });
            Ok(Counter {
                id,
                name,
                description,
                block,
                expression,
                is_constant: info.flags & 1 != 0,
            })
        };
        ids.into_iter().map(counter).collect()
    }

    /// Empty if the SDK cannot tell.
    pub fn list_dimensions(&self, counter: &Counter) -> Vec<Dimension> {
        let mut infos = Vec::new();
        self.dimensions.map(|list| list(counter.id, add_all, &mut infos));
        let dimension = |abi::DimensionInfo { name, instances, id }| {
            // SAFETY: the SDK keeps the name for good.
            Dimension { id, name: unsafe { text(name) }, instances }
        };
        infos.into_iter().map(dimension).collect()
    }

    pub fn list_sampling_offers(&self, agent: &Agent) -> Result<Vec<SamplingOffer>, Refusal> {
        let mut offers = Vec::new();
        self.check(self.sampling_offers.map(|list| list(agent.id, add_offers, &mut offers)))?;
        Ok(offers)
    }
}

impl SamplingOffer {
    pub fn allows(&self, method: u32, unit: u32, interval: u64) -> bool {
        (self.method, self.unit) == (method, unit)
            && (self.least..=self.most).contains(&interval)
            && (self.flags != abi::INTERVAL_IS_POWER_OF_2 || interval.is_power_of_two())
    }

    /// The flags that ask for it.
    pub fn as_flags(&self) -> String {
        let method = if self.method == abi::METHOD_STOCHASTIC { "stochastic" } else { "host_trap" };
        let unit = match self.unit {
            abi::UNIT_INSTRUCTIONS => "instructions",
            abi::UNIT_CYCLES => "cycles",
            _ => "time",
        };
        let Self { least, most, .. } = self;
        let rule = if self.flags == abi::INTERVAL_IS_POWER_OF_2 { ", a power of 2" } else { "" };
        format!(
            "--pc-sampling-method {method} --pc-sampling-unit {unit} --pc-sampling-interval N ({least} to {most}{rule})"
        )
    }
}
