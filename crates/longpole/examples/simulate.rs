//! Writes a simulated recording, for `bench/scale.py`.

#[path = "../tests/cli/simulation.rs"]
mod simulation;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let words = Vec::from_iter(std::env::args().skip(1));
    let [path, ranks, steps, calls, kernels] = &words[..] else {
        bail!("usage: simulate RECORDING RANKS STEPS CALLS KERNELS")
    };
    let job = simulation::Job {
        ranks: ranks.parse()?,
        steps: steps.parse()?,
        calls: calls.parse()?,
        kernels: kernels.parse()?,
    };
    Ok(job.write(path.as_ref())?)
}
