//! How rows become columns. A struct declared with [`table!`] is its own schema.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use parquet::data_type::ByteArray;

use crate::merge::IdMap;
use crate::pack::Pack;
use crate::{Argument, LaneId, ProcessId, Shift};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    Uint,
    Float,
    Text,
    Bytes,
}

#[derive(Clone, Copy, Debug)]
pub struct ColumnType {
    pub name: &'static str,
    pub kind: Kind,
    pub optional: bool,
}

/// One column's values. Only the vector for its kind is used.
#[derive(Clone, Debug, Default)]
pub struct Column {
    /// For an optional column, 1 or 0 for each row. Rows past its end are null.
    pub present: Vec<i16>,
    pub bools: Vec<bool>,
    pub ints: Vec<i64>,
    pub floats: Vec<f64>,
    /// Texts that were read.
    pub bytes: Vec<ByteArray>,
    /// Texts to write, one after another, and where each ends.
    pub joined: Vec<u8>,
    pub ends: Vec<usize>,
    /// How far reading has got.
    pub next_row: usize,
    pub next_value: usize,
}

impl Column {
    fn advance(&mut self) -> usize {
        self.next_value += 1;
        self.next_value - 1
    }

    fn next_int(&mut self) -> Option<i64> {
        let index = self.advance();
        self.ints.get(index).copied()
    }

    #[inline]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.joined.extend_from_slice(bytes);
        self.ends.push(self.joined.len());
    }

    /// Adds values that were read to those that are to be written.
    pub fn append(&mut self, read: &Self) {
        self.present.extend(&read.present);
        self.bools.extend(&read.bools);
        self.ints.extend(&read.ints);
        self.floats.extend(&read.floats);
        read.bytes.iter().for_each(|bytes| self.push_bytes(bytes.data()));
    }

    /// Leaves room for as many again.
    pub fn take_values(&mut self) -> Self {
        let empty = Self {
            present: Vec::with_capacity(self.present.len()),
            ints: Vec::with_capacity(self.ints.len()),
            joined: Vec::with_capacity(self.joined.len()),
            ends: Vec::with_capacity(self.ends.len()),
            ..Self::default()
        };
        std::mem::replace(self, empty)
    }

    pub fn next_bytes(&mut self) -> Option<&[u8]> {
        let index = self.advance();
        self.bytes.get(index).map(ByteArray::data)
    }
}

/// Where one part's ids lie among those of a whole trace.
#[derive(Clone, Debug, Default)]
pub struct IdRanges {
    pub processes: Range<u32>,
    pub agents: Range<u32>,
    pub lanes: Range<u32>,
    pub names: Range<u32>,
    pub stacks: Range<u32>,
}

impl IdRanges {
    /// Leaves ids as they are stored.
    pub const UNCHANGED: Self = Self {
        processes: 0..u32::MAX,
        agents: 0..u32::MAX,
        lanes: 0..u32::MAX,
        names: 0..u32::MAX,
        stacks: 0..u32::MAX,
    };
}

/// Moves a stored id into its part's range. `None` if there is no such row.
#[inline]
pub fn place_id(stored: i64, range: &Range<u32>) -> Option<u32> {
    ((stored as u64) < range.len() as u64).then(|| range.start + stored as u32)
}

pub trait Field: Sized {
    const KIND: Kind;
    const OPTIONAL: bool = false;

    fn put(&self, column: &mut Column);
    /// `None` if the next value is missing or out of range.
    fn take(column: &mut Column, ids: &IdRanges) -> Option<Self>;

    /// `None` if it refers to a row that the map leaves out.
    #[inline]
    fn map_ids(&mut self, _: &IdMap) -> Option<()> {
        Some(())
    }
}

macro_rules! fields {
    ($($type:ty: $kind:ident, |$value:ident, $column:ident| $put:expr, $taken:expr;)*) => {$(
        impl Field for $type {
            const KIND: Kind = Kind::$kind;

            #[inline]
            fn put(&self, $column: &mut Column) {
                let $value = self;
                $put;
            }

            #[inline]
            fn take($column: &mut Column, _: &IdRanges) -> Option<Self> {
                $taken
            }
        }
    )*};
}

