//! The roofline as an SVG picture, with a plot for each data type.

use longpole_metrics::report::{DataType, Roofline};

use super::numbers::compact;
use super::roofline_axes::{Axes, describe};
use crate::print;

const WIDTH: f64 = 900.0;
const LEFT: f64 = 70.0;
const PLOT_WIDTH: f64 = 560.0;
const TOP: f64 = 40.0;
const PLOT_HEIGHT: f64 = 380.0;
const LINE: f64 = 18.0;
/// Told apart with any colour vision.
const COLOURS: [&str; 4] = ["#d55e00", "#0072b2", "#009e73", "#cc79a7"];
const NAME_WIDTH: usize = 110;

fn label(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>\n", print::xml_text(text))
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64), colour: &str, width: u32) -> String {
    format!(
        "<line x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\" stroke=\"{colour}\" stroke-width=\"{width}\"/>\n"
    )
}

pub fn draw(roofline: &Roofline) -> String {
    let (mut plots, mut height) = (String::new(), 0.0);
    for data_type in &roofline.data_types {
        plots += &format!(
            "<g transform=\"translate(0 {height})\">\n{}</g>\n",
            plot(roofline, data_type)
        );
        height += TOP + PLOT_HEIGHT + LINE * (data_type.points.len() + 4) as f64;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{plots}</svg>\n"
    )
}

fn plot(roofline: &Roofline, data_type: &DataType) -> String {
    let (axes, bottom, right) =
        (Axes::new(roofline, data_type), TOP + PLOT_HEIGHT, LEFT + PLOT_WIDTH);
    let (x, y) = (
        |share: f64| LEFT + share.clamp(0.0, 1.0) * PLOT_WIDTH,
        |share: f64| bottom - share.clamp(0.0, 1.0) * PLOT_HEIGHT,
    );
    let at =
        |intensity: f64, rate: f64| (x(axes.intensity.share(intensity)), y(axes.rate.share(rate)));
    let mut svg = label(
        LEFT,
        TOP - 14.0,
        "font-size=\"16\" font-weight=\"bold\"",
        &format!("Roofline, {}", data_type.name),
    );
    for (share, text) in axes.intensity.ticks() {
        svg += &(line((x(share), TOP), (x(share), bottom), "#ddd", 1)
            + &label(x(share), bottom + LINE, "text-anchor=\"middle\"", &text));
    }
    for (share, text) in axes.rate.ticks() {
        svg += &(line((LEFT, y(share)), (right, y(share)), "#ddd", 1)
            + &label(LEFT - 6.0, y(share) + 4.0, "text-anchor=\"end\"", &text));
    }
    svg +=
        &label(x(0.5), bottom + 2.0 * LINE, "text-anchor=\"middle\"", "Operations for each byte");
    svg += &label(-y(0.5), 20.0, "text-anchor=\"middle\" transform=\"rotate(-90)\"", "GOP/s");

    let mut key_y = TOP;
    let mut key = |colour: &str, text: String| {
        key_y += LINE;
        line((right + 14.0, key_y - 4.0), (right + 32.0, key_y - 4.0), colour, 2)
            + &label(right + 38.0, key_y, "", &text)
    };
    for (pipe, colour) in data_type.pipes.iter().zip(["#777", "#000"].into_iter().cycle()) {
        svg += &key(colour, describe(pipe, "GOP/s"));
        svg.extend(pipe.rate.map(|rate| {
            line(at(*axes.flat(rate).start(), rate), at(*axes.flat(rate).end(), rate), colour, 2)
        }));
    }
    for (index, (memory, colour)) in
        roofline.memories.iter().zip(COLOURS.into_iter().cycle()).enumerate()
    {
        svg += &key(colour, describe(memory, "GB/s"));
        if let Some((rate, span)) =
            memory.rate.map(|rate| (rate, axes.slope(rate))).filter(|(_, span)| !span.is_empty())
        {
            svg += &line(
                at(*span.start(), span.start() * rate),
                at(*span.end(), span.end() * rate),
                colour,
                2,
            );
        }
        for (point, intensity) in
            data_type.points.iter().filter_map(|point| Some((point, point.intensities[index]?)))
        {
            let (x, y) = at(intensity, point.rate);
            let tip = format!(
                "{}: {} GOP/s, {} for each byte of {}",
                point.kernel.name,
                compact(point.rate),
                compact(intensity),
                memory.name
            );
            svg += &format!(
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"5\" fill=\"{colour}\"><title>{}</title></circle>\n",
                print::xml_text(&tip)
            );
            svg += &label(x + 6.0, y + 13.0, "", &point.kernel.index.to_string());
        }
    }
    let names: Vec<_> = data_type.points.iter().map(|point| &*point.kernel.name).collect();
    for ((point, name), row) in
        data_type.points.iter().zip(print::short_names(&names, NAME_WIDTH)).zip(3..)
    {
        svg += &label(
            LEFT,
            bottom + LINE * f64::from(row) + 6.0,
            "",
            &format!("{}: {name}", point.kernel.index),
        );
    }
    svg
}
