//! The rows of a unique index by the hash of their key, so that a look-up reads one place in memory and
//! walks no tree. It is linear probing (Knuth's algorithms L and R) on pages that clones share.

use std::num::NonZeroU32;

use super::RowId;
use crate::paged::Paged;

const PAGE: usize = 128;

#[derive(Clone, Debug)]
pub struct HashIndex {
    slots: Paged<Slot, PAGE>,
    /// There are 2 to this power of slots.
    bits: u32,
    len: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    /// The upper half of the mixed hash, which is enough to find the home slot again.
    hash: u32,
    /// The row's id plus one. `None` in a free slot.
    row: Option<NonZeroU32>,
}

impl Slot {
    fn new(hash: u32, row: RowId) -> Self {
        Self { hash, row: NonZeroU32::new(row as u32 + 1) }
    }
}

/// Fibonacci hashing, which makes use of all the hash's bits.
#[inline]
fn mixed(hash: u64) -> u32 {
    (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> u32::BITS) as u32
}

impl Default for HashIndex {
    fn default() -> Self {
        Self { slots: Paged::default(), bits: PAGE.ilog2(), len: 0 }
    }
}

impl HashIndex {
    /// The rows that may be under a hash, in the order in which they came.
    #[inline]
    pub fn rows(&self, hash: u64) -> impl Iterator<Item = RowId> {
        let hash = mixed(hash);
        self.run_from(self.home(hash)).filter(move |&(_, other, _)| other == hash).map(|(.., row)| row)
    }

    pub fn insert(&mut self, hash: u64, row: RowId) {
        self.place(mixed(hash), row);
    }

    fn place(&mut self, hash: u32, row: RowId) {
        if self.len * 4 >= 3 << self.bits {
            self.grow();
        }
        let free = self.wrapped(self.home(hash) + self.run_from(self.home(hash)).count());
        *self.slots.get_mut(free) = Slot::new(hash, row);
        self.len += 1;
    }

    pub fn remove(&mut self, hash: u64, row: RowId) {
        let hash = mixed(hash);
        let found =
            self.run_from(self.home(hash)).find(|&(_, other, its_row)| (other, its_row) == (hash, row));
        let (mut gap, ..) = found.expect("the row is under this hash");
        // Each later entry that would be cut off from its home moves into the gap.
        loop {
            let distance = |from: usize, to: usize| self.wrapped(to.wrapping_sub(from));
            let mut later = self.run_from(self.wrapped(gap + 1));
            let cut_off =
                later.find(|&(place, hash, _)| distance(self.home(hash), place) >= distance(gap, place));
            drop(later);
            let Some((place, hash, row)) = cut_off else { break };
            *self.slots.get_mut(gap) = Slot::new(hash, row);
            gap = place;
        }
        *self.slots.get_mut(gap) = Slot::default();
        self.len -= 1;
    }

    /// Growing copies every page. This leaves room for half as many rows again, so that a search does not
    /// grow the index in each of its branches.
    pub fn leave_room(&mut self) {
        if self.len * 2 > 1 << self.bits {
            self.grow();
        }
    }

    fn grow(&mut self) {
        let old = std::mem::replace(self, Self { bits: self.bits + 1, ..Self::default() });
        // Starting at a free slot keeps the order of a run that wraps round.
        let start = old.run_from(0).count();
        for place in start..start + (1 << old.bits) {
            if let Some(&Slot { hash, row: Some(row) }) = old.slots.get(old.wrapped(place)) {
                self.place(hash, row.get() as RowId - 1);
            }
        }
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        (hash >> (u32::BITS - self.bits)) as usize
    }

    #[inline]
    fn wrapped(&self, place: usize) -> usize {
        place % (1 << self.bits)
    }

    /// The entries from a slot on, up to the next free one: the place, the hash and the row of each.
    #[inline]
    fn run_from(&self, first: usize) -> impl Iterator<Item = (usize, u32, RowId)> {
        let (mut next, mut page) = (first, self.slots.page_of(first));
        std::iter::from_fn(move || {
            let (place, slot) = (next, page?[next % PAGE]);
            let row = slot.row?.get() as RowId - 1;
            next = self.wrapped(next + 1);
            if next.is_multiple_of(PAGE) {
                page = self.slots.page_of(next);
            }
            Some((place, slot.hash, row))
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::handler::{Draw, Environment, RandomSource};

    #[test]
    fn it_holds_what_a_list_would_through_collisions_and_growth() {
        let (mut index, mut list, mut random) = (HashIndex::default(), Vec::new(), RandomSource::new(1, 0));
        let mut draw =
            |count: usize| random.pick(Draw { low: 0, high: count as i64 - 1, skew: 0.0 }) as usize;
        for row in 0..600 {
            if list.is_empty() || draw(3) > 0 {
                list.push((draw(40) as u64, row));
                index.insert(list[list.len() - 1].0, row);
            } else {
                let (hash, row) = list.remove(draw(list.len()));
                index.remove(hash, row);
            }
            for hash in 0..40 {
                let expected = list.iter().filter(|entry| entry.0 == hash).map(|entry| entry.1);
                assert_eq!(index.rows(hash).collect_vec(), expected.collect_vec());
            }
        }
    }
}
