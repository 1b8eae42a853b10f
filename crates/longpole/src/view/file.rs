//! The page with all of its answers inside.

use std::path::Path;

use anyhow::Result;
use longpole_view::Screen;
use longpole_view::server::Parameters;
use serde_json::{Map, Value, json};

use super::of_trace::OfTrace;
use super::{Answers, Content, refused};
use crate::print;

/// The timeline is as fine as this allows. Each takes about 30 bytes.
const MOST_ITEMS: usize = 150_000;
const MOST_ARROWS: usize = 10_000;
const MOST_DEPTHS: u32 = 64;
/// Each takes another reading of the workload.
const KERNELS: usize = 5;
/// As the page's sliders have them.
const FACTORS: [f64; 9] = [1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0, f64::INFINITY];

pub fn write_file(content: Content, file: &Path) -> Result<()> {
    let answers = Answers::new(content)?;
    let all = print::with_spinner("writing the page", || collect(&answers))?;
    print::to_file(file, &longpole_view::page::html(Some(&all))?)?;
    print::note_written(file);
    Ok(())
}

/// By each question, followed by the values of its parameters.
fn collect(answers: &Answers) -> Result<Value> {
    let mut all = Map::from_iter([("info".into(), answers.info.clone())]);
    if let Some(counters) = &answers.counters {
        all.insert("formulas".into(), counters.formulas.clone());
        for name in
            [""].into_iter().chain(counters.top_kernels.iter().take(KERNELS).map(String::as_str))
        {
            all.insert(format!("counters {name}"), counters.of_kernel(name));
        }
    }
    if let Some(trace) = &answers.trace {
        for question in ["report", "path", "layout", "gauges"] {
            all.insert(
                question.into(),
                trace.answer(question, &Parameters::parse("")).map_err(refused)?,
            );
        }
        for (from, shape) in ["spans", "samples"]
            .into_iter()
            .flat_map(|from| ["top-down", "bottom-up"].map(|it| (from, it)))
        {
            let tree =
                trace.answer("tree", &Parameters::parse(&format!("from={from}&shape={shape}")));
            all.insert(format!("tree {from} {shape}"), tree.map_err(refused)?);
        }
        all.extend(timeline(trace)?.map(|(question, answer)| (question.into(), answer)));
        all.insert("predictions".into(), predictions(trace)?);
    }
    Ok(all.into())
}

fn timeline(of: &OfTrace) -> Result<[(&'static str, Value); 4]> {
    let (timeline, gauges) = (of.timeline().map_err(refused)?, of.gauges().map_err(refused)?);
    let rows = Vec::from_iter((0..timeline.track_count()).map(|track| (track, 0..MOST_DEPTHS)));
    let whole = |columns| Screen { from: 0, to: of.trace.elapsed_ns(), columns };
    let items = |picture: &Value| {
        let rows = picture["rows"].as_array().into_iter().flatten();
        rows.map(|row| row["items"].as_array().map_or(0, Vec::len) / 5).sum::<usize>()
    };
    let mut columns = if of.trace.span_count() <= MOST_ITEMS as u64 { u32::MAX } else { 1000 };
    let mut picture = timeline.picture(whole(columns), &rows)?;
    while columns < 1 << 24 && items(&picture) * 4 < MOST_ITEMS {
        columns *= 4;
        picture = timeline.picture(whole(columns), &rows)?;
    }
    let segments = longpole_view::segments(
        &of.path().map_err(refused)?.1,
        of.trace.bounds().unwrap_or_default().0,
        whole(20_000),
    );
    Ok([
        ("spans", picture),
        ("segments", segments),
        (
            "curves",
            gauges.curves(
                whole((100_000 / gauges.count().max(10)).max(500) as u32),
                0..gauges.count(),
            ),
        ),
        ("arrows", json!(timeline.arrows(whole(1), MOST_ARROWS)?)),
    ])
}

/// For each candidate alone, at each of the factors.
fn predictions(of: &OfTrace) -> Result<Value> {
    let path = of.found().map_err(refused)?;
    let alone = |candidate: usize, factor: f64| {
        let scales = Vec::from_iter(
            (0..=candidate).map(|it| if it == candidate { 1.0 / factor } else { 1.0 }),
        );
        path.model.as_ref().map(|model| model.predict(&scales))
    };
    Ok((0..path.candidates.len())
        .map(|candidate| json!(FACTORS.map(|factor| alone(candidate, factor))))
        .collect())
}
