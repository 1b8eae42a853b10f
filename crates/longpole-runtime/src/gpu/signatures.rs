//! Lays out a call's arguments, given their declarations in C.

use longpole_spool::gpu::{Parameter, ValueKind};

/// How a vendor's own types are passed. `None` for one that is not known.
pub type Types = fn(&str) -> Option<ValueKind>;

pub const INT: ValueKind = ValueKind::Signed { bytes: 4 };
pub const SIZE: ValueKind = ValueKind::Unsigned { bytes: 8 };

/// `members` are those of a struct, as in `void* dst; size_t count;`. The result ends before the
/// first whose type is not known, since the places of the rest are then not known either.
pub fn parameters(members: &str, types: Types) -> Vec<Parameter> {
    let mut end = 0usize;
    let parameter = |member: &str| {
        let (declared_type, name) = split(member)?;
        let kind = kind(declared_type, types)?;
        let (size, alignment) = kind.size_and_alignment();
        let offset = end.next_multiple_of(alignment);
        end = offset + size;
        let declared_type = declared_type.replace(" *", "*");
        Some(Parameter { name: name.into(), declared_type, kind, offset: offset as u32 })
    };
    members.split(';').map_while(parameter).collect()
}

/// Into its type and its name.
pub fn split(member: &str) -> Option<(&str, &str)> {
    let member = member.trim();
    let (declared_type, name) = member.split_at(member.rfind([' ', '*'])? + 1);
    let is_word =
        !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    is_word.then_some((declared_type.trim_end(), name))
}

pub fn kind(declared_type: &str, types: Types) -> Option<ValueKind> {
    use ValueKind::{Dim3, Float, Pointer, Signed, Unsigned};
    if declared_type.contains('*') {
        return Some(Pointer);
    }
    let bare = declared_type.trim_start_matches("const ").trim_start_matches("struct ");
    Some(match bare {
        "char" => Signed { bytes: 1 },
        "int" | "int32_t" => INT,
        "long" | "long long" | "int64_t" => Signed { bytes: 8 },
        "bool" | "unsigned char" | "uint8_t" => Unsigned { bytes: 1 },
        "unsigned short" | "uint16_t" => Unsigned { bytes: 2 },
        "unsigned" | "unsigned int" | "uint32_t" => Unsigned { bytes: 4 },
        "size_t" | "unsigned long" | "unsigned long long" | "uint64_t" => SIZE,
        "float" => Float { bytes: 4 },
        "double" => Float { bytes: 8 },
        "dim3" => Dim3,
        _ if bare.starts_with("enum ") => INT,
        _ => return types(bare),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_aligned_as_in_c() {
        let members =
            "const void *func; dim3 grid;\n unsigned char flag; size_t bytes; Odd odd; int late;";
        let found = parameters(members, |_| None);
        let places: Vec<_> =
            found.iter().map(|it| (&*it.declared_type, &*it.name, it.offset)).collect();
        let expected = [
            ("const void*", "func", 0),
            ("dim3", "grid", 8),
            ("unsigned char", "flag", 20),
            ("size_t", "bytes", 24),
        ];
        assert_eq!(places, expected);
    }
}
