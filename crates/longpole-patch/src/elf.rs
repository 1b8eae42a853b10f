//! The parts of an ELF file that planning needs. Addresses fit 31 bits, as jumps demand anyway.

use std::ops::Range;

use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader};
use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache,
    RelocationTarget, SectionKind, elf,
};

use crate::{AliasRank, Error};

type File<'data> = ElfFile64<'data, LittleEndian>;

/// Functions of libc that decide what to do by the module that called them.
const CALLER_SENSITIVE: [&[u8]; 4] = [b"dlopen", b"dlmopen", b"dlsym", b"dlvsym"];
/// Symbols that give away a runtime whose garbage collector finds frames by return address.
const MANAGED_RUNTIMES: [&[u8]; 4] = [
    b"caml_frametable",
    b"StgRun",
    b"v8_Default_embedded_blob_code_",
    b"_ZN2v87Isolate10GetCurrentEv",
];

#[derive(Clone, Copy)]
pub struct Section<'data> {
    pub address: u32,
    pub bytes: &'data [u8],
}

impl Section<'_> {
    pub fn range(&self) -> Range<u32> {
        self.address..self.address + self.bytes.len() as u32
    }
}

#[derive(Clone, Copy)]
pub struct Symbol<'data> {
    pub address: u32,
    pub size: u32,
    pub name: &'data [u8],
}

#[derive(Default)]
pub struct Elf<'data> {
    /// Without the PLTs.
    pub code: Vec<Section<'data>>,
    pub linkage: Vec<Section<'data>>,
    pub data: Vec<Section<'data>>,
    offset_tables: Vec<Range<u32>>,
    pub eh_frame: Option<Section<'data>>,
    /// Function symbols by address, the best name of each only.
    pub symbols: Vec<Symbol<'data>>,
    /// Addresses that relocations put into data.
    pub relocated_pointers: Vec<u32>,
    /// The GOT entries of [`CALLER_SENSITIVE`].
    pub caller_sensitive_entries: Vec<u32>,
    /// Where the kernel starts a program. Zero for a library, whose entry point means nothing.
    pub entry_point: u32,
    pub is_position_independent: bool,
    pub has_go_code: bool,
    pub has_managed_runtime: bool,
}

pub fn narrow(address: u64) -> Option<u32> {
    i32::try_from(address).ok().map(i32::cast_unsigned)
}

impl<'data> Elf<'data> {
    pub fn parse(bytes: &'data [u8], debug_file: Option<&'data [u8]>) -> Result<Self, Error> {
        let file = File::parse(bytes)?;
        if file.architecture() != Architecture::X86_64 {
            return Err(Error::Architecture);
        }
        if file.sections().next().is_none() {
            return Err(Error::NoSections);
        }
        if has_text_relocations(&file) {
            return Err(Error::TextRelocations);
        }
        let mut elf = Self {
            is_position_independent: file.kind() == object::ObjectKind::Dynamic,
            ..Self::default()
        };
        if file.section_by_name(".interp").is_some() {
            elf.entry_point = narrow(file.entry()).unwrap_or(0);
        }
        elf.read_sections(&file)?;
        elf.read_relocations(&file);
        elf.read_symbols(&file, debug_file.and_then(|bytes| File::parse(bytes).ok()).as_ref());
        Ok(elf)
    }

    fn read_sections(&mut self, file: &File<'data>) -> Result<(), Error> {
        for found in file.sections().filter(|section| section.address() != 0) {
            let (name, bytes) = (found.name_bytes()?, found.data()?);
            let is_code = found.kind() == SectionKind::Text;
            if narrow(found.address().saturating_add(bytes.len() as u64)).is_none() {
                if is_code || name == b".eh_frame" {
                    return Err(Error::TooLarge);
                }
                continue;
            }
            let section = Section { address: found.address() as u32, bytes };
            self.has_go_code |= name.ends_with(b".gopclntab") || name == b".note.go.buildid";
            self.offset_tables.extend(name.starts_with(b".got").then(|| section.range()));
            match found.kind() {
                _ if name == b".eh_frame" => self.eh_frame = Some(section),
                _ if is_code && (name.starts_with(b".plt") || name == b".iplt") => {
                    self.linkage.push(section)
                }
                SectionKind::Text => self.code.push(section),
                SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString => {
                    self.data.push(section)
                }
                _ => {}
            }
        }
        self.code.sort_by_key(|section| section.address);
        // Only a damaged file has sections that overlap.
        self.code.dedup_by(|later, earlier| later.address < earlier.range().end);
        Ok(())
    }

