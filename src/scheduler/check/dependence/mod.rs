//! Dependence analysis: works out the footprint of a step from its events, and that of a worker's
//! future from its script.

mod locks;
mod step;

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::accesses::{Accesses, RowAccess};
use super::footprint::{
    CLOCK, COUNTERS, Footprint, GATES, REPLICAS, SERIALIZABLE, STANDING_INVARIANTS, union,
};
use super::reachability::{Reachability, chancy_inputs, reachability};
use super::rivals::Rivals;
use super::table_bits::{TableBits, table_bits};
use crate::handler::program::{Address, Op};
use crate::handler::{Interpreter, Program, RandomSource};
use crate::plan::Command;
use crate::runtime::{State, Worker, WorkerId};
use crate::scenario::{Trigger, When};
use crate::scheduler::stepwise::{Rules, Site, World};
use crate::script::Control;
use crate::sql::expr::VariableId;
use crate::sql::{Dialect, Value};
pub use locks::HeldUp;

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
}
