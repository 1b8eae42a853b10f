//! Workloads of hardware counters, the catalog of metrics, and the report made of the two.
//!
//! A [`Workload`] is opened for its specs alone. They choose the [`Catalog`], and the metrics that
//! are asked for choose the columns that are read. Nothing here writes to a file.

pub mod catalog;
mod error;
pub mod formula;
pub mod report;
pub mod workload;
pub mod yaml;

pub use catalog::Catalog;
pub use error::{Error, Place};
pub use workload::Workload;
