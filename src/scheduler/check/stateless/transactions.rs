//! Follows the transactions of one order, to turn the statements of each step into its footprint.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::access::{Access, Footprint, Mode, Mutex, Resource, Rows};
use super::commits::Commits;
use super::statement::{Statement, Verb};
use super::target::{Operation, Target};
use crate::backend::{Connection, Progress};
use crate::server::{Kind, ObjectId, Structure};
use crate::sql::Isolation;

/// What any order so far has shown that the requests can do. It decides which steps depend on each
/// other, so a search that learns more starts again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Habits {
    pub levels: BTreeSet<Isolation>,
    pub has_timeouts: bool,
    pub reads_clock: bool,
    /// Kept only at PostgreSQL's serializable level, where reads of these tables can fail others.
    written: BTreeSet<ObjectId>,
}

pub struct Transactions {
    structure: Rc<Structure>,
    kind: Kind,
    pub habits: Habits,
    /// `None` if every commit is a step of its own.
    pub commits: Option<Commits>,
    open: FxHashMap<Connection, Transaction>,
}

#[derive(Default)]
struct Transaction {
    /// What its end frees and shows, and what it touches again then.
    ending: Vec<Access>,
    mutexes: Vec<Mutex>,
    /// The mutexes that it has taken since its worker's last step began.
    fresh: Vec<Mutex>,
    is_unbounded: bool,
    has_snapshot: bool,
    /// An application may have several transactions open, on connections of its own.
    begins: usize,
    /// The table of its one row, if its commit may be joined to its statement.
    lone: Option<ObjectId>,
}

impl Habits {
    pub fn new(level: Isolation, has_timeouts: bool) -> Self {
        Self { levels: [level].into(), has_timeouts, ..Self::default() }
    }

    fn has_snapshots(&self) -> bool {
        self.levels.last() >= Some(&Isolation::RepeatableRead)
    }

    fn is_serializable(&self) -> bool {
        self.levels.contains(&Isolation::Serializable)
    }
}

impl Transactions {
    pub fn new(structure: Rc<Structure>, kind: Kind, habits: Habits) -> Self {
        Self { structure, kind, habits, commits: None, open: FxHashMap::default() }
    }

    /// Starts the footprint of a step by the worker that has these connections.
    pub fn begin_step(&mut self, connections: impl Iterator<Item = Connection>) -> Footprint {
        let mut footprint = Footprint::default();
        for connection in connections {
            footprint
                .awaited
                .extend(self.open.get_mut(&connection).into_iter().flat_map(|open| open.fresh.drain(..)));
        }
        footprint
    }

    /// Adds one execution of a statement to its step's footprint. One that `was_woken` went out in an earlier step.
    pub fn add(
        &mut self,
        footprint: &mut Footprint,
        connection: Connection,
        statement: &Statement,
        progress: Progress,
        was_woken: bool,
    ) {
        let mut open = self.open.remove(&connection).unwrap_or_default();
        self.habits.levels.extend(statement.isolation);
        self.habits.has_timeouts |= statement.sets_timeout;
        self.habits.reads_clock |= statement.reads_clock;
        let (has_failed, stays_open) = match progress {
            Progress::Blocked => (false, true),
            Progress::Done { in_transaction, .. } => (false, in_transaction),
            Progress::Failed { in_transaction } => (true, in_transaction),
        };
        open.lone = self.commits.as_mut().and_then(|commits| commits.note(statement, open.begins == 0));
        if statement.verb == Verb::Data {
            self.add_data(footprint, &mut open, statement, progress, was_woken && !has_failed);
        }
        open.is_unbounded |= statement.is_unbounded;
        footprint.is_unbounded |= statement.is_unbounded;
        open.begins += usize::from(statement.verb == Verb::Begin);
        if self.habits.reads_clock && (statement.reads_clock || statement.verb == Verb::Begin) {
            footprint.add(Access::whole(Resource::Clock, Mode::Lock));
        }
        open.has_snapshot &= statement.verb != Verb::Begin;
        if statement.takes_snapshot {
            footprint.add(Access::whole(Resource::AllRows, Mode::Read));
        }
        // MySQL's `BEGIN` commits what came before.
        let ends = matches!(statement.verb, Verb::End | Verb::RollbackTo)
            || (statement.verb == Verb::Begin && self.kind == Kind::Mysql);
        if ends || has_failed || !stays_open {
            open.release(footprint);
        }
        if !stays_open {
            open.has_snapshot = false;
            open.begins = open.begins.saturating_sub(usize::from(statement.verb == Verb::End));
        }
        if !stays_open && open.begins == 0 {
            // Advisory locks, and those of MySQL's `LOCK TABLES`, may outlast the transaction.
            open.ending.retain(|access| access.resource == Resource::AdvisoryLocks);
            open = Transaction {
                ending: open.ending,
                is_unbounded: open.is_unbounded && self.kind == Kind::Mysql,
                ..Transaction::default()
            };
        }
        self.open.insert(connection, open);
    }

