//! Top-down rows as an SVG picture with no script. A box's tooltip has its whole name.

use longpole_analysis::call_tree::{Frame, Row};
use longpole_trace::{Domain, Trace};

use super::title;
use crate::print::{self, duration, percent, xml_text};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const HEADING: f64 = 30.0;
const LINE: f64 = 17.0;
/// Of the monospaced font, at its size here.
const LETTER: f64 = 6.7;
const NARROWEST: f64 = 0.2;

/// Told apart with any colour vision, and light enough for black text.
fn colour(trace: &Trace, frame: Frame) -> &'static str {
    let Frame::Name(name) = frame else { return "#d9d9d9" };
    match trace.catalog.names[name].domain {
        Domain::Function | Domain::Python | Domain::Operator => "#f3c36b",
        Domain::Kernel | Domain::MemoryCopy | Domain::MemorySet => "#7fcfb9",
        Domain::Marker => "#e0b0cb",
        _ => "#9fd0f0",
    }
}

pub fn draw(trace: &Trace, rows: &[Row], is_of_gpus: bool) -> String {
    let weight = |row: &Row| if is_of_gpus { row.costs.gpu_ns } else { row.costs.inclusive_ns };
    let total = rows.iter().filter(|row| row.depth == 0).map(weight).fold(0, u64::saturating_add);
    // At each depth, where the next box begins and where its caller ends.
    let (mut room, mut boxes) = (vec![(MARGIN, WIDTH - MARGIN)], Vec::new());
    for row in rows {
        room.truncate(row.depth + 1);
        let (left, limit) = room[row.depth];
        let share = weight(row) as f64 / total.max(1) as f64;
        let right = limit.min(left + share * (WIDTH - 2.0 * MARGIN));
        room[row.depth].0 = right;
        room.push((left, right));
        boxes.extend((right - left >= NARROWEST).then_some((row, left, right - left)));
    }
    let levels = boxes.iter().map(|(row, ..)| row.depth + 1).max().unwrap_or(0);
    let height = HEADING + LINE * levels as f64 + MARGIN;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" font-family=\"monospace\" font-size=\"11\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"{MARGIN}\" y=\"20\" font-size=\"14\">{} on {}</text>\n",
        duration(total as f64),
        if is_of_gpus { "GPUs, by what launched the work" } else { "threads" }
    );
    for (row, x, width) in boxes {
        let (name, y) = (title(trace, row.frame), height - MARGIN - LINE * (row.depth + 1) as f64);
        let (time, share) = (duration(weight(row) as f64), percent(weight(row), total));
        svg += &format!(
            "<g><title>{}: {time}, {share}</title><rect x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{LINE}\" fill=\"{}\" stroke=\"white\" stroke-width=\"0.5\"/>",
            xml_text(&name),
            colour(trace, row.frame)
        );
        if let letters @ 4.. = ((width - 6.0) / LETTER) as usize {
            let label = xml_text(&print::without_middle(&print::printable(&name), letters));
            svg += &format!("<text x=\"{:.1}\" y=\"{}\">{label}</text>", x + 3.0, y + 12.0);
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}
