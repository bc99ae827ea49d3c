//! Servers that racelab starts for itself, and what it does when one is odd, frozen or missing.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::cli::{COUNTER, Folder};

/// A scenario, and a temporary folder in which everything of racelab's can be seen.
struct Site(Folder);

impl Site {
    fn with(scenario: &str) -> Self {
        let site = Self(Folder::with(scenario));
        // Under root, the server runs as another user.
        fs::set_permissions(&site.0.0, Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(site.path("tmp")).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.0.path().canonicalize().unwrap().join(name)
    }

    /// Puts a shell script first on the PATH. `$REST` is the PATH without it.
    fn install(&self, program: &str, script: &str) {
        let name = format!("bin/{program}");
        self.0.write(&name, format!("#!/bin/sh\nREST=${{PATH#*:}}\n{script}\n"));
        fs::set_permissions(self.path(&name), Permissions::from_mode(0o755)).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.0.command(arguments);
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command
            .env("TMPDIR", self.path("tmp"))
            .env("PATH", path)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// The JSON of a command that must succeed and leave nothing.
    fn json(&self, arguments: &str) -> Value {
        let output = self.command(&format!("{arguments} --format json")).output().unwrap();
        self.assert_ended(&output, 0, "");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn assert_fails(&self, arguments: &str, code: i32, cause: &str) {
        self.assert_ended(&self.command(arguments).output().unwrap(), code, cause);
    }

    fn assert_ended(&self, output: &Output, code: i32, cause: &str) {
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && message.contains(cause),
            "{}: {message}",
            output.status
        );
        assert_eq!((self.processes_in(""), self.folders()), (vec![], vec![]));
    }

    fn processes_in(&self, folder: &str) -> Vec<String> {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let inside = processes.filter(|process| {
            fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| {
                cwd.to_string_lossy().starts_with(self.path(folder).to_string_lossy().trim_end_matches('/'))
            })
        });
        inside.map(|process| process.file_name().into_string().unwrap()).collect()
    }

    fn folders(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("tmp")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// A run that takes an hour, once it has its database.
    fn long_run(db: &str) -> (Self, Child) {
        let site = Self::with(&COUNTER.replace("100ms", "1h"));
        let mut child = site.command(&format!("run a.toml -s pessimistic --db {db}")).spawn().unwrap();
        // PostgreSQL numbers the databases that users make from 16384.
        let is_database = |name: &str| name.starts_with("racelab_") || name == "16384";
        while !walkdir::WalkDir::new(site.path("tmp"))
            .into_iter()
            .flatten()
            .any(|entry| is_database(&entry.file_name().to_string_lossy()))
        {
            assert_eq!(child.try_wait().unwrap(), None);
            pause();
        }
        std::thread::sleep(Duration::from_millis(500));
        (site, child)
    }
}

fn pause() {
    std::thread::sleep(Duration::from_millis(20));
}

fn signal(name: &str, processes: &[String]) {
    Command::new("sh").args(["-c", &format!("kill -s {name} {}", processes.join(" "))]).status().unwrap();
}

/// Makes a test of a function of `--db`'s value for each product.
macro_rules! on_each_product {
    ($($test:ident),+) => {$(
        mod $test {
            #[test]
            #[ignore = "needs PostgreSQL's programs"]
            fn postgres() {
                super::$test("postgres:");
            }

            #[test]
            #[ignore = "needs MySQL's programs"]
            fn real_mysql() {
                super::$test("mysql:");
            }

            #[test]
            #[ignore = "needs MariaDB's programs"]
            fn mariadb() {
                super::$test("mariadb:");
            }
        }
    )+};
}

on_each_product!(
    the_file_can_ask_for_a_server,
    a_signal_removes_the_server,
    sigkill_removes_the_server,
    a_frozen_server_ends_the_run
);

fn the_file_can_ask_for_a_server(db: &str) {
    let site = Site::with(&format!("db = '{db}'\n{COUNTER}"));
    let mut command = site.command("run a.toml -s naive -w 110 --set connections=110 --format json");
    let of_another_server = [("PGSSLMODE", "require"), ("PGUSER", "me"), ("PGPORT", "x"), ("MYSQL_PWD", "x")];
    let output = command.envs(of_another_server).output().unwrap();
    site.assert_ended(&output, 0, "");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["server"].as_str().unwrap().to_lowercase().starts_with(db.trim_end_matches(':')));
    assert_eq!(report["results"][0]["ok"], 110);
}

fn a_signal_removes_the_server(db: &str) {
    let (site, child) = Site::long_run(db);
    signal("TERM", &[child.id().to_string()]);
    site.assert_ended(&child.wait_with_output().unwrap(), 130, "interrupted");
}

fn sigkill_removes_the_server(db: &str) {
    let (site, mut child) = Site::long_run(db);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!((0..1000).any(|_| {
        pause();
        site.processes_in("").is_empty() && site.folders().is_empty()
    }));
}

fn a_frozen_server_ends_the_run(db: &str) {
    let (site, child) = Site::long_run(db);
    signal("STOP", &site.processes_in("tmp"));
    site.assert_ended(&child.wait_with_output().unwrap(), 4, "within 10 s");
}

#[test]
fn a_server_that_does_not_start_has_the_last_word() {
    let site = Site::with(COUNTER);
    site.install("initdb", "touch half-made");
    site.install("postgres", "sleep 1000 & echo no memory for \"$(cat password)\" >&2; exit 1");
    site.assert_fails("run a.toml --db postgres:", 4, "no memory for …");
}

#[test]
fn a_port_that_is_taken_is_not_the_end() {
    let site = Site::with(COUNTER);
    site.install("initdb", "");
    let script = "if mkdir tried; then echo Address already in use; else echo second try; fi >&2; exit 1";
    site.install("postgres", script);
    site.assert_fails("run a.toml --db postgres:", 4, "second try");
}

#[test]
fn the_key_takes_no_url_and_picks_the_dialect() {
    let folder = Folder::with(&format!("db = 'postgres://me:sesame@localhost'\n{COUNTER}"));
    let ended = folder.racelab("run a.toml");
    assert!(ended.code == 2 && ended.stderr.contains("--db") && !ended.stderr.contains("sesame"));

    folder.write("a.toml", format!("db = 'mariadb:'\n{COUNTER}"));
    assert_eq!(folder.json("run a.toml -s naive --engine sim")["model"], "mysql");
    assert!(folder.output("run a.toml -s naive --db sqlite:").contains("on SQLite"));

    folder
        .write("a.toml", format!("db = 'mysql:'\n{}", COUNTER.replace("latency = 0", "model = 'postgres'")));
    assert!(folder.racelab("run a.toml").stderr.contains("must be \"mysql\" beside"));
}

/// MySQL, started with more options.
fn mysql_with(options: &str, scenario: &str) -> Site {
    let site = Site::with(scenario);
    site.install("mysqld", &format!("PATH=$REST exec mysqld \"$@\" {options}"));
    site
}

const WRITER_BETWEEN_READERS: &str = r#"
    db = "mysql:"
    setup = "CREATE TABLE slot (id INT PRIMARY KEY, n VARCHAR(9) NOT NULL); INSERT INTO slot VALUES (1, 'free');"
    load.workers = 1
    request.holder.script = "BEGIN; SELECT n FROM slot FOR SHARE; COMMIT;"
    request.writer.script = "BEGIN; UPDATE slot SET n = 'taken' WHERE id = 1; COMMIT;"
    request.reader.script = "BEGIN; SELECT n FROM slot FOR SHARE; COMMIT;"
"#;

const REPLAY: &str = "replay a.toml -s naive --schedule holder,holder,writer,writer,reader,reader,holder";

#[test]
#[ignore = "needs MySQL's programs"]
fn real_mysql_shows_a_wait_for_a_row_that_has_moved() {
    let replayed = &Site::with(WRITER_BETWEEN_READERS).json(REPLAY)["results"][0];
    assert_eq!(replayed["confirmation"], "agrees", "{}", replayed["reason"]);
}

#[test]
#[ignore = "needs MySQL's programs"]
fn real_mysql_is_searched_with_its_binary_log() {
    let site = Site::with(include_str!("../../data/verdicts/db_hides_noop_update.toml"));
    let checked = site.command("check a.toml --db mysql:").output().unwrap();
    assert!(String::from_utf8_lossy(&checked.stdout).contains("BROKEN lost_update, two"), "{checked:?}");
}

#[test]
#[ignore = "needs MySQL's programs"]
fn real_mysql_may_see_a_deadlock_only_once_a_third_has_let_go() {
    let site = Site::with(
        r#"
        db = "mysql:"
        setup = "CREATE TABLE t (id INT PRIMARY KEY, data BLOB);"
        load.workers = 3
        request.a.script = """
        SELECT X'00ff' AS data; BEGIN; SELECT id FROM t FOR UPDATE; INSERT INTO t VALUES (:worker, :data); COMMIT;"""
        "#,
    );
    let schedule = "@server,a.1*3,a.2*3,a.3*3,a.2,a.3,a.1";
    let replayed = &site.json(&format!("replay a.toml -s naive --schedule {schedule}"))["results"][0];
    assert_eq!(replayed["violations"], serde_json::json!(["deadlock_detected"]));
}

#[test]
#[ignore = "needs MySQL's programs"]
fn real_mysql_without_its_lock_views_says_so() {
    let site = mysql_with("--performance-schema=OFF", WRITER_BETWEEN_READERS);
    site.assert_fails(REPLAY, 4, "`performance_schema` is off");
}

#[test]
#[ignore = "needs MySQL's programs"]
fn real_mysql_may_be_as_strict_as_a_hosted_one() {
    let options = "--sql-require-primary-key --disabled-storage-engines=MEMORY,MyISAM --max-execution-time=1";
    let counts_effects = "\n[invariant.mailed]\nassert = '(SELECT count(*) FROM lab.effects) = :workers'";
    let site = mysql_with(options, &format!("db = 'mysql:'\n{COUNTER}{counts_effects}"));
    assert_eq!(site.json("run a.toml -s pessimistic")["results"][0]["verdict"], "ok");

    site.0.write("a.toml", COUNTER.replace(" PRIMARY KEY", ""));
    site.assert_fails("run a.toml -s naive --db mysql:", 4, "sql_require_primary_key");
    site.0.write("a.toml", "request.a.script = \"BEGIN; PREPARE TRANSACTION 'x';\"");
    site.assert_fails("run a.toml -s naive --db mysql:", 4, "MEMORY is disabled");
}
