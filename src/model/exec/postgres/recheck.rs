//! EvalPlanQual: what read committed does with a row that changed after the statement's snapshot
//! (PostgreSQL's `src/backend/executor/README`). It runs the conditions again on the newest version.
//!
//! ```text
//! A: UPDATE item SET stock = stock - 1 WHERE stock > 0    1 → 0, not committed yet
//! B: the same                                             finds 1 in its snapshot, and waits for A
//! A: COMMIT                                               B tests `0 > 0`, and skips the row
//! ```
//!
//! Only the locked rows are new. Each keeps the partners that it had in a join, `IN` or `EXISTS`, and a
//! row that did not match in the snapshot is never looked at, so the statement sees no one state.
//!
//! Left out: the server runs a copy of the whole plan, where the model runs only its conditions.

use std::cmp::Ordering;

use crate::model::exec::{Executor, Step};
use crate::plan::{Plan, Query, Selection, Slot, Source};
use crate::sql::Row;
use crate::sql::expr::{Comparison, Expr, SubqueryUse};

/// The versions that the statement's snapshot had, in the slots that now hold newer ones.
type Earlier = [(Slot, Option<Row>)];

impl Executor<'_, '_> {
    pub fn recheck(&mut self, selection: &Selection, earlier: &mut Earlier) -> Step<bool> {
        for source in &selection.sources {
            if !self.passes(source.outer_on.as_deref().unwrap_or_default())? {
                self.frame[source.slot].row = None;
            }
            for condition in &source.filter {
                if !self.recheck_condition(condition, earlier)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn recheck_condition(&mut self, condition: &Expr, earlier: &mut Earlier) -> Step<bool> {
        let plan = self.plan;
        match condition {
            // The row had no partner, and none is looked for.
            Expr::Not(test) if as_join(plan, test).is_some() => Ok(true),
            _ if let Some(partners) = as_join(plan, condition) => {
                let mut holds = false;
                self.swap_in(earlier);
                self.rows_in_order(partners, None, &mut |this| {
                    this.swap_in(earlier);
                    holds = this.passes(&partners.filter)? && this.recheck(partners, &mut [])?;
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

    /// Puts the earlier versions into the frame. A second call takes them out again.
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
