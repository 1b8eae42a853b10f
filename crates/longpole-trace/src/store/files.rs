//! The folders and file names of a recording.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::OneOfRanks;
use crate::{Error, Health, HostClock};

const FORMAT_VERSION: u64 = 1;
const FORMAT_NAME: &str = "longpole-recording";
const MANIFEST: &str = "manifest.json";
const PARTS: &str = "parts";
const REPLACED: &str = ".replaced";
pub const LAUNCH_PREFIX: &str = ".launch-";

/// The series of a table that is not split by process.
pub const ONLY_SERIES: &str = "all";
/// The series of spans that had not ended at a commit. Only the latest commit's file counts.
pub const OPEN_SERIES: &str = "open";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: String,
    version: u64,
    written_by: String,
}

/// The contents of `parts/PART.json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartState {
    pub host: String,
    /// Files of later commits are not whole yet, and do not count.
    pub commit: u64,
    pub sealed: bool,
    /// Until sealing has ended, where on its host the events that are not in it yet can be found.
    pub spool: Option<PathBuf>,
    /// How many spans its files should hold, those that are still open aside.
    pub spans: u64,
    pub health: Health,
    /// Warnings that something was never found, which this part did find. They do not hold for
    /// the recording, whichever other part gives them.
    #[serde(default)]
    pub refuted: Vec<String>,
    #[serde(default)]
    pub clock: Option<HostClock>,
    /// By `longpole instrument`.
    #[serde(default)]
    pub instrumented: bool,
    #[serde(default)]
    pub ranks: Option<OneOfRanks>,
}

/// A recording that has just been made. One that it replaces is kept until [`Self::keep`].
pub struct Created {
    root: PathBuf,
}

/// Makes an empty recording. `replace` replaces a recording that is there, and never anything else.
pub fn create(root: &Path, replace: bool) -> Result<Created, Error> {
    if needs_replacing(root, replace)? {
        set_aside(root, None).map_err(Error::io("replace", root))?;
    }
    begin(root)
}

/// Fails if something is there that may not be replaced.
pub fn needs_replacing(root: &Path, replace: bool) -> Result<bool, Error> {
    let is_vacant = match fs::read_dir(root) {
        Ok(mut entries) => entries.next().is_none(),
        Err(_) => root.symlink_metadata().is_err(),
    };
    match (is_vacant, replace) {
        (true, _) => Ok(false),
        (false, false) => Err(Error::Exists { path: root.into() }),
        (false, true) if is_recording(root) => Ok(true),
        (false, true) => Err(Error::InTheWay { path: root.into() }),
    }
}

pub fn begin(root: &Path) -> Result<Created, Error> {
    fs::create_dir_all(root).map_err(Error::io("create", root))?;
    let created = Created::at(root);
    let written_by = concat!("longpole ", env!("CARGO_PKG_VERSION")).into();
    let manifest = Manifest { format: FORMAT_NAME.into(), version: FORMAT_VERSION, written_by };
    // Of two launches that race for one name, only one gets past this.
    let written = match fs::create_dir(root.join(PARTS)) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(Error::Exists { path: root.into() });
        }
        Err(cause) => Err(Error::io("create", root)(cause)),
        Ok(()) => write_json(&root.join(MANIFEST), &manifest),
    };
    written.inspect_err(|_| created.undo())?;
    Ok(created)
}

impl Created {
    pub(super) fn at(root: &Path) -> Self {
        Self { root: root.into() }
    }

    /// Removes the recording that this one replaces.
    pub fn keep(&self) {
        let _ = fs::remove_dir_all(self.root.join(REPLACED));
    }

    /// Removes this recording, and brings back the one that it replaced.
    pub fn undo(&self) {
        let replaced = self.root.join(REPLACED);
        let restore = || {
            for path in entries_but_replaced(&self.root)? {
                fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path))?;
            }
            move_entries(&replaced, &self.root, None)?;
            fs::remove_dir(&replaced)
        };
        let _ = if replaced.exists() { restore() } else { fs::remove_dir_all(&self.root) };
    }
}

/// The folder itself stays, since it may be a link or a mount point.
pub fn set_aside(root: &Path, spared: Option<&Path>) -> io::Result<()> {
    let replaced = root.join(REPLACED);
    let _ = fs::remove_dir_all(&replaced);
    fs::create_dir(&replaced)?;
    move_entries(root, &replaced, spared)
}

fn move_entries(from: &Path, to: &Path, spared: Option<&Path>) -> io::Result<()> {
    entries_but_replaced(from)?
        .iter()
        .filter(|path| Some(path.as_path()) != spared)
        .try_for_each(|path| fs::rename(path, to.join(path.file_name().unwrap_or_default())))
}

fn entries_but_replaced(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    paths.filter(|path| !path.as_ref().is_ok_and(|path| path.ends_with(REPLACED))).collect()
}

pub fn is_recording(root: &Path) -> bool {
    read_json::<Manifest>(&root.join(MANIFEST)).is_ok_and(|manifest| manifest.format == FORMAT_NAME)
}

