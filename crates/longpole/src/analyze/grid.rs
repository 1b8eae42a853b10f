//! A table's cells as text: rounded, with each change beside its value, and fitted to the screen.

use longpole_metrics::catalog::Contents;
use longpole_metrics::report::{Cell, Role, Row, Table};
use unicode_width::UnicodeWidthStr;

use super::Look;
use super::numbers::fixed;
use crate::print::{self, Screen};

const GAP: &str = "  ";
/// No column of text is cut shorter than this. A table that is still too wide is continued below.
const NARROWEST_TEXT: usize = 22;

pub struct Grid {
    pub columns: Vec<Heading>,
    pub rows: Vec<Vec<String>>,
}

pub struct Heading {
    pub title: String,
    pub is_text: bool,
}

impl Grid {
    pub fn of_texts(titles: &[&str], rows: Vec<Vec<String>>) -> Self {
        Self {
            columns: titles
                .iter()
                .map(|&title| Heading { title: title.into(), is_text: true })
                .collect(),
            rows,
        }
    }

    pub fn for_saving(table: &Table, look: &Look) -> Self {
        Self::new(table, &table.rows, look, |text| print::inert(text).into())
    }

    /// With the rows' ids, and without the columns that have nothing in them.
    pub fn for_showing(table: &Table, rows: &[Row], look: &Look) -> Self {
        let mut grid = Self::new(table, rows, look, print::printable);
        for place in (0..grid.columns.len()).rev() {
            if grid.rows.iter().all(|row| row[place].is_empty()) {
                grid.columns.remove(place);
                grid.rows.iter_mut().for_each(|row| drop(row.remove(place)));
            }
        }
        if table.has_metrics() || table.contents == Contents::Kernels {
            grid.columns.insert(0, Heading { title: "Id".into(), is_text: true });
            for (cells, row) in grid.rows.iter_mut().zip(rows) {
                cells.insert(0, format!("{}{}", row.id, if row.is_marked { " *" } else { "" }));
            }
        }
        grid
    }

    fn new(table: &Table, rows: &[Row], look: &Look, safe: impl Fn(&str) -> String) -> Self {
        let is_chosen = |number: usize| {
            !table.has_metrics() || look.columns.is_empty() || look.columns.contains(&number)
        };
        let is_shown = |&place: &usize| {
            table.columns[place].role != Role::Change && is_chosen(table.columns[place].origin + 1)
        };
        let mut places: Vec<_> = (0..table.columns.len()).filter(is_shown).collect();
        // A comparison is wide, and its unit is to stay with the name if it is split.
        if table.columns.iter().any(|column| column.role == Role::Change) {
            places.sort_by_key(|&place| table.columns[place].role != Role::Unit);
        }
        let text = |title: &str| Heading { title: safe(title), is_text: true };
        let heading = |&place: &usize| {
            let column = &table.columns[place];
            let run = column.title.rsplit(':').nth(1).filter(|_| column.role == Role::Difference);
            let is_text = rows.iter().any(|row| matches!(row.cells[place], Cell::Text(_)));
            Heading {
                title: run.map_or(safe(&column.title), |run| format!("Abs Diff:{run}")),
                is_text,
            }
        };
        let decimals = if table.contents == Contents::Chart { 0 } else { look.decimals };
        let cell = |row: &Row, place: usize| {
            let shown = match &row.cells[place] {
                Cell::Empty => String::new(),
                Cell::Number(number) => fixed(*number, decimals),
                Cell::Whole(number) => number.to_string(),
                Cell::Text(text) => safe(text),
            };
            let has_change =
                table.columns.get(place + 1).is_some_and(|next| next.role == Role::Change);
            match row.cells.get(place + 1).and_then(Cell::number).filter(|_| has_change) {
                Some(change) => format!("{shown} ({}%)", fixed(change, look.decimals)),
                None => shown,
            }
        };
        let name = table.name_header.as_deref().filter(|_| is_chosen(0));
        let description = (look.has_descriptions && table.has_metrics()).then_some("Description");
        let row = |row: &Row| {
            let cells = places.iter().map(|&place| cell(row, place));
            name.map(|_| safe(&row.title))
                .into_iter()
                .chain(cells)
                .chain(description.map(|_| safe(&row.description)))
                .collect()
        };
        Self {
            columns: name
                .map(text)
                .into_iter()
                .chain(places.iter().map(heading))
                .chain(description.map(text))
                .collect(),
            rows: rows.iter().map(row).collect(),
        }
    }

