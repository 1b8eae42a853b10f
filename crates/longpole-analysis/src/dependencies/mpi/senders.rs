//! Links each send that had to wait to what its receiver did.

use foldhash::HashMap;
use longpole_trace::Action;

use super::operations::Operation;
use crate::dependencies::{Dependencies, LinkKind, Point, Wait};

/// No library holds back a send of at most this size until its receiver turns up.
const ALWAYS_EAGER_BYTES: u64 = 256;
/// Nor does one usually up to this size, so a call that also ended other operations is more
/// likely to have waited for those.
const USUALLY_EAGER_BYTES: u64 = 4000;

const BY_POST: &str = "from a large send that returned only after its receive was posted";
const BY_WAIT: &str = "from a send that returned only after its receiver began to wait";

/// A job, a sender and a receiver.
type Route = (u32, u32, Option<u32>);

/// A send that seems to have waited, unless one as large is seen not to.
struct Suspect {
    route: Route,
    bytes: u64,
    wait: Wait,
    /// When its receive was posted, and when that was waited for.
    causes: [Option<Point>; 2],
}

#[derive(Default)]
pub struct Senders {
    largest_eager: HashMap<Route, u64>,
    suspects: Vec<Suspect>,
}

impl Senders {
    pub fn add(&mut self, send: &Operation, receive: &Operation, found: &mut Dependencies) {
        let Some(call) = &send.ending else { return };
        let (route, bytes) =
            ((send.rank.job, send.rank.number, send.peer), send.bytes.unwrap_or(0));
        // Most libraries move a message only while its receiver is inside one of their calls.
        let receiving = receive.ending.as_ref().map(|call| call.wait);
        let receiving = receiving
            .filter(|wait| wait.start_ns > receive.start_ns && call.holds(wait.start_ns))
            .map(|wait| Point::Moment(wait.lane, wait.start_ns));
        let eager =
            if call.operations.get() > 1 { USUALLY_EAGER_BYTES } else { ALWAYS_EAGER_BYTES };
        match send.action {
            Action::SynchronousSend => {
                call.link(LinkKind::Message, receive.entry(), found);
                receiving.inspect(|&from| call.infer(LinkKind::Message, from, BY_WAIT, found));
            }
            Action::Send if call.wait.end_ns < receive.start_ns => {
                let largest = self.largest_eager.entry(route).or_default();
                *largest = bytes.max(*largest);
            }
            Action::Send if bytes > eager => {
                let causes = [call.holds(receive.start_ns).then(|| receive.entry()), receiving];
                let suspect = || Suspect { route, bytes, wait: call.wait, causes };
                let is_suspect = causes != [None; 2] && self.is_large(route, bytes);
                self.suspects.extend(is_suspect.then(suspect));
            }
            _ => {}
        }
    }

    fn is_large(&self, route: Route, bytes: u64) -> bool {
        self.largest_eager.get(&route).is_none_or(|&eager| bytes > eager)
    }

    /// Once all messages have been added. Lets `drain` take the links out after every `stride` sends.
    pub fn link(
        self,
        stride: usize,
        found: &mut Dependencies,
        mut drain: impl FnMut(&mut Dependencies),
    ) {
        for some in self.suspects.chunks(stride.max(1)) {
            for suspect in some.iter().filter(|it| self.is_large(it.route, it.bytes)) {
                let to = found.add_wait(suspect.wait);
                for (from, how) in suspect.causes.into_iter().zip([BY_POST, BY_WAIT]) {
                    from.inspect(|&from| found.infer(LinkKind::Message, from, to, how));
                }
            }
            drain(found);
        }
    }
}
