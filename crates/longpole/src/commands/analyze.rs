use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, FromArgMatches};
use longpole_metrics::catalog::{Per, Selection, architectures};
use longpole_metrics::formula::Aggregate;
use longpole_metrics::report::{Filter, Report, Request, TimeUnit};
use longpole_metrics::workload::Nodes;
use longpole_metrics::{Catalog, Workload};

use crate::analyze::{self, Filters, Look, Output};
use crate::print::{self, Format};
use crate::view::{self, Content, Counters};

const EXAMPLES: &str = "\
Examples:
  longpole analyze -p workloads/app/MI300X                   verdicts, and the full report
  longpole analyze -p workloads/app/MI300X -k 0 -b 2 l2      one kernel, two panels
  longpole analyze -p before -p after -b 2                   a comparison
  longpole analyze -p workloads/app/MI300X --explain 2.1.23  what a metric means";

const TIME_UNITS: [(&str, f64); 4] = [("s", 1e9), ("ms", 1e6), ("us", 1e3), ("ns", 1.0)];
const NORMAL_UNITS: [(&str, Per); 4] = [
    ("per_wave", Per::Wave),
    ("per_cycle", Per::Cycle),
    ("per_second", Per::Second),
    ("per_kernel", Per::Kernel),
];
const AGGREGATES: [(&str, Aggregate); 2] = [("mean", Aggregate::Mean), ("total", Aggregate::Total)];
const DATA_TYPES: [(&str, &str); 10] = [
    ("FP4", "F6F4"),
    ("FP6", "F6F4"),
    ("FP8", "FP8"),
    ("FP16", "FP16"),
    ("BF16", "BF16"),
    ("FP32", "FP32"),
    ("FP64", "FP64"),
    ("I8", "I8"),
    ("I32", "I32"),
    ("I64", "I64"),
];

