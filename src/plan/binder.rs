//! Name resolution: which slot and column an identifier means, through nested scopes.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{self, Ident};

use super::hints::Hints;
use super::other_index::unmodelled_index;
use super::table_locks::table_locks;
use super::unmodelled::refuse_unmodelled_plans;
use super::{Optimizer, Output, Plan, Query, QueryBlock, Relation, Relay, Slot, Subquery, walk};
use crate::limits;
use crate::schema::{Catalog, TableId, is_implied};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{self, Aggregate, ColumnRef, Expr, Names, QueryId, SequenceId, Special, Typed};
use crate::sql::{Dialect, Row, TableLock, Type, traverse};

pub(super) type Result<T> = std::result::Result<T, Diagnostic>;

/// A query and the columns that it yields.
pub(super) type BoundQuery = (Query, Vec<Output>);

/// A read-only table from outside the catalog, such as `lab.requests`.
#[derive(Clone, Debug)]
pub struct External {
    pub schema: Option<String>,
    pub name: String,
    pub columns: Vec<(String, Type)>,
}

impl External {
    /// The tables outside the catalog that a script can read.
    pub fn of_scripts() -> [Self; 2] {
        [None, Some("pg_catalog")].map(prepared_table)
    }
}

/// `pg_prepared_xacts`, which lists the prepared transactions.
pub fn prepared_table(schema: Option<&str>) -> External {
    let columns = vec![("gid".to_owned(), Type::TEXT)];
    External { schema: schema.map(str::to_owned), name: "pg_prepared_xacts".to_owned(), columns }
}

/// Turns one parsed statement into a [`Plan`].
pub struct Binder<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) externals: &'a [External],
    variables: &'a mut dyn FnMut(&str) -> Result<Expr>,
    pub(super) scopes: Vec<Scope>,
    pub(super) with_queries: Vec<(String, QueryId)>,
    pub(super) subqueries: Vec<Subquery>,
    pub(super) slots: Vec<(Option<TableId>, Vec<Output>)>,
    /// Every column named so far.
    pub(super) referenced: Vec<ColumnRef>,
    pub(super) tables: Vec<(TableId, TableLock)>,
    pub(super) hints: Hints,
    /// The slots of the tables that are updated or deleted from.
    pub(super) targets: Vec<Slot>,
    pub(super) optimizer: Option<&'a Optimizer<'a>>,
    /// Whether the order of the statement's rows may decide that of locks: it writes, or a loop follows them.
    pub(super) order_shows: bool,
    relays: Vec<Relay>,
    blocks: Vec<QueryBlock>,
    stores_values: bool,
}

/// The names that one `SELECT` or write brings in.
#[derive(Default)]
pub(super) struct Scope {
    pub relations: Vec<(String, Slot)>,
    /// Columns that need their table's name: the right side of a `USING`, and `excluded`.
    pub shadowed: Vec<ColumnRef>,
    /// Output names, where a clause may use them.
    pub aliases: Vec<(String, Typed)>,
    /// While aggregates are allowed, the slot for their results and the calls so far.
    pub aggregates: Option<(Slot, Vec<Aggregate>)>,
    /// The row that an upsert would have inserted.
    pub proposed: Option<Slot>,
    pub block: QueryBlock,
}

impl<'a> Binder<'a> {
    pub fn new(
        catalog: &'a Catalog,
        externals: &'a [External],
        variables: &'a mut dyn FnMut(&str) -> Result<Expr>,
    ) -> Self {
        Self {
            catalog,
            externals,
            variables,
            scopes: Vec::new(),
            with_queries: Vec::new(),
            subqueries: Vec::new(),
            slots: Vec::new(),
            referenced: Vec::new(),
            tables: Vec::new(),
            hints: Hints::default(),
            targets: Vec::new(),
            optimizer: None,
            order_shows: false,
            relays: Vec::new(),
            blocks: Vec::new(),
            stores_values: false,
        }
    }

    /// Plans as a server would. `is_loop` tells that a loop runs once for each of the statement's rows.
    pub fn optimized(self, optimizer: Option<&'a Optimizer<'a>>, is_loop: bool) -> Self {
        Self { optimizer, order_shows: is_loop, ..self }
    }

