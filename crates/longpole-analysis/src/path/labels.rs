//! What time is charged to: a name, and a class.

use foldhash::HashMap;
use longpole_trace::{Catalog, Domain, Id, Name, NameId, ProcessId};

use super::Speedup;
use super::graph::{Edge, Graph, Role, Tie};
use crate::dependencies::LinkKind;
use crate::work_class::WorkClass;

macro_rules! classes {
    ($($class:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Class {
            $($class,)*
        }

        impl Class {
            pub const ALL: &[Self] = &[$(Self::$class),*];

            pub fn as_str(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

classes! {
    Cpu = "cpu",
    Gpu = "gpu",
    Copy = "copy",
    Communication = "communication",
    LaunchLatency = "launch_latency",
    StreamGap = "stream_gap",
    WakeUp = "wake_up",
    Preempted = "preempted",
    Sleep = "sleep",
    Io = "io",
    Unknown = "unknown",
}

impl Class {
    pub(super) fn is_work(self) -> bool {
        !matches!(self, Self::Unknown | Self::Io | Self::WakeUp)
    }
}

/// A name's text. Names that differ only in domain or file have one label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(pub u32);

/// One more than the index of the speed-up that applies, or zero.
pub type Speed = u16;

const LAUNCH: Label = Label(0);
const GAP: Label = Label(1);
const IDLE: Label = Label(2);
const START_UP: Label = Label(3);
const WAKE_UP: Label = Label(4);
const BEFORE: Label = Label(5);
const AFTER: Label = Label(6);
const FIXED: [&str; 7] = [
    "(launch latency)",
    "(gap between GPU operations)",
    "(GPU idle before an operation whose launch is not in the trace)",
    "(starting a thread or process)",
    "(hand-over between threads)",
    "(before a lane's first record)",
    "(after the last record)",
];

/// A GPU needs no longer to go from one queued operation to the next.
const LONGEST_PLAIN_GAP_NS: i64 = 20_000;
/// A synchronisation that goes on for longer waits for work that the trace lacks.
pub const LONGEST_PLAIN_SYNC_NS: i64 = 2_000_000;

/// How a span on a thread names its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// It is not something that a thread does.
    Absent,
    /// A sample says more.
    Marker,
    /// Of the program's own. It names the system calls that it makes too.
    Code {
        is_probed: bool,
    },
    System(Class),
    Call(Class),
    GpuSync,
}

pub struct Labels {
    pub texts: Vec<String>,
    /// The labels below this are made up, and the others are names.
    first_name: usize,
    of_names: Vec<Label>,
    of_processes: Vec<Label>,
    natures: Vec<Nature>,
    work_classes: Vec<Class>,
    speeds: Vec<Speed>,
}

impl Labels {
    pub fn new(catalog: &Catalog, speedups: &[Speedup]) -> Self {
        let (mut texts, mut known) = (FIXED.map(String::from).to_vec(), HashMap::default());
        let mut label = |text: String| {
            *known.entry(text).or_insert_with_key(|text| {
                texts.push(text.clone());
                Label(texts.len() as u32 - 1)
            })
        };
        let processes = catalog.processes.rows().iter();
        let of_processes: Vec<_> =
            processes.map(|process| label(unnamed_code(&process.command))).collect();
        let first_name = of_processes.iter().max().map_or(FIXED.len(), |last| last.0 as usize + 1);
        let names = catalog.names.rows();
        let of_names = names.iter().map(|name| label(name.name.clone())).collect();
        let mut labels = Self {
            speeds: vec![0; texts.len()],
            texts,
            first_name,
            of_names,
            of_processes,
            natures: names.iter().map(nature).collect(),
            work_classes: names.iter().map(work_class).collect(),
        };
        for (speedup, speed) in speedups.iter().zip(1..=Speed::MAX) {
            for label in labels.matching(speedup) {
                labels.speeds[label] = speed;
            }
        }
        labels
    }

    /// The made-up labels count only where no name matches, since they have common words in them.
    pub fn matching(&self, speedup: &Speedup) -> Vec<usize> {
        let matches = |&label: &usize| speedup.pattern.is_match(&self.texts[label]);
        let names: Vec<_> = (self.first_name..self.texts.len()).filter(matches).collect();
        if names.is_empty() { (0..self.first_name).filter(matches).collect() } else { names }
    }

    pub fn of_name(&self, name: NameId) -> Label {
        self.of_names[name.index()]
    }

    pub fn of_unnamed_code(&self, process: ProcessId) -> Label {
        self.of_processes[process.index()]
    }

    pub fn is_unnamed_code(&self, label: Label) -> bool {
        (FIXED.len()..self.first_name).contains(&(label.0 as usize))
    }

    pub fn nature(&self, name: NameId) -> Nature {
        self.natures[name.index()]
    }

    pub fn speed(&self, label: Label) -> Speed {
        self.speeds[label.0 as usize]
    }

    pub fn text(&self, label: Label) -> &str {
        &self.texts[label.0 as usize]
    }

    /// For an edge that is not a thread's own work.
    #[inline]
    pub fn of_edge(&self, graph: &Graph, node: usize, edge: &Edge) -> (Label, Class) {
        let role = graph.nodes[node].role;
        let name = match role {
            Role::Return(call) => call,
            Role::End(name) => Some(name),
            _ => None,
        };
        let label = name.map_or(WAKE_UP, |name| self.of_name(name));
        let was_launched = || {
            let mut edges = graph.edges_to(node).iter();
            edges.any(|edge| edge.tie == Tie::Link(LinkKind::Launch))
        };
        match (edge.tie, role) {
            (Tie::Frame, Role::Finish) => (AFTER, Class::Unknown),
            (Tie::Frame, _) => (BEFORE, Class::Unknown),
            (Tie::Link(LinkKind::Message | LinkKind::Collective), _) => {
                (label, Class::Communication)
            }
            (_, Role::End(name)) => (label, self.work_classes[name.index()]),
            (Tie::Link(LinkKind::Launch), Role::Start(_, Some(call))) => {
                (self.of_name(call), Class::LaunchLatency)
            }
            (Tie::Link(LinkKind::Launch), _) => (LAUNCH, Class::LaunchLatency),
            (_, Role::Start(..)) if edge.weight_ns <= LONGEST_PLAIN_GAP_NS || was_launched() => {
                (GAP, Class::StreamGap)
            }
            (_, Role::Start(..)) => (IDLE, Class::Unknown),
            (Tie::Link(LinkKind::Spawn), _) => (START_UP, Class::WakeUp),
            _ if edge.weight_ns > LONGEST_PLAIN_SYNC_NS
                && name.is_some_and(|name| self.nature(name) == Nature::GpuSync)
                && edge.inference != 0 =>
            {
                (label, Class::Unknown)
            }
            _ => (label, Class::WakeUp),
        }
    }
}

fn unnamed_code(command: &str) -> String {
    match command.split(' ').next().and_then(|program| program.rsplit('/').next()) {
        None | Some("") => "(unnamed host code)".into(),
        Some(program) => format!("(unnamed code of {})", program.trim_matches('\'')),
    }
}

fn work_class(name: &Name) -> Class {
    match WorkClass::of(name) {
        Some(WorkClass::Copy) => Class::Copy,
        Some(WorkClass::Communication) => Class::Communication,
        _ => Class::Gpu,
    }
}

fn nature(name: &Name) -> Nature {
    let has = |words: &[&str]| words.iter().any(|word| name.name.contains(word));
    match name.domain {
        Domain::Marker => Nature::Marker,
        Domain::Function => Nature::Code { is_probed: true },
        Domain::Operator | Domain::Python | Domain::Other => Nature::Code { is_probed: false },
        Domain::OsRuntime => Nature::System(system_class(&name.name)),
        Domain::MpiApi => Nature::Call(Class::Communication),
        domain if domain.may_launch() && has(&["Synchronize", "signal_wait"]) => Nature::GpuSync,
        domain if !crate::work_class::is_of_threads(domain) => Nature::Absent,
        _ => Nature::Call(Class::Cpu),
    }
}

fn system_class(call: &str) -> Class {
    const WAITS: [&str; 12] = [
        "pthread_",
        "sem_",
        "mtx_",
        "cnd_",
        "thrd_",
        "futex",
        "wait",
        "sigsuspend",
        "pause",
        "system",
        "pclose",
        "syscall",
    ];
    const IO: [&str; 15] = [
        "select", "read", "write", "recv", "send", "accept", "connect", "sync", "open", "close",
        "flock", "flush", "gets", "puts", "splice",
    ];
    let has = |words: &[&str]| words.iter().any(|word| call.contains(word));
    match call {
        _ if call.contains("sleep") => Class::Sleep,
        _ if call.contains("poll") => Class::Io,
        _ if has(&["create", "signal", "broadcast", "unlock", "post"]) => Class::Cpu,
        _ if has(&WAITS) => Class::Unknown,
        _ if has(&IO) => Class::Io,
        _ => Class::Cpu,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn system_calls_are_classed_by_what_they_wait_for() {
        let classes = [
            (Class::Sleep, &["usleep", "clock_nanosleep", "thrd_sleep"][..]),
            (Class::Io, &["epoll_wait", "pread64", "fsync", "recvmsg"]),
            (
                Class::Unknown,
                &["pthread_cond_wait", "pthread_mutex_lock", "waitpid", "sem_timedwait"],
            ),
            (Class::Cpu, &["pthread_create", "pthread_cond_signal", "mmap", "ioctl"]),
        ];
        for (class, calls) in classes {
            calls.iter().for_each(|call| assert_eq!(system_class(call), class, "{call}"));
        }
    }
}
