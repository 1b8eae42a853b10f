//! Rows as a few bytes each, so that an imported trace takes less memory than its file.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{Argument, Value, varint};

#[derive(Default)]
pub struct Packed {
    pub bytes: Vec<u8>,
    texts: Vec<Arc<str>>,
}

impl Packed {
    pub fn unpacker_at(&self, offset: usize) -> Unpacker<'_> {
        Unpacker { bytes: self.bytes.get(offset..).unwrap_or_default(), texts: &self.texts }
    }
}

#[derive(Default)]
pub struct Packer {
    pub packed: Packed,
    text_ids: HashMap<Arc<str>, u64>,
    /// The same by address, which is quicker. `packed` keeps those texts alive.
    ids_by_address: HashMap<usize, u64>,
}

pub struct Unpacker<'a> {
    bytes: &'a [u8],
    texts: &'a [Arc<str>],
}

impl Unpacker<'_> {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}

pub trait Pack: Sized {
    fn pack(&self, out: &mut Packer);
    fn unpack(from: &mut Unpacker) -> Option<Self>;

    /// A row begins with a bit for each field, which is all that `None` takes.
    #[inline]
    fn is_set(&self) -> bool {
        true
    }

    #[inline]
    fn unpack_if(_is_set: bool, from: &mut Unpacker) -> Option<Self> {
        Self::unpack(from)
    }
}

impl<T: Pack> Pack for Option<T> {
    #[inline]
    fn pack(&self, out: &mut Packer) {
        if let Some(value) = self {
            value.pack(out);
        }
    }

    fn unpack(from: &mut Unpacker) -> Option<Self> {
        T::unpack(from).map(Some)
    }

    #[inline]
    fn is_set(&self) -> bool {
        self.is_some()
    }

    #[inline]
    fn unpack_if(is_set: bool, from: &mut Unpacker) -> Option<Self> {
        if is_set { Self::unpack(from) } else { Some(None) }
    }
}

impl Pack for u64 {
    #[inline]
    fn pack(&self, out: &mut Packer) {
        varint::put(&mut out.packed.bytes, *self);
    }

    #[inline]
    fn unpack(from: &mut Unpacker) -> Option<Self> {
        varint::take(&mut from.bytes)
    }
}

macro_rules! as_numbers {
    ($($type:ty: |$value:ident| $to:expr, |$number:ident| $from:expr;)*) => {$(
        impl Pack for $type {
            #[inline]
            fn pack(&self, out: &mut Packer) {
                let $value = *self;
                u64::pack(&$to, out);
            }

            #[inline]
            fn unpack(from: &mut Unpacker) -> Option<Self> {
                u64::unpack(from).map(|$number| $from)
            }
        }
    )*};
}

as_numbers! {
    u32: |value| value.into(), |number| number as u32;
    usize: |value| (value as u64), |number| number as usize;
    i64: |value| value.cast_unsigned(), |number| number.cast_signed();
    bool: |value| value.into(), |number| number != 0;
    // Round numbers end in zero bytes, which a varint leaves out if they come first.
    f64: |value| value.to_bits().swap_bytes(), |number| f64::from_bits(number.swap_bytes());
}

fn pack_bytes(bytes: &[u8], out: &mut Packer) {
    bytes.len().pack(out);
    out.packed.bytes.extend_from_slice(bytes);
}

impl Pack for Vec<u8> {
    fn pack(&self, out: &mut Packer) {
        pack_bytes(self, out);
    }

    fn unpack(from: &mut Unpacker) -> Option<Self> {
        let length = usize::unpack(from)?;
        from.bytes.split_off(..length).map(<[u8]>::to_vec)
    }
}

impl Pack for String {
    fn pack(&self, out: &mut Packer) {
        pack_bytes(self.as_bytes(), out);
    }

    fn unpack(from: &mut Unpacker) -> Option<Self> {
        Self::from_utf8(Pack::unpack(from)?).ok()
    }
}

/// Shared texts repeat, so each is kept once.
impl Pack for Arc<str> {
    fn pack(&self, out: &mut Packer) {
        let address = self.as_ptr() as usize;
        let known = out.ids_by_address.get(&address).or_else(|| out.text_ids.get(self));
        let id = known.copied().unwrap_or_else(|| {
            let id = out.packed.texts.len() as u64;
            out.packed.texts.push(self.clone());
            out.text_ids.insert(self.clone(), id);
            out.ids_by_address.insert(address, id);
            id
        });
        id.pack(out);
    }

    fn unpack(from: &mut Unpacker) -> Option<Self> {
        from.texts.get(usize::unpack(from)?).cloned()
    }
}

impl Pack for Vec<Argument> {
    fn pack(&self, out: &mut Packer) {
        self.len().pack(out);
        for Argument { name, declared_type, value } in self {
            name.pack(out);
            declared_type.is_set().pack(out);
            declared_type.pack(out);
            value.pack(out);
        }
    }

    fn unpack(from: &mut Unpacker) -> Option<Self> {
        let count = usize::unpack(from)?;
        let argument = |_| {
            Some(Argument {
                name: Pack::unpack(from)?,
                declared_type: Pack::unpack_if(bool::unpack(from)?, from)?,
                value: Pack::unpack(from)?,
            })
        };
        (0..count).map(argument).collect()
    }
}

impl Pack for Value {
    fn pack(&self, out: &mut Packer) {
        fn tagged(tag: u8, value: &impl Pack, out: &mut Packer) {
            out.packed.bytes.push(tag);
            value.pack(out);
        }
        match self {
            Self::Int(number) => tagged(0, number, out),
            Self::Uint(number) => tagged(1, number, out),
            Self::Float(number) => tagged(2, number, out),
            Self::Bool(truth) => tagged(3, truth, out),
            Self::Pointer(address) => tagged(4, address, out),
            Self::Text(text) => tagged(5, text, out),
        }
    }

    fn unpack(from: &mut Unpacker) -> Option<Self> {
        match from.bytes.split_off_first()? {
            0 => Pack::unpack(from).map(Self::Int),
            1 => Pack::unpack(from).map(Self::Uint),
            2 => Pack::unpack(from).map(Self::Float),
            3 => Pack::unpack(from).map(Self::Bool),
            4 => Pack::unpack(from).map(Self::Pointer),
            _ => Pack::unpack(from).map(Self::Text),
        }
    }
}
