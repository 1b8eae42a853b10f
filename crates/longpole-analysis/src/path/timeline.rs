//! The path as slices to draw. Those too short to see are joined, so that they stay few.

use super::labels::{Class, Label};

#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub piece: u32,
    pub start_ns: i64,
    pub end_ns: i64,
    pub label: Label,
    pub class: Class,
}

/// Is filled backwards in time.
pub struct Timeline {
    grain_ns: i64,
    slices: Vec<Slice>,
    /// How far the last slice's name is ahead of all others in it together.
    lead_ns: i64,
}

impl Timeline {
    pub fn new(grain_ns: i64) -> Self {
        Self { grain_ns, slices: Vec::new(), lead_ns: 0 }
    }

    pub fn add(&mut self, piece: u32, (start_ns, end_ns): (i64, i64), label: Label, class: Class) {
        let length_ns = end_ns - start_ns;
        if let Some(last) = self.slices.last_mut().filter(|last| last.piece == piece) {
            let is_same = (last.label, last.class) == (label, class);
            if is_same || length_ns.max(last.end_ns - last.start_ns) < self.grain_ns {
                last.start_ns = start_ns;
                self.lead_ns += if is_same { length_ns } else { -length_ns };
                if self.lead_ns < 0 {
                    (last.label, last.class, self.lead_ns) = (label, class, -self.lead_ns);
                }
                return;
            }
        }
        self.slices.push(Slice { piece, start_ns, end_ns, label, class });
        self.lead_ns = length_ns;
    }

    pub fn finish(self) -> Vec<Slice> {
        self.slices
    }
}
