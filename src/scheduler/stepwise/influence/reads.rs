//! Which results of its statements a script uses. An ORM fetches whole rows, and most columns go nowhere.

use std::collections::BTreeSet;

use super::Site;
use crate::analysis::Ledger;
use crate::experiment::Experiment;
use crate::handler::program::{Op, Program, ROWS};
use crate::plan::{Plan, Query, Slot};
use crate::schema::ColumnId;
use crate::sql::Isolation;
use crate::sql::expr::{Expr, SubqueryUse, VariableId};

#[derive(Debug)]
pub struct UsedOutputs {
    /// By address: the variables that matter after it, or `None` for a loop's query, of which all do.
    used_after: Vec<Option<BTreeSet<VariableId>>>,
    /// By database: whether a plain query there leaves no trace, and sees only what is committed.
    are_reads_plain: Vec<bool>,
}

impl UsedOutputs {
    pub fn of(experiment: &Experiment, program: &Program) -> Self {
        let ledger = &experiment.invariants.ledger;
        let only_reports = |op: &Op| match op {
            Op::Return(value) | Op::Reject(value) => {
                cannot_fail(value) && !ledger.keeps_values(Ledger::REQUESTS)
            }
            Op::Effect { value, .. } => cannot_fail(value) && !ledger.keeps_values(Ledger::EFFECTS),
            _ => false,
        };
        let telling = program.code.iter().filter(|instruction| !only_reports(&instruction.op));
        let used: BTreeSet<VariableId> = telling.flat_map(|instruction| instruction.uses.clone()).collect();
        let used_after = program.code.iter().zip(&program.code[1..]).map(|(instruction, next)| {
            let is_loop = matches!(&instruction.op, Op::Sql(statement) if statement.is_loop);
            (!is_loop).then(|| used.iter().copied().filter(|&variable| next.live[variable]).collect())
        });
        let levels = experiment.levels();
        let is_telling = levels.contains(&Isolation::Serializable) || experiment.has_dirty_reads();
        let settings = experiment.databases.iter().map(|(settings, _)| settings);
        Self {
            used_after: used_after.collect(),
            are_reads_plain: settings.map(|settings| !is_telling && !settings.locks_tables).collect(),
        }
    }

    fn is_used(&self, site: Site, variable: VariableId) -> bool {
        self.used_after[site.address].as_ref().is_none_or(|used| used.contains(&variable))
    }

    /// Whether a statement is a query that nobody else can notice, and that the lost-update rule ignores.
    pub fn only_looks(&self, site: Site, plan: &Plan) -> bool {
        self.are_reads_plain[site.database]
            && plan.never_waits
            && plan.externals.is_empty()
            && !plan.calls(|_| true)
            && site.form.tracking.reads.is_empty()
    }

    /// Whether a query could be left out: it only looks, cannot fail, and its script uses nothing of it.
    pub fn is_dead(&self, site: Site, plan: &Plan) -> bool {
        let mut variables = site.form.assigns.iter().map(|assign| assign.variable).chain([ROWS]);
        is_harmless(plan)
            && self.only_looks(site, plan)
            && !variables.any(|variable| self.is_used(site, variable))
    }

    /// The columns that a statement reads in a slot, but for those that it only returns to no use.
    pub fn columns_read(&self, site: Site, plan: &Plan, slot: Slot) -> Vec<ColumnId> {
        let mut columns = plan.columns_read(slot);
        let is_unused = |place: usize| {
            let mut assigns = site.form.assigns.iter().filter(|assign| assign.column == place);
            !assigns.any(|assign| self.is_used(site, assign.variable))
        };
        let is_distinct = matches!(&plan.root, Query::Select(select) if select.distinct.is_some());
        for (place, output) in plan.root.outputs().iter().enumerate().filter(|_| !is_distinct) {
            if let Expr::Column(output) = output
                && output.slot == slot
                && is_unused(place)
                && let Some(found) = columns.iter().position(|&column| column == output.column)
            {
                columns.swap_remove(found);
            }
        }
        columns
    }
}

/// Whether a statement is a query of its own database that waits for nothing, and has a result for any rows.
pub fn is_harmless(plan: &Plan) -> bool {
    let mut is_harmless = plan.never_waits && plan.externals.is_empty();
    plan.visit(&mut |node| is_harmless &= is_total(node));
    is_harmless
}

fn cannot_fail(value: &Expr) -> bool {
    let mut is_harmless = true;
    value.visit(&mut |node| is_harmless &= is_total(node));
    is_harmless
}

/// Whether a node has a result for all values of its operands.
fn is_total(node: &Expr) -> bool {
    match node {
        Expr::Const(_) | Expr::Column(_) | Expr::Variable(_) => true,
        Expr::Compare { .. } | Expr::InList { .. } | Expr::AnyElement { .. } | Expr::IsNull(_) => true,
        Expr::Not(_) | Expr::And(_) | Expr::Or(_) | Expr::Case(_) | Expr::Coalesce(_) => true,
        Expr::Subquery(_, usage) => matches!(usage, SubqueryUse::Exists | SubqueryUse::Any(..)),
        Expr::Special(..) | Expr::Arithmetic(..) | Expr::Cast(_) | Expr::Call(..) => false,
    }
}
