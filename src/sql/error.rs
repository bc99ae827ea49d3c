//! The errors that a statement can end with, under PostgreSQL's condition names.

use strum::{Display, EnumString, IntoStaticStr, VariantNames};

/// An error condition, which `CATCH`, `allow` and `retry_on` can name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, IntoStaticStr, VariantNames,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Condition {
    ActiveSqlTransaction,
    /// An application has failed a request, with no error of the database's that has a name here.
    ApplicationError,
    ArraySubscriptError,
    CardinalityViolation,
    CheckViolation,
    ConnectionFailure,
    DataException,
    DatatypeMismatch,
    DatetimeFieldOverflow,
    DeadlockDetected,
    DivisionByZero,
    DuplicateColumn,
    DuplicateObject,
    DuplicateTable,
    ExclusionViolation,
    FeatureNotSupported,
    ForeignKeyViolation,
    InFailedSqlTransaction,
    IntegrityConstraintViolation,
    InvalidArgumentForLogarithm,
    InvalidArgumentForPowerFunction,
    InvalidDatetimeFormat,
    InvalidEscapeSequence,
    InvalidParameterValue,
    InvalidRegularExpression,
    InvalidSavepointSpecification,
    InvalidTextRepresentation,
    LockNotAvailable,
    NoActiveSqlTransaction,
    NoDataFound,
    NotNullViolation,
    NumericValueOutOfRange,
    ObjectNotInPrerequisiteState,
    ProgramLimitExceeded,
    QueryCanceled,
    RaiseException,
    ReadOnlySqlTransaction,
    SerializationFailure,
    StringDataLengthMismatch,
    StringDataRightTruncation,
    SubstringError,
    TooManyRows,
    UndefinedColumn,
    UndefinedObject,
    UndefinedTable,
    UniqueViolation,
    WithCheckOptionViolation,
}

/// A failed statement or expression. It is one pointer wide, so that results stay small.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{}", .0.1)]
pub struct SqlError(Box<(Condition, String)>);

impl Condition {
    /// Whether the error says that a statement does not fit the schema.
    pub fn is_about_the_schema(self) -> bool {
        matches!(
            self,
            Self::UndefinedTable | Self::UndefinedColumn | Self::DuplicateTable | Self::DuplicateColumn
        )
    }

    /// Whether the error is about racelab's own limits, and so says nothing of the handler.
    pub fn is_a_refusal(self) -> bool {
        matches!(self, Self::ProgramLimitExceeded | Self::FeatureNotSupported)
    }
}

impl SqlError {
    #[cold]
    pub fn new(condition: Condition, message: impl Into<String>) -> Self {
        Self(Box::new((condition, message.into())))
    }

    /// What a statement fails with when a deadlock or a timeout ends its wait for a lock.
    pub fn interruption(condition: Condition) -> Self {
        match condition {
            Condition::DeadlockDetected => {
                Self::new(condition, "it waited for a transaction that waited for it")
            }
            _ => Self::new(condition, "it gave up waiting for a lock"),
        }
    }

    /// Text that is not a value of the type called `kind`.
    pub(super) fn invalid_text(kind: impl std::fmt::Display, text: &str) -> Self {
        Self::new(Condition::InvalidTextRepresentation, format!("'{text}' is not a valid {kind}"))
    }

    pub(super) fn out_of_range(kind: impl std::fmt::Display) -> Self {
        Self::new(Condition::NumericValueOutOfRange, format!("the value is out of range for {kind}"))
    }

    pub(super) fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(Condition::InvalidParameterValue, message)
    }

    /// An argument that the server takes and racelab does not, found only when it has a value.
    pub(super) fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(Condition::FeatureNotSupported, format!("racelab does not model {what}"))
    }

    pub fn condition(&self) -> Condition {
        self.0.0
    }
}
