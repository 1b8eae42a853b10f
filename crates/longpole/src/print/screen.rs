//! Text that fits the terminal, and that no name can turn into a control sequence.

use std::io::IsTerminal;
use std::os::fd::AsFd;

use unicode_width::UnicodeWidthStr;

use super::short_names::{short_names, without_middle};

/// For output that goes to a file or a pipe.
const DEFAULT_WIDTH: usize = 160;
const GAP: &str = "  ";
/// Columns of figures are left out, from the right, rather than cut names shorter than this.
const SHORTEST_NAME: usize = 20;
const WIDEST_FIGURE: usize = 64;

#[derive(Clone, Copy)]
pub struct Screen {
    width: usize,
    styled: bool,
}

impl Screen {
    pub fn of_stdout() -> Self {
        Self::of(std::io::stdout())
    }

    pub fn of_stderr() -> Self {
        Self::of(std::io::stderr())
    }

    pub fn of_file() -> Self {
        Self { width: DEFAULT_WIDTH, styled: false }
    }

    pub fn width(self) -> usize {
        self.width
    }

    /// The lines of a text that begins in that column.
    pub fn wrapped(self, text: &str, column: usize) -> Vec<String> {
        let rest = Self { width: self.width.saturating_sub(column), ..self };
        rest.hanging("", text).lines().map(String::from).collect()
    }

    fn of(stream: impl AsFd + IsTerminal) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let measured = rustix::termios::tcgetwinsize(&stream).ok().map(|size| size.ws_col.into());
        let width = variable("COLUMNS")
            .and_then(|columns| columns.parse().ok())
            .or(measured)
            .filter(|&width| width > 0);
        let styled = stream.is_terminal()
            && variable("NO_COLOR").is_none()
            && variable("TERM").as_deref() != Some("dumb");
        Self { width: width.unwrap_or(DEFAULT_WIDTH), styled }
    }

    pub fn heading(self, text: &str) -> String {
        let text = self.hanging("", text);
        if self.styled { format!("\x1b[1m{}\x1b[0m\n", text.trim_end()) } else { text }
    }

    /// The line under a table that shows only some of its rows.
    pub fn left_out(self, rows: usize, most_rows: usize) -> String {
        match rows.saturating_sub(most_rows) {
            0 => String::new(),
            more => self.hanging(
                "  ",
                &format!("and {} more; --top 0 shows all", super::count(more as u64)),
            ),
        }
    }

    /// Each on lines of its own.
    pub fn warnings(self, warnings: &[String]) -> String {
        warnings.iter().map(|warning| self.hanging("warning: ", warning)).collect()
    }

    /// Kernels' names, each to follow its number on one line of a list.
    pub fn listed_names<'a>(self, names: impl Iterator<Item = &'a str>) -> Vec<String> {
        let names = Vec::from_iter(names.map(printable));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        short_names(&names, self.width.saturating_sub(6).clamp(12, 100))
    }

    /// Wraps `text` at spaces, with later lines indented past `label`.
    pub fn hanging(self, label: &str, text: &str) -> String {
        let indent = if label.len() * 2 < self.width { label.len() } else { 2 };
        let (mut wrapped, mut column) = (label.to_string(), label.len());
        for (index, word) in printable(text).split(' ').enumerate() {
            if column > indent && column + usize::from(index > 0) + word.width() > self.width {
                wrapped = format!("{}\n{:indent$}", wrapped.trim_end(), "");
                column = indent;
            } else if index > 0 {
                wrapped.push(' ');
                column += 1;
            }
            wrapped += word;
            column += word.width();
        }
        wrapped + "\n"
    }
}

pub fn printable(text: &str) -> String {
    let reorders_text = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| {
            if c.is_control() || reorders_text(c) {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

/// Columns of figures, aligned right, and then a name that takes the rest of the line.
pub struct Table {
    /// The first is the header.
    rows: Vec<(Vec<String>, String)>,
    has_symbols: bool,
    shortest_name: usize,
}

impl Table {
    pub fn new(figures: &[&str], name: &str) -> Self {
        Self {
            rows: vec![(figures.iter().map(|title| title.to_string()).collect(), name.into())],
            has_symbols: false,
            shortest_name: SHORTEST_NAME,
        }
    }

    /// Its names stay distinct, however short they must get.
    pub fn of_symbols(figures: &[&str], name: &str) -> Self {
        Self { has_symbols: true, ..Self::new(figures, name) }
    }

    /// Its names are indented, and so get more room.
    pub fn of_tree(figures: &[&str], name: &str) -> Self {
        Self { shortest_name: 3 * SHORTEST_NAME, ..Self::new(figures, name) }
    }

    /// Figures beyond the header's are left out.
    pub fn add(&mut self, figures: impl IntoIterator<Item = String>, name: &str) {
        self.rows.push((
            figures
                .into_iter()
                .map(|figure| without_middle(&printable(&figure), WIDEST_FIGURE))
                .collect(),
            printable(name),
        ));
    }

    pub fn render(&self, screen: Screen) -> String {
        let widest = |column: usize| {
            self.rows
                .iter()
                .filter_map(|(figures, _)| figures.get(column))
                .map(|figure| figure.width())
                .max()
        };
        let mut widths: Vec<_> = (0..self.rows[0].0.len()).filter_map(widest).collect();
        let used = |widths: &[usize]| {
            widths.iter().map(|width| GAP.len() + width).sum::<usize>() + GAP.len()
        };
        let longest_name = self.rows.iter().map(|(_, name)| name.width()).max().unwrap_or(0);
        while widths.len() > 1
            && used(&widths) + longest_name.min(self.shortest_name) > screen.width
        {
            widths.pop();
        }
        let name_width = screen.width.saturating_sub(used(&widths));
        let names: Vec<_> = self.rows.iter().map(|(_, name)| &**name).collect();
        let names = match self.has_symbols {
            true => short_names(&names, name_width),
            false => names.iter().map(|name| without_middle(name, name_width)).collect(),
        };
        let line = |((figures, _), name): (&(Vec<String>, String), String)| {
            let figures: String = figures
                .iter()
                .zip(&widths)
                .map(|(figure, width)| {
                    format!("{GAP}{}{figure}", " ".repeat(width - figure.width()))
                })
                .collect();
            format!("{figures}{GAP}{name}\n")
        };
        self.rows.iter().zip(names).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_screen_loses_figures_and_the_middle_of_names() {
        let mut table = Table::new(&["calls", "total", "deviation"], "name");
        table.add(
            ["1".into(), "2.00 ms".into(), "0 ns".into()],
            "kernel<漢字漢字漢字漢字漢字, 128>\x1b[2J",
        );
        let text = table.render(Screen { width: 40, styled: false });
        assert_eq!(text, "  calls    total  name\n      1  2.00 ms  kernel<漢字漢字...}[2J\n");
    }
}
