//! `MPI_Init` and `MPI_Finalize`, and what tells one job's ranks from another's.

use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use longpole_spool::mpi::{Action, Part};

use super::call::Call;
use super::communicators;
use super::library::{Abi, Predefined};
use super::table::mix;
use crate::{sys, thread};

static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// What launchers give all ranks of a job alike. An inner launcher comes before an outer one.
const JOB_VARIABLES: [&[&str]; 8] = [
    &["I_MPI_HYDRA_UUID"],
    &["PMIX_NAMESPACE"],
    &["OMPI_MCA_ess_base_jobid"],
    &["PALS_APID"],
    &["ALPS_APP_ID"],
    &["MPIRUN_ID"],
    &["FLUX_JOB_ID"],
    &["SLURM_JOB_ID", "SLURM_STEP_ID"],
];

pub fn is_running() -> bool {
    IS_RUNNING.load(Acquire)
}

pub fn begin(call: &mut Call) {
    if !call.run() {
        return;
    }
    let world = communicators::register_predefined(call.library);
    let hydra = (call.library.abi == Abi::Mpich).then(hydra_job).flatten();
    let name = hydra.or_else(named_job).unwrap_or_default();
    let object = name.into_iter().fold(0, |hash, byte| mix(hash, byte.into()));
    let (peer, members) = (Some(world.rank), Some(world.size));
    call.record(Part { action: Action::Rank, object, peer, members, ..Part::default() });
    call.record(communicators::next_round(
        call.library.communicator(Predefined::World),
        Action::Meet,
    ));
    IS_RUNNING.store(true, Release);
}

pub fn end(call: &mut Call) {
    let world = call.library.communicator(Predefined::World);
    if call.run() {
        IS_RUNNING.store(false, Release);
        call.record(communicators::next_round(world, Action::Meet));
    }
}

pub fn refuse_session(call: &mut Call) {
    call.run();
    thread::warn(
        "MPI sessions are not followed, only communicators that descend from MPI_COMM_WORLD",
    );
}

fn named_job() -> Option<Vec<u8>> {
    JOB_VARIABLES.iter().find_map(|names| {
        let values = names.iter().map(|name| Some(std::env::var_os(name)?.into_vec()));
        Some(values.collect::<Option<Vec<_>>>()?.join(&0))
    })
}

/// MPICH's launcher names the job only to its proxy on each host, which is one of our ancestors.
fn hydra_job() -> Option<Vec<u8>> {
    const MOST_ANCESTORS: usize = 8;
    let parent_of = |pid: &u32| {
        let status = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = status.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
    };
    std::iter::successors(Some(sys::parent_pid()), parent_of).take(MOST_ANCESTORS).find_map(|pid| {
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let words = || command.split(|&byte| byte == 0);
        let value = |flag: &[u8]| words().skip_while(|word| *word != flag).nth(1);
        Some([value(b"--control-port")?, value(b"--pgid")?].join(&0))
    })
}
