//! OpenMP's waits, with GCC's runtime and with LLVM's.

use std::collections::{BTreeMap, BTreeSet};

use longpole_trace::{Action, Domain, Span, SyncStep, Trace};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{MILLISECOND, RECORDING, Report, Work, need_commands, text};

crate::tests![
    the_path_follows_the_slow_thread_of_each_phase,
    the_path_follows_tasks_and_locks,
    every_region_and_barrier_is_recorded_once,
    clauses_and_cancellation_leave_results_alone,
    tasks_lie_outside_waits,
    only_contended_locks_are_recorded,
    old_entry_points_and_fortran_are_recorded,
    each_library_reaches_its_own_runtime,
    a_programs_own_tool_keeps_its_place,
    a_killed_program_keeps_its_open_wait,
];

/// Each program's name, and how it is built. The last is GCC's code on LLVM's runtime.
const BUILDS: [(&str, &str); 3] = [
    ("gnu", "gcc -fopenmp -fno-plt -Wl,-z,now"),
    ("llvm", "clang -fopenmp"),
    ("mixed", "gcc -fopenmp -Wl,--as-needed -l:libomp.so.5"),
];

fn build_all(work: &Work) -> [&'static str; 3] {
    need_commands(&["gcc", "clang"]);
    BUILDS.map(|(name, command)| {
        let (compiler, flags) = command.split_once(' ').unwrap();
        work.check(&format!("{compiler} -O1 -o {name} $SOURCES/openmp.c {flags}"));
        name
    })
}

struct Recorded {
    report: Report,
    trace: Trace,
    spans: Vec<Span>,
    steps: Vec<SyncStep>,
}

impl Recorded {
    /// Also checks what holds for every program.
    #[track_caller]
    fn of(work: &Work, flags: &str, program: &str) -> Self {
        let (output, report) = work.trace_unchanged(flags, program);
        assert!(output.status.success(), "{program}: {}", text(&output.stderr));
        // On a busy machine the recorder may fall behind.
        let mut warnings = report.0["health"]["warnings"].as_array().unwrap().iter();
        let warning = warnings.find(|text| !text.to_string().contains("for the recorder"));
        assert_eq!(warning, None, "{program}");
        let (trace, spans) = work.spans(RECORDING);
        let spans = spans.into_iter().map(|(span, _)| span).collect();
        let recorded = Self { report, steps: trace.rows().unwrap(), trace, spans };
        for round in recorded.rounds().values() {
            let last_arrival = round.iter().map(|step| step.start_ns).max();
            let waits = round.iter().filter(|step| step.action == Action::Barrier);
            assert!(last_arrival <= waits.map(|step| step.end_ns).min(), "{program}: {round:?}");
            let lanes: BTreeSet<_> = round.iter().map(|step| step.lane).collect();
            assert_eq!(lanes.len(), round.len(), "{program}: {round:?}");
        }
        recorded
    }

    fn rounds(&self) -> BTreeMap<(u64, Option<u64>), Vec<&SyncStep>> {
        let mut rounds = BTreeMap::<_, Vec<_>>::new();
        for step in
            self.steps.iter().filter(|s| matches!(s.action, Action::Barrier | Action::Arrive))
        {
            rounds.entry((step.object, step.request)).or_default().push(step);
        }
        rounds
    }

    fn named(&self, name: &str) -> Vec<&SyncStep> {
        let names = &self.trace.catalog.names;
        self.steps
            .iter()
            .filter(|step| step.name.is_some_and(|id| names[id].name == name))
            .collect()
    }

    fn has_cause(&self, wait: &SyncStep, action: Action) -> bool {
        self.steps.iter().any(|cause| {
            (cause.action, cause.object) == (action, wait.object)
                && cause.lane != wait.lane
                && cause.start_ns <= wait.end_ns
        })
    }

    #[track_caller]
    fn expect_teams(&self, team: usize, regions: usize, barriers: usize) {
        let sizes: Vec<_> = self.rounds().values().map(Vec::len).collect();
        assert_eq!(sizes, vec![team; regions + barriers]);
        assert_eq!(self.report.figure("OPENMP", "omp join", "calls"), regions as u64);
        assert_eq!(self.report.figure("OPENMP", "omp barrier", "calls"), (barriers * team) as u64);
        let mut woken = self.named("omp idle");
        let regions_seen: BTreeSet<_> = self.rounds().keys().map(|(region, _)| *region).collect();
        woken.retain(|step| regions_seen.contains(&step.object));
        assert_eq!(woken.len(), regions * (team - 1));
        assert!(woken.iter().all(|wait| self.has_cause(wait, Action::Signal)));
    }

