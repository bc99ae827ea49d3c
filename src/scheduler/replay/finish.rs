//! What happens after a schedule's last entry.

use rustc_hash::FxHashSet;

use super::Replay;
use crate::analysis::Finding;
use crate::limits;
use crate::runtime::WorkerId;
use crate::scheduler::stepwise::Move;
use crate::sql::Condition;

/// A worker that has taken this many steps in a row lets the next one have a go.
const STEPS_IN_A_ROW: usize = 500;

impl Replay<'_> {
    /// Lets the workers finish in order, until none can move or they only go round in circles.
    pub fn finish(&mut self) {
        let mut seen = FxHashSet::default();
        let (mut loop_steps, budget) = (0, self.taken.entries.len() + limits::TIMELINE_STEPS);
        while self.taken.entries.len() - loop_steps < budget
            && self.findings.refusal().is_none()
            && (seen.insert(self.world.identity()) || self.world.start_round())
        {
            let before = self.taken.entries.len();
            for worker in 0..self.world.runtime.workers.len() {
                loop_steps += self.run_out(worker);
            }
            if loop_steps > limits::LOOP_STEPS {
                let message =
                    format!("a timeline's loops take more than the limit of {} steps", limits::LOOP_STEPS);
                self.findings.add(Finding::of_error(Condition::ProgramLimitExceeded, message, None));
            }
            while let Some(step) = { self.world.replica_moves().next() } {
                self.step_freely(step);
            }
            if self.taken.entries.len() == before && !self.nudge() {
                return;
            }
        }
        self.is_cut_short =
            self.taken.entries.len() - loop_steps >= budget && !self.world.runtime.is_finished();
    }

    /// Says how many of the steps were inside a `FOR EACH`.
    fn run_out(&mut self, worker: WorkerId) -> usize {
        let (mut seen, mut loop_steps) = (FxHashSet::default(), 0);
        for _ in 0..STEPS_IN_A_ROW {
            if self.findings.refusal().is_some()
                || self.world.rules.is_timeout(&self.world.runtime.workers[worker])
                || !self.world.options(worker).contains(&None)
            {
                break;
            }
            let headway = self.world.headway(worker);
            loop_steps += usize::from(self.world.rows_to_come(worker).is_some());
            self.step_freely(Move::plain(worker));
            if self.world.headway(worker) <= headway && !seen.insert(self.world.identity()) {
                break;
            }
        }
        loop_steps
    }

    /// When nobody can move, a lock wait runs out, a timeout fires, or the background jobs go round.
    fn nudge(&mut self) -> bool {
        let workers = 0..self.world.runtime.workers.len();
        let moves = workers.filter_map(|worker| Some((worker, *self.world.options(worker).first()?)));
        match moves.min_by_key(|(_, mark)| mark.is_none()) {
            Some((worker, mark)) => self.step_freely(Move::Worker { worker, mark, part: false }),
            None => return self.world.start_round(),
        }
        true
    }

    fn step_freely(&mut self, step: Move) {
        self.step(step, &[]).expect("a step without demands cannot fail to meet them");
    }
}
