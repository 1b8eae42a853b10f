//! A call's arguments, which rocprofv3 gives as a mangled type and a text.

use longpole_trace::Value;
use longpole_trace::text::demangle_type;

const BUILT_IN: [(&str, &str); 17] = [
    ("void", "v"),
    ("bool", "b"),
    ("char", "c"),
    ("signed char", "a"),
    ("unsigned char", "h"),
    ("short", "s"),
    ("unsigned short", "t"),
    ("int", "i"),
    ("unsigned int", "j"),
    ("long", "l"),
    ("unsigned long", "m"),
    ("long long", "x"),
    ("unsigned long long", "y"),
    ("float", "f"),
    ("double", "d"),
    ("long double", "e"),
    ("wchar_t", "w"),
];

/// A type that would not come back as it is spelled stays unmangled.
pub fn mangle_type(declared: &str) -> String {
    let (mut mangled, mut rest) = (String::new(), declared);
    let qualifiers = [("*", 'P'), ("&", 'R'), (" const", 'K')];
    while let Some((inner, code)) =
        qualifiers.iter().find_map(|(suffix, code)| Some((rest.strip_suffix(suffix)?, *code)))
    {
        mangled.push(code);
        rest = inner;
    }
    match BUILT_IN.iter().find(|(name, _)| *name == rest) {
        Some((_, code)) => mangled += code,
        None => mangled += &format!("{}{rest}", rest.len()),
    }
    let is_word = mangled.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word && demangle_type(&mangled) == declared { mangled } else { declared.into() }
}

/// What a type says about how to read a value.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Class {
    Unsigned,
    Float,
    Bool,
    Pointer,
    String,
    #[default]
    Other,
}

impl Class {
    pub fn of(declared: &str) -> Self {
        match declared {
            "char const*" | "const char*" | "const char *" | "char*" | "char *" => Self::String,
            _ if declared.ends_with('*') || declared.contains("(*)") => Self::Pointer,
            "float" | "double" | "long double" => Self::Float,
            "bool" => Self::Bool,
            "size_t" => Self::Unsigned,
            _ if declared.starts_with("unsigned") || declared.starts_with("uint") => Self::Unsigned,
            _ => Self::Other,
        }
    }

    pub fn value(self, text: &str) -> Value {
        match (self, Value::from_text(text)) {
            (Self::Unsigned, Value::Int(number @ 0..)) => Value::Uint(number.cast_unsigned()),
            (Self::Pointer, Value::Int(0)) => Value::Pointer(0),
            (Self::Bool, Value::Int(number @ (0 | 1))) => Value::Bool(number == 1),
            (Self::Float, other) => text.parse().map_or(other, Value::float),
            (Self::String, Value::Pointer(address)) => Value::Pointer(address),
            (Self::String, Value::Text(text)) => Value::Text(text),
            (Self::String, _) => Value::Text(text.into()),
            (_, other) => other,
        }
    }
}

/// Our addition to an argument whose type and text would give another value back.
pub fn variant(value: &Value) -> &'static str {
    match value {
        Value::Int(_) => "int",
        Value::Uint(_) => "uint",
        Value::Float(_) => "float",
        Value::Bool(_) => "bool",
        Value::Pointer(_) => "pointer",
        Value::Text(_) => "text",
    }
}

/// Undoes [`variant`].
pub fn value_of_variant(variant: &[u8], text: &str) -> Value {
    match variant {
        b"text" => Value::Text(text.into()),
        b"uint" => Class::Unsigned.value(text),
        b"float" => Class::Float.value(text),
        b"pointer" => Class::Pointer.value(text),
        _ => Value::from_text(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_are_spelled_as_typeid_and_cxxfilt_spell_them() {
        let pairs = [
            ("m", "unsigned long"),
            ("PKv", "void const*"),
            ("PKPi", "int* const*"),
            ("PP12ihipStream_t", "ihipStream_t**"),
            ("13hipMemcpyKind", "hipMemcpyKind"),
            ("const void *", "const void *"),
        ];
        for (mangled, declared) in pairs {
            assert_eq!((&*mangle_type(declared), &*demangle_type(mangled)), (mangled, declared));
        }
        assert_eq!(demangle_type("PFvP1sPvE"), "void (*)(s*, void*)");
        assert_eq!(demangle_type("bool"), "bool");
    }
}
