//! The `HOSTTRACE_*` settings, from the environment and from files.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::commands::trace::words::boolean;

const PREFIX: &str = "HOSTTRACE_";
const HEEDED: [&str; 14] = [
    "CONFIG_FILE",
    "USE_PERFETTO",
    "USE_TIMEMORY",
    "USE_PID",
    "USE_MPI",
    "OUTPUT_FILE",
    "OUTPUT_PATH",
    "TIME_OUTPUT",
    "SAMPLE_RATE",
    "CRITICAL_TRACE",
    "FLAT_PROFILE",
    "ROCTRACER_HSA_API",
    "REGEX_INCLUDE",
    "REGEX_EXCLUDE",
];
/// timemory's, which hosttrace's users know under either prefix.
const OF_TIMEMORY: [&str; 3] = ["OUTPUT_PATH", "TIME_OUTPUT", "FLAT_PROFILE"];

struct Setting {
    value: String,
    /// For messages.
    origin: String,
}

/// By their names without the prefix.
#[derive(Default)]
pub struct Settings(BTreeMap<String, Setting>);

impl Settings {
    /// hosttrace reads `~/hosttrace.cfg` unless it is given other files.
    pub fn read(as_hosttrace: bool) -> Result<Self> {
        let mut settings = Self::default();
        let usual = env::home_dir()
            .map(|home| home.join("hosttrace.cfg"))
            .filter(|path| as_hosttrace && path.exists());
        let given = env::var(format!("{PREFIX}CONFIG_FILE")).ok();
        let given = given.map(|list| {
            list.split([';', ':']).filter(|it| !it.is_empty()).map(PathBuf::from).collect()
        });
        for path in given.unwrap_or(Vec::from_iter(usual)) {
            let bytes = std::fs::read(&path).with_context(|| {
                format!("cannot read the settings in {}. Check {PREFIX}CONFIG_FILE", path.display())
            })?;
            let text = String::from_utf8_lossy(&bytes);
            for (line, number) in
                text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..)
            {
                let place = format!("{}:{number}", path.display());
                match line.split_once(['=', ' ', '\t']) {
                    _ if line.is_empty() || line.starts_with('#') => {}
                    Some((name, rest)) => {
                        let value = rest
                            .split(" #")
                            .next()
                            .unwrap_or_default()
                            .trim_start_matches(['=', ' ', '\t']);
                        settings.add(
                            name,
                            value.trim().trim_matches('"'),
                            format!("{name} in {place}"),
                        );
                    }
                    None => bail!("{place} has no value. Write it as NAME = VALUE"),
                }
            }
        }
        // hosttrace's own name for a setting comes last, and so holds.
        let mut variables = Vec::from_iter(env::vars_os());
        variables.sort_by_key(|(name, _)| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        for (name, value) in variables {
            let name = name.to_string_lossy();
            settings.add(&name, &value.to_string_lossy(), name.to_string());
        }
        Ok(settings)
    }

    fn add(&mut self, name: &str, value: &str, origin: String) {
        let of_timemory =
            || name.strip_prefix("TIMEMORY_").filter(|name| OF_TIMEMORY.contains(name));
        if let Some(name) =
            name.strip_prefix(PREFIX).or_else(of_timemory).filter(|_| !value.is_empty())
        {
            self.0.insert(name.into(), Setting { value: value.into(), origin });
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|setting| &*setting.value)
    }

    pub fn parsed<T>(
        &self,
        name: &str,
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let read = |Setting { value, origin }: &Setting| {
            parse(value).with_context(|| format!("{origin} takes {what}, and not '{value}'"))
        };
        self.0.get(name).map(read).transpose()
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        self.parsed(name, "ON or OFF", |value| boolean(value.as_ref()))
    }

    /// A line for each that has no effect.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(name, Setting { value, origin })| {
            let why = match &**name {
                name if HEEDED.contains(&name) => return None,
                "COMPONENTS" if value == "wall_clock" => return None,
                "BACKEND" if value == "inprocess" => return None,
                "COMPONENTS" => "only wall time is measured",
                name if name.starts_with("BACKEND") => {
                    "Perfetto's system backend is not supported, so a file is written"
                }
                name if name.contains("_SIZE") => "events go to disk as they come",
                name if name.starts_with("CRITICAL_TRACE_") => "there is one critical path",
                name if name.starts_with("ROCTRACER_") => "every kernel and copy is recorded",
                _ => "it is not a setting that longpole knows",
            };
            Some(format!("{origin} has no effect: {why}"))
        })
    }
}
