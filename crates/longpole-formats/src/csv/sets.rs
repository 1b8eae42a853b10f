//! What the names of files say: which belong together, and whose they are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::columns::{Contents, Header};
use crate::input::Input;
use crate::rocprofv3;

/// Beside `KIND_trace` for each of our domains, and `LIBRARY_api_trace` for any library.
const OTHER_ENDINGS: [&str; 9] = [
    "agent_info",
    "counter_collection",
    "pc_sampling_host_trap",
    "pc_sampling_stochastic",
    "regions_trace",
    "kfd_trace",
    "ompt_trace",
    "hip_graph_trace",
    "hip_event_trace",
];

/// What people call folders, with or without a number.
const NOT_HOSTS: &str = "run dev device task step iter test out output result trace prof profile rocprof rocprofv csv log data tmp";
/// Words that make a folder one process's or one pass's, wherever they stand in its name.
const PARTS_OF_A_RUN: [&str; 6] = ["rank", "pid", "proc", "process", "pass", "pmc"];

/// Groups files by the process that wrote them. A group with no file of records is left out.
pub fn sets(inputs: Vec<Input>) -> Vec<Vec<Input>> {
    let (mut sets, mut places) = (Vec::<Vec<Input>>::new(), BTreeMap::new());
    for input in inputs {
        let name = input.name();
        let key = (folder_of(&input.path), prefix(&name).map(String::from).ok_or(name.clone()));
        let place = *places.entry(key).or_insert(sets.len());
        sets.resize_with(sets.len().max(place + 1), Vec::new);
        // A file and its gzipped copy have the same name.
        if sets[place].iter().all(|other| other.name() != name) {
            sets[place].push(input);
        }
    }
    let has_records = |input: &Input| {
        Header::find(&input.head).is_some_and(|header| header.contents != Contents::Agents)
    };
    sets.retain(|set| set.iter().any(has_records));
    sets
}

fn folder_of(file: &Path) -> PathBuf {
    let folder = Path::new(".").join(file.parent().unwrap_or(file));
    folder.canonicalize().unwrap_or(folder)
}

/// `None` for a name that is not the profiler's.
fn prefix(name: &str) -> Option<&str> {
    let lower = name.to_ascii_lowercase();
    let stem = [".csv", ".tsv", ".txt"].iter().find_map(|end| lower.strip_suffix(end))?;
    let of_domains =
        rocprofv3::span_domains().map(|domain| rocprofv3::file_kind(domain) + "_trace");
    let mut endings = of_domains.chain(OTHER_ENDINGS.map(String::from));
    let before = endings
        .find_map(|ending| {
            stem.strip_suffix(&ending).filter(|before| before.is_empty() || before.ends_with('_'))
        })
        .or_else(|| Some(stem.strip_suffix("_api_trace")?.trim_end_matches(|c| c != '_')))?;
    Some(&name[..before.len().saturating_sub(1)])
}

/// What stands before the profiler's part of a file's name.
pub fn prefix_of(file: &Path) -> Option<String> {
    let name = file.file_name()?.to_string_lossy();
    prefix(name.strip_suffix(".gz").unwrap_or(&name)).map(String::from)
}

/// The default prefix is `%hostname%/%pid%`.
pub fn pid_in_name(input: &Input) -> Option<u32> {
    prefix(&input.name())?.parse().ok()
}

/// A wrong host would split one GPU in two, so a folder that reads as something else names none.
pub fn host_in_path(input: &Input) -> Option<&str> {
    const LONGEST_PID: usize = 7;
    let folder = input.path.parent()?.file_name()?.to_str()?;
    let lower = folder.to_ascii_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_ascii_alphabetic()).filter(|it| !it.is_empty()).collect();
    let is_common = |word: &&str| {
        NOT_HOSTS.split(' ').any(|known| *word == known || word.strip_suffix('s') == Some(known))
    };
    let is_host = input.depth > 1
        && folder.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        && (folder.len() > LONGEST_PID || !words.is_empty())
        && !words.first().is_some_and(is_common)
        && !words.iter().any(|word| PARTS_OF_A_RUN.contains(word));
    is_host.then_some(folder)
}
