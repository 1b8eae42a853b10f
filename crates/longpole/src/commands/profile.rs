use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Args, ValueEnum};
use longpole_metrics::catalog::{Per, Selection, architectures};
use longpole_metrics::workload::{JoinBy, PARTIAL_KEY};
use longpole_metrics::{Catalog, some_of};
use longpole_record::{Launch, Program, leave_signals_to_others};
use longpole_trace::text::command_line;
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::analyze::{Look, listings};
use crate::flags::{misuse, no_program};
use crate::print::{self, Format, Screen};
use crate::profile::critical::{self, Critical};
use crate::profile::{self, Folder, Gpu, Launches, Plan, Settings, ceilings};

const EXAMPLES: &str = "\
Examples:
  longpole profile --critical -- ./app            the kernels that matter, what bounds them, what they could win
  longpole profile -n app -b 2 l2 -- ./app        two panels, in as few runs as they need
  longpole profile -n app --single-run -- ./app   everything in one run, if kernels are launched often
  longpole profile --plan --arch gfx942 -b 2      the passes, with no GPU";

/// Of each kernel, unless the user chooses. CUPTI takes a quarter of a second for one.
const REPLAYED_LAUNCHES: u64 = 5;
/// Of each critical kernel on AMD's GPUs, where a launch costs little more than its own time.
const CRITICAL_LAUNCHES: u64 = 100;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The workload's name [default: the program's]
    #[arg(short, long, value_parser = folder_name)]
    name: Option<String>,
    /// The workload's folder, which must be new or empty [default: workloads/NAME/GPU_MODEL]
    #[arg(short, long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Only the counters of these panels, tables or metrics: ids such as 2, 17.2 or 2.1.23, stable names, hardware blocks such as TCC, or `verdict`
    #[arg(short, long, value_name = "ID", num_args = 1.., value_delimiter = ',')]
    block: Vec<String>,
    /// Only kernels whose name matches any of these
    #[arg(short, long, value_name = "REGEX", num_args = 1..)]
    kernel: Vec<Regex>,
    /// Only these launches of each kernel, from 0: N, FIRST:END without END, FIRST: or `all`
    #[arg(short, long, value_name = "RANGE", num_args = 1.., value_parser = launch_range)]
    dispatch: Vec<(u64, u64)>,
    /// The GPU whose specs and ceilings the workload gets
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// What must be equal, beside the kernel, for the passes' dispatches to be matched
    #[arg(long, value_name = "HOW", default_value = "grid")]
    join_type: JoinType,
    /// Do not measure the roofline's ceilings
    #[arg(long, conflicts_with = "roof_only")]
    no_roof: bool,
    /// Only the roofline
    #[arg(long, conflicts_with = "block")]
    roof_only: bool,
    /// Your own panels in place of the built-in ones, as for `analyze`
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// Count the kernels of NCCL, RCCL and the like too, which may hang the program
    #[arg(long)]
    collectives: bool,

    /// Let the passes take turns over each kernel's launches, and show how those differ
    #[arg(long, help_heading = "Fewer runs")]
    single_run: bool,
    /// Trace once, count only the N kernels that could win the most, and say what they would win at the roofline
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "5", conflicts_with = "kernel",
        value_parser = RangedU64ValueParser::<usize>::new().range(1..=40), help_heading = "Fewer runs")]
    critical: Option<usize>,

    /// Print the passes
    #[arg(long, help_heading = "Instead of profiling")]
    plan: bool,
    /// List the ids and names that -b takes
    #[arg(long, value_name = "ARCH", num_args = 0..=1, value_parser = PossibleValuesParser::new(architectures::all()), help_heading = "Instead of profiling")]
    list_metrics: Option<Option<String>>,
    /// For those two, in place of this machine's GPU. With a program, it chooses between the GPUs of two vendors
    #[arg(long, value_parser = architectures::all(), help_heading = "Instead of profiling")]
    arch: Option<String>,
    /// Of the plan, the list, and the findings of --critical
    #[arg(long, default_value = "text")]
    format: Format,

    /// Leave out the warnings
    #[arg(short, long)]
    quiet: bool,
    // rocprof-compute's, which has no more to say here.
    #[arg(short = 'V', long, action = clap::ArgAction::Count, hide = true)]
    verbose: u8,

    #[command(flatten)]
    drawing: Drawing,
    /// The program and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// With these, rocprof-compute draws a roofline as it profiles.
#[derive(Args, Default, PartialEq)]
struct Drawing {
    #[arg(long, hide = true)]
    sort: Option<String>,
    #[arg(short, long, hide = true, num_args = 1..)]
    mem_level: Vec<String>,
    #[arg(long, hide = true)]
    kernel_names: bool,
    #[arg(short = 'R', long, hide = true, num_args = 1..)]
    roofline_data_type: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum JoinType {
    /// The grid, the workgroup and its shared memory
    Grid,
    /// Nothing
    Kernel,
}

fn folder_name(text: &str) -> Result<String, &'static str> {
    let is_plain = !["", ".", ".."].contains(&text) && !text.contains('/');
    is_plain
        .then(|| text.into())
        .ok_or("it must be fit for a folder's name. --path takes a whole path")
}

