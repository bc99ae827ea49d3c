//! Mistakes that show only while a scenario runs, with the message that each gets.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::cli::{COUNTER, Folder};

#[test]
fn in_a_schedule() {
    let folder = Folder::with(COUNTER);
    let schedules = [
        "ad.1",
        "add.3",
        "add.1!crush",
        "add.1!crash!pause",
        "add.1!timeout",
        "add.1(seat=2",
        "add.1(seat)",
        "add.1(seat=2)",
        "add.1(random=now())",
        "add.1,add.1,add.1,add.1,add.1",
        "add.1(random=1)",
        "add.1,add.1!unreachable",
        "add.1!begin",
    ];
    let transcript = |schedule| folder.transcript(&format!("replay a.toml -s naive --schedule {schedule}"));
    assert_snapshot!(schedules.into_iter().map(transcript).join("\n"));
}

#[test]
fn in_a_script() {
    let statements = [
        "LET share = 1 / :n;",
        "SELECT CAST('many' AS INT);",
        "UPDATE counter SET n = 2147483647 + :n + 1;",
        "UPDATE counter SET n = NULL;",
        "INSERT INTO counter VALUES (1, 0);",
        "SELECT * FROM generate_series(1, 1000000000);",
        "TRY SELECT now() AT TIME ZONE 'Asia/Tokyo'; CATCH others THEN RETURN; END TRY;",
    ];
    let explanation = |statement| {
        let folder = Folder::with(&COUNTER.replace("SLEEP 100ms;", statement));
        let transcript = folder.transcript("run a.toml -s naive -w 1");
        transcript
            .lines()
            .skip_while(|line| !line.starts_with("naive:") && !line.starts_with("error"))
            .join("\n")
    };
    assert_snapshot!(statements.into_iter().map(explanation).join("\n\n"));
}

/// Each case is more keys for the scenario, and a command.
fn transcripts(cases: &[(&str, &str)]) -> String {
    let transcript = |(keys, command): &(&str, &str)| {
        let setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0);";
        let script = if keys.contains("request.a") { "" } else { "request.a.script = 'SELECT n FROM t;'" };
        Folder::with(&format!("setup = '{setup}'\n{script}\n{keys}")).transcript(command)
    };
    cases.iter().map(transcript).join("\n")
}

#[test]
fn in_a_command() {
    assert_snapshot!(transcripts(&[
        ("", "calibrate"),
        ("", "run a.toml --isolation all"),
        ("", "play a.toml"),
        ("", "check a.toml -w 251"),
        ("invariant.i.no_rows = 'SELECT 1 FROM t FOR UPDATE'", "run a.toml"),
        ("invariant.i.no_rows = 'DELETE FROM t'", "run a.toml"),
        ("invariant.i.no_rows = 'SELECT 1; SELECT 2'", "run a.toml"),
        ("invariant.i.assert = ''", "run a.toml"),
        ("strategy.naive.setup = 'INSERT INTO t VALUES (1, 5);'", "run a.toml"),
        (
            "strategy.naive.setup = 'ALTER TABLE t ADD g INT GENERATED ALWAYS AS (n) STORED;'\nrequest.a.script = 'UPDATE t SET g = 1;'",
            "run a.toml"
        ),
        ("request.a.script = \"SELECT '\\u0000';\"", "run a.toml"),
        ("databases.copy = { follows = 'main', lag = '1s' }", "replay a.toml -s naive --schedule copy"),
    ]));
}

#[test]
fn with_a_database() {
    assert_snapshot!(transcripts(&[
        ("", "run a.toml --db localhost:5432"),
        ("", "run a.toml --db postgres://me@localhost/db?sslmode=maybe"),
        ("", "run a.toml --db postgres://me@localhost/db?sslmode=verify-full&sslrootcert=a.toml"),
        ("", "run a.toml --db sqlite: --model mysql"),
        ("databases.copy = { follows = 'main', lag = '1s' }", "run a.toml --db sqlite:"),
        ("databases.other = {}", "run a.toml --db sqlite:"),
        ("strategy.naive.setup = 'ALTER TABLE t ADD tags TEXT[];'", "run a.toml --db sqlite:"),
        ("request.a.script = \"BEGIN; PREPARE TRANSACTION 'x';\"", "run a.toml --db sqlite:"),
        ("request.a.script = 'UPDATE t SET n = zipf(9, 1);'", "run a.toml --db sqlite:"),
        ("request.a.script = \"SELECT hashtext('a');\"", "run a.toml --db sqlite:"),
    ]));
}

#[test]
fn where_a_strategy_does_not_apply() {
    let rewrite = "SELECT n FROM t WHERE id = 1; UPDATE t SET n = :n + 1 WHERE id = 1;";
    assert_snapshot!(transcripts(&[
        (&format!("request.a.script = 'SELECT * FROM t, (SELECT 1) s; {rewrite}'"), "show a.toml -s occ"),
        (
            "database.model = 'mysql'\nrequest.a.script = 'LOCK TABLES t READ; UNLOCK TABLES;'",
            "show a.toml -s pessimistic"
        ),
        ("strategy.x = { base = 'pessimistic', lock = 'advisory', wait = 'nowait' }", "show a.toml -s x"),
        ("strategy.x = { base = 'pessimistic', lock = 'table', wait = 'skip locked' }", "show a.toml -s x"),
        (
            "databases.other = {}\nrequest.a.script = 'USE other; SELECT 1;'\nstrategy.queue.batch = 2",
            "show a.toml -s queue"
        ),
    ]));
}