/// So many have verdicts on the page, unless more are asked for.
const PAGE_KERNELS: usize = 200;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A workload from rocprof-compute or Omniperf, or rocprofv3's counters. Repeat it to compare others with the first
    #[arg(short, long, value_name = "DIR", num_args = 1..)]
    path: Vec<PathBuf>,
    /// Only these panels, tables or metrics: ids such as 2, 17.2 or 2.1.23, stable names, hardware blocks such as TCC, or `verdict`
    #[arg(short, long, value_name = "ID", num_args = 1.., value_delimiter = ',')]
    block: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    /// Read these subfolders, or all, as the nodes of one run
    #[arg(long, value_name = "NAME", num_args = 0..)]
    nodes: Option<Vec<String>>,
    /// Each node collected other counters: merge them into one dispatch for each kernel
    #[arg(long)]
    spatial_multiplexing: bool,

    /// What counts are divided by
    #[arg(short, long, value_name = "UNIT", default_value = "per_kernel", value_parser = one_of(&NORMAL_UNITS, |(_, per)| per))]
    normal_unit: Per,
    #[arg(short, long, value_name = "UNIT", default_value = "ns", help = "The unit of times",
        value_parser = one_of(&TIME_UNITS, |(name, nanoseconds)| TimeUnit { name, nanoseconds }))]
    time_unit: TimeUnit,
    /// How Avg is taken: the mean of the dispatches' ratios, or sum over sum, which weighs them by time
    #[arg(long, value_name = "HOW", default_value = "mean", value_parser = one_of(&AGGREGATES, |(_, how)| how))]
    aggregate: Aggregate,
    /// Below 5, demangle kernels' names; 1 to 4 keep 0 to 3 levels of template arguments, and merge kernels that become equal
    #[arg(long, value_name = "N", default_value_t = 5)]
    kernel_verbose: u32,
    /// Your own panels in place of the built-in ones: rocprof-compute's YAML files, or .metrics files
    #[arg(long, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// In a comparison, warn of each figure that changes by more than this
    #[arg(long, value_name = "PERCENT", num_args = 0..=1, default_missing_value = "0")]
    report_diff: Option<f64>,
    /// The roofline's data types [default: those that the kernels mostly use]
    #[arg(short = 'R', long, value_name = "TYPE", num_args = 1.., value_parser = one_of(&DATA_TYPES, |(_, ours)| ours.to_string()))]
    roofline_data_type: Vec<String>,

    /// List the kernels and dispatches, with the numbers that -k and -d take
    #[arg(long, help_heading = "Instead of the report", group = "instead")]
    list_stats: bool,
    /// List the ids and names of an architecture's metrics
    #[arg(long, value_name = "ARCH", value_parser = architectures::all(), help_heading = "Instead of the report", group = "instead")]
    list_metrics: Option<String>,
    /// List the subfolders that --nodes takes
    #[arg(long, help_heading = "Instead of the report", group = "instead")]
    list_nodes: bool,
    /// Show a metric's meaning, formula and inputs, and where its peak comes from
    #[arg(long, value_name = "ID", num_args = 1.., help_heading = "Instead of the report", group = "instead")]
    explain: Vec<String>,
    /// List the counters that each metric needs
    #[arg(long, help_heading = "Instead of the report", group = "instead")]
    dependency: bool,
    /// Show the machine that was profiled
    #[arg(short, long, help_heading = "Instead of the report", group = "instead")]
    specs: bool,
    /// For --explain and --dependency with no workload
    #[arg(long, value_parser = architectures::all(), conflicts_with = "path", help_heading = "Instead of the report")]
    arch: Option<String>,

    /// JSON and CSV hold every row, unrounded and with full names
    #[arg(long, default_value = "text", help_heading = "Output")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Also save each table as a CSV file in this folder
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    save_dfs: Option<PathBuf>,
    /// Also draw the roofline in this file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    roofline_svg: Option<PathBuf>,
    /// Write one page to share, instead of the report
    #[arg(long, value_name = "FILE", help_heading = "Output", conflicts_with_all = ["instead", "format", "output"])]
    html: Option<PathBuf>,
    /// Serve the report as a page, as `longpole view` does [default: port 8050, or any that is free]
    #[arg(long, value_name = "PORT", num_args = 0..=1, help_heading = "Output", conflicts_with_all = ["instead", "format", "output", "html"])]
    gui: Option<Option<u16>>,
    /// With --gui: on any port that is free
    #[arg(long, help_heading = "Output", requires = "gui")]
    random_port: bool,
    /// Digits after the point, in text and in saved tables
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=30), help_heading = "Output")]
    decimal: u8,
    /// How many kernels and dispatches the text shows
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = "Output")]
    max_stat_num: usize,
    /// Only these columns of the metrics' tables, 0 being the name
    #[arg(long, value_name = "N", num_args = 1.., help_heading = "Output")]
    cols: Vec<usize>,
    /// Add each metric's description to the tables
    #[arg(long, value_name = "COLUMN", num_args = 1.., value_parser = ["Description"], help_heading = "Output")]
    include_cols: Vec<String>,
    /// After the report, show each formula with its inputs and its result
    #[arg(short = 'g', help_heading = "Output")]
    shows_formulas: bool,
    /// Leave out the warnings
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Name the counters that were not collected
    #[arg(short = 'V', long, action = ArgAction::Count, help_heading = "Output")]
    verbose: u8,
}

