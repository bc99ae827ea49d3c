//! A step's answers to the runtime, and the report that it makes of the events.

use super::rules::Rules;
use super::trace::Trace;
use crate::analysis::{Findings, micros};
use crate::backend::Backend;
use crate::handler::{Draw, EPOCH, Ending, Environment, Interpreter};
use crate::model::{RowChange, RowId};
use crate::plan::Command;
use crate::runtime::{Event, Fault, Gate, Label, Runtime, Scheduler, WorkerId};
use crate::scenario::When;
use crate::scheduler::schedule::Mark;
use crate::schema::TableId;
use crate::sql::Value;

/// Answers the questions that come up in the middle of a step.
pub trait Chooser {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64;

    /// The value that an input gets, given the one that its expression came to.
    fn input(&mut self, _name: &str, value: Value) -> Value {
        value
    }

    /// Which worker gets a mark: the [`Mark::Victim`] of a deadlock, or the [`Mark::First`] of those
    /// woken together. The server's usual choice is the first.
    fn one_of(&mut self, mark: Mark, workers: &[Label]) -> usize;

    /// Whether InnoDB leaves deleted entries in its indexes for the rest of the run.
    fn purge_lags(&mut self) -> bool;
}

/// What steps move forward.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Counters {
    /// Microseconds since the start. It stays at 0 if nothing reads it.
    pub clock: i64,
    pub ids_drawn: u64,
}

/// What a step came to.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub findings: Findings,
    /// The move could not be made: its fault found nothing to strike.
    pub is_void: bool,
    /// Its worker has to wait for its turn.
    pub is_queued: bool,
    pub could_pause: bool,
    pub is_fault: bool,
    pub ended_ok: bool,
    pub starved: bool,
    /// Whether it changed what an `always` invariant looks at.
    pub was_judged: bool,
    /// The workers that ran a statement or ended an attempt, and whether that may have freed a lock.
    pub moved: Vec<(WorkerId, bool)>,
    /// The kind and the state of each handler as it went into a statement.
    pub statements: Vec<(usize, Interpreter)>,
}

pub(super) struct StepContext<'t> {
    pub rules: &'t Rules<'t>,
    pub counters: &'t mut Counters,
    pub chooser: &'t mut dyn Chooser,
    pub trace: Option<&'t mut Trace>,
    pub report: Report,
    /// The members of a batch that have heard how it ended, and have yet to go on.
    pub settled: Vec<WorkerId>,
    /// Whether a request's inputs are being drawn.
    pub is_beginning: bool,
    /// Whether each statement stops at its next chance.
    splits: bool,
    clock_error: i64,
}

impl Counters {
    pub fn pass(&mut self, micros: i64, rules: &Rules) {
        if rules.reads_clock {
            self.clock = self.clock.saturating_add(micros).min(i64::MAX / 4);
        }
    }
}

impl Report {
    /// Whether a search counts it as a move.
    pub fn is_possible(&self) -> bool {
        !self.is_void && !self.is_queued
    }

    fn observe(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId, event: &Event) {
        let (this, request) = (&runtime.workers[worker], runtime.request(worker));
        match event {
            Event::Executing => self.statements.push((this.kind, this.handler.at_its_statement())),
            Event::Stopped => self.moved.push((worker, false)),
            Event::Disconnected(_) => self.moved.push((worker, true)),
            Event::Answered(answer) => {
                let keeps_locks = answer.aftermath.transaction.changes.is_some()
                    && answer.result.is_ok()
                    && runtime.command(worker).and_then(Command::plan).is_some_and(|plan| !plan.calls_unlock);
                self.moved.push((worker, !keeps_locks));
                self.findings.add_lost_updates(answer.aftermath.lost_updates.max(0) as u64);
            }
            Event::Ended(ending) => {
                self.starved |= matches!(ending, Ending::Retry(_));
                self.ended_ok |= matches!(ending, Ending::Ok(_)) && !request.is_job();
                self.findings.add_ending(&request.name, ending);
            }
            _ => {}
        }
    }
}

impl<'t> StepContext<'t> {
    pub fn new(
        rules: &'t Rules<'t>,
        counters: &'t mut Counters,
        chooser: &'t mut dyn Chooser,
        trace: Option<&'t mut Trace>,
        splits: bool,
    ) -> Self {
        let (report, settled) = Default::default();
        Self { rules, counters, chooser, trace, report, settled, is_beginning: false, splits, clock_error: 0 }
    }

    pub fn pass(&mut self, micros: i64) {
        self.counters.pass(micros, self.rules);
    }

    pub fn judge(&mut self, runtime: &mut Runtime<impl Backend>) {
        let now = EPOCH + self.counters.clock;
        let broken = runtime.violations(When::Always, now);
        if let Some(trace) = &mut self.trace {
            trace.judged(runtime, now, &broken);
        }
        self.report.was_judged = true;
        self.report.findings.extend(broken);
    }
}

impl<B: Backend> Scheduler<B> for StepContext<'_> {
    type Environment = Self;

    fn environment(&mut self, clock_error: i64) -> &mut Self {
        self.clock_error = clock_error;
        self
    }

    fn retry_limit(&self) -> Option<u32> {
        self.rules.retries
    }

    fn next_in_line(&mut self, _: Gate) -> Option<WorkerId> {
        None
    }

    fn victim(&mut self, cycle: &[Label]) -> usize {
        self.chooser.one_of(Mark::Victim, cycle)
    }

    fn observe(&mut self, runtime: &mut Runtime<B>, worker: WorkerId, event: Event) {
        self.report.observe(runtime, worker, &event);
        if let Some(trace) = &mut self.trace {
            trace.observe(runtime, worker, &event);
        }
        match event {
            Event::Slept(length) | Event::Injected(Fault::Pause(length)) => self.pass(micros(length.mean())),
            Event::Sent(message) => drop(runtime.deliver(message, None)),
            Event::Answered(answer) => runtime.backend.ship_commits(answer.database, |_| 0),
            Event::BatchSettled => self.settled.push(worker),
            Event::Published => self.judge(runtime),
            _ => {}
        }
    }
}

impl Environment for StepContext<'_> {
    fn now(&self) -> i64 {
        EPOCH + self.counters.clock + self.clock_error
    }

    fn pick(&mut self, draw: Draw) -> i64 {
        self.chooser.pick(draw, self.is_beginning)
    }

    fn fresh_id(&mut self) -> u128 {
        self.counters.ids_drawn += 1;
        xxhash_rust::xxh3::xxh3_128(&self.counters.ids_drawn.to_le_bytes())
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        self.chooser.input(name, value)
    }

    fn is_stepwise(&self) -> bool {
        true
    }

    fn pauses(&mut self) -> bool {
        self.report.could_pause = true;
        self.splits
    }

    fn matched(&mut self, table: TableId, id: RowId, row: &[Value]) {
        if let Some(trace) = &mut self.trace {
            trace.matched(table, id, row);
        }
    }

    fn wrote(&mut self, change: &RowChange) {
        if let Some(trace) = &mut self.trace {
            trace.wrote(change);
        }
    }
}
