//! What an MPI call did. The runtime resolves all handles, so each part stands alone.

use crate::wire::{wire_enum, wire_struct};

wire_enum! {
    /// As the recording's actions of the same names.
    #[derive(Copy, Default)]
    pub enum Action {
        0 => Rank,
        1 => Send,
        2 => SynchronousSend,
        3 => BufferedSend,
        4 => Receive,
        5 => Probe,
        #[default]
        6 => Complete,
        7 => Cancel,
        8 => Test,
        9 => Collective,
        10 => Contribute,
        11 => Collect,
        12 => Attend,
        13 => Meet,
        14 => Scan,
        15 => CollectFrom,
    }
}

wire_struct! {
    /// One of the things that a call did.
    #[derive(Copy)]
    pub struct Part {
        pub action: Action,
        pub object: u64,
        pub request: Option<u64>,
        /// A rank in `MPI_COMM_WORLD`.
        pub peer: Option<u32>,
        pub tag: Option<u64>,
        pub sent_bytes: Option<u64>,
        pub received_bytes: Option<u64>,
        pub members: Option<u32>,
    }
}
