//! Which tables a statement locks before it starts. MySQL adds each table that a foreign key could lead it to,
//! whichever columns the statement sets.

use indexmap::IndexSet;
use itertools::Itertools;
use sqlparser::ast::ReferentialAction;

use super::{ChangeKind, Command, Plan};
use crate::schema::{Catalog, TableId};
use crate::sql::{Dialect, TableLock};

type Locks = Vec<(TableId, TableLock)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Event {
    Insert,
    Update,
    Delete,
}

impl Command {
    pub fn lock_tables(tables: Locks, nowait: bool, catalog: &Catalog) -> Self {
        let written = tables.iter().filter(|&&(_, lock)| lock == TableLock::AccessExclusive);
        let events = written.flat_map(|&(table, _)| [(table, Event::Update), (table, Event::Delete)]);
        let locks = with_relatives(&tables, events, [TableLock::Share, TableLock::AccessExclusive], catalog);
        Self::LockTables { tables, locks, nowait }
    }
}

pub fn table_locks(plan: &Plan, catalog: &Catalog) -> Locks {
    let events = plan.own_changes(catalog).map(|change| match change.kind {
        ChangeKind::Insert(_) => (change.table, Event::Insert),
        ChangeKind::Update(_) => (change.table, Event::Update),
        ChangeKind::Delete => (change.table, Event::Delete),
    });
    with_relatives(&plan.tables, events, [TableLock::AccessShare, TableLock::RowExclusive], catalog)
}

/// `to_check` is the lock for a table in which a key is looked up, and `to_change` for one that a cascade writes.
fn with_relatives(
    named: &[(TableId, TableLock)],
    events: impl Iterator<Item = (TableId, Event)>,
    [to_check, to_change]: [TableLock; 2],
    catalog: &Catalog,
) -> Locks {
    let mut locks = named.to_vec();
    if catalog.dialect == Dialect::Postgres {
        return locks;
    }
    let mut events: IndexSet<_> = events.collect();
    for next in 0.. {
        let Some(&(table, event)) = events.get_index(next) else { break };
        let table = &catalog.tables[table];
        if event != Event::Delete {
            locks.extend(table.foreign_keys.iter().map(|key| (key.parent, to_check)));
        }
        for &(child, place) in table.referenced_by.iter().filter(|_| event != Event::Insert) {
            let key = &catalog.tables[child].foreign_keys[place];
            let caused = match if event == Event::Delete { key.on_delete } else { key.on_update } {
                ReferentialAction::Restrict | ReferentialAction::NoAction => None,
                ReferentialAction::Cascade => Some(event),
                _ => Some(Event::Update),
            };
            locks.push((child, if caused.is_some() { to_change } else { to_check }));
            events.extend(caused.map(|event| (child, event)));
        }
    }
    // The server gives its locks back and starts again where their order would end in a deadlock.
    locks.sort_by_key(|&(table, lock)| (&catalog.tables[table].name, std::cmp::Reverse(lock)));
    locks.into_iter().dedup_by(|one, other| one.0 == other.0).collect()
}
