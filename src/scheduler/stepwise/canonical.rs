//! Brings a world into a canonical form: two that will behave alike then hash alike, whichever
//! worker got where and whatever they did on the way.

use super::{Actor, State, World};
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::scheduler::cluster::Connections;

impl World<'_> {
    /// Canonicalises the world, and takes out the actors that no other's step can touch. What is
    /// left is its *core*.
    pub fn detach(&mut self) -> Vec<Actor> {
        let rules = self.rules.0;
        self.actors.retain(|actor| !matches!(actor.state, State::Done) || actor.is_attached());
        for actor in &mut self.actors {
            let is_running = !matches!(actor.state, State::Idle | State::Resting | State::Done);
            let is_job = actor.is_job(rules);
            actor.worker.forget_the_past(
                &rules.experiment.programs[actor.kind],
                is_running,
                actor.requests_left > 0 || is_job,
            );
        }
        let detached = self.actors.extract_if(.., |actor| !actor.is_attached()).collect();

        // Actors that tie here may still differ in what they hold. That costs a duplicate state at worst.
        let mut actors = std::mem::take(&mut self.actors);
        actors.sort_by_cached_key(|actor| {
            let sessions = actor
                .connections
                .iter()
                .map(|(database, session)| self.cluster.databases[database].session_signature(session));
            (
                fingerprint(&(actor.kind, actor.requests_left, &actor.state, &actor.worker)),
                sessions.fold(0, u64::wrapping_add),
            )
        });
        let mut renumbered = vec![Connections::default(); actors.len()];
        for (id, database) in self.cluster.databases.iter_mut().enumerate() {
            let mut order = Vec::new();
            for (actor, connections) in actors.iter().zip(&mut renumbered) {
                if let Some(session) = actor.connections.get(id) {
                    connections.add(id, order.len());
                    order.push(session);
                }
            }
            database.canonicalize(&order);
        }
        actors.iter_mut().zip(renumbered).for_each(|(actor, connections)| actor.connections = connections);
        self.actors = actors;
        self.cluster.ledger.canonicalize();
        self.sent
            .iter_mut()
            .zip(&rules.is_numbered)
            .for_each(|(sent, &matters)| *sent *= usize::from(matters));
        detached
    }

    /// The same for all worlds that have one canonical form. It is a sum, so that a search can
    /// update it as parts change.
    pub fn identity(&self) -> Fingerprint {
        let mut core = self.clone();
        let detached = core.detach();
        detached.iter().map(fingerprint).fold(fingerprint(&core), Fingerprint::wrapping_add)
    }
}
