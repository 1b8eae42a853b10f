//! What GPU work and the calls that wait for it are linked to.

pub mod collectives;
pub mod constructed;
pub mod real;
pub mod simulated;
pub mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use longpole_analysis::dependencies::{Dependencies, Link, LinkKind, Point};
use longpole_trace::Trace;
use serde_json::{Value, json};

use crate::support::Work;

struct Linked {
    trace: Trace,
    found: Dependencies,
}

impl Linked {
    fn of(trace: Trace) -> Self {
        Self { found: Dependencies::find(&trace).unwrap(), trace }
    }

    fn open(path: impl AsRef<Path>) -> Self {
        let found = longpole_formats::find(&[path.as_ref().to_owned()]).unwrap();
        let mut sources: Vec<_> = found.iter().map(|found| found.read().unwrap()).collect();
        longpole_formats::remove_duplicates(&mut sources).unwrap();
        Self::of(Trace::merge(sources.into_iter().map(|source| source.trace).collect()))
    }

    /// Links between threads and work, with the hubs that they pass through left out.
    fn flat_links(&self) -> Vec<Link> {
        let mut into: BTreeMap<Point, Vec<Link>> = BTreeMap::new();
        self.found.links.iter().for_each(|link| into.entry(link.to).or_default().push(*link));
        let is_hub = |point| matches!(point, Point::Hub(_));
        let mut open: Vec<_> =
            self.found.links.iter().filter(|it| !is_hub(it.to)).copied().collect();
        let (mut flat, mut seen) = (Vec::new(), BTreeSet::new());
        while let Some(link) = open.pop() {
            match link.from {
                _ if !seen.insert((link.kind, link.from, link.to)) => {}
                Point::Hub(_) => open.extend(into[&link.from].iter().map(|earlier| Link {
                    from: earlier.from,
                    inferred: link.inferred.or(earlier.inferred),
                    ..link
                })),
                _ => flat.push(link),
            }
        }
        flat
    }

    fn time_ns(&self, point: Point) -> i64 {
        match point {
            Point::Moment(_, time_ns) => time_ns,
            Point::Start(work) => self.found.work[work.0 as usize].start_ns,
            Point::End(work) => self.found.work[work.0 as usize].end_ns,
            Point::Hub(_) => unreachable!(),
        }
    }

    fn backward_links(&self) -> Vec<Link> {
        let is_backward = |link: &Link| self.time_ns(link.from) > self.time_ns(link.to);
        self.flat_links().into_iter().filter(is_backward).collect()
    }

    /// The work's name, or the call that ends there, or the time in microseconds.
    fn label(&self, point: Point) -> String {
        let name = match point {
            Point::Start(work) | Point::End(work) => Some(self.found.work[work.0 as usize].name),
            _ => {
                let mut waits = self.found.waits.iter();
                waits.find(|it| Point::Moment(it.lane, it.end_ns) == point).and_then(|it| it.call)
            }
        };
        let time = || (self.time_ns(point) / 1000).to_string();
        name.map_or_else(time, |name| self.trace.catalog.names[name].name.clone())
    }

    /// In order, as `a -> b`, or `a ~> b` if inferred.
    fn links(&self, kind: LinkKind) -> Vec<String> {
        let text = |link: Link| {
            let arrow = if link.inferred.is_some() { "~>" } else { "->" };
            format!("{} {arrow} {}", self.label(link.from), self.label(link.to))
        };
        let of_kind = self.flat_links().into_iter().filter(|link| link.kind == kind);
        let mut links: Vec<_> = of_kind.map(text).collect();
        links.sort();
        links
    }
}

/// The microseconds that a what-if would win on what [`Profile::write`] wrote.
fn gain(work: &Work, what_if: &str) -> i64 {
    let path = work.check(&format!("\"$LONGPOLE\" path ranks --format json --what-if '{what_if}'"));
    let path: Value = serde_json::from_str(&path).unwrap();
    let [before, after] = [&path, &path["what_if"]].map(|it| it["elapsed_ns"].as_i64().unwrap());
    (before - after) / 1000
}

/// Writes a trace as PyTorch does. Times are starts and ends in microseconds.
#[derive(Default)]
struct Profile {
    rank: u32,
    shift: i64,
    events: Vec<Value>,
    correlation: u64,
}

impl Profile {
    fn event(&mut self, category: &str, name: &str, times: (i64, i64), mut args: Value) {
        args["correlation"] = self.correlation.into();
        let is_call = category == "cuda_runtime";
        let (pid, tid) =
            if is_call { (100 + self.rank, json!(1)) } else { (0, args["stream"].clone()) };
        if !is_call {
            args["device"] = self.rank.into();
        }
        let (ts, dur) = (times.0 + self.shift, times.1 - times.0);
        self.events.push(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid,
            "ts": ts, "dur": dur, "args": args}));
    }

    fn call(&mut self, name: &str, times: (i64, i64)) -> &mut Self {
        self.correlation += 1;
        self.event("cuda_runtime", name, times, json!({}));
        self
    }

    /// Of the last call.
    fn work(&mut self, name: &str, stream: u32, times: (i64, i64)) -> &mut Self {
        let category = if name.starts_with("Memcpy") { "gpu_memcpy" } else { "kernel" };
        self.event(category, name, times, json!({"stream": stream}));
        self
    }

    fn launch(&mut self, at: i64, name: &str, stream: u32, times: (i64, i64)) -> &mut Self {
        self.call("cudaLaunchKernel", (at, at + 4)).work(name, stream, times)
    }

    /// Adds arguments to the last event.
    fn with(&mut self, args: Value) -> &mut Self {
        let known = self.events.last_mut().unwrap()["args"].as_object_mut().unwrap();
        known.extend(args.as_object().unwrap().clone());
        self
    }

    fn write(&self, work: &Work) -> &Self {
        let file = json!({"distributedInfo": {"rank": self.rank}, "traceEvents": self.events});
        fs::create_dir_all(work.path("ranks")).unwrap();
        fs::write(work.path(&format!("ranks/{}.json", self.rank)), file.to_string()).unwrap();
        self
    }

    fn linked(&self, work: &Work) -> Linked {
        self.write(work);
        let linked = Linked::open(work.path("ranks"));
        assert_eq!(linked.backward_links(), []);
        linked
    }
}
