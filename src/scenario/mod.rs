//! A scenario file, read and validated, with the command line's overrides applied.

pub mod application;
pub mod built_in;
mod document;
mod expect;
mod file;
mod node;
mod overrides;
mod read;
mod strategy;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use sqlparser::ast;
use strum::{Display, EnumString, VariantNames};

pub use crate::schema::SetupStatement;
pub use expect::{Expectation, Wanted};
pub use file::{FileError, ScenarioFile};
pub use node::parse_word;
pub use overrides::Overrides;
pub use strategy::{Backoff, Base, LockKind, Strategy};

use crate::script::{Block, Delay, Opaque};
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::{Dialect, Isolation, Value};

/// The file that `new` writes.
pub const STARTER: &str = include_str!("starter.toml");
pub const APP_STARTER: &str = include_str!("starter_app.toml");
pub const JSON_SCHEMA: &str = include_str!("scenario.schema.json");

#[derive(Clone, Debug)]
pub struct Scenario {
    pub title: String,
    pub description: String,
    /// The heading under which `racelab list` shows the scenario.
    pub topic: Option<String>,
    pub engine: Engine,
    pub dialect: Dialect,
    /// The name and version of the real database that the scenario runs on, if any.
    pub server: Option<String>,
    /// Why the model does not take the file, if its SQL has been left unread for a server.
    pub opaque_because: Option<String>,
    /// Which of the plans that a server may choose the model follows. The first, 0, is the likeliest.
    pub plan_variant: usize,
    /// The parameters, by lower-case name. A fixed duration is an interval; a distribution stays text.
    pub params: IndexMap<String, Value>,
    /// `[load]` itself, which setup and invariants read as `:workers` and `:repeat`.
    pub load: Load,
    pub scope: Scope,
    /// The databases, with `main` first.
    pub databases: Vec<Database>,
    /// The user's own application, if any request goes to it.
    pub app: Option<application::App>,
    pub requests: Vec<Request>,
    pub invariants: Vec<Invariant>,
    /// The strategies to run, in order.
    pub strategies: Vec<Strategy>,
    /// The name of each `EFFECT` in any script, the variants' own included.
    pub effects: Vec<String>,
    /// The `[expect]` tables, each named after a strategy.
    pub expectations: Vec<Expectation>,
}

