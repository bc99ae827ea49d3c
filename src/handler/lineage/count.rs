//! Counts the writes that a row does not descend from.
//!
//! Two numbers are enough for a column: its writes, and the depth of its value in the tree of versions.
//! They ride in the row, in cells after the table's own, so a rollback takes them back and no history is
//! kept. Each write site has its own pair, and counts its worst column. A write that is lost in two columns
//! then counts once, and writes that are lost in different columns add up.

use super::TrackedTable;
use crate::schema::ColumnId;
use crate::sql::Value;

/// The version that a write to a column descends from. `B` holds the lineage of a version that was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descent<B> {
    /// The write is not stale.
    Current,
    Stale(B),
    /// The write is stale, but keeps a part of the value, and with it the work of other sites.
    PartlyStale(B),
    /// The request found no row, so the write takes the place of the row's insertion.
    NoRow,
    /// The write is stale and undoes nothing that can be named, so it is itself the one that is lost.
    DeadEnd,
}

impl<B> Descent<B> {
    pub fn is_stale(&self) -> bool {
        !matches!(self, Self::Current)
    }

    pub fn map<'a, C>(&'a self, convert: impl FnOnce(&'a B) -> C) -> Descent<C> {
        match self {
            Self::Current => Descent::Current,
            Self::Stale(basis) => Descent::Stale(convert(basis)),
            Self::PartlyStale(basis) => Descent::PartlyStale(convert(basis)),
            Self::NoRow => Descent::NoRow,
            Self::DeadEnd => Descent::DeadEnd,
        }
    }
}

#[derive(Clone, Copy)]
struct Lineage {
    writes: u32,
    depth: u32,
}

impl Lineage {
    fn in_cell(cells: &[Value], cell: usize) -> Self {
        let bits = cells.get(cell).and_then(Value::as_int).unwrap_or(0);
        Self { writes: (bits >> 32) as u32, depth: bits as u32 }
    }

    fn to_cell(self) -> Value {
        Value::Int(i64::from(self.writes) << 32 | i64::from(self.depth))
    }

    fn lost(self) -> u32 {
        self.writes - self.depth
    }
}

impl TrackedTable {
    /// The cells that hold a column's lineage, each with its site.
    #[inline]
    pub fn cells_of(&self, column: ColumnId) -> impl Iterator<Item = (usize, usize)> {
        let cells = self.cells.iter().enumerate();
        cells.filter(move |(_, (_, other))| *other == column).map(|(cell, &(site, _))| (cell, site))
    }

    /// Adds a write by `site` to a row's lineage `cells`.
    #[inline]
    pub fn descend(&self, cells: &mut [Value], site: usize, column: ColumnId, descent: Descent<&[Value]>) {
        let (mut own_cell, mut lost) = (0, 0);
        for (cell, other) in self.cells_of(column) {
            let (before, is_own) = (Lineage::in_cell(cells, cell), other == site);
            let step = u32::from(is_own);
            let depth = match descent {
                Descent::Current => before.depth + step,
                Descent::PartlyStale(_) if !is_own => before.depth,
                Descent::Stale(read) | Descent::PartlyStale(read) => {
                    Lineage::in_cell(read, cell).depth + step
                }
                Descent::NoRow => 0,
                Descent::DeadEnd => before.depth,
            };
            let after = Lineage { writes: depth.max(before.writes + step), depth };
            cells[cell] = after.to_cell();
            lost += after.lost();
            own_cell = if is_own { cell } else { own_cell };
        }
        // The change that the write missed left no lineage: a cascade's, or a new row's under the same key.
        if lost == 0 && descent.is_stale() {
            let own = Lineage::in_cell(cells, own_cell);
            cells[own_cell] = Lineage { writes: own.writes + 1, ..own }.to_cell();
        }
    }

    /// The lost updates of a row with these lineage `cells`.
    #[inline]
    pub fn lost_in(&self, cells: &[Value]) -> i64 {
        let mut places = 0..;
        let worst = |site: &[_]| {
            let lost = site.iter().zip(&mut places).map(|(_, cell)| Lineage::in_cell(cells, cell).lost());
            i64::from(lost.max().unwrap_or(0))
        };
        self.cells.chunk_by(|a, b| a.0 == b.0).map(worst).sum()
    }
}
