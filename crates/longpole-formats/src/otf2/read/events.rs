//! Turns one location's events into spans and gauges.

use foldhash::HashMap;
use longpole_trace::{
    AgentId, AgentKind, Argument, Builder, Counter, Detail, Domain, NameId, Span, copy_name, text,
};

use super::attributes::Attributes;
use super::definitions::{Definitions, Dialect};
use super::local::Local;
use super::messages::Message;
use super::names;
use super::pairing::{Call, Pairing};
use super::places::Place;
use super::steps::Steps;
use crate::otf2::codes::{event, location, types};
use crate::otf2::fields::{Fields, Typed};

/// Of a command. Each is a string of any length, given in a byte or two.
const MOST_WORDS: usize = 256;

/// What outlasts a location.
pub struct Shared<'a> {
    definitions: &'a Definitions,
    attributes: Attributes<'a>,
    steps: Steps<'a>,
    /// By region, category and whether it ran on a GPU.
    names: HashMap<(u32, Option<u32>, bool), Option<NameId>>,
    pub invalid: u64,
    pub samples: u64,
}

impl<'a> Shared<'a> {
    pub fn new(definitions: &'a Definitions, agents: HashMap<u64, AgentId>, job: u64) -> Self {
        let attributes = Attributes::new(definitions, agents);
        let steps = Steps::new(&definitions.communicators, job);
        Self { definitions, attributes, steps, names: HashMap::default(), invalid: 0, samples: 0 }
    }
}

pub struct LocationReader<'a, 'b> {
    shared: &'b mut Shared<'a>,
    local: &'b Local,
    place: &'b Place,
    builder: &'b mut Builder,
    /// The GPU that the location is part of.
    agent: Option<AgentId>,
    /// Negative, which the builder rejects, while it is not known.
    time_ns: i64,
    /// For the next event.
    attributes: Vec<(u32, Typed)>,
    pairing: Pairing,
    /// The latest calls to end, innermost first, which all have the same start and end.
    ended: Vec<Call>,
    ended_times: (i64, i64),
    /// A GPU's copies that are under way, by the id that their ends will have.
    copies: HashMap<u64, Call>,
    gauges: HashMap<u32, NameId>,
}

