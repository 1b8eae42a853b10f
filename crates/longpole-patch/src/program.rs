//! Tells whether the runtime can be preloaded into a program.

use std::fs::File;

use object::elf::{EM_X86_64, FileHeader64, PT_DYNAMIC, PT_INTERP};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, ReadRef};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProgramKind {
    Dynamic,
    Static,
    /// Dynamic, but on musl, which cannot load a library built for glibc.
    Musl,
    /// ELF, but not 64-bit x86.
    OtherArchitecture,
    Script {
        interpreter: String,
    },
    Unknown,
}

pub fn program_kind(file: File) -> ProgramKind {
    let file = &ReadCache::new(file);
    let length = file.len().unwrap_or(0);
    let head = file.read_bytes_at(0, length.min(256)).unwrap_or_default();
    if let Some(line) = head.strip_prefix(b"#!") {
        let line = String::from_utf8_lossy(line);
        return ProgramKind::Script {
            interpreter: line
                .split('\n')
                .next()
                .unwrap_or_default()
                .trim_matches([' ', '\t'])
                .into(),
        };
    }
    if !head.starts_with(b"\x7fELF") {
        return ProgramKind::Unknown;
    }
    let endian = LittleEndian;
    let header = match FileHeader64::<LittleEndian>::parse(file) {
        Ok(header) if header.is_little_endian() && header.e_machine(endian) == EM_X86_64 => header,
        _ if head.len() < size_of::<FileHeader64<LittleEndian>>() => return ProgramKind::Unknown,
        _ => return ProgramKind::OtherArchitecture,
    };
    let segments = header.program_headers(endian, file).unwrap_or_default();
    let find = |kind| segments.iter().find(|segment| segment.p_type(endian) == kind);
    if let Some(segment) = find(PT_INTERP) {
        let loader = segment.interpreter(endian, file).ok().flatten().unwrap_or_default();
        return if loader.windows(4).any(|part| part == b"musl") {
            ProgramKind::Musl
        } else {
            ProgramKind::Dynamic
        };
    }
    // The dynamic loader, run as a program, has a name of its own; a static PIE has none.
    let entries = find(PT_DYNAMIC).and_then(|segment| segment.dynamic(endian, file).ok().flatten());
    if entries.unwrap_or_default().iter().any(|entry| entry.d_tag(endian) == object::elf::DT_SONAME)
    {
        ProgramKind::Dynamic
    } else if segments.is_empty() {
        ProgramKind::Unknown
    } else {
        ProgramKind::Static
    }
}

/// Tells a library with no name of its own from a static program that can be loaded anywhere.
pub fn is_library(file: &[u8]) -> bool {
    let flags = || {
        let segments = FileHeader64::<LittleEndian>::parse(file)
            .ok()?
            .program_headers(LittleEndian, file)
            .ok()?;
        let entries = segments.iter().find_map(|it| it.dynamic(LittleEndian, file).ok()?)?;
        let flags = entries.iter().find(|it| it.d_tag(LittleEndian) == object::elf::DT_FLAGS_1);
        Some(flags.map_or(0, |it| it.d_val(LittleEndian)))
    };
    const IS_PIE: u64 = 1 << 27;
    flags().is_some_and(|flags| flags & IS_PIE == 0)
}
