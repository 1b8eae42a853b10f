//! `trace --list-avail`: the counters and the ways of PC sampling that rocprofiler-sdk offers.

use anyhow::{Context, Result, bail, ensure};
use longpole_spool::rocprofiler::{
    self, Agent, Counter, OpenError, PC_SAMPLING_VARIABLE, REMEDY, Release, Sdk,
};

use crate::print::{self, Screen};

pub fn run() -> Result<()> {
    // SAFETY: no other thread has been started yet.
    unsafe { std::env::set_var(PC_SAMPLING_VARIABLE, "1") };
    let sdk = open()?;
    let mut gpus = sdk.list_agents().context("rocprofiler-sdk cannot list the GPUs")?;
    gpus.retain(|agent| agent.is_gpu);
    ensure!(
        !gpus.is_empty(),
        "{} finds no AMD GPU. Check that the amdgpu driver is loaded, and that you may open /dev/kfd",
        sdk.path.display()
    );
    let sections: Vec<_> =
        gpus.iter().enumerate().map(|(number, gpu)| describe(&sdk, number, gpu)).collect();
    print::to_stdout(sections.join("\n"))
}

pub fn open() -> Result<Sdk> {
    for path in rocprofiler::installed_files() {
        match Sdk::open(&path) {
            Err(OpenError::Load { .. })
                if path.is_relative() && rocprofiler::chosen_file().is_none() => {}
            outcome => return Ok(outcome?),
        }
    }
    bail!(
        "AMD's rocprofiler-sdk is not under ROCM_PATH or /opt/rocm, nor on the loader's path. {REMEDY}"
    )
}

fn describe(sdk: &Sdk, number: usize, gpu: &Agent) -> String {
    let screen = Screen::of_stdout();
    let Agent { node, architecture, product, .. } = gpu;
    let title = format!("GPU {number} (agent {node}): {architecture} {product}");
    let sampling = match sdk.list_sampling_offers(gpu) {
        Ok(offers) if offers.is_empty() => "  None on this GPU\n".into(),
        Ok(offers) => offers.iter().map(|offer| format!("  {}\n", offer.as_flags())).collect(),
        Err(refusal) => format!("  None with this GPU and driver: {refusal}\n"),
    };
    let counters = match sdk.list_counters(gpu) {
        Ok(mut counters) => {
            counters.retain(|counter| !counter.is_constant);
            counters.sort_by(|left, right| left.name.cmp(&right.name));
            counters.iter().map(|counter| describe_counter(sdk, counter, screen)).collect()
        }
        Err(refusal) => format!("  None that this rocprofiler-sdk knows: {refusal}\n"),
    };
    format!(
        "{}PC sampling\n{sampling}Counters, for --pmc\n{counters}",
        screen.heading(title.trim_end())
    )
}

fn describe_counter(sdk: &Sdk, counter: &Counter, screen: Screen) -> String {
    // 0.6 knows the dimensions only in a process that has started HSA.
    let dimensions =
        if sdk.release == Release::One { sdk.list_dimensions(counter) } else { Vec::new() };
    let dimensions: Vec<_> =
        dimensions.iter().map(|it| format!("{}[{}]", it.name, it.instances)).collect();
    let facts = [
        ("    ", &counter.description),
        ("    Block: ", &counter.block),
        ("    Expression: ", &counter.expression),
        ("    Instances: ", &dimensions.join(" ")),
    ];
    let facts = facts.iter().filter(|(_, text)| !text.is_empty());
    let facts: String = facts.map(|(label, text)| screen.hanging(label, text)).collect();
    format!("  {}\n{facts}", counter.name)
}
