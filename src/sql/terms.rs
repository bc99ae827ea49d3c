//! The words that both dialects use for transactions and locks.

use serde::Serialize;
use sqlparser::ast::Ident;
use strum::{Display, EnumIter, EnumString, VariantNames};

use crate::source::Diagnostic;

/// Whose SQL a scenario is written in, and whose locking rules it runs under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumString, VariantNames, Serialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Postgres,
    Mysql,
}

impl Dialect {
    pub fn product_name(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL",
            Self::Mysql => "MySQL",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Postgres => Self::Mysql,
            Self::Mysql => Self::Postgres,
        }
    }

    /// Refuses `what`, which only this dialect has, in a scenario that is written in the other.
    pub fn foreign(self, what: impl std::fmt::Display) -> Diagnostic {
        let (theirs, ours) = (self.product_name(), self.other().product_name());
        Diagnostic::new(format!("{what} belongs to {theirs}, and this scenario is written for {ours}"))
            .help(format!("for {theirs}, set `model = \"{self}\"` under `[database]`"))
    }

    pub fn default_isolation(self) -> Isolation {
        match self {
            Self::Postgres => Isolation::ReadCommitted,
            Self::Mysql => Isolation::RepeatableRead,
        }
    }

    /// The name that an identifier defines: PostgreSQL folds it to lower case unless it is quoted.
    pub fn name_of(self, ident: &Ident) -> String {
        match (self, ident.quote_style) {
            (Self::Postgres, None) => ident.value.to_ascii_lowercase(),
            _ => ident.value.clone(),
        }
    }

    /// Whether `ident` refers to the thing that was defined as `name`.
    pub fn refers_to(self, ident: &Ident, name: &str) -> bool {
        match self {
            Self::Postgres => self.name_of(ident) == name,
            Self::Mysql => ident.value.to_lowercase() == name.to_lowercase(),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumIter,
    EnumString,
    VariantNames,
    Serialize,
)]
#[strum(ascii_case_insensitive)]
pub enum Isolation {
    #[strum(serialize = "read uncommitted")]
    #[serde(rename = "read uncommitted")]
    ReadUncommitted,
    #[strum(serialize = "read committed")]
    #[serde(rename = "read committed")]
    ReadCommitted,
    #[strum(serialize = "repeatable read")]
    #[serde(rename = "repeatable read")]
    RepeatableRead,
    #[strum(serialize = "serializable")]
    #[serde(rename = "serializable")]
    Serializable,
}

/// The strength of a row lock, weakest first. InnoDB has only `Share` and `Update`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockStrength {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

/// What a statement does when a lock is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum WaitPolicy {
    #[default]
    Wait,
    NoWait,
    SkipLocked,
}

/// PostgreSQL's table lock modes. MySQL's `READ` is `Share`, and its `WRITE` is `AccessExclusive`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter)]
#[strum(serialize_all = "title_case")]
pub enum TableLock {
    AccessShare,
    RowShare,
    RowExclusive,
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}
