//! A request's script, compiled to a flat list of instructions.

use std::sync::atomic::AtomicBool;

use indexmap::IndexMap;

use super::lineage::{SmallSet, Tracking};
use crate::plan::Command;
use crate::script::{Control, Delay, Sql};
use crate::source::Span;
use crate::sql::expr::{Expr, VariableId};
use crate::sql::{Condition, Value};

/// An instruction's place in its program.
pub type Address = usize;

pub const ROWS: VariableId = 0;
pub const WORKER: VariableId = 1;
pub const ITERATION: VariableId = 2;

#[derive(Debug)]
pub struct Program {
    /// The place of the program's request in the scenario.
    pub id: usize,
    pub name: String,
    pub code: Vec<Instruction>,
    /// The names of the variables. The built-in ones come first, then a message's arguments and
    /// the inputs.
    pub variables: Vec<String>,
    /// How many of them last over a retry.
    pub kept: usize,
    pub inputs: Vec<(VariableId, Expr)>,
    /// The parameters, which are folded into its expressions.
    pub constants: IndexMap<String, Value>,
    pub key: Option<Expr>,
    pub tries: Vec<Try>,
    /// The names that `USE` takes.
    pub databases: Vec<String>,
    pub retry_on: Vec<Condition>,
    /// Whether an error or a crash can start the script again.
    pub may_restart: bool,
    /// Whether it shares its transaction with others. Its first instruction then begins that.
    pub is_batched: bool,
    pub has_loops: bool,
    /// Whether lost updates are counted, or only noticed.
    pub counts_lost_updates: bool,
    /// What the end of the script, `REJECT` and `RETRY` send for an open transaction.
    pub commit: Statement,
    pub rollback: Statement,
    /// The variables that a new request reads before it sets them.
    pub needed_at_start: Vec<bool>,
}

#[derive(Debug)]
pub struct Instruction {
    pub op: Op,
    pub span: Option<Span>,
    /// The variables that it reads.
    pub uses: Vec<VariableId>,
    pub taint: SmallSet,
    /// The innermost `TRY` around it.
    pub within: Option<usize>,
    pub depth: Depth,
    /// For each variable, whether its value can still matter from here on.
    pub live: Vec<bool>,
    /// The tracked columns that may yet get a stale write.
    pub at_risk: SmallSet,
    /// For a `SEND`, those at risk in the request that takes the message.
    pub at_risk_in_receiver: SmallSet,
    /// Whether a local instruction asks the clock or chance.
    pub draws: bool,
    /// Whether any worker has got here, so that a search can be held against a load.
    pub was_reached: AtomicBool,
}

/// How many `FOR EACH` loops and `CATCH` clauses an instruction is inside.
#[derive(Clone, Copy, Debug, Default)]
pub struct Depth {
    pub loops: usize,
    pub handlers: usize,
}

#[derive(Clone, Debug)]
pub enum Op {
    Sql(Box<Statement>),
    Sleep(Delay),
    SleepFor(Expr),
    Effect {
        name: usize,
        value: Expr,
    },
    Send {
        program: usize,
        arguments: Vec<(VariableId, Expr)>,
    },
    Let {
        variable: VariableId,
        value: Expr,
    },
    Use(Expr),
    Jump(Address),
    JumpUnless {
        condition: Expr,
        to: Address,
    },
    /// Binds the next row of the innermost `FOR EACH`, or leaves the loop.
    NextRow {
        exit: Address,
    },
    Return(Expr),
    Reject(Expr),
    Retry,
    Raise,
}

#[derive(Clone, Debug)]
pub struct Statement {
    pub sql: Sql,
    /// Its form in each database, where the names in it exist.
    pub forms: Vec<Option<Form>>,
    /// Whether a `FOR EACH` goes through its rows.
    pub is_loop: bool,
    /// Whether it travels with its neighbour, as a batch's savepoints do, and so costs nothing.
    pub rides_along: bool,
}

#[derive(Clone, Debug)]
pub struct Form {
    pub command: Command,
    pub assigns: Vec<Assign>,
    pub tracking: Tracking,
}

/// A column of a statement's result that becomes a variable.
#[derive(Clone, Debug)]
pub struct Assign {
    pub column: usize,
    pub variable: VariableId,
    /// The variables that the column is computed from.
    pub from: SmallSet,
}

#[derive(Clone, Debug)]
pub struct Try {
    /// The conditions that each handler catches, `None` being all.
    pub handlers: Vec<(Option<Vec<Condition>>, Address)>,
    pub within: Option<usize>,
    pub depth: Depth,
}

