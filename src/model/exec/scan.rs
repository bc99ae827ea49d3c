//! Reads one source of a query: a table through a snapshot, or rows from elsewhere.

use rustc_hash::FxHashSet;

use super::extent::Extent;
use super::query::{Visitor, check_size};
use super::{Current, Executor, Step, fail};
use crate::limits;
use crate::model::RowId;
use crate::model::index::{Entry, Key, KeyRange, key_of};
use crate::model::table::View;
use crate::plan::{Direction, Relation, Scan, Slot, Source};
use crate::schema::{IndexId, TableId};
use crate::sql::expr::Expr;
use crate::sql::{Condition, Isolation, Row, Value};

/// The slot that a scan fills, and the conditions that its rows must pass.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub slot: Slot,
    pub conditions: &'a [Expr],
}

impl Executor<'_, '_> {
    /// Visits the rows of `source` that pass `conditions`, and returns whether more are wanted.
    #[inline(always)]
    pub fn read(&mut self, source: &Source, conditions: &[Expr], visit: Visitor<Self>) -> Step<bool> {
        match &source.hash_join {
            Some(pairing) => self.read_paired(source, pairing, conditions, visit),
            None => self.read_all(source, conditions, visit),
        }
    }

    #[inline(always)]
    pub fn read_all(&mut self, source: &Source, conditions: &[Expr], visit: Visitor<Self>) -> Step<bool> {
        let filter = Filter { slot: source.slot, conditions };
        match &source.relation {
            Relation::Table(scan) => self.scan(scan, filter, visit),
            other => self.read_made_rows(other, filter, visit),
        }
    }