fields! {
    i64: Int, |value, column| column.ints.push(*value), column.next_int();
    u32: Int, |value, column| column.ints.push((*value).into()), column.next_int()?.try_into().ok();
    u64: Uint, |value, column| column.ints.push(value.cast_signed()), column.next_int().map(i64::cast_unsigned);
    bool: Bool, |value, column| column.bools.push(*value), { let index = column.advance(); column.bools.get(index).copied() };
    f64: Float, |value, column| column.floats.push(*value), { let index = column.advance(); column.floats.get(index).copied() };
    Vec<u8>: Bytes, |value, column| column.push_bytes(value), column.next_bytes().map(<[u8]>::to_vec);
    String: Text, |value, column| column.push_bytes(value.as_bytes()), String::from_utf8(column.next_bytes()?.to_vec()).ok();
    Arc<str>: Text, |value, column| column.push_bytes(value.as_bytes()), str::from_utf8(column.next_bytes()?).ok().map(Arc::from);
    Vec<Argument>: Text,
        |value, column| { super::arguments::write(value, &mut column.joined); column.ends.push(column.joined.len()) },
        serde_json::from_slice(column.next_bytes()?).ok();
}

impl<T: Field> Field for Option<T> {
    const KIND: Kind = T::KIND;
    const OPTIONAL: bool = true;

    fn put(&self, column: &mut Column) {
        column.present.push(self.is_some().into());
        self.iter().for_each(|value| value.put(column));
    }

    #[inline(always)]
    fn take(column: &mut Column, ids: &IdRanges) -> Option<Self> {
        column.next_row += 1;
        match column.present.get(column.next_row - 1) {
            Some(1) => T::take(column, ids).map(Some),
            _ => Some(None),
        }
    }

    #[inline]
    fn map_ids(&mut self, map: &IdMap) -> Option<()> {
        self.iter_mut().try_for_each(|value| value.map_ids(map))
    }
}

/// Whose clock a row's times are on.
pub enum Owner {
    Process(ProcessId),
    Lane(LaneId),
}

/// `field` is any of a row's. What it is not is known when compiling.
#[inline]
pub fn owner_in(field: &dyn Any) -> Option<Owner> {
    let process = field.downcast_ref().copied().map(Owner::Process);
    process.or(field.downcast_ref().copied().map(Owner::Lane))
}

/// Shifts a field if its name says that it is a moment, and not a duration.
#[inline]
pub fn shift_field(name: &str, field: &mut dyn Any, shift: &Shift) {
    if !matches!(name, "time_ns" | "start_ns" | "end_ns" | "last_event_ns") {
        return;
    }
    if let Some(time_ns) = field.downcast_mut::<i64>() {
        *time_ns = shift.at(*time_ns);
    } else if let Some(Some(time_ns)) = field.downcast_mut::<Option<i64>>() {
        *time_ns = shift.at(*time_ns);
    }
}

/// A row of one of the recording's tables.
pub trait Row: Pack {
    const TABLE: &'static str;
    const COLUMNS: &'static [ColumnType];

    fn put(&self, columns: &mut [Column]);
    /// Fails with the name of the column whose next value is bad.
    fn take(columns: &mut [Column], ids: &IdRanges) -> Result<Self, &'static str>;
    /// `None` if it refers to a row that the map leaves out.
    fn map_ids(&mut self, map: &IdMap) -> Option<()>;
    /// The first process or lane that it names.
    fn owner(&self) -> Option<Owner>;
    fn shift(&mut self, shift: &Shift);
}

