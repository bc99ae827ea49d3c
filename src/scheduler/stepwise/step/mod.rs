//! One step of a world, with everything that it sets off: woken statements, deadlock victims, the
//! local code up to each worker's next step, and the ends of requests.

mod gates;
mod senses;
mod statement;

pub use senses::Chooser;

use super::{Actor, Label, Move, State, Trace, World, micros};
use crate::analysis::{Findings, Outcome};
use crate::handler::{Action, Ending, Interpreter, Program, batch};
use crate::model::SessionId;
use crate::scenario::{Request, Trigger, When};
use crate::scheduler::schedule::Mark;
use crate::sql::Value;
use crate::sql::expr::VariableId;
use senses::Senses;

/// What a step came to.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub findings: Findings,
    /// The move could not be made: its fault found nothing to strike.
    pub is_void: bool,
    /// Its actor has to wait for its turn.
    pub is_queued: bool,
    pub could_pause: bool,
    pub is_fault: bool,
    pub ended_ok: bool,
    pub starved: bool,
    /// Whether it changed what an `always` invariant looks at.
    pub was_judged: bool,
    /// The actors that ran a statement or ended an attempt, and whether that may have freed a lock.
    pub moved: Vec<(usize, bool)>,
    /// The kind and the state of each worker as it went into a statement.
    pub statements: Vec<(usize, Interpreter)>,
}

impl Report {
    /// Whether a search counts it as a move.
    pub fn is_possible(&self) -> bool {
        !self.is_void && !self.is_queued
    }
}

struct Turn<'t, 'e> {
    world: &'t mut World<'e>,
    senses: Senses<'t>,
    report: Report,
}

impl<'e> World<'e> {
    pub fn step(&mut self, step: Move, chooser: &mut dyn Chooser, trace: Option<&mut Trace>) -> Report {
        let splits = matches!(step, Move::Actor { part: true, .. });
        let trace = trace.map(|trace| &mut *trace);
        let senses = Senses {
            chooser,
            trace,
            now: 0,
            ids_drawn: self.ids_drawn,
            is_beginning: false,
            splits,
            could_pause: false,
        };
        let mut turn = Turn { world: self, senses, report: Report::default() };
        match step {
            Move::Actor { actor, mark, .. } => turn.take(actor, mark),
            Move::Replica(replica) => turn.replicate(replica),
        }
        turn.finish()
    }
}

