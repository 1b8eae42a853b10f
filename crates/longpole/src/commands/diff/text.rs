//! The comparison as text.

use longpole_analysis::diff::{Row, Verdict};

use super::{Comparison, Record, growth};
use crate::print::{self, Screen, Table, bytes, counted, duration};

fn signed(time_ns: i64) -> String {
    format!(
        "{}{}",
        ["-", "", "+"][(time_ns.signum() + 1) as usize],
        duration(time_ns.unsigned_abs() as f64)
    )
}

impl Comparison {
    pub fn text(&self, most_rows: usize, screen: Screen) -> String {
        let [before, after] = self.profiles.each_ref().map(|it| it.elapsed_ns);
        let (from, to, percent) =
            (duration(before as f64), duration(after as f64), self.elapsed_percent());
        let mut sections = vec![screen.heading(&format!(
            "Elapsed: {from} -> {to} ({}, {percent:+.1}%)",
            signed(after - before)
        ))];
        let rows = &self.diff.rows;
        let (changes, rest) = rows.split_at(rows.partition_point(|row| row.verdict.is_change()));
        let (unsure, noise) =
            rest.split_at(rest.partition_point(|row| row.verdict == Verdict::Unsure));
        sections.push(match changes {
            [] => screen.hanging("", "No function or kernel has changed beyond the noise."),
            _ => {
                screen.heading("Changes, by their effect on the elapsed time")
                    + &table(changes, most_rows, screen)
            }
        });
        if !unsure.is_empty() {
            sections.push(
                screen.heading("Moved, but with too few calls to tell from noise")
                    + &table(unsure, most_rows, screen),
            );
        }
        let drift = self.diff.drift.filter(|drift| drift.abs() >= 0.02).map(|drift| {
            format!(" Host functions moved by {:+.1}% together, as a busier machine or another build would have them. That is left out of each one's change.", 100.0 * drift)
        });
        let (count, effect) =
            (counted(noise.len() as u64, "name"), signed(noise.iter().map(Row::effect_ns).sum()));
        // What takes as long as before may still have moved on to the path, or off it.
        let moved =
            noise.first().filter(|row| row.effect_ns().abs() > before.min(after) / 5).map(|row| {
                let name = print::without_middle(&print::printable(&row.latest().name), 60);
                format!(
                    " The largest is that of {name} ({}), which takes as long as before, but has moved {} the path.",
                    signed(row.effect_ns()),
                    if row.effect_ns() > 0 { "on to" } else { "off" }
                )
            });
        sections.push(screen.hanging(
            "",
            &format!(
                "Within the noise: {count}, with an effect of {effect} in all.{}{}",
                moved.unwrap_or_default(),
                drift.unwrap_or_default()
            ),
        ));

        let mut classes = Table::new(&["effect", "A", "B"], "class");
        for (class, [before, after]) in self.classes() {
            classes.add(
                [signed(after - before), duration(before as f64), duration(after as f64)],
                crate::path::in_words(class),
            );
        }
        sections.push(screen.heading("Critical path") + &classes.render(screen));
        let mut memory = Table::new(&["change", "A", "B"], "agent");
        for (agent, peaks) in self.memory() {
            let change = peaks[0]
                .zip(peaks[1])
                .filter(|it| it.0 > 0)
                .map(|(a, b)| format!("{:+.1}%", growth(a as f64, b as f64)));
            memory.add(
                [change, peaks[0].map(bytes), peaks[1].map(bytes)].map(Option::unwrap_or_default),
                agent,
            );
        }
        sections.extend(
            self.memory().next().map(|_| screen.heading("Peak memory") + &memory.render(screen)),
        );
        let warnings = screen.warnings(&self.warnings);
        sections.extend((!warnings.is_empty()).then_some(warnings));
        sections.join("\n")
    }
}

fn table(rows: &[Row], most_rows: usize, screen: Screen) -> String {
    let mut table = Table::of_symbols(
        &["effect", "is", "change", "self in A", "self in B", "noise", "calls"],
        "name",
    );
    for record in rows.iter().take(most_rows).map(Record::of) {
        let calls = record.calls_before.zip(record.calls_after).map(|(before, after)| {
            match before == after {
                true => print::count(after),
                false => format!("{} -> {}", print::count(before), print::count(after)),
            }
        });
        let cells = [
            Some(signed(record.effect_ns)),
            Some(record.verdict.into()),
            record.change_percent.map(|it| format!("{it:+.1}%")),
            Some(duration(record.self_before_ns as f64)),
            Some(duration(record.self_after_ns as f64)),
            record.noise_percent.map(|it| format!("{it:.1}%")),
            calls,
        ];
        table.add(cells.map(Option::unwrap_or_default), &record.name);
    }
    table.render(screen) + &screen.left_out(rows.len(), most_rows)
}