    pub fn plan_statement(mut self, statement: &ast::Statement) -> Result<Plan> {
        let stop_at_write = |statement: &ast::Statement| match statement {
            ast::Statement::Query(_) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        self.order_shows |= traverse::statements(statement, stop_at_write).is_break();
        let root = self.statement(statement)?;
        let catalog = self.catalog;
        let plan = self.finish(root);
        refuse_unmodelled_plans(&plan, catalog)?;
        Ok(plan)
    }

    pub fn plan_query(mut self, query: &ast::Query) -> Result<Plan> {
        let root = self.query(query, None)?;
        Ok(self.finish(root))
    }

    /// A plan that yields one row, of these values.
    pub fn plan_values(mut self, values: &[&ast::Expr]) -> Result<Plan> {
        let row: Vec<Typed> = values.iter().map(|value| self.bind(value)).try_collect()?;
        let columns = row.iter().map(|value| self.output(String::new(), value)).collect();
        Ok(self.finish((Query::Values(vec![row.into_iter().map(|value| value.expr).collect()]), columns)))
    }

    pub(super) fn statement(&mut self, statement: &ast::Statement) -> Result<BoundQuery> {
        self.stores_values |= matches!(statement, ast::Statement::Insert(_) | ast::Statement::Update(_));
        match statement {
            ast::Statement::Query(query) => self.query(query, None),
            ast::Statement::Insert(insert) => self.insert(insert),
            ast::Statement::Update(update) => self.update(update),
            ast::Statement::Delete(delete) => self.delete(delete),
            _ => Err(Diagnostic::unsupported("this statement")),
        }
    }

    fn finish(self, (root, columns): BoundQuery) -> Plan {
        let mut plan = Plan {
            root,
            subqueries: self.subqueries,
            columns,
            relays: self.relays,
            blocks: self.blocks,
            slots: self.slots.into_iter().map(|(table, _)| table).collect(),
            tables: self.tables.into_iter().unique().collect(),
            ..Plan::default()
        };
        let externals = plan.sources().filter_map(|source| match source.relation {
            Relation::External(table) => Some(table),
            _ => None,
        });
        plan.externals = externals.unique().collect();
        plan.writes = plan.queries().iter().any(|query| query.target().is_some());
        plan.never_waits =
            !plan.writes && plan.scans().all(|scan| scan.lock.is_none()) && !plan.calls(Special::takes_lock);
        plan.calls_unlock =
            plan.calls(|function| matches!(function, Special::Unlock { .. } | Special::UnlockAll));
        if self.catalog.dialect == Dialect::Postgres {
            plan.lazy = plan.cut_short_by_a_limit();
        }
        plan.table_locks = table_locks(&plan, self.catalog);
        plan.unmodelled_index = unmodelled_index(&plan, self.catalog);
        plan.divisible = is_divisible(&plan, self.catalog);
        plan
    }

    pub(super) fn bind(&mut self, expr: &ast::Expr) -> Result<Typed> {
        expr::bind(expr, self)
    }

    pub(super) fn condition(&mut self, condition: &ast::Expr) -> Result<Expr> {
        expr::bind_condition(condition, self)
    }

    /// Whether other sessions could tell one plan for a scan from another.
    pub(super) fn plan_shows(&self, is_locking: bool) -> bool {
        self.optimizer.is_some_and(|optimizer| is_locking || self.order_shows || optimizer.is_serializable)
    }

    pub(super) fn rows_of_setup(&self, table: TableId) -> Vec<Row> {
        self.optimizer.map_or_else(Vec::new, |optimizer| (optimizer.rows)(table))
    }

    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("relations are bound inside a scope")
    }

    /// Opens the scope of the query block that starts at `keyword`.
    pub(super) fn open_block(&mut self, keyword: &AttachedToken, is_write: bool) {
        let block = QueryBlock { keyword: Some(keyword.0.span), is_write, ..QueryBlock::default() };
        self.scopes.push(Scope { block, ..Scope::default() });
    }

    pub(super) fn close_block(&mut self) {
        self.blocks.extend(self.scopes.pop().map(|scope| scope.block));
    }

    pub(super) fn new_slot(&mut self, columns: Vec<Output>) -> Slot {
        self.slots.push((None, columns));
        self.slots.len() - 1
    }

