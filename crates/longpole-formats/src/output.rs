//! The files of one export. They are written aside, so that an earlier export is replaced only by
//! a whole one.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Error;

pub struct Output {
    folder: PathBuf,
    prefix: OsString,
    /// The prefix is the whole name of the one file.
    pub omits_suffix: bool,
    staging: TempDir,
}

impl Output {
    /// Every file's path will start with `prefix`.
    pub fn new(prefix: &Path) -> io::Result<Self> {
        let folder = prefix.parent().unwrap_or(Path::new("")).to_path_buf();
        let here = Path::new(".").join(&folder);
        fs::create_dir_all(&here)?;
        let staging = tempfile::Builder::new().prefix(".longpole-partial-").tempdir_in(here)?;
        Ok(Self {
            folder,
            prefix: prefix.file_name().unwrap_or("trace".as_ref()).into(),
            omits_suffix: false,
            staging,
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

fn holds_only_otf2_files(folder: &Path) -> io::Result<bool> {
    let is_otf2 = |path: PathBuf| path.extension().is_some_and(|end| end == "evt" || end == "def");
    Ok(fs::read_dir(folder)?.all(|entry| entry.is_ok_and(|entry| is_otf2(entry.path()))))
}
