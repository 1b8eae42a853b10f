//! Makes a copy of a program or a library that has itself recorded.
//!
//! The file's code stays as it is, and is patched at load like any other. The copy gains two
//! segments. One has new program headers, the code in `boot.s` and a note with the user's
//! selection. The other has a new dynamic section, which makes that code run first.

use std::arch::global_asm;
use std::fs::File;
use std::path::Path;

use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::plan::NOTE_OWNER;
use object::elf::{self, DynamicTag, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as Little, U32, U64, pod};

use crate::Error;

const PAGE: u64 = PAGE_BYTES as u64;
const DAMAGED: Error = Error::NotRewritable("its dynamic section is damaged");

// The code finds three words and the recorder's path behind its end.
global_asm!(include_str!("boot.s"), original = const 0, count = const 8, launch = const 16, recorder = const 24);

fn boot_code() -> &'static [u8] {
    unsafe extern "C" {
        static longpole_boot: u8;
        static longpole_boot_end: u8;
    }
    // SAFETY: the two labels enclose constant bytes.
    unsafe {
        std::slice::from_raw_parts(
            &raw const longpole_boot,
            (&raw const longpole_boot_end).addr() - (&raw const longpole_boot).addr(),
        )
    }
}

pub struct Embedded<'a> {
    /// The path of `longpole`.
    pub recorder: &'a [u8],
    /// An argument for it. Neither may hold a NUL.
    pub launch: &'a [u8],
    /// What [`embedded_selection`] returns.
    pub selection: &'a [u8],
}

/// The copy is `head`, zeroes, and `tail` at `tail_offset`.
pub struct Rewritten {
    pub head: Vec<u8>,
    pub tail_offset: u64,
    pub tail: Vec<u8>,
}

/// `None` unless the file is an instrumented copy.
pub fn embedded_selection(file: File) -> Option<Vec<u8>> {
    crate::elf::note(file, |owner, _| owner == NOTE_OWNER)
}

/// The new segments' bytes.
struct Tail {
    address: u64,
    bytes: Vec<u8>,
}

impl Tail {
    fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }

    fn align(&mut self, alignment: usize) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
        self.end()
    }

    /// Returns their address.
    fn add(&mut self, parts: &[&[u8]]) -> u64 {
        let address = self.align(16);
        self.bytes.extend(parts.concat());
        address
    }
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

struct Original<'a> {
    file: &'a [u8],
    segments: &'a [ProgramHeader64<Little>],
    /// Without the terminating entry.
    dynamic: Vec<(DynamicTag, u64)>,
}

impl<'a> Original<'a> {
    fn get(&self, tag: DynamicTag) -> Option<u64> {
        self.dynamic.iter().find(|entry| entry.0 == tag).map(|entry| entry.1)
    }

    fn set(&mut self, tag: DynamicTag, value: u64) {
        match self.dynamic.iter_mut().find(|entry| entry.0 == tag) {
            Some(entry) => entry.1 = value,
            None => self.dynamic.push((tag, value)),
        }
    }

    fn loaded(&self) -> impl Iterator<Item = &'a ProgramHeader64<Little>> + use<'a> {
        self.segments.iter().filter(|segment| segment.p_type(Little) == elf::PT_LOAD)
    }

