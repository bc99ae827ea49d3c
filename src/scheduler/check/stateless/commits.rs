//! When the commit of an autocommit write need not be a step of its own.
//!
//! Take a table whose rows are only ever locked one at a time, by primary key, by statements that commit by
//! themselves. Such a statement that meets another half way either misses the row, as if it had come first, or
//! waits and looks again, as if it had come later. So no order is lost if each commit is *joined* to its statement.
//!
//! Any other lock *exposes* the table. That shows only when its statement runs, but up to the first such
//! statement the joined orders leave out nothing. So a search comes to it, and then starts again.

use std::collections::BTreeSet;

use super::access::{Mode, Resource};
use super::statement::Statement;
use super::target::Operation;
use crate::server::ObjectId;

#[derive(Clone, Debug, Default)]
pub struct Commits {
    joined: BTreeSet<ObjectId>,
    exposed: BTreeSet<ObjectId>,
    is_all_exposed: bool,
}

impl Commits {
    /// Gives the table of a statement that locks one row and nothing else, and that `autocommits`.
    pub fn note(&mut self, statement: &Statement, autocommits: bool) -> Option<ObjectId> {
        let Statement { target, others, is_unbounded, defers, .. } = statement;
        self.is_all_exposed |= is_unbounded;
        let is_plain_read = target.iter().all(|target| target.operation == Operation::Read)
            && others.iter().all(|access| access.mode == Mode::Read);
        let is_lone = target.as_ref().is_some_and(|target| {
            target.is_keyed && matches!(target.operation, Operation::Lock | Operation::Update { .. })
        });
        let table = target.as_ref().map(|target| target.table);
        if is_lone && autocommits && others.is_empty() && !defers {
            return table;
        } else if !is_plain_read {
            // InnoDB also locks what a write merely reads.
            self.exposed.extend(table.into_iter().chain(others.iter().filter_map(|access| {
                if let Resource::Rows(table) = access.resource { Some(table) } else { None }
            })));
        }
        None
    }

    /// Whether a commit in this table may be joined to its statement. If so, that is noted as done.
    pub fn join(&mut self, table: ObjectId) -> bool {
        let may = !self.is_exposed(table);
        self.joined.extend(may.then_some(table));
        may
    }

    /// Whether commits were joined in a table that has since been exposed. It says so once.
    pub fn retract(&mut self) -> bool {
        let is_wrong = self.joined.iter().any(|&table| self.is_exposed(table));
        if is_wrong {
            self.joined.clear();
        }
        is_wrong
    }

    fn is_exposed(&self, table: ObjectId) -> bool {
        self.is_all_exposed || self.exposed.contains(&table)
    }
}