fn one_of<T: Copy + Send + Sync, U: Clone + Send + Sync + 'static>(
    choices: &'static [(&'static str, T)],
    convert: fn((&'static str, T)) -> U,
) -> impl TypedValueParser<Value = U> {
    let names = PossibleValuesParser::new(choices.iter().map(|(name, _)| *name));
    names.map(move |given| {
        convert(*choices.iter().find(|(name, _)| *name == given).unwrap_or(&choices[0]))
    })
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let output = Output::new(arguments.output.as_deref(), &arguments.path)?;
    let look = Look {
        format: arguments.format,
        screen: output.screen(),
        decimals: arguments.decimal.into(),
        most_rows: if arguments.list_stats { usize::MAX } else { arguments.max_stat_num },
        columns: &arguments.cols,
        has_descriptions: !arguments.include_cols.is_empty(),
        per: arguments.normal_unit,
    };
    if let Some(architecture) =
        arguments.arch.as_ref().filter(|_| arguments.dependency || !arguments.explain.is_empty())
    {
        return output.write(arguments.about_metrics(
            &arguments.catalog(architecture)?,
            None,
            &look,
        )?);
    }
    let Some(first) = arguments.path.first() else {
        bail!(
            "no workload was given. Give its folder with --path. Only --explain and --dependency can do with --arch instead"
        );
    };
    if arguments.list_nodes {
        return output.write(analyze::listings::nodes(&Workload::nodes(first)?, &look)?);
    } else if let Some(architecture) = &arguments.list_metrics {
        std::fs::read_dir(first).with_context(|| format!("cannot read {}", first.display()))?;
        let (catalog, selection) = (arguments.catalog(architecture)?, arguments.selection());
        return output.write(analyze::listings::metrics(&catalog, &selection, &look)?);
    }

    let (catalog, mut report) = print::with_spinner("analysing", || arguments.analyse(None))?;
    if arguments.quiet {
        report.warnings.clear();
    }
    if arguments.dependency || !arguments.explain.is_empty() {
        report.warnings.iter().for_each(|warning| print::warn(warning));
        return output.write(arguments.about_metrics(&catalog, Some(&report), &look)?);
    }
    let selection = arguments.selection();
    if arguments.verbose > 0 {
        report.warnings.extend(analyze::listings::not_collected(&catalog, &report));
    }
    if let Some(folder) = &arguments.save_dfs {
        analyze::save_tables(&report, folder, &look)?;
    }
    if let Some(path) = &arguments.roofline_svg {
        let roofline = report.roofline.as_ref().context(
            "there is no roofline to draw. It takes one workload, not a comparison, of an NVIDIA GPU or gfx90a or later, with durations and counts of operations, and panel 4 among any -b",
        )?;
        Output::new(Some(path), &arguments.path)?.write(analyze::roofline_svg::draw(roofline))?;
    }
    if arguments.is_page() {
        let content = Content {
            inputs: None,
            paths: &arguments.path,
            counters: Some(Counters::new(arguments, &catalog, report)),
        };
        return match &arguments.html {
            Some(file) => Output::new(Some(file), &arguments.path)
                .and_then(|_| view::write_file(content, file)),
            None => view::serve(
                content,
                arguments.random_port.then_some(0).or(arguments.gui.flatten()),
                true,
            ),
        };
    }
    let formulas = arguments
        .shows_formulas
        .then(|| analyze::explain::workings(&catalog, &selection, &report, &look));
    // Text holds the warnings too, but may be going where nobody looks.
    if !(matches!(arguments.format, Format::Text) && output.is_terminal()) {
        report.warnings.iter().for_each(|warning| print::warn(warning));
    }
    match arguments.format {
        Format::Text => {
            output.write(analyze::text::report(&report, &look) + &formulas.unwrap_or_default())
        }
        Format::Csv | Format::Json => {
            formulas.into_iter().for_each(|formulas| eprint!("{formulas}"));
            output.write(analyze::json::report(&report, arguments.format, arguments.specs)?)
        }
    }
}

impl Arguments {
    fn catalog(&self, architecture: &str) -> Result<Catalog> {
        Ok(Catalog::new(architecture, self.normal_unit, self.config_dir.as_deref())?)
    }

    fn selection(&self) -> Selection {
        Selection(match () {
            () if self.list_stats => vec!["0".into()],
            () if self.specs => vec!["1".into()],
            () if !self.explain.is_empty() => self.explain.clone(),
            () => self.block.clone(),
        })
    }

    fn about_metrics(
        &self,
        catalog: &Catalog,
        report: Option<&Report>,
        look: &Look,
    ) -> Result<String> {
        match self.dependency {
            true => analyze::listings::dependencies(catalog, &self.selection(), report, look),
            false => analyze::explain::all(catalog, &self.explain, report, look),
        }
    }

    /// As `analyze --gui` with no other flag. They are parsed, since the defaults are clap's.
    pub fn of_workloads(paths: &[PathBuf]) -> Result<Self> {
        let words =
            paths.iter().map(|path| [OsStr::new("--path"), path.as_os_str()].join("=".as_ref()));
        let command = Self::augment_args(clap::Command::new("analyze").no_binary_name(true));
        Ok(Self::from_arg_matches(&command.try_get_matches_from(words.chain(["--gui".into()]))?)?)
    }

    fn is_page(&self) -> bool {
        self.gui.is_some() || self.html.is_some()
    }

    pub fn per(&self) -> Per {
        self.normal_unit
    }

    /// Returns the baseline's catalog too. `kernel` takes the place of `--kernel`.
    pub fn analyse(&self, kernel: Option<&str>) -> Result<(Catalog, Report)> {
        refuse_repeats(&self.path)?;
        let (selection, filters) = (self.selection(), self.filters.for_each(self.path.len())?);
        let names = self.nodes.clone().or(self.spatial_multiplexing.then(Vec::new));
        let nodes = names.map(|names| Nodes { names, are_multiplexed: self.spatial_multiplexing });
        let most_kernels = match self.format {
            _ if self.is_page() => self.max_stat_num.max(PAGE_KERNELS),
            Format::Text => self.max_stat_num,
            _ => usize::MAX,
        };
        let (mut baseline, mut others) = (None::<(Catalog, Report)>, Vec::new());
        for (path, (filter, corrections)) in self.path.iter().zip(filters) {
            let mut workload = Workload::open(path, nodes.as_ref())?;
            workload.specs.correct(&corrections)?;
            let catalog = self.catalog(&workload.specs.architecture())?;
            // Ids are the baseline's, and may stand for other metrics here.
            let by_names = baseline.as_ref().map(|(baseline, _)| selection.by_names(baseline));
            let request = Request {
                selection: by_names.as_ref().unwrap_or(&selection),
                filter: Filter { kernel_name: kernel.map(String::from), ..filter },
                aggregate: self.aggregate,
                time_unit: self.time_unit,
                kernel_verbose: self.kernel_verbose,
                most_kernels,
                data_types: &self.roofline_data_type,
                wants_nearest_roofs: false,
                wants_inputs: self.shows_formulas
                    || self.dependency
                    || self.verbose > 0
                    || !self.explain.is_empty(),
            };
            let report = Report::new(&mut workload, &catalog, &request)?;
            match baseline {
                None => baseline = Some((catalog, report)),
                Some(_) => others.push(report),
            }
        }
        let (catalog, report) = baseline.context("no workload was given")?;
        let mut report = report.compare(others, self.report_diff);
        let unknown = selection.unknown(&catalog).into_iter().filter(|_| self.explain.is_empty());
        report.warnings.extend(unknown.map(|word| {
            format!(
                "-b {word} chooses nothing. `longpole profile --list-metrics {}` lists the ids and names",
                catalog.architecture
            )
        }));
        if self.report_diff.is_some() && self.path.len() == 1 {
            report
                .warnings
                .push("--report-diff has nothing to compare. Give a second --path".into());
        }
        Ok((catalog, report))
    }
}

fn refuse_repeats(paths: &[PathBuf]) -> Result<()> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    for (index, path) in paths.iter().enumerate() {
        if paths[..index].iter().any(|earlier| real(earlier) == real(path)) {
            bail!(
                "{} was given twice. To compare parts of one workload, give a copy of it with its own -k or -d",
                path.display()
            );
        }
    }
    Ok(())
}
