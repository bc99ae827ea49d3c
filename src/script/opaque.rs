//! A statement that only a server reads, and the little that its words tell of it.

use itertools::Itertools;

use super::lexer::{Class, Lexeme, extent, find, lex, list, starts};
use super::split::{Piece, split};
use crate::source::{Diagnostic, Snippet};
use crate::sql::{Dialect, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Opaque {
    /// As it was written, without a semicolon.
    pub text: String,
    pub dialect: Dialect,
}

/// What a statement does to the locks that outlast transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionLock {
    Take,
    Release,
    ReleaseAll,
}

impl Opaque {
    /// The query that an invariant's `no_rows` is, or that selects its `assert`.
    pub fn query(snippet: &Snippet, is_assertion: bool, dialect: Dialect) -> Result<Self, Diagnostic> {
        let refuse = |message| Diagnostic::new(message).at(snippet.span(0..snippet.text.len()));
        let [Piece::Statement(only)] = &split(snippet, dialect)[..] else {
            return Err(refuse("expected one query or expression"));
        };
        let text = format!("{}{}", if is_assertion { "SELECT " } else { "" }, only.text);
        let query = Self { text, dialect };
        let writes = ["INSERT|MERGE INTO", "UPDATE", "DELETE FROM", "FOR KEY? SHARE", "SHARE MODE"];
        if !query.starts("SELECT|WITH|VALUES|TABLE|(") || query.has_any(&writes) {
            return Err(refuse("an invariant only looks: it cannot write or lock"));
        }
        Ok(query)
    }

    pub fn lexemes(&self) -> Vec<Lexeme<'_>> {
        lex(&self.text, self.dialect)
    }

    pub fn starts(&self, phrase: &str) -> bool {
        starts(&self.lexemes(), phrase)
    }

    pub fn has_any(&self, phrases: &[&str]) -> bool {
        let lexemes = self.lexemes();
        phrases.iter().any(|phrase| find(&lexemes, phrase).is_some())
    }

    /// Whether it reads or writes rows, and so can have values bound to it.
    pub fn is_data(&self) -> bool {
        self.starts("SELECT|INSERT|UPDATE|DELETE|REPLACE|MERGE|WITH|VALUES|TABLE|(")
    }

    /// Whether it is an `UPDATE` that may write back what its script has read.
    pub fn sets_from_variable(&self) -> bool {
        let lexemes = self.lexemes();
        let mut assignments = lexemes.iter().take_while(|lexeme| !lexeme.is("WHERE"));
        self.starts("UPDATE") && assignments.any(|lexeme| lexeme.class == Class::Variable)
    }

    pub fn changes_schema(&self) -> bool {
        self.starts("CREATE|ALTER|DROP|RENAME") && !self.starts("_ TEMP|TEMPORARY")
    }

    /// Whether a transaction must end before it: MySQL commits, and PostgreSQL would refuse it.
    pub fn needs_autocommit(&self) -> bool {
        match self.dialect {
            Dialect::Postgres => {
                self.starts("VACUUM")
                    || self.has_any(&["INDEX|TABLE CONCURRENTLY", "PARTITION _ CONCURRENTLY"])
            }
            Dialect::Mysql => self.changes_schema() || self.starts("TRUNCATE|ANALYZE|OPTIMIZE|REPAIR"),
        }
    }

    pub fn session_lock(&self) -> Option<SessionLock> {
        const CALLS: [(&str, SessionLock); 3] = [
            (
                "get_lock|pg_advisory_lock|pg_advisory_lock_shared|pg_try_advisory_lock|pg_try_advisory_lock_shared (",
                SessionLock::Take,
            ),
            ("release_all_locks|pg_advisory_unlock_all (", SessionLock::ReleaseAll),
            ("release_lock|pg_advisory_unlock|pg_advisory_unlock_shared (", SessionLock::Release),
        ];
        CALLS.into_iter().find(|(call, _)| self.has_any(&[call])).map(|(_, effect)| effect)
    }

    /// The names of its variables, in lower case.
    pub fn variables(&self) -> Vec<String> {
        let variables = self.lexemes().into_iter().filter(|lexeme| lexeme.class == Class::Variable);
        variables.filter_map(|variable| variable.name()).unique().collect()
    }

    /// Whether its list of results has this name in it.
    pub fn lists(&self, name: &str) -> bool {
        let is_it =
            |lexeme: &Lexeme| lexeme.class != Class::Variable && lexeme.content().to_lowercase() == name;
        self.results().iter().any(is_it)
    }

    /// Whether a column of its result could have this name.
    pub fn may_return(&self, name: &str) -> bool {
        let results = self.results();
        self.lists(name)
            || find(&results, "* ,").or(find(&results, "* $")).is_some()
            || self.starts("VALUES|TABLE|(|CALL|EXECUTE|FETCH|SHOW|EXPLAIN|PRAGMA")
    }

    /// The lexemes of its `RETURNING` or its `SELECT` list.
    fn results(&self) -> Vec<Lexeme<'_>> {
        let lexemes = self.lexemes();
        let outline = outside_parentheses(&lexemes);
        let is_write = find(&outline, "INTO|SET|DELETE").is_some();
        let returning = find(&outline, "RETURNING");
        let Some(keyword) = returning.or(find(&outline, "SELECT").filter(|_| !is_write)) else {
            return Vec::new();
        };
        let rest = &outline[keyword.end..];
        let from = (1..rest.len()).find(|&at| rest[at].is("FROM") && !rest[at - 1].is("DISTINCT"));
        let place = outline[keyword.start].end()..from.map_or(self.text.len(), |at| rest[at].start);
        lexemes.into_iter().filter(|lexeme| place.contains(&lexeme.start)).collect()
    }

    /// The text of each subquery that is inside no other, and that could give one value.
    pub fn subqueries(&self) -> Vec<&str> {
        let (lexemes, mut found, mut at) = (self.lexemes(), Vec::new(), 1);
        while at < lexemes.len() {
            let subquery = list(&lexemes[at..]).filter(|_| starts(&lexemes[at..], "( SELECT|WITH"));
            let length = subquery.map_or(1, |(_, length)| length);
            if length > 1 && !lexemes[at - 1].is("EXISTS|IN|ANY|SOME|ALL|ARRAY") {
                found.push(&self.text[extent(&lexemes[at..at + length])]);
            }
            at += length;
        }
        found.into_iter().unique().collect()
    }

    /// The text, with each variable replaced by its value.
    pub fn filled_in(&self, value_of: &dyn Fn(&str) -> Option<Value>) -> String {
        let mut text = self.text.clone();
        for variable in self.lexemes().iter().rev().filter(|lexeme| lexeme.class == Class::Variable) {
            if let Some(value) = variable.name().and_then(|name| value_of(&name)) {
                text.replace_range(variable.range(), &value.literal(self.dialect));
            }
        }
        text
    }
}

fn outside_parentheses<'a>(lexemes: &[Lexeme<'a>]) -> Vec<Lexeme<'a>> {
    let mut depth = 0;
    let is_outside = |lexeme: &Lexeme| {
        depth += i32::from(lexeme.is("(")) - i32::from(lexeme.is(")"));
        depth == 0
    };
    lexemes.iter().copied().filter(is_outside).collect()
}
