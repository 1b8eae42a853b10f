//! Pairs the begins and ends of one track as Perfetto does: by time, then by their order in the file.

use longpole_trace::{NameId, Span};

use super::slices::{Extras, Slice};

#[derive(Clone, Copy)]
enum Role {
    Begin(NameId),
    /// Of a slice whose annotations gave its times, so that it has been added already.
    Settled,
    End(Option<NameId>),
}

#[derive(Clone, Copy)]
struct Edge {
    time_ns: i64,
    role: Role,
    /// One more than the index of its extras, or zero.
    extras: usize,
}

#[derive(Default)]
pub struct Timeline {
    edges: Vec<Edge>,
    extras: Vec<Extras>,
}

#[derive(Default)]
pub struct Unpaired {
    pub ends: u64,
    pub settled: u64,
}

impl Timeline {
    #[inline]
    fn push(&mut self, time_ns: i64, role: Role, extras: Extras) {
        let has_extras = !extras.is_empty();
        if has_extras {
            self.extras.push(extras);
        }
        let extras = if has_extras { self.extras.len() } else { 0 };
        self.edges.push(Edge { time_ns, role, extras });
    }

    pub fn begin(&mut self, time_ns: i64, name: NameId, extras: Extras) {
        self.push(time_ns, Role::Begin(name), extras);
    }

    pub fn begin_settled(&mut self, time_ns: i64) {
        self.push(time_ns, Role::Settled, Extras::default());
    }

    pub fn end(&mut self, time_ns: i64, name: Option<NameId>, extras: Extras) {
        // rocprofv3 writes each end right after its begin, even where slices overlap.
        if self.edges.pop_if(|edge| matches!(edge.role, Role::Settled)).is_none() {
            self.push(time_ns, Role::End(name), extras);
        }
    }

    /// Gives the slices in the order of their begins. Those with no end last until `last_ns`.
    pub fn finish(
        mut self,
        track: usize,
        last_ns: i64,
        unpaired: &mut Unpaired,
        mut add: impl FnMut(Slice),
    ) {
        self.edges.sort_by_key(|edge| edge.time_ns);
        let ends = self.pair(unpaired);
        let mut take = |edge: &Edge| {
            let index = edge.extras.checked_sub(1);
            index.map(|index| std::mem::take(&mut self.extras[index])).unwrap_or_default()
        };
        for (begin, end) in self.edges.iter().zip(ends) {
            let end = (end != 0).then(|| &self.edges[end]);
            match begin.role {
                Role::Begin(name) => {
                    let mut extras = take(begin);
                    extras.annotations.extend(end.map(&mut take).unwrap_or_default().annotations);
                    let (end_ns, flags) =
                        end.map_or((last_ns, Span::UNFINISHED), |end| (end.time_ns, 0));
                    add(Slice { track, name, times: (begin.time_ns, end_ns), flags, extras });
                }
                Role::Settled => unpaired.settled += u64::from(end.is_none()),
                Role::End(_) => {}
            }
        }
    }

    /// For each edge the index of its end, or zero.
    fn pair(&self, unpaired: &mut Unpaired) -> Vec<usize> {
        /// How many open slices an end that has a name is compared with.
        const SEARCHED: usize = 255;
        let (mut ends, mut open) = (vec![0; self.edges.len()], Vec::<usize>::new());
        for (index, edge) in self.edges.iter().enumerate() {
            let Role::End(name) = edge.role else {
                open.push(index);
                continue;
            };
            let named = name.and_then(|name| {
                let has_name = |&at: &usize| matches!(self.edges[open[at]].role, Role::Begin(own) if own == name);
                (0..open.len()).rev().take(SEARCHED).find(has_name)
            });
            match named.or(open.len().checked_sub(1)) {
                Some(at) => ends[open.remove(at)] = index,
                None => unpaired.ends += 1,
            }
        }
        ends
    }
}
