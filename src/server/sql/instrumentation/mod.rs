//! Version instrumentation: makes statements tell which version of a row they read or replace, so that
//! lost updates can be counted on a server.
//!
//! A table that could lose an update gets a number for each row and a count of its writes. A *version
//! record* is those two and the row's values. A query returns its rows' records in further columns, and
//! a write also the values that it replaced, in the same round trip and under the locks that it takes anyway.

mod hide;
mod record;

pub use hide::hide;

use std::collections::BTreeSet;

use itertools::Itertools;
use sqlparser::ast::{
    self, Assignment, AssignmentTarget, FromTable, Ident, ObjectName, SelectItem, SetExpr, Statement,
    TableFactor, TableObject, TableWithJoins,
};

use super::{quoted, verbatim};
use crate::handler::lineage::Tracking;
use crate::handler::program::Form;
use crate::plan::{Grouping, Plan, Query, Slot};
use crate::schema::{Catalog, ColumnId, TableId};
use crate::script::sql_text;
use crate::server::Kind;
use crate::sql::expr::{ColumnRef, Expr};
use crate::sql::{Type, last_part};

const ROW: &str = "racelab_row";
const VERSION: &str = "racelab_version";
/// Starts the names of the columns that keep old values for `RETURNING`, which sees only the new row.
const BEFORE: &str = "racelab_before_";

/// MySQL has no `RETURNING`, so there a write gathers its records in a variable, between these two statements.
pub const MYSQL_START: &str = "SET @racelab_records = '', @racelab_before = ''";
pub const MYSQL_END: &str = "SELECT @racelab_records";

/// The instrumentation of one database.
pub struct Instrumentation<'a> {
    kind: Kind,
    database: &'a str,
    catalog: &'a Catalog,
    /// For each table, the columns in its version records. A table with none is not instrumented.
    pub columns: Vec<BTreeSet<ColumnId>>,
}

/// What follows an instrumented statement's own columns.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    /// A version record for each of these.
    pub slots: Vec<Slot>,
    /// Then the old value of each of these, which are those that a write may change.
    pub replaced: Vec<ColumnId>,
}

