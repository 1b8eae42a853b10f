use foldhash::HashMap;
use longpole_trace::{Error, LaneId, Sample, StackId, Trace};

use super::{CallTree, Costs, Frame};

impl CallTree {
    /// With the time on the CPU and off it.
    pub fn of_samples(trace: &Trace) -> Result<Self, Error> {
        let (stacks, mut tree) = (&trace.catalog.stacks, Self::default());
        let mut known = HashMap::<(LaneId, StackId), usize>::default();
        trace.visit_rows(|sample: Sample| {
            let lane = sample.lane;
            let outward = std::iter::successors(sample.stack, |&frame| stacks[frame].caller);
            let mut node = None;
            let new = Vec::from_iter(outward.take(stacks.rows().len()).take_while(|&frame| {
                node = known.get(&(lane, frame)).copied();
                node.is_none()
            }));
            for frame in new.into_iter().rev() {
                let name = stacks[frame].name.map_or(Frame::Unknown, Frame::Name);
                node = Some(*known.entry((lane, frame)).or_insert(tree.callee(node, name, lane)));
            }
            let node = node.unwrap_or_else(|| tree.callee(None, Frame::Unknown, lane));
            let ns = sample.weight_ns.unwrap_or(0).max(0).cast_unsigned();
            let costs = Costs {
                samples: (sample.stall.is_none() && sample.stack.is_some()).into(),
                self_ns: ns,
                inclusive_ns: ns,
                off_cpu_ns: sample.stall.map_or(0, |_| ns),
                ..Costs::default()
            };
            tree.nodes[node].costs.absorb_own(&costs);
            tree.nodes[node].costs.absorb_inclusive(&costs);
            Ok::<(), Error>(())
        })?;
        tree.add_up(|caller, callee| caller.costs.absorb_inclusive(callee));
        Ok(tree)
    }
}
