//! `longpole view`, `analyze --gui` and the files that `--html` writes.

mod cache;
mod counters;
mod file;
mod of_trace;

use std::io::{ErrorKind, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use longpole_view::server::{Parameters, Refusal, Server};
use serde_json::{Value, json};

pub use counters::Counters;
pub use file::write_file;

use crate::inputs::Inputs;
use crate::print;
use of_trace::OfTrace;

/// rocprof-compute's. The same port each time lets a tunnel stay open.
const USUAL_PORT: u16 = 8050;

pub struct Content<'a> {
    /// As the user gave them.
    pub paths: &'a [PathBuf],
    pub inputs: Option<&'a Inputs>,
    pub counters: Option<Counters<'a>>,
}

/// Made when it is first asked for. A failure is kept too.
struct Lazy<T>(OnceLock<Result<T, String>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Lazy<T> {
    fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<&T, Refusal> {
        let made = self.0.get_or_init(|| make().map_err(|error| format!("{error:#}")));
        made.as_ref().map_err(|cause| Refusal::Failed(cause.clone()))
    }
}

fn failed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Failed(format!("{cause:#}"))
}

fn refused(refusal: Refusal) -> anyhow::Error {
    anyhow::anyhow!(if let Refusal::Failed(cause) = refusal {
        cause
    } else {
        "the page asked what is not known".into()
    })
}

struct Answers<'a> {
    info: Value,
    trace: Option<OfTrace<'a>>,
    counters: Option<Counters<'a>>,
}

impl<'a> Answers<'a> {
    fn new(Content { paths, inputs, counters }: Content<'a>) -> Result<Self> {
        let name = |path: &PathBuf| {
            path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
        };
        let trace = inputs.map(OfTrace::new).transpose()?;
        let info = json!({
            "title": Vec::from_iter(paths.iter().map(name)).join(", "),
            "trace": trace.as_ref().map(OfTrace::info).transpose()?,
            "has_counters": counters.is_some(),
        });
        Ok(Self { info, trace, counters })
    }

    fn answer(&self, question: &str, parameters: &Parameters) -> Result<Value, Refusal> {
        match (question, &self.trace, &self.counters) {
            ("info", ..) => Ok(self.info.clone()),
            ("formulas", _, Some(counters)) => Ok(counters.formulas.clone()),
            ("counters", _, Some(counters)) => Ok(counters.of_kernel(parameters.text("kernel"))),
            (_, Some(trace), _) => trace.answer(question, parameters),
            _ => Err(Refusal::Unknown),
        }
    }
}

/// Returns only if it cannot begin.
pub fn serve(content: Content, port: Option<u16>, may_open: bool) -> Result<()> {
    let answers = Answers::new(content)?;
    let server = match (Server::bind(port.unwrap_or(USUAL_PORT)), port) {
        (Err(cause), None) if cause.kind() == ErrorKind::AddrInUse => Server::bind(0),
        (server, _) => server,
    };
    let server = server.with_context(|| {
        format!(
            "cannot listen on port {}. Choose another, or 0 for any",
            port.unwrap_or(USUAL_PORT)
        )
    })?;
    print::to_stdout(server.url() + "\n")?;
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if is_set("SSH_CONNECTION") || is_set("SLURM_JOB_ID") {
        let (port, host) =
            (server.port, rustix::system::uname().nodename().to_string_lossy().into_owned());
        print::note(&format!(
            "to open that address on your own machine, first run there: ssh -N -L {port}:127.0.0.1:{port} {host}"
        ));
    } else if may_open
        && std::io::stdout().is_terminal()
        && (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY"))
    {
        let _ = Command::new("xdg-open")
            .arg(server.url())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
    print::note("serving that page. Ctrl-C ends it");
    std::thread::scope(|scope| {
        scope.spawn(|| answers.trace.as_ref().map(OfTrace::prepare));
        server.serve(&|question, parameters| {
            answers.answer(question, parameters).map(|it| it.to_string())
        });
    });
    Ok(())
}
