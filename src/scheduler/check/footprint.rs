//! What a step touches, and what a worker may touch from now on. Two steps whose footprints do not
//! conflict end in the same state in either order, so a search needs only one of the orders.
//!
//! A footprint is a set of bits for each way to touch a row. Each table that anyone changes or locks has
//! some of the bits, and a row that is found by its primary key has one of those. Anything less certain
//! takes them all: a wider footprint costs states, but never an answer.
//!
//! | conflicts with | reads | shares | queues | locks | releases |
//! |---|---|---|---|---|---|
//! | **reads** | | | | | × |
//! | **shares** | | | × | × | × |
//! | **queues** | | × | × | × | |
//! | **locks** | | × | × | × | × |
//! | **releases** | × | × | | × | |

use std::ops::BitOr;

use crate::sql::expr::SequenceId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Rows that it reads as they were committed. A change shows to it only at the commit.
    pub reads: u128,
    /// Rows that it locks, or unlocks, beside others who do the same.
    pub shares: u128,
    /// Rows that it locks with a statement which comes to the same whether it has to wait or not.
    pub queues: u128,
    /// Rows that it locks or changes in any other way.
    pub locks: u128,
    /// Rows that it commits or unlocks by ending its transaction.
    pub releases: u128,
}

pub const CLOCK: u128 = 1 << 127;
/// UUIDs and the numbers of messages.
pub const COUNTERS: u128 = 1 << 126;
pub const ADVISORY_LOCKS: u128 = 1 << 125;
pub const GATES: u128 = 1 << 124;
pub const REPLICAS: u128 = 1 << 123;
/// Each state between two commits is judged, so their order matters.
pub const STANDING_INVARIANTS: u128 = 1 << 122;
/// PostgreSQL's serializable level ties all transactions together.
pub const SERIALIZABLE: u128 = 1 << 121;
const SEQUENCE_BITS: usize = 11;
pub const TABLE_BITS: usize = 121 - SEQUENCE_BITS;

pub fn sequence_bit(sequence: SequenceId) -> u128 {
    1 << (TABLE_BITS + sequence % SEQUENCE_BITS)
}

impl Footprint {
    pub const NOTHING: Self = Self { reads: 0, shares: 0, queues: 0, locks: 0, releases: 0 };
    pub const EVERYTHING: Self = Self::writing(u128::MAX);
    /// A replica's applying a commit.
    pub const REPLICATION: Self = Self::writing(REPLICAS | STANDING_INVARIANTS);

    /// A change that shows at once, and so conflicts with every way to touch the same bits.
    pub const fn writing(bits: u128) -> Self {
        Self { locks: bits, releases: bits, ..Self::NOTHING }
    }

    pub const fn reading(reads: u128) -> Self {
        Self { reads, ..Self::NOTHING }
    }

    pub fn touches(self) -> u128 {
        self.reads | self.shares | self.queues | self.locks | self.releases
    }

    pub fn writes(self) -> u128 {
        self.locks & self.releases
    }

    /// Whether this step and someone else's `future` can get in each other's way.
    pub fn conflicts_with(self, future: Self) -> bool {
        let by_reading = self.reads & future.releases;
        let by_sharing = self.shares & (future.queues | future.locks | future.releases);
        let by_locking = (self.queues | self.locks) & (future.shares | future.queues | future.locks);
        let by_not_queueing = self.locks & future.releases;
        let by_releasing = self.releases & (future.reads | future.shares | future.locks);
        by_reading | by_sharing | by_locking | by_not_queueing | by_releasing != 0
    }

    /// Whether the two have a bit in common that they do not both only read. If not, neither can even let the
    /// other go on.
    pub fn meets(self, other: Self) -> bool {
        let changes = |footprint: Self| Self { reads: 0, ..footprint }.touches();
        (changes(self) & other.touches()) | (self.touches() & changes(other)) != 0
    }

    /// Whether it is about a few rows at most.
    pub fn is_narrow(self) -> bool {
        self.touches().count_ones() <= 8
    }

    pub fn without_locks_on(self, bits: u128) -> Self {
        Self { queues: self.queues & !bits, locks: self.locks & !bits, ..self }
    }

    /// The footprint of a search that has locked only those of its rows that are among these `bits`.
    pub fn locking_only(self, bits: u128) -> Self {
        let Self { shares, queues, locks, .. } = self;
        Self {
            reads: self.touches(),
            shares: shares & bits,
            queues: queues & bits,
            locks: locks & bits,
            ..self
        }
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
            shares: self.shares | other.shares,
            queues: self.queues | other.queues,
            locks: self.locks | other.locks,
            releases: self.releases | other.releases,
        }
    }
}

pub fn union(footprints: impl IntoIterator<Item = Footprint>) -> Footprint {
    footprints.into_iter().fold(Footprint::default(), BitOr::bitor)
}
