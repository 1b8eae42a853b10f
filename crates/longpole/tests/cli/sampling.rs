//! Call stacks by sampling.

use std::collections::HashSet;

use longpole_trace::{Sample, Stall, Trace};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

crate::tests![
    shares_are_right_by_perf_events,
    shares_are_right_by_the_timer,
    perf_events_follow_threads_children_and_libraries,
    the_timer_follows_threads_children_and_libraries,
    time_in_the_kernel_is_neither_lost_nor_given_to_others,
    blocked_time_has_its_stack,
    a_fiber_is_not_taken_for_its_threads_stack,
    the_timer_disturbs_nothing,
    stacks_pass_through_traced_calls_and_share_their_names,
    the_timer_may_interrupt_any_record,
    stripped_and_static_programs_are_named,
    the_default_depends_on_domains_and_permission,
    lost_samples_are_counted,
    the_default_pauses_for_a_storm_of_switches,
    the_default_leaves_half_of_the_locked_memory,
    a_static_program_keeps_its_samples_however_long_it_lives,
    predictions_leave_out_what_samples_cost,
    namespaces_change_neither_lanes_nor_times,
];

#[derive(Clone, Copy, Debug)]
enum Way {
    /// As an ordinary user, which root becomes by giving up its capabilities.
    Perf,
    Timer,
}

impl Way {
    fn prefix(self, work: &Work) -> &'static str {
        match self {
            Self::Perf
                if matches!(
                    longpole_record::perf_access(),
                    longpole_record::PerfAccess::Denied(_)
                ) =>
            {
                skip("needs perf events")
            }
            Self::Perf if rustix::process::geteuid().is_root() => {
                need_commands(&["setpriv"]);
                "setpriv --bounding-set=-all --inh-caps=-all"
            }
            Self::Perf => "",
            Self::Timer => {
                work.check("gcc -o no_perf $SOURCES/no_perf.c");
                "./no_perf"
            }
        }
    }

    /// Returns the program's output too.
    fn trace(self, work: &Work, flags: &str, program: &str) -> (String, Profile) {
        let prefix = self.prefix(work);
        let output =
            work.check(&format!("{prefix} $LONGPOLE trace --force -o run {flags} -- {program}"));
        (output, Profile(work.report(RECORDING).0["sampled_functions"].take()))
    }
}

struct Profile(Value);

impl Profile {
    fn rows(&self) -> &[Value] {
        self.0["rows"].as_array().unwrap()
    }

    fn ms(&self, name: &str, key: &str) -> f64 {
        let rows = self.rows().iter().filter(|row| row["name"] == name);
        rows.map(|row| row[key].as_f64().unwrap() / 1e6).sum()
    }

    fn cpu_ms(&self) -> f64 {
        self.0["cpu_ns"].as_f64().unwrap() / 1e6
    }

    /// Loosely, since a virtual machine's host takes time too.
    #[track_caller]
    fn check(&self, name: &str, key: &str, expected_ms: f64) {
        let found = self.ms(name, key);
        assert!(
            (0.7..1.4).contains(&(found / expected_ms)),
            "{name}: {found} ms of {key} in {}",
            self.0
        );
    }
}

fn build_sampled(work: &Work, flags: &str) {
    work.build("gcc", &format!("-O2 -fomit-frame-pointer {flags} $SOURCES/sampled.c -pthread"));
}

fn check_shares(work: &Work, way: Way, rounds: u32, margin: f64) {
    work.build("gcc", "-O2 -fomit-frame-pointer $SOURCES/split.c -pthread");
    let (_, profile) = way.trace(work, "--sample 1000", &format!("./app {rounds}"));
    let own = [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0), ("forty", 0.0)];
    let inclusive = [("sixty", 60.0), ("forty", 40.0), ("all", 100.0), ("main", 100.0)];
    for (key, shares) in [("self_ns", own), ("inclusive_ns", inclusive)] {
        for (name, expected) in shares {
            let share = profile.ms(name, key) * 100.0 / profile.cpu_ms();
            assert!(
                (share - expected).abs() < margin,
                "{name} has {share}% of {key}: {}",
                profile.0
            );
        }
    }
}

fn shares_are_right_by_perf_events(work: &Work) {
    check_shares(work, Way::Perf, 400, 3.0);
    let table = work.check("$LONGPOLE report run.longpole --format csv --table sampled-functions");
    assert!(table.lines().nth(1).unwrap().starts_with("sixty,/"), "{table}");
    assert!(work.check("$LONGPOLE report run.longpole").contains("Sampled functions"));
}

