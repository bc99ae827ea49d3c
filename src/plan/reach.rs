//! Which of the things that the model left out of a setup a statement reaches.

use sqlparser::ast::ReferentialAction;

use super::{Assignment, OnConflict, Plan, Query};
use crate::schema::{Catalog, ColumnId, Events, Identity, Omission, Reach, Table, TableId, Words};
use crate::sql::Dialect;

/// A change to some of a table's rows.
#[derive(Clone, PartialEq)]
pub struct Change {
    pub table: TableId,
    pub kind: ChangeKind,
    /// Whether a foreign key's action makes it.
    pub is_cascade: bool,
}

#[derive(Clone, PartialEq)]
pub enum ChangeKind {
    /// With the columns that are given a value.
    Insert(Vec<ColumnId>),
    Update(Vec<ColumnId>),
    Delete,
}

/// `words` are the names in the statement, and the variables that may take its columns. Without a plan they alone decide.
pub fn omissions_reached<'c>(catalog: &'c Catalog, plan: Option<&Plan>, words: &Words) -> Vec<&'c Omission> {
    let is_named = |name: &str| words.contains(&name.to_lowercase());
    let (changes, used) = match plan {
        _ if catalog.omissions.all.is_empty() => return Vec::new(),
        Some(plan) => footprint(plan, catalog),
        None => {
            (Vec::new(), (0..catalog.tables.len()).filter(|&id| is_named(&catalog.tables[id].name)).collect())
        }
    };
    let uses_default = is_named("default") && !changes.is_empty();
    let find = |identity: Identity| {
        used.iter().map(|&id| &catalog.tables[id]).find(|table| table.identity == identity)
    };
    let changes_of =
        |table: Identity| changes.iter().filter(move |change| catalog.tables[change.table].identity == table);
    let is_reached = |omission: &Omission| match omission.reach {
        Reach::Name => Some(plan.is_none() && is_named(omission.name.as_ref()?)),
        Reach::Table(table) => Some(find(table).is_some()),
        Reach::Column(table, column) | Reach::Default(table, column) => {
            let columns = &find(table)?.columns;
            let column = columns.iter().position(|known| known.identity == column)?;
            let mut given = changes_of(table).filter_map(|change| match &change.kind {
                ChangeKind::Insert(given) => Some(given.contains(&column)),
                _ => None,
            });
            Some(match omission.reach {
                Reach::Column(..) => is_named(&columns[column].name) || given.any(|is_given| is_given),
                _ => uses_default || given.any(|is_given| !is_given),
            })
        }
        Reach::Constraint(table, ref events) | Reach::Trigger(table, ref events) => {
            // InnoDB's cascades fire no triggers.
            let ignores_cascades =
                catalog.dialect == Dialect::Mysql && matches!(omission.reach, Reach::Trigger(..));
            let mut changes = changes_of(table).filter(|change| !(change.is_cascade && ignores_cascades));
            Some(changes.any(|change| change.kind.is_among(events, &catalog.tables[change.table])))
        }
    };
    catalog.omissions.all.iter().filter(|omission| is_reached(omission) == Some(true)).collect()
}

impl ChangeKind {
    fn is_among(&self, events: &Events, table: &Table) -> bool {
        match self {
            Self::Insert(_) => events.insert,
            Self::Delete => events.delete,
            Self::Update(columns) => events.update.as_ref().is_some_and(|watched| {
                watched.is_empty()
                    || columns.iter().any(|&column| watched.contains(&table.columns[column].identity))
            }),
        }
    }

    fn sets_any(&self, columns: &[ColumnId]) -> bool {
        matches!(self, Self::Update(set) if set.iter().any(|column| columns.contains(column)))
    }
}

impl Plan {
    /// The changes that the statement may make, through foreign keys too.
    pub fn changes(&self, catalog: &Catalog) -> Vec<Change> {
        footprint(self, catalog).0
    }

    /// The changes that the statement itself asks for.
    pub(super) fn own_changes(&self, catalog: &Catalog) -> impl Iterator<Item = Change> {
        self.queries().into_iter().flat_map(|query| changes_by(query, catalog))
    }
}

/// The changes that a statement may make, and the tables that it may look at, through foreign keys too.
fn footprint(plan: &Plan, catalog: &Catalog) -> (Vec<Change>, Vec<TableId>) {
    let mut changes: Vec<Change> = plan.own_changes(catalog).collect();
    let mut used: Vec<TableId> = plan.slots.iter().flatten().copied().collect();
    let mut next = 0;
    while let Some(Change { table, kind, .. }) = changes.get(next).cloned() {
        let checked = catalog.tables[table].foreign_keys.iter();
        used.extend(
            checked
                .filter(|key| matches!(kind, ChangeKind::Insert(_)) || kind.sets_any(&key.columns))
                .map(|key| key.parent),
        );
        for &(child, place) in &catalog.tables[table].referenced_by {
            let key = &catalog.tables[child].foreign_keys[place];
            let action = match kind {
                ChangeKind::Delete => key.on_delete,
                _ if kind.sets_any(&key.parent_columns) => key.on_update,
                _ => continue,
            };
            used.push(child);
            let kind = match action {
                ReferentialAction::Restrict | ReferentialAction::NoAction => continue,
                ReferentialAction::Cascade if kind == ChangeKind::Delete => ChangeKind::Delete,
                _ => ChangeKind::Update(key.columns.clone()),
            };
            let change = Change { table: child, kind, is_cascade: true };
            changes.extend((!changes.contains(&change)).then_some(change));
        }
        next += 1;
    }
    (changes, used)
}

fn changes_by(query: &Query, catalog: &Catalog) -> Vec<Change> {
    let Some(table) = query.target().map(|target| target.table) else { return Vec::new() };
    let update = |assignments: &[Assignment]| {
        let columns = catalog.tables[table].columns.iter().enumerate();
        let stamped = columns.filter(|(_, column)| column.on_update.is_some()).map(|(id, _)| id);
        ChangeKind::Update(assignments.iter().map(|assignment| assignment.column).chain(stamped).collect())
    };
    let kinds = match query {
        Query::Insert(insert) => {
            let given = (0..insert.places.len()).filter(|&column| insert.places[column].is_some());
            let on_conflict = match &insert.on_conflict {
                OnConflict::Update { assignments, .. } => Some(update(assignments)),
                OnConflict::Replace => Some(ChangeKind::Delete),
                OnConflict::Fail | OnConflict::Skip => None,
            };
            on_conflict.into_iter().chain([ChangeKind::Insert(given.collect())]).collect()
        }
        Query::Modify(modify) => vec![modify.assignments.as_deref().map_or(ChangeKind::Delete, update)],
        _ => Vec::new(),
    };
    kinds.into_iter().map(|kind| Change { table, kind, is_cascade: false }).collect()
}
