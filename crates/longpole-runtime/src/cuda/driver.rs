//! The few questions that we ask CUDA's driver ourselves.

use std::ffi::{CStr, c_int};
use std::sync::LazyLock;

use longpole_spool::gpu::Place;

use crate::dynamic::Dynamic;
use crate::loader;

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Location {
    kind: u32,
    id: u32,
}

impl Location {
    pub fn place(self) -> Place {
        const DEVICE: u32 = 1;
        if self.kind == DEVICE { Place::Device { device: self.id } } else { Place::Host }
    }
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Default)]
struct AllocationNode {
    _types: [u32; 2],
    location: Location,
    _pool_and_access: [u64; 11],
    bytes: u64,
    address: u64,
}

#[derive(Clone, Copy)]
pub enum MemoryNode {
    Allocate { address: u64, bytes: u64, place: Place },
    Free { address: u64 },
}

type Query<T> = unsafe extern "C" fn(node: usize, &mut T) -> c_int;

struct Graphs {
    nodes: unsafe extern "C" fn(graph: usize, *mut usize, &mut usize) -> c_int,
    kind: Query<u32>,
    child: Query<usize>,
    allocation: Query<AllocationNode>,
    free: Query<u64>,
}

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    let modules = loader::modules();
    let driver = modules.iter().find(|module| module.file_name().starts_with(b"libcuda.so"))?;
    let address = Dynamic::of(driver)?.functions(name).pop()?.address;
    // SAFETY: passed on to the caller.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

// SAFETY: each type is that of the declaration in cuda.h.
static GRAPHS: LazyLock<Option<Graphs>> = LazyLock::new(|| unsafe {
    Some(Graphs {
        nodes: function(c"cuGraphGetNodes")?,
        kind: function(c"cuGraphNodeGetType")?,
        child: function(c"cuGraphChildGraphNodeGetGraph")?,
        allocation: function(c"cuGraphMemAllocNodeGetParams")?,
        free: function(c"cuGraphMemFreeNodeGetParams")?,
    })
});

/// In the order in which they were added. `None` if the driver does not tell.
///
/// # Safety
/// `graph` must be a valid handle.
pub unsafe fn memory_nodes(graph: usize) -> Option<Vec<MemoryNode>> {
    const CHILD_GRAPH: u32 = 4;
    const ALLOCATION: u32 = 10;
    const FREE: u32 = 11;
    let (driver, mut count, mut found) = (GRAPHS.as_ref()?, 0, Vec::new());
    // SAFETY: the handles are the caller's or the driver's, and the list has room for `count`.
    unsafe {
        ((driver.nodes)(graph, std::ptr::null_mut(), &mut count) == 0).then_some(())?;
        let mut nodes = vec![0; count];
        (count == 0 || (driver.nodes)(graph, nodes.as_mut_ptr(), &mut count) == 0).then_some(())?;
        for node in nodes {
            match ask(driver.kind, node)? {
                CHILD_GRAPH => found.extend(memory_nodes(ask(driver.child, node)?)?),
                ALLOCATION => {
                    let AllocationNode { address, bytes, location, .. } =
                        ask(driver.allocation, node)?;
                    found.push(MemoryNode::Allocate { address, bytes, place: location.place() });
                }
                FREE => found.push(MemoryNode::Free { address: ask(driver.free, node)? }),
                _ => {}
            }
        }
    }
    Some(found)
}

/// # Safety
/// `node` must be a valid handle.
unsafe fn ask<T: Default>(query: Query<T>, node: usize) -> Option<T> {
    let mut answer = T::default();
    // SAFETY: passed on to the caller.
    (unsafe { query(node, &mut answer) } == 0).then_some(answer)
}
