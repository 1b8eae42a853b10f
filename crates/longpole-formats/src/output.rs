//! The files of one export. They are written aside, so that an earlier export is replaced only by
//! a whole one.

use std::ffi::OsString;
use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::Error;

const STAGING: &str = ".longpole-partial-";
const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct Output {
    folder: PathBuf,
    prefix: OsString,
    /// The prefix is the whole name of the one file.
    pub omits_suffix: bool,
    staging: TempDir,
    /// Tells other exports that this one lives.
    _lock: File,
}

impl Output {
    /// Every file's path will start with `prefix`.
    pub fn new(prefix: &Path) -> io::Result<Self> {
        let folder = prefix.parent().unwrap_or(Path::new("")).to_path_buf();
        let here = Path::new(".").join(&folder);
        fs::create_dir_all(&here)?;
        let boot = longpole_trace::HostClock::own_boot_id().unwrap_or_default();
        let of_this_host = format!("{STAGING}{}-", boot.get(..8).unwrap_or("unknown"));
        remove_leftovers(&here, &of_this_host);
        let staging = tempfile::Builder::new().prefix(&of_this_host).tempdir_in(here)?;
        let _lock = File::open(staging.path())?;
        // Where there are no locks, nothing is removed either.
        let _ = _lock.try_lock();
        Ok(Self {
            folder,
            prefix: prefix.file_name().unwrap_or("trace".as_ref()).into(),
            omits_suffix: false,
            staging,
            _lock,
        })
    }

    /// Where to write the file or folder whose name ends in `suffix`, such as `_results.db`.
    pub fn path(&self, suffix: &str) -> PathBuf {
        let mut name = self.prefix.clone();
        name.push(if self.omits_suffix { "" } else { suffix });
        self.staging.path().join(name)
    }

    pub fn create(&self, suffix: &str) -> io::Result<File> {
        File::create(self.path(suffix))
    }

    /// A nameless file on the same disk, for what a writer must put off.
    pub(crate) fn scratch(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.staging.path())
    }

    /// Moves the files into place and returns their paths. It moves none if one would replace any
    /// of `inputs`, or a folder that is not an OTF2 archive's.
    pub fn finish(self, inputs: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
        let entries = fs::read_dir(self.staging.path())?;
        let mut names =
            entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        let inputs: Vec<_> = inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
        let paths: Vec<_> = names.iter().map(|name| self.folder.join(name)).collect();
        for path in &paths {
            let obstacle = if path.canonicalize().is_ok_and(|path| inputs.contains(&path)) {
                "is one of the inputs"
            } else if path.is_dir() && !holds_only_otf2_files(path)? {
                "is a folder of other files"
            } else {
                continue;
            };
            return Err(Error::InTheWay { path: path.clone(), obstacle });
        }
        for (name, path) in names.iter().zip(&paths) {
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            }
            fs::rename(self.staging.path().join(name), path)?;
        }
        Ok(paths)
    }
}

/// Of exports that were killed. Another host's locks may not show here, and a folder is locked only just before its first file.
fn remove_leftovers(folder: &Path, of_this_host: &str) {
    let remove_if_dead = |entry: DirEntry| {
        let (name, path) = (entry.file_name(), entry.path());
        let is_named = |start: &str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if !is_named(STAGING) || !entry.file_type().ok()?.is_dir() {
            return None;
        }
        let is_old = entry.metadata().ok()?.modified().ok()?.elapsed().is_ok_and(|age| age > DAY);
        if is_old || is_named(of_this_host) && fs::read_dir(&path).ok()?.next().is_some() {
            File::open(&path).ok()?.try_lock().ok()?;
            fs::remove_dir_all(path).ok()?;
        }
        Some(())
    };
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|entry| _ = remove_if_dead(entry));
}

fn holds_only_otf2_files(folder: &Path) -> io::Result<bool> {
    let is_otf2 = |path: PathBuf| path.extension().is_some_and(|end| end == "evt" || end == "def");
    Ok(fs::read_dir(folder)?.all(|entry| entry.is_ok_and(|entry| is_otf2(entry.path()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_killed_export_left_is_removed_and_a_living_ones_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let begin = |name| {
            let output = Output::new(&folder.path().join(name)).unwrap();
            output.create(".csv").unwrap();
            output
        };
        let (living, Output { staging, _lock, .. }) = (begin("living"), begin("killed"));
        let (left, elsewhere) =
            (staging.keep(), folder.path().join(".longpole-partial-otherhost-1"));
        fs::create_dir_all(elsewhere.join("inner")).unwrap();
        drop(_lock);
        begin("next");
        assert!(!left.exists() && elsewhere.exists() && living.path(".csv").exists());
    }
}
