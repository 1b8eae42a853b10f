//! The kernels and code objects that the program has loaded. The SDK never reuses their ids.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Mutex;

use longpole_spool::feature;
use longpole_spool::gpu::{Geometry, Launch};
use longpole_spool::rocprofiler::abi::{self, Ancestor, Callback, CodeObject, Symbol};
use longpole_spool::rocprofiler::{Refusal, Release};

use super::{Collector, forks};
use crate::gpu::work::WorkStream;
use crate::{lock, session, sys};

struct Kernel {
    symbol: Box<[u8]>,
    /// Vector, accumulation and scalar.
    registers: [u32; 3],
    /// Given on first use: a framework loads thousands of kernels that it never runs.
    name: Option<u32>,
}

enum Source {
    Uri(Box<[u8]>),
    /// Made at once, since the program may free its own.
    Copy(Vec<u8>),
}

struct Loaded {
    kernels: BTreeMap<u64, Kernel>,
    /// With their agents. Only for PC sampling.
    objects: BTreeMap<u64, (u64, Source)>,
}

static LOADED: Mutex<Loaded> =
    Mutex::new(Loaded { kernels: BTreeMap::new(), objects: BTreeMap::new() });

/// The numbers of the two operations.
struct Operations {
    object: Option<i32>,
    symbol: Option<i32>,
}

pub fn subscribe(Collector { sdk, .. }: &Collector, context: u64) -> Result<(), Refusal> {
    if !session::records(feature::KERNELS | feature::COUNTERS | feature::PC_SAMPLES) {
        return Ok(());
    }
    let (kind, names) = sdk.callback_kind("CODE_OBJECT").unwrap_or_default();
    let number = |name| names.iter().find(|it| it.1 == name).map(|it| it.0);
    let operations = Operations {
        object: number("CODE_OBJECT_LOAD"),
        symbol: number("CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER"),
    };
    let wanted: Vec<_> = operations.object.into_iter().chain(operations.symbol).collect();
    let callback = match sdk.release {
        Release::One => on_change::<Ancestor> as *const (),
        Release::Zero6 => on_change::<()> as *const (),
    };
    let operations = Box::into_raw(Box::new(operations));
    // SAFETY: the list has that many numbers, and the callback gets a box that is kept for good.
    sdk.check(unsafe {
        (sdk.trace_by_callback)(
            context,
            kind,
            wanted.as_ptr(),
            wanted.len(),
            callback,
            operations.cast(),
        )
    })
}

unsafe extern "C" fn on_change<A>(record: Callback<A>, _: usize, operations: &Operations) {
    // Records may come after an unloading, so nothing is forgotten.
    if record.phase != abi::PHASE_ENTER || forks::has_inherited_device() {
        return;
    }
    // SAFETY: the operation tells the payload's type. Its strings and its memory last for the call.
    unsafe {
        if operations.symbol == Some(record.operation)
            && let Some(symbol) = abi::read::<Symbol>(record.payload)
        {
            let registers = [symbol.registers, symbol.accum_registers, symbol.scalar_registers];
            let kernel = Kernel { symbol: sys::c_bytes(symbol.name).into(), registers, name: None };
            lock(&LOADED).kernels.insert(symbol.kernel, kernel);
        } else if operations.object == Some(record.operation)
            && session::records(feature::PC_SAMPLES)
            && let Some(object) = abi::read::<CodeObject>(record.payload)
        {
            let uri = sys::c_bytes(object.uri);
            let source = match uri.starts_with(b"memory://") && object.memory != 0 {
                true => Source::Copy(
                    std::slice::from_raw_parts(
                        object.memory as *const u8,
                        object.memory_bytes as usize,
                    )
                    .to_vec(),
                ),
                false => Source::Uri(uri.into()),
            };
            lock(&LOADED).objects.insert(object.id, (object.agent, source));
        }
    }
}

