//! Makes a statement's text into a template. The text stays as it is, but for its `:names`, for racelab's own
//! functions and tables, and for the names of databases, which a run calls otherwise.

use itertools::Itertools;

use super::names::{has_alias, is_database, is_in_from};
use super::template::{Hole, MARK, Template};
use super::{OWN_PREFIX, PREPARED_LIST};
use crate::scenario::Scenario;
use crate::script::lexer::{Class, Lexeme, after, extent, find, lex, list, starts};
use crate::script::{Opaque, parse_expr};
use crate::server::Kind;
use crate::server::confinement::Confinement;
use crate::source::{Diagnostic, Snippet};
use crate::sql::expr::{self, Expr, Names, Typed};
use crate::sql::{Dialect, Type, same_name};

type Result<T> = std::result::Result<T, Diagnostic>;

/// PostgreSQL's functions that take any type, and so cannot tell a parameter's.
const UNTYPED: &str = "concat|concat_ws|format|json_build_array|json_build_object|jsonb_build_array|jsonb_build_object|to_json|to_jsonb";
const CLOCKS: &str = "now|transaction_timestamp|statement_timestamp|clock_timestamp|sysdate";
/// The clocks that need no parentheses.
const CLOCK_WORDS: &str = "current_date|current_timestamp|localtimestamp|utc_timestamp";
const NAMED_LOCKS: &str = "get_lock|release_lock|is_free_lock|is_used_lock";

/// The most calls that are replaced inside one another. Each may double the text.
const NESTING: usize = 12;

/// Where a statement is to run.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub kind: Kind,
    pub scenario: &'a Scenario,
    pub confinement: &'a Confinement,
    pub database: usize,
    /// Whether the time is the worker's to tell, and not the server's.
    pub binds_clock: bool,
}

/// What a statement is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Setup,
    /// With `draws_once`, one draw serves the statement. Otherwise the server draws for each row.
    Script {
        draws_once: bool,
    },
    Invariant,
}

/// What each `:name` stands for.
struct Variables<'a>(Dialect, &'a dyn Fn(&str) -> Result<Expr>);

impl Names for Variables<'_> {
    fn dialect(&self) -> Dialect {
        self.0
    }

    fn variable(&mut self, name: &str) -> Result<Typed> {
        Ok(Typed { expr: self.1(name)?, ty: Type::Unknown })
    }
}

impl Target<'_> {
    /// Also refuses a statement that would reach past the run's databases.
    pub fn template(
        self,
        text: &str,
        origin: Origin,
        variables: &dyn Fn(&str) -> Result<Expr>,
    ) -> Result<Template> {
        if text.contains(MARK) {
            return Err(Diagnostic::new("SQL cannot hold a NUL character").help("save the file as UTF-8"));
        }
        let dialect = self.kind.dialect();
        let (lexemes, variables) = (&lex(text, dialect), Variables(dialect, variables));
        if starts(lexemes, "COPY") && find(lexemes, "FROM|TO STDIN|STDOUT").is_some() {
            let error =
                Diagnostic::new("apart from a dump's rows, racelab copies nothing to or from a client");
            return Err(error.help("write an `INSERT` or a `SELECT`"));
        }
        let mut translator = Translator {
            target: self,
            origin,
            variables,
            text,
            lexemes,
            holes: Vec::new(),
            bare: Vec::new(),
            depth: 0,
        };
        let (whole, translated) = (extent(lexemes), translator.part(lexemes)?);
        let translated = format!("{}{translated}{}", &text[..whole.start], &text[whole.end..]);
        self.confinement.check(&translated)?;
        let template = Template::new(&translated, translator.holes);
        let is_data = Opaque { text: text.to_owned(), dialect }.is_data();
        Ok(if is_data { template } else { template.with_literals() })
    }
}

struct Translator<'a> {
    target: Target<'a>,
    origin: Origin,
    variables: Variables<'a>,
    text: &'a str,
    lexemes: &'a [Lexeme<'a>],
    holes: Vec<Hole>,
    /// The offsets of the variables that are arguments of an [`UNTYPED`] function.
    bare: Vec<usize>,
    depth: usize,
}

