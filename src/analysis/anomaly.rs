//! Names what went wrong in a timeline, by the cycle in its dependencies.
//!
//! Each attempt of a request is a node. An edge says that one must come before the other in any
//! serial order that explains what both saw and wrote. A cycle means that there is no such order,
//! and its kinds of edges give the anomaly its name.

use std::collections::VecDeque;

use itertools::Itertools;
use serde::Serialize;

use super::timeline::{Step, StepOutcome, Touch, Write};
use super::{Finding, LOST_UPDATE};
use crate::sql::Condition;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Anomaly {
    #[serde(rename = "anomaly")]
    pub name: &'static str,
    pub explanation: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// `to` wrote over what `from` had read.
    Overwrote,
    /// `to` wrote a row that `from` had searched for and not found.
    Appeared,
    /// `to` read what `from` wrote.
    Read,
    /// `to` wrote over what `from` wrote.
    Followed,
}

#[derive(Clone, Copy)]
struct Edge<'a> {
    from: &'a Step,
    to: &'a Step,
    kind: Kind,
    row: &'a Touch,
}

/// A write, with its step and that step's place.
type Written<'a> = (usize, &'a Step, &'a Write);

/// The edges grow with the square of the writes, and so long a timeline is no one anomaly anyway.
const MOST_WRITES: usize = 500;

pub fn name(steps: &[Step], findings: &[Finding]) -> Option<Anomaly> {
    let has = |violation: &str| findings.iter().any(|finding| finding.violation == violation);
    let writes = steps
        .iter()
        .enumerate()
        .flat_map(|(place, step)| step.dependencies.writes.iter().map(move |write| (place, step, write)));
    let writes = writes.collect_vec();
    if writes.len() > MOST_WRITES {
        return None;
    }
    let edges = edges(steps, &writes);
    let by_cycle = || overwritten(&edges).or_else(|| shortest_cycle(&edges).map(|cycle| by_cycle(&cycle)));
    match () {
        () if has(Condition::DeadlockDetected.into()) => deadlock(steps),
        () if has(LOST_UPDATE) => stale_write(steps, &edges).or_else(by_cycle),
        () => dirty_read(steps, &writes).or_else(by_cycle),
    }
}

fn deadlock(steps: &[Step]) -> Option<Anomaly> {
    let end =
        steps.iter().position(|step| step.outcome == StepOutcome::Failed(Condition::DeadlockDetected))?;
    let end = steps[end].waited_until.unwrap_or(end);
    let waits =
        steps[..=end].iter().enumerate().filter(|(place, step)| step.waited_until.unwrap_or(*place) >= end);
    let waits = waits
        .filter_map(|(_, step)| Some(format!("{} waits for {}", step.worker, step.waited_for.as_ref()?)))
        .join(", and ");
    let explanation = format!("{waits}. None of them can go on, so the database aborts one.");
    Some(Anomaly { name: "deadlock", explanation })
}

fn stale_write(steps: &[Step], edges: &[Edge]) -> Option<Anomaly> {
    let stale = steps.iter().find(|step| step.damage.iter().any(|violation| violation == LOST_UPDATE))?;
    let is_about_it =
        |edge: &&Edge| stale.dependencies.writes.iter().any(|write| is_same_row(&write.row, edge.row));
    let missed = edges
        .iter()
        .filter(is_about_it)
        .find(|edge| edge.kind == Kind::Overwrote && node(edge.from) == node(stale))?;
    Some(lost_update(missed))
}

/// One request wrote a row after another, on the strength of a read from before.
fn overwritten(edges: &[Edge]) -> Option<Anomaly> {
    let came_back = |missed: &Edge| {
        let is_reverse =
            |edge: &Edge| (node(edge.from), node(edge.to)) == (node(missed.to), node(missed.from));
        edges
            .iter()
            .any(|edge| edge.kind == Kind::Followed && is_reverse(edge) && is_same_row(edge.row, missed.row))
    };
    edges
        .iter()
        .find(|missed| missed.kind == Kind::Overwrote && missed.from.rows.is_some() && came_back(missed))
        .map(lost_update)
}

fn lost_update(Edge { from, to, row, .. }: &Edge) -> Anomaly {
    let (reader, writer) = (&from.worker, &to.worker);
    let explanation = format!(
        "{reader} read {}, and {writer} changed it before {reader} wrote it. {reader} acted on the old value, as if {writer} had never run.",
        row.name
    );
    Anomaly { name: "lost update", explanation }
}

fn dirty_read(steps: &[Step], writes: &[Written]) -> Option<Anomaly> {
    let mut reads = steps
        .iter()
        .enumerate()
        .flat_map(|(place, step)| step.dependencies.reads.iter().map(move |read| (place, step, read)));
    reads.find_map(|(place, step, read)| {
        let finished = step.waited_until.unwrap_or(place);
        let (_, source, write) = writes[source_of(read, place, step, writes)?];
        (node(source) != node(step) && write.committed_at.is_none_or(|commit| commit > finished)).then(|| Anomaly {
            name: "dirty read",
            explanation: format!(
                "{} read {} while {}'s change to it was not committed. It acted on a value that no finished transaction had left.",
                step.worker, read.name, source.worker
            ),
        })
    })
}

