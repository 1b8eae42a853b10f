//! What the vendors' libraries say of counters, before any pass runs.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use longpole_spool::cupti;
use longpole_spool::cupti_metrics::{DURATION, Failure, Metrics, Profiler};
use longpole_spool::rocprofiler::Release;
use serde::{Deserialize, Serialize};

use crate::commands::list_avail;
use crate::vendor::{Api, library_path};

/// CUPTI knows chips, and these stand for their architectures.
const CHIPS: [(&str, &CStr); 6] = [
    ("sm_80", c"GA100"),
    ("sm_86", c"GA102"),
    ("sm_89", c"AD102"),
    ("sm_90", c"GH100"),
    ("sm_100", c"GB100"),
    ("sm_120", c"GB202"),
];

#[derive(Serialize, Deserialize)]
pub struct AmdOffer {
    pub counters: Vec<String>,
    /// Its files of counters have another form.
    pub is_before_1: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NvidiaOffer {
    pub lacking: Vec<String>,
    pub groups: Vec<Vec<String>>,
    /// How often a kernel must run for the group that takes the most.
    pub replays: usize,
}

pub fn of_amd(architecture: &str) -> Result<AmdOffer> {
    let sdk = list_avail::open()?;
    let gpu = sdk.list_agents()?.into_iter().find(|agent| agent.architecture == architecture);
    let counters = sdk
        .list_counters(&gpu.with_context(|| format!("rocprofiler-sdk finds no {architecture}"))?)?;
    Ok(AmdOffer {
        counters: counters.into_iter().map(|it| it.name).collect(),
        is_before_1: sdk.release != Release::One,
    })
}

/// If it `splits` them, each group takes one run of a kernel, unless a single counter takes more.
pub fn of_nvidia(
    architecture: &str,
    mut counters: Vec<String>,
    splits: bool,
) -> Result<NvidiaOffer> {
    let chip = CHIPS
        .iter()
        .find(|(known, _)| *known == architecture)
        .context("CUPTI does not know the architecture")?
        .1;
    let profiler = open_cupti()?;
    let replays = |group: &[String]| {
        Metrics::new(profiler, chip, &[], &[group, &[DURATION.into()]].concat())?.replays()
    };
    let failed = |Failure(function, _)| {
        anyhow!("{} failed. Use the CUPTI of CUDA 12.6 or later", function.to_string_lossy())
    };
    replays(&[]).map_err(failed)?;
    let mut lacking = Vec::new();
    if replays(&counters).is_err() {
        lacking
            .extend(counters.extract_if(.., |name| replays(std::slice::from_ref(name)).is_err()));
    }
    let mut groups = Vec::<(Vec<String>, usize)>::new();
    for name in counters.extract_if(.., |_| splits).filter(|name| name != DURATION) {
        let alone = replays(std::slice::from_ref(&name)).map_err(failed)?;
        let with = |group: &[String]| replays(&[group, std::slice::from_ref(&name)].concat());
        match groups
            .iter_mut()
            .find(|(group, most)| alone <= *most && with(group).is_ok_and(|count| count <= *most))
        {
            Some((group, _)) => group.push(name),
            None => groups.push((vec![name], alone)),
        }
    }
    if groups.is_empty() {
        counters.extend(splits.then(|| DURATION.into()));
        groups.push((counters.clone(), replays(&counters).map_err(failed)?));
    }
    let replays = groups.iter().map(|(_, replays)| *replays).max().unwrap_or(1);
    Ok(NvidiaOffer {
        lacking,
        groups: groups.into_iter().map(|(group, _)| group).collect(),
        replays,
    })
}

fn open_cupti() -> Result<Profiler> {
    static CUPTI: OnceLock<Api> = OnceLock::new();
    let folders = library_path(cupti::toolkit_folders());
    let files = cupti::SUPPORTED_MAJORS
        .iter()
        .flat_map(|&major| folders.iter().map(move |it| it.join(cupti::file_name(major))));
    let path = std::env::var_os(cupti::LIBRARY_VARIABLE)
        .map(PathBuf::from)
        .or(files.into_iter().find(|path| path.is_file()));
    let path = path.with_context(|| format!("no CUPTI was found. {}", cupti::REMEDY))?;
    _ = Api::open(&path.with_file_name(cupti::NVPERF_FILE));
    let library = Api::open(&path)?;
    CUPTI.get_or_init(|| library);
    Ok(Profiler(|name| {
        // SAFETY: only the symbol's address is taken.
        let symbol =
            CUPTI.get().and_then(|api| unsafe { api.0.get::<usize>(name.to_bytes()) }.ok());
        symbol.map_or(0, |address| *address)
    }))
}
