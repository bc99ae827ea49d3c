//! Lays the setup's rows out in PostgreSQL's pages, for a run at serializable.

use itertools::Itertools;

use super::index::Entry;
use super::page::{HEAP_CAPACITY, Heap, LeafFormat, PageId, row_size};
use super::{Settings, Storage};
use crate::plan::{Plan, Variant};
use crate::schema::{Table, TableId};
use crate::sql::Row;

/// The sizes of a page that `check` tries, in percent of the estimate.
const SCALES: [(&str, usize); 3] = [("as many", 100), ("15% fewer", SMALLEST_SCALE), ("15% more", 115)];
const SMALLEST_SCALE: usize = 85;
/// The server compresses a row that is larger, or moves values out of it (TOAST).
const LARGEST_PLAIN_ROW: usize = 2036;

/// `plans` are the scripts' statements on this database.
pub fn lay_out_pages(settings: &mut Settings, storage: &mut Storage, plans: &[&Plan], variant: &Variant) {
    if contended_tables(settings, plans).into_iter().any(|table| may_fill_a_page(settings, storage, table)) {
        let describe = |more| format!("fits {more} rows on a page");
        settings.page_scale = variant.choose(SCALES.map(|(more, scale)| (describe(more), scale)));
    }
    for (id, table) in settings.catalog.tables.iter().enumerate() {
        let rows = storage.rows_of(id);
        let rows_per_page = rows_per_page(table, &rows, settings.page_scale);
        let has_room = table.fill_factor.is_some_and(|percent| percent < 100);
        let full_pages = if has_room { 0 } else { (rows.len() / rows_per_page) as PageId };
        settings.heaps[id] = Heap { rows_per_page, full_pages };
        for (index, entries) in storage.tables[id].edit().indexes.iter_mut().enumerate() {
            entries.edit().make_room(&Entry::default(), LeafFormat::new(settings, id, index));
        }
    }
}

/// Whether a scan costs less than one look-up in an index, by the defaults of `seq_page_cost` and the like.
pub(super) fn is_cheap_to_scan(table: &Table, rows: &[Row]) -> bool {
    const ROW_COST: f64 = 0.0125;
    const LOOK_UP_COST: f64 = 8.3;
    let left = LOOK_UP_COST - rows.len() as f64 * ROW_COST;
    left > 0.0 && (rows.len().div_ceil(rows_per_page(table, rows, 100)) as f64) < left
}

fn rows_per_page(table: &Table, rows: &[Row], scale: usize) -> usize {
    let short_row = row_size(table, None);
    // How far a large row shrinks is not known, so the smallest pages take the most that it can be.
    let shrunk = if scale == SMALLEST_SCALE { LARGEST_PLAIN_ROW } else { short_row };
    let sizes = rows.iter().map(|row| row_size(table, Some(row)));
    let total: usize = sizes.map(|size| if size > LARGEST_PLAIN_ROW { shrunk } else { size }).sum();
    let capacity = HEAP_CAPACITY * scale / 100 * usize::from(table.fill_factor.unwrap_or(100)) / 100;
    (capacity / total.checked_div(rows.len()).unwrap_or(short_row)).max(1)
}

/// The tables that are written, and searched through an index by a statement or a foreign key. In any other, no
/// write meets a lock on a page.
fn contended_tables(settings: &Settings, plans: &[&Plan]) -> Vec<TableId> {
    let is_searched = |&table: &TableId| {
        let mut scans = plans.iter().flat_map(|plan| plan.scans()).filter(|scan| scan.table == table);
        !settings.catalog.tables[table].referenced_by.is_empty()
            || !settings.catalog.tables[table].foreign_keys.is_empty()
            || scans.any(|scan| scan.access.index.is_some() || scan.access.gist.is_some())
    };
    let changes = plans.iter().flat_map(|plan| plan.changes(&settings.catalog));
    changes.map(|change| change.table).unique().filter(is_searched).collect()
}

/// Whether a table's rows, or the entries of one of its indexes, fill one of the smallest pages.
fn may_fill_a_page(settings: &Settings, storage: &Storage, table: TableId) -> bool {
    let rows = storage.rows_of(table);
    let mut indexes = storage.tables[table].indexes.iter().enumerate();
    rows.len() >= rows_per_page(&settings.catalog.tables[table], &rows, SMALLEST_SCALE)
        || indexes.any(|(index, entries)| {
            let format = LeafFormat::new(settings, table, index);
            let sizes = entries.entries_from(&Entry::default()).map(|entry| format.size(entry));
            sizes.sum::<usize>() >= format.capacity * SMALLEST_SCALE / 100
        })
}
