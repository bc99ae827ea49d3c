//! Dependence analysis: works out the footprint of a step from its events, and that of a worker's
//! future from its script.

use std::collections::BTreeSet;
use std::ops::BitOr;

use itertools::Itertools;

use super::footprint::{
    ADVISORY_LOCKS, CLOCK, COUNTERS, Footprint, GATES, REPLICAS, SERIALIZABLE, STANDING_INVARIANTS, union,
};
use super::reachability::{Reachability, chancy_inputs, reachability};
use super::table_bits::{TableBits, reshapes, table_bits};
use crate::backend::Connection;
use crate::handler::program::{Address, Op};
use crate::handler::{Interpreter, RandomSource};
use crate::model::{Holding, Settings};
use crate::plan::{Command, Plan, Query, Scan};
use crate::runtime::{State, Worker};
use crate::scenario::{Trigger, When};
use crate::scheduler::stepwise::{Report, Rules, World};
use crate::schema::{TableId, Timing};
use crate::script::Control;
use crate::sql::expr::{Expr, Special, VariableId};
use crate::sql::{Dialect, Isolation, LockStrength, Type, Value};

/// With more requests to come than this, their inputs are not worked out one by one.
const REQUESTS_FORESEEN: u64 = 8;

pub struct Dependence<'e> {
    rules: &'e Rules<'e>,
    /// By database and table.
    table_bits: Vec<Vec<TableBits>>,
    /// By program and address.
    reachability: Vec<Vec<Reachability>>,
    /// By program: the inputs that depend on chance or the clock, and all that a request may touch.
    chancy: Vec<BTreeSet<VariableId>>,
    whole_requests: Vec<Footprint>,
    is_serializable: bool,
    /// InnoDB's deleted entries shape its gaps, and last for as long as anyone's snapshot does.
    kept_by_snapshots: u128,
}

impl<'e> Dependence<'e> {
    pub fn new(rules: &'e Rules<'e>) -> Self {
        let experiment = rules.experiment;
        let table_bits = table_bits(rules);
        let is_innodb = experiment.scenario.dialect == Dialect::Mysql;
        let removes_entries = |(database, plan): (usize, &Plan)| {
            let reshaped = plan
                .queries()
                .into_iter()
                .filter(|query| !matches!(query, Query::Insert(insert) if insert.only_adds()));
            let reshaped = reshaped
                .filter(|query| reshapes(query, experiment.settings(database)))
                .filter_map(Query::target);
            reshaped.fold(0, |bits, target| bits | table_bits[database][target.table].with_relatives)
        };
        let mut dependence = Self {
            rules,
            kept_by_snapshots: experiment
                .plans()
                .filter(|_| is_innodb)
                .map(removes_entries)
                .fold(0, BitOr::bitor),
            table_bits,
            reachability: experiment
                .programs
                .iter()
                .map(|program| {
                    (0..program.code.len()).map(|address| reachability(program, address)).collect()
                })
                .collect(),
            chancy: experiment.programs.iter().map(chancy_inputs).collect(),
            whole_requests: vec![Footprint::default(); experiment.programs.len()],
            is_serializable: experiment.levels().contains(&Isolation::Serializable),
        };
        // Each round follows messages one hop further.
        for _ in &experiment.programs {
            let whole = (0..experiment.programs.len())
                .map(|kind| dependence.onward(kind, &Interpreter::default(), 0, &|_| false));
            dependence.whole_requests = whole.collect();
        }
        dependence
    }

    /// All that a worker may touch until it is done, the messages that it sends included.
    pub fn future(&self, worker: &Worker) -> Footprint {
        let kind = worker.kind;
        let is_running = worker.is_running();
        let present =
            is_running.then(|| self.onward(kind, &worker.handler, worker.handler.address(), &|_| true));
        // A copy of a message has another number.
        let may_double = self.rules.experiment.scenario.requests[kind].faults.duplicate > 0.0 && !is_running;
        if worker.requests_left > REQUESTS_FORESEEN || (may_double && self.rules.is_numbered[kind]) {
            return self.whole_requests[kind];
        }
        let mut later = worker.clone();
        let requests = (0..worker.requests_left).map(|_| {
            later.begin(self.rules.experiment, &mut RandomSource::new(0, 0));
            self.onward(kind, &later.handler, 0, &|variable| !self.chancy[kind].contains(&variable))
        });
        union(requests.chain(present))
    }

