//! MPI programs, with Open MPI and with MPICH.

use std::collections::BTreeSet;

use longpole_analysis::dependencies::{Dependencies, LinkKind, Point};
use longpole_trace::{Action, LaneId, Span, SyncStep, Trace, Value};

use crate::support::{MILLISECOND, RECORDING, Work, need_commands, real_trace, text};

crate::tests![
    messages_are_paired_as_they_were_delivered,
    collectives_link_the_ranks_that_need_each_other,
    threads_call_at_once,
    fortran_bindings,
    a_loop_of_polls_is_one_wait_unless_it_works,
    a_loop_that_is_given_up_ends_at_its_last_poll,
    sleeps_inside_a_call_are_left_out,
    jobs_at_once_in_a_library_loaded_late,
    a_straggler_is_on_the_path,
    calls_that_fail_or_never_return,
    a_killed_rank_keeps_its_call,
    programs_without_a_known_mpi_run_unchanged,
    score_p_messages_are_linked,
];

const MPI: &str = "MPI_API";

#[derive(Clone, Copy)]
struct Library {
    suffix: &'static str,
    launcher: &'static str,
}

const LIBRARIES: [Library; 2] = [
    Library {
        suffix: "openmpi",
        launcher: "mpirun.openmpi --allow-run-as-root --oversubscribe --host localhost:4 \
            --mca plm isolated --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo \
            --mca mpi_yield_when_idle 1 --mca orte_tmpdir_base $(mktemp -d -p $PWD)",
    },
    Library {
        suffix: "mpich",
        launcher: "env UCX_TLS=self,sm mpiexec.mpich -launcher fork -hosts 127.0.0.1 \
            -localhost 127.0.0.1",
    },
];

impl Library {
    fn build(self, work: &Work, arguments: &str) {
        work.build(&format!("mpicc.{}", self.suffix), &format!("-O2 -pthread {arguments}"));
    }

    fn line(self, ranks: u32, program: &str) -> String {
        format!("{} -n {ranks} {program}", self.launcher)
    }

    #[track_caller]
    fn trace(self, work: &Work, ranks: u32, program: &str) -> Run {
        Run::of(work, &self.line(ranks, program))
    }
}

struct Run {
    output: String,
    trace: Trace,
    steps: Vec<SyncStep>,
    found: Dependencies,
}

impl Run {
    /// Checks that nothing is lost or unmatched.
    #[track_caller]
    fn of(work: &Work, line: &str) -> Self {
        let (output, report) = work.trace("", line);
        assert!(output.status.success(), "{line}: {}", text(&output.stderr));
        assert_eq!((report.lost(), report.warnings()), (0, "[]".into()));
        let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
        Self { output: text(&output.stdout), ..Self::of_trace(trace) }
    }

    #[track_caller]
    fn of_trace(trace: Trace) -> Self {
        let (mut steps, found) =
            (trace.rows::<SyncStep>().unwrap(), Dependencies::find(&trace).unwrap());
        steps.sort_by_key(|step| step.start_ns);
        assert!(found.problems.keys().all(|what| !what.contains("MPI")), "{:?}", found.problems);
        Self { output: String::new(), trace, steps, found }
    }

    fn rank(&self, lane: LaneId) -> u32 {
        let catalog = &self.trace.catalog;
        catalog.processes[catalog.lanes[lane].process].rank.unwrap()
    }

    fn steps_of(&self, rank: u32, is_wanted: fn(&SyncStep) -> bool) -> Vec<&SyncStep> {
        self.steps.iter().filter(|step| is_wanted(step) && self.rank(step.lane) == rank).collect()
    }

    /// The moments that are stated causes of a point.
    fn causes(&self, point: Point) -> Vec<(LaneId, i64)> {
        let links = self.found.links.iter().filter(|link| link.to == point);
        let causes = links.filter(|link| link.inferred.is_none()).map(|link| match link.from {
            Point::Moment(lane, time_ns) => vec![(lane, time_ns)],
            hub => self.causes(hub),
        });
        causes.flatten().collect()
    }