    /// Whether the commit that a connection has put off is to follow at once. It must not where a wait could
    /// end in an error, where a read could see or meet the lock, or where the statement's own time counts.
    pub fn joins_commit(&mut self, connection: Connection) -> bool {
        let habits = &self.habits;
        let shows_overlap =
            self.reads_meet_writes() || (self.kind == Kind::Postgres && habits.has_snapshots());
        let table = self.open.get(&connection).and_then(|open| open.lone);
        !(shows_overlap || habits.has_timeouts || habits.reads_clock)
            && self.commits.as_mut().zip(table).is_some_and(|(commits, table)| commits.join(table))
    }

    /// A connection has closed, with whatever it still held.
    pub fn close(&mut self, footprint: &mut Footprint, connection: Connection) {
        self.open.remove(&connection).unwrap_or_default().release(footprint);
    }

    fn add_data(
        &mut self,
        footprint: &mut Footprint,
        open: &mut Transaction,
        statement: &Statement,
        progress: Progress,
        has_waited: bool,
    ) {
        let mut accesses = statement.others.clone();
        // A reader of SQLite's write-ahead log is in nobody's way.
        if self.kind != Kind::Sqlite && !(accesses.is_empty() && statement.target.is_none()) {
            open.ending.push(Access::whole(Resource::TableLocks, Mode::Read));
        }
        let target =
            statement.target.as_ref().map(|target| self.access_of(target, statement, progress, has_waited));
        let is_plain_read = |access: &Access| access.mode == Mode::Read;
        let reads = accesses.iter().chain(target.as_ref().map(|(access, _)| access)).any(is_plain_read);
        if self.habits.has_snapshots() && !open.has_snapshot && (reads || self.kind == Kind::Postgres) {
            open.has_snapshot = true;
            if matches!(progress, Progress::Blocked | Progress::Done { in_transaction: true, .. }) {
                footprint.add(Access::whole(Resource::AllRows, Mode::Read));
            }
        }
        if let Some((access, mutex)) = target {
            let operation = statement.target.as_ref().map(|target| &target.operation);
            let is_sheltered = matches!(operation, Some(Operation::Update { .. }))
                && access.mode == Mode::Publish
                && self.shelters(open, &access);
            let queues = mutex.is_some() && self.only_queues(statement, progress);
            if queues && !is_sheltered && !has_waited {
                footprint.add(Access { mode: Mode::Queue, ..access.clone() });
            }
            if let Some(mutex) =
                mutex.filter(|mutex| progress != Progress::Blocked && !open.mutexes.contains(mutex))
            {
                open.fresh.push(mutex.clone());
                open.mutexes.push(mutex);
            }
            if queues || is_sheltered {
                self.entangle(footprint, open, &access);
                open.hold(&access);
            } else {
                accesses.push(access);
            }
        }
        for mut access in accesses {
            self.entangle(footprint, open, &access);
            if access.mode == Mode::Read && self.reads_meet_writes() {
                access = Access::whole(access.resource, Mode::Share);
            }
            if access.mode == Mode::Share && self.shelters(open, &access) {
                continue;
            }
            open.hold(&access);
            access.mode =
                if matches!(access.mode, Mode::Publish | Mode::Reshape) { Mode::Lock } else { access.mode };
            open.ending.extend(statement.defers.then(|| access.clone()));
            footprint.add(access);
        }
    }

