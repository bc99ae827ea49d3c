//! Finds the access paths to one table, and the best of them by rule: the one for a large table and rare values.

use std::cmp::Reverse;

use itertools::Itertools;

use super::bounds::{Bound, BoundsReader};
use super::{Access, Direction, IndexRange, Probe, Scan, Slot, SortKey};
use crate::schema::{ColumnId, IndexId, Table, TableId};
use crate::sql::expr::{ColumnRef, Expr};
use crate::sql::{Dialect, LockStrength, Value, WaitPolicy};

pub struct Planner<'a, 'b> {
    pub dialect: Dialect,
    pub id: TableId,
    pub table: &'a Table,
    pub slot: Slot,
    pub lock: Option<(LockStrength, WaitPolicy)>,
    /// The indexes that no hint rules out.
    pub indexes: Vec<IndexId>,
    /// Whether a hint asks for an index at any cost.
    pub is_forced: bool,
    /// Whether the statement updates the table or deletes from it.
    pub is_target: bool,
    /// Whether other sessions could tell one access path from another.
    pub plan_shows: bool,
    pub reader: BoundsReader<'a, 'b>,
    pub conditions: &'a [Expr],
    /// The conditions, and what they imply in a form that an index can answer.
    pub searchable: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub limit: Option<f64>,
}

/// How narrow an index range is: how many keys equal a value, how many equal a value or NULL, and
/// whether the next key has a bound.
type Narrowness = (usize, usize, bool);

impl IndexRange {
    pub(super) fn has_bounds(&self) -> bool {
        self.lower.is_some() || self.upper.is_some() || self.pattern.is_some() || self.skips_nulls
    }

    fn narrowness(&self) -> Narrowness {
        let has_values = |probes: &&Vec<Probe>| !probes.iter().any(|probe| matches!(probe, Probe::Null));
        (self.equal.iter().filter(has_values).count(), self.equal.len(), self.has_bounds())
    }

    /// The leading keys that have one value each.
    pub(super) fn fixed(&self) -> impl Iterator<Item = &Probe> {
        self.equal.iter().map_while(|probes| match &probes[..] {
            [only @ (Probe::Value(_) | Probe::Null)] => Some(only),
            _ => None,
        })
    }
}

fn widest(ranges: &[IndexRange]) -> Narrowness {
    ranges.iter().map(IndexRange::narrowness).min().unwrap_or_default()
}

impl Access {
    pub(super) fn is_bounded(&self) -> bool {
        self.narrowness() != Narrowness::default()
    }

    fn narrowness(&self) -> Narrowness {
        // An index merge ranks with a range.
        if self.merged.is_empty() { widest(&self.ranges) } else { (0, 0, true) }
    }

    /// A unique look-up is best, then the longest run of equal keys, a range, and a free sort.
    pub(super) fn merit(&self) -> impl Ord + use<> {
        let narrowness = if self.unique { Narrowness::default() } else { self.narrowness() };
        (self.is_single_row(), self.unique, narrowness, self.direction.is_some())
    }
}

impl Planner<'_, '_> {
    pub fn best(&self) -> Access {
        self.paths()
            .into_iter()
            .min_by_key(|access| Reverse(access.merit()))
            .unwrap_or_else(|| self.whole_table())
    }

    /// Each access path that narrows the search or gives the order.
    pub fn paths(&self) -> Vec<Access> {
        let single = self.indexes.iter().filter_map(|&index| self.through(index, &self.searchable));
        single.chain(self.searchable.iter().filter_map(|condition| self.index_merge(condition))).collect()
    }

    /// The paths that MySQL is left with when an optional filter, such as `:id IS NULL OR id = :id`, is off.
    pub fn paths_past_waivers(&self) -> Vec<Access> {
        let is_optional = |condition: &&Expr| match condition {
            Expr::Or(options) => options.iter().any(|option| self.reader.is_known(option)),
            _ => false,
        };
        let firm = self.searchable.iter().filter(|condition| !is_optional(condition)).cloned().collect_vec();
        let firm = self.indexes.iter().filter_map(|&index| self.through(index, &firm));
        firm.chain(self.paths()).filter(Access::is_bounded).collect()
    }

    /// InnoDB reads a whole table from its smallest index that holds all that a query needs.
    pub fn whole_table(&self) -> Access {
        let width = |index: IndexId| self.sorted_by(index).iter().unique_by(|(column, _)| *column).count();
        let is_smaller = |&index: &IndexId| {
            !self.table.indexes[index].primary
                && self.covers(index)
                && width(index) < self.table.columns.len()
        };
        let indexes =
            self.indexes.iter().copied().filter(|_| self.dialect == Dialect::Mysql && self.plan_shows);
        match indexes.filter(is_smaller).min_by_key(|&index| width(index)) {
            None => Access::default(),
            index => Access { index, ranges: vec![IndexRange::default()], ..Access::default() },
        }
    }

