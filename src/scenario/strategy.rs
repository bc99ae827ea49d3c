//! A strategy as a scenario names it: a built-in base and its options.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use strum::{Display, EnumString, VariantNames};

use super::{Faults, SetupStatement};
use crate::script::Block;
use crate::source::Snippet;
use crate::sql::{Condition, Isolation, Value, WaitPolicy};

#[derive(Clone, Debug)]
pub struct Strategy {
    pub name: String,
    pub base: Base,
    /// Replacement scripts, by request name.
    pub scripts: IndexMap<String, Block>,
    /// Other values for parameters.
    pub params: IndexMap<String, Value>,
    /// Replacement faults, by request name.
    pub faults: IndexMap<String, Faults>,
    /// More setup for the main database.
    pub setup: Arc<[SetupStatement]>,
    pub written_setup: Arc<[Snippet]>,
    pub isolation: Option<Isolation>,
    pub admit: Option<usize>,
    pub lock_timeout: Option<Duration>,
    /// Whether it names a lock timeout, be it none, in place of the server's default.
    pub sets_lock_timeout: bool,
    pub retries: u32,
    pub retry_on: Vec<Condition>,
    pub backoff: Backoff,
    pub backoff_base: Duration,
    pub backoff_cap: Duration,
    /// The findings that are acceptable, the scenario's included.
    pub allow: Vec<String>,
    /// Whether stored figures or a schedule rest on it, so that it runs even where it changes nothing.
    pub is_pinned: bool,
    /// Whether it guards uncontested reads too, as it did when a schedule of format 1 was saved.
    pub guards_every_read: bool,
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Base {
    Naive,
    Pessimistic { lock: LockKind, ordered: bool, wait: WaitPolicy },
    Occ { compare: Option<String> },
    Queue { batch: usize },
    Transaction,
    Serializable,
    Atomic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum LockKind {
    #[default]
    Row,
    Share,
    Table,
    Advisory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Backoff {
    #[default]
    None,
    Fixed,
    Exponential,
    FullJitter,
    EqualJitter,
    Decorrelated,
}

impl Strategy {
    pub fn allows(&self, violation: &str) -> bool {
        self.allow.iter().any(|allowed| allowed == violation)
    }

    /// The isolation level that it fixes, whatever the database's.
    pub fn own_level(&self) -> Option<Isolation> {
        self.isolation.or((self.base == Base::Serializable).then_some(Isolation::Serializable))
    }

    /// How many requests may share one transaction.
    pub fn batch_size(&self) -> usize {
        if let Base::Queue { batch } = self.base { batch } else { 1 }
    }
}
