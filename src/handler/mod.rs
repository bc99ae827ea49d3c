//! What a request runs: its script, compiled, and a resumable interpreter for it.
//!
//! An [`Interpreter`] is a little plain data; it does no I/O and knows no time.
//! Asked for its next [`Action`], it runs its script up to the next thing that others could see.

mod application;
pub mod batch;
mod compile;
mod environment;
mod host;
pub mod lineage;
pub mod program;

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

pub use application::Sequel;
pub use compile::{Compiled, LostUpdates, Options, compile, ignores_its_reads};
pub use environment::{Draw, EPOCH, Environment, RandomSource};
pub use host::{Plain, Response, prepared_rows};
pub use program::Program;

use crate::fingerprint::Unhashed;
use crate::limits;
use crate::model::{Reply, TransactionStatus};
use crate::plan::{Command, OpaqueCommand};
use crate::scenario::Faults;
use crate::script::{Delay, Sql};
use crate::source::Span;
use crate::sql::expr::{ColumnRef, Env, Expr, QueryId, Special, VariableId};
use crate::sql::{Condition, Dialect, Row, SqlError, Value, same_name};
use lineage::{Position, Reads, SmallSet};
use program::{Address, Assign, Form, ITERATION, Op, ROWS, Statement, WORKER};

#[derive(Clone, Debug, Default, Hash)]
pub struct Interpreter {
    address: Address,
    variables: SmallVec<[Value; 6]>,
    /// The database that its statements go to.
    database: usize,
    /// One bit for each database in which it has a transaction open.
    open: u64,
    /// Set once the script has ended, while those transactions are still being closed.
    ending: Option<Ending>,
    /// For each `FOR EACH` that it is inside, the rows to come, last first.
    loops: Vec<Vec<Vec<(VariableId, Value)>>>,
    /// For each `CATCH` that it is inside, the error.
    caught: Vec<Failure>,
    reads: Reads,
    batch: Option<Box<batch::Membership>>,
    /// The rows that this attempt has looked at.
    rows_examined: Unhashed<u32>,
}

/// What a handler does next.
#[derive(Clone)]
pub enum Action {
    /// To be answered with [`Interpreter::answer`]. Until then, the worker asks for it again.
    Sql {
        database: usize,
    },
    Sleep(Delay),
    Effect {
        name: usize,
        value: Value,
    },
    Send {
        program: usize,
        arguments: Arguments,
    },
    /// Its part of a batch is done: the next member takes over, or it commits.
    JoinBatch,
    /// Its batch has committed or failed, and all members must be told.
    EndBatch(Option<SqlError>),
    End(Ending),
}

/// What a message brings to the request that takes it.
#[derive(Clone, Debug, Default, Hash)]
pub struct Arguments {
    pub values: Vec<(VariableId, Value)>,
    /// The sender's reads that the values come from.
    reads: Option<Box<Reads>>,
}

/// How an attempt ends.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Ending {
    Ok(Value),
    Rejected(Value),
    /// By `RETRY`, or by an error that the strategy retries on.
    Retry(Option<Failure>),
    Failed(Failure),
    /// It loops without ever taking a step.
    Stuck,
    /// By a fault, and never by the script.
    Crashed,
}

impl Ending {
    /// Whether the script itself chose to end.
    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Ok(_) | Self::Rejected(_) | Self::Retry(None))
    }

    #[inline]
    pub fn wants_retry(&self, faults: &Faults) -> bool {
        matches!(self, Self::Retry(_)) || (faults.retry_on_crash && matches!(self, Self::Crashed))
    }

    /// The error that ended the attempt, if one did.
    pub fn condition(&self) -> Option<Condition> {
        let (Self::Failed(failure) | Self::Retry(Some(failure))) = self else { return None };
        Some(failure.error.condition())
    }
}

/// An error, and the statement that raised it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Failure {
    pub error: SqlError,
    pub span: Option<Span>,
}

impl Interpreter {
    pub fn new(program: &Program, number: usize) -> Self {
        let mut variables = smallvec::smallvec![Value::Null; program.variables.len()];
        variables[WORKER] = Value::Int(number as i64);
        Self { variables, ..Self::default() }
    }

