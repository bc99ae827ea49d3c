//! One read: the rows that it saw, and what it takes to run the script again from there.

use std::borrow::Cow;

use itertools::Itertools;
use smallvec::SmallVec;

use super::by_row::{ByRow, Tags, any_row};
use super::{OwnWrite, Position, SmallSet, TrackedTable, Watch};
use crate::handler::program::{Address, Form, Op, Program};
use crate::model::RowId;
use crate::plan::Slot;
use crate::sql::expr::VariableId;
use crate::sql::{Row, Value};

const INLINE_VARIABLES: usize = 6;

pub(super) type Variables = SmallVec<[Value; INLINE_VARIABLES]>;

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
    pub outlasts_turn: bool,
    pub is_forwarded: bool,
    /// Whether a row that is not among the sightings would have changed the result.
    pub is_open: bool,
    /// As the statement left them.
    pub variables: Variables,
    pub sightings: ByRow<Sighting, 1>,
    /// The messages that have brought the read to this request.
    pub hops: Vec<Hop>,
}

/// A row as a statement saw it.
#[derive(Clone, Debug, Hash)]
pub struct Sighting {
    pub(super) slot: Slot,
    /// The row of the result that this row went into.
    pub(super) place: usize,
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

#[inline]
pub(super) fn copy_of(variables: &[Value]) -> Variables {
    if variables.len() > INLINE_VARIABLES {
        return variables.into();
    }
    let padded = std::array::from_fn(|variable| variables.get(variable).map_or(Value::Null, Value::clone));
    Variables::from_buf_and_len(padded, variables.len())
}

impl Read {
    #[inline]
    pub fn new(at: Position, place: usize, watch: &Watch) -> Self {
        Self {
            program: at.program.id,
            address: at.address,
            database: at.database,
            watch: place,
            table: watch.table.id,
            endangers: watch.endangers,
            outlasts_turn: watch.outlasts_turn,
            is_forwarded: watch.is_forwarded,
            is_open: false,
            variables: Variables::new(),
            sightings: ByRow::default(),
            hops: Vec::new(),
        }
    }

    /// The statement that made the read, in the `program` that has it.
    #[inline]
    pub fn form<'p>(&self, program: &'p Program) -> &'p Form {
        let Op::Sql(statement) = &program.code[self.address].op else { unreachable!("only statements read") };
        statement.forms[self.database].as_ref().expect("the statement has run")
    }

    pub fn is_empty(&self) -> bool {
        !self.is_open && self.sightings.is_empty()
    }

    pub fn only_sighting(&self) -> Option<&Sighting> {
        self.sightings.iter().exactly_one().ok()
    }

    pub fn tags(&self, table: &TrackedTable) -> Tags {
        let only = self.only_sighting().filter(|_| self.outlasts_turn && !self.is_open);
        only.map_or_else(any_row, |only| only.tags(table))
    }

    #[inline]
    pub fn add_sighting(&mut self, sighting: Sighting, table: &TrackedTable) {
        self.sightings.push(sighting, |sighting| sighting.tags(table));
    }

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

    pub(super) fn tags(&self, table: &TrackedTable) -> Tags {
        table.tags(self.id, &self.row)
    }

    /// The row as the request knows it, but for its pending writes.
    #[inline]
    pub(super) fn committed(&self) -> Option<&Row> {
        self.written.as_ref().or(self.was_found.then_some(&self.row))
    }

    /// The row as the request knows it, if its pending writes stand. `writes` has at least those to this row.
    #[inline(never)]
    pub(super) fn known<'a>(
        &self,
        table: usize,
        writes: impl Iterator<Item = &'a OwnWrite>,
    ) -> Option<Cow<'_, Row>> {
        let mut known = self.committed().map(Cow::Borrowed);
        writes.filter(|write| write.is_to(table, self)).enumerate().for_each(|(earlier, write)| {
            if earlier >= self.writes_seen {
                known =
                    Some(Cow::Owned(known.as_ref().map_or_else(|| write.new.clone(), |row| write.on(row))));
            }
        });
        known
    }

    /// Takes the pending writes for granted.
    pub(super) fn absorb<'a>(&mut self, table: usize, writes: impl Iterator<Item = &'a OwnWrite>) {
        (self.written, self.writes_seen) = (self.known(table, writes).map(Cow::into_owned), 0);
    }
}
