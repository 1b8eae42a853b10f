//! A function's flow of control, instruction by instruction, and its outermost loops.

use iced_x86::{FlowControl, Instruction};
use petgraph::graph::{DiGraph, NodeIndex};

use crate::elf::Elf;
use crate::regions::Region;
use crate::scan;

pub struct Flow {
    pub code: Vec<Instruction>,
    /// The instructions of each loop, and the loops, in the order of their addresses.
    pub loops: Vec<Vec<usize>>,
    /// For each instruction.
    pub loop_of: Vec<Option<usize>>,
}

/// Where control can go from an instruction.
#[derive(Clone, Copy)]
pub enum Way {
    Next(usize),
    Taken(usize),
    /// To an address that is no instruction of the function.
    Out(u32),
}

impl Way {
    pub fn inside(self) -> Option<usize> {
        if let Self::Next(to) | Self::Taken(to) = self { Some(to) } else { None }
    }
}

impl Flow {
    pub fn of(elf: &Elf, region: &Region) -> Self {
        let code = Vec::from_iter(scan::decode(elf.code_in(region.range()), region.start));
        let mut flow = Self { loop_of: vec![None; code.len()], code, loops: Vec::new() };
        let edges = (0..flow.code.len()).flat_map(|from| {
            flow.ways(from).filter_map(Way::inside).map(move |to| (from as u32, to as u32))
        });
        let circles = petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
        for circle in circles.into_iter().filter(|circle| circle.len() > 1) {
            let mut members = Vec::from_iter(circle.into_iter().map(NodeIndex::index));
            members.sort_unstable();
            flow.loops.push(members);
        }
        flow.loops.sort_unstable();
        for (number, members) in flow.loops.iter().enumerate() {
            members.iter().for_each(|&member| flow.loop_of[member] = Some(number));
        }
        flow
    }

    pub fn index_of(&self, address: u32) -> Option<usize> {
        self.code.binary_search_by_key(&address, Instruction::ip32).ok()
    }

    /// A call is taken to return, unless it is the last instruction.
    pub fn ways(&self, from: usize) -> impl Iterator<Item = Way> + use<> {
        let instruction = &self.code[from];
        let goes_on = !scan::ends_flow(instruction) && from + 1 < self.code.len();
        let jumps = matches!(
            instruction.flow_control(),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        );
        let target = instruction.near_branch_target() as u32;
        let taken = jumps.then(|| self.index_of(target).map_or(Way::Out(target), Way::Taken));
        goes_on.then_some(Way::Next(from + 1)).into_iter().chain(taken)
    }
}
