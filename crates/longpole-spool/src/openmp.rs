//! The parts of OpenMP's messages.

use crate::wire::wire_enum;

wire_enum! {
    #[derive(Copy)]
    pub enum Waiting {
        0 => Barrier,
        /// The master, at a region's end.
        1 => Join,
        /// A worker, from a region's end to the next one's start.
        2 => Idle,
        3 => Taskwait,
        4 => Taskgroup,
        5 => Ordered,
        6 => Critical,
        7 => Lock,
    }
}

impl Waiting {
    pub fn is_for_tasks(self) -> bool {
        matches!(self, Self::Taskwait | Self::Taskgroup)
    }
}

wire_enum! {
    /// What ended a wait.
    #[derive(Copy)]
    pub enum Ending {
        /// It proved to be no wait.
        0 => Nothing,
        /// All had come to the region's barrier with this number, which counts from 1.
        1 => Barrier { round: u32 },
        /// All had come to the region's end.
        2 => Join,
        /// The worker begins this region. A new worker says so with no wait before it.
        3 => Region { region: u32 },
        /// What [`crate::message::Message::OpenMpEvent`] tells of.
        4 => Event,
        5 => Acquired,
    }
}
