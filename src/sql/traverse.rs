//! Walks sqlparser's trees.
//!
//! Its traversal is some two thousand generic functions, compiled anew for each type of visitor,
//! which would double racelab's size and build time. Here all visitors share one copy.

#![expect(clippy::disallowed_methods, reason = "this is the one place that may")]

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};

use sqlparser::ast::{
    Expr, Ident, ObjectName, Query, Select, Statement, TableFactor, ValueWithSpan, Visit, VisitMut, Visitor,
    VisitorMut,
};

/// For a visitor that never breaks off.
pub const GO_ON: ControlFlow<Infallible> = Continue(());

/// The one visitor that sqlparser sees.
struct Shared<'a, V: ?Sized>(&'a mut V);

/// Lets any visitor stand behind it, by keeping the value with which that visitor broke off.
struct Catching<'a, V, B>(&'a mut V, Option<B>);

/// A closure on every expression.
struct OnExpressions<F>(F);

/// A closure on every statement.
struct OnStatements<F>(F);

macro_rules! forward {
    ($visitor:ident, $($mutable:ident)?) => {
        forward!($visitor:
            pre_visit_expr(&$($mutable)? Expr), post_visit_expr(&$($mutable)? Expr),
            pre_visit_query(&$($mutable)? Query), post_visit_query(&$($mutable)? Query),
            pre_visit_select(&$($mutable)? Select), post_visit_select(&$($mutable)? Select),
            pre_visit_table_factor(&$($mutable)? TableFactor), post_visit_table_factor(&$($mutable)? TableFactor),
            pre_visit_statement(&$($mutable)? Statement), post_visit_statement(&$($mutable)? Statement),
            pre_visit_relation(&$($mutable)? ObjectName),
            pre_visit_ident(&$($mutable)? Ident),
            pre_visit_value(&$($mutable)? ValueWithSpan));
    };
    ($visitor:ident: $($hook:ident($node:ty)),*) => {
        impl $visitor for Shared<'_, dyn $visitor<Break = ()> + '_> {
            type Break = ();

            $(fn $hook(&mut self, node: $node) -> ControlFlow<()> {
                self.0.$hook(node)
            })*
        }

        impl<V: $visitor> $visitor for Catching<'_, V, V::Break> {
            type Break = ();

            $(fn $hook(&mut self, node: $node) -> ControlFlow<()> {
                self.0.$hook(node).map_break(|reason| self.1 = Some(reason))
            })*
        }
    };
}

forward!(Visitor,);
forward!(VisitorMut, mut);

/// `node.visit(visitor)`, for the hooks that are forwarded above.
pub fn with<V: Visitor>(node: &impl Visit, visitor: &mut V) -> ControlFlow<V::Break> {
    let mut catching = Catching(visitor, None);
    let _ = node.visit(&mut Shared::<dyn Visitor<Break = ()>>(&mut catching));
    catching.1.map_or(Continue(()), Break)
}

pub fn with_mut<V: VisitorMut>(node: &mut impl VisitMut, visitor: &mut V) -> ControlFlow<V::Break> {
    let mut catching = Catching(visitor, None);
    let _ = node.visit(&mut Shared::<dyn VisitorMut<Break = ()>>(&mut catching));
    catching.1.map_or(Continue(()), Break)
}

/// Visits each expression before those inside it.
pub fn expressions<B>(node: &impl Visit, visit: impl FnMut(&Expr) -> ControlFlow<B>) -> ControlFlow<B> {
    with(node, &mut OnExpressions(visit))
}

/// Visits each expression after those inside it.
pub fn expressions_mut<B>(
    node: &mut impl VisitMut,
    visit: impl FnMut(&mut Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    with_mut(node, &mut OnExpressions(visit))
}

/// Visits a statement, and then the statements in its `WITH`.
pub fn statements<B>(node: &Statement, visit: impl FnMut(&Statement) -> ControlFlow<B>) -> ControlFlow<B> {
    with(node, &mut OnStatements(visit))
}

/// Visits the statements in a statement's `WITH`, and then the statement.
pub fn statements_mut<B>(
    node: &mut Statement,
    visit: impl FnMut(&mut Statement) -> ControlFlow<B>,
) -> ControlFlow<B> {
    with_mut(node, &mut OnStatements(visit))
}

impl<B, F: FnMut(&Expr) -> ControlFlow<B>> Visitor for OnExpressions<F> {
    type Break = B;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

impl<B, F: FnMut(&mut Expr) -> ControlFlow<B>> VisitorMut for OnExpressions<F> {
    type Break = B;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<B> {
        self.0(expr)
    }
}

impl<B, F: FnMut(&Statement) -> ControlFlow<B>> Visitor for OnStatements<F> {
    type Break = B;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<B> {
        self.0(statement)
    }
}

impl<B, F: FnMut(&mut Statement) -> ControlFlow<B>> VisitorMut for OnStatements<F> {
    type Break = B;

    fn post_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<B> {
        self.0(statement)
    }
}
