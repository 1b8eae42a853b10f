//! Joins begin and end events. They may come in any order, so they are held until the file ends.

use foldhash::HashMap;
use longpole_trace::Span;

use super::event::{Event, Key, put_field, take_field};

/// How far below the innermost open span an end looks for the one that it names.
const SEARCHED: usize = 64;

/// A thread, or the category and id of asynchronous events.
#[derive(PartialEq, Eq, Hash)]
enum Track {
    Thread(Key, Key),
    Async(Option<Key>, Vec<u8>, Vec<u8>),
}

struct Half {
    track: u32,
    begins: bool,
    is_async: bool,
    time_ns: i64,
    place: (Key, Key),
    /// Of its name, category and arguments in `Pairs::fields`.
    offset: usize,
}

#[derive(Default)]
pub struct Pairs {
    tracks: HashMap<Track, u32>,
    halves: Vec<Half>,
    fields: Vec<u8>,
}

impl Pairs {
    pub fn add(&mut self, event: &Event, time_ns: i64) {
        let is_async = !matches!(event.phase, Some(b'B' | b'E'));
        let track = if is_async {
            let pid = Some(event.pid).filter(|_| !event.id_is_global);
            Track::Async(pid, event.category.clone(), event.id.clone())
        } else {
            Track::Thread(event.pid, event.tid)
        };
        let next = self.tracks.len() as u32;
        self.halves.push(Half {
            track: *self.tracks.entry(track).or_insert(next),
            begins: matches!(event.phase, Some(b'B' | b'b' | b'S')),
            is_async,
            time_ns,
            place: (event.pid, event.tid),
            offset: self.fields.len(),
        });
        for field in [&event.name, &event.category, &event.args.0] {
            put_field(&mut self.fields, field);
        }
    }

    fn fields(&self, half: &Half) -> [&[u8]; 3] {
        let mut rest = &self.fields[half.offset..];
        [(); 3].map(|()| take_field(&mut rest).unwrap_or_default())
    }

    /// Gives `span` each pair, with its times and flags. What never ended lasts until `last_ns`.
    /// Returns how many ends had no beginning.
    pub fn finish(mut self, last_ns: i64, mut span: impl FnMut(&Event, (i64, i64), u16)) -> u64 {
        self.halves.sort_unstable_by_key(|half| (half.track, half.time_ns, half.offset));
        let (mut event, mut strays) = (Event::default(), 0);
        let mut join = |begin: &Half, end: Option<&Half>| {
            let [name, category, args] = self.fields(begin);
            name.clone_into(&mut event.name);
            category.clone_into(&mut event.category);
            args.clone_into(&mut event.args.0);
            event.args.0.extend_from_slice(end.map_or(&[], |end| self.fields(end)[2]));
            (event.pid, event.tid) = begin.place;
            let flags = if begin.is_async { Span::UNNESTED } else { 0 };
            match end {
                Some(end) => span(&event, (begin.time_ns, end.time_ns), flags),
                None => span(&event, (begin.time_ns, last_ns), flags | Span::UNFINISHED),
            }
        };
        let (mut open, mut early) = (Vec::new(), Vec::new());
        for track in self.halves.chunk_by(|a, b| a.track == b.track) {
            for moment in track.chunk_by(|a, b| a.time_ns == b.time_ns) {
                for half in moment {
                    if half.begins {
                        open.push(half);
                    } else if let Some(begin) = self.close(&mut open, half) {
                        join(begin, Some(half));
                    } else {
                        early.push(half);
                    }
                }
                // The end of a span that took no time may precede its beginning in the file.
                for end in early.drain(..) {
                    match self.close(&mut open, end) {
                        Some(begin) => join(begin, Some(end)),
                        None => strays += 1,
                    }
                }
            }
            open.drain(..).for_each(|begin| join(begin, None));
        }
        strays
    }

    fn close<'a>(&self, open: &mut Vec<&'a Half>, end: &Half) -> Option<&'a Half> {
        let (name, innermost) = (self.fields(end)[0], open.len().checked_sub(1)?);
        let is_named = |&at: &usize| name.is_empty() || self.fields(open[at])[0] == name;
        let named = (0..=innermost).rev().take(SEARCHED).find(is_named);
        // On a thread the names need not agree.
        named.or((!end.is_async).then_some(innermost)).map(|at| open.remove(at))
    }
}
