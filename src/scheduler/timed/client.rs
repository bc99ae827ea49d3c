//! One worker's life under load: its requests, their turn, their faults and their retries.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::resources::Places;
use super::{ClientId, Cutoff, Message, Site, Wait, backoff, nanos};
use crate::analysis::Nanos;
use crate::handler::{Action, Ending, Interpreter, Program, RandomSource, batch};
use crate::scenario::{Request, Trigger};
use crate::scheduler::cluster::Connections;
use crate::script::Delay;
use crate::sql::expr::VariableId;
use crate::sql::{Condition, Value};

/// A loop that touches nothing shared must still hand back to the engine now and then.
const STEPS_PER_BREATH: u64 = 1 << 16;

/// Whether a client goes on at once, or what it waits for.
pub type Flow = ControlFlow<Wait>;

#[derive(Clone)]
pub struct Client {
    pub id: ClientId,
    pub kind: usize,
    pub is_job: bool,
    pub phase: Phase,
    /// What it does once the clock has caught up with it.
    deed: Option<Box<Deed>>,
    pub wait: Wait,
    /// Its own clock, which may be ahead of the run's.
    pub time: Nanos,
    pub last_step: u64,
    pub worker: Interpreter,
    pub random: RandomSource,
    /// Whether it has left any database different.
    pub has_altered: bool,
    pub connections: Connections,
    /// Set once a real server has reset them at the end of an attempt, if it keeps some.
    pub has_hung_up: bool,
    pub trip: super::statement::Trip,
    number: usize,
    iteration: u64,
    /// When the request arrived.
    arrived: Nanos,
    attempt: Attempt,
    /// The queue whose turn it has or awaits.
    pub key: Option<Value>,
    pub message: Option<Box<Message>>,
    /// How far its `now()` is off, in microseconds.
    clock_error: i64,
    /// The end of the partition that it is in.
    pub cut_off_until: Nanos,
}

#[derive(Clone, Copy, Default)]
struct Attempt {
    retries: u32,
    backoff: Nanos,
    /// When it began, plus all that it has waited since.
    idle_until: Nanos,
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Arriving,
    Entering,
    Queueing,
    Starting,
    /// It has done its part, and waits for the batch's commit.
    InBatch,
    /// Between two steps of its script.
    Ready,
    /// It has a deed to do.
    Due,
    /// The phases of one statement.
    Connecting,
    Connected,
    Delivered,
    Acting,
    Locked,
    Committing,
    HangingUp,
    /// The same, on a real server.
    Leaving,
    Answered,
    /// A background job that runs again only if it is woken.
    Resting,
    Done,
}

/// A step that others can see, though it is no statement.
#[derive(Clone)]
enum Deed {
    Effect(usize, Value),
    Send(usize, Vec<(VariableId, Value)>),
    /// `None` is a crash.
    End(Option<Ending>),
}

impl Client {
    pub fn new(id: ClientId, kind: usize, number: usize, start: Nanos, site: &Site) -> Self {
        let request = &site.experiment.scenario.requests[kind];
        Self {
            id,
            kind,
            is_job: matches!(request.trigger, Trigger::Every(_)),
            phase: Phase::Arriving,
            deed: None,
            wait: Wait::Until(start),
            time: start,
            last_step: 0,
            worker: Interpreter::new(&site.experiment.programs[kind], number),
            random: RandomSource::new(site.seed, (kind as u64) << 48 | number as u64),
            has_altered: false,
            connections: Connections::default(),
            has_hung_up: false,
            trip: Default::default(),
            number,
            iteration: 0,
            arrived: start,
            attempt: Attempt::default(),
            key: None,
            message: None,
            clock_error: request.faults.clock_skew,
            cut_off_until: 0,
        }
    }

