//! Lays each violation at the door of the step that caused it.

use itertools::Itertools;

use super::{Anomaly, Subject, Symptom};
use crate::analysis::{LOST_UPDATE, STUCK, Step, StepKind, StepOutcome};

/// Drops the marks of what was rolled back or is allowed, and marks the waits that never end.
pub fn keep_real_damage(steps: &mut [Step], symptoms: &[Symptom]) {
    for step in steps {
        let was_undone = step.dependencies.writes.iter().all(|write| write.committed_at.is_none());
        step.damage.retain(|violation| !(was_undone && violation == LOST_UPDATE));
        step.damage.extend((step.outcome == StepOutcome::Waiting).then(|| STUCK.to_owned()));
        step.damage
            .retain(|violation| symptoms.iter().any(|symptom| symptom.finding.violation == *violation));
        step.damage = step.damage.drain(..).unique().collect();
    }
}

/// Marks a step for each violation that did not show in one as it ran.
pub fn mark_the_rest(steps: &mut [Step], symptoms: &[Symptom], anomaly: Option<&Anomaly>) {
    for symptom in symptoms {
        let violation = &symptom.finding.violation;
        let marked = steps.iter().position(|step| step.damage.contains(violation));
        let place = match marked {
            Some(waiter) if violation == STUCK => abandoner(&steps[..waiter]),
            Some(_) => None,
            None if violation == STUCK => last_unfinished(steps),
            None => culprit(steps, symptom, anomaly),
        };
        if let Some(place) = place {
            steps[place].damage.push(violation.clone());
        }
    }
}

/// The crash of an attempt whose writes were then neither committed nor rolled back, and so stay locked.
fn abandoner(steps: &[Step]) -> Option<usize> {
    let is_in_doubt = |step: &&Step| {
        step.dependencies.writes.iter().any(|write| write.committed_at.or(write.undone_at).is_none())
    };
    let attempts = steps.iter().filter(is_in_doubt).map(|step| step.dependencies.attempt).collect_vec();
    steps.iter().rposition(|step| {
        step.dependencies.kind == StepKind::Loss && attempts.contains(&step.dependencies.attempt)
    })
}

fn last_unfinished(steps: &[Step]) -> Option<usize> {
    let mut latest = steps.iter().enumerate().rev().unique_by(|(_, step)| &step.worker);
    latest
        .find(|(_, step)| step.ending.as_deref().is_none_or(|ending| ending == STUCK || ending == "retries"))
        .map(|(place, _)| place)
}

/// An invariant on the end is false for a while in sound runs too, as between a debit and its credit. So the
/// step that turned it is to blame only if nothing went wrong after it.
fn culprit(steps: &[Step], symptom: &Symptom, anomaly: Option<&Anomaly>) -> Option<usize> {
    let subject = Subject::of([symptom]);
    let finished = |&place: &usize| steps[place].finished_at(place);
    let is_stale = |step: &Step| {
        let mut writes = step.dependencies.writes.iter();
        writes.any(|write| {
            write.is_stale && write.committed_at.is_some() && subject.names(&write.row.table_name)
        })
    };
    let stale = steps.iter().position(is_stale).filter(|_| anomaly.is_some_and(Anomaly::is_lost_update));
    let closing = anomaly.and_then(|anomaly| anomaly.steps.iter().copied().max_by_key(finished));
    let last_write = || {
        let on_subject = steps.iter().rposition(|step| subject.is_written_by(step));
        on_subject.or_else(|| {
            steps.iter().rposition(|step| step.has_written() || step.dependencies.kind == StepKind::Event)
        })
    };
    stale
        .or_else(|| match (symptom.turned_at, closing) {
            (Some(turn), Some(closing)) if subject.is_written_by(&steps[closing]) => {
                [turn, closing].into_iter().max_by_key(finished)
            }
            (Some(turn), Some(_)) => Some(turn),
            (Some(turn), None) => interruption(steps, turn, &subject).or(Some(turn)),
            (None, Some(closing)) if steps[closing].has_written() => Some(closing),
            (None, _) => {
                last_write().or(closing).map(|last| interruption(steps, last, &subject).unwrap_or(last))
            }
        })
        .or(steps.len().checked_sub(1))
}

/// The step that kept the work of the one at `turn` from being finished: another worker's rollback of
/// the rest of it, or else the last loss of its attempt or of a message.
fn interruption(steps: &[Step], turn: usize, subject: &Subject) -> Option<usize> {
    let attempt = steps[turn].dependencies.attempt;
    let own = steps.iter().filter(|step| step.dependencies.attempt == attempt);
    let writes =
        own.flat_map(|step| &step.dependencies.writes).filter(|write| subject.names(&write.row.table_name));
    let rollbacks = writes.filter_map(|write| write.undone_at);
    let rollback =
        rollbacks.filter(|&place| place > turn && steps[place].dependencies.attempt != attempt).min();
    let is_loss = |step: &Step| {
        step.dependencies.kind == StepKind::Loss
            && (step.dependencies.attempt == attempt || step.worker.contains('#'))
    };
    rollback.or_else(|| steps.iter().rposition(is_loss).filter(|&place| place > turn))
}
