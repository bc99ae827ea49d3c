//! Any dump loads on the model, and what the model lacks is refused only where a script reaches it.

use crate::cli::Folder;

const POSTGRES: &str = include_str!("../data/dumps/library.postgres.sql");
const MYSQL: &str = include_str!("../data/dumps/library.mysql.sql");

/// What `run` says against a script and an invariant: nothing, if it runs and the invariant holds.
fn objection(model: &str, dump: &str, script: &str, rest: &str) -> String {
    let folder = Folder::with(&format!(
        "strategies = ['naive']\nsetup_file = 'dump.sql'\nload.workers = 1\ndatabase.model = '{model}'\n\
         request.a.script = '''{script};'''\n{rest}"
    ));
    folder.write("dump.sql", dump);
    let ended = folder.racelab("run a.toml");
    assert!(!ended.stdout.contains("BROKEN"), "{script}: {}", ended.stdout);
    assert_eq!(ended.code == 0, ended.stderr.is_empty(), "{script}: {}", ended.stderr);
    ended.stderr
}

#[track_caller]
fn assert_refusals(model: &str, dump: &str, cases: &[(&str, &str)]) {
    for (script, reason) in cases {
        let said = objection(model, dump, script, "");
        assert_eq!(said.is_empty(), reason.is_empty(), "{script}: {said}");
        assert!(said.contains(reason), "{script}: {said}");
        assert_eq!(
            said.matches(&format!("`--db {model}:`")).count(),
            usize::from(!reason.is_empty()),
            "{said}"
        );
    }
}

#[test]
fn postgres_refuses_only_what_is_reached() {
    let cases = [
        ("UPDATE branch SET visits = visits + 1; INSERT INTO branch (name) VALUES ('new')", ""),
        ("SELECT * FROM book WHERE id = 1 FOR UPDATE; UPDATE book SET copies = :copies - 1", ""),
        ("INSERT INTO member (card) VALUES ('c'); UPDATE loan SET note = 'late'", ""),
        ("SET statement_timeout = '5s'; SELECT pg_notify('loans', 'due')", ""),
        ("INSERT INTO member (fines) VALUES (1)", "card_number"),
        ("UPDATE loan SET state = 2", "is_open"),
        ("DELETE FROM loan", "triggers"),
        ("DELETE FROM member", "triggers"),
        ("DELETE FROM branch", "partitioned tables"),
        ("SELECT * FROM visit", "partitioned tables"),
        ("SELECT * FROM book; LET x = :code", "isbn"),
        ("SELECT id FROM book WHERE words IS NULL", "to_tsvector"),
        ("SELECT * FROM open_loan", "views"),
        ("SELECT * FROM secret", "row security"),
        ("SELECT * FROM audit.loan", "another schema"),
        ("SELECT card_number()", "stored functions"),
    ];
    assert_refusals("postgres", POSTGRES, &cases);
}

#[test]
fn a_sequence_that_is_left_out_is_reached_through_a_default() {
    let schema = "CREATE SEQUENCE s CACHE 20; CREATE TABLE t (id int DEFAULT nextval('s'), n int);";
    let cases =
        [("INSERT INTO t VALUES (1, 1)", ""), ("INSERT INTO t (n) VALUES (1)", "each session caches")];
    assert_refusals("postgres", schema, &cases);
}

#[test]
fn mysql_refuses_only_what_is_reached() {
    let cases = [
        ("UPDATE member SET fines = fines + 1; INSERT IGNORE INTO loan VALUES (2, 1, '')", ""),
        // InnoDB's cascades fire no triggers.
        ("DELETE FROM member", ""),
        ("REPLACE INTO loan VALUES (1, 1, '')", "triggers"),
        ("SELECT * FROM history", "MyISAM"),
        ("SELECT * FROM visit", "partitioned tables"),
        ("SELECT * FROM session", "scheduled events"),
        ("SELECT * FROM debtor", "views"),
        ("SELECT fine(1)", "stored functions"),
    ];
    assert_refusals("mysql", MYSQL, &cases);
}

#[test]
fn a_schema_written_by_hand_loads_as_a_dump_does() {
    let schema = "/*! SET default_storage_engine = INNODB */; SET SESSION innodb_strict_mode = 1;
        CREATE TABLE post (id INT PRIMARY KEY, tags JSON); INSERT INTO post VALUES (1, '[]');
        CREATE INDEX by_tag ON post ((CAST(tags AS CHAR(20) ARRAY)));";
    assert_refusals("mysql", schema, &[("DELETE FROM post WHERE id = 1", "")]);
    let schema = schema.replace("INNODB", "MyISAM");
    assert_refusals("mysql", &schema, &[("DELETE FROM post", "`default_storage_engine`")]);
}

