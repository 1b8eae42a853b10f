//! Makes a writer's bytes on all cores. What depends on earlier records is settled before, on one.

use std::ops::Range;

use rayon::prelude::*;

/// So many records go to one core at a time.
const BLOCK: usize = 1 << 10;

/// A buffer for each block. They are kept, which spares their page faults.
#[derive(Default)]
pub struct Blocks<B>(Vec<B>);

impl<B: Default + Send> Blocks<B> {
    /// Returns the buffers in order, for the caller to empty.
    pub fn fill(&mut self, count: usize, make: impl Fn(Range<usize>, &mut B) + Sync) -> &mut [B] {
        let needed = count.div_ceil(BLOCK);
        self.0.resize_with(self.0.len().max(needed), B::default);
        let make = |(at, buffer): (usize, &mut B)| {
            // Moved, since neighbours would otherwise write to one cache line.
            let mut own = std::mem::take(buffer);
            make(at * BLOCK..count.min((at + 1) * BLOCK), &mut own);
            *buffer = own;
        };
        self.0[..needed].par_iter_mut().enumerate().for_each(make);
        &mut self.0[..needed]
    }
}
