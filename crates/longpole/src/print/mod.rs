//! Everything that the commands print.

mod machine;
mod screen;
mod short_names;
mod units;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use longpole_analysis::Summary;
use longpole_trace::Trace;
use tempfile::NamedTempFile;

pub use longpole_formats::spreadsheet::inert;
pub use machine::{csv, csv_cell, csv_text, json, json_text, plain, records_as_csv, xml_text};
pub use screen::{Screen, Table, printable};
pub use short_names::{short_names, without_middle};
pub use units::{bytes, count, counted, duration, percent};

const NOTICEABLE: Duration = Duration::from_millis(500);

static SHOWS_WARNINGS: AtomicBool = AtomicBool::new(true);

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Csv,
}

pub fn to_stdout(text: String) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write to standard output")
}

pub fn to_file(path: &Path, text: &str) -> Result<()> {
    replace_file(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// An earlier file gives way only to a whole one. Links, devices and pipes are written through.
fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let earlier = path.symlink_metadata().ok().filter(|it| it.is_file());
    let aside = earlier.and_then(|earlier| {
        File::options().write(true).open(path).ok()?;
        let aside = NamedTempFile::new_in(Path::new(".").join(path.parent()?)).ok()?;
        aside.as_file().set_permissions(earlier.permissions()).ok().map(|()| aside)
    });
    let Some(aside) = aside else { return std::fs::write(path, text) };
    aside.as_file().write_all(text.as_bytes())?;
    // A file that is mounted by itself, or is another user's, may only be written in place.
    aside.persist(path).map(drop).or_else(|_| std::fs::write(path, text))
}

pub fn make_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// One line on standard error. If that is closed, there is nobody to tell.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(format!("longpole: {}\n", screen::printable(text)).as_bytes());
}

pub fn note_written(path: &Path) {
    note(&format!("wrote {}", path.display()));
}

pub fn warn(text: &str) {
    if SHOWS_WARNINGS.load(Relaxed) {
        note(&format!("warning: {text}"));
    }
}

/// A note from another thread, which takes the line of any progress bar. It is silenced with the warnings.
pub fn interject(text: &str) {
    if SHOWS_WARNINGS.load(Relaxed) {
        let mut stderr = io::stderr().lock();
        if stderr.is_terminal() {
            let _ = stderr.write_all(b"\r\x1b[K");
        }
        note(text);
    }
}

pub fn silence_warnings() {
    SHOWS_WARNINGS.store(false, Relaxed);
}

pub fn warn_of(trace: &Trace) {
    crate::report::problems(trace).iter().for_each(|problem| warn(problem));
}

/// Runs a pass over a trace's spans, with a bar on a terminal if it takes long.
pub fn with_progress<T>(
    trace: &Trace,
    activity: &'static str,
    pass: impl FnOnce(&(dyn Fn(u64) + Sync)) -> T,
) -> T {
    let style = ProgressStyle::with_template("longpole: {msg} [{wide_bar}] {percent}%")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::hidden().with_message(activity).with_style(style.progress_chars("=> "));
    bar.set_length(trace.span_count());
    let shown = std::sync::Once::new();
    let result = pass(&|spans| {
        if bar.elapsed() >= NOTICEABLE {
            shown.call_once(|| bar.set_draw_target(indicatif::ProgressDrawTarget::stderr()));
        }
        bar.inc(spans);
    });
    bar.finish_and_clear();
    result
}

pub fn summarise(trace: &Trace) -> Result<Summary<'_>> {
    Ok(with_progress(trace, "summarising", |progress| {
        longpole_analysis::summarise(trace, progress)
    })?)
}

/// For work whose length is not known beforehand.
pub fn with_spinner<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (working, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let style = ProgressStyle::with_template("longpole: {msg}, {elapsed}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let spinner = ProgressBar::new_spinner().with_style(style);
            while done.recv_timeout(NOTICEABLE) == Err(RecvTimeoutError::Timeout) {
                spinner.set_message(activity);
            }
            spinner.finish_and_clear();
        });
        let _working = working;
        work()
    })
}
