//! Holds the evaluator to answers that scripts/record_expressions.py took from real servers.
//!
//! In a data file, `COLUMN name type = a; b; c` lines make the three rows of the tables `t` and `u`,
//! `VARIABLE name = literal` defines `:name`, and `ENUM name = labels` a type. Every other line is
//! `question ⇒ answer`. A question is an expression on `t`, which reads its first row unless it
//! aggregates, or `STORE expression IN type`. An answer is a text in quotes, `NULL`, `ERROR` with a
//! condition, or `REFUSED` for what the server will not start to run.

use crate::script::{parse_expr, parse_tokens, tokenize};
use crate::source::{Diagnostic, Snippet};
use crate::sql::expr::{self, Aggregate, ColumnRef, Comparison, Env, Expr, Names, QueryId, Special, Typed};
use crate::sql::{Condition, Dialect, Row, SqlError, Type, Value};
use sqlparser::ast;
use triomphe::Arc;

const FILES: [(Dialect, &str); 2] = [
    (Dialect::Postgres, include_str!("../../../tests/data/expressions.postgres.txt")),
    (Dialect::Mysql, include_str!("../../../tests/data/expressions.mysql.txt")),
];

/// 2024-05-06 07:08:09.987654.
const NOW: i64 = 1_714_979_289_987_654;

