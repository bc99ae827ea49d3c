//! The names that each server gives to what a statement leaves unnamed. Later statements use them.

use std::mem::discriminant;

use itertools::Itertools;
use sqlparser::ast;

use super::Builder;
use super::definition::{Key, KeyKind, Rule, TableDefinition};
use super::formula::Formula;
use crate::schema::lookup::same_name;
use crate::schema::{Identity, TableId};
use crate::sql::Dialect;

/// PostgreSQL's limit on a name, in bytes.
const LONGEST_NAME: usize = 63;

const FOREIGN_KEY_INFIX: &str = "_ibfk_";
const CHECK_INFIX: &str = "_chk_";

impl Builder<'_> {
    pub(super) fn has_relation(&self, name: &str) -> bool {
        let tables = &self.catalog.definitions.tables;
        let mut indexes = tables.iter().flat_map(|table| &table.constraints);
        tables.iter().any(|table| same_name(self.dialect, &table.name, name))
            || self.dialect == Dialect::Postgres
                && (self.catalog.sequences.iter().any(|sequence| sequence.name == name)
                    || indexes.any(|known| known.name == name && known.rule.is_index()))
    }

    /// Whether a new constraint cannot have this name. MySQL keeps each kind's names apart.
    pub(super) fn is_taken(&self, table: TableId, name: &str, rule: &Rule) -> bool {
        let mut namesakes =
            self.table(table).constraints.iter().filter(|known| same_name(self.dialect, &known.name, name));
        match self.dialect {
            Dialect::Postgres if rule.is_index() => namesakes.next().is_some() || self.has_relation(name),
            Dialect::Postgres => namesakes.any(|known| known.key().is_none_or(Key::is_unique)),
            Dialect::Mysql => namesakes.any(|known| discriminant(&known.rule) == discriminant(rule)),
        }
    }

    pub(super) fn default_name(&self, table: TableId, rule: &Rule) -> String {
        match (self.dialect, rule) {
            (Dialect::Postgres, Rule::Key(Key { kind: KeyKind::Primary, .. })) => {
                self.postgres_name(table, rule, "pkey")
            }
            (Dialect::Postgres, Rule::Key(_)) => self.postgres_name(table, rule, "key"),
            (Dialect::Postgres, Rule::Check(_)) => self.postgres_name(table, rule, "check"),
            (Dialect::Postgres, Rule::Reference(_)) => self.postgres_name(table, rule, "fkey"),
            (_, Rule::Exclusion { .. }) => self.postgres_name(table, rule, "excl"),
            (Dialect::Mysql, Rule::Key(Key { kind: KeyKind::Primary, .. })) => "PRIMARY".to_owned(),
            (Dialect::Mysql, Rule::Key(key)) => {
                let first = key.parts.first().and_then(|part| part.value.column());
                let base =
                    first.map_or("functional_index", |column| &self.table(table).column_of(column).name);
                let candidate =
                    |taken| if taken == 0 { base.to_owned() } else { format!("{base}_{}", taken + 1) };
                first_free(candidate, |name| self.is_taken(table, name, rule))
            }
            (Dialect::Mysql, Rule::Check(_)) => next_numbered(self.table(table), CHECK_INFIX),
            (Dialect::Mysql, Rule::Reference(_)) => next_numbered(self.table(table), FOREIGN_KEY_INFIX),
        }
    }

    /// `table_columns_label`, with a number after it if the schema has that name already.
    pub(super) fn postgres_name(&self, table: TableId, rule: &Rule, label: &str) -> String {
        let definition = self.table(table);
        let columns = subject(definition, rule).join("_");
        let constraints = || self.catalog.definitions.tables.iter().flat_map(|table| &table.constraints);
        first_free(
            |taken| shortened(&definition.name, &columns, &numbered(label, taken)),
            |name| {
                constraints().any(|known| known.name == name) || rule.is_index() && self.has_relation(name)
            },
        )
    }

    pub(super) fn sequence_name(&self, table: TableId, column: &str) -> String {
        let candidate = |taken| shortened(&self.table(table).name, column, &numbered("seq", taken));
        first_free(candidate, |name| self.has_relation(name))
    }
}

/// MySQL renames the foreign keys and checks that it named after a table along with that table.
pub(super) fn follow_table_name(table: &mut TableDefinition, new_name: &str) {
    for constraint in table.constraints.iter_mut().filter(|constraint| !constraint.rule.is_index()) {
        if let Some(rest) = constraint.name.strip_prefix(&table.name)
            && [FOREIGN_KEY_INFIX, CHECK_INFIX].iter().any(|infix| rest.starts_with(infix))
        {
            constraint.name = format!("{new_name}{rest}");
        }
    }
}

fn first_free(candidate: impl Fn(usize) -> String, is_taken: impl Fn(&str) -> bool) -> String {
    (0..).map(candidate).find(|name| !is_taken(name)).expect("only so many names are taken")
}

fn numbered(name: &str, taken: usize) -> String {
    if taken == 0 { name.to_owned() } else { format!("{name}{taken}") }
}

fn next_numbered(table: &TableDefinition, infix: &str) -> String {
    let prefix = format!("{}{infix}", table.name);
    let numbers =
        table.constraints.iter().filter_map(|known| known.name.strip_prefix(&prefix)?.parse::<u32>().ok());
    format!("{prefix}{}", u64::from(numbers.max().unwrap_or(0)) + 1)
}

/// The words between the table and the label in a PostgreSQL name.
fn subject(table: &TableDefinition, rule: &Rule) -> Vec<String> {
    let name = |&column: &Identity| table.column_of(column).name.clone();
    let words: Vec<String> = match rule {
        Rule::Key(Key { kind: KeyKind::Primary, .. }) => Vec::new(),
        Rule::Key(key) => {
            key.parts.iter().map(|part| word_for(&part.value)).chain(key.included.iter().map(name)).collect()
        }
        Rule::Exclusion { elements, .. } => elements.iter().map(|(value, _)| word_for(value)).collect(),
        Rule::Check(condition) => condition.columns().exactly_one().iter().map(name).collect(),
        Rule::Reference(reference) => reference.columns.iter().map(name).collect(),
    };
    let repeats = |place: usize| words[..place].iter().filter(|earlier| **earlier == words[place]).count();
    words.iter().enumerate().map(|(place, word)| numbered(word, repeats(place))).collect()
}

fn word_for(formula: &Formula) -> String {
    let mut sql = &*formula.sql;
    loop {
        match sql {
            ast::Expr::Nested(inner)
            | ast::Expr::Cast { expr: inner, .. }
            | ast::Expr::Collate { expr: inner, .. } => {
                sql = inner;
            }
            ast::Expr::Identifier(column) => return Dialect::Postgres.name_of(column),
            ast::Expr::Function(call) => return call.name.to_string().to_lowercase(),
            _ => return "expr".to_owned(),
        }
    }
}

/// Joins the table, columns and label of a name, cutting the longer of the first two until the name fits.
fn shortened(table: &str, columns: &str, label: &str) -> String {
    let room = LONGEST_NAME - label.len() - if columns.is_empty() { 1 } else { 2 };
    let for_columns = columns.len().min((room / 2).max(room.saturating_sub(table.len())));
    let cut = |text: &str, length| text[..text.floor_char_boundary(length)].to_owned();
    let parts = [cut(table, room - for_columns), cut(columns, for_columns), label.to_owned()];
    parts.iter().filter(|part| !part.is_empty()).join("_")
}
