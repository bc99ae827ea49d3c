//! racelab on real databases. SQLite always runs; `scripts/with-servers.sh` starts the others.

#[cfg(target_os = "linux")]
mod applications;
mod confinement;
mod connections;
mod counts;
mod opaque;
mod replay;
mod safety;
mod search;
#[cfg(target_os = "linux")]
mod throwaway;

use mysql::prelude::Queryable;
use serde_json::Value;

use crate::cli::Folder;

#[derive(Clone, Copy, PartialEq)]
pub enum Db {
    Postgres,
    Mysql,
    Sqlite,
}

impl Db {
    /// SQLite's files go in the folder that the command runs in.
    fn url(self) -> String {
        let variable = match self {
            Self::Postgres => "RACELAB_TEST_POSTGRES",
            Self::Mysql => "RACELAB_TEST_MYSQL",
            Self::Sqlite => return "sqlite:mine.db".to_owned(),
        };
        std::env::var(variable).expect("scripts/with-servers.sh sets the URL")
    }

    fn model(self) -> &'static str {
        if self == Self::Mysql { "mysql" } else { "postgres" }
    }

    /// Runs SQL as the user's own client would, and returns the first column.
    fn ask(self, folder: &Folder, sql: &str) -> Vec<String> {
        match self {
            Self::Postgres => {
                let mut client = postgres::Client::connect(&self.url(), postgres::NoTls).unwrap();
                client.query(sql, &[]).unwrap().iter().map(|row| row.get(0)).collect()
            }
            Self::Mysql => mysql::Conn::new(self.url().as_str()).unwrap().query(sql).unwrap(),
            Self::Sqlite => {
                let database = rusqlite::Connection::open(folder.0.path().join("mine.db")).unwrap();
                let mut statement = database.prepare(sql).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
        }
    }

    /// All that racelab has made there.
    fn traces(self, folder: &Folder) -> Vec<String> {
        let databases = "SELECT datname::text FROM pg_database UNION SELECT gid FROM pg_prepared_xacts \
                         UNION SELECT rolname FROM pg_roles";
        let mut names = match self {
            Self::Postgres => self.ask(folder, databases),
            Self::Mysql => self.ask(folder, "SHOW DATABASES"),
            Self::Sqlite => {
                let entries = std::fs::read_dir(&folder.0).unwrap();
                entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
            }
        };
        names.retain(|name| name.starts_with("racelab"));
        names
    }

    fn results(self, folder: &Folder, command: &str) -> Vec<Value> {
        results(folder, &format!("{command} --db {}", self.url()))
    }
}

fn results(folder: &Folder, command: &str) -> Vec<Value> {
    let ended = folder.racelab(&format!("{command} --format json"));
    assert!(ended.code <= 1 && ended.stderr.is_empty(), "{command}: {}", ended.stderr);
    serde_json::from_str::<Value>(&ended.stdout).unwrap()["results"].as_array().unwrap().clone()
}

fn shipped(path: &str) -> Folder {
    Folder::with(
        &std::fs::read_to_string(format!("{}/scenarios/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap(),
    )
}

fn data(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/data/servers/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn case(name: &str) -> Folder {
    Folder::with(&data(&format!("{name}.toml")))
}

/// Makes a test of a function of [`Db`] for each database named.
macro_rules! on {
    ($test:ident: $($db:ident),+) => {
        mod $test {
            $($crate::servers::on!(@$db $test);)+
        }
    };
    (@sqlite $test:ident) => {
        #[test]
        fn sqlite() {
            super::$test(super::Db::Sqlite);
        }
    };
    (@postgres $test:ident) => {
        #[test]
        #[ignore = "needs a server: run scripts/with-servers.sh"]
        fn postgres() {
            super::$test(super::Db::Postgres);
        }
    };
    (@mysql $test:ident) => {
        #[test]
        #[ignore = "needs a server: run scripts/with-servers.sh"]
        fn mysql() {
            super::$test(super::Db::Mysql);
        }
    };
}
use on;
