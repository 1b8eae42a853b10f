//! What `report` prints, and the summary after `trace`.

mod clocks;
mod functions;
mod holdings;
mod json;
mod patched;
mod sampled;
mod sections;
mod text;

pub use clocks::clocks;
pub use functions::{list_muted, list_skipped};
pub use holdings::Holdings;
pub use json::{CsvTable, Report};
pub use text::{full_report, problems, short_summary};