    fn messages(&self) -> Vec<((LaneId, i64), (LaneId, i64))> {
        let links = self.found.links.iter().filter(|link| link.kind == LinkKind::Message);
        let moments = links.filter_map(|link| match (link.inferred, link.from, link.to) {
            (None, Point::Moment(a, from_ns), Point::Moment(b, to_ns)) => {
                Some(((a, from_ns), (b, to_ns)))
            }
            _ => None,
        });
        moments
            .inspect(|(from, to)| assert!(from.1 <= to.1, "an effect precedes its cause"))
            .collect()
    }

    fn number_after(&self, label: &str) -> u64 {
        self.output.lines().find_map(|line| line.strip_prefix(label)).unwrap().parse().unwrap()
    }
}

fn is_send(step: &SyncStep) -> bool {
    matches!(step.action, Action::Send | Action::SynchronousSend | Action::BufferedSend)
}

fn is_arrival(step: &SyncStep) -> bool {
    matches!(step.action, Action::Receive | Action::Complete) && step.bytes.is_some()
}

fn argument(detail: &longpole_trace::Detail, name: &str) -> Option<u64> {
    let argument = detail.arguments.iter().flatten().find(|argument| &*argument.name == name)?;
    if let Value::Uint(value) = argument.value { Some(value) } else { None }
}

fn messages_are_paired_as_they_were_delivered(work: &Work) {
    for library in LIBRARIES {
        library.build(work, "-Wl,-z,now $SOURCES/mpi_calls.c");
        let run = library.trace(work, 4, "sh -c './app > got.$$; true'");
        let sends = [0, 1, 2, 3].map(|rank| run.steps_of(rank, is_send));
        let mut arrivals = [0, 1, 2, 3].map(|rank| run.steps_of(rank, is_arrival).into_iter());
        let (messages, deliveries) = (run.messages(), work.check("cat got.*; rm got.*"));
        for line in deliveries.lines() {
            let numbers: Vec<usize> =
                line.split(' ').filter_map(|word| word.parse().ok()).collect();
            let [receiver, sender, nth, bytes] = numbers[..] else { panic!("{line}") };
            let (send, arrival) = (sends[sender][nth], arrivals[receiver].next().unwrap());
            assert_eq!(
                (send.peer, send.bytes),
                (Some(receiver as u32), Some(bytes as u64)),
                "{line}"
            );
            assert_eq!((arrival.peer, arrival.bytes), (Some(sender as u32), send.bytes), "{line}");
            let link = ((send.lane, send.start_ns), (arrival.lane, arrival.end_ns));
            assert!(messages.contains(&link), "{}: {line}", library.suffix);
        }
        assert_eq!(sends.iter().map(Vec::len).sum::<usize>(), deliveries.lines().count());
        let report = work.report(RECORDING);
        let counts = report.counts(MPI);
        let expected = [
            ("MPI_Init", 4),
            ("MPI_Issend", 4 * 280),
            ("MPI_Waitany", 4 * 40),
            ("MPI_Startall", 8),
        ];
        assert_eq!(expected.map(|(name, _)| (name, counts[name])), expected);
        assert!(!counts.contains_key("MPI_Comm_rank"));

        let (trace, spans) = work.spans(RECORDING);
        let is_it = |span: &Span| {
            trace.catalog.names[span.name].name == "MPI_Sendrecv" && run.rank(span.lane) == 0
        };
        let (_, detail) = spans.iter().find(|(span, _)| is_it(span)).unwrap();
        let arguments = ["peer", "tag", "peer.2"].map(|name| argument(detail, name).unwrap());
        assert_eq!((arguments, detail.bytes), ([1, 4, 3], Some(48_000)));

        let three_ranks = trace.of_processes(|id| trace.catalog.processes[id].rank != Some(1));
        let lost = sends[1].iter().filter(|send| send.peer != Some(1)).count() as u64;
        let problems = Dependencies::find(&three_ranks).unwrap().problems;
        assert_eq!(problems["MPI messages whose send is not in the trace"], lost);
    }
}

