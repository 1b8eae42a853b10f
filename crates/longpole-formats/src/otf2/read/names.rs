//! Gives a region its domain.

use longpole_trace::{Domain, Name, text};

use super::definitions::{Definitions, Dialect, Region};
use crate::otf2::codes::{paradigm, role};
use crate::rocprofv3;

/// `None` if the region is not defined.
pub fn name(
    definitions: &Definitions,
    region: u32,
    category: Option<u32>,
    on_gpu: bool,
) -> Option<Name> {
    let region = definitions.regions.get(&region)?;
    let bytes = definitions.string(region.name)?;
    let category = category.map(|category| definitions.bytes(category));
    let domain = match category {
        Some(category) => domain_of_category(category, bytes),
        None => domain_of_paradigm(region, on_gpu),
    };
    let scope = match domain {
        _ if definitions.dialect == Dialect::Longpole => Some(definitions.text(region.file)),
        Domain::Function => Some(definitions.text(region.file)),
        Domain::Other => {
            (category.map(text::from_bytes)).or(paradigm::name(region.paradigm).map(Into::into))
        }
        _ => None,
    };
    let name = Name::shown(domain, bytes, definitions.bytes(region.symbol));
    Some(Name { scope: scope.filter(|scope| !scope.is_empty()), ..name })
}

fn domain_of_category(category: &[u8], name: &[u8]) -> Domain {
    match rocprofv3::domain_of_category(category).or_else(|| rocprofv3::domain_of_kind(category)) {
        // `rocpd convert` does not tell them apart.
        Some(Domain::MemoryAllocation) if name.starts_with(b"SCRATCH_MEMORY") => {
            Domain::ScratchMemory
        }
        domain => domain.unwrap_or(Domain::Other),
    }
}

fn domain_of_paradigm(region: &Region, on_gpu: bool) -> Domain {
    match (region.paradigm, region.role) {
        // Such as the time in which a GPU was idle, or the trace was being written.
        (paradigm::MEASUREMENT_SYSTEM, _) | (_, role::ARTIFICIAL) => Domain::Other,
        (_, role::DATA_TRANSFER) if on_gpu => Domain::MemoryCopy,
        (paradigm::USER, _) if on_gpu => Domain::GpuMarker,
        _ if on_gpu => Domain::Kernel,
        (paradigm::USER, _) => Domain::Marker,
        (paradigm::COMPILER | paradigm::SAMPLING, _) => Domain::Function,
        (paradigm::OPENMP, role::BARRIER) => Domain::OpenMp,
        (paradigm::MPI, _) => Domain::MpiApi,
        (paradigm::CUDA, _) => Domain::CudaApi,
        (paradigm::HIP, _) => Domain::HipApi,
        _ => Domain::Other,
    }
}
