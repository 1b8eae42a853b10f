//! The JSON of a span's arguments.

use crate::{Argument, Value};

/// Writes what `serde_json` would. Every MPI call has a few plain numbers, for which that takes
/// as long as all else that the recorder does with the call.
pub fn write(arguments: &[Argument], out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, argument) in arguments.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'"' && byte != b'\\';
        match argument {
            Argument { name, declared_type: None, value: Value::Uint(number) }
                if name.bytes().all(is_plain) =>
            {
                out.extend_from_slice(br#"{"name":""#);
                out.extend_from_slice(name.as_bytes());
                out.extend_from_slice(br#"","type":null,"value":{"uint":"#);
                out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
                out.extend_from_slice(b"}}");
            }
            // Writing to memory cannot fail.
            other => _ = serde_json::to_writer(&mut *out, other),
        }
    }
    out.push(b']');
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
        ];
        for arguments in [&all[..0], &all[..1], &all] {
            let mut out = Vec::new();
            write(arguments, &mut out);
            assert_eq!(out, serde_json::to_vec(arguments).unwrap());
        }
    }
}
