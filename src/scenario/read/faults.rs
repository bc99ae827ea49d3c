//! A request's `faults`: the chance of each, and what it does.

use super::database;
use crate::scenario::node::{Data, Node};
use crate::scenario::{Database, Faults, Trigger};
use crate::script::Delay;
use crate::source::Diagnostic;

const CHANCES: &[&str] = &["crash", "pause", "unreachable", "clock_step", "drop", "duplicate"];
/// Keys that say more about a fault, each with that fault.
const DETAILS: [(&str, &str); 4] = [
    ("pause_for", "pause"),
    ("unreachable_for", "unreachable"),
    ("unreachable_database", "unreachable"),
    ("clock_step_by", "clock_step"),
];
/// Keys that are no chance, and so may stand beside `faults` as well as in it.
pub const BESIDE: &[&str] = &["on_crash", "clock_skew"];

/// Reads a `faults` table. `request` is the request's table around it, unless the faults are a strategy's.
pub fn read(
    table: &Node,
    request: Option<&Node>,
    trigger: &Trigger,
    databases: &[Database],
) -> Result<Faults, Diagnostic> {
    table.allow_only(&[CHANCES, &DETAILS.map(|(detail, _)| detail), BESIDE])?;
    for (detail, fault) in DETAILS {
        if let (Some(node), None) = (table.get(detail), table.get(fault)) {
            return Err(node.key_error(format!("does nothing without a chance of `{fault}`")));
        }
    }
    for (fault, detail) in [("pause", "pause_for"), ("clock_step", "clock_step_by")] {
        if let (Some(node), None) = (table.get(fault), table.get(detail)) {
            return Err(node.key_error(format!("needs `{detail}`, a duration such as \"10s\"")));
        }
    }
    let of_messages = ["drop", "duplicate"].iter().find_map(|key| table.get(key));
    if let Some(node) = of_messages.filter(|_| !matches!(trigger, Trigger::Message { .. })) {
        return Err(node.key_error("applies only to a request that has `on = \"message\"`"));
    }
    let either = |key| match (table.get(key), request.and_then(|request| request.get(key))) {
        (Some(_), Some(again)) => Err(again.key_error("is set in `faults` too")),
        (inside, beside) => Ok(inside.or(beside)),
    };
    let chance = |key| table.read(key, |node| node.number(0.0..=1.0)).map(Option::unwrap_or_default);
    let names: Vec<&str> = databases.iter().map(|database| database.name.as_str()).collect();
    let on_crash = either("on_crash")?.map(|node| node.one_of("answer to a crash", &["retry", "stop"]));
    Ok(Faults {
        crash: chance("crash")?,
        retry_on_crash: on_crash.transpose()? == Some("retry"),
        pause: chance("pause")?,
        pause_for: table.read("pause_for", Node::delay)?.unwrap_or(Delay::ZERO),
        unreachable: chance("unreachable")?,
        unreachable_for: table.read("unreachable_for", Node::delay)?,
        unreachable_database: table.read("unreachable_database", |node| database::find(node, &names))?,
        clock_step: chance("clock_step")?,
        clock_step_by: table.read("clock_step_by", Node::duration)?.unwrap_or_default(),
        drop: chance("drop")?,
        duplicate: chance("duplicate")?,
        clock_skew: either("clock_skew")?.map_or(Ok(0), signed_micros)?,
    })
}

fn signed_micros(node: &Node) -> Result<i64, Diagnostic> {
    let (sign, size) = match node.text().ok().and_then(|text| text.trim().strip_prefix('-')) {
        Some(size) => (-1, Node { data: Data::text(size), ..node.clone() }.duration()?),
        None => (1, node.duration()?),
    };
    i64::try_from(size.as_micros()).map(|micros| sign * micros).map_err(|_| node.error("is too long"))
}
