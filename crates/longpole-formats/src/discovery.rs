//! Finds the traces among files and folders, by their contents.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use longpole_trace::{Builder, Trace, store};

use crate::format::{Read, reader_for};
use crate::input::Input;
use crate::{Error, Format, csv, otf2};

const DEEPEST: usize = 6;
const WHAT_WE_READ: &str = "Give a longpole recording, or a trace from rocprofv3, rocprof, rocprof-sys, rpd, \
    PyTorch or Nsight Systems, or one in Chrome's, Perfetto's or OTF2's format";

/// What one run, or one process of it, left in one format.
pub struct Found(Kind);

enum Kind {
    Recording(PathBuf),
    File(Input, Read),
    CsvSet(Vec<Input>),
}

pub struct Source {
    pub format: Format,
    pub paths: Vec<PathBuf>,
    pub trace: Trace,
    /// A file that holds the same run, for which this one was left out.
    pub repeats: Option<PathBuf>,
}

#[derive(Default)]
struct Search {
    found: Vec<Found>,
    csv_files: Vec<Input>,
    seen: HashSet<PathBuf>,
    /// The first file that looks as if it had been meant, with the reason why it is no trace.
    near_miss: Option<Error>,
    recognised: usize,
}

/// Each path must be a trace, or a folder with one in it. A folder's other files are passed over.
pub fn find(paths: &[PathBuf]) -> Result<Vec<Found>, Error> {
    let mut search = Search::default();
    // A shell's `*` names the tool's statistics too.
    let (mut first_miss, mut worst_miss) = (None, None);
    for path in paths {
        let before = search.recognised;
        search.near_miss = None;
        search.visit(path, 0)?;
        if search.recognised == before {
            let anchor = otf2::anchor_beside(path);
            let is_by_product = anchor.is_some() || (!path.is_dir() && is_by_product(path));
            let miss = match anchor {
                Some(anchor) => Error::input(
                    path,
                    "it is only a part of an OTF2 archive",
                    format!("Give {}", anchor.display()),
                ),
                None => search.near_miss.take().unwrap_or_else(|| nothing_in(path)),
            };
            if is_by_product { &mut first_miss } else { &mut worst_miss }.get_or_insert(miss);
        }
    }
    let Search { mut found, csv_files, .. } = search;
    found.extend(csv::sets(csv_files).into_iter().map(|set| Found(Kind::CsvSet(set))));
    match (worst_miss, found.is_empty()) {
        (Some(miss), _) => Err(miss),
        (None, true) => Err(first_miss.unwrap_or_else(|| {
            let cause = "it describes agents, and holds no records";
            Error::input(
                paths.first().map_or(Path::new(""), |path| path),
                cause,
                "Give the folder with the run's other files",
            )
        })),
        (None, false) => Ok(found),
    }
}

fn is_by_product(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    ["stats.csv", "summary.txt", "_config.json", ".def"]
        .iter()
        .any(|end| name.trim_end_matches(".gz").ends_with(end))
}

fn nothing_in(path: &Path) -> Error {
    match path.is_dir() {
        true => Error::input(path, "it holds no trace", WHAT_WE_READ),
        false => Error::input(path, "it is in no format that longpole knows", WHAT_WE_READ),
    }
}

