//! Works out what a seccomp filter would do to the runtime's system calls.

use longpole_spool::layout::PAGE_BYTES;

use crate::sys;

/// All that the runtime makes once it has started, and `rt_sigreturn` for the timer's signal.
const OUR_CALLS: [u32; 29] = [
    2, 3, 4, 5, 8, 9, 10, 11, 13, 14, 15, 17, 24, 25, 28, 39, 73, 89, 98, 110, 157, 186, 202, 222,
    223, 226, 228, 234, 332,
];
const MOST_INSTRUCTIONS: usize = 4096;
/// How many branches on a call's arguments are followed before the worst is assumed.
const MOST_FORKS: u32 = 64;

/// `struct sock_filter`.
#[repr(C, packed)]
#[derive(Clone, Copy)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

/// `struct sock_fprog`.
#[repr(C)]
struct Program {
    length: u16,
    first: usize,
}

/// False also if the kernel is going to refuse what is at that address.
pub fn may_kill_us(address: usize) -> bool {
    let is_readable = |start: usize, bytes: usize| {
        let Some(last) = start.checked_add(bytes - 8).filter(|_| start != 0) else { return false };
        (start..last).step_by(PAGE_BYTES).chain([last]).all(sys::is_readable)
    };
    if !is_readable(address, size_of::<Program>()) {
        return false;
    }
    // SAFETY: it was just found readable.
    let Program { length, first } = unsafe { (address as *const Program).read_unaligned() };
    let length = usize::from(length);
    if !(1..=MOST_INSTRUCTIONS).contains(&length) || !is_readable(first, length * 8) {
        return false;
    }
    // SAFETY: likewise, and any bytes are instructions.
    let code = unsafe { std::slice::from_raw_parts(first as *const Instruction, length) };
    !OUR_CALLS.into_iter().all(|call| spares(code, call, None, &mut { MOST_FORKS }))
}

/// Whether the call is allowed or merely fails, whatever its arguments. `value` is the
/// accumulator, if that is known.
fn spares(mut code: &[Instruction], call: u32, mut value: Option<u32>, forks: &mut u32) -> bool {
    const X86_64: u32 = 0xc000_003e;
    const ERRNO_LOG_ALLOW: [u32; 3] = [0x0005, 0x7ffc, 0x7fff];
    while let Some((&Instruction { code: operation, if_true, if_false, constant }, rest)) =
        code.split_first()
    {
        let after = |skipped: u32| rest.get(skipped as usize..).unwrap_or_default();
        code = rest;
        match (operation & 7, operation) {
            // A return, of a constant or not.
            (6, _) => return operation == 0x06 && ERRNO_LOG_ALLOW.contains(&(constant >> 16)),
            (5, 0x05) => code = after(constant),
            (5, _) => {
                let outcome = value.and_then(|value| match operation {
                    0x15 => Some(value == constant),
                    0x25 => Some(value > constant),
                    0x35 => Some(value >= constant),
                    0x45 => Some(value & constant != 0),
                    _ => None,
                });
                if outcome.is_none() {
                    let Some(left) = forks.checked_sub(1) else { return false };
                    *forks = left;
                    if !spares(after(if_true.into()), call, value, forks) {
                        return false;
                    }
                }
                code = after(if outcome == Some(true) { if_true } else { if_false }.into());
            }
            // Loads from `struct seccomp_data`.
            (_, 0x20) if constant == 0 => value = Some(call),
            (_, 0x20) if constant == 4 => value = Some(X86_64),
            _ => value = None,
        }
    }
    false
}
