//! Figures as text, for tables and drawings alike.

/// What rounds to zero has no sign.
pub fn fixed(number: f64, decimals: usize) -> String {
    let text = format!("{number:.decimals$}");
    if text.bytes().all(|byte| b"-0.".contains(&byte)) { text.replace('-', "") } else { text }
}

/// Three significant digits, such as `0.0123`, `45.6` or `7.89M`.
pub fn compact(number: f64) -> String {
    const PREFIXES: [&str; 6] = ["", "k", "M", "G", "T", "P"];
    let steps = if number.abs() < 99_999.5 {
        0
    } else {
        ((number.abs() * 1.0005).log10() as usize / 3).min(PREFIXES.len() - 1)
    };
    let scaled = number / 1000f64.powi(steps as i32);
    let decimals = if scaled.fract() == 0.0 {
        0.0
    } else {
        (2.0 - scaled.abs().log10().floor()).clamp(0.0, 8.0)
    };
    fixed(scaled, decimals as usize) + PREFIXES[steps]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers() {
        let shown = [0.0, 0.012_34, 45.67, 16_384.0, 999_999.0, 7_890_000.0].map(compact);
        assert_eq!(shown, ["0", "0.0123", "45.7", "16384", "1.000M", "7.89M"]);
        assert_eq!([fixed(-0.001, 2), fixed(2.5, 0), fixed(-1.0, 1)], ["0.00", "2", "-1.0"]);
    }
}
