//! Looks into a database from outside, without taking part in it.

use itertools::Itertools;

use super::index::{Part, key_of};
use super::lock::Mode;
use super::session::Phase;
use super::table::View;
use super::{Database, Resource, RowId, SessionId};
use crate::schema::TableId;
use crate::sql::{LockStrength, Row, Value};

/// Something that others will notice a session letting go of.
pub enum Holding {
    /// A row, by its primary key, with the strength of its lock unless that is only on the gap before it.
    Row(TableId, Vec<Value>, Option<LockStrength>),
    Table(TableId),
    Advisory,
    Snapshot,
}

impl Database<'_> {
    /// The next value of each sequence.
    pub fn sequences_mut(&mut self) -> &mut [i64] {
        &mut self.storage.sequences
    }

    pub fn has_snapshot(&self, session: SessionId) -> bool {
        self.sessions[session].transaction.snapshot.is_some()
    }

    pub fn holdings(&self, session: SessionId) -> Vec<Holding> {
        let reads_old_rows = self.has_snapshot(session) || self.sessions[session].stopped.is_some();
        let mut holdings = self.as_holdings(session, self.resources_of(session));
        holdings.extend(reads_old_rows.then_some(Holding::Snapshot));
        holdings
    }

    /// What a session waits for, in the same terms.
    pub fn wanted(&self, session: SessionId) -> Vec<Holding> {
        self.as_holdings(session, self.awaited(session).into_iter().cloned())
    }

    fn as_holdings(&self, session: SessionId, resources: impl Iterator<Item = Resource>) -> Vec<Holding> {
        let mut holdings = Vec::new();
        for resource in resources {
            match resource {
                Resource::Row(table, row) => {
                    let (keys, strength) = (self.keys_of(table, row), self.lock_held(session, &resource));
                    holdings.extend(keys.is_empty().then_some(Holding::Table(table)));
                    holdings.extend(keys.into_iter().map(|key| Holding::Row(table, key, strength)));
                }
                Resource::Table(table) | Resource::Entry(table, ..) | Resource::End(table, _) => {
                    holdings.push(Holding::Table(table))
                }
                Resource::Advisory(_) => holdings.push(Holding::Advisory),
                Resource::Transaction(_) | Resource::TopTransaction(_) => {}
            }
        }
        // Its waiters want rows that it may have let go.
        if self.locks.is_locked(&Resource::TopTransaction(session)) {
            holdings.extend((0..self.storage.tables.len()).map(Holding::Table));
        }
        holdings
    }

    /// How strongly a session has locked something, be it only by changing it.
    pub fn lock_held(&self, session: SessionId, resource: &Resource) -> Option<LockStrength> {
        let granted = self.locks.held_on(resource, session).strength();
        let Resource::Row(table, row) = *resource else { return granted };
        let versions = self.table(table).chain(row).0.iter().enumerate();
        let own = versions.filter(|(_, version)| version.writer() == Some(session));
        let by_writing = own.map(|(place, version)| {
            match place == 0 || version.is_key_update || self.rules().locks_entries() {
                true => LockStrength::Update,
                false => LockStrength::NoKeyUpdate,
            }
        });
        granted.max(by_writing.max())
    }

    /// The same for the row that has always had this primary key.
    pub fn lock_on(&self, session: SessionId, table: TableId, key: &[Value]) -> Option<LockStrength> {
        let index = &self.table(table).indexes[self.catalog().tables[table].primary_key()?];
        let parts = key.iter().cloned().map(Part::Is).collect_vec();
        let row = index.candidates(&parts).filter(|&row| self.keys_of(table, row) == [key]);
        row.filter_map(|row| self.lock_held(session, &Resource::Row(table, row))).next()
    }

    /// Each primary key that a row has had.
    fn keys_of(&self, table: TableId, id: RowId) -> Vec<Vec<Value>> {
        let definition = &self.catalog().tables[table];
        let Some(columns) = definition.primary_columns() else { return Vec::new() };
        let rows = self.table(table).chain(id).0.iter().filter_map(|version| version.row.as_ref());
        let key = |row: &Row| {
            columns.iter().map(|&column| definition.columns[column].ty.key(row[column].clone())).collect()
        };
        rows.map(key).dedup().collect()
    }

    /// A table's committed rows, by primary key and then by value.
    pub fn committed_rows(&self, table: TableId) -> Vec<Row> {
        let definition = &self.catalog().tables[table];
        let rows =
            self.table(table).chains_from(0).filter_map(|(_, chain)| chain.visible_row(View::COMMITTED));
        let mut rows =
            rows.map(|row| row[..definition.columns.len()].iter().cloned().collect::<Row>()).collect_vec();
        let key = |row: &Row| key_of(self.catalog(), table, definition.primary_key()?, row).ok()?;
        rows.sort_by_cached_key(|row| (key(row), row.clone()));
        rows
    }

    /// The rows that commits have changed since the last call, as they are committed now. At first, all rows.
    pub fn take_changed_rows(&mut self) -> impl Iterator<Item = (TableId, RowId, Option<Row>)> {
        let rows_of =
            |table: TableId| self.storage.tables[table].chains_from(0).map(move |(id, _)| (table, id));
        let changed = self.history.unreported.replace(Vec::new());
        let changed = changed.unwrap_or_else(|| (0..self.storage.tables.len()).flat_map(rows_of).collect());
        changed
            .into_iter()
            .map(|(table, id)| (table, id, self.table(table).chain(id).visible_row(View::COMMITTED).cloned()))
    }

    /// Each of a table's rows as it was last committed, and as it is now.
    pub fn committed_and_newest_rows(
        &self,
        table: TableId,
    ) -> impl Iterator<Item = (Option<&Row>, Option<&Row>)> {
        self.table(table)
            .chains_from(0)
            .map(|(_, chain)| (chain.visible_row(View::COMMITTED), chain.newest_row()))
    }

    /// What a session has changed or locked, its own transaction apart.
    pub(super) fn resources_of(&self, session: SessionId) -> impl Iterator<Item = Resource> {
        let changes = self.sessions[session].transaction.changes.iter();
        let is_own = |held: &Resource| matches!(held, Resource::Transaction(_) | Resource::TopTransaction(_));
        let held = self.locks.held(session).iter().filter(move |held| !is_own(held));
        changes.map(|change| Resource::Row(change.table, change.row)).chain(held.cloned())
    }

    /// What a session has locked or changed, in words.
    pub fn describe_held(&self, session: SessionId) -> Vec<String> {
        self.resources_of(session).map(|resource| self.describe(&resource)).unique().collect()
    }

    /// The names of the prepared transactions.
    pub fn prepared(&self) -> impl Iterator<Item = &Value> {
        self.sessions.iter().filter_map(|session| match &session.phase {
            Phase::Prepared(name) => Some(name),
            _ => None,
        })
    }

    /// A lockable thing, in words.
    pub fn describe(&self, resource: &Resource) -> String {
        let tables = &self.catalog().tables;
        match resource {
            Resource::Table(table) => format!("table {}", tables[*table].name),
            Resource::Row(table, row) => self.describe_row(*table, *row),
            Resource::Entry(table, index, entry) => {
                let index = &tables[*table].indexes[*index];
                let keys = entry.key.iter().zip(&index.keys);
                let mut values =
                    keys.map(|(part, (_, ty))| ty.show_key(part.value().unwrap_or(&Value::Null)));
                format!("index {} at ({})", index.name, values.join(", "))
            }
            Resource::End(table, None) => format!("the end of {}", tables[*table].name),
            Resource::End(table, Some(index)) => {
                format!("the end of index {}", tables[*table].indexes[*index].name)
            }
            Resource::Transaction(_) => "an uncommitted key".to_owned(),
            Resource::TopTransaction(_) => "a row of a released savepoint".to_owned(),
            Resource::Advisory(key) => format!("advisory lock ({})", key.iter().join(", ")),
        }
    }

    /// What a session waits for, in words.
    pub fn describe_wait(&self, session: SessionId) -> Option<String> {
        let (resource, mode) = self.locks.awaited(session)?;
        let gap = match resource {
            _ if *mode != Mode::INSERT_INTENTION => "",
            Resource::End(..) => "the gap at ",
            _ => "the gap before ",
        };
        Some(format!("{gap}{}", self.describe(resource)))
    }

    fn describe_row(&self, table: TableId, id: RowId) -> String {
        let definition = &self.catalog().tables[table];
        let row = self.table(table).chain(id).0.iter().rev().find_map(|version| version.row.as_ref());
        row.map_or_else(|| format!("a row of {}", definition.name), |row| definition.describe_row(row))
    }
}
