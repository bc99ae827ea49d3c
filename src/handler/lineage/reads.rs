//! What an attempt remembers, so that it can be run again from a read. An instruction keeps only its last
//! answer, and only its last read of a row, so a loop that polls adds no states to a search.

use itertools::Itertools;

use super::by_row::{ByRow, any_row};
use super::queued::Queued;
use super::read::{Answer, Hop, Read, Sighting, Variables, copy_of};
use super::{OwnWrite, SmallSet, TrackedTable, Watch};
use crate::handler::program::{Address, Op, Program};
use crate::limits;
use crate::sql::expr::VariableId;
use crate::sql::{Condition, Row, SqlError, Value};

#[derive(Clone, Debug, Default, Hash)]
pub struct Reads {
    /// Oldest first. Only those that outlast a turn of a loop are tagged with a row.
    pub(super) all: ByRow<Read>,
    /// One for each `FOR EACH` that has rows to come, the outermost first.
    pub(super) queued: Vec<Queued>,
    /// In the order of their addresses.
    pub(super) answers: Vec<Answer>,
    /// The attempt's writes that may yet be rolled back, oldest first. They alter the reads once committed.
    pub(super) pending: ByRow<OwnWrite>,
    /// The rows that the attempt has deleted, each with its table's number.
    pub(super) deleted: ByRow<(usize, Row)>,
    /// Whether the attempt has inserted a row that it had looked for, and a server has not said which.
    pub has_unseen_insertion: bool,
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
            return copy_of(self.variables);
        }
        let is_live = |variable| self.program.code[start].live[variable] || also.contains(&variable);
        let values = self.variables.iter().enumerate();
        values.map(|(variable, value)| if is_live(variable) { value.clone() } else { Value::Null }).collect()
    }

    /// Whether a write after this instruction could be stale.
    #[inline]
    pub fn has_risk_ahead(&self) -> bool {
        let is_at_risk = |next: Address| !self.program.code[next].at_risk.is_empty();
        is_at_risk(self.address + 1)
            || (!self.program.tries.is_empty() && self.program.handlers(self.address).any(is_at_risk))
    }
}

impl Reads {
    /// Forgets an attempt. What its message brought stays for the next one.
    #[inline]
    pub fn restart(&mut self) {
        if !self.all.is_empty() {
            self.all.retain(|read| !read.hops.is_empty());
        }
        self.forget_answers_and_writes();
    }

    /// Begins a request, with the reads that its message `brought`.
    #[inline]
    pub fn begin(&mut self, brought: Option<&Self>, at: Position) {
        self.all.clear();
        self.forget_answers_and_writes();
        let Some(brought) = brought else { return };
        for mut read in brought.all.iter().cloned() {
            read.hops.last_mut().expect("a forwarded read has a hop").variables = at.snapshot(0, &[]);
            self.all.push(read, |_| any_row());
        }
    }

    #[inline]
    fn forget_answers_and_writes(&mut self) {
        self.queued.clear();
        self.answers.clear();
        self.pending.clear();
        self.deleted.clear();
        self.has_unseen_insertion = false;
    }

    /// The reads that go with a message to the program `to`.
    pub fn forward(&self, at: Position, to: usize) -> Option<Box<Self>> {
        let at_risk = at.program.code[at.address].at_risk_in_receiver;
        let goes = |read: &&Read| {
            let rounds = read.hops.iter().filter(|hop| hop.program == to).count();
            read.is_forwarded && read.endangers.meets(at_risk) && rounds < limits::FORWARDED_ROUNDS
        };
        let mut all = ByRow::default();
        for mut read in self.all.iter().filter(goes).cloned() {
            read.sightings.edit(|sighting| sighting.absorb(read.table, self.pending.iter()));
            let answers = self.answers.clone();
            read.hops.push(Hop { answers, send: at.address, program: to, variables: Variables::new() });
            all.push(read, |_| any_row());
        }
        (!all.is_empty()).then(|| Box::new(Self { all, ..Self::default() }))
    }

    /// Remembers that the instruction went on to `next`, having `set` these variables.
    #[inline]
    pub fn answered(&mut self, at: Position, next: Address, set: impl IntoIterator<Item = VariableId>) {
        if !self.all.is_empty() && !at.program.code[next].at_risk.is_empty() {
            self.record_answer(at, next, set);
        }
    }