/// Returns the first and the last, from 1.
fn launch_range(text: &str) -> Result<(u64, u64), &'static str> {
    let number = |word: &str| word.trim().parse::<u32>().ok().map(u64::from);
    let range = match text.split_once(':') {
        _ if text == "all" => Some((0, u64::MAX)),
        None => number(text).map(|only| (only, only + 1)),
        Some((first, "")) => number(first).zip(Some(u64::MAX)),
        Some((first, end)) => number(first).zip(number(end)),
    };
    let (first, end) = range
        .filter(|(first, end)| first < end)
        .ok_or("launches count from 0, as in 3, 2:5 (which is 2, 3 and 4), 2: or all")?;
    Ok((first + 1, end))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if arguments.quiet {
        print::silence_warnings();
    }
    // The threads that read a pass are still there while the next one runs.
    rayon::ThreadPoolBuilder::new().start_handler(|_| leave_signals_to_others()).build_global()?;
    let is_only_asking = arguments.plan || arguments.list_metrics.is_some();
    if !is_only_asking && arguments.command.is_empty() {
        return Err(no_program());
    }
    let program = arguments
        .command
        .split_first()
        .filter(|_| !is_only_asking)
        .map(|(name, rest)| Program::find(name, rest))
        .transpose()?;
    let named = arguments.list_metrics.clone().flatten().or(arguments.arch.clone());
    let gpu = (!is_only_asking || named.is_none())
        .then(|| Gpu::find(arguments.device, named.as_deref()))
        .transpose()?;
    let architecture = gpu.as_ref().map_or(named.as_deref().unwrap_or_default(), Gpu::architecture);
    let catalog = Catalog::new(architecture, Per::Kernel, arguments.config_dir.as_deref())?;
    ensure!(
        catalog.tables().any(|table| !table.metrics.is_empty()),
        "there are no metrics for {architecture}. Give your own with --config-dir, or name counters with `longpole trace --pmc`"
    );
    let selection = arguments.selection(&catalog)?;
    if arguments.list_metrics.is_some() {
        let look = Look {
            format: arguments.format,
            screen: Screen::of_stdout(),
            decimals: 0,
            most_rows: 0,
            columns: &[],
            has_descriptions: false,
            per: Per::Kernel,
        };
        return print::to_stdout(listings::metrics(&catalog, &selection, &look)?);
    }
    let plan = Plan::new(&catalog, &selection, arguments.single_run, gpu.is_some())?;
    if !plan.lacking.is_empty() {
        print::warn(&format!(
            "this GPU lacks these counters, so their metrics will be empty: {}",
            plan.lacking.join(" ")
        ));
    }
    match gpu.zip(program) {
        Some((gpu, program)) => arguments.profile(&gpu, &catalog, &selection, &plan, &program),
        None => plan.print(arguments.format),
    }
}

impl Arguments {
    fn selection(&self, catalog: &Catalog) -> Result<Selection> {
        let given = Selection(self.block.clone());
        let unknown = given.unknown(catalog);
        if !unknown.is_empty() {
            let (unknown, architecture) = (some_of(unknown), &catalog.architecture);
            return Err(misuse(&format!(
                "-b {unknown} chooses nothing. `longpole profile --list-metrics {architecture}` lists the ids and names"
            )));
        }
        let implied = [(self.roof_only, &["4"][..]), (self.critical.is_some(), &critical::BLOCKS)];
        let implied = implied.into_iter().filter(|(is_on, _)| *is_on).flat_map(|(_, words)| words);
        let all =
            Selection(given.0.into_iter().chain(implied.map(|word| word.to_string())).collect());
        if (self.roof_only || self.critical.is_some()) && !all.has_roofline(catalog) {
            return Err(misuse(
                "--roof-only and --critical need the roofline, which your own panels replace. Leave out --config-dir",
            ));
        }
        if self.roof_only && !catalog.counts_operations() {
            return Err(misuse(&format!(
                "{} has no counters of operations, and so no roofline. Leave out --roof-only",
                catalog.architecture
            )));
        }
        Ok(all)
    }

