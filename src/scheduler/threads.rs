//! Real time: one OS thread for each worker, with real sleeps. One mutex guards the load, and is
//! held only while a worker moves, never while it waits for a real server.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use super::live::Remote;
use super::timed::{ClientId, Load, Wait};
use super::{Progress, sim};
use crate::analysis::{Nanos, RunResult};
use crate::experiment::Experiment;
use crate::source::Diagnostic;
use crate::{limits, server};

/// After this long in which no request ends, a simulation looks whether any ever will.
const PATIENCE: Duration = Duration::from_secs(2);

/// How often a run on a real server looks for Ctrl-C and for trouble.
const GLANCE: Duration = Duration::from_millis(50);

pub fn run(
    experiment: &Experiment,
    seed: u64,
    speed: f64,
    progress: &Progress,
) -> Result<RunResult, Diagnostic> {
    drive(Load::new(experiment, seed, true), speed, progress, None).map(Load::conclude)
}

pub(super) fn drive<'e>(
    load: Load<'e>,
    speed: f64,
    progress: &Progress,
    remote: Option<&Remote>,
) -> Result<Load<'e>, Diagnostic> {
    let workers = load.waits().len();
    if workers > limits::THREADS {
        return Err(too_many_threads());
    }
    let state =
        State { load, bells: Vec::new(), start: Instant::now(), is_over: false, away: 0, error: None };
    let stage = Stage { state: Mutex::new(state), changed: Condvar::new(), speed, progress, remote };
    thread::scope(|scope| {
        let mut state = stage.lock();
        (0..workers).for_each(|_| stage.hire(&mut state, scope));
        state.start = Instant::now();
        let mut state = match remote {
            Some(remote) => stage.supervise_remote(state, remote),
            None => stage.supervise(state),
        };
        state.is_over = true;
        state.bells.iter().for_each(|bell| bell.notify_one());
        while let Some(remote) = remote.filter(|_| state.away > 0) {
            drop(state);
            remote.disconnect();
            state = stage.changed.wait_timeout(stage.lock(), GLANCE).expect("no worker has panicked").0;
        }
    });
    let state = stage.state.into_inner().expect("no worker has panicked");
    state.error.map_or(Ok(state.load), Err)
}

fn too_many_threads() -> Diagnostic {
    Diagnostic::new(format!("this needs more than the limit of {} threads", limits::THREADS))
        .help("use `--engine sim`, which needs none")
}

struct Stage<'a, 'e, 's> {
    state: Mutex<State<'e>>,
    /// Tells the supervisor that a worker has stopped for good, or for others to wake it.
    changed: Condvar,
    speed: f64,
    progress: &'a Progress,
    remote: Option<&'a Remote<'s>>,
}

type Guard<'g, 'e> = MutexGuard<'g, State<'e>>;

struct State<'e> {
    load: Load<'e>,
    /// What each client's thread sleeps on.
    bells: Vec<Arc<Condvar>>,
    start: Instant,
    is_over: bool,
    /// The threads that are waiting for a real server.
    away: usize,
    error: Option<Diagnostic>,
}

impl<'e> Stage<'_, 'e, '_> {
    fn lock(&self) -> MutexGuard<'_, State<'e>> {
        self.state.lock().expect("no worker has panicked")
    }

