//! Hands the notes that a statement returned to the worker's rule on lost updates.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Session;
use crate::handler::program::Form;
use crate::handler::{Interpreter, Response};
use crate::model::Update;
use crate::plan::{Plan, Query, Slot};
use crate::schema::ColumnId;
use crate::server::history::{Note, Write};
use crate::server::sql::Prepared;
use crate::sql::{Dialect, Value};

impl<'s> Session<'s> {
    /// The notes are the last columns of `rows`.
    pub(super) fn judge_returned(
        &mut self,
        rows: &[Vec<Value>],
        prepared: &Prepared,
        form: &Form,
        plan: &Plan,
        worker: &mut Interpreter,
        scratch: &mut Response,
    ) {
        for (place, row) in rows.iter().enumerate() {
            let mut rest = &row[plan.columns.len()..];
            for &slot in &prepared.recorded {
                let (columns, width) = self.shape(plan, slot);
                let cells = rest.split_off(..Note::HEAD + columns.len()).expect("it was asked for");
                let Some(note) = Note::new(cells, columns, width) else { continue };
                if !form.tracking.writes.is_empty()
                    && let Some(old) = note.before(columns, rest)
                {
                    self.judge_write(&old, &note, form, worker);
                }
                // Outside a loop, only the first row reaches a variable.
                if place == 0 || prepared.is_loop {
                    self.note_read(note, slot, form, scratch);
                }
            }
        }
    }

    /// Takes the notes that MySQL has gathered, and returns the count that it would have given if
    /// the new version had not made a change of every write.
    pub(super) fn judge_gathered(
        &mut self,
        notes: &Value,
        count: u64,
        form: &Form,
        plan: &Plan,
        worker: &mut Interpreter,
    ) -> u64 {
        let mut unchanged = 0;
        let (columns, width) = self.shape(plan, form.tracking.writes[0].slot);
        let cells = notes.to_text(Dialect::Mysql).split_terminator(',').map(Value::from).collect_vec();
        let notes = cells.chunks_exact(Note::HEAD + columns.len());
        for (old, new) in notes.filter_map(|cells| Note::new(cells, columns, width)).tuples() {
            self.judge_write(&old, &new, form, worker);
            unchanged += u64::from(old.values == new.values);
        }
        let counts_changed = self.sandbox.experiment.settings(self.database).counts_changed_rows;
        count - unchanged * (u64::from(counts_changed) + u64::from(matches!(plan.root, Query::Insert(_))))
    }

    /// The columns in a slot's notes, and the width of its table.
    fn shape(&self, plan: &Plan, slot: Slot) -> (&'s BTreeSet<ColumnId>, usize) {
        let table = plan.slots[slot].expect("only tables have notes");
        let width = self.sandbox.experiment.settings(self.database).catalog.tables[table].columns.len();
        (&self.sandbox.instrumentation[self.database].columns[table], width)
    }

    fn note_read(&self, Note { version, mut values }: Note, slot: Slot, form: &Form, scratch: &mut Response) {
        let watches = &form.tracking.reads;
        let Some(last) =
            watches.iter().filter(|watch| watch.slot == slot).map(|watch| watch.tracked.cell).max()
        else {
            return;
        };
        values.resize(last + 1, Value::Int(self.history().mark(version).into()));
        scratch.reads.note(watches, slot, version.row(), &values);
    }

    fn judge_write(&mut self, old: &Note, new: &Note, form: &Form, worker: &mut Interpreter) {
        let (site, mut history) = (&form.tracking.writes[0], self.history());
        let marks = [old.version, old.version.next()].map(|version| history.mark(version));
        let update = Update {
            slot: site.slot,
            id: old.version.row(),
            old: &old.values,
            place: self.uncommitted.len(),
            from: &[],
        };
        let columns = worker.reads().update_marked(site, self.database, &update, &new.values, marks);
        self.uncommitted.push(Write { replaced: old.version, columns });
    }
}
