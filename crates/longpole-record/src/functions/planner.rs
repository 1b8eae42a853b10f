//! Answers the runtime's requests for patch plans, and its questions about kernels. It has its own thread, so that the spool is
//! still drained while a large library is planned.

use std::collections::{HashMap, VecDeque};
use std::error::Error;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use longpole_patch::{Function, Wish};
use longpole_spool::layout::Spool;
use longpole_spool::message::ModuleFile;
use longpole_spool::plan::Reply;
use longpole_spool::reply_file;
use longpole_spool::wire::Wire;
use longpole_trace::text;
use twox_hash::XxHash3_64;

use super::analysis::Binary;
use super::modules::{self, Modules, PlannedModule};
use super::selection::{Pattern, Selection, spellings};
use crate::{Cache, KernelFilter, cache, spool_file};

const CPP_RUNTIMES: [&str; 2] = ["libstdc++.so", "libc++abi.so"];
/// Older replies have long been read.
const REPLIES_KEPT: usize = 1024;
const NOTICEABLE_WAIT: Duration = Duration::from_millis(50);

pub struct Request {
    pub image: u32,
    pub number: u32,
    pub question: Question,
}

pub enum Question {
    Plans(Vec<RequestedFile>),
    /// Whether the kernel with that symbol gets counters.
    Kernel(Vec<u8>),
}

pub struct RequestedFile {
    pub name: String,
    pub path: PathBuf,
    pub is_executable: bool,
}

impl From<&ModuleFile<'_>> for RequestedFile {
    fn from(file: &ModuleFile) -> Self {
        Self {
            name: text::from_bytes(file.name),
            path: OsStr::from_bytes(file.path).into(),
            is_executable: file.is_executable,
        }
    }
}

/// Tells one version of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Version {
    bytes: u64,
    modified: (i64, i64),
}

impl Version {
    fn of(path: &Path) -> std::io::Result<Self> {
        fs::metadata(path).map(|metadata| Self {
            bytes: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        })
    }
}

#[derive(Default)]
pub struct Verdicts {
    pub warnings: Vec<String>,
    /// See [`longpole_trace::store::PartState::refuted`].
    pub refuted: Vec<String>,
}

impl Verdicts {
    pub fn warn_unless(&mut self, was_found: bool, warning: String) {
        if was_found { &mut self.refuted } else { &mut self.warnings }.push(warning);
    }
}

pub struct Planner<'a> {
    selection: &'a Selection,
    cache: &'a Cache,
    modules: Arc<Modules>,
    /// Each file's module number, or `None` if there is nothing to patch.
    known: HashMap<(PathBuf, Version, bool), Option<u32>>,
    library_pattern_used: Vec<bool>,
    /// How many files had no plan in the cache.
    analysed: usize,
    chose_a_function: bool,
    unmatched_includes: Vec<&'a Pattern>,
    warnings: Vec<String>,
}

impl<'a> Planner<'a> {
    pub fn new(selection: &'a Selection, cache: &'a Cache, modules: Arc<Modules>) -> Self {
        let library_pattern_used = vec![false; selection.libraries.len()];
        Self {
            selection,
            cache,
            modules,
            known: HashMap::new(),
            library_pattern_used,
            analysed: 0,
            chose_a_function: false,
            unmatched_includes: selection.include.iter().collect(),
            warnings: Vec::new(),
        }
    }

    /// Plans files before they are asked for.
    pub fn prepare(&mut self, files: &[RequestedFile]) {
        self.answer(files);
    }

    /// Runs until the sender is dropped.
    pub fn serve(
        mut self,
        requests: Receiver<Request>,
        kernels: &KernelFilter,
        spool: &Spool,
        spool_folder: &Path,
    ) -> Verdicts {
        let mut replies = VecDeque::new();
        let mut in_dlopen = Duration::ZERO;
        for request in requests {
            let (began, analysed_before) = (Instant::now(), self.analysed);
            let path = spool_folder.join(reply_file(request.image, request.number));
            let (answer, files) = match &request.question {
                Question::Plans(files) => (self.answer(files), &files[..]),
                Question::Kernel(symbol) => (vec![1; kernels.chooses(symbol).into()], &[][..]),
            };
            // An empty file takes no space, and at least lets the program go on.
            if let Err(cause) = cache::write_atomically(&path, &answer) {
                self.warnings.push(format!(
                    "functions were not traced or kernels not counted: cannot write in {}: {cause}",
                    spool_folder.display()
                ));
                let _ = File::create(&path);
            }
            spool_file::signal(&spool.header().replies);
            if self.analysed > analysed_before && !files.iter().any(|file| file.is_executable) {
                in_dlopen += began.elapsed();
            }
            replies.push_back(path);
            let crowded = replies.len() > REPLIES_KEPT;
            let _ = replies.pop_front_if(|_| crowded).map(fs::remove_file);
        }
        self.into_verdicts(in_dlopen)
    }

