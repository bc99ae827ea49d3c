//! A step's answers to the runtime, and the report that it makes of the events.

use super::History;
use super::keys::fresh_number;
use super::rules::Rules;
use super::trace::Trace;
use crate::analysis::Findings;
use crate::backend::Backend;
use crate::fingerprint::{Shared, Unhashed};
use crate::handler::program::Address;
use crate::handler::{Draw, EPOCH, Ending, Environment, Interpreter};
use crate::model::{RowChange, RowId};
use crate::plan::Command;
use crate::runtime::{Event, Fault, Gate, Label, Runtime, Scheduler, State, WorkerId};
use crate::scenario::When;
use crate::scheduler::schedule::Mark;
use crate::schema::TableId;
use crate::script::Control;
use crate::sql::{Condition, Value};

/// Answers the questions that come up in the middle of a step.
pub trait Chooser {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64;

    /// The value that an input gets, given the one that its expression came to.
    fn input(&mut self, _name: &str, value: Value) -> Value {
        value
    }

    /// How many microseconds pass: the `usual` number, unless one of the `extremes` is wanted.
    fn duration(&mut self, usual: i64, _extremes: [i64; 2]) -> i64 {
        usual
    }

    /// Which worker gets a mark: the [`Mark::Victim`] of a deadlock, or the [`Mark::First`] of those
    /// woken together. The server's usual choice is the first.
    fn one_of(&mut self, mark: Mark, workers: &[Label]) -> usize;

    /// Whether InnoDB leaves deleted entries in its indexes for the rest of the run.
    fn purge_lags(&mut self) -> bool;

    /// Whether a statement goes past a chance to stop, which may come after a `finished` row.
    fn passes(&mut self, _finished: Option<&FinishedRow>) -> bool {
        false
    }
}

/// A row that a statement is done with, and which statement that is.
pub struct FinishedRow<'a> {
    pub kind: usize,
    pub address: Address,
    pub database: usize,
    pub row: &'a [Value],
}

/// What steps move forward.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Counters {
    /// Microseconds since the start. It stays at 0 if nothing reads it.
    pub clock: i64,
    pub ids_drawn: u64,
    /// The UUIDs that nobody sees, which must only differ from all others.
    unseen_ids: Unhashed<u64>,
    /// If scripts draw afresh, how often they have drawn the one number that may collide.
    pub collisions: u8,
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
    pub has_ended: bool,
    pub ended_ok: bool,
    pub has_read_clock: bool,
    pub starved: bool,
    pub has_written: bool,
    pub rows_matched: usize,
    /// A request has lost more deadlocks than a search follows it through.
    pub is_beyond_scope: bool,
    /// The errors after which a request began again.
    pub retried_on: Vec<Condition>,
    /// An effect that a request which ended `ok` has had in two attempts.
    pub repeated_effect: Option<usize>,
    /// The inputs that chance or a schedule gave to a request that began, if the world keeps a history.
    pub inputs: Vec<(String, Value)>,
    /// Whether it changed what an `always` invariant looks at.
    pub was_judged: bool,
    /// The workers that ran a statement or ended an attempt, and whether that may have freed a lock.
    pub moved: Vec<(WorkerId, bool)>,
    /// Each worker that went into a statement, with its kind and its handler at that moment.
    pub statements: Vec<(WorkerId, usize, Interpreter)>,
}

pub(super) struct StepContext<'t> {
    pub rules: &'t Rules<'t>,
    pub counters: &'t mut Counters,
    pub history: &'t mut Option<Shared<History>>,
    pub chooser: &'t mut dyn Chooser,
    pub trace: Option<&'t mut Trace>,
    pub report: Report,
    /// The members of a batch that have heard how it ended, and have yet to go on.
    pub settled: Vec<WorkerId>,
    /// Whether a request's inputs are being drawn.
    pub is_beginning: bool,
    /// The statement that has last lost a deadlock.
    pub deadlocked_at: Address,
    /// Whether each statement stops at its next chance.
    splits: bool,
    clock_error: i64,
    lately: Lately,
}

/// What the running worker has done since its last event. Its environment does not know who it is.
#[derive(Default)]
struct Lately {
    inputs: Vec<(String, Value)>,
    draws: Vec<i64>,
    /// Whether the input being worked out depends on chance.
    has_drawn: bool,
    has_read_clock: bool,
    /// Whether it is in a statement that reads the clock, and whether that has written a row.
    is_stamping: bool,
    has_stamped: bool,
    /// Whether it is in a statement whose UUIDs nobody sees.
    draws_unseen: bool,
    /// The kind of its request, and the address and database of its statement.
    statement: Option<(usize, Address, usize)>,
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
            Event::Executing => self.statements.push((worker, this.kind, this.handler.at_its_statement())),
            Event::Stopped => self.moved.push((worker, false)),
            Event::Disconnected(_) => self.moved.push((worker, true)),
            Event::Answered(answer) => {
                let keeps_locks = answer.aftermath.transaction.changes.is_some()
                    && answer.result.is_ok()
                    && match runtime.command(worker) {
                        Some(Command::Data(plan)) => !plan.calls_unlock,
                        command => matches!(
                            command,
                            Some(Command::Control(Control::Savepoint(_) | Control::Release(_)))
                        ),
                    };
                self.moved.push((worker, !keeps_locks));
                self.has_written |= answer.aftermath.transaction.has_altered;
            }
            Event::Ended(ending) => {
                self.has_ended = true;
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
        history: &'t mut Option<Shared<History>>,
        chooser: &'t mut dyn Chooser,
        trace: Option<&'t mut Trace>,
        splits: bool,
    ) -> Self {
        let (report, settled, lately, is_beginning, clock_error) = Default::default();
        Self {
            rules,
            counters,
            history,
            chooser,
            trace,
            report,
            settled,
            is_beginning,
            deadlocked_at: Address::MAX,
            splits,
            clock_error,
            lately,
        }
    }

