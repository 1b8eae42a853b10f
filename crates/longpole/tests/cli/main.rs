//! Tests of the `longpole` command on real programs.
//!
//! They have their own runner, since the standard one cannot report a test as skipped when it
//! finds at run time that a tool or a GPU is missing. `scripts/test` installs the tools.

mod analyze;
mod call_trees;
mod clocks;
mod constructed;
mod cuda;
mod cuda_arguments;
mod cuda_counters;
mod cuda_libraries;
mod cuda_memory;
mod cuda_paths;
mod cuda_samples;
mod cuda_syncs;
mod damage;
mod diff;
mod endings;
mod export;
mod export_options;
mod format_chrome;
mod format_csv;
mod format_json;
mod format_otf2;
mod format_perfetto;
mod format_sqlite;
mod functions;
mod gpu;
mod gpu_links;
mod guest;
mod hip;
mod host_paths;
mod imports;
mod install;
mod instrument;
mod kills;
mod markers;
mod mpi;
mod openmp;
mod path;
mod plans;
mod probe_costs;
mod processes;
mod python;
mod query;
mod ranks;
mod real_programs;
mod recordings;
mod report;
mod reruns;
mod resources;
mod rocprofv3;
mod rocprofv3_flags;
mod rocprofv3_jobs;
mod rocprofv3_regions;
mod sampling;
mod scale;
mod sdk;
mod simulation;
mod statistics;
mod support;
mod usage;
mod view;
mod waits;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use support::{Skipped, Work};

type Test = (&'static str, fn(&Work));

/// Lists a module's tests. One that is left out is dead code, which CI rejects.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub const TESTS: &[crate::Test] = &[$((concat!(module_path!(), "::", stringify!($name)), $name)),*];
    };
}
use tests;

fn run(name: &str, test: fn(&Work)) -> Result<Completion, Failed> {
    const HUNG: Duration = Duration::from_secs(300);
    let (running, ended) = mpsc::channel::<()>();
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
        let _running = running;
        test(&Work::new());
    })?;
    if ended.recv_timeout(HUNG) == Err(RecvTimeoutError::Timeout) {
        return Err("it hangs".into());
    }
    match thread.join().map_err(|panic| panic.downcast::<Skipped>()) {
        Ok(()) => Ok(Completion::Completed),
        Err(Ok(skipped)) => Ok(Completion::ignored_with(skipped.0)),
        Err(Err(panic)) => {
            Err(panic.downcast_ref::<String>().map_or("see its panic above", |text| text).into())
        }
    }
}

fn main() {
    let all = [
        analyze::damage::TESTS,
        analyze::expected::TESTS,
        analyze::layouts::TESTS,
        analyze::options::TESTS,
        analyze::panels::TESTS,
        analyze::verdicts::TESTS,
        call_trees::TESTS,
        clocks::TESTS,
        cuda::TESTS,
        cuda_arguments::TESTS,
        cuda_counters::TESTS,
        cuda_libraries::TESTS,
        cuda_memory::TESTS,
        cuda_paths::TESTS,
        cuda_samples::TESTS,
        cuda_syncs::TESTS,
        damage::TESTS,
        diff::TESTS,
        endings::TESTS,
        export::TESTS,
        export_options::TESTS,
        format_chrome::TESTS,
        format_csv::TESTS,
        format_json::TESTS,
        format_otf2::TESTS,
        format_perfetto::TESTS,
        format_sqlite::TESTS,
        functions::TESTS,
        gpu::TESTS,
        gpu::counters::TESTS,
        gpu::frameworks::TESTS,
        gpu::programs::TESTS,
        guest::TESTS,
        hip::TESTS,
        host_paths::TESTS,
        gpu_links::collectives::TESTS,
        gpu_links::constructed::TESTS,
        gpu_links::real::TESTS,
        gpu_links::simulated::TESTS,
        gpu_links::windows::TESTS,
        imports::TESTS,
        instrument::attach::TESTS,
        instrument::copies::TESTS,
        instrument::flags::TESTS,
        install::TESTS,
        kills::TESTS,
        markers::TESTS,
        openmp::TESTS,
        probe_costs::TESTS,
        mpi::TESTS,
        path::TESTS,
        plans::TESTS,
        processes::TESTS,
        python::TESTS,
        query::TESTS,
        ranks::TESTS,
        reruns::TESTS,
        resources::TESTS,
        real_programs::TESTS,
        recordings::TESTS,
        report::TESTS,
        rocprofv3::TESTS,
        rocprofv3_flags::TESTS,
        rocprofv3_jobs::TESTS,
        rocprofv3_regions::TESTS,
        sampling::TESTS,
        scale::TESTS,
        sdk::attachment::TESTS,
        sdk::job_scripts::TESTS,
        sdk::layouts::TESTS,
        sdk::measurements::TESTS,
        sdk::pitfalls::TESTS,
        sdk::profiles::TESTS,
        sdk::replays::TESTS,
        statistics::TESTS,
        usage::TESTS,
        view::TESTS,
        waits::TESTS,
    ];
    let trial = |(name, test): Test| {
        let name = name.trim_start_matches("cli::");
        Trial::ignorable_test(name, move || run(name, test))
    };
    libtest_mimic::run(&Arguments::from_args(), all.concat().into_iter().map(trial).collect())
        .exit();
}
