//! Evaluates a formula for all dispatches at once.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Channel, Counter, Expr, Operator, Statistic};
use crate::workload::{DURATION, Dispatches, Specs, Values};

/// How a mean over dispatches is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    /// The mean of each dispatch's result.
    Mean,
    /// The result for the mean of each input. For a ratio, that is sum over sum.
    Total,
}

enum Value<'a> {
    Scalar(f64),
    Column(Cow<'a, [f64]>),
}

pub struct Evaluator<'a> {
    dispatches: &'a Dispatches,
    specs: &'a Specs,
    aggregate: Aggregate,
    channel: usize,
    /// While totals are being taken: the dispatches that they are of.
    pool: Option<Vec<usize>>,
    /// A row's cells are mostly statistics of one formula, whose values are kept here.
    last_values: Option<(Arc<Expr>, Vec<f64>)>,
}

impl<'a> Evaluator<'a> {
    pub fn new(dispatches: &'a Dispatches, specs: &'a Specs, aggregate: Aggregate) -> Self {
        Self { dispatches, specs, aggregate, channel: 0, pool: None, last_values: None }
    }

    pub fn on_channel(self, channel: usize) -> Self {
        Self { channel, last_values: None, ..self }
    }

    /// A formula that gives a value for each dispatch is averaged.
    pub fn figure(&mut self, expr: &Expr) -> Option<f64> {
        let figure = match self.value(expr) {
            Value::Scalar(figure) => figure,
            Value::Column(_) => self.statistic(Statistic::Mean, &Arc::new(expr.clone())),
        };
        finite(figure)
    }

    /// The formula's result for the mean of its inputs over some dispatches.
    pub fn total(&mut self, expr: &Expr, rows: impl Iterator<Item = usize> + Clone) -> Option<f64> {
        let inputs = expr.counters().into_iter().flat_map(|counter| self.columns(counter));
        let durations = self.dispatches.column(DURATION, None);
        let is_duration = |input| durations.is_some_and(|durations| std::ptr::eq(durations, input));
        let doubtful: Vec<_> = inputs
            .filter(|&input| is_duration(input) || matches!(input, Values::Reals(_)))
            .collect();
        // Every sum is to be over the same dispatches, if any has all the inputs.
        let is_whole = |&row: &usize| {
            doubtful.iter().all(|&input| {
                if is_duration(input) { input.at(row) > 0.0 } else { !input.at(row).is_nan() }
            })
        };
        let whole: Vec<_> = rows.clone().filter(is_whole).collect();
        self.pool = Some(if whole.is_empty() { rows.collect() } else { whole });
        let total = self.value(expr);
        self.pool = None;
        if let Value::Scalar(total) = total { finite(total) } else { None }
    }

    /// None if it was not collected, and several if it is the sum of the channels.
    pub fn columns(&self, counter: &Counter) -> Vec<&'a Values> {
        let column = |key: &str| self.dispatches.column(key, counter.level.as_deref());
        let of_channel = |number: usize| column(&format!("{}[{number}]", counter.key));
        match counter.channel {
            None => Vec::from_iter(column(&counter.key)),
            Some(Channel::Number(number)) => Vec::from_iter(of_channel(number)),
            Some(Channel::Current) => Vec::from_iter(of_channel(self.channel)),
            Some(Channel::All) => self.dispatches.channels(&counter.key),
        }
    }

    fn value(&mut self, expr: &Expr) -> Value<'a> {
        match expr {
            Expr::Number(number) => Value::Scalar(*number),
            Expr::Spec(name) => Value::Scalar(self.specs.number(name).unwrap_or(f64::NAN)),
            Expr::Counter(counter) => {
                let columns = self.columns(counter).into_iter().map(|column| self.input(column));
                columns
                    .reduce(|sum, next| apply(Operator::Add, sum, next))
                    .unwrap_or(Value::Scalar(f64::NAN))
            }
            Expr::Term(term) => self.value(&term.expr),
            Expr::Chain(first, rest) => {
                let first = self.value(first);
                rest.iter().fold(first, |left, (operator, right)| {
                    apply(*operator, left, self.value(right))
                })
            }
            Expr::Choice(parts) => choose(parts.each_ref().map(|part| self.value(part))),
            Expr::Statistic(_, of) if self.pool.is_some() => self.value(of),
            Expr::Statistic(statistic, of) => Value::Scalar(self.statistic(*statistic, of)),
        }
    }

    fn input(&self, column: &'a Values) -> Value<'a> {
        let Some(rows) = &self.pool else { return Value::Column(column.reals()) };
        let values = rows.iter().map(|&row| column.at(row)).filter(|value| !value.is_nan());
        let (sum, count) =
            values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
        Value::Scalar(sum / count)
    }

    fn statistic(&mut self, statistic: Statistic, of: &Arc<Expr>) -> f64 {
        if statistic == Statistic::Mean && self.aggregate == Aggregate::Total {
            return self.total(of, 0..self.dispatches.len()).unwrap_or(f64::NAN);
        }
        let kept = self.last_values.take().filter(|(last, _)| Arc::ptr_eq(last, of));
        let mut values = kept.map(|(_, values)| values).unwrap_or_else(|| {
            let mut values = match self.value(of) {
                Value::Scalar(value) => vec![value],
                Value::Column(values) => values.into_owned(),
            };
            values.retain(|value| value.is_finite());
            values
        });
        let figure = statistic.of(&mut values);
        self.last_values = Some((of.clone(), values));
        figure
    }
}

