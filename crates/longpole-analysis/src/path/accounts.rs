//! Adds up a thread's time, and our probes' part in it, by what it went to.

use foldhash::HashMap;

use super::labels::{Class, Label, Speed};

/// Up to so many are searched. Beyond that they are hashed.
const FEW: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Account {
    pub label: Label,
    pub class: Class,
    pub speed: Speed,
    /// The label holds only where no sample has a better one.
    pub is_open_to_samples: bool,
}

#[derive(Default)]
pub struct Accounts {
    booked: Vec<(Account, (i64, f64))>,
    /// Of those after the first few.
    places: HashMap<Account, u32>,
    /// By the low bits of a label, a guess at its account's place. Hashing costs more than all else for a span.
    guesses: [[u32; 32]; 2],
}

impl Accounts {
    #[inline]
    pub fn book(&mut self, account: Account, time_ns: i64, probe_ns: f64) {
        if time_ns <= 0 && probe_ns <= 0.0 {
            return;
        }
        let guesses = self.guesses.as_flattened_mut();
        let slot = account.label.0 as usize % guesses.len();
        match self.booked.get_mut(guesses[slot] as usize) {
            Some((known, sums)) if *known == account => {
                *sums = (sums.0 + time_ns, sums.1 + probe_ns)
            }
            _ => {
                let place = self.place(account);
                self.guesses.as_flattened_mut()[slot] = place;
                let sums = &mut self.booked[place as usize].1;
                *sums = (sums.0 + time_ns, sums.1 + probe_ns);
            }
        }
    }

    fn place(&mut self, account: Account) -> u32 {
        let next = self.booked.len() as u32;
        let place = match self.booked.iter().take(FEW).position(|(known, _)| *known == account) {
            Some(place) => place as u32,
            None if self.booked.len() < FEW => next,
            None => *self.places.entry(account).or_insert(next),
        };
        self.booked.extend((place == next).then_some((account, (0, 0.0))));
        place
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (Account, (i64, f64))> {
        // Clearing would take as long as the table has ever been large.
        if !self.places.is_empty() {
            self.places = HashMap::default();
        }
        self.booked.drain(..)
    }
}
