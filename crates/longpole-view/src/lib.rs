//! The page, the server that answers it, and the index from which a timeline of any length is drawn.
//!
//! The page asks questions by name, and gets JSON. The same page with the answers inside is the file
//! to share. Its times are nanoseconds from the trace's start, which a script's numbers hold exactly.

mod gauges;
mod index;
mod links;
mod lookup;
pub mod page;
mod path;
mod picture;
pub mod server;
mod timeline;

pub use gauges::Gauges;
pub use index::Index;
pub use path::segments;
pub use picture::Screen;
pub use timeline::{Place, Timeline};
