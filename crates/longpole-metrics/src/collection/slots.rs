//! Packs an AMD GPU's counters into passes.

use super::Needs;

/// How many counters each block can count at once. All channels of one counter share a slot.
const SLOTS: [(&str, usize); 10] = [
    ("SQ", 8),
    ("TA", 2),
    ("TD", 2),
    ("TCP", 4),
    ("TCC", 4),
    ("CPC", 2),
    ("CPF", 2),
    ("SPI", 6),
    ("GRBM", 2),
    ("GDS", 4),
];

fn block(name: &str) -> &str {
    match name.split('_').next() {
        Some("SQC") => "SQ",
        block => block.unwrap_or(name),
    }
}

/// A user's own counter of some other block may be made of several, so it gets a block to itself.
fn has_room(pass: &[String], name: &str) -> bool {
    let slots =
        SLOTS.iter().find(|(known, _)| *known == block(name)).map_or(1, |(_, slots)| *slots);
    pass.iter().filter(|taken| block(taken) == block(name)).count() < slots
}

/// Each level counter begins a pass, with its accumulator and what is divided into that. The rest
/// take the first free slot, which leaves no block with a gap before its last pass.
pub fn pack(needs: &Needs) -> Vec<Vec<String>> {
    let mut passes = Vec::new();
    for (level, accumulator) in needs.levels() {
        let mut pass = vec![level.to_string(), accumulator];
        for need in needs.counters.values().filter(|need| need.beside.contains(level)) {
            pass.extend(has_room(&pass, &need.name).then(|| need.name.clone()));
        }
        passes.push(pass);
    }
    for name in needs.names() {
        if passes.iter().any(|pass| pass.contains(&name)) {
            continue;
        }
        match passes.iter_mut().find(|pass| has_room(pass, &name)) {
            Some(pass) => pass.push(name),
            None => passes.push(vec![name]),
        }
    }
    passes
}
