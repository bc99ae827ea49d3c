//! Which moves a world allows.

use itertools::Itertools;

use super::{Move, World};
use crate::backend::Backend;
use crate::runtime::{LEAP, Round, State, WorkerId};
use crate::scheduler::schedule::Mark;

impl<B: Backend> World<'_, B> {
    /// The marks that a worker's next move may have, `None` being its ordinary step. Whether it can
    /// also be taken in part shows only once it is taken.
    pub fn options(&self, worker: WorkerId) -> Vec<Option<Mark>> {
        let (runtime, this) = (&self.runtime, &self.runtime.workers[worker]);
        let (faults, is_new) = (&runtime.request(worker).faults, this.state == State::Idle);
        let chances = [
            (Mark::Crash, faults.crash),
            (Mark::Pause, if self.rules.reads_clock { faults.pause } else { 0.0 }),
            (Mark::ClockStep, if self.rules.reads_clock { faults.clock_step } else { 0.0 }),
            (Mark::Unreachable, faults.unreachable),
            (Mark::UnreachableAfter, faults.unreachable),
            (Mark::Drop, if is_new { faults.drop } else { 0.0 }),
            (Mark::Duplicate, if is_new { faults.duplicate } else { 0.0 }),
        ];
        let is_retrying = this.handler.address() == 0 && !runtime.program(worker).code[0].op.is_step();
        let can_begin = self.rules.opens_with_clock[this.kind] && (is_new || is_retrying);
        let may_strike = |&(_, chance): &(Mark, f64)| chance > 0.0 && self.faults_left > 0;
        let timeout = || runtime.backend.lock_timeout(runtime.connection(worker)?);
        match this.state {
            State::Idle | State::Arrived | State::Ready => std::iter::once(None)
                .chain(chances.into_iter().filter(may_strike).map(|(mark, _)| Some(mark)))
                .chain(can_begin.then_some(Some(Mark::Begin)))
                .collect(),
            State::Paused | State::Committing => vec![None],
            State::Blocked if timeout().is_some() => vec![Some(Mark::Timeout)],
            _ => Vec::new(),
        }
    }

    /// The moves of one worker, each taken whole.
    pub fn moves_of(&self, worker: WorkerId) -> impl Iterator<Item = Move> + use<B> {
        self.options(worker).into_iter().map(move |mark| Move::Worker { worker, mark, part: false })
    }

    pub fn replica_moves(&self) -> impl Iterator<Item = Move> {
        self.runtime.backend.lagging_replicas().map(Move::Replica)
    }

    /// For when nothing can move: gives each background job one more run, unless the wind-down is over.
    pub fn start_round(&mut self) -> bool {
        let jobs =
            self.runtime.workers.iter().positions(|worker| worker.state == State::Resting).collect_vec();
        let round =
            if jobs.is_empty() { None } else { self.runtime.start_round(&jobs, self.rules.reads_clock) };
        if round == Some(Round::AfterLeap) {
            self.counters.pass(LEAP, self.rules.0);
        }
        round.is_some()
    }
}
