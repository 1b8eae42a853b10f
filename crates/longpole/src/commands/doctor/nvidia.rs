//! NVIDIA's driver, and CUPTI.

use std::fs;
use std::path::{Path, PathBuf};

use longpole_spool::cupti;

use super::{Finding, Status};
use crate::vendor::library_path;

pub fn findings() -> [(&'static str, Finding); 2] {
    let driver = driver();
    [
        ("NVIDIA driver", describe_driver(driver.as_deref())),
        ("NVIDIA CUPTI", find_cupti(driver.is_some())),
    ]
}

fn driver() -> Option<String> {
    let text = fs::read_to_string("/proc/driver/nvidia/version").ok();
    let version = text.as_deref().and_then(|text| {
        text.split_whitespace()
            .find(|word| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit()))
    });
    let has_device =
        || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
    version.map(String::from).or_else(|| has_device().then(|| "of unknown version".into()))
}

fn describe_driver(version: Option<&str>) -> Finding {
    match version {
        Some(version) => (Status::Ok, format!("driver {version}")),
        None => (
            Status::Absent,
            "no NVIDIA driver is loaded, so there is no CUDA work to record".into(),
        ),
    }
}

fn find_cupti(has_driver: bool) -> Finding {
    if let Some(chosen) = std::env::var_os(cupti::LIBRARY_VARIABLE).map(PathBuf::from) {
        let (status, verdict) = if chosen.is_file() {
            (Status::Ok, "")
        } else {
            (Status::Broken, ", which does not exist")
        };
        return (status, format!("{} is {}{verdict}", cupti::LIBRARY_VARIABLE, chosen.display()));
    }
    let folders = library_path(cupti::toolkit_folders());
    let of_major = |major| {
        folders
            .iter()
            .map(|folder| folder.join(cupti::file_name(major)))
            .find(|path| path.is_file())
    };
    let found: Vec<_> = cupti::SUPPORTED_MAJORS
        .into_iter()
        .filter_map(of_major)
        .map(|path| path.display().to_string())
        .collect();
    if !found.is_empty() {
        return (
            Status::Ok,
            format!("{}; a program that brings its own copy uses that", found.join(", ")),
        );
    }
    let status = if has_driver { Status::Limited } else { Status::Absent };
    (
        status,
        format!(
            "not installed, so only programs that bring their own, as PyTorch does, get their GPU work recorded. {}",
            cupti::REMEDY
        ),
    )
}
