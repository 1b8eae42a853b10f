//! Where the report and the saved tables go.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use longpole_metrics::report::Report;
use longpole_metrics::workload::is_workload_file;

use super::Look;
use super::grid::Grid;
use crate::print::{self, Screen};

/// A file, or standard output.
pub struct Output<'a>(Option<&'a Path>);

impl<'a> Output<'a> {
    pub fn new(file: Option<&'a Path>, workloads: &[PathBuf]) -> Result<Self> {
        let real = |path: &Path| path.canonicalize().ok();
        let target = file.and_then(|file| {
            real(file).or_else(|| {
                Some(real(Path::new(".").join(file).parent()?)?.join(file.file_name()?))
            })
        });
        let is_inside = |target: &PathBuf| {
            workloads.iter().filter_map(|path| real(path)).any(|path| target.starts_with(path))
        };
        let is_input = |target: &PathBuf| {
            is_workload_file(target)
                || target.is_file()
                    && workloads.iter().any(|path| real(path).as_ref() == Some(target))
        };
        if let Some(target) = target.filter(|target| is_inside(target) && is_input(target)) {
            bail!(
                "{} would become a part of the workload, which is never written to. Choose another name",
                target.display()
            );
        }
        Ok(Self(file))
    }

    pub fn is_terminal(&self) -> bool {
        self.0.is_none() && io::stdout().is_terminal()
    }

    pub fn screen(&self) -> Screen {
        if self.0.is_some() { Screen::of_file() } else { Screen::of_stdout() }
    }

    pub fn write(&self, text: String) -> Result<()> {
        match self.0 {
            Some(path) => print::to_file(path, &text),
            None => print::to_stdout(text),
        }
    }
}

/// `--save-dfs`.
pub fn save_tables(report: &Report, folder: &Path, look: &Look) -> Result<()> {
    print::make_folder(folder)?;
    for table in report.tables.iter().filter(|table| !table.is_empty()) {
        let Grid { columns, rows } = Grid::for_saving(table, look);
        let titles: Vec<_> = columns.iter().map(|column| &*column.title).collect();
        print::to_file(
            &folder.join(format!("{}.csv", table.file)),
            &print::csv_text(&titles, rows)?,
        )?;
    }
    Ok(())
}
