//! Where NVIDIA's CUPTI library is looked for, by the runtime and by `longpole doctor`.

use std::path::PathBuf;

/// Names the library to use, in place of the search.
pub const LIBRARY_VARIABLE: &str = "LONGPOLE_CUPTI";
/// CUDA versions, newest first.
pub const SUPPORTED_MAJORS: [u32; 2] = [13, 12];
/// CUPTI loads this library by its bare name to sample or to count, and crashes with another
/// release's. So the one beside it is loaded first.
pub const NVPERF_FILE: &str = "libnvperf_host.so";
pub const REMEDY: &str = "Install CUPTI for CUDA 12 or 13 (part of the CUDA toolkit, or the PyPI package \
     nvidia-cuda-cupti), or set LONGPOLE_CUPTI to the library's path";

pub fn file_name(major: u32) -> String {
    format!("libcupti.so.{major}")
}

/// The library folders of the CUDA toolkits and conda environments on this machine.
pub fn toolkit_folders() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(std::env::var_os);
    let installed =
        ["/usr/local", "/opt"].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let mut installed: Vec<_> = installed
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"cuda"))
        .map(|entry| entry.path())
        .collect();
    installed.sort();
    named
        .map(PathBuf::from)
        .chain(installed)
        .flat_map(|root| ["extras/CUPTI/lib64", "lib64", "lib"].map(|folder| root.join(folder)))
        .collect()
}
