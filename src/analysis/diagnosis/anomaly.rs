//! Names what went wrong in a timeline, by the kinds of edges in the cycle that is nearest to the damage.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;

use super::Symptom;
use super::conflicts::{Conflicts, Edge, Kind, Nearness};
use crate::analysis::{LOST_UPDATE, Step, StepOutcome};
use crate::sql::Condition;

/// How many edges are tried as the start of a cycle.
const MOST_STARTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Anomaly {
    #[serde(rename = "anomaly")]
    pub name: &'static str,
    pub explanation: String,
    /// The places of the steps that it consists of.
    #[serde(skip)]
    pub(super) steps: Vec<usize>,
}

const LOST: &str = "lost update";

const PHANTOM: &str = "A row that does not exist yet, or does not match yet, cannot be locked or versioned.";

impl Anomaly {
    /// One request wrote a row after another, on the strength of a read from before.
    pub(super) fn overtaken(reader: &str, row: &str, writer: &str, is_lost: bool, steps: Vec<usize>) -> Self {
        let story = format!("{reader} read {row}, and {writer} changed it before {reader} wrote it.");
        let (name, moral) = match is_lost {
            true => (LOST, format!("{reader} acted on the old value, as if {writer} had never run.")),
            false => {
                ("check-then-act race", format!("What {reader} had checked no longer held when it acted."))
            }
        };
        Self { name, explanation: format!("{story} {moral}"), steps }
    }

    pub(super) fn is_lost_update(&self) -> bool {
        self.name == LOST
    }

    pub(super) fn phantom(story: &str, steps: Vec<usize>) -> Self {
        Self { name: "phantom", explanation: format!("{story}. {PHANTOM}"), steps }
    }
}

pub fn find(conflicts: &Conflicts, symptoms: &[Symptom]) -> Option<Anomaly> {
    let has = |violation: &str| symptoms.iter().any(|symptom| symptom.finding.violation == violation);
    match () {
        () if symptoms.is_empty() => None,
        () if has(Condition::DeadlockDetected.into()) => deadlock(conflicts.steps),
        () if has(LOST_UPDATE) => stale_write(conflicts),
        () => dirty_read(conflicts).or_else(|| {
            let has_only_errors = symptoms.iter().all(|symptom| symptom.finding.condition.is_some());
            Some(of_cycle(conflicts, &nearest_cycle(conflicts, has_only_errors)?))
        }),
    }
}

fn deadlock(steps: &[Step]) -> Option<Anomaly> {
    let lost =
        steps.iter().position(|step| step.outcome == StepOutcome::Failed(Condition::DeadlockDetected))?;
    let end = steps[lost].finished_at(lost);
    let waits = steps[..=end].iter().enumerate().filter(|(place, step)| step.finished_at(*place) >= end);
    let (steps, waits): (Vec<_>, Vec<_>) = waits
        .filter_map(|(place, step)| {
            Some((place, format!("{} waits for {}", step.worker, step.waited_for.as_ref()?)))
        })
        .unzip();
    let explanation =
        format!("{}. None of them can go on, so the database aborts one.", waits.join(", and "));
    Some(Anomaly { name: "deadlock", explanation, steps })
}

/// The read may be missing from the graph, as when a message carried its value.
fn stale_write(conflicts: &Conflicts) -> Option<Anomaly> {
    let &(stale, write) =
        conflicts.writes.iter().find(|(_, write)| write.is_stale && write.committed_at.is_some())?;
    let into_it =
        |edge: &&Edge| edge.kind == Kind::Followed && edge.to == stale && edge.row.key() == write.row.key();
    let missed = conflicts.edges.iter().find(|edge| {
        edge.kind == Kind::Overwrote
            && conflicts.node(edge.from) == conflicts.node(stale)
            && edge.row.key() == write.row.key()
            && edge.to < conflicts.steps[stale].finished_at(stale)
    });
    if let Some(missed) = missed {
        return Some(overtaken(conflicts, missed, stale));
    }
    let lost = conflicts.edges.iter().rfind(into_it).map(|edge| edge.from);
    let (writer, row) = (&conflicts.steps[stale].worker, &write.row.name);
    let loser = lost.map_or_else(|| "another request".to_owned(), |lost| other(conflicts, stale, lost));
    let explanation =
        format!("{writer} wrote {row} on the strength of a read from before {loser} changed it.");
    Some(Anomaly { name: LOST, explanation, steps: lost.into_iter().chain([stale]).collect() })
}

/// The update counts as lost by the same rule as in `run`.
fn overtaken(conflicts: &Conflicts, &Edge { from, to, row, .. }: &Edge, write: usize) -> Anomaly {
    let mut own =
        conflicts.writes.iter().filter(|&&(place, _)| conflicts.node(place) == conflicts.node(from));
    let is_lost = own.any(|(_, write)| write.is_stale && write.row.key() == row.key());
    let (reader, writer) = (&conflicts.steps[from].worker, other(conflicts, from, to));
    Anomaly::overtaken(reader, &row.name, &writer, is_lost, vec![from, to, write])
}

/// The worker of the step at `place`, as told from that of another.
fn other(conflicts: &Conflicts, own: usize, place: usize) -> String {
    let worker = &conflicts.steps[place].worker;
    if *worker == conflicts.steps[own].worker {
        format!("another request of {worker}")
    } else {
        worker.clone()
    }
}

