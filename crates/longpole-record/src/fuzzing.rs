//! Lets a fuzzer play a program that writes anything into its spool.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use longpole_patch::{Function, LoopProbe, Wish};
use longpole_spool::event::{self, Piece};
use longpole_spool::layout::{ChunkHeader, Settings, Size, Spool};
use longpole_trace::Catalog;
use longpole_trace::store::{self, PartState, PartWriter};

use crate::Error;
use crate::clock::TickClock;
use crate::decode::{Decoder, Index, Notes, Output};
use crate::drain::Chunks;
use crate::functions::modules::{Modules, PlannedModule};
use crate::recorder::{Destination, Recorder};
use crate::spool_file::SpoolFile;

/// Ends a record of the input. The record's first byte says what it is.
const END: [u8; 2] = [0xfe, 0xed];
/// Above every real one, so that no real process is looked at.
const FIRST_PID: u32 = 1 << 23;

/// Records `input` as if a program had written it, and seals the recording.
pub fn record_spool(input: &[u8], recording: &Path) -> Result<(), Error> {
    let file = SpoolFile::create(Settings::default(), 1)?;
    let unmapped = || Error::system("map the spool")(io::ErrorKind::InvalidData.into());
    let spool = file.spool().ok_or_else(unmapped)?;
    let chunks = Chunks::new(&file, &spool, false);
    fill(&spool, input);
    store::create(recording, false)?.keep();
    let destination = Destination { recording: recording.into(), part: "part".into() };
    let writer = PartWriter::create(recording, &destination.part, PartState::default())?;
    let modules = Modules::open(&file.folder);
    modules.add(made_up_module()).map_err(Error::system("write beside the spool"))?;
    let index = Index::new(Catalog::default(), String::new(), Arc::new(modules));
    let out = Output::new(writer, index, TickClock::identity(), Notes::default());
    let mut recorder = Recorder::new(&file, spool, destination, chunks, Decoder::default(), out);
    recorder.read();
    recorder.commit();
    recorder.finish()
}

fn made_up_module() -> PlannedModule {
    let function = |address: u32| Function {
        address,
        symbol: Vec::new(),
        bytes: 1,
        label: None,
        wish: if address % 8 == 7 { Wish::Watch } else { Wish::Trace },
        skipped: None,
        probe: matches!(address % 8, 5 | 6)
            .then_some(LoopProbe { owner: 1, begins: Some(1).filter(|_| address % 8 == 5) }),
    };
    PlannedModule {
        is_traced: true,
        functions: (0..32).map(function).collect(),
        ..Default::default()
    }
}

/// Each record gets a chunk. It is framed as a piece of a message, or stands as it is.
fn fill(spool: &Spool, input: &[u8]) {
    let ends = (0..input.len()).filter(|&at| input[at..].starts_with(&END)).chain([input.len()]);
    let (mut start, mut sequences) = (0, [0; 8]);
    for end in ends {
        let record =
            input.get(std::mem::replace(&mut start, end + END.len())..end).unwrap_or_default();
        let (Some((&kind, bytes)), Some((index, _))) =
            (record.split_first(), spool.take(Size::Small))
        else {
            continue;
        };
        let bytes = &bytes[..bytes.len().min(Piece::MAX_LENGTH)];
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let piece = Piece { length: bytes.len(), first: kind & 0x40 == 0, last: kind & 0x80 == 0 };
        let mut words = match kind >> 3 & 7 {
            0..6 => vec![piece.head(), event::PIECE],
            _ => Vec::new(),
        };
        words.extend(bytes.chunks(8).map(word));
        words.resize(words.len().next_multiple_of(2), 0);

        let (chunk, stream) = (spool.chunk(Size::Small, index), u32::from(kind & 7));
        chunk.words.iter().zip(&words).for_each(|(place, &word)| place.store(word, Relaxed));
        let (header, sequence) = (chunk.header, &mut sequences[stream as usize]);
        header.sequence.store(std::mem::replace(sequence, *sequence + 1), Relaxed);
        header.image.store(1 + stream / 3, Relaxed);
        header.pid.store(FIRST_PID + stream / 6, Relaxed);
        header.tid.store(if stream == 2 { 0 } else { FIRST_PID + stream }, Relaxed);
        header.closed.store((ChunkHeader::BYTES + 8 * words.len()) as u32, Relaxed);
        header.stream.store(1 + stream, Relaxed);
    }
}
