//! `longpole profile`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Output;

use serde_json::Value;

use super::{LATER, ONE, Script, VARIABLES, ZERO_6, install};
use crate::analyze::expected::{check_matches, expected};
use crate::analyze::{Cells, Record, real, records};
use crate::plans::{SLOTS, block_of};
use crate::support::{Work, messages};

crate::tests![
    chosen_blocks_have_the_real_values,
    everything_is_collected_but_what_the_gpu_lacks,
    a_stopped_profile_resumes_and_nothing_is_deleted,
    every_run_gets_the_input_and_the_folder_alone,
    dispatches_that_differ_are_missing,
    ranks_are_matched_in_any_order,
    filters_choose_kernels_and_launches,
    passes_take_turns_in_a_single_run,
    critical_kernels_get_their_roofs,
];

const WORKLOAD: &str = "vcopy_MI200";
/// Two passes, since the CPC counts two at once.
const TWO_PASSES: &str = "-b 5.2.0 5.2.4";

fn table(work: &Work, path: &str) -> Vec<Record> {
    records(&fs::read_to_string(work.path(path)).unwrap())
}

/// For each dispatch of the real workload: its row, and its counters as the double takes them.
fn real_dispatches(work: &Work) -> Vec<(Record, BTreeMap<String, String>)> {
    let read = |name: &str| table(work, &format!("{}/{name}.csv", real(WORKLOAD)));
    let levels =
        ["LEVEL_WAVES", "IFETCH_LEVEL", "INST_LEVEL_LDS", "INST_LEVEL_SMEM", "INST_LEVEL_VMEM"]
            .map(|level| (format!("SQ_{level}"), read(&format!("SQ_{level}"))));
    let of_row = |(index, row): (usize, Record)| {
        let mut counters = BTreeMap::new();
        for (title, value) in &row {
            if let Some(name) = title.strip_suffix("[0]") {
                let channels = (0..).map_while(|channel| row.get(&format!("{name}[{channel}]")));
                counters.insert(name.into(), Vec::from_iter(channels.cloned()).join(","));
            } else if SLOTS.iter().any(|it| it.0 == block_of(title)) && !title.contains('[') {
                counters.insert(title.clone(), value.clone());
            }
        }
        for (level, rows) in &levels {
            counters.insert(level.clone(), rows[index][level].clone());
            counters.insert(format!("{level}_ACCUM"), rows[index]["SQ_ACCUM_PREV_HIRES"].clone());
        }
        (row, counters)
    };
    read("pmc_perf").into_iter().enumerate().map(of_row).collect()
}

/// A GPU that has these counters, and refuses more of them at once than the real one counts.
fn gpu_with(counters: &BTreeMap<String, String>) -> Script {
    let mut script = Script::of_one_gpu();
    SLOTS.iter().for_each(|(block, slots)| _ = script.add(&format!("slots|{block}|{slots}")));
    for (name, values) in counters {
        let block = if name.ends_with("_ACCUM") { "extra" } else { block_of(name) };
        script.add(&format!("counter|{name}|{block}||{}", values.split(',').count().max(4)));
    }
    script
}

fn words(counters: &BTreeMap<String, String>) -> String {
    counters.iter().map(|(name, values)| format!("|{name}|{values}")).collect()
}

fn real_script(work: &Work) -> Script {
    let dispatches = real_dispatches(work);
    let mut script = gpu_with(&dispatches[0].1);
    for ((row, counters), id) in dispatches.iter().zip(1..) {
        let number = |title: &str| row[title].parse::<f64>().unwrap() as i64;
        let [vector, accum, scalar, scratch, shared, workgroup, grid, start, end] = [
            "Arch_VGPR",
            "Accum_VGPR",
            "SGPR",
            "Scratch_Per_Workitem",
            "LDS_Per_Workgroup",
            "Workgroup_Size",
            "Grid_Size",
            "Start_Timestamp",
            "End_Timestamp",
        ]
        .map(number);
        let (start, end, counters) = (start + LATER, end + LATER, words(counters));
        script.add(&format!("symbol|{}|_Z7vecCopyPdS_S_ii.kd|{vector}|{accum}|{scalar}", 10 + id));
        script.add(&format!("KERNEL_DISPATCH|done|{id}|{start}|{end}|71|1|{}|{id}|{scratch}|{shared}|{workgroup}|1|1|{grid}|1|1{counters}", 10 + id));
    }
    script
}

