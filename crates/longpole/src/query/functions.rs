//! The statistics that SQLite lacks.

use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::{Connection, Result};

/// A figure of all the values that are not null. There is at least one.
struct OfValues(fn(&mut [f64]) -> Option<f64>);

impl Aggregate<Vec<f64>, Option<f64>> for OfValues {
    fn init(&self, _: &mut Context) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    fn step(&self, context: &mut Context, values: &mut Vec<f64>) -> Result<()> {
        values.extend(context.get::<Option<f64>>(0)?);
        Ok(())
    }

    fn finalize(&self, _: &mut Context, values: Option<Vec<f64>>) -> Result<Option<f64>> {
        Ok(values.filter(|it| !it.is_empty()).and_then(|mut values| self.0(&mut values)))
    }
}

fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    Some(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
}

/// Of a sample, as in `report`.
fn stddev(values: &mut [f64]) -> Option<f64> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (count > 1.0).then(|| (squares / (count - 1.0)).sqrt())
}

pub fn register(connection: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("sqrt", 1, flags, |it| {
        Ok(it.get::<Option<f64>>(0)?.map(f64::sqrt))
    })?;
    connection.create_aggregate_function("median", 1, flags, OfValues(median))?;
    connection.create_aggregate_function("stddev", 1, flags, OfValues(stddev))
}
