//! Finds room for probes on the ways into a function's outermost loops, and on the ways out.
//!
//! No probe lies inside a loop, so an iteration costs what it did. A probe on the way out ends
//! whichever loop is open, and so do the function's return and the way into the next loop.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction};

use crate::Skip;
use crate::entry::{self, Entry, JUMP_BYTES};
use crate::flow::{Flow, Way};
use crate::regions::{self, Region};
use crate::scan::{self, Scan, Via};

/// How many instructions after a loop may count as the loop's.
const MOST_SLIDE: usize = 32;

/// Where a probe goes among the instructions that make way for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Before,
    After,
    /// After the last one, if that jumps.
    Taken,
}

pub struct Window {
    /// At least one.
    pub moved: Vec<Instruction>,
    pub place: Place,
}

impl Window {
    pub fn range(&self) -> Range<u32> {
        let (first, last) = (self.moved.first(), self.moved.last());
        first.map_or(0, Instruction::ip32)..last.map_or(0, Instruction::next_ip32)
    }
}

pub struct Loop {
    pub address: u32,
    pub starts: Result<Vec<Window>, Skip>,
}

pub struct Loops<'a> {
    flow: Flow,
    regions: &'a [Region<'a>],
    verdicts: &'a [Option<Skip>],
    scan: &'a Scan,
    /// For each instruction, whether a patch has moved it.
    is_moved: Vec<bool>,
    pub ends: Vec<Window>,
    pub loops: Vec<Loop>,
}

