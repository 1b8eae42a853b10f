//! One recording for one launch.

use std::process::Output;

use crate::support::{RECORDING, Report, Work, has_command, messages, need_commands, skip, text};

crate::tests![
    open_mpi_around_longpole,
    mpich_around_longpole,
    longpole_around_open_mpi_on_other_hosts,
    longpole_around_a_daemon_that_inherits_the_trace,
    longpole_around_mpich_on_other_hosts,
    the_users_own_list_of_variables_still_works,
    slurm_ranks_join_in_any_order,
    an_earlier_launch_is_refused_or_replaced_once,
    torchrun_launches_with_one_id_stay_apart,
    default_names_and_two_runs_under_one_rank,
    a_recording_for_each_rank,
    ranks_are_merged_however_they_were_recorded,
    a_pattern_is_unmatched_only_if_it_is_on_all_ranks,
    what_every_rank_patched_and_muted_is_listed_once,
    a_rank_that_cannot_start_leaves_the_rest,
    launchers_have_no_rank,
    many_ranks_leave_room_in_a_small_shm,
    a_host_without_the_recording_says_so,
];

const TRACE: &str = "$LONGPOLE trace --function-include one_round";
pub const OPEN_MPI: &str = "TMPDIR=$PWD OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none \
    OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self \
    OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_rtc=^hwloc \
    OMPI_MCA_plm_rsh_no_tree_spawn=1 OMPI_MCA_plm_rsh_agent=$SOURCES/other_host.sh";
const MPICH: &str = "TMPDIR=$PWD UCX_TLS=sm,self";
pub const OTHER_HOST: &str = "$SOURCES/other_host.sh 127.0.0.2";

pub fn need_other_hosts(work: &Work) {
    if !has_command("unshare") || !work.run(&format!("{OTHER_HOST} true")).status.success() {
        skip("needs the right to make user, mount and time namespaces");
    }
}

/// A shell line that starts the ranks together, each with what `variables` makes of `$rank`, and
/// prints their exit statuses.
pub fn launch(variables: &str, ranks: &str, command: &str) -> String {
    format!("for rank in {ranks}; do (env {variables} {command}; echo $?) & done; wait")
}

pub fn srun(step: u32, size: u32) -> String {
    format!(
        "SLURM_JOB_ID=81 SLURM_STEP_ID={step} SLURM_STEP_NUM_TASKS={size} SLURM_NTASKS={size} \
         SLURM_STEP_TASKS_PER_NODE={size} SLURM_PROCID=$rank SLURM_LOCALID=$rank"
    )
}

/// The ranks of the processes whose command begins so.
pub fn ranks_of(report: &Report, command: &str) -> Vec<u64> {
    let processes = report.list("processes").iter();
    let chosen =
        processes.filter(|process| process["command"].as_str().unwrap().starts_with(command));
    let mut ranks: Vec<_> = chosen.filter_map(|process| process["rank"].as_u64()).collect();
    ranks.sort_unstable();
    ranks
}

fn summaries(output: &Output) -> usize {
    text(&output.stderr).matches(" elapsed, ").count()
}

#[track_caller]
fn check_three_ranks(work: &Work, output: &Output) -> Report {
    assert!(output.status.success() && summaries(output) == 1, "{}", text(&output.stderr));
    let report = work.report(RECORDING);
    assert_eq!(
        (ranks_of(&report, "./app"), report.function_calls("one_round")),
        (vec![0, 1, 2], 9)
    );
    assert_eq!((report.lost(), &*report.warnings()), (0, "[]"));
    report
}

fn around_longpole(work: &Work, launcher: &str) {
    let run = |flags| work.run(&format!("{launcher} -n 3 {TRACE} -o run {flags} -- ./app 3"));
    check_three_ranks(work, &run(""));
    let refused = run("");
    assert!(!refused.status.success() && messages(&refused).contains("exists already"));
    check_three_ranks(work, &run("--force -f chrome"));
    assert_eq!(work.report("run*.json").function_calls("one_round"), 9);
}