fn dirty_read(conflicts: &Conflicts) -> Option<Anomaly> {
    let steps = conflicts.steps;
    let is_dirty = |edge: &&Edge| {
        let mut writes = steps[edge.from].dependencies.writes.iter();
        let finished = steps[edge.to].finished_at(edge.to);
        edge.kind == Kind::Read
            && writes.any(|write| {
                write.row.key() == edge.row.key() && write.committed_at.is_none_or(|commit| commit > finished)
            })
    };
    let &Edge { from, to, row, .. } = conflicts.edges.iter().find(is_dirty)?;
    let explanation = format!(
        "{} read {} while {}'s change to it was not committed. It acted on a value that no finished transaction had left.",
        steps[to].worker, row.name, steps[from].worker
    );
    Some(Anomaly { name: "dirty read", explanation, steps: vec![from, to] })
}

/// Most anomalies begin with a read that missed something, so that edge's row counts first.
/// An error is explained only by a cycle that passes through the attempt that failed.
fn nearest_cycle<'a>(conflicts: &Conflicts<'a>, is_for_error: bool) -> Option<Vec<Edge<'a>>> {
    let starts = conflicts
        .edges
        .iter()
        .unique_by(|edge| (conflicts.node(edge.from), conflicts.node(edge.to), edge.kind, edge.row.key()));
    let cycles = starts.take(MOST_STARTS).filter_map(|&first| conflicts.close_cycle(first));
    let is_involved = |cycle: &[Edge]| {
        cycle.iter().any(|edge| conflicts.damaged_nodes.contains(&conflicts.node(edge.from)))
    };
    cycles.filter(|cycle| !is_for_error || is_involved(cycle)).min_by_key(|cycle| {
        let first = cycle[0];
        let has_missed = matches!(first.kind, Kind::Overwrote | Kind::Appeared);
        let has_collided =
            cycle.iter().any(|edge| edge.kind == Kind::Collided && edge.row.table == first.row.table);
        let is_near = first.nearness != Nearness::Elsewhere || has_collided;
        let is_tested = conflicts.steps[first.from].dependencies.is_tested;
        let comes_back = matches!(cycle[..], [_, back] if conflicts.acts_on(&first, &back));
        let nearest = cycle.iter().map(|edge| edge.nearness).min();
        (
            Reverse([has_missed, is_near, is_involved(cycle), is_tested]),
            cycle.len(),
            !comes_back,
            nearest,
            first.from,
        )
    })
}

fn of_cycle(conflicts: &Conflicts, cycle: &[Edge]) -> Anomaly {
    let steps = cycle.iter().flat_map(|edge| [edge.from, edge.to]).collect_vec();
    let told = |name, explanation| Anomaly { name, explanation, steps: steps.clone() };
    if let [missed, back] = cycle
        && missed.kind == Kind::Overwrote
        && missed.row.key() == back.row.key()
    {
        let (reader, writer) =
            (&conflicts.steps[missed.from].worker, other(conflicts, missed.from, missed.to));
        let row = &missed.row.name;
        match back.kind {
            _ if conflicts.acts_on(missed, back) => return overtaken(conflicts, missed, back.to),
            Kind::Read if back.to == missed.from => {
                let story = format!("{reader} read {row} between two of {writer}'s changes to it.");
                return told(
                    "read skew",
                    format!("{story} So it saw work half done, which no serial order shows."),
                );
            }
            Kind::Read => {
                let story = format!("{reader} read {row} twice, and {writer} changed it in between.");
                return told(
                    "non-repeatable read",
                    format!("{story} In a serial order both reads would agree."),
                );
            }
            _ => {}
        }
    }
    let count = |kind| cycle.iter().filter(|edge| edge.kind == kind).count();
    let (name, moral) = match (count(Kind::Appeared), count(Kind::Overwrote), count(Kind::Read)) {
        (1.., ..) if cycle[0].kind == Kind::Appeared || count(Kind::Overwrote) < 2 => ("phantom", PHANTOM),
        (_, 1.., 1..) => (
            "read skew",
            "So one request saw part of the other's work, in a state that no serial order gives.",
        ),
        (_, 2.., _) => {
            ("write skew", "Each decision was sound alone, but each undid what the other had relied on.")
        }
        (_, 1, _) => ("stale read", "So the write that rests on the older read came last."),
        (_, _, 1..) => ("read skew", "Each saw the other half done, which no serial order allows."),
        _ => ("write cycle", "Each came first on one row, so the rows disagree about who came last."),
    };
    told(name, format!("{}. {moral}", cycle.iter().map(|edge| describe(conflicts, edge)).join(", and ")))
}

fn describe(conflicts: &Conflicts, edge: &Edge) -> String {
    let (from, to, row) =
        (&conflicts.steps[edge.from].worker, other(conflicts, edge.from, edge.to), &edge.row.name);
    match edge.kind {
        Kind::Overwrote => format!("{from} read {row} without {to}'s change"),
        Kind::Appeared => format!("{from}'s search missed {row}, which {to} wrote"),
        Kind::Read => format!("{to} read {row} with {from}'s change"),
        Kind::Followed => format!("{to} wrote {row} after {from}"),
        Kind::Collided => format!("{to} then ran into that row"),
    }
}
