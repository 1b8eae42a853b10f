//! CUPTI's range profiler on one context. It runs a kernel as often as its counters need, and puts the
//! GPU's memory back in between.

use std::ffi::{CStr, c_char};

use longpole_spool::cupti_metrics::{DURATION, Failure, Metrics, Profiler};

use crate::cuda::cupti;
use crate::{gpu, thread};

const PROFILER: Profiler = Profiler(cupti::find);
/// More than the one that we want, so that a stray kernel is noticed.
const MOST_RANGES: usize = 4;

pub struct Session {
    object: usize,
    groups: Vec<Metrics>,
    /// The group that `counts` are for.
    current: Option<usize>,
    counts: Vec<u8>,
    context: usize,
}

impl Session {
    pub fn new(context: usize, device: u32) -> Result<Self, Failure> {
        // SAFETY: the words are the members in CUPTI's headers, and point to what is as long as they say.
        unsafe {
            PROFILER.call(c"cuptiProfilerInitialize", [])?;
            let [_, chip] = PROFILER.call(c"cuptiDeviceGetChipName", [device as usize, 0])?;
            let [_, bytes, _] =
                PROFILER.call(c"cuptiProfilerGetCounterAvailability", [context, 0, 0])?;
            let mut availability = vec![0u8; bytes];
            PROFILER.call(
                c"cuptiProfilerGetCounterAvailability",
                [context, bytes, availability.as_mut_ptr() as usize],
            )?;
            let of_group = |names: &Vec<_>| {
                configure(CStr::from_ptr(chip as *const c_char), &availability, names)
            };
            let all = gpu::options()
                .counter_groups
                .iter()
                .map(of_group)
                .collect::<Result<Vec<_>, _>>()?;
            let [_, object] = PROFILER.call(c"cuptiRangeProfilerEnable", [context, 0])?;
            Ok(Self { object, groups: all, current: None, counts: Vec::new(), context })
        }
    }

    /// An object counts only its first configuration. For another it gives no values, and no error.
    fn turn_to(&mut self, group: usize) -> Result<(), Failure> {
        let Metrics { addresses, names, .. } = &self.groups[group];
        // SAFETY: as in `new`. The old object is not used again.
        let [.., bytes] = unsafe {
            if self.current.take().is_some() {
                PROFILER.call(c"cuptiRangeProfilerDisable", [std::mem::take(&mut self.object)])?;
                [_, self.object] = PROFILER.call(c"cuptiRangeProfilerEnable", [self.context, 0])?;
            }
            let words = [
                self.object,
                addresses.as_ptr() as usize,
                names.len(),
                MOST_RANGES,
                MOST_RANGES,
                0,
            ];
            PROFILER.call(c"cuptiRangeProfilerGetCounterDataSize", words)?
        };
        (self.current, self.counts) = (Some(group), vec![0; bytes]);
        Ok(())
    }

    pub fn start(&mut self, turn: usize) -> Result<(), Failure> {
        const EACH_KERNEL_REPLAYED: usize = 1 | 2 << 32;
        const ONE_LEVEL_FROM_THE_FIRST: usize = 1 | 1 << 16;
        let group = turn % self.groups.len();
        if self.current != Some(group) {
            self.turn_to(group)?;
        }
        let (object, metrics, counts) = (self.object, &self.groups[group], &mut self.counts);
        let (bytes, counts, configuration) =
            (counts.len(), counts.as_mut_ptr() as usize, &metrics.configuration);
        let settings = [
            object,
            configuration.len(),
            configuration.as_ptr() as usize,
            bytes,
            counts,
            EACH_KERNEL_REPLAYED,
            MOST_RANGES,
            ONE_LEVEL_FROM_THE_FIRST,
            0,
            1,
        ];
        // SAFETY: as in `new`. The images stay in place until the next start.
        unsafe {
            PROFILER
                .call(c"cuptiRangeProfilerCounterDataImageInitialize", [object, bytes, counts])?;
            PROFILER.call_short(c"cuptiRangeProfilerSetConfig", settings, 2)?;
            PROFILER.call(c"cuptiRangeProfilerStart", [object]).map(drop)
        }
    }

    /// The names and values, the duration first. None unless just one kernel has run.
    pub fn stop(&mut self) -> Result<Vec<(&[u8], f64)>, Failure> {
        let Some(group) = self.current else { return Ok(Vec::new()) };
        let (object, counts, metrics) = (self.object, &self.counts, &self.groups[group]);
        // SAFETY: as in `new`.
        let [.., ranges] = unsafe {
            PROFILER.call_short(c"cuptiRangeProfilerStop", [object, 0, 0, 0], 1)?;
            PROFILER.call(c"cuptiRangeProfilerDecodeData", [object, 0])?;
            PROFILER.call(
                c"cuptiRangeProfilerGetCounterDataInfo",
                [counts.as_ptr() as usize, counts.len(), 0],
            )?
        };
        let values = if ranges == 1 { metrics.values(counts)? } else { Vec::new() };
        Ok(metrics.names.iter().map(|name| name.as_bytes()).zip(values).collect())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and is not used again.
        _ = unsafe { PROFILER.call(c"cuptiRangeProfilerDisable", [self.object]) };
    }
}

/// Leaves out the counters that the GPU lacks.
fn configure(chip: &CStr, availability: &[u8], group: &[String]) -> Result<Metrics, Failure> {
    let of = |names: &[String]| Metrics::new(PROFILER, chip, availability, names);
    let mut names = vec![DURATION.to_string()];
    names.extend(group.iter().filter(|name| *name != DURATION).cloned());
    of(&names).or_else(|_| {
        of(&names[..1])?;
        let lacking: Vec<_> = names.extract_if(.., |name| of(std::slice::from_ref(name)).is_err()).collect();
        thread::warn(&format!(
            "{} lacks these counters, so they were left out: {}. A whole name is such as dram__bytes.sum",
            chip.to_string_lossy(),
            lacking.join(" ")
        ));
        of(&names)
    })
}
