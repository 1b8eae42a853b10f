//! Pulls values out of a JSON file of any size, holding one token at a time.
//!
//! It is ours because the tools write JSON that `serde_json` refuses (invalid UTF-8, raw control
//! characters, stray backslashes, `nan`, trailing commas), and because a file that was cut off
//! must still give its whole records.

use std::io::{self, Read};

use longpole_trace::{Health, text};
use serde_json::Value;

use crate::Error;
use crate::input::Input;
use crate::limits::LONGEST_ITEM_BYTES;

const BUFFER_BYTES: usize = 1 << 18;
const DEEPEST: usize = 128;
/// In a part of a file that is held as a tree.
const MOST_VALUES: usize = 100_000;
/// Most strings are shorter than this, and too short to pay for a call to `memchr` or `memcpy`.
const SHORT: usize = 32;

#[derive(Debug)]
pub enum Fault {
    Truncated,
    Syntax {
        offset: u64,
        expected: &'static str,
    },
    /// What the file has at that place, beyond a limit.
    Excess {
        offset: u64,
        what: String,
    },
    Io(io::Error),
}

/// Truncation is a warning, and any other fault an error.
pub fn settle(outcome: Result<(), Fault>, input: &Input, health: &mut Health) -> Result<(), Error> {
    match outcome {
        Ok(()) => {}
        Err(Fault::Truncated) => input.warn_of_truncation(health),
        Err(Fault::Io(cause)) => return Err(Error::reading(&input.path)(cause)),
        Err(Fault::Syntax { offset, expected }) => {
            let cause = format!("it is not valid JSON: byte {offset} should be {expected}");
            return Err(Error::damaged(&input.path, cause));
        }
        Err(Fault::Excess { offset, what }) => {
            let remedy =
                "That is beyond longpole's limits. Check that it is the profiler's own file";
            return Err(Error::input(
                &input.path,
                format!("at byte {offset} it has {what}"),
                remedy,
            ));
        }
    }
    Ok(())
}

pub struct JsonReader<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// `buffer[at..end]` is unread.
    at: usize,
    end: usize,
    dropped_bytes: u64,
    unescaped: Vec<u8>,
    depth: usize,
}

impl<'a> JsonReader<'a> {
    pub fn new(source: Box<dyn Read + 'a>) -> Self {
        let buffer = vec![0; BUFFER_BYTES];
        Self { source, buffer, at: 0, end: 0, dropped_bytes: 0, unescaped: Vec::new(), depth: 0 }
    }

    /// Adds to the unread bytes, which it may move.
    #[cold]
    fn refill(&mut self) -> Result<(), Fault> {
        self.buffer.copy_within(self.at..self.end, 0);
        self.dropped_bytes += self.at as u64;
        (self.at, self.end) = (0, self.end - self.at);
        if self.end == self.buffer.len() {
            if self.end >= LONGEST_ITEM_BYTES {
                return Err(self.excess(format!("a value of over {} MB", LONGEST_ITEM_BYTES >> 20)));
            }
            self.buffer.resize(self.end * 2, 0);
        }
        match self.source.read(&mut self.buffer[self.end..]).map_err(Fault::Io)? {
            0 => return Err(Fault::Truncated),
            count => self.end += count,
        }
        Ok(())
    }

    #[cold]
    pub fn expected(&self, expected: &'static str) -> Fault {
        Fault::Syntax { offset: self.dropped_bytes + self.at as u64, expected }
    }

    #[cold]
    fn excess(&self, what: String) -> Fault {
        Fault::Excess { offset: self.dropped_bytes + self.at as u64, what }
    }

    /// The first byte of the next token. At the end of the file it fails as [`Fault::Truncated`].
    #[inline]
    pub fn peek(&mut self) -> Result<u8, Fault> {
        loop {
            match self.buffer[..self.end].get(self.at) {
                Some(&byte) if byte > b' ' => return Ok(byte),
                Some(_) => self.at += 1,
                None => self.refill()?,
            }
        }
    }

    #[inline]
    fn take_if(&mut self, byte: u8) -> Result<bool, Fault> {
        let is_next = self.peek()? == byte;
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    /// Calls `item` at each item between the brackets. Any other value is skipped.
    #[inline]
    fn items(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !self.take_if(open)? {
            return self.skip();
        }
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(self.excess(format!("more than {DEEPEST} levels of nesting")));
        }
        while !self.take_if(close)? {
            item(self)?;
            if !self.take_if(b',')? && self.peek()? != close {
                return Err(self.expected("a comma or a closing bracket"));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// `element` must read or skip one value. A value that is no array counts as an empty one.
    #[inline]
    pub fn array(
        &mut self,
        element: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.items(*b"[]", element)
    }

    /// `member` gets each key, and must read or skip its value. A value that is no object counts as
    /// an empty one.
    #[inline]
    pub fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.items(*b"{}", |json| {
            let (mut short, long) = ([0; SHORT], &mut Vec::new());
            let key = match json.short_key(&mut short) {
                Some(length) => &short[..length],
                None => json.any_key(long)?,
            };
            member(json, key)
        })
    }

    /// Takes the key and its colon if they are as nearly all are, with a copy of a fixed size.
    #[inline(always)]
    fn short_key(&mut self, key: &mut [u8; SHORT]) -> Option<usize> {
        let (length, window) = self.short_string()?;
        if window.get(length + 1) != Some(&b':') {
            return None;
        }
        *key = *window;
        self.at += length + 3;
        Some(length)
    }

    #[inline(never)]
    fn any_key<'key>(&mut self, key: &'key mut Vec<u8>) -> Result<&'key [u8], Fault> {
        if self.peek()? != b'"' {
            return Err(self.expected("a key in quotes"));
        }
        key.extend_from_slice(self.string()?);
        if !self.take_if(b':')? {
            return Err(self.expected("a colon"));
        }
        Ok(key)
    }

