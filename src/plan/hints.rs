//! MySQL's index hints.

use sqlparser::ast::{Ident, TableIndexDirective, TableIndexHintType};

use super::binder::Result;
use super::{Binder, Slot};
use crate::schema::IndexId;
use crate::source::{Diagnostic, Span};

impl Binder<'_> {
    /// Notes the indexes that `USE INDEX`, `FORCE INDEX` and `IGNORE INDEX` rule out for a table.
    pub(super) fn follow_hints(&mut self, slot: Slot, directives: &[TableIndexDirective]) -> Result<()> {
        let hints = directives.iter().map(|directive| match directive {
            TableIndexDirective::MySql(hint) if hint.for_clause.is_none() => Ok(hint),
            _ => Err(Diagnostic::unsupported("this kind of index hint")),
        });
        let indexes = self.slots[slot].0.map_or(&[][..], |table| &self.catalog.tables[table].indexes);
        let names = || indexes.iter().map(|index| &index.name);
        let mut chosen: Option<Vec<IndexId>> = None;
        for hint in hints {
            let hint = hint?;
            let find = |name: &Ident| {
                let unknown =
                    || Diagnostic::unknown("index", &name.value, names()).at(Span::from_sql(name.span));
                names().position(|known| known.eq_ignore_ascii_case(&name.value)).ok_or_else(unknown)
            };
            let named: Vec<IndexId> = hint.index_names.iter().map(find).collect::<Result<_>>()?;
            match hint.hint_type {
                TableIndexHintType::Ignore => {
                    self.barred.extend(named.into_iter().map(|index| (slot, index)))
                }
                _ => chosen.get_or_insert_default().extend(named),
            }
        }
        let others =
            (0..indexes.len()).filter(|index| chosen.as_ref().is_some_and(|chosen| !chosen.contains(index)));
        self.barred.extend(others.map(|index| (slot, index)));
        Ok(())
    }
}
