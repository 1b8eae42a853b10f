//! Tells whether all ranks of a launch are in its recording.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// More would bury the message.
const MOST_RANGES: usize = 10;

/// A part's place in the launch that shares its recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OneOfRanks {
    pub rank: u32,
    /// How many ranks were to be recorded there.
    pub expected: u32,
}

/// A warning, if any is missing. A launch may grow or shrink, so its smallest size counts.
pub fn call(root: &Path, parts: impl Iterator<Item = OneOfRanks> + Clone) -> Option<String> {
    let expected = parts.clone().map(|part| part.expected).min()?;
    let ranks = Vec::from_iter(BTreeSet::from_iter(parts.map(|part| part.rank)));
    if ranks.len() >= expected as usize {
        return None;
    }
    let ranges = ranks.chunk_by(|&a, &b| a + 1 == b).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    let mut ranges = Vec::from_iter(ranges.take(MOST_RANGES + 1));
    ranges.iter_mut().skip(MOST_RANGES).for_each(|rest| *rest = "...".into());
    Some(format!(
        "{} holds {} of the launch's {expected} ranks: {}. The others are late, were not traced, or could not write there",
        root.display(),
        ranks.len(),
        ranges.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(parts: &[(u32, u32)]) -> Option<String> {
        call(Path::new("run"), parts.iter().map(|&(rank, expected)| OneOfRanks { rank, expected }))
    }

    #[test]
    fn it_names_the_ranks_that_came() {
        let warning = of(&[(5, 8), (0, 8), (2, 8), (1, 8), (5, 8)]).unwrap();
        assert!(warning.starts_with("run holds 4 of the launch's 8 ranks: 0-2, 5. "), "{warning}");
        let warning = of(&Vec::from_iter((0..50).map(|half| (2 * half, 100)))).unwrap();
        assert!(warning.contains("ranks: 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, ..."), "{warning}");
    }

    #[test]
    fn chosen_ranks_and_a_launch_that_shrank_lack_none() {
        assert_eq!(
            [of(&[]), of(&[(0, 2), (8, 2)]), of(&[(0, 4), (0, 2), (1, 2)])],
            [None, None, None]
        );
    }
}
