//! The order in which InnoDB grants record locks: contention-aware transaction scheduling (CATS;
//! Tian, Huang, Mozafari and Schoenebeck 2018).
//!
//! A transaction frees its locks one by one, the newest first. Each time, only the waiters that this
//! lock kept out are looked at, first the one that keeps the most others waiting, and each is tested
//! only against the locks that are granted. So when a writer commits, all the readers that waited
//! for it go on together, past the writers between them.

use std::cmp::Reverse;

use super::{Locks, Queue, Request, Resource};
use crate::model::SessionId;

/// How much of a queue is weighed, so that a convoy on one row stays linear.
const WEIGHED: usize = 16;

impl Locks {
    /// Frees the locks that `ends` picks, for as long as anyone waits for `resource`.
    pub(super) fn release_in_turn(&mut self, resource: &Resource, ends: impl Fn(&Request) -> bool) {
        while let Some(queue) = self.queues.get(resource).filter(|queue| !queue.waiting.is_empty())
            && let Some(place) = queue.granted.iter().rposition(&ends)
        {
            let released = queue.granted[place].mode;
            let front = queue.waiting.iter().take(WEIGHED).enumerate();
            let heaviest = front
                .filter(|(_, waiter)| waiter.mode.waits_for(released))
                .min_by_key(|(_, waiter)| Reverse(self.kept_waiting(waiter.session, resource)));
            let heaviest = heaviest.map(|(place, _)| place);

            let queue = self.queues.get_mut(resource).expect("the queue was just read");
            queue.granted.remove(place);
            let mut serve = |queue: &mut Queue, place: usize| {
                let waiter = queue.waiting[place];
                let is_free =
                    waiter.mode.waits_for(released) && queue.holders_against(waiter).next().is_none();
                is_free.then(|| queue.wake(resource, place, &mut self.owners, &mut self.woken))
            };
            let mut granted = heaviest.and_then(|place| serve(queue, place)).unwrap_or_default();
            let mut place = 0;
            while place < queue.waiting.len()
                && queue.waiting_modes.waits_for(released)
                && !queue.waiting_modes.all_wait_for(granted)
            {
                match serve(queue, place) {
                    Some(mode) => granted = granted | mode,
                    None => place += 1,
                }
            }
        }
    }

    /// How many sessions wait for the locks that a waiter holds elsewhere.
    fn kept_waiting(&self, session: SessionId, awaited: &Resource) -> usize {
        let others = self.held(session).iter().filter(|&held| held != awaited);
        let waiters = others.map(|held| &self.queues[held]).flat_map(|queue| {
            let waiters = queue.waiting.iter().take(WEIGHED);
            waiters.filter(move |waiter| waiter.mode.waits_for(queue.held_by(session)))
        });
        waiters.count()
    }
}
