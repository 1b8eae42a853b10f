//! The ways in which a tool of the SDK loses, repeats or misplaces records.

use longpole_trace::{Action, Domain, LaneKind, SyncStep};

use super::{LATER, ONE, Script, Spans, ZERO_6, install, trace};
use crate::support::{Work, text};

crate::tests![
    no_ending_loses_finished_work,
    a_forked_child_neither_crashes_nor_repeats,
    work_keeps_its_stream_and_its_hip_call,
    calls_have_results_and_are_only_those_asked_for,
    a_copy_between_gpus_stays_in_its_stream,
    events_and_waits_are_steps,
    losses_are_counted,
    work_outside_the_time_to_collect_is_left_out,
];

fn no_ending_loses_finished_work(work: &Work) {
    install(work, ONE);
    for ending in [&["_exit"][..], &["signal|15"], &["sleep|1000", "signal|9"]] {
        let mut script = Script::of_one_gpu();
        script.launch(1, 1, 0).launch(1, 2, 0).add("enter|HIP_RUNTIME_API|hipDeviceSynchronize|3");
        ending.iter().fold(&mut script, |script, line| script.add(line)).save(work);
        let (_, report) = trace(work, "", "", "./player");
        assert_eq!(report.counts("KERNEL_DISPATCH"), [("first()", 2)].into(), "{ending:?}");
        assert_eq!(
            report.counts("HIP_API"),
            [("hipDeviceSynchronize", 1), ("hipLaunchKernel", 2)].into()
        );
    }
}

fn a_forked_child_neither_crashes_nor_repeats(work: &Work) {
    install(work, ONE);
    let after_start =
        Script::of_one_gpu().launch(1, 1, 0).add("child exits").launch(2, 2, 0).clone();
    let mut before_start = Script::of_one_gpu().launch(1, 1, 0).launch(2, 2, 0).clone();
    before_start.lines.insert(0, "go on in child".into());
    for script in [after_start, before_start] {
        script.save(work);
        let (output, report) = trace(work, "", "", "./player");
        assert!(text(&output.stdout).contains("child: 0\n"), "{output:?}");
        assert_eq!(report.counts("KERNEL_DISPATCH"), [("first()", 1), ("second()", 1)].into());
        assert_eq!((report.lost(), report.cut_short()), (0, vec![false; 2]));
    }
}

fn work_keeps_its_stream_and_its_hip_call(work: &Work) {
    let mut script = Script::of_one_gpu();
    script.launch(1, 1, 0);
    // The second stream gets the address of the first.
    for first in [10, 20] {
        script
            .add(&format!("enter|HIP_RUNTIME_API|hipStreamCreate|{first}|stream|Pv|0x5000"))
            .add("exit|0");
        script
            .add(&format!("enter|HIP_RUNTIME_API|hipLaunchKernel|{}|stream|Pv|0x5000", first + 1));
        script.add(&format!("enter|HSA_CORE_API|hsa_signal_store_screlease|{}", first + 2));
        script.kernel(2, first + 2, "").add("exit|0").add("exit|0");
        script
            .add(&format!("enter|HIP_RUNTIME_API|hipStreamDestroy|{}|stream|Pv|0x5000", first + 3))
            .add("exit|0");
    }
    script.kernel(1, 30, "");
    for release in [ONE, ZERO_6] {
        install(work, release);
        script.trace(work, "--kernel-trace --hsa-trace");
        let spans = Spans::recorded(work);
        let lanes = &spans.trace.catalog.lanes;
        let kernels = spans.of(Domain::Kernel).map(|(span, it)| {
            (it.correlation.unwrap(), lanes[span.lane].kind, lanes[span.lane].number)
        });
        let expected = [
            (1, LaneKind::Stream, 0),
            (11, LaneKind::Stream, 1),
            (21, LaneKind::Stream, 2),
            (30, LaneKind::Queue, 1),
        ];
        assert_eq!(kernels.collect::<Vec<_>>(), expected);
        assert!(
            spans
                .of(Domain::Kernel)
                .all(|(_, it)| (it.grid_x, it.workgroup_x) == (Some(128), Some(64)))
        );
        assert_eq!(lanes.rows().iter().filter(|lane| lane.kind == LaneKind::Thread).count(), 1);
        let gpu = &spans.trace.catalog.agents
            [lanes[spans.of(Domain::Kernel).next().unwrap().0.lane].agent.unwrap()];
        assert_eq!((gpu.node, gpu.name.as_deref()), (Some(1), Some("Stand-in")));
    }
}

