//! Numbers at the precision that a reader can use.

use crate::analysis::Metric;

pub fn figure(metric: Metric, value: f64) -> String {
    match metric {
        Metric::Throughput | Metric::Goodput => format!("{}/s", three_digits(value)),
        Metric::P50 | Metric::P99 => duration(value),
        Metric::Retries => value.to_string(),
    }
}

/// Seconds, in the unit that shows three digits.
pub fn duration(seconds: f64) -> String {
    match seconds {
        0.0 => "0".to_owned(),
        ..0.000_999_5 => format!("{} µs", three_digits(seconds * 1e6)),
        ..0.999_5 => format!("{} ms", three_digits(seconds * 1e3)),
        _ => format!("{} s", three_digits(seconds)),
    }
}

pub fn three_digits(number: f64) -> String {
    match number {
        ..9.995 => format!("{number:.2}"),
        ..99.95 => format!("{number:.1}"),
        _ => format!("{number:.0}"),
    }
}

/// "1 worker", "2 workers".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::duration;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let shown = [0.000_05, 0.000_999_9, 0.012_34, 0.999_9, 5.003, 9.999, 3600.0].map(duration);
        assert_eq!(shown, ["50.0 µs", "1.00 ms", "12.3 ms", "1.00 s", "5.00 s", "10.0 s", "3600 s"]);
    }
}