/// Adding zero turns -0 into 0.
fn finite(figure: f64) -> Option<f64> {
    figure.is_finite().then_some(figure + 0.0)
}

fn apply<'a>(operator: Operator, left: Value<'a>, right: Value<'a>) -> Value<'a> {
    let is_none = |value: &Value| matches!(value, Value::Scalar(value) if value.is_nan());
    if operator != Operator::Largest && (is_none(&left) || is_none(&right)) {
        return Value::Scalar(f64::NAN);
    }
    let known =
        |a: f64, b: f64, result: f64| if a.is_nan() || b.is_nan() { f64::NAN } else { result };
    let divide = |a: f64, b: f64| if b == 0.0 { f64::NAN } else { a / b };
    macro_rules! test {
        (|$a:ident, $b:ident| $holds:expr) => {
            combine(left, right, |$a, $b| known($a, $b, f64::from($holds)))
        };
    }
    match operator {
        Operator::Add => combine(left, right, |a, b| a + b),
        Operator::Subtract => combine(left, right, |a, b| a - b),
        Operator::Multiply => combine(left, right, |a, b| a * b),
        Operator::Divide => combine(left, right, divide),
        Operator::DivideDown => combine(left, right, |a, b| divide(a, b).floor()),
        Operator::Remainder => combine(left, right, |a, b| a - b * divide(a, b).floor()),
        Operator::Power => combine(left, right, |a, b| known(a, b, a.powf(b))),
        Operator::Less => test!(|a, b| a < b),
        Operator::AtMost => test!(|a, b| a <= b),
        Operator::Greater => test!(|a, b| a > b),
        Operator::AtLeast => test!(|a, b| a >= b),
        Operator::Equal => test!(|a, b| a == b),
        Operator::Unequal => test!(|a, b| a != b),
        Operator::And => test!(|a, b| a != 0.0 && b != 0.0),
        Operator::Or => test!(|a, b| a != 0.0 || b != 0.0),
        Operator::Min => combine(left, right, |a, b| known(a, b, a.min(b))),
        Operator::Max => combine(left, right, |a, b| known(a, b, a.max(b))),
        Operator::Largest => combine(left, right, f64::max),
        Operator::Round => combine(left, right, |a, decimals| {
            let scale = 10f64.powf(decimals);
            (a * scale).round_ties_even() / scale
        }),
        Operator::Truncate => combine(left, right, |a, _| a.trunc()),
    }
}

/// Works in place where a side is its own copy.
fn combine<'a>(left: Value<'a>, right: Value<'a>, operate: impl Fn(f64, f64) -> f64) -> Value<'a> {
    fn each(column: Cow<[f64]>, change: impl Fn(f64) -> f64) -> Vec<f64> {
        match column {
            Cow::Borrowed(values) => values.iter().map(|&value| change(value)).collect(),
            Cow::Owned(values) => values.into_iter().map(change).collect(),
        }
    }
    Value::Column(Cow::Owned(match (left, right) {
        (Value::Scalar(a), Value::Scalar(b)) => return Value::Scalar(operate(a, b)),
        (Value::Column(left), Value::Scalar(b)) => each(left, |a| operate(a, b)),
        (Value::Scalar(a), Value::Column(right)) => each(right, |b| operate(a, b)),
        (Value::Column(left), Value::Column(right)) => {
            let mut left = left.into_owned();
            left.iter_mut().zip(&*right).for_each(|(a, &b)| *a = operate(*a, b));
            left
        }
    }))
}

fn choose<'a>(parts: [Value<'a>; 3]) -> Value<'a> {
    let at = |value: &Value, row: usize| match value {
        Value::Scalar(value) => *value,
        Value::Column(values) => values[row],
    };
    let chosen = |row| match at(&parts[1], row) {
        0.0 => at(&parts[2], row),
        condition if condition.is_nan() => f64::NAN,
        _ => at(&parts[0], row),
    };
    let rows = parts
        .iter()
        .find_map(|part| if let Value::Column(values) = part { Some(values.len()) } else { None });
    match rows {
        // A counter that was not collected leaves no value, whichever way the condition goes.
        _ if matches!(parts[0], Value::Scalar(value) if value.is_nan())
            && matches!(parts[1], Value::Column(_))
            && matches!(parts[2], Value::Scalar(_)) =>
        {
            Value::Scalar(f64::NAN)
        }
        Some(rows) => Value::Column((0..rows).map(chosen).collect()),
        None => Value::Scalar(chosen(0)),
    }
}
