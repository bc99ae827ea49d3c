//! The embedded database: row versions, indexes, locks and one executor, under PostgreSQL's or
//! InnoDB's rules.
//!
//! A [`Database`] is plain data and knows no time. A statement either ends or reports that it
//! waits; whoever drives the database runs it again once [`Database::next_woken`] names its
//! session. Timers, and the choice of a deadlock's victim, are the driver's too.
//!
//! What differs between the two servers is listed in `rules.rs`.

mod abstraction;
mod canonical;
mod control;
mod exclusion;
mod exec;
mod hash_index;
mod index;
mod inspect;
mod layout;
mod lock;
mod page;
mod purge;
mod replica;
mod rules;
mod session;
mod setup;
mod ssi;
mod table;
mod transaction;
mod window;

use std::time::Duration;

use triomphe::{Arc, UniqueArc};

pub use abstraction::{Abstraction, Log};
pub use inspect::Holding;
pub use layout::lay_out_pages;
pub use lock::Resource;
pub use replica::Commit;
use rules::Rules;
pub use session::TransactionStatus;
pub use setup::Setup;
pub use table::RowId;

use crate::fingerprint::{Shared, Unhashed};
use crate::plan::Slot;
use crate::schema::{self, Catalog, ColumnId, TableId};
use crate::sql::expr::{Expr, SequenceId, Special};
use crate::sql::{Isolation, Row, SqlError, Value};

/// One connection's place in its database.
pub type SessionId = usize;

/// A count of commits, which orders versions and snapshots.
type Time = u64;

/// What stays the same throughout a run.
#[derive(Clone, Debug)]
pub struct Settings {
    pub catalog: Catalog,
    pub isolation: Isolation,
    pub lock_timeout: Option<Duration>,
    pub counts_changed_rows: bool,
    pub is_replica: bool,
    pub has_replicas: bool,
    /// Whether any script locks a table. If none does, the weak table locks can never matter.
    pub locks_tables: bool,
    /// Whether any script asks for an id that it drew earlier, as `LAST_INSERT_ID()` does.
    pub recalls_ids: bool,
    /// For each table, whether a script can tell in which order its rows are stored.
    pub shows_storage_order: Vec<bool>,
    /// For each table, the columns that any index depends on.
    pub indexed_columns: Vec<Vec<ColumnId>>,
    /// For each table, the columns that a foreign key could refer to.
    key_columns: Vec<Vec<ColumnId>>,
    /// The tables that PostgreSQL's planner knows to be so small that it scans them even for one row.
    pub small_tables: Vec<TableId>,
    /// For each table, its heap pages. Only the serializable level lays them out.
    heaps: Vec<page::Heap>,
    /// The size of a page, in percent of the estimate.
    page_scale: usize,
}

impl Settings {
    pub fn new(catalog: Catalog) -> Self {
        Self {
            isolation: catalog.dialect.default_isolation(),
            lock_timeout: None,
            counts_changed_rows: false,
            is_replica: false,
            has_replicas: false,
            locks_tables: false,
            recalls_ids: true,
            shows_storage_order: vec![true; catalog.tables.len()],
            indexed_columns: catalog.tables.iter().map(indexed_columns).collect(),
            key_columns: catalog.tables.iter().map(key_columns).collect(),
            heaps: vec![page::Heap::default(); catalog.tables.len()],
            page_scale: 100,
            small_tables: Vec::new(),
            catalog,
        }
    }
}

fn indexed_columns(table: &schema::Table) -> Vec<ColumnId> {
    let parts =
        table.indexes.iter().flat_map(|index| index.keys.iter().map(|(key, _)| key).chain(&index.predicate));
    let included = table.indexes.iter().flat_map(|index| &index.included);
    let of_others = table.other_indexes.iter().flat_map(|index| &index.columns);
    let in_parts = parts.flat_map(Expr::columns).map(|column| column.column);
    in_parts.chain(included.chain(of_others).copied()).collect()
}

fn key_columns(table: &schema::Table) -> Vec<ColumnId> {
    let keys = table.indexes.iter().filter(|index| index.unique && index.predicate.is_none());
    keys.filter_map(schema::Index::columns).flatten().collect()
}

/// The rows and sequences of a database.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    tables: Vec<Shared<table::Table>>,
    /// The next value of each sequence.
    sequences: Vec<i64>,
    /// What its hash leaves out, once a search has brought it into its canonical form.
    abstraction: Option<std::sync::Arc<Abstraction>>,
}

impl Storage {
    pub fn next_value(&self, sequence: SequenceId) -> i64 {
        self.sequences[sequence]
    }

    /// A table's newest rows.
    pub fn rows_of(&self, table: TableId) -> Vec<Row> {
        self.tables[table].chains_from(0).filter_map(|(_, chain)| chain.newest_row().cloned()).collect()
    }

    /// Moves a table's auto-increment counter past the id in this row.
    fn count_past(&mut self, table: &schema::Table, row: &[Value]) {
        for (column, value) in table.columns.iter().zip(row) {
            if let (Some(counter), Some(id)) = (column.auto_increment, value.as_int()) {
                self.sequences[counter] = self.sequences[counter].max(id.saturating_add(1));
            }
        }
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Database<'s> {
    settings: Unhashed<&'s Settings>,
    storage: Storage,
    sessions: Vec<session::Session>,
    closed: Unhashed<Vec<SessionId>>,
    locks: lock::Locks,
    ssi: ssi::Ssi,
    history: purge::History,
    /// The updates lost by the transactions that committed since this count was last taken.
    lost_updates: i64,
    has_committed: Unhashed<bool>,
    published: Vec<Commit>,
}

/// How far a statement got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done,
    /// Only [`Database::commit`] is left. It `flushes` if the transaction wrote or locked.
    Commits {
        flushes: bool,
    },
    /// The statement waits for a lock, and keeps those that it has.
    Waits,
    /// The host stopped the statement half way.
    Paused,
}

