//! A query's rows as text, JSON or CSV. The last two are written as they come.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use longpole_trace::text;
use rusqlite::Statement;
use rusqlite::types::ValueRef;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::print::{self, Format, Screen, plain};

const GAP: &str = "  ";

fn value(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => json!(number),
        ValueRef::Real(number) => json!(number),
        ValueRef::Text(bytes) => json!(text::from_bytes(bytes)),
        ValueRef::Blob(bytes) => json!(text::hex(bytes)),
    }
}

pub fn print(statement: &mut Statement, format: Format, most_rows: usize) -> Result<()> {
    let mut seen = HashSet::new();
    // Keys must differ, as those of a join may not.
    let distinct = |name: &str| {
        (1..)
            .map(|n| if n == 1 { name.into() } else { format!("{name}:{n}") })
            .find(|it| seen.insert(it.clone()))
    };
    let titles: Vec<String> = statement.column_names().filter_map(distinct).collect();
    let rows = statement.query_map([], |row| {
        (0..titles.len()).map(|at| row.get_ref(at).map(value)).collect::<Result<Vec<_>, _>>()
    })?;
    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Json => {
            let mut before = "[";
            for row in rows {
                let object = Value::from_iter(titles.iter().zip(row?));
                write!(out, "{}\n  {object}", std::mem::replace(&mut before, ","))?;
            }
            writeln!(out, "{}", if before == "[" { "[]" } else { "\n]" })?;
        }
        Format::Csv => {
            let mut writer = csv::Writer::from_writer(&mut out);
            let as_io = |error: csv::Error| match error.into_kind() {
                csv::ErrorKind::Io(cause) => cause,
                other => io::Error::other(format!("{other:?}")),
            };
            writer
                .write_record(titles.iter().map(|title| print::inert(title).into_owned()))
                .map_err(as_io)?;
            for row in rows {
                writer.write_record(row?.iter().map(print::csv_cell)).map_err(as_io)?;
            }
            writer.flush()?;
        }
        Format::Text => {
            let mut rows = rows.take(most_rows.saturating_add(1)).collect::<Result<Vec<_>, _>>()?;
            let has_more = rows.len() > most_rows;
            rows.truncate(most_rows);
            out.write_all(table(&titles, &rows, Screen::of_stdout()).as_bytes())?;
            if has_more {
                writeln!(out, "and more; --top 0 shows all")?;
            }
        }
    }
    Ok(out.flush()?)
}

/// Numbers are aligned right and never cut. Texts share the room that is left.
fn table(titles: &[String], rows: &[Vec<Value>], screen: Screen) -> String {
    const NARROWEST: usize = 20;
    let is_text =
        Vec::from_iter((0..titles.len()).map(|at| rows.iter().any(|row| row[at].is_string())));
    let header = Vec::from_iter(titles.iter().map(|title| print::printable(title)));
    let body =
        rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| plain(cell, print::printable))));
    let lines = Vec::from_iter([header].into_iter().chain(body));
    let mut widths = Vec::from_iter(
        (0..titles.len()).map(|at| lines.iter().map(|line| line[at].width()).max().unwrap_or(0)),
    );
    let fits = |most: usize| {
        let each = widths
            .iter()
            .zip(&is_text)
            .map(|(&width, &is_text)| if is_text { width.min(most) } else { width });
        each.sum::<usize>() + GAP.len() * (titles.len() - 1) <= screen.width()
    };
    let most = (NARROWEST..=screen.width()).rev().find(|&most| fits(most)).unwrap_or(NARROWEST);
    widths
        .iter_mut()
        .zip(&is_text)
        .filter(|it| *it.1)
        .for_each(|(width, _)| *width = most.min(*width));
    let line = |cells: &Vec<String>| {
        let cell = |((cell, &width), &is_text): ((&String, &usize), &bool)| {
            let cell = print::without_middle(cell, width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if is_text { cell + &padding } else { padding + &cell }
        };
        Vec::from_iter(cells.iter().zip(&widths).zip(&is_text).map(cell))
            .join(GAP)
            .trim_end()
            .to_owned()
            + "\n"
    };
    lines.iter().map(line).collect()
}
