//! The model of a trace, and the folder of Parquet tables that stores it.
//!
//! A kernel, an API call, a marker and a host function are all [`Span`]s. What describes them, the
//! [`Catalog`], is held in memory. The spans come in batches, each loaded on demand. Times are
//! nanoseconds: of the host's `CLOCK_BOOTTIME` in a recording, and of the file's clock in an import.

mod ahead;
mod batch;
mod builder;
mod clocks;
mod error;
mod merge;
mod model;
mod order;
mod pack;
mod results;
mod statistics;
pub mod store;
pub mod text;
mod trace;
pub mod varint;
mod window;

pub use ahead::in_waves;
pub use batch::{Batch, Columns};
pub use builder::Builder;
pub use clocks::{Clock, ClockMethod, HostClock, Shift};
pub use error::Error;
pub use model::*;
pub use results::{DomainSummary, MemoryCurve, PathSegment};
pub use statistics::Statistics;
pub use trace::Trace;
pub use window::{Window, join_overlapping};
