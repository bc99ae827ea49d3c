//! What a statement means for the transaction around it.

use crate::script::{Control, Handler, Kind, SessionLock, Sql};
use crate::sql::Condition;
use crate::strategy::inspect;

pub fn control(kind: &Kind) -> Option<&Control> {
    match kind {
        Kind::Sql(Sql::Control(control)) => Some(control),
        _ => None,
    }
}

/// Whether a statement begins or ends a transaction, or gives up a session's lock, which must follow the commit.
pub fn is_boundary(kind: &Kind) -> bool {
    let unlocks = |name: &str| name.starts_with("pg_advisory_unlock") || name.starts_with("release_");
    match kind {
        Kind::Sql(Sql::Data(data)) => inspect::calls(data, unlocks),
        Kind::Sql(Sql::TwoPhase(..)) => true,
        Kind::Sql(Sql::Opaque(statement)) => {
            statement.needs_autocommit()
                || statement.session_lock().is_some_and(|lock| lock != SessionLock::Take)
        }
        _ => matches!(
            control(kind),
            Some(Control::Begin { .. } | Control::Commit | Control::Rollback | Control::UnlockTables)
        ),
    }
}

/// Whether a statement belongs in the transaction. A wait for a session's lock must come before the snapshot.
pub fn is_work(kind: &Kind) -> bool {
    let locks_session = |name: &str| name == "get_lock" || name.contains("advisory_lock");
    match kind.data() {
        Some(data) => !is_boundary(kind) && !inspect::calls(data, locks_session),
        None if let Some(statement) = kind.opaque() => {
            let is_setting =
                statement.starts("SET|RESET|PRAGMA") && !statement.starts("SET LOCAL|CONSTRAINTS");
            !is_boundary(kind) && !is_setting && statement.session_lock().is_none()
        }
        None => matches!(kind, Kind::Sql(Sql::LockTables { .. })),
    }
}

/// Whether other requests can tell if a statement comes before or after the commit.
pub fn is_observable(kind: &Kind) -> bool {
    matches!(kind, Kind::Effect { .. } | Kind::Send { .. } | Kind::Sleep(_))
}

pub fn catches_deadlock(handler: &Handler) -> bool {
    handler.conditions.as_ref().is_none_or(|conditions| conditions.contains(&Condition::DeadlockDetected))
}

/// Whether a statement reads the clock that PostgreSQL stops for the length of a transaction.
pub fn reads_start_time(kind: &Kind) -> bool {
    let is_stopped = |name: &str| matches!(name, "now" | "current_timestamp" | "localtimestamp");
    kind.data().is_some_and(|data| inspect::calls(data, is_stopped))
}