fn open_mpi_around_longpole(work: &Work) {
    work.build("mpicc.openmpi", "-O2 $SOURCES/rounds.c");
    around_longpole(work, &format!("{OPEN_MPI} mpirun.openmpi"));
}

fn mpich_around_longpole(work: &Work) {
    work.build("mpicc.mpich", "-O2 $SOURCES/rounds.c");
    around_longpole(work, &format!("{MPICH} mpiexec.mpich -iface lo"));
}

fn on_other_hosts(work: &Work, variables: &str, launcher: &str) {
    need_other_hosts(work);
    let output = work.run(&format!(
        "{variables} timeout 100 {TRACE} -o run -f chrome -- {launcher} -n 3 ./app 3"
    ));
    let report = check_three_ranks(work, &output);
    let mut clocks = report.list("clocks").iter();
    let (first, second) =
        (clocks.next().unwrap(), clocks.find(|clock| clock["host"] == "node3").unwrap());
    assert!(first["host"] == "node2" && first["ranks"] == serde_json::json!([0, 1]), "{first}");
    assert!((second["offset_ns"].as_f64().unwrap() - 1000e9).abs() < 1e6, "{second}");
    assert!(report.0["elapsed_ns"].as_f64().unwrap() < 300e9);
    // An export has the corrected times, and is still known for the same run.
    assert_eq!(work.report("run.longpole run*.json").function_calls("one_round"), 9);
    assert_eq!(work.check("ls -A run.longpole | grep -c '^[.]' || true"), "0\n");
}

fn longpole_around_open_mpi_on_other_hosts(work: &Work) {
    work.build("mpicc.openmpi", "-O2 $SOURCES/rounds.c");
    let server = "mkfifo server\n for job in 1 2; do read -t 60 number; \
        TMPDIR=$PWD $SOURCES/other_host.sh $number sh job$number & done <>server &>log &";
    on_other_hosts(
        work,
        &format!("{server} {OPEN_MPI}"),
        "mpirun.openmpi -x PATH -H 127.0.0.2:2,127.0.0.3:1",
    );
}

fn longpole_around_a_daemon_that_inherits_the_trace(work: &Work) {
    work.build("mpicc.openmpi", "-O2 $SOURCES/rounds.c");
    on_other_hosts(work, OPEN_MPI, "mpirun.openmpi -H 127.0.0.2:2,127.0.0.3:1");
}

/// Its ranks make no MPI calls, since MPICH 4.0 can hang in `MPI_Finalize` over TCP.
fn longpole_around_mpich_on_other_hosts(work: &Work) {
    need_commands(&["mpiexec.mpich"]);
    work.build(
        "gcc",
        "-xc - <<<'void one_round() {} int main() { one_round(); one_round(); one_round(); }'",
    );
    let hosts =
        "-launcher ssh -launcher-exec $SOURCES/other_host.sh -hosts 127.0.0.2:2,127.0.0.3:1";
    on_other_hosts(work, MPICH, &format!("mpiexec.mpich -iface lo {hosts}"));
}

fn the_users_own_list_of_variables_still_works(work: &Work) {
    need_commands(&["mpirun.openmpi"]);
    let script = "mpirun.openmpi --mca mca_base_env_list GREETING=hello -n 1 printenv GREETING";
    let line = format!("{OPEN_MPI} $LONGPOLE trace -o run -- sh -c '{script}'");
    assert_eq!(work.check(&line), "hello\n");

    work.check("mkdir -p home/.openmpi; echo 'mca_base_env_list = GREETING=hello' | tee list >home/.openmpi/mca-params.conf");
    work.check("echo '-x GREETING=hello' >tuned; echo '# mca_base_env_list = A=1' >comment");
    let run = |variables: &str, flags: &str| {
        let script = format!("mpirun.openmpi {flags} -n 1 printenv GREETING");
        work.run(&format!("{OPEN_MPI} {variables} $LONGPOLE trace --force -qo run -- {script}"))
    };
    for (variables, flags) in [
        ("HOME=$PWD/home", ""),
        ("OMPI_MCA_mca_base_param_files=$PWD/list", ""),
        ("", "--tune tuned"),
    ] {
        let output = run(variables, flags);
        assert_eq!(text(&output.stdout), "hello\n", "{variables}{flags}: {}", messages(&output));
        assert!(messages(&output).contains("traced only if"));
    }
    assert!(
        !messages(&run("OMPI_MCA_mca_base_param_files=$PWD/comment", ""))
            .contains("traced only if")
    );
}