    /// Whether an index's entries hold these columns, as far as they are this table's.
    pub fn holds(&self, index: IndexId, columns: &[ColumnRef]) -> bool {
        let held = self.sorted_by(index);
        columns
            .iter()
            .all(|column| column.slot != self.slot || held.iter().any(|&(own, _)| own == column.column))
    }

    /// Whether the statement needs nothing of a row but its entry in an index.
    pub fn covers(&self, index: IndexId) -> bool {
        !self.is_target && self.holds(index, &self.reader.binder.referenced)
    }

    /// What a server does that takes this path.
    pub fn describe(&self, path: &Access) -> String {
        let table = &self.table.name;
        let parts = path.merged.iter().map(|scan| &scan.access).chain([path]);
        let indexes = parts.filter_map(|part| part.index).map(|index| &self.table.indexes[index].name);
        let indexes =
            indexes.chain(path.gist.iter().map(|search| &self.table.other_indexes[search.index].name));
        let indexes = indexes.unique().map(|name| format!("`{name}`")).join(" and ");
        let purpose = if path.waivers.is_empty() { "" } else { " for an optional filter" };
        match path.direction {
            _ if indexes.is_empty() => format!("scans all of `{table}`"),
            Some(_) => format!("reads `{table}` in the order of the index {indexes}{purpose}"),
            None => format!("reads `{table}` through the index {indexes}{purpose}"),
        }
    }

    /// An index for each side of an `OR`, if there is one for each and they are not all the same.
    fn index_merge(&self, condition: &Expr) -> Option<Access> {
        let (Expr::Or(options), Dialect::Mysql, true) = (condition, self.dialect, self.plan_shows) else {
            return None;
        };
        let scan = |option: &Expr| {
            let paths =
                self.indexes.iter().filter_map(|&index| self.through(index, std::slice::from_ref(option)));
            let access = paths.filter(Access::is_bounded).min_by_key(|access| Reverse(access.merit()))?;
            Some(self.part_of_merge(access))
        };
        let merged: Vec<Scan> = options.iter().map(scan).collect::<Option<_>>()?;
        let is_one_index = merged.iter().map(|scan| scan.access.index).all_equal();
        (!is_one_index).then(|| Access { merged, ..Access::default() })
    }

    pub fn part_of_merge(&self, path: Access) -> Scan {
        Scan { table: self.id, access: Access { direction: None, ..path }, lock: self.lock }
    }

    fn through(&self, id: IndexId, conditions: &[Expr]) -> Option<Access> {
        let index = &self.table.indexes[id];
        let bounds = self.reader.bounds(conditions);
        let mut columns = index
            .columns()
            .filter(|_| index.predicate.iter().all(|predicate| self.implies(&bounds, predicate)))?;
        if !index.unique {
            let suffix = self.sorted_by(id).into_iter().map(|(column, _)| column).skip(columns.len());
            columns.extend(suffix.take_while(|column| !columns.contains(column)).collect_vec());
        }
        let common = index_range(&columns, &bounds);
        let split = conditions.iter().filter_map(|condition| {
            let Expr::Or(options) = condition else { return None };
            let (waivers, options): (Vec<_>, Vec<_>) =
                options.iter().partition(|option| self.reader.is_known(option));
            let of_option = |option| {
                index_range(
                    &columns,
                    &[self.reader.bounds(std::slice::from_ref(option)), bounds.clone()].concat(),
                )
            };
            let is_waived = waivers.contains(&&Expr::Const(Value::Bool(true)));
            (!is_waived).then(|| {
                (options.into_iter().map(of_option).collect_vec(), waivers.into_iter().cloned().collect_vec())
            })
        });
        let (fixed, within) = (common.fixed().count(), narrowings(&common, &columns, &bounds));
        let ways = std::iter::once((vec![common], Vec::new())).chain(split);
        let (ranges, waivers) = ways.min_by_key(|(ranges, _)| Reverse(widest(ranges)))?;

        let unique = index.unique && widest(&ranges).0 == columns.len();
        let point = match &ranges[..] {
            [only] if unique && waivers.is_empty() && only.fixed().count() == columns.len() => only
                .fixed()
                .map(|probe| if let Probe::Value(value) = probe { Some(value.clone()) } else { None })
                .collect(),
            _ => None,
        };
        let access = Access { index: Some(id), ranges, waivers, within, unique, point, ..Access::default() };
        let is_bounded = access.is_bounded();
        // Sorting is cheaper than following an index, unless a limit cuts the walk short or
        // InnoDB would walk that index anyway.
        let walks_it_anyway = is_bounded || index.primary || self.is_forced || self.covers(id);
        let may_sort = self.limit.is_some() || (self.dialect == Dialect::Mysql && walks_it_anyway);
        let direction = self.direction(id, fixed).filter(|_| may_sort);
        (is_bounded || direction.is_some()).then_some(Access { direction, ..access })
    }

