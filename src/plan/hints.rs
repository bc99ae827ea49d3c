//! MySQL's index hints, and its optimizer hints in `/*+ … */`.

use itertools::Itertools;
use sqlparser::ast::{Ident, OptimizerHint, TableIndexDirective, TableIndexHintType};
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::binder::Result;
use super::{Binder, Selection, Slot, Source};
use crate::schema::IndexId;
use crate::source::{Diagnostic, Span};
use crate::sql::Dialect;

/// What the hints of a statement say.
#[derive(Default)]
pub(super) struct Hints {
    /// The indexes that are ruled out.
    pub barred: Vec<(Slot, IndexId)>,
    /// The tables that are scanned whole only if no index can serve.
    pub forced: Vec<Slot>,
    /// The tables of the joins whose order is given.
    pub fixed: Vec<Slot>,
}

impl Binder<'_> {
    /// Follows `USE INDEX`, `FORCE INDEX` and `IGNORE INDEX`.
    pub(super) fn follow_index_hints(
        &mut self,
        slot: Slot,
        directives: &[TableIndexDirective],
    ) -> Result<()> {
        let mut allowed: Option<Vec<IndexId>> = None;
        for directive in directives {
            let hint = match directive {
                TableIndexDirective::MySql(hint) if hint.for_clause.is_none() => hint,
                _ => return Err(Diagnostic::unsupported("this kind of index hint")),
            };
            let named = self.indexes_named(slot, &hint.index_names)?;
            self.hints.forced.extend((hint.hint_type == TableIndexHintType::Force).then_some(slot));
            match hint.hint_type {
                TableIndexHintType::Ignore => self.bar(slot, |index| named.contains(&index)),
                _ => allowed.get_or_insert_default().extend(named),
            }
        }
        self.bar(slot, |index| allowed.as_ref().is_some_and(|allowed| !allowed.contains(&index)));
        Ok(())
    }

    /// Follows the optimizer hints of the query block whose scope is open.
    pub(super) fn follow_optimizer_hints(
        &mut self,
        comments: &[OptimizerHint],
        selection: &mut Selection,
    ) -> Result<()> {
        for comment in comments {
            let refusal = || Diagnostic::unsupported(format!("the hint `{}`", comment.text.trim()));
            for (name, arguments) in parse(&comment.text).map_err(|_| refusal())? {
                match (name.as_str(), &arguments[..]) {
                    ("INDEX" | "NO_INDEX", [table, indexes @ ..]) => {
                        let slot = self.slot_named(table)?;
                        let named = self.indexes_named(slot, indexes)?;
                        let is_wanted = name == "INDEX";
                        self.hints.forced.extend(is_wanted.then_some(slot));
                        self.bar(slot, |index| (named.is_empty() || named.contains(&index)) != is_wanted);
                    }
                    ("JOIN_FIXED_ORDER", []) => self.fix_join_order(selection),
                    ("JOIN_ORDER" | "JOIN_PREFIX", tables) if tables.len() == selection.sources.len() => {
                        let slots: Vec<Slot> =
                            tables.iter().map(|table| self.slot_named(table)).try_collect()?;
                        let is_table = |source: &Source| source.scan().is_some() && source.outer_on.is_none();
                        if !selection.sources.iter().all(is_table) {
                            return Err(refusal());
                        }
                        selection
                            .sources
                            .sort_by_key(|source| slots.iter().position(|&slot| slot == source.slot));
                        self.fix_join_order(selection);
                    }
                    ("QB_NAME", _) => {}
                    // The limit could only end a wait.
                    ("MAX_EXECUTION_TIME", _) if !selection.sources.iter().any(Source::locks) => {}
                    _ => return Err(refusal()),
                }
            }
        }
        Ok(())
    }

    pub(super) fn fix_join_order(&mut self, selection: &Selection) {
        self.hints.fixed.extend(selection.sources.iter().map(|source| source.slot));
    }

    fn bar(&mut self, slot: Slot, is_barred: impl Fn(IndexId) -> bool) {
        let count = self.slots[slot].0.map_or(0, |table| self.catalog.tables[table].indexes.len());
        self.hints.barred.extend((0..count).filter(|&index| is_barred(index)).map(|index| (slot, index)));
    }

    fn slot_named(&mut self, name: &Ident) -> Result<Slot> {
        let found = self.scope().relations.iter().find(|(known, _)| Dialect::Mysql.refers_to(name, known));
        found.map(|&(_, slot)| slot).ok_or_else(|| self.unknown_relation(name))
    }

    fn indexes_named(&self, slot: Slot, wanted: &[Ident]) -> Result<Vec<IndexId>> {
        let indexes = self.slots[slot].0.map_or(&[][..], |table| &self.catalog.tables[table].indexes);
        let names = || indexes.iter().map(|index| &index.name);
        let find = |name: &Ident| {
            let unknown = || Diagnostic::unknown("index", &name.value, names()).at(Span::from_sql(name.span));
            names().position(|known| known.eq_ignore_ascii_case(&name.value)).ok_or_else(unknown)
        };
        wanted.iter().map(find).collect()
    }
}

/// Each `NAME(arguments)` of a comment, with its name in capitals.
fn parse(text: &str) -> std::result::Result<Vec<(String, Vec<Ident>)>, ParserError> {
    let mut parser = Parser::new(&MySqlDialect {}).try_with_sql(text)?;
    let mut hints = Vec::new();
    while parser.peek_token().token != Token::EOF {
        let (name, mut arguments) = (parser.parse_identifier()?.value.to_uppercase(), Vec::new());
        parser.expect_token(&Token::LParen)?;
        loop {
            let found = parser.next_token();
            match found.token {
                Token::RParen => break,
                Token::Comma | Token::Number(..) => {}
                // The word's own span points into `text`, not into a file.
                Token::Word(word) if !word.value.contains('@') => arguments.push(Ident::new(word.value)),
                _ => return parser.expected("a name", found),
            }
        }
        hints.push((name, arguments));
    }
    Ok(hints)
}
