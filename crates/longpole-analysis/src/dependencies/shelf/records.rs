//! Work, links and waits as a few bytes each.

use longpole_trace::varint::{unzigzag, zigzag};
use longpole_trace::{LaneId, NameId};

use crate::dependencies::bins::Bin;
use crate::dependencies::{HubId, LinkKind, Point, Start, Wait, Work, WorkId};
use crate::tape::{Reader, Writer};

/// The bins of a beginning and an end, where they differ. Each of the two then has the record.
pub type Split = Option<[Bin; 2]>;

pub enum Record {
    Work(WorkId, Work, Split),
    Start(Start),
    /// One that is split has a number. `inference` is an index.
    Link {
        kind: LinkKind,
        from: Point,
        to: Point,
        inference: Option<u32>,
        split: Split,
        number: u64,
    },
}

/// The last values that were written or read.
#[derive(Default)]
pub struct Cursor {
    moment_ns: i64,
    work_ns: i64,
    work: i64,
    hub: i64,
    number: i64,
}

const WORK: u8 = 0;
const START: u8 = 1;
const FIRST_LINK: u8 = 2;

impl Cursor {
    #[inline(always)]
    pub fn write(&mut self, record: &Record, out: &mut Writer) {
        let mut head = |sort: u8, split: Split| {
            out.number(sort << 1 | u8::from(split.is_some()));
            split.into_iter().flatten().for_each(|bin| out.number(bin));
        };
        match *record {
            Record::Work(id, Work { lane, name, start_ns, end_ns, slow_call }, split) => {
                head(WORK, split);
                out.step(&mut self.work, id.0);
                out.number(lane.0);
                out.number(name.0);
                out.step(&mut self.work_ns, start_ns);
                out.step(&mut self.work_ns, end_ns);
                out.optional(slow_call.map(|call| call.0));
            }
            Record::Start(Start { work, at_ns, slow_call }) => {
                head(START, None);
                out.step(&mut self.work, work.0);
                out.step(&mut self.work_ns, at_ns);
                out.optional(slow_call.map(|call| call.0));
            }
            Record::Link { kind, from, to, inference, split, number } => {
                head(FIRST_LINK + kind as u8, split);
                self.write_point(from, out);
                self.write_point(to, out);
                out.optional(inference);
                if split.is_some() {
                    out.step(&mut self.number, number as i64);
                }
            }
        }
    }

    #[inline(always)]
    pub fn read(&mut self, tape: &mut Reader) -> Record {
        let head = tape.number() as u8;
        let split = (head & 1 == 1).then(|| [(); 2].map(|()| tape.number() as Bin));
        match head >> 1 {
            WORK => {
                let id = WorkId(tape.step(&mut self.work) as u32);
                let work = Work {
                    lane: LaneId(tape.id()),
                    name: NameId(tape.id()),
                    start_ns: tape.step(&mut self.work_ns),
                    end_ns: tape.step(&mut self.work_ns),
                    slow_call: tape.optional().map(NameId),
                };
                Record::Work(id, work, split)
            }
            START => Record::Start(Start {
                work: WorkId(tape.step(&mut self.work) as u32),
                at_ns: tape.step(&mut self.work_ns),
                slow_call: tape.optional().map(NameId),
            }),
            sort => Record::Link {
                kind: LinkKind::ALL[usize::from(sort - FIRST_LINK)],
                from: self.read_point(tape),
                to: self.read_point(tape),
                inference: tape.optional(),
                split,
                number: split.map_or(0, |_| tape.step(&mut self.number) as u64),
            },
        }
    }

    /// Waits have tapes of their own.
    pub fn write_wait(&mut self, wait: &Wait, out: &mut Writer) {
        out.number(wait.lane.0);
        out.step(&mut self.moment_ns, wait.start_ns);
        out.signed(wait.end_ns.wrapping_sub(wait.start_ns));
        out.optional(wait.call.map(|call| call.0));
    }

    pub fn read_wait(&mut self, tape: &mut Reader) -> Wait {
        let (lane, start_ns) = (LaneId(tape.id()), tape.step(&mut self.moment_ns));
        let end_ns = start_ns.wrapping_add(tape.signed());
        Wait { lane, start_ns, end_ns, call: tape.optional().map(NameId) }
    }

    #[inline(always)]
    fn write_point(&mut self, point: Point, out: &mut Writer) {
        let (sort, last, id) = match point {
            Point::Moment(lane, time_ns) => {
                out.number(u64::from(lane.0) << 2);
                return out.step(&mut self.moment_ns, time_ns);
            }
            Point::Start(work) => (1, &mut self.work, work.0),
            Point::End(work) => (2, &mut self.work, work.0),
            Point::Hub(hub) => (3, &mut self.hub, hub.0),
        };
        out.number(zigzag(i64::from(id) - std::mem::replace(last, id.into())) << 2 | sort);
    }

    #[inline(always)]
    fn read_point(&mut self, tape: &mut Reader) -> Point {
        let head = tape.number();
        let id = |last: &mut i64| {
            *last += unzigzag(head >> 2);
            *last as u32
        };
        match head & 3 {
            0 => Point::Moment(LaneId((head >> 2) as u32), tape.step(&mut self.moment_ns)),
            1 => Point::Start(WorkId(id(&mut self.work))),
            2 => Point::End(WorkId(id(&mut self.work))),
            _ => Point::Hub(HubId(id(&mut self.hub))),
        }
    }
}
