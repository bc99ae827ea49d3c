//! Real time: one OS thread for each worker, with real sleeps. One mutex guards the load, and is
//! held only while a worker moves.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use super::load::{ClientId, Load, Wait};
use super::{Progress, sim};
use crate::analysis::{Nanos, RunResult};
use crate::experiment::Experiment;
use crate::limits;
use crate::source::Diagnostic;

/// After this long in which no request ends, a simulation looks whether any ever will.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn run(
    experiment: &Experiment,
    seed: u64,
    speed: f64,
    progress: &Progress,
) -> Result<RunResult, Diagnostic> {
    let load = Load::new(experiment, seed, true);
    let workers = load.waits().len();
    if workers > limits::THREADS {
        return Err(too_many_threads());
    }
    let state = State { load, bells: Vec::new(), start: Instant::now(), is_over: false, error: None };
    let stage = Stage { state: Mutex::new(state), changed: Condvar::new(), speed, progress };
    thread::scope(|scope| {
        let mut state = stage.lock();
        (0..workers).for_each(|_| stage.hire(&mut state, scope));
        state.start = Instant::now();
        let mut state = stage.supervise(state);
        state.is_over = true;
        state.bells.iter().for_each(|bell| bell.notify_one());
    });
    let state = stage.state.into_inner().expect("no worker has panicked");
    state.error.map_or_else(|| Ok(state.load.conclude()), Err)
}

fn too_many_threads() -> Diagnostic {
    Diagnostic::new(format!("this needs more than the limit of {} threads", limits::THREADS))
        .help("use `--engine sim`, which needs none")
}

struct Stage<'e> {
    state: Mutex<State<'e>>,
    /// Tells the supervisor that a worker has stopped for good, or for others to wake it.
    changed: Condvar,
    speed: f64,
    progress: &'e Progress,
}

struct State<'e> {
    load: Load<'e>,
    /// What each client's thread sleeps on.
    bells: Vec<Arc<Condvar>>,
    start: Instant,
    is_over: bool,
    error: Option<Diagnostic>,
}

impl<'e> Stage<'e> {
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
            state.error = Some(too_many_threads());
            self.changed.notify_one();
        }
    }

    fn work<'scope>(&'scope self, client: ClientId, bell: &Condvar, scope: &'scope Scope<'scope, '_>) {
        let mut state = self.lock();
        while !state.is_over {
            let now = (state.start.elapsed().as_nanos() as f64 * self.speed) as Nanos;
            let due = match state.load.wait_of(client) {
                Wait::Until(time) | Wait::WokenBy(time) => time,
                Wait::Woken | Wait::Done => {
                    self.changed.notify_one();
                    state = bell.wait(state).expect("no worker has panicked");
                    continue;
                }
            };
            if due > now {
                let left = Duration::from_nanos(((due - now) as f64 / self.speed).ceil() as u64);
                state = bell.wait_timeout(state, left).expect("no worker has panicked").0;
                continue;
            }
            state.load.resume(client, now);
            self.progress.report(state.load.ended());
            while let Some(woken) = state.load.next_woken() {
                match state.bells.get(woken) {
                    Some(bell) => bell.notify_one(),
                    None => self.hire(&mut state, scope),
                }
            }
            // A worker that is always due must not keep the others out.
            drop(state);
            thread::yield_now();
            state = self.lock();
        }
    }

    /// Waits until no worker can move any more, or none will ever end.
    fn supervise<'a>(&'a self, mut state: MutexGuard<'a, State<'e>>) -> MutexGuard<'a, State<'e>> {
        let (mut ended, mut look_at) = (0, Some(Instant::now() + PATIENCE));
        while state.load.can_move() && !state.load.is_stuck() && state.error.is_none() {
            state = self.changed.wait_timeout(state, PATIENCE / 4).expect("no worker has panicked").0;
            if state.load.ended() > ended {
                (ended, look_at) = (state.load.ended(), Some(Instant::now() + PATIENCE));
            } else if look_at.take_if(|time| *time <= Instant::now()).is_some() {
                let mut future = state.load.clone();
                drop(state);
                sim::drive(&mut future, |future| future.ended() == ended);
                state = self.lock();
                if future.is_stuck() && future.ended() == state.load.ended() {
                    break;
                }
            }
        }
        state
    }
}
