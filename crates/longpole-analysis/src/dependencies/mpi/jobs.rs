//! Tells which processes are the ranks of one job.

use foldhash::{HashMap, HashSet};
use longpole_trace::{Action, Catalog, Id, SyncStep};

use super::is_mpi;

#[derive(Clone, Copy)]
pub struct Rank {
    pub job: u32,
    pub number: u32,
    /// From the start of the first loss of records to the end of the last.
    pub loss: Option<(i64, i64)>,
    pub cut_short: bool,
}

/// What a process says of itself.
#[derive(Clone, Copy, Default)]
struct Claim {
    job: Option<u64>,
    job_size: Option<u32>,
    rank: Option<u32>,
    loss: Option<(i64, i64)>,
    calls_mpi: bool,
}

/// For each process. A shell or a child that only shares a rank's number is no rank.
pub fn ranks(catalog: &Catalog, steps: &[SyncStep]) -> Vec<Option<Rank>> {
    let processes = catalog.processes.rows();
    let mut claims: Vec<_> =
        processes.iter().map(|process| Claim { rank: process.rank, ..Claim::default() }).collect();
    let mut by_first_call = Vec::new();
    for step in steps {
        let process = catalog.lanes[step.lane].process.index();
        let claim = &mut claims[process];
        match step.action {
            Action::Rank => {
                (claim.job, claim.job_size, claim.rank) =
                    (Some(step.object), step.members, step.peer)
            }
            Action::Lost => {
                let (start_ns, end_ns) = claim.loss.unwrap_or((step.start_ns, step.end_ns));
                claim.loss = Some((start_ns, end_ns.max(step.end_ns)));
            }
            action if is_mpi(action) && !claim.calls_mpi => {
                claim.calls_mpi = true;
                by_first_call.push(process);
            }
            _ => {}
        }
    }
    let is_one_job = is_one_job(by_first_call.iter().map(|&process| &claims[process]));
    let mut ranks = vec![None; processes.len()];
    let (mut jobs, mut runs) = (HashMap::default(), HashMap::<_, u32>::default());
    for process in by_first_call {
        let Claim { job, job_size, rank: Some(number), loss, .. } = claims[process] else {
            continue;
        };
        // Jobs that look alike are taken to have run one after another.
        let looks = (!is_one_job).then_some((job, job_size));
        let run = runs.entry((looks, number)).or_default();
        *run += 1;
        let next_job = jobs.len() as u32;
        let job = *jobs.entry((looks, *run)).or_insert(next_job);
        ranks[process] = Some(Rank { job, number, loss, cut_short: processes[process].cut_short });
    }
    ranks
}

/// A whole job, whatever its launcher told each host.
fn is_one_job<'a>(claims: impl Iterator<Item = &'a Claim> + Clone) -> bool {
    let mut seen = HashSet::default();
    claims.clone().all(|claim| seen.insert(claim.rank))
        && claims.filter_map(|claim| claim.job_size).all(|size| size as usize == seen.len())
}
