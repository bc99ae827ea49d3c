//! What a step touches, and what an actor may touch from now on. Two steps whose footprints do not
//! conflict end in the same state in either order, so a search needs only one of the orders.
//!
//! A footprint is two sets of bits. Each table that anyone writes has some of the bits, and a row
//! that is found by its primary key has one of those. Anything less certain takes them all: a wider
//! footprint costs states, but never an answer.

use std::collections::BTreeSet;
use std::ops::BitOr;

use itertools::Itertools;

use crate::engine::world::{Actor, Rules, State, World};
use crate::fingerprint::fingerprint;
use crate::model::{Holding, Settings};
use crate::plan::{Command, Plan, Query, Scan};
use crate::scenario::{Trigger, When};
use crate::schema::{TableId, Timing};
use crate::sql::expr::{Expr, Special, VariableId};
use crate::sql::{Dialect, Isolation, Value};
use crate::worker::program::{Address, Op, Program};
use crate::worker::{Dice, Worker};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub reads: u128,
    pub writes: u128,
}

const CLOCK: u128 = 1 << 127;
/// Sequences, UUIDs and the numbers of messages.
const COUNTERS: u128 = 1 << 126;
const ADVISORY_LOCKS: u128 = 1 << 125;
const GATES: u128 = 1 << 124;
const REPLICAS: u128 = 1 << 123;
/// Each state between two commits is judged, so their order matters.
const STANDING_INVARIANTS: u128 = 1 << 122;
/// PostgreSQL's serializable level ties all transactions together.
const SERIALIZABLE: u128 = 1 << 121;
const TABLE_BITS: usize = 121;

/// With more requests to come than this, their inputs are not worked out one by one.
const REQUESTS_FORESEEN: u64 = 8;

impl Footprint {
    pub const EVERYTHING: Self = Self::writing(u128::MAX);
    /// A replica's applying a commit.
    pub const REPLICATION: Self = Self::writing(REPLICAS | STANDING_INVARIANTS);

    const fn writing(writes: u128) -> Self {
        Self { reads: 0, writes }
    }

    const fn reading(reads: u128) -> Self {
        Self { reads, writes: 0 }
    }

    pub fn touches(self) -> u128 {
        self.reads | self.writes
    }

    pub fn conflicts_with(self, other: Self) -> bool {
        (self.writes & other.touches()) | (self.reads & other.writes) != 0
    }

    fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }
}

impl BitOr for Footprint {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { reads: self.reads | other.reads, writes: self.writes | other.writes }
    }
}

fn union(footprints: impl IntoIterator<Item = Footprint>) -> Footprint {
    footprints.into_iter().fold(Footprint::default(), BitOr::bitor)
}

/// A table's share of the bits.
#[derive(Clone, Copy, Default)]
struct Territory {
    first: usize,
    count: usize,
    /// Its own bits, and those of all tables that its constraints lead to.
    with_relatives: u128,
    /// Whether a step on one of its rows leaves the others alone.
    has_separate_rows: bool,
}

impl Territory {
    fn all(self) -> u128 {
        ((1 << self.count) - 1) << self.first
    }

    fn row(self, key: &[Value]) -> u128 {
        let number = match key {
            _ if !self.has_separate_rows || self.count == 0 => return self.all(),
            [Value::Int(number)] => number.unsigned_abs().into(),
            _ => fingerprint(key),
        };
        1 << (self.first + (number % self.count as u128) as usize)
    }
}

/// What can follow one instruction within the same request.
struct Outlook {
    reachable: Vec<Address>,
    /// The variables that may get another value on the way.
    unsteady: BTreeSet<VariableId>,
}

pub struct Surveyor<'e> {
    rules: &'e Rules<'e>,
    /// By database and table.
    territories: Vec<Vec<Territory>>,
    /// By program and address.
    outlooks: Vec<Vec<Outlook>>,
    /// By program: the inputs that depend on chance or the clock, and all that a request may touch.
    chancy: Vec<BTreeSet<VariableId>>,
    whole_requests: Vec<Footprint>,
    is_serializable: bool,
    /// InnoDB's deleted entries shape its gaps, and last for as long as anyone's snapshot does.
    kept_by_snapshots: u128,
}