    /// Starts the thread of the next client.
    fn hire<'scope>(&'scope self, state: &mut State, scope: &'scope Scope<'scope, '_>) {
        let (client, bell) = (state.bells.len(), Arc::new(Condvar::new()));
        state.bells.push(bell.clone());
        if client >= limits::THREADS
            || thread::Builder::new().spawn_scoped(scope, move || self.work(client, &bell, scope)).is_err()
        {
            let refused = || {
                Diagnostic::new(format!("the system allows only {client} threads here"))
                    .help("use `--engine sim`, which needs none")
            };
            state.error = Some(if client >= limits::THREADS { too_many_threads() } else { refused() });
            self.changed.notify_one();
        }
    }

    fn work<'scope>(&'scope self, client: ClientId, bell: &Condvar, scope: &'scope Scope<'scope, '_>) {
        let mut state = self.lock();
        while !state.is_over {
            let due = match state.load.wait_of(client) {
                Wait::Away => {
                    let Some(back) = self.visit(state, client) else { return };
                    state = back;
                    0
                }
                Wait::Until(time) | Wait::WokenBy(time) => time,
                Wait::Woken | Wait::Done => {
                    self.changed.notify_one();
                    state = bell.wait(state).expect("no worker has panicked");
                    continue;
                }
            };
            let now = (state.start.elapsed().as_nanos() as f64 * self.speed) as Nanos;
            if due > now {
                let left = Duration::from_nanos(((due - now) as f64 / self.speed).ceil() as u64);
                state = bell.wait_timeout(state, left).expect("no worker has panicked").0;
                continue;
            }
            let wait = state.load.resume(client, now);
            self.progress.report(state.load.ended());
            while let Some(woken) = state.load.next_woken() {
                match state.bells.get(woken) {
                    Some(bell) => bell.notify_one(),
                    None => self.hire(&mut state, scope),
                }
            }
            if state.load.wants_judging() {
                let Some(back) = self.judge(state) else { return };
                state = back;
            } else if wait != Wait::Away {
                // A worker that is always due must not keep the others out.
                drop(state);
                thread::yield_now();
                state = self.lock();
            }
        }
    }

    /// Does something on the server, without the mutex. `None` means that the run is over.
    fn away<'g, T>(
        &'g self,
        mut state: Guard<'g, 'e>,
        work: impl FnOnce(&Remote) -> server::Result<T>,
    ) -> Option<(Guard<'g, 'e>, T)> {
        let remote = self.remote.expect("only a load on a server goes there");
        state.away += 1;
        drop(state);
        let outcome = work(remote);
        let mut state = self.lock();
        state.away -= 1;
        match outcome {
            _ if state.is_over => {}
            Ok(value) => return Some((state, value)),
            Err(error) => remote.fail(error),
        }
        self.changed.notify_one();
        None
    }

    fn visit<'g>(&'g self, mut state: Guard<'g, 'e>, client: ClientId) -> Option<Guard<'g, 'e>> {
        let mut errand = state.load.hand_out(client);
        let (mut state, ()) = self.away(state, |remote| remote.run(&mut errand))?;
        state.load.take_back(client, errand);
        Some(state)
    }

    fn judge<'g>(&'g self, state: Guard<'g, 'e>) -> Option<Guard<'g, 'e>> {
        let (mut state, (findings, ledger)) =
            self.away(state, |remote| remote.judge(|| self.lock().load.ledger().clone()))?;
        // Had the ledger grown meanwhile, the tables could be of a later moment than it.
        if ledger.entries() == state.load.ledger().entries() {
            state.load.add_findings(findings, 0);
        }
        Some(state)
    }

    fn supervise_remote<'g>(&'g self, mut state: Guard<'g, 'e>, remote: &Remote) -> Guard<'g, 'e> {
        let is_well =
            |state: &State| !state.load.is_cut_off() && state.error.is_none() && !remote.has_failed();
        let mut look_at = Instant::now();
        while (state.load.can_move() || state.away > 0) && is_well(&state) && !self.progress.is_cancelled() {
            state = self.changed.wait_timeout(state, GLANCE).expect("no worker has panicked").0;
            if look_at <= Instant::now() {
                look_at = Instant::now() + GLANCE;
                match remote.is_stuck(state.load.standstill()) {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(error) => remote.fail(error),
                }
            }
        }
        state
    }

    /// Waits until no worker can move any more, or none will ever end.
    fn supervise<'a>(&'a self, mut state: Guard<'a, 'e>) -> Guard<'a, 'e> {
        let (mut ended, mut look_at) = (0, Some(Instant::now() + PATIENCE));
        while state.load.can_move() && !state.load.is_cut_off() && state.error.is_none() {
            state = self.changed.wait_timeout(state, PATIENCE / 4).expect("no worker has panicked").0;
            if state.load.ended() > ended {
                (ended, look_at) = (state.load.ended(), Some(Instant::now() + PATIENCE));
            } else if look_at.take_if(|time| *time <= Instant::now()).is_some() {
                let mut future = state.load.clone();
                drop(state);
                sim::drive(&mut future, |future| future.ended() == ended);
                state = self.lock();
                if future.is_endless() && future.ended() == state.load.ended() {
                    break;
                }
            }
        }
        state
    }
}
