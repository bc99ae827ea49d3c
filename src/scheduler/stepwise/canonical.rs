//! Symmetry reduction (Ip and Dill, "Better verification through symmetry", 1996): a world is brought
//! into a canonical form, so that two which will behave alike hash alike, whichever worker got where
//! and whatever they did on the way.
//!
//! This is sound because it only renames and forgets. Workers and sessions are put in an order that
//! depends on their states alone, and a worker's number stays in its state whenever a script or an
//! invariant can see it. What is forgotten, dead variables and dead row versions, no later step reads.
//! Two equivalent worlds may still come out different, which costs a state but never an answer.

use itertools::Itertools;

use super::World;
use crate::backend::Connection;
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::runtime::{Connections, State, Worker};

/// All the orders of six workers at one place.
const ORDERS_TRIED: usize = 720;

fn place(worker: &Worker) -> impl Ord + use<> {
    (worker.kind, worker.handler.address(), worker.state as u8)
}

impl World<'_> {
    /// Canonicalises the world, and takes out the workers that no other's step can touch. What is
    /// left is its *shared state*.
    pub fn detach(&mut self) -> Vec<Worker> {
        let (rules, runtime) = (self.rules.0, &mut self.runtime);
        let (workers, databases) = (&mut runtime.workers, &mut runtime.backend.databases);
        workers.retain(|worker| worker.state != State::Done || worker.is_attached());
        for worker in workers.iter_mut() {
            let (is_running, begins_again) =
                (worker.is_running(), worker.requests_left > 0 || rules.is_job(worker));
            // A history files a request under its worker's number, when the request ends.
            let needs_number = begins_again || (is_running && self.history.is_some());
            worker.handler.forget_the_past(&rules.experiment.programs[worker.kind], is_running, needs_number);
        }
        let detached = workers.extract_if(.., |worker| !worker.is_attached()).collect();

        // Only workers at the same place need their whole states compared.
        workers.sort_by_key(place);
        for alike in workers.chunk_by_mut(|one, other| place(one) == place(other)) {
            alike.sort_by_cached_key(
                |Worker { requests_left, response, handler, connections, memo, .. }| {
                    let sessions = connections
                        .iter()
                        .map(|held| databases[held.database].session_signature(held.session));
                    (
                        fingerprint(&(requests_left, response, handler, memo)),
                        sessions.fold(0, u64::wrapping_add),
                    )
                },
            );
        }
        let mut renumbered = vec![Connections::default(); workers.len()];
        for (id, database) in databases.iter_mut().enumerate() {
            let mut order = Vec::new();
            for (worker, connections) in workers.iter().zip(&mut renumbered) {
                if let Some(connection) = worker.connections.to(id) {
                    connections.add(Connection { session: order.len(), ..connection });
                    order.push(connection.session);
                }
            }
            database.canonicalize(&order, rules.influence.abstraction(id, self.history.is_some()));
        }
        workers.iter_mut().zip(renumbered).for_each(|(worker, connections)| worker.connections = connections);
        runtime.reindex();
        runtime.ledger.canonicalize();
        for (delivered, &matters) in runtime.delivered.iter_mut().zip(&rules.is_numbered) {
            *delivered *= usize::from(matters);
        }
        detached
    }

    /// The same for all worlds that have one canonical form. It is a sum, so that a search can
    /// update it as parts change.
    pub fn identity(&self) -> Fingerprint {
        let mut shared = self.clone();
        let detached = shared.detach();
        detached.iter().map(fingerprint).fold(fingerprint(&shared), Fingerprint::wrapping_add)
    }

    /// Each identity that a search may know this world by. Workers that tie in the canonical order stay in the
    /// order that they had, and a search has had them in another than a run.
    pub fn identities(&self) -> impl Iterator<Item = Fingerprint> {
        let workers = &self.runtime.workers;
        let (mut attached, others): (Vec<_>, Vec<_>) =
            workers.iter().partition(|worker| worker.is_attached());
        attached.sort_by_key(|worker| place(worker));
        let groups = attached.chunk_by(|one, other| place(one) == place(other));
        let orders = groups.map(|alike| Vec::from(alike).into_iter().permutations(alike.len()));
        orders.multi_cartesian_product().take(ORDERS_TRIED).map(move |order| {
            let mut world = self.clone();
            world.runtime.workers = order.iter().flatten().chain(&others).copied().cloned().collect();
            world.identity()
        })
    }
}