impl<'e> Turn<'_, 'e> {
    fn request(&self, actor: usize) -> &'e Request {
        &self.world.experiment().scenario.requests[self.world.actors[actor].kind]
    }

    fn program(&self, actor: usize) -> &'e Program {
        &self.world.experiment().programs[self.world.actors[actor].kind]
    }

    fn read_clock(&mut self, actor: usize) {
        self.senses.now = self.world.now() + self.world.actors[actor].clock_error;
    }

    fn trace(&mut self, record: impl FnOnce(&mut Trace, &mut World)) {
        if let Some(trace) = &mut self.senses.trace {
            record(trace, self.world);
        }
    }

    /// Lets those go on who can, and reports.
    fn finish(mut self) -> Report {
        while let Some(actor) = self.next_woken() {
            self.run(actor);
        }
        if let Some(actor) = (0..self.world.actors.len())
            .find(|&actor| matches!(self.world.actors[actor].state, State::Queued) && self.enter(actor))
        {
            self.act(actor, None);
            return self.finish();
        }
        self.world.ids_drawn = self.senses.ids_drawn;
        Report { could_pause: self.senses.could_pause, ..self.report }
    }

    /// Purging comes after the statements that a commit woke, and may wake more.
    fn next_woken(&mut self) -> Option<usize> {
        let (database, session) =
            self.world.cluster.databases.iter_mut().enumerate().find_map(|(id, database)| {
                let woken = database.next_woken().or_else(|| {
                    database.purge();
                    database.next_woken()
                });
                Some((id, woken?))
            })?;
        Some(self.owner(database, session))
    }

    fn owner(&self, database: usize, session: SessionId) -> usize {
        let owner =
            self.world.actors.iter().position(|actor| actor.connections.get(database) == Some(session));
        owner.expect("a session that waits has a worker")
    }

    fn replicate(&mut self, replica: usize) {
        let backlog = self.world.cluster.backlogs.iter_mut().find(|(id, _)| *id == replica);
        let Some((_, commit)) = backlog.and_then(|(_, backlog)| backlog.pop_front()) else { return };
        self.world.cluster.databases[replica].apply(&commit);
        self.trace(|trace, world| trace.replicated(world, replica));
        self.judge();
    }

    fn take(&mut self, actor: usize, mark: Option<Mark>) {
        self.report.is_fault = mark.is_some_and(Mark::is_fault);
        if self.report.is_fault {
            self.world.faults_left = self.world.faults_left.saturating_sub(1);
            // The work that it cuts short is left for another round.
            self.world.note_change();
        }
        let clock = self.world.clock;
        self.world.actors[actor].cut_off_until.take_if(|end| *end <= clock);
        self.trace(|trace, world| trace.open(world, actor));
        match (&self.world.actors[actor].state, mark) {
            (State::Idle, Some(mark @ (Mark::Drop | Mark::Duplicate))) => self.mishandle(actor, mark),
            (State::Idle, _) => self.begin(actor, mark),
            (State::Requeued, _) => self.act_in_turn(actor, mark),
            (State::Ready, _) => self.act(actor, mark),
            (State::Waiting, _) => self.time_out(actor),
            (State::Paused | State::Committing(_), _) => {
                self.trace(|trace, world| trace.statement(world, actor));
                self.run(actor);
            }
            (State::Queued | State::InBatch | State::Resting | State::Done, _) => self.report.is_void = true,
        }
    }

    fn mishandle(&mut self, actor: usize, mark: Mark) {
        let Actor { kind, ref arguments, .. } = self.world.actors[actor];
        if mark == Mark::Drop {
            self.world.actors[actor].state = State::Done;
            self.trace(|trace, world| trace.event(world, actor, "the message is lost".to_owned()));
        } else {
            let copy = self.post(kind, arguments.clone());
            self.trace(|trace, world| {
                trace.event(world, actor, format!("the message comes twice, also as {}", world.name_of(copy)))
            });
        }
    }

    fn post(&mut self, kind: usize, arguments: Vec<(VariableId, Value)>) -> Label {
        self.world.sent[kind] += 1;
        let label = Label { kind, number: self.world.sent[kind] };
        self.world.actors.push(Actor { arguments, ..Actor::new(self.world.rules.0, label, 1) });
        label
    }

    fn begin(&mut self, actor: usize, mark: Option<Mark>) {
        if let (Trigger::Every(period), None) = (&self.request(actor).trigger, self.world.wind_down) {
            self.world.pass(micros(*period));
        }
        self.read_clock(actor);
        self.senses.is_beginning = true;
        self.world.actors[actor].begin(self.world.rules.0, &mut self.senses);
        self.senses.is_beginning = false;
        self.act_in_turn(actor, mark);
    }

    fn act_in_turn(&mut self, actor: usize, mark: Option<Mark>) {
        if self.enter(actor) {
            return self.act(actor, mark);
        }
        self.world.actors[actor].state = State::Queued;
        self.report.is_queued = true;
        self.trace(|trace, world| trace.queued(world, actor));
    }

    fn act(&mut self, actor: usize, mark: Option<Mark>) {
        let (faults, program) = (&self.request(actor).faults, self.program(actor));
        self.read_clock(actor);
        if mark != Some(Mark::Crash) {
            self.world.actors[actor].worker.settle(program, &mut self.senses);
        }
        match mark {
            Some(Mark::Begin) => {
                return self.trace(|trace, world| trace.event(world, actor, "reads the clock".to_owned()));
            }
            Some(Mark::Crash) => {
                self.trace(|trace, world| trace.event(world, actor, "crashes".to_owned()));
                return self.end_attempt(actor, None);
            }
            Some(Mark::Pause) => {
                self.world.pass(micros(faults.pause_for.mean()));
                return self.trace(|trace, world| {
                    trace.event(world, actor, format!("is paused for {}", faults.pause_for))
                });
            }
            Some(Mark::ClockStep) => {
                self.world.actors[actor].clock_error -= micros(faults.clock_step_by);
                return self.trace(|trace, world| {
                    trace.event(world, actor, format!("its clock steps back {:?}", faults.clock_step_by))
                });
            }
            _ => {}
        }
        self.trace(|trace, world| trace.statement(world, actor));
        let action = self.world.actors[actor].worker.next(program, &mut self.senses);
        self.report.is_void |= mark.is_some() && !matches!(action, Action::Sql { .. });
        match action {
            Action::Sql { database, .. } => return self.issue(actor, database, mark),
            Action::Sleep(length) => {
                self.world.pass(micros(length.mean()));
                self.trace(|trace, world| trace.event(world, actor, format!("SLEEP {length}")));
            }
            Action::Effect { name, value } => {
                let name = &self.world.experiment().effects[name];
                self.world.cluster.ledger.effect(name, self.world.actors[actor].number, &value);
                self.trace(|trace, world| trace.effect(world, actor, name, &value));
                self.judge();
            }
            Action::Send { program: kind, arguments } => {
                let message = self.post(kind, arguments);
                self.trace(|trace, world| trace.sent(world, actor, message));
            }
            Action::JoinBatch | Action::EndBatch(_) => {}
            Action::End(ending) => {
                self.trace(|trace, world| trace.event(world, actor, "has nothing to do".to_owned()));
                return self.end_attempt(actor, Some(ending));
            }
        }
        self.carry_on(actor);
    }

    /// Runs an actor's local code up to its next step, through the end of its attempt if need be.
    fn carry_on(&mut self, actor: usize) {
        let program = self.program(actor);
        self.read_clock(actor);
        let this = &mut self.world.actors[actor];
        this.worker.settle(program, &mut self.senses);
        while self.world.actors[actor].worker.has_ended(program) {
            let worker = &mut self.world.actors[actor].worker;
            match worker.next(program, &mut self.senses) {
                Action::JoinBatch => worker.commit_batch(),
                Action::EndBatch(error) => self.end_batch(actor, error.as_ref()),
                Action::End(ending) => return self.end_attempt(actor, Some(ending)),
                _ => unreachable!("the worker has no step left"),
            }
        }
    }

    /// `None` is a crash.
    fn end_attempt(&mut self, actor: usize, ending: Option<Ending>) {
        let (request, program, rules) = (self.request(actor), self.program(actor), self.world.rules.0);
        let this = &mut self.world.actors[actor];
        let closing = self.world.cluster.closing(&this.connections, Ending::is_orderly(ending.as_ref()));
        for (database, session) in closing.iter() {
            self.world.cluster.databases[database].disconnect(session);
            this.connections.remove(database);
            self.report.moved.push((actor, true));
        }
        if ending.is_none() && program.is_batched {
            self.end_batch(actor, Some(&batch::rolled_back()));
        }
        let this = &self.world.actors[actor];
        let retries = Ending::wants_retry(ending.as_ref(), &request.faults)
            && rules.retries.is_none_or(|limit| this.retries < limit);
        self.trace(|trace, world| trace.ended(world, actor, ending.as_ref(), retries));
        let this = &mut self.world.actors[actor];
        if retries {
            this.retries += u32::from(rules.retries.is_some());
            if program.is_batched {
                this.state = State::Requeued;
            }
            return this.worker.restart(program);
        }
        self.report.starved |= matches!(ending, Some(Ending::Retry(_)));
        let (outcome, value, error) = self.report.findings.conclude(&request.name, ending);
        if !matches!(request.trigger, Trigger::Every(_)) {
            self.report.ended_ok |= outcome == Outcome::Ok;
            self.world.cluster.ledger.request(&request.name, this.number, outcome, &value, error);
        }
        this.await_next_request(rules);
        self.judge();
    }

    fn judge(&mut self) {
        self.report.was_judged = true;
        let broken = self.world.broken(When::Always);
        self.trace(|trace, world| trace.judged(world, &broken));
        broken.into_iter().for_each(|finding| self.report.findings.add(finding));
    }
}