impl Search {
    fn visit(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        let is_new = self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.into()));
        if !is_new {
            self.recognised +=
                usize::from(depth == 0 || store::is_recording(path) || path.is_file());
        } else if is_recording(path) {
            self.add(Kind::Recording(path.into()));
        } else if path.is_dir() {
            self.visit_folder(path, depth)?;
        } else if depth == 0 || path.is_file() {
            self.visit_file(path, depth)?;
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind) {
        self.recognised += 1;
        self.found.push(Found(kind));
    }

    fn visit_folder(&mut self, folder: &Path, depth: usize) -> Result<(), Error> {
        let listing =
            folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = listing.map_err(Error::reading(folder))?;
        paths.retain(|path| {
            let is_hidden =
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            !is_hidden && (depth < DEEPEST || !path.is_dir())
        });
        paths.sort();
        paths.iter().try_for_each(|path| self.visit(path, depth + 1))
    }

    fn visit_file(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        let recording = path.with_added_extension("longpole");
        if depth == 0 && !path.exists() && recording.exists() {
            return Err(Error::input(
                path,
                "it does not exist",
                format!("For the recording, write {}", recording.display()),
            ));
        }
        let mut input = Input::new(path)?;
        input.depth = depth;
        if csv::recognise(&input) {
            self.recognised += 1;
            self.csv_files.push(input);
        } else if let Some(read) = reader_for(&input) {
            self.add(Kind::File(input, read));
        } else if self.near_miss.is_none() {
            self.near_miss = near_miss(&input).filter(|_| depth == 0 || !input.head.is_empty());
        }
        Ok(())
    }
}

/// One whose manifest is damaged counts, so that opening it says what is wrong.
fn is_recording(path: &Path) -> bool {
    store::is_recording(path) || (path.join("parts").is_dir() && path.join("processes").is_dir())
}

fn near_miss(input: &Input) -> Option<Error> {
    let (name, head) = (input.name().to_lowercase(), &input.head[..]);
    let (cause, remedy) = if head.is_empty() {
        ("it is empty", "Check that the profiler ran to its end")
    } else if name.ends_with(".nsys-rep")
        || name.ends_with(".qdrep")
        || head.starts_with(b"NVIDIA Tegra Profiler")
    {
        ("it is in Nsight Systems' own format", "Convert it with `nsys export --type sqlite`")
    } else if name.ends_with("stats.csv") {
        ("it holds statistics, not the records behind them", "Give the trace files of the run")
    } else if name.ends_with(".xlsx") || name.ends_with(".ods") {
        ("it is a spreadsheet", "Give the CSV file that the profiler wrote")
    } else if [&b"PK\x03\x04"[..], b"\xfd7zXZ", b"BZh", b"\x28\xb5\x2f\xfd"]
        .iter()
        .any(|magic| head.starts_with(magic))
        || head.get(257..262) == Some(b"ustar")
    {
        ("it is an archive, and of those only gzip is read as it is", "Unpack it")
    } else {
        return None;
    };
    Some(Error::input(&input.path, cause, remedy))
}

impl Found {
    pub fn recording(&self) -> Option<&Path> {
        if let Kind::Recording(root) = &self.0 { Some(root) } else { None }
    }

    pub fn path(&self) -> &Path {
        self.recording()
            .or(self.inputs().first().map(|input| &*input.path))
            .unwrap_or(Path::new(""))
    }

    fn inputs(&self) -> &[Input] {
        match &self.0 {
            Kind::Recording(_) => &[],
            Kind::File(input, _) => std::slice::from_ref(input),
            Kind::CsvSet(inputs) => inputs,
        }
    }

    pub fn read(&self) -> Result<Source, Error> {
        let mut builder = Builder::default();
        let format = match &self.0 {
            Kind::Recording(root) => {
                return Ok(Source {
                    format: Format::Recording,
                    paths: vec![root.clone()],
                    trace: Trace::open(&[root])?,
                    repeats: None,
                });
            }
            Kind::File(input, read) => read(input, &mut builder)?,
            Kind::CsvSet(inputs) => csv::read(inputs, &mut builder).map(|()| Format::Csv)?,
        };
        let inputs = self.inputs();
        inputs.iter().for_each(|input| input.warn_of_gzip_flaw(&mut builder.health));
        if let Some(rank) = inputs.first().and_then(Input::rank_in_name) {
            for process in builder.catalog.processes.edit_all() {
                process.rank.get_or_insert(rank);
            }
        }
        let described = match inputs {
            [_, _, ..] => format!("{} and the files beside it", self.path().display()),
            _ => self.path().display().to_string(),
        };
        let paths = inputs.iter().map(|input| input.path.clone()).collect();
        Ok(Source { format, paths, trace: builder.finish(&described), repeats: None })
    }
}
