//! What several commands' arguments share.

/// Declares arguments whose switches take rocprofv3's optional boolean, as in `--kernel-trace=no`.
macro_rules! with_switches {
    (#[command($($command:tt)*)] $(#[$meta:meta])* struct $name:ident {
        $($(#[$switch_meta:meta])* switch $switch:ident,)*
        $(;$($rest:tt)*)?
    }) => {
        #[derive(clap::Args)]
        #[command($($command)*)]
        $(#[$meta])*
        pub struct $name {
            $(
                $(#[$switch_meta])*
                #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "yes",
                    value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
                $switch: Option<bool>,
            )*
            $($($rest)*)?
        }
    };
}

pub(crate) use with_switches;

pub fn is_switch(flag: &clap::Arg) -> bool {
    flag.is_require_equals_set()
}

/// Reads a time with its unit, such as `1.5s`, exactly.
pub fn nanoseconds(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let unit_ns: i128 = match unit.trim() {
        "ns" | "nsec" => 1,
        "us" | "µs" | "usec" => 1_000,
        "ms" | "msec" => 1_000_000,
        "s" | "sec" => 1_000_000_000,
        "min" => 60_000_000_000,
        "h" | "hour" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    (digits.checked_mul(unit_ns)? / 10i128.checked_pow(fraction.len() as u32)?).try_into().ok()
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    number.filter(|it| *it >= 0.0 && it.is_finite()).ok_or("give a percentage, such as 5")
}

/// What `--top` asks for, where 0 stands for all.
pub fn most_rows(top: usize) -> usize {
    if top == 0 { usize::MAX } else { top }
}

/// Flags that make no sense together, or a bad value. The exit status is 2.
#[derive(Debug)]
pub struct Misuse(String);

impl std::fmt::Display for Misuse {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

pub fn misuse(message: &str) -> anyhow::Error {
    Misuse(message.into()).into()
}

pub fn no_program() -> anyhow::Error {
    misuse("no program was given. Write it after --, as in: -- ./app")
}
