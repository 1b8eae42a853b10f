//! Where a file's functions begin in their source.

use std::path::Path;

use foldhash::HashMap;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::Lines;

pub struct FunctionLines {
    lines: Lines,
    /// `None` for a symbol that several local functions have.
    addresses: HashMap<Vec<u8>, Option<u64>>,
    pub build_id: Option<Vec<u8>>,
}

impl FunctionLines {
    /// From the file, or from its debug file if it has one.
    pub fn open(path: &Path) -> Option<Self> {
        // Opening a device can have effects.
        path.is_file().then_some(())?;
        let image =
            std::fs::read(longpole_patch::debug_file(path).as_deref().unwrap_or(path)).ok()?;
        let (file, mut addresses) = (object::File::parse(&*image).ok()?, HashMap::default());
        for symbol in
            file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.is_definition())
        {
            let address = Some(symbol.address());
            let known = addresses
                .entry(symbol.name_bytes().unwrap_or_default().to_vec())
                .or_insert(address);
            known.take_if(|known| Some(*known) != address);
        }
        let build_id = file.build_id().ok().flatten().map(Vec::from);
        Some(Self { lines: Lines::of(&image), addresses, build_id })
    }

    /// `FILE:LINE`.
    pub fn find(&self, symbol: &[u8]) -> Option<String> {
        self.lines.find_first((*self.addresses.get(symbol)?)?)
    }
}
