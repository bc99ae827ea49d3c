//! One step of a world, with everything that it sets off: woken statements, deadlock victims, the
//! local code up to each worker's next step, and the ends of requests.

use super::context::{Chooser, Report, StepContext};
use super::trace::Trace;
use super::{Move, World};
use crate::analysis::{Nanos, micros, nanos};
use crate::backend::{Backend, Connection, Execution};
use crate::handler::{Action, Ending, Environment, Response};
use crate::plan::{Command, Plan};
use crate::runtime::{Fault, Loss, Message, Reach, Runtime, State, WorkerId};
use crate::scenario::Trigger;
use crate::scheduler::schedule::Mark;

struct Step<'t, 'e, B> {
    runtime: &'t mut Runtime<'e, B>,
    context: StepContext<'t>,
}

impl<B: Backend> World<'_, B> {
    pub fn step(&mut self, step: Move, chooser: &mut dyn Chooser, trace: Option<&mut Trace>) -> Report {
        let (is_fault, splits) = match step {
            Move::Worker { mark, part, .. } => (mark.is_some_and(Mark::is_fault), part),
            Move::Replica(_) => (false, false),
        };
        if is_fault {
            self.faults_left = self.faults_left.saturating_sub(1);
            self.runtime.cut_round_short();
        }
        let trace = trace.map(|trace| &mut *trace);
        let context =
            StepContext::new(self.rules.0, &mut self.counters, &mut self.history, chooser, trace, splits);
        let mut this = Step { runtime: &mut self.runtime, context };
        this.context.start_clock();
        if is_fault {
            this.context.edit_history(|history| history.is_disturbed = true);
        }
        match step {
            Move::Worker { worker, mark, .. } => this.take(worker, mark),
            Move::Replica(replica) => this.replicate(replica),
        }
        this.finish();
        Report { is_fault, ..this.context.report }
    }
}

impl<B: Backend> Step<'_, '_, B> {
    fn trace(&mut self, record: impl FnOnce(&mut Trace, &Runtime<B>)) {
        if let Some(trace) = &mut self.context.trace {
            record(trace, self.runtime);
        }
    }

    /// Lets those go on who can.
    fn finish(&mut self) {
        let mut losers = Vec::new();
        loop {
            while let Some(worker) = self.next_woken(&mut losers) {
                self.execute(worker);
            }
            let mut workers = 0..self.runtime.workers.len();
            match workers
                .find(|&worker| self.runtime.workers[worker].state == State::Queued && self.admit(worker))
            {
                Some(worker) => self.act(worker, None),
                None => return,
            }
        }
    }

    /// Statements that are woken together race. Any may win, and the others keep their order as `losers`, until
    /// more are woken.
    fn choose_first_woken(&mut self, database: usize, losers: &[Connection]) {
        let woken = self.runtime.backend.woken(database);
        if woken.len() > 1 && woken.iter().any(|connection| !losers.contains(connection)) {
            let owners = woken.into_iter().filter_map(|connection| self.runtime.owner(connection));
            let labels: Vec<_> = owners.map(|worker| *self.runtime.workers[worker].label).collect();
            let place = self.context.chooser.one_of(Mark::First, &labels);
            self.runtime.backend.wake_first(database, place);
        }
    }

    /// Purging comes after the statements that a commit woke, and may wake more.
    fn next_woken(&mut self, losers: &mut Vec<Connection>) -> Option<WorkerId> {
        (0..self.runtime.experiment().databases.len()).find_map(|database| {
            if self.runtime.backend.woken(database).is_empty() {
                self.runtime.backend.purge(database, || self.context.chooser.purge_lags());
            }
            self.choose_first_woken(database, losers);
            let winner = self.runtime.next_woken(database)?;
            *losers = self.runtime.backend.woken(database);
            Some(winner)
        })
    }

    fn replicate(&mut self, replica: usize) {
        self.runtime.backend.apply_next_commit(replica);
        self.trace(|trace, runtime| trace.replicated(runtime.experiment(), replica));
        self.context.judge(self.runtime);
    }

    fn take(&mut self, worker: WorkerId, mark: Option<Mark>) {
        self.runtime.heal(worker, self.time());
        self.trace(|trace, runtime| trace.open(runtime, worker));
        match (self.runtime.workers[worker].state, mark) {
            (State::Idle, Some(Mark::Drop)) => {
                self.runtime.workers[worker].retire(self.context.rules.experiment);
                self.trace(|trace, runtime| trace.lost(runtime, worker));
            }
            (State::Idle, Some(Mark::Duplicate)) => self.duplicate(worker),
            (State::Idle, _) => self.begin(worker, mark),
            (State::Arrived, _) => self.act_if_admitted(worker, mark),
            (State::Ready, _) => self.act(worker, mark),
            (State::Blocked, _) => self.runtime.time_out(worker),
            (State::Paused | State::Committing, _) => {
                match self.context.rules.is_on_server {
                    true => self.trace(|trace, runtime| trace.note(runtime, worker, "its statement commits")),
                    false => self.trace(|trace, runtime| trace.statement(runtime, worker)),
                }
                self.execute(worker);
            }
            _ => self.context.report.is_void = true,
        }
    }

    /// The time since the start, in which partitions are measured.
    fn time(&self) -> Nanos {
        self.context.counters.clock.cast_unsigned().saturating_mul(1000)
    }

    fn duplicate(&mut self, worker: WorkerId) {
        let this = &self.runtime.workers[worker];
        let copy = self.runtime.deliver(Message { kind: this.kind, arguments: this.arguments.clone() }, None);
        self.trace(|trace, runtime| {
            trace.note(
                runtime,
                worker,
                format!("the message comes twice, also as {}", runtime.name_of(copy)),
            );
        });
    }

