//! Turns a path through canonical states into a schedule with real names, and then into the
//! simplest schedule that still breaks the same way.

use itertools::Itertools;

use super::choices::Odometer;
use super::dependence::Dependence;
use super::graph::StateId;
use super::search::SearchResult;
use super::transition::{Transitions, Way};
use crate::analysis::outcome::NOT_SERIALIZABLE;
use crate::scheduler::replay::Replay;
use crate::scheduler::schedule::{Entry, Mark, Schedule};
use crate::scheduler::serial::Yardstick;
use crate::scheduler::stepwise::Move;

/// How many steps of replaying may go into simplifying one schedule.
const EFFORT: usize = 40_000;

/// A whole run that breaks.
pub struct Counterexample {
    pub schedule: Schedule,
    pub violations: Vec<String>,
}

/// States do not know which worker is which, so each step of the path is found again by trying all.
pub fn trace_back<'e>(
    mut replay: Replay<'e>,
    yardstick: &mut Yardstick<'e>,
    SearchResult { graph, is_reduced, .. }: &SearchResult,
    witness: StateId,
    violation: &str,
) -> Option<Counterexample> {
    let dependence = is_reduced.then(|| Dependence::new(replay.world.rules.0));
    for state in graph.path_to(witness) {
        let is_state = |identity| graph.find(identity) == Some(state);
        let mut take =
            |is_it: &dyn Fn(&Way) -> bool| take_transition(&mut replay, dependence.as_ref(), is_it);
        // Tied workers have many orders, so those are tried only when no way matches as it stands.
        if !take(&|way| is_state(way.world.identity())) && !take(&|way| way.world.identities().any(is_state))
        {
            replay.world.start_round().then_some(())?;
        }
    }
    take_transition(&mut replay, dependence.as_ref(), &|way| way.report.findings.has(violation));
    Some(Counterexample::of(replay, yardstick)).filter(|found| found.has(violation))
}

fn take_transition(
    replay: &mut Replay,
    dependence: Option<&Dependence>,
    is_it: &dyn Fn(&Way) -> bool,
) -> bool {
    let mut movers = (0..replay.world.runtime.workers.len()).map(Some).chain([None]);
    let found = movers.find_map(|worker| {
        let Transitions { lead, ways, .. } = Transitions::of(&replay.world, worker, dependence);
        Some((worker, lead, ways.into_iter().find(|way| is_it(way))?))
    });
    let Some((worker, lead, way)) = found else { return false };
    for worker in std::iter::repeat_n(worker, lead).flatten() {
        let mut no_answers = Odometer::new(&replay.world, None);
        replay.step_with(Move::plain(worker), &mut no_answers);
    }
    replay.step_with(way.step, &mut way.answers.rewound());
    true
}

impl Counterexample {
    pub fn of<'e>(mut replay: Replay<'e>, yardstick: &mut Yardstick<'e>) -> Self {
        replay.finish();
        yardstick.judge(&mut replay.world, &mut replay.findings, false);
        Self {
            violations: replay.verdict().into_iter().map(|finding| finding.violation).collect(),
            schedule: replay.taken,
        }
    }

    pub fn has(&self, violation: &str) -> bool {
        self.violations.iter().any(|own| own == violation)
    }

    /// Such a run is shown only if nothing else breaks.
    pub fn is_only_unserializable(&self) -> bool {
        self.violations == [NOT_SERIALIZABLE]
    }

    /// Fewer steps first, then fewer faults and half steps, then fewer switches, and then
    /// workers that come in by their numbers.
    pub fn cost(&self) -> (usize, usize, usize, usize) {
        let entries = &self.schedule.entries;
        (
            entries.len(),
            entries.iter().map(|entry| entry.marks.len()).sum(),
            entries.iter().dedup_by(|a, b| a.name == b.name).count(),
            entries.iter().map(|entry| &entry.name).unique().tuple_windows().filter(|(a, b)| a > b).count(),
        )
    }

    /// Tries small edits, and keeps each that is simpler and still has all the violations.
    pub fn simplify<'e>(mut self, start: &Replay<'e>, yardstick: &mut Yardstick<'e>) -> Self {
        let mut effort = 0;
        while effort < EFFORT {
            let attempts = edits(&self.schedule.entries).take_while(|_| {
                effort += self.schedule.entries.len() + 1;
                effort < EFFORT
            });
            let mut results = attempts.filter_map(|entries| {
                let mut replay = start.clone();
                replay.take_all(&entries).ok()?;
                replay.is_searchable.then(|| Self::of(replay, yardstick))
            });
            let is_better = |other: &Self| {
                other.cost() < self.cost()
                    && self.violations.iter().all(|violation| other.violations.contains(violation))
            };
            let Some(better) = results.find(is_better) else { break };
            drop(results);
            self = better;
        }
        self
    }
}

/// The same schedule, with the workers of each kind numbered in the order of their first steps.
fn renumbered(entries: &[Entry]) -> Vec<Entry> {
    let mut seen: Vec<(&str, &str)> = Vec::new();
    let mut renamed = entries.to_vec();
    for (entry, renamed) in entries.iter().zip(&mut renamed) {
        let Some(worker @ (kind, _)) = entry.name.rsplit_once('.') else { continue };
        seen.extend((!seen.contains(&worker)).then_some(worker));
        let earlier = seen.iter().take_while(|&&other| other != worker).filter(|(other, _)| *other == kind);
        renamed.name = format!("{kind}.{}", earlier.count() + 1);
    }
    renamed
}

/// Schedules that are a little different, the boldest changes first.
fn edits(entries: &[Entry]) -> impl Iterator<Item = Vec<Entry>> {
    let first_of = move |entry: &Entry| entries.iter().position(|other| other.name == entry.name);
    let serial = entries.iter().sorted_by_key(|entry| first_of(entry)).cloned().collect_vec();
    let serial_reversed =
        entries.iter().sorted_by_key(|entry| std::cmp::Reverse(first_of(entry))).cloned().collect_vec();
    let cut_short = (0..entries.len()).map(|length| entries[..length].to_vec());
    let without_one = (0..entries.len()).map(|place| [&entries[..place], &entries[place + 1..]].concat());
    let made_whole =
        (0..entries.len()).filter(|&place| entries[place].marks.contains(&Mark::Part)).filter_map(|place| {
            let rest = place
                + 1
                + entries[place + 1..].iter().position(|other| other.name == entries[place].name)?;
            let mut edited = entries.to_vec();
            edited[place].marks = edited.remove(rest).marks;
            Some(edited)
        });
    let runs = entries.chunk_by(|a, b| a.name == b.name).collect_vec();
    let pairs = (0..runs.len()).filter_map(|run| {
        Some((run, run + 1 + runs[run + 1..].iter().position(|other| other[0].name == runs[run][0].name)?))
    });
    let joined = pairs.collect_vec().into_iter().flat_map(move |(earlier, later)| {
        let (mut forwards, mut backwards) = (runs.clone(), runs.clone());
        forwards[earlier..later].rotate_left(1);
        backwards[earlier + 1..=later].rotate_right(1);
        [backwards.concat(), forwards.concat()]
    });
    [serial, serial_reversed, renumbered(entries)]
        .into_iter()
        .chain(joined)
        .chain(cut_short)
        .chain(made_whole)
        .chain(without_one)
}
