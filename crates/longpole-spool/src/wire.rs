//! The encoding of messages and plans: little-endian fields, one after another.
//!
//! Encoding never allocates, so it is safe in a signal handler and after `vfork`.

/// Where encoded bytes go.
pub trait Sink {
    fn put(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

struct Counter(usize);

impl Sink for Counter {
    fn put(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

pub trait Wire<'a>: Sized {
    fn encode(&self, sink: &mut impl Sink);

    /// Takes one value off the front of `input`. Returns `None` if it is damaged.
    fn decode(input: &mut &'a [u8]) -> Option<Self>;

    fn encoded_length(&self) -> usize {
        let mut counter = Counter(0);
        self.encode(&mut counter);
        counter.0
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_length());
        self.encode(&mut bytes);
        bytes
    }
}

macro_rules! wire_integers {
    ($($integer:ty),*) => {$(
        impl<'a> Wire<'a> for $integer {
            fn encode(&self, sink: &mut impl Sink) {
                sink.put(&self.to_le_bytes());
            }

            fn decode(input: &mut &'a [u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
wire_integers!(u8, u32, i32, u64);

impl<'a> Wire<'a> for bool {
    fn encode(&self, sink: &mut impl Sink) {
        u8::from(*self).encode(sink);
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        Some(u8::decode(input)? != 0)
    }
}

impl<'a> Wire<'a> for &'a [u8] {
    fn encode(&self, sink: &mut impl Sink) {
        (self.len() as u32).encode(sink);
        sink.put(self);
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let length = u32::decode(input)?;
        input.split_off(..length as usize)
    }
}

impl<'a> Wire<'a> for String {
    fn encode(&self, sink: &mut impl Sink) {
        self.as_bytes().encode(sink);
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        Some(str::from_utf8(Wire::decode(input)?).ok()?.into())
    }
}

impl<'a, T: Wire<'a>> Wire<'a> for Option<T> {
    fn encode(&self, sink: &mut impl Sink) {
        self.is_some().encode(sink);
        self.iter().for_each(|value| value.encode(sink));
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        if bool::decode(input)? { T::decode(input).map(Some) } else { Some(None) }
    }
}

impl<'a, T: Wire<'a>> Wire<'a> for Vec<T> {
    fn encode(&self, sink: &mut impl Sink) {
        (self.len() as u32).encode(sink);
        self.iter().for_each(|item| item.encode(sink));
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        (0..u32::decode(input)?).map(|_| T::decode(input)).collect()
    }
}

impl<'a, A: Wire<'a>, B: Wire<'a>> Wire<'a> for (A, B) {
    fn encode(&self, sink: &mut impl Sink) {
        self.0.encode(sink);
        self.1.encode(sink);
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        Some((A::decode(input)?, B::decode(input)?))
    }
}

impl<'a, T: Wire<'a>> Wire<'a> for [T; 3] {
    fn encode(&self, sink: &mut impl Sink) {
        self.iter().for_each(|item| item.encode(sink));
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        Some([T::decode(input)?, T::decode(input)?, T::decode(input)?])
    }
}

/// Defines a struct and its [`Wire`] encoding.
macro_rules! wire_struct {
    ($(#[$meta:meta])* pub struct $name:ident $(<$life:lifetime>)? {
        $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name $(<$life>)? {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl<'a> $crate::wire::Wire<'a> for $name $(<$life>)? {
            fn encode(&self, sink: &mut impl $crate::wire::Sink) {
                $($crate::wire::Wire::encode(&self.$field, sink);)*
            }

            fn decode(input: &mut &'a [u8]) -> Option<Self> {
                Some(Self { $($field: $crate::wire::Wire::decode(input)?,)* })
            }
        }
    };
}

/// Defines an enum and its [`Wire`] encoding: the variant's number, then its fields.
macro_rules! wire_enum {
    ($(#[$meta:meta])* pub enum $name:ident $(<$life:lifetime>)? {
        $($(#[$variant_meta:meta])* $number:literal => $variant:ident $({
            $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
        })?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name $(<$life>)? {
            $($(#[$variant_meta])* $variant $({ $($(#[$field_meta])* $field: $type),* })?,)*
        }

        impl<'a> $crate::wire::Wire<'a> for $name $(<$life>)? {
            #[inline]
            fn encode(&self, sink: &mut impl $crate::wire::Sink) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        sink.put(&[$number]);
                        $($($crate::wire::Wire::encode($field, sink);)*)?
                    })*
                }
            }

            fn decode(input: &mut &'a [u8]) -> Option<Self> {
                Some(match <u8 as $crate::wire::Wire>::decode(input)? {
                    $($number => Self::$variant $({
                        $($field: $crate::wire::Wire::decode(input)?),*
                    })?,)*
                    _ => return None,
                })
            }
        }
    };
}

pub(crate) use {wire_enum, wire_struct};
