//! Counters and PC samples.

use std::collections::BTreeSet;

use longpole_trace::{DispatchCounter, PcSample, Trace};

use super::{LATER, ONE, Script, Spans, VARIABLES, ZERO_6, install, trace, warnings};
use crate::support::{Work, in_tests, messages, tool};

crate::tests![
    real_counters_come_back,
    filters_ranges_and_groups_choose_the_launches,
    counters_that_cannot_be_had_come_with_a_remedy,
    real_samples_get_instructions_and_lines,
    refused_sampling_comes_with_a_remedy,
    list_avail_shows_counters_and_ways_to_sample,
];

fn counter_rows(trace: &Trace, shift: i64) -> Vec<String> {
    let row = |it: DispatchCounter| {
        let names = [it.name, it.kernel].map(|name| &trace.catalog.names[name].name);
        let numbers =
            [it.dispatch, it.correlation, it.kernel_id, it.queue, it.grid_size, it.workgroup_size];
        let sizes = [
            it.shared_bytes,
            it.scratch_bytes,
            it.registers,
            it.accum_registers,
            it.scalar_registers,
        ];
        format!(
            "{names:?} {} {numbers:?} {sizes:?} {:?}",
            it.value,
            [it.start_ns, it.end_ns].map(|time| time.unwrap() - shift)
        )
    };
    let mut rows: Vec<_> = trace.rows().unwrap().into_iter().map(row).collect();
    rows.sort();
    rows
}

fn real_counters_come_back(work: &Work) {
    let real = Spans::real("v3-csv-counters-kernels/564735_counter_collection.csv").trace;
    let (rows, mut script) = (real.rows::<DispatchCounter>().unwrap(), Script::of_one_gpu());
    let name = |id| &*real.catalog.names[id].name;
    let counters = Vec::from_iter(rows.iter().map(|row| name(row.name)).collect::<BTreeSet<_>>());
    counters.iter().for_each(|counter| _ = script.add(&format!("counter|{counter}|GL2C|")));
    for values in rows.chunk_by(|left, right| left.dispatch == right.dispatch) {
        let it = &values[0];
        let [id, cause, queue, dispatch, workgroup, grid] =
            [it.kernel_id, it.correlation, it.queue, it.dispatch, it.workgroup_size, it.grid_size]
                .map(Option::unwrap);
        let [vector, accum, scalar, scratch, shared] = [
            it.registers,
            it.accum_registers,
            it.scalar_registers,
            it.scratch_bytes,
            it.shared_bytes,
        ]
        .map(Option::unwrap);
        let [start, end] = [it.start_ns, it.end_ns].map(|time| time.unwrap() + LATER);
        let values: String =
            values.iter().map(|row| format!("|{}|{}", name(row.name), row.value)).collect();
        script.add(&format!("symbol|{id}|{}.kd|{vector}|{accum}|{scalar}", name(it.kernel)));
        script.add(&format!("KERNEL_DISPATCH|done|{cause}|{start}|{end}|71|{queue}|{id}|{dispatch}|{scratch}|{shared}|{workgroup}|1|1|{grid}|1|1{values}"));
    }
    for release in [ONE, ZERO_6] {
        install(work, release);
        let report = script.trace(work, &format!("--pmc {}", counters.join(" ")));
        let ours = counter_rows(&Spans::recorded(work).trace, LATER);
        assert_eq!((ours.len(), &*warnings(&report)), (530, ""));
        assert_eq!(ours, counter_rows(&real, 0));
    }
}

/// Six counters and an extra one. Odd dispatches are of `first`, and even ones of `second`.
fn six_dispatches() -> Script {
    let mut script = Script::of_one_gpu();
    "ABCDEF".chars().for_each(|name| _ = script.add(&format!("counter|{name}|SQ|")));
    script.add("counter|MINE|extra|A*2");
    (1..=6).for_each(|dispatch| {
        _ = script.kernel(2 - dispatch as u32 % 2, dispatch, "|A|4|B|8|F|0|MINE|8")
    });
    script
}

/// Each row as its counter and its dispatch, and the warnings.
fn counted(work: &Work, script: &Script, flags: &str) -> (String, String) {
    let report = script.trace(work, flags);
    let trace = Spans::recorded(work).trace;
    let row = |it: DispatchCounter| {
        format!("{}{}", trace.catalog.names[it.name].name, it.dispatch.unwrap())
    };
    (trace.rows().unwrap().into_iter().map(row).collect::<Vec<_>>().join(" "), warnings(&report))
}

