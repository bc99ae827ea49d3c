//! The lock manager: one queue for each locked thing, served in order of arrival, but for
//! InnoDB's record locks (`cats.rs`).
//!
//! An uncommitted row version is a lock in itself. It gets an entry here only when someone else
//! wants the row, so a write that meets nobody never comes this way.

mod cats;
mod deadlock;
mod mode;
mod owner;

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use mode::{Mode, Resource};
use owner::Owner;

use super::{Rules, SessionId};
use crate::fingerprint::{Unhashed, fingerprint};

#[derive(Clone, Debug, Default)]
pub struct Locks {
    queues: FxHashMap<Resource, Queue>,
    owners: Vec<Owner>,
    woken: Woken,
    uses_cats: bool,
}

/// The sessions whose waits have ended, in that order.
type Woken = VecDeque<SessionId>;

#[derive(Clone, Debug, Default, Hash)]
struct Queue {
    granted: SmallVec<[Request; 1]>,
    waiting: VecDeque<Request>,
    /// A superset of the modes in `waiting`, which ends the walk of a long queue early.
    waiting_modes: Unhashed<Mode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Request {
    pub session: SessionId,
    pub mode: Mode,
    pub duration: LockDuration,
}

/// How long a lock is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockDuration {
    /// Until the lock is released by name, or the connection closes.
    Session,
    /// Until the transaction ends, or rolls back to one of this many savepoints.
    Transaction { savepoints: u16 },
}

/// Which waiters a new request may pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overtaking {
    /// PostgreSQL keeps row locks in the row, where a newcomer sees the holders but no queue.
    All,
    /// The waiters from the first one on that waits for the requester already.
    OwnWaiters,
    /// On InnoDB's entries only a writer passes, and only writers who wait for it.
    OwnWriters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    AlreadyHeld,
    Granted,
    Busy,
}

impl Queue {
    fn held_by(&self, session: SessionId) -> Mode {
        let own = self.granted.iter().filter(|grant| grant.session == session);
        own.fold(Mode::NONE, |modes, grant| modes | grant.mode)
    }

    fn holders_against(&self, request: Request) -> impl Iterator<Item = SessionId> {
        let others = self.granted.iter().filter(move |grant| grant.session != request.session);
        others.filter(move |grant| request.mode.waits_for(grant.mode)).map(|grant| grant.session)
    }

    /// Where a new request joins: last, unless there are waiters that it may pass.
    fn place_for(&self, request: Request, overtaking: Overtaking) -> usize {
        let held = self.held_by(request.session);
        if held == Mode::NONE {
            return self.waiting.len();
        }
        let place = self.waiting.iter().take_while(|waiter| !waiter.mode.waits_for(held)).count();
        let yields = |waiter: &Request| {
            !request.mode.waits_for(waiter.mode)
                || (request.mode.is_exclusive() && waiter.mode.is_exclusive())
        };
        let passes = overtaking != Overtaking::OwnWriters || self.waiting.range(place..).all(yields);
        if passes { place } else { self.waiting.len() }
    }

    fn grant(&mut self, resource: &Resource, request: Request, owner: &mut Owner) {
        if request.mode.is_instant() {
            return;
        }
        if self.held_by(request.session) == Mode::NONE {
            owner.held.push(resource.clone());
        }
        owner.note_grant(resource, request.duration);
        self.granted.push(request);
    }

    /// Grants the request that waits at `place`, and returns its mode.
    fn wake(&mut self, resource: &Resource, place: usize, owners: &mut [Owner], woken: &mut Woken) -> Mode {
        let waiter = self.waiting.remove(place).expect("a request waits there");
        owners[waiter.session].awaited = None;
        self.grant(resource, waiter, &mut owners[waiter.session]);
        woken.push_back(waiter.session);
        waiter.mode
    }
}

impl Locks {
    pub fn new(rules: Rules) -> Self {
        Self { uses_cats: rules.uses_cats(), ..Self::default() }
    }

