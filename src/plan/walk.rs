//! Ways to look through a plan, for the analyses that run at load.

use super::{Assignment, OnConflict, Plan, Query, Relation, Scan, Selection, Slot, Source, Subquery, Target};
use crate::schema::Catalog;
use crate::sql::expr::{Aggregate, ColumnRef, Expr, Special, SubqueryUse};

/// A place where a statement updates rows.
pub struct UpdateSite<'a> {
    pub target: &'a Target,
    pub assignments: &'a [Assignment],
    pub conditions: Vec<&'a Expr>,
}

impl Plan {
    /// Every query in the statement, at any depth.
    pub fn queries(&self) -> Vec<&Query> {
        let subqueries = self.subqueries.iter().map(|subquery| &subquery.query);
        let mut found: Vec<&Query> = std::iter::once(&self.root).chain(subqueries).collect();
        let mut next = 0;
        while let Some(&query) = found.get(next) {
            match query {
                Query::Combine(combine) => found.extend([&combine.left, &combine.right]),
                Query::Insert(insert) => found.push(&insert.rows),
                _ => {}
            }
            next += 1;
        }
        found
    }

    pub fn selections(&self) -> impl Iterator<Item = &Selection> {
        self.queries().into_iter().filter_map(Query::selection)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.selections().flat_map(|selection| &selection.sources)
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.sources().filter_map(Source::scan)
    }

    pub fn update_sites(&self) -> impl Iterator<Item = UpdateSite<'_>> {
        self.queries().into_iter().filter_map(|query| match query {
            Query::Modify(modify) => Some(UpdateSite {
                target: &modify.target,
                assignments: modify.assignments.as_ref()?,
                conditions: modify.selection.conditions().collect(),
            }),
            Query::Insert(insert) => match &insert.on_conflict {
                OnConflict::Update { assignments, filter, .. } => Some(UpdateSite {
                    target: &insert.target,
                    assignments,
                    conditions: filter.iter().collect(),
                }),
                _ => None,
            },
            _ => None,
        })
    }

    /// Visits every node of every expression in the statement.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Expr)) {
        self.queries().into_iter().for_each(|query| query.visit(visitor));
    }

    /// The columns that the statement reads of the rows in a slot.
    pub fn columns_read(&self, slot: Slot) -> Vec<usize> {
        let mut columns = Vec::new();
        self.visit(&mut |node| match node {
            Expr::Column(column) if column.slot == slot => columns.push(column.column),
            _ => {}
        });
        columns
    }

    /// The column defaults that the statement's writes may evaluate.
    pub fn defaults<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Expr> {
        self.queries().into_iter().flat_map(move |query| {
            let columns = query
                .target()
                .into_iter()
                .flat_map(|target| catalog.tables[target.table].columns.iter().enumerate());
            columns.flat_map(move |(id, column)| {
                let is_left_out = matches!(query, Query::Insert(insert) if insert.places[id].is_none());
                column.default.iter().filter(move |_| is_left_out).chain(&column.on_update)
            })
        })
    }

    /// Whether the statement calls a function that `is_it` picks.
    pub fn calls(&self, is_it: impl Fn(Special) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |node| found |= matches!(node, Expr::Special(function, _) if is_it(*function)));
        found
    }

    /// Visits every node of `expr` and of the subqueries that it runs.
    pub fn visit_through(&self, expr: &Expr, visitor: &mut dyn FnMut(&Expr)) {
        expr.visit(&mut |node| {
            visitor(node);
            if let Expr::Subquery(query, _) = node {
                self.subqueries[*query].query.visit(&mut |inner| self.visit_through(inner, visitor));
            }
        });
    }

    /// The expressions that fill a column of a subquery in `FROM`, or of an upsert's proposed row.
    pub fn definitions(&self, ColumnRef { slot, column }: ColumnRef) -> Vec<&Expr> {
        let derived = self.sources().find_map(|source| match source.relation {
            Relation::Query(id) if source.slot == slot => Some(self.subqueries[id].query.column(column)),
            _ => None,
        });
        let proposed = || {
            self.queries().into_iter().find_map(|query| {
                let Query::Insert(insert) = query else { return None };
                let is_it =
                    matches!(insert.on_conflict, OnConflict::Update { proposed, .. } if proposed == slot);
                is_it.then(|| Some(insert.rows.column(insert.places[column]?)))?
            })
        };
        derived.or_else(proposed).unwrap_or_default()
    }
}

