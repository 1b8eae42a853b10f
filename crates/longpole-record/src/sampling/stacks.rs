//! Follows the code of each process, and turns snapshots into nodes of one tree of calls.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use longpole_trace::text;
use longpole_unwind::{FileId, Files, Function, Snapshot, Space};

use crate::clock;
use crate::functions::modules;
use crate::procfs::Mapped;

/// Counts the nodes in the order in which they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub usize);

pub struct Node {
    pub caller: Option<NodeId>,
    /// Counts the functions in the order in which they were first seen.
    pub function: usize,
}

pub struct FunctionName {
    pub path: String,
    pub symbol: Vec<u8>,
}

#[derive(Default)]
pub struct Stacks {
    files: Files,
    runtime: PathBuf,
    vdso: Option<FileId>,
    spaces: HashMap<u32, Space>,
    /// The kernel is the function `None`.
    functions: HashMap<Option<Function>, usize>,
    nodes: HashMap<(Option<NodeId>, usize), NodeId>,
    /// Those that have not been passed on yet.
    pub new_functions: Vec<FunctionName>,
    pub new_nodes: Vec<Node>,
}

impl Stacks {
    pub fn new(runtime: &Path) -> Self {
        Self { runtime: runtime.canonicalize().unwrap_or(runtime.into()), ..Self::default() }
    }

    pub fn space(&mut self, pid: u32) -> &mut Space {
        self.spaces.entry(pid).or_default()
    }

    pub fn fork(&mut self, parent_pid: u32, pid: u32) {
        *self.space(pid) = self.spaces.get(&parent_pid).cloned().unwrap_or_default();
    }

    pub fn forget(&mut self, pid: u32) {
        self.spaces.remove(&pid);
    }

    pub fn map(&mut self, pid: u32, Mapped { range, offset, inode, path, .. }: Mapped) {
        let file = self.file(pid, &path, inode);
        self.space(pid).map(range, file, offset);
    }

    pub fn load(&mut self, pid: u32, base: u64, path: &Path) {
        let inode = fs::metadata(path).map_or(0, |metadata| metadata.ino());
        if let Some(file) = self.file(pid, path, inode) {
            self.space(pid).load(base, file);
        }
    }

    fn file(&mut self, pid: u32, path: &Path, inode: u64) -> Option<FileId> {
        match path.as_os_str().as_bytes() {
            b"[vdso]" | b"linux-vdso.so.1" => Some(*self.vdso.get_or_insert_with(|| {
                self.files.add_image("[vdso]", &clock::vdso_image().unwrap_or_default())
            })),
            b"" | [b'[', ..] | [b'/', b'/', ..] => None,
            _ => {
                let file = self.files.add(path, inode, Path::new(&format!("/proc/{pid}/root")));
                if path == self.runtime {
                    self.files.hide(file);
                }
                Some(file)
            }
        }
    }

    /// The node of the innermost frame.
    pub fn unwind(&mut self, pid: u32, snapshot: &Snapshot) -> Option<NodeId> {
        let functions = self.spaces.get(&pid)?.unwind(snapshot, &mut self.files);
        let outermost_first = functions.into_iter().rev();
        outermost_first.fold(None, |caller, function| Some(self.node(caller, Some(function))))
    }

    /// For time in the kernel whose cause is unknown.
    pub fn kernel(&mut self) -> NodeId {
        self.node(None, None)
    }

    fn node(&mut self, caller: Option<NodeId>, function: Option<Function>) -> NodeId {
        let next = self.functions.len();
        let function = *self.functions.entry(function).or_insert_with(|| {
            self.new_functions.push(name_of(function, &mut self.files));
            next
        });
        let next = NodeId(self.nodes.len());
        *self.nodes.entry((caller, function)).or_insert_with(|| {
            self.new_nodes.push(Node { caller, function });
            next
        })
    }
}

fn name_of(function: Option<Function>, files: &mut Files) -> FunctionName {
    let Some(Function { file: Some(file), address }) = function else {
        let symbol = if function.is_some() { "[generated code]" } else { "[kernel]" };
        return FunctionName { path: String::new(), symbol: symbol.into() };
    };
    let path = text::from_bytes(files.path(file).as_os_str().as_bytes());
    let symbol = match address {
        Some(address) => {
            modules::symbol_or_address(&path, address, files.symbol(file, address)).into()
        }
        None => format!("[{}]", modules::file_name(&path).trim_matches(['[', ']'])).into(),
    };
    FunctionName { path, symbol }
}
