//! Walks the document. Records that come before the tables that name them wait for a second pass.

mod fields;
mod measurements;
mod records;
mod tables;

use std::collections::BTreeMap;

use longpole_trace::Builder;

use super::ROOT_KEY;
use crate::input::Input;
use crate::json_reader::{Fault, JsonReader, settle};
use crate::{Error, Format};
use records::Records;
use tables::Tables;

const RECORD_KEYS: [&[u8]; 2] = [b"buffer_records", b"callback_records"];

pub fn recognise(input: &Input) -> bool {
    let mut json = JsonReader::new(Box::new(&input.head[..]));
    let (mut has_root, mut has_more_than_metadata) = (false, false);
    let outcome = json.object(|json, key| {
        if key != ROOT_KEY.as_bytes() {
            return json.skip();
        }
        has_root = true;
        let mut has_processes = false;
        each_element(json, |json| {
            has_processes = true;
            json.object(|json, key| {
                has_more_than_metadata |= key != b"metadata";
                json.skip()
            })
        })?;
        has_more_than_metadata |= !has_processes;
        Ok(())
    });
    // `--output-config` writes a file with the same root, and nothing but metadata.
    let is_config = outcome.is_ok() || input.name().ends_with("_config.json");
    has_root && (has_more_than_metadata || !is_config)
}

pub fn read(input: &Input, builder: &mut Builder) -> Result<Format, Error> {
    let mut losses = Losses::default();
    // For each process, with the keys whose records it has yet to read.
    let mut waiting: Vec<Option<(Tables, Vec<Vec<u8>>)>> = Vec::new();
    let outcome = each_process(input, |json| {
        let (mut tables, mut put_off) = (Tables::default(), Vec::new());
        let outcome = json.object(|json, key| {
            if !RECORD_KEYS.contains(&key) {
                tables.read(json, key, builder)
            } else if tables.are_complete() {
                Records::new(&mut tables, builder, &mut losses).read(json)
            } else {
                put_off.push(key.to_vec());
                json.skip()
            }
        });
        if tables.has_process() {
            tables.process(builder);
        }
        waiting.push((!put_off.is_empty()).then_some((tables, put_off)));
        outcome
    })?;
    settle(outcome, input, &mut builder.health)?;

    if waiting.iter().any(Option::is_some) {
        let mut waiting = waiting.into_iter();
        let outcome = each_process(input, |json| {
            let Some((mut tables, put_off)) = waiting.next().flatten() else { return json.skip() };
            json.object(|json, key| match put_off.iter().any(|known| known == key) {
                true => Records::new(&mut tables, builder, &mut losses).read(json),
                false => json.skip(),
            })
        })?;
        settle(outcome, input, &mut builder.health)?;
    }
    losses.report(input, builder);
    Ok(Format::Json)
}

/// Documents that were joined with `cat` count as one.
fn each_process(
    input: &Input,
    mut process: impl FnMut(&mut JsonReader) -> Result<(), Fault>,
) -> Result<Result<(), Fault>, Error> {
    let mut json = JsonReader::new(input.open()?);
    let mut documents = || loop {
        json.object(|json, key| match key == ROOT_KEY.as_bytes() {
            true => each_element(json, &mut process),
            false => json.skip(),
        })?;
        match json.peek() {
            Ok(b'{') => {}
            Ok(_) => return Err(json.expected("the end of the file")),
            Err(Fault::Truncated) => return Ok(()),
            Err(other) => return Err(other),
        }
    };
    Ok(documents())
}

/// Upstream's Python helpers replace a list of one process with that process.
fn each_element(
    json: &mut JsonReader,
    mut element: impl FnMut(&mut JsonReader) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if json.peek()? == b'{' { element(json) } else { json.array(element) }
}

/// Why a record was left out. It completes "records that".
type Loss = &'static str;

#[derive(Default)]
struct Losses(BTreeMap<Loss, u64>);

impl Losses {
    #[cold]
    fn add(&mut self, loss: Loss) {
        *self.0.entry(loss).or_default() += 1;
    }

    fn report(self, input: &Input, builder: &mut Builder) {
        for (loss, count) in self.0 {
            builder.health.count_invalid(
                input.path.display(),
                format!("records that {loss}"),
                count,
            );
        }
    }
}