/// The table columns that `expr` takes its value from through scalar subqueries.
pub(super) fn subquery_origins(subqueries: &[Subquery], expr: &Expr) -> Vec<ColumnRef> {
    let mut origins = Vec::new();
    expr.visit(&mut |node| {
        if let Expr::Subquery(query, SubqueryUse::Scalar) = node {
            origins.extend(subqueries[*query].columns.iter().flat_map(|column| &column.origins));
        }
    });
    origins
}

impl Query {
    pub fn selection(&self) -> Option<&Selection> {
        match self {
            Self::Select(select) => Some(&select.selection),
            Self::Modify(modify) => Some(&modify.selection),
            _ => None,
        }
    }

    /// The query's select or `RETURNING` list, if it has one.
    pub fn outputs(&self) -> &[Expr] {
        match self {
            Self::Select(select) => &select.outputs,
            _ => self.target().map_or(&[], |target| &target.returning),
        }
    }

    /// Whether the query's result can depend on the order in which it meets its rows.
    pub fn shows_order(&self) -> bool {
        let Self::Select(select) = self else { return false };
        let Selection { limit, offset, order, .. } = &select.selection;
        let mut aggregates = select.grouping.iter().flat_map(|grouping| &grouping.aggregates);
        (order.is_empty() && (limit.is_some() || offset.is_some()))
            || aggregates.any(Aggregate::depends_on_order)
    }

    /// The expressions that fill one of the query's columns.
    pub fn column(&self, place: usize) -> Vec<&Expr> {
        match self {
            Self::Values(rows) => rows.iter().map(|row| &row[place]).collect(),
            Self::Combine(combine) => [combine.left.column(place), combine.right.column(place)].concat(),
            _ => vec![&self.outputs()[place]],
        }
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Insert(insert) => Some(&insert.target),
            Self::Modify(modify) => Some(&modify.target),
            _ => None,
        }
    }

    /// Visits the expressions of this query alone.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Expr)) {
        let mut roots: Vec<&Expr> = self.selection().map(Selection::expressions).unwrap_or_default();
        roots.extend(self.outputs());
        match self {
            Self::Select(select) => {
                roots.extend(select.distinct.iter().flatten().map(|(key, _)| key));
                if let Some(grouping) = &select.grouping {
                    roots.extend(grouping.keys.iter().map(|(key, _)| key).chain(&grouping.having));
                    grouping.aggregates.iter().for_each(|aggregate| aggregate.visit(visitor));
                }
            }
            Self::Values(rows) => roots.extend(rows.iter().flatten()),
            Self::Combine(_) => {}
            Self::Insert(insert) => {
                if let OnConflict::Update { assignments, filter, .. } = &insert.on_conflict {
                    roots.extend(assignments.iter().map(|assignment| &assignment.value).chain(filter));
                }
            }
            Self::Modify(modify) => {
                roots.extend(modify.assignments.iter().flatten().map(|assignment| &assignment.value));
            }
        }
        roots.into_iter().for_each(|root| root.visit(visitor));
    }
}

impl Selection {
    pub fn conditions(&self) -> impl Iterator<Item = &Expr> {
        self.filter.iter().chain(self.sources.iter().flat_map(Source::conditions))
    }

    fn expressions(&self) -> Vec<&Expr> {
        let mut roots: Vec<&Expr> = self.conditions().chain(&self.limit).chain(&self.offset).collect();
        roots.extend(self.order.iter().map(|key| &key.value));
        for source in &self.sources {
            match &source.relation {
                Relation::Series(arguments) => roots.extend(arguments.iter()),
                Relation::Unnest { arrays, .. } => roots.extend(arrays),
                Relation::Table(_) | Relation::Query(_) | Relation::External(_) => {}
            }
        }
        roots
    }
}
