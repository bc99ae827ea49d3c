//! Dependence analysis: works out the footprint of a step from its events, and that of a worker's
//! future from its script.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::accesses::{Accesses, Manner, RowAccess};
use super::footprint::{
    ADVISORY_LOCKS, CLOCK, COUNTERS, Footprint, GATES, REPLICAS, SERIALIZABLE, STANDING_INVARIANTS, union,
};
use super::reachability::{Reachability, chancy_inputs, reachability};
use super::rivals::Rivals;
use super::table_bits::{TableBits, table_bits};
use super::transition::Way;
use crate::backend::Connection;
use crate::handler::program::{Address, Op};
use crate::handler::{Interpreter, Program, RandomSource};
use crate::model::{Database, Holding, Resource, SessionId};
use crate::plan::Command;
use crate::runtime::{State, Worker, WorkerId};
use crate::scenario::{Trigger, When};
use crate::scheduler::stepwise::{Report, Rules, Site, World};
use crate::schema::TableId;
use crate::script::Control;
use crate::sql::expr::VariableId;
use crate::sql::{Dialect, LockStrength, Value};

/// With more requests to come than this, their inputs are not worked out one by one.
const REQUESTS_FORESEEN: u64 = 8;

pub struct Dependence<'e> {
    rules: &'e Rules<'e>,
    /// By database and table.
    table_bits: Vec<Vec<TableBits>>,
    /// By program, address and database. No address stands for the commit that ends a script.
    accesses: FxHashMap<(usize, Option<Address>, usize), Accesses<'e>>,
    /// By program and address, for the programs that take part.
    reachability: Vec<Vec<Reachability>>,
    /// By program: the inputs that depend on chance or the clock, and all that a request may touch.
    chancy: Vec<BTreeSet<VariableId>>,
    whole_requests: Vec<Footprint>,
    /// By program: what any of its steps may touch, whatever the instruction.
    anywhere: Vec<Footprint>,
    /// What a snapshot holds on to. InnoDB's deleted entries shape its gaps, and last as long as anyone's does.
    kept_by_snapshots: u128,
    judged: u128,
    entangled: u128,
    pub rivals: Arc<Rivals>,
    /// On PostgreSQL, whoever waits for a savepoint that is released can fare worse than one who asks later.
    releases_savepoints: bool,
}

/// What one step has touched.
#[derive(Clone, Copy)]
pub struct Touched {
    pub footprint: Footprint,
    /// Whether others can tell no moment inside it from the one before or after.
    pub is_atomic: bool,
}

/// A worker that cannot get past another's lock.
#[derive(Clone, Copy)]
pub struct HeldUp {
    pub by: WorkerId,
    /// All that it may touch while the holder stands still.
    pub reach: Footprint,
    /// The part of that which the holder can notice before it lets go. It has the awaited row to itself.
    pub beside_holder: Footprint,
}

