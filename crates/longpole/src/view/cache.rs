//! Keeps what takes seconds to work out, for the next time that the same files are opened.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use longpole_record::Cache;
use serde_json::Value;

use crate::inputs::Inputs;

/// A smaller trace is read in a moment.
const LEAST_SPANS: u64 = 2_000_000;

/// It may keep nothing.
pub struct Kept(Option<(Cache, u64)>);

fn hash_files(path: &Path, hasher: &mut DefaultHasher) -> std::io::Result<()> {
    let facts = fs::metadata(path)?;
    (path, facts.ino(), facts.len(), facts.mtime(), facts.mtime_nsec()).hash(hasher);
    if facts.is_dir() && !path.is_symlink() {
        let mut inside = Vec::from_iter(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
        inside.sort();
        inside.iter().try_for_each(|path| hash_files(path, hasher))?;
    }
    Ok(())
}

impl Kept {
    pub fn of(Inputs { trace, sources }: &Inputs) -> Self {
        let open = || {
            let mut hasher = DefaultHasher::new();
            // A recording may have grown since it was opened, and another longpole may find otherwise.
            trace.span_count().hash(&mut hasher);
            for path in sources
                .iter()
                .flat_map(|source| &source.paths)
                .chain([&std::env::current_exe().ok()?])
            {
                hash_files(&path.canonicalize().ok()?, &mut hasher).ok()?;
            }
            Some((Cache::open(crate::RUNTIME).ok()?, hasher.finish()))
        };
        Self((trace.span_count() >= LEAST_SPANS).then(open).flatten())
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let (cache, key) = self.0.as_ref()?;
        cache.read(&format!("{key:016x}.{name}"))
    }

    /// A full disk only makes the next time slower.
    pub fn write(&self, name: &str, bytes: impl FnOnce() -> Option<Vec<u8>>) -> Option<()> {
        let (cache, key) = self.0.as_ref()?;
        cache.write(&format!("{key:016x}.{name}"), &bytes()?).ok()
    }

    pub fn json(&self, name: &str, make: impl FnOnce() -> Result<Value>) -> Result<Value> {
        if let Some(known) = self.read(name).and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(known);
        }
        make().inspect(|value| _ = self.write(name, || serde_json::to_vec(value).ok()))
    }
}
