//! What `report` prints, and the summary after `trace`.

mod clocks;
mod holdings;
mod json;
mod sampled;
mod sections;
mod text;

pub use clocks::clocks;
pub use holdings::Holdings;
pub use json::{CsvTable, Report};
pub use text::{coverage, full_report, problems, short_summary};
