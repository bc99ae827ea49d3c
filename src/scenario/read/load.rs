//! `[load]` and `[check]`: how many requests there are, and when they come.

use indexmap::IndexMap;

use super::params;
use crate::limits;
use crate::scenario::node::Node;
use crate::scenario::{Load, Scope};
use crate::script::Delay;
use crate::source::Diagnostic;
use crate::sql::Value;

pub const KEYS: &[&str] = &["workers", "repeat", "start", "stagger", "think", "rate"];

/// One request, at once.
pub const SINGLE: Load =
    Load { workers: 1, repeat: 1, start: Delay::ZERO, stagger: Delay::ZERO, think: Delay::ZERO, rate: None };

pub fn shared(table: &Node) -> Result<Load, Diagnostic> {
    table.allow_only(&[KEYS])?;
    read(table, &Load { workers: 2, ..SINGLE })
}

/// The load keys of `table`, with `inherited` for those that it leaves out.
pub fn read(table: &Node, inherited: &Load) -> Result<Load, Diagnostic> {
    let load = Load {
        workers: table.read("workers", count)?.unwrap_or(inherited.workers),
        repeat: table.read("repeat", repeat)?.unwrap_or(inherited.repeat),
        start: table.read("start", Node::delay)?.unwrap_or(inherited.start),
        stagger: table.read("stagger", Node::delay)?.unwrap_or(inherited.stagger),
        think: table.read("think", Node::delay)?.unwrap_or(inherited.think),
        rate: table.read("rate", |node| node.number(limits::RATE))?.or(inherited.rate),
    };
    match table.get("think") {
        Some(think) if load.rate.is_some() && !load.think.is_zero() => {
            Err(think.key_error("does nothing when requests arrive at a `rate`").help("keep one of the two"))
        }
        _ => Ok(load),
    }
}

pub fn scope(root: &Node, load: &Load, known: &IndexMap<String, Value>) -> Result<Scope, Diagnostic> {
    let table = root.section("check");
    table.allow_only(&[&["workers", "repeat", "faults", "ticks", "retries", "params"]])?;
    let times = |key| table.read(key, |node| node.integer(0..=u32::MAX));
    Ok(Scope {
        workers: table.read("workers", count)?.unwrap_or(load.workers.min(Scope::WORKERS)),
        repeat: table.read("repeat", repeat)?.unwrap_or(load.repeat.min(Scope::REPEAT)),
        is_pinned: table.get("workers").or(table.get("repeat")).is_some(),
        has_stated_workers: root.section("load").get("workers").is_some(),
        faults: times("faults")?.unwrap_or(1),
        ticks: times("ticks")?.unwrap_or(1),
        retries: times("retries")?,
        params: params::changes(&table.section("params"), known)?,
    })
}

/// A number of workers, or of things that each serve one.
pub fn count(node: &Node) -> Result<usize, Diagnostic> {
    node.integer(1..=limits::WORKERS)
}

fn repeat(node: &Node) -> Result<u64, Diagnostic> {
    node.integer(1..=limits::REQUESTS)
}
