//! The reads of the rows that a `FOR EACH` has yet to reach. They may be many thousands, so the states of a
//! search share them.

use std::sync::Arc;

use itertools::Itertools;

use super::SmallSet;
use super::by_row::{Tag, Tags};
use super::read::Read;
use crate::fingerprint::Unhashed;
use crate::handler::program::Address;
use crate::paged::Stack;

#[derive(Clone, Debug, Hash)]
pub(super) struct Queued {
    pub query: Address,
    /// All that any of the reads endangers.
    pub endangers: SmallSet,
    /// The next is on top. Each comes with the number of rows after its own.
    reads: Stack<(usize, Read)>,
    /// The places in that stack, in the order of their rows' tags.
    places: Unhashed<Arc<[(Tag, usize)]>>,
}

impl Queued {
    /// Takes the `reads` last first.
    pub fn new(query: Address, reads: Vec<(usize, Read)>, tags: impl Fn(&Read) -> Tags) -> Self {
        let tagged = reads.iter().enumerate();
        let mut places: Vec<_> = tagged
            .flat_map(|(place, (_, read))| tags(read).into_iter().map(move |tag| (tag, place)))
            .collect();
        places.sort_unstable();
        places.dedup();
        Self {
            query,
            endangers: reads.iter().fold(SmallSet::default(), |all, (_, read)| all | read.endangers),
            reads: reads.into_iter().collect(),
            places: Unhashed(places.into()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.reads.len() == 0
    }

    /// One more read of the row that has `remaining` rows after it.
    pub fn take_for(&mut self, remaining: usize) -> Option<Read> {
        self.reads.last().filter(|(after, _)| *after == remaining)?;
        self.reads.pop().map(|(_, read)| read)
    }

    pub fn edit_about(&mut self, tags: Tags, mut edit: impl FnMut(&mut Read)) {
        let under = |tag| {
            let first = self.places.partition_point(|&(other, _)| other < tag);
            self.places[first..].iter().take_while(move |&&(other, _)| other == tag).map(|&(_, place)| place)
        };
        for place in tags.into_iter().map(under).kmerge().dedup() {
            self.reads.get_mut(place).into_iter().for_each(|(_, read)| edit(read));
        }
    }
}