/// The timer is no faster than the kernel's tick, so it needs longer. Even so it takes only about
/// 1,400 samples, and chance alone moves a share by 1.3 points.
fn shares_are_right_by_the_timer(work: &Work) {
    check_shares(work, Way::Timer, 900, 5.0);
}

/// Each sample's functions, innermost first.
fn chains(trace: &Trace) -> Vec<(Sample, Vec<&str>)> {
    let stacks = &trace.catalog.stacks;
    let chain = |sample: Sample| {
        let nodes = std::iter::successors(sample.stack, |&node| stacks[node].caller);
        (sample, nodes.map(|node| &*trace.catalog.names[stacks[node].name.unwrap()].name).collect())
    };
    trace.rows().unwrap().into_iter().map(chain).collect()
}

fn check_everywhere(work: &Work, way: Way) {
    work.check("gcc -O2 -DLIBRARY -shared -fPIC -o late.so $SOURCES/sampled.c");
    build_sampled(work, "");
    let (_, profile) = way.trace(work, "--sample 500", "sh -c './app everywhere; true'");
    for name in ["in_thread", "in_child", "in_library", "in_handler", "at_the_bottom"] {
        profile.check(name, "self_ns", 200.0);
    }
    for name in ["thread_main", "calls_library", "reads_clock", "raises", "recurses"] {
        profile.check(name, "inclusive_ns", 200.0);
    }
    let in_file = |part| profile.rows().iter().any(|row| row["file"].to_string().contains(part));
    assert!(in_file("[vdso]") && in_file("/late.so") && !in_file("/runtime-"), "{}", profile.0);

    let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
    let nodes = trace.catalog.stacks.rows();
    let distinct: HashSet<_> = nodes.iter().map(|node| (node.caller, node.name)).collect();
    assert_eq!(distinct.len(), nodes.len());
    for (sample, chain) in chains(&trace) {
        let lane = &trace.catalog.lanes[sample.lane];
        if chain.first() == Some(&"in_thread") {
            assert_ne!(lane.number, u64::from(trace.catalog.processes[lane.process].pid));
            assert!((lane.start_ns..lane.end_ns).contains(&Some(sample.time_ns)));
        }
    }
}

fn perf_events_follow_threads_children_and_libraries(work: &Work) {
    check_everywhere(work, Way::Perf);
}

fn the_timer_follows_threads_children_and_libraries(work: &Work) {
    check_everywhere(work, Way::Timer);
}

fn time_in_the_kernel_is_neither_lost_nor_given_to_others(work: &Work) {
    build_sampled(work, "");
    for (way, flags) in [(Way::Perf, ""), (Way::Perf, "--sample 500"), (Way::Timer, "--sample 500")]
    {
        let (_, profile) = way.trace(work, flags, "./app kernel");
        profile.check("computes", "inclusive_ns", 200.0);
        assert!((570.0..800.0).contains(&profile.cpu_ms()), "{way:?} {flags}: {}", profile.0);
        if !flags.is_empty() {
            profile.check("makes_calls", "inclusive_ns", 400.0);
        }
    }
}

fn blocked_time_has_its_stack(work: &Work) {
    for (way, flags) in [(Way::Perf, "-O0"), (Way::Timer, "")] {
        build_sampled(work, flags);
        let (_, profile) = way.trace(work, "--sample 100", "./app blocks");
        for (name, least_ms) in
            [("naps", 190.0), ("polls", 290.0), ("sleeps_raw", 300.0), ("blocks", 800.0)]
        {
            assert!(profile.ms(name, "off_cpu_ns") >= least_ms, "{way:?} {name}: {}", profile.0);
        }
        let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
        let mut stalls: Vec<_> = chains(&trace).into_iter().map(|(sample, _)| sample).collect();
        stalls.retain(|sample| sample.stall == Some(Stall::Blocked));
        stalls.sort_by_key(|sample| sample.time_ns);
        assert!(stalls.is_sorted_by(|a, b| a.time_ns + a.weight_ns.unwrap() <= b.time_ns));
    }
}

fn a_fiber_is_not_taken_for_its_threads_stack(work: &Work) {
    work.build("gcc", "$SOURCES/nearby_fiber.c -pthread");
    let (_, profile) = Way::Timer.trace(work, "--sample 100", "./app");
    let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
    let is_named = |name| trace.catalog.names.rows().iter().any(|row| row.name == name);
    assert!(is_named("thread_root") && !is_named("fiber_root"), "{}", profile.0);
}

