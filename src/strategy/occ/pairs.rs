//! Finds the writes that go to rows which the script has read.

use itertools::Itertools;
use sqlparser::ast::{self, Query, Select, SetExpr};

use super::Stamp;
use crate::schema::{ColumnId, TableId};
use crate::script::{Kind, Sql};
use crate::strategy::flow::{Flow, Step};
use crate::strategy::inspect::{self, Words};
use crate::strategy::rows::{self, Pin, Source, Sources, Term};
use crate::strategy::subject::Subject;
use crate::strategy::write::{Verb, Write};

/// One table of a query, with the later writes to what was read from it.
pub struct Read {
    pub step: Step,
    pub source: Source,
    /// Whether it may be many rows, so that no one version stands for it.
    pub is_set: bool,
    /// The conditions that find the same rows again.
    pub identity: Vec<Term>,
    /// Whether finding nothing means that there is no such row.
    pub is_lookup: bool,
    pub pairs: Vec<Pair>,
}

pub struct Pair {
    pub step: Step,
    pub guard: Guard,
    /// The write's conditions that tie it to the read.
    pub identity: Vec<Term>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// In the write's `WHERE`, where a miss can only mean that the row has changed.
    Exact,
    /// In the write's `WHERE`, beside conditions that can miss by themselves.
    Conditional,
    /// Before the write, under a lock.
    Locked,
}

impl Read {
    pub fn pair_at(&self, step: Step) -> Option<&Pair> {
        self.pairs.iter().find(|pair| pair.step == step)
    }

    pub fn needs_lock(&self) -> bool {
        self.pairs.iter().any(|pair| pair.guard == Guard::Locked)
    }
}

pub fn variables(terms: &[Term]) -> Vec<String> {
    terms.iter().flat_map(|term| Words::of(&term.expr).variables).unique().collect()
}

/// The tables that setup gives one row and that never gain another. They need no key.
pub fn single_row_tables(subject: &Subject, all: &[Subject]) -> Vec<TableId> {
    let mut most_rows = vec![0usize; subject.catalog.tables.len()];
    let strategy_setup = subject.strategy.setup.iter().filter(|_| subject.database_index == 0);
    for statement in
        subject.database.setup.iter().chain(strategy_setup).filter(|statement| statement.is_data())
    {
        let is_one_row = matches!(&statement.sql, ast::Statement::Insert(ast::Insert { source: Some(source), .. })
            if matches!(&*source.body, SetExpr::Values(values) if values.rows.len() == 1));
        for write in Write::within(&statement.sql, subject.catalog).iter().filter(|write| write.adds_rows()) {
            most_rows[write.target.table] += if is_one_row { 1 } else { 2 };
        }
    }
    let neighbours = all.iter().filter(|other| other.database_index == subject.database_index);
    for write in neighbours.flat_map(Subject::writes).filter(Write::adds_rows) {
        most_rows[write.target.table] += 2;
    }
    most_rows.into_iter().positions(|rows| rows == 1).collect()
}

pub fn find(subject: &Subject, stamp: Stamp, single_row: &[TableId]) -> Vec<Read> {
    let flow = Flow::new(&subject.script);
    let mut reads = Vec::new();
    for step in flow.steps() {
        let Some(ast::Statement::Query(query)) = flow.kind(step).data() else { continue };
        let SetExpr::Select(select) = &*query.body else { continue };
        let sources = Sources::of(&select.from, subject.catalog);
        for source in &sources.tables {
            let table = &subject.catalog.tables[source.table];
            let mut keys = rows::keys(table);
            if single_row.contains(&source.table) {
                keys.push(Vec::new());
            }
            let read =
                Candidate { subject, flow: &flow, step, query, select, sources: &sources, source, keys }
                    .pair_up();
            reads.extend(read.filter(|read| match stamp {
                Stamp::Version(_) => true,
                Stamp::Compared(name) => {
                    !read.is_set && table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))
                }
            }));
        }
    }
    // A read that only the table's single row ties to a write adds nothing to an earlier one by its key.
    let is_covered = |read: &Read| {
        let is_keyed = |other: &&Read| {
            other.step < read.step && other.source.table == read.source.table && !other.identity.is_empty()
        };
        let guards =
            |pair: &Pair| reads.iter().filter(is_keyed).any(|other| other.pair_at(pair.step).is_some());
        !read.is_set && read.identity.is_empty() && read.pairs.iter().all(guards)
    };
    let covered = reads.iter().map(is_covered).collect_vec();
    reads.into_iter().zip(covered).filter(|(_, is_covered)| !is_covered).map(|(read, _)| read).collect()
}

/// The one `UPDATE` or `DELETE` that a statement is, if a guard can go in its `WHERE` and `:rows` tells the result.
pub fn direct_write(kind: &Kind, subject: &Subject) -> Option<Write> {
    let Kind::Sql(Sql::Data(data)) = kind else { return None };
    let write = Write::of(data, subject.catalog).into_iter().exactly_one().ok()?;
    let returned = inspect::assigned(kind, subject.catalog);
    let keeps_its_variables = !variables(&write.terms).iter().any(|name| returned.contains(name));
    let spreads = write.is_joined || write.cascades_to(write.target.table, subject.catalog);
    (!write.adds_rows() && !spreads && keeps_its_variables).then_some(write)
}

