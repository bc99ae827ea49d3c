//! Every way to run some requests one at a time. Each is over only when its messages have been handled and
//! the replicas have caught up. Timeouts and runs of background jobs come whole, between the requests.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Findings;
use crate::limits;
use crate::runtime::{Label, Worker, WorkerId};
use crate::scheduler::check::choices::{Odometer, for_each_answer};
use crate::scheduler::check::long_loops::Stride;
use crate::scheduler::schedule::Mark;
use crate::scheduler::stepwise::{Call, Move, World};

/// How far the serial orders of one search may go.
#[derive(Clone, Copy)]
pub struct Effort {
    pub steps: usize,
    pub deadline: Option<Instant>,
}

pub const EFFORT: Effort = Effort { steps: 300_000, deadline: None };

/// A request that draws a number each time round a loop is followed through this many rounds.
/// Only gaps in a sequence tell later rounds apart.
const ROUNDS_WITH_A_DRAW: usize = 4;

/// The orders were too many to run.
#[derive(Clone, Copy, Debug)]
pub struct TooMany;

/// A world in which no request is under way.
#[derive(Clone)]
pub struct Rest<'e> {
    pub world: World<'e>,
    /// Whether a violation that is not allowed has happened on the way.
    pub is_broken: bool,
    /// Whether the last step on the way left something to chance.
    has_drawn: bool,
}

pub struct Orders<'e> {
    start: World<'e>,
    /// Where each sorted list of requests can lead. Lists share their work through their sublists.
    rests: FxHashMap<Vec<Call>, Arc<Vec<Rest<'e>>>>,
    steps: usize,
    effort: Effort,
}

impl<'e> Orders<'e> {
    pub fn new(start: World<'e>, effort: Effort) -> Self {
        Self { start, rests: FxHashMap::default(), steps: 0, effort }
    }

