//! Hardware counters, which belong to a launch's event, and gauges, which are samples.

use std::collections::BTreeMap;

use longpole_trace::{AgentId, Counter, DispatchCounter, Domain, NameId, ProcessId, Trace};

use super::records::Launch;
use super::run::Run;
use crate::Error;
use crate::export::Record;
use crate::sqlite::rocpd::notes::{NOTHING, Notes};

/// Each with its correlation, which tells launches apart should a dispatch id come again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LaunchKey {
    Dispatch(u64, Option<u64>),
    Start(Option<i64>, Option<u64>),
}

impl LaunchKey {
    fn new(dispatch: Option<u64>, start_ns: Option<i64>, correlation: Option<u64>) -> Self {
        dispatch.map_or(Self::Start(start_ns, correlation), |id| Self::Dispatch(id, correlation))
    }
}

/// Of one process.
#[derive(Default)]
pub struct Measurements {
    launches: BTreeMap<(LaunchKey, Option<AgentId>), Vec<DispatchCounter>>,
    gauges: Vec<Counter>,
}

impl Measurements {
    pub fn by_process(trace: &Trace) -> Result<BTreeMap<ProcessId, Self>, Error> {
        let mut all = BTreeMap::<_, Self>::new();
        trace.visit_events(|counter: DispatchCounter| {
            let key = LaunchKey::new(counter.dispatch, counter.start_ns, counter.correlation);
            let launches = &mut all.entry(counter.process).or_default().launches;
            launches.entry((key, counter.agent)).or_default().push(counter);
            Ok::<(), Error>(())
        })?;
        trace.visit_events(|reading: Counter| {
            all.entry(reading.process).or_default().gauges.push(reading);
            Ok::<(), Error>(())
        })?;
        Ok(all)
    }

    pub fn take(&mut self, kernel: &Record) -> Vec<DispatchCounter> {
        let Record { detail, span, lane, .. } = kernel;
        let key = LaunchKey::new(detail.dispatch, Some(span.start_ns), detail.correlation);
        let mut take = |agent| {
            let exact = self.launches.remove(&(key, agent));
            // The launch or its counters may lack the correlation.
            exact.or_else(|| {
                let id = detail.dispatch?;
                let last =
                    LaunchKey::Dispatch(id, detail.correlation.is_none().then_some(u64::MAX));
                let (&other, _) = (self.launches.range((LaunchKey::Dispatch(id, None), None)..))
                    .take_while(|((key, _), _)| *key <= last)
                    .find(|((_, own), _)| *own == agent)?;
                self.launches.remove(&other)
            })
        };
        take(lane.agent).or_else(|| take(None)).unwrap_or_default()
    }
}

impl Run<'_> {
    pub fn remaining_measurements(&mut self, measurements: Measurements) {
        for (count, counters) in (1..).zip(measurements.launches.values()) {
            if let Some(first) = counters.first() {
                self.untraced_launch(first, count, counters);
            }
        }
        measurements.gauges.iter().for_each(|reading| self.gauge(reading))
    }

    fn untraced_launch(
        &mut self,
        first: &DispatchCounter,
        count: u64,
        counters: &[DispatchCounter],
    ) {
        let correlation = first.correlation.unwrap_or(0);
        let launch = Launch {
            name: first.kernel,
            detail: &first.launch_detail(),
            times: first.start_ns.zip(first.end_ns),
            event: self.event(Domain::Kernel.as_str(), correlation, correlation, NOTHING),
            thread: self.thread(first.thread.unwrap_or(self.main_thread())),
            agent: first.agent,
            kernel_id: first.kernel_id.unwrap_or(u64::from(first.kernel.0) + 1),
            dispatch: first.dispatch.unwrap_or(count),
            queue: first.queue.unwrap_or(0),
            stream: 0,
        };
        self.launch(&launch, &Notes { counters_only: Some(true), ..Notes::default() }, counters)
    }

    /// As rocprof-sys stores its own.
    fn gauge(&mut self, reading: &Counter) {
        let event = self.event(Domain::Counter.as_str(), 0, 0, NOTHING);
        let thread = self.thread(self.main_thread());
        let track = self.track(thread, &self.export.trace.catalog.names[reading.name].name);
        self.sample(track, reading.time_ns, event, &Notes::default());
        self.reading(event, reading.name, reading.agent, reading.value)
    }

    pub fn reading(&mut self, event: i64, name: NameId, agent: Option<AgentId>, value: f64) {
        let counter = self.counter(name, agent);
        self.rows
            .add("pmc_event", &[("event_id", &event), ("pmc_id", &counter), ("value", &value)]);
    }

    fn counter(&mut self, name: NameId, agent: Option<AgentId>) -> i64 {
        if let Some(&id) = self.counters.get(&(name, agent)) {
            return id;
        }
        let catalog = &self.export.trace.catalog;
        let (nid, pid, text) = (self.nid, self.pid, &catalog.names[name].name);
        let agent_id = agent.map(|agent| self.agent(Some(agent)));
        let id = self.rows.add(
            "info_pmc",
            &[
                ("nid", &nid),
                ("pid", &pid),
                ("agent_id", &agent_id),
                ("target_arch", &agent.map(|agent| catalog.agents[agent].kind.as_str())),
                ("name", text),
                ("symbol", text),
                ("component", &"rocm"),
                ("value_type", &"ABS"),
            ],
        );
        self.counters.insert((name, agent), id);
        id
    }
}
