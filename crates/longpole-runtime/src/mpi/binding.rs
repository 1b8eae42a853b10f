//! Points an MPI library's functions at ours, under their `MPI_` and their `PMPI_` names.
//!
//! Fortran bindings and a program's own profiling layer call the second.

use std::arch::global_asm;
use std::collections::BTreeMap;
use std::ffi::CString;

use longpole_spool::feature;

use super::functions;
use super::library::{self, Abi, Function, Library, Queries};
use crate::dynamic::{Definition, Dynamic};
use crate::loader::{self, Module};
use crate::redirection::{self, Change};
use crate::{session, thread};

const THUNKS: usize = 768;
const THUNK_BYTES: usize = 16;

// Each thunk passes on its number. MPI's arguments are at most twelve integers and pointers, and
// copying more of the stack than a function has does no harm.
global_asm!(
    ".pushsection .text.longpole_mpi_thunks, \"ax\", @progbits",
    ".p2align 4",
    ".globl longpole_mpi_thunks",
    ".hidden longpole_mpi_thunks",
    "longpole_mpi_thunks:",
    ".cfi_startproc",
    ".cfi_personality 0x1b, {on_unwinding}",
    ".set longpole_mpi_thunk, 0",
    ".rept {thunks}",
    "endbr64",
    ".byte 0xb8", // mov eax, the number
    ".long longpole_mpi_thunk",
    "jmp 2f",
    ".p2align 4",
    ".set longpole_mpi_thunk, longpole_mpi_thunk + 1",
    ".endr",
    "2: push rax",
    ".cfi_adjust_cfa_offset 8",
    ".rept 6",
    "push qword ptr [rsp + 56]",
    ".cfi_adjust_cfa_offset 8",
    ".endr",
    ".irp register, r9, r8, rcx, rdx, rsi, rdi",
    "push \\register",
    ".cfi_adjust_cfa_offset 8",
    ".endr",
    "mov edi, eax",
    "mov rsi, rsp",
    "call {intercept}",
    "add rsp, 104",
    ".cfi_adjust_cfa_offset -104",
    "ret",
    ".cfi_endproc",
    ".popsection",
    thunks = const THUNKS,
    intercept = sym super::intercept,
    on_unwinding = sym super::on_unwinding,
);

unsafe extern "C" {
    fn longpole_mpi_thunks();
}

/// Takes each module as it is loaded, which may be before it is relocated.
pub fn adopt_library(module: &Module) {
    if !session::records(feature::MPI) {
        return;
    }
    // A tool may define a few such names, to intercept them.
    let defines = |name: &str| definition(module, name).is_some();
    if !["PMPI_Init", "PMPI_Comm_rank", "PMPI_Group_translate_ranks"].into_iter().all(defines) {
        return;
    }
    let abi = if defines("ompi_mpi_comm_world") {
        Some(Abi::OpenMpi)
    } else {
        // MPICH also builds a library with the MPI standard's ABI.
        let is_mpich = defines("MPIR_Dup_fn") && !module.file_name().starts_with(b"libmpi_abi");
        is_mpich.then_some(Abi::Mpich)
    };
    let queries = Queries::find(|name| Some(definition(module, name)?.address));
    let modules = loader::modules();
    let is_another = |base| base != module.base && modules.iter().any(|each| each.base == base);
    let failure = match (abi, queries) {
        _ if library::adopted().is_some_and(|library| is_another(library.base)) => {
            "the process has another MPI library"
        }
        (Some(abi), Some(queries)) => match redirect(module, abi, queries) {
            Some(()) => return,
            None => "its symbols could not be changed",
        },
        _ => "it has neither Open MPI's ABI nor MPICH's",
    };
    let name = String::from_utf8_lossy(module.name());
    let name = if name.is_empty() { "the program's own MPI" } else { &name };
    thread::warn(&format!("calls of {name} were not traced: {failure}"));
}

fn definition(module: &Module, name: &str) -> Option<Definition> {
    Dynamic::of(module)?.definitions(&CString::new(name).ok()?).pop()
}

fn redirect(module: &Module, abi: Abi, queries: Queries) -> Option<()> {
    let (mut functions, mut thunks, mut changes) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (name, shape) in functions::all() {
        for (prefix, suffix) in [("P", ""), ("", ""), ("P", "_c"), ("", "_c")] {
            let name = format!("MPI_{name}{suffix}");
            let Some(found) = definition(module, &format!("{prefix}{name}")) else { continue };
            let thunk = *thunks.entry(found.address).or_insert_with(|| {
                let has_large_counts = !suffix.is_empty();
                functions.push(Function { name, shape, has_large_counts, original: found.address });
                longpole_mpi_thunks as *const () as usize + (functions.len() - 1) * THUNK_BYTES
            });
            changes.push(Change { function: found, thunk });
        }
    }
    (1..=THUNKS).contains(&functions.len()).then_some(())?;
    library::adopt(Library { abi, base: module.base, functions, queries });
    // SAFETY: each thunk stands for its function, and the loader's lock keeps other threads out.
    unsafe { redirection::apply(module, changes) }
}
