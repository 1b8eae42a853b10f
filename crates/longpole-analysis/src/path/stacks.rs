//! What the sampled call stacks say of each thread.

use longpole_trace::{Catalog, Error, Id, LaneId, Sample, StackId, Stall, Trace};

use super::labels::{Label, Labels, Speed};

/// Time in the language's runtime goes to its caller, as it does when functions are traced.
const RUNTIME_LIBRARIES: [&str; 14] = [
    "libc.so",
    "libc-",
    "libm.so",
    "libm-",
    "libpthread",
    "librt.so",
    "ld-linux",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libgomp",
    "libomp",
    "libiomp",
    "[vdso]",
];

/// Where a thread was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub label: Label,
    pub speed: Speed,
}

#[derive(Clone, Copy)]
pub struct Tick {
    pub time_ns: i64,
    pub weight_ns: i64,
    pub cost_ns: i64,
    pub site: Site,
}

#[derive(Clone, Copy)]
pub struct Pause {
    pub start_ns: i64,
    pub end_ns: i64,
    pub stall: Stall,
    pub site: Option<Site>,
}

/// Each list is in time order.
#[derive(Clone, Default)]
pub struct ThreadSamples {
    pub ticks: Vec<Tick>,
    pub pauses: Vec<Pause>,
}

pub struct Samples(Vec<ThreadSamples>);

impl Samples {
    pub fn load(trace: &Trace, labels: &Labels) -> Result<Self, Error> {
        let sites = sites(&trace.catalog, labels);
        let mut threads = vec![ThreadSamples::default(); trace.catalog.lanes.rows().len()];
        for Sample { lane, time_ns, weight_ns, stack, stall, cost_ns } in trace.rows()? {
            let (thread, site) =
                (&mut threads[lane.index()], stack.and_then(|stack| sites[stack.index()]));
            match (stall, weight_ns.filter(|&weight_ns| weight_ns > 0)) {
                (None, weight_ns) => thread.ticks.extend(site.map(|site| Tick {
                    time_ns,
                    weight_ns: weight_ns.unwrap_or(i64::MAX),
                    cost_ns: cost_ns.unwrap_or(0).max(0),
                    site,
                })),
                (Some(stall), Some(weight_ns)) => thread.pauses.push(Pause {
                    start_ns: time_ns,
                    end_ns: time_ns.saturating_add(weight_ns),
                    stall,
                    site,
                }),
                (Some(_), None) => {}
            }
        }
        for thread in &mut threads {
            thread.ticks.sort_by_key(|tick| tick.time_ns);
            thread.pauses.sort_by_key(|pause| pause.start_ns);
        }
        Ok(Self(threads))
    }

    pub fn of(&self, lane: LaneId) -> &ThreadSamples {
        &self.0[lane.index()]
    }
}

impl ThreadSamples {
    /// Where a call that lasted for that time was made.
    pub fn site_within(&self, start_ns: i64, end_ns: i64) -> Option<Site> {
        let pauses = &self.pauses[self.pauses.partition_point(|pause| pause.end_ns <= start_ns)..];
        let paused =
            pauses.iter().take_while(|pause| pause.start_ns < end_ns).find_map(|pause| pause.site);
        let tick = self.ticks.get(self.ticks.partition_point(|tick| tick.time_ns < start_ns));
        paused.or(tick.filter(|tick| tick.time_ns < end_ns).map(|tick| tick.site))
    }
}

/// For each stack, its innermost frame of the program's, and its innermost speed-up.
fn sites(catalog: &Catalog, labels: &Labels) -> Vec<Option<Site>> {
    let mut sites = Vec::<Option<Site>>::new();
    let mut reach_program = Vec::new();
    for stack in catalog.stacks.rows() {
        // Callers come first.
        let caller = stack.caller.map(StackId::index).filter(|&caller| caller < sites.len());
        let (outer, in_program) =
            caller.map_or((None, false), |caller| (sites[caller], reach_program[caller]));
        let is_program =
            stack.name.is_some_and(|name| !is_runtime(catalog.names[name].scope.as_deref()));
        let own = stack.name.map(|name| labels.of_name(name));
        let label = own.filter(|_| is_program || !in_program).or(outer.map(|site| site.label));
        let speed = own.map(|label| labels.speed(label)).filter(|&speed| speed != 0);
        sites.push(label.map(|label| Site {
            label,
            speed: speed.or(outer.map(|site| site.speed)).unwrap_or(0),
        }));
        reach_program.push(is_program || in_program);
    }
    sites
}

fn is_runtime(path: Option<&str>) -> bool {
    let file = path.and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    RUNTIME_LIBRARIES.iter().any(|library| file.starts_with(library))
}