fn collectives_link_the_ranks_that_need_each_other(work: &Work) {
    const ALL: [&str; 4] = ["123", "023", "013", "012"];
    // For each rank: the ranks that it needs, and the integers that it sends and receives.
    let expected = [
        ("Barrier", ALL, [0, 0, 0, 0]),
        ("Bcast", ["2", "2", "", "2"], [3, 3, 3, 3]),
        ("Gather", ["", "", "013", ""], [2, 2, 10, 2]),
        ("Gatherv", ["", "", "13", ""], [0, 1, 8, 3]),
        ("Scatter", ["2", "2", "", "2"], [2, 2, 10, 2]),
        ("Scatterv", ["", "2", "", "2"], [0, 1, 8, 3]),
        ("Allgather", ALL, [10; 4]),
        ("Allgatherv", ["123", "23", "13", "12"], [6, 7, 8, 9]),
        ("Alltoall", ALL, [8; 4]),
        ("Alltoallv", ["3", "0", "1", "2"], [4; 4]),
        ("Alltoallw", ALL, [8; 4]),
        ("Reduce", ["", "", "013", ""], [5, 5, 10, 5]),
        ("Allreduce", ALL, [10; 4]),
        ("Reduce_scatter", ["", "023", "013", "012"], [6, 7, 8, 9]),
        ("Reduce_scatter_block", ALL, [10; 4]),
        ("Scan", ["", "0", "01", "012"], [2; 4]),
        ("Exscan", ["", "0", "01", "012"], [1, 2, 2, 2]),
        ("Neighbor_allgather", ["1", "02", "13", "2"], [2, 3, 3, 2]),
        ("Neighbor_alltoallv", ["1", "02", "13", "2"], [2, 4, 4, 2]),
        ("Neighbor_alltoall", ["3", "0", "1", "2"], [4; 4]),
    ];
    for library in LIBRARIES {
        library.build(work, "$SOURCES/mpi_collectives.c");
        let run = library.trace(work, 4, "./app");
        let (trace, spans) = work.spans(RECORDING);
        let name_of = |span: &Span| &trace.catalog.names[span.name].name;
        for (name, needs, integers) in expected {
            // A non-blocking one ends with the next call.
            for (name, later) in
                [(format!("MPI_{name}"), 0), (format!("MPI_I{}", name.to_lowercase()), 1)]
            {
                let calls = || spans.iter().filter(|(span, _)| *name_of(span) == name);
                assert_eq!(calls().count(), 4, "{name}");
                for (span, detail) in calls() {
                    let rank = run.rank(span.lane) as usize;
                    let mut onward = spans.iter().filter(|(each, _)| {
                        each.lane == span.lane && each.start_ns >= span.start_ns
                    });
                    let causes =
                        run.causes(Point::Moment(span.lane, onward.nth(later).unwrap().0.end_ns));
                    assert!(causes.iter().all(|&cause| {
                        calls().any(|(each, _)| (each.lane, each.start_ns) == cause)
                    }));
                    let others = causes.iter().filter(|(lane, _)| *lane != span.lane);
                    let others: BTreeSet<_> =
                        others.map(|&(lane, _)| run.rank(lane).to_string()).collect();
                    let found = (String::from_iter(others), detail.bytes.unwrap_or(0));
                    assert_eq!(found, (needs[rank].into(), 4 * integers[rank]), "{name} on {rank}");
                }
            }
        }
        let mut broadcasts = spans.iter().filter(|(span, _)| name_of(span) == "MPI_Bcast");
        assert!(broadcasts.all(|(_, detail)| argument(detail, "root") == Some(2)));
    }
}

fn threads_call_at_once(work: &Work) {
    for library in LIBRARIES {
        library.build(work, "$SOURCES/mpi_habits.c");
        let run = library.trace(work, 2, "./app threads");
        let messages = run.messages();
        let lanes: BTreeSet<_> = messages.iter().map(|(from, to)| (from.0, to.0)).collect();
        assert_eq!((messages.len(), lanes.len()), (300, 6));
        assert!(lanes.iter().all(|&(from, to)| lanes.contains(&(to, from))));
    }
}