    pub fn render(mut self, screen: Screen) -> String {
        let widest = |place: usize| {
            self.rows
                .iter()
                .map(|row| row[place].width())
                .chain([self.columns[place].title.width()])
                .max()
        };
        let mut widths: Vec<_> = (0..self.columns.len()).filter_map(widest).collect();
        let used = |widths: &[usize]| widths.iter().map(|width| GAP.len() + width).sum::<usize>();
        // The last column of text is wrapped, unless it holds kernels. Any other is cut.
        let is_wrapped = |place: usize| {
            place + 1 == self.columns.len()
                && self.columns[place].is_text
                && !self.holds_kernels(place)
        };
        let wrapped = (0..widths.len()).find(|&place| is_wrapped(place));
        while used(&widths) > screen.width() {
            let texts = (0..widths.len())
                .filter(|&place| self.columns[place].is_text && widths[place] > NARROWEST_TEXT);
            let Some(place) = texts.max_by_key(|&place| widths[place]) else { break };
            widths[place] = (widths[place] - 1).min(screen.width().max(NARROWEST_TEXT));
        }
        for place in
            (0..widths.len()).filter(|&place| self.columns[place].is_text && Some(place) != wrapped)
        {
            let texts: Vec<_> = self.rows.iter().map(|row| &*row[place]).collect();
            let short = match self.holds_kernels(place) {
                true => print::short_names(&texts, widths[place]),
                false => {
                    texts.iter().map(|text| print::without_middle(text, widths[place])).collect()
                }
            };
            self.rows.iter_mut().zip(short).for_each(|(row, short)| row[place] = short);
        }

        let leading = self.columns.iter().take(3).take_while(|column| column.is_text).count();
        let leading = if used(&widths[..leading]) * 4 > screen.width() * 3 {
            leading.min(2)
        } else {
            leading
        };
        let (mut parts, mut next) = (Vec::new(), leading);
        while parts.is_empty() || next < widths.len() {
            let fits = |&end: &usize| {
                used(&widths[..leading]) + used(&widths[next..end]) <= screen.width()
            };
            let end = (next + 1..=widths.len()).rfind(fits).unwrap_or(widths.len().min(next + 1));
            let places: Vec<_> = (0..leading).chain(next..end).collect();
            parts.push(self.lines(&places, &widths, wrapped, screen));
            next = end;
        }
        parts.join("\n")
    }

    fn holds_kernels(&self, place: usize) -> bool {
        ["Kernel_Name", "kernel"].contains(&&*self.columns[place].title)
    }

    fn lines(
        &self,
        places: &[usize],
        widths: &[usize],
        wrapped: Option<usize>,
        screen: Screen,
    ) -> String {
        let header: Vec<_> = self.columns.iter().map(|column| column.title.clone()).collect();
        let mut text = String::new();
        for row in [&header].into_iter().chain(&self.rows) {
            let mut line = String::new();
            for &place in places {
                let (cell, padding) =
                    (&row[place], " ".repeat(widths[place].saturating_sub(row[place].width())));
                line += GAP;
                if Some(place) == wrapped && cell.width() > widths[place] {
                    let indent = " ".repeat(line.width());
                    line += &screen.wrapped(cell, indent.len()).join(&format!("\n{indent}"));
                } else {
                    line.extend(if self.columns[place].is_text {
                        [&**cell, &*padding]
                    } else {
                        [&*padding, &**cell]
                    });
                }
            }
            text.extend([line.trim_end(), "\n"]);
        }
        text
    }
}