    fn begin(&mut self, worker: WorkerId, mark: Option<Mark>) {
        if let (Trigger::Every(period), false) =
            (&self.runtime.request(worker).trigger, self.runtime.is_winding_down())
        {
            self.context.pass(micros(*period));
        }
        self.context.is_beginning = true;
        self.runtime.begin(worker, &mut self.context);
        self.context.is_beginning = false;
        self.context.attribute_to(self.runtime, worker);
        self.act_if_admitted(worker, mark);
    }

    /// A request takes its place and its turn together or not at all, so that waiting leaves no trace.
    fn admit(&mut self, worker: WorkerId) -> bool {
        let is_in =
            self.runtime.has_place_for(worker) && self.runtime.take_turn(worker, &mut self.context).is_ok();
        if is_in {
            self.runtime.take_place(worker);
        }
        is_in
    }

    fn act_if_admitted(&mut self, worker: WorkerId, mark: Option<Mark>) {
        if self.runtime.workers[worker].state == State::Ready || self.admit(worker) {
            return self.act(worker, mark);
        }
        self.runtime.workers[worker].state = State::Queued;
        self.context.report.is_queued = true;
        self.trace(|trace, runtime| trace.queued(runtime, worker));
    }

    fn act(&mut self, worker: WorkerId, mark: Option<Mark>) {
        if mark == Some(Mark::Crash) {
            self.trace(|trace, runtime| trace.note(runtime, worker, "crashes"));
            return self.perform(worker, Action::End(Ending::Crashed));
        }
        self.settle(worker);
        let fault = match mark {
            Some(Mark::Begin) => {
                return self.trace(|trace, runtime| trace.note(runtime, worker, "reads the clock"));
            }
            Some(Mark::Pause) => Fault::Pause(self.runtime.request(worker).faults.pause_for),
            Some(Mark::ClockStep) => Fault::ClockStep,
            _ => return self.take_action(worker, mark),
        };
        self.runtime.inject(worker, fault, &mut self.context);
    }

    fn take_action(&mut self, worker: WorkerId, mark: Option<Mark>) {
        self.trace(|trace, runtime| trace.statement(runtime, worker));
        let action = self.runtime.next_action(worker, &mut self.context);
        match action {
            Action::Sql { .. } => {
                self.perform(worker, action);
                return self.issue(worker, mark);
            }
            Action::End(_) => {
                self.trace(|trace, runtime| trace.note(runtime, worker, "has nothing to do"));
                self.perform(worker, action);
            }
            Action::JoinBatch | Action::EndBatch(_) => self.carry_on(worker),
            _ => {
                self.perform(worker, action);
                self.carry_on(worker);
            }
        }
        self.context.report.is_void |= mark.is_some();
    }

    fn perform(&mut self, worker: WorkerId, action: Action) {
        self.runtime.perform(worker, action, &mut self.context);
        let mut settled = std::mem::take(&mut self.context.settled);
        settled.sort_unstable();
        settled.into_iter().for_each(|member| self.carry_on(member));
        self.context.rules.begin_if_unseen(&mut self.runtime.workers[worker]);
    }

    fn settle(&mut self, worker: WorkerId) {
        self.runtime.settle(worker, &mut self.context);
        self.context.attribute_to(self.runtime, worker);
    }

    /// Runs a worker's local code up to its next step, through the end of its attempt if need be.
    fn carry_on(&mut self, worker: WorkerId) {
        self.settle(worker);
        while self.runtime.workers[worker].handler.has_ended(self.runtime.program(worker)) {
            let action = self.runtime.next_action(worker, &mut self.context);
            let is_last = matches!(action, Action::End(_));
            self.perform(worker, action);
            if is_last {
                return;
            }
        }
    }

    fn issue(&mut self, worker: WorkerId, mark: Option<Mark>) {
        let reach = self.runtime.transmit(worker, self.time());
        if let Some(mark) = mark {
            self.context.report.is_void |= reach != Reach::Exposed;
            let loss = if mark == Mark::Unreachable { Loss::Request } else { Loss::Response };
            let length = self.runtime.request(worker).faults.unreachable_for;
            let until = length.map(|length| self.time().saturating_add(nanos(length.mean())));
            self.runtime.inject(worker, Fault::Partition { loss, until }, &mut self.context);
        }
        self.execute(worker);
    }

    /// Runs a worker's statement as far as it goes.
    fn execute(&mut self, worker: WorkerId) {
        if self.runtime.workers[worker].state == State::Committing {
            self.runtime.resume_commit(worker, &mut self.context);
            return self.carry_on(worker);
        }
        let mut response = Response::default();
        match self.runtime.execute(worker, &mut response, &mut self.context) {
            Execution::Done => {}
            Execution::Commits { .. } if self.commit_shows(worker) && self.context.pauses(None) => {
                return self.runtime.defer_commit(worker, Box::new(response), &mut self.context);
            }
            Execution::Commits { .. } => self.runtime.commit(worker, &mut response, &mut self.context),
            Execution::Blocked | Execution::Paused | Execution::Pending => {
                return self.runtime.break_deadlocks(worker, &mut self.context);
            }
        }
        self.carry_on(worker);
    }

    /// Whether anyone could notice the moment between a worker's statement and its own commit.
    fn commit_shows(&self, worker: WorkerId) -> bool {
        let shows = |plan: &Plan| !plan.never_waits && (plan.divisible || self.context.rules.overlap_shows);
        self.context.rules.is_on_server
            || self.runtime.command(worker).and_then(Command::plan).is_some_and(shows)
    }
}