fn the_timer_disturbs_nothing(work: &Work) {
    let program = "./app touchy ./app computes";
    for flags in ["", "-fsanitize=address"] {
        build_sampled(work, flags);
        let (output, profile) = Way::Timer.trace(work, "--sample 10000", program);
        assert!(output.starts_with("setuid: 0\nsignals: 0, interruptions: 0,"), "{output}");
        assert_eq!(output.lines().count(), 2);
        for name in ["in_thread", "in_fiber", "computes"] {
            profile.check(name, "inclusive_ns", 200.0);
        }
    }
    let descriptors = "ls /proc/self/fd";
    assert_eq!(Way::Perf.trace(work, "", descriptors).0, work.check(descriptors));
}

fn stacks_pass_through_traced_calls_and_share_their_names(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/split.c -pthread");
    for way in [Way::Perf, Way::Timer] {
        way.trace(work, "--function-trace --sample 500", "./app 50");
        let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
        let chains = chains(&trace);
        let mut in_thirty =
            chains.iter().filter(|(_, chain)| chain.first() == Some(&"thirty")).peekable();
        assert!(in_thirty.peek().is_some());
        for (_, chain) in in_thirty {
            assert!(chain.starts_with(&["thirty", "forty", "all", "main"]), "{way:?}: {chain:?}");
        }
        let names = trace.catalog.names.rows();
        assert_eq!(names.iter().filter(|name| name.name == "thirty").count(), 1);
    }
}

/// New threads have small chunks, of which one stack fills many.
fn the_timer_may_interrupt_any_record(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/threads.c");
    Way::Timer.trace(work, "--function-trace --sample 10000", "./app 200 4 5000");
    assert_eq!(work.report(RECORDING).lost(), 0);
}

fn stripped_and_static_programs_are_named(work: &Work) {
    let top = || {
        Way::Perf.trace(work, "--sample 1000", "sh -c './app 50; true'").1.rows()[0]["name"].clone()
    };
    work.build("gcc", "-O2 -Wl,--build-id $SOURCES/split.c -pthread");
    let address = work.check("nm app | sed -n 's/^0*\\(.*\\) T sixty$/\\1/p'");
    work.check("objcopy --only-keep-debug app symbols && strip app");
    assert_eq!(top(), format!("app+0x{}", address.trim()));
    work.check("objcopy --add-gnu-debuglink=symbols app");
    assert_eq!(top(), "sixty");
    work.build("gcc", "-O2 -static $SOURCES/split.c -pthread");
    assert_eq!(top(), "sixty");
}

fn the_default_depends_on_domains_and_permission(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/split.c -pthread");
    let is_sampled = |way: Way, flags| !way.trace(work, flags, "./app 20").1.0.is_null();
    assert!(!is_sampled(Way::Timer, ""));
    assert_eq!(work.report(RECORDING).warnings(), "[]");
    assert!(work.check("./no_perf $LONGPOLE doctor --format csv").contains("call stacks,limited,"));
    assert!(is_sampled(Way::Perf, ""));
    assert!(!is_sampled(Way::Perf, "--sample 0"));
    assert!(!is_sampled(Way::Perf, "--kernel-trace"));
    assert!(is_sampled(Way::Perf, "--kernel-trace --sample 200"));
    assert!(messages(&work.trace("", "./app 40").0).contains(" sixty"));
    assert!(work.check("$LONGPOLE path run.longpole").contains(" sixty"));
}

fn namespaces_change_neither_lanes_nor_times(work: &Work) {
    Way::Perf.prefix(work);
    let shifted = "unshare --map-root-user --time --boottime 100000 --fork";
    if !work.run(&format!("{shifted} true")).status.success() {
        skip("needs time namespaces");
    }
    build_sampled(work, "");
    work.check("gcc -O2 -DLIBRARY -shared -fPIC -o late.so $SOURCES/sampled.c");
    work.check(&format!(
        "{shifted} $LONGPOLE trace -o run -- unshare --pid --fork sh -c 'exec ./app everywhere'"
    ));
    let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
    let mut samples = chains(&trace);
    samples.retain(|(_, chain)| chain.first() == Some(&"in_library"));
    assert!(!samples.is_empty(), "{:?}", trace.health);
    for (sample, _) in samples {
        let process = &trace.catalog.processes[trace.catalog.lanes[sample.lane].process];
        assert_eq!(process.pid, 1);
        assert!((process.start_ns..process.start_ns + 300_000_000_000).contains(&sample.time_ns));
    }
}

