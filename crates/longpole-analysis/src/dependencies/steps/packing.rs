//! Steps as about ten bytes each.

use longpole_trace::varint::{unzigzag, zigzag};
use longpole_trace::{Action, AgentId, LaneId, NameId, SyncStep};

use crate::tape::{Reader, Writer};

/// A step's object and its optional fields are mostly those of the last with the same action.
#[derive(Default)]
struct Past {
    start_ns: i64,
    /// By action.
    fields: Vec<[u64; FIELDS]>,
}

/// Eight optional ones, the object, and a bit for each of the eight that is there.
const FIELDS: usize = 10;

impl Past {
    fn fields(&mut self, action: usize) -> &mut [u64; FIELDS] {
        self.fields.resize(self.fields.len().max(action + 1), [0; FIELDS]);
        &mut self.fields[action]
    }
}

#[derive(Default)]
pub struct Packing {
    past: Past,
    pub out: Writer,
}

impl Packing {
    pub fn add(&mut self, step: &SyncStep) {
        let optional = [
            step.peer.map(u64::from),
            step.request,
            step.tag.map(zigzag),
            step.bytes,
            step.name.map(|name| name.0.into()),
            step.members.map(u64::from),
            step.stream.map(|lane| lane.0.into()),
            step.agent.map(|agent| agent.0.into()),
        ];
        let mut fields = [0; FIELDS];
        for (at, field) in optional.into_iter().enumerate() {
            fields[at] = field.unwrap_or(0);
            fields[FIELDS - 1] |= u64::from(field.is_some()) << at;
        }
        fields[FIELDS - 2] = step.object;
        self.out.number(step.action as u8);
        self.out.number(step.lane.0);
        self.out.step(&mut self.past.start_ns, step.start_ns);
        self.out.signed(step.end_ns.wrapping_sub(step.start_ns));
        let last = std::mem::replace(self.past.fields(step.action as usize), fields);
        let changed =
            (0..FIELDS).fold(0, |bits, at| bits | u64::from(fields[at] != last[at]) << at);
        self.out.number(changed);
        set_bits(changed).for_each(|at| self.out.signed(fields[at].wrapping_sub(last[at]) as i64));
    }
}

fn set_bits(bits: u64) -> impl Iterator<Item = usize> {
    let rest = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
    rest.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize)
}

pub struct Unpacking<'a> {
    past: Past,
    tape: Reader<'a>,
}

impl<'a> Unpacking<'a> {
    pub fn new(packed: &'a [u8]) -> Self {
        Self { past: Past::default(), tape: Reader(packed) }
    }
}

impl Iterator for Unpacking<'_> {
    type Item = SyncStep;

    #[inline]
    fn next(&mut self) -> Option<SyncStep> {
        let tape = Some(&mut self.tape).filter(|tape| !tape.is_empty())?;
        let (action, lane) = (tape.count(), LaneId(tape.id()));
        let start_ns = tape.step(&mut self.past.start_ns);
        let (end_ns, fields) = (start_ns.wrapping_add(tape.signed()), self.past.fields(action));
        for at in set_bits(tape.number()) {
            fields[at] = fields[at].wrapping_add_signed(tape.signed());
        }
        let field = |at: usize| (fields[FIELDS - 1] >> at & 1 == 1).then_some(fields[at]);
        let small = |at| field(at).map(|number| number as u32);
        Some(SyncStep {
            peer: small(0),
            request: field(1),
            tag: field(2).map(unzigzag),
            bytes: field(3),
            name: small(4).map(NameId),
            members: small(5),
            stream: small(6).map(LaneId),
            agent: small(7).map(AgentId),
            ..SyncStep::new(Action::ALL[action], lane, (start_ns, end_ns), fields[FIELDS - 2])
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::tape::Scratch;

    fn steps() -> impl Strategy<Value = SyncStep> {
        let small = any::<[Option<u32>; 5]>();
        let large = any::<(Option<u64>, Option<i64>, Option<u64>)>();
        let plain = (prop::sample::select(Action::ALL), any::<(u32, (i64, i64), u64)>());
        (plain, small, large).prop_map(|((action, (lane, times, object)), small, large)| {
            let ([peer, members, name, stream, agent], (request, tag, bytes)) = (small, large);
            let (name, stream, agent) = (name.map(NameId), stream.map(LaneId), agent.map(AgentId));
            let plain = SyncStep::new(action, LaneId(lane), times, object);
            SyncStep { peer, members, name, stream, agent, request, tag, bytes, ..plain }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 30, ..ProptestConfig::default() })]

        #[test]
        fn steps_come_back_as_they_were(steps in prop::collection::vec(steps(), 0..200)) {
            let mut packing = Packing::default();
            steps.iter().for_each(|step| packing.add(step));
            let packed = packing.out.put_aside(&Scratch::default());
            prop_assert_eq!(Vec::from_iter(Unpacking::new(&packed)), steps);
        }
    }
}
