//! The program's MPI library: its constants and layouts, and the local queries that we make.

use std::ffi::c_int;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::functions::Shape;

/// An `int` of MPICH's or a pointer of Open MPI's, and never zero.
pub type Handle = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    OpenMpi,
    Mpich,
}

pub struct Constants {
    pub handle_bytes: usize,
    pub status_bytes: usize,
    pub status_ignore: usize,
    pub in_place: usize,
    pub proc_null: i32,
    pub root: i32,
    error_truncate: i32,
    pub error_in_status: i32,
    cartesian: i32,
    graph: i32,
}

const OPEN_MPI: Constants = Constants {
    handle_bytes: 8,
    status_bytes: 24,
    status_ignore: 0,
    in_place: 1,
    proc_null: -2,
    root: -4,
    error_truncate: 15,
    error_in_status: 18,
    cartesian: 1,
    graph: 2,
};

const MPICH: Constants = Constants {
    handle_bytes: 4,
    status_bytes: 20,
    status_ignore: 1,
    in_place: usize::MAX,
    proc_null: -1,
    root: -3,
    error_truncate: 14,
    error_in_status: 17,
    cartesian: 2,
    graph: 1,
};

/// Room for either library's `MPI_Status`.
pub type StatusRoom = [u64; 3];

pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    pub bytes: u64,
    pub cancelled: bool,
}

impl Abi {
    pub fn constants(self) -> &'static Constants {
        match self {
            Self::OpenMpi => &OPEN_MPI,
            Self::Mpich => &MPICH,
        }
    }

    /// # Safety
    /// There must be a status at the address.
    pub unsafe fn status(self, address: usize) -> Status {
        // SAFETY: passed on to the caller.
        let int = |index| unsafe { *(address as *const i32).add(index) };
        let word = |index| u64::from(int(index).cast_unsigned());
        let (first, bytes, cancelled) = match self {
            Self::OpenMpi => (0, word(4) | word(5) << 32, int(3) != 0),
            Self::Mpich => (2, word(0) | word(1) >> 1 << 32, int(1) & 1 != 0),
        };
        Status { source: int(first), tag: int(first + 1), error: int(first + 2), bytes, cancelled }
    }
}

pub struct Function {
    pub name: String,
    pub shape: Shape,
    /// Its counts are `MPI_Count`.
    pub has_large_counts: bool,
    pub original: usize,
}

pub struct Library {
    pub abi: Abi,
    pub base: usize,
    /// In the order of their thunks.
    pub functions: Vec<Function>,
    pub queries: Queries,
}

static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(std::ptr::null_mut());

pub fn adopt(library: Library) {
    LIBRARY.store(Box::leak(Box::new(library)), Release);
}

pub fn adopted() -> Option<&'static Library> {
    // SAFETY: a library is never freed.
    unsafe { LIBRARY.load(Acquire).as_ref() }
}

/// For the thunks, which nothing leads to before there is a library.
pub fn current() -> &'static Library {
    adopted().unwrap_or_else(|| std::process::abort())
}

/// Takes integers and pointers alike as words.
#[derive(Clone, Copy)]
struct Query(usize);

impl Query {
    /// # Safety
    /// The arguments must suit the function.
    unsafe fn call<const N: usize>(self, given: [usize; N]) -> c_int {
        type Function =
            unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> c_int;
        let [a, b, c, d, e, f, g] = std::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
        // SAFETY: passed on to the caller. A function ignores the arguments that it does not have.
        unsafe { std::mem::transmute::<usize, Function>(self.0)(a, b, c, d, e, f, g) }
    }

    /// For a function that takes a handle or a number, and gives back one of at most eight bytes.
    /// It may only be given what the library has just accepted or made.
    fn ask(self, subject: usize) -> usize {
        let mut answer = 0usize;
        // SAFETY: this module asks only such functions, about such subjects.
        unsafe { self.call([subject, &raw mut answer as usize]) };
        answer
    }
}

macro_rules! queries {
    ($($field:ident = $name:literal,)*) => {
        pub struct Queries {
            $($field: Query,)*
            /// A macro in MPICH's ABI.
            from_fortran: Option<Query>,
        }

        impl Queries {
            pub fn find(address: impl Fn(&str) -> Option<usize>) -> Option<Self> {
                let from_fortran = address("PMPI_Comm_f2c").map(Query);
                Some(Self { $($field: Query(address($name)?),)* from_fortran })
            }
        }
    };
}

