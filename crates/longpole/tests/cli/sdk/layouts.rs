//! Our declarations against AMD's headers, so that the collector and the double cannot share a mistake.

use std::mem::offset_of;

use longpole_spool::rocprofiler::abi::*;

use crate::support::{Work, need_commands, tool};

crate::tests![ours_match_amds_headers];

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

/// Conditions in C. Each field has their place and size, and their struct is at least as long as ours.
macro_rules! layout {
    ($ours:ty = $theirs:literal: $($field:ident = $their_field:literal),* $(,)?) => {{
        let theirs = concat!("rocprofiler_", $theirs, "_t");
        let mut all = vec![format!("sizeof({theirs}) >= {}", size_of::<$ours>())];
        $(all.push(format!(
            "offsetof({theirs}, {0}) == {1} && sizeof((({theirs} *)0)->{0}) == {2}",
            $their_field, offset_of!($ours, $field), size_of_field(|it: &$ours| &it.$field)
        ));)*
        all
    }};
}

fn same_size<T>(theirs: &str) -> Vec<String> {
    vec![format!("sizeof(rocprofiler_{theirs}_t) == {}", size_of::<T>())]
}

fn result_is_last(library: &str, bytes: usize) -> Vec<String> {
    let data = format!("rocprofiler_callback_tracing_{library}_api_data_t");
    vec![format!(
        "offsetof({data}, args) == 8 && offsetof({data}, retval) == sizeof({data}) - {bytes}"
    )]
}

fn constants(pairs: &[(&str, u32)]) -> Vec<String> {
    pairs.iter().map(|(name, value)| format!("ROCPROFILER_{name} == {value}")).collect()
}

/// What triton's headers have, of either release.
fn common<A>() -> Vec<String> {
    [
        layout!(Tool = "tool_configure_result": size = "size", initialize = "initialize", finalize = "finalize", data = "tool_data"),
        layout!(Correlation<A> = "correlation_id": internal = "internal", external = "external"),
        layout!(Callback<A> = "callback_tracing_record": correlation = "correlation_id", kind = "kind", operation = "operation",
            phase = "phase", payload = "payload"),
        same_size::<Callback<A>>("callback_tracing_record"),
        layout!(Header = "record_header": category = "category", kind = "kind", payload = "payload"),
        layout!(AgentInfo = "agent_v0": id = "id", kind = "type", name = "name", product = "product_name", node = "node_id",
            visibility = "runtime_visibility"),
        layout!(CodeObject = "callback_tracing_code_object_load_data": id = "code_object_id", agent = "agent_id", uri = "uri",
            memory = "memory_base", memory_bytes = "memory_size"),
        layout!(Symbol = "callback_tracing_code_object_kernel_symbol_register_data": kernel = "kernel_id", name = "kernel_name",
            scalar_registers = "sgpr_count", registers = "arch_vgpr_count", accum_registers = "accum_vgpr_count"),
        layout!(Launch = "kernel_dispatch_info": agent = "agent_id", queue = "queue_id", kernel = "kernel_id", dispatch = "dispatch_id",
            scratch_bytes = "private_segment_size", shared_bytes = "group_segment_size", workgroup = "workgroup_size", grid = "grid_size"),
        layout!(Dispatch = "buffer_tracing_kernel_dispatch_record": correlation = "correlation_id", start = "start_timestamp",
            end = "end_timestamp", launch = "dispatch_info"),
        layout!(DimensionInfo = "record_dimension_info": name = "name", instances = "instance_size", id = "id"),
        same_size::<DimensionInfo>("record_dimension_info"),
        layout!(CounterValue = "record_counter": instance = "id", value = "counter_value"),
        same_size::<CounterValue>("record_counter"),
        result_is_last("hip", HIP_RESULT_BYTES),
        constants(&[
            ("CALLBACK_PHASE_ENTER", PHASE_ENTER),
            ("CALLBACK_PHASE_EXIT", PHASE_EXIT),
            ("BUFFER_CATEGORY_TRACING", CATEGORY_TRACING),
            ("BUFFER_CATEGORY_PC_SAMPLING", CATEGORY_PC_SAMPLING),
            ("BUFFER_POLICY_LOSSLESS", POLICY_LOSSLESS),
            ("AGENT_TYPE_GPU", AGENT_GPU),
            ("AGENT_INFO_VERSION_0", AGENT_VERSION_0),
            ("COUNTER_INFO_VERSION_0", COUNTER_VERSION_0),
            ("COUNTER_FLAG_APPEND_DEFINITION", APPEND_DEFINITION),
            ("PC_SAMPLING_METHOD_STOCHASTIC", METHOD_STOCHASTIC),
            ("PC_SAMPLING_METHOD_HOST_TRAP", METHOD_HOST_TRAP),
            ("PC_SAMPLING_UNIT_INSTRUCTIONS", UNIT_INSTRUCTIONS),
            ("PC_SAMPLING_UNIT_CYCLES", UNIT_CYCLES),
            ("PC_SAMPLING_UNIT_TIME", UNIT_TIME),
            ("EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY", REQUEST_COPY),
            ("EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH", REQUEST_DISPATCH),
            ("EXTERNAL_CORRELATION_REQUEST_SCRATCH_MEMORY", REQUEST_SCRATCH),
            ("EXTERNAL_CORRELATION_REQUEST_MEMORY_ALLOCATION", REQUEST_ALLOCATION),
            ("LIBRARY", THREADS_OF_THE_SDK as u32),
        ]),
    ]
    .concat()
}

