//! The footprint of a step that has been taken.

use super::Dependence;
use crate::backend::Connection;
use crate::handler::Interpreter;
use crate::plan::Command;
use crate::runtime::{State, Worker, WorkerId};
use crate::scheduler::check::accesses::{Manner, RowAccess};
use crate::scheduler::check::footprint::{CLOCK, COUNTERS, Footprint, GATES, REPLICAS};
use crate::scheduler::stepwise::{Report, World};
use crate::script::Control;

/// What one step has touched.
#[derive(Clone, Copy)]
pub struct Touched {
    pub footprint: Footprint,
    /// Whether others can tell no moment inside it from the one before or after.
    pub is_atomic: bool,
}

impl<'e> Dependence<'e> {
    /// What a step from `before` to `after` touched, given what it reported.
    pub fn step(&self, before: &World, after: &World, report: &Report) -> Touched {
        let has_released = report.moved.iter().any(|&(_, released)| released);
        let outside = self.outside_databases(before, after, report);
        let mut touched = Touched { footprint: outside, is_atomic: true };
        let mut other_accesses = usize::from(outside != Footprint::NOTHING);
        for &(worker, released) in
            report.moved.iter().filter(|&&(worker, _)| worker < before.runtime.workers.len())
        {
            let control = self.control_of(&before.runtime.workers[worker]);
            if with_snapshot(after, worker) & !with_snapshot(before, worker) != 0
                || matches!(control, Some(Control::Begin { consistent_snapshot: true, .. }))
            {
                // A snapshot reads now what the transaction looks at later.
                let later = Footprint::reading(self.future(before, worker).touches());
                touched.footprint = touched.footprint | later | Footprint::writing(self.kept_by_snapshots);
                other_accesses += 1;
            }
            if released {
                let held = self.held(before, worker);
                let only_ends = matches!(control, Some(Control::Commit | Control::Rollback));
                let queues = if only_ends { 0 } else { held.queues };
                touched.footprint =
                    touched.footprint | Footprint { queues, releases: held.releases | held.queues, ..held };
            }
        }
        for (worker, kind, handler) in &report.statements {
            let Some((accesses, database)) = self.statement(*kind, handler) else { continue };
            // A lock from before the step shelters nothing once it may have been released.
            let keeps_locks = !report.moved.contains(&(*worker, true));
            let connection =
                before.runtime.workers.get(*worker).and_then(|worker| worker.connections.to(database));
            let rows = accesses.rows.iter().filter(|access| has_released || access.manner != Manner::Append);
            let rows = rows.filter_map(|access| {
                let (footprint, has_key) =
                    self.exposed(access, handler, before, connection.filter(|_| keeps_locks))?;
                let tells_its_rows = access.keeps_its_locks && access.manner != Manner::Read && !has_released;
                Some(match tells_its_rows && !has_key {
                    true => footprint.locking_only(self.held_or_awaited(after, *worker)),
                    false => footprint,
                })
            });
            let (count, rows) =
                rows.fold((0, Footprint::NOTHING), |(count, all), row| (count + 1, all | row));
            let releases = if has_released { rows.releases } else { 0 };
            touched.footprint = touched.footprint | accesses.fixed | Footprint { releases, ..rows };
            // A serializable reader notices even an append, or a write to a row that is locked already.
            let noticed = count.max(usize::from(accesses.fixed.touches() & self.entangled != 0));
            let is_at_once =
                noticed + accesses.draws + other_accesses <= 1 && (count == 0 || !self.rules.overlap_shows);
            touched.is_atomic &=
                (accesses.is_plain && is_at_once) || (accesses.is_on_one_row && !self.rules.overlap_shows);
        }
        touched
    }

    /// The footprint of an access and whether its key is known, unless its transaction does it under a lock or
    /// from a snapshot that it has.
    fn exposed(
        &self,
        access: &RowAccess,
        handler: &Interpreter,
        world: &World,
        connection: Option<Connection>,
    ) -> Option<(Footprint, bool)> {
        let key = access.key(handler, self.rules.experiment.scenario.dialect, &|_| true);
        let is_sheltered = connection.is_some_and(|Connection { database, session }| {
            let model = &world.runtime.backend.databases[database];
            let is_locked =
                |(key, needed): (&Vec<_>, _)| model.lock_on(session, access.table, key) >= Some(needed);
            (access.manner == Manner::Read && model.has_snapshot(session))
                || key.as_ref().zip(access.sheltered_by).is_some_and(is_locked)
        });
        let has_key = key.is_some();
        (!is_sheltered).then(|| (self.of_row(access, key), has_key))
    }

    fn outside_databases(&self, before: &World, after: &World, report: &Report) -> Footprint {
        let backlog = |world: &World| world.runtime.backend.backlog();
        let mut workers = before.runtime.workers.iter().zip(&after.runtime.workers);
        let turns_changed = workers
            .any(|(before, after)| (before.is_admitted, &before.queue) != (after.is_admitted, &after.queue));
        Footprint::reading(CLOCK)
            .when(self.rules.reads_clock && (report.has_read_clock || self.rules.clock.is_watched))
            | Footprint::writing(CLOCK).when(before.counters.clock != after.counters.clock)
            | Footprint::writing(COUNTERS).when(before.numbers_drawn() != after.numbers_drawn())
            | Footprint::writing(GATES).when(turns_changed)
            | Footprint::writing(REPLICAS).when(backlog(before) != backlog(after))
            | Footprint::writing(self.judged).when(report.was_judged)
    }

    fn control_of(&self, worker: &Worker) -> Option<&'e Control> {
        let (database, statement) = worker.handler.statement(&self.rules.experiment.programs[worker.kind])?;
        match (&statement.forms[database].as_ref()?.command, worker.state) {
            (Command::Control(control), State::Ready) => Some(control),
            _ => None,
        }
    }
}

/// One bit for each database in which a worker has a snapshot.
fn with_snapshot(world: &World, worker: WorkerId) -> u64 {
    world.runtime.workers[worker].connections.iter().fold(0, |bits, Connection { database, session }| {
        bits | u64::from(world.runtime.backend.databases[database].has_snapshot(session)) << database
    })
}
