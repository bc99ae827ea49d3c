//! One transition of a search: a step that others can tell, after all the *local* steps of the same
//! worker that lead up to it (Lipton, "Reduction", 1975).
//!
//! A local step meets nothing that anyone else can do: a `BEGIN`, a read of a table that nobody writes, an
//! update of a row that is locked already or is private. It can be put off until just before its worker's
//! next step without anyone noticing, so the search never switches workers in between, and stores no state there.

use std::borrow::Cow;

use super::choices::{Gaps, Odometer, for_each_answer};
use super::dependence::Dependence;
use super::footprint::Footprint;
use super::long_loops::{Footing, Stride};
use crate::runtime::{State, WorkerId};
use crate::scheduler::stepwise::{Move, Report, World};

/// All the ways in which one worker, or the replicas, can go on.
#[derive(Default)]
pub struct Transitions<'e> {
    /// How many local steps come first.
    pub lead: usize,
    pub ways: Vec<Way<'e>>,
    /// Of the steps that cannot be taken too, which tells what they wait for.
    pub footprint: Footprint,
    pub gaps: Gaps,
}

/// One way in which the last step goes.
pub struct Way<'e> {
    pub step: Move,
    pub answers: Odometer,
    pub world: World<'e>,
    pub report: Report,
}

impl Way<'_> {
    pub fn has_paused(&self) -> bool {
        let Move::Worker { worker, part: true, .. } = self.step else { return false };
        matches!(self.world.runtime.workers[worker].state, State::Paused | State::Committing)
    }
}

impl<'e> Transitions<'e> {
    /// With no `worker`, those of the replicas. With no `dependence`, each is a single step.
    pub fn of(world: &World<'e>, worker: Option<WorkerId>, dependence: Option<&Dependence>) -> Self {
        let Some(worker) = worker else { return Self::steps(world, world.replica_moves(), dependence) };
        let mut found = Self::steps(world, world.moves_of(worker), dependence);
        let Some(dependence) = dependence else { return found };
        let kind = world.runtime.workers[worker].kind;
        let is_local = |footprint| dependence.rivals.is_private(kind, footprint);
        let mut before = Cow::Borrowed(world);
        while let [Way { world: after, report, answers, .. }] = &found.ways[..]
            && is_local(found.footprint)
            && Footing::of(&before, worker).goes_straight_to(after, report, answers)
        {
            let is_only_way = |before: &World, after: &World, report: &Report| {
                before.options(worker) == [None] && is_local(dependence.step(before, after, report).footprint)
            };
            // A stride is a transition of its own, or it would be taken again for each way to reach the next step.
            if let Some(Stride { steps, world, report, .. }) =
                Stride::while_accepted(after, worker, is_only_way)
            {
                let way = Way { step: Move::plain(worker), answers: answers.clone(), world, report };
                return Self { lead: found.lead + steps, ways: vec![way], ..Self::default() };
            }
            let next = Self::steps(after, after.moves_of(worker), Some(dependence));
            if next.ways.is_empty() {
                break;
            }
            before = Cow::Owned(found.ways.remove(0).world);
            found = Self { lead: found.lead + 1, ..next };
        }
        found
    }

    /// Takes each move whole, and in part if that can matter.
    fn steps(world: &World<'e>, moves: impl Iterator<Item = Move>, dependence: Option<&Dependence>) -> Self {
        let mut found = Self::default();
        for step in moves {
            if let (true, Move::Worker { worker, mark, .. }) = (found.add(world, step, dependence), step) {
                found.add(world, Move::Worker { worker, mark, part: true }, dependence);
            }
        }
        found
    }

    /// Adds each way in which a move goes, and says whether others could tell a pause in it.
    fn add(&mut self, before: &World<'e>, step: Move, dependence: Option<&Dependence>) -> bool {
        let mut pause_shows = false;
        let rivals = dependence.map(|dependence| &dependence.rivals);
        let is_private = |footprint| match (step, rivals) {
            (Move::Worker { worker, .. }, Some(rivals)) => {
                rivals.is_private(before.runtime.workers[worker].kind, footprint)
            }
            _ => false,
        };
        let gaps =
            for_each_answer(before, step, Odometer::new(before, None).beside(rivals), &mut |outcome| {
                let touched =
                    dependence.map(|dependence| dependence.step(before, &outcome.world, &outcome.report));
                self.footprint =
                    self.footprint | touched.map_or(Footprint::EVERYTHING, |touched| touched.footprint);
                pause_shows |= outcome.report.could_pause
                    && touched.is_none_or(|touched| !touched.is_atomic && !is_private(touched.footprint));
                if outcome.report.is_possible() {
                    let answers = outcome.answers.clone();
                    self.ways.push(Way { step, answers, world: outcome.world, report: outcome.report });
                }
            });
        self.gaps |= gaps;
        pause_shows
    }
}
