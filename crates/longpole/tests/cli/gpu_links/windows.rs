//! A long run is followed a window at a time, which must give the path that all of it at once does.

use longpole_analysis::path::{CriticalPath, Question};
use longpole_trace::{Batch, Error, Spans, Trace};

use super::Linked;
use super::simulated::long_runs;
use crate::support::{Work, in_tests, real_trace};

crate::tests![of_simulated_runs, of_our_recordings, of_other_tools_traces];

/// Windows then have margins of 32 calls and kernels, and slabs 256 links.
const STRIDE: usize = 256;

/// A window can end only where a batch does.
fn in_small_batches(mut trace: Trace) -> Trace {
    let mut all = Vec::new();
    for (process, _) in trace.catalog.processes.iter() {
        let batches = trace.batches().iter().filter(|batch| batch.process == process);
        let mut spans = Vec::new();
        Batch::visit_in_order(batches, |span, detail| {
            spans.push((*span, detail.cloned()));
            Ok::<(), Error>(())
        })
        .unwrap();
        all.push((process, spans));
    }
    trace.edit_spans(|_| false, |_, _, _| false).unwrap();
    for (process, spans) in all {
        for some in spans.chunks(23) {
            let mut batch = Spans::default();
            some.iter().for_each(|(span, detail)| batch.push_with(*span, detail.clone()));
            trace.add_spans(process, batch);
        }
    }
    trace
}

fn check(title: &str, trace: Trace) {
    let trace = in_small_batches(trace);
    let [cut, whole] = [STRIDE, usize::MAX].map(|stride| {
        let all = Question { candidates: 5, wants_waits: true, ..Question::default() };
        let mut path = CriticalPath::find(&trace, &Question { stride, ..all }).unwrap();
        path.inferences.sort_by_key(|inference| inference.how);
        format!("{path:?}").replace("}, ", "}\n")
    });
    let differences = cut.lines().zip(whole.lines()).filter(|(cut, whole)| cut != whole);
    assert!(cut == whole, "{title}: {:#?}", Vec::from_iter(differences.take(4)));
}

fn of_simulated_runs(_: &Work) {
    long_runs().into_iter().for_each(|(title, trace)| check(&title, trace));
}

fn of_our_recordings(_: &Work) {
    for name in ["cuda-calls", "cuda-nccl", "cuda", "dependencies", "ranks", "streams"] {
        check(name, Linked::open(in_tests(&format!("fixtures/v1-{name}.longpole"))).trace);
    }
}

fn of_other_tools_traces(_: &Work) {
    for name in [
        "kineto-cuda-simple-add",
        "kineto-cuda-two-ranks",
        "nsys-cloverleaf",
        "nsys-two-gpus",
        "rpd-pytorch",
        "v1-hip-hsa-matmul",
        "v3-csv-llama-decode",
        "v3-json-training",
        "v3-rocpd-llm",
    ] {
        check(name, Linked::open(real_trace(name)).trace);
    }
}