    pub fn request<'e>(&self, site: &Site<'e>) -> &'e Request {
        &site.experiment.scenario.requests[self.kind]
    }

    pub fn program<'e>(&self, site: &Site<'e>) -> &'e Program {
        &site.experiment.programs[self.kind]
    }

    #[inline]
    pub fn resume(&mut self, site: &mut Site) -> Wait {
        let mut flow = self.catch_up(site);
        self.time = self.time.max(site.now);
        let wait = loop {
            if let Break(wait) = flow {
                break wait;
            }
            flow = match std::mem::replace(&mut self.phase, Phase::Ready) {
                Phase::Arriving => self.arrive(site),
                Phase::Entering => self.enter(site),
                Phase::Queueing => self.queue(site),
                Phase::Starting => self.start(site),
                Phase::InBatch => self.hear_of_batch(site),
                Phase::Ready => self.step(site),
                Phase::Due => {
                    let deed = self.deed.take().expect("a deed is due");
                    self.perform(*deed, false, site)
                }
                Phase::Connecting => self.connect(site),
                Phase::Connected => self.dispatch(site),
                Phase::Delivered => self.compute(site),
                Phase::Acting => self.act(site),
                Phase::Locked => self.end_wait(site),
                Phase::Committing => self.commit_flushed(site),
                Phase::HangingUp => self.return_connection(site),
                Phase::Leaving => self.leave(site),
                Phase::Answered => self.go_on(site),
                Phase::Resting => self.arrive(site),
                Phase::Done => self.park(Phase::Done, Wait::Done),
            };
        };
        site.post.note_wait(self, wait);
        wait
    }

    /// Waits for the run's clock to reach its own.
    #[inline]
    pub fn catch_up(&self, site: &Site) -> Flow {
        if self.time > site.now { Break(Wait::Until(self.time)) } else { Continue(()) }
    }

    /// Goes on with `phase`, at its proper time if that `matters`.
    #[inline]
    pub fn then(&mut self, phase: Phase, matters: bool, site: &Site) -> Flow {
        self.phase = phase;
        if matters { self.catch_up(site) } else { Continue(()) }
    }

    /// Does a deed, at its proper time if that `matters`.
    #[inline]
    fn perform(&mut self, deed: Deed, matters: bool, site: &mut Site) -> Flow {
        match deed {
            _ if matters && self.time > site.now => {
                self.deed = Some(Box::new(deed));
                self.park(Phase::Due, Wait::Until(self.time))
            }
            Deed::Effect(name, value) => self.effect(site, name, &value),
            Deed::Send(kind, arguments) => self.send(site, kind, arguments),
            Deed::End(ending) => self.end_attempt(site, ending),
        }
    }

    pub fn park(&mut self, phase: Phase, wait: Wait) -> Flow {
        self.phase = phase;
        Break(wait)
    }

    /// Goes on with `phase` once it has one of the places.
    pub fn take_place(&mut self, places: &mut Places, phase: Phase) -> Flow {
        self.phase = phase;
        if places.take(self.id) { Continue(()) } else { Break(Wait::Woken) }
    }

    #[inline]
    pub fn pass(&mut self, length: Nanos) {
        self.time = self.time.saturating_add(length);
    }

    /// Notes a wait that began at `since`, and returns its length.
    pub fn waited(&mut self, since: Nanos) -> u128 {
        self.attempt.idle_until += self.time - since;
        if self.is_job { 0 } else { (self.time - since).into() }
    }

    #[inline]
    pub fn read_clock(&mut self, site: &Site) {
        self.random.now = site.clock(self.time) + self.clock_error;
    }

    #[inline]
    fn arrive(&mut self, site: &mut Site) -> Flow {
        let request = self.request(site);
        self.arrived = self.time;
        if let (Some(rate), Trigger::Load) = (request.load.rate, &request.trigger) {
            let gap = site.draw(Delay::Exponential(Duration::from_secs_f64(1.0 / rate)));
            let (last, left) = &mut site.arrivals[self.kind];
            if *left == 0 {
                return self.park(Phase::Done, Wait::Done);
            }
            (*last, *left) = (last.saturating_add(gap), *left - 1);
            (self.arrived, self.time) = (*last, self.time.max(*last));
        }
        self.iteration += 1;
        self.attempt = Attempt { idle_until: self.arrived, ..Attempt::default() };
        self.read_clock(site);
        let arguments = self.message.as_ref().map_or(&[][..], |message| &message.arguments);
        self.worker.begin(self.program(site), self.iteration, arguments, &mut self.random);
        if self.is_gated(site) { self.then(Phase::Entering, true, site) } else { self.start(site) }
    }

    #[inline]
    fn is_gated(&self, site: &Site) -> bool {
        site.experiment.queues(self.kind)
            || (site.room.is_some() && self.request(site).trigger == Trigger::Load)
    }

    fn enter(&mut self, site: &mut Site) -> Flow {
        match &mut site.room {
            Some(room) => self.take_place(room, Phase::Queueing),
            None => self.queue(site),
        }
    }

    #[inline]
    fn start(&mut self, site: &mut Site) -> Flow {
        site.tally.waits.queue += self.waited(self.attempt.idle_until);
        if self.key.is_some() {
            self.adopt_batch(site);
        }
        Continue(())
    }

    #[inline]
    fn step(&mut self, site: &mut Site) -> Flow {
        site.steps += 1;
        self.last_step = site.steps;
        if site.steps.is_multiple_of(STEPS_PER_BREATH) {
            return Break(Wait::Until(self.time));
        }
        self.read_clock(site);
        let action = self.worker.next(self.program(site), &mut self.random);
        if !matches!(action, Action::End(_) | Action::JoinBatch | Action::EndBatch(_))
            && self.request(site).faults.strikes_steps()
            && self.suffer(site)
        {
            return self.perform(Deed::End(None), true, site);
        }
        match action {
            Action::Sql { database, .. } => self.issue(site, database),
            Action::Sleep(length) => {
                let length = site.draw(length);
                self.pass(length);
                site.wind_down.pass(length);
                Continue(())
            }
            Action::Effect { name, value } => self.perform(Deed::Effect(name, value), site.is_punctual, site),
            Action::Send { program, arguments } => self.perform(Deed::Send(program, arguments), true, site),
            Action::JoinBatch | Action::EndBatch(_) if self.time > site.now => self.catch_up(site),
            Action::JoinBatch => self.join_batch(site),
            Action::EndBatch(error) => {
                self.end_batch(site, error);
                Continue(())
            }
            Action::End(ending) => {
                let matters = site.is_punctual
                    || !self.connections.is_empty()
                    || self.is_gated(site)
                    || self.request(site).load.rate.is_some();
                self.perform(Deed::End(Some(ending)), matters, site)
            }
        }
    }

    /// Draws the faults that can strike before any step, and says whether it crashed.
    fn suffer(&mut self, site: &mut Site) -> bool {
        let faults = &self.request(site).faults;
        if site.strikes(faults.pause) {
            self.pass(site.draw(faults.pause_for));
        }
        if site.strikes(faults.clock_step) {
            self.clock_error -= (nanos(faults.clock_step_by) / 1000) as i64;
        }
        site.strikes(faults.crash)
    }

    fn effect(&mut self, site: &mut Site, name: usize, value: &Value) -> Flow {
        site.tally.effects[name] += 1;
        site.cluster.ledger.effect(&site.experiment.effects[name], self.number, value);
        site.check_standing_invariants();
        Continue(())
    }

    #[inline]
    fn end_attempt(&mut self, site: &mut Site, ending: Option<Ending>) -> Flow {
        if !self.connections.is_empty() && !std::mem::take(&mut self.has_hung_up) {
            if site.is_remote {
                self.deed = Some(Box::new(Deed::End(ending)));
                return self.park(Phase::Due, Wait::Away);
            }
            self.hang_up_all(site, Ending::is_orderly(ending.as_ref()));
        }
        if ending.is_none() && self.program(site).is_batched {
            self.end_batch(site, Some(batch::rolled_back()));
        }
        let request = self.request(site);
        if Ending::wants_retry(ending.as_ref(), &request.faults)
            && self.attempt.retries < site.experiment.strategy.retries
        {
            return self.retry(site);
        }
        if let Some(Ending::Stuck) = ending {
            site.cutoff = Some(Cutoff::LocalSteps);
            return Break(Wait::Woken);
        }
        site.tally.starved += u64::from(matches!(ending, Some(Ending::Retry(_))));
        let (outcome, value, error) = site.tally.findings.conclude(&request.name, ending);
        if error.is_some_and(Condition::is_a_refusal) {
            site.cutoff = Some(Cutoff::Refusal);
        }
        if !self.is_job {
            site.tally.request(self.kind, outcome, self.arrived, self.time);
            site.cluster.ledger.request(&request.name, self.number, outcome, &value, error);
            site.last_progress = site.steps;
            site.check_standing_invariants();
        }
        self.leave_gates(site);
        self.next_request(site)
    }

    /// If its attempt is about to end, whether the script itself chose that.
    pub fn is_ending_orderly(&self) -> Option<bool> {
        let Deed::End(ending) = self.deed.as_deref()? else { return None };
        Some(Ending::is_orderly(ending.as_ref()))
    }

    fn retry(&mut self, site: &mut Site) -> Flow {
        let Attempt { retries, backoff, idle_until } = self.attempt;
        let backoff = backoff::wait(&site.experiment.strategy, retries + 1, backoff, &mut site.random);
        site.tally.retries += 1;
        if !self.is_job {
            site.tally.waits.wasted += u128::from(self.time - idle_until);
            site.tally.waits.backoff += u128::from(backoff);
        }
        self.pass(backoff);
        self.attempt = Attempt { retries: retries + 1, backoff, idle_until: self.time };
        self.worker.restart(self.program(site));
        if self.program(site).is_batched { self.then(Phase::Queueing, true, site) } else { Continue(()) }
    }

    #[inline]
    fn leave_gates(&mut self, site: &mut Site) {
        self.leave_queue(site);
        if site.room.is_some() && self.request(site).trigger == Trigger::Load {
            site.woken.extend(site.room.as_mut().and_then(Places::leave));
        }
    }

    #[inline]
    fn next_request(&mut self, site: &mut Site) -> Flow {
        let Request { load, trigger, .. } = self.request(site);
        match *trigger {
            Trigger::Load if load.rate.is_some() => self.then(Phase::Arriving, false, site),
            Trigger::Load if self.iteration < load.repeat => {
                self.pass(site.draw(load.think));
                self.then(Phase::Arriving, false, site)
            }
            Trigger::Every(period) if site.post.pending() > 0 && site.wind_down.clock.is_none() => {
                self.time = self.time.max(self.arrived.saturating_add(nanos(period)));
                self.then(Phase::Arriving, true, site)
            }
            Trigger::Every(_) => {
                site.wind_down.has_changed |= std::mem::take(&mut self.has_altered);
                self.park(Phase::Resting, Wait::Woken)
            }
            Trigger::Message { .. } => {
                site.wind_down.has_changed |= self.has_altered;
                site.post.vacant.push(self.id);
                self.park(Phase::Done, Wait::Done)
            }
            Trigger::Load => self.park(Phase::Done, Wait::Done),
        }
    }

    /// Why it never ends.
    pub fn plight(&self, site: &Site) -> String {
        let name = site.experiment.worker_name(self.kind, self.number);
        let awaited = self.connections.iter().find_map(|(database, session)| {
            let database = &site.cluster.databases[database];
            Some(database.describe(database.awaited(session)?))
        });
        match (awaited, &self.phase, self.wait) {
            (Some(resource), ..) => format!("{name} waits for ever for {resource}"),
            (.., Wait::Away) => format!("{name} waits for ever for a lock"),
            (_, Phase::Connected, Wait::Woken) => format!("{name} waits for ever for a connection"),
            (_, Phase::Queueing | Phase::Starting | Phase::InBatch, _) => {
                format!("{name} waits for ever for its turn")
            }
            _ => format!("{name} goes round a loop for ever"),
        }
    }
}
