//! The parameters of HIP's calls: from `hip_calls.txt`, or else from the header that is installed with HIP.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use longpole_spool::gpu::{Parameter, ValueKind};

use crate::gpu::headers;
use crate::gpu::signatures::{self, INT};

const TABLE: &str = include_str!("hip_calls.txt");
const COPY_ENDING: &str = "__val";

static LIBRARY: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// As a struct of the parameters.
    Plain,
    /// The tracer hook's, where a pointer is followed by a copy of what it points to.
    WithCopies,
}

pub fn note_library(path: &Path) {
    LIBRARY.get_or_init(|| path.into());
}

/// `None` for a function that is not known. A header is read only if `may_read`.
pub fn parameters(name: &str, layout: Layout, may_read: bool) -> Option<Vec<Parameter>> {
    let name = name.strip_suffix("_spt").unwrap_or(name);
    let members = in_table(name).or_else(|| may_read.then(|| in_header(name))?)?;
    let spelled = |member: &str| {
        let (declared_type, _) =
            signatures::split(member).filter(|it| !it.1.ends_with(COPY_ENDING))?;
        let pointee = declared_type.trim_start_matches("const ").strip_suffix('*');
        Some(match pointee.filter(|&pointee| pointee != "void" && layout == Layout::WithCopies) {
            Some(pointee) => format!("{member}; {pointee} {COPY_ENDING};"),
            None => format!("{member};"),
        })
    };
    let mut all =
        signatures::parameters(&members.split(';').filter_map(spelled).collect::<String>(), kind);
    all.retain(|parameter| parameter.name != COPY_ENDING);
    Some(all)
}

fn in_table(name: &str) -> Option<&'static str> {
    let mut entries = TABLE.lines().filter_map(|line| line.split_once(':'));
    Some(entries.find(|(names, _)| names.split(' ').any(|known| known == name))?.1)
}

fn in_header(name: &str) -> Option<&'static str> {
    static HEADER: LazyLock<Option<String>> = LazyLock::new(|| {
        let library = LIBRARY.get()?.canonicalize().ok()?;
        let header = |root: &Path| root.join("include/hip/amd_detail/hip_prof_str.h");
        library
            .ancestors()
            .skip(2)
            .take(2)
            .find_map(|root| std::fs::read_to_string(header(root)).ok())
    });
    headers::members(HEADER.as_ref()?, name)
}

fn kind(name: &str) -> Option<ValueKind> {
    TABLE.lines().find_map(|line| {
        let (heading, words) = line.split_once(' ')?;
        let mut after = words.split(' ').skip_while(|word| *word != name);
        after.next()?;
        match heading {
            "handles" => Some(ValueKind::Pointer),
            "numbers" => Some(INT),
            "structs" => Some(ValueKind::Bytes {
                bytes: after.next()?.parse().ok()?,
                alignment: after.next()?.parse().ok()?,
            }),
            _ => None,
        }
    })
}
