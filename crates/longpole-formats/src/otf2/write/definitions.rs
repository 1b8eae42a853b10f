//! The file of definitions. Each is written when it is first needed, after those that it refers to.

use std::io;
use std::path::PathBuf;

use foldhash::HashMap;
use longpole_trace::{Domain, Id, Name, NameId, Trace, text};

use super::ticks;
use crate::otf2::chunks::{ChunkWriter, LARGEST_CHUNK};
use crate::otf2::codes::{UNDEFINED, definition, paradigm, role};
use crate::otf2::fields::{Encoder, Typed};

/// A string ends at the first NUL, so one within it is spelled as invalid UTF-8 is.
const NUL: &str = "\\x00";
/// What a chunk with one string needs beside the string, and more.
const STRING_OVERHEAD: usize = 64;
const USUAL_CHUNK_BYTES: u64 = 1 << 20;
/// Past this, strings are forgotten, and defined again if they come again.
const REMEMBERED_BYTES: usize = 64 << 20;

pub struct Definitions<'a> {
    trace: &'a Trace,
    path: PathBuf,
    file: ChunkWriter,
    pub chunk_bytes: u64,
    record: Encoder,
    /// For each kind of definition.
    counts: [u32; 1 << u8::BITS],
    strings: HashMap<Box<str>, u32>,
    remembered_bytes: usize,
    /// For each name.
    regions: Vec<Option<u32>>,
    gpu_paradigm: u8,
}

impl<'a> Definitions<'a> {
    pub fn new(trace: &'a Trace, path: PathBuf) -> Self {
        let names = trace.catalog.names.rows();
        let longest = names.iter().map(|name| name.name.len() * NUL.len() + STRING_OVERHEAD).max();
        let chunk_bytes = (longest.unwrap_or(0) as u64).next_power_of_two();
        let chunk_bytes = chunk_bytes.clamp(USUAL_CHUNK_BYTES, LARGEST_CHUNK);
        let has = |domain| names.iter().any(|name| name.domain == domain);
        let is_cuda = has(Domain::CudaApi) && !has(Domain::HipApi);
        let mut definitions = Self {
            trace,
            path,
            file: ChunkWriter::new(chunk_bytes),
            chunk_bytes,
            record: Encoder::default(),
            counts: [0; _],
            strings: HashMap::default(),
            remembered_bytes: 0,
            regions: vec![None; names.len()],
            gpu_paradigm: if is_cuda { paradigm::CUDA } else { paradigm::HIP },
        };
        let (start_ns, end_ns) = trace.bounds().unwrap_or_default();
        let (start, length) = (ticks(start_ns), ticks(end_ns).saturating_sub(ticks(start_ns)));
        let (ticks_per_second, date) = (1_000_000_000, UNDEFINED);
        definitions.add(definition::CLOCK, |out| {
            out.long(ticks_per_second).long(start).long(length).id(date)
        });
        definitions.string("");
        definitions
    }

    pub fn add(&mut self, kind: u8, fields: impl FnOnce(&mut Encoder) -> &mut Encoder) {
        self.file.definition(self.record.clear().record(kind, fields).bytes());
        self.counts[usize::from(kind)] += 1;
    }

    /// Gives it the next id of its kind, as its first field.
    pub fn numbered(&mut self, kind: u8, fields: impl FnOnce(&mut Encoder) -> &mut Encoder) -> u32 {
        let id = self.counts[usize::from(kind)];
        self.add(kind, |out| fields(out.id(id)));
        id
    }

    #[inline]
    pub fn known_string(&self, text: &str) -> Option<u32> {
        self.strings.get(text).copied()
    }

    /// One that no chunk could hold is cut.
    pub fn string(&mut self, text: &str) -> u32 {
        if let Some(id) = self.known_string(text) {
            return id;
        }
        let spelled = text.replace('\0', NUL);
        let length = spelled.floor_char_boundary(self.chunk_bytes as usize - STRING_OVERHEAD);
        let id = self.numbered(definition::STRING, |out| out.text(&spelled[..length]));
        self.remembered_bytes += text.len() + STRING_OVERHEAD;
        if self.remembered_bytes > REMEMBERED_BYTES {
            self.strings.clear();
            self.remembered_bytes = 0;
        }
        self.strings.insert(text.into(), id);
        id
    }

    pub fn attribute(&mut self, name: &str, description: &str, value_type: u8) -> u32 {
        let (name, description) = (self.string(name), self.string(description));
        self.numbered(definition::ATTRIBUTE, |out| out.id(name).byte(value_type).id(description))
    }

    /// `kind` is that of the properties' records. Those with no value are left out.
    pub fn properties(
        &mut self,
        (kind, owner): (u8, u64),
        numbers: &[(&str, Option<u64>)],
        texts: &[(&str, Option<&str>)],
    ) {
        for (name, number) in numbers {
            self.property(kind, owner, name, number.map(Typed::uint));
        }
        for (name, text) in texts {
            let value = text.map(|text| Typed::string(self.string(text)));
            self.property(kind, owner, name, value);
        }
    }

    fn property(&mut self, kind: u8, owner: u64, name: &str, value: Option<Typed>) {
        if let Some(value) = value {
            let (name, string) = (self.string(name), value.as_string().unwrap_or(UNDEFINED));
            self.add(kind, |out| out.long(owner).id(name).id(string).typed(value));
        }
    }

    #[inline]
    pub fn known_region(&self, name: NameId) -> Option<u32> {
        self.regions[name.index()]
    }

    /// For a name that has none yet.
    pub fn region(&mut self, name: NameId) -> u32 {
        let region = self.define_region(&self.trace.catalog.names[name]);
        *self.regions[name.index()].insert(region)
    }

    fn define_region(&mut self, name: &Name) -> u32 {
        let role = match name.domain {
            Domain::MemoryCopy | Domain::MemorySet => role::DATA_TRANSFER,
            Domain::MemoryAllocation if name.is_free() => role::DEALLOCATE,
            Domain::MemoryAllocation => role::ALLOCATE,
            Domain::OpenMp => role::BARRIER,
            _ => role::FUNCTION,
        };
        let paradigm = match name.domain {
            Domain::Function => paradigm::COMPILER,
            Domain::Marker | Domain::GpuMarker | Domain::RocdecodeApi => paradigm::USER,
            Domain::Operator | Domain::Python => paradigm::USER,
            Domain::OpenMp => paradigm::OPENMP,
            Domain::MpiApi => paradigm::MPI,
            Domain::CudaApi | Domain::NcclApi => paradigm::CUDA,
            Domain::HipApi | Domain::HsaApi | Domain::RcclApi | Domain::RocjpegApi => paradigm::HIP,
            Domain::OsRuntime | Domain::Other => paradigm::NONE,
            _ => self.gpu_paradigm,
        };
        let (shown, description) = (self.string(&name.name), self.string(""));
        let symbol = name.raw.as_ref().map_or(shown, |raw| self.string(&text::from_bytes(raw)));
        let file = self.string(name.scope.as_deref().unwrap_or(""));
        let (old_type, line, flags) = (0, 0, 0);
        self.numbered(definition::REGION, |out| {
            out.id(shown).id(description).byte(old_type).id(file).id(line).id(line);
            out.id(symbol).byte(role).byte(paradigm).id(flags)
        })
    }

    pub fn pending_bytes(&self) -> usize {
        self.file.pending_bytes()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush(&self.path)
    }

    /// Returns how many there are.
    pub fn finish(self) -> io::Result<u64> {
        self.file.finish(&self.path)?;
        Ok(self.counts.into_iter().map(u64::from).sum())
    }
}
