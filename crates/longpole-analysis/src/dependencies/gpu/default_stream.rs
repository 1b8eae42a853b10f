//! Finds the streams that take turns with the legacy default stream, where a trace does not say.

use longpole_trace::StreamKind;

use super::activity::Call;
use super::roles::Role;
use super::streams::{Plan, Submission};

/// A GPU's oldest stream is taken for its default stream. Another is taken to be blocking if their
/// work always ran in the order of its launches, one held the other up, and no event explains that.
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
        let Some((.., default)) = oldest[stream.device] else { continue };
        let is_open =
            stream.kind.map_or(stream.is_serial && !uses_events[at] && !any_may, |kind| {
                kind == StreamKind::Blocking
            });
        if is_open && at != default && take_turns(work[at], work[default]) {
            for (at, kind) in [(at, StreamKind::Blocking), (default, StreamKind::Default)] {
                plan.streams[at].is_kind_inferred |= plan.streams[at].kind.is_none();
                plan.streams[at].kind = Some(kind);
            }
        }
    }
}

fn take_turns(stream: &[Submission], default: &[Submission]) -> bool {
    let mut was_held_up = false;
    for own in stream {
        let next = default.partition_point(|other| other.turn < own.turn);
        let before = default[..next].last().map(|before| (before, own));
        for (first, second) in before.into_iter().chain(default.get(next).map(|it| (own, it))) {
            if own.call.is_none() || second.start_ns < first.end_ns {
                return false;
            }
            was_held_up |= second.call.is_some()
                && second.turn.0 < first.end_ns
                && second.start_ns - first.end_ns <= (first.end_ns - second.turn.0) / 2;
        }
    }
    was_held_up
}
