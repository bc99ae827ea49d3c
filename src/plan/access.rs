//! Chooses how each table is read. The choice is more than speed: InnoDB locks the index entries that a
//! scan passes, and PostgreSQL's serializable level remembers them.

use itertools::Itertools;

use super::bounds::{Bound, BoundsReader};
use super::from::is_volatile;
use super::planner::Planner;
use super::{
    Access, Binder, Demand, Direction, Grouping, HashJoin, Probe, Relation, Scan, Selection, Slot, SortKey,
    Source,
};
use crate::schema::{ColumnId, IndexId};
use crate::sql::expr::{Aggregate, Comparison, Expr};
use crate::sql::{Dialect, WaitPolicy};

impl<'b> Binder<'b> {
    /// `picks_rows` tells that only the first rows are kept, and that a script can tell which they were.
    pub(super) fn choose_access(
        &self,
        selection: &mut Selection,
        mut grouping: Option<&mut Grouping>,
        picks_rows: bool,
    ) {
        let slots: Vec<Slot> = selection.sources.iter().map(|source| source.slot).collect();
        let order_is_lost = grouping.as_ref().is_some_and(|grouping| {
            grouping.keys.is_empty() && !grouping.aggregates.iter().any(Aggregate::depends_on_order)
        });
        // Nested loops keep the order of the first source that can have several rows.
        let (mut lead, mut is_sorted) = (0, false);
        let is_sorted_later = !selection.order.is_empty();
        for (place, source) in selection.sources.iter_mut().enumerate() {
            let conditions = source.outer_on.as_ref().unwrap_or(&source.filter);
            if let Relation::Table(scan) = &mut source.relation {
                let mut planner = self.planner(scan, source.slot, conditions, &slots[place..]);
                if place == lead && grouping.is_none() {
                    let varying =
                        selection.order.iter().filter(|key| !self.is_known(&key.value, &slots[place..]));
                    (planner.order, planner.limit) =
                        (varying.cloned().collect(), selection.limit.as_ref().map(likely_limit));
                    is_sorted |= planner.order.is_empty();
                }
                let order_shows = (self.order_shows || picks_rows || scan.lock.is_some())
                    && grouping.is_none()
                    && !is_sorted_later;
                let mut access = self.choose_path(&mut planner, order_shows);
                is_sorted |= access.direction.is_some() && !planner.order.is_empty();
                let is_fixed = place == lead && access.is_single_row();
                lead += usize::from(is_fixed);
                let mut read = access.point.iter().flatten().flat_map(|value| self.slots_read_by(value));
                access.is_constant = is_fixed && read.all(|slot| slots.contains(&slot));
                access.shows_storage_order =
                    !access.is_single_row() && !order_is_lost && !planner.order_is_total();
                if let Some(grouping) = grouping.as_deref_mut().filter(|_| slots.len() == 1) {
                    access =
                        self.access_to_extreme(&mut planner, grouping, conditions.len()).unwrap_or(access);
                }
                if let Some(index) = access.index {
                    (access.covering, access.pushed_down) =
                        (planner.covers(index), pushed_down(&planner, index));
                }
                if self.catalog.dialect == Dialect::Mysql {
                    access.demands = demands(&planner);
                }
                scan.access = access;
            }
            source.hash_join = self.hash_join(source, &slots[place..]);
            source.is_anti = self.is_anti_join(source);
        }
        if is_sorted {
            selection.order.clear();
        } else if self.catalog.dialect == Dialect::Mysql && grouping.is_none() && selection.limit.is_some() {
            let late = slots.get(lead + 1..).unwrap_or_default();
            let needs_none = |order: &[SortKey]| order.iter().all(|key| self.is_known(&key.value, late));
            if !selection.order.is_empty() && needs_none(&selection.order) {
                selection.joined_late = late.len();
            }
        }
    }