impl<'a> Loops<'a> {
    pub fn find(
        flow: Flow,
        entry: &Entry,
        (regions, index): (&'a [Region<'a>], usize),
        verdicts: &'a [Option<Skip>],
        scan: &'a Scan,
    ) -> Self {
        let is_moved = flow.code.iter().map(|it| it.ip32() < entry.end()).collect();
        let mut found =
            Self { flow, regions, verdicts, scan, is_moved, ends: Vec::new(), loops: Vec::new() };
        let is_known = !scan.behaviours[index].has_indirect_jump && found.is_sound(&regions[index]);
        let mut ways_in = vec![Vec::new(); found.flow.loops.len()];
        for from in 0..found.flow.code.len() {
            for way in found.flow.ways(from) {
                let to = way.inside().and_then(|to| found.flow.loop_of[to]);
                if let Some(number) = to.filter(|_| to != found.flow.loop_of[from])
                    && !found.is_dead_padding(from)
                {
                    let is_taken = matches!(way, Way::Taken(_));
                    ways_in[number]
                        .push((from, if is_taken { Place::Taken } else { Place::After }));
                }
            }
        }
        for (number, ways) in ways_in.iter().enumerate() {
            let first = found.flow.loops[number][0];
            let starts = match is_known {
                true => found.starts(ways).filter(|_| first > 0).ok_or(Skip::NoRoomBeforeLoop),
                false => Err(Skip::JumpTable),
            };
            found.loops.push(Loop { address: found.flow.code[first].ip32(), starts });
        }
        let has_starts = Vec::from_iter(found.loops.iter().map(|it| it.starts.is_ok()));
        for number in (0..has_starts.len()).filter(|&number| has_starts[number]) {
            if !found.place_ends(number, &has_starts) {
                // The loops before it may count on those to end them.
                let starts = &mut found.loops[number].starts;
                found.ends.extend(
                    std::mem::replace(starts, Err(Skip::NoRoomAfterLoop)).into_iter().flatten(),
                );
            }
        }
        found
    }

    /// Whether all of it decodes, and nothing leads into the middle of an instruction.
    fn is_sound(&self, region: &Region) -> bool {
        let mut arrivals = self.scan.references_to(region.range()).iter();
        !self.flow.code.iter().any(Instruction::is_invalid)
            && arrivals.all(|it| it.via == Via::Data || self.flow.index_of(it.to).is_some())
    }

    fn is_target(&self, index: usize) -> bool {
        let address = self.flow.code[index].ip32();
        self.scan.references_to(address..address + 1).iter().any(|it| it.via != Via::Data)
    }

    /// As between a jump into the middle of a loop and that loop's aligned top.
    fn is_dead_padding(&self, index: usize) -> bool {
        let mut before = (0..=index).rev();
        let is_filler = |&at: &usize| scan::is_padding(&self.flow.code[at]) && !self.is_target(at);
        before
            .find(|at| !is_filler(at))
            .is_some_and(|at| at < index && scan::ends_flow(&self.flow.code[at]))
    }

    /// Takes the instructions if they are enough for a jump, and are entered only at the first.
    fn take(&mut self, members: Range<usize>, place: Place) -> Option<Window> {
        let moved = self.flow.code.get(members.clone())?;
        let fits = members.clone().zip(moved).all(|(index, instruction)| {
            let is_last = index + 1 == members.end;
            // A call returns to the original code, past any probe behind it.
            let may_call = is_last && place == Place::Before;
            !self.is_moved[index]
                && self.flow.loop_of[index].is_none()
                && (index == members.start || !self.is_target(index))
                && (is_last || !scan::ends_flow(instruction))
                && (may_call || !entry::is_call(instruction))
                && entry::check_movable(instruction, moved).is_ok()
        });
        let window = fits.then(|| Window { moved: moved.to_vec(), place })?;
        self.is_moved[members].fill(true);
        Some(window)
    }

    fn holds_a_jump(&self, first: usize, last: usize) -> bool {
        self.flow.code[last].next_ip32() - self.flow.code[first].ip32() >= JUMP_BYTES
    }

    fn starts(&mut self, ways: &[(usize, Place)]) -> Option<Vec<Window>> {
        let before = self.is_moved.clone();
        let start = |&(last, place): &(usize, Place)| {
            let first = (0..=last).rev().find(|&first| self.holds_a_jump(first, last))?;
            self.take(first..last + 1, place)
        };
        let starts = ways.iter().map(start).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
        if starts.is_none() {
            self.is_moved = before;
        }
        starts
    }

    fn place_ends(&mut self, number: usize, has_starts: &[bool]) -> bool {
        let members = self.flow.loops[number].iter();
        let ways = Vec::from_iter(members.flat_map(|&member| self.flow.ways(member)));
        ways.into_iter().all(|way| match way {
            Way::Out(address) => self.stays_in_loop(address, number),
            Way::Next(to) | Way::Taken(to) => {
                self.flow.loop_of[to] == Some(number) || self.end_from(to, has_starts, &mut 0)
            }
        })
    }

    /// Whether the address is in a cold part of the function that comes back only into the loop.
    fn stays_in_loop(&self, address: u32, number: usize) -> bool {
        let part = regions::containing(self.regions, address);
        let Some(part) = part.filter(|&part| self.verdicts[part] == Some(Skip::Fragment)) else {
            return false;
        };
        let (Some(first), Some(last)) = (self.flow.code.first(), self.flow.code.last()) else {
            return false;
        };
        let arrivals = self.scan.references_to(first.ip32()..last.next_ip32()).iter();
        arrivals.filter(|it| self.regions[part].range().contains(&it.from)).all(|it| {
            it.via == Via::Call
                || self.flow.index_of(it.to).is_some_and(|to| self.flow.loop_of[to] == Some(number))
        })
    }

    /// Makes sure that every path from the instruction soon ends the open loop.
    fn end_from(&mut self, first: usize, has_starts: &[bool], steps: &mut usize) -> bool {
        let instruction = self.flow.code[first];
        if let Some(number) = self.flow.loop_of[first] {
            return has_starts[number];
        }
        if self
            .ends
            .iter()
            .any(|end| end.place == Place::Before && end.range().start == instruction.ip32())
        {
            return true;
        }
        let last = (first..self.flow.code.len()).find(|&last| self.holds_a_jump(first, last));
        if let Some(end) = last.and_then(|last| self.take(first..last + 1, Place::Before)) {
            self.ends.push(end);
            return true;
        }
        *steps += 1;
        *steps <= MOST_SLIDE
            && !entry::is_call(&instruction)
            && instruction.flow_control() != FlowControl::IndirectBranch
            && self
                .flow
                .ways(first)
                .all(|way| way.inside().is_some_and(|next| self.end_from(next, has_starts, steps)))
    }
}
