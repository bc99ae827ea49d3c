//! Chooses how each table is read. The choice is more than speed: InnoDB locks the index entries
//! that a scan passes, and PostgreSQL's serializable level remembers them.

use std::cmp::Reverse;

use sqlparser::ast::{Ident, TableIndexDirective, TableIndexHintType};

use super::binder::Result;
use super::from::is_volatile;
use super::{Access, Binder, Direction, Grouping, Relation, Selection, Slot, SortKey};
use crate::schema::{ColumnId, IndexId, Table};
use crate::source::{Diagnostic, Span};
use crate::sql::Dialect;
use crate::sql::expr::{Aggregate, ColumnRef, Comparison, Expr};

/// A condition that an index on `column` could answer.
enum Bound<'a> {
    OneOf(Vec<&'a Expr>),
    Above(&'a Expr, bool),
    Below(&'a Expr, bool),
}

impl Binder<'_> {
    /// Notes the indexes that `USE INDEX`, `FORCE INDEX` and `IGNORE INDEX` rule out for a table.
    pub(super) fn follow_hints(&mut self, slot: Slot, directives: &[TableIndexDirective]) -> Result<()> {
        let hints = directives.iter().map(|directive| match directive {
            TableIndexDirective::MySql(hint) if hint.for_clause.is_none() => Ok(hint),
            _ => Err(Diagnostic::unsupported("this kind of index hint")),
        });
        let indexes = self.slots[slot].0.map_or(&[][..], |table| &self.catalog.tables[table].indexes);
        let names = || indexes.iter().map(|index| &index.name);
        let mut chosen: Option<Vec<IndexId>> = None;
        for hint in hints {
            let hint = hint?;
            let find = |name: &Ident| {
                let unknown =
                    || Diagnostic::unknown("index", &name.value, names()).at(Span::from_sql(name.span));
                names().position(|known| known.eq_ignore_ascii_case(&name.value)).ok_or_else(unknown)
            };
            let named: Vec<IndexId> = hint.index_names.iter().map(find).collect::<Result<_>>()?;
            match hint.hint_type {
                TableIndexHintType::Ignore => {
                    self.barred.extend(named.into_iter().map(|index| (slot, index)))
                }
                _ => chosen.get_or_insert_default().extend(named),
            }
        }
        let others =
            (0..indexes.len()).filter(|index| chosen.as_ref().is_some_and(|chosen| !chosen.contains(index)));
        self.barred.extend(others.map(|index| (slot, index)));
        Ok(())
    }

    pub(super) fn choose_access(&self, selection: &mut Selection, grouping: Option<&Grouping>) {
        let slots: Vec<Slot> = selection.sources.iter().map(|source| source.slot).collect();
        let order_is_lost = grouping.is_some_and(|grouping| {
            grouping.keys.is_empty() && !grouping.aggregates.iter().any(Aggregate::depends_on_order)
        });
        let order = if slots.len() == 1 && grouping.is_none() { &selection.order[..] } else { &[] };
        let mut is_sorted = false;
        for (place, source) in selection.sources.iter_mut().enumerate() {
            let Relation::Table(scan) = &mut source.relation else { continue };
            let is_known = |value: &Expr| {
                !is_volatile(value)
                    && !self.slots_read_by(value).iter().any(|slot| slots[place..].contains(slot))
            };
            let conditions = source.outer_on.as_ref().unwrap_or(&source.filter);
            let bounds = conditions.iter().filter_map(|condition| bound(condition, source.slot, &is_known));
            let planner = Planner {
                dialect: self.catalog.dialect,
                table: &self.catalog.tables[scan.table],
                slot: source.slot,
                bounds: bounds.collect(),
                order,
                is_limited: selection.limit.is_some(),
            };
            let mut access = planner.best(|index| !self.barred.contains(&(source.slot, index)));
            is_sorted = access.direction.is_some();
            access.shows_storage_order =
                !access.is_single_row() && !order_is_lost && !planner.order_is_total();
            access.covering = access.index.is_some_and(|index| {
                let held = planner.sorted_by(index);
                self.referenced.iter().all(|column| {
                    column.slot != source.slot || held.iter().any(|&(own, _)| own == column.column)
                })
            });
            scan.access = access;
        }
        if is_sorted {
            selection.order.clear();
        }
    }
}

fn bound<'a>(
    condition: &'a Expr,
    slot: Slot,
    is_known: &impl Fn(&Expr) -> bool,
) -> Option<(ColumnId, Bound<'a>)> {
    let own = |expr: &Expr| match expr {
        Expr::Column(column) if column.slot == slot => Some(column.column),
        _ => None,
    };
    match condition {
        Expr::InList { value, list, .. } if list.iter().all(is_known) => {
            Some((own(value)?, Bound::OneOf(list.iter().collect())))
        }
        Expr::Compare { op, left, right, .. } => {
            let is_flipped = own(left).is_none();
            let (column, value) = if is_flipped { (own(right)?, &**left) } else { (own(left)?, &**right) };
            let inclusive = matches!(op, Comparison::LtEq | Comparison::GtEq);
            let bound = match (op, is_flipped) {
                (Comparison::Eq, _) => Bound::OneOf(vec![value]),
                (Comparison::NotEq, _) => return None,
                (Comparison::Gt | Comparison::GtEq, false) | (Comparison::Lt | Comparison::LtEq, true) => {
                    Bound::Above(value, inclusive)
                }
                _ => Bound::Below(value, inclusive),
            };
            is_known(value).then_some((column, bound))
        }
        Expr::Or(options) => {
            let (mut columns, mut values) = (Vec::new(), Vec::new());
            for option in options {
                let (column, Bound::OneOf(more)) = bound(option, slot, is_known)? else { return None };
                columns.push(column);
                values.extend(more);
            }
            columns.dedup();
            (columns.len() == 1).then(|| (columns[0], Bound::OneOf(values)))
        }
        _ => None,
    }
}