impl<'e> Surveyor<'e> {
    pub fn new(rules: &'e Rules<'e>) -> Self {
        let experiment = rules.experiment;
        let territories = territories(rules);
        let is_innodb = experiment.scenario.dialect == Dialect::Mysql;
        let removes_entries = |(database, plan): (usize, &Plan)| {
            let reshaped = plan
                .queries()
                .into_iter()
                .filter(|query| !matches!(query, Query::Insert(insert) if insert.only_adds()));
            let reshaped = reshaped
                .filter(|query| reshapes(query, &experiment.databases[database].0))
                .filter_map(Query::target);
            reshaped.fold(0, |bits, target| bits | territories[database][target.table].with_relatives)
        };
        let mut surveyor = Self {
            rules,
            kept_by_snapshots: experiment
                .plans()
                .filter(|_| is_innodb)
                .map(removes_entries)
                .fold(0, BitOr::bitor),
            territories,
            outlooks: experiment
                .programs
                .iter()
                .map(|program| (0..program.code.len()).map(|address| outlook(program, address)).collect())
                .collect(),
            chancy: experiment.programs.iter().map(chancy_inputs).collect(),
            whole_requests: vec![Footprint::default(); experiment.programs.len()],
            is_serializable: experiment.levels().contains(&Isolation::Serializable),
        };
        // Each round follows messages one hop further.
        for _ in &experiment.programs {
            let whole = (0..experiment.programs.len())
                .map(|kind| surveyor.onward(kind, &Worker::default(), 0, &|_| false));
            surveyor.whole_requests = whole.collect();
        }
        surveyor
    }

    /// All that an actor may touch until it is done, the messages that it sends included.
    pub fn future(&self, actor: &Actor) -> Footprint {
        let kind = actor.kind;
        let is_running = !matches!(actor.state, State::Idle | State::Resting | State::Done);
        let present = is_running.then(|| self.onward(kind, &actor.worker, actor.worker.address(), &|_| true));
        if actor.requests_left > REQUESTS_FORESEEN {
            return self.whole_requests[kind];
        }
        let mut later = actor.clone();
        let requests = (0..actor.requests_left).map(|_| {
            later.begin(self.rules, &mut Dice::new(0, 0));
            self.onward(kind, &later.worker, 0, &|variable| !self.chancy[kind].contains(&variable))
        });
        union(requests.chain(present))
    }

