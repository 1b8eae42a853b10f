//! Turns a rank within a communicator into one among all processes.

use foldhash::HashMap;

use crate::otf2::codes::{definition, group, paradigm};
use crate::otf2::fields::Fields;

struct Group {
    kind: u8,
    paradigm: u8,
    flags: u32,
    members: Vec<u64>,
}

struct Communicator {
    name: u32,
    group: u32,
    /// Of an intercommunicator.
    other_group: Option<u32>,
}

#[derive(Default)]
pub struct Communicators {
    groups: HashMap<u32, Group>,
    /// For each paradigm.
    locations_by_rank: HashMap<u8, Vec<u64>>,
    communicators: HashMap<u32, Communicator>,
    windows: HashMap<u32, u32>,
}

impl Communicators {
    /// Passes over definitions of other kinds.
    pub fn add(&mut self, kind: u8, mut fields: Fields) -> Option<()> {
        match kind {
            definition::GROUP => {
                let (id, _name, _old_kind) = (fields.id()?, fields.id()?, fields.byte()?);
                let members = (0..fields.id()?).map(|_| fields.long()).collect::<Option<_>>()?;
                let (kind, paradigm, flags) = match fields.is_empty() {
                    true => return Some(()),
                    false => (fields.byte()?, fields.byte()?, fields.id()?),
                };
                if kind == group::RANKS {
                    self.locations_by_rank.insert(paradigm, members);
                    let (flags, members) = (group::GLOBAL_MEMBERS, Vec::new());
                    self.groups.insert(id, Group { kind, paradigm, flags, members });
                } else {
                    self.groups.insert(id, Group { kind, paradigm, flags, members });
                }
            }
            definition::COMMUNICATOR | definition::INTER_COMMUNICATOR => {
                let (id, name, group) = (fields.id()?, fields.id()?, fields.id()?);
                let other_group = fields.id().filter(|_| kind == definition::INTER_COMMUNICATOR);
                self.communicators.insert(id, Communicator { name, group, other_group });
            }
            definition::RMA_WINDOW => {
                let (id, _name, communicator) = (fields.id()?, fields.id()?, fields.id()?);
                self.windows.insert(id, communicator);
            }
            _ => {}
        }
        Some(())
    }

    pub fn mpi_locations(&self) -> &[u64] {
        self.locations_by_rank.get(&paradigm::MPI).map_or(&[], Vec::as_slice)
    }

    pub fn name(&self, communicator: u32) -> Option<u32> {
        self.communicators.get(&communicator).map(|communicator| communicator.name)
    }

    pub fn of_window(&self, window: u32) -> Option<u32> {
        self.windows.get(&window).copied()
    }

    pub fn world_rank(&self, communicator: u32, rank: u32, own_rank: Option<u32>) -> Option<u64> {
        let communicator = self.communicators.get(&communicator)?;
        let mut peers = self.groups.get(&communicator.group)?;
        if let Some(other) = communicator.other_group
            && (peers.kind == group::SELF || peers.members.contains(&own_rank?.into()))
        {
            peers = self.groups.get(&other)?;
        }
        match peers.kind {
            group::SELF => own_rank.map(u64::from),
            _ if peers.flags & group::GLOBAL_MEMBERS != 0 => Some(rank.into()),
            _ => peers.members.get(rank as usize).copied(),
        }
    }

    pub fn is_inter(&self, communicator: u32) -> bool {
        self.communicators.get(&communicator).is_some_and(|known| known.other_group.is_some())
    }

    pub fn size(&self, communicator: u32) -> Option<u32> {
        let communicator = self.communicators.get(&communicator)?;
        let size = |group| match self.groups.get(&group)? {
            Group { kind: group::SELF, .. } => Some(1),
            Group { kind: group::RANKS, paradigm, .. } => {
                Some(self.locations_by_rank.get(paradigm)?.len())
            }
            group => Some(group.members.len()),
        };
        (size(communicator.group)? + communicator.other_group.map_or(Some(0), size)?)
            .try_into()
            .ok()
    }

    /// The rank that comes just before one in a communicator, both among all processes.
    pub fn rank_before(&self, communicator: u32, rank: Option<u32>) -> Option<u32> {
        let group = self.groups.get(&self.communicators.get(&communicator)?.group)?;
        if group.kind == group::RANKS {
            return rank?.checked_sub(1);
        }
        let place = group.members.iter().position(|&member| Some(member) == rank.map(u64::from))?;
        group.members[place.checked_sub(1)?].try_into().ok()
    }

    pub fn location(&self, communicator: u32, rank: u32) -> Option<u64> {
        let paradigm = self.groups.get(&self.communicators.get(&communicator)?.group)?.paradigm;
        let world_rank = usize::try_from(self.world_rank(communicator, rank, None)?).ok()?;
        self.locations_by_rank.get(&paradigm)?.get(world_rank).copied()
    }
}
