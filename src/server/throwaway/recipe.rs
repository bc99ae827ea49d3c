//! How each product is made ready and started. Nothing here changes what a statement sees or waits for.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use super::programs::Programs;
use crate::server::{Durability, Product};

/// The most connections, and the most prepared transactions.
const CONNECTIONS: usize = 500;

const PASSWORD_FILE: &str = "password";

/// PostgreSQL sorts text by code point, as its model does, and knows the case of every letter.
const CHARACTER_TYPE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };

pub struct Recipe {
    pub product: Product,
    pub programs: Programs,
    pub durability: Durability,
}

impl Recipe {
    /// A password on a command line could be read by anyone.
    pub fn password_file(&self, password: &str) -> (&'static str, String) {
        let text = match self.product {
            Product::Postgres => password.to_owned(),
            _ => format!("ALTER USER root@localhost IDENTIFIED BY '{password}';\n"),
        };
        (PASSWORD_FILE, text)
    }

    pub fn initialize(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.programs.initializer);
        match self.product {
            Product::Postgres => command
                .args(["--pgdata=data", "--username=postgres", "--auth=scram-sha-256", "--no-sync"])
                .args(["--encoding=UTF8", "--locale=C", "--lc-ctype", CHARACTER_TYPE])
                .args(["--pwfile", PASSWORD_FILE]),
            Product::Mysql => {
                command.args(self.mysql_options(folder, Durability::None)).arg("--initialize-insecure")
            }
            Product::Mariadb => command
                .args(self.mysql_options(folder, Durability::None))
                .args(["--skip-test-db", "--skip-name-resolve"]),
        };
        command
    }

    pub fn serve(&self, folder: &Path, port: u16) -> Command {
        let mut command = Command::new(&self.programs.server);
        match self.product {
            Product::Postgres => command
                .args(["-D", "data", "--listen-addresses=127.0.0.1", "--unix-socket-directories="])
                .arg(format!("--max-prepared-transactions={CONNECTIONS}"))
                .arg(format!("--fsync={}", self.durability == Durability::Stock))
                // This level is above `error`, so that a long search's conflicts do not fill the disk.
                .arg("--log-min-messages=log"),
            _ => command
                .args(self.mysql_options(folder, self.durability))
                .args(["--bind-address=127.0.0.1", "--socket=", "--pid-file=pid"])
                .arg(format!("--init-file={}", folder.join(PASSWORD_FILE).display()))
                .arg(format!("--secure-file-priv={}", folder.display()))
                // The binary log would refuse a setup's functions that do not call themselves deterministic.
                .arg("--loose-log-bin-trust-function-creators"),
        };
        command.args([format!("--max-connections={CONNECTIONS}"), format!("--port={port}")]);
        command
    }

    /// `--no-defaults` must be a program's first argument.
    fn mysql_options(&self, folder: &Path, durability: Durability) -> Vec<String> {
        let (always, without_flushes) = match self.product {
            // The binary log stays on: without it, an update that changes nothing makes a row version.
            Product::Mysql => (
                "--loose-mysqlx=OFF --tls-version= --auto-generate-certs=OFF",
                "--sync-binlog=0 --innodb-flush-method=nosync",
            ),
            _ => ("--skip-ssl", "--debug-no-sync"),
        };
        let mut options = vec!["--no-defaults"];
        options.extend(always.split(' '));
        if durability == Durability::None {
            options.extend(without_flushes.split(' '));
            options.extend(["--innodb-flush-log-at-trx-commit=0", "--skip-innodb-doublewrite"]);
        }
        let data = format!("--datadir={}", folder.join("data").display());
        options.into_iter().map(str::to_owned).chain([data]).collect()
    }

    /// What the server logs once it has its port and takes connections.
    pub fn ready_line(&self) -> &'static str {
        if self.product == Product::Postgres {
            "ready to accept connections"
        } else {
            "ready for connections"
        }
    }

    /// The signal that ends the server at once. PostgreSQL must get to end its backends and free its
    /// shared memory. The others shut down slowly on the usual signals, and have no handler for this one.
    pub fn signal(&self) -> Signal {
        if self.product == Product::Postgres { Signal::SIGQUIT } else { Signal::SIGVTALRM }
    }
}