/// The tables and variables of one file, and the state of the question being answered.
#[derive(Clone, Default)]
struct Fixture {
    dialect: Dialect,
    enums: Vec<(String, Type)>,
    columns: Vec<(String, Type, Vec<Value>)>,
    variables: Vec<(String, Value)>,
    stores: bool,
    row: usize,
    subqueries: Vec<Vec<Row>>,
    aggregates: Vec<Aggregate>,
    totals: Vec<Value>,
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Failure {
    Refused(#[from] Diagnostic),
    Failed(#[from] SqlError),
}

impl Fixture {
    fn new(dialect: Dialect) -> Self {
        let mut fixture = Self { dialect, ..Self::default() };
        let (_, file) = FILES.into_iter().find(|(own, _)| *own == dialect).unwrap();
        for line in file.lines() {
            let Some((keyword, rest)) = line.split_once(' ') else { continue };
            let Some((name, definition)) = rest.split_once(" = ") else { continue };
            match keyword {
                "ENUM" => {
                    let labels = definition.split(", ").map(|label| label.replace('\'', "")).collect();
                    fixture.enums.push((name.to_owned(), Type::enumeration(name, labels, dialect)));
                }
                "VARIABLE" => fixture.variables.push((name.to_owned(), fixture.value(definition))),
                "COLUMN" => {
                    let (name, ty) = name.split_once(' ').unwrap();
                    let ty = fixture.column_type(ty).unwrap();
                    let values =
                        definition.split("; ").map(|sql| ty.assign(fixture.value(sql), dialect).unwrap());
                    fixture.columns.push((name.to_owned(), ty.clone(), values.collect()));
                }
                _ => {}
            }
        }
        fixture
    }

    fn column_type(&self, sql: &str) -> Result<Type, Diagnostic> {
        let (sql, collation) =
            sql.split_once(" COLLATE ").map_or((sql, None), |(sql, name)| (sql, Some(name)));
        let tokens = tokenize(&Snippet::detached(format!("CREATE TABLE t (v {sql})")), self.dialect)?;
        let ast::Statement::CreateTable(table) = parse_tokens(tokens, self.dialect)? else { unreachable!() };
        let ty = Type::from_sql(&table.columns[0].data_type, self.dialect, &|name| self.user_type(name))?;
        collation.into_iter().try_fold(ty, Type::with_collation)
    }

    fn parse(&self, sql: &str) -> Result<ast::Expr, Diagnostic> {
        parse_expr(&Snippet { text: sql.to_owned(), file: 0, anchors: vec![(0, 0)] }, self.dialect)
    }

    fn bind(&mut self, sql: &str) -> Result<Typed, Diagnostic> {
        expr::bind(&self.parse(sql)?, self)
    }

    fn value(&self, sql: &str) -> Value {
        self.clone().run(sql).unwrap_or_else(|failure| panic!("{sql}: {failure}")).0
    }

    fn run(&mut self, question: &str) -> Result<(Value, Type), Failure> {
        if let Some((sql, ty)) = question.strip_prefix("STORE ").and_then(|rest| rest.rsplit_once(" IN ")) {
            self.stores = true;
            let ty = self.column_type(ty)?;
            return Ok((ty.assign(self.run(sql)?.0, self.dialect)?, ty));
        }
        let bound = self.bind(question)?;
        for aggregate in std::mem::take(&mut self.aggregates) {
            let mut accumulator = expr::Accumulator::default();
            for row in 0..3 {
                self.row = row;
                aggregate.feed(&mut accumulator, self)?;
            }
            self.totals.push(aggregate.finish(accumulator)?);
        }
        self.row = 0;
        Ok((bound.expr.eval(self)?, bound.ty))
    }

    /// In the form of the data files.
    fn answer(&self, question: &str) -> String {
        match self.clone().run(question) {
            Ok((Value::Null, _)) => "NULL".to_owned(),
            Ok((value, ty)) => format!("'{}'", ty.text_of(&value, self.dialect)),
            Err(Failure::Failed(error)) if error.condition() != Condition::DatatypeMismatch => {
                format!("ERROR {}", error.condition())
            }
            Err(_) => "REFUSED".to_owned(),
        }
    }
}

impl Names for Fixture {
    fn dialect(&self) -> Dialect {
        self.dialect
    }

    fn writes(&self) -> bool {
        self.stores
    }

    fn column(&mut self, name: &[ast::Ident]) -> Result<Typed, Diagnostic> {
        let name = &name[name.len() - 1].value;
        let column = self.columns.iter().position(|(known, ..)| known == name);
        let column = column.ok_or_else(|| Diagnostic::new(format!("unknown column `{name}`")))?;
        Ok(Typed { expr: Expr::Column(ColumnRef { slot: 0, column }), ty: self.columns[column].1.clone() })
    }

    fn variable(&mut self, name: &str) -> Result<Typed, Diagnostic> {
        let variable = self.variables.iter().position(|(known, _)| known == name).unwrap();
        Ok(Typed { expr: Expr::Variable(variable), ty: Type::Unknown })
    }

    /// Runs `SELECT … FROM u [WHERE …]` at once.
    fn subquery(&mut self, query: &ast::Query) -> Result<(QueryId, Vec<Type>), Diagnostic> {
        let select = query.body.as_select().unwrap();
        let outputs: Vec<Typed> =
            select.projection.iter().map(|item| self.bind(&item.to_string()).unwrap()).collect();
        let filter = select.selection.as_ref().map(|filter| expr::bind_condition(filter, self).unwrap());
        let mut rows = Vec::new();
        for row in 0..3 {
            self.row = row;
            if filter.as_ref().is_none_or(|filter| filter.test(self).unwrap()) {
                rows.push(outputs.iter().map(|output| output.expr.eval(self).unwrap()).collect());
            }
        }
        self.subqueries.push(rows);
        Ok((self.subqueries.len() - 1, outputs.into_iter().map(|output| output.ty).collect()))
    }

    fn aggregate(&mut self, call: Aggregate) -> Result<ColumnRef, Diagnostic> {
        self.aggregates.push(call);
        Ok(ColumnRef { slot: 1, column: self.aggregates.len() - 1 })
    }

    fn user_type(&self, name: &ast::Ident) -> Option<Type> {
        self.enums.iter().find(|(known, _)| *known == name.value).map(|(_, ty)| ty.clone())
    }
}

impl Env for Fixture {
    type Stop = SqlError;

    fn column(&self, ColumnRef { slot, column }: ColumnRef) -> &Value {
        if slot == 0 { &self.columns[column].2[self.row] } else { &self.totals[column] }
    }

    fn variable(&self, variable: usize) -> &Value {
        &self.variables[variable].1
    }

    fn subquery(&mut self, query: QueryId, enough: usize) -> Result<Arc<Vec<Row>>, SqlError> {
        Ok(Arc::new(self.subqueries[query].iter().take(enough).cloned().collect()))
    }

    /// A fixed clock. Any other function answers with its own description.
    fn special(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError> {
        Ok(match function {
            Special::Now | Special::Clock => Value::Timestamp(NOW),
            Special::Random => arguments[1].clone(),
            _ => format!("{function:?} {arguments:?}").into(),
        })
    }
}

fn recorded(file: &str) -> impl Iterator<Item = (&str, &str)> {
    file.lines().filter_map(|line| line.split_once(" ⇒ "))
}

#[test]
fn answers_are_the_servers() {
    let mut wrong = Vec::new();
    for (dialect, file) in FILES {
        let fixture = Fixture::new(dialect);
        assert!(recorded(file).count() > 500);
        for (question, expected) in recorded(file) {
            let answer = fixture.answer(question);
            if answer != expected {
                let cause = fixture.clone().run(question).err().map(|failure| failure.to_string());
                wrong.push(format!(
                    "{dialect}: {question} ⇒ {expected}, not {answer} {}",
                    cause.unwrap_or_default()
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Every value that a recorded question gives.
fn sample_values(fixture: &Fixture, file: &str) -> Vec<Value> {
    let mut values: Vec<Value> =
        recorded(file).filter_map(|(question, _)| Some(fixture.clone().run(question).ok()?.0)).collect();
    values.sort();
    values.dedup();
    values
}

#[test]
fn literals_read_back() {
    for (dialect, file) in FILES {
        let fixture = Fixture::new(dialect);
        for value in sample_values(&fixture, file) {
            let literal = value.literal(dialect);
            assert_eq!(fixture.value(&literal).to_string(), value.to_string(), "{literal}");
        }
    }
}

#[test]
fn the_order_of_values_is_total_and_agrees_with_their_hash() {
    use std::hash::BuildHasher;
    let (dialect, file) = FILES[0];
    let fixture = Fixture::new(dialect);
    let values = sample_values(&fixture, file);
    for (place, earlier) in values.iter().enumerate() {
        assert!(
            values[place + 1..].iter().all(|later| earlier.cmp(later).is_lt() && later.cmp(earlier).is_gt()),
            "{earlier}"
        );
    }
    assert_eq!(values.last(), Some(&Value::Null));
    let hash = |value: &Value| rustc_hash::FxBuildHasher.hash_one(value);
    for (a, b) in
        [("1.0", "1.00"), ("interval '1 day'", "interval '24 hours'"), ("'1'::jsonb", "'1.0'::jsonb")]
    {
        let (a, b) = (fixture.value(a), fixture.value(b));
        assert!(a == b && hash(&a) == hash(&b) && !a.identical(&b), "{a} and {b}");
    }
}

/// An index must find the rows that a scan finds.
#[test]
fn search_keys_agree_with_comparisons() {
    for (dialect, file) in FILES {
        let mut fixture = Fixture::new(dialect);
        let probes = sample_values(&fixture, file);
        for (name, ty, stored) in fixture.columns.clone() {
            for op in [Comparison::Eq, Comparison::Lt] {
                let variable = Typed { expr: Expr::Variable(0), ty: Type::Unknown };
                let comparison = Expr::compare(op, fixture.bind(&name).unwrap(), variable, dialect);
                if !matches!(&comparison, Expr::Compare { left, .. } if matches!(**left, Expr::Column(_))) {
                    continue;
                }
                for probe in probes.iter().filter(|probe| !probe.is_null()) {
                    let Some(key) = ty.search_key(probe, dialect) else { continue };
                    fixture.variables[0].1 = probe.clone();
                    let by_index = op.holds(ty.key(stored[0].clone()).cmp(&key));
                    assert_eq!(
                        comparison.test(&mut fixture),
                        Ok(by_index),
                        "{dialect}: {name} {op:?} {probe:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn predicates_keep_the_shapes_that_indexes_serve() {
    let mut fixture = Fixture::new(Dialect::Postgres);
    for (written, plain) in [
        ("i BETWEEN 1 AND :five", "i >= 1 AND i <= :five"),
        ("(i, name) = (1, 'a')", "i = 1 AND name = 'a'"),
        ("i = 1 AND (s = 2 AND n = 3)", "i = 1 AND s = 2 AND n = 3"),
        ("i NOT IN (1, 2)", "NOT (i IN (1, 2))"),
        ("i = ANY(ARRAY[1, 2])", "i IN (1, 2)"),
        ("i = ANY('{1,2}')", "i IN (1, 1 + 1)"),
        ("i = ANY(ARRAY[:five])", "i IN (:five)"),
        ("i = '7'", "i = 7"),
    ] {
        assert_eq!(fixture.bind(written), fixture.bind(plain), "{written}");
    }
}

#[test]
fn the_clock_and_the_session_are_asked_with_cast_arguments() {
    let [postgres, mysql] = [Dialect::Postgres, Dialect::Mysql].map(Fixture::new);
    for (fixture, question, expected) in [
        (&postgres, "now()", "'2024-05-06 07:08:09.987654+00'"),
        (&postgres, "current_timestamp(0)", "'2024-05-06 07:08:10+00'"),
        (&postgres, "localtimestamp", "'2024-05-06 07:08:09.987654'"),
        (&postgres, "current_date", "'2024-05-06'"),
        (&postgres, "now() - :duration", "'2024-05-06 07:08:04.987654'"),
        (&postgres, "random() < 1", "'true'"),
        (&postgres, "random(1, :seven_text) + 1", "'8'"),
        (&postgres, "zipf(10, 1)", "'Zipf [Int(10), Float(1.0)]'"),
        (
            &postgres,
            "pg_try_advisory_xact_lock(1, '2')",
            "'Lock { shared: false, until_commit: true, wait: false } [Int(1), Int(2)]'",
        ),
        (&postgres, "pg_advisory_lock(n)", "NULL"),
        (&mysql, "NOW()", "'2024-05-06 07:08:09'"),
        (&mysql, "NOW(3)", "'2024-05-06 07:08:09.987'"),
        (&mysql, "CURRENT_TIMESTAMP + :duration", "'2024-05-06 07:08:14'"),
        (&mysql, "CURDATE()", "'2024-05-06'"),
        (&mysql, "UNIX_TIMESTAMP()", "'1714979289'"),
        (&mysql, "GET_LOCK(:five, 1)", "'GetLock [Text(\"5\"), Float(1.0)]'"),
    ] {
        assert_eq!(fixture.answer(question), expected, "{question}");
    }
}

/// The names are those in the header of `psql -c 'SELECT …'`.
#[test]
fn outputs_are_named_as_postgres_names_them() {
    let fixture = Fixture::new(Dialect::Postgres);
    for (sql, name) in [
        ("t.Price", "price"),
        ("(\"Price\")::text", "Price"),
        ("COUNT(*)", "count"),
        ("coalesce(sum(i), 0)", "coalesce"),
        ("1::integer", "int4"),
        ("max(i) + 1", "?column?"),
        ("(SELECT max(i) FROM u)", "max"),
        ("EXISTS (SELECT 1)", "exists"),
        ("CASE WHEN ok THEN 1 END", "case"),
    ] {
        let parsed = fixture.parse(sql).unwrap();
        assert_eq!(expr::column_name(&parsed), name);
    }
}

#[test]
fn growth_stops_at_a_limit() {
    let mut fixture = Fixture::new(Dialect::Postgres);
    assert_eq!(fixture.answer("repeat('ab', 2000000000)"), "ERROR program_limit_exceeded");
    let wrap = fixture.bind("jsonb_build_array(:five)").unwrap().expr;
    let error =
        (0..1000).find_map(|_| wrap.eval(&mut fixture).map(|value| fixture.variables[0].1 = value).err());
    assert_eq!(error.map(|error| error.condition()), Some(Condition::ProgramLimitExceeded));
    assert_eq!(fixture.answer(&format!("i{}", " + 1".repeat(100))), "'107'");
    assert_eq!(fixture.answer(&format!("i{}", " + 1".repeat(200))), "REFUSED");
    let doubling = (0..20).fold("ok".to_owned(), |inner, _| format!("({inner} BETWEEN ok AND ok)"));
    assert_eq!(fixture.answer(&doubling), "REFUSED");
}

#[test]
fn refusals_name_the_cause_the_place_and_the_cure() {
    let postgres = [
        "1 + lenght(name)",
        "my_stored_function(1)",
        "i > 1 AND name + 1 > 2",
        "i = name",
        "i AND ok",
        "lpad(i, 3)",
        "coalesce(i, name)",
        "ifnull(n, 0)",
        "i::tinyint",
        "day::int",
        "pg_sleep(1)",
        "sum(i) OVER ()",
        "sum(max(i))",
        "pg_advisory_lock(name)",
        "make_interval(sec => 1)",
        "name = \"Ann\"",
        "(i, s) = (1, 2, 3)",
        "(SELECT i, s FROM u)",
        "random(1)",
        "nextval(name)",
        "name SIMILAR TO 'a'",
        "name COLLATE fuzzy",
        "-2 ^ 2",
        "~i + 1",
    ];
    let mysql =
        ["hashtext(name)", "SLEEP(1)", "CAST(i AS jsonb)", "@total + 1", "NOW(7)", "i = 1 || n IS NULL"];
    let mut report = String::new();
    for (dialect, questions) in [(Dialect::Postgres, &postgres[..]), (Dialect::Mysql, &mysql)] {
        for sql in questions {
            let error = Fixture::new(dialect).bind(sql).unwrap_err();
            let span = error.span.unwrap_or_else(|| panic!("{sql} has no caret"));
            let caret = " ".repeat(span.start as usize) + &"^".repeat((span.end - span.start) as usize);
            let help = error.help.map(|help| format!("help: {help}\n")).unwrap_or_default();
            report += &format!("{sql}\n{caret} {}\n{help}\n", error.message);
        }
    }
    insta::assert_snapshot!(report);
}
