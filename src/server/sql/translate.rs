//! Turns a statement of a scenario into one that a server runs with the same meaning.

use std::convert::Infallible;
use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{
    self, DataType, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, TableAlias,
    TableFactor, VisitorMut,
};

use super::template::{Hole, MARK, Template};
use super::{OWN_PREFIX, verbatim};
use crate::scenario::Scenario;
use crate::script::sql_text;
use crate::server::Kind;
use crate::source::Diagnostic;
use crate::sql::expr::{self, Expr, Names, Typed};
use crate::sql::traverse::GO_ON;
use crate::sql::{Dialect, Type, function_name, same_name, traverse, unnested};

/// PostgreSQL's functions that take any type, and so cannot tell a parameter's.
const UNTYPED: [&str; 9] = [
    "concat",
    "concat_ws",
    "format",
    "json_build_array",
    "json_build_object",
    "jsonb_build_array",
    "jsonb_build_object",
    "to_json",
    "to_jsonb",
];

const CLOCKS: [&str; 9] = [
    "now",
    "current_date",
    "current_timestamp",
    "localtimestamp",
    "transaction_timestamp",
    "statement_timestamp",
    "clock_timestamp",
    "sysdate",
    "utc_timestamp",
];

/// Where a statement is to run.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub kind: Kind,
    pub scenario: &'a Scenario,
    pub schemas: &'a [String],
    pub database: usize,
    /// Whether the time is the worker's to tell, and not the server's.
    pub binds_clock: bool,
}

/// What each `:name` stands for.
pub struct Variables<'a>(pub Dialect, pub &'a dyn Fn(&str) -> Result<Expr, Diagnostic>);

impl Names for Variables<'_> {
    fn dialect(&self) -> Dialect {
        self.0
    }

    fn variable(&mut self, name: &str) -> Result<Typed, Diagnostic> {
        Ok(Typed { expr: self.1(name)?, ty: Type::Unknown })
    }
}

pub struct Translator<'a> {
    target: Target<'a>,
    variables: Variables<'a>,
    /// Whether one draw serves the statement. Otherwise the server draws for each row.
    draws_once: bool,
    /// To an invariant, `pg_prepared_xacts` lists the transactions of all databases.
    pub is_invariant: bool,
    holes: Vec<Hole>,
    error: Option<Diagnostic>,
}

impl<'a> Translator<'a> {
    pub fn new(target: Target<'a>, variables: Variables<'a>, draws_once: bool) -> Self {
        Self { target, variables, draws_once, is_invariant: false, holes: Vec::new(), error: None }
    }

    pub fn translate(&mut self, statement: &mut ast::Statement) {
        let ControlFlow::Continue(()) = traverse::with_mut(statement, self);
    }

    /// `text` is that of the translated statement.
    pub fn finish(self, text: &str) -> Result<Template, Diagnostic> {
        self.error.map_or_else(|| Ok(Template::new(text, self.holes)), Err)
    }

    /// Leaves an expression to the worker.
    fn hole(&mut self, written: &mut ast::Expr) -> Result<(), Diagnostic> {
        self.holes.push(Hole { value: expr::bind(written, &mut self.variables)?.expr, is_bare: false });
        *written = verbatim(format!("{MARK}{}{MARK}", self.holes.len() - 1));
        Ok(())
    }

    fn mark_bare(&mut self, written: &ast::Expr) {
        if let Some(hole) =
            placeholder(written).and_then(|text| text.trim_matches(MARK).parse::<usize>().ok())
        {
            self.holes[hole].is_bare = true;
        }
    }

    /// What stands in for a call, if the server has no such function or it would reach outside the run.
    fn call(&mut self, name: &str, arguments: &mut [&mut ast::Expr]) -> Option<String> {
        let Target { kind, schemas, database, .. } = self.target;
        let text = |argument: &ast::Expr| sql_text(argument, kind.dialect());
        let salt = xxhash_rust::xxh3::xxh3_64(schemas[database].as_bytes());
        match (kind, name, arguments) {
            (_, "random", [low, high]) => {
                let (fraction, integer) = match kind {
                    Kind::Postgres => ("random()", "bigint"),
                    Kind::Mysql => ("rand()", "SIGNED"),
                    Kind::Sqlite => ("(random() & 0xFFFFFFFFFFFFF) / 4503599627370496.0", "integer"),
                };
                let (low, high) = (text(low), text(high));
                let offset = format!("{fraction} * (({high}) - ({low}) + 1)");
                let floor = if kind == Kind::Sqlite { "" } else { "floor" };
                return Some(format!("(({low}) + CAST({floor}({offset}) AS {integer}))"));
            }
            (_, "zipf", _) => {
                let error = Diagnostic::new("a server cannot draw `zipf` for each row");
                self.error = Some(error.help("draw it once, in `inputs` or with `LET`"));
            }
            (Kind::Postgres, "uuid_generate_v4" | "uuidv4", _) => {
                return Some("gen_random_uuid()".to_owned());
            }
            // Advisory locks belong to no schema, so each of a scenario's databases gets keys of its own.
            (Kind::Postgres, _, [key]) if name.contains("_advisory_") => {
                **key = verbatim(format!("({})::bigint # {}", text(key), salt >> 1));
            }
            (Kind::Postgres, _, [key, _]) if name.contains("_advisory_") => {
                **key = verbatim(format!("({})::integer # {}", text(key), salt >> 33));
            }
            (Kind::Mysql, "get_lock" | "release_lock", [key, ..]) => {
                **key = verbatim(format!("sha2(concat('{salt}', lower({})), 224)", text(key)));
            }
            (Kind::Postgres, _, arguments) if UNTYPED.contains(&name) => {
                arguments.iter().for_each(|argument| self.mark_bare(argument));
            }
            (Kind::Sqlite, "pg_advisory_xact_lock" | "pg_advisory_xact_lock_shared", _) => {
                return Some("''".to_owned());
            }
            (Kind::Sqlite, "greatest" | "least", [one, other]) => {
                let (function, one, other) =
                    (if name == "least" { "min" } else { "max" }, text(one), text(other));
                return Some(format!("coalesce({function}({one}, {other}), {one}, {other})"));
            }
            _ => {}
        }
        None
    }
}

