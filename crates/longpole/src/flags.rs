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
