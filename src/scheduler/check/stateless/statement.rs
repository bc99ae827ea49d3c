//! What a statement may touch, from its text and the server's catalog.
//!
//! A statement on one table is read closely, down to its rows. Any other may touch every object that
//! it names, and whatever the code of those views, functions and triggers names in turn. If any of
//! that builds SQL as it runs, it may touch everything. So a guess is always too wide, never too narrow.

use std::collections::BTreeSet;

use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::access::{Access, Mode, Resource, Rows};
use super::target::{Operation, Target, target};
use crate::server::{Kind, ObjectId, ObjectKind, Structure};
use crate::sql::Isolation;

const DATA: &[&str] =
    &["select", "with", "values", "table", "insert", "update", "delete", "merge", "replace", "call", "do"];
const WRITING: &[&str] = &["insert", "update", "delete", "merge", "replace", "share"];
const SETTINGS: &[&str] = &[
    "set",
    "reset",
    "show",
    "savepoint",
    "release",
    "discard",
    "deallocate",
    "close",
    "listen",
    "unlisten",
    "notify",
    "use",
];
const SCHEMA_CHANGES: &[&str] = &["create", "alter", "drop", "rename", "refresh"];

/// Words that lock against plain reads, run unknown SQL, or look at other sessions.
const UNBOUNDED: &[&str] = &[
    "execute",
    "truncate",
    "copy",
    "pg_locks",
    "pg_stat_activity",
    "pg_prepared_xacts",
    "txid_current",
    "txid_current_snapshot",
    "pg_current_xact_id",
    "pg_current_snapshot",
    "xmin",
    "xmax",
    "processlist",
];
const NAMED_LOCKS: &[&str] =
    &["get_lock", "release_lock", "release_all_locks", "is_free_lock", "is_used_lock"];
const TIMEOUTS: &[&str] =
    &["lock_timeout", "innodb_lock_wait_timeout", "lock_wait_timeout", "statement_timeout"];
const CLOCKS: &[&str] = &[
    "now",
    "current_timestamp",
    "localtimestamp",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
    "sysdate",
    "utc_timestamp",
    "unix_timestamp",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    Begin,
    /// `COMMIT` or `ROLLBACK`.
    End,
    RollbackTo,
    Setting,
    #[default]
    Data,
}

#[derive(Clone, Debug, Default)]
pub struct Statement {
    pub verb: Verb,
    pub target: Option<Target>,
    /// All that it touches apart from its target's rows. [`Mode::Reshape`] stands for a write.
    pub others: Vec<Access>,
    pub is_unbounded: bool,
    pub changes_schema: bool,
    /// Whether it may touch the `others` again at its commit.
    pub defers: bool,
    pub takes_snapshot: bool,
    pub reads_clock: bool,
    pub sets_timeout: bool,
    pub isolation: Option<Isolation>,
}

struct Analysis<'a> {
    structure: &'a Structure,
    kind: Kind,
    statement: Statement,
    /// The objects that have been followed, and whether for a write.
    seen: BTreeSet<(ObjectId, bool)>,
}

pub fn analyse(sql: &str, structure: &Structure, kind: Kind) -> Statement {
    let mut analysis = Analysis { structure, kind, statement: Statement::default(), seen: BTreeSet::new() };
    let words = analysis.words(sql);
    let has = |word: &str| words.iter().any(|other| other == word);
    let is_single = !sql.trim_end().trim_end_matches(';').contains(';') || analysis.parse(sql).is_some();
    let first = words.first().map_or("set", String::as_str);
    analysis.statement.verb = match first {
        "begin" | "start" if is_single => Verb::Begin,
        // A script's `BEGIN` at a level is two statements on MySQL.
        "set" if has("start") && has("transaction") => Verb::Begin,
        "rollback" if is_single && has("to") => Verb::RollbackTo,
        "commit" | "end" | "rollback" | "abort" if is_single && !has("prepared") => Verb::End,
        _ if SETTINGS.contains(&first) && !has("constraints") && !DATA.iter().any(|word| has(word)) => {
            Verb::Setting
        }
        _ => Verb::Data,
    };
    analysis.note_settings(sql);
    match analysis.statement.verb {
        Verb::Begin => analysis.statement.is_unbounded = has("immediate") || has("exclusive"),
        Verb::Data if !is_single || !DATA.contains(&first) || first == "do" => {
            analysis.statement.is_unbounded = true;
            analysis.statement.changes_schema =
                sql.split(|letter: char| !letter.is_alphabetic()).any(is_schema_change);
        }
        Verb::Data => analysis.data(sql, &words),
        _ => {}
    }
    analysis.statement
}

