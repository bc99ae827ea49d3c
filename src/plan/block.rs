//! What the names in a statement's text were bound to, for code that rewrites that text.
//!
//! The operators of a plan keep no syntax, and their joins are reordered. So the binder also records
//! each query block as it was written, and ties it to the text by source position. Text that a
//! rewrite adds has no position, and so is never mistaken for the user's.

use itertools::Itertools;
use sqlparser::ast::{self, Ident, ObjectName, SelectItem};
use sqlparser::tokenizer::{Location, Span};

use super::Slot;
use super::select::Item;
use crate::schema::{ColumnId, TableId};
use crate::sql::expr::Expr;
use crate::sql::{last_part, unnested};

/// One `SELECT`, `INSERT`, `UPDATE` or `DELETE` of a statement, without its subqueries.
#[derive(Clone, Debug, Default)]
pub struct QueryBlock {
    /// The position of the block's first keyword.
    pub keyword: Option<Span>,
    pub is_write: bool,
    /// The catalog's tables that the block names, in the order written.
    pub tables: Vec<TableRef>,
    /// Whether the block also reads a subquery, a `WITH` query, a function or an external table.
    pub has_other_relations: bool,
    /// Whether a join has `USING`.
    pub merges_columns: bool,
    /// Whether the block has an aggregate, `GROUP BY`, `HAVING` or `DISTINCT`.
    pub merges_rows: bool,
    /// For an `INSERT`, the column that each value of a row goes to.
    pub inserted: Vec<ColumnId>,
}

/// A table of the catalog, as one query block names it.
#[derive(Clone, Debug)]
pub struct TableRef {
    pub slot: Slot,
    pub table: TableId,
    pub name: ObjectName,
    pub alias: Option<Ident>,
    /// Whether the table is on the nullable side of an outer join.
    pub is_nullable: bool,
    /// Whether a lock clause covers the table.
    pub is_locked: bool,
    /// The outputs that are a bare column of the table, each with its name in lower case. Two outputs
    /// of one name are left out.
    pub selected: Vec<(ColumnId, String)>,
    /// The indexes of the wildcards in the select or `RETURNING` list that cover the table.
    pub wildcards: Vec<usize>,
    /// Where each reference to one of the table's columns ends.
    pub(super) references: Vec<(Location, ColumnId)>,
}

impl QueryBlock {
    /// Whether one table is all that the block reads.
    pub fn is_single_table(&self) -> bool {
        self.tables.len() == 1 && !self.has_other_relations
    }

    pub(super) fn table_in(&mut self, slot: Slot) -> Option<&mut TableRef> {
        self.tables.iter_mut().find(|table| table.slot == slot)
    }

    /// Records a select or `RETURNING` list, given the outputs of each of its items.
    pub(super) fn record_outputs(&mut self, list: &[SelectItem], outputs: &[Vec<Item>]) {
        let names = outputs.iter().flatten().map(|(name, _)| name.to_lowercase());
        let repeated = names.duplicates().collect_vec();
        for table in &mut self.tables {
            for (index, (item, outputs)) in list.iter().zip(outputs).enumerate() {
                for (name, value) in outputs {
                    let column = match (item, &value.expr) {
                        (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }, _) => {
                            table.column(expr)
                        }
                        (_, Expr::Column(column)) if column.slot == table.slot => {
                            table.wildcards.push(index);
                            Some(column.column)
                        }
                        _ => None,
                    };
                    table.selected.extend(column.map(|column| (column, name.to_lowercase())));
                }
            }
            table.wildcards.dedup();
            table.selected.retain(|(_, name)| !repeated.contains(name));
        }
    }
}

impl TableRef {
    pub(super) fn new(slot: Slot, table: TableId, name: &ObjectName, alias: Option<&Ident>) -> Self {
        Self {
            slot,
            table,
            name: name.clone(),
            alias: alias.cloned(),
            is_nullable: false,
            is_locked: false,
            selected: Vec::new(),
            wildcards: Vec::new(),
            references: Vec::new(),
        }
    }

    /// What stands before the dot in a reference to one of its columns.
    pub fn qualifier(&self) -> Ident {
        let own = last_part(&self.name);
        self.alias.as_ref().or(own).expect("a table of the catalog has a plain name").clone()
    }

    /// The column of this table that an expression of the statement is, parentheses aside.
    pub fn column(&self, expr: &ast::Expr) -> Option<ColumnId> {
        let name = match unnested(expr) {
            ast::Expr::Identifier(name) => name,
            ast::Expr::CompoundIdentifier(parts) => parts.last()?,
            _ => return None,
        };
        self.references.iter().find(|(end, _)| *end == name.span.end).map(|&(_, column)| column)
    }
}