impl<'e> Dependence<'e> {
    pub fn new(rules: &'e Rules<'e>) -> Self {
        let (experiment, mut table_bits) = (rules.experiment, table_bits(rules));
        let mut accesses = FxHashMap::default();
        for site in Site::all(experiment).filter(|site| rules.takes_part(site.kind)) {
            let (Site { kind, address, database, .. }, bits) = (site, &table_bits[site.database]);
            let own = Accesses::of(rules, bits, site);
            accesses
                .entry((kind, None, database))
                .or_insert_with(|| Accesses::of_deferred_checks(rules, bits, site));
            for access in &own.rows {
                let constant = access.key(&Interpreter::default(), experiment.scenario.dialect, &|_| false);
                constant.into_iter().for_each(|key| table_bits[database][access.table].name(key));
            }
            accesses.insert((kind, Some(address), database), own);
        }
        let purged = experiment.named_tables().filter(|&(_, database, table)| {
            experiment.scenario.dialect == Dialect::Mysql && rules.influence.table(database, table).loses_keys
        });
        let invariants = &experiment.invariants;
        let is_judged = invariants.at(When::Always).next().is_some() || invariants.ledger.shows_order;
        let programs = experiment.programs.iter();
        let reachability_of = |program: &Program| {
            let addresses = (0..program.code.len()).filter(|_| rules.takes_part(program.id));
            addresses.map(|address| reachability(program, address)).collect()
        };
        let mut dependence = Self {
            rules,
            kept_by_snapshots: purged
                .fold(0, |bits, (_, database, table)| bits | table_bits[database][table].all()),
            judged: if is_judged { STANDING_INVARIANTS } else { 0 },
            entangled: if experiment.uses_ssi() { SERIALIZABLE } else { 0 },
            releases_savepoints: experiment.scenario.dialect == Dialect::Postgres
                && Site::all(experiment)
                    .any(|site| matches!(site.form.command, Command::Control(Control::Release(_)))),
            table_bits,
            accesses,
            reachability: programs.clone().map(reachability_of).collect(),
            chancy: programs.map(chancy_inputs).collect(),
            whole_requests: vec![Footprint::default(); experiment.programs.len()],
            anywhere: Vec::new(),
            rivals: Arc::default(),
        };
        dependence.anywhere =
            (0..experiment.programs.len()).map(|kind| dependence.at_any_step(kind)).collect();
        // Each round follows messages one hop further.
        let kinds = (0..experiment.programs.len()).filter(|&kind| rules.takes_part(kind)).collect_vec();
        for &kind in kinds.iter().flat_map(|_| &kinds) {
            dependence.whole_requests[kind] = dependence.onward(kind, &Interpreter::default(), 0, &|_| false);
        }
        Self { rivals: Arc::new(dependence.find_rivals()), ..dependence }
    }

    fn find_rivals(&self) -> Rivals {
        let mut rivals = Rivals::new(self.rules, &self.whole_requests);
        for (&(kind, address, database), accesses) in &self.accesses {
            if let (Some(address), [access]) = (address, &accesses.rows[..])
                && accesses.is_row_by_row
                && accesses.fixed == Footprint::NOTHING
            {
                let table = &self.rules.experiment.settings(database).catalog.tables[access.table];
                rivals.add_walk((kind, address, database), table, &self.table_bits[database][access.table]);
            }
        }
        rivals
    }

    fn at_any_step(&self, kind: usize) -> Footprint {
        let (rules, experiment) = (self.rules, self.rules.experiment);
        let request = &experiment.scenario.requests[kind];
        let moves_clock =
            rules.clock.ticks || request.faults.pause > 0.0 || matches!(request.trigger, Trigger::Every(_));
        let counts = rules.influence.draws_seen_uuids
            || rules.draws_afresh
            || (request.faults.duplicate > 0.0 && rules.is_numbered[kind]);
        let has_replicas = experiment.databases.iter().any(|(settings, _)| settings.is_replica);
        let commits =
            (0..experiment.databases.len()).filter_map(|database| self.accesses.get(&(kind, None, database)));
        union(commits.map(|checks| self.footprint(checks, &Interpreter::default(), &|_| false)))
            | Footprint::reading(CLOCK).when(rules.reads_clock)
            | Footprint::writing(CLOCK).when(moves_clock && rules.reads_clock)
            | Footprint::writing(COUNTERS).when(counts)
            | Footprint::writing(REPLICAS).when(has_replicas)
            | Footprint::writing(self.kept_by_snapshots | self.judged | self.gates(kind))
    }

    /// All that a worker may touch until it is done, the messages that it sends included.
    pub fn future(&self, world: &World, id: WorkerId) -> Footprint {
        let (worker, held) = (&world.runtime.workers[id], self.held(world, id));
        let (kind, is_running) = (worker.kind, worker.is_running());
        let present =
            is_running.then(|| self.onward(kind, &worker.handler, worker.handler.address(), &|_| true));
        let present =
            present.unwrap_or_default() | held | Footprint { releases: held.queues, ..Footprint::NOTHING };
        // A copy of a message has another number.
        let may_double = self.rules.experiment.scenario.requests[kind].faults.duplicate > 0.0 && !is_running;
        if worker.requests_left == 0 {
            return present;
        } else if worker.requests_left > REQUESTS_FORESEEN || (may_double && self.rules.is_numbered[kind]) {
            return present | self.whole_requests[kind];
        }
        let mut later = worker.clone();
        let requests = (0..worker.requests_left).map(|_| {
            later.begin(self.rules.experiment, &mut RandomSource::new(0, 0));
            self.onward(kind, &later.handler, 0, &|variable| !self.chancy[kind].contains(&variable))
        });
        union(requests) | present
    }

