//! `--gpu-id`, `--dispatch` and `--kernel`.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::HashSet;
use longpole_analysis::kernel_names::common_name;

use super::Kernel;
use crate::error::some_of;
use crate::workload::Dispatches;
use crate::{Error, Place};

const LIST_THEM: &str = "--list-stats lists them";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DispatchIds {
    One(u64),
    After(u64),
}

/// An empty list chooses all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub gpus: Vec<u64>,
    /// The list of GPUs is for other workloads too, so this one need not have all of them.
    pub shares_gpus: bool,
    pub dispatches: Vec<DispatchIds>,
    /// By their rank among the dispatches that the other two leave.
    pub kernels: Vec<i64>,
    /// In the place of those: one that is spelled as any tool would.
    pub kernel_name: Option<String>,
}

impl Filter {
    pub(super) fn choose_dispatches(
        &self,
        dispatches: &mut Dispatches,
        workload: &Path,
    ) -> Result<(), Error> {
        let place = Place::of(workload);
        if !self.gpus.is_empty() {
            let present: BTreeSet<_> =
                dispatches.launches.iter().map(|launch| launch.gpu).collect();
            let absent: Vec<_> = self.gpus.iter().filter(|gpu| !present.contains(gpu)).collect();
            if absent.len() == self.gpus.len() || !absent.is_empty() && !self.shares_gpus {
                return Err(place.error(
                    format!("nothing ran on GPU {}", some_of(absent)),
                    format!("Choose from {}", some_of(present)),
                ));
            }
            dispatches.keep_where(|launch| self.gpus.contains(&launch.gpu));
        }
        if !self.dispatches.is_empty() {
            let present: BTreeSet<_> = dispatches.launches.iter().map(|launch| launch.id).collect();
            let mut chosen = HashSet::default();
            for &ids in &self.dispatches {
                let (range, what) = match ids {
                    DispatchIds::One(id) => (id..=id, id.to_string()),
                    DispatchIds::After(id) => {
                        (id.saturating_add(1)..=u64::MAX, format!("after {id}"))
                    }
                };
                if present.range(range.clone()).next().is_none() {
                    return Err(place.error(
                        format!("there is no dispatch {what}"),
                        format!("The ids are {}; {LIST_THEM}", some_of(&present)),
                    ));
                }
                chosen.extend(present.range(range).copied());
            }
            dispatches.keep_where(|launch| chosen.contains(&launch.id));
        }
        Ok(())
    }

    /// Returns the ranks that were chosen.
    pub(super) fn choose_kernels(
        &self,
        dispatches: &mut Dispatches,
        kernels: &[Kernel],
        workload: &Path,
    ) -> Result<Vec<usize>, Error> {
        let rank = |&index: &i64| {
            let remedy = || {
                let last = kernels.len().saturating_sub(1);
                let is_narrowed = !(self.dispatches.is_empty() && self.gpus.is_empty());
                let among = if is_narrowed { " among the chosen dispatches" } else { "" };
                format!("Kernels count from 0 to {last}{among}; {LIST_THEM}")
            };
            let rank = usize::try_from(index).ok().filter(|&rank| rank < kernels.len());
            rank.ok_or_else(|| {
                Place::of(workload).error(format!("there is no kernel {index}"), remedy())
            })
        };
        let ranks = match self.kernel_name.as_deref().map(common_name) {
            None => self.kernels.iter().map(rank).collect::<Result<Vec<_>, _>>()?,
            Some(name) => {
                match kernels.iter().position(|kernel| common_name(&kernel.name) == name) {
                    Some(rank) => vec![rank],
                    None => {
                        return Err(Place::of(workload).error(
                            "that kernel has no counters here",
                            "Choose another, or profile it",
                        ));
                    }
                }
            }
        };
        if !ranks.is_empty() {
            let names: HashSet<_> = ranks.iter().map(|&rank| &*kernels[rank].name).collect();
            dispatches.keep_where(|launch| names.contains(&*launch.kernel));
        }
        Ok(ranks)
    }
}