impl<'a> Instrumentation<'a> {
    pub fn new<'f>(
        kind: Kind,
        database: &'a str,
        catalog: &'a Catalog,
        forms: impl Iterator<Item = &'f Form>,
    ) -> Self {
        let mut columns = vec![BTreeSet::new(); catalog.tables.len()];
        for (tracking, plan) in forms.filter_map(|form| Some((&form.tracking, form.command.plan()?))) {
            let read = tracking.reads.iter().map(|watch| (watch.slot, &watch.table, &watch.columns));
            for (slot, tracked, used) in
                read.chain(tracking.writes.iter().map(|site| (site.slot, &site.table, &site.needed)))
            {
                let table = plan.slots[slot].expect("only tables are tracked");
                columns[table]
                    .extend(used.iter().chain(&tracked.watched).chain(tracked.keys.iter().flatten()));
            }
        }
        Self { kind, database, catalog, columns }
    }

    /// The definitions of the columns that a table gains.
    pub fn extra_columns(&self, table: TableId) -> Vec<String> {
        let row = match self.kind {
            _ if self.columns[table].is_empty() => return Vec::new(),
            Kind::Postgres => "bigint DEFAULT (random() * 4e15)::bigint",
            Kind::Mysql => "BIGINT UNSIGNED",
            Kind::Sqlite => "INTEGER DEFAULT (abs(random() / 2))",
        };
        let before = self.columns[table].iter().filter(|_| self.kind != Kind::Mysql).map(|&column| {
            let is_integer = matches!(self.catalog.tables[table].columns[column].ty, Type::Int(_));
            let ty = match self.kind {
                Kind::Sqlite => "blob",
                _ if is_integer => "bigint",
                _ => "text",
            };
            format!("{BEFORE}{column} {ty}")
        });
        [format!("{ROW} {row}"), format!("{VERSION} bigint NOT NULL DEFAULT 0")]
            .into_iter()
            .chain(before)
            .collect()
    }

    /// The statements that add the extra columns on a server, once the setup has run.
    pub fn alterations(&self) -> Vec<String> {
        let mut statements = Vec::new();
        for (id, table) in
            self.catalog.tables.iter().enumerate().filter(|(id, _)| !self.columns[*id].is_empty())
        {
            let name = self.quoted(&table.name);
            statements.push(format!("ALTER TABLE {name} ADD {}", self.extra_columns(id).join(", ADD ")));
            if self.kind == Kind::Mysql {
                // With a binary log, MySQL refuses to fill a new column from such a default.
                let stamped = table.columns.iter().filter(|column| column.on_update.is_some());
                let kept = stamped.map(|column| format!(", {0} = {0}", self.quoted(&column.name))).join("");
                statements.push(format!("UPDATE {name} SET {ROW} = uuid_short(){kept}"));
                statements.push(format!("ALTER TABLE {name} ALTER {ROW} SET DEFAULT (uuid_short())"));
            }
        }
        statements
    }

    /// Makes a statement return version records. Fails for one whose reads or writes do not reach its result
    /// one for one.
    pub fn instrument(
        &self,
        statement: &mut Statement,
        plan: &Plan,
        tracking: &Tracking,
    ) -> Option<Recorded> {
        let read = tracking.reads.iter().map(|watch| watch.slot).unique().collect_vec();
        let written = tracking.writes.iter().map(|site| site.slot).collect_vec();
        if !tracking.inline_reads.is_empty() {
            return None;
        } else if read.is_empty() && written.is_empty() {
            return Some(Recorded::default());
        }
        let Some(target) = plan.root.target() else {
            return self
                .instrument_query(statement, plan, &read)
                .filter(|()| written.is_empty())
                .map(|()| Recorded { slots: read, replaced: Vec::new() });
        };
        if read.iter().chain(&written).any(|&slot| slot != target.slot) {
            return None;
        }
        let (name, assignments, returning) = match statement {
            Statement::Update(update) => {
                (visible_name(&update.table.relation)?, Some(&mut update.assignments), &mut update.returning)
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                (visible_name(&from.first()?.relation)?, None, &mut delete.returning)
            }
            Statement::Insert(insert) => {
                let name = inserted_name(insert)?;
                let assignments = crate::script::upsert_assignments(&mut insert.on);
                (name, assignments, &mut insert.returning)
            }
            _ => return None,
        };
        let (name, is_write) = (sql_text(&name, self.kind.dialect()), !written.is_empty());
        if self.kind == Kind::Mysql {
            // Only an update of a single table assigns from left to right.
            let is_joined = matches!(&plan.root, Query::Modify(_)) && plan.sources().count() > 1;
            if is_joined || !read.is_empty() {
                return None;
            }
            self.gather(assignments?, target.table, &name);
            return Some(Recorded::default());
        }
        let returning = returning.get_or_insert_default();
        returning.extend(self.record(target.table, &name).map(output));
        let replaced = if is_write { self.changeable(plan, target.table) } else { Vec::new() };
        if is_write {
            let assignments = assignments?;
            assignments.push(assign(VERSION, format!("{name}.{VERSION} + 1")));
            for &column in &replaced {
                assignments
                    .push(assign(&format!("{BEFORE}{column}"), self.value(target.table, column, &name)));
                returning.push(output(format!("{name}.{BEFORE}{column}")));
            }
        }
        Some(Recorded { slots: vec![target.slot], replaced })
    }

    /// The recorded columns that a statement sets, or that are generated.
    fn changeable(&self, plan: &Plan, table: TableId) -> Vec<ColumnId> {
        let set = plan.update_sites().flat_map(|site| site.assignments).map(|set| set.column).collect_vec();
        let is_generated = |column: ColumnId| self.catalog.tables[table].columns[column].generated.is_some();
        self.columns[table]
            .iter()
            .copied()
            .filter(|&column| set.contains(&column) || is_generated(column))
            .collect()
    }

    fn instrument_query(&self, statement: &mut Statement, plan: &Plan, slots: &[Slot]) -> Option<()> {
        let (Statement::Query(query), Query::Select(bound)) = (statement, &plan.root) else { return None };
        let SetExpr::Select(select) = &mut *query.body else { return None };
        let (written, sources) = (relations(&select.from).collect_vec(), &bound.selection.sources);
        if bound.distinct.is_some() || written.len() != sources.len() {
            return None;
        }
        for &slot in slots {
            let relation =
                written[sources.iter().map(|source| source.slot).sorted().position(|other| other == slot)?];
            let table = self.table_of(relation).filter(|&table| plan.slots[slot] == Some(table))?;
            if bound.grouping.as_ref().is_some_and(|grouping| !self.has_a_group_each(grouping, slot, table)) {
                return None;
            }
            let name = sql_text(&visible_name(relation)?, self.kind.dialect());
            select.projection.extend(self.record(table, &name).map(output));
        }
        Some(())
    }

    /// Whether a query groups by the primary key of a slot's table, and so may return its other columns.
    fn has_a_group_each(&self, grouping: &Grouping, slot: Slot, table: TableId) -> bool {
        let table = &self.catalog.tables[table];
        let is_grouped =
            |column| grouping.keys.iter().any(|(key, _)| *key == Expr::Column(ColumnRef { slot, column }));
        table.primary_columns().is_some_and(|key| key.into_iter().all(is_grouped))
    }

    /// InnoDB skips an update that changes nothing, and later reads can tell. So the version stays as it is then.
    fn gather(&self, assignments: &mut Vec<Assignment>, table: TableId, name: &str) {
        let record = format!("concat_ws(',', {}, '')", self.record(table, name).format(", "));
        assignments
            .insert(0, assign(ROW, format!("if(length(@racelab_before := {record}) > 0, {name}.{ROW}, 0)")));
        let gathered = format!("@racelab_records := concat(@racelab_records, @racelab_before, {record})");
        let is_changed = format!("hex(@racelab_before) <> hex({record})");
        assignments
            .push(assign(VERSION, format!("{name}.{VERSION} + sign(length({gathered})) * ({is_changed})")));
    }

    fn quoted(&self, name: &str) -> String {
        quoted(name, self.kind.dialect())
    }

    /// The table that a relation is, if it is instrumented.
    fn table_of(&self, relation: &TableFactor) -> Option<TableId> {
        let TableFactor::Table { name, .. } = relation else { return None };
        self.table_named(name)
    }

    fn table_named(&self, name: &ObjectName) -> Option<TableId> {
        self.catalog.find_table(name).filter(|&table| !self.columns[table].is_empty())
    }
}

fn output(value: String) -> SelectItem {
    SelectItem::UnnamedExpr(verbatim(value))
}

fn assign(column: &str, value: String) -> Assignment {
    Assignment {
        target: AssignmentTarget::ColumnName(vec![Ident::new(column)].into()),
        value: verbatim(value),
    }
}

fn relations(from: &[TableWithJoins]) -> impl Iterator<Item = &TableFactor> {
    from.iter()
        .flat_map(|table| [&table.relation].into_iter().chain(table.joins.iter().map(|join| &join.relation)))
}

fn visible_name(relation: &TableFactor) -> Option<Ident> {
    match relation {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(alias.name.clone())
        }
        TableFactor::Table { name, .. } => last_part(name).cloned(),
        _ => None,
    }
}

fn inserted_name(insert: &ast::Insert) -> Option<Ident> {
    match (&insert.table_alias, &insert.table) {
        (Some(alias), _) => Some(alias.alias.clone()),
        (None, TableObject::TableName(name)) => last_part(name).cloned(),
        _ => None,
    }
}
