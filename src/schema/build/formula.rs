//! Expressions in a schema. Each remembers what its names meant when it was written, so that it can
//! be bound again after those things are renamed or moved.

use std::cell::RefCell;

use sqlparser::ast::{self, Ident};

use super::definition::TableDefinition;
use super::{Builder, Result, place_of};
use crate::schema::{Identity, Reach, TableId};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{self, ColumnRef, Expr, Names, SequenceId, Special, Typed};
use crate::sql::{Dialect, Type, unnested};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Formula {
    pub sql: Box<ast::Expr>,
    meanings: Vec<Meaning>,
}

#[derive(Clone, Debug, PartialEq)]
struct Meaning {
    kind: Kind,
    name: String,
    identity: Identity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Column,
    Sequence,
    Type,
}

impl Formula {
    pub fn uses(&self, target: Identity) -> bool {
        self.meanings.iter().any(|meaning| meaning.identity == target)
    }

    /// The columns that the expression reads.
    pub fn columns(&self) -> impl Iterator<Item = Identity> {
        self.meanings.iter().filter(|meaning| meaning.kind == Kind::Column).map(|meaning| meaning.identity)
    }

    /// The column, if the expression is a bare column.
    pub fn column(&self) -> Option<Identity> {
        self.columns().next().filter(|_| matches!(unnested(&self.sql), ast::Expr::Identifier(_)))
    }
}

impl Builder<'_> {
    /// An expression whose value depends on the row alone. `role` names its place, for errors.
    pub(super) fn pure_formula(&self, table: TableId, sql: &ast::Expr, role: &str) -> Result<Formula> {
        let (formula, specials) = self.formula(table, sql)?;
        if specials.is_empty() {
            return Ok(formula);
        }
        Err(Diagnostic::new(format!("{role} must depend on its row alone"))
            .at(Span::of(sql))
            .help("it cannot read the clock, a sequence or a random value"))
    }

    pub(super) fn default_formula(&self, table: TableId, sql: &ast::Expr) -> Result<Formula> {
        use Special::{Clock, NextVal, Now, Random, Uuid, Zipf};
        let (formula, specials) = self.formula(table, sql)?;
        let error = if formula.columns().next().is_some() {
            Diagnostic::unsupported("a default that reads a column")
        } else if !specials.iter().all(|call| matches!(call, Now | Clock | Random | Zipf | Uuid | NextVal(_)))
        {
            Diagnostic::unsupported("a default that reads or changes the session's state")
        } else {
            return Ok(formula);
        };
        Err(error.at(Span::of(sql)))
    }

    /// Binds the expression to the table as it is now, reading the row in `slot`.
    pub(super) fn bind(&self, table: TableId, formula: &Formula, slot: usize) -> Result<Typed> {
        expr::bind(&formula.sql, &mut self.scope(table, formula, slot))
    }

    pub(super) fn scope(&self, table: TableId, formula: &Formula, slot: usize) -> impl Names {
        Scope {
            builder: self,
            table: self.table(table),
            slot,
            meanings: RefCell::new(formula.meanings.clone()),
        }
    }

    fn formula(&self, table: TableId, sql: &ast::Expr) -> Result<(Formula, Vec<Special>)> {
        let mut scope =
            Scope { builder: self, table: self.table(table), slot: 0, meanings: RefCell::default() };
        let mut specials = Vec::new();
        expr::bind(sql, &mut scope)?.expr.visit(&mut |node| {
            if let Expr::Special(function, _) = node {
                specials.push(*function);
            }
        });
        let formula = Formula { sql: Box::new(sql.clone()), meanings: scope.meanings.into_inner() };
        let reach = |column| Reach::Column(self.table(table).identity, column);
        let omitted = formula.columns().find_map(|column| self.catalog.omissions.find(&reach(column)));
        omitted.map_or(Ok((formula, specials)), |omission| Err(omission.error.clone()))
    }
}

struct Scope<'a> {
    builder: &'a Builder<'a>,
    table: &'a TableDefinition,
    slot: usize,
    meanings: RefCell<Vec<Meaning>>,
}

impl Scope<'_> {
    /// What a name meant before or, the first time, what `look_up` says that it means now.
    fn resolve<E>(
        &self,
        kind: Kind,
        name: String,
        look_up: impl FnOnce() -> std::result::Result<Identity, E>,
    ) -> std::result::Result<Identity, E> {
        let mut meanings = self.meanings.borrow_mut();
        if let Some(known) = meanings.iter().find(|known| known.kind == kind && known.name == name) {
            return Ok(known.identity);
        }
        let identity = look_up()?;
        meanings.push(Meaning { kind, name, identity });
        Ok(identity)
    }
}

impl Names for Scope<'_> {
    fn dialect(&self) -> Dialect {
        self.builder.dialect
    }

    fn column(&mut self, name: &[Ident]) -> Result<Typed> {
        let [ident] = name else {
            return Err(Diagnostic::new("a column is named without its table here")
                .at(name.first().and_then(place_of)));
        };
        let identity = self.resolve(Kind::Column, self.dialect().name_of(ident), || {
            self.table.column(ident, self.dialect()).map(|column| self.table.columns[column].identity)
        })?;
        let column = self.table.place(identity);
        let ty = self.builder.type_of(&self.table.columns[column].ty)?;
        Ok(Typed { expr: Expr::Column(ColumnRef { slot: self.slot, column }), ty })
    }

    fn variable(&mut self, name: &str) -> Result<Typed> {
        Ok(Typed { expr: Expr::Const(self.builder.param(name)?), ty: Type::Unknown })
    }

    fn subquery(&mut self, query: &ast::Query) -> Result<(expr::QueryId, Vec<Type>)> {
        Err(Diagnostic::new("a schema's expressions cannot read tables")
            .at(Span::of(query))
            .help("state a rule about several rows as an invariant"))
    }

    fn sequence(&self, name: &str) -> Result<SequenceId> {
        let catalog = &self.builder.catalog;
        let look_up = || catalog.sequence(name).map(|place| catalog.definitions.sequences[place].identity);
        Ok(catalog.definitions.sequence(self.resolve(Kind::Sequence, name.to_owned(), look_up)?))
    }

    fn user_type(&self, name: &Ident) -> Option<Type> {
        let look_up = || self.builder.catalog.enumeration(name).map(|found| found.identity).ok_or(());
        self.builder.enum_type(self.resolve(Kind::Type, self.dialect().name_of(name), look_up).ok()?)
    }
}