/// How many lexemes give way, and to what text.
type Replacement = Option<(usize, String)>;

impl Translator<'_> {
    /// The translation of some of the statement's lexemes.
    fn part(&mut self, part: &[Lexeme]) -> Result<String> {
        self.depth += 1;
        if self.depth > NESTING {
            return Err(Diagnostic::new(format!(
                "these calls are nested past the limit of {NESTING} levels"
            )));
        }
        let (mut translated, mut rest) = (String::new(), extent(part));
        let mut at = self.lexemes.partition_point(|lexeme| lexeme.start < rest.start);
        while let Some(lexeme) = self.lexemes.get(at).filter(|lexeme| lexeme.start < rest.end) {
            match self.replacement(at)? {
                Some((length, text)) => {
                    translated.extend([&self.text[rest.start..lexeme.start], &text]);
                    at += length;
                    rest.start = self.lexemes[at - 1].end().min(rest.end);
                }
                None => at += 1,
            }
        }
        self.depth -= 1;
        Ok(translated + &self.text[rest])
    }

    fn replacement(&mut self, at: usize) -> Result<Replacement> {
        let (lexeme, rest) = (self.lexemes[at], &self.lexemes[at + 1..]);
        match lexeme.class {
            Class::Variable => match self.variables.1(&lexeme.content().to_lowercase()) {
                // In a stored routine, `again:LOOP` is a label.
                Err(_)
                    if self.origin == Origin::Setup
                        && Lexeme { class: Class::Word, ..lexeme }.is(":BEGIN|:LOOP|:REPEAT|:WHILE") =>
                {
                    Ok(None)
                }
                value => {
                    let is_bare = starts(rest, ")? IS NOT? NULL") || self.bare.contains(&lexeme.start);
                    Ok(Some((1, self.hole(value?, is_bare))))
                }
            },
            _ if at > 0 && self.lexemes[at - 1].is(".") => Ok(None),
            Class::Word | Class::QuotedName if starts(rest, ". _") => Ok(self.qualified(at)),
            Class::Word if lexeme.is(PREPARED_LIST) && is_in_from(self.lexemes, at) => {
                let all = 0..self.target.scenario.databases.len();
                let own = self.target.database..self.target.database + 1;
                let list = self.prepared_list(if self.origin == Origin::Invariant { all } else { own });
                Ok(Some((1, self.aliased(list, at))))
            }
            Class::Word => self.call(at),
            _ => Ok(None),
        }
    }

    fn hole(&mut self, value: Expr, is_bare: bool) -> String {
        self.holes.push(Hole { value, is_bare });
        format!("{MARK}{}{MARK}", self.holes.len() - 1)
    }

    /// Leaves an expression to the worker, unless it reads a column.
    fn evaluated(&mut self, written: &[Lexeme]) -> Replacement {
        let parsed = parse_expr(&Snippet::detached(&self.text[extent(written)]), self.variables.0).ok()?;
        let value = expr::bind(&parsed, &mut self.variables).ok()?.expr;
        Some((written.len(), self.hole(value, false)))
    }

    /// Whether the model has read the file, so that its words mean what they do there.
    fn is_bound(&self) -> bool {
        self.target.scenario.opaque_because.is_none()
    }

    /// What stands for the name at `at`, which has a qualifier.
    fn qualified(&self, at: usize) -> Replacement {
        let Target { kind, scenario, confinement, database, .. } = self.target;
        let (qualifier, table) = (self.lexemes[at].name()?, self.lexemes[at + 2]);
        let is_schema = || is_database(self.lexemes, at);
        if self.origin == Origin::Invariant {
            let other =
                scenario.databases.iter().skip(1).position(|other| same_name(&other.name, &qualifier));
            let is_ledger = qualifier == "lab" && ["requests", "effects"].contains(&table.name()?.as_str());
            if (is_ledger || other.is_some()) && starts(&self.lexemes[at..], "_ . _ .") {
                return Some((2, String::new()));
            } else if is_ledger {
                return Some((3, self.aliased(format!("{OWN_PREFIX}{}", table.name()?), at + 2)));
            } else if let Some(other) = other.filter(|_| is_schema()).map(|place| place + 1) {
                return Some(match table.is(PREPARED_LIST) {
                    true => (3, self.aliased(self.prepared_list(other..other + 1), at + 2)),
                    false => (1, confinement.schema(other)),
                });
            }
        }
        if confinement.dumped_name(database) == Some(&qualifier) && kind == Kind::Mysql && is_schema() {
            return Some((1, confinement.schema(database)));
        }
        let is_implied = match (qualifier.as_str(), kind) {
            // Every setup runs in `public`.
            ("public", Kind::Postgres) => database > 0 && self.origin != Origin::Setup,
            ("public" | "main", _) | ("pg_catalog", Kind::Sqlite) => self.is_bound() && is_schema(),
            _ => false,
        };
        is_implied.then(|| (2, String::new()))
    }

    /// A relation that stands for the table named at `at`, under that table's name.
    fn aliased(&self, relation: String, at: usize) -> String {
        if has_alias(self.lexemes, at) {
            relation
        } else {
            format!("{relation} AS {}", self.lexemes[at].text)
        }
    }

    /// A query for the prepared transactions of some databases, under the names that the scripts gave them.
    fn prepared_list(&self, databases: std::ops::Range<usize>) -> String {
        let Target { kind, confinement, .. } = self.target;
        let query = |database| {
            let name = confinement.name(database);
            match kind {
                Kind::Postgres => format!(
                    "SELECT substr(gid, {}) AS gid FROM pg_catalog.{PREPARED_LIST} WHERE starts_with(gid, '{name}:')",
                    name.len() + 2
                ),
                _ => format!("SELECT gid FROM {name}.{PREPARED_LIST}"),
            }
        };
        format!("({})", databases.map(query).join(" UNION ALL "))
    }

    /// What stands for a call, if the server has no such function or it would reach outside the run.
    fn call(&mut self, at: usize) -> Result<Replacement> {
        let (Target { kind, confinement, database, binds_clock, .. }, lexemes) = (self.target, self.lexemes);
        let name = lexemes[at];
        let is_defined_here = at > 0 && lexemes[at - 1].is("FUNCTION|PROCEDURE|TABLE|INTO");
        let Some((arguments, length)) = list(&lexemes[at + 1..]).filter(|_| !is_defined_here) else {
            return Ok((binds_clock && name.is(CLOCK_WORDS)).then(|| self.evaluated(&[name])).flatten());
        };
        let call = &lexemes[at..=at + length];
        let is_draw = name.is("random|zipf") && arguments.len() == 2;
        let is_workers = is_draw && self.origin == Origin::Script { draws_once: true }
            || binds_clock && (name.is(CLOCKS) || name.is(CLOCK_WORDS));
        if is_workers && let Some(hole) = self.evaluated(call) {
            return Ok(Some(hole));
        }
        let salt = xxhash_rust::xxh3::xxh3_64(confinement.name(database).as_bytes());
        let is_advisory = database > 0 && name.text.to_lowercase().contains("_advisory_");
        let text = match (kind, &arguments[..]) {
            // From version 17, PostgreSQL has a `random` of its own, which also draws fractions.
            (Kind::Postgres, _)
                if name.is("random") && !self.is_bound() && call.windows(2).any(is_fraction) =>
            {
                return Ok(None);
            }
            (_, [low, high]) if name.is("random") => draw(kind, &self.part(low)?, &self.part(high)?),
            _ if is_draw => {
                let error = Diagnostic::new("a server cannot draw `zipf` for each row");
                return Err(error.help("draw it once, in `inputs` or with `LET`"));
            }
            (Kind::Mysql | Kind::Sqlite, [_, _] | [_, _, _]) if name.is("generate_series") => {
                return self.series(&arguments, at, call.len()).map(Some);
            }
            // The scenario's databases are one on PostgreSQL, where each needs advisory keys of its own.
            (Kind::Postgres, [key]) if is_advisory => {
                format!("{}(({})::bigint # {})", name.text, self.part(key)?, salt >> 1)
            }
            (Kind::Postgres, [key, second]) if is_advisory => {
                format!(
                    "{}(({})::integer # {}, {})",
                    name.text,
                    self.part(key)?,
                    salt >> 33,
                    self.part(second)?
                )
            }
            (Kind::Mysql, [key, rest @ ..]) if name.is(NAMED_LOCKS) => {
                let key = format!("sha2(concat('{salt}', lower({})), 224)", self.part(key)?);
                let rest: Vec<_> = rest.iter().map(|argument| self.part(argument)).try_collect()?;
                format!("{}({})", name.text, [key].into_iter().chain(rest).join(", "))
            }
            (Kind::Postgres, _) if name.is(UNTYPED) => {
                self.bare
                    .extend(arguments.iter().filter(|value| value.len() == 1).map(|value| value[0].start));
                return Ok(None);
            }
            _ if !self.is_bound() => return Ok(None),
            (Kind::Postgres, []) if name.is("uuid_generate_v4|uuidv4") => "gen_random_uuid()".to_owned(),
            (Kind::Sqlite, _) if name.is("pg_advisory_xact_lock|pg_advisory_xact_lock_shared") => {
                "''".to_owned()
            }
            (Kind::Sqlite, [one, other]) if name.is("greatest|least") => {
                let (function, one, other) =
                    (if name.is("least") { "min" } else { "max" }, self.part(one)?, self.part(other)?);
                format!("coalesce({function}({one}, {other}), {one}, {other})")
            }
            _ => return Ok(None),
        };
        Ok(Some((call.len(), text)))
    }

    /// Only PostgreSQL has `generate_series`. The other servers count in a recursive query.
    fn series(&mut self, arguments: &[&[Lexeme]], at: usize, length: usize) -> Result<(usize, String)> {
        let mut bound =
            |place: usize| arguments.get(place).map_or(Ok("1".to_owned()), |value| self.part(value));
        let (first, last, step) = (bound(0)?, bound(1)?, bound(2)?);
        let following = &self.lexemes[at + length..];
        let (alias, column, rest) =
            match after(following, "AS?").filter(|_| has_alias(self.lexemes, at + length - 1)) {
                Some([alias, open, column, _, rest @ ..]) if open.is("(") => (alias.text, column.text, rest),
                Some([alias, rest @ ..]) => (alias.text, alias.text, rest),
                _ => ("generate_series", "generate_series", following),
            };
        let series = format!(
            "(WITH RECURSIVE series (n) AS (SELECT CAST(({first}) AS SIGNED) \
             UNION ALL SELECT n + ({step}) FROM series WHERE (({last}) - n) * ({step}) > 0) \
             SELECT n AS {column} FROM series WHERE (({last}) - n) * ({step}) >= 0) AS {alias}"
        );
        Ok((length + following.len() - rest.len(), series))
    }
}

fn is_fraction(pair: &[Lexeme]) -> bool {
    pair[0].is(".") && pair[1].text.starts_with(|digit: char| digit.is_ascii_digit())
}

/// A whole number from `low` to `high`, which the server draws.
fn draw(kind: Kind, low: &str, high: &str) -> String {
    let (fraction, floor, integer) = match kind {
        Kind::Postgres => ("random()", "floor", "bigint"),
        Kind::Mysql => ("rand()", "floor", "SIGNED"),
        Kind::Sqlite => ("(random() & 0xFFFFFFFFFFFFF) / 4503599627370496.0", "", "integer"),
    };
    format!("(({low}) + CAST({floor}({fraction} * (({high}) - ({low}) + 1)) AS {integer}))")
}
