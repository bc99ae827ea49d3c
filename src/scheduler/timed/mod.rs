//! A load in time: workers that pay for round trips, CPU and flushes, and queue for locks,
//! connections and their turn.
//!
//! It is a state machine without a clock. [`Load::resume`] moves one client as far as it can go and
//! says what it waits for. `sim` answers from an agenda of events, and `threads` with real sleeps.
//!
//! A client keeps its own time, which runs ahead through delays that concern nobody else. It waits
//! for the clock to catch up only before it touches something shared.

mod backoff;
mod client;
mod errand;
mod messages;
mod queue;
mod resources;
mod statement;

use std::collections::VecDeque;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::cluster::Cluster;
use crate::analysis::{Finding, HotRow, Nanos, RunResult, Tally, seconds};
use crate::experiment::Experiment;
use crate::handler::{EPOCH, RandomSource, Response};
use crate::limits;
use crate::model::Resource;
use crate::scenario::{Trigger, When};
use crate::script::Delay;
use crate::sql::{SqlError, Value};
use client::{Client, Phase};
pub use errand::Errand;
use messages::{Message, WindDown};
use resources::{Cores, Places};

pub type ClientId = usize;

const HOT_ROWS_SHOWN: usize = 5;

/// What a client waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Until(Nanos),
    Woken,
    /// To be woken, or at the latest for this time.
    WokenBy(Nanos),
    /// For a real server: see [`Load::hand_out`].
    Away,
    Done,
}

impl Wait {
    /// Whether it ends by itself.
    fn is_due(self) -> bool {
        matches!(self, Self::Until(_) | Self::WokenBy(_) | Self::Away)
    }
}

#[derive(Clone)]
pub struct Load<'e> {
    clients: Vec<Client>,
    site: Site<'e>,
}

/// Everything that clients share.
#[derive(Clone)]
struct Site<'e> {
    experiment: &'e Experiment,
    seed: u64,
    now: Nanos,
    cluster: Cluster<'e>,
    servers: Vec<Server>,
    room: Option<Places>,
    queues: FxHashMap<Value, queue::Queue>,
    /// What the members of failed batches have yet to hear.
    batch_errors: FxHashMap<ClientId, SqlError>,
    /// For each kind of request that arrives at a rate: the last arrival, and how many are to come.
    arrivals: Vec<(Nanos, u64)>,
    /// Draws delays and faults. Inputs come from each client's own random, so that every strategy
    /// meets the same ones.
    random: RandomSource,
    faults_left: u64,
    woken: VecDeque<ClientId>,
    scratch: Response,
    tally: Tally,
    hot_rows: FxHashMap<(usize, Resource), (u64, u128)>,
    /// Whether an effect or a request's end must happen at its own time, and no earlier.
    is_punctual: bool,
    /// Whether there are neither messages nor background jobs.
    is_closed: bool,
    has_standing_invariants: bool,
    /// Whether a real server runs the statements, and whether it has standing invariants to judge.
    is_remote: bool,
    wants_judging: bool,
    /// What `now()` says at the start.
    epoch: i64,
    post: messages::Post,
    wind_down: WindDown,
    steps: u64,
    /// The step at which a request last ended.
    last_progress: u64,
    /// The workers of the load itself.
    workers: usize,
    cutoff: Option<Cutoff>,
}

/// Why a run was given up: the limit at which it was taken to be endless, or a refusal.
#[derive(Clone, Copy)]
enum Cutoff {
    LocalSteps,
    IdleSteps,
    Messages,
    Refusal,
}

#[derive(Clone)]
struct Server {
    /// The client on each session.
    owners: Vec<ClientId>,
    /// `None` if there is a connection for everyone.
    pool: Option<Places>,
    cores: Cores,
}

