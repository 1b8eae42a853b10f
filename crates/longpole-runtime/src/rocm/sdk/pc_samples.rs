//! PC sampling. Each place that is hit is described once, and the recorder adds its source line.

use std::collections::BTreeMap;
use std::sync::Mutex;

use longpole_spool::gpu_options::{PcSampling, SamplingUnit};
use longpole_spool::message::Message;
use longpole_spool::rocprofiler::abi::{self, Header, HostTrapSample, StochasticSample};
use longpole_spool::rocprofiler::{Agent, Release};

use super::buffers::{self, Flaw};
use super::disassembler::{Comgr, Disassembler};
use super::{Collector, code_objects};
use crate::gpu::work::WorkStream;
use crate::rocm::hip::Origin;
use crate::{gpu, lock, sys, thread};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    code_object: u64,
    offset: u64,
    /// Of a stochastic sample: the type of the instruction, and why it was not issued.
    state: Option<[u32; 2]>,
}

struct Sampler {
    is_started: bool,
    comgr: Option<Comgr>,
    /// By their agents.
    disassemblers: BTreeMap<u64, Option<Disassembler>>,
    objects: BTreeMap<u64, Option<(Disassembler, Vec<u8>)>>,
    sites: BTreeMap<Site, u32>,
    invalid: u64,
}

static SAMPLER: Mutex<Sampler> = Mutex::new(Sampler {
    is_started: false,
    comgr: None,
    disassemblers: BTreeMap::new(),
    objects: BTreeMap::new(),
    sites: BTreeMap::new(),
    invalid: 0,
});

pub fn start(collector: &Collector) {
    let Some(wish) = gpu::options().pc_sampling else { return };
    match try_start(collector, wish) {
        Ok(is_started) => {
            let comgr = Comgr::find(&collector.sdk);
            let mut sampler = lock(&SAMPLER);
            (sampler.is_started, sampler.comgr) = (is_started, comgr);
        }
        Err(problem) => thread::warn(&format!("no PC samples were taken: {problem}")),
    }
}

/// Returns whether any GPU is sampled.
fn try_start(collector: &Collector, wish: PcSampling) -> Result<bool, Box<dyn std::error::Error>> {
    if wish.is_stochastic && collector.sdk.release == Release::Zero6 {
        return Err("stochastic sampling takes ROCm 7. Use --pc-sampling-method host_trap".into());
    }
    let context = collector.new_context()?;
    let buffer = buffers::create(collector, context)?;
    let mut is_started = false;
    for gpu in collector.agents.iter().filter(|agent| agent.is_gpu && agent.is_visible) {
        match configure(collector, gpu, wish, (context, buffer)) {
            Ok(()) => is_started = true,
            Err(problem) => thread::warn(&format!(
                "no PC samples were taken on {}: {problem}",
                gpu.architecture
            )),
        }
    }
    if is_started {
        collector.start_context(context)?;
    }
    Ok(is_started)
}

fn configure(
    Collector { sdk, .. }: &Collector,
    gpu: &Agent,
    wish: PcSampling,
    (context, buffer): (u64, u64),
) -> Result<(), String> {
    let method = if wish.is_stochastic { abi::METHOD_STOCHASTIC } else { abi::METHOD_HOST_TRAP };
    let unit = match wish.unit {
        SamplingUnit::Instructions => abi::UNIT_INSTRUCTIONS,
        SamplingUnit::Cycles => abi::UNIT_CYCLES,
        SamplingUnit::Microseconds => abi::UNIT_TIME,
    };
    const NEEDS: &str = "PC sampling takes an MI200 or a later GPU, with the amdgpu driver and firmware of ROCm 6.4 or later";
    let offers = sdk.list_sampling_offers(gpu).map_err(|refusal| format!("{NEEDS} ({refusal})"))?;
    if offers.is_empty() {
        return Err(NEEDS.into());
    }
    if !offers.iter().any(|offer| offer.allows(method, unit, wish.interval)) {
        let offers: Vec<_> = offers.iter().map(|offer| offer.as_flags()).collect();
        return Err(format!("it offers only {}", offers.join(", or ")));
    }
    let status = sdk
        .sample_pcs
        .map(|sample| sample(context, gpu.id, method, unit, wish.interval, buffer, 0));
    sdk.check(status).map_err(|refusal| {
        format!("the driver refused ({refusal}). Stop other profilers and debuggers on that GPU, and leave out --pmc")
    })
}