    /// How a statement uses its target, with a write as the mode of its commit, and the row that it certainly locks.
    fn access_of(
        &self,
        target: &Target,
        statement: &Statement,
        progress: Progress,
        has_waited: bool,
    ) -> (Access, Option<Mutex>) {
        let found_one = match progress {
            Progress::Done { rows, .. } => rows == 1,
            // InnoDB also makes a look-up wait at a deleted entry.
            Progress::Blocked => self.kind == Kind::Postgres,
            Progress::Failed { .. } => false,
        };
        let found_none = matches!(progress, Progress::Done { rows: 0, .. }) && self.kind == Kind::Postgres;
        let moves_keys =
            statement.others.iter().any(|access| access.resource == Resource::Keys(target.table));
        let mode = match target.operation {
            Operation::Read => Mode::Read,
            Operation::Probe | Operation::Lock => Mode::Lock,
            // On PostgreSQL a write that finds nothing has locked nothing, unless it had to wait and look again.
            _ if found_none && !has_waited => Mode::Read,
            _ if found_none => Mode::Lock,
            _ if moves_keys => Mode::Reshape,
            _ => Mode::Publish,
        };
        let is_one_row = target.is_lookup && found_one && !moves_keys;
        // InnoDB locks all that it scans, and the gaps between.
        let is_exact = mode == Mode::Read || is_one_row || self.kind == Kind::Postgres;
        let rows = if is_exact { target.rows.clone() } else { Rows::default() };
        let is_exclusive = matches!(target.operation, Operation::Lock | Operation::Update { .. });
        let mutex = (is_one_row && is_exclusive).then(|| (target.table, target.rows.clone()));
        (Access { resource: Resource::Rows(target.table), rows, mode }, mutex)
    }

    /// Whether a statement that locks one row comes to the same whether it has to wait or not.
    /// PostgreSQL computes and checks an update once before it waits, and fails it at a higher level.
    fn only_queues(&self, statement: &Statement, progress: Progress) -> bool {
        let Some(Target { table, operation, .. }) = &statement.target else { return false };
        let looks_first = match operation {
            Operation::Update { is_blind, .. } => {
                !is_blind || !self.structure.objects[*table].checks.is_empty()
            }
            _ => false,
        };
        statement.others.is_empty()
            && !matches!(progress, Progress::Done { in_transaction: false, .. })
            && !self.habits.has_timeouts
            && !self.habits.levels.contains(&Isolation::ReadUncommitted)
            && (self.kind == Kind::Mysql || !(looks_first || self.habits.has_snapshots()))
    }

    /// Whether a plain read may wait for a write that is not committed, or see it.
    fn reads_meet_writes(&self) -> bool {
        self.kind == Kind::Mysql
            && (self.habits.is_serializable() || self.habits.levels.contains(&Isolation::ReadUncommitted))
    }

    /// Whether an access is to a row that the transaction has to itself already, where nobody can see it.
    fn shelters(&self, open: &Transaction, access: &Access) -> bool {
        let is_held =
            |(table, rows): &Mutex| access.resource == Resource::Rows(*table) && access.rows.is_within(rows);
        !self.habits.levels.contains(&Isolation::ReadUncommitted) && open.mutexes.iter().any(is_held)
    }

    /// At PostgreSQL's serializable level, any write or commit may doom a reader of any written table.
    fn entangle(&mut self, footprint: &mut Footprint, open: &mut Transaction, access: &Access) {
        let (Resource::Rows(table), true) =
            (access.resource, self.kind == Kind::Postgres && self.habits.is_serializable())
        else {
            return;
        };
        let writes = matches!(access.mode, Mode::Publish | Mode::Reshape);
        self.habits.written.extend(writes.then_some(table));
        if self.habits.written.contains(&table) {
            footprint
                .add(Access::whole(Resource::Serializable, if writes { Mode::Lock } else { Mode::Share }));
            open.ending.push(Access::whole(Resource::Serializable, Mode::Lock));
        }
    }
}

impl Transaction {
    fn hold(&mut self, access: &Access) {
        match (access.resource, access.mode) {
            (Resource::Sequence(_), _) | (_, Mode::Read) => {}
            (_, Mode::Publish | Mode::Reshape) => self.ending.push(access.clone()),
            _ => self.ending.push(Access { mode: Mode::Release, ..access.clone() }),
        }
    }

    fn release(&mut self, footprint: &mut Footprint) {
        self.ending.iter().for_each(|access| footprint.add(access.clone()));
        footprint.is_unbounded |= self.is_unbounded;
        footprint.frees.append(&mut self.mutexes);
        self.fresh.clear();
    }
}
