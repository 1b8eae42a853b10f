//! The arguments of calls and work, whichever tool wrote them.

use longpole_trace::{Detail, Value};

pub fn argument<'a>(detail: &'a Detail, name: &str) -> Option<&'a Value> {
    let mut arguments = detail.arguments.iter().flatten();
    arguments.find(|argument| *argument.name == *name).map(|argument| &argument.value)
}

pub fn text<'a>(detail: &'a Detail, name: &str) -> Option<&'a str> {
    match argument(detail, name)? {
        Value::Text(text) => Some(text),
        _ => None,
    }
}

pub fn number(detail: &Detail, name: &str) -> Option<u64> {
    match argument(detail, name)? {
        Value::Int(number) => (*number).try_into().ok(),
        Value::Uint(number) | Value::Pointer(number) => Some(*number),
        Value::Text(text) => match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        },
        _ => None,
    }
}