    fn spans_of(&self, domain: Domain) -> impl Iterator<Item = (&str, &Span)> {
        let named = self.spans.iter().map(|span| (&self.trace.catalog.names[span.name], span));
        named.filter(move |(name, _)| name.domain == domain).map(|(name, span)| (&*name.name, span))
    }
}

const WORK: &str = "--function-include '^(serial|slow_.*|quick|task_work|hold)$'";

struct Path(Value);

impl Path {
    fn of(work: &Work, flags: &str) -> Self {
        let json = work.check(&format!("\"$LONGPOLE\" path {RECORDING} --format json {flags}"));
        Self(serde_json::from_str(&json).unwrap())
    }

    fn on_path_ms(&self, name: &str) -> u64 {
        let entries = self.0["entries"].as_array().unwrap().iter();
        let named = entries.filter(|entry| entry["name"] == name);
        named.map(|entry| entry["on_path_ns"].as_u64().unwrap()).sum::<u64>() / MILLISECOND
    }

    /// A sleep is never shorter than was asked for.
    #[track_caller]
    fn expect(&self, program: &str, sleeps: &[(&str, u64)]) {
        for &(name, least_ms) in sleeps {
            assert!(self.on_path_ms(name) >= least_ms, "{program}: {name} in {}", self.0);
        }
        assert_eq!(self.0["health"]["moved"], 0, "{program}");
    }

    fn gain_ms(&self) -> u64 {
        let [before, after] = [&self.0, &self.0["what_if"]].map(|run| run["elapsed_ns"].as_u64());
        (before.unwrap() - after.unwrap()) / MILLISECOND
    }
}

fn the_path_follows_the_slow_thread_of_each_phase(work: &Work) {
    for app in build_all(work) {
        work.trace(WORK, &format!("./{app} phases"));
        let path = Path::of(work, "--what-if slow_first=2x");
        path.expect(
            app,
            &[("slow_first", 300), ("slow_second", 200), ("slow_third", 150), ("serial", 200)],
        );
        assert_eq!(path.on_path_ms("quick"), 0, "{app}");
        assert!(path.gain_ms().abs_diff(path.on_path_ms("slow_first") / 2) <= 2, "{app}");
        // Then the quick threads, which take 20 ms, hold the phase back.
        let gain_ms = Path::of(work, "--what-if slow_first=1000x").gain_ms();
        assert!((150..path.on_path_ms("slow_first") - 2).contains(&gain_ms), "{app}: {gain_ms}");
    }
}

fn the_path_follows_tasks_and_locks(work: &Work) {
    let cases: [(_, &[_]); 3] = [
        ("taskwait", &[("slow_second", 200), ("slow_third", 150), ("serial", 100)]),
        ("locks", &[("hold", 300), ("serial", 100)]),
        ("paused", &[("slow_second", 200)]),
    ];
    for app in &build_all(work)[..2] {
        for (case, sleeps) in cases {
            let program = format!("./{app} {case}");
            work.trace(WORK, &program);
            Path::of(work, "").expect(&program, sleeps);
        }
    }
}

fn every_region_and_barrier_is_recorded_once(work: &Work) {
    for app in build_all(work) {
        for policy in ["active", "passive"] {
            let program = format!("env OMP_WAIT_POLICY={policy} ./{app} constructs");
            let recorded = Recorded::of(work, "", &program);
            recorded.expect_teams(3, 5, 6);
            let names: Vec<_> =
                recorded.spans_of(Domain::OsRuntime).map(|(name, _)| name).collect();
            assert!(!names.iter().any(|name| name.starts_with("pthread_")), "{program}: {names:?}");
        }
        Recorded::of(work, "", &format!("./{app} nested")).expect_teams(2, 3, 6);
        Recorded::of(work, "", &format!("./{app} forked")).expect_teams(3, 10, 12);
        assert!(Recorded::of(work, "", &format!("./{app} alone")).report.rows("OPENMP").is_empty());
    }
}

fn clauses_and_cancellation_leave_results_alone(work: &Work) {
    for app in build_all(work) {
        let recorded = Recorded::of(work, "", &format!("./{app} clauses"));
        assert!(recorded.rounds().values().filter(|round| round.len() == 5).count() >= 5, "{app}");
        Recorded::of(work, "", &format!("./{app} tiny_tasks"));
        let recorded =
            Recorded::of(work, "", &format!("env OMP_CANCELLATION=true ./{app} cancelled"));
        let rounds = recorded.rounds();
        let ends = rounds.values().filter(|round| round.iter().any(|s| s.action == Action::Arrive));
        assert_eq!(ends.map(Vec::len).collect::<Vec<_>>(), [3, 3], "{app}");
    }
}

