//! One statement's trip to the database and back.
//!
//! ```text
//! pool wait ─ half the latency ─ CPU ─ acts (─ lock wait ─ acts)* ─ flush ─ half the latency
//! ```

use std::ops::ControlFlow::{Break, Continue};

use super::client::{Client, Flow, Phase};
use super::{Site, Wait, nanos};
use crate::analysis::Nanos;
use crate::handler::Response;
use crate::model::{Resource, SessionId, Status};
use crate::scenario::Costs;
use crate::scheduler::cluster::connection_failure;
use crate::sql::{Condition, SqlError};

#[derive(Clone, Default)]
pub struct Trip {
    pub database: usize,
    session: SessionId,
    /// When its present wait began.
    since: Nanos,
    way_back: Nanos,
    pub fate: Fate,
    /// The reply, while it waits for the flush.
    reply: Option<Box<Response>>,
    lock_wait: Option<Box<LockWait>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fate {
    #[default]
    Answered,
    LostOnTheWayThere,
    LostOnTheWayBack,
}

#[derive(Clone)]
struct LockWait {
    resource: Resource,
    /// When it looks for a deadlock, and when it gives up.
    search_at: Option<Nanos>,
    give_up_at: Option<Nanos>,
}

impl Client {
    fn costs<'e>(&self, site: &Site<'e>) -> &'e Costs {
        &site.experiment.scenario.databases[self.trip.database].costs
    }

    #[inline]
    pub fn issue(&mut self, site: &mut Site, database: usize) -> Flow {
        (self.trip.database, self.trip.since) = (database, self.time);
        match self.connections.get(database) {
            None if site.servers[database].pool.is_some() => self.then(Phase::Connecting, true, site),
            _ => self.dispatch(site),
        }
    }

    pub fn connect(&mut self, site: &mut Site) -> Flow {
        let pool = site.servers[self.trip.database].pool.as_mut().expect("only a limited pool is queued for");
        self.take_place(pool, Phase::Connected)
    }

    #[inline]
    pub fn dispatch(&mut self, site: &mut Site) -> Flow {
        site.tally.waits.pool += self.waited(self.trip.since);
        if site.is_remote {
            return self.then(Phase::Leaving, true, site);
        }
        let program = self.program(site);
        if program.is_batched
            && self.worker.statement(program).is_some_and(|(_, statement)| statement.rides_along)
        {
            (self.trip.way_back, self.trip.fate) = (0, Fate::Answered);
            return self.then(Phase::Acting, true, site);
        }
        let costs = self.costs(site);
        let round_trip = site.draw(costs.latency);
        self.trip.way_back = round_trip / 2;
        self.pass(round_trip - self.trip.way_back);
        self.trip.fate = self.draw_fate(site);
        self.phase = if costs.statement.is_zero() { Phase::Acting } else { Phase::Delivered };
        // Even with no delay, others who are due get their turn between two statements.
        Break(Wait::Until(self.time))
    }

    #[inline]
    pub fn draw_fate(&mut self, site: &mut Site) -> Fate {
        let faults = &self.request(site).faults;
        let is_exposed = faults.unreachable > 0.0
            && faults.unreachable_database.is_none_or(|database| database == self.trip.database);
        if !is_exposed || site.wind_down.clock.is_some() {
            return Fate::Answered;
        }
        if self.time < self.cut_off_until {
            return Fate::LostOnTheWayThere;
        }
        if !site.strikes(faults.unreachable) {
            return Fate::Answered;
        }
        self.cut_off_until =
            self.time.saturating_add(faults.unreachable_for.map_or(0, |length| site.draw(length)));
        if site.random.happens(0.5) { Fate::LostOnTheWayThere } else { Fate::LostOnTheWayBack }
    }

    pub fn compute(&mut self, site: &mut Site) -> Flow {
        let length = site.draw(self.costs(site).statement);
        self.time = site.servers[self.trip.database].cores.work(self.time, length);
        self.then(Phase::Acting, true, site)
    }

    #[inline]
    pub fn act(&mut self, site: &mut Site) -> Flow {
        let database = self.trip.database;
        self.trip.session = self.connections.get(database).unwrap_or_else(|| self.open_session(site));
        if self.trip.fate == Fate::LostOnTheWayThere {
            return self.reply(site, Err(connection_failure()));
        }
        site.cluster.catch_up(self.time);
        self.read_clock(site);
        let (program, model) = (self.program(site), &mut site.cluster.databases[database]);
        match self.worker.execute(program, model, self.trip.session, &mut self.random, &mut site.scratch) {
            Ok(Status::Commits { flushes }) => {
                let flush = if flushes { site.draw(self.costs(site).commit) } else { 0 };
                if flush == 0 {
                    return self.commit(site);
                }
                site.settle(database);
                std::mem::swap(&mut **self.trip.reply.get_or_insert_default(), &mut site.scratch);
                self.pass(flush);
                self.park(Phase::Committing, Wait::Until(self.time))
            }
            Ok(Status::Waits) => self.begin_wait(site),
            Ok(Status::Done | Status::Paused) => self.reply(site, Ok(())),
            Err(error) => self.reply(site, Err(error)),
        }
    }

    #[inline]
    pub fn open_session(&mut self, site: &mut Site) -> SessionId {
        let database = self.trip.database;
        let (session, owners) =
            (site.cluster.databases[database].connect(), &mut site.servers[database].owners);
        if owners.len() <= session {
            owners.resize(session + 1, 0);
        }
        owners[session] = self.id;
        self.connections.add(database, session);
        session
    }

    pub fn commit_flushed(&mut self, site: &mut Site) -> Flow {
        std::mem::swap(&mut **self.trip.reply.get_or_insert_default(), &mut site.scratch);
        self.commit(site)
    }

    #[inline]
    fn commit(&mut self, site: &mut Site) -> Flow {
        let result = site.cluster.databases[self.trip.database].commit(self.trip.session);
        site.check_standing_invariants();
        self.reply(site, result)
    }

    #[inline]
    fn reply(&mut self, site: &mut Site, result: Result<(), SqlError>) -> Flow {
        let Trip { database, session, fate, way_back, .. } = self.trip;
        let model = &mut site.cluster.databases[database];
        let is_cut = fate != Fate::Answered;
        let (standing, stays) =
            (model.take_transaction_status(session, is_cut), !is_cut && model.needs_connection(session));
        let result = if is_cut { Err(connection_failure()) } else { result };
        self.has_altered |= standing.has_altered;
        self.worker.answer(self.program(site), result.map(|()| &mut site.scratch), standing);
        self.pass(way_back);
        if !stays {
            self.connections.remove(database);
            site.cluster.databases[database].disconnect(session);
        }
        site.settle(database);
        if stays || site.servers[database].pool.is_none() {
            Continue(())
        } else {
            self.then(Phase::HangingUp, true, site)
        }
    }

    pub fn return_connection(&mut self, site: &mut Site) -> Flow {
        site.woken.extend(site.servers[self.trip.database].pool.as_mut().and_then(|pool| pool.leave()));
        Continue(())
    }

    pub fn hang_up_all(&mut self, site: &mut Site, is_orderly: bool) {
        for (database, session) in site.cluster.closing(&self.connections, is_orderly).iter() {
            self.hang_up(site, database, session);
        }
    }

    pub fn hang_up(&mut self, site: &mut Site, database: usize, session: SessionId) {
        self.connections.remove(database);
        site.cluster.databases[database].disconnect(session);
        site.settle(database);
        site.woken.extend(site.servers[database].pool.as_mut().and_then(|pool| pool.leave()));
    }

    fn begin_wait(&mut self, site: &mut Site) -> Flow {
        let Trip { database, session, .. } = self.trip;
        let model = &site.cluster.databases[database];
        let after = |length| self.time.saturating_add(nanos(length));
        let Some(resource) = model.awaited(session).cloned() else { unreachable!("the statement waits") };
        let (search_at, give_up_at) =
            (Some(after(self.costs(site).deadlock_timeout)), model.lock_timeout(session).map(after));
        self.trip.lock_wait = Some(Box::new(LockWait { resource, search_at, give_up_at }));
        self.trip.since = self.time;
        self.keep_waiting(site)
    }

    /// It has been woken, or one of its timers has run out.
    pub fn end_wait(&mut self, site: &mut Site) -> Flow {
        let Trip { database, session, since, .. } = self.trip;
        if site.cluster.databases[database].awaited(session).is_some() {
            return self.keep_waiting(site);
        }
        let length = self.waited(since);
        site.tally.waits.lock += length;
        if let Some(wait) = self.trip.lock_wait.take() {
            let (waits, total) = site.hot_rows.entry((database, wait.resource)).or_default();
            (*waits, *total) = (*waits + 1, *total + length);
        }
        self.act(site)
    }

    fn keep_waiting(&mut self, site: &mut Site) -> Flow {
        let (Trip { database, session, .. }, costs) = (&self.trip, self.costs(site));
        let (database, session, now) = (*database, *session, self.time);
        let wait = self.trip.lock_wait.as_mut().expect("the client waits for a lock");
        let model = &mut site.cluster.databases[database];
        if wait.search_at.take_if(|time| *time <= now).is_some() {
            let search = nanos(costs.deadlock_check).saturating_mul(model.queue_length(session) as u64);
            if search > 0 {
                site.servers[database].cores.work(now, search);
            }
            while let Some(cycle) = model.find_deadlock(session) {
                site.tally.deadlocks += 1;
                model.interrupt(cycle[0], Condition::DeadlockDetected);
            }
        }
        if wait.give_up_at.take_if(|time| *time <= now).is_some() && model.awaited(session).is_some() {
            model.interrupt(session, Condition::LockNotAvailable);
        }
        let deadline = wait.search_at.into_iter().chain(wait.give_up_at).min();
        site.settle(database);
        self.park(Phase::Locked, deadline.map_or(Wait::Woken, Wait::WokenBy))
    }
}
