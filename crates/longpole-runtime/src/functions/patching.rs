//! Asks the recorder for patch plans and applies them.

use std::ffi::CString;
use std::time::Duration;

use longpole_spool::event::KIND_BITS;
use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::message::{Message, ModuleFile};
use longpole_spool::plan::{Plan, Reply};
use longpole_spool::wire::Wire;

use super::stub;
use crate::loader::{Module, Moment};
use crate::session;
use crate::sys::{self, File, Mapping};
use crate::thread;

/// Planning a library of a gigabyte takes tens of seconds.
const PATIENCE: Duration = Duration::from_secs(300);

/// Patches those of `modules` that the user chose. Returns the base and the thunks of each.
pub fn patch(modules: &[Module], moment: Moment) -> Vec<(usize, Mapping)> {
    let Some(answer) = request_plans(modules) else { return Vec::new() };
    let replies = Vec::<Reply>::decode(&mut answer.bytes()).unwrap_or_default();
    // Only where another library has claimed the first place among the constructors.
    let threads_run = moment == Moment::StartUp
        && sys::status(c"/proc/self/task").is_ok_and(|tasks| tasks.links > 3);
    let patch_one = |reply: &Reply| {
        let module = modules.get(reply.index as usize)?;
        let outcome = if threads_run && !module.name().is_empty() {
            Err("a constructor had started threads already")
        } else {
            apply(module, reply)
        };
        let failure = outcome.as_ref().err().map_or(&b""[..], |reason| reason.as_bytes());
        thread::write(&Message::Patched { module: reply.module, failure });
        Some((module.base, outcome.ok()?))
    };
    replies.iter().filter_map(patch_one).collect()
}

fn request_plans(modules: &[Module]) -> Option<Mapping> {
    modules.first()?;
    let paths: Vec<_> =
        modules.iter().map(|module| module.resolved_path().unwrap_or_default()).collect();
    let files = modules.iter().zip(&paths).map(|(module, path)| ModuleFile {
        name: module.name(),
        path,
        is_executable: module.name().is_empty(),
    });
    let file = session::ask(PATIENCE, |request| Message::PlanRequest {
        request,
        modules: files.collect(),
    });
    if file.is_none() {
        thread::warn("the recorder sent no patch plan in time, so some functions were not traced");
    }
    file?.map(sys::READ, sys::MAP_PRIVATE).ok()
}

fn apply(module: &Module, reply: &Reply) -> Result<Mapping, &'static str> {
    const UNREADABLE: &str = "the program cannot read its patch plan";
    let path = CString::new(reply.plan_path).map_err(|_| UNREADABLE)?;
    let file = File::open(&path, false).and_then(|file| file.map(sys::READ, sys::MAP_PRIVATE));
    let file = file.map_err(|_| UNREADABLE)?;
    let plan = Plan::decode(&mut file.bytes()).ok_or(UNREADABLE)?;
    let code: Vec<_> =
        module.loaded().filter(|(_, protection)| protection & sys::EXECUTE != 0).collect();

    let matches_memory = plan.edits.iter().all(|edit| {
        let start = module.base + edit.address as usize;
        let inside = code
            .iter()
            .any(|(range, _)| range.start <= start && start + edit.old.len() <= range.end);
        // SAFETY: the bytes were just found to be inside the module's code.
        inside
            && edit.new.len() == edit.old.len()
            && edit.old == unsafe { std::slice::from_raw_parts(start as *const u8, edit.old.len()) }
    });
    if !matches_memory {
        return Err("its code in memory differs from the file");
    }

    let mut thunks =
        map_near(module, plan.thunks.len()).ok_or("no memory is free within 2 GB of it")?;
    let shift = thunks.address.wrapping_sub(module.base) as u32;
    fill_thunks(thunks.bytes_mut(), &plan, shift, reply.first_function).ok_or(UNREADABLE)?;

    const FORBIDDEN: &str = "the system forbids changing code at run time";
    thunks.make_executable().map_err(|_| FORBIDDEN)?;
    for (range, protection) in &code {
        // SAFETY: this only adds access.
        unsafe { sys::protect(range.start, range.len(), protection | sys::WRITE) }
            .map_err(|_| FORBIDDEN)?;
    }
    for edit in &plan.edits {
        let start = (module.base + edit.address as usize) as *mut u8;
        let mut bytes = [0; 16];
        let Some(bytes) = bytes.get_mut(..edit.new.len()) else { continue };
        bytes.copy_from_slice(edit.new);
        if edit.targets_thunk {
            add_to_field(bytes, edit.new.len().wrapping_sub(4), shift);
        }
        // Byte by byte and with no call in between: the code being changed may be `memcpy`.
        for (offset, &byte) in bytes.iter().enumerate() {
            // SAFETY: the edit is inside the code, which is writable now and which nobody is running.
            unsafe { start.add(offset).write_volatile(byte) };
        }
    }
    for (range, protection) in &code {
        // SAFETY: this is the protection that the loader gave it.
        let _ = unsafe { sys::protect(range.start, range.len(), *protection) };
    }
    Ok(thunks)
}

fn fill_thunks(thunks: &mut [u8], plan: &Plan, shift: u32, first_function: u32) -> Option<()> {
    thunks.copy_from_slice(plan.thunks);
    *thunks.first_chunk_mut()? = stub::entry_stub().to_le_bytes();
    for &offset in &plan.displacements {
        add_to_field(thunks, offset as usize, shift.wrapping_neg())?;
    }
    for &offset in &plan.tags {
        add_to_field(thunks, offset as usize, first_function << KIND_BITS)?;
    }
    Some(())
}

fn add_to_field(code: &mut [u8], offset: usize, amount: u32) -> Option<()> {
    let field = code.get_mut(offset..)?.first_chunk_mut()?;
    *field = u32::from_le_bytes(*field).wrapping_add(amount).to_le_bytes();
    Some(())
}

/// Finds memory from which a 32-bit displacement reaches all of the module, and back.
fn map_near(module: &Module, length: usize) -> Option<Mapping> {
    const REACH: usize = i32::MAX as usize - PAGE_BYTES;
    const STEP: usize = 1 << 20;
    const LOWEST_MAPPABLE: usize = 64 << 10;
    let low = module.loaded().map(|(range, _)| range.start).min()? & !(PAGE_BYTES - 1);
    let high = module.loaded().map(|(range, _)| range.end).max()?;
    let first = high.saturating_sub(REACH).max(LOWEST_MAPPABLE).next_multiple_of(PAGE_BYTES);
    let last = (low + REACH).checked_sub(length)? & !(PAGE_BYTES - 1);
    let just_below = low.saturating_sub(length.next_multiple_of(PAGE_BYTES));
    // Above an executable lies its heap, so there we begin as far away as we can.
    let below = (first..=just_below).rev().step_by(STEP);
    let above = (high..=last).rev().step_by(STEP);
    let reaches = |mapping: &Mapping| (first..=last).contains(&mapping.address);
    Mapping::anonymous(length).ok().filter(reaches).or_else(|| {
        below
            .chain(above)
            .find_map(|address| Mapping::anonymous_at(address, length).ok().filter(reaches))
    })
}