    /// The worlds in which all these `calls`, which are sorted, and all that they set off, have ended.
    pub fn ends(&mut self, calls: &[Call]) -> Result<Vec<Rest<'e>>, TooMany> {
        let rests = self.after(calls)?;
        let (mut ends, mut open) =
            (Vec::new(), rests.iter().filter(|rest| is_still(rest)).cloned().collect_vec());
        let mut seen = FxHashSet::default();
        while let Some(mut rest) = open.pop() {
            if rest.world.start_round() {
                let next = self.with_background(vec![rest])?.into_iter().filter(is_still);
                open.extend(next.filter(|rest| seen.insert(rest.world.identity())));
            } else if rest.world.runtime.is_finished() {
                ends.push(rest);
            }
        }
        Ok(ends)
    }

    fn after(&mut self, calls: &[Call]) -> Result<Arc<Vec<Rest<'e>>>, TooMany> {
        if let Some(known) = self.rests.get(calls) {
            return Ok(known.clone());
        } else if calls.len() > limits::SERIAL_REQUESTS {
            return Err(TooMany);
        }
        let mut rests = Vec::from_iter(calls.is_empty().then(|| Rest {
            world: self.start.clone(),
            is_broken: false,
            has_drawn: false,
        }));
        for (place, last) in calls.iter().enumerate().dedup_by(|one, next| one.1 == next.1) {
            let before = self.after(&[&calls[..place], &calls[place + 1..]].concat())?;
            for mut rest in before.iter().filter(|rest| has_caught_up(rest)).cloned() {
                let worker =
                    rest.world.hire(Label { kind: last.kind, number: last.worker }, last.iteration, 1);
                rests.extend(self.run(rest, worker, Some(last))?);
            }
        }
        let rests = Arc::new(self.with_background(rests)?);
        self.rests.insert(calls.to_vec(), rests.clone());
        Ok(rests)
    }

    /// These worlds, and all to which messages, jobs and replicas lead from them, each once.
    fn with_background(&mut self, mut open: Vec<Rest<'e>>) -> Result<Vec<Rest<'e>>, TooMany> {
        let (mut rests, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(rest) = open.pop() {
            if !seen.insert((rest.world.identity(), rest.is_broken)) {
                continue;
            }
            let (rules, workers) = (rest.world.rules.0, &rest.world.runtime.workers);
            let able =
                (0..workers.len()).filter(|&worker| !rest.world.options(worker).is_empty()).collect_vec();
            let is_idle = able.iter().all(|&id| rules.is_timeout(&workers[id]) || rules.is_job(&workers[id]));
            for worker in able.into_iter().filter(|&worker| is_idle || !rules.is_timeout(&workers[worker])) {
                open.extend(self.run(rest.clone(), worker, None)?);
            }
            for step in rest.world.replica_moves() {
                open.extend(self.step(&rest, step, None)?);
            }
            rests.push(rest);
        }
        Ok(rests)
    }

    /// Every way in which a worker's next request ends if nobody else moves. There may be none.
    fn run(
        &mut self,
        rest: Rest<'e>,
        worker: WorkerId,
        call: Option<&Call>,
    ) -> Result<Vec<Rest<'e>>, TooMany> {
        let (mut ends, mut open, mut seen) = (Vec::new(), vec![(rest, 0)], FxHashSet::default());
        let last_step = self.steps + limits::TIMELINE_STEPS;
        while let Some((mut rest, rounds)) = open.pop() {
            if self.steps >= last_step {
                return Err(TooMany);
            } else if let Some(stride) =
                Stride::as_long_as(&rest.world, worker, |world| world.replica_moves().next().is_none())
            {
                rest.world = stride.world;
            }
            for step in rest.world.replica_moves() {
                let caught_up = self
                    .step(&rest, step, None)?
                    .into_iter()
                    .filter(|next| seen.insert(next.world.identity()));
                open.extend(caught_up.map(|next| (next, rounds)));
            }
            let is_plain = |mark: &Option<Mark>| matches!(mark, None | Some(Mark::Timeout));
            let Some(mark) = rest.world.options(worker).into_iter().find(is_plain) else { continue };
            let goes_on = |next: &Rest| next.world.headway(worker) > rest.world.headway(worker);
            let successors = self.step(&rest, Move::Worker { worker, mark, part: false }, call)?;
            let goes_straight_on = matches!(&successors[..], [only] if goes_on(only));
            for next in successors {
                let rounds = rounds + usize::from(next.has_drawn && !goes_on(&next));
                if !next.world.runtime.workers[worker].is_running() {
                    ends.push(next);
                } else if rounds <= ROUNDS_WITH_A_DRAW
                    && (goes_straight_on || seen.insert(next.world.identity()))
                {
                    open.insert(0, (next, rounds));
                }
            }
        }
        Ok(ends)
    }

    fn step(&mut self, rest: &Rest<'e>, step: Move, call: Option<&Call>) -> Result<Vec<Rest<'e>>, TooMany> {
        let mut successors = Vec::new();
        let gaps = for_each_answer(&rest.world, step, Odometer::new(&rest.world, call), &mut |next| {
            let is_broken = rest.is_broken || is_violation(&rest.world, next.report.findings);
            successors.push(Rest { world: next.world, is_broken, has_drawn: next.answers.was_asked() });
        });
        self.steps += successors.len();
        let is_late = self.effort.deadline.is_some_and(|deadline| Instant::now() > deadline);
        if self.steps > self.effort.steps || is_late || gaps.gave_up { Err(TooMany) } else { Ok(successors) }
    }
}

pub fn is_violation(world: &World, findings: Findings) -> bool {
    !findings.except(&world.experiment().strategy.allow).is_empty()
}

fn has_caught_up(Rest { world, .. }: &Rest) -> bool {
    let is_due = |worker: &Worker| {
        world.rules.is_message(worker) && !world.rules.is_timeout(worker) && !worker.is_finished()
    };
    world.replica_moves().next().is_none() && !world.runtime.workers.iter().any(is_due)
}

fn is_still(Rest { world, .. }: &Rest) -> bool {
    world.replica_moves().next().is_none()
        && (0..world.runtime.workers.len()).all(|worker| world.options(worker).is_empty())
}
