//! `-k`, `-d`, `--gpu-id` and `--specs-correction`, which hold for all workloads if given once, and else pair with them.

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use longpole_metrics::report::{DispatchIds, Filter};

/// The values of each occurrence, which clap's derived parsers run together.
pub struct Filters {
    kernels: Vec<Vec<i64>>,
    dispatches: Vec<Vec<DispatchIds>>,
    gpus: Vec<Vec<u64>>,
    corrections: Vec<Vec<Option<Correction>>>,
}

/// A spec's name and its value.
type Correction = (String, String);

impl Filters {
    pub fn for_each(&self, workloads: usize) -> Result<Vec<(Filter, Vec<Correction>)>> {
        let filter = |index| {
            let filter = Filter {
                kernels: share("--kernel", &self.kernels, index, workloads)?,
                kernel_name: None,
                dispatches: share("--dispatch", &self.dispatches, index, workloads)?,
                gpus: share("--gpu-id", &self.gpus, index, workloads)?,
                shares_gpus: self.gpus.len() == 1 && workloads > 1,
            };
            let corrections = share("--specs-correction", &self.corrections, index, workloads)?;
            Ok((filter, corrections.into_iter().flatten().collect()))
        };
        (0..workloads).map(filter).collect()
    }
}

fn share<T: Clone>(
    flag: &str,
    occurrences: &[Vec<T>],
    index: usize,
    workloads: usize,
) -> Result<Vec<T>> {
    match occurrences.len() {
        count if count <= 1 || workloads == 1 => Ok(occurrences.concat()),
        count if count == workloads => Ok(occurrences[index].clone()),
        count => bail!(
            "{flag} was given {count} times for {workloads} workloads. Give it once for all, or once for each"
        ),
    }
}

fn parse_kernel(text: &str) -> Result<i64, &'static str> {
    text.parse().map_err(|_| "give a kernel's number, from table 0.1 or --list-stats")
}

fn parse_dispatch(text: &str) -> Result<DispatchIds, &'static str> {
    let id = |text: &str| {
        text.trim().parse().map_err(|_| "give a dispatch's id, or '> ID' for all later ones")
    };
    match text.trim().strip_prefix('>') {
        Some(rest) => id(rest).map(DispatchIds::After),
        None => id(text).map(DispatchIds::One),
    }
}

fn parse_correction(text: &str) -> Result<Option<Correction>, &'static str> {
    if text == "none" {
        return Ok(None);
    }
    let (name, value) =
        text.split_once([':', '=']).ok_or("give a name and a value, such as num_xcd:8")?;
    Ok(Some((name.trim().into(), value.trim().into())))
}

impl clap::Args for Filters {
    fn augment_args(command: Command) -> Command {
        let list = |name| {
            Arg::new(name)
                .long(name)
                .value_name("N")
                .num_args(1..)
                .value_delimiter(',')
                .action(ArgAction::Append)
        };
        command.args([
            list("kernel").short('k').value_parser(parse_kernel).allow_negative_numbers(true)
                .help("Only these kernels, by their rank in table 0.1. Repeat it to choose for each --path"),
            list("dispatch").short('d').value_parser(parse_dispatch).help("Only these dispatches, by id, or '> ID' for all later ones"),
            list("gpu-id").value_parser(value_parser!(u64)).help("Only these GPUs"),
            list("specs-correction").num_args(1).value_name("NAME:VALUE,...").value_parser(parse_correction)
                .help("Correct what was recorded of the GPU, as in num_xcd:8,max_sclk:2100. Repeat it for each --path, with `none` where there is none"),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Filters {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        fn grouped<T: Clone + Send + Sync + 'static>(
            matches: &ArgMatches,
            name: &str,
        ) -> Vec<Vec<T>> {
            matches
                .get_occurrences(name)
                .into_iter()
                .flatten()
                .map(|values| values.cloned().collect())
                .collect()
        }
        Ok(Self {
            kernels: grouped(matches, "kernel"),
            dispatches: grouped(matches, "dispatch"),
            gpus: grouped(matches, "gpu-id"),
            corrections: grouped(matches, "specs-correction"),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|filters| *self = filters)
    }
}