    fn onward(
        &self,
        kind: usize,
        worker: &Worker,
        address: Address,
        is_known: &dyn Fn(VariableId) -> bool,
    ) -> Footprint {
        let experiment = self.rules.experiment;
        let (program, request) = (&experiment.programs[kind], &experiment.scenario.requests[kind]);
        let Outlook { reachable, unsteady } = &self.outlooks[kind][address];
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
                        .map(|(database, form)| self.command(database, &form.command, worker, &is_steady)),
                ),
            }
        });
        let moves_clock = request.faults.pause > 0.0 || matches!(request.trigger, Trigger::Every(_));
        let counts = self.rules.draws_ids || (request.faults.duplicate > 0.0 && self.rules.is_numbered[kind]);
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
        if self.rules.experiment.invariants.at(When::Always).next().is_some() {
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
    pub fn statement(&self, kind: usize, worker: &Worker) -> Footprint {
        let Some((database, statement)) = worker.statement(&self.rules.experiment.programs[kind]) else {
            return Footprint::default();
        };
        union(
            statement.forms[database]
                .iter()
                .map(|form| self.command(database, &form.command, worker, &|_| true)),
        )
    }

    /// What must happen before an actor can move again, or can change how its wait ends.
    pub fn obstacle(&self, actor: &Actor) -> Footprint {
        match actor.state {
            State::Waiting => {
                Footprint::writing(self.statement(actor.kind, &actor.worker).touches() & !CLOCK)
            }
            State::Idle => Footprint::writing(self.gates(actor.kind)),
            _ => Footprint::default(),
        }
    }

    /// What a step from `before` to `after` touched, given what it reported.
    pub fn step(&self, before: &World, after: &World, report: &crate::engine::world::Report) -> Footprint {
        let moved = report.moved.iter().filter(|&&(actor, _)| actor < before.actors.len()).map(
            |&(actor, released)| {
                // A snapshot reads now what the transaction looks at later.
                let took_snapshot = !has_snapshot(before, actor) && has_snapshot(after, actor);
                let snapshot = took_snapshot.then(|| Footprint {
                    reads: self.future(&before.actors[actor]).touches(),
                    writes: self.kept_by_snapshots,
                });
                snapshot.unwrap_or_default()
                    | if released { self.held(before, actor) } else { Footprint::default() }
            },
        );
        let backlog =
            |world: &World| world.cluster.backlogs.iter().map(|(_, backlog)| backlog.len()).sum::<usize>();
        let turns_changed =
            before.actors.iter().zip(&after.actors).any(|(before, after)| before.turn != after.turn);
        union(moved)
            | union(report.statements.iter().map(|(kind, worker)| self.statement(*kind, worker)))
            | self.every_step()
            | Footprint::writing(CLOCK).when(before.clock != after.clock)
            | Footprint::writing(COUNTERS).when(before.counters() != after.counters())
            | Footprint::writing(GATES).when(turns_changed)
            | Footprint::writing(REPLICAS).when(backlog(before) != backlog(after))
            | Footprint::writing(self.judged()).when(report.was_judged)
    }

    /// What an actor's open transactions hold, and so will release.
    pub fn held(&self, world: &World, actor: usize) -> Footprint {
        let holdings = world.actors[actor].connections.iter().flat_map(|(database, session)| {
            world.cluster.databases[database].holdings(session).into_iter().map(
                move |holding| match holding {
                    Holding::Row(table, key) => {
                        self.territories[database][table].row(&key) | self.checked_with(database, table)
                    }
                    Holding::Table(table) => self.territories[database][table].with_relatives,
                    Holding::Advisory => ADVISORY_LOCKS,
                    Holding::Snapshot => self.kept_by_snapshots | self.entangled(),
                },
            )
        });
        Footprint::writing(holdings.fold(0, BitOr::bitor))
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
        let definition = &self.rules.experiment.databases[database].0.catalog.tables[table];
        let is_deferrable = definition.indexes.iter().any(|index| index.timing != Timing::NotDeferrable);
        if is_deferrable || definition.has_row_checks() {
            self.territories[database][table].with_relatives
        } else {
            0
        }
    }

    fn command(
        &self,
        database: usize,
        command: &Command,
        worker: &Worker,
        is_steady: &dyn Fn(VariableId) -> bool,
    ) -> Footprint {
        let (settings, territories) =
            (&self.rules.experiment.databases[database].0, &self.territories[database]);
        let plan = match command {
            _ if settings.is_replica => {
                return Footprint::reading(REPLICAS) | Footprint::writing(self.entangled() | ADVISORY_LOCKS);
            }
            Command::Control(_) => return Footprint::default(),
            Command::TwoPhase(..) => return Footprint::EVERYTHING,
            Command::LockTables { tables, .. } => {
                return union(tables.iter().map(|&(table, _)| Footprint::writing(territories[table].all())));
            }
            Command::Data(plan) => plan,
        };
        let rows = |scan: &Scan| {
            let territory = territories[scan.table];
            key(scan, settings, worker, is_steady).map_or(territory.all(), |key| territory.row(&key))
        };
        let scanned = plan.scans().map(rows).fold(0, BitOr::bitor);
        let only_looks = plan.never_waits && !settings.locks_tables && !self.is_serializable;
        let written = plan.queries().into_iter().filter_map(|query| {
            let table = query.target()?.table;
            Some(if reshapes(query, settings) {
                territories[table].with_relatives
            } else {
                self.checked_with(database, table)
            })
        });
        let counts = |function| matches!(function, Special::NextVal(_) | Special::SetVal(_));
        let uses_counters =
            plan.calls(counts) || plan.defaults(&settings.catalog).any(|default| default.calls(counts));
        Footprint { reads: scanned, writes: written.fold(self.entangled(), BitOr::bitor) }
            | Footprint::writing(scanned).when(!only_looks)
            | Footprint::writing(COUNTERS).when(uses_counters)
            | Footprint::writing(ADVISORY_LOCKS).when(plan.calls_unlock || plan.calls(Special::takes_lock))
            // Any bit will do for `pg_prepared_xacts`, since the steps that change it write them all.
            | Footprint::reading(SERIALIZABLE).when(!plan.externals.is_empty())
    }
}

fn has_snapshot(world: &World, actor: usize) -> bool {
    world.actors[actor]
        .connections
        .iter()
        .any(|(database, session)| world.cluster.databases[database].has_snapshot(session))
}

/// The primary key that a scan looks up, if that is certain already.
fn key(
    scan: &Scan,
    settings: &Settings,
    worker: &Worker,
    is_steady: &dyn Fn(VariableId) -> bool,
) -> Option<Vec<Value>> {
    let index = &settings.catalog.tables[scan.table].indexes[scan.access.index?];
    let value = |(values, (_, ty)): (&Vec<Expr>, &(Expr, crate::sql::Type))| {
        let mut is_certain = true;
        values[0].visit(&mut |node| match node {
            Expr::Variable(variable) => is_certain &= is_steady(*variable),
            Expr::Column(_) | Expr::Subquery(..) | Expr::Special(..) => is_certain = false,
            _ => {}
        });
        ty.search_key(
            &is_certain.then(|| worker.evaluate(&values[0], &mut Dice::new(0, 0)).ok())??,
            settings.catalog.dialect,
        )
    };
    (index.primary && scan.access.is_single_row())
        .then(|| scan.access.equal.iter().zip(&index.keys).map(value).collect())?
}

