//! One scenario under one strategy, made ready to run: rewritten, set up and compiled.
//!
//! An experiment is *bound* if the model takes its whole file: every statement has a plan, all strategies can
//! be derived, and lost updates are counted. Otherwise it is *opaque*, and runs only on a server: its catalogs
//! are empty, and each statement is a [`Command::Opaque`], but for those that steer transactions.
//!
//! [`scenario_for_server`] reads a file in whichever way it can be read. [`Experiment::prepare`] and
//! [`Experiment::stepwise`] take both kinds of scenario, and [`Experiment::is_opaque`] tells them apart.

use std::cell::RefCell;
use std::time::Duration;

use itertools::Itertools;
use rayon::prelude::*;

use crate::analysis::{Finding, Invariants, LOST_UPDATE};
use crate::handler::{self, Compiled, LostUpdates, Program};
use crate::model::{Settings, Setup, Storage, lay_out_pages};
use crate::plan::{Chosen, Command, Optimizer, Plan, Variant};
use crate::refusal::refuse_omissions;
use crate::scenario::{Base, Overrides, Scenario, ScenarioFile, Strategy, Trigger};
use crate::schema::{Catalog, TableId, parse_setup};
use crate::script::{Block, Control};
use crate::source::{Diagnostic, Snippet};
use crate::sql::expr::{Expr, Special};
use crate::sql::{Condition, Dialect, Isolation, WaitPolicy};
use crate::strategy::{self, NotApplicable, Rewrite};
use crate::{limits, loading};

#[derive(Debug)]
pub struct Experiment {
    pub scenario: Scenario,
    pub strategy: Strategy,
    pub rewrite: Rewrite,
    /// Each database as the setup left it.
    pub databases: Vec<(Settings, Storage)>,
    pub programs: Vec<Program>,
    pub effects: Vec<String>,
    pub invariants: Invariants,
    /// What the reader of any verdict should know about the scripts as they were written.
    pub notes: Vec<String>,
    /// What the scenario's variant chose where a server may plan in several ways.
    pub chosen: Chosen,
}

/// Reads a file for a real server: as the model does if the model takes all of it, and else opaque.
pub fn scenario_for_server(file: &ScenarioFile, overrides: &Overrides) -> Result<Scenario, Diagnostic> {
    let bound = file.scenario(overrides).and_then(|scenario| {
        scenario
            .strategies
            .par_iter()
            .map(|strategy| Experiment::prepare(&scenario, strategy).map(drop))
            .find_first(Result::is_err)
            .unwrap_or(Ok(()))?;
        Ok(scenario)
    });
    bound.or_else(|refusal| {
        let place =
            refusal.span.map(|span| format!("{}: ", file.sources().location(span))).unwrap_or_default();
        let why = place + refusal.message.lines().next().unwrap_or_default();
        file.scenario(&Overrides { opaque_because: Some(why), ..overrides.clone() })
    })
}

/// A scenario's scripts under a strategy.
pub fn rewrite(
    scenario: &Scenario,
    strategy: &Strategy,
) -> Result<Result<Rewrite, NotApplicable>, Diagnostic> {
    Ok(Experiment::prepare(scenario, strategy)?.map(|experiment| experiment.rewrite))
}

impl Experiment {
    pub fn prepare(
        scenario: &Scenario,
        strategy: &Strategy,
    ) -> Result<Result<Self, NotApplicable>, Diagnostic> {
        Self::prepare_for(scenario, strategy, LostUpdates::Counted)
    }

    /// Prepares for `check` and `replay`, on a scenario that is at its scope.
    pub fn stepwise(
        scenario: &Scenario,
        strategy: &Strategy,
    ) -> Result<Result<Self, NotApplicable>, Diagnostic> {
        if scenario.requests.iter().map(|request| request.load.workers).sum::<usize>()
            > limits::STEPWISE_WORKERS
        {
            let error = Diagnostic::new(format!(
                "this is past the limit of {} workers taken step by step",
                limits::STEPWISE_WORKERS
            ));
            return Err(error.help("races show with two or three: set `[check] workers`, and leave out `-w`"));
        }
        // Without invariants, a lost update that is allowed still has to excuse the outcome that it causes.
        let is_allowed = strategy.allows(LOST_UPDATE) && !scenario.invariants.is_empty();
        Self::prepare_for(
            scenario,
            strategy,
            if is_allowed { LostUpdates::Ignored } else { LostUpdates::Noticed },
        )
    }