    fn choose_path(&self, planner: &mut Planner, order_shows: bool) -> Access {
        let Some(optimizer) = self.optimizer.filter(|_| planner.plan_shows || order_shows) else {
            return planner.best();
        };
        let paths = match self.catalog.dialect {
            Dialect::Postgres => self.postgres_paths(planner, order_shows),
            Dialect::Mysql if planner.plan_shows => planner.close_paths(&self.rows_of_setup(planner.id)),
            Dialect::Mysql => planner.paths_of_other_orders(&self.rows_of_setup(planner.id)),
        };
        optimizer.variant.choose(paths.into_iter().map(|path| (planner.describe(&path), path)))
    }

    fn is_anti_join(&self, source: &Source) -> bool {
        let wants_no_partner = |condition: &Expr| match condition {
            Expr::IsNull(value) => self.is_required_in(source, value),
            _ => false,
        };
        source.outer_on.is_some() && source.filter.iter().any(wants_no_partner)
    }

    /// Whether a value is a `NOT NULL` column of a source's table.
    pub(super) fn is_required_in(&self, source: &Source, value: &Expr) -> bool {
        matches!((value, source.scan()), (Expr::Column(column), Some(scan))
            if column.slot == source.slot && self.catalog.tables[scan.table].columns[column.column].not_null)
    }

    /// `later` are the slots that have no row yet when this one is read.
    pub(super) fn planner<'a>(
        &'a self,
        scan: &Scan,
        slot: Slot,
        conditions: &'a [Expr],
        later: &'a [Slot],
    ) -> Planner<'a, 'b> {
        let (table, dialect) = (&self.catalog.tables[scan.table], self.catalog.dialect);
        let is_barred = |index: &usize| self.hints.barred.contains(&(slot, *index));
        let (reader, plan_shows) =
            (BoundsReader { binder: self, slot, later }, self.plan_shows(scan.lock.is_some()));
        let as_ranges = conditions.iter().filter(|_| plan_shows && dialect == Dialect::Mysql);
        let as_ranges = as_ranges.filter_map(|condition| reader.as_ranges(condition));
        Planner {
            dialect,
            id: scan.table,
            table,
            slot,
            lock: scan.lock,
            indexes: (0..table.indexes.len()).filter(|index| !is_barred(index)).collect(),
            is_forced: self.hints.forced.contains(&slot),
            is_target: self.targets.contains(&slot),
            plan_shows,
            searchable: conditions.iter().cloned().chain(as_ranges).collect(),
            reader,
            conditions,
            order: Vec::new(),
            limit: None,
        }
    }

    /// Whether a value is the same for all rows of the `later` slots.
    pub(super) fn is_known(&self, value: &Expr, later: &[Slot]) -> bool {
        !is_volatile(value) && !self.slots_read_by(value).iter().any(|slot| later.contains(slot))
    }

    /// Both servers find a lone `min` or `max` at one end of an index, if that answers all conditions.
    fn access_to_extreme(
        &self,
        planner: &mut Planner,
        grouping: &mut Grouping,
        conditions: usize,
    ) -> Option<Access> {
        let ([aggregate], []) = (&grouping.aggregates[..], &grouping.keys[..]) else { return None };
        let (argument, descending) = aggregate.extreme()?;
        let nulls_first = descending != (self.catalog.dialect == Dialect::Mysql);
        let key = SortKey { value: argument.expr.clone(), ty: argument.ty.clone(), descending, nulls_first };
        (planner.order, planner.limit) = (vec![key], Some(1.0));
        let access = planner.best();
        let [range] = &access.ranges[..] else { return None };
        let answered = range.equal.len() + range.lower.iter().chain(&range.upper).count();
        // MySQL does not do this on a key that is stored descending.
        let direction = if descending { Direction::Backward } else { Direction::Forward };
        (access.direction == Some(direction) && answered == conditions).then(|| {
            grouping.ends_at_first = Some(argument.expr.clone());
            access
        })
    }

    fn hash_join(&self, source: &Source, later: &[Slot]) -> Option<HashJoin> {
        let is_same_each_time = match &source.relation {
            Relation::Table(Scan { access, .. }) => {
                access.index.is_none() && access.merged.is_empty() && access.gist.is_none()
            }
            Relation::Query(query) => !self.subqueries[*query].is_correlated(),
            Relation::External(_) => true,
            Relation::Series(_) | Relation::Unnest { .. } => false,
        };
        let is_own = |value: &Expr| {
            self.slots_read_by(value).iter().all_equal_value().is_ok_and(|&slot| slot == source.slot)
                && !is_volatile(value)
        };
        let pairs = |own: &Expr, other: &Expr| {
            is_own(own) && self.is_known(other, later) && !self.slots_read_by(other).is_empty()
        };
        let conditions = source.outer_on.as_ref().unwrap_or(&source.filter);
        conditions.iter().filter(|_| is_same_each_time).find_map(|condition| {
            let Expr::Compare { op: Comparison::Eq, left, right, rules } = condition else { return None };
            let (own, other) =
                [(left, right), (right, left)].into_iter().find(|(own, other)| pairs(own, other))?;
            let filter = conditions.iter().filter(|condition| is_own(condition)).cloned().collect();
            let skips = source
                .scan()
                .and_then(|scan| scan.lock)
                .is_some_and(|(_, policy)| policy == WaitPolicy::SkipLocked);
            let is_pure =
                conditions.iter().all(is_pure) && !(skips && self.catalog.dialect == Dialect::Mysql);
            Some(HashJoin { own: (**own).clone(), other: (**other).clone(), rules: *rules, filter, is_pure })
        })
    }
}

