//! Small questions about SQL and the variables around it.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{
    self, Expr, GroupByExpr, Ident, Query, Select, SelectItem, SetExpr, TableFactor, Value, Visit, VisitMut,
    Visitor, VisitorMut,
};

use crate::schema::{Catalog, TableId};
use crate::script::Kind;
use crate::sql::expr::{column_name, contains_aggregate};
use crate::sql::traverse;
use crate::sql::traverse::GO_ON;

/// Functions that can answer differently a second time, or that change something.
const VOLATILE: &str = "now current_timestamp current_date current_time localtime localtimestamp sysdate curdate \
                        curtime utc_timestamp utc_date utc_time unix_timestamp statement_timestamp clock_timestamp \
                        transaction_timestamp random rand zipf uuid uuidv4 gen_random_uuid uuid_generate_v4 nextval \
                        currval setval lastval last_insert_id get_lock release_lock";

struct Queries<F>(F);

impl<F: FnMut(&Query)> Visitor for Queries<F> {
    type Break = Infallible;

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        (self.0)(query);
        GO_ON
    }
}

impl<F: FnMut(&mut Query)> VisitorMut for Queries<F> {
    type Break = Infallible;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        (self.0)(query);
        GO_ON
    }
}

/// Visits each query after those inside it.
pub fn each_query(node: &impl Visit, visit: impl FnMut(&Query)) {
    let ControlFlow::Continue(()) = traverse::with(node, &mut Queries(visit));
}

pub fn each_query_mut(node: &mut impl VisitMut, visit: impl FnMut(&mut Query)) {
    let ControlFlow::Continue(()) = traverse::with_mut(node, &mut Queries(visit));
}

pub fn each_factor(node: &impl Visit, visit: impl FnMut(&TableFactor)) {
    struct Factors<F>(F);

    impl<F: FnMut(&TableFactor)> Visitor for Factors<F> {
        type Break = Infallible;

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
            (self.0)(factor);
            GO_ON
        }
    }

    let ControlFlow::Continue(()) = traverse::with(node, &mut Factors(visit));
}

/// The body's one `SELECT`, or the operands of its `UNION` that have no parentheses of their own.
pub fn operands(body: &mut SetExpr) -> Vec<&mut SetExpr> {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().flat_map(|side| operands(side)).collect()
        }
        SetExpr::Select(_) => vec![body],
        _ => Vec::new(),
    }
}

pub fn any_expr(node: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    traverse::expressions(
        node,
        |expr| if test(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
    )
    .is_break()
}

/// Every name and every variable that is written in a node, in lower case.
#[derive(Default)]
pub struct Words {
    pub names: Vec<String>,
    pub variables: Vec<String>,
}

impl Words {
    pub fn of(node: &impl Visit) -> Self {
        let mut words = Self::default();
        let ControlFlow::Continue(()) = traverse::with(node, &mut words);
        words
    }

    /// Those of a statement itself, outside any body.
    pub fn of_statement(kind: &Kind) -> Self {
        let mut words = kind.data().map(Self::of).unwrap_or_default();
        for expr in kind.expressions() {
            let ControlFlow::Continue(()) = traverse::with(expr, &mut words);
        }
        words
    }
}

impl Visitor for Words {
    type Break = Infallible;

    fn pre_visit_ident(&mut self, ident: &Ident) -> ControlFlow<Infallible> {
        self.names.push(ident.value.to_lowercase());
        GO_ON
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        self.variables.extend(variable(expr).map(str::to_owned));
        GO_ON
    }
}

fn variable(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) => name.strip_prefix(':'),
        _ => None,
    }
}

/// The variable that an expression is, but for parentheses and casts.
pub fn plain_variable(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => plain_variable(inner),
        _ => variable(expr),
    }
}

pub fn uses_rows(kind: &Kind) -> bool {
    Words::of_statement(kind).variables.iter().any(|name| name == "rows")
}

/// Whether a node calls a function whose name, in lower case, passes the test.
pub fn calls(node: &impl Visit, test: impl Fn(&str) -> bool) -> bool {
    any_expr(node, |expr| matches!(expr, Expr::Function(_)) && test(&column_name(expr).to_lowercase()))
}

/// Whether evaluating it once more, on the same row, is harmless and gives the same value.
pub fn is_stable(expr: &Expr) -> bool {
    let mut queries = 0;
    each_query(expr, |_| queries += 1);
    queries == 0
        && !calls(expr, |name| name.contains("advisory") || VOLATILE.split(' ').any(|known| known == name))
}

/// The `SELECT` of a query whose every row comes from one row of each table.
pub fn row_by_row(query: &Query) -> Option<&Select> {
    let SetExpr::Select(select) = &*query.body else { return None };
    let is_window = |expr: &Expr| matches!(expr, Expr::Function(function) if function.over.is_some());
    let merges_rows = matches!(select.distinct, Some(ast::Distinct::Distinct | ast::Distinct::On(_)))
        || select.having.is_some()
        || !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
        || select.projection.iter().filter_map(item_expr).any(contains_aggregate)
        || any_expr(&select.projection, is_window)
        || calls(&select.projection, |name| matches!(name, "unnest" | "generate_series"));
    (!merges_rows).then_some(select)
}

/// `None` for a wildcard.
pub fn item_expr(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// The variable that an item sets, unless it is a wildcard.
pub fn item_variable(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.to_lowercase()),
        _ => item_expr(item).map(|expr| column_name(expr).to_lowercase()),
    }
}

/// The tables that a node names, once for each mention.
pub fn tables(node: &impl Visit, catalog: &Catalog) -> Vec<TableId> {
    let mut tables = Vec::new();
    let ControlFlow::Continue(()) = traverse::relations(node, |name| {
        tables.extend(catalog.find_table(name));
        GO_ON
    });
    tables
}

/// The tables that a statement's queries name.
pub fn tables_read(statement: &ast::Statement, catalog: &Catalog) -> Vec<TableId> {
    let mut read = Vec::new();
    each_query(statement, |query| {
        if !matches!(*query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_)) {
            read.extend(tables(query, catalog));
        }
    });
    read
}

/// The variables that a statement sets, apart from `:rows`. For a wildcard it may name too many.
pub fn assigned(kind: &Kind, catalog: &Catalog) -> Vec<String> {
    let data = match (kind, kind.data()) {
        (Kind::Let { name, .. }, _) => return vec![name.clone()],
        (_, Some(data)) => data,
        _ => return Vec::new(),
    };
    let mut names = Vec::new();
    for item in output(data) {
        if let Some(name) = item_variable(item) {
            names.push(name);
            continue;
        }
        let columns = tables(data, catalog).into_iter().flat_map(|table| &catalog.tables[table].columns);
        names.extend(columns.map(|column| column.name.to_lowercase()));
        let mut queries = 0;
        each_query(data, |_| queries += 1);
        if queries > 1 {
            names.extend(Words::of(data).names);
        }
    }
    names
}

fn output(statement: &ast::Statement) -> &[SelectItem] {
    fn of_body(body: &SetExpr) -> &[SelectItem] {
        match body {
            SetExpr::Select(select) => &select.projection,
            SetExpr::Query(query) => of_body(&query.body),
            SetExpr::SetOperation { left, .. } => of_body(left),
            SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) => output(write),
            _ => &[],
        }
    }
    match statement {
        ast::Statement::Query(query) => of_body(&query.body),
        ast::Statement::Insert(ast::Insert { returning, .. })
        | ast::Statement::Update(ast::Update { returning, .. })
        | ast::Statement::Delete(ast::Delete { returning, .. }) => returning.as_deref().unwrap_or_default(),
        _ => &[],
    }
}
