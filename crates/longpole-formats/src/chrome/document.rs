//! What surrounds the events: an object with `traceEvents` in it, or nothing but their array.

use std::io::Read;

use longpole_trace::Builder;

use super::event::Event;
use super::reader::Reader;
use crate::input::Input;
use crate::json_reader::{Fault, JsonReader, settle};
use crate::{Error, Format};

/// How much of some other JSON file may be read in vain.
const LONGEST_HEADER_BYTES: u64 = 1 << 26;

pub fn recognise(input: &Input) -> bool {
    match input.head.trim_ascii_start().first() {
        Some(b'{') => has_events_key(input),
        Some(b'[') => starts_with_events(&input.head),
        _ => false,
    }
}

fn has_events_key(input: &Input) -> bool {
    let Ok(contents) = input.open() else { return false };
    let mut has_events = None;
    let outcome = JsonReader::new(Box::new(contents.take(LONGEST_HEADER_BYTES))).object(
        |json, key| match key {
            b"traceEvents" | b"rocprofiler-sdk-tool" => {
                has_events = Some(key == b"traceEvents" && json.peek()? == b'[');
                // That settles it, so stop reading.
                Err(Fault::Truncated)
            }
            _ => json.skip(),
        },
    );
    // Reading a file whose header is damaged will say where.
    let is_named = || memchr::memmem::find(&input.head, b"\"traceEvents\"").is_some();
    has_events.unwrap_or_else(|| outcome.is_err() && is_named())
}

fn starts_with_events(head: &[u8]) -> bool {
    let mut is_event = false;
    // The head may end anywhere.
    let _ = JsonReader::new(Box::new(head)).array(|json| {
        let (mut has_phase, mut has_place) = (false, false);
        json.object(|json, key| {
            has_phase |= matches!(json.scalar()?, [b'A'..=b'z']) && key == b"ph";
            has_place |= matches!(key, b"ts" | b"pid" | b"tid");
            is_event |= has_phase && has_place;
            Ok(())
        })
    });
    is_event
}

pub fn read(input: &Input, builder: &mut Builder) -> Result<Format, Error> {
    let (mut json, mut reader) = (JsonReader::new(input.open()?), Reader::new(builder));
    let outcome = read_document(&mut json, &mut reader);
    let has_more = outcome.is_ok() && json.peek().is_ok();
    let format = reader.finish(&input.path);
    if has_more {
        let path = input.path.display();
        builder.health.warn(format!("{path} goes on after its first trace, which alone was read"));
    }
    settle(outcome, input, &mut builder.health).map(|()| format)
}

fn read_document(json: &mut JsonReader, reader: &mut Reader) -> Result<(), Fault> {
    if json.peek()? == b'[' {
        return read_events(json, reader, true);
    }
    json.object(|json, key| match key {
        b"traceEvents" => read_events(json, reader, false),
        _ => reader.header(json, key),
    })
}

/// A bare array needs no closing bracket, so that a program can append to it until it dies.
fn read_events(json: &mut JsonReader, reader: &mut Reader, is_bare: bool) -> Result<(), Fault> {
    let (mut event, mut is_inside) = (Event::default(), false);
    let outcome = json.array(|json| {
        is_inside = true;
        if event.read(json, reader.labels())? {
            reader.event(&event);
        }
        is_inside = false;
        Ok(())
    });
    match outcome {
        Err(Fault::Truncated) if is_bare && !is_inside => Ok(()),
        other => other,
    }
}
