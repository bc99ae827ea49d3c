//! Answers an equality from a hash table where no index does, so that a join of two large tables does not
//! take quadratic time. The rows come in the order of a scan, so nobody can tell the difference.

use std::mem::{Discriminant, discriminant};

use rustc_hash::FxHashMap;
use triomphe::Arc;

use super::query::Visitor;
use super::scan::Filter;
use super::{Current, Executor, Step, Stop};
use crate::plan::{HashJoin, Slot, Source};
use crate::sql::Value;
use crate::sql::expr::{CompareRules, Expr, QueryId};

/// The rows that a statement looks at before a hash table is worth its making.
const FEW_ROWS: u32 = 500;

/// A row, with those behind it, each in its slot.
type Partner = Vec<(Slot, Current)>;

/// `None` stands for a table that could not be built.
#[derive(Default)]
pub struct HashTables {
    sources: FxHashMap<Slot, Option<Arc<HashTable<Partner>>>>,
    subqueries: FxHashMap<QueryId, Option<HashTable<()>>>,
}

struct HashTable<T> {
    /// Values of different kinds may be equal after a conversion, so a table holds one kind.
    kind: Option<Discriminant<Value>>,
    items: FxHashMap<Value, Arc<Vec<T>>>,
    has_null: bool,
}

impl<T: Clone> HashTable<T> {
    fn new(items: impl IntoIterator<Item = (Value, T)>, rules: CompareRules) -> Option<Self> {
        let mut table = Self { kind: None, items: FxHashMap::default(), has_null: false };
        for (value, item) in items {
            if value.is_null() {
                table.has_null = true;
            } else if *table.kind.get_or_insert(discriminant(&value)) == discriminant(&value) {
                Arc::make_mut(table.items.entry(rules.hash_key(&value)?).or_default()).push(item);
            } else {
                return None;
            }
        }
        Some(table)
    }

    /// The items under a value, unless it is of another kind.
    fn get(&self, value: &Value, rules: CompareRules) -> Option<Arc<Vec<T>>> {
        let key =
            rules.hash_key(value).filter(|_| self.kind.is_none_or(|kind| kind == discriminant(value)))?;
        Some(self.items.get(&key).cloned().unwrap_or_default())
    }
}

impl Executor<'_, '_> {
    /// Visits the rows of a source that pass the conditions, among which is the equality of `pairing`.
    #[inline(never)]
    pub fn read_paired(
        &mut self,
        source: &Source,
        pairing: &HashJoin,
        conditions: &[Expr],
        visit: Visitor<Self>,
    ) -> Step<bool> {
        let is_built =
            self.hash_tables.as_ref().is_some_and(|tables| tables.sources.contains_key(&source.slot));
        if !is_built && self.may_hash(source, pairing) {
            let locks = |scan| self.rules().locks_entries() && self.innodb_read_lock(scan).is_some();
            if !source.scan().is_some_and(locks) {
                if self.rows_examined > FEW_ROWS {
                    self.hash(source, pairing)?;
                }
            } else if self.locks_gaps() && (!self.plan.writes || self.plan.subqueries.is_empty()) {
                return self.lock_and_hash(source, pairing, conditions, visit);
            }
        }
        let Some(partners) = self.partners(source.slot, pairing) else {
            return self.read_all(source, conditions, visit);
        };
        for partner in partners.iter() {
            partner.iter().for_each(|(slot, current)| self.frame[*slot] = current.clone());
            if self.matches(Filter { slot: source.slot, conditions })? && !visit(self)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A statement that may stop must go the same way again, and a timeline must show only the rows that matched.
    fn may_hash(&self, source: &Source, pairing: &HashJoin) -> bool {
        let never_waits = self.plan.never_waits && !self.reads_lock();
        let is_lazy = source.subquery().is_some_and(|query| self.plan.lazy.contains(&query));
        (never_waits || pairing.is_pure) && !is_lazy && !self.is_stepwise
    }

    /// The only rows of a source that can pass its conditions, if a hash table tells. An error is left
    /// to the scan, whose other conditions may keep it from arising.
    fn partners(&mut self, slot: Slot, pairing: &HashJoin) -> Option<Arc<Vec<Partner>>> {
        let table = self.hash_tables.as_ref()?.sources.get(&slot)?.clone()?;
        match pairing.other.eval(self).ok()? {
            Value::Null => Some(Arc::default()),
            value => table.get(&value, pairing.rules),
        }
    }

    /// `None` stands for rows whose keys could not all be computed.
    fn keep_hashed(&mut self, slot: Slot, pairing: &HashJoin, rows: Option<Vec<(Value, Partner)>>) {
        let table = rows.and_then(|rows| HashTable::new(rows, pairing.rules));
        self.hash_tables.get_or_insert_default().sources.insert(slot, table.map(Arc::new));
    }

    /// Hashes the rows that pass the conditions on them alone.
    fn hash(&mut self, source: &Source, pairing: &HashJoin) -> Step<()> {
        let mut rows = Vec::new();
        let read = self.read_all(source, &pairing.filter, &mut |this| {
            rows.push((pairing.own.eval(this)?, this.partner_in(source.slot)));
            Ok(true)
        });
        let rows = match read {
            Ok(_) => Some(rows),
            Err(Stop::Failed(_)) if self.plan.never_waits || source.scan().is_some() => None,
            Err(stop) => return Err(stop),
        };
        self.keep_hashed(source.slot, pairing, rows);
        Ok(())
    }

    /// InnoDB's first scan of a table leaves every row and gap locked, so later ones would find the same.
    /// That holds unless the statement writes in between, as one may that runs a subquery for each row.
    fn lock_and_hash(
        &mut self,
        source: &Source,
        pairing: &HashJoin,
        conditions: &[Expr],
        visit: Visitor<Self>,
    ) -> Step<bool> {
        let mut rows = Vec::new();
        let is_whole = self.read_all(source, &[], &mut |this| {
            rows.push(pairing.own.eval(this).ok().map(|key| (key, this.partner_in(source.slot))));
            Ok(!this.passes(conditions)? || visit(this)?)
        })?;
        if is_whole {
            self.keep_hashed(source.slot, pairing, rows.into_iter().collect());
        }
        Ok(is_whole)
    }

    fn partner_in(&self, slot: Slot) -> Partner {
        let behind = self.plan.relays.iter().filter(|relay| relay.via == slot).map(|relay| relay.to);
        behind.chain([slot]).map(|slot| (slot, self.frame[slot].clone())).collect()
    }

    /// The value of `value IN (query)`, for a subquery that has run already and runs only once.
    pub fn is_among(&mut self, query: QueryId, value: &Value, rules: CompareRules) -> Option<Value> {
        let rows =
            &self.progress.results.get(query)?.as_ref().filter(|_| self.rows_examined > FEW_ROWS)?.rows;
        let tables = &mut self.hash_tables.get_or_insert_default().subqueries;
        let build = || HashTable::new(rows.iter().map(|row| (row[0].clone(), ())), rules);
        let table = tables.entry(query).or_insert_with(build).as_ref()?;
        let is_found = !table.get(value, rules)?.is_empty();
        Some(if is_found || !table.has_null { is_found.into() } else { Value::Null })
    }
}