    fn table(&self, tag: DynamicTag, size: DynamicTag) -> Result<&'a [u8], Error> {
        let Some((address, bytes)) = self.get(tag).zip(self.get(size)).filter(|it| it.1 > 0) else {
            return Ok(&[]);
        };
        let part = |segment: &ProgramHeader64<Little>| {
            segment.data_range(Little, self.file, address, bytes).ok()?
        };
        self.loaded().find_map(part).ok_or(DAMAGED)
    }

    /// Lets a copy in another folder find the libraries that lie beside the original.
    fn keep_origin(&mut self, origin: &Path, tail: &mut Tail) -> Result<(), Error> {
        let strings = self.table(elf::DT_STRTAB, elf::DT_STRSZ)?;
        let Some((tag, at)) = [elf::DT_RUNPATH, elf::DT_RPATH]
            .into_iter()
            .find_map(|tag| Some((tag, self.get(tag)?)))
        else {
            return Ok(());
        };
        let list = strings.get(at as usize..).ok_or(DAMAGED)?.split(|&byte| byte == 0).next();
        let list = String::from_utf8_lossy(list.unwrap_or_default());
        let origin = origin.to_string_lossy();
        let fixed = list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
        if fixed != list {
            let both = format!("{list}:{fixed}\0");
            self.set(elf::DT_STRTAB, tail.add(&[strings, both.as_bytes()]));
            self.set(elf::DT_STRSZ, (strings.len() + both.len()) as u64);
            self.set(tag, strings.len() as u64);
        }
        Ok(())
    }

    /// Copies the relocations, and adds one. Returns where in the tail its place is to be put.
    fn add_relocation(&mut self, target: u64, tail: &mut Tail) -> Result<usize, Error> {
        const RELATIVE: u64 = 8;
        let mut table = self.table(elf::DT_RELA, elf::DT_RELASZ)?;
        // Some linkers count the PLT's relocations among these.
        let lazy = self.get(elf::DT_JMPREL).zip(self.get(elf::DT_RELA));
        if let Some(before) = lazy.and_then(|(lazy, first)| lazy.checked_sub(first)) {
            table = table.get(..before as usize).unwrap_or(table);
        }
        let ours = words(&[0, RELATIVE, target]);
        self.set(elf::DT_RELA, tail.add(&[table, &ours]));
        self.set(elf::DT_RELASZ, (table.len() + ours.len()) as u64);
        self.set(elf::DT_RELAENT, ours.len() as u64);
        Ok(tail.bytes.len() - ours.len())
    }

    fn add_boot_code(&mut self, is_program: bool, embedded: &Embedded, tail: &mut Tail) -> u64 {
        let (first, count) = match is_program {
            true => (
                self.get(elf::DT_PREINIT_ARRAY),
                self.get(elf::DT_PREINIT_ARRAYSZ).unwrap_or(0) / 8,
            ),
            false => (self.get(elf::DT_INIT), u64::MAX),
        };
        let end = tail.align(16) + boot_code().len() as u64;
        let (original, count) = first.map_or((0, 0), |first| (first.wrapping_sub(end), count));
        let facts = words(&[original, count, 24 + embedded.recorder.len() as u64 + 1]);
        tail.add(&[boot_code(), &facts, embedded.recorder, b"\0", embedded.launch, b"\0"])
    }
}

