//! Hardware counters and PC sampling.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use longpole_record::KernelFilter;
use longpole_spool::gpu_options::{GpuOptions, Iterations, PcSampling, SamplingUnit};
use regex::Regex;

use crate::flags::{misuse, with_switches};

const BETA_VARIABLE: &str = "ROCPROFILER_PC_SAMPLING_BETA_ENABLED";

with_switches! {
    #[command(next_help_heading = "GPU counters and PC sampling (these add to the domains)")]
    struct Counters {
        /// Allow PC sampling, which AMD calls a beta feature
        switch pc_sampling_beta_enabled,
        /// List the counters and the ways of PC sampling of each AMD GPU
        #[arg(short = 'L')]
        switch list_avail,
        /// The groups take turns within the launches of each kernel and geometry
        switch pmc_groups_per_kernel,
        ;
        /// How the GPU's program counter is sampled. Give the unit and the interval too
        #[arg(long, value_name = "METHOD", ignore_case = true)]
        pc_sampling_method: Option<Method>,
        /// What the interval counts; time is in microseconds
        #[arg(long, value_name = "UNIT", ignore_case = true)]
        pc_sampling_unit: Option<Unit>,
        /// The distance between samples
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        pc_sampling_interval: Option<u64>,
        /// Collect these counters for each kernel. Each further --pmc runs the program again
        #[arg(long, value_name = "COUNTER", num_args = 0.., value_parser = counter_names)]
        pmc: Vec<std::vec::Vec<String>>,
        /// Groups of counters, each in one word, that take turns within one run
        #[arg(long, value_name = "GROUP", num_args = 1.., value_parser = counter_names)]
        pmc_groups: Vec<std::vec::Vec<String>>,
        /// How many launches a group's turn lasts [default: 1]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        pmc_group_interval: Option<u32>,
        /// More counters' definitions, in rocprofiler-sdk's YAML
        #[arg(short = 'E', long, value_name = "FILE")]
        extra_counters: Option<PathBuf>,
        #[arg(long, hide = true)]
        extra_counters_contents: Option<String>,
        /// Counters only for kernels whose name matches
        #[arg(long, value_name = "REGEX")]
        kernel_include_regex: Option<Regex>,
        /// No counters for kernels whose name matches
        #[arg(long, value_name = "REGEX")]
        kernel_exclude_regex: Option<Regex>,
        /// Counters only for these launches of each kernel, from 1: numbers, and ranges such as 3-5
        #[arg(long, value_name = "RANGE", num_args = 1.., value_parser = iterations)]
        kernel_iteration_range: Vec<std::vec::Vec<Iterations>>,
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    #[value(name = "host_trap")]
    HostTrap,
    Stochastic,
}

#[derive(Clone, Copy, ValueEnum)]
enum Unit {
    Instructions,
    Cycles,
    Time,
}

fn counter_names(text: &str) -> Result<Vec<String>, String> {
    let is_name =
        |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_[]:=.".contains(c));
    text.split(|c: char| c.is_whitespace() || ",;".contains(c))
        .filter(|name| !name.is_empty())
        .map(|name| match is_name(name) {
            true => Ok(name.into()),
            false => Err(format!("'{name}' is no counter's name. --list-avail lists them")),
        })
        .collect()
}

fn iterations(text: &str) -> Result<Vec<Iterations>, String> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        match (first.parse(), last.parse()) {
            (Ok(first), Ok(last @ 1..)) if first <= last => Ok(Iterations { first, last }),
            _ => Err(format!("'{word}' is no launch. They count from 1, as in 1 3-5 or [1,3-5]")),
        }
    };
    text.split(['[', ']', ',', ' ']).filter(|word| !word.is_empty()).map(range).collect()
}

fn without_repeats(names: &[String]) -> Vec<String> {
    let is_first = |(at, name): &(usize, &String)| !names[..*at].contains(name);
    names.iter().enumerate().filter(is_first).map(|(_, name)| name.clone()).collect()
}

impl Counters {
    pub fn lists(&self) -> bool {
        self.list_avail == Some(true)
    }

    pub fn collects(&self) -> bool {
        self.pmc.iter().chain(&self.pmc_groups).any(|group| !group.is_empty())
    }

    pub fn samples(&self) -> bool {
        self.pc_sampling_method.is_some()
    }

    pub fn kernel_filter(&self) -> KernelFilter {
        let given = |regex: &Option<Regex>| regex.clone().filter(|it| !it.as_str().is_empty());
        KernelFilter {
            include: given(&self.kernel_include_regex),
            exclude: given(&self.kernel_exclude_regex),
        }
    }

    pub fn options(&self) -> Result<GpuOptions> {
        let single = self.pmc.concat();
        if !single.is_empty() && !self.pmc_groups.is_empty() {
            return Err(misuse("pmc and pmc_groups exclude each other. Give only one"));
        }
        let groups = self.pmc_groups.iter().chain([&single]).filter(|group| !group.is_empty());
        let counter_groups: Vec<_> = groups.map(|group| without_repeats(group)).collect();
        let extra_counters = match (&self.extra_counters_contents, &self.extra_counters) {
            (None, Some(path)) => {
                // The SDK would abort the program on a fault of syntax.
                longpole_metrics::yaml::Node::read(path)?;
                longpole_metrics::yaml::read_text(path)?
            }
            (contents, _) => contents.clone().unwrap_or_default(),
        };
        Ok(GpuOptions {
            group_interval: self.pmc_group_interval.unwrap_or((!counter_groups.is_empty()).into()),
            turns_per_kernel: self.pmc_groups_per_kernel == Some(true),
            counter_groups,
            extra_counters,
            iterations: self.kernel_iteration_range.concat(),
            pc_sampling: self.pc_sampling()?,
            ..GpuOptions::default()
        })
    }

    fn pc_sampling(&self) -> Result<Option<PcSampling>> {
        let (method, unit, interval) = match (
            self.pc_sampling_method,
            self.pc_sampling_unit,
            self.pc_sampling_interval,
        ) {
            (None, None, None) => return Ok(None),
            (Some(method), Some(unit), Some(interval)) => (method, unit, interval),
            _ => {
                return Err(misuse(
                    "PC sampling needs all three of --pc-sampling-method, --pc-sampling-unit and --pc-sampling-interval",
                ));
            }
        };
        if self.pc_sampling_beta_enabled != Some(true) && env::var_os(BETA_VARIABLE).is_none() {
            return Err(misuse(&format!(
                "PC sampling is a beta feature of the GPU's driver. Allow it with --pc-sampling-beta-enabled, or set {BETA_VARIABLE}=ON"
            )));
        }
        let unit = match unit {
            Unit::Instructions => SamplingUnit::Instructions,
            Unit::Cycles => SamplingUnit::Cycles,
            Unit::Time => SamplingUnit::Microseconds,
        };
        Ok(Some(PcSampling { is_stochastic: method == Method::Stochastic, unit, interval }))
    }
}
