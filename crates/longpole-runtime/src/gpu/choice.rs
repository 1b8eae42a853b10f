//! Which launches get counters, and which group of them.

use std::collections::BTreeMap;
use std::time::Duration;

use longpole_spool::gpu::Launch;
use longpole_spool::message::Message;

use crate::{session, thread};

struct Kernel {
    is_chosen: bool,
    launches: u64,
}

/// A GPU, and perhaps a kernel with its grid, its workgroup and that one's shared memory.
type Queue = (u64, Option<(usize, Option<([u64; 3], [u32; 3])>, Option<u32>)>);

pub struct Choice {
    kernels: Vec<Kernel>,
    /// Places among the kernels, for each GPU. Code that is loaded again has a new id and the same symbol.
    by_id: BTreeMap<(u64, u64), usize>,
    by_symbol: BTreeMap<(u64, Vec<u8>), usize>,
    /// The launches that have been counted.
    counted: BTreeMap<Queue, u64>,
}

impl Choice {
    pub const fn new() -> Self {
        Self {
            kernels: Vec::new(),
            by_id: BTreeMap::new(),
            by_symbol: BTreeMap::new(),
            counted: BTreeMap::new(),
        }
    }

    /// Returns the launch's turn, which modulo the number of groups is its group.
    pub fn turn(
        &mut self,
        gpu: u64,
        kernel: u64,
        symbol: impl FnOnce() -> Vec<u8>,
        launch: &Launch,
    ) -> Option<usize> {
        let options = super::options();
        let kernel = *self.by_id.entry((gpu, kernel)).or_insert_with(|| {
            *self.by_symbol.entry((gpu, symbol())).or_insert_with_key(|(_, symbol)| {
                let is_chosen = !options.has_kernel_filter || ask_recorder(symbol);
                self.kernels.push(Kernel { is_chosen, launches: 0 });
                self.kernels.len() - 1
            })
        });
        let Kernel { is_chosen, launches } = &mut self.kernels[kernel];
        *launches += 1;
        let is_due = options.iterations.is_empty()
            || options.iterations.iter().any(|range| (range.first..=range.last).contains(launches));
        (*is_chosen && is_due).then_some(())?;
        let geometry = launch.geometry.map(|it| (it.grid, it.workgroup));
        let queue =
            (gpu, options.turns_per_kernel.then_some((kernel, geometry, launch.shared_bytes)));
        let counted = self.counted.entry(queue).or_default();
        *counted += 1;
        Some(((*counted - 1) / u64::from(options.group_interval.max(1))) as usize)
    }

    pub fn warn_if_none_was_chosen(&self) {
        if !self.kernels.is_empty() && self.counted.is_empty() {
            thread::warn(
                "a process got no counters, since none of its launches passed the filters of kernels and iterations",
            );
        }
    }
}

/// The recorder has the demangler and the regular expressions.
fn ask_recorder(symbol: &[u8]) -> bool {
    const PATIENCE: Duration = Duration::from_secs(10);
    let answer = session::ask(PATIENCE, |request| Message::KernelQuestion { request, symbol });
    if answer.is_none() {
        thread::warn(
            "the recorder did not say in time whether a kernel passes the filters, so it got no counters",
        );
    }
    answer.is_some_and(|file| file.length().is_ok_and(|length| length > 0))
}
