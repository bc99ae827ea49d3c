//! The count of lost updates on a server.
//!
//! Each write is judged at once, by the same rule as in the model, from the version records that its
//! statement returns. But answers do not arrive in the order of their commits, so the two numbers of a lineage
//! cannot be known then. A *mark* that names the version stands in for its depth, and the lineages
//! are worked out from the committed writes when the run is over.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::Connection;
use crate::handler::lineage::{Descent, TrackedTable};
use crate::model::RowId;
use crate::schema::ColumnId;
use crate::sql::Value;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    row: u64,
    /// How many writes to the row came before this version.
    number: u64,
}

/// A row as a statement saw it.
pub struct VersionRecord {
    pub version: Version,
    /// As wide as the table. A value that is not recorded is NULL.
    pub values: Vec<Value>,
}

pub struct Write {
    pub replaced: Version,
    /// False for an update that changed nothing on MySQL, which then makes no version.
    pub makes_version: bool,
    pub table: Arc<TrackedTable>,
    pub site: usize,
    /// The tracked columns that the write changed or is stale in, with the marks of what was read.
    pub descents: SmallVec<[(ColumnId, Descent<u32>); 1]>,
}

pub(super) struct InDoubt {
    pub writes: Vec<Write>,
    pub branch: Option<Branch>,
}

/// A prepared XA transaction.
pub(super) struct Branch {
    pub xid: String,
    /// The connection that prepared the transaction, if no other can end it.
    pub owner: Option<Box<dyn Connection>>,
}

#[derive(Default)]
pub struct History {
    marks: Vec<Version>,
    committed: Vec<Write>,
    /// The prepared transactions, by database and name. `None` keeps the name for one that is on its way.
    pub(super) in_doubt: FxHashMap<(usize, String), Option<InDoubt>>,
    branches: u64,
    pub has_undone_writes: bool,
    /// Whether a write looked stale that may only have met its own request's new row.
    pub has_doubtful_write: bool,
}

impl Version {
    pub fn new(row: u64, number: u64) -> Self {
        Self { row, number }
    }

    /// `None` for a new row.
    pub fn previous(self) -> Option<Self> {
        Some(Self { number: self.number.checked_sub(1)?, ..self })
    }

    pub fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }

    pub fn row(self) -> RowId {
        self.row as RowId
    }
}

impl History {
    /// A number for an XA transaction. A connection's would not do: it may have several prepared.
    pub(super) fn next_branch(&mut self) -> u64 {
        self.branches += 1;
        self.branches
    }

    pub fn mark(&mut self, version: Version) -> u32 {
        self.marks.push(version);
        self.marks.len() as u32 - 1
    }

    pub fn commit(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.committed.extend(writes);
    }

    pub fn lost_updates(&self) -> i64 {
        // A row that is made anew may descend from an earlier one, so rows keep their order.
        let mut rows: IndexMap<u64, Vec<&Write>, FxBuildHasher> = IndexMap::default();
        self.committed.iter().for_each(|write| rows.entry(write.replaced.row).or_default().push(write));
        let mut lineages: FxHashMap<Version, Vec<Value>> = FxHashMap::default();
        let mut lost = 0;
        for mut writes in rows.into_values() {
            writes.sort_by_key(|write| (write.replaced.number, write.makes_version));
            let table = &writes[0].table;
            let mut cells = vec![Value::Null; table.cells.len()];
            for write in &writes {
                let read =
                    |&mark: &u32| lineages.get(&self.marks[mark as usize]).map_or(&[][..], Vec::as_slice);
                for (column, descent) in &write.descents {
                    table.descend(&mut cells, write.site, *column, descent.map(read));
                }
                if write.makes_version {
                    lineages.insert(write.replaced.next(), cells.clone());
                }
            }
            lost += table.lost_in(&cells);
        }
        lost
    }
}
