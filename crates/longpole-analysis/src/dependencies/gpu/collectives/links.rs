//! Links the kernels of each operation, as its shape has them wait for each other.

use foldhash::HashMap;
use longpole_trace::ProcessId;

use super::Operation;
use super::kernels::{Kernel, Shape};
use crate::dependencies::{Dependencies, Link, LinkKind, Point};

const BY_ROOT: &str = "the root of a collective, from who waited";
const BY_SENDER: &str = "that a send waited for its receiver, from its length";

/// For each process, its clock's reading when a mutual operation ended, and which that was.
type Meetings = HashMap<ProcessId, (usize, i64)>;

/// Links one communicator's operations, and returns how many kernels had a partner.
pub fn link(all: &[Operation], how: Option<&'static str>, found: &mut Dependencies) -> usize {
    let shared = || all.iter().enumerate().filter(|(_, operation)| operation.len() > 1);
    let is_mutual = |operation: &Operation| operation.iter().all(|(_, it)| it.shape.is_mutual());
    let meet = |meetings: &mut Meetings, (at, operation): (usize, &Operation)| {
        meetings.extend(operation.iter().map(|(of, kernel)| (of.owner.0, (at, kernel.end_ns))));
    };
    let mut meetings = Meetings::default();
    shared().filter(|(_, it)| is_mutual(it)).take(1).for_each(|first| meet(&mut meetings, first));
    for (at, operation) in shared() {
        let mut link = |from, to, inferred| {
            found.links.push(Link { kind: LinkKind::Collective, from, to, inferred })
        };
        match operation[..] {
            _ if is_mutual(operation) => {
                meet(&mut meetings, (at, operation));
                link_all(operation, how, found);
            }
            [(_, a), (_, b)] if matches!(a.shape, Shape::Send | Shape::Receive) => {
                let (send, receive) = if a.shape == Shape::Send { (a, b) } else { (b, a) };
                link(Point::Start(send.id), Point::End(receive.id), how);
                if waited_for(send, receive) {
                    link(Point::Start(receive.id), Point::End(send.id), Some(BY_SENDER));
                }
            }
            _ => {
                for (from, to) in rooted(operation, &meetings) {
                    link(Point::Start(from.id), Point::End(to.id), Some(BY_ROOT));
                }
            }
        }
    }
    shared().map(|(_, operation)| operation.len()).sum()
}

fn link_all(operation: &Operation, inferred: Option<&'static str>, found: &mut Dependencies) {
    let (hub, kind) = (found.add_hub(), LinkKind::Collective);
    for (_, kernel) in operation {
        found.links.push(Link { kind, from: Point::Start(kernel.id), to: hub, inferred });
        found.links.push(Link { kind, from: hub, to: Point::End(kernel.id), inferred });
    }
}

/// Both move the same data, so the one that took far longer was waiting.
fn waited_for(waiter: &Kernel, other: &Kernel) -> bool {
    waiter.duration_ns() / 2 > other.duration_ns()
}

/// Pairs whose first had to begin before their second could end. No trace names the root.
fn rooted<'a>(operation: &Operation<'a>, meetings: &Meetings) -> Vec<(&'a Kernel, &'a Kernel)> {
    let (first, shape) = (operation[0].0.owner.0, operation[0].1.shape);
    let meeting = |process| meetings.get(&process).map(|&(at, _)| at);
    let is_one_process = operation.iter().all(|(of, _)| of.owner.0 == first);
    let have_met = meeting(first).is_some()
        && operation.iter().all(|(of, _)| meeting(of.owner.0) == meeting(first));
    // Times count from the last meeting. With none, the kernels are taken to end together.
    let timed = operation.iter().map(|&(of, kernel)| {
        let origin_ns = match meetings.get(&of.owner.0) {
            _ if is_one_process => 0,
            Some(&(_, end_ns)) if have_met => end_ns,
            _ => kernel.end_ns,
        };
        (kernel.start_ns - origin_ns, kernel.end_ns - origin_ns, kernel)
    });
    let first_end_ns = timed.clone().map(|(_, end_ns, _)| end_ns).min().unwrap_or(0);
    let root = match shape {
        Shape::FromRoot => timed.filter(|it| it.0 <= first_end_ns).max_by_key(|it| it.0),
        Shape::ToRoot => timed.max_by_key(|it| (it.1, it.2.duration_ns())),
        _ => None,
    };
    let Some((.., root)) = root else { return Vec::new() };
    let others = operation.iter().map(|&(_, kernel)| kernel).filter(|it| it.id != root.id);
    others
        .map(|other| if shape == Shape::FromRoot { (root, other) } else { (other, root) })
        .filter(|(from, to)| is_one_process || have_met || waited_for(to, from))
        .collect()
}