impl Statement {
    pub fn control(control: Control, databases: usize) -> Self {
        let form = Form {
            command: Command::Control(control.clone()),
            assigns: Vec::new(),
            tracking: Tracking::default(),
        };
        let rides_along = matches!(&control, Control::Savepoint(name) if name == super::batch::SAVEPOINT);
        Self { sql: Sql::Control(control), forms: vec![Some(form); databases], is_loop: false, rides_along }
    }
}

impl Op {
    /// Whether others can see it, or time passes in it.
    pub fn is_step(&self) -> bool {
        matches!(
            self,
            Self::Sql(_) | Self::Sleep(_) | Self::SleepFor(_) | Self::Effect { .. } | Self::Send { .. }
        )
    }

    /// Visits every node of its expressions.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Expr)) {
        match self {
            Self::Sql(statement) => {
                for form in statement.forms.iter().flatten() {
                    match &form.command {
                        Command::Data(plan) => plan.visit(visitor),
                        Command::TwoPhase(_, name) => name.visit(visitor),
                        Command::Opaque(command) => {
                            command.inputs.iter().for_each(|input| input.visit(visitor))
                        }
                        Command::Control(_) | Command::LockTables { .. } | Command::Application => {}
                    }
                }
            }
            Self::Send { arguments, .. } => arguments.iter().for_each(|(_, value)| value.visit(visitor)),
            Self::SleepFor(value)
            | Self::Effect { value, .. }
            | Self::Let { value, .. }
            | Self::Use(value)
            | Self::JumpUnless { condition: value, .. }
            | Self::Return(value)
            | Self::Reject(value) => value.visit(visitor),
            Self::Sleep(_) | Self::Jump(_) | Self::NextRow { .. } | Self::Retry | Self::Raise => {}
        }
    }
}

impl Program {
    /// Each form of each statement, with its database.
    pub fn forms(&self) -> impl Iterator<Item = (usize, &Form)> {
        self.code.iter().flat_map(Instruction::forms)
    }

    /// Visits every node of every expression.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Expr)) {
        self.inputs.iter().map(|(_, input)| input).chain(&self.key).for_each(|value| value.visit(visitor));
        self.code.iter().for_each(|instruction| instruction.op.visit(visitor));
    }

    /// The statement at an address, as the first database that it fits has it.
    pub fn command_at(&self, address: Address) -> Option<&Command> {
        self.code[address].forms().next().map(|(_, form)| &form.command)
    }

    /// The address of its `BEGIN`, if that is sure to be its first step.
    pub fn opening_begin(&self) -> Option<Address> {
        let first = self.code.iter().position(|instruction| !matches!(instruction.op, Op::Let { .. }))?;
        matches!(self.command_at(first)?, Command::Control(Control::Begin { .. })).then_some(first)
    }

    /// Where control can go from an instruction if it does not fail.
    pub fn successors(&self, address: Address) -> Vec<Address> {
        match self.code[address].op {
            Op::Jump(to) => vec![to],
            Op::JumpUnless { to, .. } | Op::NextRow { exit: to } => vec![address + 1, to],
            Op::Return(_) | Op::Reject(_) | Op::Retry | Op::Raise => Vec::new(),
            _ => vec![address + 1],
        }
    }

    /// The handlers that could catch an error at an instruction.
    pub fn handlers(&self, address: Address) -> impl Iterator<Item = Address> {
        let tries = std::iter::successors(self.code[address].within, |&inner| self.tries[inner].within);
        tries.flat_map(|id| &self.tries[id].handlers).map(|&(_, handler)| handler)
    }
}

impl Instruction {
    /// The variables that it may give a new value.
    pub fn may_set(&self, program: &Program) -> Vec<VariableId> {
        match self.op {
            Op::Let { variable, .. } => vec![variable],
            Op::NextRow { .. } => (program.kept..program.variables.len()).collect(),
            _ if let Some((_, Form { command: Command::Opaque(command), .. })) = self.forms().next() => {
                command.outputs.iter().map(|&(_, variable)| variable).chain([ROWS]).collect()
            }
            _ => self
                .forms()
                .flat_map(|(_, form)| form.assigns.iter().map(|assign| assign.variable).chain([ROWS]))
                .collect(),
        }
    }

    pub fn forms(&self) -> impl Iterator<Item = (usize, &Form)> {
        let forms = if let Op::Sql(statement) = &self.op { &statement.forms[..] } else { &[] };
        forms.iter().enumerate().filter_map(|(database, form)| Some((database, form.as_ref()?)))
    }
}
