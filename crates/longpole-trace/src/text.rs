//! Turns symbols and users' bytes into text.

use std::fmt::Write;

/// Invalid UTF-8 becomes `\xNN`, so that different names stay different.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Arguments as a shell would take them.
pub fn command_line<'a>(arguments: impl IntoIterator<Item = &'a [u8]>) -> String {
    let quote = |argument| {
        let text = from_bytes(argument);
        let is_plain = !text.is_empty()
            && text.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c));
        if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
    };
    arguments.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// A C++ or Rust symbol as its source spells it. Any other symbol is returned as it is.
pub fn demangle(symbol: &[u8]) -> String {
    let text = from_bytes(symbol);
    demangle_rust(&text).or_else(|| demangle_cpp(&text)).unwrap_or(text)
}

/// Anything but one mangled type is returned as it is.
pub fn demangle_type(mangled: &str) -> String {
    let is_one_type = |types: &&str| {
        let mut depth = 0;
        types.bytes().all(|byte| {
            depth += i32::from(b"(<".contains(&byte)) - i32::from(b")>".contains(&byte));
            byte != b',' || depth > 0
        })
    };
    let function = demangle(format!("_Z1f{mangled}").as_bytes());
    let parameters = function.strip_prefix("f(").and_then(|rest| rest.strip_suffix(')'));
    parameters.filter(|types| !types.is_empty()).filter(is_one_type).unwrap_or(mangled).into()
}

/// A function's name with no return type, scope, template arguments or parameters.
pub fn bare_name(name: &str) -> &str {
    let mut rest = name.trim_end();
    while let Some(start) = last_group(rest) {
        rest = rest[..start].trim_end();
    }
    rest.rsplit([' ', ':']).next().filter(|bare| !bare.is_empty()).unwrap_or(name)
}

/// Where the brackets open that close at the end of `text`.
pub fn last_group(text: &str) -> Option<usize> {
    let last = *text.as_bytes().last()?;
    let &[open, close] = [b"()", b"<>", b"[]"].into_iter().find(|pair| pair[1] == last)?;
    let mut depth = 0;
    text.bytes().rposition(|byte| {
        depth += i64::from(byte == close) - i64::from(byte == open);
        depth == 0
    })
}

fn demangle_rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    let without_hash = format!("{name:#}");
    // The older scheme is valid C++ too, and only its hash tells it apart.
    (symbol.starts_with("_R") || without_hash != name.to_string()).then_some(without_hash)
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    // Kernel templates nest deeper than the library's default allows.
    const DEPTH: u32 = 256;
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsing = cpp_demangle::ParseOptions::default().recursion_limit(DEPTH);
    let parsed = cpp_demangle::Symbol::new_with_options(symbol, &parsing).ok()?;
    parsed.demangle_with_options(&cpp_demangle::DemangleOptions::new().recursion_limit(DEPTH)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_cxxfilt_prints_them() {
        assert_eq!(demangle(b"_ZN2ns4workEid"), "ns::work(int, double)");
        assert_eq!(demangle(b"_Z4stepi.constprop.0"), "step(int) [clone .constprop.0]");
        assert_eq!(demangle(b"_ZN4demo4leaf17h0123456789abcdefE"), "demo::leaf");
        assert_eq!(demangle(b"_RNvCs1234_7mycrate3foo"), "mycrate::foo");
    }

    #[test]
    fn a_command_line_can_be_pasted_into_a_shell() {
        assert_eq!(
            command_line([&b"./a"[..], b"-n=1", b"it's", b"", b"$x y"]),
            r"./a -n=1 'it'\''s' '' '$x y'"
        );
    }

    #[test]
    fn bare_names() {
        assert_eq!(bare_name("void at::add<f<int>, 2>(float*, g(int)) [clone .kd]"), "add");
        assert_eq!(bare_name("(anonymous namespace)::fill(int)"), "fill");
        assert_eq!(["Cijk_Ailk", "(x)", "a>"].map(bare_name), ["Cijk_Ailk", "(x)", "a>"]);
    }

    #[test]
    fn other_names_are_left_alone() {
        for name in ["main", "i", "f", "RNvC3foo3bar", "__solver_MOD_step", "_Znot_cpp!"] {
            assert_eq!(demangle(name.as_bytes()), name);
        }
        assert_eq!(from_bytes(b"caf\xc3\xa9 \xff"), "café \\xff");
    }
}
