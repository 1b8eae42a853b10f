//! Numbers as the profiler writes them, and as spreadsheets write them again.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Empty,
    NotANumber,
    NotWhole,
    OutOfRange,
    NotAnAgent,
    /// These two stop the reading, since the other rows will be no better.
    DigitsLost,
    Ambiguous,
}

/// A spreadsheet shows a number in exponent form from this many digits, or else with this many.
const DIGITS_TOO_WIDE: usize = 12;
const DIGITS_SHOWN: usize = 6;

const ZEROES: u64 = u64::from_le_bytes([b'0'; 8]);

/// Nothing but digits, and few enough that they cannot overflow.
#[inline(always)]
pub fn plain(cell: &[u8]) -> Option<u64> {
    if !(1..20).contains(&cell.len()) {
        return None;
    }
    let (chunks, rest) = cell.as_chunks();
    let number = chunks.iter().try_fold(0, |number, &chunk| {
        Some(number * 100_000_000 + eight_digits(u64::from_le_bytes(chunk) ^ ZEROES)?)
    });
    rest.iter().try_fold(number?, |number, byte| {
        byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0'))
    })
}

/// The same for the first `length` bytes. It may look past them, which spares a branch for each digit.
#[inline(always)]
pub(super) fn plain_at_start(bytes: &[u8], length: usize) -> Option<u64> {
    let digits = |from: usize, count: usize| {
        let word = u64::from_le_bytes(*bytes.get(from..)?.first_chunk()?) ^ ZEROES;
        eight_digits(word << (64 - 8 * count))
    };
    match length {
        1..=8 if bytes.len() >= 8 => digits(0, length),
        9..=16 => Some(digits(0, length - 8)? * 100_000_000 + digits(length - 8, 8)?),
        _ => plain(bytes.get(..length)?),
    }
}

/// From a byte for each, the first lowest.
#[inline(always)]
fn eight_digits(mut digits: u64) -> Option<u64> {
    if (digits | digits.wrapping_add(0x0606_0606_0606_0606)) & 0xf0f0_f0f0_f0f0_f0f0 != 0 {
        return None;
    }
    // Joins neighbours: into pairs, then fours, then all eight.
    digits = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    digits = (digits * 100 + (digits >> 16)) & 0x0000_ffff_0000_ffff;
    Some((digits * 10_000 + (digits >> 32)) & 0xffff_ffff)
}

/// `is_thousands` is asked about the mark in a number such as `4.000`, and may not know.
pub fn integer(cell: &[u8], is_thousands: impl Fn(char) -> Option<bool>) -> Result<u64, Problem> {
    let text = str::from_utf8(cell).map_err(|_| Problem::NotANumber)?.trim();
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return u64::from_str_radix(digits, 16).map_err(|_| Problem::NotANumber);
    }
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    // In a column of whole numbers, `1.024` can only be a thousand and more.
    let decimal =
        Decimal::parse(
            text,
            |mark| {
                if text.ends_with("000") { is_thousands(mark) } else { Some(true) }
            },
        )?;
    let Decimal { mut digits, exponent, is_negative } = decimal;
    let places = exponent.unsigned_abs() as usize;
    if exponent <= 0 {
        let fraction = digits.split_off(digits.len().saturating_sub(places));
        if fraction.bytes().any(|digit| digit != b'0') {
            return Err(Problem::NotWhole);
        }
    } else if digits.len() >= DIGITS_SHOWN || digits.len() + places >= DIGITS_TOO_WIDE {
        return Err(Problem::DigitsLost);
    } else {
        digits += &"0".repeat(places);
    }
    match format!("0{digits}").parse() {
        Ok(number) if !is_negative || number == 0 => Ok(number),
        // The largest 64-bit number, rounded up.
        Err(_) if digits == "18446744073709600000" => Err(Problem::DigitsLost),
        _ => Err(Problem::OutOfRange),
    }
}

pub fn real(cell: &[u8], is_thousands: impl Fn(char) -> Option<bool>) -> Result<f64, Problem> {
    let text = str::from_utf8(cell).map_err(|_| Problem::NotANumber)?.trim();
    let may_be_grouped = text.len() > 4 && text.as_bytes()[text.len() - 4] == b'.';
    if !may_be_grouped && let Ok(number) = text.parse() {
        return Ok(number);
    }
    let Decimal { digits, exponent, is_negative } = Decimal::parse(text, is_thousands)?;
    let sign = if is_negative { "-" } else { "" };
    format!("{sign}{digits}e{exponent}").parse().map_err(|_| Problem::NotANumber)
}

/// Whether a whole number shows beyond doubt that `mark` stands between thousands.
pub(crate) fn shows_thousands(cell: &[u8], mark: char) -> bool {
    let text = str::from_utf8(cell).unwrap_or_default();
    let marks = text.matches(mark).count();
    is_grouped(text, |c| c == mark) && (marks > 1 || marks == 1 && !text.ends_with("000"))
}

