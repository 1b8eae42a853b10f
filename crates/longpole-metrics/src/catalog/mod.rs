//! Panels of tables of metrics, for one architecture. `docs/catalog.md` describes the notation.

pub mod architectures;
mod compile;
mod notation;
mod panels_yaml;
mod scope;
mod selection;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use selection::ALWAYS_COLLECTED;
pub use selection::Selection;

use crate::formula::{Counter, Expr, Term};
use crate::workload::files_in;
use crate::{Error, Place};
use notation::Item;
use scope::Scope;

/// In the title of a row that is repeated for each channel.
pub(crate) const CHANNEL_MARK: &str = "{channel}";

macro_rules! files {
    ($vendor:literal: $($name:literal)*) => {
        &[$((
            concat!("catalog/", $vendor, "/", $name, ".metrics"),
            include_str!(concat!("../../catalog/", $vendor, "/", $name, ".metrics")),
        )),*]
    };
}

/// Their names and texts.
fn built_in_files(architecture: &str) -> &'static [(&'static str, &'static str)] {
    match architectures::is_nvidia(architecture) {
        true => files!("nvidia": "machine" "overview" "compute" "memory" "roofline" "verdicts"),
        false => {
            files!("amd": "machine" "overview" "dispatch" "compute" "lds" "scalar_caches" "vector_cache" "l2"
            "l2_channels" "roofline" "verdicts")
        }
    }
}

/// What counts are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Kernel,
    Wave,
    Cycle,
    Second,
}

impl Per {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Wave => "wave",
            Self::Cycle => "cycle",
            Self::Second => "second",
        }
    }
}

pub struct Catalog {
    pub architecture: String,
    /// In the order of their ids.
    pub panels: Vec<Panel>,
    terms: HashMap<String, Arc<Term>>,
    pub(crate) memories: Vec<Roof>,
    pub(crate) pipes: Vec<Roof>,
    pub(crate) bounds: Vec<Bound>,
}

pub struct Panel {
    pub id: u32,
    pub name: String,
    pub title: String,
    pub tables: Vec<Table>,
    pub(crate) is_users: bool,
}

#[derive(Default)]
pub struct Table {
    /// Such as `17.2`.
    pub id: String,
    pub name: String,
    pub title: String,
    pub description: String,
    /// What `--save-dfs` calls it, if not by its id and title.
    pub(crate) file: Option<String>,
    pub contents: Contents,
    pub(crate) name_header: String,
    pub(crate) columns: Vec<String>,
    pub metrics: Vec<Metric>,
    /// If its metrics are repeated for each channel, how many there are.
    pub(crate) channels: Option<Expr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Contents {
    #[default]
    Metrics,
    /// Metrics that are drawn as the memory diagram.
    Chart,
    Kernels,
    Dispatches,
    Specs,
    Roofline,
    PcSamples,
    /// Every counter as it was collected.
    Counters,
    /// A CSV file in the workload.
    File(String),
}

pub struct Metric {
    /// Such as `17.2.4`.
    pub id: String,
    /// The same on every architecture.
    pub name: String,
    pub title: String,
    pub unit: String,
    pub description: String,
    /// One, unless its columns have formulas of their own.
    pub terms: Vec<Arc<Term>>,
    pub(crate) cells: Vec<Source>,
}

/// Where a cell's contents come from.
pub(crate) enum Source {
    Formula(Expr),
    Label(String),
    Unit,
}

/// A level of memory with its bytes, or an execution unit with its operations of one data type.
pub(crate) struct Roof {
    pub term: Arc<Term>,
    /// Its column in `roofline.csv`.
    pub measured: Option<String>,
}

/// A verdict, whose term is its condition and has the advice as its description.
pub(crate) struct Bound {
    pub term: Arc<Term>,
    pub figures: Vec<Arc<Term>>,
}

impl Catalog {
    /// For an architecture that is not in [`architectures::all`], there are no built-in metrics.
    /// `folder` has the user's own panels, which take the place of the built-in ones.
    pub fn new(architecture: &str, per: Per, folder: Option<&Path>) -> Result<Self, Error> {
        let mut items = Vec::<Item>::new();
        for (name, text) in built_in_files(architecture) {
            items.extend(notation::read(Path::new(name), text, architecture)?);
        }
        let built_in = items.len();
        let files =
            folder.map(|folder| users_files(folder, architecture)).transpose()?.unwrap_or_default();
        let (ours, yaml): (Vec<_>, Vec<_>) =
            files.iter().partition(|path| has_extension(path, &["metrics"]));
        for path in ours {
            items.extend(notation::read(path, &crate::yaml::read_text(path)?, architecture)?);
        }
        let mut scope = Scope::new(&items, built_in, per)?;
        let mut catalog = compile::catalog(architecture, &items, built_in, &mut scope)?;
        for path in yaml {
            catalog.panels.push(panels_yaml::read(path, &mut scope)?);
        }
        catalog.terms = scope.into_terms();
        catalog.settle_panels();
        Ok(catalog)
    }

