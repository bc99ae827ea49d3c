//! What a hash of the rows leaves out, so that two databases which nobody can tell apart hash alike.

use std::hash::{Hash, Hasher};

use super::table::{Stamp, Table};
use super::{RowId, Storage};
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::schema::{ColumnId, TableId};

#[derive(Debug)]
pub struct Abstraction {
    /// By table.
    pub logs: Vec<Option<Log>>,
    pub seen_sequences: Vec<bool>,
}

/// A table that rows are only appended to. It is hashed as a bag, wherever each row is stored.
#[derive(Debug)]
pub struct Log {
    /// The rows before this one are the setup's, and so the same in every state.
    first_new: RowId,
    /// `None` if not even the number of rows shows.
    columns: Option<Vec<ColumnId>>,
    /// Whether a snapshot reads it, so that it matters when a row was committed.
    is_read: bool,
    /// Whether locks or the order of a scan tell where each row is stored, so that it is no bag after all.
    keeps_places: bool,
}

impl Storage {
    pub fn as_log(&self, table: TableId, columns: Option<Vec<ColumnId>>, is_read: bool) -> Log {
        let rows = self.tables[table].chains_from(0).enumerate();
        Log {
            first_new: rows.take_while(|(place, (id, _))| place == id).count(),
            columns,
            is_read,
            keeps_places: false,
        }
    }
}

impl Log {
    pub fn keeping_places(self) -> Self {
        Self { keeps_places: true, ..self }
    }

    fn summary(&self, table: &Table) -> Fingerprint {
        let Some(columns) = &self.columns else { return 0 };
        let versions =
            table.chains_from(self.first_new).filter_map(|(id, chain)| Some((id, chain.newest()?)));
        let hashes = versions.map(|(id, version)| {
            let stamp =
                Some(version.stamp).filter(|stamp| self.is_read || !matches!(stamp, Stamp::Committed(_)));
            let row = version.row.as_ref().map(|row| Projection(row, columns));
            fingerprint(&(stamp, row, self.keeps_places.then_some((id, version.position))))
        });
        hashes.fold(0, Fingerprint::wrapping_add)
    }
}

struct Projection<'a, T>(&'a [T], &'a [ColumnId]);

impl<T: Hash> Hash for Projection<'_, T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.1.iter().for_each(|&column| self.0[column].hash(hasher));
    }
}

impl Hash for Storage {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let abstraction = self.abstraction.as_deref();
        for (id, table) in self.tables.iter().enumerate() {
            match abstraction.and_then(|abstraction| abstraction.logs[id].as_ref()) {
                Some(log) => log.summary(table).hash(hasher),
                None => table.hash(hasher),
            }
        }
        for (id, next) in self.sequences.iter().enumerate() {
            abstraction.is_none_or(|abstraction| abstraction.seen_sequences[id]).then_some(next).hash(hasher);
        }
    }
}
