//! The names and argument lists that rocprof v1 puts in its database and in its JSON.

use longpole_trace::{Argument, Builder, Value};

pub const HSA_COPY: &str = "async-copy";

/// Early releases leave the index in the name: `async-copy7`, `hcCommandKernel:7`.
pub fn without_number(name: &[u8]) -> &[u8] {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    match &name[..name.len() - digits] {
        [bare @ .., b':'] if digits > 0 => bare,
        bare if bare == HSA_COPY.as_bytes() => bare,
        _ => name,
    }
}

/// HIP's read `( size(8) kind(1))`. HSA's read `(0x10, {handle=7}) = 0`, and are named by position.
pub fn parse_arguments(listed: &str, builder: &mut Builder) -> (Vec<Argument>, Option<i64>) {
    let returned = listed.rsplit_once(") = ").filter(|_| !listed.starts_with("( "));
    let list = returned.map_or(listed.strip_suffix(')').unwrap_or(listed), |(list, _)| list);
    let list = list.strip_prefix('(').unwrap_or(list);
    let is_named = list.starts_with(' ');
    let items = split_outside_brackets(list, if is_named { ' ' } else { ',' });
    let argument = |(position, item): (usize, &str)| {
        let named =
            item.strip_suffix(')').and_then(|item| item.split_once('(')).filter(|_| is_named);
        let mut digits = itoa::Buffer::new();
        let (name, value) = named.unwrap_or((digits.format(position), item));
        Argument::untyped(builder.text(name.as_bytes()), Value::from_text(value))
    };
    (
        items.enumerate().map(argument).collect(),
        returned.and_then(|(_, result)| result.parse().ok()),
    )
}

fn split_outside_brackets(list: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    let is_separator = move |c| {
        match c {
            '(' | '{' | '[' => depth += 1,
            ')' | '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && c == separator
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty())
}
