//! The rocprofiler-sdk collector, on the stand-in for the SDK in `programs/amd/sdk_double`.

pub mod attachment;
pub mod job_scripts;
pub mod layouts;
pub mod measurements;
pub mod pitfalls;
pub mod profiles;
pub mod replays;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Output;
use std::sync::OnceLock;

use longpole_trace::{Batch, Detail, Domain, Error, Span, Trace};

use crate::support::{RECORDING, Report, Work, need_commands, real_trace, tool};

/// By the number in the library's name.
const ONE: u32 = 1;
const ZERO_6: u32 = 0;
/// Added to all times of a script, so that no work seems to precede its launch.
const LATER: i64 = 1 << 56;

/// What the double plays. Its commands are described in its source.
#[derive(Clone, Default)]
struct Script {
    operations: BTreeMap<String, BTreeSet<String>>,
    lines: Vec<String>,
}

impl Script {
    /// With HSA started on a CPU and a GPU, whose handles are 70 and 71, and the kernels `first` and `second`.
    fn of_one_gpu() -> Self {
        let mut script = Self::default();
        script.add("agent|70|0|CPU").add("agent|71|1|gfx90a").add("hsa");
        script.add("symbol|1|_Z5firstv.kd|8|0|16").add("symbol|2|_Z6secondv.kd|8|0|16");
        script
    }

    /// Words are separated by `|`.
    fn add(&mut self, line: &str) -> &mut Self {
        let words: Vec<_> = line.split('|').collect();
        let is_work = words[0].bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        if let Some(&[kind, name, ..]) =
            words.get(usize::from(!is_work)..).filter(|_| is_work || words[0] == "enter")
        {
            self.operations.entry(kind.into()).or_default().insert(name.into());
        }
        self.lines.push(words.join("\t"));
        self
    }

    /// Lasts 1 µs. `counters` are more words.
    fn kernel(&mut self, kernel: u32, correlation: i64, counters: &str) -> &mut Self {
        let start = LATER + correlation * 2000;
        let end = start + 1000;
        self.add(&format!("KERNEL_DISPATCH|done|{correlation}|{start}|{end}|71|1|{kernel}|{correlation}|0|0|64|1|1|128|1|1{counters}"))
    }

    fn launch(&mut self, kernel: u32, correlation: i64, stream: u64) -> &mut Self {
        self.add(&format!(
            "enter|HIP_RUNTIME_API|hipLaunchKernel|{correlation}|stream|Pv|{stream}"
        ));
        self.kernel(kernel, correlation, "").add("exit|0")
    }

    fn save(&self, work: &Work) {
        let operations = self.operations.iter().map(|(kind, names)| {
            format!("operations\t{kind}\t{}", Vec::from_iter(names.iter().cloned()).join("\t"))
        });
        let lines: Vec<_> = operations.chain(self.lines.iter().cloned()).collect();
        std::fs::write(work.path("script"), lines.join("\n") + "\n").unwrap();
    }

    /// The program must succeed.
    #[track_caller]
    fn trace(&self, work: &Work, flags: &str) -> Report {
        self.save(work);
        let (output, report) = trace(work, "", flags, "./player");
        assert!(output.status.success() && output.stdout.ends_with(b"played\n"), "{output:?}");
        report
    }
}

/// Puts the players into the folder, and rocprofiler-register and that SDK into its `rocm`.
fn install(work: &Work, release: u32) {
    static BUILT: OnceLock<Vec<(String, Vec<u8>)>> = OnceLock::new();
    let headers = tool("rocm-include");
    need_commands(&["gcc"]);
    let built = BUILT.get_or_init(|| {
        let own = Work::new();
        own.check(&format!("$SOURCES/amd/sdk_double/build.sh {headers}"));
        let read = |name: &str| (name.into(), std::fs::read(own.path(name)).unwrap());
        own.check("ls").lines().map(read).collect()
    });
    work.check("rm -rf rocm built; mkdir rocm built");
    for (name, bytes) in built {
        std::fs::write(work.path("built").join(name), bytes).unwrap();
    }
    // Copies, since a file that another test's child still has open for writing cannot be run.
    work.check(&format!(
        "install built/player* . && cp built/*register* built/*sdk.so.{release} rocm && $SOURCES/amd/null_driver/topology.sh topology 1"
    ));
}

const VARIABLES: &str = "export SDK_SCRIPT=script ROCPROFILER_KFD_TOPOLOGY=topology";

fn trace(work: &Work, variables: &str, flags: &str, program: &str) -> (Output, Report) {
    let output =
        work.run(&format!("{VARIABLES} {variables}; {}", Work::trace_line(flags, program)));
    assert!(work.path(RECORDING).exists(), "{output:?}");
    (output, work.report(RECORDING))
}

/// Without the one that a busy machine causes.
fn warnings(report: &Report) -> String {
    let all =
        report.0["health"]["warnings"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    all.filter(|text| !text.starts_with("threads waited")).collect()
}

struct Spans {
    trace: Trace,
    all: Vec<(Span, Detail)>,
}

impl Spans {
    fn recorded(work: &Work) -> Self {
        let (trace, all) = work.spans(RECORDING);
        Self { trace, all }
    }

    /// What rocprofv3 wrote on real hardware.
    fn real(path: &str) -> Self {
        Self::real_files(&[path.into()])
    }

    fn real_files(paths: &[String]) -> Self {
        let paths: Vec<_> = paths.iter().map(|path| real_trace(path).into()).collect();
        let found = longpole_formats::find(&paths).unwrap();
        let (trace, mut all) =
            (Trace::merge(found.iter().map(|it| it.read().unwrap().trace).collect()), Vec::new());
        let visit = |span: &Span, detail: Option<&Detail>| {
            all.push((*span, detail.cloned().unwrap_or_default()));
            Ok::<(), Error>(())
        };
        Batch::visit_in_order(trace.batches(), visit).unwrap();
        Self { trace, all }
    }

    fn of(&self, domain: Domain) -> impl Iterator<Item = &(Span, Detail)> {
        self.all
            .iter()
            .filter(move |(span, _)| self.trace.catalog.names[span.name].domain == domain)
    }

    fn name(&self, span: &Span) -> &str {
        &self.trace.catalog.names[span.name].name
    }
}