    fn prepare_for(
        scenario: &Scenario,
        strategy: &Strategy,
        lost_updates: LostUpdates,
    ) -> Result<Result<Self, NotApplicable>, Diagnostic> {
        Self::build(&scenario.under(strategy), strategy, lost_updates).map_err(|error| {
            match scenario.opaque_because {
                None => error.or_run_on(scenario.dialect),
                Some(_) => error,
            }
        })
    }

    fn build(
        scenario: &Scenario,
        strategy: &Strategy,
        lost_updates: LostUpdates,
    ) -> Result<Result<Self, NotApplicable>, Diagnostic> {
        let options = handler::Options {
            retry_on: &strategy.retry_on,
            lost_updates,
            batches: strategy.batch_size() > 1,
        };
        let setups = scenario.databases.iter().map(|database| loading::load(&database.setup, scenario));
        let mut setups: Vec<Setup> = setups.try_collect()?;
        loading::run(&mut setups[0], &strategy.setup, scenario)?;

        // The user's own scripts go first, so that an error in one points at what they wrote.
        let catalogs = shared_with_replicas(scenario, setups.iter().map(Setup::catalog));
        let scripts = scenario
            .requests
            .iter()
            .map(|request| strategy.scripts.get(&request.name).unwrap_or(&request.script));
        let scripts: Vec<Block> = scripts.cloned().collect();
        // Bound now, so that they do not see what a rewrite adds, such as a version column.
        let invariants = Invariants::bind(scenario, &catalogs);
        refuse_omissions(scenario, &scripts, &catalogs, invariants.as_ref().ok())?;
        let own = handler::compile(scenario, &scripts, &catalogs, &[], &options)?;
        let (notes, invariants) = (notes_on(&own.programs), invariants?);
        let catalogs = catalogs.into_iter().cloned().collect_vec();
        let setups = RefCell::new(setups);
        let setup_rows = |database: usize, query: &str| {
            let query = parse_setup(&Snippet::detached(query), scenario.dialect).ok()?.pop()?;
            setups.borrow_mut()[database].count(
                &query,
                &|name| scenario.constant(name),
                &mut loading::host(0),
            )
        };
        let rewrite = match strategy::rewrite(scenario, strategy, &catalogs, &setup_rows) {
            Ok(rewrite) => rewrite,
            Err(reason) => return Ok(Err(reason)),
        };

        let mut databases = Vec::new();
        for (mut setup, additions) in setups.into_inner().into_iter().zip(&rewrite.setup) {
            loading::run(&mut setup, additions, scenario)?;
            databases.push(setup.finish(&mut loading::host(0))?);
        }
        let catalogs =
            shared_with_replicas(scenario, databases.iter().map(|(settings, _)| &settings.catalog));
        let variant = Variant::new(scenario.plan_variant);
        let optimizers = optimizers(scenario, strategy, &own.programs, &databases, &variant);
        let Compiled { programs, effects } =
            match handler::compile(scenario, &rewrite.scripts, &catalogs, &optimizers, &options) {
                Ok(compiled) => compiled,
                Err(error) => {
                    return Ok(Err(NotApplicable(format!("the rewritten script would not run: {error}"))));
                }
            };
        drop(optimizers);
        let (scenario, strategy) = (scenario.clone(), strategy.clone());
        let mut experiment = Self {
            scenario,
            strategy,
            rewrite,
            databases,
            programs,
            effects,
            invariants,
            notes,
            chosen: Chosen::default(),
        };
        experiment.configure_databases();
        if experiment.uses_ssi() {
            for (id, (settings, storage)) in experiment.databases.iter_mut().enumerate() {
                lay_out_pages(settings, storage, &plans_on(&experiment.programs, id).collect_vec(), &variant);
            }
        }
        experiment.chosen = variant.chosen();
        Ok(Ok(experiment))
    }

    /// InnoDB ends a wait for a row after 50 s. Only a load has waits that long.
    pub fn default_row_lock_timeout(&self) -> Option<Duration> {
        (self.scenario.dialect == Dialect::Mysql && !self.strategy.sets_lock_timeout)
            .then_some(Duration::from_secs(50))
    }

