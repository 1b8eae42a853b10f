use std::path::Path;
use std::sync::Arc;

use crate::store::{self, Part, Row, TableFile};
use crate::{Catalog, Error, Health, ProcessId, Spans};

/// One or more recordings as one trace.
#[derive(Default)]
pub struct Trace {
    pub catalog: Catalog,
    pub health: Health,
    pub(crate) batches: Vec<Batch>,
    pub(crate) parts: Vec<Arc<Part>>,
}

/// Spans that are loaded together.
pub struct Batch {
    pub process: ProcessId,
    /// The earliest start and the latest end.
    pub start_ns: i64,
    pub end_ns: i64,
    pub rows: usize,
    pub(crate) source: Source,
}

pub(crate) enum Source {
    Memory(Spans),
    Stored { part: Arc<Part>, file: Arc<TableFile>, group: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Columns {
    /// Details may be left out.
    Common,
    WithDetails,
}

impl Trace {
    pub fn open(recordings: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut trace = Self::default();
        recordings.iter().try_for_each(|root| store::open(root.as_ref(), &mut trace))?;
        Ok(trace)
    }

    /// Adds spans that are held in memory. Their ids must be in the catalog.
    pub fn add_spans(&mut self, process: ProcessId, spans: Spans) {
        if !spans.spans.is_empty() {
            let (start_ns, end_ns) = spans.bounds();
            self.batches.push(Batch {
                process,
                start_ns,
                end_ns,
                rows: spans.spans.len(),
                source: Source::Memory(spans),
            });
        }
    }

    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    pub fn span_count(&self) -> u64 {
        self.batches.iter().fold(0, |count, batch| count.saturating_add(batch.rows as u64))
    }

    /// Reads a table other than the spans and the catalog.
    pub fn rows<T: Row>(&self) -> Result<Vec<T>, Error> {
        let mut rows = Vec::new();
        self.parts.iter().try_for_each(|part| part.rows(&mut rows))?;
        Ok(rows)
    }

    /// From the first process's start to the last end of a process or a span.
    pub fn elapsed_ns(&self) -> i64 {
        let processes = self
            .catalog
            .processes
            .rows()
            .iter()
            .map(|process| (process.start_ns, process.end_ns.unwrap_or(process.start_ns)));
        let all = processes.chain(self.batches.iter().map(|batch| (batch.start_ns, batch.end_ns)));
        all.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .map_or(0, |(start, end)| end.saturating_sub(start))
    }
}

impl Batch {
    /// Replaces the contents of `spans`.
    pub fn load(&self, columns: Columns, spans: &mut Spans) -> Result<(), Error> {
        match &self.source {
            Source::Memory(held) => spans.clone_from(held),
            Source::Stored { part, file, group } => {
                store::read_spans(&file.group(*group)?, &part.ids, columns, spans)?
            }
        }
        Ok(())
    }

    /// Completes spans that were loaded from this batch with [`Columns::Common`].
    pub fn load_details(&self, spans: &mut Spans) -> Result<(), Error> {
        match &self.source {
            Source::Memory(_) => Ok(()),
            Source::Stored { part, file, group } => {
                store::read_details(&file.group(*group)?, &part.ids, spans)
            }
        }
    }
}
