//! What all workers share: the databases, the commits on their way to replicas, and the ledger.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::analysis::{Finding, Ledger, Nanos};
use crate::experiment::Experiment;
use crate::fingerprint::Unhashed;
use crate::model::{Commit, Database, SessionId};
use crate::scenario::When;
use crate::script::Delay;
use crate::sql::{Condition, SqlError};

/// When the background jobs have the databases to themselves, the clock jumps by this many
/// microseconds, past any deadline that a script can have set.
pub const LEAP: i64 = 92 * 24 * 3600 * 1_000_000;

/// It jumps again for the deadlines that the jobs set themselves, but only this often.
pub const LEAPS: u32 = 24;

#[derive(Clone, Debug, Hash)]
pub struct Cluster<'e> {
    experiment: Unhashed<&'e Experiment>,
    pub databases: SmallVec<[Database<'e>; 1]>,
    /// For each replica, the commits that it has yet to apply, and when each is due.
    pub backlogs: Vec<(usize, VecDeque<(Nanos, Commit)>)>,
    pub ledger: Ledger,
}

/// A worker's open connections.
#[derive(Clone, Debug, Default, Hash)]
pub struct Connections(pub SmallVec<[(u32, u32); 2]>);

impl Connections {
    #[inline]
    pub fn get(&self, database: usize) -> Option<SessionId> {
        self.iter().find(|&(other, _)| other == database).map(|(_, session)| session)
    }

    #[inline]
    pub fn add(&mut self, database: usize, session: SessionId) {
        self.0.push((database as u32, session as u32));
    }

    #[inline]
    pub fn remove(&mut self, database: usize) -> Option<SessionId> {
        let place = self.iter().position(|(other, _)| other == database)?;
        Some(self.0.swap_remove(place).1 as SessionId)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (usize, SessionId)> {
        self.0.iter().map(|&(database, session)| (database as usize, session as SessionId))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn connection_failure() -> SqlError {
    SqlError::new(Condition::ConnectionFailure, "the database cannot be reached")
}

impl<'e> Cluster<'e> {
    pub fn new(experiment: &'e Experiment) -> Self {
        let replicas =
            experiment.databases.iter().enumerate().filter(|(_, (settings, _))| settings.is_replica);
        Self {
            experiment: Unhashed(experiment),
            databases: experiment
                .databases
                .iter()
                .map(|(settings, storage)| Database::new(settings, storage.clone()))
                .collect(),
            backlogs: replicas.map(|(id, _)| (id, VecDeque::new())).collect(),
            ledger: experiment.invariants.ledger.clone(),
        }
    }

    /// Those of a worker's connections that close when its attempt ends. After an `orderly` end, a
    /// lock that the script forgot to release stays held, as it would on a pooled connection.
    pub fn closing(&self, connections: &Connections, is_orderly: bool) -> Connections {
        let mut closing = connections.clone();
        closing.0.retain(|(database, session)| {
            !(is_orderly && self.databases[*database as usize].holds_locks(*session as SessionId))
        });
        closing
    }

    /// Sends a database's new commits to its replicas. `due` turns a lag into a time.
    #[inline]
    pub fn ship_commits(&mut self, database: usize, mut due: impl FnMut(Delay) -> Nanos) {
        if self.backlogs.is_empty() {
            return;
        }
        for commit in self.databases[database].take_commits() {
            for (replica, backlog) in &mut self.backlogs {
                if let Some((_, lag)) = self.experiment.scenario.databases[*replica]
                    .follows
                    .filter(|&(primary, _)| primary == database)
                {
                    backlog.push_back((due(lag), commit.clone()));
                }
            }
        }
    }

    /// Applies the commits that are due by `time`, in the order in which they were made.
    #[inline]
    pub fn catch_up(&mut self, time: Nanos) {
        for (replica, backlog) in &mut self.backlogs {
            while let Some((_, commit)) = backlog.pop_front_if(|(due, _)| *due <= time) {
                self.databases[*replica].apply(&commit);
            }
        }
    }

    pub fn names_of_broken(&mut self, when: When, now: i64) -> impl Iterator<Item = &'e str> {
        let invariants = &self.experiment.0.invariants;
        let mut observer = invariants.observer(&mut self.databases, &self.ledger, now);
        invariants
            .at(when)
            .filter(move |invariant| invariant.holds(&mut observer) != Ok(true))
            .map(|invariant| &*invariant.name)
    }

    /// The invariants of one kind that do not hold, leaving out those that are `known` to fail.
    pub fn broken(&mut self, when: When, now: i64, known: impl Fn(&str) -> bool) -> Vec<Finding> {
        let invariants = &self.experiment.0.invariants;
        let mut observer = invariants.observer(&mut self.databases, &self.ledger, now);
        let open = invariants.at(when).filter(|invariant| !known(&invariant.name));
        open.filter_map(|invariant| invariant.judge(&mut observer)).collect()
    }
}