    fn configure_databases(&mut self) {
        for (id, definition) in self.scenario.databases.iter().enumerate() {
            if let Some((primary, _)) = definition.follows {
                self.databases[id] = self.databases[primary].clone();
            }
        }
        for (id, (definition, (settings, _))) in
            self.scenario.databases.iter().zip(&mut self.databases).enumerate()
        {
            let forms = self.programs.iter().flat_map(Program::forms);
            let commands =
                forms.filter(|&(database, _)| database == id).map(|(_, form)| &form.command).collect_vec();
            let plans = || commands.iter().filter_map(|command| command.plan());
            settings.isolation = self.strategy.isolation.unwrap_or(definition.isolation);
            settings.lock_timeout = self.strategy.lock_timeout;
            settings.counts_changed_rows = definition.counts_changed_rows;
            settings.is_replica = definition.follows.is_some();
            settings.has_replicas = self
                .scenario
                .databases
                .iter()
                .any(|other| other.follows.is_some_and(|(primary, _)| primary == id));
            settings.locks_tables =
                commands.iter().any(|command| matches!(command, Command::LockTables { .. }));
            settings.recalls_ids = plans()
                .any(|plan| plan.calls(|function| matches!(function, Special::CurrVal(_) | Special::LastId)));
            settings.shows_storage_order.fill(false);
            for scan in plans().flat_map(|plan| plan.scans()) {
                settings.shows_storage_order[scan.table] |= scan.access.shows_storage_order;
            }
        }
    }

    pub fn is_opaque(&self) -> bool {
        self.scenario.opaque_because.is_some()
    }

    /// The number of requests in the load, not counting messages and background jobs.
    pub fn requests(&self) -> u64 {
        let loaded = self.scenario.requests.iter().filter(|request| request.trigger == Trigger::Load);
        loaded.map(|request| request.load.workers as u64 * request.load.repeat).sum()
    }

    /// Whether any script, invariant or default that a script may use calls such a function.
    pub fn calls(&self, is_it: impl Fn(Special) -> bool + Copy) -> bool {
        let mut found = self.invariants.all.iter().any(|invariant| invariant.plan.calls(is_it));
        for program in &self.programs {
            program
                .visit(&mut |node| found |= matches!(node, Expr::Special(function, _) if is_it(*function)));
        }
        found
            || self.plans().any(|(database, plan)| {
                plan.defaults(&self.databases[database].0.catalog).any(|value| value.calls(is_it))
            })
    }

    /// Every statement that reads or writes rows, with its database.
    pub fn plans(&self) -> impl Iterator<Item = (usize, &Plan)> {
        self.programs
            .iter()
            .flat_map(Program::forms)
            .filter_map(|(database, form)| Some((database, form.command.plan()?)))
    }

    /// Whether anyone could notice the moment between a one-row statement and its own commit.
    /// Otherwise, whoever comes then waits, and ends as if they had come after it.
    pub fn is_sensitive_to_overlap(&self) -> bool {
        let is_postgres = self.scenario.dialect == Dialect::Postgres;
        let is_telling = |level| {
            if is_postgres { level >= Isolation::RepeatableRead } else { level == Isolation::ReadUncommitted }
        };
        let is_impatient = |plan: &Plan| {
            plan.scans().any(|scan| scan.lock.is_some_and(|(_, policy)| policy != WaitPolicy::Wait))
        };
        self.strategy.lock_timeout.is_some()
            || self.levels().into_iter().any(is_telling)
            || self.commands().any(|command| match command {
                Command::Data(plan) => is_impatient(plan),
                Command::Control(control) => matches!(control, Control::SetLockTimeout { .. }),
                Command::LockTables { nowait, .. } => *nowait,
                Command::TwoPhase(..) => false,
                Command::Opaque(_) | Command::Application => true,
            })
    }

    fn commands(&self) -> impl Iterator<Item = &Command> {
        self.programs.iter().flat_map(Program::forms).map(|(_, form)| &form.command)
    }

    /// Every isolation level that a transaction may run at.
    pub fn levels(&self) -> Vec<Isolation> {
        let asked_for = levels_asked_for(&self.programs);
        self.databases.iter().map(|(settings, _)| settings.isolation).chain(asked_for).collect()
    }

    pub fn uses_ssi(&self) -> bool {
        self.scenario.dialect == Dialect::Postgres && self.levels().contains(&Isolation::Serializable)
    }

    pub fn has_dirty_reads(&self) -> bool {
        self.scenario.dialect == Dialect::Mysql && self.levels().contains(&Isolation::ReadUncommitted)
    }

    /// Whether requests of this kind go through the strategy's queues.
    pub fn queues(&self, request: usize) -> bool {
        matches!(self.strategy.base, Base::Queue { .. })
            && self.scenario.requests[request].trigger == Trigger::Load
    }

