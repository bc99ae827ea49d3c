//! The count of lost updates on a server.
//!
//! Each write is judged at once, by the same rule as in the model, from the notes that its statement
//! returns. But answers do not arrive in the order of their commits, so the two numbers of a lineage
//! cannot be known then. A *mark* that names the version stands in for its depth, and the lineages
//! are worked out from the committed writes when the run is over.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::Connection;
use crate::handler::lineage::Lineage;
use crate::model::RowId;
use crate::schema::ColumnId;
use crate::sql::Value;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    row: u64,
    /// How many writes came before it.
    number: u64,
}

/// A row as a statement saw it.
pub struct Note {
    pub version: Version,
    /// As wide as the table. A value that is not noted is NULL.
    pub values: SmallVec<[Value; 8]>,
}

pub struct Write {
    pub replaced: Version,
    /// The tracked columns that it set, each with the mark of what was read if the write is stale.
    pub columns: SmallVec<[(usize, Option<u32>); 1]>,
}

pub(super) struct InDoubt {
    pub writes: Vec<Write>,
    pub branch: Option<Branch>,
}

/// A prepared XA transaction.
pub(super) struct Branch {
    pub xid: String,
    /// The connection that prepared it, if no other can end it.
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
}

impl Version {
    pub fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }

    pub fn row(self) -> RowId {
        self.row as RowId
    }
}

impl Note {
    /// How many cells come before the values.
    pub const HEAD: usize = 2;

    /// `None` for a row that an outer join did not find.
    pub fn new(cells: &[Value], columns: &BTreeSet<ColumnId>, width: usize) -> Option<Self> {
        let number = |cell: &Value| match cell {
            Value::Int(int) => Some(int.cast_unsigned()),
            other => other.to_string().parse().ok(),
        };
        let version = Version { row: number(&cells[0])?, number: number(&cells[1])? };
        Some(
            Self { version, values: SmallVec::from_elem(Value::Null, width) }
                .with(columns, &cells[Self::HEAD..]),
        )
    }

    /// The note of the version before, which had these values. `None` for a new row.
    pub fn before(&self, columns: &BTreeSet<ColumnId>, values: &[Value]) -> Option<Self> {
        let version = Version { number: self.version.number.checked_sub(1)?, ..self.version };
        Some(Self { version, values: self.values.clone() }.with(columns, values))
    }

    fn with(mut self, columns: &BTreeSet<ColumnId>, values: &[Value]) -> Self {
        columns.iter().zip(values).for_each(|(&column, value)| self.values[column] = value.clone());
        self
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
            writes.sort_by_key(|write| write.replaced.number);
            let mut cells = Vec::new();
            for write in writes {
                for &(cell, stale) in &write.columns {
                    let depth_at = |mark: u32| {
                        let read = lineages.get(&self.marks[mark as usize]);
                        Lineage::in_cell(read.and_then(|cells| cells.get(cell))).depth
                    };
                    cells.resize(cells.len().max(cell + 1), Value::Null);
                    cells[cell] = Lineage::in_cell(cells.get(cell)).after(stale.map(depth_at)).to_cell();
                }
                lineages.insert(write.replaced.next(), cells.clone());
            }
            lost += Lineage::lost_in(&cells);
        }
        lost
    }
}
