//! One element of `traceEvents`, read into buffers that the next one reuses.

use foldhash::HashMap;
use longpole_trace::{Value, text};

use super::text::{nanoseconds, put_string, whole_number};
use crate::json_reader::{Fault, JsonReader};

/// A `pid` or a `tid`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Number(i64),
    /// An index into [`Labels`].
    Label(u32),
}

impl Default for Key {
    fn default() -> Self {
        Self::Number(0)
    }
}

#[derive(Default)]
pub struct Labels {
    indexes: HashMap<Vec<u8>, u32>,
    texts: Vec<String>,
}

impl Labels {
    #[inline]
    fn key(&mut self, bytes: &[u8]) -> Key {
        match whole_number::<i128>(bytes) {
            // A thread's id may be a pointer, whose bits are all that matters.
            Some(number) => Key::Number(number as i64),
            None if matches!(bytes, b"" | b"null") => Key::default(),
            None => Key::Label(self.indexes.get(bytes).copied().unwrap_or_else(|| {
                let index = self.texts.len() as u32;
                self.texts.push(text::from_bytes(bytes));
                self.indexes.insert(bytes.into(), index);
                index
            })),
        }
    }

    pub fn text(&self, key: Key) -> Option<&str> {
        if let Key::Label(index) = key { Some(&self.texts[index as usize]) } else { None }
    }

    /// Also of a label such as `stream 7`. `None` if it is negative.
    pub fn number(&self, key: Key) -> Option<u64> {
        match key {
            Key::Number(number) => number.try_into().ok(),
            Key::Label(_) => self.text(key)?.split_whitespace().last()?.parse().ok(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Event {
    /// `None` if it is missing, or more than a letter.
    pub phase: Option<u8>,
    pub category: Vec<u8>,
    pub name: Vec<u8>,
    pub pid: Key,
    pub tid: Key,
    pub time_ns: Option<i64>,
    pub duration_ns: Option<i64>,
    pub id: Vec<u8>,
    pub id_is_global: bool,
    pub args: Args,
}

impl Event {
    /// False for `{}` and `null`, with which writers save themselves a test for the last comma.
    pub fn read(&mut self, json: &mut JsonReader, labels: &mut Labels) -> Result<bool, Fault> {
        for buffer in [&mut self.category, &mut self.name, &mut self.id, &mut self.args.0] {
            buffer.clear();
        }
        (self.phase, self.time_ns, self.duration_ns, self.pid, self.tid) = Default::default();
        self.id_is_global = false;
        let mut is_event = !matches!(json.peek()?, b'{' | b'n');
        json.object(|json, key| {
            is_event = true;
            match key {
                b"ph" => self.phase = <[u8; 1]>::try_from(json.scalar()?).ok().map(|ph| ph[0]),
                b"cat" => json.scalar()?.clone_into(&mut self.category),
                b"name" => json.scalar()?.clone_into(&mut self.name),
                b"pid" => self.pid = labels.key(json.scalar()?),
                b"tid" => self.tid = labels.key(json.scalar()?),
                b"ts" => self.time_ns = nanoseconds(json.scalar()?),
                b"dur" => self.duration_ns = nanoseconds(json.scalar()?),
                b"id" => json.scalar()?.clone_into(&mut self.id),
                b"id2" => json.object(|json, reach| {
                    self.id_is_global = reach == b"global";
                    json.scalar().map(|id| id.clone_into(&mut self.id))
                })?,
                b"args" => json.object(|json, key| self.args.read(json, key))?,
                _ => json.skip()?,
            }
            Ok(())
        })?;
        Ok(is_event)
    }
}

/// For each: a key, a value, and a byte that tells whether the value was a string.
#[derive(Clone, Default)]
pub struct Args(pub Vec<u8>);

impl Args {
    #[inline]
    fn read(&mut self, json: &mut JsonReader, key: &[u8]) -> Result<(), Fault> {
        let first = json.peek()?;
        // PyTorch 2.4 writes `"Process Group Description": ,`.
        if matches!(first, b',' | b'}') {
            return Ok(());
        }
        put_field(&mut self.0, key);
        if matches!(first, b'[' | b'{') {
            put_field(&mut self.0, b"");
            let start = self.0.len();
            copy_value(json, &mut self.0)?;
            let length = (self.0.len() - start) as u32;
            self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
        } else {
            put_field(&mut self.0, json.scalar()?);
        }
        self.0.push((first == b'"').into());
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = Arg<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (key, text) = (take_field(&mut rest)?, take_field(&mut rest)?);
            Some(Arg { key, text, is_string: *rest.split_off_first()? != 0 })
        })
    }

    pub fn get(&self, key: &str) -> Option<Arg<'_>> {
        self.iter().find(|arg| arg.key == key.as_bytes())
    }

    pub fn number<T: TryFrom<i128>>(&self, key: &str) -> Option<T> {
        self.get(key)?.number()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|arg| text::from_bytes(arg.text))
    }
}

#[inline]
pub fn put_field(out: &mut Vec<u8>, field: &[u8]) {
    out.extend_from_slice(&(field.len() as u32).to_le_bytes());
    out.extend_from_slice(field);
}

#[inline]
pub fn take_field<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = from.split_first_chunk()?;
    let field;
    (field, *from) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some(field)
}

/// As JSON with no spaces.
fn copy_value(json: &mut JsonReader, out: &mut Vec<u8>) -> Result<(), Fault> {
    let close = |out: &mut Vec<u8>, bracket| {
        out.pop_if(|last| *last == b',');
        out.push(bracket);
    };
    match json.peek()? {
        b'[' => {
            out.push(b'[');
            json.array(|json| copy_value(json, out).map(|()| out.push(b',')))?;
            close(out, b']');
        }
        b'{' => {
            out.push(b'{');
            json.object(|json, key| {
                put_string(out, key);
                out.push(b':');
                copy_value(json, out).map(|()| out.push(b','))
            })?;
            close(out, b'}');
        }
        b'"' => put_string(out, json.scalar()?),
        _ => out.extend_from_slice(json.scalar()?),
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Arg<'a> {
    pub key: &'a [u8],
    /// A string's contents, or else JSON.
    pub text: &'a [u8],
    pub is_string: bool,
}

impl Arg<'_> {
    #[inline]
    pub fn number<T: TryFrom<i128>>(self) -> Option<T> {
        whole_number(self.text)
    }

    pub fn float(self) -> Option<f64> {
        str::from_utf8(self.text).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// For the tools that write numbers in quotes.
    pub fn unquoted(self) -> Self {
        Self { is_string: self.is_string && self.number::<i128>().is_none(), ..self }
    }

    /// `None` for `null`.
    #[inline]
    pub fn value(self) -> Option<Value> {
        let as_text = || Value::Text(text::from_bytes(self.text));
        Some(match self.text {
            [b'0', b'x', ..] => Value::from_text(&text::from_bytes(self.text)),
            _ if self.is_string => as_text(),
            b"null" => return None,
            b"true" | b"false" => Value::Bool(self.text == b"true"),
            [b'[' | b'{', ..] => as_text(),
            _ => match self.number::<i128>().filter(|_| !self.text.ends_with(b".0")) {
                Some(number) => (number.try_into().map(Value::Int))
                    .or_else(|_| number.try_into().map(Value::Uint))
                    .unwrap_or_else(|_| as_text()),
                None => self.float().map_or_else(as_text, Value::Float),
            },
        })
    }
}
