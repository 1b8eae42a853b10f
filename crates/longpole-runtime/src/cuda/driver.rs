//! The few questions that we ask CUDA's driver ourselves.

use std::ffi::{CStr, c_int};
use std::sync::LazyLock;

use longpole_spool::gpu::{Launch, Place};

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
    let driver = loader::module_named(b"libcuda.so")?;
    let address = Dynamic::of(&driver)?.functions(name).pop()?.address;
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

struct Questions {
    current_device: unsafe extern "C" fn(&mut u32) -> c_int,
    uuid: unsafe extern "C" fn(&mut [u8; 16], u32) -> c_int,
    name: unsafe extern "C" fn(&mut [u8; 256], c_int, u32) -> c_int,
    of_function: unsafe extern "C" fn(&mut u32, u32, usize) -> c_int,
    of_kernel: unsafe extern "C" fn(&mut u32, u32, usize, u32) -> c_int,
}

// SAFETY: each type is that of the declaration in cuda.h.
static QUESTIONS: LazyLock<Option<Questions>> = LazyLock::new(|| unsafe {
    Some(Questions {
        current_device: function(c"cuCtxGetDevice")?,
        uuid: function(c"cuDeviceGetUuid_v2")?,
        name: function(c"cuDeviceGetName")?,
        of_function: function(c"cuFuncGetAttribute")?,
        of_kernel: function(c"cuKernelGetAttribute")?,
    })
});

pub fn current_device() -> Option<u32> {
    let mut device = 0;
    // SAFETY: it takes only the place for its answer.
    (unsafe { (QUESTIONS.as_ref()?.current_device)(&mut device) } == 0).then_some(device)
}

/// Its UUID and its name.
pub fn describe_device(device: u32) -> ([u8; 16], Vec<u8>) {
    let (mut uuid, mut name) = ([0; 16], [0; 256]);
    // SAFETY: the places are as long as the driver is told.
    QUESTIONS
        .as_ref()
        .map(|ask| unsafe { ((ask.uuid)(&mut uuid, device), (ask.name)(&mut name, 255, device)) });
    (uuid, name.into_iter().take_while(|&byte| byte != 0).collect())
}

/// A launch takes a function of one context, or a kernel of any.
pub fn describe_function(handle: usize, device: u32) -> Launch {
    const SHARED_BYTES: u32 = 1;
    const LOCAL_BYTES: u32 = 3;
    const REGISTERS: u32 = 4;
    let [shared_bytes, scratch_bytes, registers] =
        [SHARED_BYTES, LOCAL_BYTES, REGISTERS].map(|attribute| {
            let (ask, mut value) = (QUESTIONS.as_ref()?, 0);
            // SAFETY: the program is launching this handle, and the driver checks its kind.
            let is_known = unsafe {
                (ask.of_function)(&mut value, attribute, handle) == 0
                    || (ask.of_kernel)(&mut value, attribute, handle, device) == 0
            };
            is_known.then_some(value)
        });
    Launch { shared_bytes, scratch_bytes, registers, ..Launch::default() }
}