fn calls_have_results_and_are_only_those_asked_for(work: &Work) {
    let mut script = Script::of_one_gpu();
    for (call, result) in [
        ("HIP_COMPILER_API|__hipRegisterFatBinary|1|data|PKv|0x40", "0x7f0000001000"),
        ("HIP_RUNTIME_API|hipMalloc|2|ptr|PPv|0x50|size|m|4096", "2"),
        ("HIP_RUNTIME_API|hipNovelty|3|name|PKc|a text|count|i|-4", "801"),
        ("HSA_CORE_API|hsa_signal_wait_scacquire|4|signal|12hsa_signal_s|{handle=9}", "-1"),
        ("HSA_IMAGE_EXT_API|hsa_ext_image_destroy|5", "4097"),
        ("HSA_FINALIZE_EXT_API|hsa_ext_program_destroy|6", "0"),
        ("RCCL_API|ncclAllReduce|7|op|i|3|stream|Pv|0x60", "5"),
    ] {
        script.add(&format!("enter|{call}")).add(&format!("exit|{result}"));
    }
    let calls = |flags| -> Vec<_> {
        script.trace(work, flags);
        let spans = Spans::recorded(work);
        let describe = |(span, detail): &(_, longpole_trace::Detail)| {
            let arguments = detail.arguments.iter().flatten();
            let arguments: Vec<_> = arguments
                .map(|it| {
                    format!("{} {}={}", it.declared_type.as_ref().unwrap(), it.name, it.value)
                })
                .collect();
            format!("{}({}) {:?}", spans.name(span), arguments.join(", "), detail.result)
        };
        spans
            .of(Domain::HipApi)
            .chain(spans.of(Domain::HsaApi))
            .chain(spans.of(Domain::RcclApi))
            .map(describe)
            .collect()
    };
    for release in [ONE, ZERO_6] {
        install(work, release);
        assert_eq!(calls(""), ["hipMalloc() Some(2)"]);
        assert_eq!(calls("--hsa-image-trace"), ["hsa_ext_image_destroy() Some(4097)"]);
        let all = [
            "__hipRegisterFatBinary(void const* data=0x40) None",
            "hipMalloc(void** ptr=0x50, size_t size=4096) Some(2)",
            "hipNovelty(char const* name=a text, int count=-4) Some(801)",
            "hsa_signal_wait_scacquire(hsa_signal_s signal={handle=9}) Some(-1)",
            "hsa_ext_image_destroy() Some(4097)",
            "hsa_ext_program_destroy() Some(0)",
            "ncclAllReduce(const void* sendbuff=0x0, void* recvbuff=0x0, size_t count=0, ncclDataType_t datatype=0, \
             ncclRedOp_t op=3, ncclComm_t comm=0x0, hipStream_t stream=0x60) Some(5)",
        ];
        assert_eq!(calls("--sys-trace"), all);
    }
}

fn a_copy_between_gpus_stays_in_its_stream(work: &Work) {
    install(work, ONE);
    let mut script = Script::of_one_gpu();
    script.add("agent|72|2|gfx90a").launch(1, 1, 0x5000);
    script.add("enter|HIP_RUNTIME_API|hipMemcpyAsync|2|stream|Pv|0x5000");
    script
        .add(&format!("MEMORY_COPY|peer|2|{LATER}|{LATER}|71|72|4096"))
        .add("exit|0")
        .trace(work, "");
    let spans = Spans::recorded(work);
    let [(kernel, _), (copy, detail)] =
        [Domain::Kernel, Domain::MemoryCopy].map(|it| spans.of(it).next().unwrap());
    assert_eq!(copy.lane, kernel.lane);
    assert_ne!(detail.source_agent, detail.agent);
    assert_eq!(
        [detail.bytes, detail.source_address, detail.address],
        [4096, 0x50c, 0xd57].map(Some)
    );
}