    pub(super) fn new_table_slot(&mut self, table: TableId) -> Slot {
        let slot = self.slots.len();
        let columns = self.catalog.tables[table].columns.iter().enumerate().map(|(column, definition)| {
            let inputs = definition.generated.iter().flat_map(Expr::columns).map(|input| input.column);
            let origins = inputs.chain([column]).map(|column| ColumnRef { slot, column }).collect();
            Output { name: definition.name.clone(), ty: definition.ty.clone(), origins }
        });
        self.slots.push((Some(table), columns.collect()));
        slot
    }

    /// A slot for the rows of a subquery in `FROM`. A query that reads the slot depends on the subquery's outer rows.
    pub(super) fn new_query_slot(&mut self, id: QueryId) -> Slot {
        let Subquery { columns, outer_slots, .. } = &self.subqueries[id];
        let (columns, outer_slots) = (columns.clone(), outer_slots.clone());
        self.referenced.extend(outer_slots.iter().map(|&slot| ColumnRef { slot, column: 0 }));
        let slot = self.new_slot(columns);
        self.relay_origins(slot, &outer_slots);
        slot
    }

    /// Gives a slot's origins slots of their own, except the origins that come with the outer rows.
    pub(super) fn relay_origins(&mut self, via: Slot, outer_slots: &[Slot]) {
        let mut columns = std::mem::take(&mut self.slots[via].1);
        for origin in columns.iter_mut().flat_map(|column| &mut column.origins) {
            let from = origin.slot;
            let holder = self.relays.iter().find(|relay| relay.to == from).map_or(from, |relay| relay.via);
            if outer_slots.contains(&holder) {
                continue;
            }
            let known = self.relays.iter().find(|relay| (relay.via, relay.from) == (via, from));
            origin.slot = known.map_or(self.slots.len(), |relay| relay.to);
            if known.is_none() {
                self.relays.push(Relay { via, from, to: origin.slot });
                self.slots.push((self.slots[from].0, Vec::new()));
            }
        }
        self.slots[via].1 = columns;
    }

    /// Lets the current scope name a slot.
    pub(super) fn expose(&mut self, name: &Ident, slot: Slot) -> Result<()> {
        let dialect = self.catalog.dialect;
        if self.scope().relations.iter().any(|(other, _)| dialect.refers_to(name, other)) {
            let error = Diagnostic::new(format!("the table name `{}` is used twice", name.value));
            return Err(error.at(Span::from_sql(name.span)).help("give one of them an alias"));
        }
        if is_implied(name, dialect) {
            let error = Diagnostic::new(format!("the name `{}` is reserved for a schema", name.value));
            return Err(error.at(Span::from_sql(name.span)).help("use another alias"));
        }
        self.scope().relations.push((dialect.name_of(name), slot));
        Ok(())
    }

    /// Binds a query that runs on demand, and notes which outer rows it depends on.
    pub(super) fn nested(&mut self, bind: impl FnOnce(&mut Self) -> Result<BoundQuery>) -> Result<QueryId> {
        let (first_slot, first_reference) = (self.slots.len(), self.referenced.len());
        let (query, columns) = bind(self)?;
        if self.slots.len() > limits::RELATIONS {
            let message = format!(
                "this reads tables and subqueries more often than the limit of {} times",
                limits::RELATIONS
            );
            return Err(Diagnostic::new(message).help("split it into several statements"));
        }
        let named = self.referenced[first_reference..].iter().map(|column| column.slot);
        let outer_slots = named.filter(|&slot| slot < first_slot).unique().collect();
        self.subqueries.push(Subquery { query, columns, outer_slots });
        Ok(self.subqueries.len() - 1)
    }

    pub(super) fn reference(&mut self, column: ColumnRef) -> Typed {
        self.referenced.push(column);
        Typed { expr: Expr::Column(column), ty: self.slots[column.slot].1[column.column].ty.clone() }
    }

    fn record_reference(&mut self, name: &Ident, columns: &[ColumnRef]) {
        for &ColumnRef { slot, column } in columns {
            if let Some(table) = self.scopes.iter_mut().find_map(|scope| scope.block.table_in(slot)) {
                table.references.push((name.span.end, column));
            }
        }
    }

    pub(super) fn output(&self, name: String, value: &Typed) -> Output {
        Output { name, ty: value.ty.clone(), origins: self.origins(&value.expr) }
    }

