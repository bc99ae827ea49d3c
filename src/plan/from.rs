//! Binds `FROM` and `WHERE`: the sources of a join, and which condition each one decides.

use itertools::Itertools;
use sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor};

use super::binder::{Result, refuse};
use super::{Access, Binder, Output, Relation, Scan, Selection, Slot, Source, TableRef};
use crate::script::RowLock;
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{ColumnRef, Comparison, Expr, Names, Special, Typed};
use crate::sql::{Dialect, LockStrength, TableLock, Type, Value, same_name};

impl Binder<'_> {
    /// Brings the tables into the current scope. They stay in the order written, and all conditions in the
    /// selection's own filter, until the whole query block is known and [`Binder::arrange`] can run.
    pub(super) fn selection(
        &mut self,
        from: &[&ast::TableWithJoins],
        filter: Option<&ast::Expr>,
        locks: &[RowLock],
        hints: &[ast::OptimizerHint],
    ) -> Result<Selection> {
        let first_slot = self.slots.len();
        let mut selection = Selection::default();
        let mut conditions = Vec::new();
        for tables in from {
            self.join(tables, locks, &mut selection.sources, &mut conditions)?;
        }
        for name in locks.iter().flat_map(|lock| &lock.of) {
            let dialect = self.catalog.dialect;
            if !self.scope().relations.iter().any(|(known, _)| dialect.refers_to(name, known)) {
                return Err(self.unknown_relation(name));
            }
        }
        selection.slots = first_slot..self.slots.len();
        let block = &mut self.scope().block;
        block.has_other_relations = selection.sources.len() > block.tables.len();
        if let Some(filter) = filter {
            split(self.condition(filter)?, &mut conditions);
        }
        // A `WHERE` that no row of NULLs can pass makes an outer join an inner one.
        for source in selection.sources.iter_mut().rev() {
            if conditions.iter().any(|condition| rejects_nulls(condition, source.slot)) {
                conditions.extend(source.outer_on.take().into_iter().flatten());
            }
        }
        let mut joins = from.iter().flat_map(|tables| &tables.joins);
        if joins.any(|join| matches!(join.join_operator, JoinOperator::StraightJoin(_))) {
            self.fix_join_order(&selection);
        }
        self.follow_optimizer_hints(hints, &mut selection)?;
        Ok(Selection { filter: conditions, ..selection })
    }

    /// Orders the join, and gives each condition to the first source that can decide it.
    pub(super) fn arrange(&mut self, selection: &mut Selection) {
        if !selection.sources.iter().any(|source| self.hints.fixed.contains(&source.slot)) {
            self.choose_join_order(selection);
        }
        let conditions = std::mem::take(&mut selection.filter);
        // Calls that lock or draw go last, so that they run only for rows that pass the rest.
        for condition in conditions.into_iter().sorted_by_key(is_volatile) {
            let read = self.slots_read_by(&condition);
            let last_needed = selection.sources.iter().rposition(|source| read.contains(&source.slot));
            let place =
                if is_volatile(&condition) { selection.sources.len().checked_sub(1) } else { last_needed };
            // What no row can change is settled before anything is locked.
            let place = place.or(condition.calls(|function| function == Special::Clock).then_some(0));
            let source = place.and_then(|place| selection.sources.get_mut(place));
            source.map_or(&mut selection.filter, |source| &mut source.filter).push(condition);
        }
        selection.sources.iter().for_each(|source| self.push_down(source));
    }

    fn join(
        &mut self,
        tables: &ast::TableWithJoins,
        locks: &[RowLock],
        sources: &mut Vec<Source>,
        conditions: &mut Vec<Expr>,
    ) -> Result<()> {
        use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter, Right, RightOuter, StraightJoin};
        let first = sources.len();
        self.inner_operand(&tables.relation, locks, sources, conditions)?;
        for join in &tables.joins {
            let unsupported =
                |help| Diagnostic::unsupported("this kind of join").at(Span::of(&join.relation)).help(help);
            match &join.join_operator {
                Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => {
                    let right = self.slots.len();
                    self.inner_operand(&join.relation, locks, sources, conditions)?;
                    let right = sources.iter().map(|source| source.slot).find(|&slot| slot >= right);
                    let right = right.ok_or_else(|| unsupported("leave `DUAL` out"))?;
                    conditions.extend(self.join_conditions(on, right)?);
                }
                Left(on) | LeftOuter(on) => {
                    let mut source = self.source(&join.relation, locks)?;
                    let on = self.join_conditions(on, source.slot)?;
                    self.make_nullable(&mut source, on, &join.relation)?;
                    sources.push(source);
                }
                Right(on @ JoinConstraint::On(_)) | RightOuter(on @ JoinConstraint::On(_))
                    if sources.len() == first + 1 =>
                {
                    let source = self.source(&join.relation, locks)?;
                    let on = self.join_conditions(on, source.slot)?;
                    self.make_nullable(&mut sources[first], on, &tables.relation)?;
                    sources.insert(first, source);
                }
                _ => return Err(unsupported("use `JOIN` or `LEFT JOIN`")),
            }
        }
        Ok(())
    }

    /// One side of an inner join, where parentheses change nothing.
    fn inner_operand(
        &mut self,
        factor: &TableFactor,
        locks: &[RowLock],
        sources: &mut Vec<Source>,
        conditions: &mut Vec<Expr>,
    ) -> Result<()> {
        match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.join(table_with_joins, locks, sources, conditions)?;
            }
            _ if self.is_dual(factor) => {}
            _ => sources.push(self.source(factor, locks)?),
        }
        Ok(())
    }

    fn make_nullable(&mut self, source: &mut Source, on: Vec<Expr>, written: &TableFactor) -> Result<()> {
        if self.catalog.dialect == Dialect::Postgres && source.locks() {
            let error = Diagnostic::new("PostgreSQL cannot lock the nullable side of an outer join");
            return Err(error.at(Span::of(written)).help("name the other table in `FOR UPDATE OF`"));
        }
        source.outer_on = Some(on);
        if let Some(table) = self.scope().block.table_in(source.slot) {
            table.is_nullable = true;
        }
        Ok(())
    }

    fn join_conditions(&mut self, constraint: &JoinConstraint, right: Slot) -> Result<Vec<Expr>> {
        let mut conditions = Vec::new();
        match constraint {
            JoinConstraint::None => {}
            JoinConstraint::On(condition) => split(self.condition(condition)?, &mut conditions),
            JoinConstraint::Using(names) => {
                self.scope().block.merges_columns = true;
                for name in names {
                    let name = last_part(name)?;
                    let columns = &self.slots[right].1;
                    let Some(column) =
                        columns.iter().position(|column| self.dialect().refers_to(name, &column.name))
                    else {
                        let known = columns.iter().map(|column| &column.name);
                        return Err(
                            Diagnostic::unknown("column", &name.value, known).at(Span::from_sql(name.span))
                        );
                    };
                    let column = ColumnRef { slot: right, column };
                    self.scope().shadowed.push(column);
                    let left = self.bind(&ast::Expr::Identifier(name.clone()))?;
                    conditions.push(Expr::compare(
                        Comparison::Eq,
                        left,
                        self.reference(column),
                        self.dialect(),
                    ));
                }
            }
            _ => return Err(Diagnostic::unsupported("this kind of join").help("write `JOIN … ON`")),
        }
        Ok(conditions)
    }

    fn source(&mut self, factor: &TableFactor, locks: &[RowLock]) -> Result<Source> {
        self.relation(factor, locks).map_err(|error| error.at(Span::of(factor)))
    }

    fn relation(&mut self, factor: &TableFactor, locks: &[RowLock]) -> Result<Source> {
        let (own_name, alias) = match factor {
            TableFactor::Table { name, alias, .. } => (last_part(name)?.clone(), alias),
            TableFactor::UNNEST { alias, .. } => (Ident::new("unnest"), alias),
            TableFactor::Derived { alias, .. } => {
                (Ident::new(format!("subquery {}", self.slots.len())), alias)
            }
            _ => return Err(Diagnostic::unsupported("this kind of `FROM` item")),
        };
        let name = alias.as_ref().map_or(&own_name, |alias| &alias.name);
        let known_as = self.dialect().name_of(name);
        let names_it = |lock: &&RowLock| {
            lock.of.is_empty() || lock.of.iter().any(|other| self.catalog.dialect.refers_to(other, &known_as))
        };
        let lock = locks.iter().filter(names_it).max_by_key(|lock| lock.strength);
        let untyped = |name: &str| Output { name: name.to_owned(), ty: Type::Unknown, origins: Vec::new() };

        let (relation, slot) = match factor {
            TableFactor::Table { args: Some(arguments), with_ordinality: false, .. } => {
                (self.function(&own_name, &arguments.args)?, self.new_slot(vec![untyped(&known_as)]))
            }
            TableFactor::Table {
                name,
                args: None,
                sample: None,
                version: None,
                index_directives,
                partitions,
                ..
            } => {
                refuse([(!partitions.is_empty(), "partitions")])?;
                let (relation, slot) = self.named_relation(name, lock)?;
                self.follow_index_hints(slot, index_directives)?;
                if let Relation::Table(scan) = &relation {
                    let table =
                        TableRef::new(slot, scan.table, name, alias.as_ref().map(|alias| &alias.name));
                    self.scope().block.tables.push(TableRef { is_locked: lock.is_some(), ..table });
                }
                (relation, slot)
            }
            TableFactor::UNNEST { array_exprs, with_offset: false, with_ordinality, .. } => {
                let arrays: Vec<Expr> = array_exprs
                    .iter()
                    .map(|array| self.bind(array))
                    .map_ok(|array| array.expr)
                    .try_collect()?;
                let names = std::iter::repeat_n(&*known_as, arrays.len())
                    .chain(with_ordinality.then_some("ordinality"));
                let slot = self.new_slot(names.map(untyped).collect());
                (Relation::Unnest { arrays, is_numbered: *with_ordinality }, slot)
            }
            TableFactor::Derived { subquery, sample: None, .. } => {
                let inherited = lock.filter(|_| self.dialect() == Dialect::Postgres);
                let inherited = inherited.map(|lock| RowLock { of: Vec::new(), ..lock.clone() });
                let id = self.nested(|binder| binder.query(subquery, inherited.as_ref()))?;
                (Relation::Query(id), self.new_query_slot(id))
            }
            _ => return Err(Diagnostic::unsupported("this kind of `FROM` item")),
        };
        if let Some(alias) = alias {
            self.slots[slot].1 = self.renamed(self.slots[slot].1.clone(), alias)?;
        }
        self.expose(name, slot)?;
        Ok(Source::new(slot, relation))
    }

    fn named_relation(&mut self, name: &ObjectName, lock: Option<&RowLock>) -> Result<(Relation, Slot)> {
        let dialect = self.catalog.dialect;
        let parts = name.0.iter().filter_map(|part| part.as_ident()).collect_vec();
        let is_named = |schema: Option<&str>, table: &str| match (&parts[..], schema) {
            ([name], None) => dialect.refers_to(name, table),
            ([qualifier, name], Some(schema)) => {
                same_name(&qualifier.value, schema) && dialect.refers_to(name, table)
            }
            _ => false,
        };
        if let Some(&(_, id)) = self.with_queries.iter().rfind(|(name, _)| is_named(None, name)) {
            return Ok((Relation::Query(id), self.new_query_slot(id)));
        }
        if let Some(id) =
            self.externals.iter().position(|table| is_named(table.schema.as_deref(), &table.name))
        {
            let columns = self.externals[id].columns.iter().cloned();
            let columns = columns.map(|(name, ty)| Output { name, ty, origins: Vec::new() }).collect();
            return Ok((Relation::External(id), self.new_slot(columns)));
        }
        if let [schema, table] = parts[..] {
            let siblings =
                self.externals.iter().filter(|other| is_named_schema(other.schema.as_deref(), schema));
            let siblings = siblings.map(|other| &other.name).collect_vec();
            if !siblings.is_empty() {
                return Err(Diagnostic::unknown("table", &table.value, siblings));
            }
        }
        let table = self.catalog.table(name)?;
        let table_lock = match (lock.map(|lock| lock.strength), dialect) {
            (None, _) => TableLock::AccessShare,
            (Some(LockStrength::Update), Dialect::Mysql) => TableLock::RowExclusive,
            (Some(_), _) => TableLock::RowShare,
        };
        self.tables.push((table, table_lock));
        let scan =
            Scan { table, access: Access::default(), lock: lock.map(|lock| (lock.strength, lock.wait)) };
        Ok((Relation::Table(scan), self.new_table_slot(table)))
    }

    fn function(&mut self, name: &Ident, arguments: &[ast::FunctionArg]) -> Result<Relation> {
        let bound = arguments.iter().map(|argument| match argument {
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => self.bind(value),
            _ => Err(Diagnostic::unsupported(format!("the argument `{argument}`"))),
        });
        let mut values: Vec<Expr> = bound.map_ok(|Typed { expr, .. }| expr).try_collect()?;
        match (name.value.to_ascii_lowercase().as_str(), values.len()) {
            ("unnest", 1) => Ok(Relation::Unnest { arrays: values, is_numbered: false }),
            ("generate_series", 2 | 3) => {
                values.resize(3, Expr::Const(Value::Int(1)));
                let bounds = values.try_into().expect("there are three values");
                Ok(Relation::Series(bounds))
            }
            _ => Err(Diagnostic::unsupported(format!("this call of `{name}` in `FROM`"))
                .help("`generate_series(first, last)` and `unnest(array)` can be used here")),
        }
    }

    pub(super) fn renamed(&self, mut columns: Vec<Output>, alias: &TableAlias) -> Result<Vec<Output>> {
        if alias.columns.len() > columns.len() {
            let error = Diagnostic::new(format!("`{}` names more columns than it has", alias.name.value));
            return Err(error.at(Span::from_sql(alias.name.span)));
        }
        for (column, name) in columns.iter_mut().zip(&alias.columns) {
            column.name = self.catalog.dialect.name_of(&name.name);
        }
        Ok(columns)
    }

    pub(super) fn is_schema(&self, name: &Ident) -> bool {
        let others = self.externals.iter().map(|table| table.schema.as_deref());
        [Some("public"), Some("main")].into_iter().chain(others).any(|schema| is_named_schema(schema, name))
    }

    fn is_dual(&self, factor: &TableFactor) -> bool {
        self.catalog.dialect == Dialect::Mysql
            && matches!(factor, TableFactor::Table { name, .. } if name.to_string().eq_ignore_ascii_case("dual"))
    }
}

fn is_named_schema(schema: Option<&str>, name: &Ident) -> bool {
    schema.is_some_and(|schema| same_name(&name.value, schema))
}

pub(super) fn last_part(name: &ObjectName) -> Result<&Ident> {
    crate::sql::last_part(name)
        .ok_or_else(|| Diagnostic::unsupported(format!("the name `{name}`")).at(Span::of(name)))
}

fn rejects_nulls(condition: &Expr, slot: Slot) -> bool {
    let is_own = |value: &Expr| matches!(value, Expr::Column(column) if column.slot == slot);
    match condition {
        Expr::Compare { left, right, .. } => is_own(left) || is_own(right),
        Expr::InList { value, .. } => is_own(value),
        _ => false,
    }
}

/// Splits a condition at its `AND`s.
fn split(condition: Expr, parts: &mut Vec<Expr>) {
    match condition {
        Expr::And(all) => all.into_iter().for_each(|part| split(part, parts)),
        other => parts.push(other),
    }
}

/// Whether evaluating an expression twice could give two answers, or do something twice.
pub(super) fn is_volatile(expr: &Expr) -> bool {
    expr.calls(|function| !function.reads_clock())
}
