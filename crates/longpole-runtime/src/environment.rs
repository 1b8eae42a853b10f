//! Keeps our variables in the environment of programs that are started with one of their own.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use longpole_spool::launcher::{INVITATION_VARIABLE, RECORDER_VARIABLE};
use longpole_spool::{ASAN_SETTING, INJECTION_VARIABLES, SPOOL_VARIABLE};

use crate::sys::{self, Mapping};

pub const PRELOAD: &str = "LD_PRELOAD";

/// A null-terminated array of C strings, such as `argv`. It may itself be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Strings(*const *const c_char);

impl Strings {
    /// # Safety
    /// The array and its strings must be valid while the result is used.
    pub unsafe fn new(array: *const *const c_char) -> Self {
        Self(array)
    }

    fn pointers(self) -> impl Iterator<Item = *const c_char> {
        // SAFETY: reading stops at the terminating null.
        (0..).map_while(move |index| unsafe {
            (!self.0.is_null()).then(|| *self.0.add(index)).filter(|text| !text.is_null())
        })
    }

    pub fn iter<'a>(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: each pointer is a C string.
        self.pointers().map(|text| unsafe { sys::c_bytes(text) })
    }

    pub fn value<'a>(self, name: &str) -> Option<&'a [u8]> {
        self.iter().find_map(|entry| value_of(entry, name))
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    /// # Safety
    /// The array must be writable, and nobody else may be reading it.
    pub unsafe fn replace(self, is_it: impl Fn(&[u8]) -> bool, entry: &'static CStr) {
        if let Some(index) = self.iter().position(is_it) {
            // SAFETY: passed on to the caller.
            unsafe { self.0.cast_mut().add(index).write(entry.as_ptr()) };
        }
    }

    /// The array that lies just behind this one.
    ///
    /// # Safety
    /// There must be one, as the environment lies behind the arguments that the kernel passes.
    pub unsafe fn adjoining(self) -> Self {
        Self(self.0.wrapping_add(self.pointers().count() + 1))
    }

    /// What follows the terminating null, as the environment does in a call of `execle`.
    ///
    /// # Safety
    /// Another array's address must be stored there.
    pub unsafe fn following(self) -> Self {
        // SAFETY: passed on to the caller.
        Self(unsafe { *self.0.add(self.pointers().count() + 1) }.cast())
    }
}

pub fn value_of<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// Of a list such as that of [`PRELOAD`].
pub fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte)).filter(|item| !item.is_empty())
}

pub fn holds(list: &[u8], item: &[u8]) -> bool {
    items(list).any(|each| each == item)
}

/// What a child needs in order to be traced.
struct Needs {
    library: Vec<u8>,
    /// Each name, and its `NAME=value`.
    variables: Vec<(&'static str, CString)>,
}

static NEEDS: OnceLock<Needs> = OnceLock::new();

unsafe extern "C" {
    fn dladdr(address: *const c_void, info: &mut [*const c_char; 4]) -> c_int;
}

/// The path by which this library was loaded.
pub fn own_path() -> &'static [u8] {
    let mut info = [std::ptr::null(); 4];
    // SAFETY: `Dl_info` is four pointers, of which the first is the file's name.
    unsafe {
        dladdr((&raw const NEEDS).cast(), &mut info);
        sys::c_bytes(info[0])
    }
}

pub fn remember(environment: Strings) {
    NEEDS.get_or_init(|| Needs::new(own_path(), environment));
}

/// Calls `start` with `environment`, completed if need be. Safe after `vfork`: it uses no heap.
pub fn with_our_variables<T>(environment: Strings, start: impl FnOnce(Strings) -> T) -> T {
    match NEEDS.get() {
        Some(needs) if !needs.are_met_by(environment) => needs.complete(environment, start),
        _ => start(environment),
    }
}

