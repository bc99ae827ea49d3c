//! Which moves a world allows.

use super::{Move, State, WindDown, World};
use crate::handler::program::ITERATION;
use crate::scheduler::cluster::{LEAP, LEAPS};
use crate::scheduler::schedule::Mark;

impl World<'_> {
    /// The marks that an actor's next move may have, `None` being its ordinary step. Whether it can
    /// also be taken in part shows only once it is taken.
    pub fn options(&self, actor: usize) -> Vec<Option<Mark>> {
        let actor = &self.actors[actor];
        let faults = &self.experiment().scenario.requests[actor.kind].faults;
        let is_new = matches!(actor.state, State::Idle);
        let chances = [
            (Mark::Crash, faults.crash),
            (Mark::Pause, if self.rules.reads_clock { faults.pause } else { 0.0 }),
            (Mark::ClockStep, if self.rules.reads_clock { faults.clock_step } else { 0.0 }),
            (Mark::Unreachable, faults.unreachable),
            (Mark::UnreachableAfter, faults.unreachable),
            (Mark::Drop, if is_new { faults.drop } else { 0.0 }),
            (Mark::Duplicate, if is_new { faults.duplicate } else { 0.0 }),
        ];
        let is_retrying =
            actor.worker.address() == 0 && !self.experiment().programs[actor.kind].code[0].op.is_step();
        let can_begin = self.rules.opens_with_clock[actor.kind] && (is_new || is_retrying);
        let may_strike = |&(_, chance): &(Mark, f64)| chance > 0.0 && self.faults_left > 0;
        let is_impatient = |(database, session): (usize, _)| {
            let database = &self.cluster.databases[database];
            database.awaited(session).is_some() && database.lock_timeout(session).is_some()
        };
        match actor.state {
            State::Idle | State::Requeued | State::Ready => std::iter::once(None)
                .chain(chances.into_iter().filter(may_strike).map(|(mark, _)| Some(mark)))
                .chain(can_begin.then_some(Some(Mark::Begin)))
                .collect(),
            State::Paused | State::Committing(_) => vec![None],
            State::Waiting if actor.connections.iter().any(is_impatient) => vec![Some(Mark::Timeout)],
            State::Waiting | State::Queued | State::InBatch | State::Resting | State::Done => Vec::new(),
        }
    }

    /// The replicas that have a commit to apply.
    pub fn replica_moves(&self) -> impl Iterator<Item = Move> {
        let behind = self.cluster.backlogs.iter().filter(|(_, backlog)| !backlog.is_empty());
        behind.map(|&(replica, _)| Move::Replica(replica))
    }

    /// For when nothing can move: gives each background job one more run, unless the last round
    /// changed nothing even with the clock past every deadline.
    pub fn start_round(&mut self) -> bool {
        if !self.actors.iter().any(|actor| matches!(actor.state, State::Resting)) {
            return false;
        }
        let leaps = match self.wind_down {
            None => Some(1),
            Some(WindDown { has_changed: true, .. }) => None,
            Some(WindDown { leap_helped: true, leaps, .. }) if leaps < LEAPS && self.rules.reads_clock => {
                Some(leaps + 1)
            }
            Some(_) => return false,
        };
        let earlier = self.wind_down.unwrap_or_default().leaps;
        self.wind_down = Some(WindDown {
            leaps: leaps.unwrap_or(earlier),
            has_changed: false,
            leap_helped: leaps.is_none(),
        });
        if leaps.is_some() {
            self.pass(LEAP);
        }
        for actor in self.actors.iter_mut().filter(|actor| matches!(actor.state, State::Resting)) {
            (actor.state, actor.requests_left) = (State::Idle, 1);
            actor.late_runs +=
                u64::from(self.rules.experiment.programs[actor.kind].needed_at_start[ITERATION]);
        }
        true
    }

    pub(super) fn pass(&mut self, micros: i64) {
        if self.rules.reads_clock {
            self.clock = self.clock.saturating_add(micros).min(i64::MAX / 4);
        }
    }

    pub(super) fn note_change(&mut self) {
        if let Some(wind_down) = &mut self.wind_down {
            wind_down.has_changed = true;
        }
    }
}
