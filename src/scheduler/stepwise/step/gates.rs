//! The waiting room, queues and batches. Requests may arrive in any order, so nobody needs a place
//! in a line: a request simply cannot begin while there is no room for it.

use itertools::Itertools;

use super::Turn;
use crate::scenario::Trigger;
use crate::scheduler::stepwise::{Actor, State};
use crate::sql::{SqlError, Value};

impl Turn<'_, '_> {
    /// Lets a request through the waiting room and its queue, if both have a place.
    pub(super) fn enter(&mut self, actor: usize) -> bool {
        let (experiment, program) = (self.world.experiment(), self.program(actor));
        let (queues, room) = (experiment.queues(self.world.actors[actor].kind), experiment.strategy.admit);
        if !queues && (room.is_none() || self.request(actor).trigger != Trigger::Load) {
            return true;
        }
        let actors = &mut self.world.actors;
        let key = if queues { actors[actor].worker.key(program, &mut self.senses) } else { Value::Null };
        if room.is_some_and(|room| actors.iter().filter(|other| other.turn.is_some()).count() >= room) {
            return false;
        }
        let ahead =
            actors.iter().positions(|other| queues && other.turn.as_ref() == Some(&key)).collect_vec();
        if !ahead.is_empty() {
            let can_hand_over =
                |other: &Actor| matches!(other.state, State::Ready) && other.worker.is_closing_batch();
            let has_room = ahead.len() < experiment.strategy.batch_size();
            let Some(last) = ahead.into_iter().find(|&other| has_room && can_hand_over(&actors[other]))
            else {
                return false;
            };
            actors[last].state = State::InBatch;
            actors[last].worker.pass_batch_on();
            actors[actor].connections = std::mem::take(&mut actors[last].connections);
            actors[actor].worker.adopt_batch();
        }
        (actors[actor].turn, actors[actor].state) = (Some(key), State::Ready);
        true
    }

    /// Tells all members of an actor's batch how it ended.
    pub(super) fn end_batch(&mut self, actor: usize, error: Option<&SqlError>) {
        let Some(key) = self.world.actors[actor].turn.clone() else { return };
        for member in
            self.world.actors.iter().positions(|other| other.turn.as_ref() == Some(&key)).collect_vec()
        {
            let program = self.program(member);
            let this = &mut self.world.actors[member];
            (this.turn, this.state) = (None, State::Ready);
            this.worker.settle_batch(program, error);
            if member != actor {
                self.carry_on(member);
            }
        }
    }
}