struct Planner<'a> {
    dialect: Dialect,
    table: &'a Table,
    slot: Slot,
    bounds: Vec<(ColumnId, Bound<'a>)>,
    order: &'a [SortKey],
    is_limited: bool,
}

impl Planner<'_> {
    /// Prefers a unique look-up, then the longest run of equal keys, a range, and a free sort.
    fn best(&self, may_use: impl Fn(IndexId) -> bool) -> Access {
        let candidates = (0..self.table.indexes.len())
            .filter(|&index| may_use(index))
            .filter_map(|index| self.through(index));
        let merit = |access: &Access| {
            let is_range = access.lower.is_some() || access.upper.is_some();
            let keys = if access.unique { 0 } else { access.equal.len() };
            (access.unique, keys, is_range, access.direction.is_some())
        };
        candidates.min_by_key(|access| Reverse(merit(access))).unwrap_or_default()
    }

    fn through(&self, id: IndexId) -> Option<Access> {
        let index = &self.table.indexes[id];
        let columns = index.columns().filter(|_| index.predicate.is_none())?;
        let mut access = Access { index: Some(id), ..Access::default() };
        for &column in &columns {
            let on_column = self.bounds.iter().filter(|(other, _)| *other == column);
            let mut values: Option<&Vec<&Expr>> = None;
            let (mut lower, mut upper) = (None, None);
            for (_, bound) in on_column {
                match bound {
                    Bound::OneOf(list) => {
                        values = values.filter(|best| best.len() <= list.len()).or(Some(list))
                    }
                    Bound::Above(value, inclusive) => lower = Some(((*value).clone(), *inclusive)),
                    Bound::Below(value, inclusive) => upper = Some(((*value).clone(), *inclusive)),
                }
            }
            let Some(values) = values else {
                (access.lower, access.upper) = (lower, upper);
                break;
            };
            access.equal.push(values.iter().map(|&value| value.clone()).collect());
        }
        access.unique = index.unique && access.equal.len() == columns.len();
        let is_bounded = !access.equal.is_empty() || access.lower.is_some() || access.upper.is_some();
        // Sorting is cheaper than following an index, unless a limit cuts the walk short or
        // InnoDB would walk that index anyway.
        if self.is_limited || (self.dialect == Dialect::Mysql && (is_bounded || index.primary)) {
            access.direction = self.direction(id, &access);
        }
        (is_bounded || access.direction.is_some()).then_some(access)
    }

    /// The direction in which the index gives the order that the query asks for.
    fn direction(&self, index: IndexId, access: &Access) -> Option<Direction> {
        let first = self.order.first()?;
        let fixed = access.equal.iter().take_while(|values| values.len() == 1).count();
        let columns = self.sorted_by(index);
        (0..=fixed).map(|skipped| &columns[skipped..]).find_map(|columns| {
            let is_backward = first.descending != columns.first()?.1;
            let follows = |(key, &(column, descending)): (&SortKey, &(ColumnId, bool))| {
                let nulls_first = key.descending != (self.dialect == Dialect::Mysql);
                self.sorts_by(key, column)
                    && key.descending == (descending != is_backward)
                    && (key.nulls_first == nulls_first || self.table.columns[column].not_null)
            };
            let gives_order =
                self.order.len() <= columns.len() && self.order.iter().zip(columns).all(follows);
            gives_order.then_some(if is_backward { Direction::Backward } else { Direction::Forward })
        })
    }

    /// The columns in an index's entries, and whether each is stored descending. InnoDB ends each
    /// entry with the primary key.
    fn sorted_by(&self, index: IndexId) -> Vec<(ColumnId, bool)> {
        let is_innodb = self.dialect == Dialect::Mysql;
        let suffix = self.table.primary_key().filter(|&primary| is_innodb && primary != index);
        let indexes = std::iter::once(index).chain(suffix).map(|index| &self.table.indexes[index]);
        let keys = indexes.map_while(|index| Some(index.columns()?.into_iter().zip(&index.descending)));
        keys.flatten().map(|(column, &descending)| (column, descending && is_innodb)).collect()
    }

    /// Whether the order leaves no ties for storage order to break.
    fn order_is_total(&self) -> bool {
        self.table.primary_columns().is_some_and(|columns| {
            columns.iter().all(|&column| self.order.iter().any(|key| self.sorts_by(key, column)))
        })
    }

    fn sorts_by(&self, key: &SortKey, column: ColumnId) -> bool {
        key.value == Expr::Column(ColumnRef { slot: self.slot, column })
            && key.ty == self.table.columns[column].ty
    }
}
