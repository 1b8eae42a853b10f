//! What threads and processes wait for, in programs whose waits are known.

use std::collections::BTreeSet;

use longpole_trace::{Action, Span, SyncStep, Trace};
use rustix::process::Signal;

use crate::support::{MILLISECOND, RECORDING, Report, Work, need_commands, text};

crate::tests![
    free_locks_record_nothing,
    a_held_lock_is_handed_over,
    signals_barriers_and_joins_meet_their_causes,
    timeouts_and_sleeps_wait_for_nobody,
    pipes_and_sockets_are_polled_and_written,
    quick_reads_and_writes_leave_nothing,
    only_ended_children_are_reaped,
    a_shared_object_is_the_same_in_each_process,
    a_deadlock_is_in_the_report,
    odd_results_and_cancellation_are_unchanged,
    rust_waits_in_futexes,
    cpp_waits_in_futexes_and_crowds,
    sanitized_programs_run_unchanged,
    python_threads_and_processes_run_unchanged,
    pipelines_and_make_run_unchanged,
    waits_can_be_left_out,
];

struct Steps {
    trace: Trace,
    all: Vec<SyncStep>,
    report: Report,
}

impl Steps {
    fn of(work: &Work, program: &str) -> Self {
        let (_, report) = work.trace_unchanged("", program);
        // A loaded machine can hold up the recorder.
        let mut warnings = report.0["health"]["warnings"].as_array().unwrap().iter();
        assert!(warnings.all(|text| text.to_string().contains("for the recorder")), "{}", report.0);
        let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
        let mut all: Vec<SyncStep> = trace.rows().unwrap();
        all.sort_by_key(|step| step.start_ns);
        Self { trace, all, report }
    }

    fn of_scene(work: &Work, scene: &str) -> Self {
        work.build("gcc", "-O1 -pthread $SOURCES/waits.c");
        work.check(&format!("./app {scene}"));
        Self::of(work, &format!("./app {scene}"))
    }

    fn with(&self, action: Action) -> impl Iterator<Item = &SyncStep> {
        self.all.iter().filter(move |step| step.action == action)
    }

    fn name(&self, step: &SyncStep) -> &str {
        &self.trace.catalog.names[step.name.unwrap()].name
    }

    fn names(&self, action: Action) -> Vec<&str> {
        self.with(action).map(|step| self.name(step)).collect()
    }

    /// For each wait that another thread's step on its object ended, the two calls.
    fn pairs(&self, wait: Action, cause: Action) -> Vec<(&str, &str)> {
        let pair = |wait: &SyncStep| {
            let is_cause = |step: &&SyncStep| {
                step.object == wait.object
                    && step.lane != wait.lane
                    && (wait.start_ns..=wait.end_ns).contains(&step.start_ns)
            };
            Some((self.name(wait), self.name(self.with(cause).find(is_cause)?)))
        };
        self.with(wait).filter_map(pair).collect()
    }

    fn objects(&self, action: Action) -> Vec<u64> {
        self.with(action).map(|step| step.object).collect()
    }
}

fn free_locks_record_nothing(work: &Work) {
    let steps = Steps::of_scene(work, "uncontended");
    let actions: Vec<_> = steps.all.iter().map(|step| step.action).collect();
    let expected = [Action::Spawn, Action::Begin, Action::End, Action::Join, Action::Exit];
    assert!(actions.len() == 5 && expected.iter().all(|one| actions.contains(one)), "{actions:?}");
    assert!(steps.report.counts("OS_RUNTIME").keys().all(|&name| name == "thrd_join"));
}

fn a_held_lock_is_handed_over(work: &Work) {
    let steps = Steps::of_scene(work, "locks");
    let expected = [
        ("pthread_mutex_lock", "pthread_mutex_unlock"),
        ("pthread_mutex_clocklock", "pthread_mutex_unlock"),
        ("pthread_rwlock_wrlock", "pthread_rwlock_unlock"),
        ("pthread_rwlock_rdlock", "pthread_rwlock_unlock"),
        ("mtx_lock", "mtx_unlock"),
        ("pthread_spin_lock", "pthread_spin_unlock"),
    ];
    assert_eq!(steps.pairs(Action::Lock, Action::Unlock), expected);
    for (lock, _) in expected {
        assert_eq!(steps.report.figure("OS_RUNTIME", lock, "calls"), 1, "{lock}");
    }
}