impl<'a, 'b> LocationReader<'a, 'b> {
    pub fn new(
        shared: &'b mut Shared<'a>,
        local: &'b Local,
        place: &'b Place,
        builder: &'b mut Builder,
    ) -> Self {
        Self {
            agent: place.lane.and_then(|lane| builder.catalog.lanes[lane].agent),
            shared,
            local,
            place,
            builder,
            time_ns: -1,
            attributes: Vec::new(),
            pairing: Pairing::new(place.order),
            ended: Vec::new(),
            ended_times: (0, 0),
            copies: HashMap::default(),
            gauges: HashMap::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, kind: u8, fields: Fields) {
        self.shared.invalid += u64::from(self.interpret(kind, fields).is_none());
        if !matches!(kind, event::TIMESTAMP | event::ATTRIBUTES) {
            self.attributes.clear();
        }
    }

    #[inline]
    fn interpret(&mut self, kind: u8, mut fields: Fields) -> Option<()> {
        let (definitions, local) = (self.shared.definitions, self.local);
        match kind {
            event::TIMESTAMP => {
                let ticks = local.global_time(fields.fixed(8)?);
                self.time_ns = ticks.map_or(-1, |ticks| definitions.clock.to_ns(ticks));
            }
            event::ATTRIBUTES => {
                for _ in 0..fields.id()? {
                    let id = local.global(types::ATTRIBUTE, fields.id()?);
                    let value = self.global_value(fields.typed()?);
                    self.attributes.push((id, value));
                }
            }
            event::ENTER => self.enter(local.global(types::REGION, fields.id()?))?,
            event::LEAVE => self.leave(local.global(types::REGION, fields.id()?)),
            event::CONTEXT_ENTER => self.enter(self.context_region(fields)?)?,
            event::CONTEXT_LEAVE => self.leave(self.context_region(fields)?),
            event::CONTEXT_SAMPLE => self.shared.samples += 1,
            // Ours follow from the allocations.
            event::METRIC if definitions.dialect != Dialect::Longpole => self.metric(fields)?,
            event::PARAMETER_STRING => self.parameter(types::STRING, fields)?,
            event::PARAMETER_INT => self.parameter(types::INT64, fields)?,
            event::PARAMETER_UINT => self.parameter(types::UINT64, fields)?,
            event::PROGRAM_BEGIN => self.program_begin(fields)?,
            event::THREAD_BEGIN => self.identify_thread(),
            event::PROGRAM_END => {
                let process = self.builder.catalog.processes.edit(self.place.process);
                process.end_ns = Some(self.time_ns);
                process.exit_code = fields.long()?.try_into().ok();
            }
            event::RMA_PUT | event::RMA_GET if self.agent.is_some() => {
                self.start_copy(kind, &Message::parse(kind, fields, local, definitions)?)?;
            }
            event::RMA_COMPLETE_BLOCKING | event::RMA_COMPLETE_NON_BLOCKING => {
                let (_window, id) = (fields.id()?, fields.long()?);
                if let Some(copy) = self.copies.remove(&id) {
                    self.add_span(copy);
                }
            }
            _ if Message::is_one(kind) => {
                let message = Message::parse(kind, fields, local, definitions)?;
                let rank = self.builder.catalog.processes[self.place.process].rank;
                message.add_to(self.pairing.innermost()?, rank, definitions, self.builder);
            }
            _ => {}
        }
        Some(())
    }

    fn global_value(&self, value: Typed) -> Typed {
        value.as_string().map_or(value, |id| Typed::string(self.local.global(types::STRING, id)))
    }

    fn context_region(&self, mut fields: Fields) -> Option<u32> {
        let context = self.local.global(types::CALLING_CONTEXT, fields.id()?);
        self.shared.definitions.context_regions.get(&context).copied()
    }

    fn call(&self, name: NameId, detail: Option<Box<Detail>>) -> Call {
        Call { name, start_ns: self.time_ns, flags: 0, detail, messages: Vec::new() }
    }

    #[inline]
    fn enter(&mut self, region: u32) -> Option<()> {
        let Shared { definitions, attributes, names, .. } = &mut *self.shared;
        let (category, on_gpu) = (attributes.category(&self.attributes), self.agent.is_some());
        let name = *names.entry((region, category, on_gpu)).or_insert_with(|| {
            Some(self.builder.full_name(names::name(definitions, region, category, on_gpu)?))
        });
        let mut call = self.call(name?, self.place.detail.clone());
        self.shared.attributes.apply(&self.attributes, &mut call);
        if let Some(call) = self.pairing.enter(region, call) {
            self.add_span(call);
        }
        Some(())
    }

    #[inline]
    fn leave(&mut self, region: u32) {
        if let Some(mut call) = self.pairing.leave(region, self.time_ns) {
            self.shared.attributes.apply(&self.attributes, &mut call);
            self.add_span(call);
        }
    }

    /// It ends now.
    #[inline]
    fn add_span(&mut self, call: Call) {
        if let Some(lane) = self.place.lane {
            self.shared.steps.add(&call, lane, self.time_ns, self.builder);
        }
        let times = (call.start_ns, self.time_ns);
        if times != self.ended_times {
            self.add_ended();
            self.ended_times = times;
        }
        self.ended.push(call);
    }

    /// Of spans with the same times, the builder takes the first that has a detail for the outer.
    #[inline]
    fn add_ended(&mut self) {
        let blank = (self.ended.len() > 1).then(Detail::default);
        while let Some(Call { name, flags, detail, .. }) = self.ended.pop() {
            let detail = detail.as_deref().or(blank.as_ref());
            match self.place.lane {
                Some(lane) => {
                    self.builder.flagged_span(lane, name, self.ended_times, flags, detail)
                }
                None => self.shared.invalid += 1,
            }
        }
    }

    /// Score-P shows a copy as a GPU's access to remote memory.
    fn start_copy(&mut self, kind: u8, access: &Message) -> Option<()> {
        let definitions = self.shared.definitions;
        let remote = (access.communicator.zip(access.peer)).and_then(|(communicator, rank)| {
            definitions.communicators.location(communicator, rank)
        });
        let remote = match remote.and_then(|id| definitions.location_kinds.get(&id)) {
            Some(&location::ACCELERATOR_STREAM) => AgentKind::Gpu,
            _ => AgentKind::Cpu,
        };
        let bytes = access.sent_bytes.or(access.received_bytes);
        let mut detail = Detail { bytes, ..Detail::default() };
        let name = if kind == event::RMA_PUT {
            detail.source_agent = self.agent;
            copy_name(AgentKind::Gpu, remote)
        } else {
            detail.agent = self.agent;
            copy_name(remote, AgentKind::Gpu)
        };
        let name = self.builder.name(Domain::MemoryCopy, name.as_bytes());
        let copy = self.call(name, Some(detail.into()));
        self.copies.insert(access.request?, copy).is_none().then_some(())
    }

    fn parameter(&mut self, kind: u8, mut fields: Fields) -> Option<()> {
        let definitions = self.shared.definitions;
        let parameter = self.local.global(types::PARAMETER, fields.id()?);
        let name =
            self.builder.text(definitions.bytes(*definitions.parameter_names.get(&parameter)?));
        let value = self.global_value(Typed { kind, bits: fields.long()? });
        let value = self.shared.attributes.value(value)?;
        let arguments = self.pairing.innermost()?.detail().arguments.get_or_insert_default();
        arguments.push(Argument::untyped(name, value));
        Some(())
    }

    fn metric(&mut self, mut fields: Fields) -> Option<()> {
        let definitions = self.shared.definitions;
        let members = definitions.metrics.get(&self.local.global(types::METRIC, fields.id()?))?;
        let count = fields.byte()?;
        for id in members.iter().take(count.into()) {
            let member = definitions.metric_members.get(id)?;
            let value = match (fields.byte()?, fields.long()?) {
                (types::DOUBLE, bits) => f64::from_bits(bits),
                (types::INT64, bits) => bits as i64 as f64,
                (_, bits) => bits as f64,
            };
            let value = Some(value * member.scale).filter(|value| value.is_finite())?;
            let name = *self.gauges.entry(*id).or_insert_with(|| {
                let name = definitions.text(member.name) + &self.place.gauge_suffix;
                self.builder.name(Domain::Counter, name.as_bytes())
            });
            let (process, agent, time_ns) = (self.place.process, self.agent, self.time_ns);
            self.builder.event(&Counter { name, process, agent, time_ns, value });
        }
        Some(())
    }

    fn program_begin(&mut self, mut fields: Fields) -> Option<()> {
        let mut words = vec![fields.id()?];
        for _ in 0..fields.id()? {
            words.push(fields.id()?);
        }
        let word = |id| self.shared.definitions.string(self.local.global(types::STRING, id));
        let pid = self.shared.attributes.number(&self.attributes, "ProcessId");
        let process = self.builder.catalog.processes.edit(self.place.process);
        process.command = text::command_line(words.into_iter().take(MOST_WORDS).filter_map(word));
        process.start_ns = self.time_ns;
        process.pid = pid.and_then(|pid| pid.try_into().ok()).unwrap_or(process.pid);
        self.identify_thread();
        Some(())
    }

    fn identify_thread(&mut self) {
        let tid = self.shared.attributes.number(&self.attributes, "ThreadId");
        if let (Some(tid), Some(lane), None) = (tid, self.place.lane, self.agent) {
            self.builder.catalog.lanes.edit(lane).number = tid;
        }
    }

    pub fn finish(mut self) {
        let pairing = std::mem::replace(&mut self.pairing, Pairing::new(self.place.order));
        let (unfinished, invalid) = pairing.finish();
        self.shared.invalid += invalid;
        let mut copies: Vec<_> = self.copies.drain().collect();
        copies.sort_unstable_by_key(|(id, _)| *id);
        for call in unfinished.chain(copies.into_iter().map(|(_, copy)| copy)) {
            self.add_span(Call { flags: call.flags | Span::UNFINISHED, ..call });
        }
        self.add_ended();
    }
}