    pub fn add_session(&mut self) {
        self.owners.push(Owner::default());
    }

    pub fn next_woken(&mut self) -> Option<SessionId> {
        self.woken.pop_front()
    }

    pub fn woken(&self) -> impl Iterator<Item = SessionId> {
        self.woken.iter().copied()
    }

    pub fn wake_first(&mut self, place: usize) {
        self.woken.make_contiguous()[..=place].rotate_right(1);
    }

    #[inline]
    pub fn is_locked(&self, resource: &Resource) -> bool {
        !self.queues.is_empty() && self.queues.contains_key(resource)
    }

    pub fn held(&self, session: SessionId) -> &[Resource] {
        &self.owners[session].held
    }

    /// The last of those, among which are all that it has locked since the savepoint at this place.
    pub fn held_since(&self, session: SessionId, savepoint: u16) -> &[Resource] {
        &self.held(session)[self.owners[session].first_since(savepoint)..]
    }

    pub fn awaited(&self, session: SessionId) -> Option<&(Resource, Mode)> {
        self.owners[session].awaited.as_ref()
    }

    pub fn grants(&self, resource: &Resource) -> &[Request] {
        self.queues.get(resource).map_or(&[], |queue| &queue.granted)
    }

    #[inline]
    pub fn held_on(&self, resource: &Resource, session: SessionId) -> Mode {
        let queue = if self.held(session).is_empty() { None } else { self.queues.get(resource) };
        queue.map_or(Mode::NONE, |queue| queue.held_by(session))
    }

    pub fn waiters(&self, resource: &Resource) -> usize {
        self.queues.get(resource).map_or(0, |queue| queue.waiting.len())
    }

    /// Takes a lock if that needs no wait.
    pub fn try_lock(&mut self, resource: &Resource, request: Request, overtaking: Overtaking) -> Answer {
        if request.mode.is_instant() && !self.is_locked(resource) {
            return Answer::Granted;
        }
        let queue = self.queues.entry(resource.clone()).or_default();
        let missing = Request { mode: request.mode.beyond(queue.held_by(request.session)), ..request };
        // Session locks stack: each must be released by itself.
        let stacks = request.duration == LockDuration::Session || matches!(resource, Resource::Advisory(_));
        if missing.mode == Mode::NONE && !stacks {
            return Answer::AlreadyHeld;
        }
        let is_queued_behind = || {
            missing.mode.waits_for(*queue.waiting_modes)
                && queue
                    .waiting
                    .range(..queue.place_for(missing, overtaking))
                    .any(|other| missing.mode.waits_for(other.mode))
        };
        if queue.holders_against(missing).next().is_some()
            || (overtaking != Overtaking::All && is_queued_behind())
        {
            return Answer::Busy;
        }
        if request.duration == LockDuration::Session || !queue.granted.contains(&request) {
            queue.grant(resource, request, &mut self.owners[request.session]);
        }
        Answer::Granted
    }

    /// Joins the queue for a lock that [`Locks::try_lock`] found busy.
    pub fn wait(&mut self, resource: &Resource, request: Request, overtaking: Overtaking) {
        let queue = self.queues.get_mut(resource).expect("a busy lock has a queue");
        queue.waiting.insert(queue.place_for(request, overtaking), request);
        *queue.waiting_modes = *queue.waiting_modes | request.mode;
        self.owners[request.session].awaited = Some((resource.clone(), request.mode));
    }

    /// Records a lock that a session has by right, whoever else holds or waits, and says whether
    /// that is news.
    pub fn record(&mut self, resource: &Resource, request: Request) -> bool {
        let queue = self.queues.entry(resource.clone()).or_default();
        // A lock that a rollback to a savepoint would free sooner cannot stand in for this one.
        let lasting = queue
            .granted
            .iter()
            .filter(|grant| grant.session == request.session && grant.duration <= request.duration);
        let is_news = lasting.fold(request.mode, |missing, grant| missing.beyond(grant.mode)) != Mode::NONE;
        if is_news {
            queue.grant(resource, request, &mut self.owners[request.session]);
        }
        is_news
    }

