//! racelab touches only what it made, leaves nothing behind, and keeps passwords to itself.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{Db, on};
use crate::cli::{COUNTER, Folder};

const NONE: [&str; 0] = [];

/// A run that holds a lock for an hour, once it has begun.
fn long_run(db: Db) -> (Folder, Child) {
    long_run_of(db, COUNTER)
}

fn long_run_of(db: Db, scenario: &str) -> (Folder, Child) {
    let folder = Folder::with(&scenario.replace("100ms", "1h"));
    let mut command = folder.command(&format!("run a.toml -s pessimistic --db {}", db.url()));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while db.traces(&folder).is_empty() {
        std::thread::sleep(Duration::from_millis(20));
    }
    std::thread::sleep(Duration::from_millis(500));
    (folder, child)
}

#[cfg(unix)]
fn interrupt(mut child: Child, signals: &str) {
    let script = format!("for signal in {signals}; do kill -s $signal {}; done", child.id());
    Command::new("sh").args(["-c", &script]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

on!(a_users_table_of_the_same_name_is_untouched: sqlite, postgres, mysql);
fn a_users_table_of_the_same_name_is_untouched(db: Db) {
    let folder = Folder::with(&COUNTER.replace(" counter ", " public.counter "));
    db.ask(&folder, "CREATE TABLE counter AS SELECT 'mine' AS n");
    assert_eq!(db.results(&folder, "run a.toml -s queue")[0]["verdict"], "ok");
    assert_eq!(db.ask(&folder, "SELECT n FROM counter"), ["mine"]);
    assert_eq!(db.traces(&folder), NONE);
    db.ask(&folder, "DROP TABLE counter");
}

#[cfg(unix)]
on!(a_users_constraint_outlives_a_run_that_needs_the_same_extension: postgres);
#[cfg(unix)]
fn a_users_constraint_outlives_a_run_that_needs_the_same_extension(db: Db) {
    let table =
        "CREATE TABLE booking (room INT, during int4range, EXCLUDE USING gist (room WITH =, during WITH &&))";
    let (folder, child) =
        long_run_of(db, &COUNTER.replace("CREATE TABLE", &format!("{table}; CREATE TABLE")));
    db.ask(&folder, "CREATE EXTENSION IF NOT EXISTS btree_gist");
    db.ask(&folder, table);
    interrupt(child, "INT");
    let constraints = "SELECT contype::text FROM pg_constraint WHERE conrelid = 'booking'::regclass";
    assert_eq!(db.ask(&folder, constraints), ["x"]);
    db.ask(&folder, "DROP TABLE booking");
    db.ask(&folder, "DROP EXTENSION btree_gist");
}

on!(text_sorts_as_in_the_named_database: postgres);
fn text_sorts_as_in_the_named_database(db: Db) {
    let folder = Folder::with(
        r#"
        setup = "CREATE TABLE t (s TEXT); INSERT INTO t VALUES ('a'), ('B');"
        request.a.script = "SELECT 1;"
        invariant.alphabetical.assert = "(SELECT min(s) FROM t) = 'a'"
        "#,
    );
    db.ask(&folder, "CREATE DATABASE english TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'");
    let english = super::results(&folder, &format!("run a.toml -s naive --db {}?dbname=english", db.url()));
    db.ask(&folder, "DROP DATABASE english");
    assert_eq!(english[0]["verdict"], "ok");
    assert_eq!(db.results(&folder, "run a.toml -s naive")[0]["verdict"], "broken");
}

on!(a_failed_run_leaves_nothing: sqlite, postgres, mysql);
fn a_failed_run_leaves_nothing(db: Db) {
    let folder = Folder::with(&COUNTER.replace("SET n = :n + 1 WHERE id = 1", "SET n = zipf(3, 1)"));
    let ended = folder.racelab(&format!("run a.toml --db {}", db.url()));
    assert!(ended.code == 2 && ended.stderr.contains("^^^"), "{}", ended.stderr);
    assert_eq!(db.traces(&folder), NONE);
}

#[cfg(unix)]
on!(a_signal_leaves_nothing: sqlite, postgres, mysql);
#[cfg(unix)]
fn a_signal_leaves_nothing(db: Db) {
    for signals in ["INT", "TERM", "HUP HUP"] {
        let (folder, child) = long_run(db);
        interrupt(child, signals);
        assert_eq!(db.traces(&folder), NONE);
    }
}

/// racelab, after some commands of the shell that starts it.
#[cfg(unix)]
fn after(commands: &str, folder: &Folder, arguments: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{commands}; exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_racelab")]);
    shell.args(arguments.split(' ')).current_dir(&folder.0).stdout(Stdio::piped());
    shell
}

#[cfg(unix)]
#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let folder = Folder::with(&COUNTER.replace("100ms", "1s"));
    let mut child = after("trap '' HUP", &folder, "run a.toml -s naive --db sqlite:.").spawn().unwrap();
    while Db::Sqlite.traces(&folder).is_empty() && child.try_wait().unwrap().is_none() {}
    Command::new("sh").args(["-c", &format!("kill -s HUP {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[cfg(unix)]
on!(a_limit_on_open_files_is_raised_or_named: sqlite, postgres, mysql);
#[cfg(unix)]
fn a_limit_on_open_files_is_raised_or_named(db: Db) {
    let folder = Folder::with(COUNTER);
    let arguments = format!("run a.toml -s naive -w 80 --db {}", db.url());
    assert!(after("ulimit -Sn 64", &folder, &arguments).output().unwrap().status.success());
    let ended = after("ulimit -n 64", &folder, &arguments).output().unwrap();
    let message = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.code() == Some(4) && message.contains("ulimit -n"), "{message}");
    assert_eq!(db.traces(&folder), NONE);
}

on!(a_roles_formats_and_timeouts_change_nothing: postgres);
fn a_roles_formats_and_timeouts_change_nothing(db: Db) {
    let dated = "day DATE DEFAULT '2030-01-02', span INTERVAL DEFAULT '1 day', n INT NOT NULL)";
    let scenario =
        COUNTER.replace("n INT NOT NULL)", dated).replace("counter VALUES", "counter (id, n) VALUES");
    let invariant =
        "invariant.printed.assert = \"(SELECT day::text || span::text FROM counter) = '2030-01-021 day'\"";
    let folder = Folder::with(&format!("{invariant}\n{scenario}"));
    db.ask(&folder, "CREATE USER hasty CREATEDB");
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = iso_8601",
        "statement_timeout = 50",
        "lock_timeout = 1",
        "idle_in_transaction_session_timeout = 1",
        "idle_session_timeout = 90",
    ] {
        db.ask(&folder, &format!("ALTER ROLE hasty SET {setting}"));
    }
    let ended =
        folder.racelab(&format!("run a.toml -s pessimistic --format json --db {}?user=hasty", db.url()));
    db.ask(&folder, "DROP USER hasty");
    assert!(ended.stdout.contains(r#""verdict": "ok""#), "{}{}", ended.stdout, ended.stderr);
}

on!(the_hint_keeps_the_server_and_not_its_password: sqlite, postgres);
fn the_hint_keeps_the_server_and_not_its_password(db: Db) {
    let with_password = db.url().replace('@', ":sesame@");
    let output = Folder::with(COUNTER).output(&format!("run a.toml -s naive --db {with_password}"));
    assert!(output.contains(&format!("racelab check a.toml --db {} -s naive", db.url())), "{output}");
}

on!(a_lost_connection_ends_the_run_and_leaves_nothing: postgres, mysql);
fn a_lost_connection_ends_the_run_and_leaves_nothing(db: Db) {
    let (folder, child) = long_run(db);
    let (waiters, kill) = match db {
        Db::Postgres => (
            "SELECT pid::text FROM pg_stat_activity WHERE wait_event_type = 'Lock'",
            "SELECT pg_terminate_backend(?)::text",
        ),
        _ => {
            ("SELECT concat(id) FROM information_schema.processlist WHERE info LIKE '%FOR UPDATE'", "KILL ?")
        }
    };
    let waiter = (0..1000).find_map(|_| db.ask(&folder, waiters).pop()).unwrap();
    db.ask(&folder, &kill.replace('?', &waiter));
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(4), "{}", String::from_utf8_lossy(&ended.stderr));
    assert_eq!(db.traces(&folder), NONE);
}

on!(what_a_killed_run_leaves_is_reported_with_its_cure: sqlite, postgres, mysql);
fn what_a_killed_run_leaves_is_reported_with_its_cure(db: Db) {
    let (folder, mut child) = long_run(db);
    folder.write("b.toml", COUNTER);
    let next_run = || folder.racelab(&format!("run b.toml -s naive --db {}", db.url())).stderr;
    assert_eq!(next_run(), "", "a run that is alive is not a leftover");
    child.kill().and_then(|()| child.wait()).unwrap();
    let note = (0..20).map(|_| next_run()).find(|note| !note.is_empty()).unwrap();
    for cure in note.lines().skip(1) {
        match db {
            Db::Sqlite => _ = Command::new("sh").args(["-c", cure]).current_dir(&folder.0).status().unwrap(),
            _ => _ = db.ask(&folder, cure),
        }
    }
    assert_eq!(db.traces(&folder), NONE);
}

on!(too_many_connections_name_the_cure: postgres, mysql);
fn too_many_connections_name_the_cure(db: Db) {
    let folder = Folder::with(COUNTER);
    let ended = folder.racelab(&format!("run a.toml -w 400 --set connections=400 --db {}", db.url()));
    assert!(ended.code == 4 && ended.stderr.contains("--set connections="), "{}", ended.stderr);
    assert_eq!(db.traces(&folder), NONE);
}

on!(a_missing_privilege_names_the_grant: postgres, mysql);
fn a_missing_privilege_names_the_grant(db: Db) {
    let folder = Folder::with(COUNTER);
    db.ask(&folder, "CREATE USER visitor");
    let url = db.url();
    let url = format!("{}://visitor@{}", db.model(), url.split_once('@').unwrap().1);
    let ended = folder.racelab(&format!("run a.toml --db {url}"));
    db.ask(&folder, "DROP USER visitor");
    let grant = if db == Db::Postgres { "CREATEDB" } else { "GRANT" };
    assert!(ended.code == 4 && ended.stderr.contains(grant), "{}", ended.stderr);
}

#[test]
fn no_message_holds_the_password() {
    // A port of our own, that hangs up on everyone.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let folder = Folder::with(COUNTER);
    for scheme in ["postgres", "mysql"] {
        for (url, code) in [
            (format!("{scheme}://me:sesame@{place}/db"), 4),
            (format!("{scheme}://me@{place}/db?password=sesame"), 4),
            (format!("{scheme}://me@{place}/db&password=sesame"), 2),
            (format!("{scheme}://me:open@sesame@{place}/db"), 2),
            (format!("{scheme}://me:12/sesame@{place}/db"), 2),
            (format!("{scheme}://me:sesame/db"), 2),
            (format!("{scheme}//me:sesame@{place}"), 2),
        ] {
            let ended = folder.racelab(&format!("run a.toml --db {url}"));
            assert!(ended.code == code && !ended.stderr.contains("sesame"), "{url}: {}", ended.stderr);
        }
    }
}

#[test]
fn only_racelabs_own_variable_names_a_database() {
    let folder = Folder::with(COUNTER);
    let uses_sqlite = |variable| {
        let output = folder.command("run a.toml -s naive").env(variable, "sqlite:").output().unwrap();
        String::from_utf8(output.stdout).unwrap().contains("on SQLite")
    };
    assert!(uses_sqlite("RACELAB_DB") && !uses_sqlite("DATABASE_URL"));
}

#[test]
fn show_says_how_sqlite_locks() {
    assert!(Folder::with(COUNTER).output("show a.toml --db sqlite:").contains("BEGIN IMMEDIATE"));
}
