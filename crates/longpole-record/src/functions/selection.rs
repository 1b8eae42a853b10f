//! Which files and functions the user has chosen.

use std::fs::File;
use std::path::Path;

use longpole_patch::Candidate;
use longpole_trace::text;
use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::modules::file_name;

const C_LIBRARIES: [&str; 8] =
    ["libc", "libm", "libmvec", "libdl", "librt", "libutil", "libpthread", "libgcc_s"];
const CPP_LIBRARIES: [&str; 3] = ["libstdc++", "libc++", "libc++abi"];
/// Drivers, profilers and allocators.
const NEVER_BY_DEFAULT: [&str; 10] = [
    "ld-",
    "libcuda.",
    "libcupti",
    "libnv",
    "libhsa",
    "librocprof",
    "libroctracer",
    "libamd_comgr",
    "libtcmalloc",
    "libjemalloc",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub executables: bool,
    pub libraries: Vec<Pattern>,
    /// Also every library that is not the system's.
    pub programs_libraries: bool,
    pub c_libraries: bool,
    /// Binaries and source files.
    pub excluded_files: Vec<Pattern>,
    /// If there are any, a function must match one.
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    /// A function of a chosen file that is traced whatever the rest say.
    pub main: Option<String>,
    /// Leaves out `std::` and the C++ runtime, unless a pattern names them.
    pub without_std: bool,
    pub least_bytes: u32,
    pub least_bytes_with_loop: u32,
    /// A function that calls through a pointer may be of any size.
    pub pointer_callers: bool,
    pub loops: bool,
    pub labels: Labels,
}

/// What a function's name is to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    pub file: bool,
    pub line: bool,
    pub result: bool,
    pub arguments: bool,
}

#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Regex::new(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

impl Pattern {
    /// A pattern is about the file's name, unless it has a slash.
    pub(crate) fn matches_file(&self, path: &str) -> bool {
        let has_slash = self.0.as_str().contains('/');
        !path.is_empty() && self.0.is_match(if has_slash { path } else { file_name(path) })
    }

    pub(crate) fn matches_any(&self, spellings: &[String]) -> bool {
        spellings.iter().any(|name| self.0.is_match(name))
    }
}

pub(crate) fn spellings(symbol: &[u8]) -> [String; 2] {
    [text::demangle(symbol), text::from_bytes(symbol)]
}

/// A template's name begins with the type that it returns.
fn is_of_std(name: &str) -> bool {
    let mut depth = 0;
    let mut outside = name.chars().filter(|&letter| {
        depth += i32::from(letter == '<');
        let is_outside = depth == 0;
        depth -= i32::from(letter == '>' && depth > 0);
        is_outside
    });
    let bare: String = outside.by_ref().take_while(|&letter| letter != '(').collect();
    let own = bare.split("::operator").next().unwrap_or_default().rsplit(' ').next();
    own.is_some_and(|own| ["std::", "__gnu_cxx::"].iter().any(|start| own.starts_with(start)))
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        !self.executables && !self.has_libraries()
    }

    pub fn has_libraries(&self) -> bool {
        !self.libraries.is_empty() || self.programs_libraries || self.c_libraries
    }

    /// As an instrumented copy holds it. A later release must read it, so it is JSON.
    pub fn to_embedded(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub(crate) fn embedded_in(path: &Path) -> Option<Self> {
        serde_json::from_slice(&longpole_patch::embedded_selection(File::open(path).ok()?)?).ok()
    }

    /// `paths` are the file's name as it was asked for, and as it was found.
    pub fn chooses_file(&self, paths: [&str; 2], is_executable: bool) -> bool {
        let is_in = |patterns: &[Pattern]| {
            patterns.iter().any(|pattern| paths.iter().any(|path| pattern.matches_file(path)))
        };
        let name = file_name(paths[1]);
        let stem = name.split(['.', '-']).next().unwrap_or_default();
        let by_default = match () {
            () if is_executable => self.executables,
            () if C_LIBRARIES.contains(&stem) => self.c_libraries,
            () if CPP_LIBRARIES.contains(&stem) => self.programs_libraries && !self.without_std,
            () => {
                self.programs_libraries
                    && !NEVER_BY_DEFAULT.iter().any(|start| name.starts_with(start))
            }
        };
        (by_default || is_in(&self.libraries)) && !is_in(&self.excluded_files)
    }

    /// `source` gives the file that the function was compiled from.
    pub(crate) fn chooses(
        &self,
        function: &Candidate,
        symbol: &[u8],
        source: impl Fn() -> Option<String>,
    ) -> bool {
        let is_main = self.main.as_ref().is_some_and(|main| {
            let [name, raw] = spellings(symbol);
            raw == *main || name.split('(').next() == Some(main)
        });
        let is_named = || {
            let spellings = spellings(symbol);
            let is_in = |patterns: &[Pattern]| patterns.iter().any(|it| it.matches_any(&spellings));
            let by_default =
                self.include.is_empty() && !(self.without_std && is_of_std(&spellings[0]));
            (by_default || is_in(&self.include)) && !is_in(&self.exclude)
        };
        let is_large = match (
            function.bytes >= self.least_bytes,
            function.bytes >= self.least_bytes_with_loop,
        ) {
            (plain, with_loop) if plain == with_loop => plain,
            (plain, _) => plain != (function.has_loop)(),
        };
        let has_no_name_rule =
            self.include.is_empty() && self.exclude.is_empty() && !self.without_std;
        let is_excluded = || {
            !self.excluded_files.is_empty()
                && source()
                    .is_some_and(|path| self.excluded_files.iter().any(|it| it.matches_file(&path)))
        };
        is_main
            || ((is_large || (self.pointer_callers && function.calls_pointers))
                && (has_no_name_rule || is_named())
                && !is_excluded())
    }
}

#[cfg(test)]
mod tests {
    use super::is_of_std;

    #[test]
    fn std_is_told_by_the_functions_own_name() {
        assert!(is_of_std(
            "void std::vector<int, std::allocator<int> >::_M_realloc_insert<int>(int&&)"
        ));
        assert!(is_of_std("std::basic_ostream<char>::operator<<(int)"));
        assert!(!is_of_std("std::vector<int, std::allocator<int> > make<int>(std::string)"));
        assert!(!is_of_std("solve(std::string)"));
    }
}
