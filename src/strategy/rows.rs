//! Which rows a statement is about: its tables, and what its `WHERE` says of each.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{
    self, BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, SelectItem, TableFactor,
    TableWithJoins,
};

use super::inspect::{self};
use crate::schema::{Catalog, ColumnId, Table, TableId};
use crate::script::{Kind, name_ident, sql_text};
use crate::sql::traverse::GO_ON;
use crate::sql::{Dialect, last_part, traverse};

/// A table of the catalog, as one statement names it.
#[derive(Clone)]
pub struct Source {
    pub table: TableId,
    pub name: ObjectName,
    pub alias: Option<Ident>,
    /// On the side of an outer join that may be missing.
    pub optional: bool,
}

/// What a `FROM` clause holds.
#[derive(Default)]
pub struct Sources {
    pub tables: Vec<Source>,
    /// Whether there is also a subquery, a function or the like.
    pub has_others: bool,
    /// Whether a join is `NATURAL` or has `USING`.
    pub merges_columns: bool,
}

impl Sources {
    pub fn of<'a>(from: impl IntoIterator<Item = &'a TableWithJoins>, catalog: &Catalog) -> Self {
        let mut sources = Self::default();
        from.into_iter().for_each(|joined| sources.add_joined(joined, catalog));
        sources
    }

    fn add_joined(&mut self, joined: &TableWithJoins, catalog: &Catalog) {
        let first = self.tables.len();
        self.add(&joined.relation, catalog);
        for join in &joined.joins {
            let middle = self.tables.len();
            self.add(&join.relation, catalog);
            let (optional, constraint) = match &join.join_operator {
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (middle..self.tables.len(), on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (first..middle, on),
                JoinOperator::FullOuter(on) => (first..self.tables.len(), on),
                JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::StraightJoin(on) => {
                    (0..0, on)
                }
                _ => continue,
            };
            self.tables[optional].iter_mut().for_each(|source| source.optional = true);
            self.merges_columns |= !matches!(constraint, JoinConstraint::On(_) | JoinConstraint::None);
        }
    }

    fn add(&mut self, factor: &TableFactor, catalog: &Catalog) {
        match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.add_joined(table_with_joins, catalog)
            }
            TableFactor::Table { name, alias, args: None, .. } => {
                let source = Source::named(name, alias.as_ref().map(|alias| &alias.name), catalog);
                self.has_others |= source.is_none();
                self.tables.extend(source);
            }
            _ => self.has_others = true,
        }
    }

    /// Whether an expression reads only these tables, and can be evaluated again.
    pub fn suffice_for(&self, expr: &Expr, catalog: &Catalog) -> bool {
        let is_foreign =
            |expr: &Expr| self.tables.iter().all(|source| source.column(expr, catalog).is_none());
        inspect::is_stable(expr) && !inspect::any_expr(expr, |expr| is_column(expr) && is_foreign(expr))
    }
}

impl Source {
    pub fn named(name: &ObjectName, alias: Option<&Ident>, catalog: &Catalog) -> Option<Self> {
        Some(Self {
            table: catalog.find_table(name)?,
            name: name.clone(),
            alias: alias.cloned(),
            optional: false,
        })
    }

    /// What stands before the dot in a reference to one of its columns.
    pub fn qualifier(&self) -> Ident {
        let own = last_part(&self.name);
        self.alias.as_ref().or(own).expect("a table of the catalog has a plain name").clone()
    }

    pub fn is_called(&self, name: &Ident, dialect: Dialect) -> bool {
        dialect.refers_to(name, &dialect.name_of(&self.qualifier()))
    }

    /// The column of this table that an expression is.
    pub fn column(&self, expr: &Expr, catalog: &Catalog) -> Option<ColumnId> {
        let name = match expr {
            Expr::Nested(inner) => return self.column(inner, catalog),
            Expr::Identifier(name) => name,
            Expr::CompoundIdentifier(parts) => match &parts[..] {
                [.., table, name] if self.is_called(table, catalog.dialect) => name,
                _ => return None,
            },
            _ => return None,
        };
        catalog.tables[self.table].find_column(name, catalog.dialect)
    }

    /// The variables that a `SELECT` sets to columns of this table, and to nothing else.
    pub fn selected(
        &self,
        select: &ast::Select,
        all: &Sources,
        catalog: &Catalog,
    ) -> Vec<(ColumnId, String)> {
        let mut outputs = Vec::new();
        for item in &select.projection {
            if let (Some(expr), Some(name)) = (inspect::item_expr(item), inspect::item_variable(item)) {
                outputs.push((self.column(expr, catalog), name));
                continue;
            }
            for source in all.tables.iter().filter(|source| source.is_covered_by(item, catalog.dialect)) {
                let is_this = source.is_called(&self.qualifier(), catalog.dialect);
                let columns = catalog.tables[source.table].columns.iter().enumerate();
                outputs
                    .extend(columns.map(|(id, column)| (is_this.then_some(id), column.name.to_lowercase())));
            }
        }
        let repeated = outputs.iter().map(|(_, name)| name.clone()).duplicates().collect_vec();
        let unambiguous = outputs.into_iter().filter(|(_, name)| !repeated.contains(name));
        unambiguous.filter_map(|(column, name)| Some((column?, name))).collect()
    }