    fn onward(
        &self,
        kind: usize,
        handler: &Interpreter,
        address: Address,
        is_known: &dyn Fn(VariableId) -> bool,
    ) -> Footprint {
        let program = &self.rules.experiment.programs[kind];
        let Reachability { reachable, unsteady } = &self.reachability[kind][address];
        let is_steady = |variable| is_known(variable) && !unsteady.contains(&variable);
        let steps = reachable.iter().map(|&address| match &program.code[address].op {
            Op::Sleep(_) | Op::SleepFor(_) => Footprint::writing(CLOCK).when(self.rules.reads_clock),
            Op::Send { program, .. } => {
                self.whole_requests[*program]
                    | Footprint::writing(COUNTERS).when(self.rules.is_numbered[*program])
            }
            _ => union(program.code[address].forms().map(|(database, _)| {
                self.footprint(&self.accesses[&(kind, Some(address), database)], handler, &is_steady)
            })),
        });
        union(steps) | self.anywhere[kind]
    }

    fn footprint(
        &self,
        accesses: &Accesses,
        handler: &Interpreter,
        is_steady: &dyn Fn(VariableId) -> bool,
    ) -> Footprint {
        self.rows_of(accesses, handler, is_steady) | accesses.fixed
    }

    fn rows_of(
        &self,
        accesses: &Accesses,
        handler: &Interpreter,
        is_steady: &dyn Fn(VariableId) -> bool,
    ) -> Footprint {
        let dialect = self.rules.experiment.scenario.dialect;
        let row = |access: &RowAccess| self.of_row(access, access.key(handler, dialect, is_steady));
        union(accesses.rows.iter().map(row))
    }

    fn of_row(&self, access: &RowAccess, key: Option<Vec<Value>>) -> Footprint {
        access.footprint(&self.table_bits[access.database][access.table], key.as_deref())
    }

    fn gates(&self, kind: usize) -> u128 {
        if self.rules.experiment.queues(kind) || self.rules.experiment.strategy.admit.is_some() {
            GATES
        } else {
            0
        }
    }

    /// The statement that a handler is at, and its database.
    fn statement(&self, kind: usize, handler: &Interpreter) -> Option<(&Accesses<'e>, usize)> {
        let program = &self.rules.experiment.programs[kind];
        let ((database, _), address) =
            (handler.statement(program)?, handler.instruction(program).map(|_| handler.address()));
        Some((self.accesses.get(&(kind, address, database))?, database))
    }

    /// What must happen before a worker can move again, or can change how its wait ends.
    pub fn obstacle(&self, worker: &Worker) -> Footprint {
        match (worker.state, self.statement(worker.kind, &worker.handler)) {
            (State::Blocked, Some((accesses, _))) => {
                Footprint::writing(self.footprint(accesses, &worker.handler, &|_| true).touches())
            }
            (State::Idle, _) => Footprint::writing(self.gates(worker.kind)),
            _ => Footprint::default(),
        }
    }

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
            let is_at_once =
                count + accesses.draws + other_accesses <= 1 && (count == 0 || !self.rules.overlap_shows);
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

    /// The locks and snapshots that a worker's open transactions have.
    fn held(&self, world: &World, worker: WorkerId) -> Footprint {
        self.of_holdings(world, worker, |database, session| database.holdings(session))
    }

    fn held_or_awaited(&self, world: &World, worker: WorkerId) -> u128 {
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

/// One bit for each database in which a worker has a snapshot.
fn with_snapshot(world: &World, worker: WorkerId) -> u64 {
    world.runtime.workers[worker].connections.iter().fold(0, |bits, Connection { database, session }| {
        bits | u64::from(world.runtime.backend.databases[database].has_snapshot(session)) << database
    })
}
