//! Holds the files of a living part open, since its recorder replaces them as it joins them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{self, PartState};

/// For a whole recording. It is half of what a process may usually have open.
pub const MOST_FILES: usize = 512;
const ATTEMPTS: usize = 50;

/// The files of one commit, by table.
pub struct Snapshot(BTreeMap<String, Vec<(PathBuf, Arc<File>)>>);

impl Snapshot {
    /// With the state that it belongs to. `None` if the part has more files than there is `room` for.
    pub fn take(root: &Path, part: &str, room: &mut usize) -> Option<(Self, PartState)> {
        for _ in 0..ATTEMPTS {
            let state = files::part_state(root, part).ok()?;
            let paths = list(root, part, &state)?;
            let left = room.checked_sub(paths.values().map(Vec::len).sum())?;
            // A later commit may have been joined with these before they were listed.
            let is_whole = files::part_state(root, part).ok()? == state;
            if is_whole && let Some(held) = Self::hold(paths) {
                *room = left;
                return Some((held, state));
            }
        }
        None
    }

    fn hold(tables: BTreeMap<String, Vec<PathBuf>>) -> Option<Self> {
        let file = |path: PathBuf| File::open(&path).ok().map(|file| (path, Arc::new(file)));
        let table = |(name, paths): (String, Vec<PathBuf>)| {
            Some((name, paths.into_iter().map(file).collect::<Option<_>>()?))
        };
        tables.into_iter().map(table).collect::<Option<_>>().map(Self)
    }

    pub fn files(&self, table: &str) -> &[(PathBuf, Arc<File>)] {
        self.0.get(table).map_or(&[], Vec::as_slice)
    }
}

fn list(root: &Path, part: &str, state: &PartState) -> Option<BTreeMap<String, Vec<PathBuf>>> {
    let of_table = |table: String| {
        let paths = files::current_paths(&files::table_folder(root, &table, part), state).ok()?;
        Some((table, paths))
    };
    files::file_names(root).ok()?.into_iter().map(of_table).collect()
}
