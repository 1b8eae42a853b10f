//! PC sampling. The GPU samples warps without stopping kernels, and CUPTI counts the samples by
//! instruction and stall reason. They have no times, and do not say which launch they are of.

pub mod api;
pub mod lines;
mod sampler;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use longpole_spool::feature;
use longpole_spool::gpu_options::{PcSampling, SamplingUnit};

use super::as_our_own;
use super::cupti::{self, Cupti};
use crate::gpu::{self, captures, gate};
use crate::{clock, lock, session, sys, thread};
use sampler::Sampler;

/// `None` once it has finished.
type Shared = Arc<Mutex<Option<Sampler>>>;

/// By context. This lock is never held over a call of CUPTI.
static SAMPLERS: Mutex<BTreeMap<usize, Shared>> = Mutex::new(BTreeMap::new());
static FOLLOWS_GATE: AtomicBool = AtomicBool::new(false);
/// What all samplers were last told: a `bool`, or [`UNTOLD`] if there is a new one.
static IS_ON: AtomicU8 = AtomicU8::new(UNTOLD);
const UNTOLD: u8 = 2;
static WAS_ENABLED: AtomicBool = AtomicBool::new(false);
static HAS_SAMPLES: AtomicBool = AtomicBool::new(false);

pub fn prepare() {
    let options = gpu::options();
    FOLLOWS_GATE.store(options.selected_regions || !options.periods.is_empty(), Relaxed);
}

pub fn wanted() -> Option<PcSampling> {
    gpu::options().pc_sampling.filter(|_| session::records(feature::PC_SAMPLES))
}

/// As a power of two of cycles, with a warning if that is not just what was asked for.
fn period(PcSampling { is_stochastic, unit, interval }: PcSampling) -> (u32, Option<String>) {
    // Within the error of rounding to a power of two, all of NVIDIA's GPUs run at this rate.
    const CYCLES_PER_MICROSECOND: f64 = 1700.0;
    let (cycles, asked) = match unit {
        SamplingUnit::Cycles => (interval as f64, "cycles"),
        SamplingUnit::Instructions => (interval as f64, "instructions"),
        SamplingUnit::Microseconds => (interval as f64 * CYCLES_PER_MICROSECOND, "µs"),
    };
    let halfway_up = (cycles * std::f64::consts::SQRT_2) as u64;
    let power = halfway_up.max(1).ilog2().clamp(5, 31);
    let is_exact = is_stochastic && unit == SamplingUnit::Cycles && interval == 1 << power;
    let method = if is_stochastic { "" } else { " by host trap" };
    let warning = format!(
        "PC samples were taken by the hardware every {} cycles, and not{method} every {interval} \
         {asked}: NVIDIA's GPUs have only the stochastic method, with a power of two of cycles",
        1u64 << power
    );
    (power, (!is_exact).then_some(warning))
}

pub fn on_new_context(cupti: &Cupti, context: usize) {
    let Some((period, warning)) = wanted().map(period) else { return };
    match Sampler::enable(cupti, context, period, FOLLOWS_GATE.load(Relaxed)) {
        Ok(sampler) => {
            warning.inspect(|warning| thread::warn(warning));
            lock(&SAMPLERS).insert(context, Arc::new(Mutex::new(Some(sampler))));
            IS_ON.store(UNTOLD, Relaxed);
            WAS_ENABLED.store(true, Relaxed);
        }
        Err(status) => thread::warn(&format!(
            "PC samples were not taken: {}",
            cupti.failure(
                "enabling them",
                status,
                "A GPU samples one context at a time, and not while another process or profiler \
                 reads its counters. It may also deny access to those (ERR_NVGPUCTRPERM); try as root"
            )
        )),
    }
}

/// The holder may be in CUPTI, waiting for a lock that our caller has.
fn with_deadline(shared: &Shared, action: impl FnOnce(&mut Option<Sampler>)) {
    const STEPS: u32 = 2000;
    for _ in 0..STEPS {
        match shared.try_lock() {
            Ok(mut sampler) => return action(&mut sampler),
            Err(TryLockError::Poisoned(_)) => break,
            Err(TryLockError::WouldBlock) => sys::sleep(Duration::from_millis(1)),
        }
    }
    // CUPTI still has the buffer's address.
    std::mem::forget(shared.clone());
    thread::warn("PC samples may be missing: CUPTI took too long to hand over the earlier ones");
}

fn finish(cupti: &Cupti, shared: &Shared) {
    with_deadline(shared, |sampler| sampler.take().into_iter().for_each(|it| it.finish(cupti)));
}

fn all() -> Vec<Shared> {
    lock(&SAMPLERS).values().cloned().collect()
}

pub fn on_end_of_context(cupti: &Cupti, context: usize) {
    let shared = lock(&SAMPLERS).remove(&context);
    shared.inspect(|shared| finish(cupti, shared));
}

pub fn on_new_module(cupti: &Cupti, cubin: &[u8]) {
    lines::keep(cupti, cubin);
    drain(cupti, Sampler::has_samples_waiting);
}

fn drain(cupti: &Cupti, is_due: fn(&Sampler) -> bool) {
    for shared in all() {
        if let Ok(mut sampler) = shared.try_lock()
            && let Some(sampler) = sampler.as_mut().filter(|sampler| is_due(sampler))
        {
            as_our_own(|| sampler.drain(cupti));
        }
    }
}

pub fn flush(cupti: &Cupti) {
    drain(cupti, |_| true);
}

pub fn finish_all(cupti: &Cupti) {
    as_our_own(|| all().iter().for_each(|shared| finish(cupti, shared)));
    if WAS_ENABLED.load(Relaxed) && !HAS_SAMPLES.load(Relaxed) {
        thread::warn(gpu::NO_PC_SAMPLES);
    }
}

/// To be called before anything is launched. Starting and stopping may wait for the GPU, which
/// would break a capture.
#[inline]
pub fn follow_gate() {
    if !FOLLOWS_GATE.load(Relaxed) || captures::is_any_under_way() {
        return;
    }
    let is_open = gate::is_open(clock::now());
    if IS_ON.swap(is_open.into(), Relaxed) != u8::from(is_open)
        && let Some(cupti) = cupti::get()
    {
        let switch = |sampler: &mut Option<Sampler>| {
            sampler.iter_mut().for_each(|sampler| sampler.switch(cupti, is_open));
        };
        as_our_own(|| all().iter().for_each(|shared| with_deadline(shared, switch)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_is_the_nearest_that_the_hardware_has() {
        let of = |unit, interval| {
            let (power, warning) = period(PcSampling { is_stochastic: true, unit, interval });
            (1u64 << power, warning.is_some())
        };
        assert_eq!(of(SamplingUnit::Cycles, 1 << 20), (1 << 20, false));
        assert_eq!(of(SamplingUnit::Cycles, 1000), (1024, true));
        assert_eq!(of(SamplingUnit::Cycles, 1400), (1024, true));
        assert_eq!(of(SamplingUnit::Cycles, 0), (32, true));
        assert_eq!(of(SamplingUnit::Instructions, 4096), (4096, true));
        assert_eq!(of(SamplingUnit::Microseconds, 10), (16384, true));
        assert_eq!(of(SamplingUnit::Microseconds, u64::MAX), (1 << 31, true));
    }
}
