//! `--kernel-verbose`. Kernels whose names become equal are one kernel from then on.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::text;

use crate::workload::Dispatches;

const UNCHANGED: u32 = 5;

pub fn shorten(dispatches: &mut Dispatches, level: u32) {
    if level >= UNCHANGED {
        return;
    }
    let mut names = HashMap::<Arc<str>, Arc<str>>::default();
    for launch in &mut dispatches.launches {
        let short = names.entry(launch.kernel.clone()).or_insert_with(|| {
            let name = text::demangle(launch.kernel.as_bytes());
            level
                .checked_sub(1)
                .map_or(name.clone(), |depth| without_deeper_arguments(&name, depth))
                .into()
        });
        launch.kernel = short.clone();
    }
}

fn without_deeper_arguments(name: &str, kept_depth: u32) -> String {
    let (mut short, mut depth) = (String::new(), 0u32);
    for (at, c) in name.char_indices() {
        let before = &name[..at];
        let is_bracket =
            || !before.trim_end_matches(['<', '>']).ends_with("operator") && !before.ends_with('-');
        depth += u32::from(c == '<' && is_bracket());
        if depth <= kept_depth {
            short.push(c);
        }
        depth = depth.saturating_sub(u32::from(c == '>' && is_bracket()));
    }
    if short.is_empty() { name.into() } else { short }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_keeps_one_more_pair_of_brackets() {
        let name = "void a::fill<b<c<int>, 2>, operator<>(d<e>*)";
        let levels =
            [0, 1, 2].map(|depth| without_deeper_arguments(&name.replace("operator<", "f"), depth));
        assert_eq!(
            levels,
            ["void a::fill(d*)", "void a::fill<b, f>(d<e>*)", "void a::fill<b<c, 2>, f>(d<e>*)"]
        );
        assert_eq!(without_deeper_arguments("operator<<(a<b>) -> c", 0), "operator<<(a) -> c");
    }
}
