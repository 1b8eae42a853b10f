//! What the launchers of parallel programs tell a process, and what we tell one on another host.

use std::ffi::CStr;

/// Where launchers put a process's rank, most specific first.
const RANK_VARIABLES: [&str; 7] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

/// Names a file in the recording that exists while processes with no recorder may add to it.
pub const INVITATION_VARIABLE: &str = "LONGPOLE_INVITATION";
/// Names the `longpole` that such a process is to run under.
pub const RECORDER_VARIABLE: &str = "LONGPOLE_RECORDER";
/// The variables that Open MPI passes to other hosts, as with `-x`. Unlike the public list, this
/// one goes together with the user's own `-x`.
pub const FORWARDED_VARIABLE: &str = "OMPI_MCA_mca_base_env_list_internal";
/// That public list, which `mpirun` refuses beside the other.
pub const USERS_FORWARDED_VARIABLE: &str = "OMPI_MCA_mca_base_env_list";

/// Tells one boot of one host from all others. A spool's name ends with it.
pub fn boot_tag(read: impl Fn(&CStr) -> Vec<u8>) -> String {
    // Copies of a virtual machine have one boot id.
    let text =
        [c"/proc/sys/kernel/random/boot_id", c"/proc/sys/kernel/hostname"].map(read).concat();
    let hash =
        text.iter().fold(0u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("-{hash:08x}")
}

/// The variable that holds a process's rank, and its value.
pub fn rank<T: AsRef<[u8]>>(variable: impl Fn(&str) -> Option<T>) -> Option<(&'static str, T)> {
    /// Slurm numbers the steps that are no `srun`, such as `salloc`'s shell, from here.
    const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
    let (name, value) = RANK_VARIABLES.iter().find_map(|&name| Some((name, variable(name)?)))?;
    let step = || str::from_utf8(variable("SLURM_STEP_ID")?.as_ref()).ok()?.parse::<u32>().ok();
    let is_job_script = name == "SLURM_PROCID"
        && value.as_ref() == b"0"
        && variable("SLURM_JOB_ID").is_some()
        && step().is_none_or(|step| step >= FIRST_SPECIAL_STEP);
    (!is_job_script).then_some((name, value))
}
