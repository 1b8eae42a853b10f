use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use crate::clocks::Timing;
use crate::merge::IdMap;
use crate::pack::{Pack, Packed, Packer};
use crate::store::{self, Part, Row};
use crate::{
    Batch, Catalog, Clock, Columns, Detail, Error, Event, Health, ProcessId, Span, Spans, Window,
};

/// What one or more runs did, whether longpole recorded them or another tool.
#[derive(Default)]
pub struct Trace {
    pub catalog: Catalog,
    pub health: Health,
    /// Some of it was recorded by `longpole instrument`.
    pub is_instrumented: bool,
    /// Hides the events that lie outside it.
    pub event_window: Option<Window>,
    /// Empty unless there were several, which are now one.
    pub clocks: Vec<Clock>,
    /// By process, and perhaps shorter.
    pub(crate) timings: Vec<Timing>,
    pub(crate) batches: Vec<Batch>,
    /// Each with the maps from its ids to the trace's.
    pub(crate) tables: Vec<(Tables, Vec<Arc<IdMap>>)>,
}

#[derive(Clone)]
pub(crate) enum Tables {
    /// All tables but the named ones, which have been replaced.
    Stored(Arc<Part>, Vec<&'static str>),
    /// One table, by name.
    Memory(&'static str, Arc<Packed>),
}

impl Trace {
    pub fn open(recordings: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut trace = Self::default();
        recordings.iter().try_for_each(|root| store::open(root.as_ref(), &mut trace))?;
        // Each part has its own copies of the names and agents that they share.
        Ok(if trace.tables.len() > 1 { trace.of_processes(|_| true) } else { trace })
    }

    /// For when all inputs are in it, since a launch may have written to several recordings.
    pub fn warn_of_missing_ranks(&mut self) {
        let parts = self.tables.iter().filter_map(|(tables, _)| match tables {
            Tables::Stored(part, _) => part.one_of_ranks(),
            Tables::Memory(..) => None,
        });
        store::missing_ranks(parts).into_iter().for_each(|warning| self.health.warn(warning));
    }

    /// Adds spans that are held in memory. Their ids must be in the catalog.
    pub fn add_spans(&mut self, process: ProcessId, spans: Spans) {
        if !spans.spans.is_empty() {
            self.batches.push(Batch::of(process, &spans));
        }
    }

    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    pub fn span_count(&self) -> u64 {
        self.batches.iter().fold(0, |count, batch| count.saturating_add(batch.rows as u64))
    }

    /// How many rows of a table its recordings hold, by their files' footers. Imports do not count.
    pub fn stored_row_count<T: Row>(&self) -> Result<u64, Error> {
        self.tables.iter().try_fold(0u64, |count, (tables, _)| match tables {
            Tables::Stored(part, _) => Ok(count.saturating_add(part.row_count(T::TABLE)?)),
            Tables::Memory(..) => Ok(count),
        })
    }

    /// Reads the whole of a table other than the spans and the catalog.
    pub fn rows<T: Row + Send>(&self) -> Result<Vec<T>, Error> {
        let parts = self.fold_rows(Vec::push, |rows: Vec<T>| rows)?;
        let mut all = Vec::with_capacity(parts.iter().map(Vec::len).sum());
        parts.into_iter().for_each(|mut part| all.append(&mut part));
        Ok(all)
    }

    /// Streams the parts of such a table side by side, each into a state of its own.
    pub fn fold_rows<T: Row, S: Default, R: Send>(
        &self,
        add: impl Fn(&mut S, T) + Sync,
        finish: impl Fn(S) -> R + Sync,
    ) -> Result<Vec<R>, Error> {
        let read = |(tables, maps): &(Tables, Vec<_>)| {
            let mut state = S::default();
            let keep = |row| {
                add(&mut state, row);
                Ok::<(), Error>(())
            };
            self.visit_rows_of(tables, maps, keep).map(|()| finish(state))
        };
        // Collected first, so that of several errors it is always the same that is told.
        self.tables.par_iter().map(read).collect::<Vec<_>>().into_iter().collect()
    }

    /// Streams a table of events, in the order in which they were stored.
    pub fn visit_events<T: Event, E: From<Error>>(
        &self,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        self.visit_rows(|event: T| match (&self.event_window, event.times()) {
            (Some(window), Some((start_ns, end_ns))) if !window.meets(start_ns, end_ns) => Ok(()),
            _ => visit(event),
        })
    }

    /// Streams the whole of a table other than the spans and the catalog.
    pub fn visit_rows<T: Row, E: From<Error>>(
        &self,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        self.tables
            .iter()
            .try_for_each(|(tables, maps)| self.visit_rows_of(tables, maps, &mut visit))
    }

    #[inline]
    fn visit_rows_of<T: Row, E: From<Error>>(
        &self,
        tables: &Tables,
        maps: &[Arc<IdMap>],
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let visit = |mut row: T| match maps.iter().try_for_each(|map| row.map_ids(map)) {
            Some(()) => {
                self.shift_row(&mut row);
                visit(row)
            }
            None => Ok(()),
        };
        match tables {
            Tables::Stored(part, replaced) if !replaced.contains(&T::TABLE) => {
                part.visit_rows(visit)
            }
            Tables::Memory(table, packed) if *table == T::TABLE => {
                let mut from = packed.unpacker_at(0);
                let next = || (!from.is_empty()).then(|| Pack::unpack(&mut from)).flatten();
                std::iter::from_fn(next).try_for_each(visit)
            }
            _ => Ok(()),
        }
    }

    /// Lets `edit` change what each row of a table refers to. The table moves into memory.
    pub fn edit_rows<T: Row>(&mut self, mut edit: impl FnMut(&mut T)) -> Result<(), Error> {
        // Times are put on the common clock whenever they are read.
        let (timings, mut rows) = (std::mem::take(&mut self.timings), Packer::default());
        let outcome = self.visit_rows(|mut row: T| {
            edit(&mut row);
            row.pack(&mut rows);
            Ok::<(), Error>(())
        });
        self.timings = timings;
        outcome?;
        self.tables.retain_mut(|(tables, _)| match tables {
            Tables::Stored(_, replaced) => {
                replaced.push(T::TABLE);
                true
            }
            Tables::Memory(table, _) => *table != T::TABLE,
        });
        self.tables.push((Tables::Memory(T::TABLE, Arc::new(rows.packed)), Vec::new()));
        Ok(())
    }

    /// Lets `edit` rename each span, or drop it by returning false. Batches that change move into
    /// memory. Those for which `may_keep` is false are dropped unread.
    pub fn edit_spans(
        &mut self,
        may_keep: impl Fn(&Batch) -> bool,
        mut edit: impl FnMut(ProcessId, &mut Span, Option<&Detail>) -> bool,
    ) -> Result<(), Error> {
        let (mut old, mut new) = (Spans::default(), Spans::default());
        for batch in std::mem::take(&mut self.batches).into_iter().filter(may_keep) {
            batch.load(Columns::WithDetails, &mut old)?;
            new.spans.clone_from(&old.spans);
            new.spans.retain_mut(|span| {
                let detail = old.detail(span);
                edit(batch.process, span, detail)
            });
            if new.spans == old.spans {
                self.batches.push(batch);
            } else if !new.spans.is_empty() {
                std::mem::swap(&mut new.details, &mut old.details);
                self.batches.push(Batch::of(batch.process, &new));
            }
        }
        Ok(())
    }

    /// The first process's start, and the last end of a process or a span.
    pub fn bounds(&self) -> Option<(i64, i64)> {
        let processes = self.catalog.processes.rows().iter().map(|process| {
            let end_ns = process.end_ns.or(process.last_event_ns).unwrap_or(process.start_ns);
            (process.start_ns, end_ns.max(process.start_ns))
        });
        let all = processes.chain(self.batches.iter().map(|batch| (batch.start_ns, batch.end_ns)));
        // An imported process with no times at all has none of its own.
        all.filter(|&times| times != (0, 0)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub fn elapsed_ns(&self) -> i64 {
        self.bounds().map_or(0, |(start_ns, end_ns)| end_ns.saturating_sub(start_ns))
    }
}
