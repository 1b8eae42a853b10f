//! Ranks whose clocks disagree.

use longpole_trace::store::{self, PartState, PartWriter};
use longpole_trace::{Columns, HostClock, Spans, SyncStep, Trace};
use serde_json::{Value, json};

use crate::ranks::{OPEN_MPI, need_other_hosts};
use crate::support::{RECORDING, Report, Work};

crate::tests![
    offset_and_drift_in_an_mpi_recording,
    offset_and_drift_in_pytorch_traces,
    a_straggler_does_not_bias_the_offset,
    true_clocks_are_left_alone,
];

const OFFSET_NS: f64 = 5e6;
const DRIFT: f64 = 200e-6;

/// Checks a clock that was `offset_ns` ahead at `origin_ns` and gained `drift`. Returns its error.
#[track_caller]
fn check_recovered(
    report: &Report,
    rank: u32,
    origin_ns: i64,
    (offset_ns, drift): (f64, f64),
) -> f64 {
    let has_rank = |clock: &&Value| clock["ranks"].as_array().unwrap().contains(&rank.into());
    let clock = report.list("clocks").iter().find(has_rank).unwrap();
    let number = |value: &Value| value.as_f64().unwrap_or_else(|| panic!("{clock}"));
    let before_ns = (report.0["start_ns"].as_i64().unwrap() - origin_ns) as f64;
    for time_ns in [0.0, number(&report.0["elapsed_ns"])] {
        let found_ns = number(&clock["offset_ns"]) + number(&clock["drift_ppm"]) * 1e-6 * time_ns;
        let true_ns = offset_ns + drift * (before_ns + time_ns);
        assert!((found_ns - true_ns).abs() <= number(&clock["error_ns"]), "{clock}, not {true_ns}");
    }
    eprintln!("{clock}");
    number(&clock["error_ns"])
}

/// Copies a recording, as if the host of rank 1 had had a wrong clock and known nothing of it.
fn falsify(work: &Work, name: &str) -> i64 {
    let whole = Trace::open(&[work.path(RECORDING)]).unwrap();
    let origin_ns = whole.bounds().unwrap().0;
    store::create(&work.path(name), false).unwrap();
    for (rank, offset_ns, drift) in [(0, 0.0, 0.0), (1, OFFSET_NS, DRIFT)] {
        let wrong =
            |time: &mut i64| *time += (offset_ns + drift * (*time - origin_ns) as f64) as i64;
        let trace = whole.of_processes(|id| whole.catalog.processes[id].rank == Some(rank));
        let (mut catalog, host) = (trace.catalog.clone(), format!("node{rank}"));
        for (id, _) in trace.catalog.processes.iter() {
            let process = catalog.processes.edit(id);
            process.host.clone_from(&host);
            process.end_ns.iter_mut().chain([&mut process.start_ns]).for_each(wrong);
        }
        let clock = HostClock {
            boot_id: Some(host.clone()),
            namespace_offset_ns: 0,
            boot_ns: 0,
            wall_ns: 0,
        };
        let state = PartState { host: host.clone(), clock: Some(clock), ..PartState::default() };
        let mut writer = PartWriter::create(&work.path(name), &host, state).unwrap();
        let mut spans = Spans::default();
        for batch in trace.batches() {
            batch.load(Columns::Common, &mut spans).unwrap();
            for mut span in spans.spans().iter().copied() {
                [&mut span.start_ns, &mut span.end_ns].into_iter().for_each(wrong);
                writer.spans(batch.process).push(span);
            }
        }
        for mut step in trace.rows::<SyncStep>().unwrap() {
            [&mut step.start_ns, &mut step.end_ns].into_iter().for_each(wrong);
            writer.add_row(&step);
        }
        writer.write_commit(&mut catalog, &[]);
        writer.seal(&mut catalog).unwrap();
    }
    origin_ns
}

fn offset_and_drift_in_an_mpi_recording(work: &Work) {
    work.build("mpicc.openmpi", "-O2 $SOURCES/rounds.c");
    work.check(&format!("{OPEN_MPI} mpirun.openmpi -n 2 $LONGPOLE trace -o run -- ./app 150"));
    assert_eq!(work.report(RECORDING).0["clocks"], json!([]));
    let origin_ns = falsify(work, "wrong");
    let report = work.report("wrong");
    assert!(check_recovered(&report, 1, origin_ns, (OFFSET_NS, DRIFT)) < OFFSET_NS / 2.0);
    assert_eq!(report.list("clocks")[1]["method"], "causality");

    // A host that has been up for longer, and whose wall clock is set wrong.
    need_other_hosts(work);
    let hosts = "-H 127.0.0.2,127.0.0.3";
    work.check(&format!("{OPEN_MPI} mpirun.openmpi {hosts} $LONGPOLE trace -o far -- ./app 20"));
    assert_eq!(work.report("far.longpole").list("clocks")[1]["method"], "wall_clock");
    let path = work.path(work.check("ls far.longpole/parts/node3*.json").trim());
    let mut state: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    state["clock"]["wall_ns"] =
        (state["clock"]["wall_ns"].as_i64().unwrap() + OFFSET_NS as i64).into();
    std::fs::write(path, state.to_string()).unwrap();
    assert!(check_recovered(&work.report("far.longpole"), 1, 0, (1000e9, 0.0)) < OFFSET_NS / 2.0);
}

