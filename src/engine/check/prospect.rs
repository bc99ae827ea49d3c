//! A quick search from the middle of a run, for someone who is choosing its steps by hand.

use std::time::Duration;

use super::{Options, Watch, counterexample, survey};
use crate::engine::Progress;
use crate::engine::replay::Replay;
use crate::engine::schedule::Entry;

/// Someone is waiting for the answer.
const PATIENCE: Duration = Duration::from_millis(700);

/// What can still come of a run.
#[derive(Clone, Debug)]
pub enum Prospect {
    /// These steps lead to some of these violations.
    Breakable {
        entries: Vec<Entry>,
        violations: Vec<String>,
    },
    Safe,
    Unknown,
}

pub fn prospect(position: &Replay) -> Prospect {
    let (options, progress) = (Options { timeout: PATIENCE, ..Options::default() }, Progress::default());
    let Ok(survey) = survey(&position.world, &Watch::new(&options, &progress)) else {
        return Prospect::Unknown;
    };
    let witnesses = survey.witnesses.iter();
    let ways = witnesses.filter_map(|(violation, &state)| {
        counterexample::trace_back(position.clone(), &survey.graph, state, violation)
    });
    match ways.min_by_key(|way| (std::cmp::Reverse(way.violations.len()), way.cost())) {
        Some(mut way) => Prospect::Breakable {
            entries: way.schedule.entries.split_off(position.taken.entries.len()),
            violations: survey.witnesses.into_keys().collect(),
        },
        None if survey.is_complete && survey.witnesses.is_empty() && !survey.sightings.gaps.gave_up => {
            Prospect::Safe
        }
        None => Prospect::Unknown,
    }
}
