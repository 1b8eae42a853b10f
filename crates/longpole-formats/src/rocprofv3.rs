//! rocprofv3's words for things, which all of its formats share.

use longpole_trace::{Domain, Name, Span};

/// The category in Perfetto, OTF2 and Chrome traces, and the key among JSON's `buffer_records`.
pub(crate) fn category(domain: Domain) -> String {
    match domain {
        Domain::Function => "host".into(),
        other => other.as_str().to_ascii_lowercase(),
    }
}

/// Undoes [`category`].
pub(crate) fn domain_of_category(category: &[u8]) -> Option<Domain> {
    if category == b"host" {
        return Some(Domain::Function);
    }
    span_domains().find(|domain| domain.as_str().as_bytes().eq_ignore_ascii_case(category))
}

pub fn span_domains() -> impl Iterator<Item = Domain> {
    Domain::ALL.iter().copied().filter(|&domain| domain != Domain::Counter)
}

/// The `KIND` in `PREFIX_KIND_trace.csv` and `PREFIX_KIND_stats.csv`.
pub fn file_kind(domain: Domain) -> String {
    match domain {
        Domain::Kernel => "kernel".into(),
        other => other.as_str().to_ascii_lowercase(),
    }
}

/// The `Domain` or `Kind` of a record, as ROCm 7 spells it.
pub(crate) fn kind(name: &Name, span: &Span) -> &'static str {
    let starts = |prefix| name.name.starts_with(prefix);
    match name.domain {
        Domain::HipApi if starts("__hip") => "HIP_COMPILER_API_EXT",
        Domain::HipApi => "HIP_RUNTIME_API_EXT",
        Domain::HsaApi
            if starts("hsa_ext_image")
                || starts("hsa_ext_sampler")
                || starts("hsa_amd_image_get") =>
        {
            "HSA_IMAGE_EXT_API"
        }
        Domain::HsaApi if starts("hsa_ext_program") => "HSA_FINALIZE_EXT_API",
        Domain::HsaApi if starts("hsa_amd") => "HSA_AMD_EXT_API",
        Domain::HsaApi => "HSA_CORE_API",
        Domain::Marker if starts("roctxProfiler") => "MARKER_CONTROL_API",
        Domain::Marker if starts("roctxName") => "MARKER_NAME_API",
        Domain::Marker if span.duration_ns() == 0 => "MARKER_CORE_API",
        Domain::Marker => "MARKER_CORE_RANGE_API",
        Domain::RocdecodeApi => "ROCDECODE_API_EXT",
        other => other.as_str(),
    }
}

/// Undoes [`kind`], for every release and in any letter case.
pub(crate) fn domain_of_kind(kind: &[u8]) -> Option<Domain> {
    let kind = kind.to_ascii_uppercase();
    let families =
        [("HIP_", Domain::HipApi), ("HSA_", Domain::HsaApi), ("MARKER_", Domain::Marker)];
    let family = families.into_iter().find(|(prefix, _)| kind.starts_with(prefix.as_bytes()));
    let bare = kind.strip_suffix(b"_EXT").unwrap_or(&kind);
    (family.map(|(_, domain)| domain))
        .or_else(|| span_domains().find(|domain| domain.as_str().as_bytes() == bare))
}

/// As C's `%.Ne` prints it: the exponent has a sign and at least two digits.
pub fn scientific(number: f64, decimals: usize) -> String {
    let text = format!("{number:.decimals$e}");
    match text
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.to_lowercase(),
    }
}
