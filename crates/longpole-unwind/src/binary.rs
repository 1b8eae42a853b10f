//! What one ELF file says of its code.
//!
//! Files are read and not mapped, since a mapped one that is rewritten would kill the reader.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSegment, ReadCache, ReadRef,
};

use crate::rules::{Rule, Tables};
use crate::symbols::Symbols;

struct Segment {
    address: u64,
    in_file: Range<u64>,
}

/// What is known of one instruction.
pub struct Place {
    /// Where its function begins.
    pub function: Option<u64>,
    /// It is in a PLT, which is no function.
    pub is_linkage: bool,
    pub rule: Option<Rule>,
}

#[derive(Default)]
pub struct Binary {
    path: PathBuf,
    segments: Vec<Segment>,
    linkage: Vec<Range<u64>>,
    pub symbols: Symbols,
    tables: Tables,
    places: HashMap<u64, Place>,
}

impl Binary {
    pub fn open(path: &Path) -> Option<Self> {
        // Opening a device can have effects.
        let file = path.is_file().then(|| File::open(path).ok())??;
        let mut binary = Self { path: path.into(), ..Self::parse(&ReadCache::new(file))? };
        if let Some(debug) = longpole_patch::debug_file(path).and_then(|path| File::open(path).ok())
            && let Ok(debug) = ElfFile64::parse(&ReadCache::new(debug))
        {
            binary.symbols.add(&debug);
        }
        Some(binary)
    }

    pub fn parse<'data>(data: impl ReadRef<'data>) -> Option<Self> {
        let file = ElfFile64::<LittleEndian, _>::parse(data).ok()?;
        if file.architecture() != Architecture::X86_64 {
            return None;
        }
        let mut binary = Self::default();
        binary.segments.extend(file.segments().map(|segment| {
            let (offset, bytes) = segment.file_range();
            Segment { address: segment.address(), in_file: offset..offset.saturating_add(bytes) }
        }));
        for section in file.sections() {
            let (name, address) = (section.name_bytes().unwrap_or_default(), section.address());
            if name == b".eh_frame" {
                binary.tables = Tables::new(section.data().unwrap_or_default(), address);
            } else if name.starts_with(b".plt") || name == b".iplt" {
                binary.linkage.push(address..address.saturating_add(section.size()));
            }
        }
        binary.symbols.add(&file);
        Some(binary)
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.in_file.contains(&offset))?;
        segment.address.checked_add(offset - segment.in_file.start)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let offset =
                segment.in_file.start.checked_add(address.checked_sub(segment.address)?)?;
            segment.in_file.contains(&offset).then_some(offset)
        })
    }

    pub fn place(&mut self, address: u64) -> (&Place, &Tables) {
        let place = self.places.entry(address).or_insert_with(|| Place {
            function: self.tables.start_of(address).or_else(|| self.symbols.start_of(address)),
            is_linkage: self.linkage.iter().any(|table| table.contains(&address)),
            rule: self.tables.rule_at(address),
        });
        (place, &self.tables)
    }

    /// The target of the direct call that ends at `return_address`, if there is one.
    pub fn callee_before(&self, return_address: u64) -> Option<u64> {
        const CALL: u8 = 0xe8;
        let mut code = [0; 5];
        let offset = self.offset_of(return_address.checked_sub(5)?)?;
        File::open(&self.path).ok()?.read_exact_at(&mut code, offset).ok()?;
        let [CALL, distance @ ..] = code else { return None };
        Some(return_address.wrapping_add_signed(i32::from_le_bytes(distance).into()))
    }
}
