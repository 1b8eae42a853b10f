//! Many ranks, and the engines that read a recording without longpole.

use serde_json::{Value, json};

use crate::path::path;
use crate::ranks::{OPEN_MPI, ranks_of};
use crate::simulation::Job;
use crate::support::{RECORDING, Report, Work, in_tests, messages, need_commands, tool};

crate::tests![
    a_simulated_job_has_its_known_path,
    what_exceeds_the_memory_goes_to_a_file,
    the_number_of_cores_changes_no_byte,
    a_write_that_fails_on_another_core_is_reported,
    a_write_that_fails_leaves_the_earlier_file,
    sixteen_real_ranks_lose_nothing,
    spark_agrees_with_the_report,
    the_examples_in_the_docs_agree_with_the_report,
];

const JOB: Job = Job { ranks: 20, steps: 30, calls: 10, kernels: 6 };

fn a_simulated_job_has_its_known_path(work: &Work) {
    // Enough batches in a rank that they are loaded ahead.
    let long = Job { ranks: 3, steps: 1300, calls: 100, kernels: 3 };
    for job in [JOB, long] {
        job.write(&work.path(RECORDING)).unwrap();
        let (report, path) = (work.report(RECORDING), path(work, RECORDING));
        let rounds = u64::from(job.ranks) * job.steps as u64;
        assert_eq!(report.function_calls("gather"), rounds * job.calls as u64 / 2);
        assert_eq!(
            report.figure("KERNEL_DISPATCH", "solve", "calls"),
            rounds * job.kernels as u64 / 3
        );
        assert_eq!(
            (&path.0["elapsed_ns"], &*path.warnings()),
            (&json!(job.steps * job.step_ns()), "[]")
        );
        let longest = path.list("ranks").iter().max_by_key(|rank| rank["on_path_ns"].as_u64());
        assert_eq!(longest.unwrap()["rank"], job.straggler());
        let solve = path.list("entries").iter().find(|entry| entry["name"] == "solve").unwrap();
        let of_straggler =
            (2..job.kernels).step_by(3).map(|kernel| job.kernel_ns(job.straggler(), kernel));
        assert_eq!(solve["on_path_ns"], job.steps * of_straggler.sum::<i64>());

        work.check("$LONGPOLE export run.longpole -f pftrace chrome -o again");
        for copy in ["again_results.pftrace", "again_chrome.json"] {
            assert_eq!(work.report(copy).rows("FUNCTION"), report.rows("FUNCTION"));
        }
    }
}

/// Its graph has many blocks, and takes over 200 MB.
const LAUNCHES: Job = Job { ranks: 4, steps: 1000, calls: 2, kernels: 120 };

fn what_exceeds_the_memory_goes_to_a_file(work: &Work) {
    LAUNCHES.write(&work.path(RECORDING)).unwrap();
    let path = "RAYON_NUM_THREADS=2 $LONGPOLE path run.longpole --format json";
    let whole = work.check(path);
    let elapsed_ns = &serde_json::from_str::<Value>(&whole).unwrap()["elapsed_ns"];
    assert_eq!(elapsed_ns, LAUNCHES.steps * LAUNCHES.step_ns());
    // That limit counts the heap, and not the pages of files.
    assert!(!work.run(&format!("ulimit -c 0; ulimit -d 120000; {path}")).status.success());
    for (setting, said) in [
        (
            "ulimit -d 120000; LONGPOLE_MEMORY=40M",
            "within 0.04 GB of memory, this uses a temporary",
        ),
        ("ulimit -f 20000; LONGPOLE_MEMORY=40M", "no temporary file can hold the rest"),
        ("LONGPOLE_MEMORY=lots", "LONGPOLE_MEMORY=lots is ignored"),
    ] {
        let output = work.run(&format!("{setting} {path}"));
        assert!(
            output.status.success() && messages(&output).contains(said),
            "{}",
            messages(&output)
        );
        assert_eq!(String::from_utf8_lossy(&output.stdout), whole);
    }
}

fn the_number_of_cores_changes_no_byte(work: &Work) {
    Job { steps: 100, ..LAUNCHES }.write(&work.path(RECORDING)).unwrap();
    work.check(
        "for cores in 1 7; do
           export RAYON_NUM_THREADS=$cores
           $LONGPOLE export run.longpole -f csv json pftrace chrome otf2 rocpd -d $cores -o run &&
           $LONGPOLE report run.longpole --format json > $cores/report.json &&
           $LONGPOLE report run.longpole --tree top-down --format json > $cores/tree.json &&
           $LONGPOLE path run.longpole --what-if solve=2x --format json > $cores/path.json || exit 1
         done
         diff -r 1 7",
    );
    let kernels = work.report(RECORDING).rows("KERNEL_DISPATCH").to_vec();
    for copy in [
        "kernel_trace.csv",
        "results.json",
        "results.pftrace",
        "chrome.json",
        "results.otf2",
        "results.db",
    ] {
        assert_eq!(work.report(&format!("7/run_{copy}")).rows("KERNEL_DISPATCH"), kernels);
    }
}

