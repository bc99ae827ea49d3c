//! Forces the steps of a replay on a real server, and compares what happens with the model.
//!
//! As long as the server answers as the model did, each worker would send just what it sent there.
//! So the model's timeline is the script, and the first difference ends it. Each connection has a
//! thread, and a step is over when every statement has either answered or, by the server's own lock
//! views, is waiting.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Progress;
use crate::analysis::{Confirmation, ReplayResult, Step};
use crate::experiment::Experiment;
use crate::handler::RandomSource;
use crate::server::{Observer, Purpose, Result, Sandbox, Server, Session, Visit};
use crate::sql::expr::Special;
use crate::sql::{Condition, Value};

/// How often the lock views are asked.
const POLL: Duration = Duration::from_millis(2);

/// A server may have its lock views turned off.
const LONGEST_STEP: Duration = Duration::from_secs(30);

/// A lock timeout must not run out before the step at which the schedule says so.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

pub fn run(
    server: &Server,
    experiment: &Experiment,
    model: &ReplayResult,
    progress: &Progress,
) -> Result<Confirmation> {
    if let Some(why) = obstacle(experiment, &model.steps) {
        return Ok(Confirmation::Impossible(why));
    }
    let sandbox = Sandbox::create(server, experiment, Purpose::Replay)?;
    let outcome = thread::scope(|scope| {
        let outcome = Conductor::new(&sandbox, &model.steps, progress)
            .and_then(|conductor| conductor.conduct(scope, model));
        // Whoever still waits is cut off, so that its thread ends.
        let cut = sandbox.disconnect();
        outcome.and_then(|outcome| cut.map(|()| outcome))
    });
    sandbox.remove(outcome)
}

/// Why a server cannot be made to take these steps.
fn obstacle(experiment: &Experiment, steps: &[Step]) -> Option<String> {
    if experiment
        .plans()
        .any(|(_, plan)| plan.calls(|function| matches!(function, Special::Random | Special::Zipf)))
    {
        return Some(
            "a statement draws a number, which it would draw anew; move the draw to `inputs`".to_owned(),
        );
    } else if experiment.strategy.batch_size() > 1 {
        return Some("the steps of a batch cannot be forced".to_owned());
    }
    steps.iter().zip(1..).find_map(|(step, number)| match step.outcome.as_str() {
        Step::PARTIAL => {
            Some(format!("step {number} stops a statement half way, and a server cannot be made to"))
        }
        outcome if outcome.parse() == Ok(Condition::ConnectionFailure) => {
            Some(format!("step {number} loses a connection in mid-statement, and a server cannot be made to"))
        }
        _ => None,
    })
}

enum Order {
    /// The step at this place.
    Run(usize),
    HangUp {
        place: usize,
        is_orderly: bool,
    },
}

/// A worker's connection to one database.
struct Line {
    /// What the lock views call it, which changes when it leaves a prepared transaction behind.
    id: Arc<AtomicI64>,
    orders: Sender<Order>,
}

/// A statement that has not answered yet.
struct Pending {
    place: usize,
    id: i64,
    since: Instant,
}

type Heard = (usize, Result<Option<Visit>>);

struct Conductor<'a> {
    sandbox: &'a Sandbox<'a>,
    steps: &'a [Step],
    progress: &'a Progress,
    lines: FxHashMap<(&'a str, usize), Line>,
    pending: Vec<Pending>,
    answers: (Sender<Heard>, Receiver<Heard>),
    patience: Duration,
    deadlock_timeout: Duration,
}

impl<'a> Conductor<'a> {
    fn new(sandbox: &'a Sandbox<'a>, steps: &'a [Step], progress: &'a Progress) -> Result<Self> {
        let (patience, deadlock_timeout) =
            (sandbox.patience()? + SHORTEST_TIMEOUT, sandbox.deadlock_timeout()?);
        let (lines, pending, answers) = (FxHashMap::default(), Vec::new(), mpsc::channel());
        Ok(Self { sandbox, steps, progress, lines, pending, answers, patience, deadlock_timeout })
    }

    fn conduct(mut self, scope: &'a Scope<'a, '_>, model: &ReplayResult) -> Result<Confirmation> {
        for place in 0..self.steps.len() {
            self.issue(place, scope)?;
            if let Some(difference) = self.settle(place, scope)? {
                return Ok(Confirmation::Differs(difference));
            }
        }
        if self.pending.is_empty()
            && let Some(difference) = self.compare_tables(model)?
        {
            return Ok(Confirmation::Differs(difference));
        }
        Ok(Confirmation::Agrees)
    }