fn slurm_ranks_join_in_any_order(work: &Work) {
    let line = |ranks| launch(&srun(0, 12), ranks, "$LONGPOLE trace -o run -- true");
    let early = work.run(&line("11 3"));
    assert!(summaries(&early) > 0 && messages(&early).contains("only 2 of the 12 ranks"));
    assert!(work.report(RECORDING).warnings().contains("run.longpole came: 3, 11. "));
    let late = work.run(&line("0 1 2 4 5 6 7 8 9 10"));
    assert!(
        summaries(&late) > 0 && text(&late.stdout) == "0\n".repeat(10),
        "{}",
        text(&late.stderr)
    );
    assert_eq!(ranks_of(&work.report(RECORDING), "true"), Vec::from_iter(0..12));
    assert!(!work.report(RECORDING).warnings().contains("12 ranks"));
}

fn an_earlier_launch_is_refused_or_replaced_once(work: &Work) {
    let run = |step, rest: &str| {
        work.check(&launch(&srun(step, 8), "$(seq 0 7)", &format!("$LONGPOLE trace -o run {rest}")))
    };
    work.check("$LONGPOLE trace -o run -- true alone");
    assert_eq!(run(0, "-- touch ran"), "1\n".repeat(8));
    assert!(!work.path("ran").exists());
    // The same step twice is a script that traces twice.
    for (word, step) in [("first", 1), ("second", 2), ("third", 2)] {
        assert_eq!(run(step, &format!("--force -- true {word}")), "0\n".repeat(8));
        let report = work.report(RECORDING);
        assert_eq!(ranks_of(&report, &format!("true {word}")), Vec::from_iter(0..8));
        assert_eq!((report.list("processes").len(), &*report.warnings()), (8, "[]"));
    }
    assert_eq!(run(2, "-- touch ran"), "1\n".repeat(8));
}

/// On several hosts, nothing in torchrun's variables differs from one launch to the next.
fn torchrun_launches_with_one_id_stay_apart(work: &Work) {
    let variables = "RANK=$rank LOCAL_RANK=0 GROUP_RANK=$rank WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 \
        MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0 \
        TORCHELASTIC_ERROR_FILE=$PWD/torchelastic_$RANDOM/none_$RANDOM/attempt_0/0/error.json";
    let run = |ranks, rest| {
        work.check(&launch(variables, ranks, &format!("$LONGPOLE trace -o run {rest}")))
    };
    assert_eq!(run("0", "-- true old"), "0\n");
    assert_eq!(run("1 0", "-- true refused"), "1\n1\n");
    assert_eq!(run("1 0", "--force -- true new"), "0\n0\n");
    let report = work.report(RECORDING);
    assert_eq!((ranks_of(&report, "true new"), report.list("processes").len()), (vec![0, 1], 2));
}

fn default_names_and_two_runs_under_one_rank(work: &Work) {
    let twice = "sh -c '$LONGPOLE trace -- true first; $LONGPOLE trace -- true second'";
    work.check(&launch(&srun(0, 3), "0 1 2", twice));
    // A job's script has rank 0 too, and no step.
    work.check(&launch("SLURM_JOB_ID=81 SLURM_NTASKS=3 SLURM_PROCID=0", "0", twice));
    let describe = |name| {
        let report = work.report(name);
        (
            ranks_of(&report, "true first").len(),
            ranks_of(&report, "true second").len(),
            report.list("processes").len(),
        )
    };
    let mut all: Vec<_> = work.check("ls -d *.longpole").lines().map(describe).collect();
    all.sort_unstable();
    assert_eq!(all, [(0, 0, 1), (0, 0, 1), (0, 3, 3), (3, 0, 3)]);
}

