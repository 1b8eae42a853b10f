//! The critical path, on a track beside each lane that it runs through.

use foldhash::HashMap;
use longpole_trace::{Id, PathSegment};

use super::packets::Packets;
use crate::perfetto::notes::TrackNote;
use crate::perfetto::proto::{annotation, event, track};
use crate::{Error, Export};

/// Shared by all segments, which joins each to the next by an arrow. No launch has it.
const FLOW: u64 = u64::MAX >> 1;

/// `process_uuids` are by process.
pub fn write(export: &Export, process_uuids: &[u64], packets: &mut Packets) -> Result<(), Error> {
    let (catalog, mut tracks) = (&export.trace.catalog, HashMap::default());
    for PathSegment { lane: id, start_ns, end_ns, name, class } in (export.path)() {
        let lane = &catalog.lanes[id];
        let track = *tracks.entry(id).or_insert_with(|| {
            let title = format!("Critical path: {}", catalog.lane_label(id));
            let parent = process_uuids.get(lane.process.index()).copied();
            packets.track(parent, Some(&TrackNote::Derived), |out| out.text(track::NAME, &title))
        });
        let category =
            if lane.kind.on_gpu() { "device-critical-trace" } else { "host-critical-trace" };
        let class_id = packets.annotation_id("class");
        packets.event(event::BEGIN, track, start_ns, |out| {
            out.text(event::CATEGORY, category);
            out.text(event::NAME, &name);
            out.message(event::ANNOTATION, |out| {
                out.uint(annotation::NAME_ID, class_id);
                out.text(annotation::STRING, class);
            });
            out.fixed(event::FLOW, FLOW);
        });
        packets.end_slice(track, end_ns);
        packets.flush_if_full()?;
    }
    Ok(())
}