/// Each dispatch is a kernel, its grid, and the value of all its counters.
fn simple_script(dispatches: &[(u32, u64, u64)]) -> Script {
    let counters = |value: u64| {
        let names = ["SQ_WAVES", "GRBM_GUI_ACTIVE"].into_iter().chain(CPC_COUNTERS);
        BTreeMap::from_iter(names.map(|name| (name.to_string(), value.to_string())))
    };
    let mut script = gpu_with(&counters(0));
    script.add("symbol|3|ncclDevKernel_AllReduce.kd|8|0|16");
    for (&(kernel, grid, value), id) in dispatches.iter().zip(1..) {
        let (start, values) = (LATER + id * 2000, words(&counters(value)));
        script.add(&format!(
            "KERNEL_DISPATCH|done|{id}|{start}|{}|71|1|{kernel}|{id}|0|0|64|1|1|{grid}|1|1{values}",
            start + 1000
        ));
    }
    script
}

/// The first two are of the first pass.
const CPC_COUNTERS: [&str; 4] =
    ["CPC_CPC_STAT_BUSY", "CPC_CPC_STAT_IDLE", "CPC_CPC_TCIU_BUSY", "CPC_CPC_TCIU_IDLE"];

/// Each row's kernel, grid, and values from the two passes.
fn joined(work: &Work, folder: &str) -> Vec<String> {
    let titles = ["Rank", "Kernel_Name", "Grid_Size", CPC_COUNTERS[0], CPC_COUNTERS[2]];
    let line = |row: &Record| {
        titles
            .map(|title| row.get(title).map_or("", |cell| cell))
            .join(" ")
            .trim_start()
            .to_string()
    };
    table(work, &format!("{folder}/pmc_perf.csv")).iter().map(line).collect()
}

fn try_profile(work: &Work, arguments: &str) -> Output {
    work.run(&format!(
        "{VARIABLES} ROCPROFILER_REGISTER_LIBRARY=$(echo $PWD/rocm/*sdk.so.*); $LONGPOLE profile {arguments}"
    ))
}

#[track_caller]
fn profile(work: &Work, arguments: &str) -> String {
    let output = try_profile(work, arguments);
    assert!(output.status.success(), "{arguments}: {}", messages(&output));
    messages(&output)
}

/// Of the reference's values for the real workload, those of the metrics that were found. Returns their panels.
#[track_caller]
fn check_real(found: &Cells, is_comparable: impl Fn(&str) -> bool) -> Vec<u32> {
    let mut wanted = expected(WORKLOAD, "default.csv");
    let is_metric = |table: &str| !["0.1", "0.2", "1.1"].contains(&table);
    wanted
        .0
        .retain(|key, _| is_metric(&key[0]) && is_comparable(&key[1]) && found.0.contains_key(key));
    assert!(wanted.0.len() > 30);
    check_matches(found, &wanted, WORKLOAD);
    let panel = |table: &&str| table.split('.').next().unwrap().parse::<u32>().unwrap();
    Vec::from_iter(std::collections::BTreeSet::from_iter(found.tables().iter().map(panel)))
}

fn chosen_blocks_have_the_real_values(work: &Work) {
    let all = expected(WORKLOAD, "default.csv");
    for (release, blocks, passes, whole, panels) in [
        (ONE, "10", 4, "10.", &[0, 10][..]),
        (ONE, "3 10", 6, "3.", &[0, 3, 10]),
        (ZERO_6, "3 10", 6, "10.", &[0, 3, 10]),
        (ONE, "10 CPC", 5, "5.2.", &[0, 5, 10]),
        (ONE, "TA", 8, "15.1.", &[0, 3, 10, 15, 16]),
    ] {
        install(work, release);
        real_script(work).save(work);
        let folder = format!("{release}-{}", blocks.replace(' ', "-"));
        let said = profile(work, &format!("-p {folder} -b {blocks} -- ./player"));
        assert!(said.contains(&format!("in {passes} passes, each a run")), "{said}");
        assert!(said.contains(&format!("pass {passes} of {passes}")), "{said}");
        let found = Cells::of(work, &format!("-p {folder}"));
        assert_eq!(check_real(&found, |_| true), panels, "{blocks}");
        let has_value = |(key, cell): &(&[String; 3], &Record)| {
            key[1].starts_with(whole) && !cell["value"].is_empty()
        };
        assert_eq!(
            all.0.iter().filter(has_value).find(|(key, _)| !found.0.contains_key(*key)),
            None
        );
    }
}

