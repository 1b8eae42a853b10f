use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Aggregate, Counter, Evaluator, Expr, Parsed, Statistic};
use crate::workload::{Dispatches, Launch, Specs};

/// Every name is a counter.
fn compile(text: &str) -> Result<Expr, String> {
    let parsed = Parsed::new(text)?;
    let counter = |name: super::Name| {
        Expr::Counter(Arc::new(Counter {
            name: name.word.into(),
            key: name.word.into(),
            channel: None,
            level: None,
        }))
    };
    parsed.compile(parsed.names().map(counter).collect())
}

fn evaluate(text: &str, rows: &[[f64; 2]], aggregate: Aggregate) -> Option<f64> {
    let launch = Launch { id: 0, gpu: 0, kernel: "k".into(), node: None };
    let column =
        |(name, side): (&str, usize)| (name.into(), rows.iter().map(|row| row[side]).collect());
    let columns = [("A", 0), ("B", 1)].into_iter().map(column).collect();
    let dispatches =
        Dispatches { launches: vec![launch; rows.len()], columns, ..Dispatches::default() };
    Evaluator::new(&dispatches, &Specs::default(), aggregate).figure(&compile(text).unwrap())
}

/// The values are Python's.
#[test]
fn precedence_and_functions() {
    for (text, value) in [
        ("2 + 3 * 4 - 6 / 4", 12.5),
        ("2 - 3 - 4", -5.0),
        ("-2 ** 2", -4.0),
        ("2 ** 3 ** 2", 512.0),
        ("-7 // 2 + -7 % 2", -3.0),
        ("1 if 2 < 1 or 3 >= 3 and 0 else 5 if 1 else 6", 5.0),
        ("ROUND(2.5, 0) + round(3.5) + TO_INT(-1.9)", 5.0),
        ("MIN(4, 2, 3) + largest(none, 1e1)", 12.0),
        ("(1 + 2) * 3 + (4 != None)", 10.0),
    ] {
        assert_eq!(evaluate(text, &[], Aggregate::Mean), Some(value), "{text}");
    }
}

#[test]
fn a_row_with_no_value_is_skipped_and_a_missing_counter_empties_the_cell() {
    let rows = [[1.0, 2.0], [9.0, 0.0], [f64::NAN, 5.0], [6.0, 4.0]];
    let figure = |text| evaluate(text, &rows, Aggregate::Mean);
    assert_eq!(
        ["A / B", "max(A / B)", "min(A / B if B != 0 else 0)"].map(figure),
        [Some(1.0), Some(1.5), Some(0.0)]
    );
    assert_eq!(["A + C", "max(A, C)", "C / B if B != 0 else 0", "std(7)"].map(figure), [None; 4]);
    assert_eq!(evaluate("A / B", &rows, Aggregate::Total), Some(16.0 / 6.0));
}

/// A formula with every bracket, and its value for a row.
fn formulas(row: [f64; 2]) -> impl Strategy<Value = (String, f64)> {
    let leaf = prop_oneof![
        Just(("A".to_string(), row[0])),
        Just(("B".to_string(), row[1])),
        (0..9u8).prop_map(|n| (n.to_string(), n.into()))
    ];
    leaf.prop_recursive(5, 40, 2, |part| {
        (part.clone(), 0..4usize, part).prop_map(|((left, a), operator, (right, b))| {
            let (sign, value) = [
                ('+', a + b),
                ('-', a - b),
                ('*', a * b),
                ('/', if b == 0.0 { f64::NAN } else { a / b }),
            ][operator];
            (format!("({left} {sign} {right})"), value)
        })
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn columns_give_what_plain_arithmetic_gives((text, value) in formulas([3.0, 0.5])) {
        prop_assert_eq!(evaluate(&format!("max({text})"), &[[3.0, 0.5]; 3], Aggregate::Mean), Some(value).filter(|it| it.is_finite()));
    }

    #[test]
    fn no_text_makes_the_parser_panic(text in "([-+*/()\\[\\],<=$@. 1eAé]|if |else |None|min|quantile){0,24}") {
        let _ = compile(&text).map(|_| evaluate(&text, &[[1.0, 0.0]], Aggregate::Total));
    }

    #[test]
    fn quantiles_are_those_of_the_sorted_values(mut values in prop::collection::vec(-99.0..99.0f64, 1..30)) {
        let mut sorted = values.clone();
        sorted.sort_by(f64::total_cmp);
        for share in [0.25, 0.5, 0.75, 1.0] {
            let place = share * (sorted.len() - 1) as f64;
            let (low, high) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            prop_assert_eq!(Statistic::Quantile(share).of(&mut values), low + (high - low) * place.fract());
        }
    }
}

#[test]
fn deep_nesting_is_refused() {
    assert!(compile(&"(".repeat(100_000)).unwrap_err().contains("nested"));
    assert!(compile(&"-".repeat(100_000)).unwrap_err().contains("nested"));
}
