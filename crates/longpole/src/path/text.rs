//! The path as text.

use std::cmp::Reverse;

use anyhow::Result;
use longpole_analysis::path::{Candidate, Class, CriticalPath, Inference, Question};
use longpole_trace::{Catalog, LaneId, Trace};

use super::Answer;
use crate::inputs::SourceNote;
use crate::print::{self, Screen, Table, count, counted, percent};

/// How wide a name may be inside a sentence.
const NAME_WIDTH: usize = 60;
const ASSUMPTIONS: &str = "Predictions keep the recorded order of locks and messages, and leave out contention for cores, memory and the GPU.";

fn time(ns: i64) -> String {
    print::duration(ns as f64)
}

pub fn in_words(class: Class) -> &'static str {
    match class {
        Class::Cpu => "CPU",
        Class::Gpu => "GPU",
        Class::Copy => "copy",
        Class::Communication => "communication",
        Class::LaunchLatency => "launch latency",
        Class::StreamGap => "stream gap",
        Class::WakeUp => "wake-up",
        Class::Preempted => "preempted",
        Class::Sleep => "sleep",
        Class::Io => "I/O",
        Class::Unknown => "unknown",
    }
}

fn short<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    print::short_names(&names.into_iter().map(String::as_str).collect::<Vec<_>>(), NAME_WIDTH)
}

/// The end of the summary after `trace`.
pub fn top_wins(trace: &Trace, screen: Screen) -> Result<String> {
    const SHORTEST_RUN_NS: i64 = 2_000_000;
    if trace.span_count() == 0 && trace.elapsed_ns() < SHORTEST_RUN_NS {
        return Ok(String::new());
    }
    let path = super::find(trace, Question { candidates: 3, ..Question::default() })?;
    let wins = wins(&path, 3, screen);
    let title = format!(
        "Critical path ({} unexplained): what to speed up",
        percent(path.unexplained_ns(), path.elapsed_ns)
    );
    Ok(if wins.is_empty() { wins } else { format!("\n{}{wins}", screen.heading(&title)) })
}

fn wins(path: &CriticalPath, most: usize, screen: Screen) -> String {
    let share = |ns| format!("{} ({})", time(ns), percent(ns, path.baseline_ns));
    let names = short(path.candidates.iter().map(|candidate| &candidate.name));
    let sentence = |((candidate, name), place): ((&Candidate, String), usize)| {
        let is_capped = candidate.most_ns < candidate.on_path_ns / 4 * 3
            && path.baseline_ns > path.elapsed_ns / 10 * 9;
        let reason = if is_capped { ", as other work then holds the run back" } else { "" };
        let (win, most) = (share(candidate.win_ns), share(candidate.most_ns));
        let text = format!(
            "{name} [{}]: twice as fast would win {win}; at most {most}{reason}.",
            in_words(candidate.class)
        );
        screen.hanging(&format!("{place:>3}. "), &text)
    };
    path.candidates.iter().zip(names).zip(1..).take(most).map(sentence).collect()
}

fn lane_title(catalog: &Catalog, id: LaneId) -> String {
    let process = &catalog.processes[catalog.lanes[id].process];
    let owner = match process.rank {
        Some(rank) => format!("rank {rank}, "),
        None if catalog.processes.rows().len() > 1 => format!("process {}, ", process.pid),
        None => String::new(),
    };
    owner + &catalog.lane_label(id)
}

struct Page<'a> {
    answer: &'a Answer<'a>,
    path: &'a CriticalPath,
    most_rows: usize,
    screen: Screen,
}

