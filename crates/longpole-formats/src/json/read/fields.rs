//! The keys of one record, of whatever kind and release, before their numbers are looked up.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{Argument, Builder, Detail, text};

use crate::json::arguments::{Class, value_of_variant};
use crate::json_reader::{Fault, JsonReader, parse_u64, parse_whole_float};

#[derive(Default)]
pub struct Fields {
    /// What needs no looking up.
    pub detail: Detail,
    pub kind: Option<u64>,
    pub operation: Option<u64>,
    pub start: Option<u64>,
    pub end: Option<u64>,
    /// Of a record that tells of one moment.
    pub time: Option<u64>,
    pub external: Option<u64>,
    /// Builds of spring 2025 have this beside the external id.
    pub rename: Option<u64>,
    pub agent: Option<u64>,
    pub source_agent: Option<u64>,
    pub destination_agent: Option<u64>,
    pub scope: Option<String>,
    /// Each counter's id, and its sum over the hardware's instances.
    pub counters: Vec<(Option<u64>, f64)>,
    pub instruction: Option<u64>,
    pub exec_mask: Option<u64>,
    pub issued: Option<bool>,
    pub instruction_type: Option<Arc<str>>,
    pub stall_reason: Option<Arc<str>>,
    pub wave_count: Option<u32>,
}

/// Keeps what repeats from record to record.
#[derive(Default)]
pub struct Parser {
    types: HashMap<Box<[u8]>, (Arc<str>, Class)>,
    names: HashMap<Box<[u8]>, Arc<str>>,
    spare_arguments: Vec<Argument>,
    value: String,
}

impl Parser {
    pub fn read(
        &mut self,
        json: &mut JsonReader,
        fields: &mut Fields,
        builder: &mut Builder,
    ) -> Result<(), Fault> {
        if let Some(arguments) = fields.detail.arguments.take() {
            self.spare_arguments = arguments;
            self.spare_arguments.clear();
        }
        *fields = Fields::default();
        self.members(json, fields, builder)
    }

    /// No key has two meanings, so the objects inside a record are read as part of it.
    fn members(
        &mut self,
        json: &mut JsonReader,
        fields: &mut Fields,
        builder: &mut Builder,
    ) -> Result<(), Fault> {
        json.object(|json, key| {
            let detail = &mut fields.detail;
            match key {
                b"dispatch_info" | b"dispatch_data" | b"record" | b"snapshot"
                | b"correlation_id" | b"corr_id" => self.members(json, fields, builder)?,
                b"kind" => fields.kind = json.u64()?,
                b"operation" => fields.operation = json.u64()?,
                b"start_timestamp" => fields.start = json.u64()?,
                b"end_timestamp" => fields.end = json.u64()?,
                b"timestamp" => fields.time = json.u64()?,
                b"thread_id" => detail.thread = nonzero(json)?,
                b"internal" => detail.correlation = nonzero(json)?,
                b"ancestor" => detail.parent_correlation = nonzero(json)?,
                b"external" => fields.external = id(json)?,
                b"kernel_rename_val" => fields.rename = nonzero(json)?,
                b"agent_id" => fields.agent = id(json)?,
                b"src_agent_id" => fields.source_agent = id(json)?,
                b"dst_agent_id" => fields.destination_agent = id(json)?,
                b"stream_id" => detail.stream = id(json)?,
                b"queue_id" => detail.queue = id(json)?,
                b"kernel_id" => detail.kernel_id = json.u64()?,
                b"dispatch_id" => detail.dispatch = json.u64()?,
                b"private_segment_size" => detail.scratch_bytes = small(json)?,
                b"group_segment_size" => detail.shared_bytes = small(json)?,
                b"arch_vgpr_count" => detail.registers = small(json)?,
                b"sgpr_count" => detail.scalar_registers = small(json)?,
                b"grid_size" => [detail.grid_x, detail.grid_y, detail.grid_z] = sizes(json)?,
                b"workgroup_size" => {
                    [detail.workgroup_x, detail.workgroup_y, detail.workgroup_z] =
                        sizes(json)?.map(|size| size?.try_into().ok())
                }
                b"bytes" | b"allocation_size" => detail.bytes = json.u64()?,
                b"address" | b"starting_address" | b"dst_address" => detail.address = id(json)?,
                b"src_address" => detail.source_address = id(json)?,
                b"flags" => detail.scratch_flags = small(json)?,
                b"args" => detail.arguments = self.arguments(json, builder)?,
                b"retval" => detail.result = result(json)?,
                b"scope" => fields.scope = Some(json.text()?),
                b"records" => json.array(|json| add_counter(json, &mut fields.counters))?,
                b"inst_index" => fields.instruction = json.u64()?,
                b"exec_mask" => fields.exec_mask = json.u64()?,
                b"wave_issued" => fields.issued = json.u64()?.map(|issued| issued != 0),
                b"inst_type" => fields.instruction_type = shared_text(json, builder)?,
                b"stall_reason" => fields.stall_reason = shared_text(json, builder)?,
                b"wave_cnt" => fields.wave_count = small(json)?,
                _ => json.skip()?,
            }
            Ok(())
        })
    }

