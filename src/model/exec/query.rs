//! Runs queries: joins, groups, sorts and limits. Rows are pushed to a sink, which may say that it
//! has had enough.

use std::cmp::{Ordering, Reverse};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;
use sqlparser::ast::SetOperator;

use super::provenance::Provenance;
use super::{Current, Executor, Step, fail};
use crate::limits;
use crate::plan::{Combine, Direction, Grouping, Query, Select, Selection, SortKey, Source};
use crate::sql::expr::{Accumulator, Expr};
use crate::sql::{Condition, Row, SqlError, Type, Value};

/// Is called with a row at the end of the executor's output, from the given place on, and answers whether it
/// wants more. A statement's own sink leaves the row there, and any other takes it away.
pub type Sink<'f, E> = &'f mut dyn FnMut(&mut E, usize) -> Step<bool>;

/// Is called with a row in the frame, and answers whether it wants more.
pub type Visitor<'f, E> = &'f mut dyn FnMut(&mut E) -> Step<bool>;

type Values = SmallVec<[Value; 4]>;

/// Refuses to hold more rows than the stated limit.
#[inline]
pub fn check_size(rows: usize) -> Step<()> {
    if rows <= limits::ROWS {
        return Ok(());
    }
    fail(
        Condition::ProgramLimitExceeded,
        format_args!("this needs more than the limit of {} rows", limits::ROWS),
    )
}

impl Executor<'_, '_> {
    /// Returns the number of rows that the query yielded or matched.
    #[inline(always)]
    pub fn run(&mut self, query: &Query, sink: Sink<Self>) -> Step<u64> {
        match query {
            Query::Select(select) => self.select(select, sink),
            Query::Modify(modify) => self.modify(modify, sink),
            Query::Insert(insert) => self.insert(insert, sink),
            Query::Combine(combine) => self.combine(combine, sink),
            Query::Values(rows) => self.values(rows, sink),
        }
    }

    #[inline(never)]
    fn values(&mut self, rows: &[Vec<Expr>], sink: Sink<Self>) -> Step<u64> {
        for (count, row) in (1..).zip(rows) {
            if !self.emit(row, sink)? {
                return Ok(count);
            }
        }
        Ok(rows.len() as u64)
    }

    pub fn collect(&mut self, query: &Query, enough: usize) -> Step<Vec<Row>> {
        Ok(self.collect_traced(query, enough)?.into_iter().map(|(row, _)| row).collect())
    }

    #[inline(always)]
    pub fn emit(&mut self, outputs: &[Expr], sink: Sink<Self>) -> Step<bool> {
        let start = self.output.len();
        self.wants_values = true;
        for output in outputs {
            let value = output.eval(self).inspect_err(|_| self.output.truncate(start))?;
            self.output.push(value);
        }
        self.wants_values = false;
        sink(self, start)
    }