fn tasks_lie_outside_waits(work: &Work) {
    for app in build_all(work) {
        let recorded = Recorded::of(work, "--function-trace", &format!("./{app} tasks"));
        assert_eq!(recorded.report.function_calls("task_work"), 4);
        for (_, task) in
            recorded.spans_of(Domain::Function).filter(|(name, _)| *name == "task_work")
        {
            let waits =
                recorded.spans_of(Domain::OpenMp).filter(|(_, wait)| wait.lane == task.lane);
            for (name, wait) in waits {
                assert!(
                    wait.end_ns <= task.start_ns || task.end_ns <= wait.start_ns,
                    "{app} {name}"
                );
            }
        }
        assert_eq!(recorded.rounds().values().map(Vec::len).collect::<Vec<_>>(), [3, 3], "{app}");
    }
}

fn only_contended_locks_are_recorded(work: &Work) {
    for app in build_all(work) {
        let recorded = Recorded::of(work, "", &format!("./{app} locks"));
        let waits = [recorded.named("omp critical"), recorded.named("omp lock")];
        assert_eq!(waits.each_ref().map(Vec::len), [2, 1], "{app}");
        assert!(waits.concat().iter().all(|wait| recorded.has_cause(wait, Action::Unlock)));

        let recorded = Recorded::of(work, "", &format!("./{app} free_locks"));
        assert!(!recorded.steps.iter().any(|s| matches!(s.action, Action::Lock | Action::Unlock)));
    }
}

fn old_entry_points_and_fortran_are_recorded(work: &Work) {
    for runtime in ["-lgomp -Wl,--hash-style=sysv", "-l:libomp.so.5"] {
        work.build("gcc", &format!("$SOURCES/openmp_old.c {runtime}"));
        Recorded::of(work, "", "./app").expect_teams(3, 2, 1);
    }
    work.build("gfortran", "-fopenmp -no-pie $SOURCES/openmp.f90");
    Recorded::of(work, "", "./app").expect_teams(3, 1, 1);
}

fn each_library_reaches_its_own_runtime(work: &Work) {
    need_commands(&["clang"]);
    let plugin = "-DPLUGIN -shared -fPIC -fopenmp $SOURCES/openmp_plugins.c";
    work.check(&format!("gcc {plugin} -o gnu.so && clang {plugin} -o llvm.so"));
    // A copy under another name, as Python's wheels bring.
    work.check(
        "rename='s/libgomp\\.so\\.1/libg-0f.so.1/g'; export LC_ALL=C; sed $rename gnu.so > wheel.so \
         && sed $rename $(gcc -print-file-name=libgomp.so.1) > libg-0f.so.1",
    );
    work.build("gcc", "$SOURCES/openmp_plugins.c");
    let program = "env LD_LIBRARY_PATH=. ./app ./gnu.so ./wheel.so ./llvm.so";
    assert_eq!(work.check(program), format!("0 0 0\n{}0 0 0\n", "6\n".repeat(6)));
    Recorded::of(work, "", program).expect_teams(3, 6, 6);
}

fn a_programs_own_tool_keeps_its_place(work: &Work) {
    work.build("clang", "-fopenmp $SOURCES/openmp.c");
    let (program, tool) = ("-fopenmp $SOURCES/openmp.c", "$SOURCES/openmp_tool.c");
    work.check(&format!(
        "clang -shared -fPIC {tool} -o tool.so && clang {program} {tool} -o built_in \
         && clang {program} -Wl,--no-as-needed -lomp ./tool.so -o linked \
         && clang {program} -DDECLINES {tool} -o declines"
    ));
    for program in ["./built_in", "./linked", "env OMP_TOOL_LIBRARIES=./tool.so ./app"] {
        let (output, report) = work.trace_unchanged("", &format!("{program} constructs"));
        assert!(text(&output.stdout).contains("the tool saw 5 regions"), "{program}");
        assert!(report.warnings().contains("OMPT tool"), "{program}");
    }
    Recorded::of(work, "", "./declines constructs").expect_teams(3, 5, 6);
}

fn a_killed_program_keeps_its_open_wait(work: &Work) {
    for app in build_all(work) {
        let mut running = work.start("", &format!("./{app} stuck"));
        crate::support::send(running.program, Signal::KILL);
        running.longpole.wait().unwrap();
        assert_eq!(work.report(RECORDING).figure("OPENMP", "omp barrier", "calls"), 1, "{app}");
    }
}