fn a_recording_for_each_rank(work: &Work) {
    let run =
        |step| work.run(&launch(&srun(step, 2), "0 1", "$LONGPOLE trace -o run-%rank% -- true"));
    assert_eq!(summaries(&run(0)), 2);
    assert_eq!(ranks_of(&work.report("run-1.longpole"), "true"), [1]);
    assert_eq!(text(&run(1).stdout), "1\n1\n");
    for name in ["on-%hostname%", "of-%q{SLURM_PROCID}", "by-$rank"] {
        let line =
            |step| launch(&srun(step, 2), "0 1", &format!("$LONGPOLE trace -o {name} -- true"));
        assert_eq!([2, 3].map(|step| work.check(&line(step))), ["0\n0\n", "1\n1\n"], "{name}");
    }
}

fn ranks_are_merged_however_they_were_recorded(work: &Work) {
    work.build("mpicc.mpich", "-O2 $SOURCES/rounds.c");
    let launcher = format!("{MPICH} mpiexec.mpich -iface lo");
    work.check(&format!("{launcher} -n 3 {TRACE} -o together -- ./app 3"));
    work.check(&format!(
        "{launcher} -n 1 {TRACE} -o one -- ./app 3 : -n 2 {TRACE} -o two -- ./app 3"
    ));
    assert!(work.report("two.longpole").warnings().contains("only 2 of the 3 ranks"));
    for inputs in ["together.longpole", "one.longpole two.longpole"] {
        assert!(!work.report(inputs).warnings().contains("of the 3 ranks"));
        let tree = work
            .check(&format!("$LONGPOLE report {inputs} --tree flat --from spans --format json"));
        let tree = Report(serde_json::from_str(&tree).unwrap());
        let rounds = tree.list("rows").iter().filter(|row| row["name"] == "one_round");
        assert_eq!(Vec::from_iter(rounds.map(|row| &row["calls"])), [9]);
    }
    // Both ranks of that recording run the stencil.
    let sampled = work.report("$FIXTURES/v1-ranks.longpole").0["sampled_functions"]["rows"].take();
    assert_eq!(
        sampled.as_array().unwrap().iter().filter(|row| row["name"] == "stencil").count(),
        1
    );
}

fn a_pattern_is_unmatched_only_if_it_is_on_all_ranks(work: &Work) {
    work.check(
        "echo 'void plugged(void) {}' | cc -shared -fPIC -xc - -o libplug.so
         echo 'void first(void) {} int main() { first(); }' | cc -xc - -o app0
         echo 'void plugged(void); int main() { plugged(); }' | cc -xc - -xnone ./libplug.so -o app1
         echo 'int main() {}' | cc -xc - -o app2",
    );
    let plug = "--function-include plugged --module-include libplug";
    for (step, (flags, functions, warnings)) in (0..).zip([
        ("--function-include first".into(), 1, 0),
        (format!("--function-include first {plug}"), 2, 0),
        (format!("--function-include typo {plug}"), 1, 1),
    ]) {
        let trace = format!("$LONGPOLE trace --force --sample 0 {flags} -o run -- ./app$rank");
        work.check(&launch(&srun(step, 3), "0 1 2", &trace));
        let report = work.report(RECORDING);
        let said = report.warnings();
        assert_eq!(report.counts("FUNCTION").len(), functions, "{said}");
        assert_eq!(report.0["health"]["warnings"].as_array().unwrap().len(), warnings, "{said}");
        assert_eq!(said.matches("'typo' chose no function").count(), warnings);
    }
}

