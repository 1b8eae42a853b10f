//! Runs the passes, each as a `longpole trace`, and joins their recordings.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use longpole_analysis::WorkClass;
use longpole_metrics::collection::Joined;
use longpole_metrics::some_of;
use longpole_metrics::workload::JoinBy;
use longpole_spool::gpu_options::ALL_ZERO;
use longpole_trace::Trace;
use rustix::fs::SeekFrom;

use super::{Folder, Plan};
use crate::commands::own_command;
use crate::print::{self, Screen, Table};

/// Those that get counters.
pub struct Launches {
    /// Any of these regular expressions is in the kernel's name. With none, all kernels count.
    pub kernels: Vec<String>,
    /// Of each kernel, from 1, with both ends. With none, all do.
    pub ranges: Vec<(u64, u64)>,
    pub has_collectives: bool,
}

impl Launches {
    fn flags(&self) -> Vec<String> {
        let kernels =
            Vec::from_iter(self.kernels.iter().map(|pattern| format!("(?:{pattern})"))).join("|");
        let ranges = self
            .ranges
            .iter()
            .map(|(first, last)| format!("--kernel-iteration-range={first}-{last}"));
        // Counted kernels run alone, and on NVIDIA's GPUs again and again, while a collective waits for its peers.
        let collectives =
            format!("--kernel-exclude-regex=(?i){}", WorkClass::COMMUNICATING.join("|"));
        (ranges.chain((!kernels.is_empty()).then(|| format!("--kernel-include-regex={kernels}"))))
            .chain((!self.has_collectives).then_some(collectives))
            .collect()
    }
}

/// Every run reads a file on standard input from where the first began. A pipe cannot be read again.
fn rewind_input() {
    static START: OnceLock<Option<u64>> = OnceLock::new();
    let input = std::io::stdin();
    let start = START.get_or_init(|| rustix::fs::tell(&input).ok());
    start.inspect(|&start| _ = rustix::fs::seek(&input, SeekFrom::Start(start)));
}

pub fn warn_of_piped_input() {
    let input = std::io::stdin();
    let has_data = rustix::io::ioctl_fionread(&input).is_ok_and(|bytes| bytes > 0);
    if has_data && rustix::fs::tell(&input).is_err() {
        print::warn(
            "only the first run will get what is piped in. Redirect it from a file, which every run reads",
        );
    }
}

/// Unless it has been recorded already. If the program fails or is interrupted, we end as it did.
pub fn record(
    folder: &Folder,
    name: &str,
    title: &str,
    flags: &[String],
    program: &[OsString],
) -> Result<PathBuf> {
    let (whole, unfinished) = folder.recording(name);
    if whole.exists() {
        return Ok(whole);
    }
    print::note(title);
    let mut command = own_command("trace")?;
    command
        .args(["--resolved", "--log-level=error", "--force", "--recording"])
        .arg(&unfinished)
        .args(flags)
        .arg("--")
        .args(program);
    rewind_input();
    let (status, was_interrupted) = longpole_record::supervise(command)?;
    if was_interrupted || !status.success() {
        let cause = if was_interrupted {
            "it was interrupted".into()
        } else {
            format!("it ended with {status}")
        };
        print::note(&format!(
            "error: the profile stopped in {title}, as {cause}. The same command resumes it there"
        ));
        match status.success() {
            true => std::process::exit(1),
            false => longpole_record::exit_like(status),
        }
    }
    std::fs::rename(&unfinished, &whole)
        .with_context(|| format!("cannot rename {}", unfinished.display()))?;
    Ok(whole)
}

pub fn collect(
    folder: &Folder,
    plan: &Plan,
    launches: &Launches,
    by: JoinBy,
    program: &[OsString],
) -> Result<Joined> {
    let (mut joined, mut warnings, runs) = (Joined::new(&plan.passes, by), Vec::new(), plan.runs());
    for run in 0..runs {
        // Markers cost nothing, turn the other domains off, and let the program pause the counting.
        let flags = [vec!["--marker-trace".into()], plan.flags(run), launches.flags()].concat();
        let title = format!(
            "{} {} of {runs}",
            if runs == plan.passes.len() { "pass" } else { "run" },
            run + 1
        );
        let trace =
            Trace::open(&[record(folder, &format!("pass-{}", run + 1), &title, &flags, program)?])?;
        for problem in crate::report::problems(&trace) {
            // The first pass counts cycles. A later one may hold only what the kernels never do.
            let is_false_alarm = run > 0 && problem.contains(ALL_ZERO);
            if !is_false_alarm && !warnings.contains(&problem) {
                print::warn(&problem);
                warnings.push(problem);
            }
        }
        joined.add(&trace, (!plan.is_single_run).then_some(run))?;
        if joined.dispatches() == 0 {
            folder.remove_passes();
            anyhow::bail!(
                "no kernel got counters, so there is no workload. {}",
                match warnings.is_empty() {
                    true => "Check with `longpole trace` that the program launches any",
                    false =>
                        "See the warnings above. Collectives are counted only with --collectives",
                }
            );
        }
    }
    if plan.is_single_run && plan.passes.len() > 1 {
        print_spreads(&joined);
        joined.drop_last_rounds();
    }
    warn_of_missing(&joined, plan);
    Ok(joined)
}

fn print_spreads(joined: &Joined) {
    const MOST_ROWS: usize = 10;
    let (screen, spreads) = (Screen::of_stderr(), joined.spreads());
    let mut table = Table::of_symbols(&["launches", "duration", "counters"], "kernel");
    let shown =
        |spread: Option<f64>| spread.map_or("-".into(), |spread| format!("{:.1}%", 100.0 * spread));
    for spread in spreads.iter().take(MOST_ROWS) {
        table.add(
            [print::count(spread.launches as u64), shown(spread.duration), shown(spread.counters)],
            &spread.kernel,
        );
    }
    let heading = screen.heading("Spread between like launches (standard deviation over mean)");
    eprint!("{heading}{}{}", table.render(screen), screen.left_out(spreads.len(), MOST_ROWS));
}

fn warn_of_missing(joined: &Joined, plan: &Plan) {
    let incomplete = joined.incomplete();
    let kernels = incomplete
        .iter()
        .map(|(kernel, count)| format!("{count} of {}", print::without_middle(kernel, 60)));
    let cause = match plan.is_single_run {
        true => format!("A kernel needs {} launches of one geometry for all passes. Leave out --single-run, or choose less with -b", plan.passes.len()),
        false => "The program launches other kernels from run to run. Fix its seeds and autotuning, or use --single-run".into(),
    };
    if !incomplete.is_empty() {
        print::warn(&format!(
            "{} of {} dispatches are missing from some passes, and have no values for those counters: {}. {cause}",
            incomplete.values().sum::<usize>(),
            joined.dispatches(),
            some_of(kernels)
        ));
    }
}
