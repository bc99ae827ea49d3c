//! A load on a real server: the `threads` engine, with connections in place of the model.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::timed::{Errand, Load};
use super::{Progress, threads};
use crate::analysis::{Finding, LOST_UPDATE, Ledger, RunResult, Verdict};
use crate::experiment::Experiment;
use crate::limits;
use crate::model::SessionId;
use crate::scenario::{Trigger, When};
use crate::server::{Error, Observer, Purpose, Result, Sandbox, Server, Session};

/// Once `progress` is cancelled it stops early, and its result means nothing.
pub fn run(
    server: &Server,
    experiment: &Experiment,
    seed: u64,
    speed: f64,
    progress: &Progress,
) -> Result<RunResult> {
    let sandbox = Sandbox::create(server, experiment, Purpose::Load)?;
    let result = run_in(&sandbox, seed, speed, progress);
    sandbox.remove(result)
}

fn run_in(sandbox: &Sandbox, seed: u64, speed: f64, progress: &Progress) -> Result<RunResult> {
    let experiment = sandbox.experiment;
    let mut load = Load::new(experiment, seed, true);
    let remote = Remote::new(sandbox, load.waits().len(), speed)?;
    load.move_to_server(sandbox.now());
    let mut load = threads::drive(load, speed, progress, Some(&remote))?;
    let Remote { observer, trouble, sessions, .. } = remote;
    drop(sessions);
    if let Some(error) = lock(&trouble).take() {
        return Err(error);
    }
    let lost_updates = sandbox.lost_updates();
    let mut findings = Vec::new();
    if load.has_finished() && !progress.is_cancelled() {
        for when in [When::Always, When::End] {
            findings.extend(lock(&observer).broken(when, load.ledger())?);
        }
    }
    load.add_findings(findings, lost_updates.as_ref().copied().unwrap_or(0));
    let mut result = load.conclude();
    if let Err(why) = lost_updates {
        result.is_uncounted = true;
        result.notes.push(format!("Lost updates were not counted, because {why}."));
        if result.verdict == Verdict::Ok && !experiment.strategy.allow.iter().any(|name| name == LOST_UPDATE)
        {
            result.verdict = Verdict::Unknown;
        }
    }
    Ok(result)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no worker has panicked")
}

type SharedSession<'s> = Arc<Mutex<Session<'s>>>;

/// What the threads share of a server.
pub(super) struct Remote<'s> {
    sandbox: &'s Sandbox<'s>,
    /// The load decides who uses which, so nobody ever waits for one of these locks.
    sessions: Mutex<FxHashMap<(usize, SessionId), SharedSession<'s>>>,
    observer: Mutex<Observer<'s>>,
    lock_timeout: Option<Duration>,
    /// How long a standstill can last and still end.
    patience: Duration,
    /// The present standstill, and when it began.
    standstill: Mutex<Option<((usize, u64), Instant)>>,
    /// The first thing that went wrong.
    trouble: Mutex<Option<Error>>,
}

impl<'s> Remote<'s> {
    /// Opens the pool ahead, so that no request's time goes into connecting.
    fn new(sandbox: &'s Sandbox<'s>, workers: usize, speed: f64) -> Result<Self> {
        let Experiment { scenario, strategy, .. } = sandbox.experiment;
        let periods = scenario.requests.iter().filter_map(|request| match request.trigger {
            Trigger::Every(period) => Some(period.div_f64(speed) * 3),
            _ => None,
        });
        let remote = Self {
            sandbox,
            sessions: Mutex::default(),
            observer: Mutex::new(Observer::open(sandbox)?),
            lock_timeout: strategy.lock_timeout.map(|timeout| timeout.div_f64(speed)),
            patience: sandbox.patience()? + periods.max().unwrap_or_default(),
            standstill: Mutex::default(),
            trouble: Mutex::default(),
        };
        for (id, database) in scenario.databases.iter().enumerate().filter(|_| workers <= limits::THREADS) {
            for session in 0..workers.min(database.costs.connections) {
                lock(&*remote.session(id, session)?).warm_up();
            }
        }
        Ok(remote)
    }

    fn session(&self, database: usize, id: SessionId) -> Result<SharedSession<'s>> {
        if let Some(session) = lock(&self.sessions).get(&(database, id)) {
            return Ok(session.clone());
        }
        let session = Arc::new(Mutex::new(Session::open(self.sandbox, database, self.lock_timeout)?));
        lock(&self.sessions).insert((database, id), session.clone());
        Ok(session)
    }

    pub fn run(&self, errand: &mut Errand) -> Result<()> {
        errand
            .connections()
            .iter()
            .try_for_each(|(database, id)| errand.run(database, &mut lock(&*self.session(database, id)?)))
    }

    /// The standing invariants that do not hold, and the ledger that they were judged with.
    pub fn judge(&self, ledger: impl FnOnce() -> Ledger) -> Result<(Vec<Finding>, Ledger)> {
        let mut observer = lock(&self.observer);
        let ledger = ledger();
        Ok((observer.broken(When::Always, &ledger)?, ledger))
    }

    /// Whether everyone has waited for a lock for longer than any timer runs.
    pub fn is_stuck(&self, standstill: Option<(usize, u64)>) -> Result<bool> {
        let mut known = lock(&self.standstill);
        match (standstill, *known) {
            (Some(now @ (away, _)), Some((before, since))) if now == before => {
                return Ok(since.elapsed() > self.patience && self.sandbox.waiting()?.len() >= away);
            }
            _ => *known = standstill.map(|now| (now, Instant::now())),
        }
        Ok(false)
    }

    pub fn fail(&self, error: Error) {
        lock(&self.trouble).get_or_insert(error);
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.trouble).is_some()
    }

    /// Brings back the threads that wait for the server.
    pub fn disconnect(&self) {
        self.sandbox.disconnect().unwrap_or_else(|error| self.fail(error));
    }
}
