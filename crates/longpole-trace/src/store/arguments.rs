//! The JSON of a span's arguments.

use serde::{Deserialize, Serialize};

use super::schema::Column;
use crate::{Argument, Value};

/// Writes what `serde_json` would, which takes as long as all else that the recorder does with a call.
pub fn write(arguments: &[Argument], out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, Argument { name, declared_type, value }) in arguments.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_label(name, declared_type.as_deref(), out);
        write_value(value, out);
    }
    out.push(b']');
}

fn write_label(name: &str, declared_type: Option<&str>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"name":"#);
    write_json(&name, out);
    out.extend_from_slice(br#","type":"#);
    write_json(&declared_type, out);
    out.extend_from_slice(br#","value":"#);
}

fn write_value(value: &Value, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    let mut put = |kind: &[u8], number: &str| {
        [kind, number.as_bytes(), b"}"].into_iter().for_each(|part| out.extend_from_slice(part))
    };
    match *value {
        Value::Int(number) => put(br#"{"int":"#, digits.format(number)),
        Value::Uint(number) => put(br#"{"uint":"#, digits.format(number)),
        Value::Pointer(number) => put(br#"{"pointer":"#, digits.format(number)),
        _ => write_json(value, out),
    }
    out.push(b'}');
}

fn write_json(value: &impl Serialize, out: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    _ = serde_json::to_writer(out, value);
}

/// All of an argument but its value, written once for all calls of a function.
#[derive(Serialize, Deserialize)]
pub struct ArgumentLabel(Vec<u8>);

impl ArgumentLabel {
    pub fn new(name: &str, declared_type: &str) -> Self {
        let mut json = Vec::new();
        write_label(name, Some(declared_type), &mut json);
        Self(json)
    }
}

/// A call's arguments as they are stored, but for the closing bracket.
#[derive(Default, Serialize, Deserialize)]
pub struct WrittenArguments(Vec<u8>);

impl WrittenArguments {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, label: &ArgumentLabel, value: &Value) {
        self.0.push(if self.0.is_empty() { b'[' } else { b',' });
        self.0.extend_from_slice(&label.0);
        write_value(value, &mut self.0);
    }

    pub(super) fn put(&self, column: &mut Column) {
        column.present.push((!self.0.is_empty()).into());
        if !self.0.is_empty() {
            column.joined.extend_from_slice(&self.0);
            column.push_bytes(b"]");
        }
    }

    pub(super) fn read(&self) -> Option<Vec<Argument>> {
        serde_json::from_slice(&[&self.0[..], b"]"].concat()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_what_serde_writes() {
        let argument =
            |name: &str, value| Argument { name: name.into(), declared_type: None, value };
        let all = [
            argument("peer.2", Value::Uint(u64::MAX)),
            argument("a\"\n", Value::Uint(0)),
            argument("tag", Value::Int(-1)),
            argument("ratio", Value::Float(0.5)),
            Argument {
                declared_type: Some("const é*".into()),
                ..argument("to", Value::Pointer(16))
            },
            Argument { declared_type: Some("\\".into()), ..argument("odd", Value::Int(1)) },
        ];
        for arguments in [&all[..0], &all[..1], &all] {
            let mut out = Vec::new();
            write(arguments, &mut out);
            assert_eq!(out, serde_json::to_vec(arguments).unwrap());
        }
        let mut written = WrittenArguments::default();
        assert_eq!(written.read(), None);
        for Argument { name, declared_type, value } in &all[4..] {
            written.push(&ArgumentLabel::new(name, declared_type.as_ref().unwrap()), value);
        }
        assert_eq!(written.read().unwrap(), all[4..]);
    }
}
