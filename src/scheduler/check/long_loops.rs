//! Takes a worker through a long `FOR EACH` without copying its world at each step. A copy costs as much as
//! the open transaction is large, which would make the loop quadratic.

use super::choices::Odometer;
use crate::runtime::{State, WorkerId};
use crate::scheduler::stepwise::{Move, Report, World};

/// A loop with fewer rows to come is not worth the two copies that it takes to begin.
const FEW_ROWS: usize = 8;

/// The caller looks at its limits at least this often.
const MOST_STEPS: usize = 50_000;

/// Where some steps in a row have led.
pub struct Stride<'e> {
    pub steps: usize,
    pub world: World<'e>,
    /// That of the last step.
    pub report: Report,
}

/// Whether a step has only taken its request further, with no choice, violation or message on the way.
pub fn is_straight(
    before: &World,
    after: &World,
    worker: WorkerId,
    report: &Report,
    answers: &Odometer,
) -> bool {
    after.runtime.workers[worker].state == State::Ready
        && after.headway(worker) > before.headway(worker)
        && after.runtime.workers.len() == before.runtime.workers.len()
        && report.findings.is_empty()
        && !(report.has_ended || answers.was_asked())
}

/// Goes on in a long loop for as long as the steps are straight, and the caller `accepts` each with the worlds
/// before and after it. A step is known only once it is taken, so one copy scouts and another follows.
pub fn stride<'e>(
    start: &World<'e>,
    worker: WorkerId,
    accepts: impl Fn(&World, &World, &Report) -> bool,
) -> Option<Stride<'e>> {
    start.rows_to_come(worker).filter(|&rows| rows >= FEW_ROWS)?;
    let (mut scout, mut world, mut report, mut steps) = (start.clone(), start.clone(), None, 0);
    let (step, mut answers) = (Move::plain(worker), Odometer::new(start, None));
    while steps < MOST_STEPS && world.rows_to_come(worker).is_some() {
        let scouted = scout.step(step, &mut answers, None);
        if !(is_straight(&world, &scout, worker, &scouted, &answers) && accepts(&world, &scout, &scouted)) {
            break;
        }
        (report, steps) = (Some(world.step(step, &mut answers, None)), steps + 1);
    }
    Some(Stride { steps, world, report: report? })
}