/// The conditions that need no column but those in an index's entries.
fn pushed_down(planner: &Planner, index: IndexId) -> Box<[Expr]> {
    let needs_no_row = |condition: &&Expr| is_pure(condition) && planner.holds(index, &condition.columns());
    planner.conditions.iter().filter(needs_no_row).cloned().collect()
}

fn demands(planner: &Planner) -> Box<[Demand]> {
    let demand = |(column, bound): (ColumnId, Bound)| {
        let (op, value) = match bound {
            Bound::OneOf(probes) => match &probes[..] {
                [Probe::Value(value)] => (Comparison::Eq, Some(value.clone())),
                [Probe::Null] => (Comparison::Eq, None),
                _ => return None,
            },
            Bound::Above(value, true) => (Comparison::GtEq, Some(value.clone())),
            Bound::Above(value, false) => (Comparison::Gt, Some(value.clone())),
            Bound::Below(value, true) => (Comparison::LtEq, Some(value.clone())),
            Bound::Below(value, false) => (Comparison::Lt, Some(value.clone())),
            Bound::Like(_) | Bound::NotNull => return None,
        };
        let is_constant = |value| planner.reader.binder.slots_read_by(value).is_empty();
        let mut keys = planner.indexes.iter().flat_map(|&index| &planner.table.indexes[index].keys);
        let is_planned = value.iter().all(is_constant)
            && keys.any(|(key, _)| matches!(key, Expr::Column(own) if own.column == column));
        (is_planned || value.iter().all(is_pure)).then_some(Demand { column, op, value, is_planned })
    };
    planner.reader.bounds(planner.conditions).into_iter().filter_map(demand).collect()
}

/// Whether a condition runs no subquery, and gives the same each time.
pub(super) fn is_pure(condition: &Expr) -> bool {
    let mut is_pure = !is_volatile(condition);
    condition.visit(&mut |node| is_pure &= !matches!(node, Expr::Subquery(..)));
    is_pure
}

/// A limit that is a variable is taken to be small.
fn likely_limit(limit: &Expr) -> f64 {
    match limit {
        Expr::Const(count) => count.as_int().map_or(f64::INFINITY, |count| count as f64),
        _ => 1.0,
    }
}