pub fn symbol_of(kernel: u64) -> Vec<u8> {
    lock(&LOADED).kernels.get(&kernel).map_or_else(|| nameless(kernel), |it| it.symbol.to_vec())
}

fn nameless(kernel: u64) -> Vec<u8> {
    format!("kernel {kernel}").into()
}

/// With the id of the kernel's name. `None` if there was no room for that.
pub fn describe(launch: &abi::Launch, out: &mut WorkStream) -> Option<(u32, Launch)> {
    let mut loaded = lock(&LOADED);
    let (name, registers) = match loaded.kernels.get_mut(&launch.kernel) {
        Some(kernel) => {
            kernel.name = kernel.name.or_else(|| out.name_id(&kernel.symbol));
            (kernel.name?, kernel.registers.map(Some))
        }
        None => (out.name_id(&nameless(launch.kernel))?, [None; 3]),
    };
    let [registers, accum_registers, scalar_registers] = registers;
    Some((name, Launch { registers, accum_registers, scalar_registers, ..shape(launch) }))
}

/// All but its registers.
pub fn shape(launch: &abi::Launch) -> Launch {
    Launch {
        geometry: Some(Geometry { grid: launch.grid.map(u64::from), workgroup: launch.workgroup }),
        shared_bytes: Some(launch.shared_bytes),
        scratch_bytes: Some(launch.scratch_bytes),
        dispatch: Some(launch.dispatch),
        kernel_id: Some(launch.kernel),
        ..Launch::default()
    }
}

/// Hands over a code object's agent and its ELF file, or else the URI that could not be read.
pub fn take_object(id: u64) -> Option<(u64, Result<Vec<u8>, String>)> {
    let (agent, source) = lock(&LOADED).objects.remove(&id)?;
    let image = match source {
        Source::Copy(image) => Ok(image),
        Source::Uri(uri) => read_uri(&uri).ok_or_else(|| String::from_utf8_lossy(&uri).into()),
    };
    Some((agent, image))
}

fn read_uri(uri: &[u8]) -> Option<Vec<u8>> {
    let (path, offset, size) = parse_uri(str::from_utf8(uri).ok()?)?;
    let file = sys::File::open(&CString::new(path).ok()?, false).ok()?;
    let rest = file.length().ok()?.checked_sub(offset)?;
    let (mut image, mut filled) =
        (vec![0; Some(size.unwrap_or(rest)).filter(|&size| size <= rest)?], 0);
    while filled < image.len() {
        filled +=
            file.read_at(&mut image[filled..], offset + filled).ok().filter(|&read| read > 0)?;
    }
    Some(image)
}

/// `file://PATH#offset=N&size=N` into the path, the offset and the size.
fn parse_uri(uri: &str) -> Option<(Vec<u8>, usize, Option<usize>)> {
    let mut parts = uri.strip_prefix("file://")?.split(['#', '?', '&']);
    let mut pieces = parts.next()?.split('%');
    let mut path = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        path.push(u8::from_str_radix(code, 16).ok()?);
        path.extend(rest.bytes());
    }
    let number = |key| {
        let digits = parts.clone().find_map(|part| part.strip_prefix(key))?;
        digits
            .strip_prefix("0x")
            .map_or_else(|| digits.parse(), |hex| usize::from_str_radix(hex, 16))
            .ok()
    };
    Some((path, number("offset=").unwrap_or(0), number("size=").filter(|&size| size > 0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_are_decoded() {
        assert_eq!(
            parse_uri("file:///a%20b/c%2B#offset=0x2000&size=37424"),
            Some((b"/a b/c+".into(), 8192, Some(37424)))
        );
        assert_eq!(parse_uri("file:///k.hsaco"), Some((b"/k.hsaco".into(), 0, None)));
        for broken in
            ["memory://7#offset=0x10&size=1", "file:///a%2", "file:///a%é0", "file:///%zz", ""]
        {
            assert_eq!(parse_uri(broken), None);
        }
    }
}
