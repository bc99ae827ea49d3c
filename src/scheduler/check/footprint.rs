//! What a step touches, and what a worker may touch from now on. Two steps whose footprints do not
//! conflict end in the same state in either order, so a search needs only one of the orders.
//!
//! A footprint is two sets of bits. Each table that anyone writes has some of the bits, and a row
//! that is found by its primary key has one of those. Anything less certain takes them all: a wider
//! footprint costs states, but never an answer.

use std::ops::BitOr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub reads: u128,
    pub writes: u128,
    /// Rows that it locks with a statement which comes to the same whether it has to wait or not.
    pub queues: u128,
    /// Rows that it unlocks by ending its transaction. Doing that early changes nothing for those
    /// who would only have queued for them.
    pub releases: u128,
}

pub const CLOCK: u128 = 1 << 127;
/// Sequences, UUIDs and the numbers of messages.
pub const COUNTERS: u128 = 1 << 126;
pub const ADVISORY_LOCKS: u128 = 1 << 125;
pub const GATES: u128 = 1 << 124;
pub const REPLICAS: u128 = 1 << 123;
/// Each state between two commits is judged, so their order matters.
pub const STANDING_INVARIANTS: u128 = 1 << 122;
/// PostgreSQL's serializable level ties all transactions together.
pub const SERIALIZABLE: u128 = 1 << 121;
pub const TABLE_BITS: usize = 121;

impl Footprint {
    pub const NOTHING: Self = Self { reads: 0, writes: 0, queues: 0, releases: 0 };
    pub const EVERYTHING: Self = Self::writing(u128::MAX);
    /// A replica's applying a commit.
    pub const REPLICATION: Self = Self::writing(REPLICAS | STANDING_INVARIANTS);

    pub const fn writing(writes: u128) -> Self {
        Self { writes, ..Self::NOTHING }
    }

    pub const fn reading(reads: u128) -> Self {
        Self { reads, ..Self::NOTHING }
    }

    pub fn touches(self) -> u128 {
        self.reads | self.writes | self.queues | self.releases
    }

    /// Whether this step and someone else's `future` can get in each other's way.
    pub fn conflicts_with(self, future: Self) -> bool {
        let by_writing = (self.writes | self.queues) & future.touches();
        let by_reading = self.reads & (future.writes | future.queues);
        by_writing | by_reading | (self.releases & (future.reads | future.writes)) != 0
    }

    /// Whether it is about a few rows at most.
    pub fn is_narrow(self) -> bool {
        self.touches().count_ones() <= 8
    }

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }
}

impl BitOr for Footprint {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            reads: self.reads | other.reads,
            writes: self.writes | other.writes,
            queues: self.queues | other.queues,
            releases: self.releases | other.releases,
        }
    }
}

pub fn union(footprints: impl IntoIterator<Item = Footprint>) -> Footprint {
    footprints.into_iter().fold(Footprint::default(), BitOr::bitor)
}
