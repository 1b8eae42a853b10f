//! The structs of CUPTI's PC sampling, and the calls that set it up.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use crate::cuda::cupti::{Cupti, SUCCESS, Status};

/// Most of the calls take such a struct.
#[repr(C)]
pub struct Request<T> {
    size: usize,
    _private: usize,
    context: usize,
    rest: T,
}

pub type Function<T> = unsafe extern "C" fn(&mut Request<T>) -> Status;

/// # Safety
/// Any pointers in `rest` must be as the function needs them.
pub unsafe fn request<T>(function: Function<T>, context: usize, rest: T) -> Status {
    // SAFETY: passed on to the caller. CUPTI checks the context.
    unsafe { function(&mut Request { size: size_of::<Request<T>>(), _private: 0, context, rest }) }
}

/// For the functions that take only a context.
pub fn command(function: Function<()>, context: usize) -> Status {
    // SAFETY: there are no pointers.
    unsafe { request(function, context, ()) }
}

#[repr(C)]
pub struct Attribute {
    kind: u32,
    status: Status,
    /// A union, whose narrower members are the low half of the first word.
    value: [usize; 3],
}

#[repr(C)]
pub struct Attributes(usize, *mut Attribute);

/// How many, their indexes and their names.
#[repr(C)]
pub struct Reasons(usize, *mut u32, *mut *mut u8);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Stall {
    pub reason: u32,
    pub samples: u32,
}

/// From CUDA 12.4 on, another word follows.
#[repr(C)]
pub struct Pc {
    size: usize,
    pub cubin: u64,
    pub offset: u64,
    pub function_index: u32,
    pub function: *const c_char,
    stall_count: usize,
    stalls: *mut Stall,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Data {
    size: usize,
    capacity: usize,
    _samples: u64,
    pub dropped_samples: u64,
    pub count: usize,
    pub remaining: usize,
    _range: u64,
    pcs: usize,
    _samples_of_cudas_own_kernels: u64,
    pub hardware_buffer_is_full: u8,
}

/// Memory for CUPTI to fill. It keeps the addresses, so none of this moves.
pub struct Buffer {
    data: Box<Data>,
    pcs: Vec<u64>,
    pc_words: usize,
    _stalls: Vec<Stall>,
    reasons: usize,
}

impl Buffer {
    pub fn new(cupti: &Cupti, capacity: usize, reasons: usize) -> Self {
        let pc_words = size_of::<Pc>() / 8 + usize::from(cupti.is_at_least_12_4());
        let mut pcs = vec![0; capacity * pc_words];
        let mut stalls = vec![Stall::default(); capacity * reasons];
        for (words, stalls) in pcs.chunks_mut(pc_words).zip(stalls.chunks_mut(reasons.max(1))) {
            // SAFETY: the words are enough, and zeroes are valid in all fields.
            let pc = unsafe { &mut *words.as_mut_ptr().cast::<Pc>() };
            (pc.size, pc.stalls) = (8 * pc_words, stalls.as_mut_ptr());
        }
        let (size, first) = (size_of::<Data>(), pcs.as_mut_ptr() as usize);
        let data = Box::new(Data { size, capacity, pcs: first, ..Data::default() });
        Self { data, pcs, pc_words, _stalls: stalls, reasons }
    }

    pub fn data(&self) -> Data {
        // SAFETY: it is ours, though CUPTI's threads write to it.
        unsafe { (&raw const *self.data).read_volatile() }
    }

    pub fn pcs(&self) -> impl Iterator<Item = (&Pc, &[Stall])> {
        self.pcs.chunks(self.pc_words).take(self.data().count).map(|words| {
            // SAFETY: as in `new`, which gave each its stalls.
            unsafe {
                let pc = &*words.as_ptr().cast::<Pc>();
                (pc, std::slice::from_raw_parts(pc.stalls, pc.stall_count.min(self.reasons)))
            }
        })
    }

    /// Takes what CUPTI has, as far as it fits.
    pub fn fill(&mut self, cupti: &Cupti, context: usize) -> Status {
        *self.data = Data {
            count: 0,
            remaining: 0,
            dropped_samples: 0,
            hardware_buffer_is_full: 0,
            ..*self.data
        };
        // SAFETY: the buffer has the room that it says.
        unsafe { request(cupti.take_samples, context, &raw mut *self.data) }
    }
}

/// The names of the GPU's stall reasons, by their indexes.
pub fn reasons(cupti: &Cupti, context: usize) -> Result<BTreeMap<u32, String>, Status> {
    const NAME_BYTES: usize = 128;
    const NOT_SUPPORTED: Status = 27;
    let mut count = 0;
    // SAFETY: the pointer is to a count.
    succeeded(unsafe { request(cupti.count_stall_reasons, context, &raw mut count) })?;
    if count == 0 {
        return Err(NOT_SUPPORTED);
    }
    let (mut indexes, mut names) = (vec![0; count], vec![[0; NAME_BYTES]; count]);
    let mut places: Vec<_> = names.iter_mut().map(|name| name.as_mut_ptr()).collect();
    let lists = Reasons(count, indexes.as_mut_ptr(), places.as_mut_ptr());
    // SAFETY: both lists have room for `count`.
    succeeded(unsafe { request(cupti.stall_reasons, context, lists) })?;
    let text = |name: &[u8; NAME_BYTES]| {
        CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().into_owned()
    };
    Ok(indexes.into_iter().zip(names.iter().map(text)).collect())
}

pub struct Settings<'a> {
    /// A sample is taken every two to this power of cycles.
    pub period: u32,
    pub starts_and_stops: bool,
    pub reasons: &'a mut [u32],
    pub buffer: &'a mut Buffer,
}

/// # Safety
/// The buffer must live until sampling is disabled.
pub unsafe fn configure(cupti: &Cupti, context: usize, settings: Settings) -> Result<(), Status> {
    const PERIOD: u32 = 1;
    const STALL_REASONS: u32 = 2;
    const MODE: u32 = 5;
    const START_AND_STOP: u32 = 6;
    const BUFFER: u32 = 8;
    const CONTINUOUS: usize = 1;
    let Settings { period, starts_and_stops, reasons, buffer } = settings;
    let mut attributes = [
        (PERIOD, period as usize, 0),
        (MODE, CONTINUOUS, 0),
        (STALL_REASONS, reasons.len(), reasons.as_mut_ptr() as usize),
        (BUFFER, &raw mut *buffer.data as usize, 0),
        (START_AND_STOP, starts_and_stops.into(), 0),
    ]
    .map(|(kind, first, second)| Attribute {
        kind,
        status: SUCCESS,
        value: [first, second, 0],
    });
    let list = Attributes(attributes.len(), attributes.as_mut_ptr());
    // SAFETY: the lists are as long as they say, and the caller vouches for the buffer.
    succeeded(unsafe { request(cupti.configure_sampling, context, list) })?;
    attributes.iter().try_for_each(|attribute| succeeded(attribute.status))
}

pub fn succeeded(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}
