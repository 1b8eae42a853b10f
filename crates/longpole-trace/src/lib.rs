//! The model of a trace, and the folder of Parquet tables that stores it.
//!
//! A kernel, an API call, a marker and a host function are all [`Span`]s. What describes them, the
//! [`Catalog`], is held in memory. The spans are not: they come in batches, each loaded on demand.
//! All times are nanoseconds of the host's `CLOCK_BOOTTIME`.

mod error;
mod model;
mod order;
pub mod store;
pub mod text;
mod trace;

pub use error::Error;
pub use model::*;
pub use trace::{Batch, Columns, Trace};
