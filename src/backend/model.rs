//! The model as a backend: its databases, and the commits on their way to replicas.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Aftermath, Backend, Connection, Dispatch, Execution, Moment};
use crate::analysis::{Finding, Ledger, Monitor, Nanos};
use crate::experiment::Experiment;
use crate::fingerprint::Unhashed;
use crate::handler::{Environment, Interpreter, Response};
use crate::model::{Commit, Database, Resource, SessionId, Status};
use crate::scenario::When;
use crate::schema::TableId;
use crate::script::Delay;
use crate::sql::{Condition, Row, SqlError};

#[derive(Clone, Debug, Hash)]
pub struct Cluster<'e> {
    experiment: Unhashed<&'e Experiment>,
    pub databases: SmallVec<[Database<'e>; 1]>,
    /// For each replica, the commits that it has yet to apply, and when each is due.
    backlogs: Vec<(usize, VecDeque<(Nanos, Commit)>)>,
    /// Of the `always` invariants in a load, and of those for the end in a timeline.
    monitor: Unhashed<Option<Box<Monitor<'e>>>>,
}

impl<'e> Cluster<'e> {
    pub fn new(experiment: &'e Experiment) -> Self {
        let databases = experiment.databases.iter();
        let replicas = databases.clone().enumerate().filter(|(_, (settings, _))| settings.is_replica);
        Self {
            experiment: Unhashed(experiment),
            databases: databases
                .map(|(settings, storage)| Database::new(settings, storage.clone()))
                .collect(),
            backlogs: replicas.map(|(id, _)| (id, VecDeque::new())).collect(),
            monitor: Unhashed(None),
        }
    }

    #[inline(never)]
    fn ship_to_replicas(&mut self, database: usize, mut due: impl FnMut(Delay) -> Nanos) {
        for commit in self.databases[database].take_commits() {
            for (replica, backlog) in &mut self.backlogs {
                let follows = self.experiment.scenario.databases[*replica].follows;
                if let Some((_, lag)) = follows.filter(|&(primary, _)| primary == database) {
                    backlog.push_back((due(lag), commit.clone()));
                }
            }
        }
    }

    /// The monitor, brought up to date.
    fn take_monitor(
        &mut self,
        when: When,
        ledger: &Ledger,
        known: &dyn Fn(&str) -> bool,
    ) -> Box<Monitor<'e>> {
        let invariants = &self.experiment.0.invariants;
        let mut monitor = self.monitor.take().unwrap_or_else(|| Box::new(Monitor::new(invariants, when)));
        monitor.update(&mut self.databases, ledger, known);
        monitor
    }

    /// The commits that replicas have yet to apply.
    pub fn backlog(&self) -> usize {
        self.backlogs.iter().map(|(_, backlog)| backlog.len()).sum()
    }
}

