//! The report as text.

use longpole_metrics::catalog::Contents;
use longpole_metrics::report::{Figure, Report, Row, Run, Table, Verdict};

use super::grid::Grid;
use super::numbers::compact;
use super::{Look, memory_chart, roofline_plot};
use crate::print::{self, Screen, counted};

pub fn report(report: &Report, look: &Look) -> String {
    let screen = look.screen;
    let number = |index: usize| {
        if report.runs.len() > 1 { format!("{}: ", index + 1) } else { String::new() }
    };
    let mut sections: Vec<_> = report
        .runs
        .iter()
        .enumerate()
        .map(|(index, run)| opening(run, &number(index), screen))
        .collect();
    let warnings = screen.warnings(&report.warnings);
    sections.extend((!warnings.is_empty()).then_some(warnings));
    let (empty, shown): (Vec<_>, Vec<_>) = report.tables.iter().partition(|table| table.is_empty());
    for panel in shown.chunk_by(|a, b| a.panel == b.panel) {
        let tables: Vec<_> = panel.iter().filter_map(|one| table(one, report, look)).collect();
        if !tables.is_empty() {
            let (id, title) = &panel[0].panel;
            sections.push(format!(
                "{}\n{}",
                "-".repeat(screen.width().min(80)),
                screen.heading(&format!("{id}. {title}"))
            ));
            sections.extend(tables);
        }
    }
    if !empty.is_empty() {
        let note = format!(
            "Left out for lack of counters: {}. -V names the counters.",
            counted(empty.len() as u64, "table")
        );
        sections.push(screen.hanging("", &note));
    }
    sections.join("\n")
}

fn opening(run: &Run, number: &str, screen: Screen) -> String {
    let names =
        [run.specs.text("gpu_model").unwrap_or_default(), &run.specs.architecture()].join(" ");
    let gpu = Some(names.trim()).filter(|names| !names.is_empty()).unwrap_or("an unknown GPU");
    let dispatches = counted(run.dispatches as u64, "dispatch");
    let mut text =
        screen.heading(&format!("{number}{}: {dispatches} on {gpu}", run.path.display()));
    if run.verdicts.is_empty() {
        return text;
    }
    text += &format!("\n{}", screen.heading("Verdict: what bounds each top kernel"));
    if let Some(correction) = &run.assumed {
        text += &screen.hanging("  ", &format!("The recorded specs are impossible, so the verdicts and the roofline assume --specs-correction {correction}"));
    }
    let names = screen.listed_names(run.verdicts.iter().map(|verdict| &*verdict.kernel.name));
    text + &run
        .verdicts
        .iter()
        .zip(names)
        .map(|(one, name)| verdict(one, &name, screen))
        .collect::<String>()
}

fn verdict(verdict: &Verdict, name: &str, screen: Screen) -> String {
    const INDENT: &str = "     ";
    let kernel = &verdict.kernel;
    let time = kernel.share.zip(kernel.mean).map(|(share, mean)| {
        format!(
            " ({share:.1}% of the time; {} x {})",
            print::count(kernel.dispatches as u64),
            print::duration(mean)
        )
    });
    let mut text = format!("{:>3}. {name}\n", kernel.index);
    text += &screen.hanging(
        &format!("{INDENT}Is:  "),
        &format!("{}{}", verdict.title, time.unwrap_or_default()),
    );
    if verdict.figures.is_empty() {
        return text + &screen.hanging(INDENT, &verdict.advice);
    }
    let figure = |Figure { title, value, unit, .. }: &Figure| {
        let space = if unit.is_empty() || unit.starts_with('%') { "" } else { " " };
        format!("{title} {}{space}{unit}", compact(*value))
    };
    text += &screen.hanging(
        &format!("{INDENT}Why: "),
        &verdict.figures.iter().map(figure).collect::<Vec<_>>().join("; "),
    );
    text += &screen.hanging(&format!("{INDENT}Try: "), &verdict.advice);
    if !verdict.unchecked.is_empty() {
        text += &screen.hanging(
            INDENT,
            &format!(
                "Not ruled out, for lack of counters or specs: {}",
                verdict.unchecked.join("; ")
            ),
        );
    }
    text
}

fn table(table: &Table, report: &Report, look: &Look) -> Option<String> {
    let is_list =
        matches!(table.contents, Contents::Kernels | Contents::Dispatches | Contents::PcSamples);
    let is_shown =
        |&(place, row): &(usize, &Row)| !is_list || place < look.most_rows || row.is_marked;
    let shown: Vec<_> =
        table.rows.iter().enumerate().filter(is_shown).map(|(_, row)| row.clone()).collect();
    let mut rows = &shown[..];
    let mut note = String::new();
    if rows.len() < table.rows.len() {
        note = format!(
            "and {} more; --max-stat-num shows more",
            print::count((table.rows.len() - rows.len()) as u64)
        );
    } else if table.name_header.as_deref() == Some("Channel") {
        let recorded = rows
            .iter()
            .rposition(|row| row.cells.iter().any(|cell| cell.number().is_some()))
            .map_or(0, |last| last + 1);
        if let Some(first) = rows.get(recorded) {
            note = format!("Channels from {} on were not recorded.", first.title);
        }
        rows = &rows[..recorded];
    }
    if rows.is_empty() {
        return None;
    }
    let mut text = look.screen.heading(&format!("{} {}", table.id, table.title));
    if let Some(roofline) =
        report.roofline.as_ref().filter(|_| table.contents == Contents::Roofline)
    {
        text += &roofline_plot::draw(roofline, look.screen);
    }
    let is_drawn = table.contents == Contents::Chart
        && report.runs.len() == 1
        && !look.has_descriptions
        && look.columns.is_empty();
    let chart = is_drawn.then(|| memory_chart::draw(table, look)).flatten();
    text += &chart.unwrap_or_else(|| Grid::for_showing(table, rows, look).render(look.screen));
    Some(if note.is_empty() { text } else { text + &look.screen.hanging("  ", &note) })
}
