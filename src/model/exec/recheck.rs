//! What PostgreSQL's read committed does with a row that changed while a statement waited for it:
//! it tests the new version, but against the same partners. `IN` and `EXISTS` are joins to it.

use std::cmp::Ordering;

use super::{Executor, Step};
use crate::plan::{Plan, Query, Selection, Slot, Source};
use crate::sql::Row;
use crate::sql::expr::{Comparison, Expr, SubqueryUse};

/// The versions that the statement's snapshot had, in the slots that now hold newer ones.
type Earlier = [(Slot, Option<Row>)];

impl Executor<'_, '_> {
    pub(super) fn still_qualifies(&mut self, selection: &Selection, earlier: &mut Earlier) -> Step<bool> {
        for source in &selection.sources {
            if !self.passes(source.outer_on.as_deref().unwrap_or_default())? {
                self.frame[source.slot].row = None;
            }
            for condition in &source.filter {
                if !self.still_holds(condition, earlier)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn still_holds(&mut self, condition: &Expr, earlier: &mut Earlier) -> Step<bool> {
        let plan = self.plan;
        match condition {
            // It had no partner, and none is looked for.
            Expr::Not(test) if as_join(plan, test).is_some() => Ok(true),
            _ if let Some(partners) = as_join(plan, condition) => {
                let mut holds = false;
                self.swap_in(earlier);
                self.rows_in_order(partners, None, &mut |this| {
                    this.swap_in(earlier);
                    holds = this.passes(&partners.filter)? && this.still_qualifies(partners, &mut [])?;
                    this.swap_in(earlier);
                    Ok(false)
                })?;
                self.swap_in(earlier);
                Ok(holds)
            }
            Expr::Subquery(query, SubqueryUse::Any(Comparison::Eq, row))
                if !plan.subqueries[*query].is_correlated() =>
            {
                for (value, rules) in row {
                    self.swap_in(earlier);
                    let partner = value.eval(self)?;
                    self.swap_in(earlier);
                    if rules.order(&value.eval(self)?, &partner)? != Some(Ordering::Equal) {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => condition.test(self),
        }
    }

    /// A second call swaps them out again.
    fn swap_in(&mut self, rows: &mut Earlier) {
        rows.iter_mut().for_each(|(slot, row)| std::mem::swap(&mut self.frame[*slot].row, row));
    }
}

/// The rows of an `EXISTS` that is plain enough to be planned as a join.
fn as_join<'p>(plan: &'p Plan, condition: &Expr) -> Option<&'p Selection> {
    let &Expr::Subquery(query, SubqueryUse::Exists) = condition else { return None };
    let Query::Select(select) = &plan.subqueries[query].query else { return None };
    let Selection { sources, offset, .. } = &select.selection;
    let is_plain = select.grouping.is_none() && offset.is_none() && !sources.iter().any(Source::locks);
    (is_plain && plan.subqueries[query].is_correlated() && !sources.is_empty()).then_some(&select.selection)
}
