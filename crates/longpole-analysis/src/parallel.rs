//! Passes over millions of nodes or links on all cores, with the results that one core would give.

use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;
use rayon::prelude::*;

/// So many items go to one core at a time.
pub const BLOCK: usize = 1 << 15;

pub fn blocks(all: Range<usize>) -> Vec<Range<usize>> {
    all.clone().step_by(BLOCK).map(|start| start..all.end.min(start + BLOCK)).collect()
}

/// Hands what `make` makes of each block to `take`, in order. Only a few blocks' results are held at once.
pub fn in_order<T: Send + Sync>(
    all: Range<usize>,
    make: impl Fn(Range<usize>, &mut Vec<T>) + Sync,
    mut take: impl FnMut(&[T]),
) {
    let (mut ready, mut coming) = (Vec::<Vec<T>>::new(), Vec::new());
    for wave in blocks(all).chunks(2 * rayon::current_num_threads()).chain([&[][..]]) {
        coming.resize_with(wave.len(), Vec::new);
        rayon::in_place_scope(|scope| {
            for (block, made) in wave.iter().zip(&mut coming) {
                made.clear();
                scope.spawn(|_| make(block.clone(), made));
            }
            ready.iter().for_each(|made| take(made));
        });
        std::mem::swap(&mut ready, &mut coming);
    }
}

/// Adds what `make` makes of each block to `list`, in order.
pub fn extend<T: Copy + Send + Sync>(
    list: &mut Vec<T>,
    all: Range<usize>,
    make: impl Fn(Range<usize>, &mut Vec<T>) + Sync,
) {
    // The first touch of a page costs more than filling it, so even the copy is shared out.
    in_order(all, make, |made| list.par_extend(made.par_iter().with_min_len(BLOCK / 8).copied()));
}

/// Lets `add` enter each item into a table, and `merge` join the entries of several tables.
pub fn tabulate<T: Sync, K: Eq + Hash + Send, V: Default + Send>(
    items: &[T],
    add: impl Fn(&T, &mut HashMap<K, V>) + Sync,
    merge: impl Fn(&mut V, V) + Sync,
) -> HashMap<K, V> {
    let table = |items: &[T]| {
        let mut table = HashMap::default();
        items.iter().for_each(|item| add(item, &mut table));
        table
    };
    let length = items.len().div_ceil(4 * rayon::current_num_threads()).max(BLOCK);
    let joined = items.par_chunks(length).map(table).reduce_with(|mut all, more| {
        more.into_iter().for_each(|(key, value)| merge(all.entry(key).or_default(), value));
        all
    });
    joined.unwrap_or_default()
}

/// Adds up times by key, without overflow.
pub fn sum_by<T: Sync, K: Eq + Hash + Send>(
    items: &[T],
    time: impl Fn(&T) -> Option<(K, i64)> + Sync,
) -> HashMap<K, i64> {
    let add = |total: &mut i64, time_ns| *total = total.saturating_add(time_ns);
    let enter = |item: &T, totals: &mut HashMap<K, i64>| {
        time(item).into_iter().for_each(|(key, ns)| add(totals.entry(key).or_default(), ns))
    };
    tabulate(items, enter, add)
}

/// A stable sort that takes each key, and moves each item, only once.
pub fn sorted_by_key<T: Clone + Send + Sync, K: Ord + Send + Sync>(
    items: &[T],
    key: impl Fn(&T) -> K + Sync,
) -> Vec<T> {
    let mut keys: Vec<_> = items.par_iter().map(&key).zip(0..items.len()).collect();
    keys.par_sort_unstable();
    keys.par_iter().map(|&(_, at)| items[at].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: usize = 100 * BLOCK + 7;

    #[test]
    fn blocks_come_out_whole_and_in_order() {
        let mut odd = vec![1];
        extend(&mut odd, 2..COUNT, |block, odd| odd.extend(block.filter(|it| it % 2 == 1)));
        assert!(odd.into_iter().eq((1..COUNT).step_by(2)));
    }

    #[test]
    fn the_first_n_odd_numbers_add_up_to_n_squared() {
        let numbers = Vec::from_iter(0..2 * COUNT as i64);
        let sums = sum_by(&numbers, |&number| Some((number % 2, number)));
        assert_eq!(sums[&1], (COUNT * COUNT) as i64);
    }
}
