//! The `fillfactor` of new tables and indexes. It is read from the text, since sqlparser cannot take it everywhere.

use super::Builder;
use super::definition::KeyKind;
use crate::schema::Identity;
use crate::script::lexer::{after, lex, starts};

impl Builder<'_> {
    /// What the statement has made has identities after `known`.
    pub(super) fn read_fill_factors(&mut self, known: Identity) {
        let Some(table) = self.changed.last().and_then(|&table| self.find_table(table)) else { return };
        let statement = self.statement;
        let lexemes = lex(&statement.written, self.dialect);
        let makes_table = starts(&lexemes, "CREATE UNLOGGED? TABLE");
        // A setting belongs to the key that was named last, unless it follows the list of columns.
        let (mut depth, mut is_primary, mut other_keys) = (0, false, 0_usize);
        for (place, lexeme) in lexemes.iter().enumerate() {
            depth += i32::from(lexeme.is("(")) - i32::from(lexeme.is(")"));
            if lexeme.is("PRIMARY|UNIQUE|EXCLUDE") {
                is_primary = lexeme.is("PRIMARY");
                other_keys += usize::from(!is_primary);
            }
            let Some([value, ..]) = after(&lexemes[place..], "(|, fillfactor =") else { continue };
            let percent = value.text.trim_matches('\'').parse().ok();
            if makes_table && depth == 1 {
                self.catalog.tables[table].fill_factor = percent;
                continue;
            }
            let made = self
                .edit(table)
                .constraints
                .iter_mut()
                .filter(|made| made.identity > known && made.rule.is_index());
            let mut alike =
                made.filter(|made| made.key().is_some_and(|key| key.kind == KeyKind::Primary) == is_primary);
            if let Some(index) = alike.nth(if is_primary { 0 } else { other_keys.saturating_sub(1) }) {
                index.fill_factor = percent;
            }
        }
    }
}
