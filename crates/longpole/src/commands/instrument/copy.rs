//! `-o`: writes a copy that records by itself.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use longpole_patch::{Embedded, ProgramKind, Rewritten};
use longpole_record::{Program, Selection, list_functions};

use super::Request;
use crate::commands::own_binary;
use crate::print::{self, counted};

/// A program is looked for as a shell would, and a library as the loader would.
pub fn find(name: &OsStr) -> Result<PathBuf> {
    let beside = |folder: PathBuf| Some(folder.join(name)).filter(|path| path.is_file());
    let folders = [PathBuf::new()].into_iter().chain(
        crate::vendor::library_path([]).into_iter().filter(|_| !name.as_bytes().contains(&b'/')),
    );
    let path = match folders.into_iter().find_map(beside) {
        Some(path) => path,
        None => Program::find(name, &[])?.path().into(),
    };
    let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let problem = match longpole_patch::program_kind(file) {
        ProgramKind::Dynamic => return Ok(path),
        // A library needs no name of its own.
        ProgramKind::Static if longpole_patch::is_library(&fs::read(&path)?) => return Ok(path),
        ProgramKind::Script { .. } => {
            "it is a script. Give the program that it runs, or use --python"
        }
        ProgramKind::Unknown => "it is not an ELF program or library",
        kind => Program::obstacle_of(&kind).unwrap_or_default(),
    };
    bail!("cannot instrument {}: {problem}", path.display())
}

fn is_copy(path: &Path) -> bool {
    File::open(path).ok().and_then(longpole_patch::embedded_selection).is_some()
}

pub fn write(
    original: &Path,
    output: &Path,
    selection: &Selection,
    request: &Request,
    force: bool,
) -> Result<()> {
    let (shown, copy) = (original.display(), output.display());
    ensure!(!is_copy(original), "{shown} is an instrumented copy already. Give its original");
    let facts = original.metadata()?;
    if let Ok(there) = output.metadata() {
        ensure!(
            (there.dev(), there.ino()) != (facts.dev(), facts.ino()),
            "{copy} is the original, which is never changed. Give -o another path"
        );
        ensure!(there.is_file(), "{copy} is not a file. Give -o the path of the copy itself");
        ensure!(
            force || is_copy(output),
            "{copy} exists, and is no instrumented copy. Give -o another path, or add --force"
        );
    }
    let functions =
        list_functions(original, selection)?.iter().filter(|it| it.skipped.is_none()).count();
    ensure!(
        functions > 0,
        "no function of {shown} was chosen. See them with --print-available functions, and check -I, -E, -ME and -r"
    );

    let recorder = own_binary()?;
    let embedded = Embedded {
        recorder: recorder.as_os_str().as_bytes(),
        launch: &serde_json::to_vec(request)?,
        selection: &selection.to_embedded(),
    };
    let real = original.canonicalize()?;
    let rewritten =
        longpole_patch::rewrite(&fs::read(original)?, real.parent().unwrap_or(&real), &embedded);
    let Rewritten { head, tail_offset, tail } =
        rewritten.with_context(|| format!("cannot instrument {shown}"))?;
    let store = || {
        let folder = Path::new(".").join(output.parent().unwrap_or(output));
        fs::create_dir_all(&folder)?;
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(facts.mode() & 0o777 | 0o600))
            .tempfile_in(folder)?;
        file.as_file().write_all_at(&head, 0)?;
        file.as_file().write_all_at(&tail, tail_offset)?;
        std::io::Result::Ok(file.persist(output)?)
    };
    store().with_context(|| format!("cannot write {copy}"))?;
    if !request.flags.iter().any(|flag| flag == "--quiet") {
        print::note(&format!(
            "wrote {copy}, which records {} whenever it runs",
            counted(functions as u64, "function")
        ));
    }
    Ok(())
}