impl Answer<'_> {
    pub fn text(&self, sources: &[SourceNote], most_rows: usize, screen: Screen) -> String {
        let page = Page { answer: self, path: self.path, most_rows, screen };
        let lead = if self.speedups.is_empty() { page.candidates() } else { page.prediction() };
        let tables = [
            page.on_path(),
            page.off_path(),
            page.waits(),
            page.lanes(),
            page.ranks(),
            page.imbalance(),
        ];
        let sections = [page.headline(sources), lead].into_iter().chain(tables).chain([
            crate::report::clocks(self.trace, most_rows, screen),
            page.inferences(),
            page.notes(sources),
        ]);
        sections.filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

impl Page<'_> {
    fn share(&self, ns: i64) -> String {
        percent(ns, self.path.elapsed_ns)
    }

    /// Empty if there are no rows.
    fn table<const N: usize>(
        &self,
        title: &str,
        figures: [&str; N],
        name: &str,
        rows: impl Iterator<Item = ([String; N], String)>,
    ) -> String {
        let (mut table, mut all) = (Table::of_symbols(&figures, name), 0);
        for (figures, name) in rows {
            if all < self.most_rows {
                table.add(figures, &name);
            }
            all += 1;
        }
        match all {
            0 => String::new(),
            _ => {
                self.screen.heading(title)
                    + &table.render(self.screen)
                    + &self.screen.left_out(all, self.most_rows)
            }
        }
    }

    fn headline(&self, sources: &[SourceNote]) -> String {
        let (path, screen) = (self.path, self.screen);
        let scope = self.answer.range.map(|range| format!(" of {range}")).unwrap_or_default();
        let classes = path.classes().into_iter().filter(|&(class, _)| class != Class::Unknown);
        let classes: Vec<_> =
            classes.map(|(class, ns)| format!("{} {}", in_words(class), self.share(ns))).collect();
        let mut text = screen.heading(&format!("Critical path{scope}: {}", time(path.elapsed_ns)));
        if !classes.is_empty() {
            text += &screen.hanging("  ", &classes.join(", "));
        }
        let mut gaps = format!(
            "Unexplained: {} ({}).",
            time(path.unexplained_ns()),
            self.share(path.unexplained_ns())
        );
        let processes = self.answer.trace.catalog.processes.rows();
        let is_imported = processes.iter().any(|process| process.last_event_ns.is_some());
        if path.unnamed_ns() > path.elapsed_ns / 20 {
            gaps += &format!(
                " Another {} is host code that no span or sample names{}.",
                self.share(path.unnamed_ns()),
                if is_imported {
                    ""
                } else {
                    "; `trace --sample HZ` and `--function-trace` name it"
                }
            );
        }
        if path.unexplained_ns() > path.elapsed_ns / 5 {
            if is_imported {
                gaps += " Only a recording holds what threads waited for; its exports and other tools' traces do not.";
            }
            if sources.len() > 1 {
                gaps += " The inputs are taken for parts of one run.";
            }
        }
        text + &screen.hanging("  ", &gaps)
    }

    fn candidates(&self) -> String {
        let worthwhile = self
            .path
            .candidates
            .iter()
            .filter(|candidate| candidate.win_ns > self.path.baseline_ns / 200);
        match wins(self.path, self.most_rows.min(worthwhile.count().max(3)), self.screen) {
            wins if wins.is_empty() => wins,
            wins => self.screen.heading("What to speed up (own time, without callees)") + &wins,
        }
    }

    fn prediction(&self) -> String {
        const MOST_NAMES: usize = 3;
        let (path, screen) = (self.path, self.screen);
        let change_ns = path.baseline_ns.saturating_sub(path.predicted_ns);
        let mut text = screen.heading(&format!(
            "What if: {} instead of {}, a {} of {} ({})",
            time(path.predicted_ns),
            time(path.baseline_ns),
            if change_ns < 0 { "loss" } else { "win" },
            time(change_ns.saturating_abs()),
            percent(change_ns.saturating_abs(), path.baseline_ns)
        ));
        for (speedup, names) in self.answer.speedups.iter().zip(&path.matches) {
            let more = match names.len().saturating_sub(MOST_NAMES) {
                0 => String::new(),
                more => format!(" and {}", counted(more as u64, "other")),
            };
            let names = short(names.iter().take(MOST_NAMES)).join(", ");
            text +=
                &screen.hanging("  ", &format!("{} times as fast: {names}{more}", speedup.factor));
        }
        text
    }

    fn on_path(&self) -> String {
        let entries = self.path.entries.iter().filter(|entry| entry.on_path_ns > 0);
        let rows = entries.map(|entry| {
            let figures = [
                time(entry.on_path_ns),
                self.share(entry.on_path_ns),
                in_words(entry.class).into(),
                time(entry.total_ns),
            ];
            (figures, entry.name.clone())
        });
        self.table("On the path", ["on path", "share", "class", "total"], "name", rows)
    }

    /// What a plain profile would put first, to no avail.
    fn off_path(&self) -> String {
        let is_work =
            |class| matches!(class, Class::Cpu | Class::Gpu | Class::Copy | Class::Communication);
        let mut entries: Vec<_> = (self.path.entries.iter())
            .filter(|entry| {
                entry.on_path_ns == 0
                    && is_work(entry.class)
                    && entry.total_ns > self.path.elapsed_ns / 100
            })
            .collect();
        entries.sort_by_key(|entry| Reverse(entry.total_ns));
        let rows = entries.into_iter().map(|entry| {
            (
                [
                    time(entry.total_ns),
                    entry.slack_ns.map(time).unwrap_or_default(),
                    in_words(entry.class).into(),
                ],
                entry.name.clone(),
            )
        });
        self.table(
            "Off the path: speeding these up wins nothing",
            ["total", "slack", "class"],
            "name",
            rows,
        )
    }

    fn waits(&self) -> String {
        const CALL_WIDTH: usize = 28;
        let waits: Vec<_> = self
            .path
            .waits
            .iter()
            .filter(|wait| wait.waiting_ns > self.path.elapsed_ns / 1000)
            .collect();
        let calls = print::short_names(
            &waits.iter().map(|wait| &*wait.call).collect::<Vec<_>>(),
            CALL_WIDTH,
        );
        let rows = waits.iter().zip(calls).map(|(wait, call)| {
            ([time(wait.waiting_ns), call, in_words(wait.class).into()], wait.cause.clone())
        });
        self.table("Waits, over all lanes, by their cause", ["waited", "in", "class"], "for", rows)
    }

    fn lanes(&self) -> String {
        let lanes =
            self.path.lanes.iter().filter(|lane| lane.on_path_ns > 0 && self.path.lanes.len() > 1);
        let rows = lanes.map(|lane| {
            (
                [time(lane.on_path_ns), self.share(lane.on_path_ns), time(lane.waiting_ns)],
                lane_title(&self.answer.trace.catalog, lane.lane),
            )
        });
        self.table("Where the path runs", ["on path", "share", "waiting"], "lane", rows)
    }

    fn ranks(&self) -> String {
        let mut ranks =
            if self.path.ranks.len() > 1 { self.path.ranks.clone() } else { Vec::new() };
        ranks.sort_by_key(|rank| (Reverse(rank.on_path_ns), rank.waiting_ns));
        let rows = ranks.iter().map(|rank| {
            (
                [time(rank.on_path_ns), self.share(rank.on_path_ns), time(rank.waiting_ns)],
                rank.rank.to_string(),
            )
        });
        self.table("Ranks", ["on path", "share", "waiting for others"], "rank", rows)
    }

    fn imbalance(&self) -> String {
        let uneven =
            self.path.entries.iter().filter_map(|entry| Some((entry.imbalance_ns?, entry)));
        let mut uneven: Vec<_> =
            uneven.filter(|&(ns, _)| ns > self.path.elapsed_ns / 1000).collect();
        uneven.sort_by_key(|&(ns, _)| Reverse(ns));
        let rows = uneven.into_iter().map(|(ns, entry)| {
            ([time(ns), self.share(ns), in_words(entry.class).into()], entry.name.clone())
        });
        self.table(
            "Imbalance: time on the path beyond the mean of the ranks",
            ["excess", "share", "class"],
            "name",
            rows,
        )
    }

    fn inferences(&self) -> String {
        let line = |inference: &Inference| {
            let text = format!(
                "{}: {}, {} on the path",
                inference.how,
                counted(inference.links, "link"),
                count(inference.on_path)
            );
            self.screen.hanging("  - ", &text)
        };
        match &self.path.inferences[..] {
            [] => String::new(),
            all => {
                self.screen.heading("Inferred, since the trace does not state them")
                    + &all.iter().map(line).collect::<String>()
            }
        }
    }

    fn notes(&self, sources: &[SourceNote]) -> String {
        let (path, screen) = (self.path, self.screen);
        let mut notes: Vec<_> = sources.iter().filter_map(SourceNote::remark).collect();
        let probes_ns = path.elapsed_ns - path.baseline_ns;
        if probes_ns > path.elapsed_ns / 1000 {
            notes.push(format!(
                "Samples and traced calls added {} to the run, which the predictions leave out.",
                time(probes_ns)
            ));
        }
        notes.push(ASSUMPTIONS.into());
        let notes: String = notes.iter().map(|note| screen.hanging("", note)).collect();
        notes + &screen.warnings(&self.answer.warnings())
    }
}