fn signals_barriers_and_joins_meet_their_causes(work: &Work) {
    let steps = Steps::of_scene(work, "signals");
    let expected = [
        ("pthread_cond_wait", "pthread_cond_signal"),
        ("cnd_wait", "cnd_broadcast"),
        ("sem_wait", "sem_post"),
    ];
    assert_eq!(steps.pairs(Action::Wait, Action::Signal), expected);
    // The other 999 signals woke nobody.
    assert_eq!(steps.with(Action::Signal).count(), 3);
    assert_eq!(
        steps.pairs(Action::Lock, Action::Unlock),
        [("pthread_cond_wait", "pthread_mutex_unlock")]
    );
    assert_eq!(steps.pairs(Action::Barrier, Action::Barrier).len(), 1);
    assert_eq!(steps.objects(Action::Spawn), steps.objects(Action::Begin));
    assert_eq!(BTreeSet::from_iter(steps.objects(Action::Spawn)).len(), 5);
    assert_eq!(steps.objects(Action::End), steps.objects(Action::Join));
    assert_eq!(steps.names(Action::Join)[3..], ["pthread_join", "thrd_join"]);
}

fn timeouts_and_sleeps_wait_for_nobody(work: &Work) {
    let steps = Steps::of_scene(work, "timeouts");
    let timeouts =
        "pthread_cond_timedwait pthread_mutex_timedlock cnd_timedwait sem_timedwait poll";
    assert_eq!(steps.names(Action::Timeout).join(" "), timeouts);
    let sleeps = "usleep nanosleep clock_nanosleep thrd_sleep poll select";
    assert_eq!(steps.names(Action::Sleep).join(" "), sleeps);
    for call in sleeps.split(' ') {
        assert!(steps.report.figure("OS_RUNTIME", call, "min_ns") > 19 * MILLISECOND, "{call}");
    }
}

fn pipes_and_sockets_are_polled_and_written(work: &Work) {
    let steps = Steps::of_scene(work, "descriptors");
    let mut pairs = steps.pairs(Action::Poll, Action::Write);
    pairs.dedup();
    let expected = [
        ("read", "write"),
        ("write", "read"),
        ("read", "close"),
        ("recv", "write"),
        ("epoll_wait", "write"),
    ];
    assert_eq!(pairs, expected);
    let main = steps.all[0].lane;
    let polls: Vec<_> = steps.with(Action::Poll).filter(|step| step.lane == main).collect();
    let on_pipe: Vec<_> = polls.iter().map(|step| step.object & SyncStep::SHARED != 0).collect();
    // The second is stdio's.
    assert_eq!(on_pipe, [true, true, true, false, false, false]);
}

fn quick_reads_and_writes_leave_nothing(work: &Work) {
    let steps = Steps::of_scene(work, "tiny_calls");
    assert_eq!(steps.all.len(), 1);
    // A few of the 200,000 are interrupted.
    assert!(steps.report.counts("OS_RUNTIME").values().sum::<u64>() < 4000);
}

fn only_ended_children_are_reaped(work: &Work) {
    let steps = Steps::of_scene(work, "children");
    assert_eq!(steps.names(Action::Fork), ["fork", "vfork", "posix_spawnp", "system", "popen"]);
    assert_eq!(steps.names(Action::Reap), ["waitpid", "wait4", "waitid", "system", "pclose"]);
    let pids = steps.report.list("processes").iter().map(|row| row["pid"].as_u64().unwrap());
    let children: Vec<_> = pids.skip(1).take(3).chain([0, 0]).collect();
    assert_eq!(steps.objects(Action::Fork), children);
    assert_eq!(steps.objects(Action::Reap), children);
    assert_eq!(steps.with(Action::Exit).count(), 6);
}

fn a_shared_object_is_the_same_in_each_process(work: &Work) {
    let steps = Steps::of_scene(work, "shared");
    assert_eq!(steps.pairs(Action::Wait, Action::Signal), [("sem_wait", "sem_post"); 2]);
    let objects = steps.objects(Action::Wait);
    assert!(objects[0] != objects[1] && objects[0] & objects[1] & SyncStep::SHARED != 0);
}

fn a_deadlock_is_in_the_report(work: &Work) {
    work.build("gcc", "-O1 -pthread $SOURCES/waits.c");
    let mut running = work.start("", "./app deadlock");
    running.signal_group(Signal::KILL);
    running.longpole.wait().unwrap();
    let report = work.report(RECORDING);
    let (trace, spans) = work.spans(RECORDING);
    let open = spans.iter().filter(|(span, _)| span.flags & Span::UNFINISHED != 0);
    let open: Vec<_> = open.map(|(span, _)| &*trace.catalog.names[span.name].name).collect();
    assert_eq!(open[..2], ["pthread_mutex_lock", "pthread_join"]);
    assert_eq!(report.figure("OS_RUNTIME", "pthread_mutex_lock", "calls"), 1);
}