    /// Sends a step's statement, unless it is not sent yet at this point because it waits for its turn.
    fn issue(&mut self, now: usize, scope: &'a Scope<'a, '_>) -> Result<()> {
        match &self.steps[now].sent {
            Some(sent) if sent.at == now => self.send(now, scope),
            None if self.steps[now].waited_until.is_none() => {
                self.hang_up_if_ended(now);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn send(&mut self, place: usize, scope: &'a Scope<'a, '_>) -> Result<()> {
        let step = &self.steps[place];
        let key = (step.worker.as_str(), step.sent.as_ref().expect("it is a statement").database);
        if !self.lines.contains_key(&key) {
            let line = self.open(key, scope)?;
            self.lines.insert(key, line);
        }
        // PostgreSQL fails whoever first looks for the deadlock, and each waiter looks only once.
        if step.outcome.parse() == Ok(Condition::DeadlockDetected)
            && step.waited_until.is_none()
            && let Some(latest) = self.pending.iter().map(|pending| pending.since).max()
        {
            thread::sleep(self.deadlock_timeout.mul_f64(1.2).saturating_sub(latest.elapsed()));
        }
        self.order(key, Order::Run(place), place);
        Ok(())
    }

    fn order(&mut self, key: (&'a str, usize), order: Order, place: usize) {
        let line = &self.lines[&key];
        line.orders.send(order).expect("a line's thread lasts as long as the line");
        self.pending.push(Pending { place, id: line.id.load(Relaxed), since: Instant::now() });
    }

    fn open(&self, (worker, database): (&str, usize), scope: &'a Scope<'a, '_>) -> Result<Line> {
        let times_out = self.steps.iter().any(|step| {
            step.worker == worker
                && step.waited_until.is_some()
                && step.outcome.parse() == Ok(Condition::LockNotAvailable)
        });
        let timeout = self.sandbox.experiment.strategy.lock_timeout.filter(|_| times_out);
        let mut session =
            Session::open(self.sandbox, database, timeout.map(|timeout| timeout.max(SHORTEST_TIMEOUT)))?;
        let ((orders, inbox), answers, steps, id) =
            (mpsc::channel(), self.answers.0.clone(), self.steps, Arc::new(AtomicI64::new(session.id())));
        let line = Line { id: id.clone(), orders };
        scope.spawn(move || {
            for order in inbox {
                let heard = match order {
                    Order::HangUp { place, is_orderly } => (place, session.reset(is_orderly).map(|()| None)),
                    Order::Run(place) => {
                        let sent = steps[place].sent.as_ref().expect("it is a statement");
                        let mut random = RandomSource { now: sent.now, ..RandomSource::new(0, 0) };
                        (place, session.run(sent.request, &mut sent.worker.clone(), &mut random).map(Some))
                    }
                };
                id.store(session.id(), Relaxed);
                answers.send(heard).ok();
            }
        });
        Ok(line)
    }

    fn hang_up_if_ended(&mut self, place: usize) {
        let step = &self.steps[place];
        let Some(ending) = &step.ending else { return };
        let is_orderly = step.outcome == "ok" && !ending.starts_with("crashed");
        for key in self.lines.keys().copied().filter(|(worker, _)| *worker == step.worker).collect_vec() {
            self.order(key, Order::HangUp { place, is_orderly }, place);
        }
    }

    /// The step at which the model ended the statement at `place`.
    fn end_of(&self, place: usize) -> usize {
        let step = &self.steps[place];
        if step.outcome == Step::WAITING { usize::MAX } else { step.waited_until.unwrap_or(place) }
    }

    /// Waits until the server has done all that step `now` sets off, and says how that differs from the model.
    fn settle(&mut self, now: usize, scope: &'a Scope<'a, '_>) -> Result<Option<String>> {
        let is_let_in = |place: &usize| self.steps[*place].sent.as_ref().is_some_and(|sent| sent.at == now);
        let mut let_in = (0..now).filter(is_let_in).collect_vec().into_iter();
        let start = Instant::now();
        while !self.progress.is_cancelled() {
            if !self.pending.is_empty()
                && let Ok((place, heard)) = self.answers.1.recv_timeout(POLL)
            {
                let index = self.pending.iter().position(|pending| pending.place == place);
                self.pending.remove(index.expect("it was sent"));
                let Some(visit) = heard? else { continue };
                if let Some(difference) = self.compare(place, now, &visit) {
                    return Ok(Some(format!("step {} {difference}", place + 1)));
                }
                self.hang_up_if_ended(place);
                continue;
            }
            let waiting = if self.pending.is_empty() { Vec::new() } else { self.sandbox.waiting()? };
            if !self.pending.iter().all(|pending| waiting.contains(&pending.id)) {
                if start.elapsed() > self.patience + LONGEST_STEP {
                    return Ok(Some(format!("step {} neither ends nor shows in the lock views", now + 1)));
                }
                continue;
            }
            match self.pending.iter().find(|pending| self.end_of(pending.place) <= now) {
                // A timer of the server's may yet end the wait.
                Some(_) if start.elapsed() < self.patience => {}
                Some(late) => {
                    return Ok(Some(format!(
                        "step {} still waits after step {}, and not in the model",
                        late.place + 1,
                        now + 1
                    )));
                }
                None => match let_in.next() {
                    Some(place) => self.send(place, scope)?,
                    None => break,
                },
            }
        }
        Ok(None)
    }

    fn compare(&self, place: usize, now: usize, visit: &Visit) -> Option<String> {
        let step = &self.steps[place];
        let outcome = visit.result.as_ref().map_or_else(|error| error.condition().into(), |_| "ok");
        if self.end_of(place) > now {
            return Some(format!("ends with {outcome} at step {}, and waits in the model", now + 1));
        } else if outcome != step.outcome {
            let is_victim = step.outcome.parse() == Ok(Condition::DeadlockDetected);
            let hint =
                if is_victim { "; it may have picked another victim, which `!victim` can name" } else { "" };
            return Some(format!("ends with {outcome}, and with {} in the model{hint}", step.outcome));
        }
        let reply = &visit.result.as_ref().ok()?.reply;
        if let Some(count) = step.count.filter(|&count| count != reply.count) {
            return Some(format!("counts {} rows, and {count} in the model", reply.count));
        }
        let rows = reply.values.chunks(step.columns.len().max(1)).map(<[_]>::to_vec).collect();
        self.difference(rows, step.rows.clone()?).map(|difference| format!("returns {difference}"))
    }

    fn compare_tables(&self, model: &ReplayResult) -> Result<Option<String>> {
        let mut observer = Observer::open(self.sandbox)?;
        let databases = self.sandbox.experiment.databases.iter().enumerate();
        let tables = databases
            .flat_map(|(id, (settings, _))| (0..settings.catalog.tables.len()).map(move |table| (id, table)));
        for ((database, table), (name, expected)) in tables.zip(&model.tables) {
            let rows = observer.rows(database, table)?.iter().map(|row| row.to_vec()).collect();
            if let Some(difference) = self.difference(rows, expected.clone()) {
                return Ok(Some(format!("at the end, {name} holds {difference}")));
            }
        }
        Ok(None)
    }

    /// The order of rows is left out, and so are the times and UUIDs that a server makes for itself.
    fn difference(&self, server: Vec<Vec<Value>>, model: Vec<Vec<Value>>) -> Option<String> {
        let experiment = self.sandbox.experiment;
        let columns = || {
            experiment
                .databases
                .iter()
                .flat_map(|(settings, _)| &settings.catalog.tables)
                .flat_map(|table| &table.columns)
        };
        let makes = |function| {
            experiment.calls(|called| called == function)
                || columns()
                    .flat_map(|column| &column.default)
                    .any(|value| value.calls(|called| called == function))
        };
        let (makes_times, makes_ids) = (makes(Special::Now) || makes(Special::Clock), makes(Special::Uuid));
        let text = |value: &Value| match value {
            Value::Timestamp(_) if makes_times => "a time".to_owned(),
            Value::Uuid(_) if makes_ids => "a UUID".to_owned(),
            Value::Decimal(decimal) => decimal.normalize().to_string(),
            other => other.as_sent_by(experiment.scenario.dialect).to_string(),
        };
        let [server, model] = [server, model].map(|rows| match rows.is_empty() {
            true => "no rows".to_owned(),
            false => {
                rows.iter().map(|row| format!("({})", row.iter().map(text).join(", "))).sorted().join(" ")
            }
        });
        (server != model).then(|| format!("{server}, and {model} in the model"))
    }
}
