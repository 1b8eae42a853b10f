//! The JSON of a span's arguments.

use crate::{Argument, Value};

/// Writes what `serde_json` would. Calls of MPI and of the GPUs' APIs have a few plain numbers each,
/// for which that takes as long as all else that the recorder does with the call.
pub fn write(arguments: &[Argument], out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, argument) in arguments.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if write_plain(argument, out).is_none() {
            // Writing to memory cannot fail.
            _ = serde_json::to_writer(&mut *out, argument);
        }
    }
    out.push(b']');
}

/// Writes nothing unless the value is an integer and no text needs escapes.
fn write_plain(
    Argument { name, declared_type, value }: &Argument,
    out: &mut Vec<u8>,
) -> Option<()> {
    let is_plain = |text: &str| text.bytes().all(|it| it >= b' ' && it != b'"' && it != b'\\');
    (is_plain(name) && declared_type.as_deref().is_none_or(is_plain)).then_some(())?;
    let mut digits = itoa::Buffer::new();
    let (kind, number) = match *value {
        Value::Int(number) => (r#","value":{"int":"#, digits.format(number)),
        Value::Uint(number) => (r#","value":{"uint":"#, digits.format(number)),
        Value::Pointer(number) => (r#","value":{"pointer":"#, digits.format(number)),
        _ => return None,
    };
    let mut put = |text: &str| out.extend_from_slice(text.as_bytes());
    put(r#"{"name":""#);
    put(name);
    match declared_type {
        Some(declared_type) => {
            [r#"","type":""#, declared_type, "\""].into_iter().for_each(&mut put)
        }
        None => put(r#"","type":null"#),
    }
    [kind, number, "}}"].into_iter().for_each(put);
    Some(())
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
    }
}
