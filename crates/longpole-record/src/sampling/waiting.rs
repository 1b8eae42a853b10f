//! Finds stacks for a thread's time that no sample shows: blocked, or in the kernel.
//!
//! Such a stretch waits a moment for evidence, since the runtime tells of a call only when it has
//! returned.

use std::collections::VecDeque;

use foldhash::HashMap;
use longpole_trace::Stall;

use super::stacks::NodeId;

/// How long a stretch waits.
const PATIENCE_NS: i64 = 50_000_000;
/// The runtime's clock and the kernel's may differ by this much.
const CLOCK_SLACK_NS: i64 = 20_000;
const MOST_SITES: usize = 4096;

/// A sample without its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub time_ns: i64,
    pub weight_ns: i64,
    pub node: Option<NodeId>,
    pub stall: Option<Stall>,
}

impl Stretch {
    pub fn stalled(since_ns: i64, end_ns: i64, stall: Stall, node: Option<NodeId>) -> Self {
        Self { time_ns: since_ns, weight_ns: end_ns - since_ns, node, stall: Some(stall) }
    }

    fn end_ns(&self) -> i64 {
        self.time_ns + if self.stall.is_some() { self.weight_ns } else { 0 }
    }
}

#[derive(Default)]
pub struct Waiting {
    /// In time order, each with the best stack so far.
    stretches: VecDeque<Stretch>,
    /// The latest stack of each place that waits.
    sites: HashMap<u64, NodeId>,
    last_peek: Option<(i64, NodeId)>,
    last_in_kernel: Option<(i64, NodeId)>,
    /// Without perf events: the blocks that we have seen from outside, while they look alike.
    seen_block: Option<Stretch>,
    last_ran_ns: i64,
}

impl Waiting {
    pub fn blocked(&mut self, since_ns: i64, end_ns: i64) {
        let peek = self.last_peek.filter(|(time_ns, _)| (since_ns..=end_ns).contains(time_ns));
        let node = peek.map(|(_, node)| node);
        self.stretches.push_back(Stretch::stalled(since_ns, end_ns, Stall::Blocked, node));
    }

    /// `reach_ns` is how far away a [`Self::left_kernel`] still counts.
    pub fn ran_in_kernel(&mut self, time_ns: i64, weight_ns: i64, reach_ns: i64) {
        let near = self.last_in_kernel.filter(|(seen_ns, _)| (time_ns - seen_ns).abs() <= reach_ns);
        let node = near.map(|(_, node)| node);
        self.stretches.push_back(Stretch { time_ns, weight_ns, node, stall: None });
    }

    pub fn left_kernel(&mut self, time_ns: i64, node: NodeId, reach_ns: i64) {
        let earlier_ns =
            self.last_in_kernel.replace((time_ns, node)).map_or(0, |(seen_ns, _)| seen_ns);
        // One long call is seen only at its end, so an unbroken run of stretches is all its own.
        let mut later_ns = time_ns;
        for stretch in self.stretches.iter_mut().rev().filter(|stretch| stretch.stall.is_none()) {
            let is_nearer = time_ns - stretch.time_ns < stretch.time_ns - earlier_ns;
            if later_ns - stretch.time_ns > reach_ns || !(is_nearer || stretch.node.is_none()) {
                break;
            }
            stretch.node = Some(node);
            later_ns = stretch.time_ns.max(later_ns - stretch.weight_ns);
        }
    }

    pub fn peeked(&mut self, time_ns: i64, node: NodeId) {
        self.last_peek = Some((time_ns, node));
    }

    /// The stack of a wrapped call: its own if it has one, else the last from its site.
    pub fn stack_at(&mut self, site: u64, own: Option<NodeId>) -> Option<NodeId> {
        if self.sites.len() >= MOST_SITES {
            self.sites.clear();
        }
        self.sites.extend(own.map(|node| (site, node)));
        self.sites.get(&site).copied()
    }

    /// A wrapped call has lasted from `since_ns` until now.
    pub fn waited(&mut self, since_ns: i64, node: NodeId) {
        let is_inside = |stretch: &&mut Stretch| {
            stretch.time_ns.midpoint(stretch.end_ns()) >= since_ns
                && stretch.time_ns >= since_ns - CLOCK_SLACK_NS
        };
        for stretch in self.stretches.iter_mut().rev().take_while(is_inside) {
            stretch.node = Some(node);
        }
    }

    /// Without perf events, a thread that is seen blocked is taken to have been so since the look
    /// before, or since it was last known to run.
    pub fn seen_blocked(&mut self, since_ns: i64, time_ns: i64, node: Option<NodeId>) {
        let since_ns = since_ns.max(self.last_ran_ns);
        match &mut self.seen_block {
            Some(block) if block.node == node && since_ns <= block.end_ns() + PATIENCE_NS / 50 => {
                block.weight_ns = time_ns - block.time_ns
            }
            _ => {
                self.seen_running(since_ns);
                self.seen_block = Some(Stretch::stalled(since_ns, time_ns, Stall::Blocked, node));
            }
        }
    }

    pub fn seen_running(&mut self, time_ns: i64) {
        self.stretches.extend(self.seen_block.take().filter(|block| block.weight_ns > 0));
        self.last_ran_ns = self.last_ran_ns.max(time_ns);
    }

    /// Without perf events, a wrapped call that blocked counts as blocked throughout.
    pub fn blocked_in_call(&mut self, since_ns: i64, end_ns: i64, node: Option<NodeId>) {
        self.seen_block.take_if(|block| block.end_ns() >= since_ns);
        self.seen_running(end_ns);
        let counted_ns = self.stretches.back().map_or(since_ns, Stretch::end_ns);
        let since_ns = since_ns.max(counted_ns).min(end_ns);
        self.stretches.push_back(Stretch::stalled(since_ns, end_ns, Stall::Blocked, node));
    }

    /// The stretches that have waited long enough.
    pub fn settled(&mut self, time_ns: i64) -> impl Iterator<Item = Stretch> {
        let is_due = move |stretch: &mut Stretch| stretch.end_ns() + PATIENCE_NS <= time_ns;
        std::iter::from_fn(move || self.stretches.pop_front_if(is_due))
    }
}