fn by_cycle(cycle: &[Edge]) -> Anomaly {
    let of_kind = |kind| cycle.iter().find(|edge| edge.kind == kind);
    let story = cycle.iter().map(Edge::describe).join(", and ");
    let anomaly = |name, moral| Anomaly { name, explanation: format!("{story}. {moral}") };
    match (of_kind(Kind::Appeared), of_kind(Kind::Overwrote), of_kind(Kind::Read)) {
        (Some(_), ..) => anomaly(
            "phantom",
            "A row that does not exist yet, or does not match yet, cannot be locked or versioned.",
        ),
        (_, Some(_), Some(_)) => anomaly(
            "read skew",
            "So one request saw part of the other's work, in a state that no serial order gives.",
        ),
        (_, Some(_), ..) => anomaly(
            "write skew",
            "Each decision was sound alone, but each undid what the other had relied on.",
        ),
        (_, _, Some(_)) => {
            anomaly("read skew", "Each saw the other half done, which no serial order allows.")
        }
        _ => anomaly("write cycle", "Each came first on one row, so the rows disagree about who came last."),
    }
}

impl Edge<'_> {
    fn describe(&self) -> String {
        let (from, to, row) = (&self.from.worker, &self.to.worker, &self.row.name);
        match self.kind {
            Kind::Overwrote => format!("{from} read {row} without {to}'s change"),
            Kind::Appeared => format!("{from}'s search missed {row}, which {to} wrote"),
            Kind::Read => format!("{to} read {row} with {from}'s change"),
            Kind::Followed => format!("{to} wrote {row} after {from}"),
        }
    }
}

fn node(step: &Step) -> usize {
    step.dependencies.attempt
}

fn is_same_row(a: &Touch, b: &Touch) -> bool {
    (a.table, a.id) == (b.table, b.id)
}

/// The write whose row a step saw. `None` is the row from the setup.
fn source_of(read: &Touch, place: usize, step: &Step, writes: &[Written]) -> Option<usize> {
    let is_source = |&(at, source, write): &Written| {
        at != place
            && at <= step.waited_until.unwrap_or(place)
            && source.dependencies.database == step.dependencies.database
            && !write.is_delete
            && write.row == *read
    };
    writes.iter().rposition(is_source)
}

fn edges<'a>(steps: &'a [Step], writes: &[Written<'a>]) -> Vec<Edge<'a>> {
    let committed = |database: usize| {
        let all =
            writes.iter().enumerate().filter(move |(_, (_, step, _))| step.dependencies.database == database);
        all.filter_map(|(id, &(_, step, write))| Some(((write.committed_at?, id), step, write)))
    };
    let mut edges = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        let own = &step.dependencies;
        for read in &own.reads {
            let source = source_of(read, place, step, writes);
            edges.extend(source.map(|id| Edge { from: writes[id].1, to: step, kind: Kind::Read, row: read }));
            let seen = source.map(|id| (writes[id].2.committed_at.unwrap_or(usize::MAX), id));
            let later = committed(own.database)
                .filter(|&(order, _, write)| is_same_row(&write.row, read) && Some(order) > seen);
            edges.extend(later.map(|(_, to, _)| Edge { from: step, to, kind: Kind::Overwrote, row: read }));
        }
        let began = steps.iter().position(|first| node(first) == node(step)).unwrap_or(place);
        for ((commit, _), other, write) in committed(own.database) {
            let row = &write.row;
            let was_found = own
                .reads
                .iter()
                .chain(own.writes.iter().map(|write| &write.row))
                .any(|read| is_same_row(read, row));
            if own.searched.contains(&row.table) && !was_found && !write.is_delete && commit > began {
                edges.push(Edge { from: step, to: other, kind: Kind::Appeared, row });
            }
            let precedes = |earlier: &Write| {
                is_same_row(&earlier.row, row) && earlier.committed_at.is_some_and(|first| first < commit)
            };
            if own.writes.iter().any(precedes) {
                edges.push(Edge { from: step, to: other, kind: Kind::Followed, row });
            }
        }
    }
    edges.retain(|edge| node(edge.from) != node(edge.to));
    edges.sort_by_key(|edge| edge.kind);
    edges
}

/// Whether a missed row would have met a search's condition is not known, so a cycle without such
/// an edge is preferred.
fn shortest_cycle<'a>(edges: &[Edge<'a>]) -> Option<Vec<Edge<'a>>> {
    let among = |edges: Vec<Edge<'a>>| {
        edges.iter().filter_map(|&first| close_cycle(first, &edges)).min_by_key(Vec::len)
    };
    among(edges.iter().filter(|edge| edge.kind != Kind::Appeared).copied().collect())
        .or_else(|| among(edges.to_vec()))
}

fn close_cycle<'a>(first: Edge<'a>, edges: &[Edge<'a>]) -> Option<Vec<Edge<'a>>> {
    let mut seen = vec![node(first.to)];
    let mut paths = VecDeque::from([vec![first]]);
    while let Some(path) = paths.pop_front() {
        for &edge in edges.iter().filter(|edge| node(edge.from) == node(path[path.len() - 1].to)) {
            let longer = || path.iter().copied().chain([edge]).collect();
            if node(edge.to) == node(first.from) {
                return Some(longer());
            }
            if !seen.contains(&node(edge.to)) {
                seen.push(node(edge.to));
                paths.push_back(longer());
            }
        }
    }
    None
}
