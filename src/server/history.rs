//! The count of lost updates on a server.
//!
//! Each write is judged at once, by the same rule as in the model, from the notes that its statement
//! returns. But answers do not arrive in the order of their commits, so the two numbers of a lineage
//! cannot be known then. A *mark* that names the version stands in for its depth, and the lineages
//! are worked out from the committed writes when the run is over.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::value::RawValue;

use crate::schema::ColumnId;
use crate::sql::Value;
use crate::worker::lineage::Lineage;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    row: u64,
    /// How many writes came before it.
    number: u64,
}

/// A row as a statement saw it.
pub struct Note {
    pub version: Version,
    /// As wide as the table. A value is its JSON text, and NULL if it is not noted.
    pub values: Vec<Value>,
}

pub struct Write {
    pub replaced: Version,
    /// The tracked columns that it set, each with the mark of what was read if the write is stale.
    pub columns: Vec<(usize, Option<u32>)>,
}

#[derive(Default)]
pub struct History {
    marks: IndexSet<Version, FxBuildHasher>,
    /// The committed writes of each row.
    rows: IndexMap<u64, Vec<Write>, FxBuildHasher>,
    /// Those of prepared transactions, by name.
    pub prepared: FxHashMap<String, Vec<Write>>,
    pub has_undone_writes: bool,
}

impl Version {
    pub fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }

    pub fn first(self) -> Self {
        Self { number: 0, ..self }
    }
}

impl Note {
    /// The notes in a text. One of a row that an outer join did not find is left out.
    pub fn all_in(text: &Value, columns: &BTreeSet<ColumnId>, width: usize) -> Vec<Self> {
        let arrays = serde_json::Deserializer::from_str(text.as_str().unwrap_or_default()).into_iter();
        let notes = arrays.filter_map(|array: serde_json::Result<Vec<&RawValue>>| {
            let array = array.expect("the server writes JSON");
            let version = Version { row: array[0].get().parse().ok()?, number: array[1].get().parse().ok()? };
            let mut values = vec![Value::Null; width];
            columns.iter().zip(&array[2..]).for_each(|(&column, value)| values[column] = value.get().into());
            Some(Self { version, values })
        });
        notes.collect()
    }
}

impl History {
    pub fn mark(&mut self, version: Version) -> u32 {
        self.marks.insert_full(version).0 as u32
    }

    pub fn commit(&mut self, writes: impl IntoIterator<Item = Write>) {
        writes.into_iter().for_each(|write| self.rows.entry(write.replaced.row).or_default().push(write));
    }

    pub fn lost_updates(&mut self) -> i64 {
        let mut lineages: FxHashMap<Version, Vec<Value>> = FxHashMap::default();
        let mut lost = 0;
        for writes in self.rows.values_mut() {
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
