//! Questions that take a vendor's library. A hidden command answers each in a process of its own.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Gpu, ceilings, offers};
use crate::commands::own_command;
use crate::print;

/// Libraries print things of their own, so the answer follows this on a line.
const MARK: &str = "\nlongpole's answer: ";

#[derive(Serialize, Deserialize)]
pub enum Question {
    NvidiaGpu { device: u32 },
    AmdCounters { architecture: String },
    NvidiaPasses { architecture: String, counters: Vec<String>, splits: bool },
    Ceilings(Gpu),
}

pub fn ask<T: DeserializeOwned>(question: &Question) -> Result<T> {
    let mut command = own_command("probe")?;
    let output = command.arg(serde_json::to_string(question)?).stdin(Stdio::null()).output();
    let output = output.context("cannot start longpole")?;
    let (printed, said) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let answer =
        printed.rsplit_once(MARK).and_then(|(_, rest)| rest.lines().next()).unwrap_or_default();
    ensure!(
        !answer.is_empty(),
        "the vendor's library crashed ({}): {}",
        output.status,
        said.trim()
    );
    serde_json::from_str::<Result<T, String>>(answer)?.map_err(anyhow::Error::msg)
}

pub fn answer(question: &str) -> Result<()> {
    match serde_json::from_str(question)? {
        Question::NvidiaGpu { device } => reply(Gpu::of_nvidia(device)),
        Question::AmdCounters { architecture } => reply(offers::of_amd(&architecture)),
        Question::NvidiaPasses { architecture, counters, splits } => {
            reply(offers::of_nvidia(&architecture, counters, splits))
        }
        Question::Ceilings(gpu) => reply(ceilings::measure(&gpu)),
    }
}

fn reply(answer: Result<impl Serialize>) -> Result<()> {
    let answer = serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))?;
    print::to_stdout(format!("{MARK}{answer}\n"))
}