    pub(super) fn origins(&self, value: &Expr) -> Vec<ColumnRef> {
        let mut origins = walk::subquery_origins(&self.subqueries, value);
        value.visit(&mut |node| {
            if let Expr::Column(ColumnRef { slot, column }) = node {
                origins.extend(self.slots[*slot].1.get(*column).iter().flat_map(|column| &column.origins));
            }
        });
        origins.into_iter().unique().collect()
    }

    /// The slots whose rows `expr` reads.
    pub(super) fn slots_read_by(&self, expr: &Expr) -> Vec<Slot> {
        let mut slots = Vec::new();
        expr.visit(&mut |node| match node {
            Expr::Column(column) => slots.push(column.slot),
            Expr::Subquery(query, _) => slots.extend(&self.subqueries[*query].outer_slots),
            _ => {}
        });
        slots
    }

    /// The columns of `scope` that `table.*`, or a bare `*`, stands for.
    pub(super) fn columns_in(&self, scope: &Scope, table: Option<&Ident>) -> Vec<ColumnRef> {
        let named = |name: &str| table.is_none_or(|table| self.catalog.dialect.refers_to(table, name));
        let slots = scope.relations.iter().filter(|(name, _)| named(name)).map(|&(_, slot)| slot);
        slots
            .flat_map(|slot| (0..self.slots[slot].1.len()).map(move |column| ColumnRef { slot, column }))
            .filter(|column| table.is_some() || !scope.shadowed.contains(column))
            .collect()
    }

    pub(super) fn name_of(&self, column: ColumnRef) -> &str {
        &self.slots[column.slot].1[column.column].name
    }

    pub(super) fn unknown_relation(&self, name: &Ident) -> Diagnostic {
        let known = self.scopes.iter().flat_map(|scope| &scope.relations).map(|(name, _)| name);
        Diagnostic::unknown("table or alias", &name.value, known).at(Span::from_sql(name.span))
    }

    fn unknown_column(&mut self, table: Option<&Ident>, name: &Ident) -> Diagnostic {
        let known: Vec<ColumnRef> =
            self.scopes.iter().flat_map(|scope| self.columns_in(scope, table)).collect();
        if let Some(table) = table.filter(|_| known.is_empty()) {
            return self.unknown_relation(table);
        }
        if ["ctid", "xmin", "xmax"].iter().any(|system| name.value.eq_ignore_ascii_case(system)) {
            return Diagnostic::unsupported(format!("the system column `{}`", name.value)).help(
                "use the primary key or a version column; `:rows` tells whether `DO NOTHING` inserted",
            );
        }
        let names = known.iter().map(|&column| self.name_of(column)).unique().collect_vec();
        let error = Diagnostic::unknown("column", &name.value, &names);
        if let Some(quoted) = names.iter().find(|known| known.eq_ignore_ascii_case(&name.value)) {
            error.help(format!("it was created in quotes, so write `\"{quoted}\"`"))
        } else if (self.variables)(&name.value.to_lowercase()).is_ok() {
            error.help(format!("the variable is written `:{}`", name.value))
        } else if table.is_none() && name.quote_style == Some('"') {
            let hint = format!(
                "double quotes name a column; text is written `'{}'`",
                name.value.replace('\'', "''")
            );
            let help = error.help.iter().chain([&hint]).join("\n");
            error.help(help)
        } else {
            error
        }
    }
}