fn filters_ranges_and_groups_choose_the_launches(work: &Work) {
    install(work, ONE);
    work.check("echo 'MINE: {expression: A*2}' > extra.yaml");
    for (flags, expected) in [
        (r"--pmc A --kernel-include-regex '^first\(\)$'", "A1 A3 A5"),
        ("--pmc A --kernel-include-regex s --kernel-exclude-regex irs", "A2 A4 A6"),
        ("--pmc A --kernel-iteration-range 1 3-9", "A1 A2 A5 A6"),
        ("--pmc-groups A B --pmc-group-interval 2", "A1 A2 B3 B4 A5 A6"),
        ("--pmc MINE -E extra.yaml --kernel-iteration-range 2", "MINE3 MINE4"),
    ] {
        assert_eq!(
            counted(work, &six_dispatches(), flags),
            (expected.into(), "".into()),
            "{flags}"
        );
    }
}

fn counters_that_cannot_be_had_come_with_a_remedy(work: &Work) {
    install(work, ONE);
    let denial = "refuse|rocprofiler_configure_callback_dispatch_counting_service|ROCPROFILER_STATUS_ERROR_PERMISSION_DENIED";
    let limit = "refuse|too many counters|ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT";
    for (refusal, flags, rows, remedy) in [
        (
            limit,
            "--pmc A NOPE",
            "A1 A2",
            "gfx90a has no counter NOPE. `longpole trace --list-avail`",
        ),
        (limit, "--pmc A B C D E F", "", "split them into several groups"),
        (
            limit,
            "--pmc A --kernel-include-regex third",
            "",
            "none of its launches passed the filters",
        ),
        (limit, "--pmc F", "F1 F2", "every counter read 0"),
        (denial, "--pmc A", "", "CAP_PERFMON"),
    ] {
        let flags = format!("--kernel-trace --kernel-iteration-range 1 {flags}");
        let (found, warnings) = counted(work, six_dispatches().add(refusal), &flags);
        assert!(found == rows && warnings.contains(remedy), "{flags}: {found} {warnings}");
        assert_eq!(work.report("run.longpole").domain("KERNEL_DISPATCH")["calls"], 6);
    }
    work.check("echo 'MINE: [1' > extra.yaml");
    let output = work.run(&Work::trace_line("--pmc MINE -E extra.yaml", "./player"));
    assert!(output.stdout.is_empty() && messages(&output).contains("it is not YAML"), "{output:?}");
}

