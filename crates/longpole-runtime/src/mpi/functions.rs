//! The functions that are followed. Quick local queries are not among them.

use longpole_spool::mpi::Action;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Blocking,
    NonBlocking,
    Persistent,
}

/// Which of its requests a call ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    One,
    /// Is given the handle itself, and does not free it.
    OneKept,
    All,
    Any,
    Some,
}

/// How the amounts in a collective's buffer are given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Amounts {
    Equal,
    Counts,
    CountsAndTypes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collective {
    Barrier,
    Broadcast,
    Gather(Amounts),
    Scatter(Amounts),
    AllGather { amounts: Amounts, neighbours: bool },
    AllToAll { amounts: Amounts, neighbours: bool },
    Reduce,
    AllReduce,
    ReduceScatter(Amounts),
    Scan { exclusive: bool },
}

/// Who takes part in making a communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Copy,
    /// The request follows the new communicator.
    NonBlockingCopy,
    /// All ranks of the parent.
    Parent,
    /// Only the new communicator's ranks.
    Group,
    TwoParents,
}

/// Says what a function's arguments mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Init,
    Finalize,
    Session,
    Send(Action, Form),
    Receive(Form),
    Exchange {
        replaces: bool,
        form: Form,
    },
    Probe {
        polls: bool,
        takes: bool,
    },
    ReceiveProbed(Form),
    Start {
        all: bool,
    },
    Cancel,
    FreeRequest,
    Complete {
        which: Which,
        polls: bool,
    },
    Collective(Collective, Form),
    /// `made` is the position of the argument that gets the new communicator.
    MakeCommunicator {
        origin: Origin,
        made: usize,
    },
    FreeCommunicator,
    /// May wait, for something that we do not follow.
    Wait,
}

impl Shape {
    pub fn is_poll(self) -> bool {
        matches!(self, Self::Probe { polls: true, .. } | Self::Complete { polls: true, .. })
    }
}

const SENDS: [(&str, Action); 4] = [
    ("Send", Action::Send),
    ("Rsend", Action::BufferedSend),
    ("Bsend", Action::BufferedSend),
    ("Ssend", Action::SynchronousSend),
];

const COLLECTIVES: [(&str, Collective); 9] = [
    ("Barrier", Collective::Barrier),
    ("Bcast", Collective::Broadcast),
    ("Reduce", Collective::Reduce),
    ("Allreduce", Collective::AllReduce),
    ("Reduce_scatter", Collective::ReduceScatter(Amounts::Counts)),
    ("Reduce_scatter_block", Collective::ReduceScatter(Amounts::Equal)),
    ("Scan", Collective::Scan { exclusive: false }),
    ("Exscan", Collective::Scan { exclusive: true }),
    ("Alltoallw", Collective::AllToAll { amounts: Amounts::CountsAndTypes, neighbours: false }),
];

const COMMUNICATORS: [(&str, Origin, usize); 15] = [
    ("Comm_dup", Origin::Copy, 1),
    ("Comm_dup_with_info", Origin::Copy, 2),
    ("Comm_idup", Origin::NonBlockingCopy, 1),
    ("Comm_idup_with_info", Origin::NonBlockingCopy, 2),
    ("Comm_split", Origin::Parent, 3),
    ("Comm_split_type", Origin::Parent, 4),
    ("Comm_create", Origin::Parent, 2),
    ("Comm_create_group", Origin::Group, 3),
    ("Cart_create", Origin::Parent, 5),
    ("Cart_sub", Origin::Parent, 2),
    ("Graph_create", Origin::Parent, 5),
    ("Dist_graph_create", Origin::Parent, 8),
    ("Dist_graph_create_adjacent", Origin::Parent, 9),
    ("Intercomm_create", Origin::TwoParents, 5),
    ("Intercomm_merge", Origin::Parent, 2),
];

