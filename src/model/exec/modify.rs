//! `UPDATE` and `DELETE`.

use super::query::Sink;
use super::write::{Revision, Written};
use super::{Current, Executor, Step};
use crate::model::Cells;
use crate::plan::{Modify, Slot, Target};

/// The slots that are joined to the target.
#[inline]
fn partners(modify: &Modify) -> impl Iterator<Item = Slot> {
    modify.selection.sources.iter().map(|source| source.slot).filter(|&slot| slot != modify.target.slot)
}

impl Executor<'_, '_> {
    #[inline(never)]
    pub fn modify(&mut self, modify: &Modify, sink: Sink<Self>) -> Step<u64> {
        let limit = self.row_count(modify.selection.limit.as_ref())?.unwrap_or(u64::MAX);
        let (mut matched, mut count) = (0, 0);
        let mut visit = |this: &mut Self| {
            this.pause_point()?;
            this.last_row = Some((modify.target.table, this.frame[modify.target.slot].id));
            let written = this.once(|this| this.modify_row(modify))?;
            matched += 1;
            count += this.report_written(&modify.target, partners(modify), written, sink)?;
            Ok(matched < limit)
        };
        match limit {
            0 => {}
            _ if modify.finds_rows_first && self.rules().locks_entries() => {
                self.buffered_rows(&modify.selection, None, limit, &mut visit)?
            }
            _ => self.rows_in_order(&modify.selection, None, &mut visit)?,
        }
        Ok(count)
    }

    #[inline]
    fn modify_row(&mut self, modify: &Modify) -> Step<Written> {
        let Target { table, slot, ref returning } = modify.target;
        let id = self.frame[slot].id;
        // In a join, the row is met again for its next partner.
        let kept = (modify.selection.sources.len() > 1).then(|| self.frame[slot].clone());
        let carry_out = |this: &mut Self, revision: &Option<Revision>| {
            if let Some(kept) = kept {
                this.frame[slot] = kept;
            }
            let Some(revision) = revision else { return Ok(Written::default()) };
            let is_changed = this.revise(table, id, revision)?;
            let row =
                (!returning.is_empty()).then(|| (id, revision.new.as_ref().unwrap_or(&revision.old).clone()));
            Ok(Written { row, count: u64::from(is_changed || !this.db.settings.counts_changed_rows) })
        };
        self.once_before(|this| this.decide(modify), carry_out)
    }

    /// InnoDB locked the row when it found it. PostgreSQL does so only now, and may find it changed.
    #[inline]
    fn decide(&mut self, modify: &Modify) -> Step<Option<Revision>> {
        let Target { table, slot, .. } = modify.target;
        if modify.selection.sources.len() > 1 && self.is_written_already(table, self.frame[slot].id) {
            return Ok(None);
        }
        let new = match self.rules().locks_entries() {
            true => self.new_cells(modify)?,
            false => match self.lock_target(modify)? {
                Some(new) => new,
                None => return Ok(None),
            },
        };
        Ok(Some(self.revision(slot, new)))
    }

    /// What the target row should become, or `None` for a deletion.
    #[inline]
    pub fn new_cells(&mut self, modify: &Modify) -> Step<Option<Cells>> {
        let Target { table, slot, .. } = modify.target;
        let Some(assignments) = &modify.assignments else { return Ok(None) };
        self.assign(table, slot, assignments, partners(modify)).map(Some)
    }

    /// Sends a written row to `RETURNING`, and gives its count.
    #[inline]
    pub fn report_written(
        &mut self,
        target: &Target,
        partners: impl IntoIterator<Item = Slot>,
        written: Written,
        sink: Sink<Self>,
    ) -> Step<u64> {
        if let Some((id, row)) = written.row.filter(|_| !target.returning.is_empty()) {
            let scanned = std::mem::replace(&mut self.frame[target.slot], Current { row: Some(row), id });
            self.report_read(target.slot);
            partners.into_iter().for_each(|partner| self.report_read(partner));
            self.emit(&target.returning, sink)?;
            self.frame[target.slot] = scanned;
        }
        Ok(written.count)
    }
}
