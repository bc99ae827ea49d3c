//! `IN (SELECT …)` and `EXISTS` as MySQL runs them: as joins. Where the outer rows are few, it looks each one's
//! value up in the subquery's index, and so locks only what it meets there.

use super::{Access, Binder, Probe, Query, Selection, Source};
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
        selection.sources.iter().flat_map(|source| &source.filter).any(|condition| match condition {
            Expr::Not(test) => self.is_semijoin(test),
            test => self.is_semijoin(test),
        })
    }

    fn is_semijoin(&self, condition: &Expr) -> bool {
        let Expr::Subquery(id, SubqueryUse::Exists | SubqueryUse::Any(Comparison::Eq, _)) = condition else {
            return false;
        };
        self.catalog.dialect == Dialect::Mysql
            && matches!(&self.subqueries[*id].query, Query::Select(select)
                if select.grouping.is_none() && !select.selection.sources.is_empty())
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