    fn settings(&self, name: &str, selection: &Selection) -> Settings {
        let is_id = |word: &String| word.starts_with(|c: char| c.is_ascii_digit());
        let kind = |word: &String| match word.starts_with(|c: char| c.is_ascii_uppercase()) {
            _ if is_id(word) => "metric_id",
            true => "hardware_block",
            false => "stable_name",
        };
        // In a list, rocprof-compute takes only ids.
        let blocks = match selection.0.iter().all(is_id) {
            true => json!(selection.0),
            false => Value::from_iter(selection.0.iter().map(|word| (word.clone(), kind(word)))),
        };
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let settings = [
            ("name", json!(name)),
            ("remaining", Value::from_iter(["--".into()].into_iter().chain(words))),
            ("filter_blocks", blocks),
            ("kernel", Value::from_iter(self.kernel.iter().map(Regex::as_str))),
            (
                "dispatch",
                Value::from_iter(
                    self.dispatch.iter().map(|(first, last)| format!("{}:{last}", first - 1)),
                ),
            ),
            ("device", json!(self.device)),
            ("join_type", json!(self.join_type)),
            ("no_roof", json!(self.no_roof)),
            ("roof_only", json!(self.roof_only)),
            ("collectives", json!(self.collectives)),
            ("single_run", json!(self.single_run)),
            ("critical", json!(self.critical)),
            ("format_rocprof_output", json!("csv")),
        ];
        Settings(settings.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    fn launches(&self, gpu: &Gpu, plan: &Plan, critical: Option<&Critical>) -> Launches {
        let rounds = match architectures::is_nvidia(gpu.architecture()) {
            true => Some(REPLAYED_LAUNCHES),
            false => critical.map(|_| CRITICAL_LAUNCHES),
        };
        let most = rounds
            .filter(|_| self.dispatch.is_empty())
            .map(|rounds| rounds * (plan.passes.len() / plan.runs()) as u64);
        most.inspect(|most| {
            print::note(&format!("counting each kernel's first {most} launches; -d chooses others"))
        });
        Launches {
            kernels: critical.map_or_else(
                || self.kernel.iter().map(Regex::to_string).collect(),
                Critical::patterns,
            ),
            ranges: most.map_or(self.dispatch.clone(), |most| vec![(1, most)]),
            has_collectives: self.collectives,
        }
    }

    fn profile(
        &self,
        gpu: &Gpu,
        catalog: &Catalog,
        selection: &Selection,
        plan: &Plan,
        program: &Program,
    ) -> Result<()> {
        if Launch::find().is_some_and(|launch| launch.size.is_some_and(|ranks| ranks > 1)) {
            return Err(misuse(
                "a rank cannot run its program again. Put the launcher after --, as in: longpole profile -- mpirun -n 4 ./app",
            ));
        } else if self.drawing != Drawing::default() {
            print::warn(
                "--sort, --mem-level, --kernel-names and -R have no effect here: `longpole analyze --roofline-svg FILE` draws the roofline",
            );
        }
        let name = self.name.clone().unwrap_or_else(|| program.name());
        let path = self
            .path
            .clone()
            .unwrap_or_else(|| ["workloads", &name, &gpu.model()].iter().collect());
        let mut settings = self.settings(&name, selection);
        let folder = Folder::take(path, &settings, plan, gpu)?;
        folder.warn_of_changes(&self.command);
        if plan.runs() > 1 || self.critical.is_some() {
            profile::warn_of_piped_input();
        }
        print::note(&format!(
            "on {}, {}{}",
            gpu.spec("gpu_model"),
            plan.summary(),
            if self.critical.is_some() { ", after a run that is traced" } else { "" }
        ));

        let critical =
            self.critical.map(|count| Critical::find(&folder, count, &self.command)).transpose()?;
        let by = match self.join_type {
            JoinType::Grid => JoinBy::Grid,
            JoinType::Kernel => JoinBy::Kernel,
        };
        let launches = self.launches(gpu, plan, critical.as_ref());
        let joined = profile::collect(&folder, plan, &launches, by, &self.command)?;
        let is_at_limit = |&(_, most): &(u64, u64)| joined.most_dispatches() as u64 >= most;
        let is_partial = plan.runs() < plan.passes.len()
            || self.dispatch.is_empty() && launches.ranges.iter().any(is_at_limit);
        settings.0.insert(PARTIAL_KEY.into(), is_partial.into());
        if selection.has_roofline(catalog) && !self.no_roof {
            ceilings::write(&folder, gpu)?;
        }
        folder.finish(&joined, plan, &settings, gpu, &self.description(name))?;
        let findings =
            critical.as_ref().map(|critical| critical.render(&folder.path, catalog, self.format));
        let trace = critical.map(|critical| folder.keep(&critical.recording)).transpose()?;
        folder.remove_passes();
        let dispatches = print::counted(joined.dispatches() as u64, "dispatch");
        let quoted = |path: &PathBuf| command_line([path.as_os_str().as_encoded_bytes()]);
        let panels = self.config_dir.iter().map(|path| format!(" --config-dir {}", quoted(path)));
        print::note(&format!(
            "wrote {dispatches}. For the report: longpole analyze -p {}{}",
            quoted(&folder.path),
            String::from_iter(panels)
        ));
        trace.inspect(|trace| {
            print::note(&format!("for the critical path: longpole path {}", quoted(trace)))
        });
        findings.map_or(Ok(()), |findings| print::to_stdout(findings?))
    }

    fn description(&self, name: String) -> [(&'static str, String); 6] {
        let system = rustix::system::uname();
        [
            ("workload_name", name),
            ("command", command_line(self.command.iter().map(|word| word.as_encoded_bytes()))),
            ("timestamp", jiff::Zoned::now().strftime("%F %T %Z").to_string()),
            // Of rocprof-compute's layout.
            ("version", "3".into()),
            ("hostname", system.nodename().to_string_lossy().into()),
            ("linux_kernel_version", system.release().to_string_lossy().into()),
        ]
    }
}