fn odd_results_and_cancellation_are_unchanged(work: &Work) {
    // Cleanup handlers are run by `longjmp` in the first build, and by the unwinder in the second.
    for flags in ["-O2 -D_FORTIFY_SOURCE=2", "-fexceptions"] {
        work.build("gcc", &format!("{flags} -pthread $SOURCES/wait_contracts.c"));
        assert_eq!(work.check("./app").matches("cleaned up").count(), 6);
        let steps = Steps::of(work, "./app");
        let abandoned = "pthread_cond_wait sem_wait read read sleep pause";
        let timeouts = steps.names(Action::Timeout);
        assert!(timeouts.join(" ").contains(abandoned), "{timeouts:?}");
        assert_eq!(timeouts.last(), Some(&"sleep"));
    }
}

fn rust_waits_in_futexes(work: &Work) {
    work.build("rustc", "--edition 2021 $SOURCES/waits.rs");
    let steps = Steps::of(work, "./app");
    let pairs = steps.pairs(Action::Wait, Action::Signal);
    assert!(pairs.len() >= 3 && pairs.iter().all(|&pair| pair == ("futex", "futex")), "{pairs:?}");
    assert_eq!(steps.with(Action::Sleep).count(), 4);
}

fn cpp_waits_in_futexes_and_crowds(work: &Work) {
    work.build("g++", "-std=c++20 -pthread $SOURCES/waits.cpp");
    let steps = Steps::of(work, "./app");
    assert_eq!(steps.pairs(Action::Wait, Action::Signal)[..2], [("futex", "futex"); 2]);
    assert_eq!(steps.with(Action::Join).count(), 9);
    // libstdc++ says that its futexes may be shared, and they are not.
    assert!(steps.objects(Action::Wait).iter().all(|object| object & SyncStep::SHARED == 0));
}

fn sanitized_programs_run_unchanged(work: &Work) {
    // clang links its sanitizers into the program.
    for (compiler, sanitizer) in [("g++", "address"), ("g++", "thread"), ("clang++", "thread")] {
        work.build(compiler, &format!("-std=c++20 -fsanitize={sanitizer} $SOURCES/waits.cpp"));
        // Older sanitizers cannot cope with the address spaces of newer kernels.
        let (output, report) = work.trace_unchanged("", "setarch -R ./app");
        assert_eq!(text(&output.stdout), "7\n20000\n", "{}", text(&output.stderr));
        assert!(report.figure("OS_RUNTIME", "futex", "calls") > 0);
    }
}

fn python_threads_and_processes_run_unchanged(work: &Work) {
    need_commands(&["python3"]);
    let script = "import multiprocessing as m, threading as t, time\n\
        def work(): print(sum(range(10**5)) + sum(n for n in range(10**6)) > 0, end='')\n\
        ts = [t.Thread(target=work) for _ in range(3)]\n\
        [x.start() for x in ts]; [x.join() for x in ts]; print(flush=True)\n\
        s = m.Semaphore(0)\n\
        p = m.get_context('fork').Process(target=lambda: (time.sleep(.3), s.release()))\n\
        p.start(); s.acquire(); p.join()";
    std::fs::write(work.path("script.py"), script).unwrap();
    let steps = Steps::of(work, "python3 script.py");
    let is_shared = |object: &u64| object & SyncStep::SHARED != 0;
    let posted = steps.objects(Action::Signal).into_iter().find(is_shared);
    assert!(posted.is_some());
    assert_eq!(steps.objects(Action::Wait).into_iter().find(is_shared), posted);
}

fn waits_can_be_left_out(work: &Work) {
    work.build("gcc", "-pthread $SOURCES/wait_contracts.c");
    let (_, report) = work.trace_unchanged("--wait-trace=no", "./app");
    assert!(report.rows("OS_RUNTIME").is_empty());
    assert!(Trace::open(&[work.path(RECORDING)]).unwrap().rows::<SyncStep>().unwrap().is_empty());
}

fn pipelines_and_make_run_unchanged(work: &Work) {
    need_commands(&["make"]);
    let rules = "all: a b\n\t@cat a.txt b.txt\na b:\n\t@(sleep 0.2; seq 100000) | sort -r | cksum > $@.txt\n";
    std::fs::write(work.path("Makefile"), rules).unwrap();
    let steps = Steps::of(work, "make -j2");
    assert!(steps.pairs(Action::Poll, Action::Write).contains(&("read", "write")));
    let [made, reaped] =
        [Action::Fork, Action::Reap].map(|action| BTreeSet::from_iter(steps.objects(action)));
    assert_eq!((made.len(), &made), (steps.report.list("processes").len() - 1, &reaped));
}
