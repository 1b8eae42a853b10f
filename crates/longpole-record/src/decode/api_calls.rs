//! The calls of the GPU vendors' APIs, with their arguments.

use foldhash::HashMap;
use longpole_spool::gpu::{Api, Parameter, ValueKind};
use longpole_spool::wire::Wire;
use longpole_trace::store::{ArgumentLabel, Call, Calls};
use longpole_trace::{Domain, LaneId, NameId, Spans, Value, text};
use serde::{Deserialize, Serialize};

use super::Output;
use super::ranges::{Nest, Open};

pub fn domain(api: Api) -> Domain {
    match api {
        Api::Cuda => Domain::CudaApi,
        Api::Hip => Domain::HipApi,
        Api::Hsa => Domain::HsaApi,
        Api::Nccl => Domain::NcclApi,
        Api::Rccl => Domain::RcclApi,
        Api::Rocdecode => Domain::RocdecodeApi,
        Api::Jpeg => Domain::RocjpegApi,
    }
}

#[derive(Serialize, Deserialize)]
struct Slot {
    label: ArgumentLabel,
    /// A [`ValueKind`] as it came, since the spool's types have no other stored form.
    kind: Vec<u8>,
    offset: usize,
}

#[derive(Serialize, Deserialize)]
struct Function {
    name: NameId,
    domain: Domain,
    slots: Vec<Slot>,
}

/// Those of one image, by their ids.
#[derive(Default, Serialize, Deserialize)]
pub struct Functions {
    by_id: HashMap<u32, Function>,
    /// By their mangled names.
    #[serde(skip)]
    types: HashMap<Vec<u8>, String>,
}

impl Functions {
    pub fn add(
        &mut self,
        id: u32,
        api: Api,
        name: &[u8],
        parameters: Vec<Parameter>,
        out: &mut Output,
    ) {
        let slot = |Parameter { name, declared_type, kind, offset }| Slot {
            label: ArgumentLabel::new(&name, &declared_type),
            kind: kind.to_bytes(),
            offset: offset as usize,
        };
        self.by_id.entry(id).or_insert_with(|| Function {
            name: out.index.name(domain(api), b"", name),
            domain: domain(api),
            slots: parameters.into_iter().map(slot).collect(),
        });
    }
}

impl Slot {
    fn value(&self, values: &[u8]) -> Option<Value> {
        let kind = ValueKind::decode(&mut &self.kind[..])?;
        let bytes = values.get(self.offset..)?.get(..kind.size_and_alignment().0)?;
        let number =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Some(match kind {
            ValueKind::Pointer => Value::Pointer(number(bytes)),
            ValueKind::Unsigned { .. } => Value::Uint(number(bytes)),
            ValueKind::Signed { bytes: size } => {
                let unused = 64 - 8 * u32::from(size.clamp(1, 8));
                Value::Int((number(bytes) << unused).cast_signed() >> unused)
            }
            ValueKind::Float { bytes: 4 } => {
                Value::float(f32::from_bits(number(bytes) as u32).into())
            }
            ValueKind::Float { .. } => Value::float(f64::from_bits(number(bytes))),
            // As rocprofv3 writes it.
            ValueKind::Dim3 => {
                let [x, y, z] = [0, 4, 8].map(|at| number(&bytes[at..at + 4]));
                Value::Text(format!("{{z={z}, y={y}, x={x}}}"))
            }
            ValueKind::Bytes { alignment: 8, .. } => {
                let words: Vec<_> = bytes.chunks(8).map(|word| number(word).to_string()).collect();
                Value::Text(format!("{{{}}}", words.join(", ")))
            }
            ValueKind::Bytes { .. } => Value::Text(text::hex(bytes)),
        })
    }
}

/// A thread's open calls.
#[derive(Default, Serialize, Deserialize)]
pub struct ApiCalls {
    /// Each domain nests by itself.
    nests: Vec<(Domain, Nest<Call>)>,
    /// Calls that have ended, whose memory is used again.
    #[serde(skip)]
    spare: Vec<Call>,
}

impl ApiCalls {
    /// Returns false if the function was never described.
    pub fn enter(
        &mut self,
        (functions, id): (&Functions, u32),
        correlation: u32,
        values: &[u8],
        (lane, start_ns): (LaneId, i64),
    ) -> bool {
        let Some(Function { name, domain, slots }) = functions.by_id.get(&id) else { return false };
        let outer = self.nests.iter().filter(|(other, _)| other != domain);
        let outer = outer.filter_map(|(_, nest)| nest.innermost()).max_by_key(|open| open.start_ns);
        let mut call = self.spare.pop().unwrap_or_default();
        call.correlation = (correlation != 0).then_some(correlation.into());
        call.parent_correlation = outer.and_then(|open| open.detail.correlation);
        call.arguments.clear();
        for slot in slots {
            slot.value(values).inspect(|value| call.arguments.push(&slot.label, value));
        }
        self.nest(*domain).push(correlation, Open { lane, name: *name, start_ns, detail: call });
        true
    }

    /// Gives an open call the arguments that came as texts.
    pub fn describe(
        &mut self,
        api: Api,
        correlation: u32,
        texts: &[[&[u8]; 3]],
        functions: &mut Functions,
    ) {
        let Some(call) = self.nest(domain(api)).detail_of(correlation) else { return };
        call.arguments.clear();
        for &[name, mangled, value] in texts {
            let declared_type = functions.types.entry(mangled.into());
            let declared_type =
                declared_type.or_insert_with(|| text::demangle_type(&text::from_bytes(mangled)));
            let label = ArgumentLabel::new(&text::from_bytes(name), declared_type);
            call.arguments.push(&label, &Value::from_text(&text::from_bytes(value)));
        }
    }

    /// The call during which we were loaded has an exit and no entry, which is no fault.
    pub fn exit(
        &mut self,
        (functions, id): (&Functions, u32),
        correlation: u32,
        time_ns: i64,
        result: Option<i32>,
        out: &mut Calls,
    ) {
        let nest = functions.by_id.get(&id).map(|function| self.nest(function.domain));
        if let Some((span, call)) = nest.and_then(|nest| nest.pop(correlation, time_ns)) {
            out.push(span, &call, result.map(i64::from));
            self.spare.push(call);
        }
    }

    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        let open = self.nests.iter().flat_map(|(_, nest)| nest.unfinished(end_ns));
        open.for_each(|(span, call)| out.push_with(span, Some(call.detail())));
    }

    fn nest(&mut self, domain: Domain) -> &mut Nest<Call> {
        let place =
            self.nests.iter().position(|(known, _)| *known == domain).unwrap_or_else(|| {
                self.nests.push((domain, Nest::default()));
                self.nests.len() - 1
            });
        &mut self.nests[place].1
    }
}
