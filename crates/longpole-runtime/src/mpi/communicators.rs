//! Gives each communicator an identity that all of its ranks arrive at by themselves: from its
//! parent's, from how many collectives the parent has had, and from its members.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use longpole_spool::mpi::{Action, Part};

use super::call::Call;
use super::functions::{Form, Origin};
use super::library::{Handle, Library, Predefined};
use super::requests;
use super::table::{Table, Zeroed, mix};

/// A list that is kept for good, once however many communicators have it.
pub struct Ranks {
    pub list: Vec<i32>,
    hash: u64,
}

static NO_RANKS: Ranks = Ranks { list: Vec::new(), hash: 0 };

impl Ranks {
    fn keep(list: Vec<i32>) -> &'static Self {
        static KEPT: Table<SharedRanks> = Table::new();
        let hash = list.iter().fold(list.len() as u64, |hash, &rank| mix(hash, rank as u64));
        let kept = KEPT.get_or_add(hash);
        kept.and_then(SharedRanks::get).unwrap_or_else(|| {
            let ranks = &*Box::leak(Box::new(Self { list, hash }));
            kept.inspect(|kept| kept.set(Some(ranks)));
            ranks
        })
    }

    /// `None` for a wildcard, and for a process of another job.
    pub fn at(&self, index: i32) -> Option<u32> {
        u32::try_from(*self.list.get(usize::try_from(index).ok()?)?).ok()
    }
}

pub struct SharedRanks(AtomicPtr<Ranks>);

// SAFETY: the pointer may be null.
unsafe impl Zeroed for SharedRanks {}

impl SharedRanks {
    pub fn get(&self) -> Option<&'static Ranks> {
        // SAFETY: only references that last for good are stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, ranks: Option<&'static Ranks>) {
        let pointer = ranks.map_or(std::ptr::null(), std::ptr::from_ref);
        self.0.store(pointer.cast_mut(), Release);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Communicator {
    /// Zero if we did not see it made.
    pub id: u64,
    /// Within its own group.
    pub rank: u32,
    pub size: u32,
    pub is_inter: bool,
    peers: Option<&'static Ranks>,
}

struct Entry {
    communicator: Cell<Communicator>,
    rounds: Cell<u64>,
    neighbours: Cell<Option<[&'static Ranks; 2]>>,
}

// SAFETY: zeroes are numbers, false and `None`.
unsafe impl Zeroed for Entry {}
// SAFETY: MPI has the program keep making, freeing and each collective on a communicator apart,
// and only those write.
unsafe impl Sync for Entry {}

static ENTRIES: Table<Entry> = Table::new();

impl Communicator {
    pub fn of(handle: Handle) -> Self {
        ENTRIES.get(handle as u64).map(|entry| entry.communicator.get()).unwrap_or_default()
    }

    /// The world ranks of those that it can send to.
    pub fn peers(&self) -> &'static Ranks {
        self.peers.unwrap_or(&NO_RANKS)
    }

    /// With the hash of its members in place of its identity.
    fn ask(library: &Library, handle: Handle) -> Self {
        let (own, remote) = library.groups(handle);
        let (own, remote) = (Ranks::keep(own), remote.map(Ranks::keep));
        Self {
            id: own.hash.wrapping_add(remote.map_or(0, |remote| remote.hash)),
            rank: library.rank(handle),
            size: own.list.len() as u32,
            is_inter: remote.is_some(),
            peers: remote.or(Some(own)),
        }
    }

    fn register(self, handle: Handle) {
        if let Some(entry) = ENTRIES.get_or_add(handle as u64) {
            entry.communicator.set(self);
            entry.rounds.set(0);
            entry.neighbours.set(None);
        }
    }
}

/// Counts a collective, and describes this rank's part in it.
pub fn next_round(handle: Handle, action: Action) -> Part {
    let entry = ENTRIES.get(handle as u64);
    let round = entry.map(|entry| entry.rounds.replace(entry.rounds.get() + 1));
    let communicator = Communicator::of(handle);
    let remote = if communicator.is_inter { communicator.peers().list.len() as u32 } else { 0 };
    let members = Some(communicator.size + remote);
    Part { action, object: communicator.id, tag: round, members, ..Part::default() }
}

/// The sources and the destinations in a topology, as ranks of the communicator.
pub fn neighbours(library: &Library, handle: Handle) -> [&'static Ranks; 2] {
    let Some(entry) = ENTRIES.get(handle as u64) else { return [&NO_RANKS; 2] };
    let neighbours = entry.neighbours.get().unwrap_or_else(|| {
        let (sources, destinations) = library.neighbours(handle);
        [sources, destinations].map(Ranks::keep)
    });
    entry.neighbours.set(Some(neighbours));
    neighbours
}

pub fn register_predefined(library: &Library) -> Communicator {
    let handle = library.communicator(Predefined::World);
    let (rank, size) = (library.rank(handle), library.size(handle));
    let peers = Some(Ranks::keep((0..size as i32).collect()));
    let world = Communicator { id: 1, rank, size, is_inter: false, peers };
    world.register(handle);
    let (id, peers) = (mix(1, rank.into()), Some(Ranks::keep(vec![rank as i32])));
    let own = Communicator { id, rank: 0, size: 1, is_inter: false, peers };
    own.register(library.communicator(Predefined::Own));
    world
}

pub fn make(call: &mut Call, origin: Origin, position: usize) {
    /// How many communicators these members have made without a common parent's collective.
    static MADE: Table<AtomicU64> = Table::new();
    if !call.run() {
        return;
    }
    let (parent, handle) = (Communicator::of(call.handle(0)), call.handle_in(position, 0));
    let round = (origin != Origin::Group).then(|| next_round(call.handle(0), Action::Meet));
    let descent = mix(parent.id, round.and_then(|round| round.tag).unwrap_or(0));
    let numbered =
        |key| MADE.get_or_add(key).map_or(0, |made| mix(key, made.fetch_add(1, Relaxed)));
    if handle != call.library.communicator(Predefined::Null) {
        let is_copy = matches!(origin, Origin::Copy | Origin::NonBlockingCopy);
        let mut made = if is_copy { parent } else { Communicator::ask(call.library, handle) };
        made.id = match origin {
            Origin::TwoParents => numbered(made.id),
            _ if parent.id == 0 => 0,
            Origin::Group => numbered(mix(mix(parent.id, made.id), call.int(2) as u64)),
            _ => mix(descent, made.id),
        };
        made.register(handle);
        if origin == Origin::Group {
            call.record(next_round(handle, Action::Meet));
        }
    }
    if let Some(round) = round {
        let form =
            if origin == Origin::NonBlockingCopy { Form::NonBlocking } else { Form::Blocking };
        requests::begin(call, round, None, form, position + 1);
    }
}

/// Before the library frees it, after which another thread may get the same handle.
pub fn forget(call: &Call) {
    let handle = call.handle_in(0, 0);
    let is_predefined = |which| call.library.communicator(which) == handle;
    if Communicator::of(handle).id != 0
        && super::job::is_running()
        && !(is_predefined(Predefined::World) || is_predefined(Predefined::Own))
    {
        Communicator::default().register(handle);
    }
}