    fn read_relocations(&mut self, file: &File<'data>) {
        let symbols = file.dynamic_symbol_table();
        for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
            if let RelocationTarget::Symbol(index) = relocation.target() {
                let name = symbols
                    .as_ref()
                    .and_then(|table| table.symbol_by_index(index).ok()?.name_bytes().ok());
                if name.is_some_and(|name| CALLER_SENSITIVE.contains(&name)) {
                    self.caller_sensitive_entries.extend(narrow(address));
                }
            } else {
                self.relocated_pointers.extend(narrow(relocation.addend() as u64));
            }
        }
    }

    fn read_symbols(&mut self, file: &File<'data>, debug_file: Option<&File<'data>>) {
        let all = file
            .symbols()
            .chain(file.dynamic_symbols())
            .chain(debug_file.into_iter().flat_map(|debug| debug.symbols()));
        let mut ranked = Vec::new();
        for symbol in all.filter(|symbol| !symbol.is_undefined()) {
            let name = symbol.name_bytes().unwrap_or_default();
            self.has_managed_runtime |= MANAGED_RUNTIMES.contains(&name);
            let (Some(address), Some(size)) = (narrow(symbol.address()), narrow(symbol.size()))
            else {
                continue;
            };
            if symbol.elf_symbol().st_type() == elf::STT_FUNC && self.code_from(address).is_some() {
                ranked.push((address, AliasRank::new(name, size.into(), symbol.is_local()), size));
            }
        }
        ranked.sort_unstable();
        ranked.dedup_by_key(|(address, ..)| *address);
        self.symbols = ranked
            .into_iter()
            .map(|(address, alias, size)| Symbol { address, size, name: alias.name })
            .collect();
    }

    pub fn is_in_offset_table(&self, address: u32) -> bool {
        self.offset_tables.iter().any(|table| table.contains(&address))
    }

    /// The code from `address` to the end of its section.
    pub fn code_from(&self, address: u32) -> Option<&'data [u8]> {
        bytes_from(&self.code, address)
    }

    /// As much of `range` as lies in the section in which it starts.
    pub fn code_in(&self, range: Range<u32>) -> &'data [u8] {
        let code = self.code_from(range.start).unwrap_or_default();
        &code[..range.len().min(code.len())]
    }
}

pub fn bytes_from<'data>(sections: &[Section<'data>], address: u32) -> Option<&'data [u8]> {
    let section = sections.iter().find(|section| section.range().contains(&address))?;
    section.bytes.get((address - section.address) as usize..)
}

fn has_text_relocations(file: &File) -> bool {
    const DF_TEXTREL: u64 = 4;
    let tables = file
        .elf_program_headers()
        .iter()
        .filter_map(|segment| segment.dynamic(LittleEndian, file.data()).ok()?);
    tables.flatten().any(|entry| {
        let tag = entry.d_tag(LittleEndian);
        tag == elf::DT_TEXTREL
            || (tag == elf::DT_FLAGS && entry.d_val(LittleEndian) & DF_TEXTREL != 0)
    })
}

pub fn build_id(file: std::fs::File) -> Option<Vec<u8>> {
    note(file, |owner, kind| owner == elf::ELF_NOTE_GNU && kind == elf::NT_GNU_BUILD_ID)
}

/// Reads only the headers and notes.
pub fn note(file: std::fs::File, is_it: impl Fn(&[u8], elf::NoteType) -> bool) -> Option<Vec<u8>> {
    let file = &ReadCache::new(file);
    let segments = elf::FileHeader64::<LittleEndian>::parse(file)
        .ok()?
        .program_headers(LittleEndian, file)
        .ok()?;
    let notes = segments.iter().filter_map(|segment| segment.notes(LittleEndian, file).ok()?);
    let mut notes = notes.flat_map(|mut notes| std::iter::from_fn(move || notes.next().ok()?));
    let note = notes.find(|note| is_it(note.name(), note.n_type(LittleEndian)))?;
    Some(note.desc().to_vec())
}

/// The value of a dynamic symbol.
pub fn symbol_address(file: &[u8], name: &str) -> Option<u64> {
    let file = File::parse(file).ok()?;
    let mut symbols = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    symbols.find(|symbol| symbol.name() == Ok(name)).map(|symbol| symbol.address())
}
