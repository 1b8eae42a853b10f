//! Finds the CUPTI library that goes with the program's CUDA.

use std::ffi::c_int;
use std::path::{Path, PathBuf};

use longpole_spool::cupti::{self, LIBRARY_VARIABLE, NVPERF_FILE, SUPPORTED_MAJORS};
use longpole_spool::handle::Handle;

use crate::loader::{self, Module};

pub fn open() -> Result<Handle, String> {
    if let Some(chosen) = std::env::var_os(LIBRARY_VARIABLE) {
        return Handle::open(Path::new(&chosen), false)
            .map_err(|error| format!("{LIBRARY_VARIABLE} does not load: {error}"));
    }
    let modules = loader::modules();
    let driver_major = driver_major(&modules);
    candidates(&modules, driver_major)
        .iter()
        .find_map(|path| Handle::open(path, false).ok())
        .ok_or_else(|| {
            let wanted = driver_major
                .map_or_else(String::new, |major| format!(" for CUDA {major} or older"));
            format!("no libcupti.so{wanted} was found. {}", cupti::REMEDY)
        })
}

pub fn open_own_nvperf(cupti: &Path) {
    _ = Handle::open(&cupti.with_file_name(NVPERF_FILE), false);
}

/// A CUPTI that is newer than the driver does not work.
fn driver_major(modules: &[Module]) -> Option<u32> {
    type GetVersion = extern "C" fn(&mut c_int) -> c_int;
    let driver = modules.iter().find(|module| module.file_name().starts_with(b"libcuda.so"))?;
    let handle = Handle::open(driver.path(), false).ok()?;
    // SAFETY: that is the function's type, and it works before the driver is initialised.
    let get_version = unsafe { handle.function::<GetVersion>(c"cuDriverGetVersion") }?;
    let mut version = 0;
    (get_version(&mut version) == 0).then_some(version as u32 / 1000)
}

/// A copy that is loaded already, then one beside the program's CUDA runtime, then the system's.
fn candidates(modules: &[Module], driver_major: Option<u32>) -> Vec<PathBuf> {
    let loaded = |prefix: String| {
        modules
            .iter()
            .filter(move |module| module.file_name().starts_with(prefix.as_bytes()))
            .map(Module::path)
    };
    let mut majors: Vec<_> = SUPPORTED_MAJORS
        .into_iter()
        .filter(|&major| driver_major.is_none_or(|most| major <= most))
        .collect();
    majors.sort_by_key(|major| loaded(format!("libcudart.so.{major}")).next().is_none());

    let mut paths: Vec<PathBuf> = Vec::new();
    paths.extend(
        majors.iter().flat_map(|&major| loaded(cupti::file_name(major))).map(Path::to_path_buf),
    );
    paths.extend(loaded("libcupti".into()).map(Path::to_path_buf));
    for &major in &majors {
        let name = cupti::file_name(major);
        for folder in loaded("libcudart".into()).filter_map(Path::parent) {
            paths.extend(
                [
                    ".",
                    "../../cuda_cupti/lib",
                    "../extras/CUPTI/lib64",
                    "../../../extras/CUPTI/lib64",
                ]
                .map(|relative| folder.join(relative).join(&name)),
            );
        }
        paths.push(name.clone().into());
        paths.extend(cupti::toolkit_folders().into_iter().map(|folder| folder.join(&name)));
    }
    paths
}
