//! What a statement writes.

use sqlparser::ast::{
    self, FromTable, OnConflictAction, OnInsert, ReferentialAction, SetExpr, TableWithJoins,
};

use super::rows::{self, Conjunct, Equality};
use crate::plan::{QueryBlock, TableRef};
use crate::schema::{Catalog, TableId};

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
    pub target: TableRef,
    /// The conditions of the `WHERE`, or for an `INSERT` of one row, the values of that row.
    pub conjuncts: Vec<Conjunct>,
    /// Whether the `WHERE` alone decides which rows are written.
    pub is_plain: bool,
    /// Whether the target is one of several tables that a joined write of MySQL's may change.
    pub is_joined: bool,
}

impl Write {
    /// The writes of one query block.
    pub fn of(statement: &ast::Statement, block: &QueryBlock, catalog: &Catalog) -> Vec<Self> {
        let (verb, selection, limit) = match statement {
            ast::Statement::Insert(insert) => return vec![Self::of_insert(insert, block, catalog)],
            ast::Statement::Update(update) => (Verb::Update, &update.selection, &update.limit),
            ast::Statement::Delete(delete) => (Verb::Delete, &delete.selection, &delete.limit),
            _ => return Vec::new(),
        };
        let is_joined = !block.is_single_table() && also_read(statement).is_empty();
        let write = |target: &TableRef| Self {
            verb,
            target: target.clone(),
            conjuncts: rows::conjuncts(target, selection.as_ref(), catalog),
            is_plain: block.is_single_table() && limit.is_none(),
            is_joined,
        };
        let targets = if is_joined { &block.tables[..] } else { &block.tables[..1] };
        targets.iter().map(write).collect()
    }

    fn of_insert(insert: &ast::Insert, block: &QueryBlock, catalog: &Catalog) -> Self {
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
        let target = block.tables[0].clone();
        let equalities =
            block.inserted.iter().zip(values).filter_map(|(&column, value)| Equality::new(column, value));
        let conjuncts = equalities
            .map(|equality| equality.into_conjunct(&catalog.tables[target.table], catalog.dialect))
            .collect();
        Self { verb, target, conjuncts, is_plain: false, is_joined: false }
    }

    /// Whether the write can change rows that `table` has, directly or through a foreign key.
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