    /// Takes a session out of its queue and wakes it, without the lock.
    pub fn cancel_wait(&mut self, session: SessionId) {
        let Some((resource, _)) = self.owners[session].awaited.take() else { return };
        self.woken.push_back(session);
        self.change(&resource, |queue, _| {
            let place = queue.waiting.iter().position(|waiter| waiter.session == session);
            queue.waiting.remove(place.expect("a waiter is in its queue"));
        });
    }

    /// Wakes all who wait for a resource, without the lock, so that they ask again.
    pub fn wake_waiters(&mut self, resource: &Resource) {
        while let Some(waiter) = self.queues.get(resource).and_then(|queue| queue.waiting.front()) {
            self.cancel_wait(waiter.session);
        }
    }

    /// Forgets that a session was woken, because it is being closed.
    pub fn forget_woken(&mut self, session: SessionId) {
        self.woken.retain(|&woken| woken != session);
    }

    /// Releases the last of a session's locks on `resource` that `is_it` picks, if there is one.
    pub fn release_one(
        &mut self,
        session: SessionId,
        resource: &Resource,
        is_it: impl Fn(&Request) -> bool,
    ) -> bool {
        let found = self.grants(resource).iter().rposition(|grant| grant.session == session && is_it(grant));
        let Some(place) = found else { return false };
        self.change(resource, |queue, owners| {
            queue.granted.remove(place);
            if queue.held_by(session) == Mode::NONE {
                owners[session].forget(resource);
            }
        });
        true
    }

    /// Releases all of a session's locks that `ends` picks.
    pub fn release(&mut self, session: SessionId, ends: impl Fn(&Resource, LockDuration) -> bool) {
        self.release_from(session, 0, ends);
    }

    /// Releases the locks taken since the savepoint at this place, and ends the waits for an uncommitted key.
    pub fn roll_back_to(&mut self, session: SessionId, savepoint: u16) {
        let (own, kept) =
            (Resource::Transaction(session), LockDuration::Transaction { savepoints: savepoint });
        let first = if self.is_locked(&own) { 0 } else { self.owners[session].first_since(savepoint) };
        self.release_from(session, first, |resource, duration| duration > kept || *resource == own);
        self.owners[session].keep_savepoints(savepoint);
    }

    /// Looks only at the resources from this place on among those that the session holds.
    #[inline(never)]
    fn release_from(
        &mut self,
        session: SessionId,
        first: usize,
        ends: impl Fn(&Resource, LockDuration) -> bool,
    ) {
        self.owners[session].reorder_from(first);
        let mut held = std::mem::take(&mut self.owners[session].held);
        if self.uses_cats {
            held[first..].reverse();
        }
        let is_freed = |resource: &mut Resource| {
            let ends = |grant: &Request| grant.session == session && ends(resource, grant.duration);
            if self.uses_cats && resource.is_on_rows() {
                self.release_in_turn(resource, ends);
            }
            self.change(resource, |queue, _| {
                queue.granted.retain(|grant| !ends(grant));
                queue.held_by(session) == Mode::NONE
            })
        };
        held.extract_if(first.., is_freed).for_each(drop);
        self.owners[session].held = held;
    }

    /// Hands the locks taken since released savepoints to the `savepoints` that are left.
    pub fn merge_savepoints(&mut self, session: SessionId, savepoints: u16) {
        let owner = &mut self.owners[session];
        for resource in &owner.held[owner.first_since(savepoints)..] {
            let grants = self.queues.get_mut(resource).into_iter().flat_map(|queue| &mut queue.granted);
            for grant in grants.filter(|grant| grant.session == session) {
                grant.duration = grant.duration.min(LockDuration::Transaction { savepoints });
            }
        }
        owner.keep_savepoints(savepoints);
    }

