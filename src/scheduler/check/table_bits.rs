//! Which bits of a footprint stand for which table and row.

use itertools::Itertools;

use super::footprint::TABLE_BITS;
use crate::fingerprint::fingerprint;
use crate::scheduler::stepwise::Rules;
use crate::schema::TableId;
use crate::sql::{Dialect, LockStrength, Value};

/// The order in which a table's rows are stored has a bit as if it were a row, whose key is empty.
pub const STORAGE_ORDER: Vec<Value> = Vec::new();

/// A table's share of the bits. It has none if no two steps can meet in it.
#[derive(Clone, Default)]
pub struct TableBits {
    first: usize,
    count: usize,
    /// The keys that the scripts spell out. Each has one of the first bits to itself.
    named: Vec<Vec<Value>>,
    /// Whether a step on one of its rows leaves the others alone.
    pub has_separate_rows: bool,
}

impl TableBits {
    pub fn all(&self) -> u128 {
        ((1 << self.count) - 1) << self.first
    }

    pub fn row(&self, key: &[Value]) -> u128 {
        if !self.has_separate_rows || self.count == 0 {
            return self.all();
        }
        let among_the_rest = || {
            let number =
                if let [Value::Int(number)] = key { number.unsigned_abs().into() } else { fingerprint(key) };
            self.named.len() + (number % (self.count - self.named.len()) as u128) as usize
        };
        1 << (self.first + self.named.iter().position(|named| named == key).unwrap_or_else(among_the_rest))
    }

    /// Gives a row a bit of its own, as long as that leaves half of them to the rest.
    pub fn name(&mut self, key: Vec<Value>) {
        if self.named.len() < self.count / 2 && !self.named.contains(&key) {
            self.named.push(key);
        }
    }
}

/// By database and table.
pub fn table_bits(rules: &Rules) -> Vec<Vec<TableBits>> {
    let experiment = rules.experiment;
    let is_contended = |&(database, table): &(usize, TableId)| {
        let usage = rules.influence.table(database, table);
        let is_changed = usage.is_changed() && (usage.is_read || !usage.is_log);
        is_changed
            || usage.strongest_lock > Some(LockStrength::Share)
            || experiment.settings(database).locks_tables
    };
    let tables = experiment.named_tables().map(|(_, database, table)| (database, table));
    let contended = tables.filter(is_contended).collect_vec();
    let databases = experiment.databases.iter();
    let mut table_bits = databases
        .map(|(settings, _)| vec![TableBits::default(); settings.catalog.tables.len()])
        .collect_vec();
    let count = (TABLE_BITS / contended.len().max(1)).max(1);
    for (place, &(database, table)) in contended.iter().enumerate() {
        let (settings, usage) = (experiment.settings(database), rules.influence.table(database, table));
        // InnoDB's locks on absent rows depend on their neighbours.
        let is_entwined =
            settings.catalog.dialect == Dialect::Mysql && (usage.gains_rows || usage.loses_keys);
        let has_separate_rows = !is_entwined && !settings.locks_tables;
        let bits = &mut table_bits[database][table];
        *bits = TableBits { first: place * count % TABLE_BITS, count, named: Vec::new(), has_separate_rows };
        if usage.shows_order() {
            bits.name(STORAGE_ORDER);
        }
    }
    table_bits
}
