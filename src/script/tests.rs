use std::time::Duration;

use Dialect::{Mysql, Postgres};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sqlparser::ast::{Spanned, Value};

use super::*;
use crate::source::Snippet;
use crate::sql::{Dialect, LockStrength, WaitPolicy};

fn in_file(text: &str) -> Snippet {
    Snippet { text: text.to_owned(), file: 0, anchors: vec![(0, 0)] }
}

fn under(text: &str, span: Option<Span>) -> &str {
    let span = span.unwrap_or_else(|| panic!("no place in {text}"));
    &text[span.start as usize..span.end as usize]
}

fn script(text: &str, dialect: Dialect) -> Block {
    parse(&Snippet::detached(text), dialect).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// Prints a script, and checks that the text stands for the same one.
fn reprint(text: &str, dialect: Dialect) -> String {
    let printed = print(&script(text, dialect), dialect);
    assert_eq!(script(&printed, dialect), script(text, dialect), "{printed}");
    printed
}

const EVERY_STATEMENT: &str = "\
LET left = -:x + 1;
IF CASE WHEN :a THEN 1 END = 1 THEN
  RETURN;
ELSIF :rows > 0 THEN
  RETURN :value;
ELSE
  REJECT 'it''s gone';
END IF;
WHILE :имя < 3 DO
  FOR EACH SELECT a FROM t WHERE a = -:x LIMIT :n OFFSET :m FOR UPDATE DO
    BREAK;
  END FOR;
  CONTINUE;
END WHILE;
TRY
  INSERT INTO t (a) VALUES (:a);
CATCH unique_violation, deadlock_detected THEN
  RETRY;
CATCH others THEN
  RAISE;
END TRY;
SLEEP 5s;
SLEEP uniform(500us, 3ms);
SLEEP 2 * :think;
EFFECT 'mail' WITH :id;
USE cache;
USE :shard;
SEND pay(id = :id, amount = 2);
";

#[test]
fn a_tidy_script_prints_as_written() {
    for dialect in [Postgres, Mysql] {
        assert_eq!(reprint(EVERY_STATEMENT, dialect), EVERY_STATEMENT);
    }
}

#[test]
fn an_untidy_script_means_the_same() {
    let tidy = "SELECT a FROM t; IF :a = 1 THEN SLEEP 5s; SLEEP 500us; END IF; LET b = :a;";
    let untidy = "\u{feff}-- it's :x\r\nselect a /* \"don't\" :y; */ from t;;\r\n\
                  if :A=1 then sleep 5 S; Sleep 0.5ms; end  if;\r\nlet :B := :a";
    for dialect in [Postgres, Mysql] {
        assert_eq!(script(untidy, dialect), script(tidy, dialect));
    }
}

#[test]
fn operators_need_no_spaces_around_them() {
    for (tight, spaced) in [
        ("a=-:x", "a = -:x"),
        ("a<-1", "a < -1"),
        ("a>-1", "a > -1"),
        ("a<=-1", "a <= -1"),
        ("a>=-1", "a >= -1"),
        ("a<>-1", "a <> -1"),
        ("a<+1", "a < +1"),
        ("a*-1", "a * -1"),
        ("a+-1", "a + -1"),
        ("a>+1", "a > +1"),
        ("a/-1", "a / -1"),
        ("a-+1", "a - +1"),
        ("a=+1", "a = +1"),
        (":a-:b", ":a - :b"),
        (":a%:b", ":a % :b"),
        (":a||:b", ":a || :b"),
        ("- -:a", "- - :a"),
    ] {
        for dialect in [Postgres, Mysql] {
            let [tight, spaced] = [tight, spaced].map(|expr| reprint(&format!("SELECT {expr}"), dialect));
            assert_eq!(tight, spaced);
        }
    }
}

#[test]
fn each_dialect_keeps_its_own_statements() {
    let postgres = "\
BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
SET TRANSACTION READ WRITE;
SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE;
SET LOCAL lock_timeout = '2000ms';
SET CONSTRAINTS ALL DEFERRED;
SAVEPOINT \"S 1\";
ROLLBACK TO SAVEPOINT s2;
RELEASE SAVEPOINT s2;
LOCK TABLE a, public.\"B\" IN SHARE ROW EXCLUSIVE MODE NOWAIT;
SELECT :x::UUID FROM a, b FOR NO KEY UPDATE OF a, \"B\" NOWAIT FOR KEY SHARE SKIP LOCKED;
SELECT (SELECT 1 FROM t FOR KEY SHARE) FROM u FOR SHARE OF u;
FOR EACH INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING RETURNING a DO
END FOR;
PREPARE TRANSACTION 'tx' || :worker;
COMMIT PREPARED :gid;
ROLLBACK PREPARED :gid;
";
    let mysql = "\
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT;
SET innodb_lock_wait_timeout = 3;
LOCK TABLES a READ, `b``c` WRITE;
SELECT (SELECT 1 FROM t LOCK IN SHARE MODE) FROM u FOR SHARE NOWAIT;
SELECT a FROM t USE INDEX (i) LOCK IN SHARE MODE;
RETURN IF(:a, 1, 2);
COMMIT;
UNLOCK TABLES;
";
    assert_eq!(reprint(postgres, Postgres), postgres);
    assert_eq!(reprint(mysql, Mysql), mysql);
}

#[test]
fn other_spellings_mean_the_same() {
    for (dialect, spelling, usual) in [
        (Postgres, "START TRANSACTION READ WRITE NOT DEFERRABLE; END", "BEGIN; COMMIT"),
        (Postgres, "ABORT WORK AND NO CHAIN; ROLLBACK TO S", "ROLLBACK; ROLLBACK TO SAVEPOINT s"),
        (Postgres, "SET SESSION lock_timeout TO 60000", "SET lock_timeout = '1min'"),
        (Postgres, "LOCK t", "LOCK TABLE t IN ACCESS EXCLUSIVE MODE"),
        (Mysql, "SET @@session.innodb_lock_wait_timeout = 2", "SET innodb_lock_wait_timeout = 2"),
        (Mysql, "SELECT 1 FROM t FOR SHARE", "SELECT 1 FROM t LOCK IN SHARE MODE"),
    ] {
        assert_eq!(script(spelling, dialect), script(usual, dialect));
    }
    let timeout = |timeout| {
        Kind::Sql(Sql::Control(Control::SetLockTimeout { timeout, local: false, of_statement: false }))
    };
    assert_eq!(script("SET lock_timeout = 0", Postgres)[0].kind, timeout(None));
    assert_eq!(script("SET lock_timeout = 50", Postgres)[0].kind, timeout(Some(Duration::from_millis(50))));
}

#[test]
fn row_locks_are_read_and_attached() {
    let query = |text| parse_query(&Snippet::detached(text), Postgres).unwrap();
    let of = vec![Ident::new("a"), Ident::new("b")];
    let lock = RowLock { strength: LockStrength::NoKeyUpdate, of, wait: WaitPolicy::SkipLocked };
    let mut attached = query("SELECT 1 FROM a, b");
    lock.attach(&mut attached);
    assert_eq!(attached, query("SELECT 1 FROM a, b FOR NO KEY UPDATE OF a, b SKIP LOCKED"));
    assert_eq!(RowLock::all_in(&attached), [lock]);
}

#[test]
fn strings_hold_what_the_server_reads() {
    for (dialect, written, value) in [
        (Postgres, r"'a\''''b'", r"a\''b"),
        (Mysql, r"'a\'''b\\'", r"a''b\"),
        (Mysql, r"'\a\f\n\0\%'", "af\n\0\\%"),
    ] {
        let Ok(Expr::Value(parsed)) = parse_expr(&in_file(written), dialect) else { panic!("{written}") };
        assert_eq!(parsed.value, Value::SingleQuotedString(value.to_owned()));
    }
}

#[test]
fn spans_are_bytes_of_the_file() {
    let text =
        "\u{feff}SELECT 'é' FROM t ORDER BY 1 DESC FOR KEY SHARE ;\r\nIF :я THEN\r\n  SLEEP 5 s; END IF";
    let mut heads = Vec::new();
    walk(&parse(&in_file(text), Postgres).unwrap(), &mut |statement| heads.push(under(text, statement.span)));
    assert_eq!(heads, ["SELECT 'é' FROM t ORDER BY 1 DESC FOR KEY SHARE", "IF :я THEN", "SLEEP 5 s"]);
    let variable = parse_expr(&in_file(" :имя "), Mysql).unwrap();
    assert_eq!(under(" :имя ", Span::of(&variable)), ":имя");
}

#[test]
fn names_that_look_like_statements_are_names() {
    for text in ["SELECT retry", "SELECT a, sleep FROM t AS retry WHERE commit ORDER BY sleep"] {
        assert_eq!(reprint(text, Postgres), format!("{text};\n"));
    }
}

#[test]
fn errors_name_the_cause_the_place_and_the_cure() {
    let postgres = [
        "SELECT a FROM t\nCOMMIT;",
        "SELECT 1\nRETURN;",
        "SELECT a FROM t\nUPDATE t SET a = 1;",
        "SELECT a FROM t WHERE a = 1\nIF :a THEN RETURN; END IF;",
        "IF :a THEN DELETE FROM t ELSE RETURN; END IF;",
        "IF :a THEN RETURN END IF;",
        "IF :a THEN UPDATE t SET a = 1 END IF;",
        "BEGIN\nSELECT 1;",
        "LET a = 1\nLET b = 2;",
        "SLEEP 5s\nCOMMIT;",
        "IF :a THEN RETURN;",
        "IF :a RETURN; END IF;",
        "IF THEN RETURN; END IF;",
        "WHILE :a DO IF :b THEN BREAK; END WHILE;",
        "IF :a THEN RETURN; ELSE IF :b THEN RETRY; END IF;",
        "SELECT 1; END IF;",
        "FOR EACH SELECT a FROM t; DO END FOR;",
        "FOR EACH DELETE FROM t DO END FOR;",
        "BREAK;",
        "TRY RAISE; CATCH others THEN END TRY;",
        "TRY RETURN; END TRY;",
        "TRY RETURN; CATCH unique_violaton THEN END TRY;",
        "REJECT;",
        "EFFECT mail;",
        "SEND pay(a = 1, A = 2);",
        "LET a = SELECT 1;",
        "LET a = 1 +;",
        "SLEEP 5;",
        "SELEC 1;",
        "SELECT (1;",
        "SELECT a FROM t WHERE;",
        "SELECT 'it's';",
        "SELECT \"a;",
        "SELECT 1 /* a",
        "SELECT : a;",
        "SELECT a FROM t WHERE id = $1;",
        "SELECT a FROM t WHERE id = ?;",
        "SELECT 1 FROM t FOR UPDATE OF public.t;",
        "CREATE TABLE t (a INT);",
        "CALL p();",
        "SET search_path = other;",
        "BEGIN ISOLATION LEVEL SNAPSHOT;",
        "BEGIN READ ONLY DEFERRABLE;",
        "COMMIT AND CHAIN;",
        "SELECT `a` FROM t;",
        "SELECT a FROM t LOCK IN SHARE MODE;",
        "INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE a = 1;",
        "DELETE FROM t LIMIT 1;",
        "LOCK TABLES t WRITE;",
    ];
    let mysql = [
        "SELECT :a::int;",
        "SELECT a FROM t WHERE id = ?;",
        "SELECT a FROM t FOR NO KEY UPDATE;",
        "DELETE FROM t RETURNING a;",
        "BEGIN ISOLATION LEVEL SERIALIZABLE;",
        "SET lock_timeout = '1s';",
        "SET innodb_lock_wait_timeout = 0;",
        "SET autocommit = 0;",
        "SET @a = 1;",
        "LOCK TABLE t IN EXCLUSIVE MODE;",
    ];
    let cases = postgres.map(|text| (Postgres, text)).into_iter().chain(mysql.map(|text| (Mysql, text)));
    let mut reports = cases.map(|(dialect, text)| {
        let error = parse(&in_file(text), dialect).expect_err(text);
        let help = error.help.as_ref().map(|help| format!("\n  help: {help}")).unwrap_or_default();
        format!("{}\n  at {}: {error}{help}", text.replace('\n', " "), under(text, error.span))
    });
    insta::assert_snapshot!(reports.join("\n"));
}

#[test]
fn what_is_too_deep_is_refused() {
    for length in [300, 900, 1900, 100_000] {
        for (open, close) in [
            ("1 + ", ""),
            ("a OR ", ""),
            ("- ", ""),
            ("(", ")"),
            ("(SELECT ", ")"),
            ("CASE WHEN a THEN ", " END"),
            ("1, 1 UNION SELECT ", ""),
            ("", "::int"),
            ("", " IS NULL"),
            ("", "[]"),
        ] {
            let text = format!("SELECT {}1::int{}", open.repeat(length), close.repeat(length));
            let error = parse(&Snippet::detached(text), Postgres).expect_err(open);
            assert!(error.message.contains("limit of"), "{open}{close}: {error}");
        }
    }
    assert!(parse(&Snippet::detached(format!("SELECT {}a", "NOT ".repeat(1900))), Postgres).is_err());
    let error = parse(&Snippet::detached("TRY ".repeat(100_000)), Postgres).unwrap_err();
    assert!(error.message.contains("limit of 50"));
}

#[test]
fn what_is_within_the_limits_fits_a_small_stack() {
    for text in [
        format!("SELECT 1{}", " + 1".repeat(200)),
        format!("SELECT 1{}", " UNION SELECT 1".repeat(49)),
        format!("SELECT {}1{}", "(SELECT ".repeat(30), ")".repeat(30)),
        format!("{}SELECT 1{};{}", "IF :a THEN ".repeat(50), " + 1".repeat(200), " END IF;".repeat(50)),
        format!("SELECT CASE{} END", " WHEN id = 1 THEN 2".repeat(3000)),
    ] {
        assert!(reprint(&text, Postgres).len() > text.len());
        walk(&parse(&in_file(&text), Postgres).unwrap(), &mut |statement| {
            if let Kind::Sql(Sql::Data(data)) = &statement.kind {
                assert_ne!(data.span(), sqlparser::tokenizer::Span::empty());
            }
        });
    }
    assert_eq!(
        script(&format!("INSERT INTO t VALUES (0, 0){}", ", (-1, 'a')".repeat(50_000)), Mysql).len(),
        1
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn any_string_or_name_survives_printing(text in r#"[a'"`\\%\n]{1,8}"#) {
        for (dialect, mark) in [(Postgres, '"'), (Mysql, '`')] {
            let string = Expr::value(Value::SingleQuotedString(text.clone()));
            for expr in [string, Expr::Identifier(Ident::with_quote(mark, &text))] {
                prop_assert_eq!(parse_expr(&in_file(&sql_text(&expr, dialect)), dialect), Ok(expr));
            }
        }
    }

    #[test]
    fn a_damaged_script_parses_or_gets_a_caret(cuts in prop::collection::vec((0..999usize, 0..999usize), 1..4)) {
        let mut words = EVERY_STATEMENT.split_inclusive([' ', ';', '(', ')']).collect_vec();
        for (from, to) in cuts {
            let word = words.remove(from % words.len());
            if to % 2 == 0 {
                words.insert(to % words.len(), word);
            }
        }
        for dialect in [Postgres, Mysql] {
            prop_assert!(parse(&in_file(&words.concat()), dialect).err().is_none_or(|error| error.span.is_some()));
        }
    }
}
