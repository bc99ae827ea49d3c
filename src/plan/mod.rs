//! Statements bound to a catalog: every name resolved and every access path chosen, once, at load.
//!
//! Each relation in a statement gets a *slot*, which holds its current row while the statement
//! runs. Slots are numbered across the whole statement, so a correlated subquery reads an outer row
//! just as it reads its own.

mod access;
mod arbiter;
mod binder;
mod block;
mod bounds;
mod cost;
mod derived;
mod estimate;
mod from;
mod hints;
mod insert;
mod join_order;
mod modify;
mod opaque;
mod open_order;
mod other_index;
mod planner;
mod reach;
mod select;
mod semijoin;
mod table_locks;
mod ties;
mod unmodelled;
mod variant;
mod walk;

use std::ops::Range;

use sqlparser::ast::SetOperator;

pub use binder::{Binder, External, prepared_table};
pub use block::{QueryBlock, TableRef};
pub use opaque::OpaqueCommand;
pub use reach::{Change, ChangeKind, omissions_reached};
pub use variant::{Chosen, Optimizer, Variant};
pub use walk::UpdateSite;

use crate::schema::{ColumnId, IndexId, TableId};
use crate::script::{Control, TwoPhase};
use crate::sql::expr::{Aggregate, ColumnRef, CompareRules, Comparison, Expr, QueryId};
use crate::sql::{LockStrength, TableLock, Type, WaitPolicy};

pub type Slot = usize;

/// Any statement that a database takes.
#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "most commands are plans, and each step would have to follow the box"
)]
pub enum Command {
    Data(Plan),
    Control(Control),
    LockTables {
        tables: Vec<(TableId, TableLock)>,
        /// The locks that this comes to, in the order in which they are taken.
        locks: Vec<(TableId, TableLock)>,
        nowait: bool,
    },
    TwoPhase(TwoPhase, Expr),
    /// Only a server takes this.
    Opaque(Box<OpaqueCommand>),
    /// Whatever the user's application sends next.
    Application,
}

/// One `SELECT`, `INSERT`, `UPDATE` or `DELETE`, ready to run.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub root: Query,
    pub subqueries: Vec<Subquery>,
    /// The columns that the statement returns: none for a write without `RETURNING`.
    pub columns: Vec<Output>,
    /// For each slot, the table whose rows it holds.
    pub slots: Vec<Option<TableId>>,
    pub relays: Vec<Relay>,
    /// The query blocks as written, each after those inside it.
    pub blocks: Vec<QueryBlock>,
    /// The subqueries in `FROM` that run only as far as their rows are asked for.
    pub lazy: Vec<QueryId>,
    /// The [`External`] tables that the statement reads.
    pub externals: Vec<usize>,
    /// The tables that the statement names, each with the lock that it needs there.
    pub tables: Vec<(TableId, TableLock)>,
    /// All the table locks that the statement takes before it starts, in their order.
    pub table_locks: Vec<(TableId, TableLock)>,
    pub writes: bool,
    /// Whether the statement neither writes nor asks for a lock.
    pub never_waits: bool,
    /// Whether the statement releases an advisory lock.
    pub calls_unlock: bool,
    /// Whether the statement does more than touch one row, so that other sessions can run in the middle of it.
    pub divisible: bool,
    /// An index that a server may search and the model lacks. It decides what SSI locks.
    pub unmodelled_index: Option<String>,
}

/// While `via` holds a row that a query made, `to` holds the table row that the query had in `from`.
/// Each use of a `WITH` query so has origins of its own.
#[derive(Clone, Copy, Debug)]
pub struct Relay {
    pub via: Slot,
    pub from: Slot,
    pub to: Slot,
}

#[derive(Clone, Debug)]
pub struct Subquery {
    pub query: Query,
    pub columns: Vec<Output>,
    /// The enclosing queries' slots that the subquery reads. With none, it runs at most once.
    pub outer_slots: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub name: String,
    pub ty: Type,
    /// The table columns that the output is computed from, aggregates apart.
    pub origins: Vec<ColumnRef>,
}

/// Anything that yields rows.
#[derive(Clone, Debug)]
pub enum Query {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    Combine(Box<Combine>),
    Insert(Box<Insert>),
    Modify(Box<Modify>),
}

impl Default for Query {
    fn default() -> Self {
        Self::Values(Vec::new())
    }
}