fn everything_is_collected_but_what_the_gpu_lacks(work: &Work) {
    install(work, ONE);
    real_script(work).save(work);
    let said = profile(work, "-n copy -- ./player");
    assert_eq!(said.matches("lacks these counters").count(), 1, "{said}");
    assert!(said.contains("SQC_DCACHE_INFLIGHT_LEVEL") && said.contains("stated peaks"), "{said}");
    // The real workload counted each sum in another pass than its channels.
    let found = Cells::of(work, "-p workloads/copy/MI210");
    let panels = check_real(&found, |id| !["2.", "3.", "17."].iter().any(|it| id.starts_with(it)));
    assert_eq!(panels, [0, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 18]);

    let rows = table(work, "workloads/copy/MI210/pmc_perf.csv");
    assert!(rows[0].values().all(|cell| !cell.is_empty()), "rocprof-compute would refuse it");
    let [ours, theirs] = ["workloads/copy/MI210".into(), real(WORKLOAD)]
        .map(|folder| table(work, &format!("{folder}/sysinfo.csv")).remove(0));
    let of_the_gpu = theirs.keys().filter(|key| key.contains("_per_") || key.ends_with("clk"));
    for key in of_the_gpu.map(|key| &**key).chain([
        "gpu_arch",
        "gpu_l1",
        "gpu_l2",
        "total_l2_chan",
        "hbm_bw",
        "num_xcd",
        "num_hbm_channels",
    ]) {
        assert_eq!(ours[key], theirs[key], "{key}");
    }
}

fn a_stopped_profile_resumes_and_nothing_is_deleted(work: &Work) {
    install(work, ONE);
    simple_script(&[(1, 128, 4)]).save(work);
    // The second run does what the file `second` says.
    let program = r#"bash -c 'printf "[%s]" "$@" >> runs; echo >> runs; (($(wc -l < runs) == 2)) && . ./second; ./player' _ 'a b' '' '$x' "it's" -b '*'"#;
    let line = format!("-p out {TWO_PASSES} -- {program}");
    for (second, status) in [("exit 3", Some(3)), ("kill -KILL $$", None)] {
        work.check(&format!("rm -rf out runs; echo '{second}' > second"));
        let stopped = try_profile(work, &line);
        assert!(messages(&stopped).contains("stopped in pass 2 of 2"), "{stopped:?}");
        assert!(
            !stopped.status.success() && status.is_none_or(|_| stopped.status.code() == status)
        );
        assert!(messages(&work.run("$LONGPOLE analyze -p out")).contains("has not finished"));
        let other = try_profile(work, "-p out -b 5.2.0 -- ./player");
        assert!(messages(&other).contains("an unfinished profile with other settings"));
        let said = profile(work, &line);
        assert!(said.contains("resuming") && !said.contains("pass 1 of"), "{said}");
        assert_eq!(work.check("cat runs"), "[a b][][$x][it's][-b][*]\n".repeat(3));
        assert_eq!(joined(work, "out"), ["first() 128 4 4"]);
    }
    work.check("mkdir mine && echo notes > mine/notes");
    let listing = || work.check("find out mine -type f -printf '%p %s %T@\\n' | sort");
    let before = listing();
    for (folder, words) in [("out", "holds a workload already"), ("mine", "is not empty")] {
        let refused = try_profile(work, &format!("-p {folder} {TWO_PASSES} -- ./player"));
        assert!(!refused.status.success() && messages(&refused).contains(words), "{refused:?}");
    }
    assert_eq!(listing(), before);
}

