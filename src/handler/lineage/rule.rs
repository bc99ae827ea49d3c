//! The rule: a write is stale if it overwrites a column that another request has changed since the
//! read, and a fresh read would have led to another value, or to no write.

use std::borrow::Cow;

use itertools::Itertools;
use smallvec::SmallVec;

use super::requery::{Fresh, Partial};
use super::rerun::{Outcome, Question, Rewrite};
use super::{ColumnWrite, Descent, OwnColumn, OwnWrite, Position, Reads, Sighting, SmallSet, WriteSite};
use crate::fingerprint::Unhashed;
use crate::handler::program::Program;
use crate::model::Update;
use crate::schema::ColumnId;
use crate::sql::expr::ColumnRef;
use crate::sql::{Row, Value};

/// A worker at a statement that writes.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub programs: &'a [Program],
    pub at: Position<'a>,
    pub now: i64,
}

/// One row's update, with the row's `new` values.
pub struct Write<'a> {
    pub writer: Writer<'a>,
    pub site: &'a WriteSite,
    pub update: &'a Update<'a>,
    pub new: &'a [Value],
    pub inline_reads: &'a [ColumnRef],
}

/// The tracked columns that a write changes or is stale in.
pub type Descents = SmallVec<[(ColumnId, Descent<Row>); 1]>;

impl Reads {
    #[inline]
    pub fn judge(&self, write: &Write) -> Descents {
        let (old, new, width) = (write.update.old, write.new, write.site.table.width());
        let mut descents = Descents::new();
        for column in &write.site.columns {
            let is_kept = old[column.column] == new[column.column];
            let stale = match column.own_column {
                OwnColumn::BuiltOn => None,
                _ => write.stale_inline(column).or_else(|| self.stale(write, column)),
            };
            let undoes_nothing = || column.own_column == OwnColumn::Named || old[..width] == new[..width];
            descents.push((
                column.column,
                match stale {
                    None if is_kept => continue,
                    None => Descent::Current,
                    Some(_) if is_kept && undoes_nothing() => Descent::DeadEnd,
                    Some(descent) => descent,
                },
            ));
        }
        descents
    }

    /// Remembers a judged update, if the request has more to write. `new` holds the row's new lineage.
    #[inline]
    pub fn updated(
        &mut self,
        at: Position,
        site: &WriteSite,
        update: &Update,
        new: &[Value],
        descents: &Descents,
    ) {
        if at.has_risk_ahead() {
            let stale = descents.iter().filter(|(_, descent)| descent.is_stale()).map(|&(column, _)| column);
            self.wrote(
                at,
                OwnWrite {
                    table: Unhashed(site.table.clone()),
                    database: at.database,
                    place: update.place,
                    id: update.id,
                    old: Some(update.old.iter().cloned().collect()),
                    new: new.iter().cloned().collect(),
                    stale: SmallSet::of(stale),
                },
            );
        }
    }

    /// Looks for a read that has misled a write, from the latest back.
    #[inline]
    fn stale(&self, write: &Write, column: &ColumnWrite) -> Option<Descent<Row>> {
        let (table, Update { id, old, .. }) = (&*write.site.table, write.update);
        let tags = || table.tags(*id, old);
        // A later look at the column replaces an earlier one as the ground for deciding to write.
        let mut has_looked_again = false;
        self.all.rfind_map(tags, |read| {
            if read.table != table.id || !read.endangers.contains(column.id) {
                return None;
            }
            let sighting =
                read.sightings.find(tags, |seen| table.is_same_row((seen.id, &seen.row), (*id, old)));
            let known = match sighting {
                None if !read.is_open => return None,
                None => None,
                Some(seen) if self.pending.is_empty() => seen.committed().map(Cow::Borrowed),
                Some(seen) => seen.known(read.table, self.pending.tagged(|| seen.tags(table))),
            };
            let form = read.form(&write.writer.programs[read.program]);
            let watch = &form.tracking.reads[read.watch];
            let (is_looked_at, is_known) = (watch.looked_at.contains(&column.column), known.is_some());
            if known.as_ref().is_none_or(|known| known[column.column] != old[column.column]) {
                let question = Question { write, column, read, form, watch, reads: self };
                let was_ground = !has_looked_again && (is_looked_at || !is_known);
                if (was_ground && question.resets_unread())
                    || question.misleads(sighting, known.as_ref().map(|known| &known[..]), was_ground)
                {
                    return Some(question.descent(known.map(Cow::into_owned)));
                }
            }
            has_looked_again |= is_looked_at && is_known;
            None
        })
    }
}

impl Write<'_> {
    /// A subquery or a join keeps its snapshot while its statement waits for the row.
    #[inline]
    fn stale_inline(&self, write: &ColumnWrite) -> Option<Descent<Row>> {
        let (update, column) = (self.update, write.column);
        let source = update.from.iter().find(|source| {
            self.inline_reads.contains(&ColumnRef { slot: source.slot, column })
                && self.site.table.is_same_row((source.id, &source.row), (update.id, update.old))
        })?;
        let is_stale = write.own_column == OwnColumn::Ignored && source.row[column] != update.old[column];
        is_stale.then(|| Descent::Stale(source.row.clone()))
    }
}

