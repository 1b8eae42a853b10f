//! Finds out from the environment which launch a process is a rank of.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use longpole_spool::launcher;
use longpole_trace::store::{Member, Worker};
use twox_hash::XxHash3_64;

use super::lineage::{self, Origin, Relative};

/// How far apart torchrun's agents may start their workers.
const AGENTS_APART: Duration = Duration::from_secs(3);
/// How far apart a script may start ranks that do not run at the same time.
const STARTED_APART: Duration = Duration::from_secs(15);

/// A launch of several ranks, as one of them sees it.
#[derive(Clone, Debug)]
pub struct Launch {
    pub member: Member,
    pub size: Option<u32>,
    /// The id for a default name, which unrelated launches would share unawares, so it takes more
    /// evidence. `None` if there is too little.
    pub strict_id: Option<String>,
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

fn hashed(parts: &[Option<&str>]) -> String {
    format!("{:010x}", XxHash3_64::oneshot(format!("{parts:?}").as_bytes()) >> 24)
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl Launch {
    /// Only the innermost launcher counts: the variables of those around it differ between hosts.
    pub fn find() -> Option<Self> {
        let rank = own_rank()?;
        let (identity, size) = match rank_variable()? {
            "RANK" if variable("TORCHELASTIC_RUN_ID").is_some() => return Self::of_torchrun(rank),
            "RANK" => return Self::by_hand(rank),
            "SLURM_PROCID" => (slurm_step()?, slurm_size()),
            _ => (mpi().or_else(slurm_step)?, mpi_size().or_else(slurm_size)),
        };
        Self::new(&[Some(&identity)], rank, size)
    }

    fn new(identity: &[Option<&str>], rank: u32, size: Option<u32>) -> Option<Self> {
        let launch =
            hashed(&[Some(&hashed(identity)), size.map(|size| size.to_string()).as_deref()]);
        let member = Member { launch: launch.clone(), rank, not_before: None, worker: None };
        (size != Some(1)).then_some(Self { member, size, strict_id: Some(launch) })
    }

    /// torchrun's id is `none` unless the user gives one, and its port is the same each time. An
    /// agent's folder for logs is its own. The size is no part of the identity, as it may change.
    fn of_torchrun(rank: u32) -> Option<Self> {
        let (size, job, host) = (number(&["WORLD_SIZE"]), slurm_job(), host());
        let Origin { setter: agent, first: worker } = Origin::of("TORCHELASTIC_RUN_ID");
        let is_agent_alone = size.is_some() && number(&["LOCAL_WORLD_SIZE"]) == size;
        let logs = variable("TORCHELASTIC_ERROR_FILE").and_then(|file| {
            // LOGS/attempt_0/LOCAL_RANK/error.json
            Some(Path::new(&file).ancestors().nth(3)?.display().to_string())
        });
        let not_before = agent.and_then(Relative::start);
        let agent = hashed(&[Some(&host), logs.as_deref(), agent.map(Relative::id).as_deref()]);
        let own = logs.filter(|_| is_agent_alone).map(|logs| hashed(&[Some(&host), Some(&logs)]));
        // With an id of the user's, hosts may come and go, the master's too.
        let named = variable("TORCHELASTIC_RUN_ID").filter(|run| run != "none");
        let may_be_new = named.is_some() && !is_agent_alone;
        let identity = named.or(own.clone()).or_else(master);
        let launch = hashed(&[identity.as_deref(), job.as_deref()]);
        // Its count of restarts leaves out those for a change of hosts.
        let start = values(&["TORCHELASTIC_RESTART_COUNT", "RANK", "WORLD_SIZE", "MASTER_PORT"]);
        let worker = Worker {
            id: hashed(&[Some(&agent), worker.map(Relative::id).as_deref(), start.as_deref()]),
            agent,
            slot: number(&["LOCAL_RANK"]).unwrap_or(rank),
            ranks: size.unwrap_or(u32::MAX),
            is_agent_alone,
            patient_until: Instant::now() + if may_be_new { AGENTS_APART } else { Duration::ZERO },
        };
        let strict_id = own.or(Some(launch.clone()));
        let member = Member { launch, rank, not_before, worker: Some(worker) };
        Some(Self { member, size, strict_id })
    }

    /// A script has set `RANK`, on its own or under a launcher.
    fn by_hand(rank: u32) -> Option<Self> {
        let size = number(&["WORLD_SIZE"]).or_else(mpi_size).or_else(slurm_size);
        let master = master();
        let is_local = |address: String| {
            address.starts_with("127.") || ["localhost", "::1", "0.0.0.0"].contains(&&*address)
        };
        let only_host = variable("MASTER_ADDR").is_some_and(is_local).then(host);
        // A launcher that was run for each rank tells nothing.
        let of_mpi = mpi().filter(|_| mpi_size() != Some(1));
        let launcher = of_mpi.or_else(|| slurm_step().filter(|_| slurm_size() != Some(1)));
        if launcher.is_some() {
            let identity = [&launcher, &master, &only_host].map(Option::as_deref);
            return Self::new(&identity, rank, size);
        }
        values(&["WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"])?;
        let job = slurm_job();
        let mut launch = Self::new(&[&job, &master, &only_host].map(Option::as_deref), rank, size)?;
        let Origin { setter, first } = Origin::of("RANK");
        // A shell at a prompt starts one launch after another.
        let recently = SystemTime::now().checked_sub(STARTED_APART);
        launch.member.not_before = setter.or(first).and_then(Relative::start).max(recently);
        // Two launches that one script runs at once cannot have the same port.
        launch.strict_id = master.and(setter).map(|script| {
            hashed(&[Some(&launch.member.launch), Some(&host()), Some(&script.id())])
        });
        Some(launch)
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

fn master() -> Option<String> {
    values(&["MASTER_ADDR", "MASTER_PORT"])
}

fn mpi_size() -> Option<u32> {
    number(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"])
}

fn mpi() -> Option<String> {
    const OPEN_MPI: [&str; 3] =
        ["OMPI_MCA_orte_precondition_transports", "OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE"];
    let of_hydra = || variable("PMI_RANK").and_then(|_| hydra());
    of_hydra().or_else(|| values(&OPEN_MPI)).or_else(|| values(&["PALS_APID", "PMI_JOBID"]))
}

/// Hydra puts no id in the environment, but tells each host's proxy where `mpiexec` listens.
fn hydra() -> Option<String> {
    lineage::ancestors().find_map(|pid| {
        let command = lineage::command_of(pid)?;
        let command = String::from_utf8_lossy(&command);
        let after = |flag| command.split('\0').skip_while(|&word| word != flag).nth(1);
        // The second is Intel's.
        let port = after("--control-port").or_else(|| after("--upstream-port"))?;
        Some(format!("{port}\n{}", after("--pgid")?))
    })
}

fn slurm_job() -> Option<String> {
    values(&["SLURM_JOB_ID", "SLURM_RESTART_COUNT"])
}

fn slurm_step() -> Option<String> {
    variable("SLURM_STEP_ID")?;
    values(&["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_SRUN_COMM_PORT"])
}

fn slurm_size() -> Option<u32> {
    number(&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"])
}