impl Scenario {
    /// Reads a scenario from its text. [`ScenarioFile`] also applies overrides and shows where an error is.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        ScenarioFile::from_text("scenario.toml", text).scenario(&Overrides::default())
    }

    /// What `:name` stands for in the setup and in invariants.
    pub fn constant(&self, name: &str) -> Result<Value, Diagnostic> {
        match name {
            "workers" => Ok(Value::Int(self.load.workers as i64)),
            "repeat" => Ok(Value::Int(self.load.repeat as i64)),
            _ => self.params.get(name).cloned().ok_or_else(|| {
                let known = self.params.keys().map(String::as_str).chain(["workers", "repeat"]);
                Diagnostic::unknown("parameter", &format!(":{name}"), known.map(|name| format!(":{name}")))
            }),
        }
    }

    /// This scenario with a strategy's parameters and faults in place of its own.
    pub fn under(&self, strategy: &Strategy) -> Self {
        let mut varied = self.clone();
        varied.params.extend(strategy.params.clone());
        for request in &mut varied.requests {
            if let Some(faults) = strategy.faults.get(&request.name) {
                request.faults = faults.clone();
            }
        }
        varied
    }

    /// This scenario with the workers, repeats and parameters of its scope in place of the load's.
    pub fn at_check_scope(&self) -> Self {
        let Scope { workers, repeat, .. } = self.scope;
        let mut scoped = self.clone();
        scoped.params.extend(self.scope.params.clone());
        scoped.load = Load { workers, repeat, rate: None, ..scoped.load };
        for Request { load, has_own_workers, has_own_repeat, .. } in &mut scoped.requests {
            load.workers =
                if *has_own_workers { load.workers.min(workers.max(Scope::WORKERS)) } else { workers };
            load.repeat = if *has_own_repeat { load.repeat.min(repeat.max(Scope::REPEAT)) } else { repeat };
            load.rate = None;
        }
        scoped
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Engine {
    #[default]
    Sim,
    Threads,
}

#[derive(Clone, Debug)]
pub struct Load {
    pub workers: usize,
    pub repeat: u64,
    pub start: Delay,
    pub stagger: Delay,
    pub think: Delay,
    /// Poisson arrivals per second. There are `workers` × `repeat` of them in all.
    pub rate: Option<f64>,
}

/// How much `check` explores.
#[derive(Clone, Debug)]
pub struct Scope {
    pub workers: usize,
    pub repeat: u64,
    /// Whether `[check]` or a flag gives the workers or the repeats, so that `check` picks no scope itself.
    pub is_pinned: bool,
    /// Whether `[load]` says how many workers there are.
    pub has_stated_workers: bool,
    pub faults: u32,
    pub ticks: u32,
    pub retries: Option<u32>,
    /// Only the parameters that `[check.params]` changes.
    pub params: IndexMap<String, Value>,
}

impl Scope {
    /// The most workers of a kind that `check` explores, unless it is asked for more.
    pub const WORKERS: usize = 3;
    /// The most requests of one worker that `check` explores, unless it is asked for more.
    const REPEAT: u64 = 2;
}

#[derive(Clone, Debug)]
pub struct Database {
    pub name: String,
    /// The setup as the model reads it: nothing, in an opaque scenario.
    pub setup: Arc<[SetupStatement]>,
    /// The setup as a server gets it: the `setup_file`, and then the `setup`.
    pub written_setup: Arc<[Snippet]>,
    pub isolation: Isolation,
    /// Whether `:rows` counts changed rows in place of matched ones.
    pub counts_changed_rows: bool,
    pub costs: Costs,
    /// For a read replica, the database that it follows and how far behind it is.
    pub follows: Option<(usize, Delay)>,
}

#[derive(Clone, Debug)]
pub struct Costs {
    pub latency: Delay,
    pub statement: Delay,
    pub cores: usize,
    pub commit: Delay,
    pub connections: usize,
    pub deadlock_timeout: Duration,
    pub deadlock_check: Duration,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub name: String,
    /// Empty for a request that has an `endpoint`.
    pub script: Block,
    pub endpoint: Option<application::Endpoint>,
    /// The inputs, by lower-case name and in the order of evaluation.
    pub inputs: Vec<(String, ast::Expr)>,
    pub key: Option<ast::Expr>,
    pub load: Load,
    /// Whether `load.workers` holds whatever `[load]` and the flags say.
    pub has_own_workers: bool,
    /// Whether `load.repeat` holds whatever `[load]` and the flags say.
    pub has_own_repeat: bool,
    pub trigger: Trigger,
    pub faults: Faults,
}

/// What starts a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    Load,
    Message { delay: Delay, when_idle: bool },
    Every(Duration),
}

/// The chance of each fault, and what it does.
#[derive(Clone, Debug)]
pub struct Faults {
    pub crash: f64,
    pub retry_on_crash: bool,
    pub pause: f64,
    pub pause_for: Delay,
    pub unreachable: f64,
    pub unreachable_for: Option<Delay>,
    pub unreachable_database: Option<usize>,
    pub clock_step: f64,
    pub clock_step_by: Duration,
    pub drop: f64,
    pub duplicate: f64,
    /// The offset that is added to the worker's `now()`, in microseconds.
    pub clock_skew: i64,
}

impl Request {
    #[inline]
    pub fn is_job(&self) -> bool {
        matches!(self.trigger, Trigger::Every(_))
    }
}

impl Faults {
    pub fn are_possible(&self) -> bool {
        self.strikes_steps() || self.unreachable + self.drop + self.duplicate > 0.0
    }

    /// Whether any fault can strike between two steps.
    pub fn strikes_steps(&self) -> bool {
        self.crash + self.pause + self.clock_step > 0.0
    }
}

#[derive(Clone, Debug)]
pub struct Invariant {
    pub name: String,
    pub claim: Claim,
    pub at: When,
    pub span: Option<Span>,
}

#[derive(Clone, Debug)]
pub enum Claim {
    Assert(Box<ast::Expr>),
    NoRows(Box<ast::Query>),
    /// A query that only a server reads, which selects an `assert` or is a `no_rows`.
    Opaque {
        query: Opaque,
        is_assertion: bool,
    },
}

impl Claim {
    pub fn is_assertion(&self) -> bool {
        matches!(self, Self::Assert(_) | Self::Opaque { is_assertion: true, .. })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum When {
    #[default]
    End,
    Always,
    Sometimes,
}
