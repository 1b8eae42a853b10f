//! The roofline in the terminal.

use longpole_metrics::report::{DataType, Roofline};

use super::canvas::Canvas;
use super::roofline_axes::{Axes, describe};
use crate::print::Screen;

const HEIGHT: usize = 17;
const MARGIN: usize = 8;
/// By the place of the memory: what its slope is drawn with, and the letter of its points.
const MARKS: [(char, char); 4] = [('*', 'h'), ('+', 'b'), (':', 'a'), ('.', 's')];
const ROOFS: [&str; 2] = ["=", "#"];

pub fn draw(roofline: &Roofline, screen: Screen) -> String {
    let memories = roofline.memories.iter().zip(MARKS.iter().cycle());
    let slopes: Vec<_> = memories
        .clone()
        .map(|(memory, (line, _))| format!("{line} {}", describe(memory, "GB/s")))
        .collect();
    let letters: Vec<_> =
        memories.map(|(memory, (_, letter))| format!("{letter} for {}", memory.name)).collect();
    let mut text = screen.hanging("  Slopes: ", &slopes.join(", "));
    text += &screen.hanging(
        "  Points: ",
        &format!(
            "the kernel's number, then {}. A kernel with no operations has none",
            letters.join(", ")
        ),
    );
    for data_type in &roofline.data_types {
        let pipes: Vec<_> = (data_type.pipes.iter().zip(ROOFS.iter().cycle()))
            .map(|(pipe, line)| format!("{line} {}", describe(pipe, "GOP/s")))
            .collect();
        text += &format!(
            "\n{}",
            screen.hanging(
                &format!("  {}: ", data_type.name),
                &format!("GOP/s against operations for each byte. Roofs: {}", pipes.join(", "))
            )
        );
        text += &plot(roofline, data_type, screen.width().clamp(40, 100) - MARGIN - 6);
    }
    text + "\n"
}

fn plot(roofline: &Roofline, data_type: &DataType, width: usize) -> String {
    let (axes, mut canvas) = (Axes::new(roofline, data_type), Canvas::default());
    let column =
        |share: f64| MARGIN + (share.clamp(0.0, 1.0) * (width - 1) as f64).round() as usize;
    let row = |share: f64| ((1.0 - share.clamp(0.0, 1.0)) * (HEIGHT - 1) as f64).round() as usize;
    (0..HEIGHT).for_each(|y| canvas.put(MARGIN - 1, y, "|"));
    canvas.put(MARGIN - 1, HEIGHT, &format!("+{}", "-".repeat(width)));
    axes.rate.ticks().for_each(|(share, label)| {
        canvas.put(0, row(share), &format!("{label:>0$} +", MARGIN - 2))
    });
    for (share, label) in axes.intensity.ticks() {
        canvas.put(column(share), HEIGHT, "+");
        let x = column(share) - label.len() / 2;
        if canvas.at(x - 1, HEIGHT + 1) == ' ' {
            canvas.put(x, HEIGHT + 1, &label);
        }
    }

    for share in (0..width).map(|x| x as f64 / (width - 1) as f64) {
        let intensity = axes.intensity.value(share);
        for (bandwidth, (line, _)) in roofline
            .memories
            .iter()
            .zip(MARKS.iter().cycle())
            .filter_map(|(memory, mark)| Some((memory.rate?, mark)))
        {
            if axes.slope(bandwidth).contains(&intensity) {
                canvas.put(
                    column(share),
                    row(axes.rate.share(intensity * bandwidth)),
                    &line.to_string(),
                );
            }
        }
        for (pipe, line) in data_type.pipes.iter().zip(ROOFS.iter().cycle()) {
            if let Some(rate) = pipe.rate.filter(|&rate| axes.flat(rate).contains(&intensity)) {
                canvas.put(column(share), row(axes.rate.share(rate)), line);
            }
        }
    }
    // Where points fall together, that of the longer kernel and the outer memory is shown.
    for point in &data_type.points {
        for (intensity, (_, letter)) in point
            .intensities
            .iter()
            .zip(MARKS.iter().cycle())
            .filter_map(|(intensity, mark)| Some(((*intensity)?, mark)))
        {
            let (x, y, label) = (
                column(axes.intensity.share(intensity)),
                row(axes.rate.share(point.rate)),
                format!("{}{letter}", point.kernel.index),
            );
            if (x..x + label.len()).all(|x| !canvas.at(x, y).is_alphanumeric()) {
                canvas.put(x, y, &label);
            }
        }
    }
    canvas.text()
}