    #[inline(never)]
    fn read_made_rows(&mut self, relation: &Relation, filter: Filter, visit: Visitor<Self>) -> Step<bool> {
        let (slot, mut provenances) = (filter.slot, None);
        let rows = match relation {
            Relation::Table(_) => unreachable!("a table's rows are stored"),
            Relation::Series(bounds) => return self.series(bounds, filter, visit),
            Relation::Query(query) if self.plan.lazy.contains(query) => {
                let mut wants_more = true;
                self.run_traced(&self.plan.subqueries[*query].query, |this, row, provenance| {
                    this.relay(slot, &provenance);
                    wants_more = this.offer(0, row, filter, visit)?;
                    Ok(wants_more)
                })?;
                return Ok(wants_more);
            }
            Relation::Query(query) => {
                let found = self.subquery_rows(*query, usize::MAX)?;
                provenances = Some(found.provenances);
                found.rows
            }
            Relation::External(table) => self.host.external(*table),
            Relation::Unnest { arrays, is_numbered } => self.unnest(arrays, *is_numbered)?.into(),
        };
        for (place, row) in rows.iter().enumerate() {
            if let Some(provenances) = &provenances {
                self.relay(slot, &provenances[place]);
            }
            if !self.offer(0, row.clone(), filter, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    pub fn offer(&mut self, id: RowId, row: Row, filter: Filter, visit: Visitor<Self>) -> Step<bool> {
        self.frame[filter.slot] = Current { row: Some(row), id };
        Ok(!self.matches(filter)? || visit(self)?)
    }

    /// Whether the row in `slot` passes its scan's conditions.
    #[inline(always)]
    pub fn matches(&mut self, Filter { slot, conditions }: Filter) -> Step<bool> {
        self.rows_examined += 1;
        if self.rows_examined > self.rows_allowed {
            let limit = limits::ROWS_EXAMINED;
            let message = format_args!(
                "this looks at more than the limit of {limit} rows; add an index, or end the loop"
            );
            return fail(Condition::ProgramLimitExceeded, message);
        }
        let matches = self.passes(conditions)?;
        if matches
            && self.is_stepwise
            && let (Some(table), Current { row: Some(row), id }) = (self.plan.slots[slot], &self.frame[slot])
        {
            self.host.matched(table, *id, row);
        }
        Ok(matches)
    }

    /// An array that is shorter than the others ends in NULLs.
    fn unnest(&mut self, arrays: &[Expr], is_numbered: bool) -> Step<Vec<Row>> {
        let arrays = arrays.iter().map(|array| array.eval(self)).collect::<Step<Vec<_>>>()?;
        let lists = || arrays.iter().map(|array| array.as_array().unwrap_or_default());
        let row = |place: usize| {
            let elements = lists().map(|list| list.get(place).cloned().unwrap_or_default());
            elements.chain(is_numbered.then(|| Value::Int(place as i64 + 1))).collect()
        };
        Ok((0..lists().map(<[Value]>::len).max().unwrap_or(0)).map(row).collect())
    }

    fn series(&mut self, bounds: &[Expr; 3], filter: Filter, visit: Visitor<Self>) -> Step<bool> {
        let mut numbers = [0; 3];
        for (number, bound) in numbers.iter_mut().zip(bounds) {
            *number = match bound.eval(self)? {
                Value::Null => return Ok(true),
                Value::Int(number) => i128::from(number),
                other => {
                    let message = format!("generate_series counts in whole numbers, not `{other}`");
                    return fail(Condition::DatatypeMismatch, message);
                }
            };
        }
        let [first, last, step] = numbers;
        if step == 0 {
            return fail(Condition::InvalidParameterValue, "generate_series needs a step other than 0");
        }
        let count = ((last - first + step) / step).max(0);
        check_size(count.try_into().unwrap_or(usize::MAX))?;
        for number in (0..count).map(|place| (first + place * step) as i64) {
            if !self.offer(0, Row::from_iter([number.into()]), filter, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(never)]
    fn scan(&mut self, scan: &Scan, filter: Filter, visit: Visitor<Self>) -> Step<bool> {
        let lock = self.rules().locks_entries().then(|| self.innodb_read_lock(scan)).flatten();
        if lock.is_some() && !scan.access.merged.is_empty() {
            return self.merge_indexes(&scan.access.merged, filter, visit);
        }
        let mut key = Key::new();
        match (self.extent(scan, &mut key)?, lock) {
            (extent, Some(lock)) => self.scan_locking(scan, extent, lock, filter, visit),
            (Extent::Point(index, key), None)
                if let Some(id) = self.db.table(scan.table).indexes[index].only_candidate(key) =>
            {
                let view = self.view();
                self.lock_predicate(scan.table, &Extent::Point(index, key));
                self.offer_stored(scan.table, id, view, true, filter, visit)
            }
            (extent, None) => self.scan_snapshot(scan, extent, filter, visit),
        }
    }

    #[inline(never)]
    fn scan_snapshot(
        &mut self,
        scan: &Scan,
        extent: Extent,
        filter: Filter,
        visit: Visitor<Self>,
    ) -> Step<bool> {
        let view = self.view();
        if let Extent::Ranges(index, ranges) = &extent
            && (self.rules().clusters_rows() || scan.access.direction.is_some())
        {
            return self.follow_index(scan, *index, ranges, filter, visit);
        }
        let by_index = !matches!(extent, Extent::Everything);
        let ids = self.candidates(scan.table, &extent, view);
        if let (Some(reader), false) = (self.transaction().serial, by_index) {
            return match &scan.access.gist {
                Some(search) => self.search_gist(reader, scan.table, search, &ids, filter, visit),
                None => self.scan_pages(reader, scan.table, &ids, filter, visit),
            };
        }
        self.lock_predicate(scan.table, &extent);
        for id in ids {
            if !self.offer_stored(scan.table, id, view, by_index, filter, visit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    pub fn offer_stored(
        &mut self,
        table: TableId,
        id: RowId,
        view: View,
        by_index: bool,
        filter: Filter,
        visit: Visitor<Self>,
    ) -> Step<bool> {
        match self.snapshot_row(table, id, view, by_index)? {
            Some(row) => self.offer(id, row, filter, visit),
            None => Ok(true),
        }
    }

    /// Runs the scans one after another, and visits each row once.
    #[inline(never)]
    fn merge_indexes(&mut self, scans: &[Scan], filter: Filter, visit: Visitor<Self>) -> Step<bool> {
        let mut seen = FxHashSet::default();
        let mut once = |this: &mut Self| Ok(!seen.insert(this.frame[filter.slot].id) || visit(this)?);
        scans.iter().try_fold(true, |more, scan| Ok(more && self.scan(scan, filter, &mut once)?))
    }

    /// The rows that may lie in an extent, in the order in which they are stored.
    pub fn candidates(&self, table: TableId, extent: &Extent, view: View) -> Vec<RowId> {
        let table = self.db.table(table);
        let mut ids: Vec<RowId> = match extent {
            Extent::Point(index, key) => table.indexes[*index].candidates(key).collect(),
            Extent::Ranges(index, ranges) => ranges
                .iter()
                .flat_map(|range| table.indexes[*index].within(range))
                .map(|entry| entry.row)
                .collect(),
            Extent::Everything => table.chains_from(0).map(|(id, _)| id).collect(),
        };
        ids.sort_by_cached_key(|&id| (table.chain(id).visible(view).map(|version| version.position), id));
        ids.dedup();
        ids
    }

    fn follow_index(
        &mut self,
        scan: &Scan,
        index: IndexId,
        ranges: &[KeyRange],
        filter: Filter,
        visit: Visitor<Self>,
    ) -> Step<bool> {
        let view = self.view();
        for range in ranges {
            let edge =
                if scan.access.direction == Some(Direction::Backward) { &range.end } else { &range.start };
            if self.transaction().serial.is_some() {
                self.lock_page_of(scan.table, index, &Entry { key: edge.clone(), row: 0 });
            }
            let mut previous = None;
            while let Some(entry) = self.next_entry(scan, Some(index), range, previous.as_ref()) {
                if !range.contains(&entry.key) {
                    break;
                }
                // A scan that a `LIMIT` ends has locked only the pages that it came to.
                self.lock_page_of(scan.table, index, &entry);
                if let Some(row) = self.snapshot_row(scan.table, entry.row, view, true)?
                    && self.has_entry(scan.table, Some(index), &row, &entry)
                    && !self.offer(entry.row, row, filter, visit)?
                {
                    return Ok(false);
                }
                previous = Some(entry);
            }
            self.lock_pages(scan.table, index, range);
        }
        Ok(true)
    }

    /// The next entry in the scan's direction, which may lie outside the range.
    pub fn next_entry(
        &self,
        scan: &Scan,
        index: Option<IndexId>,
        range: &KeyRange,
        previous: Option<&Entry>,
    ) -> Option<Entry> {
        match index.map(|index| &self.db.table(scan.table).indexes[index]) {
            Some(index) if scan.access.direction == Some(Direction::Backward) => {
                index.next_back(range, previous).cloned()
            }
            Some(index) => index.next(range, previous).cloned(),
            None => self.db.row_from(scan.table, previous.map_or(0, |entry| entry.row + 1)),
        }
    }

    /// Whether `entry` belongs to this version of its row, and not only to another.
    pub fn has_entry(&self, table: TableId, index: Option<IndexId>, row: &[Value], entry: &Entry) -> bool {
        let key = |index| key_of(self.catalog, table, index, row);
        index.is_none_or(|index| key(index).is_ok_and(|key| key.as_ref() == Some(&entry.key)))
    }

    #[inline(always)]
    pub fn snapshot_row(
        &mut self,
        table: TableId,
        id: RowId,
        view: View,
        by_index: bool,
    ) -> Step<Option<Row>> {
        if let Some(reader) = self.transaction().serial {
            self.check_conflicts_out(reader, table, id, view, by_index)?;
        }
        let chain = self.db.table(table).chain(id);
        // A statement that can stop must read the same again, so only a plain query reads dirty.
        let reads_dirty = self.rules().reads_uncommitted()
            && self.isolation() == Isolation::ReadUncommitted
            && self.plan.never_waits;
        Ok(if reads_dirty { chain.newest_row() } else { chain.visible_row(view) }.cloned())
    }
}
