mod catalog;
mod events;
mod span;
mod steps;

pub use catalog::*;
pub use events::*;
pub use span::*;
pub use steps::*;

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// What is missing from a trace, or wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Records that were lost.
    pub dropped: u64,
    /// Records that arrived but made no sense.
    pub invalid: u64,
    pub warnings: Vec<String>,
}

impl Health {
    /// Adds a warning unless it is there already.
    pub fn warn(&mut self, warning: String) {
        const MOST: usize = 100;
        if self.warnings.len() < MOST && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
            if self.warnings.len() == MOST {
                self.warnings.push("further warnings were left out".into());
            }
        }
    }

    /// For a count that comes from outside, and may be any number.
    pub fn count_dropped(&mut self, count: u64) {
        self.dropped = self.dropped.saturating_add(count);
    }

    /// Counts records that made no sense, and warns of them if there are any. `what` is a plural.
    pub fn count_invalid(&mut self, source: impl Display, what: impl Display, count: u64) {
        if count > 0 {
            self.invalid += count;
            self.warn(format!("{source}: {what} were left out: {count}"));
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.count_dropped(other.dropped);
        self.invalid = self.invalid.saturating_add(other.invalid);
        other.warnings.into_iter().for_each(|warning| self.warn(warning));
    }
}
