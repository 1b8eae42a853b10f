//! What one sample takes from the thread that it interrupts.

use super::perf::Buffer;
use crate::{Cache, clock};

/// Measured once for each boot, which takes 5 ms.
pub fn sample_cost_ns(cache: &Cache) -> Option<i64> {
    let name = format!("sample-cost-{}", clock::host_clock().boot_id?);
    let stored = || String::from_utf8(cache.read(&name)?).ok()?.parse().ok();
    stored().or_else(|| {
        let cost_ns = measure()?;
        let _ = cache.write(&name, cost_ns.to_string().as_bytes());
        Some(cost_ns)
    })
}

/// Samples a loop that reads the clock, and takes the median of the jumps that this causes. Rarer
/// samples find the caches colder, so the figure errs on the low side.
fn measure() -> Option<i64> {
    const PERIOD_NS: u32 = 250_000;
    const SAMPLES: usize = 19;
    const PATIENCE_NS: i64 = 50_000_000;
    let mut buffer = Buffer::of_this_thread(PERIOD_NS).ok()?;
    let mut jumps = Vec::with_capacity(SAMPLES);
    let began_ns = clock::now_ns();
    // A new sample came after the look before this one, which came after the first of these.
    let mut readings = [began_ns; 2];
    while jumps.len() < SAMPLES && readings[1] - began_ns < PATIENCE_NS {
        let mut was_sampled = false;
        buffer.drain(|_| was_sampled = true);
        let now_ns = clock::now_ns();
        jumps.extend(was_sampled.then_some(now_ns - readings[0]));
        readings = [readings[1], now_ns];
    }
    jumps.sort_unstable();
    let median = (jumps.len() == SAMPLES).then(|| jumps[SAMPLES / 2]);
    median.filter(|&jump_ns| jump_ns < i64::from(PERIOD_NS / 2))
}
