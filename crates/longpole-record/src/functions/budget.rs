//! Keeps the cost of tracing calls near a share of each thread's time, by muting functions.
//!
//! A thread earns credit as its own time passes, and each call spends some. When it has none left,
//! its most-called functions are muted until the rest would have stayed within the share.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::HashMap;
use longpole_spool::MUTED_FILE;
use longpole_spool::event::{self, Tag};
use longpole_spool::layout::Spool;

/// Credit to begin with, and after each muting, so that each rests on many calls.
const GRACE_NS: f64 = 2e6;
/// A burst may spend what was earned in this long.
const MEMORY_NS: f64 = 1e9;
/// The runtime measures a call whose code and data are in the cache.
const COLD_FACTOR: f64 = 1.5;

pub struct Budget {
    share: f64,
    list: File,
    /// By function number.
    is_muted: Vec<bool>,
    count: u32,
}

/// One thread's.
#[derive(Default)]
pub struct Account {
    /// Less the grace.
    credit_ns: f64,
    /// Since its credit was last full, or it last ran out.
    calls: HashMap<u32, u32>,
    own_ns: f64,
}

impl Budget {
    pub fn new(share: f64, spool_folder: &Path) -> io::Result<Self> {
        let list = File::create(spool_folder.join(MUTED_FILE))?;
        Ok(Self { share, list, is_muted: Vec::new(), count: 0 })
    }

    fn has_muted(&self, function: u32) -> bool {
        self.is_muted.get(function as usize) == Some(&true)
    }

    /// `events` took `elapsed_ns`. Returns the functions that are muted for that.
    pub fn charge(
        &mut self,
        account: &mut Account,
        events: &[AtomicU64],
        elapsed_ns: i64,
        probe_ns: f64,
    ) -> Vec<u32> {
        let (call_ns, mut all, mut charged) = (probe_ns * COLD_FACTOR, 0, 0);
        for tag in events.iter().skip(1).step_by(2).map(|tag| Tag(tag.load(Relaxed))) {
            if matches!(tag.kind(), event::ENTER | event::TAIL_ENTER) {
                all += 1;
                // The program may be far ahead, and have muted it long ago.
                if !self.has_muted(tag.function()) {
                    *account.calls.entry(tag.function()).or_default() += 1;
                    charged += 1;
                }
            }
        }
        let own_ns = (elapsed_ns as f64 - f64::from(all) * call_ns).max(0.0);
        account.own_ns += own_ns;
        account.credit_ns += own_ns * self.share - f64::from(charged) * call_ns;
        if account.credit_ns >= MEMORY_NS * self.share {
            *account = Account { credit_ns: MEMORY_NS * self.share, ..Account::default() };
        }
        if account.credit_ns >= -GRACE_NS {
            return Vec::new();
        }
        let Account { calls, own_ns, .. } = std::mem::take(account);
        let mut calls = Vec::from_iter(calls.into_iter().filter(|it| !self.has_muted(it.0)));
        calls.sort_unstable_by_key(|&(function, calls)| (std::cmp::Reverse(calls), function));
        let cost_ns = |calls: u32| f64::from(calls) * call_ns;
        let mut left_ns: f64 = calls.iter().map(|it| cost_ns(it.1)).sum();
        // Those that cost little may fit once the others are gone.
        let least_ns = calls.first().map_or(0.0, |it| cost_ns(it.1) / 64.0);
        let costly = calls.into_iter().take_while(|&(_, calls)| {
            let is_over = left_ns > own_ns * self.share && cost_ns(calls) >= least_ns;
            left_ns -= cost_ns(calls);
            is_over
        });
        self.mute(costly.map(|(function, _)| function).collect()).unwrap_or_default()
    }

    fn mute(&mut self, functions: Vec<u32>) -> io::Result<Vec<u32>> {
        self.list.write_all(&Vec::from_iter(functions.iter().flat_map(|it| it.to_le_bytes())))?;
        for &function in &functions {
            self.is_muted.resize(self.is_muted.len().max(function as usize + 1), false);
            self.is_muted[function as usize] = true;
        }
        self.count += functions.len() as u32;
        Ok(functions)
    }

    pub fn publish(&self, spool: &Spool) {
        spool.header().muted.store(self.count, Release);
    }
}