queries! {
    type_size = "PMPI_Type_size_x",
    error_class = "PMPI_Error_class",
    rank = "PMPI_Comm_rank",
    size = "PMPI_Comm_size",
    is_inter = "PMPI_Comm_test_inter",
    group = "PMPI_Comm_group",
    remote_group = "PMPI_Comm_remote_group",
    group_size = "PMPI_Group_size",
    translate = "PMPI_Group_translate_ranks",
    free_group = "PMPI_Group_free",
    topology = "PMPI_Topo_test",
    dimensions = "PMPI_Cartdim_get",
    shift = "PMPI_Cart_shift",
    graph_degree = "PMPI_Graph_neighbors_count",
    graph_neighbours = "PMPI_Graph_neighbors",
    degrees = "PMPI_Dist_graph_neighbors_count",
    neighbours = "PMPI_Dist_graph_neighbors",
}

#[derive(Clone, Copy)]
pub enum Predefined {
    World,
    Own,
    Null,
}

/// All handles that these are given must be valid.
impl Library {
    pub fn communicator(&self, which: Predefined) -> Handle {
        match (self.abi, self.queries.from_fortran) {
            // SAFETY: that is the function's type. The objects may have been copied into the
            // executable, so the library's symbols would not do.
            (Abi::OpenMpi, Some(Query(convert))) => unsafe {
                std::mem::transmute::<usize, extern "C" fn(c_int) -> Handle>(convert)(
                    which as c_int,
                )
            },
            _ => [0x4400_0000, 0x4400_0001, 0x0400_0000][which as usize],
        }
    }

    pub fn bytes(&self, count: u64, datatype: Handle) -> u64 {
        if count == 0 {
            0
        } else {
            count.saturating_mul(self.queries.type_size.ask(datatype) as u64)
        }
    }

    pub fn error_class(&self, code: c_int) -> i32 {
        self.queries.error_class.ask(code as usize) as i32
    }

    /// Whether a receive that gave this code has taken its message.
    pub fn has_received(&self, code: c_int) -> bool {
        code == 0 || self.error_class(code) == self.abi.constants().error_truncate
    }

    pub fn rank(&self, communicator: Handle) -> u32 {
        self.queries.rank.ask(communicator) as u32
    }

    pub fn size(&self, communicator: Handle) -> u32 {
        self.queries.size.ask(communicator) as u32
    }

    /// The world ranks of a communicator's own group, and of its remote one.
    pub fn groups(&self, communicator: Handle) -> (Vec<i32>, Option<Vec<i32>>) {
        let queries = &self.queries;
        let in_world = |query: Query| {
            let mut group = query.ask(communicator);
            let mut world = queries.group.ask(self.communicator(Predefined::World));
            let ranks: Vec<i32> = (0..queries.group_size.ask(group) as i32).collect();
            let mut translated = vec![-1; ranks.len()];
            let (from, to) = (ranks.as_ptr() as usize, translated.as_mut_ptr() as usize);
            // SAFETY: both lists have the group's size, and both groups are ours to free.
            unsafe {
                queries.translate.call([group, ranks.len(), from, world, to]);
                queries.free_group.call([&raw mut group as usize]);
                queries.free_group.call([&raw mut world as usize]);
            }
            translated
        };
        let is_inter = queries.is_inter.ask(communicator) != 0;
        (in_world(queries.group), is_inter.then(|| in_world(queries.remote_group)))
    }

    /// The sources and destinations of a communicator that has a topology.
    pub fn neighbours(&self, communicator: Handle) -> (Vec<i32>, Vec<i32>) {
        let (queries, constants) = (&self.queries, self.abi.constants());
        let at = |numbers: &mut [i32]| numbers.as_mut_ptr() as usize;
        let topology = queries.topology.ask(communicator) as i32;
        // SAFETY: each function is asked about its own kind of topology, and given enough room.
        unsafe {
            if topology == constants.cartesian {
                let mut both = vec![-1; 2 * queries.dimensions.ask(communicator)];
                for (dimension, pair) in both.chunks_mut(2).enumerate() {
                    let below = at(pair);
                    queries.shift.call([communicator, dimension, 1, below, below + 4]);
                }
                return (both.clone(), both);
            }
            let mut degrees = [0; 3];
            let counts = at(&mut degrees);
            if topology == constants.graph {
                let rank = self.rank(communicator) as usize;
                queries.graph_degree.call([communicator, rank, counts]);
                let mut both = vec![-1; degrees[0] as usize];
                queries.graph_neighbours.call([communicator, rank, both.len(), at(&mut both)]);
                return (both.clone(), both);
            }
            queries.degrees.call([communicator, counts, counts + 4, counts + 8]);
            let (ins, outs) = (degrees[0] as usize, degrees[1] as usize);
            let (mut from, mut to) = (vec![-1; ins], vec![-1; outs]);
            let mut weights = vec![0; ins.max(outs) + 1];
            let weights = at(&mut weights);
            queries.neighbours.call([
                communicator,
                ins,
                at(&mut from),
                weights,
                outs,
                at(&mut to),
                weights,
            ]);
            (from, to)
        }
    }
}