fn every_run_gets_the_input_and_the_folder_alone(work: &Work) {
    install(work, ONE);
    simple_script(&[(1, 128, 4)]).save(work);
    work.check(&format!(
        r#"echo hello > input; echo '#!/bin/bash
        read word; echo $word >> words; [[ -e first && ! -e mended ]] && exit 1; touch first
        $LONGPOLE profile -p out {TWO_PASSES} -- ./app 2>> refusals; ./player' > app; chmod +x app"#
    ));
    let line = format!("-p out {TWO_PASSES} -- ./app < input");
    assert!(!messages(&try_profile(work, &line)).contains("has changed"));
    work.check("touch mended app");
    assert!(profile(work, &line).contains("./app has changed since the earlier passes"));
    assert_eq!(work.check("cat words"), "hello\n".repeat(3));
    assert_eq!(work.check("grep -c 'another profile is writing to out' refusals"), "2\n");
    let said = profile(work, &format!("-p piped {TWO_PASSES} -- ./player <<< hello"));
    assert!(said.contains("only the first run will get what is piped in"), "{said}");
}

/// Saves a script for each run, and returns the program that plays them in turn.
fn in_turn(work: &Work, runs: [&[(u32, u64, u64)]; 2]) -> &'static str {
    for (dispatches, name) in runs.into_iter().zip(["one", "two"]) {
        simple_script(dispatches).save(work);
        work.check(&format!("cp script {name}"));
    }
    "bash -c 'SDK_SCRIPT=one ./player; mv two one; true'"
}

fn dispatches_that_differ_are_missing(work: &Work) {
    install(work, ONE);
    let runs = [
        &[(1, 128, 4), (1, 256, 8), (2, 128, 12), (1, 128, 16)][..],
        &[(2, 128, 12), (1, 512, 20), (1, 128, 4), (1, 128, 16)],
    ];
    let said = profile(work, &format!("-p grid {TWO_PASSES} -- {}", in_turn(work, runs)));
    assert!(said.contains("2 of 5 dispatches are missing from some passes"), "{said}");
    assert_eq!(
        joined(work, "grid"),
        [
            "first() 128 4 4",
            "first() 256 8 ",
            "second() 128 12 12",
            "first() 128 16 16",
            "first() 512  20"
        ]
    );
    Cells::of(work, "-p grid").check("5.2.0", "Avg", 50.0);

    profile(work, &format!("-p kernel --join-type kernel {TWO_PASSES} -- {}", in_turn(work, runs)));
    assert_eq!(
        joined(work, "kernel"),
        ["first() 128 4 20", "first() 256 8 4", "second() 128 12 12", "first() 128 16 16"]
    );
}

fn ranks_are_matched_in_any_order(work: &Work) {
    install(work, ONE);
    in_turn(work, [&[(1, 128, 4)], &[(1, 128, 8)]]);
    work.check(
        r#"echo 'scripts=(one two); [[ -e ran ]] && order="1 0" || order="0 1"; touch ran
        for rank in $order; do OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=$rank SDK_SCRIPT=${scripts[rank]} ./player; done' > launcher"#,
    );
    profile(work, &format!("-p out {TWO_PASSES} -- bash launcher"));
    assert_eq!(joined(work, "out"), ["0 first() 128 4 4", "1 first() 128 8 8"]);
}

fn filters_choose_kernels_and_launches(work: &Work) {
    install(work, ONE);
    simple_script(&[(1, 64, 4), (2, 64, 8), (3, 64, 12), (1, 64, 16), (1, 64, 20)]).save(work);
    for (flags, values) in [
        ("", "4 8 16 20"),
        ("--collectives", "4 8 12 16 20"),
        ("-k sec nothing", "8"),
        ("-d 0", "4 8"),
        ("-k first -d 1:", "16 20"),
    ] {
        work.check("rm -rf out");
        profile(work, &format!("-p out {TWO_PASSES} {flags} -- ./player"));
        let rows = joined(work, "out");
        assert_eq!(
            Vec::from_iter(rows.iter().filter_map(|row| row.rsplit(' ').next())).join(" "),
            values
        );
    }
    // Each launch of this one has another id for the same symbol.
    real_script(work).save(work);
    profile(work, &format!("-p reloaded {TWO_PASSES} -d 1 -- ./player"));
    assert_eq!(joined(work, "reloaded").len(), 1);
    let none = try_profile(work, &format!("-p none {TWO_PASSES} -k nothing -- ./player"));
    assert!(
        messages(&none).contains("no kernel got counters") && !messages(&none).contains("pass 2")
    );
    assert!(!none.status.success() && !work.path("none").exists());
}