    fn onward(
        &self,
        kind: usize,
        handler: &Interpreter,
        address: Address,
        is_known: &dyn Fn(VariableId) -> bool,
    ) -> Footprint {
        let experiment = self.rules.experiment;
        let (program, request) = (&experiment.programs[kind], &experiment.scenario.requests[kind]);
        let Reachability { reachable, unsteady } = &self.reachability[kind][address];
        let is_steady = |variable| is_known(variable) && !unsteady.contains(&variable);
        let steps = reachable.iter().map(|&address| &program.code[address]).map(|instruction| {
            match &instruction.op {
                Op::Sleep(_) | Op::SleepFor(_) => Footprint::writing(CLOCK).when(self.rules.reads_clock),
                Op::Send { program, .. } => {
                    self.whole_requests[*program]
                        | Footprint::writing(COUNTERS).when(self.rules.is_numbered[*program])
                }
                _ => union(
                    instruction
                        .forms()
                        .map(|(database, form)| self.command(database, &form.command, handler, &is_steady)),
                ),
            }
        });
        let moves_clock = self.rules.clock.ticks
            || request.faults.pause > 0.0
            || matches!(request.trigger, Trigger::Every(_));
        let counts = self.rules.draws_ids
            || self.rules.draws_afresh
            || (request.faults.duplicate > 0.0 && self.rules.is_numbered[kind]);
        union(steps)
            | self.every_step()
            | Footprint::writing(CLOCK).when(moves_clock && self.rules.reads_clock)
            | Footprint::writing(COUNTERS).when(counts)
            | Footprint::writing(self.kept_by_snapshots | self.judged() | self.gates(kind) | self.replicas())
    }

    fn every_step(&self) -> Footprint {
        Footprint::reading(CLOCK).when(self.rules.reads_clock)
    }

    fn judged(&self) -> u128 {
        let invariants = &self.rules.experiment.invariants;
        if invariants.at(When::Always).next().is_some() || invariants.ledger.shows_order {
            STANDING_INVARIANTS
        } else {
            0
        }
    }

    fn gates(&self, kind: usize) -> u128 {
        if self.rules.experiment.queues(kind) || self.rules.experiment.strategy.admit.is_some() {
            GATES
        } else {
            0
        }
    }

    fn replicas(&self) -> u128 {
        if self.rules.experiment.databases.iter().any(|(settings, _)| settings.is_replica) {
            REPLICAS
        } else {
            0
        }
    }

    /// The statement that a worker is at.
    pub fn statement(&self, kind: usize, handler: &Interpreter) -> Footprint {
        let Some((database, statement)) = handler.statement(&self.rules.experiment.programs[kind]) else {
            return Footprint::default();
        };
        union(
            statement.forms[database]
                .iter()
                .map(|form| self.command(database, &form.command, handler, &|_| true)),
        )
    }

    /// What must happen before a worker can move again, or can change how its wait ends.
    pub fn obstacle(&self, worker: &Worker) -> Footprint {
        match worker.state {
            State::Blocked => {
                Footprint::writing(self.statement(worker.kind, &worker.handler).touches() & !CLOCK)
            }
            State::Idle => Footprint::writing(self.gates(worker.kind)),
            _ => Footprint::default(),
        }
    }

    /// What a step from `before` to `after` touched, given what it reported.
    pub fn step(&self, before: &World, after: &World, report: &Report) -> Footprint {
        let moved = report.moved.iter().filter(|&&(worker, _)| worker < before.runtime.workers.len()).map(
            |&(worker, released)| {
                // A snapshot reads now what the transaction looks at later.
                let command = self.command_of(&before.runtime.workers[worker]).map(|(_, command)| command);
                let took_snapshot = with_snapshot(after, worker) & !with_snapshot(before, worker) != 0
                    || matches!(
                        command,
                        Some(Command::Control(Control::Begin { consistent_snapshot: true, .. }))
                    );
                let snapshot = took_snapshot.then(|| {
                    Footprint::reading(self.future(&before.runtime.workers[worker]).touches())
                        | Footprint::writing(self.kept_by_snapshots)
                });
                let held = if released { self.held(before, worker) } else { Footprint::NOTHING };
                let only_ends =
                    matches!(command, Some(Command::Control(Control::Commit | Control::Rollback)));
                snapshot.unwrap_or_default()
                    | if only_ends { Footprint { releases: held.queues, queues: 0, ..held } } else { held }
            },
        );
        let backlog = |world: &World| world.runtime.backend.backlog();
        let turns_changed =
            before.runtime.workers.iter().zip(&after.runtime.workers).any(|(before, after)| {
                (before.is_admitted, &before.queue) != (after.is_admitted, &after.queue)
            });
        union(moved)
            | union(report.statements.iter().map(|(kind, handler)| self.statement(*kind, handler)))
                .when(!self.is_sheltered(before, report))
            | self.every_step()
            | Footprint::writing(CLOCK).when(before.counters.clock != after.counters.clock)
            | Footprint::writing(COUNTERS).when(before.numbers_drawn() != after.numbers_drawn())
            | Footprint::writing(GATES).when(turns_changed)
            | Footprint::writing(REPLICAS).when(backlog(before) != backlog(after))
            | Footprint::writing(self.judged()).when(report.was_judged)
    }