/// Which rows a statement works on, and in what order.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The sources, which nested loops join in this order.
    pub sources: Vec<Source>,
    /// The parts of the `WHERE` that are decided before any source is read.
    pub filter: Vec<Expr>,
    /// The sort keys, or none if the access path gives the order already.
    pub order: Vec<SortKey>,
    /// Whether rows that the sort keys do not tell apart come last to first.
    pub reverses_ties: bool,
    /// How many of the last sources are joined only after the sort, so that a limit spares them.
    pub joined_late: usize,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    /// The slots that make up one joined row.
    pub slots: Range<Slot>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub slot: Slot,
    pub relation: Relation,
    /// The `ON` of a `LEFT JOIN`. An inner join's counts as part of the `WHERE`.
    pub outer_on: Option<Vec<Expr>>,
    /// The parts of the `WHERE` that can be decided once this source has a row.
    pub filter: Vec<Expr>,
    pub hash_join: Option<HashJoin>,
    /// Whether this is an anti-join: the `WHERE` keeps only rows with no match here, so one match settles it.
    pub is_anti: bool,
}

#[derive(Clone, Debug)]
pub enum Relation {
    Table(Scan),
    Query(QueryId),
    /// `generate_series(first, last, step)`.
    Series(Box<[Expr; 3]>),
    /// The elements of arrays side by side, with `WITH ORDINALITY` their position too.
    Unnest {
        arrays: Vec<Expr>,
        is_numbered: bool,
    },
    /// One of the binder's [`External`] tables.
    External(usize),
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub table: TableId,
    pub access: Access,
    pub lock: Option<(LockStrength, WaitPolicy)>,
}

/// How a scan finds its rows. The default reads the whole table.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub index: Option<IndexId>,
    /// The ranges of the index to read: one for each side of an `OR`.
    pub ranges: Vec<IndexRange>,
    /// MySQL's index merge, in place of one index: scans that together find at least the rows wanted.
    pub merged: Vec<Scan>,
    /// A search that takes the place of a scan of the whole table, at serializable.
    pub gist: Option<Box<GistSearch>>,
    /// Whether PostgreSQL scans the table because it is small, whatever indexes it has.
    pub ignores_indexes: bool,
    /// The sides of the `OR` that name no column, as in `:id IS NULL OR id = :id`. If one is true, all rows are read.
    pub waivers: Vec<Expr>,
    /// Further ranges on the same keys. An entry is read only if it also lies in each of them.
    pub within: Vec<IndexRange>,
    /// Index condition pushdown: the conditions that InnoDB tests on an entry before it fetches the row.
    pub pushed_down: Box<[Expr]>,
    /// If MySQL goes on to a semijoin or an antijoin, the table's own conditions. A row that passes them stays locked.
    pub before_semijoins: Option<Box<[Expr]>>,
    /// The conditions that MySQL holds against their columns' types. If one cannot be met, it reads nothing.
    pub demands: Box<[Demand]>,
    /// Whether MySQL reads one fixed row while it plans. That row stays locked even if it does not match.
    pub is_constant: bool,
    /// Whether each range is a list of whole unique keys.
    pub unique: bool,
    /// The key of a point look-up, if the scan looks up one whole unique key.
    pub point: Option<Vec<Expr>>,
    /// The direction of the scan, if the query relies on the index for its order.
    pub direction: Option<Direction>,
    /// Whether the index holds every column that the statement reads.
    pub covering: bool,
    /// Whether the order in which rows happen to be stored can show in the result.
    pub shows_storage_order: bool,
}

#[derive(Clone, Debug, Default)]
pub struct IndexRange {
    /// For each leading key of the index, the values that it may have.
    pub equal: Vec<Vec<Probe>>,
    /// Bounds on the next key, and whether each is inclusive.
    pub lower: Option<(Expr, bool)>,
    pub upper: Option<(Expr, bool)>,
    /// A `LIKE` pattern for that key, whose first letters bound it.
    pub pattern: Option<Expr>,
    /// Whether that key must not be NULL, as any bound implies too.
    pub skips_nulls: bool,
}

/// The values to look for in one key of an index.
#[derive(Clone, Debug)]
pub enum Probe {
    Value(Expr),
    Null,
    /// Each element of an array.
    Elements(Expr),
    /// A column of each row of a subquery. Probes into the same subquery read the same row.
    Rows(QueryId, usize),
}

#[derive(Clone, Debug)]
pub struct GistSearch {
    /// The position among the table's `other_indexes`.
    pub index: usize,
    /// The conditions that the index answers.
    pub conditions: Vec<Expr>,
}

