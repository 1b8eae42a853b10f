//! Plans one file as a selection asks, and names its functions and loops.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use longpole_patch::{Candidate, Function, Planned, Skip, Wish};
use longpole_trace::text;
use longpole_unwind::{Lines, Signature};

use super::modules::{file_name, symbol_or_address};
use super::{Labels, Selection};
use crate::Error;

/// An ELF file in memory.
pub struct Binary {
    path: String,
    bytes: Vec<u8>,
    debug_file: Option<Vec<u8>>,
}

impl Binary {
    pub fn read(path: &Path) -> std::io::Result<Self> {
        let debug_file = longpole_patch::debug_file(path).and_then(|path| fs::read(path).ok());
        Ok(Self {
            path: text::from_bytes(path.as_os_str().as_encoded_bytes()),
            bytes: fs::read(path)?,
            debug_file,
        })
    }

    fn debug_image(&self) -> &[u8] {
        self.debug_file.as_deref().unwrap_or(&self.bytes)
    }

    /// With no selection, only what shows where a catch is gets patched.
    pub fn plan(&self, selection: Option<&Selection>) -> Result<Planned, longpole_patch::Error> {
        let lines = LazyLock::new(|| Lines::of(self.debug_image()));
        let wish = |function: &Candidate| {
            let address = function.address.into();
            let symbol = symbol_or_address(&self.path, address, function.symbol);
            let source = || Some(place(&lines.find_first(address)?).0.into());
            match selection.is_some_and(|selection| selection.chooses(function, &symbol, source)) {
                true => Wish::Trace,
                false if begins_a_catch(&symbol) => Wish::Watch,
                false => Wish::Ignore,
            }
        };
        let (loops, labels) = selection.map(|it| (it.loops, it.labels)).unwrap_or_default();
        let mut planned =
            longpole_patch::plan(&self.bytes, self.debug_file.as_deref(), loops, wish)?;
        let has_types = labels.result || labels.arguments;
        let types = if has_types {
            longpole_unwind::signatures(self.debug_image())
        } else {
            Default::default()
        };
        for index in 0..planned.functions.len() {
            let function = &planned.functions[index];
            if function.probe.is_none() && labels == Labels::default() {
                continue;
            }
            let owner =
                function.probe.map_or(function, |probe| &planned.functions[probe.owner as usize]);
            let mut name =
                with_types(self.name_of(owner), types.get(&owner.address.into()), labels);
            name.extend(
                function.probe.and_then(|probe| Some(format!(" [loop {}]", probe.begins?))),
            );
            let source = (labels.file || labels.line).then(|| source_of(function, &lines));
            name.extend(source.flatten().map(|source| {
                match (labels.file, labels.line, place(&source)) {
                    (true, true, (file, line)) => format!(" [{}:{line}]", file_name(file)),
                    (true, false, (file, _)) => format!(" [{}]", file_name(file)),
                    (_, _, (_, line)) => format!(" [{line}]"),
                }
            }));
            planned.functions[index].label = Some(name);
        }
        Ok(planned)
    }

    fn name_of(&self, function: &Function) -> String {
        text::demangle(&symbol_or_address(&self.path, function.address.into(), &function.symbol))
    }
}

/// A loop's probe may be in the middle of a line.
fn source_of(function: &Function, lines: &Lines) -> Option<String> {
    let address = function.address.into();
    lines.find_first(address).or_else(|| lines.find(address))
}

/// Splits `FILE:LINE`.
fn place(source: &str) -> (&str, &str) {
    source.rsplit_once(':').unwrap_or((source, ""))
}

/// A C++ name has its parameters already, and that of a template its result.
fn with_types(mut name: String, signature: Option<&Signature>, labels: Labels) -> String {
    let Some(Signature { result, parameters }) = signature else { return name };
    let has_result = name.split(['<', '(']).next().is_some_and(|start| start.contains(' '))
        && name.contains('<');
    if labels.arguments && !name.contains('(') {
        name = format!("{name}({})", parameters.join(", "));
    }
    if labels.result && !has_result { format!("{result} {name}") } else { name }
}

/// A catch calls one of these first, which tells us when and how far the stack was unwound.
fn begins_a_catch(symbol: &[u8]) -> bool {
    let is_rusts = || {
        let name = text::demangle(symbol);
        let path = name.split("::<").next().unwrap_or_default();
        path.starts_with("std::panicking::")
            && (path.ends_with("::do_catch") || path.ends_with("::cleanup"))
    };
    symbol == b"__cxa_begin_catch"
        || (symbol.windows(10).any(|part| part == b"9panicking") && is_rusts())
}

/// A function or a loop of a file.
pub struct Listed {
    pub name: String,
    /// With the selection's labels.
    pub label: String,
    /// Its source file's name, or else its binary's.
    pub module: String,
    pub bytes: u32,
    pub skipped: Option<Skip>,
}

impl Listed {
    pub fn overlaps(&self) -> bool {
        matches!(self.skipped, Some(Skip::JumpIntoEntry | Skip::EarlyCall))
    }
}

/// Those that `selection` chooses, whether or not they can be traced.
pub fn list_functions(path: &Path, selection: &Selection) -> Result<Vec<Listed>, Error> {
    let refuse = |cause: String| Error::File { path: path.into(), cause };
    let binary = Binary::read(path).map_err(|cause| refuse(cause.to_string()))?;
    let planned = binary.plan(Some(selection)).map_err(|cause| refuse(cause.to_string()))?;
    let lines = Lines::of(binary.debug_image());
    let listed = |function: &Function| {
        let source = source_of(function, &lines);
        let label = function.label.clone().unwrap_or_else(|| binary.name_of(function));
        Listed {
            name: if function.probe.is_some() { label.clone() } else { binary.name_of(function) },
            label,
            module: file_name(source.as_deref().map_or(&binary.path, |source| place(source).0))
                .into(),
            bytes: function.bytes,
            skipped: function.skipped,
        }
    };
    let is_listed = |it: &&Function| {
        it.wish == Wish::Trace && it.probe.is_none_or(|probe| probe.begins.is_some())
    };
    Ok(planned.functions.iter().filter(is_listed).map(listed).collect())
}
