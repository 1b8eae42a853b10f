//! Numbers for people: three significant digits, and plain ASCII.

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn duration(ns: f64) -> String {
    scaled(ns, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn bytes(count: u64) -> String {
    scaled(count as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn percent<T: Into<i128>>(part: T, whole: T) -> String {
    format!("{:.1}%", part.into() as f64 * 100.0 / whole.into().max(1) as f64)
}

/// With thousands separators.
pub fn count(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", count(number / 1000), number % 1000)
    }
}

/// Such as `1 thread` and `2,000 threads`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match (number, noun.ends_with('s') || noun.ends_with("ch")) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_moves_on_to_the_next_unit() {
        let shown = [0.0, 999.0, 999.6, 9_996.0, 1_234_567.0, 7.2e12].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 us", "10.0 us", "1.23 ms", "7200 s"]);
        assert_eq!(bytes(3 << 29), "1.50 GiB");
        assert_eq!(counted(1_002_003, "process"), "1,002,003 processes");
        assert_eq!([1, 2].map(|it| counted(it, "dispatch")), ["1 dispatch", "2 dispatches"]);
    }
}
