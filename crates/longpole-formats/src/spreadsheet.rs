//! Keeps users' text from running as a formula when a CSV file is opened in a spreadsheet.

use std::borrow::Cow;

/// Text that already begins with apostrophes gets one more, so that [`original`] is exact.
fn needs_guard(text: &[u8]) -> bool {
    let text = &text[text.iter().take_while(|&&byte| byte == b'\'').count()..];
    matches!(text.first(), Some(b'\t' | b'\r'))
        || matches!(text.trim_ascii_start().first(), Some(b'=' | b'+' | b'-' | b'@'))
}

/// Puts an apostrophe before text that looks like a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    if needs_guard(text.as_bytes()) { format!("'{text}").into() } else { text.into() }
}

/// A user's text as a cell. Many readers stop at a NUL, so that is spelled out.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", inert(text).replace('"', "\"\"").replace('\0', "\\x00"))
}

/// Undoes [`inert`].
#[inline]
pub fn original(cell: &[u8]) -> &[u8] {
    cell.strip_prefix(b"'").filter(|rest| needs_guard(rest)).unwrap_or(cell)
}