/// Declares a row type. Its fields' names are the columns' names, so they can never change; a new
/// field must be an `Option`, which older recordings then leave empty.
macro_rules! table {
    ($table:literal: $(#[$meta:meta])* pub struct $name:ident {
        $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::pack::{Pack, Packer, Unpacker};
            use $crate::store::schema::{Column, ColumnType, Field, IdRanges, Row};
            use $crate::store::schema::{Owner, owner_in, shift_field};

            impl Pack for $name {
                #[inline]
                fn pack(&self, out: &mut Packer) {
                    let are_set = [$(self.$field.is_set()),*].into_iter().rev();
                    are_set.fold(0, |bits, is_set| bits << 1 | u64::from(is_set)).pack(out);
                    $(self.$field.pack(out);)*
                }

                #[inline]
                fn unpack(from: &mut Unpacker) -> Option<Self> {
                    let mut bits = u64::unpack(from)?;
                    let mut is_set = || {
                        bits = bits.rotate_right(1);
                        bits >> 63 != 0
                    };
                    Some(Self { $($field: Pack::unpack_if(is_set(), from)?,)* })
                }
            }

            impl Row for $name {
                const TABLE: &'static str = $table;
                const COLUMNS: &'static [ColumnType] = &[$(ColumnType {
                    name: stringify!($field),
                    kind: <$type>::KIND,
                    optional: <$type>::OPTIONAL,
                },)*];

                fn put(&self, columns: &mut [Column]) {
                    let [$($field),*] = columns else { return };
                    $(self.$field.put($field);)*
                }

                fn take(columns: &mut [Column], ids: &IdRanges) -> Result<Self, &'static str> {
                    let [$($field),*] = columns else { return Err($table) };
                    Ok(Self { $($field: Field::take($field, ids).ok_or(stringify!($field))?,)* })
                }

                #[inline]
                fn map_ids(&mut self, map: &$crate::merge::IdMap) -> Option<()> {
                    $(Field::map_ids(&mut self.$field, map)?;)*
                    Some(())
                }

                #[inline]
                fn owner(&self) -> Option<Owner> {
                    None$(.or_else(|| owner_in(&self.$field)))*
                }

                fn shift(&mut self, shift: &$crate::Shift) {
                    $(shift_field(stringify!($field), &mut self.$field, shift);)*
                }
            }
        };
    };
}

/// Declares id types, each with its member of [`IdRanges`].
macro_rules! ids {
    ($($name:ident => $range:ident,)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        const _: () = {
            use $crate::pack::{Pack, Packer, Unpacker};
            use $crate::store::schema::{Column, Field, IdRanges, Kind, place_id};

            impl Pack for $name {
                fn pack(&self, out: &mut Packer) {
                    self.0.pack(out);
                }

                fn unpack(from: &mut Unpacker) -> Option<Self> {
                    u32::unpack(from).map(Self)
                }
            }

            impl $crate::Id for $name {
                fn from_index(index: usize) -> Self {
                    Self(index as u32)
                }

                fn index(self) -> usize {
                    self.0 as usize
                }
            }

            impl Field for $name {
                const KIND: Kind = Kind::Int;

                fn put(&self, column: &mut Column) {
                    self.0.put(column);
                }

                fn take(column: &mut Column, ids: &IdRanges) -> Option<Self> {
                    place_id(i64::take(column, ids)?, &ids.$range).map(Self)
                }

                fn map_ids(&mut self, map: &$crate::merge::IdMap) -> Option<()> {
                    *self = (*map.$range.get(self.0 as usize)?)?;
                    Some(())
                }
            }
        };
    )*};
}

/// Declares an enum that is stored as text.
macro_rules! named_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            /// Undoes [`Self::as_str`].
            pub fn named(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        const _: () = {
            use $crate::pack::{Pack, Packer, Unpacker};
            use $crate::store::schema::{Column, Field, IdRanges, Kind};

            impl Pack for $name {
                fn pack(&self, out: &mut Packer) {
                    (*self as usize).pack(out);
                }

                fn unpack(from: &mut Unpacker) -> Option<Self> {
                    Self::ALL.get(usize::unpack(from)?).copied()
                }
            }

            impl Field for $name {
                const KIND: Kind = Kind::Text;

                fn put(&self, column: &mut Column) {
                    column.push_bytes(self.as_str().as_bytes());
                }

                fn take(column: &mut Column, _: &IdRanges) -> Option<Self> {
                    Self::named(str::from_utf8(column.next_bytes()?).ok()?)
                }
            }
        };
    };
}

pub(crate) use {ids, named_enum, table};