impl Names for Binder<'_> {
    fn dialect(&self) -> Dialect {
        self.catalog.dialect
    }

    fn writes(&self) -> bool {
        self.stores_values
    }

    fn column(&mut self, parts: &[Ident]) -> Result<Typed> {
        let dialect = self.catalog.dialect;
        let (table, name) = match parts {
            [name] => (None, name),
            [table, name] => (Some(table), name),
            [schema, table, name] if self.is_schema(schema) => (Some(table), name),
            _ => return Err(Diagnostic::new("a scenario cannot name anything outside its own tables")),
        };
        for scope in self.scopes.iter().rev() {
            let mut candidates = self.columns_in(scope, table);
            candidates.retain(|&column| dialect.refers_to(name, self.name_of(column)));
            match candidates[..] {
                [] => {}
                [column] => {
                    // A bare name stands for the columns on both sides of a `USING`.
                    let merged = scope.shadowed.iter().copied();
                    candidates
                        .extend(merged.filter(|&other| {
                            table.is_none() && dialect.refers_to(name, self.name_of(other))
                        }));
                    self.record_reference(name, &candidates);
                    return Ok(self.reference(column));
                }
                _ => {
                    let error = Diagnostic::new(format!("the column `{}` is ambiguous", name.value));
                    return Err(error.help("put its table's name before it"));
                }
            }
            let alias =
                scope.aliases.iter().find(|(alias, _)| table.is_none() && dialect.refers_to(name, alias));
            if let Some((_, value)) = alias {
                return Ok(value.clone());
            }
        }
        Err(self.unknown_column(table, name))
    }

    fn variable(&mut self, name: &str) -> Result<Typed> {
        Ok(Typed { expr: (self.variables)(name)?, ty: Type::Unknown })
    }

    fn subquery(&mut self, query: &ast::Query) -> Result<(QueryId, Vec<Type>)> {
        let id = self.nested(|binder| binder.query(query, None))?;
        Ok((id, self.subqueries[id].columns.iter().map(|column| column.ty.clone()).collect()))
    }

    fn aggregate(&mut self, call: Aggregate) -> Result<ColumnRef> {
        let Some((slot, calls)) = self.scopes.last_mut().and_then(|scope| scope.aggregates.as_mut()) else {
            return Err(Diagnostic::new("an aggregate cannot be used here").help("put it in a subquery"));
        };
        let mut is_nested = false;
        call.visit(&mut |node| is_nested |= matches!(node, Expr::Column(column) if column.slot == *slot));
        if is_nested {
            return Err(Diagnostic::new("aggregates cannot be nested"));
        }
        calls.push(call);
        Ok(ColumnRef { slot: *slot, column: calls.len() - 1 })
    }

    fn inserted_value(&mut self, name: &Ident) -> Result<Typed> {
        let Some(slot) = self.scopes.iter().rev().find_map(|scope| scope.proposed) else {
            return Err(Diagnostic::new("`VALUES(…)` belongs in `ON DUPLICATE KEY UPDATE`"));
        };
        let columns = &self.slots[slot].1;
        match columns.iter().position(|column| self.catalog.dialect.refers_to(name, &column.name)) {
            Some(column) => Ok(self.reference(ColumnRef { slot, column })),
            None => Err(self.unknown_column(None, name)),
        }
    }

    fn sequence(&self, name: &str) -> Result<SequenceId> {
        self.catalog.sequence(name)
    }

    fn user_type(&self, name: &Ident) -> Option<Type> {
        self.catalog.user_type(name)
    }
}

/// Refuses the first of these features that the statement uses.
pub(super) fn refuse<const N: usize>(features: [(bool, &str); N]) -> Result<()> {
    features
        .into_iter()
        .find(|&(used, _)| used)
        .map_or(Ok(()), |(_, name)| Err(Diagnostic::unsupported(name)))
}

fn is_divisible(plan: &Plan, catalog: &Catalog) -> bool {
    let mut rows_touched = 0;
    for scan in plan.scans() {
        rows_touched += if scan.access.is_single_row() { 1 } else { 2 };
    }
    for query in plan.queries() {
        let Some(target) = query.target() else { continue };
        let table = &catalog.tables[target.table];
        rows_touched += table.foreign_keys.len() + table.referenced_by.len();
        // Ids and times are drawn before the commit, so rows may appear in another order than theirs.
        let stamps = |function: Special| function.reads_clock() || matches!(function, Special::NextVal(_));
        let is_numbered = matches!(query, Query::Insert(_))
            && table.columns.iter().any(|column| column.auto_increment.is_some());
        rows_touched += usize::from(
            is_numbered || plan.calls(stamps) || plan.defaults(catalog).any(|value| value.calls(stamps)),
        );
        if let Query::Insert(insert) = query {
            rows_touched += if let Query::Values(rows) = &insert.rows { rows.len() } else { 2 };
        }
    }
    // A lock function runs after the snapshot is taken, so what the statement reads may be older.
    plan.visit(&mut |node| {
        rows_touched += usize::from(matches!(node, Expr::Special(special, _) if special.takes_lock()));
    });
    rows_touched > 1
}