/// Whether a write does more to its table than change a row in place.
fn reshapes(query: &Query, settings: &Settings) -> bool {
    let Query::Modify(modify) = query else { return query.target().is_some() };
    let table = modify.target.table;
    let is_derived = settings.catalog.tables[table]
        .columns
        .iter()
        .any(|column| column.generated.is_some() || column.on_update.is_some());
    modify.assignments.as_ref().is_none_or(|assignments| {
        is_derived || assignments.iter().any(|set| settings.indexed_columns[table].contains(&set.column))
    })
}

fn territories(rules: &Rules) -> Vec<Vec<Territory>> {
    let experiment = rules.experiment;
    let relatives = |database: usize, table: TableId| {
        let tables = &experiment.databases[database].0.catalog.tables;
        let mut found = vec![table];
        for next in 0.. {
            let Some(table) = found.get(next).map(|&id| &tables[id]) else { break };
            let linked = table
                .foreign_keys
                .iter()
                .map(|key| key.parent)
                .chain(table.referenced_by.iter().map(|&(child, _)| child));
            found = found.into_iter().chain(linked).unique().collect();
        }
        found
    };
    let forms = experiment.programs.iter().flat_map(Program::forms);
    let used = forms.flat_map(|(database, form)| {
        let tables = match &form.command {
            Command::Data(plan) => &plan.tables[..],
            Command::LockTables { tables, .. } => tables,
            Command::Control(_) | Command::TwoPhase(..) => &[],
        };
        tables
            .iter()
            .flat_map(move |&(table, _)| relatives(database, table))
            .map(move |table| (database, table))
    });
    let used = used.unique().collect_vec();
    let mut territories = experiment
        .databases
        .iter()
        .map(|(settings, _)| vec![Territory::default(); settings.catalog.tables.len()])
        .collect_vec();
    let count = (TABLE_BITS / used.len().max(1)).max(1);
    for (place, &(database, table)) in used.iter().enumerate() {
        let settings = &experiment.databases[database].0;
        let is_reshaped = experiment
            .plans()
            .filter(|&(other, _)| other == database)
            .flat_map(|(_, plan)| plan.queries())
            .any(|query| {
                query.target().is_some_and(|target| relatives(database, target.table).contains(&table))
                    && reshapes(query, settings)
            });
        // PostgreSQL's updates reorder a table, and InnoDB's locks on absent rows depend on their neighbours.
        let is_entwined = if settings.catalog.dialect == Dialect::Mysql {
            is_reshaped
        } else {
            settings.shows_storage_order[table]
        };
        let has_separate_rows = !is_entwined && !settings.locks_tables;
        territories[database][table] =
            Territory { first: place * count % TABLE_BITS, count, with_relatives: 0, has_separate_rows };
    }
    for &(database, table) in &used {
        let bits = relatives(database, table)
            .into_iter()
            .fold(0, |bits, other| bits | territories[database][other].all());
        territories[database][table].with_relatives = bits;
    }
    territories
}

fn outlook(program: &Program, start: Address) -> Outlook {
    let mut reachable = BTreeSet::from([start]);
    let mut unsteady = BTreeSet::new();
    let mut to_visit = vec![start];
    while let Some(address) = to_visit.pop() {
        let instruction = &program.code[address];
        let restarts = program.may_restart || matches!(instruction.op, Op::Retry);
        unsteady.extend(instruction.may_set(program));
        unsteady.extend((program.kept..program.variables.len()).filter(|_| restarts));
        let next = program
            .successors(address)
            .into_iter()
            .chain(program.handlers(address))
            .chain(restarts.then_some(0));
        to_visit.extend(next.filter(|&next| reachable.insert(next)));
    }
    Outlook { reachable: reachable.into_iter().collect(), unsteady }
}

fn chancy_inputs(program: &Program) -> BTreeSet<VariableId> {
    let mut chancy = BTreeSet::new();
    for (variable, input) in &program.inputs {
        let mut depends = input.calls(|_| true);
        input.visit(&mut |node| depends |= matches!(node, Expr::Variable(other) if chancy.contains(other)));
        chancy.extend(depends.then_some(*variable));
    }
    chancy
}