    /// Starts a request, with a message's `arguments` if one brought it.
    #[inline]
    pub fn begin(
        &mut self,
        program: &Program,
        iteration: u64,
        arguments: &Arguments,
        environment: &mut impl Environment,
    ) {
        self.restart(program);
        self.variables[ITERATION] = Value::Int(iteration as i64);
        for (variable, value) in &arguments.values {
            self.variables[*variable] = value.clone();
        }
        for (variable, input) in &program.inputs {
            match self.evaluate(input, environment) {
                Ok(value) => {
                    self.variables[*variable] = environment.input(&program.variables[*variable], value)
                }
                Err(error) => return self.give_up(program, Failure { error, span: None }),
            }
        }
        let (at, reads) = self.position(program);
        reads.begin(arguments.reads.as_deref(), at);
    }

    /// Starts the script again, with the same inputs.
    #[inline]
    pub fn restart(&mut self, program: &Program) {
        (self.address, self.database, self.open, self.ending) = (0, 0, 0, None);
        self.variables[ROWS] = Value::Int(0);
        self.variables[program.kept..].fill_with(|| Value::Null);
        self.reads.restart();
        *self.rows_examined = 0;
        self.batch = program.is_batched.then(Box::default);
    }

    /// The request's queue.
    pub fn key(&mut self, program: &Program, environment: &mut impl Environment) -> Value {
        let key = program.key.as_ref().map_or(Ok(Value::Null), |key| self.evaluate(key, environment));
        key.unwrap_or_else(|error| {
            self.give_up(program, Failure { error, span: None });
            Value::Null
        })
    }

    #[inline]
    pub fn next(&mut self, program: &Program, environment: &mut impl Environment) -> Action {
        let mut budget = limits::LOCAL_STEPS;
        loop {
            self.settle_within(&mut budget, program, environment);
            if let Some((database, statement)) = self.statement(program) {
                if self.ending.is_none() {
                    self.reach(program);
                }
                if statement.forms[database].is_some() {
                    return Action::Sql { database };
                }
                let message = "the database in use has no such table or column";
                self.raise(program, SqlError::new(Condition::UndefinedTable, message));
            } else if let Some(action) = self
                .batch
                .as_mut()
                .filter(|_| self.ending.is_some())
                .and_then(|batch| batch.next(self.open != 0))
            {
                return action;
            } else if let Some(ending) = self.ending.take() {
                return Action::End(ending);
            } else {
                match self.act(program, environment) {
                    Ok(action) => return action,
                    Err(error) => self.raise(program, error),
                }
            }
        }
    }

