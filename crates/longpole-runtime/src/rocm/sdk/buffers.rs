//! The SDK's buffers: making, flushing and reading them.

use std::sync::Mutex;

use longpole_spool::message::Message;
use longpole_spool::rocprofiler::Refusal;
use longpole_spool::rocprofiler::abi::{self, Header};

use super::{COLLECTOR, Collector, forks, pc_samples, work};
use crate::gpu::flush;
use crate::lock;
use crate::rocm::with_work_stream;

/// The SDK takes 34 times as much memory, and clears it at the start.
const BUFFER_BYTES: usize = 256 << 10;

/// Locked during a flush, and emptied before the SDK ends.
static BUFFERS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Why a record is left out.
pub enum Flaw {
    /// It is of a layout that we do not know.
    Unreadable,
    /// The GPU gave no usable times.
    Untimed,
}

pub fn create(Collector { sdk, .. }: &Collector, context: u64) -> Result<u64, Refusal> {
    let (mut buffer, watermark) = (0, BUFFER_BYTES / 4 * 3);
    sdk.check((sdk.create_buffer)(
        context,
        BUFFER_BYTES,
        watermark,
        abi::POLICY_LOSSLESS,
        read,
        0,
        &mut buffer,
    ))?;
    lock(&BUFFERS).push(buffer);
    Ok(buffer)
}

pub fn flush_from_now_on() {
    // The SDK itself waits for unfinished work, and then calls `flush_for_the_last_time`.
    let round = || {
        flush_all(&lock(&BUFFERS));
        true
    };
    flush::start(flush::Source { round, last: || {} });
}

pub fn flush_for_the_last_time() {
    let last = std::mem::take(&mut *lock(&BUFFERS));
    flush_all(&last);
}

fn flush_all(buffers: &[u64]) {
    for (collector, &buffer) in COLLECTOR.get().into_iter().cycle().zip(buffers) {
        (collector.sdk.flush_buffer)(buffer);
    }
}

unsafe extern "C" fn read(
    _: u64,
    buffer: u64,
    headers: *const *const Header,
    count: usize,
    _: usize,
    dropped: u64,
) {
    /// The SDK's count of drops is each buffer's total so far.
    static DROPPED: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
    let Some(collector) = COLLECTOR.get().filter(|_| !forks::has_inherited_device()) else {
        return;
    };
    with_work_stream(|out| {
        let mut totals = lock(&DROPPED);
        let before =
            totals.extract_if(.., |total| total.0 == buffer).last().map_or(0, |total| total.1);
        totals.push((buffer, dropped));
        let (mut lost, mut unreadable) = (dropped.saturating_sub(before), None);
        // SAFETY: the SDK passes that many headers, each of which says what its payload is.
        for header in (0..count).filter_map(|index| unsafe { headers.add(index).read().as_ref() }) {
            // SAFETY: as above.
            let outcome = unsafe {
                match header.category {
                    abi::CATEGORY_TRACING => work::write(collector, header, out),
                    abi::CATEGORY_PC_SAMPLING => pc_samples::write(collector, header, out),
                    _ => Err(Flaw::Unreadable),
                }
            };
            lost += u64::from(outcome.is_err());
            if let Err(Flaw::Unreadable) = outcome {
                unreadable = Some(header.kind);
            }
        }
        if lost > 0 {
            out.write(&Message::Dropped { count: lost });
        }
        if let Some(kind) = unreadable {
            let [major, minor, patch] = collector.sdk.version;
            out.warn(&format!(
                "rocprofiler-sdk {major}.{minor}.{patch} gave records of kind {kind} that this longpole cannot read. Try a newer longpole, or set LONGPOLE_AMD_COLLECTOR=hook"
            ));
        }
    });
}