/// Each part's name and state.
pub fn part_states(root: &Path) -> Result<BTreeMap<String, PartState>, Error> {
    let not_ours = |cause| Error::NotARecording { path: root.into(), cause };
    if !fs::metadata(root).map_err(Error::io("read", root))?.is_dir() {
        return Err(not_ours("it is a file"));
    }
    if !root.join(MANIFEST).try_exists().map_err(Error::io("read", root))? {
        return Err(not_ours("it has no manifest.json"));
    }
    let manifest: serde_json::Value = read_json(&root.join(MANIFEST))?;
    match manifest["version"].as_u64().filter(|_| manifest["format"] == FORMAT_NAME) {
        None => return Err(not_ours("its manifest.json is another program's")),
        Some(found) if found > FORMAT_VERSION => {
            return Err(Error::TooNew { path: root.into(), found, known: FORMAT_VERSION });
        }
        Some(_) => {}
    }
    let folder = root.join(PARTS);
    let names = file_names(&folder)?;
    let parts = names
        .iter()
        .filter_map(|name| name.strip_suffix(".json"))
        .filter(|part| !part.starts_with('.'));
    parts.map(|part| Ok((part.into(), part_state(root, part)?))).collect()
}

pub fn part_state(root: &Path, part: &str) -> Result<PartState, Error> {
    read_json(&state_path(root, part))
}

pub fn state_path(root: &Path, part: &str) -> PathBuf {
    root.join(PARTS).join(format!("{part}.json"))
}

/// Space that is set aside, so that the losses can still be noted when the disk is full.
pub fn reserve_path(root: &Path, part: &str) -> PathBuf {
    root.join(PARTS).join(format!(".{part}.reserve"))
}

/// Named so that Arrow, DuckDB and Spark give each row a `part` column.
pub fn table_folder(root: &Path, table: &str, part: &str) -> PathBuf {
    root.join(table).join(format!("part={part}"))
}

/// None for a folder that does not exist.
pub fn file_names(folder: &Path) -> Result<Vec<String>, Error> {
    let names = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    match names {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        other => other.map_err(Error::io("read", folder)),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(text).map_err(|cause| Error::damaged(path, cause))
}

fn json(path: &Path, value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let text = serde_json::to_string_pretty(value)
        .map_err(|cause| Error::io("write", path)(cause.into()))?;
    Ok((text + "\n").into())
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    write_whole(path, &json(path, value)?)
}

/// Fails if the part is no longer in the recording.
pub fn check_part(root: &Path, part: &str) -> io::Result<()> {
    match state_path(root, part).try_exists() {
        Ok(false) => Err(io::Error::other("the recording was replaced or removed meanwhile")),
        _ => Ok(()),
    }
}

/// Never adds the part to a recording that has taken the place of its own: a replacement after the
/// check takes the partial file with it.
pub fn update_state(root: &Path, part: &str, state: &PartState) -> Result<(), Error> {
    let path = state_path(root, part);
    write_whole_if(&path, &json(&path, state)?, || check_part(root, part))
}

/// The file appears whole or not at all.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_whole_if(path, bytes, || Ok(()))
}

fn write_whole_if(
    path: &Path,
    bytes: &[u8],
    check: impl Fn() -> io::Result<()>,
) -> Result<(), Error> {
    // Parquet readers pass over names that start with a dot.
    let partial =
        path.with_file_name(format!(".{}.partial", path.file_name().unwrap_or_default().display()));
    let written = fs::write(&partial, bytes).and_then(|()| check());
    written.and_then(|()| fs::rename(&partial, path)).map_err(|cause| {
        let _ = fs::remove_file(&partial);
        Error::io("write", path)(cause)
    })
}

/// A file `SERIES-FIRST-LAST.parquet`, with the rows that a series got in those commits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub series: String,
    pub first: u64,
    pub last: u64,
}

impl Segment {
    pub fn file_name(&self) -> String {
        format!("{}-{:06}-{:06}.parquet", self.series, self.first, self.last)
    }

    fn parse(name: &str) -> Option<Self> {
        let mut fields =
            name.strip_suffix(".parquet").filter(|_| !name.starts_with('.'))?.rsplitn(3, '-');
        let (last, first) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self { series: fields.next()?.into(), first, last })
            .filter(|segment| segment.file_name() == name)
    }
}

/// The files of [`current_segments`].
pub fn current_paths(folder: &Path, state: &PartState) -> Result<Vec<PathBuf>, Error> {
    let segments = current_segments(folder, state)?;
    Ok(segments.iter().map(|segment| folder.join(segment.file_name())).collect())
}

/// The segments in a table's folder that count in the given state, by series and then by commit.
/// A merged segment hides its sources, in case they could not be removed.
pub fn current_segments(folder: &Path, state: &PartState) -> Result<Vec<Segment>, Error> {
    let mut segments: Vec<_> =
        file_names(folder)?.iter().filter_map(|name| Segment::parse(name)).collect();
    segments.retain(|segment| match segment.series.as_str() {
        OPEN_SERIES => segment.last == state.commit && !state.sealed,
        _ => segment.last <= state.commit,
    });
    segments.sort_by(|a, b| (&a.series, a.first, b.last).cmp(&(&b.series, b.first, a.last)));
    segments
        .dedup_by(|later, earlier| later.series == earlier.series && later.last <= earlier.last);
    Ok(segments)
}
