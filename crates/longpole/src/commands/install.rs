//! What goes beside the binary: links, completions and manual pages.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, Command};
use clap_complete::Shell;

use crate::print::{self, make_folder};

const TOOLS: [&str; 3] = ["rocprofv3", "rocprof-compute", "hosttrace"];

#[derive(Args)]
#[command(
    after_help = "Example:\n  longpole links ~/bin    then put ~/bin ahead of ROCm on the PATH"
)]
pub struct Links {
    /// Where to make them [default: beside longpole]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Replace links that lead elsewhere. A file is never replaced
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
#[command(after_help = "Examples:
  longpole completions bash > ~/.local/share/bash-completion/completions/longpole
  longpole completions fish > ~/.config/fish/completions/longpole.fish")]
pub struct Completions {
    /// Whose script to print
    shell: Shell,
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  longpole man ~/.local/share/man/man1    then: man longpole-path"
)]
pub struct Man {
    /// Where to write them
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn link(arguments: &Links) -> Result<()> {
    let binary = super::own_binary()?;
    let beside = binary.parent().unwrap_or(Path::new("/"));
    let folder = arguments.folder.as_deref().unwrap_or(beside);
    make_folder(folder)?;
    // A folder that holds both can then be moved.
    let target = match (folder.canonicalize().is_ok_and(|real| real == beside), binary.file_name())
    {
        (true, Some(name)) => Path::new(name),
        _ => &binary,
    };
    let links = TOOLS.map(|tool| folder.join(tool));
    let is_ours = |link: &Path| link.canonicalize().is_ok_and(|real| real == binary);
    for link in links.iter().filter(|link| !is_ours(link) && link.symlink_metadata().is_ok()) {
        let shown = link.display();
        ensure!(
            link.is_symlink(),
            "{shown} is in the way. Choose another folder, and put it first on the PATH"
        );
        ensure!(
            arguments.force,
            "{shown} leads to something else. Choose another folder, or replace it with --force"
        );
    }
    for link in &links {
        if !is_ours(link) {
            _ = fs::remove_file(link);
            std::os::unix::fs::symlink(target, link).map_err(|cause| {
                anyhow::anyhow!("cannot make {}: {cause}. Name a folder of your own, as in: longpole links ~/bin", link.display())
            })?;
        }
        print::note(&format!("{} leads to longpole", link.display()));
    }
    Ok(())
}

/// The generators would offer the hidden commands too.
fn public_commands() -> Command {
    let all = crate::command();
    Command::new("longpole")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

pub fn complete(arguments: &Completions) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut public_commands(), "longpole", &mut script);
    print::to_stdout(String::from_utf8_lossy(&script).into())
}

pub fn write_manual(Man { folder }: &Man) -> Result<()> {
    make_folder(folder)?;
    let mut top = public_commands();
    top.build();
    for command in top.get_subcommands().chain([&top]) {
        let examples = command.get_after_help().map(ToString::to_string);
        let page = clap_mangen::Man::new(command.clone().after_help(None))
            .source(concat!("longpole ", env!("CARGO_PKG_VERSION")));
        let mut text = Vec::new();
        page.render(&mut text)?;
        let mut text = String::from_utf8_lossy(&text).into_owned();
        if let Some(examples) = examples {
            // Not filled, since their columns line up.
            let mut section = clap_mangen::roff::Roff::new();
            section.control("SH", ["EXAMPLES"]).control("nf", []);
            examples.lines().for_each(|line| _ = section.text([clap_mangen::roff::roman(line)]));
            text += &section.control("fi", []).to_roff();
        }
        print::to_file(&folder.join(page.get_filename()), &text)?;
    }
    print::note(&format!("wrote the manual pages into {}", folder.display()));
    Ok(())
}