impl Question<'_> {
    /// Whether a fresh read would have changed the write. The row is the read's `sighting`,
    /// and its request `known`s it so. Only a read that `was_ground` can be blamed for the write's being made.
    #[inline(never)]
    fn misleads(&self, sighting: Option<&Sighting>, known: Option<&[Value]>, was_ground: bool) -> bool {
        let Self { write, read, watch, .. } = *self;
        let old = write.update.old;
        let as_read = sighting.filter(|sighting| sighting.was_found).map(|sighting| &sighting.row[..]);
        // The request's own changes are no news to it.
        let merged = as_read.zip(known).filter(|(as_read, known)| !std::ptr::eq(*as_read, *known));
        let merged = merged.map(|(as_read, known)| {
            let pick =
                |column: ColumnId| (if known[column] == old[column] { as_read } else { old })[column].clone();
            (0..watch.table.width()).map(pick).collect_vec()
        });
        let row = merged.as_deref().unwrap_or(old);
        let is_found = self.finds(row, as_read);
        if as_read.is_none() && !is_found {
            return false;
        }
        let mut others = Vec::new();
        if watch.search.is_some_and(|search| search.is_aggregate || search.subquery.is_some()) {
            let is_other = |seen: &&Sighting| sighting.is_none_or(|this| !std::ptr::eq(this, *seen));
            others.extend(
                read.sightings
                    .iter()
                    .filter(is_other)
                    .filter(|seen| seen.was_found)
                    .map(|seen| &seen.row[..]),
            );
        }
        let fresh = Fresh { row, is_found, others: &others };
        let mut outcome = self.rerun(Some(fresh));
        if !is_found && outcome.as_ref().is_none_or(|outcome| outcome.is_forced) {
            // The NULLs of a missing row say nothing of whether the value was computed from the row.
            outcome = self.rerun(Some(Fresh { is_found: true, ..fresh }));
            outcome.iter_mut().for_each(|outcome| outcome.is_forced = true);
        }
        let Some(real) = self.real_value() else { return false };
        let Outcome { value, is_forced } =
            outcome.unwrap_or(Outcome { value: Rewrite::Same, is_forced: true });
        let differs = value == Rewrite::Unknown || (value != Rewrite::Same && value != real);
        (differs && self.overwrites()) || (is_forced && was_ground && self.is_unguarded(known))
    }

    /// Whether the write wipes out more of a quantity than its request has carried elsewhere.
    #[inline]
    fn resets_unread(&self) -> bool {
        let (Write { site, update, new, .. }, column) = (self.write, self.column.column);
        self.watch.resets.contains(&(site.number, column))
            && update.old[column] != new[column]
            && self.read.sightings.tagged(|| site.table.tags(update.id, update.old)).any(|seen| {
                seen.was_found && site.table.is_same_row((seen.id, &seen.row), (update.id, update.old))
            })
    }

    /// Whether the watched query would find `row`. A condition that cannot be evaluated stays as it was.
    #[inline]
    fn finds(&self, row: &[Value], as_read: Option<&[Value]>) -> bool {
        if as_read.is_some() && self.watch.search.is_none_or(|search| search.misses_only_new_rows) {
            return true;
        }
        let now = as_read.map(|_| self.write.writer.now);
        let test = |row, condition| {
            Partial::new(&self.read.variables, now).with_row(self.watch.slot, row).test(condition)
        };
        let plan = self.form.command.plan().expect("only queries read");
        self.watch.conditions(plan).all(|condition| match (test(row, condition), as_read) {
            (Some(false), Some(as_read)) => test(as_read, condition) != Some(true),
            (holds, _) => holds.unwrap_or(as_read.is_some()),
        })
    }

    /// The value to compare a rerun's with. `None` if the read does not lead to the write at all.
    #[inline]
    fn real_value(&self) -> Option<Rewrite> {
        if !self.is_faithful() {
            let outcome = self.rerun(None).filter(|outcome| !outcome.is_forced)?;
            return Some(outcome.value).filter(|value| *value != Rewrite::Unknown);
        }
        Some(self.applied_to(None).map_or(Rewrite::Same, Rewrite::Value))
    }

    /// What the real write would have made of another `present` value.
    fn applied_to(&self, present: Option<&Value>) -> Option<Value> {
        self.write.apply(self.write.site, self.column, self.write.writer.at.variables, present)
    }

    /// A `SET` that names its column overwrites it if a second application would change nothing.
    #[inline]
    fn overwrites(&self) -> bool {
        self.column.own_column == OwnColumn::Ignored
            || self.applied_to(None).is_some_and(|once| self.applied_to(Some(&once)) == Some(once))
    }

    /// Whether the column ends as it would have without the other request's change.
    fn erases(&self, known: Option<&[Value]>) -> bool {
        let without = |known: &[Value]| self.applied_to(Some(&known[self.column.column]));
        self.column.own_column == OwnColumn::Ignored
            || known.and_then(without).is_some_and(|without| self.applied_to(None) == Some(without))
    }

    /// Whether a write that should not have been made does harm, and does not look at the column itself.
    fn is_unguarded(&self, known: Option<&[Value]>) -> bool {
        let Write { site, update, new, .. } = self.write;
        !self.column.is_tested
            && self.erases(known)
            && site.timeless.iter().any(|&column| update.old[column] != new[column])
    }

    #[inline]
    fn descent(&self, known: Option<Row>) -> Descent<Row> {
        let is_whole = self.erases(known.as_deref());
        match known {
            Some(known) if is_whole => Descent::Stale(known),
            Some(known) => Descent::PartlyStale(known),
            None if is_whole && self.watch.search.is_some_and(|search| search.misses_only_new_rows) => {
                Descent::NoRow
            }
            None => Descent::DeadEnd,
        }
    }
}
