//! Splits a file into packets.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::ZlibDecoder;
use longpole_trace::varint;

use crate::Error;
use crate::input::Input;
use crate::limits::MOST_EXPANSION;
use crate::perfetto::proto::{clock, event, packet, private, trace, track};
use crate::perfetto::wire::Field::{Bytes, Number};
use crate::perfetto::wire::{all_bytes_in, fields, number_in, take_field};

/// The key of a packet in a trace.
const PACKET_KEY: u8 = (trace::PACKET as u8) << 3 | 2;
/// Perfetto's own limit.
const LONGEST_PACKET: u64 = 1 << 28;

#[derive(Default)]
pub struct Packet<'a> {
    pub timestamp: Option<u64>,
    pub clock: Option<u64>,
    pub sequence: u64,
    pub clears_state: bool,
    pub event: Option<&'a [u8]>,
    pub descriptor: Option<&'a [u8]>,
    pub interned: Option<&'a [u8]>,
    pub snapshot: Option<&'a [u8]>,
    pub defaults: Option<&'a [u8]>,
    pub stats: Option<&'a [u8]>,
    pub note: Option<&'a [u8]>,
    /// What it holds, if that is a kind of record that we do not read.
    pub unread: Option<&'static str>,
    compressed: Option<&'a [u8]>,
    has_uid: bool,
}

impl<'a> Packet<'a> {
    #[inline]
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut packet = Self::default();
        for field in fields(bytes) {
            match field? {
                (packet::TIMESTAMP, Number(timestamp)) => packet.timestamp = Some(timestamp),
                (packet::CLOCK_ID, Number(id)) => packet.clock = Some(id),
                (packet::SEQUENCE_ID, Number(id)) => packet.sequence = id,
                (packet::UID, Number(_)) => packet.has_uid = true,
                (packet::SEQUENCE_FLAGS | packet::OLD_STATE_CLEARED, Number(flags)) => {
                    packet.clears_state |= flags & packet::INCREMENTAL_STATE_CLEARED != 0
                }
                (packet::TRACK_EVENT, Bytes(bytes)) => packet.event = Some(bytes),
                (packet::TRACK_DESCRIPTOR, Bytes(bytes)) => packet.descriptor = Some(bytes),
                (packet::INTERNED_DATA, Bytes(bytes)) => packet.interned = Some(bytes),
                (packet::CLOCK_SNAPSHOT, Bytes(bytes)) => packet.snapshot = Some(bytes),
                (packet::DEFAULTS, Bytes(bytes)) => packet.defaults = Some(bytes),
                (packet::TRACE_STATS, Bytes(bytes)) => packet.stats = Some(bytes),
                (packet::COMPRESSED_PACKETS, Bytes(bytes)) => packet.compressed = Some(bytes),
                (private::NOTE, Bytes(bytes)) => packet.note = Some(bytes),
                (packet::FTRACE_EVENTS, Bytes(_)) => packet.unread = Some("ftrace events"),
                (packet::PERF_SAMPLE, Bytes(_)) => packet.unread = Some("call stack samples"),
                (packet::GPU_RENDER_STAGE, Bytes(_)) => packet.unread = Some("GPU render stages"),
                (packet::ZSTD_PACKETS, Bytes(_)) => {
                    packet.unread = Some("packets packed with zstd")
                }
                (packet::FTRACE_EVENTS | packet::UID | packet::CLOCK_SNAPSHOT, _)
                | (packet::TIMESTAMP | packet::SEQUENCE_ID | packet::TRACK_EVENT, _) => {
                    return None;
                }
                _ => {}
            }
        }
        Some(packet)
    }

    /// Whether it has more of Perfetto's shape than another protobuf message would by chance.
    fn is_telling(&self) -> bool {
        let has_number = |message: Option<&[u8]>, field| {
            message.is_some_and(|message| {
                fields(message).all(|field| field.is_some()) && number_in(message, field).is_some()
            })
        };
        let first_clock = all_bytes_in(self.snapshot.unwrap_or_default(), clock::CLOCKS).next();
        has_number(self.descriptor, track::UUID)
            || (has_number(self.event, event::TYPE) && self.timestamp.is_some())
            || (has_number(first_clock, clock::ID) && has_number(first_clock, clock::TIMESTAMP))
            || (self.sequence != 0 && (self.clears_state || self.has_uid))
    }
}