    fn command_of(&self, worker: &Worker) -> Option<(usize, &'e Command)> {
        let (database, statement) = worker.handler.statement(&self.rules.experiment.programs[worker.kind])?;
        Some((database, &statement.forms[database].as_ref()?.command))
            .filter(|_| matches!(worker.state, State::Ready))
    }

    /// Whether a step only worked on a row that it had locked already, where nobody can see it.
    fn is_sheltered(&self, before: &World, report: &Report) -> bool {
        let &[(worker, false)] = &report.moved[..] else { return false };
        let worker = &before.runtime.workers[worker];
        let Some((database, Command::Data(plan))) = self.command_of(worker) else { return false };
        let (model, is_certain) = (&before.runtime.backend.databases[database], |_| true);
        let row = self
            .only_row(database, plan)
            .and_then(|scan| Some((scan.table, key(scan, model.settings(), &worker.handler, &is_certain)?)));
        row.zip(worker.connections.to(database))
            .is_some_and(|((table, key), held)| model.has_locked(held.session, table, &key))
    }

    /// The scan of a statement that locks one row by its key and does nothing else but work on it,
    /// where nobody can tell how long a lock is held.
    fn only_row<'p>(&self, database: usize, plan: &'p Plan) -> Option<&'p Scan> {
        let source = plan.sources().exactly_one().ok()?;
        let scan = source.scan()?;
        let range = self.table_bits[database][scan.table];
        let is_plain =
            range.has_separate_rows && !range.is_reshaped && self.checked_with(database, scan.table) == 0;
        let is_alone = plan.subqueries.is_empty() && !plan.calls(|_| true) && !plan.divisible;
        (is_plain && is_alone && scan.lock.is_some() && !self.rules.overlap_shows && !self.rules.reads_clock)
            .then_some(scan)
    }

    /// Whether such a statement also ignores how the row was before its wait. PostgreSQL does not
    /// if it tests the row or computes from it.
    fn only_queues(&self, database: usize, plan: &Plan) -> bool {
        let catalog = &self.rules.experiment.settings(database).catalog;
        self.only_row(database, plan).is_some_and(|scan| {
            let mut looks_first = plan
                .sources()
                .any(|source| source.filter.len() > scan.access.point.as_ref().map_or(0, Vec::len));
            for site in plan.update_sites() {
                looks_first |= !catalog.tables[scan.table].checks.is_empty();
                site.assignments.iter().for_each(|set| {
                    set.value.visit(&mut |node| looks_first |= matches!(node, Expr::Column(_)))
                });
            }
            // A key-share lock does not wait for an update, and so reads the row before or after it.
            !looks_first && !matches!(scan.lock, Some((LockStrength::KeyShare, _)))
        })
    }

    /// What a worker's open transactions hold, and so will release.
    pub fn held(&self, world: &World, worker: usize) -> Footprint {
        union(world.runtime.workers[worker].connections.iter().flat_map(
            |Connection { database, session }| {
                world.runtime.backend.databases[database].holdings(session).into_iter().map(move |holding| {
                    match holding {
                        Holding::Row(table, key) => Footprint {
                            queues: self.table_bits[database][table].row(&key),
                            ..Footprint::writing(self.checked_with(database, table))
                        },
                        Holding::Table(table) => {
                            Footprint::writing(self.table_bits[database][table].with_relatives)
                        }
                        Holding::Advisory => Footprint::writing(ADVISORY_LOCKS),
                        Holding::Snapshot => Footprint::writing(self.kept_by_snapshots | self.entangled()),
                    }
                })
            },
        ))
    }

    fn entangled(&self) -> u128 {
        if self.is_serializable && self.rules.experiment.scenario.dialect == Dialect::Postgres {
            SERIALIZABLE
        } else {
            0
        }
    }

    /// What the constraints on a changed row may look at, in its statement or at its commit.
    fn checked_with(&self, database: usize, table: TableId) -> u128 {
        let definition = &self.rules.experiment.settings(database).catalog.tables[table];
        let is_deferrable = definition.indexes.iter().any(|index| index.timing != Timing::NotDeferrable);
        if is_deferrable || definition.has_row_checks() {
            self.table_bits[database][table].with_relatives
        } else {
            0
        }
    }

    fn command(
        &self,
        database: usize,
        command: &Command,
        handler: &Interpreter,
        is_steady: &dyn Fn(VariableId) -> bool,
    ) -> Footprint {
        let (settings, table_bits) = (self.rules.experiment.settings(database), &self.table_bits[database]);
        let plan = match command {
            _ if settings.is_replica => {
                return Footprint::reading(REPLICAS) | Footprint::writing(self.entangled() | ADVISORY_LOCKS);
            }
            Command::Control(_) => return Footprint::default(),
            Command::TwoPhase(..) | Command::Opaque(_) | Command::Application => {
                return Footprint::EVERYTHING;
            }
            Command::LockTables { tables, .. } => {
                return union(tables.iter().map(|&(table, _)| Footprint::writing(table_bits[table].all())));
            }
            Command::Data(plan) => plan,
        };
        let rows = |scan: &Scan| {
            let range = table_bits[scan.table];
            key(scan, settings, handler, is_steady).map_or(range.all(), |key| range.row(&key))
        };
        let scanned = plan.scans().map(rows).fold(0, BitOr::bitor);
        if self.only_queues(database, plan) {
            return Footprint { queues: scanned, ..Footprint::NOTHING };
        }
        let only_looks = plan.never_waits && !settings.locks_tables && !self.is_serializable;
        let written = plan.queries().into_iter().filter_map(|query| {
            let table = query.target()?.table;
            Some(if reshapes(query, settings) {
                table_bits[table].with_relatives
            } else {
                self.checked_with(database, table)
            })
        });
        let counts = |function| matches!(function, Special::NextVal(_) | Special::SetVal(_));
        let uses_counters =
            plan.calls(counts) || plan.defaults(&settings.catalog).any(|default| default.calls(counts));
        Footprint::reading(scanned) | Footprint::writing(written.fold(self.entangled(), BitOr::bitor))
            | Footprint::writing(scanned).when(!only_looks)
            | Footprint::writing(COUNTERS).when(uses_counters)
            | Footprint::writing(ADVISORY_LOCKS).when(plan.calls_unlock || plan.calls(Special::takes_lock))
            // Any bit will do for `pg_prepared_xacts`, since the steps that change it write them all.
            | Footprint::reading(SERIALIZABLE).when(!plan.externals.is_empty())
    }
}

