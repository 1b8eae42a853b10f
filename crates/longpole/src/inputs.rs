//! Turns the INPUT arguments into one trace.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use longpole_trace::{Trace, store};

use crate::print;

pub fn open(inputs: &[PathBuf]) -> Result<Trace> {
    let mut recordings = Vec::new();
    for input in inputs {
        let before = recordings.len();
        find_recordings(input, 0, &mut recordings);
        // Opening it will say what is wrong with it.
        if recordings.len() == before {
            recordings.push(input.clone());
        }
    }
    let mut seen = HashSet::new();
    recordings.retain(|recording| {
        seen.insert(recording.canonicalize().unwrap_or_else(|_| recording.clone()))
    });
    for recording in recordings.iter().filter(|recording| store::is_recording(recording)) {
        if let Err(error) = longpole_record::recover_recording(recording) {
            // An error in the recording itself comes up again below.
            if store::part_states(recording).is_ok() {
                print::warn(&format!(
                    "the end of {} could not be recovered from its spool: {error}",
                    recording.display()
                ));
            }
        }
    }
    Ok(Trace::open(&recordings)?)
}

fn find_recordings(path: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    const DEEPEST: usize = 3;
    if store::is_recording(path) {
        return found.push(path.into());
    }
    let entries =
        (depth < DEEPEST).then(|| path.read_dir().ok()).flatten().into_iter().flatten().flatten();
    let mut folders: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.sort();
    folders.iter().for_each(|folder| find_recordings(folder, depth + 1, found));
}