const HOST_TRAP: &str = "--pc-sampling-beta-enabled --pc-sampling-method host_trap --pc-sampling-unit time --pc-sampling-interval 1000";
const STOCHASTIC: &str = "--pc-sampling-beta-enabled --pc-sampling-method stochastic --pc-sampling-unit cycles --pc-sampling-interval 1024";
type InstructionAndLine = (&'static str, u32);
/// A code object, and what `llvm-objdump -dl` says of that address in kernels.hsaco. The last is in none.
const PLACES: [(u32, u32, Option<InstructionAndLine>); 4] = [
    (1, 0x1b38, Some(("global_store_dword v[0:1], v2, off", 10))),
    (1, 0x1b40, Some(("s_endpgm", 11))),
    (2, 0x1c54, Some(("s_barrier", 26))),
    (0, 0x7f00, None),
];

/// The files have no code objects, so their samples are put into ours.
fn real_samples_get_instructions_and_lines(work: &Work) {
    let (object, comgr) =
        (in_tests("programs/amd/kernels.hsaco").display().to_string(), tool("hip/lib"));
    let bytes = work.check(&format!(
        "(head -c 4096 /dev/zero; cat {object} {object}) > 'fat binary'; stat -c %s {object}"
    ));
    for (file, flags, release, count) in [
        ("v3-csv-pc-host-trap", HOST_TRAP, ONE, 7727),
        ("v3-csv-pc-host-trap", HOST_TRAP, ZERO_6, 7727),
        ("v3-csv-doc-excerpts/pc_sampling_stochastic_debug.csv", STOCHASTIC, ONE, 97),
    ] {
        install(work, release);
        work.check(&format!("ln -s {comgr}/libamd_comgr.so.2 rocm"));
        let (mut real, mut script) =
            (Spans::real(file).trace.rows::<PcSample>().unwrap(), Script::of_one_gpu());
        script.add(&format!(
            "object|1|71|file://{}%20binary#offset=0x1000&size={}",
            work.path("fat").display(),
            bytes.trim()
        ));
        script.add(&format!("object|2|71|memory://1#offset=0x10&size=1|{object}"));
        let names = |of: fn(&PcSample) -> Option<&str>| {
            Vec::from_iter(real.iter().filter_map(of).map(String::from).collect::<BTreeSet<_>>())
        };
        let (types, reasons) =
            (names(|it| it.instruction_type.as_deref()), names(|it| it.stall_reason.as_deref()));
        script
            .add(&format!("types|{}", types.join("|")))
            .add(&format!("reasons|{}", reasons.join("|")));
        for (it, (object, offset, place)) in real.iter_mut().zip(PLACES.iter().cycle()) {
            let number = |names: &[String], name: Option<&str>| {
                names.iter().position(|it| Some(&**it) == name).unwrap_or(0)
            };
            let (kind, reason) = (
                number(&types, it.instruction_type.as_deref()),
                number(&reasons, it.stall_reason.as_deref()),
            );
            let [mask, dispatch, cause] =
                [it.exec_mask, it.dispatch, it.correlation].map(Option::unwrap);
            let (issued, waves) = (u8::from(it.issued == Some(true)), it.wave_count.unwrap_or(0));
            script.add(&format!("sample|{object}|{offset}|{}|{mask}|{dispatch}|{cause}|{issued}|{kind}|{reason}|{waves}", it.time_ns));
            it.instruction = place.map(|place| place.0.into());
            it.source = place.map(|place| format!("././kernels.hip:{}", place.1).into());
        }
        script.save(work);
        let (_, report) = trace(work, "", flags, &format!("env LD_LIBRARY_PATH={comgr} ./player"));
        let rows = |all: Vec<PcSample>| {
            let mut rows: Vec<_> = all
                .into_iter()
                .map(|it| format!("{:?}", PcSample { process: Default::default(), ..it }))
                .collect();
            rows.sort();
            rows
        };
        let ours = rows(Spans::recorded(work).trace.rows().unwrap());
        assert_eq!((ours.len(), &*warnings(&report)), (count, ""));
        ours.iter().zip(rows(real)).for_each(|(ours, real)| assert_eq!(*ours, real));
    }
}

fn refused_sampling_comes_with_a_remedy(work: &Work) {
    let odd_interval = STOCHASTIC.replace("1024", "1000");
    for (release, line, flags, remedy) in [
        (
            ONE,
            "refuse|rocprofiler_query_pc_sampling_agent_configurations|INCOMPATIBLE_KERNEL",
            HOST_TRAP,
            "amdgpu driver and firmware",
        ),
        (
            ONE,
            "refuse|rocprofiler_configure_pc_sampling_service|NOT_AVAILABLE",
            HOST_TRAP,
            "Stop other profilers",
        ),
        (ONE, "sleep|0", &odd_interval, "(256 to 1073741824, a power of 2)"),
        (ONE, "sleep|0", HOST_TRAP, "lower --pc-sampling-interval"),
        (ONE, "sample", STOCHASTIC, "1 PC samples were left out"),
        (ONE, "sample|1|0|5|1|1|1", HOST_TRAP, "file:///gone could not be read"),
        (ZERO_6, "sleep|0", STOCHASTIC, "Use --pc-sampling-method host_trap"),
    ] {
        install(work, release);
        let report = Script::of_one_gpu()
            .add("object|1|71|file:///gone")
            .add(line)
            .kernel(1, 1, "")
            .trace(work, &format!("--kernel-trace {flags}"));
        assert!(report.warnings().contains(remedy), "{line}: {}", report.warnings());
        assert_eq!(report.counts("KERNEL_DISPATCH"), [("first()", 1)].into());
    }
}

fn list_avail_shows_counters_and_ways_to_sample(work: &Work) {
    install(work, ONE);
    let line = format!(
        "{VARIABLES} ROCPROFILER_REGISTER_LIBRARY=$PWD/rocm/librocprofiler-sdk.so.1; \"$LONGPOLE\" trace --list-avail"
    );
    Script::of_one_gpu().add("counter|TWICE||SQ_WAVES*2").add("counter|SQ_WAVES|SQ|").save(work);
    let printed = work.check(&line);
    for part in [
        "GPU 0 (agent 1): gfx90a Stand-in\n",
        "--pc-sampling-method host_trap --pc-sampling-unit time --pc-sampling-interval N (1 to 1000000)\n",
        "  SQ_WAVES\n    What it counts\n    Block: SQ\n    Instances: DIMENSION_INSTANCE[4]\n  TWICE\n",
        "Expression: SQ_WAVES*2\n",
    ] {
        assert!(printed.contains(part), "{printed}");
    }
    Script::default().add("agent|70|0|CPU").save(work);
    for (change, problem) in
        [("true", "finds no AMD GPU"), ("rm rocm/*sdk*", "librocprofiler-sdk.so.1 does not load")]
    {
        let output = work.run(&format!("{change}; {line}"));
        assert!(
            output.status.code() == Some(1) && messages(&output).contains(problem),
            "{output:?}"
        );
    }
}
