//! Rewrites what rocprofv3's parser takes and ours would not, such as `--stats no` and `-Sno`.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use clap::{Arg, Command};

use crate::flags::{is_switch, misuse};

pub fn boolean(word: &OsStr) -> Option<bool> {
    match word.to_str()?.to_ascii_lowercase().as_str() {
        "y" | "yes" | "t" | "true" | "on" | "1" => Some(true),
        "n" | "no" | "f" | "false" | "off" | "0" => Some(false),
        _ => None,
    }
}

pub fn flag_named<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| {
        flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|it| it.contains(&name))
    })
}

pub fn most_values(flag: &Arg) -> usize {
    let usual = usize::from(flag.get_action().takes_values());
    flag.get_num_args().map_or(usual, |range| range.max_values())
}

fn is_flag(word: &OsStr) -> bool {
    word.len() > 1 && word.as_encoded_bytes().starts_with(b"-")
}

/// The program and its arguments stay as they are. Unlike rocprofv3, `longpole trace` needs no `--`
/// before them, and takes `-Sf` for two flags.
pub fn normalise(
    command: &Command,
    words: &[OsString],
    as_rocprofv3: bool,
) -> Result<Vec<OsString>> {
    normalise_with(command, words, as_rocprofv3, |flag| flag)
}

/// `respell` gets each flag before it is looked up.
pub fn normalise_with(
    command: &Command,
    words: &[OsString],
    as_rocprofv3: bool,
    respell: fn(OsString) -> OsString,
) -> Result<Vec<OsString>> {
    let short = |letter| command.get_arguments().find(|flag| flag.get_short() == Some(letter));
    let has_separator = words.iter().any(|word| word == "--");
    let (mut words, mut result) = (words.iter().cloned().peekable(), Vec::new());
    while let Some(mut word) = words.next_if(|word| is_flag(word) && word != "--").map(respell) {
        let text = word.to_string_lossy().into_owned();
        let flag = match text.strip_prefix("--") {
            Some(name) => flag_named(command, name),
            None => {
                let mut letters = text.chars().skip(1);
                let (first, rest) = (letters.next().and_then(short), letters.collect::<String>());
                let is_cluster = !as_rocprofv3 && rest.chars().next().and_then(short).is_some();
                if first.is_some_and(is_switch) && boolean(rest.as_ref()).is_some() && !is_cluster {
                    word = format!("{}={rest}", &text[..2]).into();
                    None
                } else {
                    // Values may follow only if the last letter is a flag itself.
                    let is_bare = |flag: &Arg| is_switch(flag) || most_values(flag) == 0;
                    let mut flags = text[1..].chars().map(short).rev();
                    flags.next().flatten().filter(|_| flags.all(|flag| flag.is_some_and(is_bare)))
                }
            }
        };
        let mut values = Vec::new();
        match flag {
            Some(flag) if is_switch(flag) => {
                let may_follow = has_separator || as_rocprofv3;
                if let Some(value) = words.next_if(|next| may_follow && boolean(next).is_some()) {
                    word.push("=");
                    word.push(value);
                }
            }
            Some(flag) => {
                let following = std::iter::from_fn(|| words.next_if(|next| !is_flag(next)));
                values.extend(following.take(most_values(flag)));
                let is_program = |word: &&OsString| word.as_encoded_bytes().contains(&b'/');
                let takes_names = matches!(flag.get_long(), Some("output-format" | "pmc"));
                if let Some(word) =
                    values.iter().find(is_program).filter(|_| takes_names && !has_separator)
                {
                    let word = word.display();
                    return Err(misuse(&format!(
                        "'{word}' was taken for a value of {text}. Put -- before the program"
                    )));
                }
                if flag.get_value_delimiter() == Some(',') {
                    values.iter_mut().for_each(without_last_comma);
                }
            }
            None if text.starts_with("--") && !text.contains('=') => {
                // Not ours: the parser says so better.
                return Ok(result.into_iter().chain([word]).chain(words).collect());
            }
            None => {}
        }
        result.push(word);
        result.append(&mut values);
    }
    if let Some(stray) = words.peek().filter(|&word| as_rocprofv3 && has_separator && word != "--")
    {
        return Err(misuse(&format!(
            "'{}' is no flag, no boolean and no flag's value. The program goes after --",
            stray.display()
        )));
    }
    Ok(result.into_iter().chain(words).collect())
}

/// As in `-f csv, json`.
fn without_last_comma(word: &mut OsString) {
    if let Some(text) = word.to_str().and_then(|text| text.strip_suffix(',')) {
        *word = text.into();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn normalised(line: &str, as_rocprofv3: bool) -> String {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let words = normalise(&super::super::command(), &words, as_rocprofv3);
        words.map_or("refused".into(), |words| words.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn booleans_join_their_switches() {
        for (line, own, link) in [
            ("--stats No -S 1 -- a --stats no", "--stats=No -S=1 -- a --stats no", ""),
            ("-o on --pmc A B -rS off -- a", "-o on --pmc A B -rS=off -- a", ""),
            ("-f csv, json -Dno -- a", "-f csv json -D=no -- a", ""),
            ("-Sf -- a", "-Sf -- a", "-S=f -- a"),
            ("--stats true", "--stats true", "--stats=true"),
            ("--stats a --stats no -- b", "--stats a --stats no -- b", "refused"),
        ] {
            assert_eq!(normalised(line, false), own);
            assert_eq!(normalised(line, true), if link.is_empty() { own } else { link });
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_program_is_left_alone(before in "((-{0,2}[Sfoé=]{0,3}|--stats|--pmc|no) ){0,5}", after in "((-S|--stats|no|a,|--) ){0,4}") {
            let program = format!("-- {after}x");
            let line = normalised(&format!("{before}{program}"), false);
            prop_assert!(line.ends_with(&program));
        }
    }
}