    fn settle_panels(&mut self) {
        let users: Vec<_> =
            self.panels.iter().filter(|panel| panel.is_users).map(|panel| panel.id).collect();
        let is_known = self.is_known();
        self.panels.retain(|panel| match panel.id {
            _ if panel.is_users => true,
            0 => !users.contains(&0),
            _ => {
                users.is_empty()
                    && (is_known || panel.tables.iter().all(|table| table.metrics.is_empty()))
            }
        });
        self.panels.sort_by_key(|panel| panel.id);
        if !is_known {
            (self.memories, self.pipes, self.bounds) = Default::default();
        }
    }

    pub(crate) fn is_known(&self) -> bool {
        architectures::all().contains(&&*self.architecture)
    }

    /// A roofline needs that.
    pub fn counts_operations(&self) -> bool {
        !self.pipes.is_empty()
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.panels.iter().flat_map(|panel| &panel.tables)
    }

    pub(crate) fn tables_with_panels(&self) -> impl Iterator<Item = (&Panel, &Table)> {
        self.panels.iter().flat_map(|panel| panel.tables.iter().map(move |table| (panel, table)))
    }

    pub fn term(&self, name: &str) -> Option<&Arc<Term>> {
        self.terms.get(name)
    }

    /// What the verdicts or the roofline are made of, if the word chooses them.
    pub fn terms_behind(&self, word: &str) -> Vec<&Arc<Term>> {
        match word {
            crate::report::VERDICTS => self.bounds.iter().map(|bound| &bound.term).collect(),
            _ if Selection(vec![word.into()]).has_roofline(self) => {
                self.memories.iter().chain(&self.pipes).map(|roof| &roof.term).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether any built-in formula uses it.
    pub(crate) fn knows(&self, counter: &Counter) -> bool {
        let mut built_in = self.terms.values().filter(|term| {
            built_in_files(&self.architecture)
                .iter()
                .any(|(name, _)| *term.place.path == *Path::new(name))
        });
        built_in.any(|term| term.counters().iter().any(|known| known.key == counter.key))
    }
}

impl Metric {
    pub fn counters(&self) -> Vec<&Counter> {
        let mut counters: Vec<_> = self.formulas().flat_map(Expr::counters).collect();
        counters.sort_unstable();
        counters.dedup();
        counters
    }

    pub(crate) fn formulas(&self) -> impl Iterator<Item = &Expr> {
        self.cells
            .iter()
            .filter_map(|cell| if let Source::Formula(expr) = cell { Some(expr) } else { None })
    }

    pub fn peak(&self) -> Option<&Arc<Term>> {
        self.terms.first()?.peak.as_ref()
    }
}

impl Table {
    pub fn has_channels(&self) -> bool {
        self.channels.is_some()
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// Those in the folder itself, and those in its subfolder for the architecture.
fn users_files(folder: &Path, architecture: &str) -> Result<Vec<PathBuf>, Error> {
    let own = folder.join(architecture);
    let mut files = files_in(folder)?;
    // rocprof-compute keeps a template beside its folders for the architectures.
    files.retain(|path| !path.ends_with("panel_config_template.yaml"));
    if !architecture.is_empty() && own.is_dir() {
        files.extend(files_in(&own)?);
    }
    files.retain(|path| has_extension(path, &["yaml", "yml", "metrics"]));
    match files.is_empty() {
        true => Err(Place::of(folder).error(
            format!("it has no panels for {architecture}"),
            format!("Put .yaml or .metrics files into it, or into its subfolder {architecture}"),
        )),
        false => Ok(files),
    }
}
