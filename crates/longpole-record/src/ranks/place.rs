//! A recorder's place in a recording, which it may share with others.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use longpole_trace::Error;
use longpole_trace::store::{self, Created, Member, Seat};

/// Ranks that have not come this long after we did are not waited for.
const LATECOMERS: Duration = Duration::from_millis(500);

/// Who else writes to the recording.
#[derive(Clone, Debug)]
pub enum Company {
    /// Only the processes that we start, which may be on other hosts.
    Alone,
    /// The ranks of a launch: `expected` of them, if that is known.
    Ranks { member: Member, expected: Option<u32> },
    /// The recorder that wrote the invitation. The library is its too: launchers pass that path
    /// on, and a process must not load two copies.
    Invited { invitation: PathBuf, runtime: PathBuf },
}

/// What is left to do after sealing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Another recorder will finish later.
    Nothing,
    Last,
    /// The last of the ranks that came. The others are late, or are not being traced.
    LastSoFar,
}

pub struct Place {
    pub recording: PathBuf,
    pub company: Company,
    created: Option<Created>,
    seat: Option<Seat>,
    since: Instant,
}

impl Place {
    pub fn take(recording: &Path, replace: bool, company: &Company) -> Result<Self, Error> {
        let (created, seat) = match company {
            Company::Alone => (Some(store::create(recording, replace)?), None),
            Company::Ranks { member, .. } => {
                let (seat, created) = member.join(recording, replace)?;
                (Some(created), Some(seat))
            }
            Company::Invited { .. } => (None, None),
        };
        let (recording, company) = (recording.into(), company.clone());
        Ok(Self { recording, company, created, seat, since: Instant::now() })
    }

    /// Removes the recording that this one replaces, now that a program runs.
    pub(crate) fn keep(&self) {
        self.created.iter().for_each(Created::keep);
    }

    /// Our program never ran. If nobody's did, the recording that was replaced comes back.
    pub fn give_up(&self) {
        let is_shared = !matches!(self.company, Company::Alone);
        let is_unused = || store::part_states(&self.recording).is_ok_and(|parts| parts.is_empty());
        let knows_all = !matches!(self.company, Company::Ranks { expected: None, .. });
        if !is_shared || (self.leave_by(Instant::now()) == Turn::Last && knows_all && is_unused()) {
            self.created.iter().for_each(Created::undo);
        }
    }

    /// To be called once our part is sealed.
    pub fn leave(&self) -> Turn {
        self.leave_by(self.since + LATECOMERS)
    }

    fn leave_by(&self, deadline: Instant) -> Turn {
        let (seat, expected) = match (&self.company, &self.seat) {
            (Company::Ranks { expected, .. }, Some(seat)) => (seat, *expected),
            (Company::Invited { .. }, _) => return Turn::Nothing,
            _ => {
                store::wait_until_sealed(&self.recording);
                return Turn::Last;
            }
        };
        seat.leave();
        let first = seat.attendance();
        let is_complete = expected.is_some_and(|expected| first.ranks >= expected as usize);
        while first.all_left && !is_complete && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
            if seat.attendance() != first {
                return Turn::Nothing;
            }
        }
        match expected {
            _ if !(first.all_left && seat.close(first)) => Turn::Nothing,
            Some(_) if !is_complete => Turn::LastSoFar,
            _ => Turn::Last,
        }
    }
}
