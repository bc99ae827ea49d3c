//! What a step on a server touches, and when two steps depend on each other.
//!
//! Row versions make much commute that looks as if it would not. A plain read cannot see a write
//! before its commit, so it depends only on commits. And a statement that just queues for one row's
//! lock comes to the same whether it is sent before or after the holder lets go.

use crate::server::ObjectId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Rows(ObjectId),
    /// Every table's rows, as a snapshot reads them.
    AllRows,
    /// A table's unique keys and gaps, by which writes to different rows meet.
    Keys(ObjectId),
    Sequence(ObjectId),
    AdvisoryLocks,
    /// The table locks that even a plain read keeps to the end. Only an unbounded statement meets them.
    TableLocks,
    /// PostgreSQL's serializable level ties all transactions together.
    Serializable,
    Clock,
    /// The runtime's own: admission, the numbers of messages, and the states that `always` invariants see.
    Gates,
    Messages,
    StandingInvariants,
}

/// The rows that have these values in these columns. With no column, all rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows(pub Vec<(usize, String)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Sees what is committed.
    Read,
    /// Takes a lock that others may hold too, or one that they may not.
    Share,
    Lock,
    /// Takes one existing row's exclusive lock, and looks at the row only once it has that.
    Queue,
    /// The end of a transaction: it frees locks, shows changed values, or shows rows that came or went.
    Release,
    Publish,
    Reshape,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub resource: Resource,
    pub rows: Rows,
    pub mode: Mode,
}

/// A row whose exclusive lock some transaction certainly holds, by its primary key.
pub type Mutex = (ObjectId, Rows);

#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub accesses: Vec<Access>,
    /// Whether it may touch anything at all.
    pub is_unbounded: bool,
    /// The rows whose locks it frees, and those whose last holders its worker had to outwait to get here.
    pub frees: Vec<Mutex>,
    pub awaited: Vec<Mutex>,
}

impl Rows {
    pub fn value(&self, column: usize) -> Option<&String> {
        self.0.iter().find(|(other, _)| *other == column).map(|(_, value)| value)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().all(|(column, value)| other.value(*column).is_none_or(|theirs| theirs == value))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        other.0.iter().all(|(column, value)| self.value(*column) == Some(value))
    }
}

impl Mode {
    fn depends_on(self, other: Self) -> bool {
        use Mode::*;
        match self {
            Read => matches!(other, Publish | Reshape),
            Share => !matches!(other, Read | Share),
            Lock => other != Read,
            Queue => matches!(other, Share | Lock | Queue | Reshape),
            Release | Publish | Reshape => false,
        }
    }
}

impl Access {
    pub fn whole(resource: Resource, mode: Mode) -> Self {
        Self { resource, rows: Rows::default(), mode }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let meets = match (self.resource, other.resource) {
            (Resource::AllRows, Resource::Rows(_)) | (Resource::Rows(_), Resource::AllRows) => true,
            (own, theirs) => own == theirs && self.rows.overlaps(&other.rows),
        };
        meets && (self.mode.depends_on(other.mode) || other.mode.depends_on(self.mode))
    }
}

impl Footprint {
    pub fn is_empty(&self) -> bool {
        self.accesses.is_empty() && !self.is_unbounded
    }

    pub fn add(&mut self, access: Access) {
        if !self.accesses.contains(&access) {
            self.accesses.push(access);
        }
    }

    /// Makes it conflict with all that another does.
    pub fn widen(&mut self, other: &Self) {
        other.accesses.iter().for_each(|access| self.add(access.clone()));
        self.is_unbounded |= other.is_unbounded;
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_unbounded && !other.is_empty())
            || (other.is_unbounded && !self.is_empty())
            || self.accesses.iter().any(|own| other.accesses.iter().any(|theirs| own.conflicts_with(theirs)))
    }

    pub fn changes_rows(&self) -> bool {
        self.is_unbounded
            || self.accesses.iter().any(|access| matches!(access.mode, Mode::Publish | Mode::Reshape))
    }

    /// Whether it may end someone's wait in a loop.
    pub fn lets_others_on(&self) -> bool {
        self.changes_rows() || self.accesses.iter().any(|access| access.mode == Mode::Release)
    }
}
