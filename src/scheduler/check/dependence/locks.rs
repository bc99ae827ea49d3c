//! What a worker holds, and whose lock holds it up.

use itertools::Itertools;

use super::Dependence;
use crate::backend::Connection;
use crate::model::{Database, Holding, Resource, SessionId};
use crate::runtime::{State, WorkerId};
use crate::scheduler::check::footprint::{ADVISORY_LOCKS, Footprint, union};
use crate::scheduler::check::transition::Way;
use crate::scheduler::stepwise::World;
use crate::schema::TableId;
use crate::sql::{Dialect, LockStrength};

/// A worker that cannot get past another's lock.
#[derive(Clone, Copy)]
pub struct HeldUp {
    pub by: WorkerId,
    /// All that it may touch while the holder stands still.
    pub reach: Footprint,
    /// The part of that which the holder can notice before it lets go. It has the awaited row to itself.
    pub beside_holder: Footprint,
}

impl Dependence<'_> {
    /// The locks and snapshots that a worker's open transactions have.
    pub(super) fn held(&self, world: &World, worker: WorkerId) -> Footprint {
        self.of_holdings(world, worker, |database, session| database.holdings(session))
    }

    pub(super) fn held_or_awaited(&self, world: &World, worker: WorkerId) -> u128 {
        let awaited = self.of_holdings(world, worker, |database, session| database.wanted(session));
        (self.held(world, worker) | awaited).touches()
    }

    fn of_holdings(
        &self,
        world: &World,
        worker: WorkerId,
        holdings: impl Fn(&Database, SessionId) -> Vec<Holding>,
    ) -> Footprint {
        let connections = world.runtime.workers[worker].connections.iter();
        union(connections.flat_map(|Connection { database, session }| {
            let holdings = holdings(&world.runtime.backend.databases[database], session).into_iter();
            holdings.map(move |holding| match holding {
                Holding::Row(table, key, strength) => {
                    let bits = self.table_bits[database][table].row(&key);
                    let is_minded = self.rules.influence.table(database, table).strongest_lock
                        == Some(LockStrength::Update);
                    match strength {
                        Some(LockStrength::KeyShare) if !is_minded => Footprint::NOTHING,
                        Some(LockStrength::KeyShare | LockStrength::Share) => {
                            Footprint { shares: bits, ..Footprint::NOTHING }
                        }
                        _ => Footprint { queues: bits, ..Footprint::NOTHING },
                    }
                }
                Holding::Table(table) => Footprint::writing(self.table_bits[database][table].all()),
                Holding::Advisory => Footprint::writing(ADVISORY_LOCKS),
                Holding::Snapshot => Footprint::writing(self.kept_by_snapshots | self.entangled),
            })
        }))
    }

    /// Anyone can lock one of InnoDB's gaps at any time, and a purge ends the waits for a deleted row.
    fn has_no_gaps(&self, database: usize, table: TableId) -> bool {
        self.rules.experiment.scenario.dialect == Dialect::Postgres
            || self.table_bits[database][table].has_separate_rows
    }

    /// How a worker is held up, if it is. Its next step has these `ways`, and this `footprint`.
    pub fn held_up(&self, world: &World, id: WorkerId, ways: &[Way], footprint: Footprint) -> Option<HeldUp> {
        let held = || self.held(world, id);
        let blocked = match ways {
            [] => {
                let (by, reach) = (self.sole_blocker(world, id, false)?, footprint | held());
                return Some(HeldUp { by, reach, beside_holder: reach });
            }
            [only] if only.report.moved.iter().all(|&moved| moved == (id, false)) => &only.world,
            _ => return None,
        };
        let (by, worker) = (self.sole_blocker(blocked, id, true)?, &blocked.runtime.workers[id]);
        let (accesses, _) = self.statement(worker.kind, &worker.handler)?;
        let row = self.rows_of(accesses, &worker.handler, &|_| true).touches();
        let rest = footprint.without_locks_on(row) | held();
        let reach = match accesses.queues_for_present_row {
            true => rest | Footprint { queues: row, ..Footprint::NOTHING },
            false => rest | footprint,
        };
        // InnoDB may make even the holder of a row wait behind those who have asked for it.
        let is_postgres = self.rules.experiment.scenario.dialect == Dialect::Postgres;
        Some(HeldUp { by, reach, beside_holder: if is_postgres { rest } else { reach } })
    }

    /// The one worker whose lock a blocked worker waits for, if nothing but that one's move can end the wait.
    /// One that `has_yet_to_ask` must be sure to wait for it whenever it does.
    fn sole_blocker(&self, world: &World, id: WorkerId, has_yet_to_ask: bool) -> Option<WorkerId> {
        let worker = &world.runtime.workers[id];
        let (accesses, _) = self.statement(worker.kind, &worker.handler)?;
        let is_sure = ((accesses.only_locks && !self.releases_savepoints) || !has_yet_to_ask)
            && world.options(id).is_empty();
        let connection =
            world.runtime.connection(id).filter(|_| worker.state == State::Blocked && is_sure)?;
        let model = &world.runtime.backend.databases[connection.database];
        let resource = model.awaited(connection.session)?;
        // Beside an update, PostgreSQL grants key-share locks, and a wait for those could end in a deadlock.
        let keeps_all_out = match *resource {
            Resource::Row(table, _) if self.has_no_gaps(connection.database, table) => self
                .rules
                .influence
                .table(connection.database, table)
                .strongest_lock?
                .max(LockStrength::NoKeyUpdate),
            Resource::Advisory(_) => LockStrength::Update,
            _ => return None,
        };
        let holders = model.blockers(connection.session).into_iter().unique();
        let session = holders
            .filter(|&holder| model.lock_held(holder, resource) >= Some(keeps_all_out))
            .exactly_one()
            .ok()?;
        world.runtime.owner(Connection { session, ..connection })
    }
}
