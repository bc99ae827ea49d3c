//! Recognises the conditions that an index could answer.

use itertools::{Itertools, chain};

use super::{Binder, Probe, Slot};
use crate::schema::ColumnId;
use crate::sql::expr::{ColumnRef, CompareRules, Comparison, Expr, SubqueryUse, Typed};
use crate::sql::{Dialect, Type};

/// What a condition says of one column.
#[derive(Clone)]
pub enum Bound<'a> {
    OneOf(Vec<Probe>),
    /// A lower bound, and whether it is inclusive.
    Above(&'a Expr, bool),
    Below(&'a Expr, bool),
    Like(&'a Expr),
    NotNull,
}

/// Reads conditions for the table in one slot.
pub struct BoundsReader<'a, 'b> {
    pub binder: &'a Binder<'b>,
    pub slot: Slot,
    /// The slots that have no row yet, `slot` among them.
    pub later: &'a [Slot],
}

impl BoundsReader<'_, '_> {
    /// The bounds that hold if all of `conditions` do.
    pub fn bounds<'c>(&self, conditions: &'c [Expr]) -> Vec<(ColumnId, Bound<'c>)> {
        let of_one = |condition: &'c Expr| match condition {
            Expr::And(all) => self.bounds(all),
            Expr::Subquery(query, SubqueryUse::Any(Comparison::Eq, row))
                if !self.binder.subqueries[*query].is_correlated() =>
            {
                let bound = |(place, (value, rules)): (usize, &(Expr, CompareRules))| {
                    Some((self.own_under(value, *rules)?, Bound::OneOf(vec![Probe::Rows(*query, place)])))
                };
                row.iter().enumerate().filter_map(bound).collect()
            }
            other => self.bound(other).into_iter().collect(),
        };
        conditions.iter().flat_map(of_one).collect()
    }

    /// The columns that the conditions set equal to one value.
    pub fn fixed(&self, conditions: &[Expr]) -> Vec<ColumnId> {
        let is_one_value =
            |bound: &Bound| matches!(bound, Bound::OneOf(probes) if matches!(probes[..], [Probe::Value(_)]));
        self.bounds(conditions)
            .into_iter()
            .filter(|(_, bound)| is_one_value(bound))
            .map(|(column, _)| column)
            .collect()
    }

    fn bound<'c>(&self, condition: &'c Expr) -> Option<(ColumnId, Bound<'c>)> {
        let is_known = |value: &Expr| self.is_known(value);
        let one_of = |column, probe| Some((column, Bound::OneOf(vec![probe])));
        match condition {
            Expr::InList { value, list, .. } if list.iter().all(is_known) => {
                Some((self.own(value)?, Bound::OneOf(list.iter().cloned().map(Probe::Value).collect())))
            }
            Expr::IsNull(value) => one_of(self.own(value)?, Probe::Null),
            Expr::Not(test)
                if let Expr::IsNull(value) = &**test
                    && self.binder.catalog.dialect == Dialect::Mysql =>
            {
                let table = &self.binder.catalog.tables[self.binder.slots[self.slot].0?];
                self.own(value)
                    .filter(|&column| !table.columns[column].not_null)
                    .map(|column| (column, Bound::NotNull))
            }
            Expr::AnyElement { op: Comparison::Eq, value, array, rules } if is_known(array) => {
                one_of(self.own_under(value, *rules)?, Probe::Elements((**array).clone()))
            }
            // PostgreSQL needs an index with a special operator class for `LIKE`.
            Expr::Call(call, arguments)
                if call.name() == "LIKE" && self.binder.catalog.dialect == Dialect::Mysql =>
            {
                let [text, pattern] = &arguments[..] else { return None };
                let column =
                    self.own_under(text, call.rules()).filter(|&column| self.type_of(column).is_text())?;
                is_known(pattern).then_some((column, Bound::Like(pattern)))
            }
            // Texts that are equal byte for byte are equal in any collation.
            Expr::Compare { op: Comparison::Eq, left, right, .. }
                if let Some(text) = left.made_exact()
                    && is_known(right) =>
            {
                let value = Typed { expr: (**right).clone(), ty: Type::Unknown }
                    .cast(Type::TEXT, self.binder.catalog.dialect);
                one_of(self.own(text)?, Probe::Value(value.expr))
            }
            Expr::Compare { op, left, right, .. } => self.comparison(*op, left, right),
            Expr::Not(denied) if let Expr::Compare { op, left, right, .. } = &**denied => {
                self.comparison(op.opposite(), left, right)
            }
            Expr::Or(options) => {
                let (mut columns, mut probes) = (Vec::new(), Vec::new());
                for option in options {
                    let (column, Bound::OneOf(more)) = self.bound(option)? else { return None };
                    columns.push(column);
                    probes.extend(more);
                }
                columns.dedup();
                (columns.len() == 1).then(|| (columns[0], Bound::OneOf(probes)))
            }
            _ => None,
        }
    }

    fn comparison<'c>(
        &self,
        op: Comparison,
        left: &'c Expr,
        right: &'c Expr,
    ) -> Option<(ColumnId, Bound<'c>)> {
        let is_flipped = self.own(left).is_none();
        let (column, value) = if is_flipped { (self.own(right)?, left) } else { (self.own(left)?, right) };
        let inclusive = matches!(op, Comparison::LtEq | Comparison::GtEq);
        let bound = match (op, is_flipped) {
            (Comparison::Eq, _) => Bound::OneOf(vec![Probe::Value(value.clone())]),
            (Comparison::NotEq, _) => return None,
            (Comparison::Gt | Comparison::GtEq, false) | (Comparison::Lt | Comparison::LtEq, true) => {
                Bound::Above(value, inclusive)
            }
            _ => Bound::Below(value, inclusive),
        };
        self.is_known(value).then_some((column, bound))
    }

    /// A condition that rules values out, restated as the ranges that are left, as MySQL's range optimizer does.
    pub fn as_ranges(&self, condition: &Expr) -> Option<Expr> {
        let compare = |op, left: &Expr, right: &Expr, rules| Expr::Compare {
            op,
            left: Box::new(left.clone()),
            right: Box::new(right.clone()),
            rules,
        };
        let around = |left, right, rules| {
            Expr::Or([Comparison::Lt, Comparison::Gt].map(|op| compare(op, left, right, rules)).into())
        };
        let is_zero = |flag: &Expr| {
            let typed = |expr: Expr, ty: &Type| Typed { expr, ty: ty.clone() };
            let ty = self.type_of(self.own(flag)?);
            Some(Expr::compare(
                Comparison::Eq,
                typed(flag.clone(), ty),
                typed(Expr::Const(0.into()), ty),
                Dialect::Mysql,
            ))
        };
        let not = |test: Expr| Expr::Not(Box::new(test));
        match condition {
            Expr::Compare { op: Comparison::NotEq, left, right, rules } => Some(around(left, right, *rules)),
            Expr::Column(_) => self.as_ranges(&not(is_zero(condition)?)),
            Expr::Not(denied) => match &**denied {
                Expr::Column(_) => is_zero(denied),
                Expr::Compare { op: Comparison::Eq, left, right, rules } => Some(around(left, right, *rules)),
                Expr::And(all) => Some(Expr::Or(all.iter().cloned().map(not).collect())),
                Expr::InList { value, list, rules } => {
                    let ty = self.type_of(self.own_under(value, *rules)?);
                    let key = |item: &Expr| match item {
                        Expr::Const(item) => ty.search_key(item, Dialect::Mysql),
                        _ => None,
                    };
                    // Variables cannot be sorted before they have values, so the first alone is left out.
                    let known =
                        if list.iter().all(|item| key(item).is_some()) { list } else { list.get(..1)? };
                    let edges = known.iter().sorted_by_key(|item| key(item)).map(Some);
                    let between = |(low, high): (Option<&Expr>, Option<&Expr>)| {
                        let bounds = [(Comparison::Gt, low), (Comparison::Lt, high)].into_iter();
                        Expr::And(
                            bounds.filter_map(|(op, edge)| Some(compare(op, value, edge?, *rules))).collect(),
                        )
                    };
                    Some(Expr::Or(chain!([None], edges, [None]).tuple_windows().map(between).collect()))
                }
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_known(&self, value: &Expr) -> bool {
        self.binder.is_known(value, self.later)
    }

    fn own(&self, value: &Expr) -> Option<ColumnId> {
        match *value {
            Expr::Column(ColumnRef { slot, column }) if slot == self.slot => Some(column),
            _ => None,
        }
    }

    /// The column that `value` is, if `rules` compare values as an index on that column does.
    fn own_under(&self, value: &Expr, rules: CompareRules) -> Option<ColumnId> {
        self.own(value).filter(|&column| rules.suit(self.type_of(column)))
    }

    fn type_of(&self, column: ColumnId) -> &Type {
        &self.binder.slots[self.slot].1[column].ty
    }
}
