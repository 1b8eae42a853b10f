//! The function symbols of a file and of its debug file.

use object::read::elf::{ElfFile64, Sym};
use object::{LittleEndian, Object, ObjectSection, ReadRef, elf};

struct Symbol {
    address: u64,
    size: u64,
    /// Where its name begins in [`Symbols::texts`].
    name: usize,
    is_local: bool,
}

/// Names are looked at only on demand, since a large library has a million.
#[derive(Default)]
pub struct Symbols {
    by_address: Vec<Symbol>,
    texts: Vec<u8>,
}

impl Symbols {
    pub fn add<'data, R: ReadRef<'data>>(&mut self, file: &ElfFile64<'data, LittleEndian, R>) {
        for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
            let texts = file.section_by_index(table.string_section()).and_then(|part| part.data());
            let Ok(texts) = texts else { continue };
            let functions = table.iter().filter(|symbol| {
                symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LittleEndian)
            });
            self.by_address.extend(functions.map(|symbol| Symbol {
                address: symbol.st_value(LittleEndian),
                size: symbol.st_size(LittleEndian),
                name: self.texts.len() + symbol.st_name(LittleEndian) as usize,
                is_local: symbol.is_local(),
            }));
            self.texts.extend(texts);
        }
        self.by_address.sort_unstable_by_key(|symbol| symbol.address);
    }

    /// The name of the function that begins at `address`, or nothing.
    pub fn name_at(&self, address: u64) -> &[u8] {
        let first = self.by_address.partition_point(|symbol| symbol.address < address);
        let aliases = self.by_address[first..].iter().take_while(|other| other.address == address);
        let ranked = aliases.map(|symbol| {
            let text = self.texts.get(symbol.name..).unwrap_or_default();
            let name = text.split(|&byte| byte == 0).next().unwrap_or_default();
            longpole_patch::AliasRank::new(name, symbol.size, symbol.is_local)
        });
        ranked.min().map_or(&[], |best| best.name)
    }

    /// Where the function that holds `address` begins.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        let before = &self.by_address[..self.by_address.partition_point(|s| s.address <= address)];
        let start = before.last()?.address;
        let mut aliases = before.iter().rev().take_while(|symbol| symbol.address == start);
        aliases.any(|symbol| address - start < symbol.size).then_some(start)
    }
}
