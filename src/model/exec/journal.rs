//! The journal that lets a stopped statement run again without doing anything twice.

use super::{Executor, Step, Stop};
use crate::model::RowId;
use crate::model::index::Entry;
use crate::sql::{Row, Value};

/// The result of a finished piece of work, and how deeply that piece was nested in others.
#[derive(Clone, Debug, Hash)]
pub struct Note {
    depth: u32,
    result: Memo,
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
macro_rules! memos {
    ($($variant:ident($type:ty)),* $(,)?) => {
        #[derive(Clone, Debug, Hash)]
        pub enum Memo {
            $($variant($type)),*
        }

        $(impl Memorable for $type {
            fn into_memo(self) -> Memo {
                Memo::$variant(self)
            }

            fn recall(memo: &Memo) -> Self {
                match memo {
                    Memo::$variant(result) => Clone::clone(result),
                    _ => unreachable!("a statement takes the same path each time that it runs"),
                }
            }
        })*
    };
}

pub trait Memorable: Clone {
    fn into_memo(self) -> Memo;
    fn recall(memo: &Memo) -> Self;
}

memos! {
    Done(()),
    Flag(bool),
    Value(Value),
    Row(Option<Row>),
    Entry(Option<Entry>),
    Rows(Vec<(RowId, Row)>),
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
    pub(in crate::model) fn once<T: Memorable>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Step<T>,
    ) -> Step<T> {
        if let Some(result) = self.recall() {
            return Ok(result);
        }
        let result = self.unjournaled(work)?;
        self.progress.journal.push(Note { depth: self.cursor.depth, result: result.clone().into_memo() });
        self.cursor.next += 1;
        Ok(result)
    }

    /// As [`Executor::once`] followed by `rest`, where nothing follows `rest` within the enclosing
    /// `once`. The note is then needed only if `rest` stops, and is not made otherwise.
    #[inline]
    pub(super) fn once_before<T: Memorable, R>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Step<T>,
        rest: impl FnOnce(&mut Self, &T) -> Step<R>,
    ) -> Step<R> {
        let Cursor { next, depth } = self.cursor;
        let recalled = self.recall();
        let is_noted = recalled.is_some();
        let result = recalled.map_or_else(|| self.unjournaled(work), Ok)?;
        let outcome = rest(self, &result);
        if !is_noted && matches!(outcome, Err(Stop::Waits | Stop::Paused)) {
            self.progress.journal.insert(next, Note { depth, result: result.into_memo() });
        }
        outcome
    }

    /// The result of the work that comes next, if an earlier run finished it.
    #[inline]
    fn recall<T: Memorable>(&mut self) -> Option<T> {
        let note =
            self.progress.journal.get(self.cursor.next).filter(|note| note.depth == self.cursor.depth)?;
        self.cursor.next += 1;
        Some(T::recall(&note.result))
    }

    /// Runs `work` and then forgets its notes, for a caller that will not come this way again.
    #[inline]
    pub(super) fn unjournaled<T>(&mut self, work: impl FnOnce(&mut Self) -> Step<T>) -> Step<T> {
        let outer = self.cursor;
        self.cursor.depth += 1;
        let result = work(self);
        if !matches!(result, Err(Stop::Waits | Stop::Paused)) {
            self.progress.journal.truncate(outer.next);
            self.cursor = outer;
        }
        result
    }

    /// A place where a real server could run other sessions, between the rows of one statement.
    #[inline]
    pub(super) fn checkpoint(&mut self) -> Step<()> {
        if !self.plan.divisible || !self.is_stepwise {
            return Ok(());
        }
        let mut pauses = false;
        self.once(|this| {
            pauses = this.host.pauses();
            Ok(())
        })?;
        if pauses { Err(Stop::Paused) } else { Ok(()) }
    }
}
