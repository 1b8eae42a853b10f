//! Output for programs and spreadsheets.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

pub fn json(value: &impl Serialize) -> Result<()> {
    super::to_stdout(json_text(value)?)
}

pub fn json_text(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

pub fn csv(header: &[&str], rows: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    super::to_stdout(csv_text(header, rows)?)
}

pub fn csv_text(header: &[&str], rows: impl IntoIterator<Item = impl Serialize>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    writer.write_record(header)?;
    rows.into_iter().try_for_each(|row| writer.serialize(row))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A value with no quotes, and null as nothing.
pub fn plain(value: &Value, of_text: impl Fn(&str) -> String) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => of_text(text),
        number => number.to_string(),
    }
}

pub fn csv_cell(value: &Value) -> String {
    plain(value, |text| super::inert(text).into())
}

/// The header is the records' keys.
pub fn records_as_csv<T: Serialize + Default>(records: Vec<T>) -> Result<String> {
    let keys = serde_json::to_value(T::default())?;
    csv_text(
        &Vec::from_iter(keys.as_object().into_iter().flatten().map(|(key, _)| &**key)),
        records,
    )
}

/// For the contents of an element.
pub fn xml_text(text: &str) -> String {
    super::printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "?")
}
