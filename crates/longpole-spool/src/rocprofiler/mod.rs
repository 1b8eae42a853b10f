//! AMD's rocprofiler-sdk, 1.x and 0.6: our declarations of it, and finding and asking it. The
//! runtime's collector and `--list-avail` share them.

pub mod abi;
mod inventory;
mod library;

use std::path::{Path, PathBuf};

pub use inventory::{Agent, Counter, Dimension};
pub use library::{OpenError, Refusal, Release, Sdk};

/// Names the SDK's file, for rocprofiler-register and for us.
pub const LIBRARY_VARIABLE: &str = "ROCPROFILER_REGISTER_LIBRARY";
/// The SDK denies that it can sample PCs unless this is set.
pub const PC_SAMPLING_VARIABLE: &str = "ROCPROFILER_PC_SAMPLING_BETA_ENABLED";
pub const REMEDY: &str = "Install the rocprofiler-sdk package of the program's ROCm, 6.4 or later, or name that ROCm with --rocm-root";

const FILE_NAMES: [&str; 3] =
    ["librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0", "librocprofiler-sdk.so"];

pub fn chosen_file() -> Option<PathBuf> {
    std::env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// The files to try where there is no program whose ROCm would decide. The last are bare names,
/// for the loader to search.
pub fn installed_files() -> Vec<PathBuf> {
    if let Some(chosen) = chosen_file() {
        return vec![chosen];
    }
    let roots = ["ROCM_PATH", "ROCM_HOME", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let folders = roots.chain(["/opt/rocm".into()]).map(|root| Path::new(&root).join("lib"));
    folders.filter_map(|folder| file_in(&folder)).chain(FILE_NAMES.map(PathBuf::from)).collect()
}