impl Backend for Cluster<'_> {
    const HAS_OWN_COSTS: bool = false;

    #[inline]
    fn connect(&mut self, database: usize) -> Connection {
        Connection { database, session: self.databases[database].connect() }
    }

    #[inline]
    fn execute(
        &mut self,
        Connection { database, session }: Connection,
        kind: usize,
        handler: &mut Interpreter,
        environment: &mut impl Environment,
        response: &mut Response,
    ) -> Result<Execution, SqlError> {
        let (programs, database) = (&self.experiment.programs, &mut self.databases[database]);
        Ok(match handler.execute(programs, kind, database, session, environment, response)? {
            Status::Done => Execution::Done,
            Status::Commits { flushes } => Execution::Commits { flushes },
            Status::Waits => Execution::Blocked,
            Status::Paused => Execution::Paused,
        })
    }

    #[inline]
    fn commit(&mut self, Connection { database, session }: Connection) -> Result<(), SqlError> {
        self.databases[database].commit(session)
    }

    #[inline]
    fn take_aftermath(&mut self, Connection { database, session }: Connection) -> Aftermath {
        let database = &mut self.databases[database];
        Aftermath {
            transaction: database.take_transaction_status(session),
            has_published: database.take_has_committed(),
            lost_updates: database.take_lost_updates(),
            needs_connection: database.needs_connection(session),
        }
    }

    fn holds_locks(&self, Connection { database, session }: Connection) -> bool {
        self.databases[database].holds_locks(session)
    }

    #[inline]
    fn disconnect(&mut self, Connection { database, session }: Connection) {
        self.databases[database].disconnect(session);
    }

    #[inline]
    fn next_woken(&mut self, database: usize) -> Option<Connection> {
        self.databases[database].next_woken().map(|session| Connection { database, session })
    }

    fn woken(&self, database: usize) -> Vec<Connection> {
        self.databases[database].woken().map(|session| Connection { database, session }).collect()
    }

    fn wake_first(&mut self, database: usize, place: usize) {
        self.databases[database].wake_first(place);
    }

    fn purge(&mut self, database: usize, lags: impl FnOnce() -> bool) {
        self.databases[database].decide_purge(lags);
        self.databases[database].purge();
    }

    fn awaited(&self, Connection { database, session }: Connection) -> Option<&Resource> {
        self.databases[database].awaited(session)
    }

    fn describe_lock(&self, database: usize, lock: &Resource) -> String {
        self.databases[database].describe(lock)
    }

    fn describe_wait(&self, Connection { database, session }: Connection) -> Option<String> {
        self.databases[database].describe_wait(session)
    }

    fn blockers(&self, Connection { database, session }: Connection) -> Vec<SessionId> {
        self.databases[database].blockers(session)
    }

    fn queue_length(&self, Connection { database, session }: Connection) -> usize {
        self.databases[database].queue_length(session)
    }

    fn lock_timeout(&self, Connection { database, session }: Connection) -> Option<Duration> {
        self.databases[database].lock_timeout(session)
    }

    fn find_deadlock(&mut self, Connection { database, session }: Connection) -> Option<Vec<SessionId>> {
        self.databases[database].find_deadlock(session)
    }

    fn bystanders(
        &self,
        Connection { database, session }: Connection,
        members: &[SessionId],
    ) -> Vec<SessionId> {
        self.databases[database].bystanders(session, members)
    }

    fn interrupt(&mut self, Connection { database, session }: Connection, condition: Condition) {
        self.databases[database].interrupt(session, condition);
    }

    fn violations(&mut self, when: When, moment: Moment, known: &dyn Fn(&str) -> bool) -> Vec<Finding> {
        let invariants = &self.experiment.0.invariants;
        let mut observer = invariants.observer(&mut self.databases, moment.ledger, moment.now);
        let open = invariants.at(when).filter(|invariant| !known(&invariant.name));
        open.filter_map(|invariant| invariant.judge(&mut observer)).collect()
    }

    fn monitor(&mut self, moment: Moment, known: &dyn Fn(&str) -> bool) -> Vec<Finding> {
        let monitor = self.take_monitor(When::Always, moment.ledger, known);
        let is_settled = |name: &str| monitor.holds(name) == Some(true) || known(name);
        let broken = self.violations(When::Always, moment, &is_settled);
        *self.monitor = Some(monitor);
        broken
    }

    fn violated_if_ended(&mut self, moment: Moment) -> Vec<String> {
        let monitor = self.take_monitor(When::End, moment.ledger, &|_| false);
        let invariants = &self.experiment.0.invariants;
        let mut observer = invariants.observer(&mut self.databases, moment.ledger, moment.now);
        let broken = invariants.at(When::End).filter(|invariant| {
            !monitor.holds(&invariant.name).unwrap_or_else(|| invariant.holds(&mut observer) == Ok(true))
        });
        let broken = broken.map(|invariant| invariant.name.clone()).collect();
        *self.monitor = Some(monitor);
        broken
    }

    fn committed_rows(&mut self, database: usize, table: TableId) -> Vec<Row> {
        self.databases[database].committed_rows(table)
    }

    #[inline]
    fn ship_commits(&mut self, database: usize, due: impl FnMut(Delay) -> Nanos) {
        if !self.backlogs.is_empty() {
            self.ship_to_replicas(database, due);
        }
    }

    fn lagging_replicas(&self) -> impl Iterator<Item = usize> {
        self.backlogs.iter().filter(|(_, backlog)| !backlog.is_empty()).map(|&(replica, _)| replica)
    }

    fn apply_next_commit(&mut self, replica: usize) {
        let backlog = self.backlogs.iter_mut().find(|(id, _)| *id == replica);
        if let Some((_, commit)) = backlog.and_then(|(_, backlog)| backlog.pop_front()) {
            self.databases[replica].apply(&commit);
        }
    }

    #[inline]
    fn catch_up(&mut self, time: Nanos) {
        for (replica, backlog) in &mut self.backlogs {
            while let Some((_, commit)) = backlog.pop_front_if(|(due, _)| *due <= time) {
                self.databases[*replica].apply(&commit);
            }
        }
    }
}

/// The model answers at once, so it never has a call to make.
impl Dispatch for Cluster<'_> {
    type Call = Infallible;

    fn next_call(&mut self, _: &Ledger) -> Option<Infallible> {
        None
    }

    fn carry_out(call: &mut Infallible) {
        match *call {}
    }

    fn complete(&mut self, call: Infallible, _: &Ledger) -> bool {
        match call {}
    }
}