/// `origin` is the folder of the original.
pub fn rewrite(file: &[u8], origin: &Path, embedded: &Embedded) -> Result<Rewritten, Error> {
    let header = FileHeader64::<Little>::parse(file)?;
    let segments = header.program_headers(Little, file)?;
    let entries =
        segments.iter().find_map(|it| it.dynamic(Little, file).transpose()).transpose()?;
    let entries = entries.ok_or(Error::NotRewritable("it is not dynamically linked"))?.iter();
    let entries = entries.map(|entry| (entry.d_tag(Little), entry.d_val(Little)));
    let dynamic = entries.take_while(|entry| entry.0 != elf::DT_NULL).collect();
    let mut original = Original { file, segments, dynamic };
    // Some libraries can be run, as libc can.
    let is_program = segments.iter().any(|it| it.p_type(Little) == elf::PT_INTERP)
        && (original.get(elf::DT_DEBUG).is_some() || original.get(elf::DT_SONAME).is_none());

    let ends = original.loaded().map(|it| it.p_vaddr(Little).saturating_add(it.p_memsz(Little)));
    let free = ends.max().filter(|&end| end < 1 << 46).ok_or(DAMAGED)?.next_multiple_of(PAGE);
    let first = original.loaded().next().ok_or(DAMAGED)?;
    let shift = first.p_vaddr(Little).checked_sub(first.p_offset(Little)).ok_or(DAMAGED)?;
    let file_end = (file.len() as u64).next_multiple_of(PAGE);
    // Before Linux 5.18, a program's headers must lie as far from their offset as its first segment.
    let (address, tail_offset) = match is_program {
        true => (free.max(file_end + shift), free.max(file_end + shift) - shift),
        false => (free, file_end),
    };

    let count = u16::try_from(segments.len() + 3).map_err(|_| DAMAGED)?;
    let header_bytes = usize::from(count) * size_of::<ProgramHeader64<Little>>();
    let mut tail = Tail { address, bytes: vec![0; header_bytes] };
    let sizes =
        [NOTE_OWNER.len() + 1, embedded.selection.len(), 1].map(|it| (it as u32).to_le_bytes());
    let note = tail.add(&[sizes.as_flattened(), NOTE_OWNER, &[0; 4], embedded.selection]);
    let note = note..tail.align(4);
    let boot = original.add_boot_code(is_program, embedded, &mut tail);
    original.keep_origin(origin, &mut tail)?;
    let relocation = is_program.then(|| original.add_relocation(boot, &mut tail)).transpose()?;

    let (code, data) = (address..tail.end(), tail.align(PAGE_BYTES));
    match relocation {
        // Only this array runs before the libraries' constructors, which would else run twice.
        Some(place) => {
            tail.bytes[place..][..8].copy_from_slice(&data.to_le_bytes());
            original.set(elf::DT_PREINIT_ARRAY, tail.add(&[&words(&[boot])]));
            original.set(elf::DT_PREINIT_ARRAYSZ, 8);
        }
        None => original.set(elf::DT_INIT, boot),
    }
    let entries = original.dynamic.iter().flat_map(|&(tag, value)| [tag.0 as u64, value]);
    let dynamic = tail.add(&[&words(&Vec::from_iter(entries)), &[0; 16]])..tail.end();

    let offset_of = |place: u64| place - address + tail_offset;
    let segment = |kind, flags, range: std::ops::Range<u64>, alignment| ProgramHeader64 {
        p_type: U32::new(Little, kind),
        p_flags: U32::new(Little, flags),
        p_offset: U64::new(Little, offset_of(range.start)),
        p_vaddr: U64::new(Little, range.start),
        p_paddr: U64::new(Little, range.start),
        p_filesz: U64::new(Little, range.end - range.start),
        p_memsz: U64::new(Little, range.end - range.start),
        p_align: U64::new(Little, alignment),
    };
    let writable = elf::PF_R | elf::PF_W;
    let kept = segments.iter().map(|old| match old.p_type(Little) {
        elf::PT_PHDR => segment(elf::PT_PHDR, elf::PF_R, address..address + header_bytes as u64, 8),
        elf::PT_DYNAMIC => segment(elf::PT_DYNAMIC, writable, dynamic.clone(), 8),
        _ => *old,
    });
    let all = Vec::from_iter(kept.chain([
        segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, code, PAGE),
        segment(elf::PT_LOAD, writable, data..tail.end(), PAGE),
        segment(elf::PT_NOTE, elf::PF_R, note, 4),
    ]));
    tail.bytes[..header_bytes].copy_from_slice(pod::bytes_of_slice(&all));

    let mut head = file.to_vec();
    // Debuggers find the loader's list of libraries through this section.
    let sections = head.get_mut(header.e_shoff(Little) as usize..).ok_or(Error::NoSections)?;
    let sections = pod::slice_from_bytes_mut::<SectionHeader64<Little>>(
        sections,
        header.e_shnum(Little).into(),
    );
    for section in sections.map_err(|()| Error::NoSections)?.0 {
        if section.sh_type.get(Little) == elf::SHT_DYNAMIC {
            section.sh_addr.set(Little, dynamic.start);
            section.sh_offset.set(Little, offset_of(dynamic.start));
            section.sh_size.set(Little, dynamic.end - dynamic.start);
        }
    }
    let (new, _) = pod::from_bytes_mut::<FileHeader64<Little>>(&mut head).map_err(|()| DAMAGED)?;
    new.e_phoff.set(Little, tail_offset);
    new.e_phnum.set(Little, count);
    Ok(Rewritten { head, tail_offset, tail: tail.bytes })
}
