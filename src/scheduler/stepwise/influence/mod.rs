//! The cone of influence (Kurshan 1994; Weiser's program slicing, 1981): which reads, columns and ids can
//! change what a script does or what an invariant says. A search tells no states apart by the rest, and
//! tries no orders for its sake.
//!
//! ```text
//! SELECT name FROM customer …                     nothing uses :name: a dead read
//! INSERT INTO audit (what) VALUES ('checkout')    nothing reads audit.id: who drew which id is unseen
//! ```
//!
//! Only hashes and footprints leave these out. Each world still runs every statement and keeps every
//! value, so whichever world stands for a state is one that some run really reaches.

mod ids;
mod reads;
mod usage;

use std::sync::Arc;

use itertools::Itertools;

use crate::experiment::Experiment;
use crate::handler::program::{Address, Form, Instruction, Op};
use crate::model::Abstraction;
use crate::plan::Scan;
use crate::schema::TableId;
use crate::sql::expr::Special;
use reads::UsedOutputs;
pub use usage::{TableUse, TableWrite, row_lock};

#[derive(Debug)]
pub struct Influence {
    /// By database and table.
    tables: Vec<Vec<TableUse>>,
    /// By kind of request.
    outputs: Vec<UsedOutputs>,
    /// By database: what invariants can tell of it, and what a comparison of outcomes can.
    abstractions: Vec<[Arc<Abstraction>; 2]>,
    /// By kind and address: whether nobody sees any id that the statement there draws.
    draws_unseen: Vec<Vec<bool>>,
    pub draws_seen_uuids: bool,
}

/// One form of one statement, and where it stands.
#[derive(Clone, Copy)]
pub struct Site<'e> {
    pub kind: usize,
    pub address: Address,
    pub database: usize,
    pub form: &'e Form,
}

impl<'e> Site<'e> {
    pub fn all(experiment: &'e Experiment) -> impl Iterator<Item = Self> {
        experiment.programs.iter().enumerate().flat_map(|(kind, program)| {
            program.code.iter().enumerate().flat_map(move |(address, instruction)| {
                instruction.forms().map(move |(database, form)| Self { kind, address, database, form })
            })
        })
    }
}

impl Influence {
    pub fn of(experiment: &Experiment) -> Self {
        let outputs = experiment.programs.iter().map(|program| UsedOutputs::of(experiment, program));
        let outputs = outputs.collect_vec();
        let mut tables = usage::tables(experiment, &outputs);
        ids::mark_fresh_columns(experiment, &mut tables);

        let programs = experiment.programs.iter();
        let mut draws_unseen = programs.map(|program| vec![true; program.code.len()]).collect_vec();
        for site in Site::all(experiment) {
            draws_unseen[site.kind][site.address] &=
                ids::are_unseen(experiment, &tables[site.database], site);
        }
        let seen_draws = Site::all(experiment).filter(|site| !draws_unseen[site.kind][site.address]);
        let seen_draws = seen_draws.flat_map(|site| {
            ids::draws(experiment, site).into_iter().map(move |function| (site.database, function))
        });
        let seen_draws = seen_draws.collect_vec();
        let abstractions = tables.iter().enumerate().map(|(database, tables)| {
            let is_seen = |sequence| seen_draws.contains(&(database, Special::NextVal(sequence)));
            let sequences =
                (0..experiment.settings(database).catalog.sequences.len()).map(is_seen).collect_vec();
            [false, true].map(|compares_outcomes| {
                let storage = &experiment.databases[database].1;
                let logs = tables.iter().enumerate();
                let logs = logs.map(|(table, usage)| usage.as_log(storage, table, compares_outcomes));
                Arc::new(Abstraction { logs: logs.collect(), seen_sequences: sequences.clone() })
            })
        });
        let draws_seen_uuids = ids::scripts_draw_uuids(experiment)
            || seen_draws.iter().any(|&(_, function)| function == Special::Uuid);
        Self { abstractions: abstractions.collect(), tables, outputs, draws_unseen, draws_seen_uuids }
    }

    pub fn table(&self, database: usize, table: TableId) -> &TableUse {
        &self.tables[database][table]
    }

    pub fn abstraction(&self, database: usize, compares_outcomes: bool) -> &Arc<Abstraction> {
        &self.abstractions[database][usize::from(compares_outcomes)]
    }

    /// Whether a query gives the same to its script in whatever order the requests run.
    pub fn is_constant(&self, site: Site) -> bool {
        let Some(plan) = site.form.command.plan() else { return false };
        let outputs = &self.outputs[site.kind];
        let is_unchanged = |(slot, table): (usize, TableId)| {
            let usage = self.table(site.database, table);
            let is_unwritten = |column| !usage.updated.contains(&column);
            !(usage.gains_rows || usage.loses_keys || (usage.shows_order() && !usage.updated.is_empty()))
                && outputs.columns_read(site, plan, slot).into_iter().all(is_unwritten)
        };
        let mut scans = plan.sources().filter_map(|source| Some((source.slot, source.scan()?.table)));
        outputs.is_dead(site, plan) || (outputs.only_looks(site, plan) && scans.all(is_unchanged))
    }

    /// Whether a query and the next instruction both only read tables that nobody writes. At PostgreSQL's serializable
    /// level such a query can still fail, once its transaction is doomed, but that ends as a failure of the next would.
    pub fn is_amid_idle_reads(&self, experiment: &Experiment, site: Site) -> bool {
        let is_idle = |instruction: &Instruction| {
            let Op::Sql(statement) = &instruction.op else { return false };
            let plan = statement.forms[site.database].as_ref().and_then(|form| form.command.plan());
            let is_unwritten = |scan: &Scan| !self.table(site.database, scan.table).is_written();
            instruction.within.is_none()
                && !statement.is_loop
                && plan.is_some_and(|plan| reads::is_harmless(plan) && plan.scans().all(is_unwritten))
        };
        let pair = experiment.programs[site.kind].code.get(site.address..=site.address + 1);
        !experiment.settings(site.database).locks_tables && pair.is_some_and(|pair| pair.iter().all(is_idle))
    }

    pub fn draws_unseen(&self, kind: usize, address: Address) -> bool {
        self.draws_unseen[kind][address]
    }

    /// The sequences and UUIDs that a statement draws from, if it matters who gets which.
    pub fn seen_draws(&self, experiment: &Experiment, site: Site) -> Vec<Special> {
        let is_seen = |function: &Special| match *function {
            Special::NextVal(sequence) => self.abstraction(site.database, false).seen_sequences[sequence],
            _ => !self.draws_unseen(site.kind, site.address),
        };
        ids::draws(experiment, site).into_iter().filter(is_seen).collect()
    }
}