impl Needs {
    fn new(library: &[u8], environment: Strings) -> Self {
        let entry = |name: &'static str| {
            let value = environment
                .value(name)
                .filter(|&value| !INJECTION_VARIABLES.contains(&name) || value == library)?;
            Some((name, CString::new([name.as_bytes(), b"=", value].concat()).ok()?))
        };
        let ours = [SPOOL_VARIABLE, INVITATION_VARIABLE, RECORDER_VARIABLE];
        let variables = INJECTION_VARIABLES.into_iter().chain(ours).filter_map(entry).collect();
        Self { library: library.to_vec(), variables }
    }

    /// The variables that are lists, each with the item that we put before the program's own.
    fn lists(&self) -> [(&'static str, &[u8]); 2] {
        [(PRELOAD, &self.library), (ASAN_SETTING.0, ASAN_SETTING.1.as_bytes())]
    }

    /// A launcher's daemon gives its ranks the variables from the host where the launch began. A
    /// spool other than ours under the same invitation is that host's.
    fn names_distant_spool(&self, environment: Strings) -> bool {
        let ours =
            |name| self.variables.iter().find_map(|(_, entry)| value_of(entry.to_bytes(), name));
        let invitation = ours(INVITATION_VARIABLE).filter(|path| !path.is_empty());
        invitation.is_some()
            && environment.value(INVITATION_VARIABLE) == invitation
            && environment.value(SPOOL_VARIABLE) != ours(SPOOL_VARIABLE)
    }

    fn are_met_by(&self, environment: Strings) -> bool {
        let is_listed =
            |(name, item)| environment.value(name).is_some_and(|list| holds(list, item));
        self.lists().into_iter().all(is_listed)
            && self.variables.iter().all(|(name, _)| environment.value(name).is_some())
            && !self.names_distant_spool(environment)
    }

    #[inline(never)]
    fn complete<T>(&self, environment: Strings, start: impl FnOnce(Strings) -> T) -> T {
        let lists = self.lists().map(|(name, item)| -> [&[u8]; 6] {
            match environment.value(name).unwrap_or_default() {
                [] => [name.as_bytes(), b"=", item, b"", b"", b"\0"],
                list if holds(list, item) => [name.as_bytes(), b"=", b"", b"", list, b"\0"],
                list => [name.as_bytes(), b"=", item, b":", list, b"\0"],
            }
        });
        let lengths = lists.map(|parts| parts.iter().map(|part| part.len()).sum::<usize>());
        let entries = environment.pointers().count() + self.variables.len() + lists.len() + 1;
        let words = entries + lengths.iter().sum::<usize>().div_ceil(8);

        // A mapping would stay behind in the parent of a `vfork`, so it is the second choice.
        let mut on_stack = [0usize; 768];
        let mapping = (words > on_stack.len()).then(|| Mapping::anonymous(words * 8));
        let room = match &mapping {
            None => on_stack.as_mut_ptr(),
            Some(Ok(mapping)) => mapping.address as *mut usize,
            Some(Err(_)) => return start(environment),
        };
        // SAFETY: `room` is `words` zeroed words: first the array, then the new lists.
        unsafe {
            let text = room.add(entries).cast::<u8>();
            for (offset, &byte) in lists.into_iter().flatten().flatten().enumerate() {
                text.add(offset).write(byte);
            }
            let replaced = self.names_distant_spool(environment).then_some(SPOOL_VARIABLE);
            let is_replaced = |entry| {
                replaced
                    .into_iter()
                    .chain(self.lists().map(|(name, _)| name))
                    .any(|name| value_of(entry, name).is_some())
            };
            let kept = environment.pointers().filter(|&entry| !is_replaced(sys::c_bytes(entry)));
            let missing = self
                .variables
                .iter()
                .filter(|(name, _)| replaced == Some(name) || environment.value(name).is_none());
            let all = kept
                .chain(missing.map(|(_, entry)| entry.as_ptr()))
                .chain([text, text.add(lengths[0])].map(|list| list.cast_const().cast()));
            for (index, entry) in all.enumerate() {
                room.add(index).write(entry as usize);
            }
            start(Strings::new(room.cast_const().cast()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_strings<T>(entries: &[String], body: impl FnOnce(Strings) -> T) -> T {
        let owned: Vec<_> =
            entries.iter().map(|entry| CString::new(entry.as_str()).unwrap()).collect();
        let array: Vec<_> =
            owned.iter().map(|entry| entry.as_ptr()).chain([std::ptr::null()]).collect();
        // SAFETY: both vectors outlive the call.
        body(unsafe { Strings::new(array.as_ptr()) })
    }

    fn completed(entries: &[String]) -> Vec<String> {
        let ours = [
            "LONGPOLE_SPOOL=/s",
            "NVTX_INJECTION64_PATH=/lp.so",
            "CUDA_INJECTION64_PATH=/other.so",
        ];
        let needs = with_strings(&ours.map(String::from), |ours| Needs::new(b"/lp.so", ours));
        with_strings(entries, |given| {
            needs.complete(given, |whole| {
                assert!(needs.are_met_by(whole));
                whole.iter().map(|entry| String::from_utf8_lossy(entry).into()).collect()
            })
        })
    }

    #[test]
    fn the_programs_own_lists_stay() {
        assert_eq!(
            completed(
                &["LD_PRELOAD=/x.so", "ASAN_OPTIONS=detect_leaks=0", "A=1"].map(String::from)
            ),
            [
                "A=1",
                "NVTX_INJECTION64_PATH=/lp.so",
                "LONGPOLE_SPOOL=/s",
                "LD_PRELOAD=/lp.so:/x.so",
                "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0"
            ]
        );
    }

    #[test]
    fn a_huge_environment_is_completed_too() {
        let given: Vec<_> = (0..5000).map(|n| format!("V{n}=x")).collect();
        let whole = completed(&given);
        assert_eq!(whole[..5000], given);
        assert_eq!(whole[5002..], ["LD_PRELOAD=/lp.so", "ASAN_OPTIONS=verify_asan_link_order=0"]);
    }
}
