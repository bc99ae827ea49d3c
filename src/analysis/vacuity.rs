//! An invariant that looks in `lab.requests` or `lab.effects` for a name that cannot be there holds
//! vacuously, and would make any handler look safe.

use std::ops::ControlFlow;

use sqlparser::ast;
use strum::VariantNames;

use super::{Ledger, Outcome};
use crate::plan::{Plan, Relation};
use crate::scenario::{Claim, Scenario};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{Comparison, Expr};
use crate::sql::{Condition, Value, traverse};

pub(super) fn refuse_unknown_names(
    plan: &Plan,
    claim: &Claim,
    scenario: &Scenario,
) -> Result<(), Diagnostic> {
    let mut refusal = None;
    plan.visit(&mut |node| {
        for (column, value) in equalities(node) {
            let (Some((kind, known)), Expr::Const(name @ Value::Text(text))) =
                (vocabulary(plan, column, scenario), value)
            else {
                continue;
            };
            // The node's own rules say whether case matters.
            let (Expr::Compare { rules, .. } | Expr::InList { rules, .. }) = node else { continue };
            let is_it = |other: &&str| {
                rules
                    .order(name, &(*other).into())
                    .is_ok_and(|order| order == Some(std::cmp::Ordering::Equal))
            };
            if !known.iter().any(is_it) {
                refusal
                    .get_or_insert_with(|| Diagnostic::unknown(kind, text, known).at(literal(claim, text)));
            }
        }
    });
    refusal.map_or(Ok(()), Err)
}

/// The pairs of expressions that a node tests for being equal, or unequal.
fn equalities(node: &Expr) -> Vec<(&Expr, &Expr)> {
    match node {
        Expr::Compare { op: Comparison::Eq | Comparison::NotEq, left, right, .. } => {
            vec![(left, right), (right, left)]
        }
        Expr::InList { value, list, .. } => list.iter().map(|item| (&**value, item)).collect(),
        _ => Vec::new(),
    }
}

/// What a column of the ledger names, and all the names that it can hold.
fn vocabulary<'s>(plan: &Plan, value: &Expr, scenario: &'s Scenario) -> Option<(&'static str, Vec<&'s str>)> {
    let Expr::Column(column) = value else { return None };
    let source = plan.sources().find(|source| source.slot == column.slot)?;
    let Relation::External(table) = source.relation else {
        let [definition] = plan.definitions(*column)[..] else { return None };
        return vocabulary(plan, definition, scenario);
    };
    Some(match (table, Ledger::tables().get(table)?.columns[column.column].0.as_str()) {
        (Ledger::EFFECTS, "name") => ("effect", scenario.effects.iter().map(String::as_str).collect()),
        (Ledger::REQUESTS, "name") => {
            ("request", scenario.requests.iter().map(|request| &*request.name).collect())
        }
        (Ledger::REQUESTS, "outcome") => ("outcome", Outcome::VARIANTS.to_vec()),
        (Ledger::REQUESTS, "error") => ("error", Condition::VARIANTS.to_vec()),
        _ => return None,
    })
}

/// Where a claim spells out a text. A parameter's value has no such place.
fn literal(claim: &Claim, text: &str) -> Option<Span> {
    let find = |node: &ast::Expr| match node {
        ast::Expr::Value(value) if value.value.clone().into_string().as_deref() == Some(text) => {
            ControlFlow::Break(Span::of(node))
        }
        _ => ControlFlow::Continue(()),
    };
    let found = match claim {
        Claim::Assert(claim) => traverse::expressions(&**claim, find),
        Claim::NoRows(query) => traverse::expressions(&**query, find),
        Claim::Opaque { .. } => return None,
    };
    found.break_value()?
}