    /// Whether constants fix all that a partial index's predicate reads, and make it true.
    pub fn implies(&self, bounds: &[(ColumnId, Bound)], predicate: &Expr) -> bool {
        let constant = |(_, bound): &(ColumnId, Bound)| match bound {
            Bound::OneOf(probes) => match &probes[..] {
                [Probe::Value(Expr::Const(value))] => Some(value.clone()),
                [Probe::Null] => Some(Value::Null),
                _ => None,
            },
            _ => None,
        };
        let mut row = vec![Value::Null; self.table.columns.len()];
        let is_fixed = predicate.columns().into_iter().all(|ColumnRef { column, .. }| {
            let value = bounds.iter().filter(|(other, _)| *other == column).find_map(constant);
            value.map(|value| row[column] = value).is_some()
        });
        is_fixed && predicate.eval_on(&[&row]) == Ok(Value::Bool(true))
    }

    /// The direction in which the index gives the order that the query asks for, where its first keys are `fixed`.
    fn direction(&self, index: IndexId, fixed: usize) -> Option<Direction> {
        self.order.first()?;
        let columns = self.sorted_by(index);
        let (fixed, columns) = columns.split_at(fixed);
        let varies = |key: &&SortKey| !fixed.iter().any(|&(column, _)| self.sorts_by(key, column));
        let order = self.order.iter().filter(varies).collect_vec();
        let is_backward =
            order.first().zip(columns.first()).is_some_and(|(key, column)| key.descending != column.1);
        let follows = |(key, &(column, descending)): (&&SortKey, &(ColumnId, bool))| {
            let nulls_first = key.descending != (self.dialect == Dialect::Mysql);
            self.sorts_by(key, column)
                && key.descending == (descending != is_backward)
                && (key.nulls_first == nulls_first || self.table.columns[column].not_null)
        };
        let gives_order = order.len() <= columns.len() && order.iter().zip(columns).all(follows);
        gives_order.then_some(if is_backward { Direction::Backward } else { Direction::Forward })
    }

    /// The columns in an index's entries, and whether each is stored descending.
    pub fn sorted_by(&self, index: IndexId) -> Vec<(ColumnId, bool)> {
        let is_innodb = self.dialect == Dialect::Mysql;
        let keys = self
            .table
            .entry_of(index, self.dialect)
            .map_while(|index| Some(index.columns()?.into_iter().zip(&index.descending)));
        keys.flatten().map(|(column, &descending)| (column, descending && is_innodb)).collect()
    }

    /// Whether the order leaves no ties for storage order to break.
    pub fn order_is_total(&self) -> bool {
        self.table.primary_columns().is_some_and(|columns| {
            columns.iter().all(|&column| self.order.iter().any(|key| self.sorts_by(key, column)))
        })
    }

    pub fn sorts_by(&self, key: &SortKey, column: ColumnId) -> bool {
        key.value == Expr::Column(ColumnRef { slot: self.slot, column })
            && key.ty == self.table.columns[column].ty
    }
}

/// The part of an index on these columns that lies within the bounds.
fn index_range(columns: &[ColumnId], bounds: &[(ColumnId, Bound)]) -> IndexRange {
    let mut equal = Vec::new();
    for &column in columns {
        let (mut range, mut lists) = (IndexRange::default(), Vec::new());
        for (_, bound) in bounds.iter().filter(|(other, _)| *other == column) {
            match *bound {
                Bound::OneOf(ref probes) => lists.push(probes),
                Bound::Above(value, inclusive) => range.lower = Some((value.clone(), inclusive)),
                Bound::Below(value, inclusive) => range.upper = Some((value.clone(), inclusive)),
                Bound::NotNull => range.skips_nulls = true,
                Bound::Like(pattern) => range.pattern = Some(pattern.clone()),
            }
        }
        let length = |probes: &&Vec<Probe>| {
            (matches!(probes[..], [Probe::Elements(_) | Probe::Rows(..)]), probes.len())
        };
        let Some(shortest) = lists.into_iter().min_by_key(length) else {
            return IndexRange { equal, ..range };
        };
        equal.push(shortest.clone());
    }
    IndexRange { equal, ..IndexRange::default() }
}

/// A range for each bound on a key that has more of them than `chosen` could take in.
fn narrowings(chosen: &IndexRange, columns: &[ColumnId], bounds: &[(ColumnId, Bound)]) -> Vec<IndexRange> {
    let runs_a_query =
        |bound: &Bound| matches!(bound, Bound::OneOf(probes) if matches!(probes[..], [Probe::Rows(..)]));
    let mut narrowings = Vec::new();
    for (place, &column) in columns.iter().enumerate().take(chosen.equal.len() + 1) {
        let own = || bounds.iter().filter(|(other, _)| *other == column);
        let taken = if place < chosen.equal.len() {
            1
        } else {
            chosen.lower.iter().chain(&chosen.upper).count().max(1)
        };
        if own().count() > taken {
            narrowings.extend(own().filter(|(_, bound)| !runs_a_query(bound)).map(|bound| {
                let last = index_range(&[column], std::slice::from_ref(bound));
                IndexRange { equal: [&chosen.equal[..place], &last.equal].concat(), ..last }
            }));
        }
    }
    narrowings
}