    /// If a short string with no escapes is next: its length, and the bytes after its first quote.
    #[inline(always)]
    fn short_string(&self) -> Option<(usize, &[u8; SHORT])> {
        let [b'"', rest @ ..] = self.buffer.get(self.at..self.end)? else { return None };
        let window = rest.first_chunk()?;
        let length = find_quote_or_backslash(window)?;
        (window[length] == b'"').then_some((length, window))
    }

    /// A string's contents, or another scalar as it is spelled. An array or object is skipped, and
    /// gives nothing.
    #[inline]
    pub fn scalar(&mut self) -> Result<&[u8], Fault> {
        match self.peek()? {
            b'"' => self.string(),
            b'[' | b'{' => self.skip().map(|()| &[][..]),
            _ => self.literal(),
        }
    }

    /// `None` unless it is a whole number that fits, bare or in quotes.
    #[inline]
    pub fn u64(&mut self) -> Result<Option<u64>, Fault> {
        match self.plain_number() {
            Some(number) => Ok(Some(number)),
            None => self.scalar().map(|text| parse_u64(text).or_else(|| parse_whole_float(text))),
        }
    }

    /// Takes bare digits that cannot overflow and that end a member, in one pass over them.
    #[inline(always)]
    fn plain_number(&mut self) -> Option<u64> {
        let window: &[u8; 20] = self.buffer.get(self.at..self.end)?.first_chunk()?;
        let mut number = 0u64;
        for (length, &byte) in window.iter().enumerate() {
            match byte {
                b'0'..=b'9' => number = number.wrapping_mul(10).wrapping_add((byte - b'0').into()),
                b',' | b'}' if length > 0 => {
                    self.at += length;
                    return Some(number);
                }
                _ => break,
            }
        }
        None
    }

    pub fn text(&mut self) -> Result<String, Fault> {
        self.scalar().map(text::from_bytes)
    }

    #[inline]
    pub fn skip(&mut self) -> Result<(), Fault> {
        if self.plain_number().is_some() { Ok(()) } else { self.skip_any() }
    }

    fn skip_any(&mut self) -> Result<(), Fault> {
        match self.peek()? {
            b'[' => self.array(Self::skip),
            b'{' => self.object(|json, _| json.skip()),
            b'"' => self.string().map(drop),
            _ => self.literal().map(drop),
        }
    }

    /// The whole value. It is slow and large, so keep it for the small parts of a file.
    pub fn value(&mut self) -> Result<Value, Fault> {
        self.counted_value(&mut 0)
    }

    fn counted_value(&mut self, count: &mut usize) -> Result<Value, Fault> {
        *count += 1;
        if *count > MOST_VALUES {
            return Err(self.excess(format!("a description of more than {MOST_VALUES} values")));
        }
        match self.peek()? {
            b'[' => {
                let mut list = Vec::new();
                self.array(|json| json.counted_value(count).map(|value| list.push(value)))?;
                Ok(list.into())
            }
            b'{' => {
                let mut map = serde_json::Map::new();
                self.object(|json, key| {
                    json.counted_value(count)
                        .map(|value| drop(map.insert(text::from_bytes(key), value)))
                })?;
                Ok(map.into())
            }
            b'"' => self.text().map(Value::String),
            _ => self.literal().map(|word| {
                serde_json::from_slice(word).unwrap_or_else(|_| text::from_bytes(word).into())
            }),
        }
    }