fn fortran_bindings(work: &Work) {
    need_commands(&["gfortran"]);
    for (library, binding) in
        LIBRARIES.into_iter().flat_map(|each| [77, 90, 2008].map(|year| (each, year)))
    {
        let arguments = format!("-DBINDING={binding} $SOURCES/mpi_bindings.F90");
        work.build(&format!("mpif90.{}", library.suffix), &arguments);
        let run = library.trace(work, 2, "./app");
        let names =
            ["MPI_Init", "MPI_Irecv", "MPI_Isend", "MPI_Waitall", "MPI_Allreduce", "MPI_Finalize"];
        assert_eq!(
            work.report(RECORDING).counts(MPI),
            names.map(|name| (name, 2)).into(),
            "{binding}"
        );
        assert_eq!(run.messages().len(), 2);
        assert_eq!(run.steps_of(0, is_arrival)[0].bytes, Some(12));
    }
}

fn a_loop_of_polls_is_one_wait_unless_it_works(work: &Work) {
    for library in LIBRARIES {
        library.build(work, "$SOURCES/mpi_habits.c");
        for habit in ["polls", "overlaps"] {
            let run = library.trace(work, 2, &format!("./app {habit}"));
            assert_eq!((run.number_after("own sends "), run.messages().len()), (1, 1));
            let (trace, spans) = work.spans(RECORDING);
            let tests =
                spans.iter().filter(|(span, _)| trace.catalog.names[span.name].name == "MPI_Test");
            let calls: Vec<_> =
                tests.map(|(_, detail)| argument(detail, "calls").unwrap_or(1)).collect();
            let polls = run.number_after("polls ");
            assert_eq!(calls.iter().sum::<u64>(), polls);
            match habit {
                "polls" => assert!(calls.len() as u64 <= 20 + polls / 10, "{calls:?}"),
                _ => assert_eq!(calls.len() as u64, polls),
            }
        }
    }
}

fn a_loop_that_is_given_up_ends_at_its_last_poll(work: &Work) {
    LIBRARIES[0].build(work, "$SOURCES/mpi_habits.c");
    let run = LIBRARIES[0].trace(work, 2, "./app gives_up");
    let (trace, spans) = work.spans(RECORDING);
    let mut calls = [0; 2];
    for (span, detail) in &spans {
        if trace.catalog.names[span.name].name == "MPI_Iprobe" {
            assert_eq!(span.flags & Span::UNFINISHED, 0);
            // Each thread computes for 100 ms after its polls, and then ends or posts.
            let mut later = run.steps.iter().filter(|step| step.lane == span.lane);
            let next = later.rfind(|step| matches!(step.action, Action::End | Action::Signal));
            assert!(next.unwrap().start_ns - span.end_ns > 90 * MILLISECOND as i64);
            calls[run.rank(span.lane) as usize] += argument(detail, "calls").unwrap_or(1);
        }
    }
    assert!(calls[0] == 1000 && (2..=1000).contains(&calls[1]), "{calls:?}");
}

fn sleeps_inside_a_call_are_left_out(work: &Work) {
    LIBRARIES[0].build(work, "$SOURCES/mpi_habits.c");
    let run = LIBRARIES[0].trace(work, 2, "./app sleeps");
    assert!(run.output.contains("slept inside"));
    // One for each rank, after the call.
    assert_eq!(work.report(RECORDING).figure("OS_RUNTIME", "thrd_sleep", "calls"), 2);
}

fn jobs_at_once_in_a_library_loaded_late(work: &Work) {
    work.check("gcc -o loader $SOURCES/mpi_stranger.c");
    for library in LIBRARIES {
        library.build(work, "-shared -fPIC -Dmain=run $SOURCES/mpi_habits.c");
        let job = library.line(2, "./loader ./app overlaps");
        let run = Run::of(work, &format!("sh -c '{job} & {job}; wait'"));
        let catalog = &run.trace.catalog;
        let launcher = |lane: LaneId| catalog.processes[catalog.lanes[lane].process].parent_pid;
        assert_eq!(run.messages().len(), 2);
        assert!(run.messages().iter().all(|(from, to)| launcher(from.0) == launcher(to.0)));
        let jobs: BTreeSet<_> = run
            .steps_of(0, |step| step.action == Action::Rank)
            .iter()
            .map(|step| step.object)
            .collect();
        assert_eq!(jobs.len(), 2);
    }
}