    /// Puts what has been done lately down to this worker.
    pub fn attribute_to(&mut self, runtime: &mut Runtime<impl Backend>, worker: WorkerId) {
        let Lately { inputs, draws, has_read_clock, is_stamping, has_stamped, .. } =
            std::mem::take(&mut self.lately);
        let this = &mut runtime.workers[worker];
        if self.history.is_some() && !(inputs.is_empty() && draws.is_empty()) {
            self.report.inputs.extend_from_slice(&inputs);
            let memo = this.memo.get_or_insert_default();
            memo.inputs.extend(inputs);
            memo.draws.extend(draws);
        }
        self.report.has_read_clock |= has_read_clock || is_stamping;
        if self.rules.clock.ticks && (has_read_clock || has_stamped) {
            self.tick(this, has_stamped);
        }
    }

    /// A number that no other UUID was made from. Those that nobody sees leave the others' numbers alone.
    fn count_id(&mut self) -> u64 {
        let Counters { ids_drawn, unseen_ids, .. } = self.counters;
        if self.lately.draws_unseen {
            **unseen_ids += 1;
            return **unseen_ids << 32 | *ids_drawn;
        }
        *ids_drawn += 1;
        *ids_drawn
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

    const PICKS_VICTIMS: bool = true;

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
        self.attribute_to(runtime, worker);
        self.report.observe(runtime, worker, &event);
        self.remember(runtime, worker, &event);
        if let Some(trace) = &mut self.trace {
            trace.observe(runtime, worker, &event);
        }
        match event {
            Event::Slept(length) | Event::Injected(Fault::Pause(length)) => self.sleep(length),
            Event::Executing => {
                let this = &runtime.workers[worker];
                let (is_in_script, address) =
                    (this.handler.instruction(runtime.program(worker)).is_some(), this.handler.address());
                self.lately.statement = is_in_script.then(|| (this.kind, address, this.handler.database()));
                self.lately.is_stamping = is_in_script && self.rules.reading_statements[this.kind][address];
                self.lately.draws_unseen =
                    is_in_script && self.rules.influence.draws_unseen(this.kind, address);
                self.lately.has_read_clock = self.lately.is_stamping && this.state == State::Executing;
            }
            Event::Sent(message) => drop(runtime.deliver(message, None)),
            Event::Answered(answer) => {
                runtime.backend.ship_commits(answer.database, |_| 0);
                if !self.rules.defers_lost_updates {
                    self.report.findings.add_lost_updates(answer.aftermath.lost_updates.max(0) as u64);
                }
            }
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
        let number = self.chooser.pick(draw, self.is_beginning);
        self.lately.has_drawn |= self.is_beginning;
        if !self.is_beginning {
            self.lately.draws.push(number);
            match fresh_number(draw, self.counters.ids_drawn).filter(|_| self.rules.draws_afresh) {
                Some(fresh) if fresh == number => self.counters.ids_drawn += 1,
                Some(_) => self.counters.collisions = self.counters.collisions.saturating_add(1),
                None => {}
            }
        }
        number
    }

    fn read_clock(&mut self) -> i64 {
        self.lately.has_read_clock = true;
        self.now()
    }

    fn fresh_id(&mut self) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&self.count_id().to_le_bytes())
    }

    fn next_serial(&mut self) -> u64 {
        /// Above any that a setup draws.
        const FIRST: u64 = 1 << 61;
        FIRST + self.count_id()
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        let chosen = self.chooser.input(name, value.clone());
        if std::mem::take(&mut self.lately.has_drawn) || chosen != value {
            self.lately.inputs.push((name.to_owned(), chosen.clone()));
        }
        chosen
    }

    fn is_stepwise(&self) -> bool {
        true
    }

    fn pauses(&mut self, finished: Option<&[Value]>) -> bool {
        let finished = self.lately.statement.zip(finished);
        let finished =
            finished.map(|((kind, address, database), row)| FinishedRow { kind, address, database, row });
        let is_a_chance = !self.chooser.passes(finished.as_ref());
        self.report.could_pause |= is_a_chance;
        is_a_chance && self.splits
    }

    fn matched(&mut self, table: TableId, id: RowId, row: &[Value]) {
        self.report.rows_matched += 1;
        if let Some(trace) = &mut self.trace {
            trace.matched(table, id, row);
        }
    }

    fn wrote(&mut self, change: &RowChange) {
        self.report.has_written = true;
        self.lately.has_stamped |= self.lately.is_stamping;
        if let Some(trace) = &mut self.trace {
            trace.wrote(change);
        }
    }
}