/// What a condition asks of a column.
#[derive(Clone, Debug)]
pub struct Demand {
    pub column: ColumnId,
    pub op: Comparison,
    /// `None` asks for NULL.
    pub value: Option<Expr>,
    /// Whether MySQL works the value out as it plans, which it does for a constant and a column in any index.
    pub is_planned: bool,
}

/// An equality between a source and the sources before it, which no index answers but a hash table can.
#[derive(Clone, Debug)]
pub struct HashJoin {
    pub own: Expr,
    pub other: Expr,
    pub rules: CompareRules,
    /// The conditions on this source's rows alone, which apply before they are hashed.
    pub filter: Vec<Expr>,
    /// Whether the rows that a hash table passes over would have had nothing to skip, draw or wait for.
    pub is_pure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub value: Expr,
    pub ty: Type,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug)]
pub struct Select {
    pub selection: Selection,
    pub grouping: Option<Grouping>,
    pub outputs: Vec<Expr>,
    /// The keys of `DISTINCT`. Only the first row with each value of them is kept.
    pub distinct: Option<Vec<(Expr, Type)>>,
}

#[derive(Clone, Debug)]
pub struct Grouping {
    pub keys: Vec<(Expr, Type)>,
    pub aggregates: Vec<Aggregate>,
    /// The slot that holds the aggregates' results.
    pub slot: Slot,
    pub having: Option<Expr>,
    /// For a lone `min` or `max` whose index gives the answer first, its argument.
    pub ends_at_first: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Combine {
    pub operator: SetOperator,
    pub keep_duplicates: bool,
    pub left: Query,
    pub right: Query,
    pub types: Vec<Type>,
    /// The direction in which the rows are sorted, if they do not come as they were found.
    pub order: Option<Direction>,
}

/// The table that a statement writes to.
#[derive(Clone, Debug)]
pub struct Target {
    pub table: TableId,
    pub slot: Slot,
    pub returning: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub target: Target,
    pub rows: Query,
    /// For each of the table's columns, the position of its value in `rows`.
    pub places: Vec<Option<usize>>,
    pub on_conflict: OnConflict,
    /// The unique indexes that `on_conflict` applies to. `None` is all constraints.
    pub arbiters: Option<Vec<IndexId>>,
}

#[derive(Clone, Debug)]
pub enum OnConflict {
    Fail,
    Skip,
    Replace,
    Update { proposed: Slot, assignments: Vec<Assignment>, filter: Option<Expr> },
}

/// An `UPDATE` or a `DELETE`.
#[derive(Clone, Debug)]
pub struct Modify {
    pub target: Target,
    pub selection: Selection,
    /// The `SET` list, or `None` for a `DELETE`.
    pub assignments: Option<Vec<Assignment>>,
    /// The Halloween problem: whether the scan could meet rows again if they were written as they are found.
    pub finds_rows_first: bool,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub column: ColumnId,
    pub value: Expr,
    /// The table columns that the value is computed from, aggregates apart.
    pub origins: Vec<ColumnRef>,
}

impl Command {
    pub fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Data(plan) => Some(plan),
            _ => None,
        }
    }
}

impl Insert {
    pub fn only_adds(&self) -> bool {
        matches!(self.on_conflict, OnConflict::Fail | OnConflict::Skip)
    }
}

impl Subquery {
    pub fn is_correlated(&self) -> bool {
        !self.outer_slots.is_empty()
    }
}

impl Source {
    pub fn new(slot: Slot, relation: Relation) -> Self {
        Self { slot, relation, outer_on: None, filter: Vec::new(), hash_join: None, is_anti: false }
    }

    pub fn scan(&self) -> Option<&Scan> {
        match &self.relation {
            Relation::Table(scan) => Some(scan),
            _ => None,
        }
    }

    pub fn subquery(&self) -> Option<QueryId> {
        match self.relation {
            Relation::Query(query) => Some(query),
            _ => None,
        }
    }

    pub fn locks(&self) -> bool {
        self.scan().is_some_and(|scan| scan.lock.is_some())
    }

    /// Every condition that the source's rows must satisfy.
    pub fn conditions(&self) -> impl Iterator<Item = &Expr> {
        self.outer_on.iter().flatten().chain(&self.filter)
    }
}

impl Access {
    /// Whether the scan finds one row at most.
    pub fn is_single_row(&self) -> bool {
        self.point.is_some()
    }
}
