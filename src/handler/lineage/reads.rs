//! What an attempt remembers, so that it can be run again from a read. An instruction keeps only its last
//! answer, and only its last read of a row, so a loop that polls adds no states to a search.

use itertools::Itertools;
use smallvec::SmallVec;

use super::{OwnWrite, SmallSet, TrackedTable, Watch};
use crate::handler::program::{Address, Form, Op, Program};
use crate::limits;
use crate::model::RowId;
use crate::plan::Slot;
use crate::sql::expr::VariableId;
use crate::sql::{Condition, Row, SqlError, Value};

pub(super) type Variables = SmallVec<[Value; 6]>;

#[derive(Clone, Debug, Default, Hash)]
pub struct Reads {
    /// Oldest first.
    pub(super) all: Vec<Read>,
    /// The reads of the rows that a `FOR EACH` has yet to reach, last first, with the number of rows after each.
    pub(super) queued: Vec<(usize, Read)>,
    /// In the order of their addresses.
    pub(super) answers: Vec<Answer>,
    /// The attempt's writes that may yet be rolled back, oldest first. They alter the reads once committed.
    pub(super) pending: Vec<OwnWrite>,
    /// The rows that the attempt has deleted, each with its table's number.
    pub(super) deleted: Vec<(usize, Row)>,
    /// Whether the attempt has inserted a row that it had looked for, and a server has not said which.
    pub has_unseen_insertion: bool,
}

/// A point that a script can be run again from.
#[derive(Clone, Debug, Hash)]
pub(super) struct Read {
    pub program: usize,
    pub address: Address,
    pub database: usize,
    /// The place of the read's watch in its statement.
    pub watch: usize,
    pub table: usize,
    pub endangers: SmallSet,
    outlasts_turn: bool,
    is_forwarded: bool,
    /// Whether a row that is not among the sightings would have changed the result.
    pub is_open: bool,
    /// As the statement left them.
    pub variables: Variables,
    pub sightings: SmallVec<[Sighting; 1]>,
    /// The messages that have brought the read to this request.
    pub hops: Vec<Hop>,
}

/// A row as a statement saw it.
#[derive(Clone, Debug, Hash)]
pub struct Sighting {
    slot: Slot,
    /// The row of the result that this row went into.
    place: usize,
    pub(super) id: RowId,
    pub(super) row: Row,
    /// False for a row that the statement missed, and that the request itself has written.
    pub(super) was_found: bool,
    /// The row with the attempt's committed writes to it.
    pub(super) written: Option<Row>,
    /// How many of the pending writes to the row came before the read.
    pub(super) writes_seen: usize,
}

/// The result of an instruction that a rerun cannot compute.
#[derive(Clone, Debug, Hash)]
pub(super) struct Answer {
    pub address: Address,
    /// Where control went from there.
    pub next: Address,
    pub values: Vec<(VariableId, Value)>,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Hop {
    /// The sender's answers, and the address of its `SEND`.
    pub answers: Vec<Answer>,
    pub send: Address,
    /// The receiver's program, and the variables that it began with.
    pub program: usize,
    pub variables: Variables,
}

/// Where a worker is in its script.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub program: &'a Program,
    pub address: Address,
    pub database: usize,
    pub variables: &'a [Value],
}

impl Position<'_> {
    /// The variables as a rerun from `start` needs them. A search must not see the dead ones.
    #[inline]
    fn snapshot(&self, start: Address, also: &[VariableId]) -> Variables {
        if self.program.counts_lost_updates {
            return self.variables.iter().cloned().collect();
        }
        let is_live = |variable| self.program.code[start].live[variable] || also.contains(&variable);
        let values = self.variables.iter().enumerate();
        values.map(|(variable, value)| if is_live(variable) { value.clone() } else { Value::Null }).collect()
    }

    /// Whether a write after this instruction could be stale.
    #[inline]
    pub fn has_risk_ahead(&self) -> bool {
        let is_at_risk = |next: Address| !self.program.code[next].at_risk.is_empty();
        is_at_risk(self.address + 1) || self.program.handlers(self.address).any(is_at_risk)
    }
}

impl Read {
    /// Whether this request made the read, at `address`.
    pub fn is_made_at(&self, address: Address) -> bool {
        self.address == address && self.hops.is_empty()
    }
}

impl Sighting {
    #[inline]
    pub fn new(slot: Slot, place: usize, id: RowId, row: Row) -> Self {
        Self { slot, place, id, row, was_found: true, written: None, writes_seen: 0 }
    }

