//! Finds the streams that take turns with the legacy default stream, where a trace does not say.

use longpole_trace::StreamKind;

use super::activity::Call;
use super::roles::Role;
use super::streams::{Plan, Submission};

/// A GPU's oldest stream is taken for its default stream. Another is taken to be blocking if their
/// work has always run in the order of its launches, one held the other up, and no event explains that.
pub fn infer_kinds(plan: &mut Plan, calls: &[Call]) {
    let mut oldest: Vec<Option<(bool, u64, usize)>> = vec![None; plan.devices.len()];
    for (at, stream) in plan.streams.iter().enumerate() {
        if stream.is_serial && matches!(stream.kind, None | Some(StreamKind::Default)) {
            let age = (stream.kind.is_none(), stream.number, at);
            oldest[stream.device] = Some(oldest[stream.device].map_or(age, |it| it.min(age)));
        }
    }
    let mut work: Vec<&[Submission]> = vec![&[]; plan.streams.len()];
    for submissions in plan.submissions.chunk_by(|a, b| a.stream == b.stream) {
        work[submissions[0].stream] = submissions;
    }
    let (mut uses_events, mut any_may) = (vec![false; plan.streams.len()], false);
    for (call, stream) in calls.iter().zip(&plan.call_streams) {
        any_may |= call.role == Role::StreamWait && stream.is_none();
        if let (Role::StreamWait | Role::Record, &Some(stream)) = (call.role, stream) {
            uses_events[stream] = true;
        }
    }
    for at in 0..plan.streams.len() {
        let stream = &plan.streams[at];
        let Some((.., default)) = oldest[stream.device].filter(|it| it.2 != at) else { continue };
        let stated = stream.kind.filter(|_| !stream.is_kind_inferred);
        let is_open = stated.map_or(stream.is_serial && !uses_events[at] && !any_may, |kind| {
            kind == StreamKind::Blocking
        });
        let may_block = is_open && !stream.is_independent;
        match if may_block { take_turns(work[at], work[default]) } else { Turns::Broken } {
            Turns::Waited => {
                for (at, kind) in [(at, StreamKind::Blocking), (default, StreamKind::Default)] {
                    plan.streams[at].is_kind_inferred |= plan.streams[at].kind.is_none();
                    plan.streams[at].kind = Some(kind);
                }
            }
            Turns::Kept => {}
            Turns::Broken => {
                let stream = &mut plan.streams[at];
                (stream.kind, stream.is_kind_inferred, stream.is_independent) =
                    (stated, false, true);
            }
        }
    }
}

/// Whether two streams' work ran in the order of its launches.
enum Turns {
    Broken,
    Kept,
    /// They were kept, and one stream held the other up.
    Waited,
}

fn take_turns(stream: &[Submission], default: &[Submission]) -> Turns {
    let mut was_held_up = false;
    for own in stream {
        let next = default.partition_point(|other| other.turn < own.turn);
        let before = default[..next].last().map(|before| (before, own));
        for (first, second) in before.into_iter().chain(default.get(next).map(|it| (own, it))) {
            if own.call.is_none() || second.start_ns < first.end_ns {
                return Turns::Broken;
            }
            was_held_up |= second.call.is_some()
                && second.turn.0 < first.end_ns
                && second.start_ns - first.end_ns <= (first.end_ns - second.turn.0) / 2;
        }
    }
    if was_held_up { Turns::Waited } else { Turns::Kept }
}
