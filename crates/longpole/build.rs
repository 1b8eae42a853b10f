//! Builds the library that `trace` injects, so that it can be embedded in the binary.
//!
//! Cargo cannot make one crate depend on another's `cdylib`, so this calls `rustc` itself. The
//! library is optimised in every profile: its speed and its small stack frames are part of its job.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let target = env::var("TARGET")?;
    if target != "x86_64-unknown-linux-gnu" {
        return Err(format!("longpole runs on x86_64-unknown-linux-gnu, not on {target}").into());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let spool = out.join("liblongpole_spool.rlib");
    run(rustc("longpole_spool", "DEP_LONGPOLE_SPOOL_SOURCE")?
        .arg("--crate-type=rlib")
        .arg("-o")
        .arg(&spool))?;
    run(rustc("longpole_runtime", "DEP_LONGPOLE_RUNTIME_SOURCE")?
        .args(["--crate-type=cdylib", "--cfg=longpole_injected", "-Clto", "-Cstrip=debuginfo"])
        // Our constructor must patch libraries before theirs can start threads.
        .arg("-Clink-arg=-Wl,-z,initfirst,-z,now,-z,nodelete")
        .arg(format!("--extern=longpole_spool={}", spool.display()))
        .arg("-o")
        .arg(out.join("liblongpole_runtime.so")))
}

fn rustc(name: &str, source_variable: &str) -> Result<Command, Box<dyn Error>> {
    let source = env::var(source_variable)?;
    println!("cargo::rerun-if-changed={source}");
    let mut command = Command::new(env::var("RUSTC")?);
    command
        .arg(format!("{source}/lib.rs"))
        .arg(format!("--crate-name={name}"))
        .arg(format!("--target={}", env::var("TARGET")?))
        .arg(format!("--remap-path-prefix={source}={name}"))
        .args(["--edition=2024", "-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        command.arg(format!("-Clinker={linker}"));
    }
    Ok(command)
}

fn run(command: &mut Command) -> Result<(), Box<dyn Error>> {
    let status = command.status()?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
}
