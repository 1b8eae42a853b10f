//! Loads batches on other cores while earlier ones are being used.

use crate::{Batch, Error, Spans};

/// One thread uses the spans, and more than these would only take memory to wait for it.
const MOST_LOADERS: usize = 8;
/// So few are done before threads would have started.
const FEW: usize = 4;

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
        let (mut ready, mut coming) = (Vec::<(Spans, Option<Error>)>::new(), Vec::new());
        let (wave, mut places, load) = (rayon::current_num_threads().min(MOST_LOADERS), 0.., &load);
        for wave in batches.chunks(wave).chain([&[][..]]) {
            coming.resize_with(wave.len(), || (Spans::default(), None));
            rayon::in_place_scope(|scope| {
                for (batch, (spans, failure)) in wave.iter().zip(&mut coming) {
                    scope.spawn(move |_| *failure = load(batch, spans).err());
                }
                ready.iter_mut().zip(&mut places).try_for_each(|((spans, failure), place)| {
                    failure.take().map_or_else(|| visit(place, spans), |error| Err(error.into()))
                })
            })?;
            std::mem::swap(&mut ready, &mut coming);
        }
        Ok(())
    }
}
