//! Answers an equality from a hash table where no index does, so that an invariant which joins two
//! large tables does not take quadratic time. A table is built only once a statement has proved large.

use std::mem::{Discriminant, discriminant};

use rustc_hash::FxHashMap;
use triomphe::Arc;

use super::query::Visitor;
use super::scan::Filter;
use super::{Current, Executor, Step};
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
    sources: FxHashMap<Slot, Option<HashTable<Partner>>>,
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
    /// A statement that may stop must go the same way again, and a timeline must show only the rows that matched.
    #[inline]
    fn may_hash(&self) -> bool {
        self.rows_examined > FEW_ROWS && self.plan.never_waits && !self.is_stepwise
    }

    /// The only rows of a source that can pass its conditions, if a hash table tells.
    #[inline]
    pub fn partners(&mut self, source: &Source) -> Step<Option<Arc<Vec<Partner>>>> {
        match &source.hash_join {
            Some(pairing) if self.may_hash() && !self.reads_lock() => self.paired_by(pairing, source),
            _ => Ok(None),
        }
    }

    fn paired_by(
        &mut self,
        HashJoin { own, other, rules, filter }: &HashJoin,
        source: &Source,
    ) -> Step<Option<Arc<Vec<Partner>>>> {
        // An error is left to the scan, whose other conditions may keep it from arising.
        let Ok(value) = other.eval(self) else { return Ok(None) };
        if !self.hash_tables.get_or_insert_default().sources.contains_key(&source.slot) {
            let table =
                self.keyed_rows(source, filter, own).ok().and_then(|rows| HashTable::new(rows, *rules));
            self.hash_tables.get_or_insert_default().sources.insert(source.slot, table);
        }
        let table = self.hash_tables.get_or_insert_default().sources[&source.slot].as_ref();
        Ok(if value.is_null() {
            Some(Arc::default())
        } else {
            table.and_then(|table| table.get(&value, *rules))
        })
    }

    /// The rows that pass the conditions on them alone, each with its key.
    fn keyed_rows(&mut self, source: &Source, filter: &[Expr], key: &Expr) -> Step<Vec<(Value, Partner)>> {
        let behind = self.plan.relays.iter().filter(|relay| relay.via == source.slot).map(|relay| relay.to);
        let (slots, mut rows): (Vec<Slot>, _) = (behind.chain([source.slot]).collect(), Vec::new());
        self.read_all(source, filter, &mut |this| {
            let value = key.eval(this)?;
            rows.push((value, slots.iter().map(|&slot| (slot, this.frame[slot].clone())).collect()));
            Ok(true)
        })?;
        Ok(rows)
    }

    pub fn read_partners(
        &mut self,
        partners: &[Partner],
        filter: Filter,
        visit: Visitor<Self>,
    ) -> Step<bool> {
        for partner in partners {
            partner.iter().for_each(|(slot, current)| self.frame[*slot] = current.clone());
            if self.matches(filter)? && !visit(self)? {
                return Ok(false);
            }
        }
        Ok(true)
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
