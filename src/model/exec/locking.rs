//! How a statement asks for a lock.

use super::{Executor, Step, Stop};
use crate::model::lock::{Answer, Mode, Request, Resource, Tenure};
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
        // PostgreSQL keeps row locks in the row, where a newcomer sees the holders but no queue.
        let barges = !self.db.is_innodb() && matches!(resource, Resource::Row(..));
        match (self.db.locks.try_lock(resource, request, barges), policy) {
            (Answer::Busy, WaitPolicy::Wait) => {
                self.db.locks.wait(resource, request);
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
