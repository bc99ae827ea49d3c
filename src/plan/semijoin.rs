//! `IN (SELECT …)` and `EXISTS` as MySQL runs them: as joins. Where the outer rows are few, it looks each one's
//! value up in the subquery's index. Where the subquery's are, it goes the other way. It locks only what it meets.

use super::access::is_pure;
use super::cost::MARGIN;
use super::{Access, Binder, Probe, Query, Relation, Selection, Source, Subquery};
use crate::sql::Dialect;
use crate::sql::expr::{Comparison, Expr, QueryId, SubqueryUse};

impl Binder<'_> {
    /// Puts semijoins after the constant tables, which are read first even if a semijoin needs nothing of them.
    /// Returns whether the selection has any semijoin or antijoin.
    pub(super) fn place_semijoins(&self, selection: &mut Selection) -> bool {
        let is_constant = |source: &&mut Source| source.scan().is_some_and(|scan| scan.access.is_constant);
        if let Some(last) = selection.sources.iter_mut().take_while(is_constant).last() {
            last.filter.extend(selection.filter.extract_if(.., |condition| self.is_semijoin(condition)));
        }
        let joins = |condition: &Expr| match condition {
            Expr::Not(test) => self.is_semijoin(test),
            test => self.is_semijoin(test),
        };
        for Source { relation, filter, .. } in &mut selection.sources {
            if let Relation::Table(scan) = relation
                && filter.iter().any(joins)
            {
                scan.access.before_semijoins =
                    Some(filter.iter().filter(|own| is_pure(own)).cloned().collect());
            }
        }
        selection.sources.iter().flat_map(|source| &source.filter).any(joins)
    }

    fn is_semijoin(&self, condition: &Expr) -> bool {
        let Expr::Subquery(id, SubqueryUse::Exists | SubqueryUse::Any(Comparison::Eq, _)) = condition else {
            return false;
        };
        self.catalog.dialect == Dialect::Mysql
            && matches!(&self.subqueries[*id].query, Query::Select(select)
                if select.grouping.is_none() && !select.selection.sources.is_empty())
    }

    /// Turns a correlated `EXISTS` into `IN`, in the plan that starts from the subquery. Access paths are chosen later.
    pub(super) fn decorrelate(&mut self, selection: &mut Selection) {
        let (Some(optimizer), [outer]) = (self.optimizer, &mut selection.sources[..]) else { return };
        let Some(scan) = outer.scan().filter(|_| self.plan_shows(outer.locks())).cloned() else { return };
        for place in 0..outer.filter.len() {
            let Some((id, condition, list)) = self.as_list(outer, &outer.filter[place]) else { continue };
            let correlated = std::mem::replace(&mut self.subqueries[id], list);
            let inner = correlated.query.selection();
            let cost = inner.map_or(f64::INFINITY, |inner| self.cost_from_inside(outer, inner));
            let mut filter = outer.filter.clone();
            filter[place] = condition;
            let table = &self.catalog.tables[scan.table].name;
            let mut ways = [
                (format!("tests an `EXISTS` for each row of `{table}`"), false),
                (format!("starts from the subquery of an `EXISTS`, and then looks up `{table}`"), true),
            ];
            if cost < 1.0 {
                ways.reverse();
            }
            if cost <= MARGIN
                && self.planner(&scan, outer.slot, &filter, &[outer.slot]).best().looks_up(id)
                && optimizer.variant.choose(ways)
            {
                outer.filter = filter;
            } else {
                self.subqueries[id] = correlated;
            }
        }
    }

    /// The `IN` that stands for an `EXISTS`, and its subquery, if only equalities tie that to the outer row.
    fn as_list(&self, outer: &Source, condition: &Expr) -> Option<(QueryId, Expr, Subquery)> {
        let &Expr::Subquery(id, SubqueryUse::Exists) = condition else { return None };
        let Query::Select(select) = &self.subqueries[id].query else { return None };
        let Selection { sources, limit, offset: None, .. } = &select.selection else { return None };
        if !self.is_semijoin(condition)
            || limit.as_ref().is_some_and(|limit| *limit != Expr::Const(1.into()))
            || sources.iter().any(|source| source.scan().is_none())
        {
            return None;
        }
        let is_inner = |value: &Expr| {
            self.slots_read_by(value).iter().all(|&slot| sources.iter().any(|source| source.slot == slot))
        };
        let mut select = select.clone();
        let (mut row, mut columns) = (Vec::new(), Vec::new());
        select.outputs.clear();
        for source in &mut select.selection.sources {
            for tie in source.filter.extract_if(.., |condition| !is_inner(condition)) {
                let Expr::Compare { op: Comparison::Eq, left, right, rules } = tie else { return None };
                let (own, other) = if is_inner(&left) { (*left, *right) } else { (*right, *left) };
                let Expr::Column(column) = own else { return None };
                if !is_inner(&own) || !matches!(other, Expr::Column(other) if other.slot == outer.slot) {
                    return None;
                }
                columns.push(self.slots[column.slot].1[column.column].clone());
                select.outputs.push(own);
                row.push((other, rules));
            }
        }
        let inner = &mut select.selection;
        if row.is_empty()
            || !inner.sources.iter().flat_map(Source::conditions).chain(&inner.filter).all(is_inner)
        {
            return None;
        }
        (inner.limit, inner.order, select.distinct) = (None, Vec::new(), None);
        self.choose_access(&mut select.selection, None, false);
        let list = Subquery { query: Query::Select(select), columns, outer_slots: Vec::new() };
        Some((id, Expr::Subquery(id, SubqueryUse::Any(Comparison::Eq, row)), list))
    }

    /// Turns `IN` into a correlated `EXISTS` where that narrows a scan. The access paths must be chosen already.
    pub(super) fn correlate(&mut self, selection: &mut Selection) {
        let is_narrow = |source: &Source| source.scan().is_some_and(|scan| scan.access.is_bounded());
        if self.catalog.dialect != Dialect::Mysql || !selection.sources.iter().all(is_narrow) {
            return;
        }
        for source in selection.sources.iter_mut().filter(|source| source.outer_on.is_none()) {
            for place in 0..source.filter.len() {
                if let Some(exists) = self.as_exists(source, &source.filter[place]) {
                    source.filter[place] = exists;
                }
            }
        }
    }

    /// Changes the subquery to suit the condition that it returns.
    fn as_exists(&mut self, outer: &Source, condition: &Expr) -> Option<Expr> {
        let (is_negated, test) =
            if let Expr::Not(test) = condition { (true, &**test) } else { (false, condition) };
        let Expr::Subquery(id, SubqueryUse::Any(Comparison::Eq, row)) = test else { return None };
        let ([(value @ Expr::Column(column), rules)], Query::Select(select)) =
            (&row[..], &self.subqueries[*id].query)
        else {
            return None;
        };
        let mut select = select.clone();
        let Selection { sources, limit: None, offset: None, .. } = &mut select.selection else { return None };
        let (inner, output) = (sources.first_mut()?, &select.outputs[0]);
        if select.grouping.is_some()
            || !matches!(output, Expr::Column(own) if own.slot == inner.slot)
            || outer.scan()?.access.looks_up(*id)
            || (is_negated && !self.is_required_in(outer, value))
        {
            return None;
        }
        let (left, right) = (Box::new(value.clone()), Box::new(output.clone()));
        let mut is_it = Expr::Compare { op: Comparison::Eq, left, right, rules: *rules };
        if is_negated && !self.is_required_in(inner, output) {
            // One NULL keeps `NOT IN` from being true.
            is_it = Expr::Or(vec![is_it, Expr::IsNull(Box::new(output.clone()))]);
        }
        let before = inner.scan()?.access.merit();
        inner.filter.push(is_it);
        self.choose_access(&mut select.selection, None, false);
        if select.selection.sources[0].scan()?.access.merit() <= before {
            return None;
        }
        let subquery = &mut self.subqueries[*id];
        subquery.query = Query::Select(select);
        subquery.outer_slots.push(column.slot);
        let exists = Expr::Subquery(*id, SubqueryUse::Exists);
        Some(if is_negated { Expr::Not(Box::new(exists)) } else { exists })
    }
}

impl Access {
    fn looks_up(&self, query: QueryId) -> bool {
        let mut probes = self.ranges.iter().flat_map(|range| range.equal.iter().flatten());
        probes.any(|probe| matches!(probe, Probe::Rows(id, _) if *id == query))
    }
}
