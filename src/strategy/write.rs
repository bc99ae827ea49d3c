//! What a statement writes.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self, FromTable, OnConflictAction, OnInsert, ReferentialAction, SetExpr, TableWithJoins,
};

use super::rows::{Pin, Source, Sources, Term};
use crate::schema::{Catalog, TableId};
use crate::script::Kind;
use crate::sql::traverse::GO_ON;
use crate::sql::{last_part, traverse};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Insert,
    /// An `INSERT` that updates the row it meets.
    Upsert,
    /// An `INSERT` that deletes the row it meets.
    Replace,
    Update,
    Delete,
}

pub struct Write {
    pub verb: Verb,
    pub target: Source,
    /// Its `WHERE`, or for an `INSERT` of one row, the values of that row.
    pub terms: Vec<Term>,
    /// Whether its `WHERE` alone decides which rows it writes.
    pub is_plain: bool,
    /// One of the tables that a multi-table write of MySQL's may change.
    pub is_joined: bool,
}

impl Write {
    pub fn all_in(kind: &Kind, catalog: &Catalog) -> Vec<Self> {
        kind.data().map(|data| Self::within(data, catalog)).unwrap_or_default()
    }

    /// The writes of a statement, with those in its `WITH`.
    pub fn within(statement: &ast::Statement, catalog: &Catalog) -> Vec<Self> {
        let mut writes = Vec::new();
        let ControlFlow::Continue(()) = traverse::statements(statement, |statement| {
            writes.extend(Self::of(statement, catalog));
            GO_ON
        });
        writes
    }

    /// The writes of this statement itself.
    pub fn of(statement: &ast::Statement, catalog: &Catalog) -> Vec<Self> {
        let (verb, targets, selection, limit) = match statement {
            ast::Statement::Insert(insert) => return Self::of_insert(insert, catalog).into_iter().collect(),
            ast::Statement::Update(update) => {
                (Verb::Update, std::slice::from_ref(&update.table), &update.selection, &update.limit)
            }
            ast::Statement::Delete(delete) => {
                (Verb::Delete, deleted(delete), &delete.selection, &delete.limit)
            }
            _ => return Vec::new(),
        };
        let Sources { tables, has_others, .. } = Sources::of(targets, catalog);
        let is_joined = has_others || tables.len() > 1;
        let is_plain = !is_joined && limit.is_none() && also_read(statement).is_empty();
        let write = |target: Source| Self {
            verb,
            terms: target.terms(selection.as_ref(), catalog),
            target,
            is_plain,
            is_joined,
        };
        tables.into_iter().map(write).collect()
    }

    fn of_insert(insert: &ast::Insert, catalog: &Catalog) -> Option<Self> {
        let ast::TableObject::TableName(name) = &insert.table else { return None };
        let target = Source::named(name, insert.table_alias.as_ref().map(|alias| &alias.alias), catalog)?;
        let verb = match &insert.on {
            _ if insert.replace_into => Verb::Replace,
            None
            | Some(OnInsert::OnConflict(ast::OnConflict { action: OnConflictAction::DoNothing, .. })) => {
                Verb::Insert
            }
            Some(_) => Verb::Upsert,
        };
        let values = match insert.source.as_ref().map(|source| &*source.body) {
            Some(SetExpr::Values(values)) if values.rows.len() == 1 => &values.rows[0].content[..],
            _ => &[],
        };
        let table = &catalog.tables[target.table];
        let column = |place: usize| match insert.columns.get(place) {
            Some(name) => table.find_column(last_part(name)?, catalog.dialect),
            None => (place < table.columns.len()).then_some(place),
        };
        let pins = values.iter().enumerate().filter_map(|(place, value)| Pin::new(column(place)?, value));
        let terms = pins.map(|pin| pin.into_term(table, catalog.dialect)).collect();
        Some(Self { verb, target, terms, is_plain: false, is_joined: false })
    }

    /// Whether it can change rows that `table` has, itself or through a foreign key.
    pub fn may_change(&self, table: TableId, catalog: &Catalog) -> bool {
        self.verb != Verb::Insert && self.target.table == table || self.cascades_to(table, catalog)
    }

    /// A delete is taken to reach any table that has a cascading key, since one cascade starts the next.
    pub fn cascades_to(&self, table: TableId, catalog: &Catalog) -> bool {
        let acts = |action| !matches!(action, ReferentialAction::NoAction | ReferentialAction::Restrict);
        catalog.tables[table].foreign_keys.iter().any(|key| match self.verb {
            Verb::Insert => false,
            Verb::Delete | Verb::Replace => {
                acts(key.on_delete) && !catalog.tables[self.target.table].referenced_by.is_empty()
            }
            Verb::Update | Verb::Upsert => acts(key.on_update) && key.parent == self.target.table,
        })
    }

    pub fn adds_rows(&self) -> bool {
        matches!(self.verb, Verb::Insert | Verb::Upsert | Verb::Replace)
    }
}

pub fn deleted(delete: &ast::Delete) -> &[TableWithJoins] {
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
    from
}

/// The tables after `UPDATE … FROM` or `DELETE … USING`.
pub fn also_read(statement: &ast::Statement) -> &[TableWithJoins] {
    match statement {
        ast::Statement::Update(ast::Update {
            from: Some(ast::UpdateTableFromKind::AfterSet(from)), ..
        })
        | ast::Statement::Delete(ast::Delete { using: Some(from), .. }) => from,
        _ => &[],
    }
}
