//! SQL that the model does not take goes to the server as it is.

use serde_json::{Value, json};

use super::{Db, case, on};
use crate::cli::Folder;

impl Db {
    /// A table `counter` whose every update a trigger copies to `log`, and which must not pass 3.
    fn counter_with_trigger(self) -> String {
        let triggers = match self {
            Self::Postgres => {
                "CREATE FUNCTION logged() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   IF NEW.n > 3 THEN RAISE 'too many'; END IF; INSERT INTO log VALUES (NEW.n); RETURN NEW; END $$;
                 CREATE TRIGGER logged AFTER UPDATE ON counter FOR EACH ROW EXECUTE FUNCTION logged();"
            }
            Self::Mysql => {
                "CREATE TRIGGER logged AFTER UPDATE ON counter FOR EACH ROW BEGIN
                   IF NEW.n > 3 THEN SIGNAL SQLSTATE '45000'; END IF; INSERT INTO log VALUES (NEW.n); END;"
            }
            Self::Sqlite => {
                "CREATE TRIGGER logged AFTER UPDATE ON counter BEGIN
                   SELECT CASE WHEN NEW.n > 3 THEN RAISE(ABORT, 'too many') END; INSERT INTO log VALUES (NEW.n); END;"
            }
        };
        format!(
            "setup = '''CREATE TABLE counter (id INT PRIMARY KEY, n INT NOT NULL); CREATE TABLE log (n INT);
             INSERT INTO counter VALUES (1, :first); {triggers}'''\nparams.first = 0\n"
        )
    }

    fn run(self, script: &str, rest: &str, flags: &str) -> Vec<Value> {
        let file = format!("{}request.add.script = '''{script}'''\n{rest}", self.counter_with_trigger());
        self.results(&Folder::with(&file), &format!("run a.toml {flags}"))
    }

    fn refusal(self, script: &str, rest: &str) -> String {
        let file = format!("{}request.add.script = '''{script}'''\n{rest}", self.counter_with_trigger());
        let ended = Folder::with(&file).racelab(&format!("run a.toml -s naive --db {}", self.url()));
        assert!(ended.code == 2 && ended.stderr.contains("^^"), "{script}: {}{}", ended.stderr, ended.stdout);
        ended.stderr
    }
}

const READ_AND_WRITE: &str =
    "SELECT * FROM counter; SLEEP 300ms; UPDATE counter SET n = :n + 1 WHERE id = :id;";
const ALL_LOGGED: &str = "invariant.all_logged.assert = '(SELECT sum(n) FROM log) = 1 + 2'";

on!(a_trigger_runs_under_every_strategy_that_needs_no_model: sqlite, postgres, mysql);
fn a_trigger_runs_under_every_strategy_that_needs_no_model(db: Db) {
    let flags = "-s naive -s queue -s serializable -s pessimistic -s occ";
    let results = db.run(READ_AND_WRITE, ALL_LOGGED, flags);
    let verdicts: Vec<_> = results.iter().map(|result| result["verdict"].as_str().unwrap()).collect();
    assert_eq!(verdicts, ["broken", "unknown", "unknown", "n/a", "n/a"]);
    assert_eq!((&results[0]["lost_updates"], &results[1]["ok"]), (&Value::Null, &json!(2)));
    assert!(results[0].to_string().contains("(SELECT sum(n) FROM log) is 2"), "{}", results[0]);
}

on!(a_triggers_error_can_be_caught: sqlite, postgres, mysql);
fn a_triggers_error_can_be_caught(db: Db) {
    let script = "TRY UPDATE counter SET n = n + 1; CATCH raise_exception THEN REJECT 'full'; END TRY;";
    let ledger =
        "invariant.two.assert = \"(SELECT count(*) FROM lab.requests WHERE requests.value = 'full') = 2\"";
    for result in db.run(script, ledger, "-s naive -s transaction -w 5") {
        assert_eq!(
            [&result["ok"], &result["rejected"], &result["violations"]],
            [&json!(3), &json!(2), &json!([])]
        );
    }
}

on!(columns_become_variables_by_the_servers_names: sqlite, postgres, mysql);
fn columns_become_variables_by_the_servers_names(db: Db) {
    let script = "LET total = 0;
        FOR EACH WITH RECURSIVE up (k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM up WHERE k < 3)
                 SELECT sum(k) OVER (ORDER BY k) AS So_Far, 'a:b;' AS tag FROM up -- DO
        DO LET total = :total + :so_far; END FOR;
        SELECT n AS absent FROM log;
        IF :total <> 1 + 3 + 6 OR :tag <> 'a:b;' OR :absent IS NOT NULL OR :rows <> 0 THEN REJECT :total; END IF;";
    assert_eq!(db.run(script, "", "-s naive")[0]["ok"], 2);
}

on!(a_script_may_change_the_schema: sqlite, postgres, mysql);
fn a_script_may_change_the_schema(db: Db) {
    let script = "SELECT * FROM counter; ALTER TABLE counter ADD COLUMN extra INT DEFAULT :worker;
                  SELECT * FROM counter; IF :extra <> 1 THEN REJECT 'lost'; END IF;";
    assert_eq!(db.run(script, "", "-s naive -w 1")[0]["ok"], 1);
}

on!(a_request_does_not_inherit_a_session: sqlite, postgres, mysql);
fn a_request_does_not_inherit_a_session(db: Db) {
    assert_eq!(db.run("CREATE TEMPORARY TABLE scratch (n INT);", "", "-s naive -w 1 --repeat 3")[0]["ok"], 3);
}

on!(mistakes_are_refused_and_never_counted: sqlite, postgres, mysql);
fn mistakes_are_refused_and_never_counted(db: Db) {
    for (script, rest, message) in [
        ("SELECT n FROM counter; RETURN :m;", "", "unknown variable `:m`"),
        ("SELECT * FROM counter; RETURN :m;", "", "unknown variable `:m`"),
        ("SELECT 7 AS worker; RETURN :worker;", "", "`:worker` could be"),
        ("SELECT * FROM counter a, counter b; RETURN :n;", "", "`:n` could be"),
        ("BEGIN; SELECT n FROM counter COMMIT;", "", "missing `;`"),
        ("COPY counter FROM stdin;", "", "to or from a client"),
        ("SELCT 1;", "", "did you mean `SELECT`"),
        ("SELECT n FROM countr;", "", "countr"),
        ("SELECT 1;", "invariant.a.no_rows = 'SELECT m FROM counter'", "does not take this statement"),
        ("SELECT 1;", "invariant.a.no_rows = 'DELETE FROM counter'", "only looks"),
    ] {
        let stderr = db.refusal(script, rest);
        assert!(stderr.contains(message), "{script}: {stderr}");
    }
}

on!(rare_types_and_the_users_own_come_as_text: postgres);
fn rare_types_and_the_users_own_come_as_text(db: Db) {
    let folder = Folder::with(
        r#"
        setup = "CREATE TYPE mood AS ENUM ('low', 'so so'); CREATE TYPE pair AS (a INT, b TEXT);"
        request.a.script = """
        SELECT 'low'::mood AS one, '{low,so so}'::mood[] AS many, (1, 'x y')::pair AS own, '10.0.0.1/8'::inet AS net,
               NULL::inet AS absent, '{1,NULL}'::int[] AS numbers;
        IF :one <> 'low' OR NOT 'so so' = ANY(:many) OR :own <> '(1,"x y")' OR :net <> '10.0.0.1/8'
           OR :absent IS NOT NULL OR cardinality(:numbers) <> 2 THEN REJECT 'misread'; END IF;""""#,
    );
    assert_eq!(db.results(&folder, "run a.toml -s naive")[0]["ok"], 2);
    assert!(db.refusal("SELECT $1::int AS n;", "").contains("does not take this statement"));
}

on!(a_long_copy_loads_or_names_its_bad_row: postgres);
fn a_long_copy_loads_or_names_its_bad_row(db: Db) {
    let ended = |first: &str| {
        let folder = Folder::with(
            "setup_file = 'dump.sql'
            request.a.script = 'SELECT 1;'
            invariant.whole.assert = '(SELECT sum(n) FROM item) = 50000 * 50001::bigint / 2'",
        );
        let rows: String = (2..=50_000).map(|number| format!("{number}\n")).collect();
        folder.write(
            "dump.sql",
            format!(
                "CREATE TABLE item (n INT);
                CREATE FUNCTION told() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                  IF NEW.n = 0 THEN RAISE 'no zero'; END IF; RAISE NOTICE '%', repeat('x', 500); RETURN NEW; END $$;
                CREATE TRIGGER told BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION told();
                COPY item FROM stdin;\n{first}\n{rows}\\.\n"
            ),
        );
        folder.racelab(&format!("run a.toml -s naive --db {}", db.url()))
    };
    let [good, bad] = ["1", "0"].map(ended);
    assert_eq!((good.code, bad.code), (0, 2), "{}{}", good.stderr, bad.stderr);
    assert!(bad.stderr.contains("no zero"), "{}", bad.stderr);
}

on!(extensions_and_sequences_are_the_servers: postgres);
fn extensions_and_sequences_are_the_servers(db: Db) {
    for name in ["citext", "currval"] {
        assert_eq!(db.results(&case(name), "run a.toml")[0]["ok"], 2, "{name}");
    }
}

on!(the_fixes_of_bug_reports_hold: postgres);
fn the_fixes_of_bug_reports_hold(db: Db) {
    for name in ["history_trigger", "merge_is_no_upsert", "migration_lock_order"] {
        let fix = &db.results(&case(name), "run a.toml -s fix")[0];
        assert_eq!([&fix["ok"], &fix["violations"]], [&json!(2), &json!([])], "{name}");
    }
}

on!(mariadbs_odd_error_codes_are_understood: mysql);
fn mariadbs_odd_error_codes_are_understood(db: Db) {
    let ended = case("missing_function").racelab(&format!("run a.toml --db {}", db.url()));
    assert!(ended.code == 2 && ended.stderr.contains("uuid_to_bin does not exist"), "{}", ended.stderr);
    let folder = case("xa_wrote_nothing");
    assert_eq!(db.results(&folder, "run a.toml")[0]["verdict"], "ok");
    assert!(db.traces(&folder).is_empty());
}

#[test]
fn on_sqlite_a_transaction_that_has_read_cannot_wait_to_write() {
    let folder = case("sqlite_deferred_upgrade");
    let slow = folder.read("a.toml").replace("IF :body", "SLEEP 300ms; IF :body");
    // The first writer then rolls back, so only failing at once can fail the second.
    folder.write("a.toml", slow.replacen("COMMIT;", "SLEEP 300ms; ROLLBACK;", 1));
    let results = Db::Sqlite.results(&folder, "run a.toml");
    assert_eq!([&results[0]["failed"], &results[1]["ok"]], [1, 2]);
}

#[test]
fn on_sqlite_decimals_are_exact() {
    assert_eq!(Db::Sqlite.results(&case("db_sqlite_decimal"), "run a.toml")[0]["verdict"], "ok");
    let folder = Folder::with(
        r#"
        setup = "CREATE TABLE t (id INTEGER PRIMARY KEY, a NUMERIC(10,2)); INSERT INTO t VALUES (1, 0.1);"
        request.a.script = "INSERT INTO t (a) VALUES (0.104);"
        invariant.rounded.assert = "(SELECT sum(a) FROM t) = 0.3"
        invariant.exact.no_rows = "SELECT id FROM t WHERE (a + 1000) - 1000 <> a OR a * 3 <> 0.3"
        "#,
    );
    assert_eq!(Db::Sqlite.results(&folder, "run a.toml -s naive")[0]["verdict"], "ok");
}
