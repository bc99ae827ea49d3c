//! Where PostgreSQL's pages would begin and end, which matters because SSI locks pages. The sizes are estimates,
//! and `layout.rs` has `check` try others.

use imbl::OrdMap;

use super::index::{Entry, Index, KeyRange};
use super::{RowId, Settings};
use crate::fingerprint::fingerprint;
use crate::schema::{self, IndexId, Table, TableId};
use crate::sql::{Dialect, Row, Type, Value};

pub type PageId = u64;

/// The bytes of a page that are left for rows, and for a B-tree's entries.
pub const HEAP_CAPACITY: usize = 8168;
const LEAF_CAPACITY: usize = 8150;

/// A table's heap pages, if rows are stored in the order of their ids.
#[derive(Clone, Copy, Debug)]
pub struct Heap {
    pub rows_per_page: usize,
    /// How many pages the setup left with no room for a new version.
    pub full_pages: PageId,
}

impl Default for Heap {
    fn default() -> Self {
        Self { rows_per_page: usize::MAX, full_pages: 0 }
    }
}

impl Heap {
    pub fn page_of(self, row: RowId) -> PageId {
        (row / self.rows_per_page) as PageId
    }
}

/// What decides how many entries fit on a leaf page.
#[derive(Clone, Copy)]
pub struct LeafFormat<'a> {
    table: &'a Table,
    index: &'a schema::Index,
    pub capacity: usize,
}

impl<'a> LeafFormat<'a> {
    pub fn new(settings: &'a Settings, table: TableId, index: IndexId) -> Self {
        let table = &settings.catalog.tables[table];
        Self { table, index: &table.indexes[index], capacity: LEAF_CAPACITY * settings.page_scale / 100 }
    }

    /// An entry's bytes: its pointer, its header and its values.
    pub fn size(self, entry: &Entry) -> usize {
        let keys = self.index.keys.iter().zip(&entry.key).map(|((_, ty), part)| (ty, part.value()));
        let included = self.index.included.iter().map(|&column| (&self.table.columns[column].ty, None));
        12 + data_size(keys.chain(included))
    }
}

/// A row's bytes: its pointer, its header and its values. Without a row, those of a likely one.
pub fn row_size(table: &Table, row: Option<&Row>) -> usize {
    let cells = table.columns.iter().enumerate().map(|(id, column)| (&column.ty, row.map(|row| &row[id])));
    let has_nulls = cells.clone().any(|(_, value)| value == Some(&Value::Null));
    let header = 23 + if has_nulls { table.columns.len().div_ceil(8) } else { 0 };
    4 + header.next_multiple_of(8) + data_size(cells.filter(|&(_, value)| value != Some(&Value::Null)))
}

/// The bytes of some values, each aligned as its type asks. One that is not given is taken to be short.
fn data_size<'a>(values: impl Iterator<Item = (&'a Type, Option<&'a Value>)>) -> usize {
    let end = values.fold(0_usize, |start, (ty, value)| {
        let (size, alignment) = match (ty, value) {
            (Type::Bool, _) => (1, 1),
            (Type::Int(int), _) => (usize::from(int.bits / 8), usize::from(int.bits / 8)),
            (Type::Date | Type::Enum(_) | Type::Float { single: true, .. }, _) => (4, 4),
            (Type::Float { .. } | Type::Time { .. } | Type::Timestamp { .. }, _) => (8, 8),
            (Type::Uuid, _) => (16, 1),
            (Type::Interval, _) => (16, 8),
            (Type::Decimal { .. }, _) => (7, 1),
            (Type::Range(_), _) | (_, None) => (18, 1),
            (_, Some(Value::Bytes(bytes))) => with_header(bytes.len()),
            (Type::Text { fixed: true, limit: Some(length), .. }, _) => with_header(*length as usize),
            (_, Some(value)) => with_header(value.to_text(Dialect::Postgres).len()),
        };
        start.next_multiple_of(alignment) + size
    });
    end.next_multiple_of(8)
}

/// The size and the alignment of a value of variable length.
fn with_header(length: usize) -> (usize, usize) {
    if length < 127 { (length + 1, 1) } else { (length + 4, 4) }
}

/// The leaf pages of a B-tree, each under the lowest entry that belongs on it.
#[derive(Clone, Debug)]
pub struct Leaves(OrdMap<Entry, Leaf>);

#[derive(Clone, Copy, Debug, Default)]
struct Leaf {
    id: PageId,
    /// How many more entries it takes before it is measured again: half of those that should fit.
    room: usize,
}

impl Default for Leaves {
    fn default() -> Self {
        Self(OrdMap::unit(Entry::default(), Leaf::default()))
    }
}

impl Leaves {
    pub fn page_of(&self, entry: &Entry) -> PageId {
        self.leaf_of(entry).1.id
    }

    /// The pages that a scan of `range` reads.
    pub fn pages_of(&self, range: &KeyRange) -> impl Iterator<Item = PageId> {
        let mut pages =
            self.0.range::<_, Entry>(self.leaf_of(&Entry { key: range.start.clone(), row: 0 }).0..);
        let first = pages.next();
        first.into_iter().chain(pages.take_while(|(low, _)| low.key < range.end)).map(|(_, leaf)| leaf.id)
    }

    fn leaf_of(&self, entry: &Entry) -> (&Entry, &Leaf) {
        self.0.get_prev(entry).expect("the first page takes the lowest entries")
    }
}

impl Index {
    /// Makes room for `entry`, and returns the pages that split off from its own for that. The last
    /// page is left as full as `fillfactor` says, as keys that only rise would have it, and any other half full.
    pub fn make_room(&mut self, entry: &Entry, format: LeafFormat) -> Vec<PageId> {
        let (capacity, size) = (format.capacity, |entry| format.size(entry));
        let filled = capacity * usize::from(format.index.fill_factor.unwrap_or(90).max(10)) / 100;
        let (low, &Leaf { id, room }) = self.leaves.leaf_of(entry);
        let low = low.clone();
        if let Some(room) = room.checked_sub(1) {
            self.leaves.0.insert(low, Leaf { id, room });
            return Vec::new();
        }
        let high = self.leaves.0.range::<_, Entry>(&low..).nth(1).map(|(high, _)| high);
        let fill = if high.is_some() { capacity / 2 } else { filled };
        let (mut bytes, mut previous, mut cuts) = (0, None, Vec::new());
        for entry in self.entries_from(&low).take_while(|&entry| high.is_none_or(|high| entry < high)) {
            let is_repeat = previous.replace(&entry.key) == Some(&entry.key);
            // Equal keys share one entry, with a list of their rows.
            bytes += if is_repeat { 6 } else { size(entry) };
            if bytes > fill * (cuts.len() + 1) {
                cuts.push(Entry { key: entry.key.clone(), row: if is_repeat { entry.row } else { 0 } });
            }
        }
        if let Some(fits) = capacity.checked_sub(bytes + size(entry)) {
            self.leaves.0.insert(low, Leaf { id, room: fits / size(entry) / 2 });
            return Vec::new();
        }
        cuts.truncate(bytes.div_ceil(filled).max(2) - 1);
        let ids: Vec<_> = cuts.iter().map(|cut| fingerprint(cut) as PageId).collect();
        self.leaves.0.extend(cuts.into_iter().zip(ids.iter().map(|&id| Leaf { id, room: 0 })));
        ids
    }
}
