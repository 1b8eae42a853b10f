//! Prepares items on other cores while earlier ones are being used.

use crate::{Batch, Error, Spans};

/// One thread uses the spans, and more than these would only take memory to wait for it.
const MOST_LOADERS: usize = 8;
/// So few are done before threads would have started.
const FEW: usize = 4;

/// Lets `make` fill a buffer for each item, and hands them to `take` in order, `wave` at a time.
/// Two waves of buffers do for all.
pub fn in_waves<I: Sync, B: Default + Send, E>(
    items: &[I],
    wave: usize,
    make: impl Fn(&I, &mut B) + Sync,
    mut take: impl FnMut(&mut [B]) -> Result<(), E>,
) -> Result<(), E> {
    let (mut ready, mut coming, make) = (Vec::new(), Vec::new(), &make);
    for wave in items.chunks(wave.max(1)).chain([&[][..]]) {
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

impl Batch {
    /// Calls `visit` in order, with each batch's place in `batches` and what `load` made of it.
    /// The cores are shared with `rivals` calls like this one.
    pub fn load_ahead<E: From<Error>>(
        batches: &[&Batch],
        rivals: usize,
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
        let wave = (rayon::current_num_threads() / (rivals + 1)).min(MOST_LOADERS);
        let make = |batch: &&Batch, (spans, failure): &mut (Spans, Option<Error>)| {
            *failure = load(batch, spans).err()
        };
        let mut places = 0..;
        in_waves(batches, wave, make, |ready| {
            ready.iter_mut().zip(&mut places).try_for_each(|((spans, failure), place)| {
                failure.take().map_or_else(|| visit(place, spans), |error| Err(error.into()))
            })
        })
    }
}
