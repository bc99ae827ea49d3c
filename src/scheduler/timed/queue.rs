//! The queue strategy's queues, and the batches that form in them.

use std::ops::ControlFlow::Continue;

use super::client::{Client, Flow, Phase};
use super::resources::Places;
use super::{ClientId, Site, Wait};
use crate::scheduler::cluster::Connections;
use crate::sql::{SqlError, Value};

#[derive(Clone)]
pub struct Queue {
    turn: Places,
    /// Those who have done their part of the open batch.
    members: Vec<ClientId>,
    /// The batch's connection, on its way to the next member.
    connections: Connections,
}

impl Client {
    pub fn queue(&mut self, site: &mut Site) -> Flow {
        if !site.experiment.queues(self.kind) {
            return self.then(Phase::Starting, false, site);
        }
        let key = self.worker.key(self.program(site), &mut self.random);
        self.key = Some(key.clone());
        let new = || Queue { turn: Places::new(1), members: Vec::new(), connections: Connections::default() };
        self.take_place(&mut site.queues.entry(key).or_insert_with(new).turn, Phase::Starting)
    }

    fn own_queue<'s>(&self, queues: &'s mut rustc_hash::FxHashMap<Value, Queue>) -> Option<&'s mut Queue> {
        queues.get_mut(self.key.as_ref()?)
    }

    /// Carries on the batch that the one before it left open, if there is one.
    pub fn adopt_batch(&mut self, site: &mut Site) {
        let Some(queue) = self.own_queue(&mut site.queues).filter(|queue| !queue.connections.is_empty())
        else {
            return;
        };
        self.connections = std::mem::take(&mut queue.connections);
        self.connections
            .iter()
            .for_each(|(database, session)| site.servers[database].owners[session] = self.id);
        self.worker.adopt_batch();
    }

    /// Hands the batch to the next in line, or commits it if it is full or nobody waits.
    pub fn join_batch(&mut self, site: &mut Site) -> Flow {
        let room = site.experiment.strategy.batch_size();
        let queue = self.own_queue(&mut site.queues).expect("a member has its queue's turn");
        if queue.members.len() + 1 == room || !queue.turn.has_line() {
            self.worker.commit_batch();
            return Continue(());
        }
        queue.members.push(self.id);
        queue.connections = std::mem::take(&mut self.connections);
        site.woken.extend(queue.turn.leave());
        self.worker.pass_batch_on();
        self.key = None;
        self.park(Phase::InBatch, Wait::Woken)
    }

    /// Tells all members how the batch ended, and frees the queue for the next.
    pub fn end_batch(&mut self, site: &mut Site, error: Option<SqlError>) {
        let members = self.own_queue(&mut site.queues).map(|queue| std::mem::take(&mut queue.members));
        for member in members.into_iter().flatten() {
            site.batch_errors.extend(error.clone().map(|error| (member, error)));
            site.woken.push_back(member);
        }
        self.worker.settle_batch(self.program(site), error.as_ref());
        self.leave_queue(site);
    }

    pub fn hear_of_batch(&mut self, site: &mut Site) -> Flow {
        self.worker.settle_batch(self.program(site), site.batch_errors.remove(&self.id).as_ref());
        Continue(())
    }

    #[inline]
    pub fn leave_queue(&mut self, site: &mut Site) {
        if let Some(key) = self.key.take() {
            match site.queues.get_mut(&key).and_then(|queue| queue.turn.leave()) {
                Some(next) => site.woken.push_back(next),
                None => drop(site.queues.remove(&key)),
            }
        }
    }
}
