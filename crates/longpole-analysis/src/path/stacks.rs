//! What the sampled call stacks say of each thread.

use longpole_trace::{Catalog, Error, Id, LaneId, Name, NameId, Sample, Stall, Trace};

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
/// The runtimes' ways of sleeping and waiting that are compiled into the program.
const RUNTIME_MODULES: [&str; 4] =
    ["std::thread::", "std::sys::", "std::sync::", "std::this_thread::"];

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

/// For each stack, the frame that best names it, and its innermost speed-up.
fn sites(catalog: &Catalog, labels: &Labels) -> Vec<Option<Site>> {
    let mut sites = Vec::<Option<(NameId, Speed)>>::new();
    for stack in catalog.stacks.rows() {
        // Callers come first.
        let outer = stack.caller.and_then(|caller| *sites.get(caller.index())?);
        sites.push(match (stack.name, outer) {
            (None, outer) => outer,
            (Some(own), outer) => {
                let (outer, outer_speed) = outer.unwrap_or((own, 0));
                let name =
                    if says_less(&catalog.names[own], &catalog.names[outer]) { outer } else { own };
                let speed = labels.speed(labels.of_name(own));
                Some((name, if speed == 0 { outer_speed } else { speed }))
            }
        });
    }
    sites
        .into_iter()
        .map(|site| site.map(|(name, speed)| Site { label: labels.of_name(name), speed }))
        .collect()
}

/// A function of a stripped library has only an address, and the entry point that led to it a name.
fn says_less(inner: &Name, outer: &Name) -> bool {
    let is_address = |name: &Name| name.name.contains(".so") && name.name.contains("+0x");
    (is_runtime(inner) && !is_runtime(outer))
        || (inner.scope == outer.scope && is_address(inner) && !is_address(outer))
}

fn is_runtime(name: &Name) -> bool {
    let file = name.scope.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    RUNTIME_LIBRARIES.iter().any(|library| file.starts_with(library))
        || RUNTIME_MODULES.iter().any(|module| name.name.starts_with(module))
}
