//! One row, read by the names of its columns. A column that is missing, null or of an unusable
//! type is `None`.

use rusqlite::types::ValueRef;

use crate::limits::MOST_AGENTS;

pub struct Row<'a> {
    /// The first is the rowid.
    pub(super) columns: &'a [String],
    pub(super) values: &'a rusqlite::Row<'a>,
}

impl Row<'_> {
    fn value(&self, column: &str) -> Option<ValueRef<'_>> {
        let index = self.columns.iter().position(|name| name.eq_ignore_ascii_case(column))?;
        self.values.get_ref(index).ok()
    }

    pub fn has(&self, column: &str) -> bool {
        self.value(column).is_some()
    }

    pub fn int(&self, column: &str) -> Option<i64> {
        self.number(column)
    }

    /// `None` if it does not fit.
    pub fn number<T: TryFrom<i64>>(&self, column: &str) -> Option<T> {
        const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        let number = match self.value(column)? {
            ValueRef::Integer(number) => number,
            ValueRef::Real(number) if number.fract() == 0.0 && number.abs() <= EXACT => {
                number as i64
            }
            ValueRef::Text(text) => str::from_utf8(text).ok()?.parse().ok()?,
            _ => return None,
        };
        number.try_into().ok()
    }

    /// A GPU's number.
    pub fn device(&self, column: &str) -> Option<u32> {
        self.number(column).filter(|&number: &u32| (number as usize) < MOST_AGENTS)
    }

    /// An address or a handle. SQLite has no unsigned integers, so writers store a large one as a
    /// negative number, as a double or as text.
    pub fn bits(&self, column: &str) -> Option<u64> {
        match self.value(column)? {
            ValueRef::Integer(number) => Some(number as u64),
            ValueRef::Real(number) => (number >= 0.0).then_some(number as u64),
            ValueRef::Text(text) => parse_bits(str::from_utf8(text).ok()?),
            _ => None,
        }
    }

    pub fn float(&self, column: &str) -> Option<f64> {
        let number = match self.value(column)? {
            ValueRef::Integer(number) => number as f64,
            ValueRef::Real(number) => number,
            ValueRef::Text(text) => str::from_utf8(text).ok()?.trim().parse().ok()?,
            _ => return None,
        };
        number.is_finite().then_some(number)
    }

    pub fn bytes(&self, column: &str) -> Option<&[u8]> {
        self.value(column)?.as_bytes().ok()
    }

    /// `None` if it is empty, too.
    pub fn text(&self, column: &str) -> Option<String> {
        self.bytes(column).filter(|text| !text.is_empty()).map(longpole_trace::text::from_bytes)
    }
}

pub fn parse_bits(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}
