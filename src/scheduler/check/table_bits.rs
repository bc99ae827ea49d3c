//! Which bits of a footprint stand for which table and row.

use itertools::Itertools;

use super::footprint::TABLE_BITS;
use crate::fingerprint::fingerprint;
use crate::handler::Program;
use crate::model::Settings;
use crate::plan::{Command, Query};
use crate::scheduler::stepwise::Rules;
use crate::schema::TableId;
use crate::sql::{Dialect, Value};

/// A table's share of the bits.
#[derive(Clone, Copy, Default)]
pub struct TableBits {
    pub first: usize,
    pub count: usize,
    /// Its own bits, and those of all tables that its constraints lead to.
    pub with_relatives: u128,
    /// Whether a step on one of its rows leaves the others alone.
    pub has_separate_rows: bool,
    /// Whether any row comes, goes or gets another key.
    pub is_reshaped: bool,
}

impl TableBits {
    pub fn all(self) -> u128 {
        ((1 << self.count) - 1) << self.first
    }

    pub fn row(self, key: &[Value]) -> u128 {
        let number = match key {
            _ if !self.has_separate_rows || self.count == 0 => return self.all(),
            [Value::Int(number)] => number.unsigned_abs().into(),
            _ => fingerprint(key),
        };
        1 << (self.first + (number % self.count as u128) as usize)
    }
}

/// Whether a write does more to its table than change a row in place.
pub fn reshapes(query: &Query, settings: &Settings) -> bool {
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

pub fn table_bits(rules: &Rules) -> Vec<Vec<TableBits>> {
    let experiment = rules.experiment;
    let relatives = |database: usize, table: TableId| {
        let tables = &experiment.settings(database).catalog.tables;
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
            Command::Control(_) | Command::TwoPhase(..) | Command::Opaque(_) | Command::Application => &[],
        };
        tables
            .iter()
            .flat_map(move |&(table, _)| relatives(database, table))
            .map(move |table| (database, table))
    });
    let used = used.unique().collect_vec();
    let mut table_bits = experiment
        .databases
        .iter()
        .map(|(settings, _)| vec![TableBits::default(); settings.catalog.tables.len()])
        .collect_vec();
    let count = (TABLE_BITS / used.len().max(1)).max(1);
    for (place, &(database, table)) in used.iter().enumerate() {
        let settings = experiment.settings(database);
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
        table_bits[database][table] = TableBits {
            first: place * count % TABLE_BITS,
            count,
            with_relatives: 0,
            has_separate_rows,
            is_reshaped,
        };
    }
    for &(database, table) in &used {
        let bits = relatives(database, table)
            .into_iter()
            .fold(0, |bits, other| bits | table_bits[database][other].all());
        table_bits[database][table].with_relatives = bits;
    }
    table_bits
}