    #[inline(never)]
    fn record_answer(&mut self, at: Position, next: Address, set: impl IntoIterator<Item = VariableId>) {
        let (instruction, following) = (&at.program.code[at.address], &at.program.code[next]);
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

    /// Takes what a finished statement has seen.
    #[inline]
    pub fn absorb(&mut self, at: Position, watches: &[Watch], seen: &[Sighting]) -> Result<(), SqlError> {
        self.begin_turn(at.program, at.address);
        for (place, watch) in watches.iter().enumerate() {
            let mut read = Read::new(at, place, watch);
            self.fill(&mut read, at, watch, seen)?;
            if !read.is_empty() {
                read.variables = at.snapshot(at.address + 1, &at.program.code[at.address].uses);
                if read.outlasts_turn {
                    self.drop_earlier_turn(&read, &watch.table);
                }
                self.all.push(read, |read| read.tags(&watch.table));
            }
        }
        Ok(())
    }

    /// The same for the statement of a `FOR EACH`, which has returned so many `rows`.
    pub fn absorb_loop(
        &mut self,
        at: Position,
        watches: &[Watch],
        seen: &[Sighting],
        rows: usize,
    ) -> Result<(), SqlError> {
        self.begin_turn(at.program, at.address);
        if self.has_earlier_turns(at.program, at.address) {
            self.all.retain(|read| !read.is_made_at(at.address));
        }
        let mut reads = Vec::new();
        for seen in seen.chunk_by(|a, b| a.place == b.place).rev().filter(|seen| seen[0].place < rows) {
            for (place, watch) in watches.iter().enumerate() {
                let mut read = Read::new(at, place, watch);
                self.fill(&mut read, at, watch, seen)?;
                if !read.is_empty() {
                    read.is_open = false;
                    reads.push((rows - 1 - seen[0].place, read));
                }
            }
        }
        let tags = |read: &Read| {
            read.sightings.iter().flat_map(|seen| seen.tags(&watches[read.watch].table)).collect()
        };
        self.queued.retain(|outer| outer.query < at.address);
        self.queued.push(Queued::new(at.address, reads, tags));
        Ok(())
    }

    /// Forgets what the last turn of a loop has read at `address`, and the answers since.
    #[inline]
    fn begin_turn(&mut self, program: &Program, address: Address) {
        self.all.retain_about(any_row, |read| !read.is_made_at(address) || read.outlasts_turn);
        if !self.answers.is_empty() && !self.has_earlier_turns(program, address) {
            self.answers.retain(|answer| answer.address <= address);
        }
    }

    fn has_earlier_turns(&self, program: &Program, address: Address) -> bool {
        let mut watches = program.code[address].forms().flat_map(|(_, form)| &form.tracking.reads);
        watches.any(|watch| watch.outlasts_turn) && self.all.iter().rev().any(|read| read.is_made_at(address))
    }

    /// A read takes the place of an earlier turn's, unless that one was of another row.
    #[cold]
    fn drop_earlier_turn(&mut self, read: &Read, table: &TrackedTable) {
        let new = read.only_sighting();
        let is_other_row =
            |old: &Sighting| new.is_none_or(|new| !table.is_same_row((old.id, &old.row), (new.id, &new.row)));
        self.all.retain_about(
            || new.map_or_else(any_row, |new| new.tags(table)),
            |old| {
                !old.is_made_at(read.address)
                    || old.watch != read.watch
                    || old.only_sighting().is_some_and(is_other_row)
            },
        );
    }

    /// Gives a read the rows that its watch has seen.
    #[inline]
    fn fill(&self, read: &mut Read, at: Position, watch: &Watch, seen: &[Sighting]) -> Result<(), SqlError> {
        let (table, mut first) = (&*watch.table, None);
        for sighting in seen.iter().filter(|sighting| sighting.slot == watch.slot) {
            // An aggregate reports its first row once more with its result.
            if first == Some(sighting.id) {
                continue;
            }
            first = first.or(Some(sighting.id));
            let (id, row) = match at.program.counts_lost_updates {
                true => (sighting.id, sighting.row.clone()),
                false => table.project((sighting.id, &sighting.row), &watch.columns),
            };
            read.add_sighting(Sighting::new(0, 0, id, row), table);
        }
        read.is_open = watch
            .search
            .is_some_and(|search| search.sees_absence && (search.is_aggregate || first.is_none()));
        if self.pending.is_empty() && self.deleted.is_empty() {
            Ok(())
        } else {
            self.allow_for_own_writes(read, table)
        }
    }

    #[inline(never)]
    fn allow_for_own_writes(&self, read: &mut Read, table: &TrackedTable) -> Result<(), SqlError> {
        if read.is_open {
            for (_, row) in self.deleted.iter().filter(|(other, _)| *other == table.id) {
                read.add_sighting(
                    Sighting { written: Some(row.clone()), ..Sighting::missed(0, row.clone()) },
                    table,
                );
            }
        }
        let mut most = 0;
        read.sightings.edit(|sighting| {
            let writes = self.pending.tagged(|| sighting.tags(table));
            sighting.writes_seen = writes.filter(|write| write.is_to(table.id, sighting)).count();
            most = most.max(sighting.writes_seen);
        });
        // Each rewrite is judged against all before it, so an endless loop of them would crawl.
        if most > limits::REWRITES as usize {
            let message =
                format!("one transaction rewrites a row more than the limit of {} times", limits::REWRITES);
            return Err(SqlError::new(Condition::ProgramLimitExceeded, message));
        }
        Ok(())
    }

    /// A `FOR EACH` has bound its next row, which has `remaining` rows after it.
    pub fn enter_row(&mut self, at: Position, remaining: usize) {
        let (query, instruction) = (at.address - 1, &at.program.code[at.address - 1]);
        self.begin_turn(at.program, query);
        self.queued.retain(|outer| outer.query <= query);
        while let Some(own) = self.queued.last_mut().filter(|own| own.query == query)
            && let Some(read) = own.take_for(remaining)
        {
            let read = Read { variables: at.snapshot(at.address + 1, &instruction.uses), ..read };
            self.all.push(read, |read| read.tags(&read.form(at.program).tracking.reads[read.watch].table));
        }
    }

    /// Forgets all that cannot make a later write stale. A message's reads may serve a retry too.
    pub fn forget_the_past(&mut self, program: &Program, address: Address, is_running: bool) {
        let at_risk =
            |address: Address| if is_running { program.code[address].at_risk } else { SmallSet::default() };
        self.all.retain(|read| read.endangers.meets(at_risk(if read.hops.is_empty() { address } else { 0 })));
        self.queued.retain(|queued| !queued.is_empty() && queued.endangers.meets(at_risk(address)));
        if at_risk(address).is_empty() {
            self.restart();
        } else if self.all.is_empty() {
            self.answers.clear();
        }
    }
}