    /// The SQL statement that it has settled on, and its database.
    #[inline]
    pub fn statement<'p>(&self, program: &'p Program) -> Option<(usize, &'p Statement)> {
        let closing = match (&self.ending, &program.code[self.address].op) {
            (None, Op::Sql(statement)) => return Some((self.database, statement)),
            (None, _) => return None,
            (Some(ending), _) if let Some(batch) = &self.batch => batch.closing(program, ending)?,
            (Some(Ending::Ok(_)), _) => &program.commit,
            (Some(_), _) => &program.rollback,
        };
        (self.open != 0).then_some((self.open.trailing_zeros() as usize, closing))
    }

    /// The text of that statement, with its variables filled in.
    pub fn statement_text(&self, program: &Program, dialect: Dialect) -> Option<String> {
        if program.goes_to_application() {
            return self.announcement(program).map(str::to_owned);
        }
        let value = |name: &str| match program.variables.iter().rposition(|known| known == name) {
            Some(variable) => Some(self.variables[variable].clone()),
            None => program.constants.get(name).cloned(),
        };
        Some(self.statement(program)?.1.sql.filled_in(&value, dialect))
    }

    /// The database that its statement goes to.
    #[inline]
    pub fn database(&self) -> usize {
        if self.ending.is_none() { self.database } else { self.open.trailing_zeros() as usize }
    }

    /// The instruction that it is at, unless the script has ended.
    #[inline]
    pub fn instruction<'p>(&self, program: &'p Program) -> Option<&'p program::Instruction> {
        self.ending.is_none().then(|| &program.code[self.address])
    }

    /// Whether the attempt has no step left.
    pub fn has_ended(&self, program: &Program) -> bool {
        self.ending.is_some()
            && self.statement(program).is_none()
            && !self.batch.as_ref().is_some_and(|batch| batch.has_steps_left())
    }

    /// A copy that can only tell its statement and that statement's values, and so is cheap to keep.
    pub fn at_its_statement(&self) -> Self {
        let Self { address, database, open, .. } = *self;
        let (variables, ending, batch) = (self.variables.clone(), self.ending.clone(), self.batch.clone());
        Self { address, variables, database, open, ending, batch, ..Self::default() }
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// For whoever runs its statements somewhere other than on the model.
    pub fn reads(&mut self) -> &mut Reads {
        &mut self.reads
    }

    /// Where the script is, beside the reads that are judged from there.
    #[inline]
    pub fn position<'a>(&'a mut self, program: &'a Program) -> (Position<'a>, &'a mut Reads) {
        let Self { address, database, .. } = *self;
        (Position { program, address, database, variables: &self.variables }, &mut self.reads)
    }

    pub fn variables(&self) -> &[Value] {
        &self.variables
    }

    /// The instruction that it is about to run.
    #[inline]
    fn reach<'p>(&self, program: &'p Program) -> &'p program::Instruction {
        let instruction = &program.code[self.address];
        if !instruction.was_reached.load(Relaxed) {
            instruction.was_reached.store(true, Relaxed);
        }
        instruction
    }

    fn act(&mut self, program: &Program, environment: &mut impl Environment) -> Result<Action, SqlError> {
        let instruction = self.reach(program);
        let action = match &instruction.op {
            Op::Sleep(delay) => Action::Sleep(*delay),
            Op::SleepFor(length) => Action::Sleep(delay_of(&self.evaluate(length, environment)?)?),
            Op::Effect { name, value } => {
                Action::Effect { name: *name, value: self.evaluate(value, environment)? }
            }
            Op::Send { program: receiver, arguments } => {
                let values = arguments
                    .iter()
                    .map(|(variable, value)| Ok((*variable, self.evaluate(value, environment)?)));
                let values = values.collect::<Result<_, SqlError>>()?;
                let (at, reads) = self.position(program);
                let arguments = Arguments { values, reads: reads.forward(at, *receiver) };
                reads.answered(at, at.address + 1, []);
                Action::Send { program: *receiver, arguments }
            }
            _ => unreachable!("a worker settles on a step"),
        };
        self.address += 1;
        Ok(action)
    }

    /// Runs up to the next step, or the end.
    #[inline]
    pub fn settle(&mut self, program: &Program, environment: &mut impl Environment) {
        self.settle_within(&mut { limits::LOCAL_STEPS }, program, environment);
    }

    #[inline]
    fn settle_within(&mut self, budget: &mut u32, program: &Program, environment: &mut impl Environment) {
        while self.ending.is_none()
            && (!program.code[self.address].op.is_step() || self.must_hold_back(program))
        {
            if let Err(error) = self.run_local(program, environment) {
                self.raise(program, error);
            }
            *budget -= 1;
            if *budget == 0 {
                (self.ending, self.open) = (Some(Ending::Stuck), 0);
            }
        }
    }

    #[inline]
    fn run_local(&mut self, program: &Program, environment: &mut impl Environment) -> Result<(), SqlError> {
        let instruction = self.reach(program);
        let mut next = self.address + 1;
        match &instruction.op {
            Op::Let { variable, value } => {
                self.variables[*variable] = self.evaluate(value, environment)?;
                if instruction.draws {
                    self.answered(program, next, [*variable]);
                }
            }
            Op::Jump(to) => next = *to,
            Op::JumpUnless { condition, to } => {
                if !condition.test(&mut Local { variables: &self.variables, environment })? {
                    next = *to;
                }
                if instruction.draws {
                    self.answered(program, next, []);
                }
            }
            Op::NextRow { exit } => next = self.bind_next_row(program, instruction.depth.loops - 1, *exit),
            Op::Use(name) => {
                let name = self.evaluate(name, environment)?.to_string();
                let found = program.databases.iter().position(|known| same_name(known, &name));
                let missing =
                    || SqlError::new(Condition::UndefinedObject, format!("there is no database `{name}`"));
                self.database = found.ok_or_else(missing)?;
            }
            Op::Raise => self.throw(program, self.caught[instruction.depth.handlers - 1].clone()),
            Op::Return(value) => self.ending = Some(Ending::Ok(self.evaluate(value, environment)?)),
            Op::Reject(reason) => self.ending = Some(Ending::Rejected(self.evaluate(reason, environment)?)),
            Op::Retry => self.ending = Some(Ending::Retry(None)),
            _ => return self.hold_back(program, environment),
        }
        if self.ending.is_none() && !matches!(instruction.op, Op::Raise) {
            self.address = next;
        }
        Ok(())
    }

    /// Takes the result of its statement, and what has become of its transaction there.
    #[inline]
    pub fn answer(
        &mut self,
        program: &Program,
        result: Result<&mut Response, SqlError>,
        standing: TransactionStatus,
    ) {
        let (database, statement) = self.statement(program).expect("the worker asked for a statement");
        self.open = self.open & !(1 << database) | u64::from(standing.changes.is_some()) << database;
        let two_phase =
            if let (Sql::TwoPhase(step, _), Ok(_)) = (&statement.sql, &result) { Some(*step) } else { None };
        match (result, &statement.forms[database]) {
            (result, _)
                if self.ending.is_some()
                    && let Some(batch) = &mut self.batch =>
            {
                batch.closed(result.map(drop))
            }
            (Err(error), _) => self.raise(program, error),
            (Ok(response), Some(form)) if self.ending.is_none() => {
                match self.take_response(program, statement.is_loop, form, response) {
                    Ok(()) => self.address += 1,
                    Err(error) => self.raise(program, error),
                }
            }
            (Ok(_), _) => {}
        }
        match two_phase {
            Some(step) => self.reads.settle_prepared(database, step),
            None => self.reads.settle(database, standing),
        }
    }

    #[cold]
    fn bind_by_name(
        &mut self,
        program: &Program,
        command: &OpaqueCommand,
        is_loop: bool,
        response: &Response,
    ) {
        let assign = |(name, variable): &(String, VariableId)| {
            let column = response.columns.iter().position(|column| column.to_lowercase() == *name)?;
            Some(Assign { column, variable: *variable, from: SmallSet::default() })
        };
        let assigns: Vec<Assign> = command.outputs.iter().filter_map(assign).collect();
        if is_loop {
            self.enter_loop(program, &assigns, &response.reply, response.columns.len().max(1));
        }
        self.bind_first_row(&assigns, &response.reply);
    }

    #[inline]
    fn bind_first_row(&mut self, assigns: &[Assign], reply: &Reply) {
        self.variables[ROWS] = Value::Int(reply.count as i64);
        for assign in assigns {
            self.variables[assign.variable] = reply.values.get(assign.column).cloned().unwrap_or_default();
        }
    }

    #[inline]
    fn take_response(
        &mut self,
        program: &Program,
        is_loop: bool,
        form: &Form,
        response: &Response,
    ) -> Result<(), SqlError> {
        if let Command::Opaque(command) = &form.command {
            self.bind_by_name(program, command, is_loop, response);
        }
        let (Some(plan), Response { reply, sightings, .. }) = (form.command.plan(), response) else {
            return Ok(());
        };
        if is_loop {
            self.enter_loop(program, &form.assigns, reply, plan.columns.len());
        }
        self.bind_first_row(&form.assigns, reply);
        let (at, reads) = self.position(program);
        reads.answered(at, at.address + 1, form.assigns.iter().map(|assign| assign.variable).chain([ROWS]));
        reads.absorb(at, form, sightings, is_loop.then(|| reply.values.len() / plan.columns.len()))
    }

    /// Tells the lost-update rule a result that it could not compute again.
    fn answered(&mut self, program: &Program, next: Address, set: impl IntoIterator<Item = VariableId>) {
        let (at, reads) = self.position(program);
        reads.answered(at, next, set);
    }

    /// Gives the address to go on from, which is `exit` if the loop at this `depth` has no row left.
    fn bind_next_row(&mut self, program: &Program, depth: usize, exit: Address) -> Address {
        let Some(row) = self.loops[depth].pop() else {
            self.answered(program, exit, []);
            return exit;
        };
        row.iter().for_each(|(variable, value)| self.variables[*variable] = value.clone());
        let remaining = self.loops[depth].len();
        let (at, reads) = self.position(program);
        reads.enter_row(at, remaining);
        reads.answered(at, at.address + 1, row.iter().map(|&(variable, _)| variable));
        self.address + 1
    }

    fn enter_loop(&mut self, program: &Program, assigns: &[Assign], reply: &Reply, width: usize) {
        let bound = |row: &[Value]| {
            assigns.iter().map(|assign| (assign.variable, row[assign.column].clone())).collect()
        };
        self.loops.resize(program.code[self.address].depth.loops, Vec::new());
        self.loops.push(reply.values.chunks(width).rev().map(bound).collect());
    }

    fn raise(&mut self, program: &Program, error: SqlError) {
        self.throw(program, Failure { error, span: program.code[self.address].span });
    }

    fn throw(&mut self, program: &Program, failure: Failure) {
        let mut within = self.instruction(program).and_then(|instruction| instruction.within);
        within.take_if(|_| failure.error.condition().is_a_refusal());
        while let Some(block) = within.map(|id| &program.tries[id]) {
            let catches = |conditions: &Option<Vec<_>>| {
                conditions.as_ref().is_none_or(|list| list.contains(&failure.error.condition()))
            };
            if let Some((_, handler)) = block.handlers.iter().find(|(conditions, _)| catches(conditions)) {
                self.answered(program, *handler, []);
                self.address = *handler;
                self.caught.truncate(block.depth.handlers);
                return self.caught.push(failure);
            }
            within = block.within;
        }
        self.give_up(program, failure);
    }

    /// Ends the attempt on an uncaught error. Its connections are closed, which rolls them back, unless
    /// they are a batch's.
    fn give_up(&mut self, program: &Program, failure: Failure) {
        let retries = program.retry_on.contains(&failure.error.condition());
        self.ending = Some(if retries { Ending::Retry(Some(failure)) } else { Ending::Failed(failure) });
        if self.batch.is_none() {
            self.open = 0;
        }
    }

    #[inline]
    pub fn evaluate(&self, value: &Expr, environment: &mut impl Environment) -> Result<Value, SqlError> {
        value.eval(&mut Local { variables: &self.variables, environment })
    }

    /// Clears all that can no longer matter, so that workers which will behave alike are alike.
    /// One that `begins_again` keeps what a new request needs.
    pub fn forget_the_past(&mut self, program: &Program, is_running: bool, begins_again: bool) {
        if !is_running {
            self.restart(program);
        }
        let instruction = &program.code[self.address];
        let is_live = |variable: VariableId| {
            (is_running && instruction.live[variable])
                || (variable == WORKER && begins_again && program.needed_at_start[WORKER])
        };
        for variable in (0..self.variables.len()).filter(|&variable| !is_live(variable)) {
            self.variables[variable] = Value::Null;
        }
        self.loops.truncate(instruction.depth.loops);
        self.caught.truncate(instruction.depth.handlers);
        self.reads.forget_the_past(program, self.address, is_running);
    }
}