#[test]
fn one_message_has_all_that_scripts_and_invariants_reach() {
    let invariant = "invariant.few.assert = '(SELECT count(*) FROM open_loan) < 9'";
    let said = objection("postgres", POSTGRES, "DELETE FROM loan; SELECT * FROM secret", invariant);
    for part in ["triggers", "row security", "views", "a.toml:5", "dump.sql:"] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(said.matches("error:").count(), 1, "{said}");
}

#[test]
fn rows_that_the_setup_writes_past_a_trigger_are_unknown() {
    let setup = "setup = 'DELETE FROM loan;'";
    assert_eq!(objection("postgres", POSTGRES, "SELECT * FROM branch", setup), "");
    assert!(objection("postgres", POSTGRES, "SELECT * FROM loan", setup).contains("triggers"));
    assert!(
        objection("postgres", POSTGRES, "SELECT 1", "setup = 'DELETE FROM laon;'")
            .contains("did you mean `loan`")
    );
}

#[test]
fn a_trigger_that_is_dropped_is_reached_no_more() {
    let setup = "setup = 'CREATE TRIGGER remember AFTER UPDATE ON branch EXECUTE FUNCTION f(); DROP TRIGGER remember ON loan;'";
    assert_eq!(objection("postgres", POSTGRES, "DELETE FROM loan", setup), "");
    assert!(objection("postgres", POSTGRES, "UPDATE branch SET visits = 1", setup).contains("triggers"));
}

#[test]
fn dumped_rows_arrive_as_they_were() {
    let holds = |model, dump: &str, claim: &str| {
        assert_eq!(
            objection(model, dump, "SELECT 1", &format!("invariant.same.assert = '''({claim})'''")),
            ""
        );
    };
    let branches = r"(SELECT name = E'it\'s;\tnear\r\nthe \\ park' AND opened = '2020-02-29' AND logo = '\x00ff'
                      FROM branch WHERE id = 1) AND (SELECT name = '' AND logo IS NULL FROM branch WHERE id = 2)";
    holds("postgres", POSTGRES, branches);
    holds("postgres", &POSTGRES.replace('\n', "\r\n"), branches);
    let lines = "CREATE TABLE t (s text);\r\nINSERT INTO t VALUES ('a\r\n\\restrict b\n');\r\n";
    holds("postgres", lines, r"(SELECT s FROM t) = E'a\r\n\\restrict b\n'");
    // MariaDB dumps the values of generated columns too.
    let mariadb = MYSQL.replace("`member` (`id`, `fines`) VALUES (1,4)", "`member` VALUES (1,4,8)");
    assert_ne!(mariadb, MYSQL);
    holds("mysql", &mariadb, "SELECT doubled = 8 FROM member");
    let bits = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; CREATE TABLE t (b bit(1), s varchar(3) BINARY);
                INSERT INTO t VALUES (_binary '\u{1}', 'a'), ('\\0', 'A');";
    holds("mysql", bits, "SELECT sum(b) = 1 AND count(DISTINCT s) = 2 FROM t");
}

#[test]
fn uuids_of_version_7_come_in_order() {
    let script = "INSERT INTO member (card) VALUES ('a'), ('b'), ('c')";
    let claim = "invariant.sorted.no_rows = 'SELECT 1 FROM member a, member b WHERE 1 < a.id AND a.id < b.id AND a.token >= b.token'";
    assert_eq!(objection("postgres", POSTGRES, script, claim), "");
}

#[test]
fn a_statement_timeout_ends_a_wait() {
    let folder = Folder::with(
        "strategies = ['naive']\nsetup = 'CREATE TABLE t (n INT); INSERT INTO t VALUES (0);'\nload.workers = 2\n\
         request.a.script = 'BEGIN; SET LOCAL statement_timeout = 100; UPDATE t SET n = n + 1; SLEEP 1s; COMMIT;'",
    );
    assert!(folder.racelab("run a.toml").stdout.contains("query_canceled"));
}

/// A long setup is run once for all strategies, but not for one that gives it other parameters.
#[test]
fn a_long_setup_follows_each_strategys_parameters() {
    let rows: String = (1..=1000).map(|id| format!("INSERT INTO t VALUES ({id}, :worth);")).collect();
    let folder = Folder::with(&format!(
        "setup = 'CREATE TABLE t (id INT PRIMARY KEY, n INT); {rows}'\nparams.worth = 1\n\
         strategies = ['naive', 'doubled', 'queue']\nstrategy.doubled.params.worth = 2\n\
         request.a.script = 'SELECT 1 AS one;'\ninvariant.total.assert = '(SELECT sum(n) FROM t) = 1000 * :worth'"
    ));
    let results = folder.json("run a.toml")["results"].clone();
    assert_eq!([0, 1, 2].map(|place| results[place]["verdict"].clone()), ["ok"; 3]);
}
