//! rocprofv3's `%keys%` in the names of files and folders.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use longpole_trace::Process;
use regex::bytes::{Captures, Regex};
use rustix::process::{self, Pid};

const KEYS: &str = "hostname|pid|ppid|pgid|psid|psize|job|rank|size|nid|cwd|launch_date|launch_time|tag|argv|argt|args";
/// A variable's value may hold keys, and those variables again.
const DEEPEST: usize = 4;

static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let forms = [
        format!(r"%(?<key>{KEYS})%|\{{(?<braced_key>{KEYS})\}}"),
        r"[%{]arg(?<argument>[0-9]+)[%}](?<separator>[-/_]*)".into(),
        r"(?:[%$](?:env|ENV)|%q)\{(?<variable>\w+)\}(?<closing>%?)".into(),
        "%(?<letter>[hpjrs])".into(),
    ];
    Regex::new(&forms.join("|")).ok()
});

/// The keys that tell of a process come from the trace, and the others from where we run.
pub struct PathKeys {
    launched: std::time::SystemTime,
}

impl PathKeys {
    pub fn now() -> Self {
        Self { launched: std::time::SystemTime::now() }
    }

    /// Stands for a program that is about to be started.
    pub fn for_launch(command: String) -> Process {
        Process {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            pid: std::process::id(),
            parent_pid: process::getppid().map(number),
            rank: longpole_record::own_rank(),
            command,
            ..Process::default()
        }
    }

    /// The first word between percent signs that looks like a key and is none.
    pub fn unknown(path: &Path) -> Option<String> {
        let is_key = |word: &str| KEYS.split('|').any(|key| key == word) || word.starts_with("arg");
        let path = path.to_string_lossy();
        let is_word = |word: &&str| {
            word.len() > 2 && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        // Percent signs pair up only where no key has a single one.
        let parts: Vec<_> = path.split('%').collect();
        let inner = parts.iter().copied().skip(1).step_by(2).filter(|_| parts.len() % 2 == 1);
        inner
            .filter(is_word)
            .find(|word| !is_key(word) && word.as_bytes()[1] != b'_')
            .map(|word| format!("%{word}%"))
    }

    /// `ranks` is how many the trace has.
    pub fn expand(&self, path: &Path, process: &Process, ranks: Option<u32>) -> PathBuf {
        OsString::from_vec(self.expand_bytes(path.as_os_str().as_bytes(), process, ranks, 0)).into()
    }

    fn expand_bytes(
        &self,
        text: &[u8],
        process: &Process,
        ranks: Option<u32>,
        depth: usize,
    ) -> Vec<u8> {
        let has_keys = depth < DEEPEST && text.iter().any(|byte| b"%{".contains(byte));
        let Some(pattern) = has_keys.then(|| PATTERN.as_ref()).flatten() else {
            return text.into();
        };
        let value = |found: &Captures| {
            let group =
                |name| found.name(name).map(|group| String::from_utf8_lossy(group.as_bytes()));
            if let Some(variable) = group("variable") {
                let value = env::var_os(&*variable).unwrap_or_default();
                let value = value
                    .to_string_lossy()
                    .trim_start_matches(['\t', ' ', '/'])
                    .replace(['\t', ' ', '/'], "_");
                let owns_closing = found[0].starts_with(b"%e") || found[0].starts_with(b"%E");
                let closing = if owns_closing { &[][..] } else { &found["closing"] };
                [&self.expand_bytes(value.as_bytes(), process, ranks, depth + 1), closing].concat()
            } else if let Some(index) = group("argument") {
                let word = index
                    .parse()
                    .ok()
                    .and_then(|index: usize| words(&process.command).into_iter().nth(index));
                word.map(|word| [in_a_name(&word).as_bytes(), &found["separator"]].concat())
                    .unwrap_or_default()
            } else {
                let key =
                    group("key").or(group("braced_key")).or(group("letter")).unwrap_or_default();
                self.value(&key, process, ranks).into_bytes()
            }
        };
        pattern.replace_all(text, value).into_owned()
    }

    fn value(&self, key: &str, process: &Process, ranks: Option<u32>) -> String {
        const SIZES: [&str; 5] = [
            "OMPI_COMM_WORLD_SIZE",
            "MV2_COMM_WORLD_SIZE",
            "PMI_SIZE",
            "WORLD_SIZE",
            "SLURM_NTASKS",
        ];
        let words = words(&process.command);
        let tag = in_a_name(
            words.first().and_then(|program| program.rsplit('/').next()).unwrap_or("unknown"),
        );
        let joined = |from| {
            words.iter().skip(from).map(|word| in_a_name(word)).collect::<Vec<_>>().join("_")
        };
        let date = |variable, default: &str| {
            let time = jiff::Zoned::try_from(self.launched).ok();
            let format = env::var(variable).unwrap_or(default.into());
            time.and_then(|time| jiff::fmt::strtime::format(format, &time).ok())
                .unwrap_or("unknown".into())
        };
        match key {
            "hostname" | "h" if process.host.is_empty() => "unknown".into(),
            "hostname" | "h" => in_a_name(&process.host),
            "pid" | "p" => process.pid.to_string(),
            "ppid" => process.parent_pid.unwrap_or(0).to_string(),
            "pgid" => number(process::getpgrp()).to_string(),
            "psid" => process::getsid(None).map_or(0, number).to_string(),
            "psize" => siblings().to_string(),
            "job" | "j" => in_a_name(&env::var("SLURM_JOB_ID").unwrap_or("0".into())),
            "rank" | "r" => process.rank.unwrap_or(0).to_string(),
            "size" | "s" => first_number(&SIZES).max(ranks).unwrap_or(1).to_string(),
            "nid" => process.rank.unwrap_or(process.pid).to_string(),
            "cwd" => env::current_dir().unwrap_or(".".into()).display().to_string(),
            "launch_date" => date("ROCPROF_DATE_FORMAT", "%F"),
            "launch_time" => date("ROCPROF_TIME_FORMAT", "%F_%H.%M"),
            "argv" => joined(0),
            "args" => joined(1),
            // rocprofv3 puts nothing between the two.
            "argt" => tag + &joined(1),
            _ => tag,
        }
    }
}

fn number(pid: Pid) -> u32 {
    pid.as_raw_pid().cast_unsigned()
}

fn first_number(variables: &[&str]) -> Option<u32> {
    variables.iter().find_map(|variable| env::var(variable).ok()?.parse().ok())
}

fn siblings() -> usize {
    let parent = process::getppid().map_or(0, number);
    std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))
        .map_or(0, |pids| pids.split_whitespace().count())
}

/// Text from a trace must not lead out of the folder.
fn in_a_name(text: &str) -> String {
    text.replace(['/', '\0'], "_").trim_start_matches(['.', '_']).into()
}

/// Undoes [`longpole_trace::text::command_line`].
pub(super) fn words(command: &str) -> Vec<String> {
    let (mut words, mut is_quoted) = (vec![String::new()], false);
    for character in command.replace(r"'\''", "\0").chars() {
        match (character, words.last_mut()) {
            ('\'', _) => is_quoted = !is_quoted,
            (' ', _) if !is_quoted => words.push(String::new()),
            (_, Some(word)) => word.push(if character == '\0' { '\'' } else { character }),
            (_, None) => {}
        }
    }
    if command.is_empty() { Vec::new() } else { words }
}