impl VisitorMut for Translator<'_> {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, written: &mut ast::Expr) -> ControlFlow<Infallible> {
        if placeholder(written).is_some_and(|text| text.starts_with(':')) {
            self.error = self.hole(written).err().or(self.error.take());
        } else if let ast::Expr::Function(function) = written {
            let name = function_name(function);
            let is_draw = matches!((name.as_str(), arguments(function).len()), ("random" | "zipf", 2));
            if (is_draw && self.draws_once) || (self.target.binds_clock && CLOCKS.contains(&name.as_str())) {
                // A call that reads a column stays with the server.
                self.hole(written).ok();
            }
        }
        GO_ON
    }

    fn post_visit_expr(&mut self, written: &mut ast::Expr) -> ControlFlow<Infallible> {
        match written {
            ast::Expr::IsNull(operand) | ast::Expr::IsNotNull(operand) => self.mark_bare(operand),
            ast::Expr::CompoundIdentifier(parts) => drop(parts.drain(..parts.len().saturating_sub(2))),
            ast::Expr::Function(function) => {
                if let Some(text) = self.call(&function_name(function), &mut arguments(function)) {
                    *written = verbatim(text);
                }
            }
            // SQLite keeps these types as text, and would take a type that it does not know for a number.
            ast::Expr::Cast { expr, data_type, kind, .. } if self.target.kind == Kind::Sqlite => {
                match data_type {
                    DataType::Uuid
                    | DataType::JSON
                    | DataType::JSONB
                    | DataType::Timestamp(..)
                    | DataType::Custom(..) => {
                        *written = ast::Expr::Nested(expr.clone());
                    }
                    DataType::Int(_)
                    | DataType::Integer(_)
                    | DataType::BigInt(_)
                    | DataType::Text
                    | DataType::Varchar(_) => {
                        *kind = ast::CastKind::Cast;
                    }
                    _ => *kind = ast::CastKind::DoubleColon,
                }
            }
            _ => {}
        }
        GO_ON
    }

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Infallible> {
        if self.target.kind == Kind::Sqlite {
            query.locks.clear();
        }
        GO_ON
    }

    /// Only PostgreSQL has `generate_series`. The other servers count in a recursive query.
    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        let TableFactor::Table { name, alias, args, .. } = table else { return GO_ON };
        let (function, dialect) = (Ident::new("generate_series"), self.target.kind.dialect());
        let is_series =
            self.target.kind != Kind::Postgres && name.to_string().eq_ignore_ascii_case(&function.value);
        let Some(call) = args.take_if(|_| is_series) else { return GO_ON };
        let bound = |place: usize| {
            call.args.get(place).map_or("1".to_owned(), |value| format!("({})", sql_text(value, dialect)))
        };
        let (first, last, step) = (bound(0), bound(1), bound(2));
        let alias =
            alias.get_or_insert(TableAlias { explicit: true, name: function, columns: Vec::new(), at: None });
        let column = alias.columns.drain(..).next().map_or_else(|| alias.name.clone(), |column| column.name);
        let series = format!(
            "(WITH RECURSIVE series (n) AS (SELECT CAST({first} AS SIGNED) \
             UNION ALL SELECT n + {step} FROM series WHERE ({last} - n) * {step} > 0) \
             SELECT n AS {} FROM series WHERE ({last} - n) * {step} >= 0)",
            sql_text(&column, dialect)
        );
        *name = ObjectName::from(vec![Ident::new(series)]);
        GO_ON
    }

    /// Only an invariant has names that are still qualified: by `lab`, or by another database.
    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        let TableFactor::Table { name, alias, .. } = table else { return GO_ON };
        let parts: Vec<Ident> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let Target { scenario, schemas, .. } = self.target;
        let (table, replacement) = match &parts[..] {
            [table] if self.is_invariant && table.value.eq_ignore_ascii_case("pg_prepared_xacts") => {
                let mut each =
                    schemas.iter().map(|schema| format!("SELECT gid FROM {schema}.pg_prepared_xacts"));
                (table, vec![Ident::new(format!("({})", each.join(" UNION ALL ")))])
            }
            [.., schema, table] => {
                let mut databases = scenario.databases.iter();
                match databases.position(|database| same_name(&database.name, &schema.value)) {
                    Some(database) => (table, vec![Ident::new(&schemas[database]), table.clone()]),
                    None => (table, vec![Ident::new(format!("{OWN_PREFIX}{}", table.value.to_lowercase()))]),
                }
            }
            _ => return GO_ON,
        };
        *name = replacement.into();
        alias.get_or_insert(TableAlias {
            explicit: true,
            name: table.clone(),
            columns: Vec::new(),
            at: None,
        });
        GO_ON
    }
}

fn placeholder(written: &ast::Expr) -> Option<&str> {
    match unnested(written) {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(text), .. }) => Some(text),
        _ => None,
    }
}

fn arguments(function: &mut ast::Function) -> Vec<&mut ast::Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let positional = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    positional.collect()
}
