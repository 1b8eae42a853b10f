//! `kernel_symbols`, which scripts index by `kernel_id`.

use foldhash::HashMap;
use longpole_trace::{Catalog, Name, NameId, text};

use super::text::{Put, Quoted, put, put_list};

/// Every id below the highest takes an entry, so those above this are replaced.
const HIGHEST_KEPT_ID: u64 = 1 << 16;

const BLANK_SYMBOL: &str = concat!(
    r#"{"size":0,"kernel_id":0,"code_object_id":0,"kernel_name":"","kernel_object":0,"#,
    r#""kernarg_segment_size":0,"kernarg_segment_alignment":0,"group_segment_size":0,"#,
    r#""private_segment_size":0,"sgpr_count":0,"arch_vgpr_count":0,"accum_vgpr_count":0,"#,
    r#""kernel_code_entry_byte_offset":0,"kernel_address":{"handle":0},"#,
    r#""formatted_kernel_name":"","demangled_kernel_name":"","truncated_kernel_name":""}"#,
);
const BLANK_CODE_OBJECT: &str = concat!(
    r#"{"size":0,"code_object_id":0,"agent_id":{"handle":0},"uri":"","load_base":0,"#,
    r#""load_size":0,"load_delta":0,"storage_type":0}"#,
);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub name: NameId,
    pub registers: Option<u32>,
    pub accum_registers: Option<u32>,
    pub scalar_registers: Option<u32>,
}

impl Symbol {
    /// Whether they can be one. A kernel's counters may say more of it than its launches do.
    fn absorb(&mut self, other: &Self) -> bool {
        let mut pairs = [
            (&mut self.registers, other.registers),
            (&mut self.accum_registers, other.accum_registers),
            (&mut self.scalar_registers, other.scalar_registers),
        ];
        let agrees = self.name == other.name
            && pairs.iter().all(|(mine, theirs)| mine.zip(*theirs).is_none_or(|(a, b)| a == b));
        if agrees {
            pairs.iter_mut().for_each(|(mine, theirs)| **mine = mine.or(*theirs));
        }
        agrees
    }
}

/// A workgroup's shared bytes, and a work-item's scratch bytes.
pub type Segments = [Option<u32>; 2];

#[derive(Default)]
pub struct Symbols {
    /// With the least that any launch had, which is the closest to what the code itself needs.
    by_id: Vec<Option<(Symbol, Segments)>>,
    ids: HashMap<(u64, Symbol), usize>,
}

impl Symbols {
    /// The wanted id, unless it is too high or stands for another kernel already.
    #[inline]
    pub fn id(&mut self, wanted: u64, symbol: Symbol, segments: Segments) -> usize {
        let id = *self.ids.entry((wanted, symbol)).or_insert_with(|| {
            let is_free = (1..=HIGHEST_KEPT_ID).contains(&wanted)
                && match self.by_id.get_mut(wanted as usize) {
                    Some(Some((holder, _))) => holder.absorb(&symbol),
                    _ => true,
                };
            let id = if is_free { wanted as usize } else { self.by_id.len().max(1) };
            self.by_id.resize(self.by_id.len().max(id + 1), None);
            id
        });
        let (_, least) = self.by_id[id].get_or_insert((symbol, segments));
        *least = [least[0].min(segments[0]), least[1].min(segments[1])];
        id
    }

    /// Code objects and host functions are not kept, so every kernel has the blank code object.
    pub fn put_tables(&self, catalog: &Catalog, mut out: &mut Vec<u8>) {
        put!(out, r#","code_objects":["#, BLANK_CODE_OBJECT, r#"],"kernel_symbols":"#);
        put_list(out, 0..self.by_id.len().max(1), |mut out, id| {
            let Some(Some((symbol, [shared_bytes, scratch_bytes]))) = self.by_id.get(id) else {
                return put!(out, BLANK_SYMBOL);
            };
            let Name { name, raw, .. } = &catalog.names[symbol.name];
            let mangled = raw.as_deref().map_or(name.clone(), text::from_bytes);
            let demangled = Some(text::demangle(mangled.as_bytes()))
                .filter(|demangled| !demangled.starts_with("_Z"))
                .unwrap_or(name.clone());
            put!(out, r#"{"size":88,"kernel_id":"#, id, r#","code_object_id":0"#);
            put!(out, r#","kernel_name":"#, Quoted(&mangled), r#","kernel_object":null"#);
            put!(out, r#","kernarg_segment_size":null,"kernarg_segment_alignment":null"#);
            put!(out, r#","group_segment_size":"#, shared_bytes);
            put!(out, r#","private_segment_size":"#, scratch_bytes);
            put!(out, r#","sgpr_count":"#, symbol.scalar_registers);
            put!(out, r#","arch_vgpr_count":"#, symbol.registers);
            put!(out, r#","accum_vgpr_count":"#, symbol.accum_registers);
            put!(out, r#","kernel_code_entry_byte_offset":null,"kernel_address":{"handle":null}"#);
            put!(out, r#","formatted_kernel_name":"#, Quoted(name));
            put!(out, r#","demangled_kernel_name":"#, Quoted(&demangled));
            put!(out, r#","truncated_kernel_name":"#, Quoted(text::bare_name(&demangled)), "}");
        });
        put!(out, r#","host_functions":[]"#);
    }
}