    pub(super) fn missed(id: RowId, row: Row) -> Self {
        Self { was_found: false, ..Self::new(0, 0, id, row) }
    }

    /// The row as the request knows it, if its pending writes stand.
    #[inline]
    pub(super) fn known(&self, table: usize, pending: &[OwnWrite]) -> Option<Row> {
        let known = self.written.as_ref().or(self.was_found.then_some(&self.row)).cloned();
        let writes = pending.iter().filter(|write| write.is_to(table, self)).skip(self.writes_seen);
        writes.fold(known, |known, write| Some(known.map_or_else(|| write.new.clone(), |row| write.on(&row))))
    }
}

impl Reads {
    /// Forgets an attempt. What its message brought stays for the next one.
    #[inline]
    pub fn restart(&mut self) {
        self.all.retain(|read| !read.hops.is_empty());
        self.queued.clear();
        self.answers.clear();
        self.pending.clear();
        self.deleted.clear();
        self.has_unseen_insertion = false;
    }

    /// Begins a request, with the reads that its message `brought`.
    #[inline]
    pub fn begin(&mut self, brought: Option<&Self>, at: Position) {
        self.all.clear();
        for mut read in brought.into_iter().flat_map(|reads| &reads.all).cloned() {
            read.hops.last_mut().expect("a forwarded read has a hop").variables = at.snapshot(0, &[]);
            self.all.push(read);
        }
    }

    /// The reads that go with a message to the program `to`.
    pub fn forward(&self, at: Position, to: usize) -> Option<Box<Self>> {
        let at_risk = at.program.code[at.address].at_risk_in_receiver;
        let goes = |read: &&Read| {
            read.is_forwarded && read.endangers.meets(at_risk) && read.hops.len() < limits::FORWARDED_HOPS
        };
        let forwarded = self.all.iter().filter(goes).cloned().update(|read| {
            for sighting in &mut read.sightings {
                (sighting.written, sighting.writes_seen) = (sighting.known(read.table, &self.pending), 0);
            }
            let answers = self.answers.clone();
            read.hops.push(Hop { answers, send: at.address, program: to, variables: Variables::new() });
        });
        let all = forwarded.collect_vec();
        (!all.is_empty()).then(|| Box::new(Self { all, ..Self::default() }))
    }

    /// Remembers that the instruction went on to `next`, having `set` these variables.
    #[inline]
    pub fn answered(&mut self, at: Position, next: Address, set: impl IntoIterator<Item = VariableId>) {
        let (instruction, following) = (&at.program.code[at.address], &at.program.code[next]);
        if self.all.is_empty() || following.at_risk.is_empty() {
            return;
        }
        let live = set.into_iter().filter(|&variable| following.live[variable]);
        let values = live.map(|variable| (variable, at.variables[variable].clone())).collect_vec();
        self.answers.retain(|answer| answer.address != at.address);
        let only_goes_on =
            matches!(instruction.op, Op::Sql(_)) && next == at.address + 1 && values.is_empty();
        if !only_goes_on || instruction.forms().any(|(_, form)| !form.tracking.writes.is_empty()) {
            let place = self.answers.partition_point(|answer| answer.address < at.address);
            self.answers.insert(place, Answer { address: at.address, next, values });
        }
    }

    /// Takes what a finished statement has seen. A loop's statement also gives the number of its rows.
    #[inline]
    pub fn absorb(
        &mut self,
        at: Position,
        form: &Form,
        seen: &[Sighting],
        loop_rows: Option<usize>,
    ) -> Result<(), SqlError> {
        if form.tracking.reads.is_empty() {
            return Ok(());
        }
        self.begin_turn(at.address);
        let watches = || form.tracking.reads.iter().enumerate();
        let Some(rows) = loop_rows else {
            for (place, watch) in watches() {
                if let Some(mut read) = self.read(at, place, watch, seen)? {
                    read.variables = at.snapshot(at.address + 1, &at.program.code[at.address].uses);
                    self.add(read, &watch.table);
                }
            }
            return Ok(());
        };
        self.all.retain(|read| !read.is_made_at(at.address));
        self.queued.retain(|(_, read)| read.address < at.address);
        for seen in seen.chunk_by(|a, b| a.place == b.place).rev().filter(|seen| seen[0].place < rows) {
            for (place, watch) in watches() {
                let read = self.read(at, place, watch, seen)?;
                self.queued
                    .extend(read.map(|read| (rows - 1 - seen[0].place, Read { is_open: false, ..read })));
            }
        }
        Ok(())
    }

