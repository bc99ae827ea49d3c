//! Real time: one OS thread for each worker, with real sleeps. One mutex guards the load, and is
//! held only while a worker moves, never while its thread waits for a server.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::timed::{Load, Wait};
use super::{Progress, sim};
use crate::analysis::{Nanos, RunResult};
use crate::backend::Dispatch;
use crate::experiment::Experiment;
use crate::limits;
use crate::runtime::WorkerId;
use crate::source::Diagnostic;

/// After this long in which no request ends, a simulation looks whether any ever will.
const PATIENCE: Duration = Duration::from_secs(2);

/// How often the supervisor looks for Ctrl-C and for a load that is stuck.
const GLANCE: Duration = Duration::from_millis(50);

pub fn run<'e>(
    experiment: &'e Experiment,
    seed: u64,
    speed: f64,
    progress: &Progress,
) -> Result<RunResult, Diagnostic> {
    let (mut ended, mut look_at) = (0, Some(Instant::now() + PATIENCE));
    let is_stuck = |threads: &Threads<'e, _>| {
        let ended_by_now = threads.look(Load::ended);
        if ended_by_now > ended {
            (ended, look_at) = (ended_by_now, Some(Instant::now() + PATIENCE));
        }
        look_at.take_if(|time| *time <= Instant::now()).is_some() && {
            let mut future = threads.look(Load::clone);
            sim::drive(&mut future, |future| future.ended() == ended);
            future.is_endless() && future.ended() == threads.look(Load::ended)
        }
    };
    Ok(drive(Load::on_model(experiment, seed, true), speed, progress, is_stuck, || ())?.conclude().0)
}

/// Runs a load until nobody can move, or until `is_stuck`, which is asked now and then. `recall`
/// brings back the threads that are then still with the backend.
pub(super) fn drive<'e, B: Dispatch>(
    load: Load<'e, B>,
    speed: f64,
    progress: &Progress,
    mut is_stuck: impl FnMut(&Threads<'e, B>) -> bool,
    recall: impl Fn(),
) -> Result<Load<'e, B>, Diagnostic> {
    let workers = load.waits().len();
    if workers > limits::THREADS {
        return Err(too_many_threads());
    }
    let shared =
        Shared { load, bells: Vec::new(), start: Instant::now(), is_over: false, calls: 0, error: None };
    let threads = Threads { shared: Mutex::new(shared), changed: Condvar::new(), speed };
    thread::scope(|scope| {
        let mut shared = threads.lock();
        (0..workers).for_each(|_| threads.spawn(&mut shared, scope));
        shared.start = Instant::now();
        while shared.is_under_way() && !progress.is_cancelled() {
            shared = threads.glance(shared);
            progress.report(shared.load.ended());
            drop(shared);
            let is_stuck = is_stuck(&threads);
            shared = threads.lock();
            shared.is_over |= is_stuck;
        }
        shared.is_over = true;
        shared.bells.iter().for_each(|bell| bell.notify_one());
        while shared.calls > 0 {
            drop(shared);
            recall();
            shared = threads.glance(threads.lock());
        }
    });
    let shared = threads.shared.into_inner().expect("no worker has panicked");
    shared.error.map_or(Ok(shared.load), Err)
}

fn too_many_threads() -> Diagnostic {
    Diagnostic::new(format!("this needs more than the limit of {} threads", limits::THREADS))
        .help("use `--engine sim`, which needs none")
}

pub(super) struct Threads<'e, B> {
    shared: Mutex<Shared<'e, B>>,
    /// Tells the supervisor that the load may have come to its end.
    changed: Condvar,
    speed: f64,
}

type Guard<'g, 'e, B> = MutexGuard<'g, Shared<'e, B>>;

struct Shared<'e, B> {
    load: Load<'e, B>,
    /// What each worker's thread sleeps on.
    bells: Vec<Arc<Condvar>>,
    start: Instant,
    is_over: bool,
    /// The threads that are carrying out a call of the backend's.
    calls: usize,
    error: Option<Diagnostic>,
}

impl<B: Dispatch> Shared<'_, B> {
    fn is_under_way(&self) -> bool {
        !self.is_over && !self.load.is_cut_off() && (self.load.can_move() || self.calls > 0)
    }
}

impl<'e, B: Dispatch> Threads<'e, B> {
    pub fn look<T>(&self, at: impl FnOnce(&Load<'e, B>) -> T) -> T {
        at(&self.lock().load)
    }

    fn lock(&self) -> Guard<'_, 'e, B> {
        self.shared.lock().expect("no worker has panicked")
    }

    fn glance<'g>(&self, shared: Guard<'g, 'e, B>) -> Guard<'g, 'e, B> {
        self.changed.wait_timeout(shared, GLANCE).expect("no worker has panicked").0
    }

    /// Starts the thread of the next worker.
    fn spawn<'scope>(&'scope self, shared: &mut Shared<B>, scope: &'scope Scope<'scope, '_>) {
        let (worker, bell) = (shared.bells.len(), Arc::new(Condvar::new()));
        shared.bells.push(bell.clone());
        if worker >= limits::THREADS {
            shared.error = Some(too_many_threads());
        } else if thread::Builder::new().spawn_scoped(scope, move || self.work(worker, &bell, scope)).is_err()
        {
            let error = Diagnostic::new(format!("the system allows only {worker} threads here"));
            shared.error = Some(error.help("use `--engine sim`, which needs none"));
        }
        shared.is_over |= shared.error.is_some();
    }

    fn work<'scope>(&'scope self, worker: WorkerId, bell: &Condvar, scope: &'scope Scope<'scope, '_>) {
        let mut shared = self.lock();
        while !shared.is_over {
            let due = match shared.load.wait_of(worker) {
                Wait::Backend => 0,
                Wait::Until(time) | Wait::WokenBy(time) => time,
                Wait::Woken | Wait::Done => {
                    if !shared.is_under_way() {
                        self.changed.notify_one();
                    }
                    shared = bell.wait(shared).expect("no worker has panicked");
                    continue;
                }
            };
            let now = (shared.start.elapsed().as_nanos() as f64 * self.speed) as Nanos;
            if due > now {
                let left = Duration::from_nanos(((due - now) as f64 / self.speed).ceil() as u64);
                shared = bell.wait_timeout(shared, left).expect("no worker has panicked").0;
                continue;
            }
            shared.load.resume(worker, now);
            while let Some(woken) = shared.load.next_woken() {
                match shared.bells.get(woken) {
                    Some(bell) => bell.notify_one(),
                    None => self.spawn(&mut shared, scope),
                }
            }
            shared = self.let_others_move(shared);
        }
    }

    /// Carries out the calls that this thread's worker has made. Without any it yields, because a
    /// worker that is always due must not keep the others out.
    fn let_others_move<'g>(&'g self, mut shared: Guard<'g, 'e, B>) -> Guard<'g, 'e, B> {
        let runtime = &mut shared.load.runtime;
        let mut calls: SmallVec<[_; 1]> =
            std::iter::from_fn(|| runtime.backend.next_call(&runtime.ledger)).collect();
        shared.calls += calls.len();
        drop(shared);
        if calls.is_empty() {
            thread::yield_now();
        }
        calls.iter_mut().for_each(B::carry_out);
        let mut shared = self.lock();
        shared.calls -= calls.len();
        // A call that the end of the run has cut off has failed for no fault of the server's.
        if shared.is_over {
            self.changed.notify_one();
            return shared;
        }
        for call in calls {
            let runtime = &mut shared.load.runtime;
            shared.is_over |= !runtime.backend.complete(call, &runtime.ledger);
        }
        shared
    }
}
