//! What one session holds and waits for.

use super::{LockDuration, Mode, Resource};

#[derive(Clone, Debug, Default)]
pub struct Owner {
    pub held: Vec<Resource>,
    pub awaited: Option<(Resource, Mode)>,
    /// For each savepoint, a place in `held` before which nothing has been locked since. A loop may set a
    /// savepoint in each turn, and must not go through all earlier turns' locks to end it.
    firsts: Vec<usize>,
}

impl Owner {
    #[inline]
    pub fn note_grant(&mut self, resource: &Resource, duration: LockDuration) {
        if let LockDuration::Transaction { savepoints: savepoints @ 1.. } = duration {
            let place = self.held.iter().rposition(|held| held == resource).unwrap_or(0);
            self.firsts.resize(self.firsts.len().max(savepoints.into()), place);
            self.firsts[..savepoints.into()].iter_mut().for_each(|first| *first = place.min(*first));
        }
    }

    pub fn first_since(&self, savepoint: u16) -> usize {
        self.firsts.get(usize::from(savepoint)).map_or(self.held.len(), |&first| first.min(self.held.len()))
    }

    /// No lock is left from the savepoints after so many.
    pub fn keep_savepoints(&mut self, count: u16) {
        self.firsts.truncate(count.into());
    }

    /// The resources from this place on may move or go.
    pub fn reorder_from(&mut self, place: usize) {
        self.firsts.iter_mut().for_each(|first| *first = place.min(*first));
    }

    pub fn forget(&mut self, resource: &Resource) {
        if let Some(place) = self.held.iter().rposition(|held| held == resource) {
            self.held.remove(place);
            self.reorder_from(place);
        }
    }
}
