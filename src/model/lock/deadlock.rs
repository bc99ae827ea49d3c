//! Finds cycles of sessions that wait for each other.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::{Locks, Mode, Request, Resource};
use crate::model::SessionId;

impl Locks {
    /// The sessions that one waits for: first the holders, then those ahead of it in the queue.
    pub fn blockers(&self, session: SessionId) -> Vec<SessionId> {
        let Some((resource, mode)) = self.awaited(session) else { return Vec::new() };
        let queue = &self.queues[resource];
        let request = Request { session, mode: *mode, duration: super::LockDuration::Session };
        let mut blockers: Vec<_> = queue.holders_against(request).collect();
        // Waiters that want the same mode wait for the same holders, and so add nothing.
        if *queue.waiting_modes != *mode || blockers.is_empty() || queue.held_by(session) != Mode::NONE {
            blockers.extend(self.ahead_of(session));
        }
        blockers
    }

    /// The waiters that a session has to let go first.
    fn ahead_of(&self, session: SessionId) -> impl Iterator<Item = SessionId> {
        self.awaited(session).into_iter().flat_map(move |(resource, mode)| {
            let ahead =
                self.queues[resource].waiting.iter().take_while(move |waiter| waiter.session != session);
            ahead.filter(|waiter| mode.waits_for(waiter.mode)).map(|waiter| waiter.session)
        })
    }

    /// The sessions that one waits for, directly or not.
    pub fn waited_for_by(&self, session: SessionId) -> IndexSet<SessionId> {
        let directly = |session| self.blockers(session).into_iter().chain(self.ahead_of(session));
        let (mut found, mut next) = (IndexSet::from_iter(directly(session)), 0);
        while let Some(&blocker) = found.get_index(next) {
            found.extend(directly(blocker));
            next += 1;
        }
        found
    }

    pub fn place_in_queue(&self, session: SessionId) -> Option<usize> {
        let (resource, _) = self.awaited(session)?;
        self.queues[resource].waiting.iter().position(|waiter| waiter.session == session)
    }

    /// A cycle of waits that starts with `session`.
    pub fn cycle_through(&self, session: SessionId) -> Option<Vec<SessionId>> {
        let (awaited, _) = self.awaited(session)?;
        let is_waited_for = self.held(session).iter().any(|held| self.waiters(held) > 0)
            || self.queues[awaited].waiting.back().is_some_and(|last| last.session != session);
        if !is_waited_for {
            return None;
        }
        let is_behind = |other| {
            self.awaited(other).is_some_and(|(resource, _)| resource == awaited)
                && self.ahead_of(other).any(|ahead| ahead == session)
        };
        let mut seen = FxHashSet::from_iter([session]);
        let mut path = vec![(session, self.blockers(session).into_iter())];
        while let Some((_, blockers)) = path.last_mut() {
            match blockers.next() {
                Some(next) if next == session => {
                    return Some(path.into_iter().map(|(member, _)| member).collect());
                }
                // PostgreSQL's search comes late, when a cycle may have formed behind the session in its queue.
                Some(next) if !self.uses_cats && is_behind(next) => {
                    return Some(path.into_iter().map(|(member, _)| member).chain([next]).collect());
                }
                Some(next) if seen.insert(next) => path.push((next, self.blockers(next).into_iter())),
                Some(_) => {}
                None => drop(path.pop()),
            }
        }
        None
    }

    /// PostgreSQL ends a cycle without a victim if one member waits only for its turn, by moving
    /// that member to the front of its queue.
    pub fn reorder(&mut self, cycle: &[SessionId]) -> bool {
        let movable = cycle.iter().find_map(|&session| {
            let (resource, _) =
                self.awaited(session).filter(|(resource, _)| !matches!(resource, Resource::Row(..)))?;
            let queue = &self.queues[resource];
            let place = queue.waiting.iter().position(|waiter| waiter.session == session)?;
            queue.holders_against(queue.waiting[place]).next().is_none().then(|| (resource.clone(), place))
        });
        let Some((resource, place)) = movable else { return false };
        self.change(&resource, |queue, _| queue.waiting.make_contiguous()[..=place].rotate_right(1));
        true
    }
}