fn kinds_of_samples() -> Vec<String> {
    constants(&[
        ("PC_SAMPLING_RECORD_INVALID_SAMPLE", SAMPLE_INVALID),
        ("PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE", SAMPLE_HOST_TRAP),
        ("PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE", SAMPLE_STOCHASTIC),
    ])
}

/// The rest, of either release.
fn rest<A>() -> Vec<String> {
    [
        layout!(Transfer = "buffer_tracing_memory_copy_record": correlation = "correlation_id", start = "start_timestamp",
            end = "end_timestamp", destination = "dst_agent_id", source = "src_agent_id", bytes = "bytes"),
        layout!(Allocation<A> = "buffer_tracing_memory_allocation_record": operation = "operation", correlation = "correlation_id",
            thread = "thread_id", start = "start_timestamp", end = "end_timestamp", agent = "agent_id", address = "address",
            bytes = "allocation_size"),
        layout!(Scratch<A> = "buffer_tracing_scratch_memory_record": operation = "operation", correlation = "correlation_id",
            agent = "agent_id", queue = "queue_id", thread = "thread_id", start = "start_timestamp", end = "end_timestamp", flags = "flags"),
        layout!(CounterInfo = "counter_info_v0": name = "name", description = "description", block = "block", expression = "expression"),
        same_size::<CounterInfo>("counter_info_v0"),
        layout!(CountedDispatch = "dispatch_counting_service_data": correlation = "correlation_id", start = "start_timestamp",
            end = "end_timestamp", launch = "dispatch_info"),
        same_size::<CountedDispatch>("dispatch_counting_service_data"),
        layout!(SamplingOffer = "pc_sampling_configuration": method = "method", unit = "unit", least = "min_interval",
            most = "max_interval", flags = "flags"),
        layout!(HostTrapSample = "pc_sampling_record_host_trap_v0": code_object = "pc.code_object_id", offset = "pc.code_object_offset",
            exec_mask = "exec_mask", time = "timestamp", dispatch = "dispatch_id", correlation = "correlation_id"),
        ["hsa", "rccl", "rocdecode"].map(|library| result_is_last(library, RESULT_BYTES)).concat(),
    ]
    .concat()
}

fn rest_of_1() -> Vec<String> {
    let sample = "rocprofiler_pc_sampling_record_stochastic_v0_t";
    let byte = |initialiser, at| format!("((unsigned char *)&({sample}){{{initialiser}}})[{at}]");
    let (issue, snapshot) =
        (offset_of!(StochasticSample, issue), offset_of!(StochasticSample, snapshot));
    [
        layout!(AddressedTransfer = "buffer_tracing_memory_copy_record": destination = "dst_address", source = "src_address"),
        layout!(SizedScratch = "buffer_tracing_scratch_memory_record": bytes = "allocation_size"),
        layout!(StochasticSample = "pc_sampling_record_stochastic_v0": code_object = "pc.code_object_id",
            offset = "pc.code_object_offset", exec_mask = "exec_mask", waves = "wave_count", time = "timestamp",
            dispatch = "dispatch_id", correlation = "correlation_id", snapshot = "snapshot"),
        vec![byte(".wave_issued = 1", issue) + " == 1", byte(".inst_type = 31", issue) + " == 62"],
        vec![byte(".snapshot.reason_not_issued = 15", snapshot) + " == 15"],
        result_is_last("rocjpeg", RESULT_BYTES),
        constants(&[("PC_SAMPLING_CONFIGURATION_FLAGS_INTERVAL_POW2", INTERVAL_IS_POWER_OF_2 as u32)]),
    ]
    .concat()
}

#[track_caller]
fn check(work: &Work, flags: &str, conditions: &[Vec<String>]) {
    need_commands(&["gcc"]);
    let checks: String =
        conditions.iter().flatten().map(|it| format!("if (!({it})) puts(\"{it}\");\n")).collect();
    let source = format!("#include <stdio.h>\nint main(void) {{\n{checks}puts(\"all hold\");\n}}");
    std::fs::write(work.path("layouts.c"), source).unwrap();
    assert_eq!(
        work.check(&format!("gcc -w -D__HIP_PLATFORM_AMD__ {flags} layouts.c && ./a.out")),
        "all hold\n"
    );
}

/// Triton ships only some of the headers. The rest are checked for a release whose `-I` flags are given.
fn ours_match_amds_headers(work: &Work) {
    let flags = format!("-I{} -include $SOURCES/amd/sdk_double/double.h", tool("rocm-include"));
    check(work, &flags, &[common::<Ancestor>(), kinds_of_samples()]);

    let kind = constants(&[("PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE", SAMPLE_HOST_TRAP_IN_0_6)]);
    let one = vec![common::<Ancestor>(), kinds_of_samples(), rest::<Ancestor>(), rest_of_1()];
    let zero_6 = vec![common::<()>(), rest::<()>(), kind];
    for (variable, conditions) in [("LONGPOLE_TEST_SDK_1", one), ("LONGPOLE_TEST_SDK_0_6", zero_6)]
    {
        if let Ok(folders) = std::env::var(variable) {
            let headers =
                "-include rocprofiler-sdk/rocprofiler.h -include rocprofiler-sdk/registration.h";
            check(work, &format!("{folders} {headers}"), &conditions);
        }
    }
}
