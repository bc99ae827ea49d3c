//! Finds the columns that could lose an update, and tells each statement what to watch. All other
//! columns cost nothing at run time.

use indexmap::IndexSet;

use super::script::variables_of;
use crate::plan::{Assignment, Plan, UpdateSite};
use crate::schema::{Catalog, ColumnId, TableId};
use crate::sql::expr::{ColumnRef, Expr};
use crate::worker::lineage::{Carriers, ColumnWrite, Tracked, Tracking, Watch, WriteSite};
use crate::worker::program::{Form, Op, Program};

/// A column of a table of a database.
type Place = (usize, TableId, ColumnId);

pub(super) fn track(programs: &mut [Program], catalogs: &[&Catalog]) {
    let columns: IndexSet<Place> =
        programs.iter().flat_map(|program| endangered(program, catalogs)).collect();
    for instruction in programs.iter_mut().flat_map(|program| &mut program.code) {
        let Op::Sql(statement) = &mut instruction.op else { continue };
        for (form, &catalog) in statement.forms.iter_mut().zip(catalogs) {
            if let Some(form) = form {
                form.tracking = Tracker { columns: &columns, database: primary(catalogs, catalog), catalog }
                    .tracking(form);
            }
        }
    }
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
    let mut places = Vec::new();
    for (database, _, plan) in plans() {
        let database = primary(catalogs, catalogs[database]);
        for site in plan.update_sites() {
            let blind = site.assignments.iter().filter(|set| !builds_on_itself(plan, &site, set));
            let read = blind.filter(|set| is_read(database, site.target.table, set.column));
            places.extend(read.map(|set| (database, site.target.table, set.column)));
        }
    }
    places
}

/// The table columns whose values a statement hands to variables, or to its own `SET`.
fn reads(form: &Form, plan: &Plan) -> impl Iterator<Item = (ColumnRef, Carriers)> {
    let returned = form.assigns.iter().flat_map(|assign| {
        plan.columns[assign.column].origins.iter().map(|&origin| (origin, Carriers::of([assign.variable])))
    });
    let inline = plan.update_sites().flat_map(|site| {
        let origins = site.assignments.iter().flat_map(|set| &set.origins);
        origins.filter(move |origin| origin.slot != site.target.slot)
    });
    returned.chain(inline.map(|&origin| (origin, Carriers::default())))
}

fn mentions(plan: &Plan, value: &Expr, column: ColumnRef) -> bool {
    let mut found = false;
    plan.visit_through(value, &mut |node| found |= *node == Expr::Column(column));
    found
}

fn builds_on_itself(plan: &Plan, site: &UpdateSite, set: &Assignment) -> bool {
    mentions(plan, &set.value, ColumnRef { slot: site.target.slot, column: set.column })
}

/// The variables that an assignment's value comes from, also by way of other rows that the statement makes.
fn sources(plan: &Plan, set: &Assignment) -> Carriers {
    let (mut values, mut followed, mut next) = (vec![&set.value], Vec::new(), 0);
    while let Some(&value) = values.get(next) {
        plan.visit_through(value, &mut |node| {
            if let Expr::Column(column) = *node
                && !followed.contains(&column)
            {
                followed.push(column);
                values.extend(plan.definitions(column));
            }
        });
        next += 1;
    }
    variables_of(plan, &Expr::And(values.into_iter().cloned().collect()))
}

struct Tracker<'a> {
    columns: &'a IndexSet<Place>,
    database: usize,
    catalog: &'a Catalog,
}

impl Tracker<'_> {
    fn tracking(&self, form: &Form) -> Tracking {
        let Some(plan) = form.command.plan() else { return Tracking::default() };
        let watch = |(origin, carriers): (ColumnRef, Carriers)| {
            let table = plan.slots[origin.slot]?;
            Some(Watch {
                slot: origin.slot,
                tracked: self.tracked(table, origin.column)?,
                key: self.key(table),
                carriers,
            })
        };
        let sites = plan.update_sites().map(|site| self.site(plan, &site));
        let (inline_reads, reads) =
            reads(form, plan).filter_map(watch).partition(|watch| watch.carriers == Carriers::default());
        Tracking { reads, inline_reads, writes: sites.filter(|site| !site.columns.is_empty()).collect() }
    }

    fn site(&self, plan: &Plan, site: &UpdateSite) -> WriteSite {
        let (table, slot) = (site.target.table, site.target.slot);
        let write = |set: &Assignment| {
            Some(ColumnWrite {
                tracked: self.tracked(table, set.column)?,
                builds_on_it: builds_on_itself(plan, site, set),
                tests_it: site
                    .conditions
                    .iter()
                    .any(|condition| mentions(plan, condition, ColumnRef { slot, column: set.column })),
                from: sources(plan, set),
            })
        };
        let width = self.catalog.tables[table].columns.len();
        WriteSite {
            slot,
            key: self.key(table),
            width,
            columns: site.assignments.iter().filter_map(write).collect(),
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

    fn key(&self, table: TableId) -> Vec<ColumnId> {
        let table = &self.catalog.tables[table];
        table.primary_key().and_then(|index| table.indexes[index].columns()).unwrap_or_default()
    }
}
