//! Takes a worker through a long `FOR EACH` without copying its world at each step. A copy costs as much as
//! the open transaction is large, which would make the loop quadratic.
//!
//! What a step does is known only once it is taken, and it cannot be undone. So a stride always keeps a way back.

use super::choices::Odometer;
use crate::handler::Headway;
use crate::runtime::{State, WorkerId};
use crate::scheduler::stepwise::{Move, Report, World};

/// A loop with fewer rows to come is not worth the copies that it takes to begin.
const FEW_ROWS: usize = 8;

/// The caller looks at its limits at least this often.
const MOST_STEPS: usize = 50_000;

/// Where a worker stands before a step.
pub struct Footing {
    worker: WorkerId,
    headway: Headway,
    workers: usize,
}

impl Footing {
    pub fn of(world: &World, worker: WorkerId) -> Self {
        Self { worker, headway: world.headway(worker), workers: world.runtime.workers.len() }
    }

    /// Whether the step has only taken the request further, with no choice, violation or message on the way.
    pub fn goes_straight_to(&self, after: &World, report: &Report, answers: &Odometer) -> bool {
        after.runtime.workers[self.worker].state == State::Ready
            && after.headway(self.worker) > self.headway
            && after.runtime.workers.len() == self.workers
            && report.findings.is_empty()
            && !(report.has_ended || answers.was_asked())
    }
}

/// Where some straight steps in a row have led.
#[derive(Clone)]
pub struct Stride<'e> {
    worker: WorkerId,
    pub steps: usize,
    pub world: World<'e>,
    /// That of the last step.
    pub report: Report,
    answers: Odometer,
}

impl<'e> Stride<'e> {
    /// Goes on for as long as the caller `accepts` each step, with the worlds before and after it. One copy
    /// scouts, and another follows.
    pub fn while_accepted(
        start: &World<'e>,
        worker: WorkerId,
        accepts: impl Fn(&World, &World, &Report) -> bool,
    ) -> Option<Self> {
        let mut scout = Self::begin(start, worker)?;
        let mut follower = scout.clone();
        while scout.has_turns_left() && scout.step() && accepts(&follower.world, &scout.world, &scout.report)
        {
            follower.step();
        }
        Some(follower).filter(|stride| stride.steps > 0)
    }

    /// Goes on for as long as a condition `holds`. After a step that is not straight, it starts again and stops short.
    pub fn as_long_as(start: &World<'e>, worker: WorkerId, holds: impl Fn(&World) -> bool) -> Option<Self> {
        let mut stride = Self::begin(start, worker)?;
        while stride.has_turns_left() && holds(&stride.world) {
            if !stride.step() {
                let straight = stride.steps - 1;
                stride = Self::begin(start, worker)?;
                while stride.steps < straight && stride.step() {}
                break;
            }
        }
        Some(stride).filter(|stride| stride.steps > 0)
    }

    fn begin(start: &World<'e>, worker: WorkerId) -> Option<Self> {
        start.rows_to_come(worker).filter(|&rows| rows >= FEW_ROWS)?;
        let answers = Odometer::new(start, None);
        Some(Self { worker, steps: 0, world: start.clone(), report: Report::default(), answers })
    }

    /// The last turn is left out, since it may end the request.
    fn has_turns_left(&self) -> bool {
        self.steps < MOST_STEPS && self.world.rows_to_come(self.worker).is_some_and(|rows| rows > 0)
    }

    /// Says whether the step was straight.
    fn step(&mut self) -> bool {
        let footing = Footing::of(&self.world, self.worker);
        self.report = self.world.step(Move::plain(self.worker), &mut self.answers, None);
        self.steps += 1;
        footing.goes_straight_to(&self.world, &self.report, &self.answers)
    }
}
