//! Subqueries in `FROM`. A server reads, and so locks, no more of one than the query around it needs.

use itertools::Itertools;

use super::from::is_volatile;
use super::{Binder, Plan, Query, Relation, Selection, Slot, Source};
use crate::sql::expr::{Expr, QueryId};

impl Binder<'_> {
    /// Predicate pushdown: gives a subquery the conditions on its own columns. A `WITH` query gets none, as others may read it.
    pub(super) fn push_down(&mut self, source: &Source) {
        let (Relation::Query(id), None) = (&source.relation, &source.outer_on) else { return };
        let Query::Select(select) = &self.subqueries[*id].query else { return };
        let Selection { sources, limit: None, offset: None, .. } = &select.selection else { return };
        let relies_on_an_index =
            sources.iter().filter_map(Source::scan).any(|scan| scan.access.direction.is_some());
        if select.grouping.is_some()
            || select.distinct.is_some()
            || relies_on_an_index
            || self.with_queries.iter().any(|(_, named)| named == id)
        {
            return;
        }
        let mut select = select.clone();
        for condition in &source.filter {
            let Some(condition) = self.restated(condition, source.slot, &select.outputs) else { continue };
            let read = self.slots_read_by(&condition);
            if let Some(inner) = select.selection.sources.iter_mut().rfind(|inner| read.contains(&inner.slot))
            {
                inner.filter.push(condition);
            }
        }
        self.choose_access(&mut select.selection, None, false);
        self.subqueries[*id].query = Query::Select(select);
    }

    /// A simple condition on the columns in `slot`, with the `outputs` that fill them in their place.
    fn restated(&self, condition: &Expr, slot: Slot, outputs: &[Expr]) -> Option<Expr> {
        let one = |part: &Expr| self.restated(part, slot, outputs).map(Box::new);
        let all = |parts: &[Expr]| {
            parts.iter().map(|part| self.restated(part, slot, outputs)).collect::<Option<_>>()
        };
        let restated = match condition {
            Expr::Column(column) if column.slot == slot => outputs[column.column].clone(),
            &Expr::Compare { op, ref left, ref right, rules } => {
                Expr::Compare { op, left: one(left)?, right: one(right)?, rules }
            }
            Expr::InList { value, list, rules } => {
                Expr::InList { value: one(value)?, list: all(list)?, rules: *rules }
            }
            Expr::IsNull(value) => Expr::IsNull(one(value)?),
            Expr::Not(value) => Expr::Not(one(value)?),
            Expr::And(parts) => Expr::And(all(parts)?),
            Expr::Or(parts) => Expr::Or(all(parts)?),
            other => self.slots_read_by(other).is_empty().then(|| other.clone())?,
        };
        (!is_volatile(&restated)).then_some(restated)
    }
}

impl Plan {
    /// The locking subqueries that stand first in a query with a limit, and nowhere else.
    pub(super) fn cut_short_by_a_limit(&self) -> Vec<QueryId> {
        let uses = self.sources().filter_map(Source::subquery).counts();
        let locks = |id: QueryId| match &self.subqueries[id].query {
            Query::Select(select) => select.selection.sources.iter().any(Source::locks),
            _ => false,
        };
        let limited = self.selections().filter(|rows| rows.limit.is_some());
        let first = limited.filter_map(|rows| rows.sources.first()?.subquery());
        first.filter(|id| uses[id] == 1 && locks(*id)).collect()
    }
}
