//! Launches that could be taken for each other, and ranks that come back.

use crate::ranks::{launch, ranks_of, srun};
use crate::support::{RECORDING, Work, messages, text, wait_until};

crate::tests![
    ranks_started_by_hand_join_once,
    jobs_with_one_master_address_stay_apart,
    force_waits_for_a_slow_rank,
    a_replaced_recorder_stays_out,
    elastic_restarts_join,
    an_untraced_rank_has_the_signals_that_it_was_given,
    a_daemon_outlives_its_recording_in_silence,
];

const MASTER: &str = "MASTER_ADDR=localhost MASTER_PORT=29500";

fn ranks_started_by_hand_join_once(work: &Work) {
    for (name, more) in [("plain", ""), ("mastered", MASTER)] {
        let run = |ranks, rest| {
            let command = format!("$LONGPOLE trace -o {name} {rest}");
            work.check(&launch(&format!("RANK=$rank WORLD_SIZE=2 {more}"), ranks, &command))
        };
        assert_eq!(run("0", "-- true old"), "0\n");
        assert_eq!(run("1", "-- true refused"), "1\n");
        assert_eq!(run("1 0", "--force -- true new"), "0\n0\n");
        assert_eq!(run("0 1", "-- true refused"), "1\n1\n");
        let report = work.report(&format!("{name}.longpole"));
        assert_eq!(
            (ranks_of(&report, "true new"), report.list("processes").len()),
            (vec![0, 1], 2)
        );
    }
}

fn jobs_with_one_master_address_stay_apart(work: &Work) {
    let job = |variables: &str, ranks, word: &str| {
        let variables = format!("RANK=$rank WORLD_SIZE=2 {MASTER} {variables}");
        launch(&variables, ranks, &format!("$LONGPOLE trace -- true {word}"))
    };
    // Each lacks the rank that the next has.
    let [first, second] =
        [("SLURM_JOB_ID=1", "0"), ("SLURM_JOB_ID=2", "1")].map(|(id, rank)| job(id, rank, "part"));
    work.check(&format!("{first}; {second}"));
    work.check(&job("", "0", "part"));
    work.check(&job("", "0 1", "whole"));
    let describe = |name| {
        let report = work.report(name);
        (ranks_of(&report, "true part").len(), ranks_of(&report, "true whole").len())
    };
    let mut all: Vec<_> = work.check("ls -d *.longpole").lines().map(describe).collect();
    all.sort_unstable();
    assert_eq!(all, [(0, 2), (1, 0), (1, 0), (1, 0)]);
}

fn force_waits_for_a_slow_rank(work: &Work) {
    let script = "$LONGPOLE trace --force -qo run -f chrome -- sh -c \
            'touch here$0; until [ -e here0 -a -e here1 ]; do sleep 0.1; done; sleep $(($0 * 6))' $SLURM_PROCID
        $LONGPOLE trace --force -qo run -- true second";
    std::fs::write(work.path("twice"), script).unwrap();
    let output = work.run(&launch(&srun(0, 2), "0 1", "sh twice"));
    assert_eq!((&*text(&output.stdout), &*messages(&output)), ("0\n0\n", ""));
    let report = work.report(RECORDING);
    assert_eq!((ranks_of(&report, "true second"), report.list("processes").len()), (vec![0, 1], 2));
    assert_eq!(ranks_of(&work.report("run*.json"), "sleep 6"), [1]);
}

fn a_replaced_recorder_stays_out(work: &Work) {
    let mut old = work.start("", "sh -c 'echo ready $$; read line; /bin/true'");
    work.trace("", "true new");
    old.release();
    assert!(old.longpole.wait().unwrap().success());
    let report = work.report(RECORDING);
    assert_eq!((report.list("processes").len(), &*report.warnings()), (1, "[]"));
    assert_eq!(work.check("ls run.longpole/processes | wc -l"), "1\n");
}

/// A second host comes and takes rank 0, then goes again. The count of restarts stays at 0.
fn elastic_restarts_join(work: &Work) {
    for flags in ["", "--force"] {
        let worker = |host: &str, rank: u32, size: u32| {
            format!(
                "RANK={rank} WORLD_SIZE={size} LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_PORT=$RANDOM \
                 TORCHELASTIC_RUN_ID=job TORCHELASTIC_RESTART_COUNT=0 \
                 TORCHELASTIC_ERROR_FILE=$PWD/job_{host}$$/attempt_0/0/error.json \
                 $LONGPOLE trace -o run {flags} -- true of{size}; echo $?"
            )
        };
        std::fs::write(work.path("newcomer"), format!("touch came; {}", worker("b", 0, 2)))
            .unwrap();
        let (alone, beside) = (worker("a", 0, 1), worker("a", 1, 2));
        let agent = format!(
            "rm -f came; {alone}; bash newcomer & until [ -e came ]; do sleep 0.05; done; {beside}; wait; {alone}"
        );
        assert_eq!(work.check(&agent), "0\n".repeat(4));
        let report = work.report(RECORDING);
        assert_eq!(
            [ranks_of(&report, "true of1"), ranks_of(&report, "true of2")],
            [[0, 0], [0, 1]]
        );
        if flags.is_empty() {
            assert_eq!(work.check(&format!("{alone}; bash newcomer")), "1\n1\n");
        }
    }
}

/// It is too small a limit for the runtime's copy, and leaves a `SIGXFSZ` pending.
fn an_untraced_rank_has_the_signals_that_it_was_given(work: &Work) {
    // glibc keeps signal 33 for itself.
    const STANDARD: &str = r"Sig(Blk|Ign):.{9}\K.*";
    for setting in ["", "--ignore-signal=CHLD,PIPE --block-signal=TERM"] {
        let run = |tracer| {
            let command = format!("env {setting} {tracer} grep -oP '{STANDARD}' /proc/self/status");
            work.run(&format!("ulimit -f 1; {}", launch(&srun(0, 2), "0", &command)))
        };
        let traced = run("$LONGPOLE trace --force -o run --");
        assert!(messages(&traced).contains("rank 0 runs untraced"), "{}", messages(&traced));
        assert_eq!(text(&traced.stdout), text(&run("").stdout));
    }
}

fn a_daemon_outlives_its_recording_in_silence(work: &Work) {
    let daemon = "(read line <gate; /bin/true; touch ended) >log 2>&1 &";
    work.check(&format!("mkfifo gate; $LONGPOLE trace -o run -- sh -c '{daemon}'"));
    work.check("rm -r run.longpole; echo >gate");
    wait_until("the daemon has ended", || work.path("ended").exists());
    assert_eq!(work.check("cat log"), "");
}
