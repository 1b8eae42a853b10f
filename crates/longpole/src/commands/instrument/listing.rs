//! `--print-available` and its like.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use longpole_record::{Labels, Listed, Selection, list_functions};

use super::arguments::{Listing, Own};
use crate::print;

/// The program, and the libraries that it would load at its start.
pub fn files_of(program: &Path, selection: &Selection) -> Result<Vec<(PathBuf, bool)>> {
    let mut files = vec![(program.into(), true)];
    if selection.has_libraries() {
        let run = Command::new("ldd").arg(Path::new(".").join(program)).output();
        let list = run.context("cannot run ldd, which finds the program's libraries")?.stdout;
        let path =
            |line: &str| Some((line.split_once(" => ")?.1.rsplit_once(" (")?.0.into(), false));
        files.extend(String::from_utf8_lossy(&list).lines().filter_map(path));
    }
    Ok(files)
}

impl Own {
    pub fn lists_only(&self) -> bool {
        self.print_available.or(self.print_instrumented).or(self.print_overlapping).is_some()
    }

    /// `files` come with whether each is the executable.
    pub fn list(&self, files: &[(PathBuf, bool)], selection: &Selection) -> Result<()> {
        let is_chosen = |(path, is_executable): &&(PathBuf, bool)| {
            let real = fs::canonicalize(path).unwrap_or_default();
            selection
                .chooses_file([&path.to_string_lossy(), &real.to_string_lossy()], *is_executable)
        };
        let all = Labels { file: true, line: true, result: true, arguments: true };
        let labels = if selection.labels == Labels::default() && !selection.loops {
            all
        } else {
            selection.labels
        };
        let selection = &Selection { labels, ..selection.clone() };
        let everything =
            Selection { loops: selection.loops, labels: selection.labels, ..Selection::default() };
        let is_traceable: fn(&Listed) -> bool = |it| it.skipped.is_none();
        for (name, listing, selection, is_listed) in [
            ("available", self.print_available, &everything, is_traceable),
            ("instrumented", self.print_instrumented, selection, is_traceable),
            ("overlapping", self.print_overlapping, &everything, Listed::overlaps),
        ] {
            if listing.is_none() && self.print_dir.is_none() {
                continue;
            }
            let mut functions = Vec::new();
            for (path, _) in files.iter().filter(is_chosen) {
                functions.extend(list_functions(path, selection)?.into_iter().filter(is_listed));
            }
            listing.map(|listing| print::to_stdout(render(&functions, listing))).transpose()?;
            if let Some(folder) = &self.print_dir {
                let path = folder.join(format!("{name}.txt"));
                let written = fs::create_dir_all(folder)
                    .and_then(|()| fs::write(&path, render(&functions, Listing::LabelledPair)));
                written.with_context(|| {
                    format!("cannot write {}. Choose another --print-dir", path.display())
                })?;
            }
        }
        Ok(())
    }
}

fn render(functions: &[Listed], listing: Listing) -> String {
    let (mut modules, mut seen) = (BTreeMap::<&str, String>::new(), HashSet::new());
    for Listed { name, label, module, bytes, .. } in functions {
        let line = match listing {
            Listing::Modules => module.clone(),
            Listing::Functions => name.clone(),
            Listing::LabelledFunctions => label.clone(),
            Listing::Pair => format!("[{module}] --> [ {bytes} ][{name}]"),
            Listing::LabelledPair => format!("[{module}] --> [ {bytes} ][{label}]"),
        };
        if seen.insert((module, line.clone())) {
            *modules.entry(module).or_default() += &format!("    {}\n", print::printable(&line));
        }
    }
    let section = |(module, lines): (&str, String)| match listing {
        Listing::Modules => lines,
        _ => format!("\n{}:\n{lines}", print::printable(module)),
    };
    modules.into_iter().map(section).collect()
}
