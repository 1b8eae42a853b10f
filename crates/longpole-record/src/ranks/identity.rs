//! Finds out from the environment which launch a process is a rank of.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use longpole_spool::launcher;
use longpole_trace::store::Member;
use twox_hash::XxHash3_64;

use crate::clock;

/// A launch of several ranks, as one of them sees it.
#[derive(Clone, Debug)]
pub struct Launch {
    pub member: Member,
    pub size: Option<u32>,
}

pub fn own_rank() -> Option<u32> {
    variable(rank_variable()?)?.parse().ok()
}

fn rank_variable() -> Option<&'static str> {
    launcher::rank(|name| env::var_os(name).map(OsStringExt::into_vec)).map(|(name, _)| name)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(names: &[&str]) -> Option<u32> {
    names.iter().find_map(|name| variable(name)?.parse().ok())
}

/// `None` if none of them is set.
fn values(names: &[&str]) -> Option<String> {
    let values: Vec<_> = names.iter().filter_map(|name| variable(name)).collect();
    (!values.is_empty()).then(|| values.join("\n"))
}

impl Launch {
    /// Only the innermost launcher counts: the variables of those around it differ between hosts.
    pub fn find() -> Option<Self> {
        let (mut attempt, mut not_before) = (0, None);
        let (identity, size) = match rank_variable()? {
            "RANK" => {
                attempt = number(&["TORCHELASTIC_RESTART_COUNT"]).unwrap_or(0);
                not_before = start_of_launcher("TORCHELASTIC_RUN_ID");
                let size = number(&["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]);
                (torch().or_else(mpi).or_else(slurm_step)?, size.or_else(slurm_size))
            }
            "SLURM_PROCID" => (slurm_step()?, slurm_size()),
            _ => {
                let size = number(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"]);
                (mpi().or_else(slurm_step)?, size.or_else(slurm_size))
            }
        };
        let hash = XxHash3_64::oneshot(format!("{identity}\n{size:?}").as_bytes());
        let launch = format!("{:010x}", hash >> 24);
        let member = Member { launch, rank: own_rank()?, attempt, not_before };
        (size != Some(1)).then_some(Self { member, size })
    }

    /// How many ranks share this host, at most.
    pub fn ranks_on_host() -> u32 {
        const COUNTS: [&str; 5] = [
            "LOCAL_WORLD_SIZE",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
            "MPI_LOCALNRANKS",
            "MV2_COMM_WORLD_LOCAL_SIZE",
            "PALS_LOCAL_SIZE",
        ];
        // Such as `32(x3),16`.
        let of_slurm = || {
            let counts = variable("SLURM_STEP_TASKS_PER_NODE")?;
            counts.split(',').filter_map(|count| count.split('(').next()?.parse().ok()).max()
        };
        number(&COUNTS).or_else(of_slurm).unwrap_or(1).max(1)
    }
}

/// torchrun's id is `none` unless the user gives one, and its port is the same each time. On one
/// host, its folder for logs tells launches apart.
fn torch() -> Option<String> {
    let run = variable("TORCHELASTIC_RUN_ID");
    let is_on_one_host = variable("LOCAL_WORLD_SIZE") == variable("WORLD_SIZE");
    let logs = variable("TORCHELASTIC_ERROR_FILE").filter(|_| is_on_one_host).and_then(|file| {
        // LOGS/attempt_0/LOCAL_RANK/error.json
        Some(Path::new(&file).ancestors().nth(3)?.display().to_string())
    });
    // With an id of the user's, the master may change when the ranks are started again.
    let named = run.clone().filter(|run| run != "none");
    logs.or(named).or_else(|| values(&["MASTER_ADDR", "MASTER_PORT"])).or(run)
}

fn mpi() -> Option<String> {
    const OPEN_MPI: [&str; 3] =
        ["OMPI_MCA_orte_precondition_transports", "OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE"];
    let of_hydra = || variable("PMI_RANK").and_then(|_| hydra());
    of_hydra().or_else(|| values(&OPEN_MPI)).or_else(|| values(&["PALS_APID", "PMI_JOBID"]))
}

/// Hydra puts no id in the environment, but tells each host's proxy where `mpiexec` listens.
fn hydra() -> Option<String> {
    ancestors().find_map(|pid| {
        let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let command = String::from_utf8_lossy(&command);
        let after = |flag| command.split('\0').skip_while(|&word| word != flag).nth(1);
        // The second is Intel's.
        let port = after("--control-port").or_else(|| after("--upstream-port"))?;
        Some(format!("{port}\n{}", after("--pgid")?))
    })
}

fn slurm_step() -> Option<String> {
    variable("SLURM_STEP_ID")?;
    values(&["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_SRUN_COMM_PORT"])
}

fn slurm_size() -> Option<u32> {
    number(&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"])
}

/// A field of `/proc/PID/stat`, numbered as in its manual.
fn status_field(pid: u64, field: usize) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&status).rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok()
}

fn ancestors() -> impl Iterator<Item = u64> {
    const PARENT: usize = 4;
    std::iter::successors(Some(std::process::id().into()), |&pid| status_field(pid, PARENT))
        .skip(1)
        .take(64)
}

/// When the process began that set this variable for us.
fn start_of_launcher(name: &str) -> Option<SystemTime> {
    const START: usize = 22;
    variable(name)?;
    let launcher = ancestors().find(|pid| {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        !variables.split(|&byte| byte == 0).any(|entry| entry.starts_with(name.as_bytes()))
    })?;
    let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second().max(1);
    let age_ns = (clock::now_ns() as u64).checked_sub(status_field(launcher, START)? * tick_ns)?;
    SystemTime::now().checked_sub(Duration::from_nanos(age_ns))
}
