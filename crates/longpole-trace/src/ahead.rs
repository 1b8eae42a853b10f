//! Prepares items on other cores while earlier ones are being used.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Batch, Error, Spans};

/// One thread uses the spans, and more than these would only take memory to wait for it.
const MOST_CORES: usize = 8;
/// So few are done before threads would have started.
const FEW: usize = 4;

/// Lets `make` fill a buffer for each item, and hands them to `take` in order, `wave` at a time.
/// Two waves of buffers do for all.
pub fn in_waves<I: Sync, B: Default + Send, E>(
    items: &[I],
    wave: usize,
    make: impl Fn(&I, &mut B) + Sync,
    take: impl FnMut(&mut [B]) -> Result<(), E>,
) -> Result<(), E> {
    in_changing_waves(items, || wave, make, take)
}

fn in_changing_waves<I: Sync, B: Default + Send, E>(
    mut items: &[I],
    length: impl Fn() -> usize,
    make: impl Fn(&I, &mut B) + Sync,
    mut take: impl FnMut(&mut [B]) -> Result<(), E>,
) -> Result<(), E> {
    let (mut ready, mut coming, make) = (Vec::new(), Vec::new(), &make);
    while !(items.is_empty() && ready.is_empty()) {
        let wave;
        (wave, items) = items.split_at(length().max(1).min(items.len()));
        coming.resize_with(wave.len(), B::default);
        rayon::in_place_scope(|scope| {
            for (item, buffer) in wave.iter().zip(&mut coming) {
                scope.spawn(move |_| make(item, buffer));
            }
            if ready.is_empty() { Ok(()) } else { take(&mut ready) }
        })?;
        std::mem::swap(&mut ready, &mut coming);
    }
    Ok(())
}

/// One of the calls that load ahead now. They share the cores, and so the memory for batches.
struct Loader;

static LOADERS: AtomicUsize = AtomicUsize::new(0);

impl Loader {
    fn new() -> Self {
        LOADERS.fetch_add(1, Relaxed);
        Self
    }

    fn cores(&self) -> usize {
        (rayon::current_num_threads() / LOADERS.load(Relaxed)).min(MOST_CORES)
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        LOADERS.fetch_sub(1, Relaxed);
    }
}

impl Batch {
    /// Calls `visit` in order, with each batch's place in `batches` and what `load` made of it.
    pub fn load_ahead<E: From<Error>>(
        batches: &[&Batch],
        load: impl Fn(&Batch, &mut Spans) -> Result<(), Error> + Sync,
        mut visit: impl FnMut(usize, &mut Spans) -> Result<(), E>,
    ) -> Result<(), E> {
        if batches.len() <= FEW {
            let mut spans = Spans::default();
            return batches.iter().enumerate().try_for_each(|(place, batch)| {
                load(batch, &mut spans)?;
                visit(place, &mut spans)
            });
        }
        let loader = Loader::new();
        let make = |batch: &&Batch, (spans, failure): &mut (Spans, Option<Error>)| {
            *failure = load(batch, spans).err()
        };
        let mut places = 0..;
        in_changing_waves(
            batches,
            || loader.cores(),
            make,
            |ready| {
                ready.iter_mut().zip(&mut places).try_for_each(|((spans, failure), place)| {
                    failure.take().map_or_else(|| visit(place, spans), |error| Err(error.into()))
                })
            },
        )
    }
}
