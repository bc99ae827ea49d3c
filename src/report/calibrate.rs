//! The report of `calibrate`: a `[database]` table to paste into a scenario.

use serde_json::json;

use super::{Block, Report};
use crate::scheduler::calibrate::Calibration;
use crate::script::Delay;
use crate::sql::Dialect;

pub fn report(server: &str, dialect: Dialect, costs: &Calibration) -> Report {
    let fixed = |length| json!(Delay::Fixed(length).to_string());
    let micros = costs.latency.as_micros();
    // Round trips vary, and workers whose trips did not would march in step.
    let latency = format!("uniform({}us, {}us)", micros / 2, micros + micros.div_ceil(2));
    let keys = [
        ("model", json!(dialect)),
        ("latency", json!(latency)),
        ("statement", fixed(costs.statement)),
        ("cores", json!(costs.cores)),
        ("commit", fixed(costs.commit)),
        ("deadlock_timeout", fixed(costs.deadlock_timeout)),
    ];
    let lines: String = keys.iter().map(|(key, value)| format!("\n{key} = {value}")).collect();
    let record: serde_json::Map<_, _> =
        keys.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let mut report = Report::new([record]).with("server", server);
    report.blocks.push(Block::Code("toml", format!("# Measured on {server}.\n[database]{lines}")));
    report
}
