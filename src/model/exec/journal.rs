//! The journal that lets a stopped statement run again without doing anything twice. It is deterministic
//! replay, as in durable workflow engines: in place of a suspended call stack, keep the results of the
//! finished steps, and rebuild the stack by running from the top.
//!
//! ```text
//! UPDATE of rows 1 and 2     first run                  second run
//!   once(write row 1)        writes, adds an entry      answers from the entry
//!   once(write row 2)        meets a lock, unwinds      writes
//! ```
//!
//! A step that finishes replaces the entries of the steps inside it. Left out: reads from a snapshot and
//! pure expressions, which simply give the same again.

use super::{Executor, Step, Stop};
use crate::model::RowId;
use crate::model::index::Entry;
use crate::sql::{Row, Value};

/// The result of a finished piece of work, and how deeply that piece was nested in others.
#[derive(Clone, Debug, Hash)]
pub struct JournalEntry {
    depth: u32,
    result: Recorded,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    next: usize,
    depth: u32,
}

impl Cursor {
    pub fn depth(self) -> u32 {
        self.depth
    }
}

/// Declares the types that the journal can hold.
macro_rules! recordable {
    ($($variant:ident($type:ty)),* $(,)?) => {
        #[derive(Clone, Debug, Hash)]
        pub enum Recorded {
            $($variant($type)),*
        }

        $(impl Recordable for $type {
            fn record(self) -> Recorded {
                Recorded::$variant(self)
            }

            fn recall(recorded: &Recorded) -> Self {
                match recorded {
                    Recorded::$variant(result) => Clone::clone(result),
                    _ => unreachable!("a statement takes the same path each time that it runs"),
                }
            }
        })*
    };
}

pub trait Recordable: Clone {
    fn record(self) -> Recorded;
    fn recall(recorded: &Recorded) -> Self;
}

recordable! {
    Done(()),
    Flag(bool),
    Value(Value),
    Row(Option<Row>),
    Entry(Option<Entry>),
    Rows(Vec<(RowId, Row)>),
    Related(Option<(Entry, Row)>),
    Visit(super::innodb::Visit),
    Id(Option<RowId>),
    Placed(super::write::Placed),
    Revision(Option<super::write::Revision>),
    Written(super::write::Written),
}

impl Executor<'_, '_> {
    /// Runs `work` to its end only once, however often the statement runs.
    ///
    /// If `work` itself stops, it starts again from its own top, on the database as it is by then.
    /// So it must reach the same nested calls of `once` in the same order, and do nothing else that
    /// is wrong to repeat before its last chance to stop. Asking for a lock again is harmless.
    #[inline]
    pub fn once<T: Recordable>(&mut self, work: impl FnOnce(&mut Self) -> Step<T>) -> Step<T> {
        if let Some(result) = self.recall() {
            return Ok(result);
        }
        let result = self.unjournaled(work)?;
        self.progress
            .journal
            .push(JournalEntry { depth: self.cursor.depth, result: result.clone().record() });
        self.cursor.next += 1;
        self.progress.waited = false;
        Ok(result)
    }

    /// Whether the statement has yet to get past the place where it last stopped.
    pub fn is_replaying(&self) -> bool {
        self.progress.waited || self.cursor.next < self.progress.journal.len()
    }

    /// As [`Executor::once`] followed by `rest`, where nothing follows `rest` within the enclosing
    /// `once`. The entry is then needed only if `rest` stops, and is not made otherwise.
    #[inline]
    pub fn once_before<T: Recordable, R>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Step<T>,
        rest: impl FnOnce(&mut Self, &T) -> Step<R>,
    ) -> Step<R> {
        let Cursor { next, depth } = self.cursor;
        let recalled = self.recall();
        let is_journaled = recalled.is_some();
        let result = recalled.map_or_else(|| self.unjournaled(work), Ok)?;
        let outcome = rest(self, &result);
        if !is_journaled && matches!(outcome, Err(Stop::Waits | Stop::Paused)) {
            self.progress.journal.insert(next, JournalEntry { depth, result: result.record() });
        }
        outcome
    }

    /// The result of the work that comes next, if an earlier run finished it.
    #[inline]
    fn recall<T: Recordable>(&mut self) -> Option<T> {
        let entry =
            self.progress.journal.get(self.cursor.next).filter(|entry| entry.depth == self.cursor.depth)?;
        self.cursor.next += 1;
        Some(T::recall(&entry.result))
    }

    /// Runs `work` and then forgets its journal entries, for a caller that will not come this way again.
    #[inline]
    pub fn unjournaled<T>(&mut self, work: impl FnOnce(&mut Self) -> Step<T>) -> Step<T> {
        let outer = self.cursor;
        self.cursor.depth += 1;
        let result = work(self);
        if !matches!(result, Err(Stop::Waits | Stop::Paused)) {
            if self.progress.journal.len() > outer.next {
                self.progress.journal.truncate(outer.next);
            }
            self.cursor = outer;
        }
        result
    }

    /// A place where a real server could run other sessions, between the rows of one statement.
    #[inline(always)]
    pub fn pause_point(&mut self) -> Step<()> {
        if self.plan.divisible { self.pause_if(|_| true) } else { Ok(()) }
    }

    /// The same between the steps of one row's write, where it `matters` who comes in.
    #[inline]
    pub fn pause_if(&mut self, matters: impl FnOnce(&Self) -> bool) -> Step<()> {
        if self.is_stepwise { self.offer_pause(matters) } else { Ok(()) }
    }

    #[inline(never)]
    fn offer_pause(&mut self, matters: impl FnOnce(&Self) -> bool) -> Step<()> {
        let mut pauses = false;
        self.once(|this| {
            let finished = this.last_row.and_then(|(table, id)| this.db.table(table).chain(id).newest_row());
            pauses = matters(this) && this.host.pauses(finished.map(|row| &row[..]));
            Ok(())
        })?;
        if pauses { Err(Stop::Paused) } else { Ok(()) }
    }
}
