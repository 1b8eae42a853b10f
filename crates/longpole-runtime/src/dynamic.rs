//! A loaded module's dynamic symbols and relocations. Needs no relocation to have happened.

use std::ffi::{CStr, c_char};
use std::iter::successors;

use crate::loader::{Module, PT_DYNAMIC};

const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_INIT: usize = 12;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_RELACOUNT: usize = 0x6fff_fff9;

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    _visibility: u8,
    section: u16,
    value: usize,
    _size: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    _symbol: u32,
    _addend: usize,
}

/// One version of a symbol that a module exports.
#[derive(Clone, Copy)]
pub struct Definition {
    pub address: usize,
    is_function: bool,
    pub version: u16,
    /// Where the symbol table keeps the address, less the module's base.
    pub value_address: usize,
}

pub struct Dynamic<'a> {
    module: &'a Module,
    entries: *const [usize; 2],
}

impl<'a> Dynamic<'a> {
    pub fn of(module: &'a Module) -> Option<Self> {
        let segment = module.segments().iter().find(|segment| segment.kind == PT_DYNAMIC)?;
        Some(Self { module, entries: module.base.wrapping_add(segment.address) as *const _ })
    }

    fn entry(&self, tag: usize) -> Option<&'a usize> {
        // SAFETY: reading stops at the section's terminating entry.
        let entries = (0..).map(|index| unsafe { &*self.entries.add(index) });
        entries
            .take_while(|entry| entry[0] != 0)
            .find(|entry| entry[0] == tag)
            .map(|entry| &entry[1])
    }

    fn number(&self, tag: usize) -> Option<usize> {
        self.entry(tag).copied()
    }

    pub fn soname(&self) -> Option<&'a CStr> {
        // SAFETY: the entry is the offset of a string in that table.
        unsafe {
            Some(CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(self.number(DT_SONAME)?)))
        }
    }

    /// Where the section keeps the module's first initialiser, less its base, and that function's address.
    pub fn initialiser(&self) -> Option<(usize, usize)> {
        let entry = self.entry(DT_INIT)?;
        Some((std::ptr::from_ref(entry) as usize, self.module.base.wrapping_add(*entry)))
    }

    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let (address, base) = (self.number(tag)?, self.module.base);
        // The loader adds the base only if it can write to the section.
        Some(if self.module.contains(address) { address } else { address.wrapping_add(base) } as _)
    }

    pub fn functions(&self, name: &CStr) -> Vec<Definition> {
        let mut found = self.definitions(name);
        found.retain(|definition| definition.is_function);
        found
    }

    pub fn definitions(&self, name: &CStr) -> Vec<Definition> {
        const STT_FUNC: u8 = 2;
        const HIDDEN_VERSION: u16 = 1 << 15;
        let definition = |index: u32| {
            // SAFETY: the index is from the hash table, and these tables are indexed alike.
            unsafe {
                let symbol = &*self.table::<Symbol>(DT_SYMTAB)?.add(index as usize);
                let text = self.table::<c_char>(DT_STRTAB)?.add(symbol.name as usize);
                (symbol.section != 0 && CStr::from_ptr(text) == name).then(|| Definition {
                    address: self.module.base.wrapping_add(symbol.value),
                    is_function: symbol.info & 0xf == STT_FUNC,
                    version: self
                        .table::<u16>(DT_VERSYM)
                        .map_or(0, |versions| *versions.add(index as usize) & !HIDDEN_VERSION),
                    value_address: &raw const symbol.value as usize,
                })
            }
        };
        match self.table(DT_GNU_HASH) {
            Some(table) => gnu_chain(table, name).filter_map(definition).collect(),
            None => (self.table(DT_HASH).into_iter())
                .flat_map(|table| classic_chain(table, name))
                .filter_map(definition)
                .collect(),
        }
    }

    pub fn defines(&self, name: &CStr) -> bool {
        !self.functions(name).is_empty()
    }

    /// The words into which the loader puts the addresses of symbols.
    pub fn bindings(&self) -> impl Iterator<Item = usize> {
        // R_X86_64_64, GLOB_DAT and JUMP_SLOT.
        const KINDS: [u32; 3] = [1, 6, 7];
        let list = |table, bytes| match (self.table::<Relocation>(table), self.number(bytes)) {
            // SAFETY: the section states the table's place and size.
            (Some(first), Some(bytes)) => unsafe {
                std::slice::from_raw_parts(first, bytes / size_of::<Relocation>())
            },
            _ => &[],
        };
        let relative = self.number(DT_RELACOUNT).unwrap_or(0);
        (list(DT_RELA, DT_RELASZ).iter().skip(relative))
            .chain(list(DT_JMPREL, DT_PLTRELSZ))
            .filter(|relocation| KINDS.contains(&relocation.kind))
            .map(|relocation| self.module.base.wrapping_add(relocation.offset))
    }
}

/// The symbols that share a bucket with `name`.
fn gnu_chain(table: *const u32, name: &CStr) -> impl Iterator<Item = u32> {
    // SAFETY: this is the table that the loader itself reads, walked in the same way.
    let word = move |index: u32| unsafe { *table.add(index as usize) };
    let (bucket_count, first_symbol, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let mix = |key: u32, &byte: &u8| key.wrapping_mul(33).wrapping_add(byte.into());
    let bucket = name.to_bytes().iter().fold(5381, mix).checked_rem(bucket_count);
    let first = bucket.map(|bucket| word(buckets + bucket));
    successors(first.filter(|&index| index >= first_symbol.max(1)), move |&index| {
        (word(buckets + bucket_count + index - first_symbol) & 1 == 0).then_some(index + 1)
    })
}

fn classic_chain(table: *const u32, name: &CStr) -> impl Iterator<Item = u32> {
    // SAFETY: as above.
    let word = move |index: u32| unsafe { *table.add(index as usize) };
    let mix = |key: u32, &byte: &u8| {
        let key = (key << 4).wrapping_add(byte.into());
        (key ^ (key >> 24 & 0xf0)) & 0x0fff_ffff
    };
    let bucket = name.to_bytes().iter().fold(0, mix).checked_rem(word(0));
    successors(bucket.map(|bucket| word(2 + bucket)), move |&index| Some(word(2 + word(0) + index)))
        .take_while(|&index| index != 0)
}
