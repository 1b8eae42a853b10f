//! Workloads of hardware counters, the catalog of metrics, and the report made of the two.
//!
//! A [`Workload`] is opened for its specs alone. They choose the [`Catalog`], and the metrics that
//! are asked for choose the columns that are read. [`collection`] works the other way, from metrics
//! to the passes that collect their counters. Nothing here opens a file for writing.

pub mod catalog;
pub mod collection;
mod error;
pub mod formula;
pub mod report;
pub mod workload;
pub mod yaml;

pub use catalog::Catalog;
pub use error::{Error, Place, some_of};
pub use workload::Workload;