fn is_schema_change(word: &str) -> bool {
    SCHEMA_CHANGES.iter().any(|change| word.eq_ignore_ascii_case(change))
}

impl Analysis<'_> {
    fn dialect(&self) -> &'static dyn sqlparser::dialect::Dialect {
        if self.kind == Kind::Mysql { &MySqlDialect {} } else { &PostgreSqlDialect {} }
    }

    fn parse(&self, sql: &str) -> Option<sqlparser::ast::Statement> {
        let [statement] = Parser::parse_sql(self.dialect(), sql).ok()?.try_into().ok()?;
        Some(statement)
    }

    /// The names and keywords in some SQL, in lower case. Strings count only where they may name a sequence.
    fn words(&self, sql: &str) -> Vec<String> {
        let split = |text: &str| -> Vec<String> {
            let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
        };
        let Ok(tokens) = Tokenizer::new(self.dialect(), sql).tokenize() else { return split(sql) };
        let (mut words, mut names_sequences) = (Vec::new(), false);
        for token in tokens {
            match token {
                Token::Word(word) => {
                    words.push(word.value.to_lowercase());
                    names_sequences |= matches!(words[words.len() - 1].as_str(), "nextval" | "setval");
                }
                Token::SingleQuotedString(text) if names_sequences => {
                    words.extend(
                        split(&text).into_iter().filter(|word| self.structure.named.contains_key(word)),
                    );
                }
                _ => {}
            }
        }
        words
    }

    /// A setting's value may be a string, as with `set_config`.
    fn note_settings(&mut self, sql: &str) {
        let text = sql.to_lowercase();
        self.statement.sets_timeout = TIMEOUTS.iter().any(|name| text.contains(name));
        self.statement.takes_snapshot = text.contains("consistent snapshot");
        let levels = [
            ("serializable", Isolation::Serializable),
            ("repeatable", Isolation::RepeatableRead),
            ("uncommitted", Isolation::ReadUncommitted),
        ];
        let named = levels.into_iter().find(|(word, _)| text.contains("isolation") && text.contains(word));
        self.statement.isolation = named.map(|(_, level)| level);
    }

    fn data(&mut self, sql: &str, words: &[String]) {
        let is_nested = words[1..].iter().any(|word| word == "select") || words[0] == "with";
        let parsed = (!is_nested && self.kind != Kind::Sqlite).then(|| self.parse(sql)).flatten();
        let Some(target) = parsed.and_then(|parsed| target(&parsed, self.structure)) else {
            self.follow(words, false, true);
            return self.confine_to_sqlite(words);
        };
        let calls = words.iter().filter(|word| {
            let objects = self.structure.named.get(*word).into_iter().flatten();
            let mut kinds = objects.map(|&id| self.structure.objects[id].kind);
            kinds.all(|kind| kind != ObjectKind::Table && kind != ObjectKind::View)
                && !WRITING.contains(&word.as_str())
        });
        self.follow(&calls.cloned().collect::<Vec<_>>(), false, true);
        match &target.operation {
            Operation::Read | Operation::Probe | Operation::Lock => {}
            Operation::Update { columns, .. } => self.write(target.table, Some(columns), &Rows::default()),
            Operation::Insert => self.insert(target.table, &target.rows),
            Operation::Delete => self.remove(target.table),
        }
        let has_triggers = !self.structure.objects[target.table].triggers.is_empty();
        if has_triggers && !matches!(target.operation, Operation::Read | Operation::Probe | Operation::Lock) {
            // A trigger may change any column of the row.
            self.touch(target.table, true);
        }
        self.statement.target = Some(target);
    }

    /// SQLite has one lock for all writes.
    fn confine_to_sqlite(&mut self, words: &[String]) {
        if self.kind == Kind::Sqlite {
            self.statement.is_unbounded |= words.iter().any(|word| WRITING.contains(&word.as_str()));
            self.add(Resource::AllRows, Mode::Read);
        }
    }

    fn add(&mut self, resource: Resource, mode: Mode) {
        self.statement.others.push(Access::whole(resource, mode));
    }

    /// Touches all that some SQL names. It writes them if it, or whatever uses it, `writes` anything.
    fn follow(&mut self, words: &[String], writes: bool, clock_counts: bool) {
        let any_of = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
        let locks_tables = words.windows(2).any(|pair| pair[0] == "lock" && pair[1] != "in");
        self.statement.is_unbounded |= any_of(UNBOUNDED) || locks_tables;
        self.statement.reads_clock |= clock_counts && any_of(CLOCKS);
        if any_of(NAMED_LOCKS)
            || words.iter().any(|word| word.starts_with("pg_") && word.contains("advisory"))
        {
            self.add(Resource::AdvisoryLocks, Mode::Lock);
        }
        let (writes, structure) = (writes || any_of(WRITING), self.structure);
        for &id in words.iter().filter_map(|word| structure.named.get(word)).flatten() {
            self.touch(id, writes);
        }
    }

    fn follow_code(&mut self, code: &str, writes: bool, clock_counts: bool) {
        if !code.is_empty() {
            let words = self.words(code);
            let changes_schema = words.iter().any(|word| is_schema_change(word));
            self.statement.changes_schema |= changes_schema;
            self.statement.is_unbounded |= changes_schema;
            self.follow(&words, writes, clock_counts);
        }
    }

    fn touch(&mut self, id: ObjectId, writes: bool) {
        let object = &self.structure.objects[id];
        let writes = writes && matches!(object.kind, ObjectKind::Table | ObjectKind::View);
        if !self.seen.insert((id, writes)) {
            return;
        }
        self.follow_code(&object.definition, writes, true);
        match object.kind {
            ObjectKind::Sequence => self.add(Resource::Sequence(id), Mode::Lock),
            ObjectKind::Table => {
                self.add(Resource::Rows(id), if writes { Mode::Reshape } else { Mode::Read })
            }
            ObjectKind::View | ObjectKind::Routine => {}
        }
        if writes {
            self.insert(id, &Rows::default());
            self.remove(id);
        }
    }

    fn insert(&mut self, table: ObjectId, row: &Rows) {
        // Rows that merely note when they were made do not tie all transactions to the clock.
        self.follow_code(&self.structure.objects[table].defaults, false, false);
        self.add(Resource::Keys(table), Mode::Lock);
        self.write(table, None, row);
    }

    /// A row goes, or gets another key, which its children may have to follow.
    fn remove(&mut self, table: ObjectId) {
        let object = &self.structure.objects[table];
        self.add(Resource::Keys(table), Mode::Lock);
        self.statement.defers |= object.defers;
        self.follow_code(&object.triggers, false, true);
        object.children.iter().for_each(|&child| self.touch(child, true));
    }

    /// A row gets new values: in these `columns` of a row that was there, or else in all of a new one.
    fn write(&mut self, table: ObjectId, columns: Option<&[usize]>, values: &Rows) {
        let object = &self.structure.objects[table];
        self.statement.defers |= object.defers;
        self.follow_code(&object.triggers, false, true);
        self.follow_code(&object.checks, false, true);
        for reference in &object.references {
            if columns.is_none_or(|columns| columns.contains(&reference.column)) {
                let key = reference.parent_column.zip(values.value(reference.column).cloned());
                let rows = Rows(key.into_iter().filter(|_| self.kind == Kind::Postgres).collect());
                match self.structure.objects[reference.parent].kind {
                    ObjectKind::Table => {
                        self.statement.others.push(Access {
                            resource: Resource::Rows(reference.parent),
                            rows,
                            mode: Mode::Share,
                        });
                    }
                    _ => self.touch(reference.parent, true),
                }
            }
        }
        let follows_any = object.columns.iter().any(|column| column.is_generated && column.is_indexed);
        if columns.is_some_and(|columns| {
            follows_any || columns.iter().any(|&column| object.columns[column].is_indexed)
        }) {
            self.remove(table);
        }
    }
}
