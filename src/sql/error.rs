//! The errors that a statement can end with, under PostgreSQL's condition names.

use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// What `CATCH`, `allow` and `retry_on` can name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Condition {
    ActiveSqlTransaction,
    CardinalityViolation,
    CheckViolation,
    ConnectionFailure,
    DatatypeMismatch,
    DeadlockDetected,
    DivisionByZero,
    DuplicateObject,
    ExclusionViolation,
    ForeignKeyViolation,
    InFailedSqlTransaction,
    InvalidParameterValue,
    InvalidSavepointSpecification,
    InvalidTextRepresentation,
    LockNotAvailable,
    NoActiveSqlTransaction,
    NotNullViolation,
    NumericValueOutOfRange,
    ObjectNotInPrerequisiteState,
    ProgramLimitExceeded,
    ReadOnlySqlTransaction,
    SerializationFailure,
    StringDataRightTruncation,
    UndefinedObject,
    UndefinedTable,
    UniqueViolation,
}

/// A failed statement or expression. It is one pointer wide, so that results stay small.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{}", .0.1)]
pub struct SqlError(Box<(Condition, String)>);

impl SqlError {
    #[cold]
    pub fn new(condition: Condition, message: impl Into<String>) -> Self {
        Self(Box::new((condition, message.into())))
    }

    pub fn condition(&self) -> Condition {
        self.0.0
    }
}
