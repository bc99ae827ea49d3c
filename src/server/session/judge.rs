//! Hands the version records that a statement returned to the rule on lost updates.

use itertools::Itertools;

use super::Session;
use crate::handler::Response;
use crate::handler::lineage::{self, Reads, Sighting, TrackedTable, Tracking, Writer};
use crate::model::Update;
use crate::plan::{Plan, Slot};
use crate::schema::TableId;
use crate::server::Kind;
use crate::server::history::{Version, VersionRecord, Write};
use crate::server::sql::Prepared;
use crate::server::sql::instrumentation::Instrumentation;
use crate::sql::{Dialect, Row, Value};

/// A statement, and the reads that its writes are judged by.
pub(super) struct Judge<'a> {
    pub writer: Writer<'a>,
    pub reads: &'a mut Reads,
    pub tracking: &'a Tracking,
    pub plan: &'a Plan,
}

impl Judge<'_> {
    /// A server does not say which rows a statement has inserted.
    pub fn allow_for_insertions(&mut self) {
        let mut tables = self.tracking.insertions.iter().map(|(_, table)| table);
        self.reads.has_unseen_insertion |= tables.any(|table| self.reads.has_missed_rows_of(table));
    }

    fn table(&self, slot: Slot) -> TableId {
        self.plan.slots[slot].expect("only tables have version records")
    }
}

impl<'s> Session<'s> {
    /// The version records are the last columns of `rows`.
    pub(super) fn judge_returned(
        &mut self,
        rows: &[Vec<Value>],
        prepared: &Prepared,
        judge: &mut Judge,
        response: &mut Response,
    ) {
        for (place, row) in rows.iter().enumerate() {
            let mut rest = &row[judge.plan.columns.len()..];
            for &slot in &prepared.recorded.slots {
                let (instrumentation, table) = (self.instrumentation(), judge.table(slot));
                let cells =
                    rest.split_off(..instrumentation.record_length(table)).expect("the record was asked for");
                let Some(record) = instrumentation.decode(table, cells) else { continue };
                if !judge.tracking.writes.is_empty()
                    && let Some(version) = record.version.previous()
                {
                    let values =
                        instrumentation.fill(record.values.clone(), table, &prepared.recorded.replaced, rest);
                    self.judge_write(&VersionRecord { version, values }, &record, judge);
                }
                // Outside a loop, only the first row reaches a variable.
                let watch = judge.tracking.reads.iter().find(|watch| watch.slot == slot);
                if let Some(watch) = watch.filter(|_| place == 0 || prepared.is_loop) {
                    let row = self.marked(&watch.table, &record.values, record.version);
                    response.sightings.push(Sighting::new(slot, place, record.version.row(), row));
                }
            }
        }
    }

    /// Takes the version records that MySQL has gathered, two for each row.
    pub(super) fn judge_gathered(&mut self, records: &Value, judge: &mut Judge) {
        let (instrumentation, table) = (self.instrumentation(), judge.table(judge.tracking.writes[0].slot));
        let cells = records.to_text(Dialect::Mysql).split_terminator(',').map(Value::from).collect_vec();
        let records = cells.chunks_exact(instrumentation.record_length(table));
        for (old, new) in records.filter_map(|cells| instrumentation.decode(table, cells)).tuples() {
            self.judge_write(&old, &new, judge);
        }
    }

    fn instrumentation(&self) -> &'s Instrumentation<'s> {
        &self.sandbox.instrumentation[self.database]
    }

    /// A row as the rule takes it, with the mark of its version where the model keeps its lineage.
    fn marked(&self, table: &TrackedTable, values: &[Value], version: Version) -> Row {
        let mark = Value::Int(self.history().mark(version).into());
        values.iter().cloned().chain(std::iter::repeat_n(mark, table.cells.len())).collect()
    }

    fn judge_write(&mut self, old: &VersionRecord, new: &VersionRecord, judge: &mut Judge) {
        let (site, replaced) = (&judge.tracking.writes[0], old.version);
        let makes_version = self.sandbox.kind() != Kind::Mysql || old.values != new.values;
        let old = self.marked(&site.table, &old.values, replaced);
        let new =
            self.marked(&site.table, &new.values, if makes_version { replaced.next() } else { replaced });
        let place = self.uncommitted.len();
        let update = &Update { slot: site.slot, id: replaced.row(), old: &old, place, from: &[] };
        let write = lineage::Write { writer: judge.writer, site, update, new: &new, inline_reads: &[] };
        let descents = judge.reads.judge(&write);
        judge.reads.updated(judge.writer.at, site, update, &new, &descents);
        if judge.reads.has_unseen_insertion && descents.iter().any(|(_, descent)| descent.is_stale()) {
            self.history().has_doubtful_write = true;
        }
        let descents = descents.iter().map(|(column, descent)| {
            let cell = |row: &Row| row[site.table.width() + site.table.cells_of(*column).next()?.0].as_int();
            (*column, descent.map(|read| cell(read).expect("a row that was read has a mark") as u32))
        });
        let (table, descents) = (site.table.clone(), descents.collect());
        self.uncommitted.push(Write { replaced, makes_version, table, site: site.number, descents });
    }
}
