//! Finds the program, and what would keep it from being traced.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use longpole_patch::ProgramKind;
use longpole_trace::text;
use rustix::fs::Access;

use crate::Error;

#[derive(Clone)]
pub struct Program {
    /// As the user gave it, with its arguments.
    words: Vec<OsString>,
    path: PathBuf,
    kind: ProgramKind,
    is_instrumented: bool,
}

impl Program {
    pub fn find(name: &OsStr, arguments: &[OsString]) -> Result<Self, Error> {
        let refuse =
            |problem: &str| Error::Program { program: name.into(), problem: problem.into() };
        let path = if name.as_bytes().contains(&b'/') {
            Some(PathBuf::from(name))
        } else {
            search_path(name)
        };
        let path = path.ok_or_else(|| match Path::new(name).is_file() {
            true => refuse(&format!(
                "it is not on the PATH. For the file in this folder, write ./{}",
                name.display()
            )),
            false => refuse("it is not on the PATH. Check its spelling, or give its path"),
        })?;
        match path.metadata() {
            Err(cause) => return Err(refuse(&format!("{cause}. Check its path"))),
            Ok(metadata) if !metadata.is_file() => {
                return Err(refuse("it is not a file. Give the path of a program"));
            }
            Ok(_) => {}
        }
        // A program that can be run but not read is taken on trust.
        let kind = File::open(&path).map_or(ProgramKind::Dynamic, longpole_patch::program_kind);
        if kind == ProgramKind::Unknown {
            return Err(refuse(
                "it is neither an ELF program nor a script that starts with #!. Name its interpreter before it",
            ));
        }
        if !is_executable(&path) {
            return Err(refuse(
                "it is not executable. Use chmod +x, or name its interpreter before it",
            ));
        }
        Ok(Self { words: [&[name.into()], arguments].concat(), path, kind, is_instrumented: false })
    }

    /// That of a process which is running.
    pub fn of_process(pid: u32) -> Result<Self, Error> {
        let path = crate::loaded_files(pid)?.into_iter().find(|file| file.1).unwrap_or_default().0;
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
        let kind = File::open(format!("/proc/{pid}/exe"))
            .map_or(ProgramKind::Dynamic, longpole_patch::program_kind);
        Ok(Self {
            words: words.map(|word| OsStr::from_bytes(word).into()).collect(),
            path,
            kind,
            is_instrumented: false,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Has the program called by another name than its path.
    pub fn called(mut self, name: &OsStr) -> Self {
        self.words[0] = name.into();
        self
    }

    /// For one that has started us, and would do so again if it were run untraced.
    pub fn instrumented(self) -> Self {
        Self { is_instrumented: true, ..self }
    }

    /// Replaces this process with the program, untraced.
    pub fn run_instead(&self) -> Error {
        let untraced = self.is_instrumented.then_some(("LONGPOLE_UNTRACED", "1"));
        self.failed_to_start(&self.command().envs(untraced).exec())
    }

    pub fn is_instrumented(&self) -> bool {
        self.is_instrumented
    }

    pub fn name(&self) -> String {
        text::from_bytes(self.path.file_name().unwrap_or_default().as_bytes())
    }

    pub fn interpreter(&self) -> Option<&str> {
        if let ProgramKind::Script { interpreter } = &self.kind { Some(interpreter) } else { None }
    }

    /// Why the runtime cannot be loaded into it, with the remedy.
    pub fn obstacle(&self) -> Option<&'static str> {
        Self::obstacle_of(&self.kind)
    }

    pub fn obstacle_of(kind: &ProgramKind) -> Option<&'static str> {
        match kind {
            ProgramKind::Static => Some(
                "it is statically linked, so no library can be loaded into it. Link it dynamically",
            ),
            ProgramKind::Musl => {
                Some("it is linked against musl, and longpole needs glibc. Build it against glibc")
            }
            ProgramKind::OtherArchitecture => {
                Some("it is not a 64-bit x86 program. Build it for x86-64")
            }
            _ => None,
        }
    }

    /// Fails if there is an [`Self::obstacle`] that running the program would not get past:
    /// any with `for_functions`, or else one that makes its loader choke on our library.
    pub fn check(&self, for_functions: bool) -> Result<(), Error> {
        match self.obstacle().filter(|_| for_functions || self.kind != ProgramKind::Static) {
            Some(problem) => Err(Error::Untraceable { program: self.path.clone(), problem }),
            None => Ok(()),
        }
    }

    pub fn command_line(&self) -> String {
        text::command_line(self.words.iter().map(|word| word.as_bytes()))
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(&self.words[0]).args(&self.words[1..]);
        super::signals::restore_in(&mut command);
        command
    }

    pub(crate) fn failed_to_start(&self, cause: &io::Error) -> Error {
        let problem = match (cause.kind(), self.interpreter()) {
            (io::ErrorKind::NotFound, Some(interpreter)) if interpreter.ends_with('\r') => {
                "its first line ends with a carriage return. Convert it with dos2unix".into()
            }
            (io::ErrorKind::NotFound, Some(interpreter)) => {
                format!("its interpreter {interpreter} does not exist. Correct its first line")
            }
            (io::ErrorKind::NotFound, None) => {
                "its dynamic loader does not exist here. Check it with `ldd`".into()
            }
            _ => cause.to_string(),
        };
        Error::Program { program: self.path.clone(), problem }
    }
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

fn search_path(name: &OsStr) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    // An empty entry is the working folder.
    std::env::split_paths(&folders)
        .map(|folder| Path::new(".").join(folder).join(name))
        .find(|path| is_executable(path))
}
