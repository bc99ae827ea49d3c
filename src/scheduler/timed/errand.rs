//! On a real server nothing is modelled. A client that reaches a statement hands its worker out, and
//! takes it back with the answer.

use std::ops::ControlFlow::Continue;

use super::client::{Client, Flow, Phase};
use super::statement::Fate;
use super::{ClientId, Load, Site, Wait};
use crate::analysis::{Finding, Ledger};
use crate::handler::{Interpreter, RandomSource};
use crate::model::TransactionStatus;
use crate::scheduler::cluster::{Connections, connection_failure};
use crate::server::{self, Session, Visit};
use crate::sql::Condition;

/// What a client needs of the server.
pub struct Errand {
    task: Task,
    /// Those that it is about. The ones that are still needed stay.
    connections: Connections,
}

#[expect(clippy::large_enum_variant, reason = "there is one at a time, on its thread's stack")]
enum Task {
    Statement { kind: usize, worker: Interpreter, random: RandomSource, fate: Fate, visit: Option<Visit> },
    HangUp { is_orderly: bool },
}

impl Errand {
    pub fn connections(&self) -> Connections {
        self.connections.clone()
    }

    /// Does its part on one of its connections.
    pub fn run(&mut self, database: usize, session: &mut Session) -> server::Result<()> {
        let stays = match &mut self.task {
            Task::HangUp { is_orderly } => {
                session.reset(*is_orderly)?;
                session.holds_locks()
            }
            Task::Statement { kind, worker, random, fate: Fate::Answered, visit } => {
                *visit = Some(session.run(*kind, worker, random)?);
                session.is_needed()
            }
            Task::Statement { kind, worker, random, fate, visit } => {
                let mut standing = TransactionStatus::default();
                if *fate == Fate::LostOnTheWayBack {
                    standing =
                        TransactionStatus { changes: None, ..session.run(*kind, worker, random)?.standing };
                }
                session.reset(false)?;
                *visit = Some(Visit { result: Err(connection_failure()), standing });
                false
            }
        };
        if !stays {
            self.connections.remove(database);
        }
        Ok(())
    }
}

impl Client {
    pub fn leave(&mut self, site: &mut Site) -> Flow {
        if self.connections.get(self.trip.database).is_none() {
            self.open_session(site);
        }
        self.trip.fate = self.draw_fate(site);
        self.read_clock(site);
        self.park(Phase::Answered, Wait::Away)
    }

    /// Its statement has been answered.
    pub fn go_on(&mut self, site: &mut Site) -> Flow {
        // An invariant is judged on what it has just committed, before it does any more.
        if site.wants_judging { self.park(Phase::Ready, Wait::Until(self.time)) } else { Continue(()) }
    }
}

impl Load<'_> {
    /// Leaves statements and invariants to a server, whose clock reads `epoch` at the start.
    pub fn move_to_server(&mut self, epoch: i64) {
        (self.site.is_remote, self.site.epoch) = (true, epoch);
    }

    /// For a client that is [`Wait::Away`].
    pub fn hand_out(&mut self, id: ClientId) -> Errand {
        let client = &mut self.clients[id];
        if let Some(is_orderly) = client.is_ending_orderly() {
            return Errand { task: Task::HangUp { is_orderly }, connections: client.connections.clone() };
        }
        let mut connections = client.connections.clone();
        connections.0.retain(|(database, _)| *database as usize == client.trip.database);
        let (worker, random) = (std::mem::take(&mut client.worker), client.random.clone());
        Errand {
            task: Task::Statement { kind: client.kind, worker, random, fate: client.trip.fate, visit: None },
            connections,
        }
    }

    pub fn take_back(&mut self, id: ClientId, Errand { task, connections: kept }: Errand) {
        let (client, site) = (&mut self.clients[id], &mut self.site);
        let is_hanging_up = matches!(task, Task::HangUp { .. });
        for (database, session) in client.connections.clone().iter() {
            if (is_hanging_up || database == client.trip.database) && kept.get(database).is_none() {
                client.hang_up(site, database, session);
            }
        }
        client.has_hung_up = is_hanging_up && !kept.is_empty();
        if let Task::Statement { worker, random, visit: Some(mut visit), .. } = task {
            (client.worker, client.random) = (worker, random);
            client.has_altered |= visit.standing.has_altered;
            let error = visit.result.as_ref().err().map(|error| error.condition());
            site.tally.deadlocks += u64::from(error == Some(Condition::DeadlockDetected));
            if visit.standing.has_altered {
                site.check_standing_invariants();
            }
            let result = visit.result.as_mut().map_err(|error| error.clone());
            client.worker.answer(client.program(site), result, visit.standing);
        }
        site.post.note_wait(client, Wait::Until(client.time));
    }

    /// Whether anything that a standing invariant reads has changed since this was last asked.
    pub fn wants_judging(&mut self) -> bool {
        std::mem::take(&mut self.site.wants_judging)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.site.cluster.ledger
    }

    pub fn add_findings(&mut self, findings: Vec<Finding>, lost_updates: i64) {
        findings.into_iter().for_each(|finding| self.site.tally.findings.add(finding));
        self.site.tally.lost_updates += lost_updates;
    }

    /// If no request can move before the server answers: how many wait for it, and the last step that
    /// any took.
    pub fn standstill(&self) -> Option<(usize, u64)> {
        let requests = || self.clients.iter().filter(|client| !client.is_job);
        let away = self.clients.iter().filter(|client| client.wait == Wait::Away).count();
        let is_still =
            away > 0 && requests().all(|client| client.wait == Wait::Away || !client.wait.is_due());
        let waiting = requests().filter(|client| client.wait == Wait::Away).count();
        is_still.then(|| (waiting.max(1), requests().map(|client| client.last_step).max().unwrap_or(0)))
    }

    pub fn has_finished(&self) -> bool {
        self.clients.iter().all(|client| matches!(client.phase, Phase::Done | Phase::Resting))
    }
}
