//! Finds the columns that could lose an update, and tells each statement what to watch. All other
//! columns cost nothing at run time.

use std::ops::BitOr;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::flow::{Flow, clock_variables, onward, reach, variables_in};
use super::overwrites::{Kind, Overwrite, overwrites};
use super::readings::{Reading, inline_reads, readings};
use crate::handler::lineage::{
    ColumnWrite, OwnColumn, Search, SmallSet, TrackedTable, Tracking, Watch, WriteSite,
};
use crate::handler::program::{Address, Form, Op, Program, ROWS};
use crate::plan::{Plan, Query};
use crate::scenario::{Scenario, Trigger};
use crate::schema::{Catalog, ColumnId, TableId};
use crate::sql::Type;
use crate::sql::expr::Expr;

/// A table of a database. A read from a replica is a read of its primary's table.
type Table = (usize, TableId);

/// One form of one statement.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    program: usize,
    address: Address,
    database: usize,
}

struct Site {
    place: Place,
    table: Table,
    overwrite: Overwrite,
}

/// A reading that could mislead a write.
struct Danger {
    place: Place,
    table: Table,
    reading: Reading,
    columns: Vec<ColumnId>,
    resets: Vec<(usize, ColumnId)>,
    outlasts_turn: bool,
    is_forwarded: bool,
}

struct Tracker<'a> {
    scenario: &'a Scenario,
    programs: &'a [Program],
    catalogs: &'a [&'a Catalog],
    sites: Vec<Site>,
    dangers: Vec<Danger>,
    columns: IndexSet<(Table, ColumnId)>,
    tables: IndexMap<Table, Arc<TrackedTable>>,
    clock_variables: Vec<SmallSet>,
}

pub(super) fn track(scenario: &Scenario, programs: &mut [Program], catalogs: &[&Catalog]) {
    let tracker = Tracker::new(scenario, programs, catalogs);
    let trackings =
        statements(programs).map(|(place, _, plan)| (place, tracker.tracking(place, plan))).collect_vec();
    for (Place { program, address, database }, tracking) in trackings {
        if let Op::Sql(statement) = &mut programs[program].code[address].op
            && let Some(form) = &mut statement.forms[database]
        {
            form.tracking = tracking;
        }
    }
    find_risks(programs);
}

fn statements(programs: &[Program]) -> impl Iterator<Item = (Place, &Form, &Plan)> {
    programs.iter().flat_map(|program| {
        program.code.iter().enumerate().flat_map(move |(address, instruction)| {
            instruction.forms().filter_map(move |(database, form)| {
                Some((Place { program: program.id, address, database }, form, form.command.plan()?))
            })
        })
    })
}

/// The tables that a statement deletes from.
fn emptied_tables(plan: &Plan) -> impl Iterator<Item = TableId> {
    plan.queries().into_iter().filter_map(|query| match query {
        Query::Modify(modify) if modify.assignments.is_none() => Some(modify.target.table),
        _ => None,
    })
}

/// Works out the tracked columns that may get a stale write from each instruction on.
fn find_risks(programs: &mut [Program]) {
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for id in 0..programs.len() {
            for address in (0..programs[id].code.len()).rev() {
                let (program, instruction) = (&programs[id], &programs[id].code[address]);
                let writes = instruction.forms().flat_map(|(_, form)| &form.tracking.writes);
                let writes = writes.flat_map(|site| &site.columns).filter(|write| may_be_stale(write));
                let in_receiver = match instruction.op {
                    Op::Send { program, .. } => programs[program].code[0].at_risk,
                    _ => SmallSet::default(),
                };
                let next = program.successors(address).into_iter().chain(program.handlers(address));
                let here = SmallSet::of(writes.map(|write| write.id)) | in_receiver;
                let at_risk = next.map(|next| program.code[next].at_risk).fold(here, BitOr::bitor);
                has_grown |= at_risk != instruction.at_risk;
                let instruction = &mut programs[id].code[address];
                (instruction.at_risk, instruction.at_risk_in_receiver) = (at_risk, in_receiver);
            }
        }
    }
}

