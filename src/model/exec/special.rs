//! The functions that read or change something besides their arguments: the clock, chance,
//! sequences and advisory locks.

use std::time::Duration;

use triomphe::Arc;

use super::{Executor, Step};
use crate::model::lock::{Answer, Mode, Resource, Tenure};
use crate::sql::expr::{SequenceId, Special};
use crate::sql::{Condition, SqlError, Value, WaitPolicy};

impl Executor<'_, '_> {
    pub(super) fn call(&mut self, function: Special, arguments: &[Value]) -> Step<Value> {
        match function {
            Special::Now if self.db.is_innodb() => Ok(Value::Timestamp(self.progress.started_at)),
            Special::Now => Ok(Value::Timestamp(self.transaction().started_at)),
            _ if arguments.iter().any(Value::is_null) => Ok(Value::Null),
            _ => {
                if function.takes_lock() {
                    self.checkpoint()?;
                }
                self.once(|this| this.call_afresh(function, arguments))
            }
        }
    }

    fn call_afresh(&mut self, function: Special, arguments: &[Value]) -> Step<Value> {
        let number = arguments.first().and_then(Value::as_int);
        let advisory = |key: &[Value]| Resource::Advisory(Arc::new(key.to_vec()));
        let mode = |shared| if shared { Mode::SHARED } else { Mode::EXCLUSIVE };
        Ok(match function {
            Special::Now | Special::Clock => Value::Timestamp(self.host.now()),
            Special::Random | Special::Zipf | Special::Uuid => self.host.draw(function, arguments)?,
            Special::NextVal(sequence) => {
                let value = self.next_value(sequence)?;
                self.remember_drawn(Some(sequence), value);
                value.into()
            }
            Special::CurrVal(sequence) => self.last_drawn(|drawn| drawn == Some(sequence))?,
            Special::SetVal(sequence) => {
                let value = number.unwrap_or_default();
                let is_used = arguments.get(1) != Some(&Value::Bool(false));
                let step = if is_used { self.catalog.sequences[sequence].increment } else { 0 };
                self.db.storage.sequences[sequence] = value.saturating_add(step);
                value.into()
            }
            Special::LastId => match number {
                Some(value) => {
                    self.remember_drawn(None, value);
                    value.into()
                }
                None if self.db.is_innodb() => self.last_drawn(|_| true).unwrap_or(Value::Int(0)),
                None => self.last_drawn(|_| true)?,
            },
            Special::Lock { shared, until_commit, wait } => {
                let tenure = if until_commit { self.transaction().tenure() } else { Tenure::Session };
                let policy = if wait { WaitPolicy::Wait } else { WaitPolicy::SkipLocked };
                let answer = self.lock_for(tenure, &advisory(arguments), mode(shared), policy)?;
                if wait { "".into() } else { Value::Bool(answer != Answer::Busy) }
            }
            Special::GetLock => Value::Int(self.get_lock(&advisory(&arguments[..1]), &arguments[1])?.into()),
            Special::Unlock { shared } => {
                let resource = advisory(arguments);
                let was_held = self.db.locks.release_one(self.session, &resource, |grant| {
                    grant.tenure == Tenure::Session && grant.mode == mode(shared)
                });
                match (self.db.is_innodb(), was_held || self.db.locks.is_locked(&resource)) {
                    (true, true) => Value::Int(was_held.into()),
                    (true, false) => Value::Null,
                    (false, _) => Value::Bool(was_held),
                }
            }
            Special::UnlockAll => {
                let is_named = |resource: &Resource, tenure| {
                    matches!(resource, Resource::Advisory(_)) && tenure == Tenure::Session
                };
                let grants = self.db.locks.held(self.session).iter().flat_map(|resource| {
                    self.db
                        .locks
                        .grants(resource)
                        .iter()
                        .filter(move |grant| is_named(resource, grant.tenure))
                });
                let count = grants.filter(|grant| grant.session == self.session).count();
                self.db.locks.release(self.session, is_named);
                if self.db.is_innodb() { Value::Int(count as i64) } else { "".into() }
            }
        })
    }

    /// MySQL's named lock, which answers no when its time runs out. A negative time never does.
    fn get_lock(&mut self, resource: &Resource, seconds: &Value) -> Step<bool> {
        self.progress.patience = None;
        if self.progress.interruption.take().is_some() {
            return Ok(false);
        }
        let patience = seconds.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let policy = if patience == Some(Duration::ZERO) { WaitPolicy::SkipLocked } else { WaitPolicy::Wait };
        let answer = self.lock_for(Tenure::Session, resource, Mode::EXCLUSIVE, policy);
        Ok(answer.inspect_err(|_| self.progress.patience = Some(patience))? != Answer::Busy)
    }

    /// No rollback gives the value back.
    pub(super) fn next_value(&mut self, sequence: SequenceId) -> Result<i64, SqlError> {
        let definition = &self.catalog.sequences[sequence];
        let next = &mut self.db.storage.sequences[sequence];
        let after = next.checked_add(definition.increment).ok_or_else(|| {
            SqlError::new(
                Condition::NumericValueOutOfRange,
                format!("the sequence `{}` has run out", definition.name),
            )
        })?;
        Ok(std::mem::replace(next, after))
    }

    pub(super) fn remember_drawn(&mut self, sequence: Option<SequenceId>, value: i64) {
        if self.db.settings.recalls_ids {
            let drawn = &mut self.db.sessions[self.session].memory.drawn;
            drawn.retain(|&(other, _)| other != sequence);
            drawn.push((sequence, value));
        }
    }

    fn last_drawn(&self, is_it: impl Fn(Option<SequenceId>) -> bool) -> Result<Value, SqlError> {
        let drawn =
            self.db.sessions[self.session].memory.drawn.iter().rfind(|&&(sequence, _)| is_it(sequence));
        let missing = || {
            SqlError::new(Condition::ObjectNotInPrerequisiteState, "this request has drawn no such value yet")
        };
        drawn.map(|&(_, value)| value.into()).ok_or_else(missing)
    }
}