/// What a statement returned. The caller reuses it, so that a step allocates nothing.
#[derive(Clone, Debug, Default, Hash)]
pub struct Reply {
    /// The rows, one after another.
    pub values: Vec<Value>,
    /// The number of rows returned or matched.
    pub count: u64,
    /// A running count, which the statement adds to and holds to the limit.
    pub rows_examined: Unhashed<u32>,
    workspace: Unhashed<exec::Workspace>,
}

/// What a running statement asks of the world outside the database, and tells it.
pub trait Host {
    /// Microseconds since 1970.
    fn now(&self) -> i64;

    /// Answers `random`, `zipf` and the UUID functions.
    fn draw(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError>;

    /// Whether [`Host::pauses`] and [`Host::matched`] are worth calling.
    fn is_stepwise(&self) -> bool {
        false
    }

    /// A row has passed a scan's conditions.
    fn matched(&mut self, _table: TableId, _id: RowId, _row: &[Value]) {}

    /// Whether to stop the statement here, and let others in. Between two rows it names the `finished` one.
    fn pauses(&mut self, _finished: Option<&[Value]>) -> bool {
        false
    }

    /// The rows of one of the binder's external tables.
    fn external(&mut self, _table: usize) -> Arc<Vec<Row>> {
        Arc::default()
    }

    /// The row in `slot` went into a result.
    fn read(&mut self, _slot: Slot, _id: RowId, _row: &Row) {}

    /// The statement has returned one more row, made of those read since the last.
    fn returned(&mut self) {}

    /// Whether the host wants to hear of the rows that a slot inserts, or feeds to an aggregate.
    fn tracks(&self, _slot: Slot) -> bool {
        false
    }

    /// A row is about to be updated. The host may keep version instrumentation in cells after
    /// the table's columns, and returns how many more updates are lost if this one commits.
    fn updating(&mut self, _update: &Update, _new: &mut Cells) -> i64 {
        0
    }

    /// A row was inserted as the change at `place` in its transaction. If the host answers with a row
    /// that was deleted before, the new row counts as an update of that one.
    fn inserted(&mut self, _slot: Slot, _id: RowId, _row: &Row, _place: usize) -> Option<Row> {
        None
    }

    /// A row is about to be deleted, with the cells that the host keeps in it.
    fn deleted(&mut self, _table: TableId, _row: &Row) {}

    /// A row was inserted, updated or deleted.
    fn wrote(&mut self, _change: &RowChange) {}
}

/// An update that is about to be made.
pub struct Update<'a> {
    pub slot: Slot,
    pub id: RowId,
    pub old: &'a [Value],
    /// The update's place among the transaction's changes.
    pub place: usize,
    /// The other rows that its `SET` took values from.
    pub from: &'a [TableRow],
}

/// A row as a statement saw it in a slot.
#[derive(Clone, Debug, Hash)]
pub struct TableRow {
    pub slot: Slot,
    pub id: RowId,
    pub row: Row,
}

/// One write to one row, in the table's own columns.
pub struct RowChange<'a> {
    pub table: TableId,
    pub id: RowId,
    pub old: Option<&'a [Value]>,
    pub new: Option<&'a [Value]>,
    /// Whether the write loses an update.
    pub is_stale: bool,
}

/// A row under construction.
pub type Cells = UniqueArc<[Value]>;

impl<'s> Database<'s> {
    pub fn new(settings: &'s Settings, storage: Storage) -> Self {
        Self {
            settings: Unhashed(settings),
            storage,
            sessions: Vec::new(),
            closed: Unhashed::default(),
            locks: lock::Locks::new(Rules(settings.catalog.dialect)),
            ssi: ssi::Ssi::default(),
            history: purge::History::default(),
            lost_updates: 0,
            has_committed: Unhashed(false),
            published: Vec::new(),
        }
    }

    pub fn settings(&self) -> &'s Settings {
        self.settings.0
    }

    /// A session whose wait has ended, so that its statement can go on.
    pub fn next_woken(&mut self) -> Option<SessionId> {
        self.locks.next_woken()
    }

    /// All such sessions, in the order in which they were woken. On a server they race.
    pub fn woken(&self) -> impl Iterator<Item = SessionId> {
        self.locks.woken()
    }

    /// Lets the woken session at this place win the race.
    pub fn wake_first(&mut self, place: usize) {
        self.locks.wake_first(place);
    }

    /// The change in the number of lost updates since the last call.
    pub fn take_lost_updates(&mut self) -> i64 {
        std::mem::take(&mut self.lost_updates)
    }

    /// Whether any change has been committed since the last call.
    pub fn take_has_committed(&mut self) -> bool {
        std::mem::take(&mut self.has_committed)
    }

    fn catalog(&self) -> &'s Catalog {
        &self.settings.0.catalog
    }

    #[inline]
    fn rules(&self) -> Rules {
        Rules(self.catalog().dialect)
    }

    fn table(&self, table: TableId) -> &table::Table {
        &self.storage.tables[table]
    }

    fn table_mut(&mut self, table: TableId) -> &mut table::Table {
        self.storage.tables[table].edit()
    }
}

/// Empties a list and keeps its memory. Most are empty already, and `clear` alone would call their drop code.
#[inline]
fn recycle<T>(list: &mut Vec<T>) {
    if !list.is_empty() {
        list.clear();
    }
}
