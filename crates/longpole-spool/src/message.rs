//! Everything but function calls. Times are in clock ticks, and text is any bytes.

use crate::gpu::{
    Api, CountedLaunch, CounterValues, GpuSync, GpuWork, Interval, Launch, MemoryChange, Parameter,
    Place, StreamFlag,
};
use crate::mpi::Part;
use crate::openmp;
use crate::sampling::StackCopy;
use crate::waits::Entry;
use crate::wire::{wire_enum, wire_struct};

wire_enum! {
    pub enum Message<'a> {
        /// The runtime was loaded by `exec`. `arguments` are separated by NUL.
        1 => ProgramStart { time: u64, parent_pid: u32, rank: &'a [u8], arguments: &'a [u8] },
        2 => Forked { time: u64, parent_pid: u32 },
        /// The process is about to end of its own will.
        3 => Exiting { time: u64 },
        /// The process is about to `exec`, or with `failed` has come back from trying.
        4 => Executing { time: u64, failed: bool },
        /// The first message of a thread's stream. `again` if the thread ran on after its `ThreadEnd`.
        5 => ThreadStart { time: u64, stack_top: u64, again: bool },
        6 => ThreadName { tid: u32, name: &'a [u8], chosen_by_marker: bool },
        7 => ThreadEnd { time: u64 },
        /// Something could not be recorded. The text says what and how to get it.
        8 => Warning { text: &'a [u8] },
        /// Records that a vendor library lost.
        9 => Dropped { count: u64 },
        /// The thread waits for a list of [`crate::plan::Reply`] in [`crate::reply_file`].
        10 => PlanRequest { request: u32, modules: Vec<ModuleFile<'a>> },
        /// The outcome of applying a [`crate::plan::Reply`]. `failure` is empty on success.
        11 => Patched { module: u32, failure: &'a [u8] },
        12 => ModuleLoaded { time: u64, base: u64, path: &'a [u8] },
        13 => ModuleUnloaded { time: u64, base: u64 },
        /// A warning that holds only if the process does not end of its own will.
        14 => WarningIfCutShort { text: &'a [u8] },

        20 => Mark { time: u64, marker: Marker<'a> },
        21 => RangePush { time: u64, marker: Marker<'a> },
        22 => RangePop { time: u64, domain: u32 },
        23 => RangeStart { time: u64, id: u64, marker: Marker<'a> },
        /// May come from another thread than the start.
        24 => RangeStop { time: u64, id: u64 },

        29 => ApiFunction { id: u32, api: Api, name: &'a [u8], parameters: Vec<Parameter> },
        /// For arguments too long for an event. `values` hold them where the function's parameters say.
        30 => CallEnter { time: u64, correlation: u32, function: u32, values: &'a [u8] },
        32 => Gpu { device: u32, uuid: &'a [u8], name: &'a [u8] },
        33 => KernelName { id: u32, symbol: &'a [u8] },
        34 => Kernel { work: GpuWork, name: u32, launch: Launch },
        /// `addresses` are the source's and the destination's.
        35 => Copy {
            work: GpuWork,
            bytes: u64,
            source: Place,
            destination: Place,
            addresses: Option<(u64, u64)>,
        },
        36 => Memset { work: GpuWork, bytes: u64 },
        /// `tid` is zero if the call behind it is unknown.
        37 => Allocation {
            interval: Interval,
            tid: u32,
            correlation: u32,
            change: MemoryChange,
            place: Place,
            address: u64,
            bytes: u64,
        },
        /// A call that succeeded, or a loop of polls that ended with one.
        38 => GpuStep { start: u64, end: u64, sync: GpuSync, api: Api, name: &'a [u8] },
        /// `root` is the context that a green context is part of, and otherwise `id`.
        39 => GpuContext { id: u32, root: u32, device: u32, default_stream: u32 },
        40 => GpuStream { id: u32, context: u32, flag: StreamFlag },
        /// One of AMD's CPUs or GPUs. `node` is its `device` in other messages.
        41 => KfdNode { node: u32, product: &'a [u8], properties: &'a [u8] },

        // rocprofiler-sdk, from 45.
        /// Of the thread's open call, as a name, a mangled type and a text each.
        45 => CallArguments { correlation: u32, api: Api, arguments: Vec<[&'a [u8]; 3]> },
        /// Of which only the address is known.
        46 => Free { interval: Interval, tid: u32, correlation: u32, is_virtual: bool, address: u64 },
        47 => Scratch {
            interval: Interval,
            tid: u32,
            correlation: u32,
            operation: &'a [u8],
            device: u32,
            queue: u64,
            flags: u32,
            bytes: Option<u64>,
        },
        /// The thread waits for [`crate::reply_file`], which is empty if the kernel gets no counters.
        48 => KernelQuestion { request: u32, symbol: &'a [u8] },
        49 => Counts { counted: CountedLaunch, counters: Vec<CounterValues<'a>> },
        /// An ELF file that has source lines.
        50 => CodeObject { id: u64, image: &'a [u8] },
        /// What many PC samples have in common. A text that is not known is empty.
        51 => PcSite {
            id: u32,
            code_object: u64,
            offset: u64,
            instruction: &'a [u8],
            instruction_type: &'a [u8],
            stall_reason: &'a [u8],
        },
        /// A stochastic one has `wave`: whether the instruction was issued, and how many waves there were.
        52 => PcSample {
            site: u32,
            time_ns: u64,
            dispatch: u64,
            correlation: u32,
            exec_mask: u64,
            wave: Option<(bool, u32)>,
        },

        // CUPTI, from 55.
        /// The samples at one instruction that were read at `time`, by stall reason. An empty
        /// reason stands for those at which it was issued.
        55 => PcCounts {
            time: u64,
            function: &'a [u8],
            offset: u64,
            source: Option<&'a [u8]>,
            counts: Vec<(&'a [u8], u32)>,
        },
        56 => PcSamplesDropped { count: u64 },

        // Waits, from 60.
        60 => LibcCall { entry: Entry, end: u64 },

        // OpenMP and probe costs, from 80.
        /// What tracing added to so many calls.
        80 => ProbeCost { calls: u32, inside_ticks: u64, outside_ticks: u64 },
        /// The master began a region, which has a number of its own in its image.
        81 => OpenMpFork { time: u64, region: u32 },
        /// The object is a lock's address, or else the thread's region.
        82 => OpenMpWait { time: u64, what: openmp::Waiting, object: u64 },
        83 => OpenMpResume { time: u64, ending: openmp::Ending },
        /// A task was made or has ended, an ordered block has ended, or something was cancelled.
        /// With region 0, idle workers are told to end.
        84 => OpenMpEvent { time: u64, region: u32 },
        85 => OpenMpUnlock { time: u64, lock: u64 },

        // MPI, from 100.
        100 => MpiEnter { time: u64, name: &'a [u8], follows_loss: bool },
        101 => MpiPart { part: Part },
        /// A loop of polls is one call, which stands for `calls`. One that was left has no result.
        102 => MpiLeave { time: u64, result: Option<i32>, calls: u64 },
        /// The open call is a loop of polls, which ends here unless more is heard of it.
        103 => MpiPolled { time: u64, calls: u64 },

        // Samples, from 120.
        120 => ReturnSlot { time: u64, slot: u64, return_address: u64 },
        /// In a stream that is no thread's. `cpu_ns` is the thread's CPU time since its last one.
        121 => TimerSample { time: u64, tid: u32, cpu_ns: u64, stack: StackCopy<'a> },
        /// A wrapped call has returned. Those of one `site` probably have the same callers.
        122 => LongWait { time: u64, start: u64, site: u64, stack: StackCopy<'a> },

        // Python, from 140. Each gives the next of its thread's names.
        140 => PythonFunction { name: &'a [u8], file: &'a [u8], line: u32 },
        /// In the function with that name.
        141 => PythonLine { function: u32, line: u32 },
        142 => Operator { name: &'a [u8] },
        143 => PythonStarted,
    }
}

impl Message<'_> {
    /// When it happened, for the messages that a thread writes as it happens.
    pub fn time(&self) -> Option<u64> {
        match *self {
            Self::ProgramStart { time, .. }
            | Self::Forked { time, .. }
            | Self::Exiting { time }
            | Self::Executing { time, .. }
            | Self::ThreadStart { time, .. }
            | Self::ThreadEnd { time }
            | Self::ModuleLoaded { time, .. }
            | Self::ModuleUnloaded { time, .. }
            | Self::OpenMpFork { time, .. }
            | Self::OpenMpWait { time, .. }
            | Self::OpenMpResume { time, .. }
            | Self::OpenMpEvent { time, .. }
            | Self::OpenMpUnlock { time, .. }
            | Self::ReturnSlot { time, .. }
            | Self::TimerSample { time, .. }
            | Self::LongWait { time, .. }
            | Self::Mark { time, .. }
            | Self::RangePush { time, .. }
            | Self::RangePop { time, .. }
            | Self::RangeStart { time, .. }
            | Self::RangeStop { time, .. }
            | Self::LibcCall { end: time, .. }
            | Self::GpuStep { end: time, .. }
            | Self::MpiEnter { time, .. }
            | Self::MpiLeave { time, .. }
            | Self::MpiPolled { time, .. }
            | Self::CallEnter { time, .. } => Some(time),
            _ => None,
        }
    }
}

wire_struct! {
    pub struct ModuleFile<'a> {
        /// As the loader knows it.
        pub name: &'a [u8],
        /// Absolute, with links resolved.
        pub path: &'a [u8],
        pub is_executable: bool,
    }
}

wire_struct! {
    pub struct Marker<'a> {
        /// Each domain has its own stack of ranges.
        pub domain: u32,
        pub domain_name: &'a [u8],
        pub text: &'a [u8],
        pub category: u32,
        pub payload: Payload,
    }
}

wire_enum! {
    #[derive(Copy, Default)]
    pub enum Payload {
        #[default]
        0 => None,
        1 => Unsigned { value: u64 },
        2 => Signed { bits: u64 },
        3 => Float { bits: u64 },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::wire::Wire;

    #[test]
    fn fields_are_little_endian_and_in_order() {
        let bytes = Message::KernelName { id: 0x0102, symbol: b"k" }.to_bytes();
        assert_eq!(bytes, [33, 2, 1, 0, 0, 1, 0, 0, 0, b'k']);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_message_comes_back_whole_or_not_at_all(time: u64, id: u64, text: Vec<u8>, bits: u64) {
            let marker = Marker { text: &text, payload: Payload::Float { bits }, ..Marker::default() };
            let message = Message::RangeStart { time, id, marker };
            let bytes = message.to_bytes();
            prop_assert_eq!(Message::decode(&mut &bytes[..]), Some(message));
            for cut in 0..bytes.len() {
                prop_assert_eq!(Message::decode(&mut &bytes[..cut]), None);
            }
        }

        #[test]
        fn noise_never_yields_more_than_it_held(kind in 0u8..40, noise: Vec<u8>) {
            let bytes = [&[kind], &noise[..]].concat();
            if let Some(message) = Message::decode(&mut &bytes[..]) {
                prop_assert!(message.encoded_length() <= bytes.len());
            }
        }
    }
}
