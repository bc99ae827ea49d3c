//! Jobs whose work must grow only as they do. They are large enough to go through the indexes and hash
//! tables that see to it, and a join without one would pass the limit on the rows that a request looks at.

use serde_json::Value;

use crate::cli::Folder;

fn result(model: &str, setup: &str, script: &str, claim: &str) -> Value {
    let text = format!(
        "strategies = ['naive']\nload.workers = 1\ndatabase.model = '{model}'\nsetup = {setup:?}\n\
         request.r.script = {script:?}\ninvariant.right.assert = {claim:?}"
    );
    Folder::with(&text).json("run a.toml")["results"][0].take()
}

#[test]
fn a_join_that_locks_or_writes_needs_no_index() {
    let setup = "CREATE TABLE small (id INT PRIMARY KEY, code INT, n INT);
        CREATE TABLE big (id INT PRIMARY KEY, code INT, n INT);
        INSERT INTO small SELECT g, g, g FROM generate_series(1, 4000) g;
        INSERT INTO big SELECT g, g % 4000 + 1, 0 FROM generate_series(1, 8000) g;";
    let lock = "SELECT b.id FROM small s JOIN big b ON b.code = s.code FOR UPDATE;";
    for (model, update) in [
        ("postgres", "UPDATE big b SET n = s.n + :rows FROM small s WHERE b.code = s.code;"),
        ("mysql", "UPDATE small s JOIN big b ON b.code = s.code SET b.n = s.n + :rows;"),
    ] {
        let claim = "(SELECT count(*) FROM big WHERE n = code + 8000) = 8000";
        assert_eq!(result(model, setup, &format!("BEGIN; {lock} {update} COMMIT;"), claim)["verdict"], "ok");
    }
}

/// A second request adds 1 to the last row after the loop's query, so that exactly this update is lost.
#[test]
fn long_loops_still_count_their_lost_updates() {
    let each = "FOR EACH SELECT id, n FROM t ORDER BY id DO";
    let scripts = [
        format!("{each} UPDATE t SET n = :n + 1 WHERE id = :id; END FOR;"),
        format!("BEGIN; {each} UPDATE t SET n = :n + 1 WHERE id = :id; END FOR; COMMIT;"),
        format!(
            "BEGIN; {each} DELETE FROM t WHERE id = :id; INSERT INTO t VALUES (:id, :n + 1); END FOR; COMMIT;"
        ),
        format!(
            "LET sum = 0; {each} LET sum = :sum + :n; END FOR; SLEEP 1s; UPDATE t SET n = :sum + 5 WHERE id = 300;"
        ),
    ];
    for script in scripts {
        let text = format!(
            "strategies = ['naive']\nload.workers = 1\nrequest.all.script = '{script}'\n\
             setup = 'CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT g, 0 FROM generate_series(1, 300) g'\n\
             request.last.script = 'SLEEP 50ms; UPDATE t SET n = n + 1 WHERE id = 300;'"
        );
        assert_eq!(Folder::with(&text).json("run a.toml")["results"][0]["lost_updates"], 1, "{script}");
    }
}
