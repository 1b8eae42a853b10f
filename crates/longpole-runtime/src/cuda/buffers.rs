//! The buffers that CUPTI fills with activity records.
//!
//! CUPTI hands a buffer back only when all of its work has finished, so one long or hung kernel
//! would hold up the records before it. It completes records in place, though, and the buffers
//! are our memory: [`read_held`] takes the finished ones out early.

use std::collections::HashSet;
use std::sync::{LazyLock, Mutex};

use longpole_spool::message::Message;

use super::activity::Translator;
use super::cupti::{self, Cupti, SUCCESS};
use crate::lock;
use crate::sys::Mapping;

const BUFFER_BYTES: usize = 1 << 20;
const SPARE_BUFFERS: usize = 4;

struct Pool {
    /// Zeroed.
    spare: Vec<Mapping>,
    /// With CUPTI, each with its place in the order of lending.
    lent: Vec<(u64, Mapping)>,
    loans: u64,
}

/// Has its own lock, so that a thread that launches never waits for a buffer to be read.
static POOL: Mutex<Pool> = Mutex::new(Pool { spare: Vec::new(), lent: Vec::new(), loans: 0 });

struct Reader {
    translator: Translator,
    /// The addresses of records that [`read_held`] has taken.
    taken_early: HashSet<usize>,
}

static READER: LazyLock<Mutex<Reader>> = LazyLock::new(|| {
    Mutex::new(Reader { translator: Translator::new(), taken_early: HashSet::new() })
});

pub fn register(cupti: &Cupti) -> Result<(), String> {
    // Spares CUPTI from clearing each buffer on the thread that launches.
    const ZEROED_OUT_ACTIVITY_BUFFER: u32 = 5;
    (cupti.set_attribute)(ZEROED_OUT_ACTIVITY_BUFFER, &mut 1, &mut 1);
    cupti.check("registering buffers", (cupti.set_buffer_callbacks)(lend, take_back))
}

extern "C" fn lend(address: &mut usize, size: &mut usize, most_records: &mut usize) {
    let mut pool = lock(&POOL);
    // With no buffer, CUPTI drops records and counts them.
    (*address, *size, *most_records) = (0, 0, 0);
    if let Some(buffer) = pool.spare.pop().or_else(|| Mapping::anonymous(BUFFER_BYTES).ok()) {
        (*address, *size) = (buffer.address, buffer.length);
        let loan = pool.loans;
        pool.loans += 1;
        pool.lent.push((loan, buffer));
    }
}

/// The addresses of a buffer's records.
///
/// # Safety
/// `buffer` must be one that CUPTI has filled, and at least `bytes` long.
unsafe fn records(cupti: &Cupti, buffer: usize, bytes: usize) -> impl Iterator<Item = usize> {
    let mut record = 0;
    std::iter::from_fn(move || {
        // SAFETY: passed on to the caller.
        (unsafe { (cupti.next_record)(buffer, bytes, &mut record) } == SUCCESS).then_some(record)
    })
}

extern "C" fn take_back(context: usize, stream: u32, address: usize, _: usize, valid: usize) {
    let Some(cupti) = cupti::get() else { return };
    let mut reader = lock(&READER);
    let mut lost = 0;
    (cupti.dropped_records)(context, stream, &mut lost);
    // SAFETY: CUPTI has just handed the buffer over.
    unsafe {
        for record in records(cupti, address, valid) {
            if !reader.taken_early.remove(&record) && reader.translator.write(record).is_err() {
                lost += 1;
            }
        }
    }
    if lost > 0 {
        reader.translator.stream.write(&Message::Dropped { count: lost as u64 });
    }
    let returned = lock(&POOL).lent.extract_if(.., |(_, buffer)| buffer.address == address).next();
    if let Some((_, mut buffer)) = returned {
        buffer.bytes_mut()[..valid.min(BUFFER_BYTES)].fill(0);
        let mut pool = lock(&POOL);
        if pool.spare.len() < SPARE_BUFFERS {
            pool.spare.push(buffer);
        }
    }
}

/// How many buffers have been lent so far.
fn loans() -> u64 {
    lock(&POOL).loans
}

/// The buffers among the first `loans` that CUPTI still holds.
fn held(loans: u64) -> Vec<usize> {
    lock(&POOL)
        .lent
        .iter()
        .filter(|(loan, _)| *loan < loans)
        .map(|(_, buffer)| buffer.address)
        .collect()
}

/// Takes the finished records out of buffers that were lent before the latest flush began. CUPTI
/// adds no record to those.
fn read_held(cupti: &Cupti, loans: u64) {
    // While we hold this lock, no buffer is taken back.
    let mut reader = lock(&READER);
    for buffer in held(loans) {
        // SAFETY: the buffer is ours, and zeroes follow its last record.
        unsafe {
            for record in records(cupti, buffer, BUFFER_BYTES) {
                if !reader.taken_early.contains(&record) && reader.translator.write(record).is_ok()
                {
                    reader.taken_early.insert(record);
                }
            }
        }
    }
}

/// Returns whether no work is left unfinished.
pub fn flush() -> bool {
    let (Some(cupti), loans) = (cupti::get(), loans()) else { return true };
    (cupti.flush_all)(0);
    read_held(cupti, loans);
    lock(&READER).translator.end_round();
    held(loans).is_empty()
}

pub fn force_out() {
    const FORCED: u32 = 1;
    cupti::get().map(|cupti| (cupti.flush_all)(FORCED));
    lock(&READER).translator.end_round();
}