fn what_every_rank_patched_and_muted_is_listed_once(work: &Work) {
    work.check(
        "echo 'static void tiny(void) {} void (*other)(void) = tiny;' > other.c
         echo 'static void tiny(void) {} extern void (*other)(void);
               int main() { for (int i = 0; i < 50000000; i++) tiny(), other(); }' > app.c
         cc app.c other.c -o app",
    );
    let trace = "$LONGPOLE trace --function-trace --overhead 5";
    work.check(&format!("{trace} -o alone -- ./app"));
    work.check(&launch(&srun(0, 3), "0 1 2", &format!("{trace} -o run -- ./app")));
    let skipped = |name| work.check(&format!("$LONGPOLE report {name} --skipped-functions"));
    assert!(skipped(RECORDING).contains("_start"));
    assert_eq!(skipped(RECORDING), skipped("alone.longpole"));
    let report = work.report(RECORDING);
    let muted = Vec::from_iter(report.list("muted_functions").iter().map(|it| &it["name"]));
    assert_eq!((muted, report.list("modules").len()), (vec![&"tiny".into(); 2], 1));
}

fn a_rank_that_cannot_start_leaves_the_rest(work: &Work) {
    work.check("echo '#!/missing' >app0; echo '#!/bin/sh' | tee app1 >app2; chmod +x app?");
    let run = |step, program| {
        work.check(&launch(
            &srun(step, 3),
            "0 1 2",
            &format!("$LONGPOLE trace --force -o run -- {program}"),
        ));
        let report = work.report(RECORDING);
        assert_eq!(
            (ranks_of(&report, ""), report.0["health"]["warnings"].as_array().unwrap().len()),
            (vec![1, 2], 1)
        );
        assert!(
            report
                .warnings()
                .contains("2 of the 3 ranks that were to write run.longpole came: 1-2. ")
        );
    };
    run(0, "./app$rank");
    // If none starts, the earlier recording stays.
    run(1, "./app0");
}

fn launchers_have_no_rank(work: &Work) {
    let agent = "sh -c 'RANK=0 /bin/true; RANK=1 /bin/true; exit'";
    work.check(&launch(&srun(0, 1), "0", &format!("$LONGPOLE trace -o run -- {agent}")));
    let report = work.report(RECORDING);
    assert_eq!((ranks_of(&report, "sh"), ranks_of(&report, "/bin/true")), (vec![], vec![0, 1]));
}

/// Function tracing takes 16 MB for a lone program, and these ranks have 64 MB between them.
fn many_ranks_leave_room_in_a_small_shm(work: &Work) {
    need_other_hosts(work);
    let rank = "sh -c 'touch here$SLURM_PROCID; until [ $(ls here* | wc -l) = 8 ]; do sleep 0.2; done; \
        df --output=used /dev/shm | tail -1 >used$SLURM_PROCID'";
    let ranks = launch(&srun(0, 8), "$(seq 0 7)", &format!("{TRACE} -o run -- {rank}"));
    std::fs::write(work.path("launch"), ranks).unwrap();
    assert_eq!(
        work.check(&format!("{OTHER_HOST} LONGPOLE=$LONGPOLE bash launch")),
        "0\n".repeat(8)
    );
    let most_kb: u64 = work.check("sort -n used* | tail -1").trim().parse().unwrap();
    assert!((1..=32 << 10).contains(&most_kb), "{most_kb}");
}

fn a_host_without_the_recording_says_so(work: &Work) {
    need_other_hosts(work);
    let hidden =
        "hostname other; mount -t tmpfs shm /dev/shm; mount -t tmpfs other out; /bin/echo ran";
    let output = work.run(&format!("$LONGPOLE trace -o out/run -- unshare -rmu sh -c '{hidden}'"));
    assert_eq!(text(&output.stdout), "ran\n");
    assert!(messages(&output).contains("on another host runs untraced"), "{}", messages(&output));
}