fn is_grouped(text: &str, is_mark: impl Fn(char) -> bool) -> bool {
    let mut groups = text.split(is_mark);
    let are_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && are_digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && are_digits(group))
}

/// `digits` times ten to the power of `exponent`.
struct Decimal {
    is_negative: bool,
    digits: String,
    exponent: i32,
}

impl Decimal {
    fn parse(text: &str, is_thousands: impl Fn(char) -> Option<bool>) -> Result<Self, Problem> {
        let is_negative = text.starts_with('-');
        let text = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (number, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let power: i16 = power.parse().map_err(|_| Problem::NotANumber)?;
        let (mut whole, mut fraction) = (number, "");
        if let Some(at) = number.rfind(['.', ',']) {
            let mark = char::from(number.as_bytes()[at]);
            let is_point = if number.len() < text.len() || !is_grouped(number, |c| c == mark) {
                true
            } else {
                !number[..at].contains(mark) && !is_thousands(mark).ok_or(Problem::Ambiguous)?
            };
            if is_point {
                (whole, fraction) = (&number[..at], &number[at + 1..]);
            }
        }
        let is_mark = |c: char| ".,'’".contains(c) || c.is_whitespace();
        let digits = whole.replace(is_mark, "") + fraction;
        let is_number = !digits.is_empty()
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && (!whole.contains(is_mark) || is_grouped(whole, is_mark));
        let places = i16::try_from(fraction.len()).ok().filter(|_| is_number);
        let exponent = i32::from(power) - i32::from(places.ok_or(Problem::NotANumber)?);
        Ok(Self { is_negative, digits, exponent })
    }
}

/// Notices times that a spreadsheet has cut to the 15 digits that it keeps.
#[derive(Default)]
pub(crate) struct RoundedTimes {
    pub is_ruled_out: bool,
    count: usize,
    /// Else the clock is merely coarse.
    uses_last_digit: bool,
    first: u64,
    spread: u64,
}

impl RoundedTimes {
    pub fn add(&mut self, time: u64) {
        let Some(digits) = time.checked_ilog10() else { return };
        let unit = 10u64.pow(digits.saturating_sub(14));
        self.is_ruled_out |= unit == 1 || !time.is_multiple_of(unit);
        self.uses_last_digit |= !time.is_multiple_of(unit * 10);
        if self.count == 0 {
            self.first = time;
        }
        self.spread = self.spread.max(time.abs_diff(self.first));
        self.count += 1;
    }

    /// A clock that ticks every 10 ns keeps its last digit too, but only for a moment.
    pub fn is_certain(&self, was_saved_again: bool) -> bool {
        !self.is_ruled_out
            && self.uses_last_digit
            && self.count >= 20
            && (was_saved_again || self.spread > 1_000_000_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_digits_of_every_length() {
        let digits = "9876543210123456789";
        for length in 1..=digits.len() {
            assert_eq!(plain(&digits.as_bytes()[..length]), digits[..length].parse().ok());
        }
        for cell in ["", "1234567:", "/2345678", "123456789x", "18446744073709551615"] {
            assert_eq!(plain(cell.as_bytes()), None);
        }
    }

    #[test]
    fn whole_numbers_as_spreadsheets_write_them() {
        let read = |text: &str| integer(text.as_bytes(), |_| None);
        let spellings = ["1048576.0", "1048576,00", "1,048,576", "1.048.576,0", "1\u{a0}048 576"];
        for text in spellings.into_iter().chain([" 1048576 ", "1,048576E+06", "0x100000"]) {
            assert_eq!(read(text), Ok(1 << 20), "{text}");
        }
        assert_eq!(read("18446744073709551615"), Ok(u64::MAX));
        assert_eq!((read("1.024"), read("2e3"), read("0.000")), (Ok(1024), Ok(2000), Ok(0)));
        assert_eq!(read("4.000"), Err(Problem::Ambiguous));
        assert_eq!(read("1.23457E+15"), Err(Problem::DigitsLost));
        assert_eq!(read("1.5"), Err(Problem::NotWhole));
        assert_eq!(read("-1"), Err(Problem::OutOfRange));
        assert_eq!(read("1,2,3"), Err(Problem::NotANumber));
    }

    #[test]
    fn fractions_as_spreadsheets_write_them() {
        let read = |text: &str, answer| real(text.as_bytes(), |_| Some(answer));
        for text in ["1234.500000", "1234,5", "1.234,5", "1,234.5", "1,2345e+03"] {
            assert_eq!(read(text, true), Ok(1234.5), "{text}");
        }
        assert_eq!((read("1.250", true), read("1.250", false)), (Ok(1250.0), Ok(1.25)));
        assert_eq!(read("0,125", true), Ok(0.125));
    }
}
