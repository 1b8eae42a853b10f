//! The calls of HIP, HSA, RCCL, rocDecode and rocJPEG.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use longpole_spool::feature;
use longpole_spool::gpu::{Api, Parameter};
use longpole_spool::message::Message;
use longpole_spool::rocprofiler::abi::{self, Ancestor, Callback, Status};
use longpole_spool::rocprofiler::{Refusal, Release};

use super::Collector;
use super::returns::Returns;
use crate::gpu::{api, gate};
use crate::rocm::hip::{self, Layout};
use crate::{clock, cuda, session, sys, thread};

/// The SDK's name for each, and the feature that asks for all of its calls.
const TABLES: [(&str, Api, u32); 9] = [
    (HIP_RUNTIME, Api::Hip, feature::ALL_RUNTIME_CALLS),
    ("HIP_COMPILER_API", Api::Hip, feature::HIP_COMPILER_CALLS),
    ("HSA_CORE_API", Api::Hsa, feature::ALL_DRIVER_CALLS),
    ("HSA_AMD_EXT_API", Api::Hsa, feature::HSA_AMD_CALLS),
    ("HSA_IMAGE_EXT_API", Api::Hsa, feature::HSA_IMAGE_CALLS),
    ("HSA_FINALIZE_EXT_API", Api::Hsa, feature::HSA_FINALIZER_CALLS),
    ("RCCL_API", Api::Rccl, feature::COLLECTIVE_CALLS),
    ("ROCDECODE_API", Api::Rocdecode, feature::DECODE_CALLS),
    ("ROCJPEG_API", Api::Jpeg, feature::JPEG_CALLS),
];
const HIP_RUNTIME: &str = "HIP_RUNTIME_API";

type OnArgument = unsafe extern "C" fn(
    kind: u32,
    operation: i32,
    position: u32,
    address: usize,
    indirections: i32,
    declared_type: *const c_char,
    name: *const c_char,
    value: *const c_char,
    dereferences: i32,
    all: &mut Vec<[Vec<u8>; 3]>,
) -> c_int;
type ListArguments<A> =
    unsafe extern "C" fn(Callback<A>, OnArgument, i32, &mut Vec<[Vec<u8>; 3]>) -> Status;

struct Table<A> {
    collector: &'static Collector,
    api: Api,
    /// By their numbers.
    operations: Vec<(String, OnceLock<Known>)>,
    /// `None` unless all of the table's calls are wanted.
    list_arguments: Option<ListArguments<A>>,
}

struct Known {
    function: Function,
    returns: Returns,
}

enum Function {
    Hip(hip::Function),
    Other(api::Function),
}

/// The SDK does not spell out RCCL's arguments.
fn declared(api: Api, name: &str) -> Vec<Parameter> {
    let mut all =
        (api == Api::Rccl).then(|| cuda::nccl_as_struct(name)).flatten().unwrap_or_default();
    all.iter_mut().for_each(|it| it.declared_type = it.declared_type.replace("cuda", "hip"));
    all
}

pub fn subscribe(collector: &'static Collector, context: u64) -> Result<(), Refusal> {
    match collector.sdk.release {
        Release::One => subscribe_to_tables::<Ancestor>(collector, context),
        Release::Zero6 => subscribe_to_tables::<()>(collector, context),
    }
}

fn subscribe_to_tables<A: Copy + 'static>(
    collector: &'static Collector,
    context: u64,
) -> Result<(), Refusal> {
    let sdk = &collector.sdk;
    for (table_name, api, feature) in TABLES {
        let wants_all = session::records(feature);
        if !wants_all && table_name != HIP_RUNTIME {
            continue;
        }
        // A library that this SDK does not know is no part of its ROCm.
        let Some((kind, names)) = sdk.callback_kind(table_name) else { continue };
        let (mut operations, mut wanted) = (Vec::new(), Vec::new());
        for (number, name) in names.into_iter().filter(|it| (0..1 << 16).contains(&it.0)) {
            if wants_all || hip::Function::new(&name, Layout::Plain).is_wanted() {
                wanted.push(number);
                operations
                    .resize_with(operations.len().max(number as usize + 1), <(String, _)>::default);
                operations[number as usize].0 = name;
            }
        }
        // SAFETY: that is the function's type. The list has that many numbers, and `on_call` gets
        // a table that is kept for good.
        sdk.check(unsafe {
            let list_arguments =
                sdk.handle.function(c"rocprofiler_iterate_callback_tracing_kind_operation_args");
            let table = Table::<A> {
                collector,
                api,
                operations,
                list_arguments: list_arguments.filter(|_| wants_all),
            };
            let (callback, table) = (on_call::<A> as *const (), Box::into_raw(Box::new(table)));
            (sdk.trace_by_callback)(
                context,
                kind,
                wanted.as_ptr(),
                wanted.len(),
                callback,
                table.cast(),
            )
        })?;
    }
    Ok(())
}