/// # Safety
/// `header` must be that of a PC sample.
pub unsafe fn write(
    collector: &Collector,
    header: &Header,
    out: &mut WorkStream,
) -> Result<(), Flaw> {
    let mut sampler = lock(&SAMPLER);
    // SAFETY: the kind and the release tell the record's type.
    let (site, time_ns, dispatch, correlation, exec_mask, wave) = unsafe {
        match (collector.sdk.release, header.kind) {
            (Release::One, abi::SAMPLE_INVALID) => {
                sampler.invalid += 1;
                return Ok(());
            }
            (Release::One, abi::SAMPLE_HOST_TRAP)
            | (Release::Zero6, abi::SAMPLE_HOST_TRAP_IN_0_6) => {
                let it: HostTrapSample = abi::read(header.payload).ok_or(Flaw::Unreadable)?;
                let site = Site { code_object: it.code_object, offset: it.offset, state: None };
                (site, it.time, it.dispatch, it.correlation, it.exec_mask, None)
            }
            (Release::One, abi::SAMPLE_STOCHASTIC) => {
                let it: StochasticSample = abi::read(header.payload).ok_or(Flaw::Unreadable)?;
                let state = Some([it.instruction_type(), it.stall_reason()]);
                let site = Site { code_object: it.code_object, offset: it.offset, state };
                (
                    site,
                    it.time,
                    it.dispatch,
                    it.correlation,
                    it.exec_mask,
                    Some((it.is_issued(), it.waves)),
                )
            }
            _ => return Err(Flaw::Unreadable),
        }
    };
    if let Some(correlation) = Origin(correlation.external).correlation() {
        let site = sampler.id_of(site, collector, out);
        out.write(&Message::PcSample { site, time_ns, dispatch, correlation, exec_mask, wave });
    }
    Ok(())
}

impl Sampler {
    fn id_of(&mut self, site: Site, collector: &Collector, out: &WorkStream) -> u32 {
        if let Some(&id) = self.sites.get(&site) {
            return id;
        }
        let (Site { code_object, offset, state }, id) = (site, self.sites.len() as u32);
        if !self.objects.contains_key(&code_object) {
            let object = self.open(code_object, collector, out);
            self.objects.insert(code_object, object);
        }
        let object = self.objects.get(&code_object).and_then(Option::as_ref);
        let instruction =
            object.and_then(|(disassembler, image)| disassembler.instruction(image, offset));
        let namers = [collector.sdk.instruction_type_name, collector.sdk.stall_reason_name];
        let [instruction_type, stall_reason] = [0, 1].map(|which| {
            // SAFETY: a name is null or a static C string.
            namers[which]
                .zip(state)
                .map_or(&[][..], |(name, state)| unsafe { sys::c_bytes(name(state[which])) })
        });
        let instruction = &instruction.unwrap_or_default();
        out.write(&Message::PcSite {
            id,
            code_object,
            offset,
            instruction,
            instruction_type,
            stall_reason,
        });
        self.sites.insert(site, id);
        id
    }

    /// `None` also for the driver's own code, which is in no code object.
    fn open(
        &mut self,
        id: u64,
        collector: &Collector,
        out: &WorkStream,
    ) -> Option<(Disassembler, Vec<u8>)> {
        const LINE_TABLE: &[u8] = b".debug_line\0";
        let (agent, image) = code_objects::take_object(id)?;
        let unreadable = |uri: &String| {
            out.warn(&format!("some PC samples have no instruction or source line, since {uri} could not be read. Keep that file until the program ends"))
        };
        let image = image.inspect_err(unreadable).ok()?;
        if image.windows(LINE_TABLE.len()).any(|name| name == LINE_TABLE) {
            out.write(&Message::CodeObject { id, image: &image });
        }
        let architecture = &collector.agent(agent)?.architecture;
        let disassembler = *self
            .disassemblers
            .entry(agent)
            .or_insert_with(|| self.comgr?.disassembler(architecture));
        if disassembler.is_none() {
            out.warn(&format!("PC samples have no instructions, since no libamd_comgr that knows {architecture} is beside rocprofiler-sdk. Install ROCm's comgr"));
        }
        Some((disassembler?, image))
    }
}

pub fn finish() {
    let sampler = lock(&SAMPLER);
    if sampler.invalid > 0 {
        thread::warn(&format!(
            "{} PC samples were left out, since the GPU marked them as invalid",
            sampler.invalid
        ));
    } else if sampler.is_started && sampler.sites.is_empty() {
        thread::warn(gpu::NO_PC_SAMPLES);
    }
}
