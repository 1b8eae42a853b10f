//! Tells whether all ranks of a launch are there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// More would bury the message.
const MOST_RANGES: usize = 10;

/// A part's place in its launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OneOfRanks {
    pub launch: String,
    pub rank: u32,
    /// How many ranks were to share its recording.
    pub expected: u32,
}

/// A warning for each launch that lacks any. One may grow or shrink, so its smallest size counts.
pub fn missing_ranks<'a>(parts: impl Iterator<Item = (&'a Path, &'a OneOfRanks)>) -> Vec<String> {
    let mut launches = BTreeMap::new();
    for (root, part) in parts {
        let (roots, expected, ranks) =
            launches.entry(&part.launch).or_insert((BTreeSet::new(), u32::MAX, BTreeSet::new()));
        roots.insert(root);
        *expected = part.expected.min(*expected);
        ranks.insert(part.rank);
    }
    let lacking =
        launches.into_values().filter(|(_, expected, ranks)| ranks.len() < *expected as usize);
    Vec::from_iter(lacking.map(|(roots, expected, ranks)| {
        let recordings = match roots.first().filter(|_| roots.len() == 1) {
 Some(root) => root.display().to_string(),
 None => format!("these {} recordings", roots.len()),
};
        format!(
            "only {} of the {expected} ranks that were to write {recordings} came: {}. The others are late, were not traced, or wrote elsewhere",
            ranks.len(),
            as_ranges(&Vec::from_iter(ranks))
        )
    }))
}

fn as_ranges(ranks: &[u32]) -> String {
    let ranges = ranks.chunk_by(|&a, &b| a + 1 == b).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    let mut ranges = Vec::from_iter(ranges.take(MOST_RANGES + 1));
    ranges.iter_mut().skip(MOST_RANGES).for_each(|rest| *rest = "...".into());
    ranges.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(parts: &[(u32, u32)]) -> String {
        let part = |&(rank, expected): &_| OneOfRanks { launch: "job".into(), rank, expected };
        let parts = Vec::from_iter(parts.iter().map(part));
        missing_ranks(parts.iter().map(|part| (Path::new("run"), part))).concat()
    }

    #[test]
    fn it_names_the_ranks_that_came() {
        let warning = of(&[(5, 8), (0, 8), (2, 8), (1, 8), (5, 8)]);
        assert!(
            warning.starts_with("only 4 of the 8 ranks that were to write run came: 0-2, 5. "),
            "{warning}"
        );
        let warning = of(&Vec::from_iter((0..50).map(|half| (2 * half, 100))));
        assert!(warning.contains("came: 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, ..."), "{warning}");
    }

    #[test]
    fn chosen_ranks_and_a_launch_that_shrank_lack_none() {
        assert_eq!([of(&[]), of(&[(0, 2), (8, 2)]), of(&[(0, 4), (0, 2), (1, 2)])], [""; 3]);
    }
}