    #[inline(always)]
    pub fn passes(&mut self, conditions: &[Expr]) -> Step<bool> {
        for condition in conditions {
            if !condition.test(self)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(never)]
    fn select(&mut self, select: &Select, sink: Sink<Self>) -> Step<u64> {
        let selection = &select.selection;
        let limit = self.row_count(selection.limit.as_ref())?.unwrap_or(u64::MAX);
        let mut to_skip = self.row_count(selection.offset.as_ref())?.unwrap_or(0);
        if limit == 0 {
            return Ok(0);
        }
        let locks_late = !self.rules().locks_entries() && selection.sources.iter().any(Source::locks);
        let mut distinct = select.distinct.as_ref().map(|keys| (keys, FxHashSet::default()));
        let mut count = 0;
        self.rows_in_order(selection, select.grouping.as_ref(), &mut |this| {
            if locks_late && !this.lock_selected(selection)? {
                return Ok(true);
            }
            if let Some((keys, seen)) = &mut distinct
                && !seen.insert(this.keys(keys)?)
            {
                return Ok(true);
            }
            if to_skip > 0 {
                to_skip -= 1;
                return Ok(true);
            }
            for source in &selection.sources {
                this.report_read(source.slot);
            }
            count += 1;
            check_size(count as usize)?;
            Ok(this.emit(&select.outputs, sink)? && count < limit)
        })?;
        Ok(count)
    }

    #[inline]
    pub fn row_count(&mut self, count: Option<&Expr>) -> Step<Option<u64>> {
        count.map_or(Ok(None), |count| self.given_row_count(count))
    }

    #[inline(never)]
    fn given_row_count(&mut self, count: &Expr) -> Step<Option<u64>> {
        let count = count.eval(self)?;
        // MySQL has no `OFFSET` without a `LIMIT`, so ORMs ask for this many.
        if count.as_int().is_none() && count.to_string() == u64::MAX.to_string() {
            return Ok(None);
        }
        let count = Type::BIGINT.assign(count, self.catalog.dialect)?;
        let negative =
            |_| SqlError::new(Condition::InvalidParameterValue, "LIMIT and OFFSET must not be negative");
        Ok(count.as_int().map(u64::try_from).transpose().map_err(negative)?)
    }

    #[inline(always)]
    pub fn rows_in_order(
        &mut self,
        selection: &Selection,
        grouping: Option<&Grouping>,
        visit: Visitor<Self>,
    ) -> Step<()> {
        if selection.order.is_empty() {
            self.rows(selection, grouping, visit)
        } else {
            self.buffered_rows(selection, grouping, u64::MAX, visit)
        }
    }

    /// Finds all rows, or `enough` if they need no sorting, before it visits the first.
    #[inline(never)]
    pub fn buffered_rows(
        &mut self,
        selection: &Selection,
        grouping: Option<&Grouping>,
        enough: u64,
        visit: Visitor<Self>,
    ) -> Step<()> {
        let (mut keys, mut frames, mut count) = (Vec::new(), Vec::new(), 0);
        let (early, late) = selection.sources.split_at(selection.sources.len() - selection.joined_late);
        let mut keep = |this: &mut Self| {
            for key in &selection.order {
                keys.push(key.ty.key(key.value.eval(this)?));
            }
            frames.extend_from_slice(&this.frame[selection.slots.clone()]);
            count += 1;
            check_size(count)?;
            Ok(!selection.order.is_empty() || (count as u64) < enough)
        };
        match late {
            [] => self.rows(selection, grouping, &mut keep)?,
            _ => drop(self.passes(&selection.filter)? && self.join(early, &mut keep)?),
        }
        let keys_of = |row: usize| &keys[row * selection.order.len()..];
        let mut order: Vec<usize> = (0..count).collect();
        if selection.reverses_ties {
            order.reverse();
        }
        order.sort_by(|&a, &b| compare(&selection.order, keys_of(a), keys_of(b)));
        let width = selection.slots.len();
        for row in order {
            self.frame[selection.slots.clone()].swap_with_slice(&mut frames[row * width..][..width]);
            if !self.join(late, visit)? {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn rows(&mut self, selection: &Selection, grouping: Option<&Grouping>, visit: Visitor<Self>) -> Step<()> {
        if let Some(grouping) = grouping {
            return self.groups(selection, grouping, visit);
        }
        if self.passes(&selection.filter)? {
            self.join(&selection.sources, visit)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn join(&mut self, sources: &[Source], visit: Visitor<Self>) -> Step<bool> {
        match sources {
            [] => visit(self),
            [source] if source.outer_on.is_none() => self.read(source, &source.filter, visit),
            [source, rest @ ..] => self.nested_loop(source, rest, visit),
        }
    }

    #[inline(never)]
    fn nested_loop(&mut self, source: &Source, rest: &[Source], visit: Visitor<Self>) -> Step<bool> {
        let Some(on) = &source.outer_on else {
            return self.read(source, &source.filter, &mut |this| this.join(rest, visit));
        };
        let mut go_on = |this: &mut Self| Ok(!this.passes(&source.filter)? || this.join(rest, visit)?);
        let mut is_matched = false;
        let wants_more = self.read(source, on, &mut |this| {
            is_matched = true;
            Ok(!source.is_anti && go_on(this)?)
        })?;
        if is_matched {
            return Ok(wants_more || source.is_anti);
        }
        self.frame[source.slot].row = None;
        go_on(self)
    }

    /// Visits each group with its first row and its totals in the frame.
    #[inline(never)]
    fn groups(&mut self, selection: &Selection, grouping: &Grouping, visit: Visitor<Self>) -> Step<()> {
        let slots = || selection.slots.clone();
        let fresh_totals = || grouping.aggregates.iter().map(|_| Accumulator::default()).collect::<Vec<_>>();
        // With keys, it is not known yet which row of the result a row goes into.
        let watched = slots().filter(|&slot| grouping.keys.is_empty() && self.host.tracks(slot));
        let watched: SmallVec<[_; 1]> = watched.collect();
        let mut groups = IndexMap::<_, _, FxBuildHasher>::default();
        self.rows(selection, None, &mut |this| {
            check_size(groups.len())?;
            watched.iter().for_each(|&slot| this.report_read(slot));
            let group = groups.entry(this.keys(&grouping.keys)?);
            let (_, totals) = group.or_insert_with(|| (this.frame[slots()].to_vec(), fresh_totals()));
            for (aggregate, total) in grouping.aggregates.iter().zip(totals) {
                aggregate.feed(total, this)?;
            }
            grouping.ends_at_first.as_ref().map_or(Ok(true), |value| Ok(value.eval(this)?.is_null()))
        })?;
        if groups.is_empty() && grouping.keys.is_empty() {
            groups.insert(Values::new(), (vec![Current::default(); slots().len()], fresh_totals()));
        }
        for (mut first, totals) in groups.into_values() {
            self.frame[slots()].swap_with_slice(&mut first);
            let totals =
                grouping.aggregates.iter().zip(totals).map(|(aggregate, total)| aggregate.finish(total));
            self.frame[grouping.slot].row = Some(totals.collect::<Result<_, _>>()?);
            if self.passes(grouping.having.as_slice())? && !visit(self)? {
                break;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn keys(&mut self, keys: &[(Expr, Type)]) -> Step<Values> {
        let mut values = Values::new();
        for (key, ty) in keys {
            values.push(ty.key(key.eval(self)?));
        }
        Ok(values)
    }

    #[inline(never)]
    fn combine(&mut self, combine: &Combine, sink: Sink<Self>) -> Step<u64> {
        let key = |(row, _): &(Row, Provenance)| -> Values {
            row.iter().zip(&combine.types).map(|(value, ty)| ty.key(value.clone())).collect()
        };
        let mut rows = self.collect_traced(&combine.left, usize::MAX)?;
        let right = self.collect_traced(&combine.right, usize::MAX)?;
        if combine.operator == SetOperator::Union {
            rows.extend(right);
        } else {
            let mut unmatched = FxHashMap::<Values, usize>::default();
            right.iter().for_each(|row| *unmatched.entry(key(row)).or_default() += 1);
            rows.retain(|row| {
                let partners = unmatched.get_mut(&key(row)).filter(|partners| **partners > 0);
                let is_matched =
                    partners.map(|partners| *partners -= usize::from(combine.keep_duplicates)).is_some();
                is_matched == (combine.operator == SetOperator::Intersect)
            });
        }
        if !combine.keep_duplicates {
            let mut seen = FxHashSet::default();
            rows.retain(|row| seen.insert(key(row)));
        }
        match combine.order {
            None => {}
            Some(Direction::Forward) => rows.sort_by_cached_key(key),
            Some(Direction::Backward) => rows.sort_by_cached_key(|row| Reverse(key(row))),
        }
        for (row, provenance) in &rows {
            self.report_provenance(provenance);
            let start = self.output.len();
            self.output.extend_from_slice(row);
            if !sink(self, start)? {
                break;
            }
        }
        Ok(rows.len() as u64)
    }
}

fn compare(keys: &[SortKey], left: &[Value], right: &[Value]) -> Ordering {
    let by_key = |(key, (left, right)): (&SortKey, (&Value, &Value))| {
        let is_reversed = if left.is_null() || right.is_null() { key.nulls_first } else { key.descending };
        if is_reversed { right.cmp(left) } else { left.cmp(right) }
    };
    keys.iter().zip(left.iter().zip(right)).map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
