//! What the model leaves out of a setup, such as a trigger, and what would reach it.
//!
//! A statement that the model cannot take is no error by itself. It becomes an [`Omission`], and the file is
//! refused only if a script or an invariant reaches that (`plan/reach.rs`).

use std::collections::{BTreeMap, BTreeSet};

use sqlparser::ast::{Ident, ObjectName};

use super::{Catalog, Identity, SetupStatement, TableId};
use crate::script::lexer::{Class, Lexeme, after, find, lex, starts};
use crate::source::Diagnostic;

/// Names in lower case.
pub type Words = BTreeSet<String>;

/// Among a routine's words, it stands for any table: the routine builds SQL from text.
const ANY_TABLE: &str = "*";
const KINDS: &str = "TRIGGER|RULE|EVENT|INDEX|TABLE|VIEW|SEQUENCE|TYPE|DOMAIN|FUNCTION|PROCEDURE|AGGREGATE";

#[derive(Clone, Debug, PartialEq)]
pub struct Omission {
    /// Why the model does not have it.
    pub error: Diagnostic,
    /// Its own name in lower case, if it has one.
    pub name: Option<String>,
    pub reach: Reach,
}

/// What a statement must do to reach an omission. The first identity is a table's.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    /// Name it: a view, a function, or a table that the model does not have.
    Name,
    /// Use the table in any way. Its rows or its rules are not the server's.
    Table(Identity),
    /// Name the column, or give it a value.
    Column(Identity, Identity),
    /// Insert a row without a value for the column.
    Default(Identity, Identity),
    /// Make a change that the constraint tests.
    Constraint(Identity, Events),
    /// Make a change that fires the trigger or rule.
    Trigger(Identity, Events),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Events {
    pub insert: bool,
    pub delete: bool,
    /// An update of one of these columns, or with none, any update.
    pub update: Option<Vec<Identity>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Omissions {
    pub all: Vec<Omission>,
    /// The words in the definition of each function or type, and in those of each table's triggers.
    definitions: BTreeMap<String, Words>,
}

impl Omissions {
    pub(super) fn add(&mut self, error: &Diagnostic, name: Option<String>, reach: Reach) {
        // The first reason is the one to tell.
        if self.all.iter().any(|known| (&known.name, &known.reach) == (&name, &reach)) {
            return;
        }
        // A name may be unknown only because its object was left out.
        let unknown = words_in(&error.message).last().filter(|_| error.message.starts_with("unknown"));
        let cause = self.all.iter().find(|known| unknown.is_some() && known.name == unknown);
        let message = cause.map_or(error.message.clone(), |cause| format!("{error}, since {}", cause.error));
        // Advice on how to do without it could hide a race.
        let help = error.help.clone().filter(|_| !error.is_unsupported && cause.is_none());
        let error = Diagnostic { message, help, is_unsupported: true, ..error.clone() };
        self.all.push(Omission { error, name, reach });
    }

    pub(super) fn find(&self, reach: &Reach) -> Option<&Omission> {
        self.all.iter().find(|known| known.reach == *reach)
    }

    pub(super) fn has(&self, reach: &Reach) -> bool {
        self.find(reach).is_some()
    }

    /// Whether a type is a domain that acts even on a row that gives it no value.
    pub(super) fn fills_in(&self, ty: &str) -> bool {
        let mut defined = words_in(ty).filter_map(|name| self.definitions.get(&name));
        defined.any(|words| words.contains("default") || words.contains("null"))
    }

    pub(super) fn named(&self, name: &ObjectName) -> Option<&Omission> {
        let name = Some(own_name(name));
        self.all.iter().find(|known| known.name == name)
    }

    fn has_name(&self, name: &ObjectName) -> bool {
        self.named(name).is_some()
    }

    /// Whether an error may be the model's, and not the user's. A server wrote a dump, so a dump has no mistakes, and
    /// once something is left out, any error may follow from that.
    pub(super) fn may_explain(&self, error: &Diagnostic, statement: &SetupStatement) -> bool {
        error.is_unsupported || statement.is_from_dump || !self.all.is_empty()
    }
}

impl Catalog {
    /// Whether some table has a column of this name whose values are not the server's.
    pub fn omits_column(&self, name: &str) -> bool {
        self.tables.iter().any(|table| {
            let mut named = table.columns.iter().filter(|column| column.name == name);
            named.any(|column| self.omissions.has(&Reach::Column(table.identity, column.identity)))
        })
    }

    /// Notes what is missing for want of a statement that failed. The error stands if it is a mistake, or if it could change anything.
    pub fn omit(&mut self, statement: &SetupStatement, error: Diagnostic) -> Result<(), Diagnostic> {
        let lexemes = lex(&statement.written, self.dialect);
        // MySQL puts `DEFINER = …` and the like before the word that says what is made.
        let kind = lexemes.iter().take_while(|lexeme| !lexeme.is("(")).position(|lexeme| lexeme.is(KINDS));
        let is_noted = self.omissions.may_explain(&error, statement)
            && match kind.filter(|_| starts(&lexemes, "CREATE|ALTER|DROP")) {
                Some(kind) => self.omit_definition(statement, &lexemes[0], &lexemes[kind..], &error),
                None if starts(&lexemes, "CREATE|ALTER|DROP") => {
                    error.is_unsupported || statement.is_from_dump
                }
                None => self.omit_data(statement, &lexemes, &error),
            };
        if is_noted { Ok(()) } else { Err(error) }
    }

    /// `lexemes` start with the kind of object. Says whether the statement could be left out.
    fn omit_definition(
        &mut self,
        statement: &SetupStatement,
        verb: &Lexeme,
        lexemes: &[Lexeme],
        error: &Diagnostic,
    ) -> bool {
        let kind = &lexemes[0];
        let Some((name, rest)) =
            after(lexemes, "_ CONCURRENTLY? IF? NOT? EXISTS? ONLY?").and_then(object_name)
        else {
            return false;
        };
        let table = self.find_table(&name).filter(|_| kind.is("TABLE"));
        let is_known = table.is_some() || self.omissions.has_name(&name) || statement.is_from_dump;
        if verb.is("DROP") {
            // On PostgreSQL, triggers on different tables may have one name.
            let on = after(rest, "ON")
                .and_then(object_name)
                .map(|(on, _)| self.find_table(&on).map(|id| self.tables[id].identity));
            self.omissions.all.retain(|known| {
                let owner = match known.reach {
                    Reach::Trigger(owner, _) if kind.is("TRIGGER|RULE") => owner,
                    Reach::Constraint(owner, _) if kind.is("INDEX") => owner,
                    _ => return true,
                };
                known.name != Some(own_name(&name)) || on.is_some_and(|on| on != Some(owner))
            });
            table.into_iter().for_each(|table| self.omit_table(table, error));
            return is_known || error.is_unsupported;
        }
        if kind.is("TABLE") {
            self.omit_table_statement(&name, verb.is("CREATE"), rest, error);
            return is_known || verb.is("CREATE");
        }
        if verb.is("ALTER") {
            // The model's own sequence or enum would stay as it was.
            let is_modelled = self.sequences.iter().any(|known| known.name == own_name(&name))
                || self.enums.iter().any(|known| known.name == own_name(&name));
            return is_known && (!is_modelled || starts(rest, "OWNED BY"));
        }
        let words = || words_in(&statement.written);
        if kind.is("INDEX|TRIGGER|RULE") {
            let Some(on) = find(lexemes, if kind.is("RULE") { "TO" } else { "ON ONLY?" }) else {
                return false;
            };
            let Some((target, rest)) = object_name(&lexemes[on.end..]) else { return false };
            let table = self.find_table(&target);
            if !kind.is("INDEX") {
                self.omissions.definitions.entry(own_name(&target)).or_default().extend(words());
                table
                    .into_iter()
                    .for_each(|table| self.omit_trigger(table, &name, &lexemes[..on.start], error));
            } else if let Some(table) = table.filter(|_| words().take(2).any(|word| word == "unique")) {
                self.omit_constraint(table, Some(own_name(&name)), rest, error);
            }
            return table.is_some() || self.omissions.has_name(&target) || statement.is_from_dump;
        }
        self.omissions.add(error, Some(own_name(&name)), Reach::Name);
        if !kind.is("VIEW") {
            self.omissions
                .definitions
                .entry(own_name(&name))
                .or_default()
                .extend(words_of_routine(statement));
        }
        // MySQL runs an event by itself.
        if kind.is("EVENT") && !starts(lexemes, "EVENT TRIGGER") {
            self.omit_tables_behind(words_of_routine(statement), error);
        }
        true
    }

    fn omit_table_statement(&mut self, name: &ObjectName, is_new: bool, rest: &[Lexeme], error: &Diagnostic) {
        let is_one_change = !outside_parentheses(rest).any(|lexeme| lexeme.is(","));
        let constraint = after(rest, "ADD CONSTRAINT _").or(after(rest, "ADD"));
        match self.find_table(name) {
            Some(_) if is_one_change && starts(rest, "ENABLE|DISABLE ALWAYS|REPLICA? TRIGGER|RULE") => {}
            Some(table)
                if let Some(constraint) = constraint
                    && is_one_change
                    && starts(constraint, "FOREIGN|CHECK|UNIQUE|EXCLUDE|PRIMARY") =>
            {
                return self.omit_constraint(table, None, constraint, error);
            }
            Some(table) => self.omit_table(table, error),
            None if is_new => self.omissions.add(error, Some(own_name(name)), Reach::Name),
            None => {}
        }
        self.omit_references(rest, error);
        let relatives =
            ["INHERITS (", "INHERIT", "ATTACH PARTITION"].iter().filter_map(|clause| find(rest, clause));
        let relatives: Words = relatives.flat_map(|clause| names(&rest[clause.end..])).collect();
        self.omit_tables_behind(relatives, error);
    }

    pub(super) fn omit_constraint(
        &mut self,
        table: TableId,
        name: Option<String>,
        lexemes: &[Lexeme],
        error: &Diagnostic,
    ) {
        let own = &lexemes[..find(lexemes, "REFERENCES").map_or(lexemes.len(), |found| found.start)];
        let events = Events { insert: true, delete: false, update: Some(self.columns_among(table, own)) };
        self.omissions.add(error, name, Reach::Constraint(self.tables[table].identity, events));
        self.omit_references(lexemes, error);
    }

    /// A foreign key that is left out also guards its parent.
    fn omit_references(&mut self, mut lexemes: &[Lexeme], error: &Diagnostic) {
        while let Some((parent, rest)) =
            find(lexemes, "REFERENCES").and_then(|found| object_name(&lexemes[found.end..]))
        {
            if let Some(parent) = self.find_table(&parent) {
                let listed = rest.iter().position(|lexeme| lexeme.is(")")).filter(|_| starts(rest, "("));
                let update = Some(self.columns_among(parent, &rest[..listed.unwrap_or(0)]));
                let events = Events { insert: false, delete: true, update };
                self.omissions.add(error, None, Reach::Constraint(self.tables[parent].identity, events));
            }
            lexemes = rest;
        }
    }

    /// `heading` is what stands before the table's name.
    fn omit_trigger(&mut self, table: TableId, name: &ObjectName, heading: &[Lexeme], error: &Diagnostic) {
        let has = |event| find(heading, event).is_some();
        if has("ON SELECT") {
            return self.omit_table(table, error);
        }
        let listed = find(heading, "UPDATE OF").map_or(&[][..], |found| &heading[found.end..]);
        let update = has("UPDATE").then(|| self.columns_among(table, listed));
        let events = Events { insert: has("INSERT"), delete: has("DELETE"), update };
        self.omissions.add(error, Some(own_name(name)), Reach::Trigger(self.tables[table].identity, events));
    }

    /// The columns that some SQL names. None, which stands for all, if one of them may be computed from others.
    fn columns_among(&self, table: TableId, lexemes: &[Lexeme]) -> Vec<Identity> {
        let (table, names): (_, Words) = (&self.tables[table], names(lexemes).collect());
        let named = || table.columns.iter().filter(|column| names.contains(&column.name.to_lowercase()));
        let is_computed = named().any(|column| {
            column.generated.is_some() || self.omissions.has(&Reach::Column(table.identity, column.identity))
        });
        named().map(|column| column.identity).filter(|_| !is_computed).collect()
    }

    /// A statement that did not run leaves unknown rows in each table that it may have written.
    fn omit_data(&mut self, statement: &SetupStatement, lexemes: &[Lexeme], error: &Diagnostic) -> bool {
        let target = after(lexemes, "INSERT|REPLACE|COPY|UPDATE|DELETE IGNORE? INTO|FROM? ONLY?")
            .and_then(object_name);
        let Some((target, rest)) = target else {
            let words =
                if statement.is_data() { names(lexemes).collect() } else { words_of_routine(statement) };
            self.omit_tables_behind(words, error);
            return error.is_unsupported || statement.is_from_dump || statement.is_data();
        };
        let is_modelled = self.find_table(&target).is_some();
        let called = rest.windows(2).filter(|pair| pair[1].is("(")).filter_map(|pair| pair[0].name());
        let mut words: Words = called.filter(|name| self.omissions.definitions.contains_key(name)).collect();
        if is_modelled {
            words.insert(own_name(&target));
        } else {
            // A table in another schema may have the name of one of the model's.
            words.extend(self.omissions.definitions.get(&own_name(&target)).into_iter().flatten().cloned());
        }
        self.omit_tables_behind(words, error);
        is_modelled || self.omissions.has_name(&target) || statement.is_from_dump
    }

    /// Leaves out the tables among `words`, and those that their triggers and the functions among them name.
    fn omit_tables_behind(&mut self, mut words: Words, error: &Diagnostic) {
        let mut unread = Vec::from_iter(words.iter().cloned());
        while let Some(word) = unread.pop() {
            let more = self.omissions.definitions.get(&word).into_iter().flatten();
            unread.extend(more.filter(|&next| words.insert(next.clone())).cloned());
        }
        for table in 0..self.tables.len() {
            if words.contains(ANY_TABLE) || words.contains(&self.tables[table].name.to_lowercase()) {
                self.omit_table(table, error);
            }
        }
    }

    pub(super) fn omit_table(&mut self, table: TableId, error: &Diagnostic) {
        self.omissions.add(error, None, Reach::Table(self.tables[table].identity));
    }

    /// Notes that a table's rows broke a new constraint, if that may be because they hold stand-ins.
    pub fn omit_rows(&mut self, table: TableId, error: Diagnostic) -> Result<(), Diagnostic> {
        if self.omissions.all.is_empty() {
            return Err(error);
        }
        self.omit_table(table, &error);
        Ok(())
    }

    /// Notes that the setup has filled a column from a default that the model lacks.
    pub fn omit_values(&mut self, default: &Omission) {
        if let Reach::Default(table, column) = default.reach {
            self.omissions.add(&default.error, None, Reach::Column(table, column));
        }
    }
}

/// The name that the lexemes start with, and what follows it.
fn object_name<'l, 'a>(mut lexemes: &'l [Lexeme<'a>]) -> Option<(ObjectName, &'l [Lexeme<'a>])> {
    let mut parts = Vec::new();
    loop {
        let (part, rest) = lexemes.split_first()?;
        parts.push(match part.class {
            Class::Word => Ident::new(part.text),
            Class::QuotedName => Ident::with_quote('"', part.content()),
            _ => return None,
        });
        match after(rest, ".") {
            Some(rest) => lexemes = rest,
            None => return Some((parts.into(), rest)),
        }
    }
}

fn own_name(name: &ObjectName) -> String {
    crate::sql::last_part(name).map(|part| part.value.to_lowercase()).unwrap_or_default()
}

fn names(lexemes: &[Lexeme]) -> impl Iterator<Item = String> {
    lexemes.iter().filter_map(Lexeme::name)
}

fn outside_parentheses<'l, 'a>(lexemes: &'l [Lexeme<'a>]) -> impl Iterator<Item = &'l Lexeme<'a>> {
    let mut depth = 0;
    lexemes.iter().filter(move |lexeme| {
        depth += i32::from(lexeme.is("(")) - i32::from(lexeme.is(")"));
        depth == 0
    })
}

/// Every word of a text, those in its strings too, since the body of a function is one.
fn words_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|next: char| !next.is_alphanumeric() && next != '_');
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn words_of_routine(statement: &SetupStatement) -> Words {
    let mut words: Words = words_in(&statement.written).collect();
    words.extend(words.contains("execute").then(|| ANY_TABLE.to_owned()));
    words
}
