//! What a request runs: its script, compiled, and a resumable interpreter for it.
//!
//! An [`Interpreter`] is a little plain data; it does no I/O and knows no time.
//! Asked for its next [`Action`], it runs its script up to the next thing that others could see.

mod action;
mod application;
pub mod batch;
mod compile;
mod environment;
mod host;
pub mod lineage;
mod loops;
pub mod program;
mod results;

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

pub use action::{Action, Arguments, Ending, Failure};
pub use application::Sequel;
pub use compile::{Compiled, LostUpdates, Options, compile, ignores_its_reads};
pub use environment::{Draw, EPOCH, Environment, RandomSource};
pub use host::{Plain, Response, prepared_rows};
pub use loops::Headway;
pub use program::Program;

use crate::fingerprint::Unhashed;
use crate::limits;
use crate::script::Delay;
use crate::sql::expr::{Expr, VariableId};
use crate::sql::{Condition, Dialect, SqlError, Value, same_name};
use environment::Local;
use lineage::{Position, Reads};
use program::{Address, ITERATION, Op, ROWS, Statement, WORKER};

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
    /// Each `FOR EACH` that it is inside, the outermost first.
    loops: Vec<loops::Loop>,
    /// For each `CATCH` that it is inside, the error.
    caught: Vec<Failure>,
    reads: Reads,
    batch: Option<Box<batch::Membership>>,
    /// The rows that this attempt has looked at.
    rows_examined: Unhashed<u32>,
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
        self.rewind(program);
        self.variables[ITERATION] = Value::Int(iteration as i64);
        for (variable, value) in &arguments.values {
            self.variables[*variable] = value.clone();
        }
        for (variable, input) in &program.inputs {
            match self.evaluate(input, environment) {
                Ok(value) => {
                    self.variables[*variable] = environment.input(&program.variables[*variable], value)
                }
                Err(error) => {
                    self.give_up(program, Failure { error, span: None });
                    break;
                }
            }
        }
        let (at, reads) = self.position(program);
        reads.begin(arguments.reads.as_deref(), at);
    }

    /// Starts the script again, with the same inputs.
    #[inline]
    pub fn restart(&mut self, program: &Program) {
        self.rewind(program);
        self.reads.restart();
    }

    #[inline]
    fn rewind(&mut self, program: &Program) {
        (self.address, self.database, self.open, self.ending) = (0, 0, 0, None);
        self.variables[ROWS] = Value::Int(0);
        self.variables[program.kept..].fill_with(|| Value::Null);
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

    #[cold]
    fn raise(&mut self, program: &Program, error: SqlError) {
        self.throw(program, Failure { error, span: program.code[self.address].span });
    }

    #[cold]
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
    #[cold]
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
    /// One that `needs_number` keeps `:worker`, if its script ever reads that.
    pub fn forget_the_past(&mut self, program: &Program, is_running: bool, needs_number: bool) {
        if !is_running {
            self.restart(program);
        }
        let instruction = &program.code[self.address];
        let is_live = |variable: VariableId| {
            (is_running && instruction.live[variable])
                || (variable == WORKER && needs_number && program.needed_at_start[WORKER])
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