fn nanos(length: Duration) -> Nanos {
    length.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

impl<'e> Load<'e> {
    /// A load that `is_watched` counts no request before it has really ended.
    pub fn new(experiment: &'e Experiment, seed: u64, is_watched: bool) -> Self {
        let scenario = &experiment.scenario;
        let is_closed = scenario.requests.iter().all(|request| request.trigger == Trigger::Load);
        let workers: usize = scenario.requests.iter().map(|request| request.load.workers).sum();
        let servers = scenario.databases.iter().map(|database| Server {
            owners: Vec::new(),
            pool: (!is_closed || database.costs.connections < workers)
                .then(|| Places::new(database.costs.connections)),
            cores: Cores::new(database.costs.cores),
        });
        let has_standing_invariants = experiment.invariants.at(When::Always).next().is_some();
        let mut site = Site {
            experiment,
            seed,
            now: 0,
            cluster: Cluster::new(experiment),
            servers: servers.collect(),
            room: experiment.strategy.admit.map(Places::new),
            queues: FxHashMap::default(),
            batch_errors: FxHashMap::default(),
            arrivals: Vec::new(),
            random: RandomSource::new(seed, 0),
            faults_left: u64::MAX,
            woken: VecDeque::new(),
            scratch: Response::default(),
            tally: Tally::new(scenario.requests.len(), experiment.effects.len()),
            hot_rows: FxHashMap::default(),
            is_punctual: is_watched || has_standing_invariants || !is_closed,
            is_closed,
            has_standing_invariants,
            is_remote: false,
            wants_judging: false,
            epoch: EPOCH,
            post: messages::Post::new(scenario.requests.len()),
            wind_down: WindDown::default(),
            steps: 0,
            last_progress: 0,
            workers,
            cutoff: None,
        };
        let mut clients = Vec::new();
        for (kind, request) in scenario.requests.iter().enumerate() {
            let mut start = site.draw(request.load.start);
            site.arrivals.push((start, request.load.workers as u64 * request.load.repeat));
            let workers = match request.trigger {
                Trigger::Load => request.load.workers,
                Trigger::Message { .. } => 0,
                Trigger::Every(period) => {
                    start = start.saturating_add(nanos(period));
                    site.wind_down.jobs.extend(clients.len()..clients.len() + request.load.workers);
                    request.load.workers
                }
            };
            for number in 1..=workers {
                clients.push(Client::new(clients.len(), kind, number, start, &site));
                start = start.saturating_add(site.draw(request.load.stagger));
            }
        }
        site.post.busy = clients.len() - site.wind_down.jobs.len();
        site.check_standing_invariants();
        Self { clients, site }
    }

    pub fn with_faults_up_to(mut self, count: u64) -> Self {
        self.site.faults_left = count;
        self
    }

    /// What each client waits for at present.
    pub fn waits(&self) -> impl ExactSizeIterator<Item = Wait> {
        self.clients.iter().map(|client| client.wait)
    }

    #[inline]
    pub fn wait_of(&self, id: ClientId) -> Wait {
        self.clients[id].wait
    }

    #[inline]
    pub fn resume(&mut self, id: ClientId, now: Nanos) -> Wait {
        self.site.now = self.site.now.max(now);
        let wait = self.clients[id].resume(&mut self.site);
        if !self.site.is_closed {
            self.deliver_messages();
        }
        if self.site.steps - self.site.last_progress > self.site.idle_steps() {
            self.look_for_endless_loops();
        }
        wait
    }

    /// A client that should be resumed now, whatever it was waiting for. It may be a new one.
    #[inline]
    pub fn next_woken(&mut self) -> Option<ClientId> {
        let id = self.site.woken.pop_front()?;
        let client = &mut self.clients[id];
        self.site.post.note_wait(client, Wait::Until(self.site.now));
        Some(id)
    }

    pub fn ended(&self) -> u64 {
        self.site.tally.ended()
    }

    /// Whether anyone is due to move without being woken.
    pub fn can_move(&self) -> bool {
        self.site.post.busy > 0 || self.site.wind_down.jobs.iter().any(|&job| self.wait_of(job).is_due())
    }

    pub fn is_cut_off(&self) -> bool {
        self.site.cutoff.is_some()
    }

    pub fn is_endless(&self) -> bool {
        !matches!(self.site.cutoff, None | Some(Cutoff::Refusal))
    }

    /// No request has ended for very many steps. That is no loop if someone slept through them all.
    fn look_for_endless_loops(&mut self) {
        let since = std::mem::replace(&mut self.site.last_progress, self.site.steps);
        if !self.clients.iter().any(|client| client.wait.is_due() && client.last_step <= since) {
            self.site.cutoff = Some(Cutoff::IdleSteps);
        }
    }

    /// Judges the run as it stands. Any request that has not ended by now never will.
    pub fn conclude(mut self) -> RunResult {
        let experiment = self.site.experiment;
        let unfinished =
            self.clients.iter().filter(|client| !matches!(client.phase, Phase::Done | Phase::Resting));
        let unfinished =
            unfinished.sorted_by_key(|client| (client.is_job, !matches!(client.phase, Phase::Locked)));
        let plight = unfinished.map(|client| client.plight(&self.site)).next();
        match self.site.cutoff.map(|cutoff| self.site.explain(cutoff)).or(plight) {
            Some(plight) => self.site.tally.findings.add_stuck(&plight),
            None if self.site.is_remote => {}
            None => {
                self.site.cluster.catch_up(Nanos::MAX);
                self.site.check_standing_invariants();
                let end = self.clients.iter().map(|client| client.time).max().unwrap_or(0);
                let broken = self.site.cluster.broken(When::End, self.site.clock(end), |_| false);
                broken.into_iter().for_each(|finding| self.site.tally.findings.add(finding));
            }
        }
        let (hot_rows, starved) = (self.site.hottest_rows(), self.site.tally.starved);
        let names = experiment.programs.iter().map(|program| program.name.as_str());
        let result = self.site.tally.conclude(names, &experiment.effects, &experiment.strategy.allow);
        let mut notes = experiment.advice(&result.findings);
        if starved > 0 {
            let retries = experiment.strategy.retries;
            notes.push(format!("{starved} of the requests gave up after {retries} retries; a `backoff` or more `retries` may help."));
        }
        RunResult { strategy: experiment.strategy.name.clone(), hot_rows, notes, ..result }
    }
}

impl Site<'_> {
    #[inline]
    fn draw(&mut self, delay: Delay) -> Nanos {
        delay.draw(&mut self.random.generator)
    }

    /// Draws whether a fault strikes. None does once the jobs wind down.
    fn strikes(&mut self, chance: f64) -> bool {
        let strikes = self.wind_down.clock.is_none() && self.faults_left > 0 && self.random.happens(chance);
        self.faults_left -= u64::from(strikes);
        strikes
    }

    /// What `now()` says at a time of the run.
    #[inline]
    fn clock(&self, time: Nanos) -> i64 {
        self.wind_down.clock.unwrap_or(self.epoch + (time / 1000) as i64)
    }

    /// Passes on what a statement has set off in its database.
    #[inline]
    fn settle(&mut self, database: usize) {
        while let Some(session) = self.cluster.databases[database].next_woken() {
            self.woken.push_back(self.servers[database].owners[session]);
        }
        self.tally.lost_updates += self.cluster.databases[database].take_lost_updates();
        let (now, random) = (self.now, &mut self.random);
        self.cluster.ship_commits(database, |lag| now.saturating_add(lag.draw(&mut random.generator)));
    }

    #[inline]
    fn check_standing_invariants(&mut self) {
        if self.is_remote {
            self.wants_judging |= self.has_standing_invariants;
        } else if self.has_standing_invariants {
            self.cluster.catch_up(self.now);
            let broken =
                self.cluster.broken(When::Always, self.clock(self.now), |name| self.tally.findings.has(name));
            if broken.iter().any(Finding::is_a_refusal) {
                self.cutoff = Some(Cutoff::Refusal);
            }
            broken.into_iter().for_each(|finding| self.tally.findings.add(finding));
        }
    }

    #[inline]
    fn idle_steps(&self) -> u64 {
        limits::IDLE_STEPS + limits::IDLE_STEPS_PER_WORKER * self.workers as u64
    }

    fn explain(&self, cutoff: Cutoff) -> String {
        let steps = self.idle_steps();
        match cutoff {
            Cutoff::Refusal => "the run was given up".to_owned(),
            Cutoff::LocalSteps => {
                format!("a loop without SQL runs past the limit of {} instructions", limits::LOCAL_STEPS)
            }
            Cutoff::IdleSteps if self.wind_down.clock.is_some() => {
                format!("the background jobs still change something after the limit of {steps} steps")
            }
            Cutoff::IdleSteps => {
                format!("requests go round a loop, and none ends within the limit of {steps} steps")
            }
            Cutoff::Messages => format!(
                "messages lead to ever more, past the limit of {} in a row or {} at once",
                limits::MESSAGE_HOPS,
                self.messages_at_once()
            ),
        }
    }

    fn messages_at_once(&self) -> usize {
        limits::MESSAGES + 2 * self.workers
    }

    fn hottest_rows(&self) -> Vec<HotRow> {
        let hottest = self
            .hot_rows
            .iter()
            .k_largest_by_key(HOT_ROWS_SHOWN, |&(resource, &(waits, time))| (time, waits, resource));
        let described = hottest.map(|((database, resource), &(waits, time))| {
            let place = (*database > 0)
                .then(|| format!(" in {}", self.experiment.scenario.databases[*database].name));
            let row = self.cluster.databases[*database].describe(resource) + &place.unwrap_or_default();
            HotRow { row, waits, wait_s: seconds(time) }
        });
        described.collect()
    }
}