    /// `in_dlopen` is how long the program has waited there for plans.
    fn into_verdicts(self, in_dlopen: Duration) -> Verdicts {
        let mut verdicts = Verdicts { warnings: self.warnings, refuted: Vec::new() };
        for (Pattern(text), &used) in
            self.selection.libraries.iter().zip(&self.library_pattern_used)
        {
            let warning =
                format!("--module-include '{text}' matched no library that the program loaded");
            verdicts.warn_unless(used, warning);
        }
        let size = match self.selection.least_bytes {
            0 => String::new(),
            bytes => format!(
                ". Those under {bytes} bytes are left out, unless --min-address-range is lower"
            ),
        };
        let had_a_choice = !self.known.is_empty() || !self.selection.excluded_files.is_empty();
        if self.chose_a_function || verdicts.warnings.is_empty() && had_a_choice {
            verdicts.warn_unless(self.chose_a_function, "no function was chosen for tracing; check --function-include and --function-exclude, and name a library's file with --module-include".to_owned() + &size);
        }
        for Pattern(text) in self.selection.include.iter().filter(|_| self.chose_a_function) {
            let warning =
                format!("--function-include '{text}' chose no function of the traced files{size}");
            verdicts.warn_unless(
                self.unmatched_includes.iter().all(|it| it.0.as_str() != text.as_str()),
                warning,
            );
        }
        if in_dlopen >= NOTICEABLE_WAIT {
            verdicts.warnings.push(format!(
                "the program waited {} ms in dlopen while libraries were analysed, which counts in the calls that were open. The next run finds them in the cache",
                in_dlopen.as_millis()
            ));
        }
        verdicts
    }

    fn answer(&mut self, files: &[RequestedFile]) -> Vec<u8> {
        let chosen = files.iter().enumerate().filter_map(|(index, file)| {
            let number = self.module_for(file)?;
            Some((index as u32, number, self.modules.get(number)?))
        });
        let chosen: Vec<_> = chosen.collect();
        let replies = chosen.iter().map(|(index, number, module)| Reply {
            index: *index,
            module: *number,
            first_function: module.first_function,
            plan_path: module.plan_path.as_os_str().as_bytes(),
        });
        replies.collect::<Vec<_>>().to_bytes()
    }

    fn module_for(&mut self, file: &RequestedFile) -> Option<u32> {
        let path = text::from_bytes(file.path.as_os_str().as_bytes());
        let paths = [&*file.name, &path];
        for (pattern, used) in self.selection.libraries.iter().zip(&mut self.library_pattern_used) {
            *used |= paths.iter().any(|path| pattern.matches_file(path));
        }
        // An instrumented copy knows best which of its functions to trace.
        let embedded = Selection::embedded_in(&file.path);
        let is_chosen = self.selection.chooses_file(paths, file.is_executable);
        let selection = embedded.as_ref().or(is_chosen.then_some(self.selection));
        let is_traced = selection.is_some();
        if !is_traced
            && !CPP_RUNTIMES.iter().any(|runtime| modules::file_name(&path).starts_with(runtime))
        {
            return None;
        }
        let outcome = Version::of(&file.path).map_err(Into::into).and_then(|version| {
            let key = (file.path.clone(), version, is_traced);
            if let Some(&known) = self.known.get(&key) {
                return Ok(known);
            }
            self.known.insert(key.clone(), None);
            let module = self.plan(&file.path, path.clone(), version, selection)?;
            self.note_matches(&module);
            let number = Some(self.modules.add(module)?);
            self.known.insert(key, number);
            Ok::<_, Box<dyn Error>>(number)
        });
        outcome.unwrap_or_else(|cause| {
            let shown = if path.is_empty() { &file.name } else { &path };
            self.warnings.extend(is_traced.then(|| format!("{shown} was not traced: {cause}")));
            None
        })
    }

    fn plan(
        &mut self,
        file: &Path,
        path: String,
        version: Version,
        selection: Option<&Selection>,
    ) -> Result<PlannedModule, Box<dyn Error>> {
        let build_id = longpole_patch::build_id(File::open(file)?).map(|id| text::hex(&id));
        let debug_file = longpole_patch::debug_file(file);
        // A stripped copy has the build id of its original, and a new longpole may plan better.
        let inputs = (
            (build_id.as_ref().unwrap_or(&path), modules::file_name(&path), version, &debug_file),
            selection.map(|it| Selection {
                executables: true,
                libraries: Vec::new(),
                ..it.clone()
            }),
            Version::of(Path::new("/proc/self/exe")).ok(),
        );
        let key = XxHash3_64::oneshot(format!("{inputs:?}").as_bytes());
        let (plan_name, functions_name) =
            (format!("{key:016x}.plan"), format!("{key:016x}.functions"));
        let cached = self.cache.read(&plan_name).and_then(|_| {
            postcard::from_bytes::<Vec<Function>>(&self.cache.read(&functions_name)?).ok()
        });
        let functions = match cached {
            Some(functions) => functions,
            None => {
                self.analysed += 1;
                let planned = Binary::read(file)?.plan(selection)?;
                let store = |name, bytes: &[u8]| {
                    self.cache.write(name, bytes).map_err(|cause| {
                        format!("cannot write in {}: {cause}", self.cache.folder.display())
                    })
                };
                store(&plan_name, &planned.plan)?;
                store(&functions_name, &postcard::to_stdvec(&planned.functions)?)?;
                planned.functions
            }
        };
        let (plan_path, functions_path) =
            (self.cache.folder.join(plan_name), self.cache.folder.join(functions_name));
        Ok(PlannedModule {
            path,
            build_id,
            is_traced: selection.is_some(),
            first_function: 0,
            plan_path,
            functions_path,
            functions,
        })
    }

    fn note_matches(&mut self, module: &PlannedModule) {
        for function in module.functions.iter().filter(|function| function.wish == Wish::Trace) {
            self.chose_a_function = true;
            if self.unmatched_includes.is_empty() {
                break;
            }
            let spellings = spellings(&module.symbol_of(function));
            self.unmatched_includes.retain(|pattern| !pattern.matches_any(&spellings));
        }
    }
}
