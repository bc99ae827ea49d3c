//! What can be locked, in which modes, and which modes conflict.

use std::ops::BitOr;

use triomphe::Arc;

use crate::model::index::Entry;
use crate::model::{RowId, SessionId};
use crate::schema::{IndexId, TableId};
use crate::sql::{LockStrength, TableLock, Value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Table(TableId),
    /// On InnoDB, the row's entry in the clustered index.
    Row(TableId, RowId),
    /// An entry of one of InnoDB's secondary indexes.
    Entry(TableId, IndexId, Arc<Entry>),
    /// The gap after the last entry of an index. `None` is the clustered one.
    End(TableId, Option<IndexId>),
    /// PostgreSQL waits for a whole transaction when it meets a key that it may yet commit.
    Transaction(SessionId),
    /// The same wait where no rollback to a savepoint ends it: for the work of a savepoint that was released.
    TopTransaction(SessionId),
    Advisory(Arc<Vec<Value>>),
}

impl Resource {
    pub fn is_on_rows(&self) -> bool {
        !matches!(self, Self::Table(_) | Self::Advisory(_))
    }

    /// The same resource once the sessions have other numbers.
    pub fn renumbered(&self, new_id: impl Fn(SessionId) -> SessionId) -> Self {
        match *self {
            Self::Transaction(session) => Self::Transaction(new_id(session)),
            Self::TopTransaction(session) => Self::TopTransaction(new_id(session)),
            _ => self.clone(),
        }
    }
}

/// A set of lock modes. InnoDB's next-key lock is a row mode together with a gap mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mode(u16);

/// For each mode, the modes that make a request for it wait. The first eight are `TableLock`'s,
/// and the next four `LockStrength`'s.
const CONFLICTS: [u16; 16] = [
    0b1000_0000,
    0b1100_0000,
    0b1111_0000,
    0b1111_1000,
    0b1110_1100,
    0b1111_1100,
    0b1111_1110,
    0b1111_1111,
    0b1000 << 8,
    0b1100 << 8,
    0b1110 << 8,
    0b1111 << 8,
    0,
    0,
    Mode::GAPS.0,
    Mode::EXCLUSIVE.0,
];

impl Mode {
    pub const NONE: Self = Self(0);
    pub const SHARED: Self = Self::row(LockStrength::Share);
    pub const EXCLUSIVE: Self = Self::row(LockStrength::Update);
    /// Gap locks only keep inserts out: they never wait, not even for each other.
    const SHARED_GAP: Self = Self(1 << 12);
    const EXCLUSIVE_GAP: Self = Self(1 << 13);
    pub const INSERT_INTENTION: Self = Self(1 << 14);
    /// Waits for the holder to finish, and takes nothing.
    pub const AWAIT_END: Self = Self(1 << 15);

    const ROWS: Self = Self(0b1111 << 8);
    const GAPS: Self = Self(Self::SHARED_GAP.0 | Self::EXCLUSIVE_GAP.0);

    pub const fn table(lock: TableLock) -> Self {
        Self(1 << lock as u16)
    }

    pub const fn row(strength: LockStrength) -> Self {
        Self(1 << (8 + strength as u16))
    }

    /// The gap lock that is as strong as this lock.
    pub fn gap(self) -> Self {
        if self.is_exclusive() { Self::EXCLUSIVE_GAP } else { Self::SHARED_GAP }
    }

    pub fn next_key(self) -> Self {
        self.gap() | if self.is_exclusive() { Self::EXCLUSIVE } else { Self::SHARED }
    }

    pub fn is_exclusive(self) -> bool {
        self.intersects(Self::EXCLUSIVE | Self::EXCLUSIVE_GAP)
    }

    /// The strongest row lock in the set.
    pub fn strength(self) -> Option<LockStrength> {
        let strengths =
            [LockStrength::Update, LockStrength::NoKeyUpdate, LockStrength::Share, LockStrength::KeyShare];
        strengths.into_iter().find(|&strength| self.intersects(Self::row(strength)))
    }

    pub fn locks_gap(self) -> bool {
        self.intersects(Self::GAPS)
    }

    pub fn locks_row(self) -> bool {
        self.intersects(Self::ROWS)
    }

    /// Whether the mode has instant duration: it is waited for, and never held.
    pub fn is_instant(self) -> bool {
        self.intersects(Self::INSERT_INTENTION | Self::AWAIT_END)
    }

    /// Whether a request for this mode must wait for `other`.
    pub fn waits_for(self, other: Self) -> bool {
        self.bits().any(|bit| CONFLICTS[bit] & other.0 != 0)
    }

    /// Whether every mode in this set that can wait at all must wait for `other`.
    pub fn all_wait_for(self, other: Self) -> bool {
        self.bits().all(|bit| CONFLICTS[bit] == 0 || CONFLICTS[bit] & other.0 != 0)
    }

    /// What is still missing of this mode for a session that holds `held`.
    pub fn beyond(self, held: Self) -> Self {
        let and_weaker = |family: Self| match held.0 & family.0 {
            0 => 0,
            strongest => family.0 & (u16::MAX >> strongest.leading_zeros()),
        };
        Self(self.0 & !(held.0 | and_weaker(Self::ROWS) | and_weaker(Self::GAPS)))
    }

    fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn bits(self) -> impl Iterator<Item = usize> {
        let rest = std::iter::successors(Some(self.0), |&bits| Some(bits & bits.wrapping_sub(1)));
        rest.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize)
    }
}

impl BitOr for Mode {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    /// The counts of conflicts in each row of the table in PostgreSQL's manual.
    #[test]
    fn table_modes_conflict_as_documented() {
        let conflicts = |a| TableLock::iter().filter(|&b| Mode::table(a).waits_for(Mode::table(b))).count();
        assert_eq!(TableLock::iter().map(conflicts).collect::<Vec<_>>(), [1, 2, 4, 5, 5, 6, 7, 8]);
    }

    #[test]
    fn table_and_row_conflicts_are_symmetric() {
        for (a, b) in itertools::iproduct!(0..12, 0..12) {
            assert_eq!(Mode(1 << a).waits_for(Mode(1 << b)), Mode(1 << b).waits_for(Mode(1 << a)));
        }
    }

    #[test]
    fn a_stronger_lock_covers_a_weaker_one_but_not_its_gap() {
        assert_eq!(Mode::SHARED.beyond(Mode::EXCLUSIVE), Mode::NONE);
        assert_eq!(Mode::SHARED.next_key().beyond(Mode::EXCLUSIVE), Mode::SHARED_GAP);
        assert_eq!(Mode::EXCLUSIVE.beyond(Mode::SHARED.next_key()), Mode::EXCLUSIVE);
    }
}