fn passes_take_turns_in_a_single_run(work: &Work) {
    install(work, ONE);
    let first = [90, 90, 110, 110, 100].map(|value| (1, 128, value));
    simple_script(&[&first[..1], &[(2, 128, 8)], &first[1..4]].concat()).save(work);
    let said = profile(
        work,
        &format!("-p out --single-run {TWO_PASSES} -- bash -c 'echo >> runs; ./player'"),
    );
    assert_eq!(work.check("wc -l < runs").trim(), "1");
    assert_eq!(
        joined(work, "out"),
        ["first() 128 90 90", "second() 128 8 ", "first() 128 110 110"]
    );
    // The deviation of 90 and 110 is 14.1.
    assert!(said.contains("4 0.0% 14.1% first()") && said.contains("1 of second()"), "{said}");
    assert!(messages(&work.run("$LONGPOLE analyze -p out")).contains("not every launch has a row"));

    simple_script(&first).save(work);
    let said = profile(work, &format!("-p odd --single-run {TWO_PASSES} -- ./player"));
    assert!(joined(work, "odd").len() == 2 && !said.contains("missing"), "{said}");
}

fn critical_kernels_get_their_roofs(work: &Work) {
    install(work, ONE);
    let mut counters = real_dispatches(work).remove(0).1;
    counters.retain(|_, values| !values.contains(','));
    counters.values_mut().for_each(|value| *value = "0".into());
    // In 40 ms, a quarter of what 1,638.4 GB/s would move.
    for (name, value) in
        [("TCC_EA_RDREQ_sum", 256_000_000), ("GRBM_GUI_ACTIVE", 68_000_000), ("SQ_WAVES", 4)]
    {
        counters.insert(name.into(), value.to_string());
    }
    let mut script = gpu_with(&counters);
    for (id, kernel, stream, milliseconds) in [(1, 2, 6, 60), (2, 1, 5, 40), (3, 1, 5, 40)] {
        script.add(&format!("enter|HIP_RUNTIME_API|hipLaunchKernel|{id}|stream|Pv|{stream}"));
        script.add(&format!(
            "KERNEL_DISPATCH|done|{id}|queued|{}|71|{stream}|{kernel}|{id}|0|0|64|1|1|256|1|1{}",
            milliseconds * 1_000_000,
            words(&counters)
        ));
        script.add("exit|0");
    }
    script
        .add("enter|HIP_RUNTIME_API|hipDeviceSynchronize|4")
        .add("drain")
        .add("exit|0")
        .save(work);
    let output =
        try_profile(work, "-p out --critical 1 --format json -- sh -c './player > /dev/null'");
    let found: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert!(!messages(&output).contains("every counter read 0"));
    let [kernel] = &found["kernels"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!((&kernel["name"], &kernel["roof"]), (&"first()".into(), &"HBM".into()));
    assert!((kernel["share_of_roof"].as_f64().unwrap() - 0.25).abs() < 1e-6);
    assert_eq!(
        (&kernel["on_path_ns"], &kernel["counted_launches"]),
        (&80_000_000.into(), &2.into())
    );
    // At the roof it takes 20 ms, so the other kernel's 60 decide.
    let win =
        found["elapsed_ns"].as_i64().unwrap() - kernel["elapsed_at_roof_ns"].as_i64().unwrap();
    assert!((19_000_000..30_000_000).contains(&win), "{found}");
    assert!(table(work, "out/pmc_perf.csv").iter().all(|row| row["Kernel_Name"] == "first()"));
    work.check("$LONGPOLE path out/trace.longpole && $LONGPOLE analyze -p out");
}