struct Candidate<'a> {
    subject: &'a Subject<'a>,
    flow: &'a Flow<'a>,
    step: Step,
    query: &'a Query,
    select: &'a Select,
    sources: &'a Sources,
    source: &'a Source,
    keys: Vec<Vec<ColumnId>>,
}

impl Candidate<'_> {
    fn pair_up(&self) -> Option<Read> {
        let catalog = self.subject.catalog;
        let terms = self.source.terms(self.select.selection.as_ref(), catalog);
        let changed = rows::reassigned(self.flow.kind(self.step), catalog);
        let still_holds =
            |term: &Term| !Words::of(&term.expr).variables.iter().any(|name| changed.contains(name));
        let holding = terms.iter().filter(|term| still_holds(term)).cloned().collect_vec();
        let is_row_by_row = inspect::row_by_row(self.query).is_some();
        let is_alone = self.sources.tables.len() == 1 && !self.sources.has_others;
        let is_loop = matches!(self.flow.kind(self.step), Kind::ForEach { .. });

        let selected = self.source.selected(self.select, self.sources, catalog);
        let was_read =
            |pin: &Pin| pin.is_among(&selected) || holding.iter().any(|term| term.pin.as_ref() == Some(pin));
        let same_row = |write: &Write| {
            self.keys
                .iter()
                .find_map(|key| rows::pinning(key, &write.terms, was_read))
                .filter(|_| is_row_by_row)
        };
        let row_pairs = self.pairs(|step, write| {
            let identity =
                same_row(write).filter(|_| !is_loop || self.flow.inside(self.step).contains(&step))?;
            Some(Pair { step, guard: self.guard(step, &identity), identity })
        });
        // A loop's rows are read at once, so a write in one turn must not touch the row of a later one.
        let turns_are_apart = || {
            let body = || self.flow.inside(self.step).map(|step| self.flow.kind(step));
            let changed = body().flat_map(|kind| rows::reassigned(kind, catalog)).collect_vec();
            let keeps_to_its_row = |write: Write| {
                let is_own =
                    |identity: Vec<Term>| !variables(&identity).iter().any(|name| changed.contains(name));
                !write.cascades_to(self.source.table, catalog) && same_row(&write).is_some_and(is_own)
            };
            let writes = body().flat_map(|kind| Write::all_in(kind, catalog));
            is_alone
                && writes.filter(|write| write.may_change(self.source.table, catalog)).all(keeps_to_its_row)
        };
        let (step, source) = (self.step, self.source.clone());
        if let Some(first) = row_pairs.first().filter(|_| !is_loop || turns_are_apart()) {
            let identity = first.identity.clone();
            let is_selected = |term: &Term| !holding.contains(term);
            let finds_any = is_alone
                && self.query.limit_clause.is_none()
                && terms.iter().all(|term| identity.contains(term));
            let is_lookup = row_pairs.iter().all(|pair| pair.identity == identity)
                && (finds_any || identity.iter().any(is_selected));
            return Some(Read { step, source, is_set: false, identity, is_lookup, pairs: row_pairs });
        }

        let identity = holding.iter().filter(|term| term.is_local && !source.optional).cloned().collect_vec();
        let pairs = self.pairs(|step, write| {
            let repeats_all =
                is_alone && holding == terms && terms.iter().all(|term| write.terms.contains(term));
            let may_add = is_row_by_row && !terms.is_empty();
            let same_where = repeats_all && (may_add || write.terms.iter().all(|term| terms.contains(term)));
            let is_paired =
                row_pairs.iter().any(|pair| pair.step == step) || same_where && !write.adds_rows();
            is_paired.then(|| Pair { step, guard: Guard::Locked, identity: identity.clone() })
        });
        (!pairs.is_empty()).then_some(Read { step, source, is_set: true, identity, is_lookup: false, pairs })
    }

    /// The matching writes that can be the first to those rows since they were read.
    fn pairs(&self, matching: impl Fn(Step, &Write) -> Option<Pair>) -> Vec<Pair> {
        let catalog = self.subject.catalog;
        let mut pairs: Vec<Pair> = Vec::new();
        for step in self.flow.steps() {
            let writes = Write::all_in(self.flow.kind(step), catalog);
            let mut writes = writes
                .iter()
                .filter(|write| write.target.table == self.source.table && write.verb != Verb::Insert);
            let Some(pair) = writes.find_map(|write| matching(step, write)) else { continue };
            let names = variables(&pair.identity);
            let ends_the_tie = |between| {
                pairs.iter().any(|earlier| earlier.step == between && earlier.guard != Guard::Conditional)
                    || rows::reassigned(self.flow.kind(between), catalog)
                        .iter()
                        .any(|name| names.contains(name))
            };
            if self.flow.beyond(self.step, ends_the_tie).contains(&step) {
                pairs.push(pair);
            }
        }
        pairs
    }

    fn guard(&self, step: Step, identity: &[Term]) -> Guard {
        match direct_write(self.flow.kind(step), self.subject) {
            None => Guard::Locked,
            Some(write) if write.is_plain && write.terms.iter().all(|term| identity.contains(term)) => {
                Guard::Exact
            }
            Some(_) => Guard::Conditional,
        }
    }
}
