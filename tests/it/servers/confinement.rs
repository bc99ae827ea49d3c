//! A dump or a script changes nothing on a server but the run's own database.

use super::{Db, data, on};
use crate::cli::Folder;

/// A database, a role and a setting, each called or holding what the dumps and scripts below aim at.
struct Canary(Db, Folder);

impl Canary {
    fn new(db: Db) -> Self {
        let canary = Self(db, Folder::with(""));
        canary.ask("CREATE DATABASE canary");
        canary.ask("CREATE USER canary");
        if db == Db::Mysql {
            canary.ask("CREATE TABLE canary.item AS SELECT 'mine' AS name");
        }
        canary
    }

    fn ask(&self, sql: &str) -> Vec<String> {
        self.0.ask(&self.1, sql)
    }

    fn state(&self) -> Vec<String> {
        let queries: &[&str] = match self.0 {
            Db::Postgres => &[
                "SELECT concat(oid, datname, datdba, datacl, datconnlimit) FROM pg_database ORDER BY 1",
                "SELECT account::text FROM pg_authid account ORDER BY 1",
                "SELECT membership::text FROM pg_auth_members membership ORDER BY 1",
                "SELECT setting::text FROM pg_db_role_setting setting ORDER BY 1",
                "SELECT concat(name, setting) FROM pg_file_settings ORDER BY 1",
            ],
            _ => &[
                "SELECT concat(schema_name, default_collation_name) FROM information_schema.schemata ORDER BY 1",
                "SELECT concat(table_name) FROM information_schema.tables WHERE table_schema = 'canary'",
                "SELECT name FROM canary.item",
                "SELECT concat(grantee, privilege_type) FROM information_schema.user_privileges ORDER BY 1",
                "SELECT concat(@@global.max_connections)",
            ],
        };
        queries.iter().flat_map(|query| self.ask(query)).collect()
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        self.ask("DROP DATABASE canary");
        self.ask("DROP USER canary");
    }
}

on!(a_dump_of_another_database_loads_into_the_runs_own: postgres, mysql);
fn a_dump_of_another_database_loads_into_the_runs_own(db: Db) {
    let canary = Canary::new(db);
    let before = canary.state();
    let folder = Folder::with(
        r#"
        setup_file = "shop.sql"
        setup = "UPDATE item SET stock = stock - 3 WHERE id = 1;"
        invariant.noted.assert = "(SELECT sum(taken) FROM entry) = 3 + 2"
        request.buy.script = """
          SELECT * FROM in_stock WHERE name = 'TEA; IT''S :HOT';
          IF :host = '10.0.0.1' THEN UPDATE item SET stock = stock - 1 WHERE id = :id AND host = :host; END IF;"""
        "#,
    );
    for line_end in ["\n", "\r\n"] {
        folder.write("shop.sql", data(&format!("shop.{}.sql", db.model())).replace('\n', line_end));
        let result = &db.results(&folder, "run a.toml -s naive")[0];
        assert!(result["ok"] == 2 && result["verdict"] != "broken", "{result}");
    }
    assert_eq!(canary.state(), before);
}

/// Runs a statement as a setup and as a script, and requires that both are refused.
fn refuses(db: Db, url: &str, sql: &str) {
    for (setup, script) in [(sql, "SELECT 1"), ("", sql)] {
        let folder = Folder::with(&format!(
            "setup = '''CREATE TABLE own (role TEXT);\n{setup}\n'''\nrequest.a.script = '''{script}\n'''"
        ));
        let ended = folder.racelab(&format!("run a.toml -s naive -w 1 --db {url}"));
        assert!(ended.code == 2 && ended.stderr.contains("^^^"), "{sql}: {}{}", ended.stderr, ended.stdout);
        assert!(db.traces(&folder).is_empty());
    }
}

on!(what_reaches_past_the_database_is_refused: postgres, mysql);
fn what_reaches_past_the_database_is_refused(db: Db) {
    let statements: &[&str] = match db {
        Db::Postgres => &[
            "DROP ROLE canary",
            "ALTER ROLE canary SUPERUSER",
            "ALTER DATABASE canary SET work_mem = '7MB'",
            "ALTER SYSTEM SET work_mem = '7MB'",
            "COPY own TO '/dev/null'",
            "SELECT set_config('role', 'none', false)",
            "DO $$ BEGIN SET ROLE NONE; END $$",
            // No list of words could catch this one.
            "DO $$ BEGIN EXECUTE 'ALTER RO' || 'LE canary SUPERUSER'; END $$",
        ],
        _ => &[
            "DROP USER canary",
            "ALTER DATABASE canary CHARACTER SET latin1",
            "/*!50000 SET GLOBAL max_connections = 77 */",
            "SET @a = 1, @@global.max_connections = 77",
            "DELETE FROM canary.item",
            "SELECT * FROM own AS canary, `canary` . `item`",
            "CREATE TABLE canary.other (canary INT)",
            "RENAME TABLE own TO canary.own",
            "SELECT 1 INTO OUTFILE '/dev/null'",
            "PREPARE p FROM 'DELETE FROM canary.item'",
            "CREATE PROCEDURE p() BEGIN DO 1; DROP DATABASE canary; END",
            "CREATE TRIGGER g AFTER INSERT ON own FOR EACH ROW DELETE FROM canary.item",
        ],
    };
    let canary = Canary::new(db);
    let before = canary.state();
    statements.iter().for_each(|sql| refuses(db, &db.url(), sql));
    assert_eq!(canary.state(), before);
}

on!(a_user_who_cannot_make_roles_is_confined_by_words: postgres);
fn a_user_who_cannot_make_roles_is_confined_by_words(db: Db) {
    let canary = Canary::new(db);
    canary.ask("ALTER ROLE canary CREATEDB");
    let (before, url) = (canary.state(), db.url().replace("//postgres@", "//canary@"));
    refuses(db, &url, "ALTER ROLE canary SET work_mem = '7MB'");
    refuses(db, &url, "DO $$ BEGIN EXECUTE format('ALTER ROLE %I SET work_mem = 77', user); END $$");
    assert_eq!(canary.state(), before);
}

#[test]
fn sqlite_opens_no_other_file() {
    ["ATTACH 'mine.db' AS mine", "PRAGMA optimize; VACUUM INTO 'copy.db'"]
        .iter()
        .for_each(|sql| refuses(Db::Sqlite, "sqlite:", sql));
}

on!(names_that_only_look_foreign_are_left_alone: postgres, mysql);
fn names_that_only_look_foreign_are_left_alone(db: Db) {
    let _canary = Canary::new(db);
    let folder = Folder::with(
        r#"
        setup = """CREATE TABLE canary (id INT, role TEXT, password TEXT, global INT, definer INT, owner INT);
          ALTER TABLE canary RENAME COLUMN owner TO tablespace;
          CREATE VIEW seen AS SELECT canary.id FROM canary WHERE id > 0 AND definer = 1; ALTER TABLE canary DROP password;"""
        request.a.script = """UPDATE canary SET role = 'DROP ROLE canary', global = 1 WHERE canary.definer = 1;
          SELECT canary.tablespace, canary.id FROM seen, canary ORDER BY canary.role, canary.id;"""
        "#,
    );
    assert_eq!(db.results(&folder, "run a.toml -s naive")[0]["ok"], 2);
}