fn a_straggler_is_on_the_path(work: &Work) {
    for library in LIBRARIES {
        library.build(work, "$SOURCES/mpi_habits.c");
        let line = library.line(2, "./app straggles");
        let (_, report) = work.trace("--function-trace --function-include ^straggle$", &line);
        let path = work.check(&format!(
            "\"$LONGPOLE\" path {RECORDING} --format json --what-if ^straggle$=2x"
        ));
        let path: serde_json::Value = serde_json::from_str(&path).unwrap();
        let number = |value: &serde_json::Value| value.as_f64().unwrap();
        let entries =
            path["entries"].as_array().unwrap().iter().filter(|entry| entry["name"] == "straggle");
        let on_path_ns: f64 = entries.map(|entry| number(&entry["on_path_ns"])).sum();
        let win_ns =
            number(&path["what_if"]["baseline_ns"]) - number(&path["what_if"]["elapsed_ns"]);
        // On a busy machine the other rank may be the late one for a part of a step.
        let total_ns = report.figure("FUNCTION", "straggle", "total_ns") as f64;
        assert!((0.7..=1.0).contains(&(on_path_ns / total_ns)), "{path}");
        assert!((0.3..0.51).contains(&(win_ns / total_ns)), "{path}");
    }
}

fn calls_that_fail_or_never_return(work: &Work) {
    for library in LIBRARIES {
        work.build(&format!("mpicxx.{}", library.suffix), "$SOURCES/mpi_errors.cpp");
        let run = library.trace(work, 2, "./app");
        assert_eq!(run.messages().len(), 4);
        let (trace, spans) = work.spans(RECORDING);
        let is_left = |span: &Span| {
            span.flags & Span::UNFINISHED != 0 && trace.catalog.names[span.name].name == "MPI_Send"
        };
        assert_eq!(spans.iter().filter(|(span, _)| is_left(span)).count(), 4);
    }
}

fn a_killed_rank_keeps_its_call(work: &Work) {
    let [library, _] = LIBRARIES;
    library.build(work, "$SOURCES/mpi_habits.c");
    let (output, report) = work.trace("", &library.line(2, "./app hangs"));
    assert!(!output.status.success());
    assert_eq!(report.counts(MPI)["MPI_Recv"], 2);
    assert!(report.figure(MPI, "MPI_Recv", "max_ns") > 100 * MILLISECOND);
    let (trace, _) = work.spans(RECORDING);
    let waits = Dependencies::find(&trace).unwrap().waits.into_iter();
    assert_eq!(
        waits
            .filter(|wait| wait
                .call
                .is_some_and(|name| trace.catalog.names[name].name == "MPI_Recv"))
            .count(),
        2
    );
}

fn programs_without_a_known_mpi_run_unchanged(work: &Work) {
    work.build("gcc", "$SOURCES/mpi_stranger.c");
    for (flags, is_unknown) in [("", false), ("-DPROFILED -Wl,--hash-style=sysv", true)] {
        work.check(&format!(
            "gcc -shared -fPIC -DLIBRARY {flags} -o libmpi.so $SOURCES/mpi_stranger.c"
        ));
        let (output, report) = work.trace_unchanged("", "./app ./libmpi.so");
        assert_eq!((text(&output.stdout).as_str(), report.rows(MPI).len()), ("42\n", 0));
        assert_eq!(report.warnings().contains("neither Open MPI's ABI nor MPICH's"), is_unknown);
    }
}

fn score_p_messages_are_linked(_: &Work) {
    let found = longpole_formats::find(&[real_trace("otf2-scorep-pingpong").into()]).unwrap();
    let run = Run::of_trace(found[0].read().unwrap().trace);
    let messages = run.messages();
    assert_eq!(messages.len(), 16);
    for (sender, receiver) in [(0, 1), (1, 0)] {
        let (sends, arrivals) = (run.steps_of(sender, is_send), run.steps_of(receiver, is_arrival));
        for (nth, (send, arrival)) in sends.iter().zip(arrivals).enumerate() {
            assert_eq!(send.bytes, Some(16_384 << nth));
            assert!(
                messages.contains(&((send.lane, send.start_ns), (arrival.lane, arrival.end_ns)))
            );
        }
    }
}
