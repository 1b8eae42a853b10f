//! Finishes the recording of a recorder that was killed.
//!
//! Three parties try, so that one of them is likely to be there: a watchdog process at once, then
//! whoever opens the recording, or whoever records next on this host.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use longpole_trace::store::{self, PartWriter};

use crate::decode::{Index, Output};
use crate::functions::modules::Modules;
use crate::recorder::{Checkpoint, Recorder};
use crate::spool_file::{self, FOLDER_PREFIX, SpoolFile};
use crate::{Error, cache};

/// Blocks until standard input ends, which it does when the recorder's process does.
pub fn watch_over(spool_folder: &Path) -> Result<(), Error> {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    recover(spool_folder, None, Duration::from_secs(60))
}

/// Does nothing to a recording that is sealed or still being written.
pub fn recover_recording(recording: &Path) -> Result<(), Error> {
    for (part, state) in store::part_states(recording)? {
        if let Some(spool_folder) = state.spool {
            // A recorder that has just been killed takes a moment to let go of its lock.
            recover(&spool_folder, Some((recording, &part)), Duration::from_millis(200))?;
        }
    }
    Ok(())
}

/// Leftover spools would fill a container's small `/dev/shm`.
pub fn recover_leftovers() {
    const BEING_MADE: Duration = Duration::from_secs(60);
    for entry in spool_file::spool_folders().into_iter().flat_map(fs::read_dir).flatten().flatten()
    {
        let folder = entry.path();
        if !is_spool_folder(&folder) {
            continue;
        }
        if folder.join(longpole_spool::SPOOL_FILE).exists() {
            // A failure concerns that other recording, and shows when it is opened.
            let _ = recover(&folder, None, Duration::ZERO);
        } else if cache::age(&folder).is_some_and(|age| age > BEING_MADE) {
            spool_file::remove_folder(&folder);
        }
    }
}

/// The path may come from a stranger's recording, and we are about to remove it.
fn is_spool_folder(folder: &Path) -> bool {
    folder
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(FOLDER_PREFIX.as_bytes()))
        && cache::check_private(folder).is_ok()
}

/// `opened` is the recording and part that led here; the user may have moved it.
fn recover(folder: &Path, opened: Option<(&Path, &str)>, patience: Duration) -> Result<(), Error> {
    let Some(file) = is_spool_folder(folder).then(|| SpoolFile::open(folder).ok()).flatten() else {
        return Ok(());
    };
    let deadline = Instant::now() + patience;
    while file.has_living_recorder() {
        if Instant::now() >= deadline {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    // One at a time. Whoever comes second finds the folder gone.
    let Ok(_turn) = File::open(folder).and_then(|lock| lock.lock().map(|()| lock)) else {
        return Ok(());
    };
    let Some((spool, checkpoint)) = file.spool().zip(Checkpoint::read(folder)) else {
        file.remove();
        return Ok(());
    };
    let Checkpoint { mut destination, mut state, clock, notes, chunks, decoder, .. } = checkpoint;
    if let Some((recording, part)) = opened {
        if part != destination.part {
            return Ok(());
        }
        destination.recording = recording.into();
    }
    let parts = store::part_states(&destination.recording).unwrap_or_default();
    if parts
        .get(&destination.part)
        .is_none_or(|stored| stored.sealed || stored.spool.as_deref() != Some(folder))
    {
        // The recording was sealed after all, or has been removed or replaced.
        file.remove();
        return Ok(());
    }
    state.health.warn(
        "longpole was killed while it recorded; the recording was completed from its spool".into(),
    );
    let host = state.host.clone();
    let (writer, catalog) = PartWriter::resume(&destination.recording, &destination.part, state)?;
    let index = Index::new(catalog, host, Arc::new(Modules::open(folder)));
    let out = Output::new(writer, index, clock, notes);
    Recorder::new(&file, spool, destination, chunks, decoder, out).finish()
}
