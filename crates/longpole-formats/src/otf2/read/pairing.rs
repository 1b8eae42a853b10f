//! Finds the Enter that belongs to a Leave, on one location. It goes by region, since tasks,
//! kernels and start/stop ranges end in any order.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;
use longpole_trace::{Detail, NameId};

use super::messages::Message;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Events are in the order in which they happened.
    Natural,
    /// rocprofv3 sorts the starts and ends of its records by time, ends first. A record that took
    /// no time, or that has a bad time, is thus left before it is entered.
    SortedCalls,
    /// As `SortedCalls`, but of two that overlap, the first to start is the first to end.
    SortedWork,
}

pub struct Call {
    pub name: NameId,
    pub start_ns: i64,
    pub flags: u16,
    pub detail: Option<Box<Detail>>,
    pub messages: Vec<Message>,
}

impl Call {
    pub fn detail(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }
}

#[derive(Default)]
struct Region {
    /// Each with the number of its Enter.
    open: VecDeque<(u64, Call)>,
    /// Leaves that found nothing open, and how many of them came at the latest one's time.
    early_leaves: u64,
    tied: (i64, u64),
    /// Enters with no time, whose Leaves are still to come.
    timeless_enters: u64,
}

pub struct Pairing {
    order: Order,
    regions: HashMap<u32, Region>,
    /// The region and the number of each Enter. The last is still open.
    entered: Vec<(u32, u64)>,
    enters: u64,
    invalid: u64,
}

impl Pairing {
    pub fn new(order: Order) -> Self {
        Self { order, regions: HashMap::default(), entered: Vec::new(), enters: 0, invalid: 0 }
    }

    /// Gives the call back if it has been left already.
    #[inline]
    pub fn enter(&mut self, id: u32, call: Call) -> Option<Call> {
        let region = self.regions.entry(id).or_default();
        if self.order != Order::Natural {
            if region.tied.1 > 0 && region.tied.0 == call.start_ns {
                (region.tied.1, region.early_leaves) = (region.tied.1 - 1, region.early_leaves - 1);
                return Some(call);
            }
            region.tied.1 = 0;
            if call.start_ns == 0 {
                region.timeless_enters += 1;
                self.invalid += 1;
                return None;
            }
            // Else the one that ran backwards would take the next one's end, and so on.
            if self.order == Order::SortedWork
                && region.early_leaves > 0
                && region.open.pop_back().is_some()
            {
                region.early_leaves -= 1;
                self.invalid += 1;
            }
        }
        self.enters += 1;
        region.open.push_back((self.enters, call));
        self.entered.push((id, self.enters));
        None
    }

    #[inline]
    pub fn leave(&mut self, id: u32, time_ns: i64) -> Option<Call> {
        let region = self.regions.entry(id).or_default();
        let left = match self.order {
            Order::SortedWork => region.open.pop_front(),
            _ => region.open.pop_back(),
        };
        if left.is_some() {
            self.forget_closed();
        } else if region.timeless_enters > 0 {
            region.timeless_enters -= 1;
        } else {
            region.early_leaves += 1;
            region.tied = (time_ns, if region.tied.0 == time_ns { region.tied.1 + 1 } else { 1 });
        }
        left.map(|(_, call)| call)
    }

    #[inline]
    fn forget_closed(&mut self) {
        let is_closed = |(id, number): &mut (u32, u64)| {
            self.regions[id].open.back().is_none_or(|(latest, _)| latest != number)
        };
        while self.entered.pop_if(is_closed).is_some() {}
    }

    pub fn innermost(&mut self) -> Option<&mut Call> {
        let (id, _) = self.entered.last()?;
        self.regions.get_mut(id)?.open.back_mut().map(|(_, call)| call)
    }

    /// The calls that were never left, innermost first, and the count of records that made no sense.
    pub fn finish(self) -> (impl Iterator<Item = Call>, u64) {
        let (mut unfinished, mut invalid) = (Vec::new(), self.invalid);
        for region in self.regions.into_values() {
            invalid += region.early_leaves;
            let backwards = if self.order == Order::Natural { 0 } else { region.early_leaves };
            unfinished.extend(region.open.into_iter().skip(backwards as usize));
        }
        unfinished.sort_unstable_by_key(|(number, _)| Reverse(*number));
        (unfinished.into_iter().map(|(_, call)| call), invalid)
    }
}
