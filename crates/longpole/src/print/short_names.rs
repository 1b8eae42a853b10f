//! Short names for kernels whose own run to kilobytes. Different names stay different.

use std::collections::{HashMap, HashSet};

use longpole_trace::text;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const ELLIPSIS: &str = "...";
/// How many words may be put at a name's end to tell it from others.
const MOST_WORDS: usize = 4;

fn fitting(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
    characters
        .take_while(|c| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some())
        .collect()
}

fn cut(text: &str, width: usize) -> String {
    match text.width() <= width {
        true => text.into(),
        false => {
            String::from_iter(fitting(text.chars(), width.saturating_sub(ELLIPSIS.len())))
                + ELLIPSIS
        }
    }
}

/// Keeps the start, and the end where paths and commands differ.
pub fn without_middle(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let end = fitting(text.chars().rev(), width.saturating_sub(ELLIPSIS.len()) / 4);
    let end = String::from_iter(end.into_iter().rev());
    cut(text, width - end.width()) + &end
}

/// A C++ name with no `void`, no scopes and no parameters. Any other stays as it is.
fn simplified(name: &str) -> String {
    let is_cpp = name.contains("::") || name.starts_with("void ");
    let parameters = text::last_group(name).filter(|_| is_cpp && name.ends_with(')'));
    let name = &name[..parameters.unwrap_or(name.len())];
    let name = name.strip_prefix("void ").unwrap_or(name).replace("(anonymous namespace)::", "");
    let mut parts: Vec<_> = name.split("::").collect();
    let last = parts.pop().unwrap_or_default();
    let unscoped = parts.into_iter().map(|part| match part.trim_end_matches(is_in_identifier) {
        // What comes before is a template or a function, and tells more than what follows.
        whole if whole.len() == part.len() => format!("{whole}::"),
        rest => rest.into(),
    });
    unscoped.collect::<String>() + last
}

fn is_in_identifier(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// None is wider than `width`, if that is 12 or more. A name that fits stays as it is.
pub fn short_names(names: &[&str], width: usize) -> Vec<String> {
    let is_long = |index: usize| names[index].width() > width;
    let simple: Vec<_> = (0..names.len())
        .map(|index| if is_long(index) { simplified(names[index]) } else { names[index].into() })
        .collect();
    let mut short: Vec<_> = simple.iter().map(|name| cut(name, width)).collect();
    for group in clashes(names, &short) {
        let long: Vec<_> = group.into_iter().filter(|&index| is_long(index)).collect();
        let words = long.iter().map(|&index| (index, words(names[index]))).collect();
        for (index, telling) in telling_words(words, MOST_WORDS) {
            let end = cut(&telling.join(" "), width * 3 / 5);
            let start =
                fitting(simple[index].chars(), width.saturating_sub(end.width() + ELLIPSIS.len()));
            short[index] = String::from_iter(start) + ELLIPSIS + &end;
        }
    }
    let clashing: Vec<_> = clashes(names, &short).concat();
    for (number, index) in (1..).zip(clashing.into_iter().filter(|&index| is_long(index))) {
        let end = format!(" #{number}");
        short[index] = without_middle(&short[index], width.saturating_sub(end.len())) + &end;
    }
    // The same name may be there twice.
    let mut chosen = HashMap::new();
    names
        .iter()
        .zip(short)
        .map(|(name, short)| chosen.entry(name).or_insert(short).clone())
        .collect()
}

/// The groups of different names that have the same short one. A repeated name is there once.
fn clashes(names: &[&str], short: &[String]) -> Vec<Vec<usize>> {
    let mut seen = HashSet::new();
    let mut order: Vec<_> = (0..names.len()).filter(|&index| seen.insert(names[index])).collect();
    order.sort_by_key(|&index| (&short[index], names[index]));
    order
        .chunk_by(|a, b| short[*a] == short[*b])
        .filter(|group| group.len() > 1)
        .map(<[_]>::to_vec)
        .collect()
}

/// A long identifier is split at its underscores, where generated names keep their parameters.
fn words(name: &str) -> Vec<&str> {
    const LONG: usize = 24;
    let identifiers = name.split(|c| !is_in_identifier(c));
    let words = identifiers
        .flat_map(|identifier| identifier.split(move |c| c == '_' && identifier.len() > LONG));
    words.filter(|word| !word.is_empty()).collect()
}

/// For each name, its word at each place where it first differs from those like it.
fn telling_words(mut group: Vec<(usize, Vec<&str>)>, most: usize) -> Vec<(usize, Vec<&str>)> {
    let longest = group.iter().map(|(_, words)| words.len()).max().unwrap_or(0);
    let differs = |&at: &usize| group.iter().any(|(_, words)| words.get(at) != group[0].1.get(at));
    let Some(at) = (0..longest).find(differs).filter(|_| most > 0) else {
        return group.into_iter().map(|(index, _)| (index, Vec::new())).collect();
    };
    group.sort_by_key(|(_, words)| words.get(at).copied());
    let alike = group.chunk_by(|a, b| a.1.get(at) == b.1.get(at));
    let told = alike.flat_map(|alike| {
        let word = alike[0].1.get(at).copied();
        telling_words(alike.to_vec(), most - 1)
            .into_iter()
            .map(move |(index, later)| (index, word.into_iter().chain(later).collect()))
    });
    told.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_word_that_differs_is_shown() {
        let kernel = |functor| {
            format!(
                "void at::native::elementwise<{}at::native::{functor}<float> >(int, char*)",
                "std::array<int, 3>, ".repeat(99)
            )
        };
        let (add, multiply) = (kernel("Add"), kernel("Mul"));
        assert_eq!(
            short_names(
                &[&add, &multiply, "void a::b::lone<c::D, 4>(float const*, float*)", "fits(int)"],
                30
            ),
            [
                "elementwise<array<int, 3...Add",
                "elementwise<array<int, 3...Mul",
                "lone<D, 4>",
                "fits(int)"
            ]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn they_fit_and_differ(names in prop::collection::vec("(void )?(a::|漢|_|<|\\(|\\)|b, ){0,25}", 0..30), width in 12usize..30) {
            let names: Vec<_> = names.iter().map(|name| &**name).collect();
            let short = short_names(&names, width);
            prop_assert!(short.iter().all(|name| name.width() <= width));
            prop_assert_eq!(short.iter().collect::<HashSet<_>>().len(), names.iter().collect::<HashSet<_>>().len());
        }
    }
}