fn may_be_stale(write: &ColumnWrite) -> bool {
    write.own_column != OwnColumn::BuiltOn
}

impl<'a> Tracker<'a> {
    fn new(scenario: &'a Scenario, programs: &'a [Program], catalogs: &'a [&'a Catalog]) -> Self {
        let mut tracker = Self {
            scenario,
            programs,
            catalogs,
            sites: Vec::new(),
            dangers: Vec::new(),
            columns: IndexSet::new(),
            tables: IndexMap::new(),
            clock_variables: clock_variables(programs),
        };
        for program in programs {
            let own = || statements(std::slice::from_ref(program));
            let emptied = own().flat_map(|(.., plan)| emptied_tables(plan)).collect_vec();
            for (place, _, plan) in own() {
                for overwrite in overwrites(plan, catalogs[place.database], &emptied) {
                    tracker.sites.push(Site {
                        place,
                        table: tracker.table(place, overwrite.target.table),
                        overwrite,
                    });
                }
            }
        }
        for (place, form, plan) in statements(programs) {
            for reading in readings(form, plan) {
                tracker.dangers.extend(tracker.danger(place, form, reading));
            }
            for origin in inline_reads(plan) {
                let sites = tracker.sites.iter().filter(|site| site.place == place);
                let is_blind = |(write, _): &(ColumnWrite, _)| {
                    write.column == origin.column && write.own_column == OwnColumn::Ignored
                };
                let sites = sites.filter(|site| plan.slots[origin.slot] == Some(site.table.1));
                let sites = sites.filter(|site| site.overwrite.columns.iter().any(is_blind));
                tracker.columns.extend(sites.map(|site| (site.table, origin.column)));
            }
        }
        for danger in &tracker.dangers {
            tracker.columns.extend(danger.columns.iter().map(|&column| (danger.table, column)));
        }
        let tables = tracker.columns.iter().map(|&(table, _)| table).unique().enumerate();
        tracker.tables =
            tables.map(|(id, table)| (table, Arc::new(tracker.tracked_table(id, table)))).collect();
        tracker
    }

    fn table(&self, place: Place, table: TableId) -> Table {
        let follows = self.scenario.databases[place.database].follows;
        (follows.map_or(place.database, |(primary, _)| primary), table)
    }

    fn sites_of(&self, table: Table) -> impl Iterator<Item = &Site> {
        self.sites.iter().filter(move |site| site.table == table)
    }

    /// A reading endangers the columns that it looks at or gives a value to, if its request goes on to
    /// overwrite them. Finding no row endangers all that an upsert sets.
    fn danger(&self, place: Place, form: &Form, reading: Reading) -> Option<Danger> {
        let (table, program) = (self.table(place, reading.table), &self.programs[place.program]);
        self.sites_of(table).next()?;
        if form.assigns.is_empty() && !program.code.iter().any(|instruction| instruction.uses.contains(&ROWS))
        {
            return None;
        }
        let changes = |&column: &ColumnId| self.sites_of(table).any(|site| site.overwrite.sets(column));
        let seeds = form.assigns.iter().zip(&reading.inputs).filter(|(_, inputs)| inputs.iter().any(changes));
        let seeds = SmallSet::of(seeds.map(|(assign, _)| assign.variable));
        let tainted = reach(self.programs, place.program, seeds, Flow::Influence);
        let (later, looked_at) = (onward(program, place.address), reading.looked_at());
        let sees_absence = reading.search.is_some_and(|search| search.sees_absence);
        let is_loop = matches!(program.code[place.address + 1].op, Op::NextRow { .. });
        let turn_start = place.address + usize::from(is_loop);
        let (mut columns, mut resets, mut outlasts_turn, mut is_forwarded) =
            (Vec::new(), Vec::new(), false, false);
        for (number, site @ Site { place: at, overwrite, .. }) in self.sites_of(table).enumerate() {
            let is_later = at.program == place.program && later.contains(&at.address);
            let is_receiver = matches!(self.scenario.requests[at.program].trigger, Trigger::Message { .. });
            for (write, _) in overwrite.columns.iter().filter(|(write, _)| may_be_stale(write)) {
                let is_fed = write.from.meets(tainted[at.program]);
                let is_decided = match overwrite.kind {
                    Kind::Update => looked_at.contains(&write.column),
                    Kind::Upsert | Kind::Replace => looked_at.contains(&write.column) || sees_absence,
                    Kind::Reinsertion => false,
                };
                if is_later && is_decided && self.is_reset(form, &reading, site, write) {
                    resets.push((number, write.column));
                }
                let is_sent = is_fed && is_receiver && !is_later;
                is_forwarded |= is_sent;
                outlasts_turn |= is_later
                    && is_fed
                    && later.contains(&turn_start)
                    && !onward(program, at.address).contains(&turn_start);
                columns.extend((is_sent || (is_later && (is_fed || is_decided))).then_some(write.column));
            }
        }
        (!columns.is_empty()).then_some(Danger {
            place,
            table,
            reading,
            columns,
            resets,
            outlasts_turn,
            is_forwarded,
        })
    }

    /// Whether a site resets a quantity whose value, as it was read, goes to another column, a message or
    /// an effect. A label such as a status is no quantity, and nothing of it is left over.
    fn is_reset(&self, form: &Form, reading: &Reading, site: &Site, write: &ColumnWrite) -> bool {
        let ty = &self.catalogs[site.table.0].tables[site.table.1].columns[write.column].ty;
        let Some(Expr::Const(value)) = &write.value else { return false };
        let is_label = ty.is_text() || matches!(ty, Type::Bool | Type::Enum(_));
        if is_label && !value.is_null() && *value != "".into() {
            return false;
        }
        let seeds =
            form.assigns.iter().zip(&reading.inputs).filter(|(_, inputs)| inputs.contains(&write.column));
        let (program, seeds) = (site.place.program, SmallSet::of(seeds.map(|(assign, _)| assign.variable)));
        let carriers = reach(self.programs, program, seeds, Flow::Data)[program];
        let is_updated = self.sites.iter().filter(|other| other.place.program == program).any(|other| {
            let mut writes = other.overwrite.columns.iter();
            writes.any(|(to, _)| {
                to.from.meets(carriers) && (other.table, to.column) != (site.table, write.column)
            })
        });
        let mut users = self.programs[program].code.iter().filter(|user| user.taint.meets(carriers));
        is_updated
            || users.any(|user| {
                let plans = user.forms().filter_map(|(_, form)| form.command.plan());
                matches!(user.op, Op::Send { .. } | Op::Effect { .. })
                    || plans
                        .flat_map(Plan::queries)
                        .any(|query| matches!(query, Query::Insert(insert) if insert.only_adds()))
            })
    }

    /// The tracked columns that a site sets.
    fn column_writes(&self, site: &Site) -> impl Iterator<Item = ColumnWrite> {
        site.overwrite.columns.iter().filter_map(|(write, _)| {
            Some(ColumnWrite { id: self.columns.get_index_of(&(site.table, write.column))?, ..write.clone() })
        })
    }

    fn tracked_table(&self, id: usize, table: Table) -> TrackedTable {
        let catalog = self.catalogs[table.0];
        let definition = &catalog.tables[table.1];
        let mut keys = definition.identifying_key().map(|(_, key)| key).into_iter().collect_vec();
        // A row that is made anew may draw another id, and is then known by its other unique keys.
        if !keys.is_empty() && self.sites_of(table).any(|site| site.overwrite.is_insertion()) {
            let unique = definition.indexes.iter().filter(|index| index.unique && index.predicate.is_none());
            keys = keys.into_iter().chain(unique.filter_map(|index| index.columns())).unique().collect();
        }
        let dangers = self.dangers.iter().filter(|danger| danger.table == table);
        let watched = dangers.flat_map(Danger::columns_used).chain(keys.concat()).unique().collect();
        let cells = self.sites_of(table).enumerate().flat_map(|(number, site)| {
            self.column_writes(site).map(move |write| (number, write.column)).unique()
        });
        let types = definition.columns.iter().map(|column| column.ty.clone()).collect();
        TrackedTable { id, dialect: catalog.dialect, types, keys, watched, cells: cells.collect() }
    }

    fn tracking(&self, place: Place, plan: &Plan) -> Tracking {
        let tracked = |table| self.tables.get(&self.table(place, table)).cloned();
        let sites = self.tables.keys().flat_map(|&table| self.sites_of(table).enumerate());
        let writes = sites
            .filter(|(_, site)| site.place == place)
            .filter_map(|(number, site)| self.site(number, site));
        let is_tracked = |table, column| self.columns.contains(&(self.table(place, table), column));
        let insertions = plan.queries().into_iter().filter_map(|query| match query {
            Query::Insert(insert) => Some((insert.target.slot, tracked(insert.target.table)?)),
            _ => None,
        });
        let is_made_anew = |&(&table, _): &(&Table, _)| {
            let mut own = self.sites_of(table).filter(|site| site.place.program == place.program);
            own.any(|site| site.overwrite.is_insertion() && !site.overwrite.columns.is_empty())
                && table == self.table(place, table.1)
        };
        Tracking {
            reads: self
                .dangers
                .iter()
                .filter(|danger| danger.place == place)
                .map(|danger| self.watch(danger))
                .collect(),
            inline_reads: inline_reads(plan)
                .into_iter()
                .filter(|origin| {
                    plan.slots[origin.slot].is_some_and(|table| is_tracked(table, origin.column))
                })
                .collect(),
            writes: writes.collect(),
            insertions: insertions.collect(),
            deletions: self
                .tables
                .iter()
                .filter(is_made_anew)
                .map(|(key, table)| (key.1, table.clone()))
                .collect(),
        }
    }

    fn watch(&self, danger: &Danger) -> Watch {
        let Danger { table, reading, .. } = danger;
        let mut updates = self.sites_of(*table).filter(|site| !site.overwrite.is_insertion());
        let is_steady =
            !updates.any(|site| reading.searched.iter().any(|&column| site.overwrite.sets(column)));
        let ids = danger.columns.iter().filter_map(|&column| self.columns.get_index_of(&(*table, column)));
        Watch {
            slot: reading.slot,
            table: self.tables[table].clone(),
            inputs: reading.inputs.clone(),
            looked_at: reading.looked_at(),
            columns: danger.columns_used().chain(self.tables[table].keys.concat()).unique().collect(),
            endangers: SmallSet::of(ids),
            resets: danger.resets.clone(),
            outlasts_turn: danger.outlasts_turn,
            is_forwarded: danger.is_forwarded,
            search: reading.search.map(|search| Search {
                misses_only_new_rows: search.misses_only_new_rows && is_steady,
                ..search
            }),
        }
    }

    /// A site that sets no tracked column still matters if it changes what its own request has read.
    fn site(&self, number: usize, site: &Site) -> Option<WriteSite> {
        let Site { place, table, overwrite } = site;
        let columns = self.column_writes(site).collect_vec();
        let changes_own_read = overwrite.kind != Kind::Reinsertion
            && self.dangers.iter().any(|danger| {
                (danger.place.program, danger.table) == (place.program, *table)
                    && danger.columns_used().any(|column| overwrite.sets(column))
            });
        let is_timeless = |(write, reads_clock): &&(ColumnWrite, bool)| {
            !reads_clock && !write.from.meets(self.clock_variables[place.program])
        };
        (changes_own_read || !columns.is_empty()).then(|| WriteSite {
            number,
            slot: overwrite.target.slot,
            table: self.tables[table].clone(),
            is_insertion: overwrite.is_insertion(),
            conditions: overwrite.conditions.clone(),
            tested: overwrite.conditions.iter().map(variables_in).fold(SmallSet::default(), BitOr::bitor),
            timeless: overwrite.columns.iter().filter(is_timeless).map(|(write, _)| write.column).collect(),
            needed: overwrite.columns_used().unique().collect(),
            columns,
        })
    }
}

impl Danger {
    fn columns_used(&self) -> impl Iterator<Item = ColumnId> {
        self.reading.inputs.iter().flatten().chain(&self.reading.searched).chain(&self.columns).copied()
    }
}