    /// Whether requests of this kind may have to wait before they run.
    #[inline]
    pub fn controls_admission(&self, request: usize) -> bool {
        (self.strategy.admit.is_some() || matches!(self.strategy.base, Base::Queue { .. }))
            && self.scenario.requests[request].trigger == Trigger::Load
    }

    /// Every table, under the name that invariants know it by, with its database.
    pub fn named_tables(&self) -> impl Iterator<Item = (String, usize, TableId)> {
        self.scenario.databases.iter().enumerate().flat_map(|(id, database)| {
            let tables = self.settings(id).catalog.tables.iter().enumerate();
            let prefix = if id == 0 { String::new() } else { format!("{}.", database.name) };
            tables.map(move |(table, layout)| (format!("{prefix}{}", layout.name), id, table))
        })
    }

    pub fn settings(&self, database: usize) -> &Settings {
        &self.databases[database].0
    }

    /// What to tell someone whose run broke like this.
    pub fn advice(&self, findings: &[Finding]) -> Vec<String> {
        let is_passing = |finding: &&Finding| {
            let passing =
                [Condition::DeadlockDetected, Condition::SerializationFailure, Condition::LockNotAvailable];
            finding.condition.is_some_and(|condition| passing.contains(&condition))
        };
        let names =
            findings.iter().filter(is_passing).map(|finding| format!("\"{}\"", finding.violation)).join(", ");
        let retry = (!names.is_empty()).then(|| {
            format!("Applications retry such errors; to do so, give the strategy `retry_on = [{names}]`.")
        });
        let departures = &self.chosen.departures;
        let plan = (!departures.is_empty()).then(|| {
            format!("This happens if the server {}, which it is free to do.", departures.join(" and "))
        });
        self.rewrite
            .caveats
            .iter()
            .cloned()
            .chain(plan)
            .filter(|_| !findings.is_empty())
            .chain(retry)
            .collect()
    }
}

fn levels_asked_for(programs: &[Program]) -> impl Iterator<Item = Isolation> {
    programs.iter().flat_map(Program::forms).filter_map(|(_, form)| match form.command {
        Command::Control(Control::Begin { isolation, .. } | Control::SetTransaction { isolation, .. }) => {
            isolation
        }
        _ => None,
    })
}

fn plans_on(programs: &[Program], database: usize) -> impl Iterator<Item = &Plan> {
    let forms = programs.iter().flat_map(Program::forms).filter(move |&(other, _)| other == database);
    forms.filter_map(|(_, form)| form.command.plan())
}

/// What each database's plans are chosen from.
fn optimizers<'a>(
    scenario: &Scenario,
    strategy: &Strategy,
    programs: &[Program],
    databases: &'a [(Settings, Storage)],
    variant: &'a Variant,
) -> Vec<Optimizer<'a>> {
    let optimizers = scenario.databases.iter().enumerate().map(|(id, database)| {
        let primary = database.follows.map_or(id, |(primary, _)| primary);
        let (settings, storage) = &databases[primary];
        let changes = plans_on(programs, primary).flat_map(|plan| plan.changes(&settings.catalog)).collect();
        let mut levels = levels_asked_for(programs).chain([strategy.isolation.unwrap_or(database.isolation)]);
        let is_serializable = levels.contains(&Isolation::Serializable);
        Optimizer {
            rows: Box::new(|table| storage.rows_of(table)),
            changes,
            small_tables: &settings.small_tables,
            variant,
            is_serializable,
        }
    });
    optimizers.collect()
}

fn notes_on(programs: &[Program]) -> Vec<String> {
    let logs = programs.iter().filter(|program| handler::ignores_its_reads(programs, program));
    let note = |Program { name, .. }: &Program| {
        format!(
            "Nothing that `{name}` reads reaches a write or a branch, so no read can be stale. If it is pasted from a log, write each value as the application computes it, such as `:quantity + 1`."
        )
    };
    logs.map(note).collect()
}

/// Each database's catalog, a replica's being its primary's.
fn shared_with_replicas<'a>(scenario: &Scenario, own: impl Iterator<Item = &'a Catalog>) -> Vec<&'a Catalog> {
    let own = own.collect_vec();
    scenario
        .databases
        .iter()
        .enumerate()
        .map(|(id, database)| own[database.follows.map_or(id, |(primary, _)| primary)])
        .collect()
}
