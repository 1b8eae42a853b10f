//! How one location's ids and clock differ from the archive's.

use foldhash::HashMap;

use crate::otf2::codes::{local_definition, types};
use crate::otf2::fields::Fields;

#[derive(Default)]
pub struct Local {
    /// By the type of the id and its local value.
    ids: HashMap<(u8, u64), u32>,
    /// Each is a local time and what to add to it, in order.
    offsets: Vec<(u64, i64)>,
}

impl Local {
    pub fn add(&mut self, kind: u8, mut fields: Fields) -> Option<()> {
        match kind {
            local_definition::MAPPING => {
                // Mappings are numbered in the order of the types.
                let id_type = fields.byte()?.checked_add(types::STRING)?;
                let (count, is_sparse) = (fields.long()?, fields.byte()? != 0);
                for position in 0..count {
                    let local = if is_sparse { fields.long()? } else { position };
                    self.ids.insert((id_type, local), fields.long()? as u32);
                }
            }
            local_definition::CLOCK_OFFSET => {
                let (time, offset) = (fields.fixed(8)?, fields.long()? as i64);
                if self.offsets.last().is_some_and(|&(previous, _)| previous >= time) {
                    return None;
                }
                self.offsets.push((time, offset));
            }
            _ => {}
        }
        Some(())
    }

    #[inline]
    pub fn global(&self, id_type: u8, id: u32) -> u32 {
        self.ids.get(&(id_type, id.into())).copied().unwrap_or(id)
    }

    /// The offset runs in a line from one measurement to the next, and on beyond the first and the
    /// last. The reference library ignores a single measurement, and so does this.
    #[inline]
    pub fn global_time(&self, time: u64) -> Option<u64> {
        let [_, inner @ .., _] = &self.offsets[..] else { return Some(time) };
        let interval = inner.partition_point(|&(end, _)| end < time);
        let [(start, start_offset), (end, end_offset)] = [interval, interval + 1]
            .map(|index| self.offsets[index])
            .map(|(time, offset)| (i128::from(time), i128::from(offset)));
        let (time, length) = (i128::from(time), end - start);
        let drift = (end_offset - start_offset).checked_mul(time - start)?;
        let drift = drift.checked_add(length / 2)?.div_euclid(length);
        drift.checked_add(time + start_offset)?.try_into().ok()
    }
}
