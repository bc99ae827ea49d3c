//! What PostgreSQL's errors mean to racelab.

use std::fmt::Display;

use crate::proxy::postgres::message::error_field;
use crate::server::{Error, Kind};
use crate::sql::{Condition, SqlError};

pub(super) const TOO_MANY_CONNECTIONS: &str = "53300";

/// The server says so if a statement has more parameters than values.
const PROTOCOL_VIOLATION: &str = "08P01";

pub(super) fn rejected(cause: impl Display) -> Error {
    Error::rejected(Kind::Postgres, cause)
}

/// The error that an ErrorResponse reports.
pub(super) fn failure(report: &[u8]) -> Error {
    let [code, message, hint, routine] = b"CMHR".map(|kind| error_field(report, kind));
    match (condition(&code), &*code, code.get(..2)) {
        (Some(condition), ..) => Error::Statement(SqlError::new(condition, message)),
        (_, TOO_MANY_CONNECTIONS, _) => Error::crowded(&message),
        // A function may raise an error under a code of its own.
        _ if routine == "exec_stmt_raise" => {
            Error::Statement(SqlError::new(Condition::RaiseException, message))
        }
        (_, PROTOCOL_VIOLATION, _) => rejected(message),
        (_, _, Some("08" | "57")) => Error::lost(message),
        (_, _, Some("53" | "58" | "XX")) => {
            Error::unusable(message, if hint.is_empty() { "see the server's log" } else { &hint })
        }
        _ => rejected(message),
    }
}

pub fn condition(code: &str) -> Option<Condition> {
    Some(match code {
        "21000" => Condition::CardinalityViolation,
        "22001" => Condition::StringDataRightTruncation,
        "22003" => Condition::NumericValueOutOfRange,
        "22007" => Condition::InvalidDatetimeFormat,
        "22008" => Condition::DatetimeFieldOverflow,
        "22011" => Condition::SubstringError,
        "22012" => Condition::DivisionByZero,
        "2201B" => Condition::InvalidRegularExpression,
        "2201E" => Condition::InvalidArgumentForLogarithm,
        "2201F" => Condition::InvalidArgumentForPowerFunction,
        "22023" => Condition::InvalidParameterValue,
        "22025" => Condition::InvalidEscapeSequence,
        "22026" => Condition::StringDataLengthMismatch,
        "2202E" => Condition::ArraySubscriptError,
        "22P02" => Condition::InvalidTextRepresentation,
        "23000" => Condition::IntegrityConstraintViolation,
        "23502" => Condition::NotNullViolation,
        "23001" | "23503" => Condition::ForeignKeyViolation,
        "23505" => Condition::UniqueViolation,
        "23514" => Condition::CheckViolation,
        "23P01" => Condition::ExclusionViolation,
        "25001" => Condition::ActiveSqlTransaction,
        "25006" => Condition::ReadOnlySqlTransaction,
        "25P01" => Condition::NoActiveSqlTransaction,
        "25P02" => Condition::InFailedSqlTransaction,
        "3B001" => Condition::InvalidSavepointSpecification,
        "40001" => Condition::SerializationFailure,
        "40P01" => Condition::DeadlockDetected,
        "42701" => Condition::DuplicateColumn,
        "42703" => Condition::UndefinedColumn,
        "42704" => Condition::UndefinedObject,
        "42710" => Condition::DuplicateObject,
        "42P01" => Condition::UndefinedTable,
        "42P07" => Condition::DuplicateTable,
        "44000" => Condition::WithCheckOptionViolation,
        "54000" => Condition::ProgramLimitExceeded,
        "55000" => Condition::ObjectNotInPrerequisiteState,
        "57014" => Condition::QueryCanceled,
        "55P03" => Condition::LockNotAvailable,
        "P0001" | "P0004" => Condition::RaiseException,
        "P0002" => Condition::NoDataFound,
        "P0003" => Condition::TooManyRows,
        _ if code.starts_with("22") => Condition::DataException,
        _ => return None,
    })
}
