//! Perfetto's protobuf format: track descriptors, and slices as begin and end events.

mod layout;
mod proto;
mod writer;

use longpole_trace::Domain;

pub use writer::write;

/// rocprofv3's categories, with `host` for functions.
fn category(domain: Domain) -> String {
    match domain {
        Domain::Function => "host".into(),
        other => other.as_str().to_ascii_lowercase(),
    }
}