const BASE_NS: i64 = 1_700_000_000_000_000_000;
const STEPS: usize = 100;

/// Steps of 20 ms. Each ends with an all-reduce, which takes 40 µs once its last rank has come.
fn write_pytorch_traces(
    work: &Work,
    host: &str,
    skews: &[(f64, f64)],
    late: impl Fn(usize) -> usize,
) {
    work.check("rm -rf ranks; mkdir ranks");
    for (rank, &(offset_ns, drift)) in skews.iter().enumerate() {
        let read = |time_us: f64| ((time_us * (1.0 + drift) * 1e3 + offset_ns).round()) / 1e3;
        let event = |category, name, (pid, tid), start_us, end_us, args: Value| {
            let (ts, dur) = (read(start_us), ((read(end_us) - read(start_us)) * 1e3).round() / 1e3);
            json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args})
        };
        let events = (0..STEPS).flat_map(|step| {
            let (start_us, thread) = (20e3 * (step + 1) as f64, (1000 + rank, 1000 + rank));
            let entry_us =
                start_us + if late(step) == rank { 18e3 } else { 9e3 + 100.0 * rank as f64 };
            let end_us = start_us + 18_040.0 + ((step * 7 + rank * 3) % 5) as f64;
            let kernel =
                "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";
            let id = json!({"correlation": step + 1});
            [
                event("cpu_op", "step", thread, start_us, start_us + 19e3, json!({})),
                event("cpu_op", "aten::mm", thread, start_us + 10.0, entry_us - 30.0, json!({})),
                event(
                    "cuda_runtime",
                    "cudaLaunchKernel",
                    thread,
                    entry_us - 20.0,
                    entry_us - 5.0,
                    id,
                ),
                event(
                    "kernel",
                    kernel,
                    (rank, 7),
                    entry_us,
                    end_us,
                    json!({"correlation": step + 1, "device": rank, "stream": 7}),
                ),
            ]
        });
        let trace = json!({
            "schemaVersion": 1, "baseTimeNanoseconds": BASE_NS, "host_name": host,
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": skews.len()},
            "traceEvents": Value::from_iter(events),
        });
        std::fs::write(work.path(&format!("ranks/{rank}.json")), trace.to_string()).unwrap();
    }
}

fn offset_and_drift_in_pytorch_traces(work: &Work) {
    let all = [(0.0, 0.0), (OFFSET_NS, DRIFT), (0.0, 0.0), (-OFFSET_NS, -DRIFT / 2.0)];
    for (host, skews) in [("", &all[..2]), ("localhost", &all[..])] {
        write_pytorch_traces(work, host, skews, |step| step % skews.len());
        let report = work.report("ranks");
        for (rank, &skew) in skews.iter().enumerate().skip(1) {
            assert!(check_recovered(&report, rank as u32, BASE_NS, skew) < 150e3);
            let clock = &report.list("clocks")[rank];
            assert!((clock["drift_ppm"].as_f64().unwrap() - skew.1 * 1e6).abs() < 2.0, "{clock}");
            assert_eq!(clock["method"] == "unchanged", skew.0 == 0.0);
        }
        // From the first step's start to the last's end, and each step as long as it truly was.
        let elapsed_ns = report.0["elapsed_ns"].as_i64().unwrap();
        assert!((elapsed_ns - 1_999_000_000).abs() < 10_000, "{elapsed_ns}");
        for key in ["min_ns", "max_ns"] {
            assert!(report.figure("OPERATOR", "step", key).abs_diff(19_000_000) < 50);
        }
        assert!(work.check("$LONGPOLE report ranks").contains("+5.00 ms"));

        work.check("rm -rf out; $LONGPOLE export ranks -f chrome -d out -o all");
        let again = work.report("out");
        assert_eq!(again.0["elapsed_ns"], elapsed_ns);
        assert!(again.list("clocks").iter().all(|clock| clock["offset_ns"] == 0));
    }
}

/// Rank 1 waits 9 ms in each collective, so causality alone allows it a wide range.
fn a_straggler_does_not_bias_the_offset(work: &Work) {
    write_pytorch_traces(work, "", &[(0.0, 0.0), (-OFFSET_NS, DRIFT), (0.0, 0.0)], |_| 2);
    let report = work.report("ranks");
    check_recovered(&report, 1, BASE_NS, (-OFFSET_NS, DRIFT));
    let clocks = report.list("clocks");
    assert!((clocks[1]["offset_ns"].as_f64().unwrap() + OFFSET_NS).abs() < 20e3, "{}", clocks[1]);
    assert_eq!(clocks[2]["method"], "unchanged");
}

/// So is one whose error causality does not show.
fn true_clocks_are_left_alone(work: &Work) {
    write_pytorch_traces(work, "", &[(0.0, 0.0), (20e3, 0.0)], |step| step % 2);
    let report = work.report("ranks");
    check_recovered(&report, 1, BASE_NS, (20e3, 0.0));
    assert_eq!(
        (&report.list("clocks")[1]["method"], &report.0["elapsed_ns"]),
        (&"unchanged".into(), &1_999_020_000.into())
    );
    write_pytorch_traces(work, "node", &[(0.0, 0.0); 2], |step| step % 2);
    assert_eq!(work.report("ranks").0["clocks"], json!([]));
}