/// One bit for each database in which a worker has a snapshot.
fn with_snapshot(world: &World, worker: usize) -> u64 {
    world.runtime.workers[worker].connections.iter().fold(0, |bits, Connection { database, session }| {
        bits | u64::from(world.runtime.backend.databases[database].has_snapshot(session)) << database
    })
}

/// The primary key that a scan looks up, if that is certain already.
fn key(
    scan: &Scan,
    settings: &Settings,
    handler: &Interpreter,
    is_steady: &dyn Fn(VariableId) -> bool,
) -> Option<Vec<Value>> {
    let index = &settings.catalog.tables[scan.table].indexes[scan.access.index?];
    let value = |(value, (_, ty)): (&Expr, &(Expr, Type))| {
        let mut is_certain = true;
        value.visit(&mut |node| match node {
            Expr::Variable(variable) => is_certain &= is_steady(*variable),
            Expr::Column(_) | Expr::Subquery(..) | Expr::Special(..) => is_certain = false,
            _ => {}
        });
        ty.search_key(
            &is_certain.then(|| handler.evaluate(value, &mut RandomSource::new(0, 0)).ok())??,
            settings.catalog.dialect,
        )
    };
    scan.access.point.as_ref().filter(|_| index.primary)?.iter().zip(&index.keys).map(value).collect()
}