fn lost_samples_are_counted(work: &Work) {
    Way::Perf.prefix(work);
    build_sampled(work, "");
    let mut running = work.start("--sample 2000", "sh -c './app ready; ./app kernel; touch done'");
    send(running.longpole.id(), Signal::STOP);
    running.longpole.stdin.take();
    wait_until("the program has ended", || work.path("done").exists());
    send(running.longpole.id(), Signal::CONT);
    assert!(running.longpole.wait().unwrap().success());
    assert!(work.report(RECORDING).warnings().contains("samples and context switches were lost"));
    assert!(work.report(RECORDING).lost() > 0);
}

fn the_default_pauses_for_a_storm_of_switches(work: &Work) {
    work.check("gcc -O2 -DLIBRARY -shared -fPIC -o late.so $SOURCES/sampled.c");
    build_sampled(work, "");
    let (_, profile) = Way::Perf.trace(work, "", "./app switches");
    let warnings = work.report(RECORDING).warnings();
    assert_eq!(warnings.matches("Give --sample HZ").count(), 1, "{warnings}");
    profile.check("in_library", "self_ns", 200.0);
    assert!(profile.cpu_ms() < 2000.0, "{}", profile.0);
    Way::Perf.trace(work, "--sample 100", "./app switches");
    assert!(!work.report(RECORDING).warnings().contains("paused"));
}

fn the_default_leaves_half_of_the_locked_memory(work: &Work) {
    let prefix = Way::Perf.prefix(work);
    let mapped_kb = |limit_kb: u64| {
        let maps = work.check(&format!(
            "ulimit -l {limit_kb}; {prefix} $LONGPOLE trace --force -o run -- sh -c 'cat /proc/$PPID/maps'"
        ));
        let size = |line: &str| {
            let mut ends = line.split([' ', '-']).map(|end| u64::from_str_radix(end, 16).unwrap());
            ends.next().unwrap().abs_diff(ends.next().unwrap()) / 1024
        };
        maps.lines().filter(|line| line.ends_with("[perf_event]")).map(size).sum::<u64>()
    };
    let limit_kb = 100 * work.check("nproc --all").trim().parse::<u64>().unwrap();
    assert!((1..=limit_kb / 2).contains(&mapped_kb(limit_kb)));
    assert_eq!(mapped_kb(16), 0);
    assert!(work.report(RECORDING).warnings().contains("ulimit -l"));
}

/// One ends long before the recording does, and the other has to be given its row while it runs.
fn a_static_program_keeps_its_samples_however_long_it_lives(work: &Work) {
    work.build("gcc", "-O2 -static $SOURCES/sampled.c -pthread");
    let program = "sh -c './app computes; sleep 11 | ./app computes_twice'";
    let (_, profile) = Way::Perf.trace(work, "", program);
    profile.check("computes", "self_ns", 600.0);
    let trace = Trace::open(&[work.path(RECORDING)]).unwrap();
    let processes = trace.catalog.processes.rows().iter();
    let ends = processes.filter(|row| row.command.contains("app") && !row.command.contains("sh "));
    assert!(ends.map(|row| row.end_ns).all(|end_ns| end_ns.is_some()));
}

fn predictions_leave_out_what_samples_cost(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/split.c -pthread");
    Way::Perf.trace(work, "--sample 1000", "./app 30");
    let samples: Vec<Sample> = Trace::open(&[work.path(RECORDING)]).unwrap().rows().unwrap();
    let costs: Vec<_> = samples.iter().filter_map(|sample| sample.cost_ns).collect();
    if costs.is_empty() {
        skip("the machine was too busy to measure a sample's cost");
    }
    assert!(costs.iter().all(|cost_ns| (100..125_000).contains(cost_ns)));
    let path = work.check("$LONGPOLE path run.longpole --format json");
    let path: Value = serde_json::from_str(&path).unwrap();
    let left_out =
        path["elapsed_ns"].as_f64().unwrap() - path["what_if"]["baseline_ns"].as_f64().unwrap();
    assert!((0.8..1.01).contains(&(left_out / costs.iter().sum::<i64>() as f64)), "{path}");
}