    fn arguments(
        &mut self,
        json: &mut JsonReader,
        builder: &mut Builder,
    ) -> Result<Option<Vec<Argument>>, Fault> {
        json.array(|json| self.argument(json, builder))?;
        Ok((!self.spare_arguments.is_empty()).then(|| std::mem::take(&mut self.spare_arguments)))
    }

    fn argument(&mut self, json: &mut JsonReader, builder: &mut Builder) -> Result<(), Fault> {
        let (mut name, mut declared, mut variant) = (None, None, None);
        self.value.clear();
        json.object(|json, key| {
            let is_string = json.peek()? == b'"';
            let bytes = json.scalar()?;
            match key {
                b"name" => name = Some(cached(&mut self.names, bytes, || builder.text(bytes))),
                b"type" if is_string => {
                    declared = Some(cached(&mut self.types, bytes, || {
                        let declared = text::demangle_type(&text::from_bytes(bytes));
                        (builder.text(declared.as_bytes()), Class::of(&declared))
                    }))
                }
                b"value" => match str::from_utf8(bytes) {
                    Ok(text) => self.value.push_str(text),
                    Err(_) => self.value = text::from_bytes(bytes),
                },
                b"value_kind" => variant = Some(bytes.to_vec()),
                _ => {}
            }
            Ok(())
        })?;
        let (declared_type, class) = declared.unzip();
        let value = match variant {
            Some(variant) => value_of_variant(&variant, &self.value),
            None => class.unwrap_or_default().value(&self.value),
        };
        self.spare_arguments.push(Argument {
            name: name.unwrap_or_default(),
            declared_type,
            value,
        });
        Ok(())
    }
}

#[inline]
fn cached<T: Clone>(cache: &mut HashMap<Box<[u8]>, T>, key: &[u8], make: impl FnOnce() -> T) -> T {
    match cache.get(key) {
        Some(known) => known.clone(),
        None => cache.entry(key.into()).or_insert_with(make).clone(),
    }
}

/// A number, a text in hexadecimal, or an object that wraps either.
#[inline]
pub fn id(json: &mut JsonReader) -> Result<Option<u64>, Fault> {
    match json.peek()? {
        b'{' => {
            let mut number = None;
            json.object(|json, key| match key {
                b"handle" | b"value" => bare_id(json).map(|id| number = id),
                _ => json.skip(),
            })?;
            Ok(number)
        }
        _ => bare_id(json),
    }
}

#[inline]
fn bare_id(json: &mut JsonReader) -> Result<Option<u64>, Fault> {
    if json.peek()? != b'"' {
        return json.u64();
    }
    json.scalar().map(|text| match text.strip_prefix(b"0x") {
        Some(digits) => u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok(),
        None => parse_u64(text),
    })
}

#[inline]
pub fn small(json: &mut JsonReader) -> Result<Option<u32>, Fault> {
    Ok(json.u64()?.and_then(|number| number.try_into().ok()))
}

#[inline]
fn nonzero(json: &mut JsonReader) -> Result<Option<u64>, Fault> {
    Ok(json.u64()?.filter(|&number| number != 0))
}

fn sizes(json: &mut JsonReader) -> Result<[Option<u64>; 3], Fault> {
    let mut sizes = [None; 3];
    json.object(|json, key| match key {
        [axis @ b'x'..=b'z'] => json.u64().map(|size| sizes[usize::from(axis - b'x')] = size),
        _ => json.skip(),
    })?;
    Ok(sizes)
}

/// One member of a union, whose key depends on the API and the release.
fn result(json: &mut JsonReader) -> Result<Option<i64>, Fault> {
    let mut result = None;
    json.object(|json, _| {
        let text = json.scalar()?;
        let signed = || str::from_utf8(text).ok()?.parse().ok();
        let unsigned = parse_u64(text).or_else(|| parse_whole_float(text));
        result = result.or(unsigned.map(u64::cast_signed).or_else(signed));
        Ok(())
    })?;
    Ok(result)
}

fn shared_text(json: &mut JsonReader, builder: &mut Builder) -> Result<Option<Arc<str>>, Fault> {
    let is_string = json.peek()? == b'"';
    json.scalar().map(|text| is_string.then(|| builder.text(text)))
}

fn add_counter(json: &mut JsonReader, sums: &mut Vec<(Option<u64>, f64)>) -> Result<(), Fault> {
    let (mut counter, mut value) = (None, None);
    json.object(|json, key| match key {
        b"counter_id" => id(json).map(|id| counter = id),
        b"value" => json.scalar().map(|text| {
            // Strict JSON has only null for what is not finite.
            value = match text {
                b"null" => Some(f64::NAN),
                _ => str::from_utf8(text).ok().and_then(|text| text.parse().ok()),
            }
        }),
        _ => json.skip(),
    })?;
    let (counter, value) = (counter.filter(|_| value.is_some()), value.unwrap_or(0.0));
    // A counter's instances come together. The few sums that this misses are joined later.
    match sums.last_mut() {
        Some((last, sum)) if *last == counter => *sum += value,
        _ => sums.push((counter, value)),
    }
    Ok(())
}