fn a_write_that_fails_on_another_core_is_reported(work: &Work) {
    Job { steps: 300, ..LAUNCHES }.write(&work.path(RECORDING)).unwrap();
    for (format, cause) in [("otf2", "File too large"), ("rocpd", "`ulimit -f`")] {
        let line = format!("ulimit -f 100; $LONGPOLE export run.longpole -f {format} -d out");
        let output = work.run(&line);
        assert!(
            output.status.code() == Some(1) && messages(&output).contains(cause),
            "{}",
            messages(&output)
        );
    }
    assert_eq!(work.check("find . -name 'run_results*'"), "");
}

fn a_write_that_fails_leaves_the_earlier_file(work: &Work) {
    for flag in ["--html", "--flame-graph", "--folded"] {
        let report = format!("$LONGPOLE report $FIXTURES/v1-ranks.longpole {flag}");
        work.check("echo earlier > file; chmod 640 file");
        assert_eq!(work.run(&format!("ulimit -f 0; {report} file")).status.code(), Some(1));
        assert_eq!(work.check("cat file; find . -name '.tmp*'"), "earlier\n");
        let bytes = work.check(&format!("{report} /dev/stdout | wc -c"));
        assert_eq!(
            work.check(&format!("{report} file && stat -c '%a %s' file")),
            format!("640 {bytes}")
        );
    }
}

fn sixteen_real_ranks_lose_nothing(work: &Work) {
    work.build("mpicc.openmpi", "-O2 $SOURCES/rounds.c");
    let (launcher, trace) =
        ("mpirun.openmpi -n 16", "$LONGPOLE trace --force --function-include one_round -o run --");
    for line in [format!("{launcher} {trace}"), format!("{trace} {launcher}")] {
        work.check(&format!("{OPEN_MPI} {line} ./app 50"));
        let report = work.report(RECORDING);
        assert_eq!((ranks_of(&report, "./app"), report.lost()), ((0..16).collect(), 0));
        let calls = report.counts("MPI_API");
        assert_eq!(
            [report.function_calls("one_round"), calls["MPI_Sendrecv"], calls["MPI_Allreduce"]],
            [800, 1600, 800]
        );
        assert!(!path(work, RECORDING).warnings().contains("not in the trace"));
        let files = work.check("find run.longpole -type f").lines().count();
        assert!(files <= 16 * 16, "{files}");
    }
}

fn spark_agrees_with_the_report(work: &Work) {
    need_commands(&["java"]);
    JOB.write(&work.path(RECORDING)).unwrap();
    let python = tool("python/bin/python");
    let found = work.check(&format!(
        "SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_DIRS=$PWD PYSPARK_PYTHON={python} {python} \
         $SOURCES/../../../../examples/spark_statistics.py --master 'local-cluster[2,1,1024]' \
         run.longpole $FIXTURES/v1-streams.longpole"
    ));
    let found =
        Vec::from_iter(found.lines().map(|line| Report(serde_json::from_str(line).unwrap())));
    assert_eq!(found.len(), 2);
    for (spark, recording) in found.iter().zip([RECORDING, "$FIXTURES/v1-streams.longpole"]) {
        let report = work.report(recording);
        assert_eq!(spark.list("kernels").len(), report.rows("KERNEL_DISPATCH").len());
        for (theirs, ours) in spark.list("kernels").iter().zip(report.rows("KERNEL_DISPATCH")) {
            for key in ["name", "calls", "total_ns", "min_ns", "max_ns"] {
                assert_eq!(theirs[key], ours[key]);
            }
            for key in ["mean_ns", "stddev_ns"] {
                let [theirs, ours] = [theirs, ours].map(|row| row[key].as_f64().unwrap());
                assert!((theirs - ours).abs() <= 1e-9 * ours, "{key}: {theirs} {ours}");
            }
        }
    }
    let stragglers =
        found[0].list("stragglers").iter().map(|row| json!([row["rank"], row["times_median"]]));
    assert_eq!(Value::from_iter(stragglers), json!([[JOB.straggler(), 2.0]]));
    assert!(found[1].list("stragglers").is_empty());
}

fn the_examples_in_the_docs_agree_with_the_report(work: &Work) {
    work.check("cp -r $FIXTURES/v1-ranks.longpole run.longpole");
    let total_ns = work.report(RECORDING).figure("FUNCTION", "stencil", "self_ns").to_string();
    let page = std::fs::read_to_string(in_tests("../../../docs/recording-format.md")).unwrap();
    let examples =
        Vec::from_iter(page.split("```python\n").skip(1).filter_map(|it| it.split("```").next()));
    assert_eq!(examples.len(), 3);
    for example in examples {
        std::fs::write(work.path("example.py"), example).unwrap();
        let printed = work.check(&format!("{} example.py", tool("python/bin/python")));
        let is_right = |line: &str| line.contains("stencil") && line.contains(&total_ns);
        assert!(example.lines().count() == 3 && printed.lines().any(is_right), "{printed}");
    }
}