    /// Forgets what the last turn of a loop has read at `address`, and the answers since.
    #[inline]
    fn begin_turn(&mut self, address: Address) {
        self.all.retain(|read| !read.is_made_at(address) || read.outlasts_turn);
        if !self.all.iter().any(|read| read.is_made_at(address)) {
            self.answers.retain(|answer| answer.address <= address);
        }
    }

    /// A read takes the place of an earlier turn's, unless that one was of another row.
    #[inline]
    fn add(&mut self, read: Read, table: &TrackedTable) {
        if read.outlasts_turn {
            let is_other_row = |old: &Read| match (&old.sightings[..], &read.sightings[..]) {
                ([old], [new]) => !table.is_same_row((old.id, &old.row), (new.id, &new.row)),
                (old, _) => old.len() == 1,
            };
            self.all
                .retain(|old| !old.is_made_at(read.address) || old.watch != read.watch || is_other_row(old));
        }
        self.all.push(read);
    }

    #[inline]
    fn read(
        &self,
        at: Position,
        place: usize,
        watch: &Watch,
        seen: &[Sighting],
    ) -> Result<Option<Read>, SqlError> {
        let table = &watch.table;
        let mut sightings = SmallVec::<[Sighting; 1]>::new();
        let mut seen = seen.iter().filter(|sighting| sighting.slot == watch.slot);
        let first = seen.next();
        // An aggregate reports its first row once more with its result.
        for sighting in
            first.into_iter().chain(seen.filter(|other| first.is_some_and(|first| first.id != other.id)))
        {
            let (id, row) = match at.program.counts_lost_updates {
                true => (sighting.id, sighting.row.clone()),
                false => table.project((sighting.id, &sighting.row), &watch.columns),
            };
            sightings.push(Sighting::new(0, 0, id, row));
        }
        let is_open = watch
            .search
            .is_some_and(|search| search.sees_absence && (search.is_aggregate || sightings.is_empty()));
        for (_, row) in self.deleted.iter().filter(|(other, _)| is_open && *other == table.id) {
            sightings.push(Sighting { written: Some(row.clone()), ..Sighting::missed(0, row.clone()) });
        }
        for sighting in sightings.iter_mut().filter(|_| !self.pending.is_empty()) {
            sighting.writes_seen =
                self.pending.iter().filter(|write| write.is_to(table.id, sighting)).count();
            // Each rewrite is judged against all before it, so an endless loop of them would crawl.
            if sighting.writes_seen > limits::REWRITES as usize {
                let message = format!(
                    "one transaction rewrites a row more than the limit of {} times",
                    limits::REWRITES
                );
                return Err(SqlError::new(Condition::ProgramLimitExceeded, message));
            }
        }
        Ok((is_open || !sightings.is_empty()).then(|| Read {
            program: at.program.id,
            address: at.address,
            database: at.database,
            watch: place,
            table: table.id,
            endangers: watch.endangers,
            outlasts_turn: watch.outlasts_turn,
            is_forwarded: watch.is_forwarded,
            is_open,
            variables: Variables::new(),
            sightings,
            hops: Vec::new(),
        }))
    }

    /// A `FOR EACH` has bound its next row, which has `remaining` rows after it.
    pub fn enter_row(&mut self, at: Position, remaining: usize) {
        let query = at.address - 1;
        self.begin_turn(query);
        while self.queued.pop_if(|(_, read)| read.address > query).is_some() {}
        while let Some((_, read)) =
            self.queued.pop_if(|(after, read)| (read.address, *after) == (query, remaining))
        {
            self.all
                .push(Read { variables: at.snapshot(at.address + 1, &at.program.code[query].uses), ..read });
        }
    }

    /// Forgets all that cannot make a later write stale. A message's reads may serve a retry too.
    pub fn forget_the_past(&mut self, program: &Program, address: Address, is_running: bool) {
        let at_risk =
            |address: Address| if is_running { program.code[address].at_risk } else { SmallSet::default() };
        self.all.retain(|read| read.endangers.meets(at_risk(if read.hops.is_empty() { address } else { 0 })));
        self.queued.retain(|(_, read)| read.endangers.meets(at_risk(address)));
        if at_risk(address).is_empty() {
            self.restart();
        } else if self.all.is_empty() {
            self.answers.clear();
        }
    }
}