/// The format has no signature, so this looks for telling packets among the first few.
pub fn recognise(input: &Input) -> bool {
    const LOOKED_AT: usize = 16;
    let mut head = &input.head[..];
    let is_text = str::from_utf8(head)
        .is_ok_and(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()));
    for _ in 0..LOOKED_AT {
        if is_text || head.first() != Some(&PACKET_KEY) {
            return false;
        }
        if starts_compressed(head) {
            return true;
        }
        let Some((_, Bytes(bytes))) = take_field(&mut head) else { return false };
        match Packet::decode(bytes) {
            Some(packet) if packet.is_telling() => return true,
            Some(_) => {}
            None => return false,
        }
    }
    false
}

/// Such a packet is often longer than an input's head.
fn starts_compressed(mut head: &[u8]) -> bool {
    const ZLIB_START: u8 = 0x78;
    let [_, _, key, _] = [(); 4].map(|()| varint::take(&mut head));
    key == Some((packet::COMPRESSED_PACKETS << 3 | 2).into()) && head.first() == Some(&ZLIB_START)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// Inside a packet.
    Cut,
    /// With this many bytes that are no packets.
    Stray(u64),
}

/// `visit` gets `None` for a packet that is damaged.
pub fn visit(input: &Input, mut visit: impl FnMut(Option<&Packet>)) -> Result<Ending, Error> {
    let visit_or_unpack = |bytes: &[u8]| {
        let packet = Packet::decode(bytes);
        let Some(compressed) = packet.as_ref().and_then(|packet| packet.compressed) else {
            return visit(packet.as_ref());
        };
        let mut unpacked =
            ZlibDecoder::new(compressed).take(MOST_EXPANSION * compressed.len() as u64);
        let ending = split(BufReader::new(&mut unpacked), |bytes| {
            visit(Packet::decode(bytes).as_ref().filter(|packet| packet.compressed.is_none()))
        });
        if !matches!(ending, Ok(Ending::Whole)) || unpacked.limit() == 0 {
            visit(None);
        }
    };
    split(BufReader::with_capacity(1 << 18, input.open()?), visit_or_unpack)
        .map_err(Error::reading(&input.path))
}

fn split(mut from: impl BufRead, mut visit: impl FnMut(&[u8])) -> io::Result<Ending> {
    const LONGEST_HEADER: usize = 11;
    let mut held = Vec::new();
    loop {
        let buffer = from.fill_buf()?;
        if buffer.is_empty() {
            return Ok(Ending::Whole);
        }
        let mut rest = buffer;
        while rest.first() == Some(&PACKET_KEY) {
            let mut after = rest;
            let Some((_, Bytes(packet))) = take_field(&mut after) else { break };
            visit(packet);
            rest = after;
        }
        let used = buffer.len() - rest.len();
        if used > 0 {
            from.consume(used);
            continue;
        }
        // The next packet goes past the end of the buffer.
        held.clear();
        for byte in from.by_ref().bytes().take(LONGEST_HEADER) {
            held.push(byte?);
            if matches!(held[..], [_, .., ..0x80]) {
                break;
            }
        }
        let length = varint::take(&mut held.get(1..).unwrap_or_default());
        if held.first() != Some(&PACKET_KEY)
            || length.map_or(held.len() == LONGEST_HEADER, |length| length > LONGEST_PACKET)
        {
            return Ok(Ending::Stray(held.len() as u64 + io::copy(&mut from, &mut io::sink())?));
        }
        let Some(length) = length else { return Ok(Ending::Cut) };
        held.clear();
        if (from.by_ref().take(length).read_to_end(&mut held)? as u64) < length {
            return Ok(Ending::Cut);
        }
        visit(&held);
    }
}
