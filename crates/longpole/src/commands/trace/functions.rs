//! Which host functions are traced, and at what cost.

use clap::ValueEnum;
use longpole_record::{Labels, Limits, Pattern, Selection};

use crate::flags::{nanoseconds, percentage, with_switches};

with_switches! {
    #[command(next_help_heading = "Host functions (the first four turn function tracing on)")]
    #[derive(Clone)]
    struct Functions {
        /// Every function of each executable that is run
        switch function_trace,
        ;
        /// Also the functions of libraries whose file name matches (or path, if REGEX has a slash)
        #[arg(long, value_name = "REGEX", value_parser = pattern)]
        module_include: Vec<Pattern>,
        /// Only the functions whose name matches
        #[arg(long, value_name = "REGEX", value_parser = pattern)]
        function_include: Vec<Pattern>,
        /// Not the functions whose name matches
        #[arg(long, value_name = "REGEX", value_parser = pattern)]
        function_exclude: Vec<Pattern>,
        /// Not the functions of binaries or source files whose name matches (or path, if REGEX has a slash)
        #[arg(long, value_name = "REGEX", value_parser = pattern)]
        module_exclude: Vec<Pattern>,
        /// Not the functions that are smaller than this
        #[arg(long, value_name = "BYTES")]
        min_address_range: Option<u32>,
        /// The same for functions with a loop [default: as for the others]
        #[arg(long, value_name = "BYTES")]
        min_address_range_loop: Option<u32>,
        /// Functions that call through a pointer may be of any size
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "yes",
            value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
        dynamic_callsites: Option<bool>,
        /// Also time each function's outermost loops
        #[arg(long)]
        instrument_loops: bool,
        /// Add these to the names, from the debug information
        #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true)]
        label: Vec<Label>,
        /// Mute the most-called functions as the program runs, so that tracing adds about this much to a thread
        #[arg(long, value_name = "PERCENT", value_parser = share)]
        overhead: Option<f64>,
        /// Keep only the calls that take this long, such as 10us. Also of Python
        #[arg(long, value_name = "TIME", value_parser = time)]
        min_duration: Option<i64>,
        /// Keep only so many levels of calls. Also of Python
        #[arg(long, value_name = "LEVELS", value_parser = clap::value_parser!(u16).range(1..))]
        max_depth: Option<u16>,
        // The rest are for `instrument`.
        #[arg(long, hide = true)]
        one_call_in: Option<u32>,
        #[arg(long, hide = true)]
        main_function: Option<String>,
        #[arg(long, hide = true)]
        programs_libraries: bool,
        #[arg(long, hide = true)]
        without_std: bool,
        #[arg(long, hide = true)]
        cstdlib: bool,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Label {
    File,
    Line,
    Return,
    Args,
}

fn pattern(text: &str) -> Result<Pattern, regex::Error> {
    text.parse().map(Pattern)
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = percentage(text).ok().filter(|&percent| percent > 0.0);
    percent.map(|percent| percent / 100.0).ok_or("give a percentage above 0, such as 10")
}

fn time(text: &str) -> Result<i64, &'static str> {
    nanoseconds(text)
        .or((text == "0").then_some(0))
        .ok_or("give a time with its unit, such as 500ns, 10us or 1ms")
}

impl Functions {
    pub fn selection(&self) -> Selection {
        let own = self.clone();
        let patterns = [&own.module_include, &own.function_include, &own.function_exclude];
        let (least_bytes, has) =
            (own.min_address_range.unwrap_or(0), |label| self.label.contains(&label));
        Selection {
            executables: own.function_trace.unwrap_or(patterns.iter().any(|it| !it.is_empty())),
            libraries: own.module_include,
            programs_libraries: own.programs_libraries,
            c_libraries: own.cstdlib,
            excluded_files: own.module_exclude,
            include: own.function_include,
            exclude: own.function_exclude,
            main: own.main_function,
            without_std: own.without_std,
            least_bytes,
            least_bytes_with_loop: own.min_address_range_loop.unwrap_or(least_bytes),
            pointer_callers: own.dynamic_callsites == Some(true),
            loops: own.instrument_loops,
            labels: Labels {
                file: has(Label::File),
                line: has(Label::Line),
                result: has(Label::Return),
                arguments: has(Label::Args),
            },
        }
    }

    pub fn limits(&self) -> Limits {
        let one_in = self.one_call_in.filter(|&count| count > 1);
        Limits { shortest_ns: self.min_duration.unwrap_or(0), depth: self.max_depth, one_in }
    }

    pub fn overhead(&self) -> Option<f64> {
        self.overhead
    }

    /// A flag that was given and does nothing, since no function is traced.
    pub fn idle_flag(&self, has_python: bool) -> Option<&'static str> {
        let flags = [
            (!self.module_exclude.is_empty(), "--module-exclude"),
            (
                self.min_address_range.or(self.min_address_range_loop).is_some(),
                "--min-address-range",
            ),
            (self.instrument_loops, "--instrument-loops"),
            (!self.label.is_empty(), "--label"),
            (self.overhead.is_some(), "--overhead"),
            (self.min_duration.is_some() && !has_python, "--min-duration"),
            (self.max_depth.is_some() && !has_python, "--max-depth"),
        ];
        flags.into_iter().find(|flag| flag.0 && self.selection().is_empty()).map(|flag| flag.1)
    }
}
