//! What `analyze` prints and saves.

mod canvas;
pub mod explain;
mod filters;
mod grid;
pub mod json;
pub mod listings;
mod memory_chart;
mod numbers;
mod output;
pub mod page;
mod roofline_axes;
mod roofline_plot;
pub mod roofline_svg;
pub mod text;

use longpole_metrics::catalog::Per;

pub use filters::Filters;
pub use output::{Output, save_tables};

use crate::print::{Format, Screen};

/// How the user wants things shown.
pub struct Look<'a> {
    pub format: Format,
    pub screen: Screen,
    pub decimals: usize,
    /// Of kernels, dispatches and samples.
    pub most_rows: usize,
    /// Of the tables of metrics. With none, all.
    pub columns: &'a [usize],
    pub has_descriptions: bool,
    pub per: Per,
}