/// `is_written` is kept from a call's entry to its exit.
unsafe extern "C" fn on_call<A: Copy>(record: Callback<A>, is_written: &mut u64, table: &Table<A>) {
    let Some(Known { function, returns }) = table.known(record.operation) else { return };
    if record.payload.is_null() {
        return;
    }
    let (correlation, caller) = (record.correlation.internal as u32, &thread::current().gpu);
    // SAFETY: the payload has the call's arguments after its size, and its result at its end.
    let (arguments, result) =
        unsafe { (record.payload.add(1).cast(), || table.result(record.payload, *returns)) };
    match (function, record.phase) {
        (Function::Hip(function), abi::PHASE_ENTER) => {
            if function.role.is_key || function.role.ordering.is_some() {
                table.collector.announce_agents();
            }
            // SAFETY: these are the function's arguments.
            unsafe { hip::Call::new(function, arguments, correlation) }.enter();
        }
        (Function::Hip(function), abi::PHASE_EXIT) => {
            if function.parameters.is_none() && caller.is_collected.get() {
                table.write_arguments(record);
            }
            let result = result();
            // SAFETY: as above.
            unsafe { hip::Call::new(function, arguments, correlation) }
                .exit(result, result.unwrap_or(0));
        }
        (Function::Other(function), abi::PHASE_ENTER) => {
            let time = clock::now();
            let is_collected = if caller.open_calls.get() > 0 {
                caller.is_collected.get()
            } else {
                gate::is_open(time)
            };
            *is_written = is_collected.into();
            if is_collected {
                // SAFETY: as above.
                unsafe { function.enter(time, correlation, arguments) };
            }
        }
        (Function::Other(function), abi::PHASE_EXIT) if *is_written != 0 => {
            let time = clock::now();
            table.write_arguments(record);
            function.exit(time, correlation, result());
        }
        _ => {}
    }
}

impl<A: Copy> Table<A> {
    fn known(&self, operation: i32) -> Option<&Known> {
        let (name, known) =
            self.operations.get(operation as usize).filter(|it| !it.0.is_empty())?;
        Some(known.get_or_init(|| Known {
            function: match self.api {
                Api::Hip => Function::Hip(hip::Function::new(name, Layout::Plain)),
                api => {
                    Function::Other(api::Function::new(api, name.as_bytes(), declared(api, name)))
                }
            },
            returns: Returns::of(name),
        }))
    }

    /// # Safety
    /// `payload` must be that of a call of this table that has returned.
    unsafe fn result(&self, payload: *const u64, returns: Returns) -> Option<i32> {
        let bytes = if self.api == Api::Hip { abi::HIP_RESULT_BYTES } else { abi::RESULT_BYTES };
        // SAFETY: the payload begins with its size, and ends with the result.
        let word = unsafe {
            payload
                .byte_add((*payload as usize).checked_sub(bytes).filter(|&at| at >= 8)?)
                .read_unaligned()
        };
        match returns {
            Returns::Status => Some(word as i32),
            Returns::Number => word.cast_signed().try_into().ok(),
            Returns::NoNumber => None,
        }
    }

    /// As the SDK spells them. Only at the exit, since it reads a `char*` that the call may have to fill in.
    fn write_arguments(&self, record: Callback<A>) {
        unsafe extern "C" fn add(
            _: u32,
            _: i32,
            _: u32,
            _: usize,
            _: i32,
            declared_type: *const c_char,
            name: *const c_char,
            value: *const c_char,
            _: i32,
            all: &mut Vec<[Vec<u8>; 3]>,
        ) -> c_int {
            // SAFETY: each is null or a C string.
            all.push(
                [name, declared_type, value].map(|text| unsafe { sys::c_bytes(text) }.to_vec()),
            );
            0
        }
        const FOLLOW_NO_POINTER: i32 = 0;
        let (Some(list), mut all) = (self.list_arguments, Vec::new()) else { return };
        // SAFETY: the record is that of the callback that is under way.
        unsafe { list(record, add, FOLLOW_NO_POINTER, &mut all) };
        if !all.is_empty() {
            let arguments = all.iter().map(|texts| texts.each_ref().map(Vec::as_slice)).collect();
            let correlation = record.correlation.internal as u32;
            thread::write(&Message::CallArguments { correlation, api: self.api, arguments });
        }
    }
}
