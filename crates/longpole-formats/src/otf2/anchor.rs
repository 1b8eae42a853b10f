//! The small file that stands for an archive.

use super::chunks::{END_OF_FILE, HEADER, LARGEST_CHUNK, SMALLEST_CHUNK};
use super::extensions::CREATOR;
use super::fields::{Encoder, Fields, LITTLE_ENDIAN};
use crate::Error;
use crate::input::Input;

const MAGIC: &[u8] = b"OTF2";
/// Of the anchor, of the other files, and the three parts of the library's.
const VERSIONS: [u8; 5] = [3, 2, 3, 0, 2];
const PLAIN_FILES: u8 = 1;
const SION_FILES: u8 = 2;
const UNCOMPRESSED: u8 = 1;

pub struct Anchor {
    pub event_chunk_bytes: u64,
    pub definition_chunk_bytes: u64,
    pub locations: u64,
    pub definitions: u64,
    pub is_ours: bool,
}

pub fn recognise(input: &Input) -> bool {
    after_magic(&input.head).is_some()
}

fn after_magic(head: &[u8]) -> Option<Fields<'_>> {
    let [HEADER, byte_order, rest @ ..] = head else { return None };
    Fields::new(*byte_order, rest.strip_prefix(MAGIC)?.strip_prefix(&[0])?)
}

impl Anchor {
    pub fn read(input: &Input) -> Result<Self, Error> {
        let damaged = || Error::damaged(&input.path, "this OTF2 anchor file is cut off or damaged");
        let (anchor, storage) = Self::parse(&input.head).ok_or_else(damaged)?;
        let is_chunk_size = |bytes| (SMALLEST_CHUNK..=LARGEST_CHUNK).contains(&bytes);
        match storage {
            [SION_FILES, _] => Err(Error::input(
                &input.path,
                "its events are in SIONlib containers",
                "Record it again with SCOREP_TRACING_USE_SION=false",
            )),
            [PLAIN_FILES, UNCOMPRESSED]
                if is_chunk_size(anchor.event_chunk_bytes)
                    && is_chunk_size(anchor.definition_chunk_bytes) =>
            {
                Ok(anchor)
            }
            _ => Err(damaged()),
        }
    }

    fn parse(head: &[u8]) -> Option<(Self, [u8; 2])> {
        let mut fields = after_magic(head)?;
        fields.take(VERSIONS.len())?;
        let (event_chunk_bytes, definition_chunk_bytes) = (fields.fixed(8)?, fields.fixed(8)?);
        let storage = [fields.byte()?, fields.byte()?];
        let (locations, definitions) = (fields.fixed(8)?, fields.fixed(8)?);
        let (_machine, creator) = (fields.text()?, fields.text()?);
        let is_ours = creator.starts_with(CREATOR.as_bytes());
        let anchor =
            Self { event_chunk_bytes, definition_chunk_bytes, locations, definitions, is_ours };
        Some((anchor, storage))
    }

    pub fn encode(&self, trace_id: u64) -> Encoder {
        const NONE: [u8; 4] = 0u32.to_le_bytes();
        let (machine, description) = ("", "");
        let (properties, snapshots, thumbnails) = (&NONE, &NONE, &NONE);
        let creator = format!("{CREATOR} {}", env!("CARGO_PKG_VERSION"));
        let mut out = Encoder::default();
        out.raw(&[HEADER, LITTLE_ENDIAN]).raw(MAGIC).byte(0).raw(&VERSIONS);
        out.fixed(self.event_chunk_bytes).fixed(self.definition_chunk_bytes);
        out.raw(&[PLAIN_FILES, UNCOMPRESSED]).fixed(self.locations).fixed(self.definitions);
        out.text(machine).text(&creator).text(description).raw(properties);
        out.fixed(trace_id).raw(snapshots).raw(thumbnails).raw(&END_OF_FILE).byte(0);
        out
    }
}
