//! Output for programs and spreadsheets.

use anyhow::Result;
use serde::Serialize;

pub fn json(value: &impl Serialize) -> Result<()> {
    super::to_stdout(serde_json::to_string_pretty(value)? + "\n")
}

pub fn csv(header: &[&str], rows: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    writer.write_record(header)?;
    rows.into_iter().try_for_each(|row| writer.serialize(row))?;
    super::to_stdout(String::from_utf8(writer.into_inner()?)?)
}