    /// Whether an item is a wildcard that stands for this table's columns.
    pub fn is_covered_by(&self, item: &SelectItem, dialect: Dialect) -> bool {
        match item {
            SelectItem::Wildcard(_) => true,
            SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), _) => name
                .0
                .last()
                .and_then(|part| part.as_ident())
                .is_some_and(|name| self.is_called(name, dialect)),
            _ => false,
        }
    }

    /// The conditions that a `WHERE` joins with `AND`.
    pub fn terms(&self, selection: Option<&Expr>, catalog: &Catalog) -> Vec<Term> {
        conjuncts(selection).into_iter().map(|expr| self.term(expr, catalog)).collect()
    }

    fn term(&self, expr: &Expr, catalog: &Catalog) -> Term {
        let pin = |column: &Expr, value: &Expr| Pin::new(self.column(column, catalog)?, value);
        let pin = match expr {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                pin(left, right).or_else(|| pin(right, left))
            }
            Expr::In { expr, target: ast::InTarget::List(list), negated: false, .. } if list.len() == 1 => {
                pin(expr, &list[0])
            }
            _ => None,
        };
        if let Some(pin) = pin {
            return pin.into_term(&catalog.tables[self.table], catalog.dialect);
        }
        let mut is_local = inspect::is_stable(expr);
        let mut expr = expr.clone();
        let ControlFlow::Continue(()) = traverse::expressions_mut(&mut expr, |expr| {
            match self.column(expr, catalog) {
                Some(column) => *expr = column_expr(&catalog.tables[self.table], column, catalog.dialect),
                None => is_local &= !is_column(expr),
            }
            GO_ON
        });
        Term { expr, pin: None, is_local }
    }
}

/// One condition of a `WHERE`, with the columns of one table spelt so that equal conditions compare equal.
#[derive(Clone, PartialEq)]
pub struct Term {
    pub expr: Expr,
    pub pin: Option<Pin>,
    /// Whether it reads that table alone, and can be evaluated again.
    pub is_local: bool,
}

/// `column = value`, where the value is the same for every row.
#[derive(Clone, PartialEq)]
pub struct Pin {
    pub column: ColumnId,
    pub value: Expr,
}

impl Pin {
    pub fn new(column: ColumnId, value: &Expr) -> Option<Self> {
        (inspect::is_stable(value) && !inspect::any_expr(value, is_column))
            .then(|| Self { column, value: value.clone() })
    }

    /// Whether its value is the variable that its column was `selected` into.
    pub fn is_among(&self, selected: &[(ColumnId, String)]) -> bool {
        let variable = inspect::plain_variable(&self.value);
        selected.iter().any(|(column, name)| *column == self.column && variable == Some(name))
    }

    pub fn into_term(self, table: &Table, dialect: Dialect) -> Term {
        let left = Box::new(column_expr(table, self.column, dialect));
        let expr = Expr::BinaryOp { left, op: BinaryOperator::Eq, right: Box::new(self.value.clone()) };
        Term { expr, pin: Some(self), is_local: true }
    }
}

fn column_expr(table: &Table, column: ColumnId, dialect: Dialect) -> Expr {
    Expr::Identifier(name_ident(&table.columns[column].name, dialect))
}

fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

/// The sets of columns that each tell one row from all others, the primary key first.
pub fn keys(table: &Table) -> Vec<Vec<ColumnId>> {
    let unique = table.indexes.iter().filter(|index| index.unique && index.predicate.is_none());
    unique.sorted_by_key(|index| !index.primary).filter_map(|index| index.columns()).collect()
}

/// One term for each column of the key, if each has one that pins it and passes the test.
pub fn pinning(key: &[ColumnId], terms: &[Term], test: impl Fn(&Pin) -> bool) -> Option<Vec<Term>> {
    let pins = |term: &Term, column| term.pin.as_ref().is_some_and(|pin| pin.column == column && test(pin));
    key.iter().map(|&column| terms.iter().find(|term| pins(term, column)).cloned()).collect()
}

pub fn conjuncts(selection: Option<&Expr>) -> Vec<&Expr> {
    match selection {
        Some(Expr::Nested(inner)) => conjuncts(Some(inner)),
        Some(Expr::BinaryOp { left, op: BinaryOperator::And, right }) => {
            [conjuncts(Some(left)), conjuncts(Some(right))].concat()
        }
        other => other.into_iter().collect(),
    }
}

/// The conditions joined with `AND`, with parentheses where they are needed.
pub fn conjunction<'a>(conditions: impl IntoIterator<Item = &'a Expr>) -> Option<Expr> {
    let operands = conditions.into_iter().map(|condition| match condition {
        Expr::BinaryOp { op: BinaryOperator::Or | BinaryOperator::Xor, .. } => {
            Expr::Nested(Box::new(condition.clone()))
        }
        _ => condition.clone(),
    });
    operands.reduce(|left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    })
}

/// ` WHERE a AND b`, or nothing.
pub fn where_text<'a>(conditions: impl IntoIterator<Item = &'a Expr>, dialect: Dialect) -> String {
    conjunction(conditions).map(|all| format!(" WHERE {}", sql_text(&all, dialect))).unwrap_or_default()
}

/// The variables that a statement may give another value. `SELECT id … WHERE id = :id` leaves
/// `:id` as it is, unless it finds no row.
pub fn reassigned(kind: &Kind, catalog: &Catalog) -> Vec<String> {
    let mut names = inspect::assigned(kind, catalog);
    if let Some(ast::Statement::Query(query)) = kind.data()
        && let ast::SetExpr::Select(select) = &*query.body
    {
        let sources = Sources::of(&select.from, catalog);
        for source in &sources.tables {
            let selected = source.selected(select, &sources, catalog);
            for pin in
                source.terms(select.selection.as_ref(), catalog).into_iter().filter_map(|term| term.pin)
            {
                names.retain(|name| {
                    !pin.is_among(&selected) || inspect::plain_variable(&pin.value) != Some(name)
                });
            }
        }
    }
    names
}