    #[inline]
    fn literal(&mut self) -> Result<&[u8], Fault> {
        let ends_it =
            |byte: &u8| !(byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+'));
        loop {
            match self.buffer[self.at..self.end].iter().position(ends_it) {
                Some(0) => return Err(self.expected("a value")),
                Some(length) => {
                    self.at += length;
                    return Ok(&self.buffer[self.at - length..self.at]);
                }
                None => self.refill()?,
            }
        }
    }

    /// The next byte must be the opening quote.
    #[inline(always)]
    fn string(&mut self) -> Result<&[u8], Fault> {
        let Some((length, _)) = self.short_string() else { return self.any_string() };
        self.at += length + 2;
        Ok(&self.buffer[self.at - length - 1..self.at - 1])
    }

    #[inline(never)]
    fn any_string(&mut self) -> Result<&[u8], Fault> {
        let (mut length, mut has_escapes) = (1, false);
        loop {
            let rest = self.buffer.get(self.at + length..self.end).unwrap_or_default();
            match memchr::memchr2(b'"', b'\\', rest) {
                Some(found) if rest[found] == b'"' => break length += found,
                Some(found) => (length, has_escapes) = (length + found + 2, true),
                None => {
                    length += rest.len();
                    self.refill()?;
                }
            }
        }
        let contents = &self.buffer[self.at + 1..self.at + length];
        self.at += length + 1;
        if !has_escapes {
            return Ok(contents);
        }
        unescape(contents, &mut self.unescaped);
        Ok(&self.unescaped)
    }
}

/// Eight bytes at a time.
#[inline(always)]
fn find_quote_or_backslash(bytes: &[u8; SHORT]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let equal = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    let (words, _) = bytes.as_chunks();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let found = equal(word, b'"') | equal(word, b'\\');
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    None
}

fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    let unit = |text: &[u8]| {
        let digits = text.strip_prefix(b"\\u")?.get(..4)?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    out.clear();
    while let [first, rest @ ..] = text {
        if let Some(high) = unit(text) {
            let decoded =
                char::decode_utf16([Some(high), unit(&text[6..])].into_iter().flatten()).next();
            let character = decoded.and_then(Result::ok).unwrap_or(char::REPLACEMENT_CHARACTER);
            out.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
            text = &text[6 * character.len_utf16()..];
            continue;
        }
        let escaped = rest.first().filter(|_| *first == b'\\').and_then(|letter| {
            b"\"\\/bfnrt"
                .iter()
                .position(|known| known == letter)
                .map(|at| b"\"\\/\x08\x0c\n\r\t"[at])
        });
        out.push(escaped.unwrap_or(*first));
        text = &rest[usize::from(escaped.is_some())..];
    }
}

#[inline]
pub fn parse_u64(digits: &[u8]) -> Option<u64> {
    let digit = |byte: &u8| Some(u64::from(byte.wrapping_sub(b'0'))).filter(|&digit| digit < 10);
    match digits.len() {
        1..=19 => digits.iter().try_fold(0, |number, byte| Some(number * 10 + digit(byte)?)),
        _ => str::from_utf8(digits).ok()?.parse().ok(),
    }
}

/// Such as `12.0`, from a tool that holds every number as a double. Large ones were rounded there.
#[cold]
pub fn parse_whole_float(text: &[u8]) -> Option<u64> {
    const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    ((0.0..EXACT_BELOW).contains(&number) && number.fract() == 0.0).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Gives three bytes at a time, so that every token straddles a refill.
    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..3])
        }
    }

    fn parse(bytes: &[u8]) -> Result<Value, Fault> {
        JsonReader::new(Box::new(Trickle(bytes))).value()
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = || "(?s).{0,40}";
        let leaf = prop_oneof![
            any::<u64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            text().prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 20, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn numbers_and_keys_of_every_length() {
        for length in 1..40 {
            let (digits, key) = ("9".repeat(length), "k".repeat(length));
            let text = format!(r#"{{"{key}":{digits},"{key}" :{digits}.5,"{key}":{digits}}}"#);
            let (padded, mut members) = (format!("{text:200}"), Vec::new());
            let outcome = JsonReader::new(Box::new(padded.as_bytes()))
                .object(|json, key| json.u64().map(|number| members.push((key.len(), number))));
            let whole = (length, digits.parse().ok());
            assert!(outcome.is_ok());
            assert_eq!(members, [whole, (length, None), whole]);
        }
    }

    #[test]
    fn a_float_counts_as_whole_only_where_it_is_exact() {
        let read = |text: &str| JsonReader::new(Box::new(text.as_bytes())).u64().unwrap();
        let numbers = ["12.0,", "1e3,", "1.5,", "-1.0,", "1.7e18,", "nan,"].map(read);
        assert_eq!(numbers, [Some(12), Some(1000), None, None, None, None]);
    }

    #[test]
    fn what_the_tools_write() {
        let parsed = parse(b"[\"a\xff\n\\q\", \"\\ud83d\\ude00\\ud83d!\", nan, ]").unwrap();
        assert_eq!(parsed, serde_json::json!(["a\\xff\n\\q", "\u{1f600}\u{fffd}!", "nan"]));
        assert!(matches!(parse(&[b'['; 1000]), Err(Fault::Excess { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_serde_json_and_notices_every_cut(value in values(), cut in any::<prop::sample::Index>()) {
            let value = Value::from(vec![value]);
            let bytes = serde_json::to_vec_pretty(&value).unwrap();
            prop_assert_eq!(&parse(&bytes).unwrap(), &value);
            prop_assert_eq!(&JsonReader::new(Box::new(&bytes[..])).value().unwrap(), &value);
            prop_assert!(matches!(parse(&bytes[..cut.index(bytes.len())]), Err(Fault::Truncated)));
        }
    }
}
