//! Finds the columns that could lose an update, and tells each statement what to watch. All other
//! columns cost nothing at run time.

use indexmap::IndexSet;

use super::overwrites::{Overwrite, overwrites};
use crate::handler::lineage::{ColumnWrite, TaintSet, Tracked, Tracking, Watch, WriteSite};
use crate::handler::program::{Form, Op, Program};
use crate::plan::{Plan, Query, Target};
use crate::schema::{Catalog, ColumnId, TableId};
use crate::sql::expr::ColumnRef;

/// A column of a table of a database.
type Place = (usize, TableId, ColumnId);

pub(super) fn track(programs: &mut [Program], catalogs: &[&Catalog]) {
    let columns: IndexSet<Place> =
        programs.iter().flat_map(|program| endangered(program, catalogs)).collect();
    for program in programs {
        let emptied = emptied_tables(program);
        for instruction in &mut program.code {
            let Op::Sql(statement) = &mut instruction.op else { continue };
            for (form, &catalog) in statement.forms.iter_mut().zip(catalogs) {
                if let Some(form) = form {
                    form.tracking =
                        Tracker { columns: &columns, database: primary(catalogs, catalog), catalog }
                            .tracking(form, &emptied);
                }
            }
        }
    }
}

/// The tables that a program deletes from.
fn emptied_tables(program: &Program) -> Vec<TableId> {
    let queries = program.forms().filter_map(|(_, form)| form.command.plan()).flat_map(Plan::queries);
    let deletions =
        queries.filter(|query| matches!(query, Query::Modify(modify) if modify.assignments.is_none()));
    deletions.filter_map(Query::target).map(|target| target.table).collect()
}

/// A replica shares its primary's catalog, and a read from it is a read of the primary's rows.
fn primary(catalogs: &[&Catalog], catalog: &Catalog) -> usize {
    catalogs.iter().position(|&other| std::ptr::eq(other, catalog)).expect("the catalog is one of them")
}

/// The columns that a program both reads, and overwrites without regard to their value.
fn endangered(program: &Program, catalogs: &[&Catalog]) -> Vec<Place> {
    let plans =
        || program.forms().filter_map(|(database, form)| Some((database, form, form.command.plan()?)));
    let is_read = |database: usize, table, column| {
        plans().any(|(source, form, plan)| {
            primary(catalogs, catalogs[source]) == database
                && reads(form, plan)
                    .any(|(origin, _)| plan.slots[origin.slot] == Some(table) && origin.column == column)
        })
    };
    let (mut places, emptied) = (Vec::new(), emptied_tables(program));
    for (database, _, plan) in plans() {
        let database = primary(catalogs, catalogs[database]);
        for (target, sets) in overwrites(plan, catalogs[database], &emptied) {
            let read =
                sets.iter().filter(|set| !set.builds_on_it && is_read(database, target.table, set.column));
            places.extend(read.map(|set| (database, target.table, set.column)));
        }
    }
    places
}

/// The table columns whose values a statement hands to variables, or to its own `SET`.
fn reads(form: &Form, plan: &Plan) -> impl Iterator<Item = (ColumnRef, TaintSet)> {
    let returned = form.assigns.iter().flat_map(|assign| {
        plan.columns[assign.column].origins.iter().map(|&origin| (origin, TaintSet::of([assign.variable])))
    });
    let inline = plan.update_sites().flat_map(|site| {
        let origins = site.assignments.iter().flat_map(|set| &set.origins);
        origins.filter(move |origin| origin.slot != site.target.slot)
    });
    returned.chain(inline.map(|&origin| (origin, TaintSet::default())))
}

struct Tracker<'a> {
    columns: &'a IndexSet<Place>,
    database: usize,
    catalog: &'a Catalog,
}

impl Tracker<'_> {
    fn tracking(&self, form: &Form, emptied: &[TableId]) -> Tracking {
        let Some(plan) = form.command.plan() else { return Tracking::default() };
        let watch = |(origin, taint): (ColumnRef, TaintSet)| {
            let table = plan.slots[origin.slot]?;
            Some(Watch {
                slot: origin.slot,
                tracked: self.tracked(table, origin.column)?,
                key: self.catalog.tables[table].identifying_key().unwrap_or_default().1,
                taint,
            })
        };
        let sites = overwrites(plan, self.catalog, emptied)
            .into_iter()
            .map(|(target, sets)| self.site(target, &sets));
        let (inline_reads, reads) =
            reads(form, plan).filter_map(watch).partition(|watch| watch.taint == TaintSet::default());
        Tracking { reads, inline_reads, writes: sites.filter(|site| !site.columns.is_empty()).collect() }
    }

    fn site(&self, &Target { table, slot, .. }: &Target, sets: &[Overwrite]) -> WriteSite {
        let write = |&Overwrite { column, builds_on_it, tests_it, from }: &Overwrite| {
            Some(ColumnWrite { tracked: self.tracked(table, column)?, builds_on_it, tests_it, from })
        };
        let width = self.catalog.tables[table].columns.len();
        WriteSite {
            slot,
            key: self.catalog.tables[table].identifying_key().unwrap_or_default().1,
            width,
            columns: sets.iter().filter_map(write).collect(),
        }
    }

    fn tracked(&self, table: TableId, column: ColumnId) -> Option<Tracked> {
        let id = self.columns.get_index_of(&(self.database, table, column))?;
        let earlier = self
            .columns
            .iter()
            .take(id)
            .filter(|&&(database, other, _)| (database, other) == (self.database, table));
        Some(Tracked { id, column, cell: self.catalog.tables[table].columns.len() + earlier.count() })
    }
}
