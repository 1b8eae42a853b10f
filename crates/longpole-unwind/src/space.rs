//! Which file is where in a process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use crate::binary::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(usize);

struct File {
    path: PathBuf,
    /// Where else to look for it, first.
    detour: Option<PathBuf>,
    /// Its frames are passed through, and left out.
    is_hidden: bool,
    /// `None` until it is needed, and then `None` inside if it is unreadable.
    binary: Option<Option<Binary>>,
}

/// The files of all processes.
#[derive(Default)]
pub struct Files {
    list: Vec<File>,
    known: HashMap<(PathBuf, u64), FileId>,
}

impl Files {
    /// `inode` tells apart the files that have had this path. `root` is that of a process which
    /// may see other files than we do.
    pub fn add(&mut self, path: &Path, inode: u64, root: &Path) -> FileId {
        let id = *self.known.entry((path.into(), inode)).or_insert_with(|| {
            self.list.push(File {
                path: path.into(),
                detour: None,
                is_hidden: false,
                binary: None,
            });
            FileId(self.list.len() - 1)
        });
        self.list[id.0].detour = path.strip_prefix("/").ok().map(|rest| root.join(rest));
        id
    }

    /// For the vDSO, which is in no file.
    pub fn add_image(&mut self, name: &str, image: &[u8]) -> FileId {
        let binary = Some(Binary::parse(image));
        self.list.push(File { path: name.into(), detour: None, is_hidden: false, binary });
        FileId(self.list.len() - 1)
    }

    pub fn hide(&mut self, id: FileId) {
        self.list[id.0].is_hidden = true;
    }

    pub fn path(&self, id: FileId) -> &Path {
        &self.list[id.0].path
    }

    /// The symbol of the function that begins at `address`, or nothing.
    pub fn symbol(&mut self, id: FileId, address: u64) -> &[u8] {
        self.binary(id).map_or(&[], |binary| binary.symbols.name_at(address))
    }

    pub(crate) fn is_hidden(&self, id: FileId) -> bool {
        self.list[id.0].is_hidden
    }

    pub(crate) fn binary(&mut self, id: FileId) -> Option<&mut Binary> {
        let File { path, detour, binary, .. } = &mut self.list[id.0];
        let inode = |path: &Path| {
            use std::os::unix::fs::MetadataExt;
            path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
        };
        let open = || {
            // The plain path is better where it will do, since it outlasts the process.
            let other = detour.as_deref().filter(|detour| inode(detour) != inode(path));
            other.and_then(Binary::open).or_else(|| Binary::open(path))
        };
        binary.get_or_insert_with(open).as_mut()
    }
}

#[derive(Clone, Copy)]
enum Region {
    /// As the kernel tells it: the file's bytes from `offset` on.
    Mapped { file: Option<FileId>, end: u64, offset: u64 },
    /// As the loader tells it: the region's start is added to the file's addresses.
    Loaded { file: FileId },
}

/// The code of one process.
#[derive(Clone, Default)]
pub struct Space {
    /// By their start.
    regions: BTreeMap<u64, Region>,
    /// The return address that each of the runtime's return slots stands in for.
    return_slots: HashMap<u64, u64>,
    traced_sites: HashSet<u64>,
}

impl Space {
    pub(crate) const SLOT_BYTES: u64 = 16;

    /// Replaces whatever was there. Generated code has no `file`.
    pub fn map(&mut self, Range { start, end }: Range<u64>, file: Option<FileId>, offset: u64) {
        if start >= end {
            return;
        }
        if let Some((&at, &Region::Mapped { file, end: old_end, offset })) =
            self.regions.range(..end).next_back()
            && old_end > end
        {
            let offset = offset.wrapping_add(end - at);
            self.regions.insert(end, Region::Mapped { file, end: old_end, offset });
        }
        self.regions.extract_if(start..end, |_, _| true).for_each(drop);
        self.regions.insert(start, Region::Mapped { file, end, offset });
    }

    pub fn load(&mut self, base: u64, file: FileId) {
        self.regions.insert(base, Region::Loaded { file });
    }

    pub fn unload(&mut self, base: u64) {
        self.regions.remove(&base);
    }

    pub fn add_return_slot(&mut self, slot: u64, return_address: u64) {
        self.return_slots.insert(slot, return_address);
        self.traced_sites.insert(return_address);
    }

    /// The real return address, if `address` is in a return slot.
    pub(crate) fn behind_slot(&self, address: u64) -> Option<u64> {
        self.return_slots.get(&(address - address % Self::SLOT_BYTES)).copied()
    }

    /// Whether a traced call returns to `address`, at once or in the end.
    pub(crate) fn ends_traced_call(&self, address: u64) -> bool {
        self.behind_slot(address).is_some() || self.traced_sites.contains(&address)
    }

    /// The file at `address`, and if that can be read, the address in it.
    pub(crate) fn locate(&self, address: u64, files: &mut Files) -> Option<(FileId, Option<u64>)> {
        let (start, &region) = self.regions.range(..=address).next_back()?;
        let distance = address - start;
        match region {
            Region::Mapped { file, end, offset } => {
                let file = file.filter(|_| address < end)?;
                let offset = offset.wrapping_add(distance);
                Some((file, files.binary(file).and_then(|binary| binary.address_of(offset))))
            }
            Region::Loaded { file } => match files.binary(file) {
                Some(binary) => binary.offset_of(distance).map(|_| (file, Some(distance))),
                None => Some((file, None)),
            },
        }
    }
}