fn events_and_waits_are_steps(work: &Work) {
    let mut script = Script::of_one_gpu();
    for call in [
        "hipEventRecord|1|event|Pv|0x900|stream|Pv|0x5000",
        "hipStreamWaitEvent|2|stream|Pv|0x6000|event|Pv|0x900",
        "hipStreamSynchronize|3|stream|Pv|0x6000",
    ] {
        script.add(&format!("enter|HIP_RUNTIME_API|{call}")).add("exit|0");
    }
    for release in [ONE, ZERO_6] {
        install(work, release);
        script.trace(work, "--cuda-trace");
        let steps = Spans::recorded(work).trace.rows::<SyncStep>().unwrap();
        let [record, wait, sync] = &steps[..] else { panic!("{steps:?}") };
        let actions = [record, wait, sync].map(|step| step.action);
        assert_eq!(actions, [Action::RecordEvent, Action::StreamWait, Action::StreamSync]);
        assert_eq!((record.object, wait.object), (0x900, 0x900));
        assert!(record.stream != wait.stream && wait.stream == sync.stream);
    }
}

fn losses_are_counted(work: &Work) {
    install(work, ONE);
    let (mut script, times) = (Script::of_one_gpu(), format!("{LATER}|{}", LATER + 5));
    let launch = "71|1|1|9|0|0|1|1|1|1|1|1";
    script.add("dropped|7").kernel(1, 1, "").add("sleep|500").add("dropped|3").kernel(99, 2, "");
    script
        .add(&format!("KERNEL_DISPATCH|truncated|3|{times}|{launch}"))
        .add(&format!("KERNEL_DISPATCH|done|4|0|0|{launch}"));
    for (operation, rest) in
        [("ALLOCATE", "71|0|999"), ("VMEM_ALLOCATE", "71|0x80|512"), ("VMEM_FREE", "0|0x80|0")]
    {
        let start = LATER + script.lines.len() as i64 * 10;
        script.add(&format!(
            "MEMORY_ALLOCATION|MEMORY_ALLOCATION_{operation}|5|{start}|{}|{rest}",
            start + 1
        ));
    }
    let report = script.trace(work, "");
    assert_eq!(report.0["health"]["dropped"], 7 + 3 + 2);
    assert!(report.warnings().contains("1.2.1 gave records of kind 11"), "{}", report.warnings());
    assert_eq!(report.counts("KERNEL_DISPATCH"), [("first()", 1), ("kernel 99", 1)].into());
    // The allocation that failed holds nothing.
    let gpu = &report.list("memory")[0];
    assert_eq!([&gpu["peak_bytes"], &gpu["live_bytes"]], [512, 0]);
}

fn work_outside_the_time_to_collect_is_left_out(work: &Work) {
    install(work, ONE);
    let mut script = Script::of_one_gpu();
    script.launch(1, 1, 0).kernel(1, 2, "").add("enter|HSA_CORE_API|hsa_init|3").add("exit|0");
    script.add(&format!(
        "MEMORY_ALLOCATION|MEMORY_ALLOCATION_ALLOCATE|4|{LATER}|{LATER}|71|0x80|512"
    ));
    let domains = |flags| {
        let report = script.trace(work, flags);
        ["KERNEL_DISPATCH", "HIP_API", "HSA_API", "MEMORY_ALLOCATION"]
            .map(|it| report.domain(it)["calls"].as_u64())
    };
    assert_eq!(domains("--sys-trace --collection-period 0:3600:1"), [2, 1, 1, 1].map(Some));
    assert_eq!(domains("--sys-trace --collection-period 3600:1:1"), [None; 4]);
}
