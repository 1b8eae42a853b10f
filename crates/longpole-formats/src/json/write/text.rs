//! Appends JSON to a buffer, with its keys in rocprofv3's order and at little cost.

/// Appends each piece in turn. A `str` is JSON already: wrap a text in [`Quoted`].
macro_rules! put {
    ($out:expr, $($piece:expr),+ $(,)?) => {{
        $($piece.put(&mut $out);)+
    }};
}
pub(super) use put;

pub trait Put {
    fn put(&self, out: &mut Vec<u8>);
}

impl Put for str {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Put for $type {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                itoa::Buffer::new().format(*self).put(out);
            }
        }
    )*};
}
integers!(u32, u64, u128, usize, i64);

impl<T: Put> Put for Option<T> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.put(out),
            None => "null".put(out),
        }
    }
}

fn serialise(value: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("these values have no map with other keys than texts");
}

/// Null if it is not finite.
impl Put for f64 {
    fn put(&self, out: &mut Vec<u8>) {
        serialise(self, out);
    }
}

impl Put for serde_json::Value {
    fn put(&self, out: &mut Vec<u8>) {
        serialise(self, out);
    }
}

pub struct Quoted<'a>(pub &'a str);

impl Put for Quoted<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        serialise(self.0, out);
    }
}

pub struct Handle<T>(pub T);

impl<T: Put> Put for Handle<T> {
    #[inline]
    fn put(&self, mut out: &mut Vec<u8>) {
        put!(out, r#"{"handle":"#, self.0, "}");
    }
}

pub struct Address(pub u64);

impl Put for Address {
    fn put(&self, out: &mut Vec<u8>) {
        format!(r#""{:#018x}""#, self.0).put(out);
    }
}

pub struct Sizes(pub [Option<u64>; 3]);

impl Put for Sizes {
    fn put(&self, mut out: &mut Vec<u8>) {
        let [x, y, z] = self.0;
        put!(out, r#"{"x":"#, x, r#","y":"#, y, r#","z":"#, z, "}");
    }
}

pub fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut put_item: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        put_item(out, item);
    }
    out.push(b']');
}