/// The length of a `SLEEP`: an interval, a duration as text, or a number of seconds.
fn delay_of(value: &Value) -> Result<Delay, SqlError> {
    let seconds = value.as_duration().map(|length| length.as_secs_f64());
    let text = match (value, seconds.or_else(|| value.as_f64())) {
        (Value::Text(text), _) => text.to_string(),
        (_, Some(seconds)) => format!("{:.6}s", seconds.max(0.0)),
        (other, None) => other.to_string(),
    };
    text.parse().map_err(|reason: String| SqlError::new(Condition::InvalidParameterValue, reason))
}

/// Where the expressions outside SQL statements are evaluated.
struct Local<'a, O> {
    variables: &'a [Value],
    environment: &'a mut O,
}

impl<O: Environment> Env for Local<'_, O> {
    type Stop = SqlError;

    fn column(&self, _: ColumnRef) -> &Value {
        unreachable!("binding refuses columns outside SQL")
    }

    fn variable(&self, variable: VariableId) -> &Value {
        &self.variables[variable]
    }

    fn subquery(&mut self, _: QueryId, _: usize) -> Result<triomphe::Arc<Vec<Row>>, SqlError> {
        unreachable!("binding refuses subqueries outside SQL")
    }

    fn special(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError> {
        environment::call(self.environment, function, arguments)
    }
}
