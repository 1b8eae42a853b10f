//! The flags of `export` that `trace` has too.

use anyhow::Result;
use clap::ValueEnum;
use longpole_analysis::kernel_names;
use longpole_formats::{AgentNumbering, Style};
use longpole_trace::Trace;
use regex::Regex;
use serde_json::{Value, json};

use super::summary_tables;
use crate::flags::with_switches;
use crate::print;

with_switches! {
    #[command(next_help_heading = "Statistics and names, as in rocprofv3")]
    struct ExportFlags {
        /// Write DIR/NAME_DOMAIN_stats.csv for each domain, and fill JSON's summary
        switch stats,
        /// Print one table over all domains
        #[arg(short = 'S')]
        switch summary,
        /// Print a table for each domain
        #[arg(short = 'D')]
        switch summary_per_domain,
        /// Name kernels by their symbols
        #[arg(short = 'M')]
        switch mangled_kernels,
        /// Cut kernels' names down to the bare function name
        #[arg(short = 'T')]
        switch truncate_kernels,
        /// Name each kernel after the pushed range in which it was launched
        switch kernel_rename,
        /// In Perfetto, give kernels a track for each queue, not for each stream
        switch group_by_queue,
        ;
        /// Print a table for each REGEX, over the domains whose whole name it matches
        #[arg(long, value_name = "REGEX", num_args = 1.., value_parser = whole_match)]
        pub(super) summary_groups: Vec<(String, Regex)>,
        /// The unit of times in those tables
        #[arg(short = 'u', long, value_name = "UNIT", default_value = "nsec", ignore_case = true)]
        pub(super) summary_units: summary_tables::Unit,
        /// Where those tables go: stdout, stderr, or X for DIR/NAME_X.txt
        #[arg(long, value_name = "X", value_parser = plain_name)]
        pub(super) summary_output_file: Option<String>,
        /// Call agents by their node, their logical node, or as in GPU 0
        #[arg(short = 'A', long, value_name = "INDEX", default_value = "relative")]
        agent_index: AgentIndex,
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum AgentIndex {
    Absolute,
    Relative,
    TypeRelative,
}

fn name_of(value: impl ValueEnum) -> Value {
    value.to_possible_value().map(|value| value.get_name().to_owned()).into()
}

fn whole_match(pattern: &str) -> Result<(String, Regex), regex::Error> {
    Regex::new(pattern)?;
    Ok((pattern.into(), Regex::new(&format!("^(?:{pattern})$"))?))
}

fn plain_name(name: &str) -> Result<String, &'static str> {
    if name.contains('/') {
        Err("it is part of a file's name; choose the folder with -d")
    } else if ["stdout", "stderr"].contains(&name.to_lowercase().as_str()) {
        Ok(name.to_lowercase())
    } else {
        Ok(name.into())
    }
}

impl ExportFlags {
    pub fn wants_files_of_statistics(&self) -> bool {
        self.stats == Some(true)
    }

    pub fn wants_table_of_all(&self) -> bool {
        self.summary == Some(true)
    }

    pub fn wants_table_of_each(&self) -> bool {
        self.summary_per_domain == Some(true)
    }

    pub fn wants_tables(&self) -> bool {
        [self.summary, self.summary_per_domain].contains(&Some(true))
            || !self.summary_groups.is_empty()
    }

    pub fn wants_statistics(&self) -> bool {
        self.stats == Some(true) || self.wants_tables()
    }

    pub fn renames_kernels(&self) -> bool {
        self.kernel_rename == Some(true)
    }

    pub fn rename_kernels_unless_told(&mut self) {
        self.kernel_rename.get_or_insert(true);
    }

    pub fn style(&self) -> Style {
        let agents = match self.agent_index {
            AgentIndex::Absolute => AgentNumbering::Node,
            AgentIndex::Relative => AgentNumbering::LogicalNode,
            AgentIndex::TypeRelative => AgentNumbering::OfKind,
        };
        Style { agents, groups_by_queue: self.group_by_queue == Some(true) }
    }

    /// For `--output-config`.
    pub fn config(&self) -> [(&'static str, Value); 11] {
        let groups = self.summary_groups.iter().map(|(pattern, _)| pattern.as_str());
        [
            ("stats", self.wants_files_of_statistics().into()),
            ("summary", self.wants_table_of_all().into()),
            ("summary_per_domain", self.wants_table_of_each().into()),
            ("summary_groups", groups.collect()),
            ("summary_unit", name_of(self.summary_units)),
            ("summary_file", self.summary_output_file.as_deref().unwrap_or("stderr").into()),
            ("demangle", json!(self.mangled_kernels != Some(true))),
            ("truncate", json!(self.truncate_kernels == Some(true))),
            ("kernel_rename", self.renames_kernels().into()),
            ("group_by_queue", self.style().groups_by_queue.into()),
            ("agent_index", name_of(self.agent_index)),
        ]
    }

    pub fn name_kernels(&self, trace: &mut Trace) -> Result<()> {
        if self.truncate_kernels == Some(true) {
            kernel_names::truncate(trace);
        } else if self.mangled_kernels == Some(true) && kernel_names::mangle(trace) > 0 {
            print::warn(
                "--mangled-kernels: the input holds no symbols for some kernels, which keep their demangled names",
            );
        }
        if self.renames_kernels()
            && let unlaunched @ 1.. = kernel_names::rename(trace)?
        {
            print::warn(&format!(
                "--kernel-rename: kernels whose launch is not in the trace keep their names: {unlaunched}. Record API calls and markers too"
            ));
        }
        Ok(())
    }
}
