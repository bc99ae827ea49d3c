//! How a statement asks for a lock.

use super::{Executor, Step, Stop};
use crate::model::lock::{Answer, Mode, Passing, Request, Resource, Tenure};
use crate::sql::{Condition, SqlError, WaitPolicy};

impl Executor<'_, '_> {
    /// Takes a lock for the transaction. Only `SKIP LOCKED` answers `Busy`.
    #[inline]
    pub(super) fn lock(&mut self, resource: &Resource, mode: Mode, policy: WaitPolicy) -> Step<Answer> {
        let tenure = self.transaction().tenure();
        self.lock_for(tenure, resource, mode, policy)
    }

    pub(in crate::model) fn lock_for(
        &mut self,
        tenure: Tenure,
        resource: &Resource,
        mode: Mode,
        policy: WaitPolicy,
    ) -> Step<Answer> {
        let request = Request { session: self.session, mode, tenure };
        // Session locks stack, so the one that ended the wait must not be asked for again.
        if tenure == Tenure::Session
            && std::mem::take(&mut self.progress.waited)
            && self.db.locks.grants(resource).contains(&request)
        {
            return Ok(Answer::AlreadyHeld);
        }
        let passing = match resource {
            Resource::Row(..) if !self.db.is_innodb() => Passing::All,
            Resource::Row(..) | Resource::Entry(..) | Resource::End(..) => Passing::OwnWriters,
            _ => Passing::OwnWaiters,
        };
        match (self.db.locks.try_lock(resource, request, passing), policy) {
            (Answer::Busy, WaitPolicy::Wait) => {
                self.db.locks.wait(resource, request, passing);
                Err(Stop::Waits)
            }
            (Answer::Busy, WaitPolicy::NoWait) => {
                let message = format!("{} is locked", self.db.describe(resource));
                Err(SqlError::new(Condition::LockNotAvailable, message).into())
            }
            (answer, _) => Ok(answer),
        }
    }
}
