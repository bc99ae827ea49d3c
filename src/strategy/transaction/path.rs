//! One way through a script, and the transaction that is open on it.

use crate::script::{Block, Control, Kind, Sql, Statement};
use crate::source::Span;

/// Whether a transaction is open.
#[derive(Clone, Copy, PartialEq)]
pub enum Open {
    No,
    /// A transaction that the rewrite began, where the script as written autocommits.
    Added {
        wrote: bool,
    },
    /// A transaction that the script as written has open too.
    Own,
    /// Whether one is open depends on the path taken, so statements stay as they are.
    Unknown,
}

impl Open {
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Added { wrote }, Self::Added { wrote: also }) => Self::Added { wrote: wrote || also },
            (added @ Self::Added { .. }, Self::No) | (Self::No, added @ Self::Added { .. }) => added,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }
}

/// A block as rewritten so far.
pub struct Path {
    pub block: Block,
    /// The open transaction, or `None` once the path has jumped away.
    pub open: Option<Open>,
    /// The span that added statements are given.
    pub cause: Option<Span>,
}

impl Path {
    pub fn branch(&self, open: Option<Open>) -> Self {
        Self { block: Block::new(), open, cause: self.cause }
    }

    pub fn add(&mut self, control: Control) {
        self.block.push(Statement { kind: Kind::Sql(Sql::Control(control)), span: self.cause });
    }

    pub fn end(&mut self, ending: Control) {
        self.add(ending);
        self.open = Some(Open::No);
    }

    pub fn is_added(&self) -> bool {
        matches!(self.open, Some(Open::Added { .. }))
    }

    pub fn has_added_writes(&self) -> bool {
        self.open == Some(Open::Added { wrote: true })
    }

    pub fn commit_added(&mut self) {
        if self.is_added() {
            self.end(Control::Commit);
        }
    }

    pub fn note_writes(&mut self, writes: bool) {
        if let Some(Open::Added { wrote }) = &mut self.open {
            *wrote |= writes;
        }
    }

    /// The transaction that is open where the branches meet. An added one goes on only if it does in all.
    pub fn meet(branches: &mut [Self]) -> Option<Open> {
        if !branches.iter().all(|branch| branch.is_added() || branch.open.is_none()) {
            branches.iter_mut().for_each(Self::commit_added);
        }
        branches.iter().filter_map(|branch| branch.open).reduce(Open::join)
    }
}
