//! Where functions' names come from. Tracing and sampling must agree on it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache};

use crate::build_id;

/// Of several names for one function, the least is the one that a programmer would call it by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AliasRank<'data> {
    has_no_size: bool,
    is_local: bool,
    underscores: usize,
    length: usize,
    /// Without its version.
    pub name: &'data [u8],
}

impl<'data> AliasRank<'data> {
    pub fn new(symbol: &'data [u8], size: u64, is_local: bool) -> Self {
        let name = symbol.split(|&byte| byte == b'@').next().unwrap_or(symbol);
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        Self { has_no_size: size == 0, is_local, underscores, length: name.len(), name }
    }
}

/// The separate symbols of a stripped file: where distributions put them, or where its debug link
/// leads. They must have its build id.
pub fn debug_file(path: &Path) -> Option<PathBuf> {
    let id_of = |path: &Path| build_id(File::open(path).ok()?);
    let id = id_of(path)?;
    let system = Path::new("/usr/lib/debug");
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (first, rest) = hex.split_at_checked(2)?;
    let by_id = system.join(format!(".build-id/{first}/{rest}.debug"));
    if by_id.exists() {
        return Some(by_id);
    }
    let (folder, link) = (path.parent()?, debug_link(path)?);
    let folders =
        [folder.into(), folder.join(".debug"), system.join(folder.strip_prefix("/").ok()?)];
    let mut candidates = folders.into_iter().map(|folder| folder.join(&link));
    candidates.find(|other| other != path && other.is_file() && id_of(other).as_ref() == Some(&id))
}

fn debug_link(path: &Path) -> Option<PathBuf> {
    let file = &ReadCache::new(File::open(path).ok()?);
    let sections =
        FileHeader64::<LittleEndian>::parse(file).ok()?.sections(LittleEndian, file).ok()?;
    let (_, section) = sections.section_by_name(LittleEndian, b".gnu_debuglink")?;
    let name = section.data(LittleEndian, file).ok()?.split(|&byte| byte == 0).next()?;
    Some(OsStr::from_bytes(name).into())
}
