//! A thread whose stretches between waits are shorter than the time between samples.

use std::path::Path;

use longpole_analysis::path::{CriticalPath, Question};
use longpole_trace::store::{self, PartState, PartWriter};
use longpole_trace::{
    Action, Catalog, Domain, Lane, Name, Process, Sample, Span, Stack, SyncStep, Trace,
};

/// Each of 100 steps works for 90 ns and waits for 10, and every tenth has a sample in `f`.
fn record(root: &Path) -> Trace {
    store::create(root, true).unwrap().keep();
    let (mut catalog, start_ns, end_ns) = (Catalog::default(), 1000, Some(11_000));
    let process =
        catalog.processes.push(Process { pid: 1, start_ns, end_ns, ..Process::default() });
    let lane =
        catalog.lanes.push(Lane { start_ns: Some(start_ns), end_ns, ..Lane::thread(process, 1) });
    let step = catalog.names.push(Name::plain(Domain::Marker, b"step"));
    let name = Some(catalog.names.push(Name::plain(Domain::Function, b"f")));
    let stack = Stack { caller: None, name, address: None, file: None, line: None };
    let stack = Some(catalog.stacks.push(stack));
    let mut writer = PartWriter::create(root, "part", PartState::default()).unwrap();
    for start_ns in (1000..11_000).step_by(100) {
        writer.spans(process).push(Span::new(lane, step, start_ns, start_ns + 100));
        writer.add_row(&SyncStep::new(Action::Wait, lane, (start_ns + 90, start_ns + 100), 1));
        if start_ns % 1000 == 500 {
            let (time_ns, weight_ns) = (start_ns + 40, Some(900));
            writer.add_row(&Sample { lane, time_ns, weight_ns, stack, stall: None, cost_ns: None });
        }
    }
    writer.write_commit(&mut catalog, &[]);
    writer.seal(&mut catalog).unwrap();
    Trace::open(&[root]).unwrap()
}

#[test]
fn they_borrow_one_name_in_the_tables_and_in_the_segments() {
    let trace = record(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("short-stretches.longpole"));
    for stride in [8, usize::MAX] {
        let question = Question { wants_segments: true, stride, ..Question::default() };
        let path = CriticalPath::find(&trace, &question).unwrap();
        let entries = path.entries.iter().map(|entry| (&*entry.name, entry.on_path_ns));
        let segments = path.segments.iter().map(|it| (&*it.name, it.end_ns - it.start_ns));
        assert_eq!([super::by_name(entries)["f"], super::by_name(segments)["f"]], [100 * 90; 2]);
    }
}
