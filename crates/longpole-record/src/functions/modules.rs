//! The modules that have been planned, and the function numbers that each was given.

use std::borrow::Cow;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use longpole_patch::Function;
use longpole_spool::event::NATIVE_FUNCTION_BITS;
use serde::{Deserialize, Serialize};

use crate::cache;

#[derive(Default, Serialize, Deserialize)]
pub struct PlannedModule {
    pub path: String,
    pub build_id: Option<String>,
    /// False for a C++ runtime in which we only watch for catches.
    pub is_traced: bool,
    pub first_function: u32,
    pub plan_path: PathBuf,
    /// The cached list of functions.
    pub functions_path: PathBuf,
    #[serde(skip)]
    pub functions: Vec<Function>,
}

impl PlannedModule {
    pub fn symbol_of<'a>(&self, function: &'a Function) -> Cow<'a, [u8]> {
        symbol_or_address(&self.path, function.address.into(), &function.symbol)
    }

    /// Its label, or else its symbol.
    pub fn raw_name_of<'a>(&self, function: &'a Function) -> Cow<'a, [u8]> {
        function
            .label
            .as_ref()
            .map_or_else(|| self.symbol_of(function), |label| label.as_bytes().into())
    }

    /// By its number among those of all modules.
    pub fn function(&self, number: u32) -> Option<&Function> {
        self.functions.get(number.checked_sub(self.first_function)? as usize)
    }
}

/// A function with no symbol goes by its file and address, such as `zstd+0x4a10`.
pub fn symbol_or_address<'a>(path: &str, address: u64, symbol: &'a [u8]) -> Cow<'a, [u8]> {
    if symbol.is_empty() {
        format!("{}+{address:#x}", file_name(path)).into_bytes().into()
    } else {
        symbol.into()
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Shared by the planner, which adds, and the decoder. Each is noted beside the spool as it is
/// added, because its calls can be in the spool before the next checkpoint.
pub struct Modules {
    spool_folder: PathBuf,
    list: Mutex<Vec<Arc<PlannedModule>>>,
}

impl Modules {
    /// Finds those that an earlier recorder of this spool added.
    pub fn open(spool_folder: &Path) -> Self {
        let noted = (0..).map_while(|number| {
            postcard::from_bytes(&fs::read(note_path(spool_folder, number)).ok()?).ok()
        });
        let with_functions = |module: PlannedModule| {
            let functions = fs::read(&module.functions_path)
                .ok()
                .and_then(|bytes| postcard::from_bytes(&bytes).ok());
            Arc::new(PlannedModule { functions: functions.unwrap_or_default(), ..module })
        };
        Self {
            spool_folder: spool_folder.into(),
            list: Mutex::new(noted.map(with_functions).collect()),
        }
    }

    fn list(&self) -> MutexGuard<'_, Vec<Arc<PlannedModule>>> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the module its number and its functions theirs.
    pub fn add(&self, mut module: PlannedModule) -> io::Result<u32> {
        let mut list = self.list();
        module.first_function =
            list.last().map_or(0, |last| last.first_function + last.functions.len() as u32);
        if (module.first_function as usize + module.functions.len()) >> NATIVE_FUNCTION_BITS != 0 {
            return Err(io::Error::other("too many functions are traced already; choose fewer"));
        }
        let number = list.len() as u32;
        cache::write_atomically(
            &note_path(&self.spool_folder, number),
            &postcard::to_stdvec(&module).map_err(io::Error::other)?,
        )?;
        list.push(Arc::new(module));
        Ok(number)
    }

    pub fn get(&self, number: u32) -> Option<Arc<PlannedModule>> {
        self.list().get(number as usize).cloned()
    }

    pub fn holding(&self, function: u32) -> Option<Arc<PlannedModule>> {
        self.list().iter().rfind(|module| module.first_function <= function).cloned()
    }
}

fn note_path(spool_folder: &Path, number: u32) -> PathBuf {
    spool_folder.join(format!("module-{number}"))
}