const OTHERS: [(&str, Shape); 21] = [
    ("Init", Shape::Init),
    ("Init_thread", Shape::Init),
    ("Finalize", Shape::Finalize),
    ("Session_init", Shape::Session),
    ("Sendrecv", Shape::Exchange { replaces: false, form: Form::Blocking }),
    ("Sendrecv_replace", Shape::Exchange { replaces: true, form: Form::Blocking }),
    ("Isendrecv", Shape::Exchange { replaces: false, form: Form::NonBlocking }),
    ("Isendrecv_replace", Shape::Exchange { replaces: true, form: Form::NonBlocking }),
    ("Probe", Shape::Probe { polls: false, takes: false }),
    ("Iprobe", Shape::Probe { polls: true, takes: false }),
    ("Mprobe", Shape::Probe { polls: false, takes: true }),
    ("Improbe", Shape::Probe { polls: true, takes: true }),
    ("Mrecv", Shape::ReceiveProbed(Form::Blocking)),
    ("Imrecv", Shape::ReceiveProbed(Form::NonBlocking)),
    ("Start", Shape::Start { all: false }),
    ("Startall", Shape::Start { all: true }),
    ("Cancel", Shape::Cancel),
    ("Request_free", Shape::FreeRequest),
    ("Request_get_status", Shape::Complete { which: Which::OneKept, polls: true }),
    ("Comm_free", Shape::FreeCommunicator),
    ("Comm_disconnect", Shape::FreeCommunicator),
];

const WAITS: &str = "Buffer_detach Comm_accept Comm_connect Comm_spawn Comm_spawn_multiple \
    Win_create Win_create_dynamic Win_allocate Win_allocate_shared Win_free Win_fence Win_start \
    Win_complete Win_wait Win_lock Win_lock_all Win_unlock Win_unlock_all Win_flush Win_flush_all";

/// Without `MPI_` before the names.
pub fn all() -> Vec<(String, Shape)> {
    let mut all: Vec<_> = OTHERS.map(|(name, shape)| (name.into(), shape)).into();
    all.extend(WAITS.split(' ').map(|name| (name.into(), Shape::Wait)));
    for (name, origin, made) in COMMUNICATORS {
        all.push((name.into(), Shape::MakeCommunicator { origin, made }));
    }
    let endings =
        [("", Which::One), ("all", Which::All), ("any", Which::Any), ("some", Which::Some)];
    for (ending, which) in endings {
        all.push((format!("Wait{ending}"), Shape::Complete { which, polls: false }));
        all.push((format!("Test{ending}"), Shape::Complete { which, polls: true }));
    }
    let mut add_forms = |name: &str, shape: &dyn Fn(Form) -> Shape| {
        all.push((name.into(), shape(Form::Blocking)));
        all.push((format!("I{}", name.to_ascii_lowercase()), shape(Form::NonBlocking)));
        all.push((format!("{name}_init"), shape(Form::Persistent)));
    };
    add_forms("Recv", &Shape::Receive);
    for (name, action) in SENDS {
        add_forms(name, &|form| Shape::Send(action, form));
    }
    let mut add = |name: &str, kind| add_forms(name, &|form| Shape::Collective(kind, form));
    for (name, kind) in COLLECTIVES {
        add(name, kind);
    }
    for (v, amounts) in [("", Amounts::Equal), ("v", Amounts::Counts)] {
        add(&format!("Gather{v}"), Collective::Gather(amounts));
        add(&format!("Scatter{v}"), Collective::Scatter(amounts));
        for (all, neighbours) in [("All", false), ("Neighbor_all", true)] {
            add(&format!("{all}gather{v}"), Collective::AllGather { amounts, neighbours });
            add(&format!("{all}toall{v}"), Collective::AllToAll { amounts, neighbours });
        }
    }
    let amounts = Amounts::CountsAndTypes;
    add("Neighbor_alltoallw", Collective::AllToAll { amounts, neighbours: true });
    all
}
