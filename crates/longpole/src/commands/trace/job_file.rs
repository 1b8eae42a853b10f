//! rocprofv3's job files: lines of counters, or a list of jobs in YAML or JSON.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use clap::Command;
use longpole_metrics::Place;
use longpole_metrics::yaml::{self, Node, Value};

use super::settings::{Setting, Settings};
use super::words::flag_named;
use crate::print;

/// Each is a run of the program.
const MOST_JOBS: usize = 1000;

pub struct Job {
    pub settings: Settings,
    /// A pass writes under this name and its number.
    pub subfolder: Option<&'static str>,
}

pub fn read(path: &Path, command: &mut Command) -> Result<Vec<Job>> {
    let (file, extension) = (Place::of(path), path.extension().unwrap_or_default());
    match extension.to_ascii_lowercase().to_str() {
        Some("txt") => from_lines(&yaml::read_text(path)?, &file, command),
        Some("yaml" | "yml" | "json") => from_tree(&Node::read(path)?, &file, command),
        _ => bail!("{file}: a job file's name must end in .txt, .yaml, .yml or .json"),
    }
}

fn from_lines(text: &str, file: &Place, command: &mut Command) -> Result<Vec<Job>> {
    let (mut jobs, text) = (Vec::new(), text.replace("\r\n", "\n"));
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let (line, place) = (line.split('#').next().unwrap_or_default().trim(), file.at(number));
        let (key, rest) = line.split_once(':').unwrap_or((line, ""));
        let key = key.trim().to_lowercase();
        // The first rocprof's other keys, which rocprofv3 passes over.
        let instead = match key.as_str() {
            "pmc" => {
                let values: Vec<_> = rest.split_whitespace().map(OsString::from).collect();
                ensure!(!values.is_empty(), "{place}: no counter follows pmc. Name one");
                let (mut settings, origin) = (Settings::default(), format!("{place}: pmc"));
                settings.insert(command, "pmc", Setting { values, origin })?;
                jobs.push(Job { settings, subfolder: Some("pmc") });
                refuse_too_many(jobs.len(), file)?;
                continue;
            }
            _ if line.is_empty() => continue,
            "range" => "Use --kernel-iteration-range",
            "kernel" => "Use --kernel-include-regex",
            "gpu" => "Write COUNTER:device=N",
            _ => "A pass is a line such as 'pmc: SQ_WAVES'",
        };
        print::warn(&format!("{place}: '{line}' has no effect, as in rocprofv3. {instead}"));
    }
    ensure!(!jobs.is_empty(), "{file}: it has no pass. Add a line such as 'pmc: SQ_WAVES'");
    Ok(jobs)
}

fn refuse_too_many(jobs: usize, file: &Place) -> Result<()> {
    ensure!(jobs <= MOST_JOBS, "{file}: it has more than {MOST_JOBS} passes. Split it");
    Ok(())
}

fn refuse_repeated_keys(map: &Node, file: &Place) -> Result<()> {
    let mut keys = HashSet::new();
    for (key, node) in map.entries() {
        let is_new = keys.insert(key);
        ensure!(is_new, "{}: {key} is given a second time. Join the two", file.at(node.key_line));
    }
    Ok(())
}

fn from_tree(root: &Node, file: &Place, command: &mut Command) -> Result<Vec<Job>> {
    refuse_repeated_keys(root, file)?;
    let jobs = root.get("jobs").map(Node::items).unwrap_or_default();
    ensure!(!jobs.is_empty(), "{file}: it has no jobs. Put a list of them under the key 'jobs'");
    refuse_too_many(jobs.len(), file)?;
    for (key, node) in root.entries().iter().filter(|(key, _)| key != "jobs") {
        let place = file.at(node.key_line);
        // A map may hold what the jobs refer to by an anchor.
        ensure!(
            matches!(node.value, Value::Map(_)),
            "{place}: {key} is outside the jobs. Move it into one of them"
        );
        print::warn(&format!("{place}: {key} is no job, and counts only where a job refers to it"));
    }
    jobs.iter().map(|job| from_map(job, file, command)).collect()
}

fn from_map(job: &Node, file: &Place, command: &mut Command) -> Result<Job> {
    ensure!(
        matches!(job.value, Value::Map(_)),
        "{}: this job has no keys. Write them as in 'kernel_trace: true'",
        file.at(job.line)
    );
    refuse_repeated_keys(job, file)?;
    let mut settings = Settings::default();
    for (key, node) in job.entries() {
        let origin = format!("{}: {key}", file.at(node.key_line));
        let name = match key.as_str() {
            // As rocprofv3's schema has them.
            "hsa_finalize_trace" => "hsa-finalizer-trace".into(),
            "list_metrics" => "list-avail".into(),
            key => key.replace('_', "-"),
        };
        ensure!(
            !["input", "help", "version", "resolved", "as-rocprofv3"].contains(&name.as_str()),
            "{origin} has no place in a job. Remove it"
        );
        let values = match &node.value {
            Value::Nothing => Some(Vec::new()),
            Value::List(items) => items.iter().map(as_word).collect(),
            _ => as_word(node).map(|word| vec![word]),
        };
        let is_known = flag_named(command, &name).is_some();
        ensure!(values.is_some() || !is_known, "{origin} takes a value or a list, and not keys");
        let values = values.into_iter().flatten().filter(|word| !word.is_empty());
        let values = values.map(OsString::from).collect();
        settings.insert(command, &name, Setting { values, origin })?;
    }
    Ok(Job { settings, subfolder: Some("pass") })
}

/// A list within a list, such as a group of counters, makes one word.
fn as_word(node: &Node) -> Option<String> {
    match &node.value {
        Value::Text(text) => Some(text.clone()),
        Value::Nothing => Some(String::new()),
        Value::List(items) => {
            Some(items.iter().map(as_word).collect::<Option<Vec<_>>>()?.join(" "))
        }
        Value::Map(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_syntax_gives_the_same_passes(
            passes in prop::collection::vec(prop::collection::vec("[A-Z]{2}_[A-Za-z0-9]{1,6}", 1..4), 1..4),
            ending in "\n|\r\n| # pmc: NO\n\n",
        ) {
            let each = |form: &dyn Fn(&Vec<String>) -> String| passes.iter().map(form).collect::<Vec<_>>();
            let files = [
                ("a.txt", each(&|pass| format!("pmc: {}{ending}", pass.join("\t "))).concat()),
                ("a.yml", format!("jobs:\n{}", each(&|pass| format!("- pmc: {pass:?}{ending}")).concat())),
                ("a.json", format!("{{\"jobs\":[{}]}}", each(&|pass| format!("\n\t{{\"pmc\":{pass:?}}}")).join(","))),
            ];
            print::silence_warnings();
            let (folder, mut command) = (tempfile::tempdir().unwrap(), super::super::command());
            for (name, text) in files {
                let path = folder.path().join(name);
                std::fs::write(&path, &text).unwrap();
                let jobs = read(&path, &mut command).unwrap();
                let counters = jobs.iter().map(|job| job.settings.get("pmc").unwrap().values.clone());
                prop_assert!(counters.eq(passes.iter().map(|pass| pass.iter().map(OsString::from).collect::<Vec<_>>())));
                // Cut short anywhere, it is still no cause for a panic.
                std::fs::write(&path, &text[..text.len() * passes.len() / 4]).unwrap();
                let _ = read(&path, &mut command);
            }
        }
    }
}
