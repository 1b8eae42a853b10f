//! Times, numbers and strings as JSON spells them. No time passes through a double.

use crate::json_reader::parse_u64;

/// From microseconds, to the nearest.
#[inline]
pub fn nanoseconds(microseconds: &[u8]) -> Option<i64> {
    let (mut digits, mut point) = (0u64, None);
    for (at, &byte) in microseconds.iter().enumerate() {
        match byte {
            b'0'..=b'9' if at < 19 => digits = digits * 10 + u64::from(byte - b'0'),
            b'.' if point.is_none() && at > 0 => point = Some(at + 1),
            _ => return nanoseconds_of_any_form(microseconds),
        }
    }
    match [1000, 100, 10, 1].get(point.map_or(0, |point| microseconds.len() - point)) {
        Some(&scale) if !microseconds.is_empty() => digits.checked_mul(scale)?.try_into().ok(),
        _ => nanoseconds_of_any_form(microseconds),
    }
}

fn nanoseconds_of_any_form(microseconds: &[u8]) -> Option<i64> {
    let text = str::from_utf8(microseconds).ok()?.trim();
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |text| (-1, text));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let whole_digits = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + 3;
    // More zeroes than that overflow, or change nothing.
    let whole_digits = whole_digits.min(mantissa.len() as i64 + 20);
    let mut next = || digits.next().map_or(0, |digit| i64::from(digit - b'0'));
    let count = (0..whole_digits).try_fold(0i64, |sum, _| sum.checked_mul(10)?.checked_add(next()));
    Some(sign * count?.checked_add((whole_digits >= 0 && next() >= 5).into())?)
}

/// `7.0` counts too, since a data frame writes a column with gaps that way.
#[inline]
pub fn whole_number<T: TryFrom<i128>>(text: &[u8]) -> Option<T> {
    let number = match text.strip_suffix(b".0").unwrap_or(text) {
        [b'-', digits @ ..] => -i128::from(parse_u64(digits)?),
        digits => parse_u64(digits)?.into(),
    };
    number.try_into().ok()
}

pub fn put_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub fn put_microseconds(out: &mut Vec<u8>, nanoseconds: i64) {
    out.extend((nanoseconds < 0).then_some(b'-'));
    let (whole, fraction) = (nanoseconds.unsigned_abs() / 1000, nanoseconds.unsigned_abs() % 1000);
    put_number(out, whole);
    out.push(b'.');
    out.extend([100, 10, 1].map(|place| b'0' + (fraction / place % 10) as u8));
}

pub fn put_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    let mut rest = text;
    while let Some(at) = rest.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            control @ ..b' ' => out.extend(format!("\\u{control:04x}").bytes()),
            // Perfetto takes the quote in `\\"` for an escaped one.
            b'\\' if at + 1 == rest.len() => out.extend(b"\\u005c"),
            other => out.extend([b'\\', other]),
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_convert_exactly() {
        for (text, expected) in [
            ("0", 0),
            ("105.0", 105_000),
            ("2204338329867.78", 2_204_338_329_867_780),
            ("1712867402348256.789", 1_712_867_402_348_256_789),
            ("1.712867402348256789e+15", 1_712_867_402_348_256_789),
            ("25E-3", 25),
            ("0.30000000000000004", 300),
            ("2.9999999999999996", 3000),
            ("5e-4", 1),
            ("9e-5", 0),
            ("-1.5", -1500),
        ] {
            assert_eq!(nanoseconds(text.as_bytes()), Some(expected), "{text}");
        }
        for text in ["", ".", "-", "e3", "1e", "nan", "1.2.3", "1e16", "9999999999999999999"] {
            assert_eq!(nanoseconds(text.as_bytes()), None, "{text}");
        }
    }
}