    /// Gives the locks of a session's transaction to its `heir`, which has none.
    pub fn hand_over(&mut self, session: SessionId, heir: SessionId) {
        for resource in std::mem::take(&mut self.owners[session].held) {
            let mut queue = self.queues.remove(&resource).expect("a lock that is held has a queue");
            let resource = resource.renumbered(|_| heir);
            let own = queue
                .granted
                .iter_mut()
                .filter(|grant| grant.session == session && grant.duration != LockDuration::Session);
            own.for_each(|grant| grant.session = heir);
            for holder in [session, heir].into_iter().filter(|&holder| queue.held_by(holder) != Mode::NONE) {
                self.owners[holder].held.push(resource.clone());
            }
            for waiter in &queue.waiting {
                self.owners[waiter.session].awaited = Some((resource.clone(), waiter.mode));
            }
            self.queues.insert(resource, queue);
        }
    }

    /// Drops the queue of an index entry that is gone, wakes its waiters, and returns everyone's
    /// requests.
    pub fn discard_queue(&mut self, resource: &Resource) -> Vec<Request> {
        let Some(queue) = self.queues.remove(resource) else { return Vec::new() };
        for grant in &queue.granted {
            self.owners[grant.session].forget(resource);
        }
        for waiter in &queue.waiting {
            self.owners[waiter.session].awaited = None;
            self.woken.push_back(waiter.session);
        }
        queue.granted.into_iter().chain(queue.waiting).collect()
    }

    /// Edits a queue, and then serves every waiter that nobody stands in the way of.
    fn change<T>(&mut self, resource: &Resource, edit: impl FnOnce(&mut Queue, &mut [Owner]) -> T) -> T {
        let std::collections::hash_map::Entry::Occupied(mut slot) = self.queues.entry(resource.clone())
        else {
            unreachable!("a lock that is held or awaited has a queue")
        };
        let queue = slot.get_mut();
        let result = edit(queue, &mut self.owners);
        let (mut place, mut ahead) = (0, Mode::NONE);
        while let Some(&waiter) = queue.waiting.get(place) {
            if waiter.mode.waits_for(ahead) || queue.holders_against(waiter).next().is_some() {
                (place, ahead) = (place + 1, ahead | waiter.mode);
                if queue.waiting_modes.all_wait_for(ahead) {
                    break;
                }
            } else {
                queue.wake(resource, place, &mut self.owners, &mut self.woken);
            }
        }
        if queue.waiting.is_empty() {
            *queue.waiting_modes = Mode::NONE;
            if queue.granted.is_empty() {
                slot.remove();
            }
        }
        result
    }

    /// Gives the sessions new numbers, and puts whatever has no order of its own into one.
    pub fn renumber(&mut self, order: &[SessionId], new_id: &[SessionId]) {
        let renamed = |resource: &Resource| resource.renumbered(|session| new_id[session]);
        self.owners = order.iter().map(|&old| std::mem::take(&mut self.owners[old])).collect();
        for owner in &mut self.owners {
            let awaited = owner.awaited.iter_mut().map(|(resource, _)| resource);
            owner.held.iter_mut().chain(awaited).for_each(|resource| *resource = renamed(resource));
            owner.held.sort_unstable();
            owner.reorder_from(0);
        }
        for queue in self.queues.values_mut() {
            for request in queue.granted.iter_mut().chain(&mut queue.waiting) {
                request.session = new_id[request.session];
            }
            queue.granted.sort_unstable();
        }
        let moved = self.queues.extract_if(|resource, _| renamed(resource) != *resource);
        let moved: Vec<_> = moved.map(|(resource, queue)| (renamed(&resource), queue)).collect();
        self.queues.extend(moved);
        self.woken.iter_mut().for_each(|session| *session = new_id[*session]);
    }
}

impl Hash for Locks {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // A sum does not depend on the map's order.
        self.queues.iter().fold(0, |sum: u128, queue| sum.wrapping_add(fingerprint(&queue))).hash(hasher);
        self.woken.hash(hasher);
    }
}
