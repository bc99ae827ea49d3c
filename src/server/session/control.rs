//! The statements that steer a transaction or a session, in each server's words.

use sqlparser::ast::Ident;

use super::{Session, State, Timeouts};
use crate::schema::TableId;
use crate::script::{Control, Sql};
use crate::server::sql::{Needs, quoted};
use crate::server::{Error, Kind, Result};
use crate::sql::{Dialect, TableLock};

impl Session<'_> {
    pub(super) fn apply_settings(&mut self) -> Result<()> {
        let isolation = Some(self.sandbox.experiment.settings(self.database).isolation);
        self.send(&Control::SetTransaction { isolation, read_only: Some(false), session: true })?;
        self.lock_timeout = self.sandbox.experiment.strategy.lock_timeout;
        self.connection.set_lock_timeout(match self.timeouts {
            Timeouts::Kept { speed } => self.lock_timeout.map(|timeout| timeout.div_f64(speed)),
            Timeouts::Withheld => None,
        })?;
        match (self.timeouts, self.sandbox.experiment.default_row_lock_timeout()) {
            (Timeouts::Kept { speed }, Some(timeout)) if self.sandbox.kind() == Kind::Mysql => {
                self.send(&Control::SetLockTimeout {
                    timeout: Some(timeout.div_f64(speed)),
                    local: false,
                    of_statement: false,
                })
            }
            _ => Ok(()),
        }
    }

    /// Makes it as good as a new connection.
    pub fn reset(&mut self) -> Result<()> {
        if self.state != State::Idle {
            self.roll_back()?;
        }
        let was_marked = std::mem::take(&mut self.is_marked);
        if was_marked {
            self.apply_settings()?;
        }
        if was_marked || self.holds_locks() {
            (self.has_locked_tables, self.named_locks) = (false, 0);
            match self.sandbox.kind() {
                Kind::Postgres => self.connection.run("SELECT pg_advisory_unlock_all(); DISCARD TEMP")?,
                Kind::Mysql => self.connection.run("UNLOCK TABLES; DO release_all_locks()")?,
                Kind::Sqlite => {}
            }
        }
        if std::mem::take(&mut self.is_altered) {
            self.connection = self.sandbox.connect(self.database)?;
            self.apply_settings()?;
        }
        Ok(())
    }

    pub(super) fn send(&mut self, control: &Control) -> Result<()> {
        let kind = self.sandbox.kind();
        match (kind, control) {
            // It has one level, which is serializable.
            (Kind::Sqlite, Control::SetTransaction { .. }) => Ok(()),
            (_, Control::SetLockTimeout { .. }) if self.timeouts == Timeouts::Withheld => Ok(()),
            (Kind::Sqlite, Control::SetLockTimeout { timeout, .. }) => {
                self.connection.set_lock_timeout(*timeout)
            }
            (_, Control::Commit | Control::Rollback) if let Some(xid) = self.xid.take() => {
                self.end_branch(&xid, *control == Control::Commit)
            }
            (_, Control::Commit | Control::Rollback) if std::mem::take(&mut self.is_manual) => {
                self.connection.run(&format!(
                    "{}; SET autocommit = 1",
                    Sql::Control(control.clone()).to_text(Dialect::Mysql)
                ))
            }
            _ => self.connection.run(&Sql::Control(control.clone()).to_text(kind.dialect())),
        }
    }

    pub(super) fn roll_back(&mut self) -> Result<()> {
        self.ended_without_commit();
        self.send(&Control::Rollback)
    }

    pub(super) fn ended_without_commit(&mut self) {
        self.undo(0);
        (self.state, self.has_written) = (State::Idle, false);
        self.savepoints.clear();
    }

    pub(super) fn control(&mut self, control: &Control, needs: Needs) -> Result<()> {
        let (kind, is_idle) = (self.sandbox.kind(), self.state == State::Idle);
        match (control, kind) {
            (Control::Begin { immediate, .. }, Kind::Sqlite) if is_idle => {
                self.connection.run(if needs.locks || *immediate { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
            }
            (Control::Begin { .. }, Kind::Sqlite) => {}
            (Control::Begin { .. }, Kind::Mysql) if needs.prepares => self.begin_branch(control)?,
            (Control::Commit | Control::Rollback, Kind::Sqlite) if is_idle => {}
            (Control::Commit, _) if self.state == State::Open => {
                return match self.send(control) {
                    Ok(()) => {
                        self.committed();
                        Ok(())
                    }
                    Err(Error::Statement(error)) => self.roll_back().and(Err(Error::Statement(error))),
                    Err(other) => Err(other),
                };
            }
            (Control::Commit | Control::Rollback, _) => return self.roll_back(),
            _ => self.send(control)?,
        }
        let place_of = |name: &String| self.savepoints.iter().rposition(|(known, _)| known == name);
        match control {
            Control::Begin { .. } => {
                if kind == Kind::Mysql && !is_idle {
                    self.committed();
                }
                (self.state, self.has_locked_tables, self.local_lock_timeout) = (State::Open, false, None);
            }
            Control::Savepoint(name) if !is_idle => {
                self.savepoints.push((name.clone(), self.uncommitted.len()))
            }
            Control::RollbackTo(name) if let Some(place) = place_of(name) => {
                self.undo(self.savepoints[place].1);
                self.savepoints.truncate(place + 1);
                self.state = State::Open;
            }
            Control::Release(name) if let Some(place) = place_of(name) => self.savepoints.truncate(place),
            Control::SetTransaction { session, .. } => self.is_marked |= *session || kind == Kind::Mysql,
            Control::SetLockTimeout { timeout, local, .. } => {
                self.is_marked |= !local || kind == Kind::Sqlite;
                self.local_lock_timeout = Some(*timeout);
                self.lock_timeout = if *local { self.lock_timeout } else { *timeout };
            }
            Control::UnlockTables if std::mem::take(&mut self.has_locked_tables) && !is_idle => {
                return self.control(&Control::Commit, needs);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn lock_tables(&mut self, tables: &[(TableId, TableLock)], nowait: bool) -> Result<()> {
        let (kind, catalog) = (self.sandbox.kind(), &self.sandbox.experiment.settings(self.database).catalog);
        let name =
            |table: TableId| vec![Ident::new(quoted(&catalog.tables[table].name, kind.dialect()))].into();
        let tables = tables.iter().map(|&(table, lock)| (name(table), lock)).collect();
        let text = Sql::LockTables { tables, nowait }.to_text(kind.dialect());
        match kind {
            Kind::Postgres => self.connection.run(&text),
            Kind::Sqlite => Ok(()),
            Kind::Mysql => self.lock_mysql_tables(&text),
        }
    }

    pub(super) fn lock_mysql_tables(&mut self, statement: &str) -> Result<()> {
        // `LOCK TABLES` would end a transaction that `BEGIN` began. With autocommit off, another follows.
        self.is_manual = self.state == State::Open;
        if self.is_manual {
            self.committed();
            self.state = State::Open;
        }
        self.has_locked_tables = true;
        self.connection
            .run(&format!("{}{statement}", if self.is_manual { "SET autocommit = 0; " } else { "" }))
    }
}
