//! Asks the recorder for patch plans and applies them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::time::Duration;

use longpole_spool::event::KIND_BITS;
use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::message::{Message, ModuleFile};
use longpole_spool::plan::{Edit, LiveEdit, Plan, Reply, STUB_POINTER_BYTES};
use longpole_spool::wire::Wire;

use super::{muting, stub};
use crate::loader::{Module, Moment};
use crate::session;
use crate::sys::{self, File, Mapping};
use crate::thread;

/// Planning a library of a gigabyte takes tens of seconds.
const PATIENCE: Duration = Duration::from_secs(300);

const FORBIDDEN: &str = "the system forbids changing code at run time";
const UNREADABLE: &str = "the program cannot read its patch plan";

/// Patches those of `modules` that the user chose. Returns the base and the thunks of each.
pub fn patch(modules: &[Module], moment: Moment) -> Vec<(usize, Mapping)> {
    // Only where another library has claimed the first place among the constructors.
    let threads_run = moment == Moment::StartUp
        && sys::status(c"/proc/self/task").is_ok_and(|tasks| tasks.links > 3);
    let mut patched = Vec::new();
    with_plans(modules, |module, reply, plan| {
        if threads_run && !module.name().is_empty() {
            return Err("a constructor had started threads already");
        }
        let thunks = make_thunks(module, reply, plan)?;
        write_edits(module, &place_edits(module, reply, plan, thunks.bytes())?)?;
        patched.push((module.base, thunks));
        Ok(())
    });
    patched
}

/// Like [`patch`], but leaves the edits to the recorder. A thread may be in a thunk long after the
/// edits are undone, so thunks are kept for good, in `kept`, and used again if they fit.
pub fn plan_edits(modules: &[Module], kept: &mut BTreeMap<Vec<u8>, &'static [u8]>) -> Vec<Placed> {
    let mut edits = Vec::new();
    with_plans(modules, |module, reply, plan| {
        let key =
            [&module.base.to_le_bytes(), &reply.first_function.to_le_bytes()[..], reply.plan_path];
        let thunks = match kept.entry(key.concat()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                *new.insert(Box::leak(Box::new(make_thunks(module, reply, plan)?)).bytes())
            }
        };
        edits.extend(place_edits(module, reply, plan, thunks)?);
        Ok(())
    });
    edits
}

fn with_plans(
    modules: &[Module],
    mut apply: impl FnMut(&Module, &Reply, &Plan) -> Result<(), &'static str>,
) {
    let Some((answer, session)) = request_plans(modules).zip(session::current()) else { return };
    for reply in Vec::<Reply>::decode(&mut answer.bytes()).unwrap_or_default() {
        let Some(module) = modules.get(reply.index as usize) else { continue };
        stub::prepare(session);
        let file = File::open(&sys::c_string(reply.plan_path), false);
        let file = file.and_then(|file| file.map(sys::READ, sys::MAP_PRIVATE)).ok();
        let plan = file.as_ref().and_then(|file| Plan::decode(&mut file.bytes()));
        let outcome = plan.ok_or(UNREADABLE).and_then(|plan| apply(module, &reply, &plan));
        let failure = outcome.err().unwrap_or_default().as_bytes();
        thread::write(&Message::Patched { module: reply.module, failure });
    }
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

/// An edit at its place in memory.
pub struct Placed {
    address: usize,
    length: usize,
    old: [u8; 8],
    new: [u8; 8],
    moved_bytes: u32,
    is_landing: bool,
}

impl Placed {
    pub fn live(&self) -> LiveEdit<'_> {
        let Self { address, length, moved_bytes, is_landing, .. } = *self;
        let (old, new) = (&self.old[..length], &self.new[..length]);
        LiveEdit { address: address as u64, old, new, moved_bytes, is_landing }
    }
}

fn code_of(module: &Module) -> Vec<(Range<usize>, usize)> {
    module.loaded().filter(|(_, protection)| protection & sys::EXECUTE != 0).collect()
}

fn make_thunks(module: &Module, reply: &Reply, plan: &Plan) -> Result<Mapping, &'static str> {
    let mut thunks =
        map_near(module, plan.thunks.len()).ok_or("no memory is free within 2 GB of it")?;
    let shift = thunks.address.wrapping_sub(module.base) as u32;
    fill_thunks(thunks.bytes_mut(), plan, shift, reply.first_function).ok_or(UNREADABLE)?;
    thunks.make_executable().map_err(|_| FORBIDDEN)?;
    Ok(thunks)
}

fn place_edits(
    module: &Module,
    reply: &Reply,
    plan: &Plan,
    thunks: &[u8],
) -> Result<Vec<Placed>, &'static str> {
    let (code, shift) = (code_of(module), thunks.as_ptr().addr().wrapping_sub(module.base) as u32);
    let place = |edit: &Edit| {
        let (address, length) = (module.base + edit.address as usize, edit.old.len());
        code.iter().find(|(range, _)| range.start <= address && address + length <= range.end)?;
        // SAFETY: the bytes were just found to be inside the module's code.
        let in_memory = unsafe { std::slice::from_raw_parts(address as *const u8, length) };
        (edit.old == in_memory && edit.new.len() == length).then_some(())?;
        let (mut old, mut new) = ([0; 8], [0; 8]);
        old.get_mut(..length)?.copy_from_slice(edit.old);
        new[..length].copy_from_slice(edit.new);
        if edit.targets_thunk {
            add_to_field(&mut new, length.wrapping_sub(4), shift)?;
        }
        let (moved_bytes, is_landing) = (edit.moved_bytes, edit.probe.is_none());
        Some(Placed { address, length, old, new, moved_bytes, is_landing })
    };
    let placed: Option<Vec<_>> = plan.edits.iter().map(place).collect();
    let placed = placed.ok_or("its code in memory differs from the file")?;
    for (edit, probe) in
        placed.iter().zip(&plan.edits).filter_map(|(it, edit)| Some((it, edit.probe?)))
    {
        let code =
            thunks.get(probe.offset as usize..).and_then(|it| it.get(..probe.bytes as usize));
        let (LiveEdit { old, new, .. }, function) =
            (edit.live(), reply.first_function + probe.function);
        muting::add(function, module.base, (edit.address, new, old), code.ok_or(UNREADABLE)?);
    }
    Ok(placed)
}

fn write_edits(module: &Module, edits: &[Placed]) -> Result<(), &'static str> {
    let code = code_of(module);
    for (range, protection) in &code {
        // SAFETY: this only adds access.
        unsafe { sys::protect(range.start, range.len(), protection | sys::WRITE) }
            .map_err(|_| FORBIDDEN)?;
    }
    for edit in edits {
        // Byte by byte and with no call in between: the code being changed may be `memcpy`.
        for (offset, &byte) in edit.new[..edit.length].iter().enumerate() {
            // SAFETY: the edit is inside the code, which is writable now and which nobody is running.
            unsafe { (edit.address as *mut u8).add(offset).write_volatile(byte) };
        }
    }
    for (range, protection) in &code {
        // SAFETY: this is the protection that the loader gave it.
        let _ = unsafe { sys::protect(range.start, range.len(), *protection) };
    }
    Ok(())
}

fn fill_thunks(thunks: &mut [u8], plan: &Plan, shift: u32, first_function: u32) -> Option<()> {
    thunks.copy_from_slice(plan.thunks);
    thunks.get_mut(..STUB_POINTER_BYTES)?.copy_from_slice(stub::stub_pointers().as_flattened());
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
