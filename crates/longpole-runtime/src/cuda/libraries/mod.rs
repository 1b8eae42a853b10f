//! The calls of NCCL and nvJPEG, whose symbols are pointed at us when they are loaded.

mod nccl;
mod nvjpeg;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use longpole_spool::gpu::{Api, Parameter};

use crate::dynamic::Dynamic;
use crate::gpu::api::Function;
use crate::gpu::gate;
use crate::gpu::signatures::{self, Types};
use crate::loader::Module;
use crate::redirection::{self, Change};
use crate::thunks::{self, Wrapped};
use crate::{clock, session, sys, thread};

struct Library {
    api: Api,
    feature: u32,
    prefix: &'static str,
    /// A library is known by this function, since packages rename its file.
    known_by: &'static str,
    /// A line for each set of parameters: the functions less their prefix, a colon, and the parameters.
    declarations: &'static str,
    types: Types,
    is_loaded: AtomicBool,
    functions: OnceLock<Vec<Declared>>,
}

struct Declared {
    library: &'static Library,
    name: String,
    members: &'static str,
    function: OnceLock<Function>,
}

const REGISTERS: usize = 6;
/// NCCL's unique id is the most that any function takes on the stack.
const STACK_WORDS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy)]
struct Stack([usize; STACK_WORDS]);

#[repr(C)]
struct Arguments([usize; REGISTERS], Stack);

impl Library {
    fn functions(&'static self) -> &'static [Declared] {
        self.functions.get_or_init(|| {
            let lines = self.declarations.lines().filter_map(|line| line.split_once(':'));
            let of_line = |(names, members): (&'static str, &'static str)| {
                names.split_whitespace().map(move |name| Declared {
                    library: self,
                    name: format!("{}{name}", self.prefix),
                    members,
                    function: OnceLock::new(),
                })
            };
            lines.flat_map(of_line).collect()
        })
    }

    fn redirect(&'static self, module: &Module) -> Option<()> {
        let Some(symbols) = Dynamic::of(module) else { return Some(()) };
        let find = |name: &str| symbols.functions(&sys::c_string(name.as_bytes()));
        if find(self.known_by).is_empty() {
            return Some(());
        }
        self.is_loaded.store(true, Relaxed);
        let mut changes = Vec::new();
        for declared in self.functions() {
            for function in find(&declared.name) {
                let partner = std::ptr::from_ref(declared) as usize;
                let thunk = thunks::thunk(function.address, intercept as *const (), partner)?;
                changes.push(Change { function, thunk });
            }
        }
        // SAFETY: each thunk stands for its function, and the loader's lock keeps other threads out.
        unsafe { redirection::apply(module, changes) }
    }
}

/// Takes each module as it is loaded, which may be before it is relocated.
pub fn adopt(module: &Module) {
    // RCCL has NCCL's symbols, and is recorded with AMD's other libraries.
    if module.file_name().starts_with(b"librccl") {
        return;
    }
    for library in [&nccl::NCCL, &nvjpeg::NVJPEG] {
        if session::records(library.feature) && library.redirect(module).is_none() {
            let name = String::from_utf8_lossy(module.name());
            thread::warn(&format!("calls of {name} were not recorded: it cannot be hooked"));
        }
    }
}

/// A warning, if the kernel shows that NCCL is at work out of our sight.
pub fn hidden_behind(kernel: &[u8]) -> Option<&'static str> {
    let is_hidden = session::records(nccl::NCCL.feature) && !nccl::NCCL.is_loaded.load(Relaxed);
    let names = |part| String::from_utf8_lossy(kernel).contains(part);
    (is_hidden && ["ncclDevKernel", "ncclKernel"].into_iter().any(names)).then_some(
        "NCCL's kernels ran, but its calls were not recorded: it is linked statically. Link the \
         program with libnccl.so",
    )
}

/// With each one's place in [`Arguments`]. A struct goes on the stack, and so does whatever comes
/// after the registers are taken.
fn parameters(members: &str, types: Types) -> Vec<Parameter> {
    let (mut registers, mut stack) = (0, REGISTERS);
    let mut parameters = signatures::parameters(members, types);
    for parameter in &mut parameters {
        let words = parameter.kind.size_and_alignment().0.div_ceil(8);
        let next = if words == 1 && registers < REGISTERS { &mut registers } else { &mut stack };
        parameter.offset = 8 * *next as u32;
        *next += words;
    }
    parameters
}

/// The parameters of that function of NCCL, laid out as the members of a struct. RCCL has the same.
pub fn nccl_as_struct(name: &str) -> Option<Vec<Parameter>> {
    let declared = nccl::NCCL.functions().iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
    Some(signatures::parameters(declared.members, nccl::NCCL.types))
}

type Original = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, Stack) -> usize;

/// Copying more of the caller's stack than a function takes does no harm.
extern "C" fn intercept(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    stack: Stack,
    wrapped: Wrapped,
) -> usize {
    // Far above CUPTI's, which count from 1.
    static CORRELATIONS: AtomicU32 = AtomicU32::new(3 << 30);
    // SAFETY: `redirect` made the partner of a static, and the original gets its caller's arguments.
    let (declared, pass_on) = unsafe {
        let original = std::mem::transmute::<usize, Original>(wrapped.original().0);
        (&*(wrapped.partner().0 as *const Declared), move || original(a, b, c, d, e, f, stack))
    };
    let Declared { library, name, members, function } = declared;
    // A library calls its own functions too.
    let is_inside = &thread::current().gpu.is_in_library;
    if is_inside.replace(true) {
        return pass_on();
    }
    let function = function.get_or_init(|| {
        Function::new(library.api, name.as_bytes(), parameters(members, library.types))
    });
    let time = clock::now();
    let correlation = gate::is_open(time).then(|| CORRELATIONS.fetch_add(1, Relaxed));
    if let Some(correlation) = correlation {
        let arguments = Arguments([a, b, c, d, e, f], stack);
        // SAFETY: the parameters were laid out for this struct.
        unsafe { function.enter(time, correlation, (&raw const arguments).cast()) };
    }
    let result = pass_on();
    if let Some(correlation) = correlation {
        let has_status = !nccl::RETURN_TEXT.contains(&name.as_str());
        function.exit(clock::now(), correlation, has_status.then_some(result as i32));
    }
    is_inside.set(false);
    result
}
