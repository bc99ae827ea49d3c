//! racelab connects where the server's own client does, and nowhere else.
//!
//! `scripts/with-servers.sh` makes the certificates, and the roles whose names say how they may connect.

use std::process::Command;

use super::{Db, on};
use crate::cli::Folder;

/// A folder with a scenario and the certificates, which is also the client's home.
fn home() -> Folder {
    let folder = Folder::with("request.a.script = 'SELECT 1;'");
    let certificates = std::env::var("RACELAB_TEST_CERTIFICATES").unwrap();
    for file in std::fs::read_dir(certificates).unwrap().flatten() {
        std::fs::copy(file.path(), folder.0.path().join(file.file_name())).unwrap();
    }
    folder
}

fn port(db: Db) -> String {
    db.url().rsplit(':').next().unwrap().split('/').next().unwrap().to_owned()
}

/// Runs a table's rows, each of a verdict, a URL without its scheme, and variables.
/// On PostgreSQL, psql must come to the same verdict.
fn hold(db: Db, folder: &Folder, table: &str) {
    let sockets = std::env::var("RACELAB_TEST_SOCKETS").unwrap();
    for row in table.trim().lines() {
        let row = row.replace("PORT_NUMBER", &port(db)).replace("SOCKETS", &sockets);
        let row = row.replace("@name/", &format!("@localhost:{}/", port(db)));
        let row = row.replace("@address/", &format!("@127.0.0.1:{}/", port(db)));
        let [verdict, url, variables @ ..] = &row.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let url = format!("{}://{url}", db.model());
        let mut commands = vec![folder.command(&format!("run a.toml -w 1 -s naive --db {url}"))];
        if db == Db::Postgres {
            commands.push(Command::new("psql"));
            commands[1].args(["-Xw", "-c", "SELECT 1", &url]).current_dir(&folder.0);
        }
        for mut command in commands {
            command.env("HOME", folder.0.path()).envs(variables.iter().flat_map(|pair| pair.split_once('=')));
            let output = command.output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.success(), *verdict == "connects", "{row}\n{command:?}\n{message}");
            assert_ne!(output.status.code(), Some(101), "{message}");
        }
    }
}

/// Has PostgreSQL show a certificate, or with `None` speak no TLS.
fn serve(folder: &Folder, certificate: Option<&str>) {
    let ask = |sql: &str| Db::Postgres.ask(folder, sql);
    let (ssl, file) = (if certificate.is_some() { "on" } else { "off" }, certificate.unwrap_or("server.crt"));
    ask(&format!("ALTER SYSTEM SET ssl = {ssl}"));
    ask(&format!("ALTER SYSTEM SET ssl_cert_file = '{file}'"));
    ask("SELECT pg_reload_conf()::text");
    while ask("SELECT current_setting('ssl') || current_setting('ssl_cert_file')") != [format!("{ssl}{file}")]
    {
    }
}

on!(tls_follows_libpq: postgres);
fn tls_follows_libpq(db: Db) {
    let folder = home();
    serve(&folder, Some("server.crt"));
    hold(
        db,
        &folder,
        "
        connects tls@name/postgres
        fails    tls@name/postgres?sslmode=disable
        connects tls@name/postgres?sslmode=allow
        connects plain@name/postgres
        fails    plain@name/postgres PGSSLMODE=require
        connects plain@name/postgres?sslmode=disable PGSSLMODE=require
        connects plain@name/postgres?sslrootcert=stranger.crt
        fails    tls@name/postgres?sslrootcert=stranger.crt
        fails    tls@name/postgres?sslmode=require&sslrootcert=stranger.crt
        connects tls@address/postgres?sslmode=verify-ca&sslrootcert=a+b.crt
        fails    tls@address/postgres?sslmode=verify-full&sslrootcert=ca.crt
        connects tls@name/postgres?sslmode=verify-full PGSSLROOTCERT=ca.crt
        connects tls@name/postgres?sslmode=verify-full&sslrootcert=ca.crt&hostaddr=127.0.0.1
        fails    tls@name/postgres?sslmode=verify-full PGSSLROOTCERT=stranger.crt SSL_CERT_FILE=ca.crt
        fails    tls@name/postgres?sslmode=verify-full SSL_CERT_FILE=ca.crt
        fails    tls@name/postgres?sslmode=verify-ca&sslrootcert=ca.crt&sslcrl=revoked.crl
        fails    tls@name/postgres?sslmode=require&channel_binding=require
        fails    tls@name/postgres?gssencmode=require
        fails    certified@name/postgres?sslmode=require
        connects certified@name/postgres?sslcert=client.crt PGSSLKEY=client.key",
    );
    folder.write(".postgresql/root.crt", folder.read("stranger.crt"));
    hold(db, &folder, "fails tls@name/postgres?sslmode=require");
    folder.write(".postgresql/root.crt", folder.read("ca.crt"));
    hold(db, &folder, "connects tls@name/postgres?sslmode=verify-full");

    // psql has `system` only from version 16.
    for (place, authority, code) in
        [("localhost", "ca.crt", 0), ("localhost", "stranger.crt", 4), ("127.0.0.1", "ca.crt", 4)]
    {
        let url = format!("postgres://tls@{place}:{}/postgres?sslrootcert=system", port(db));
        let mut command = folder.command(&format!("run a.toml -w 1 -s naive --db {url}"));
        assert_eq!(command.env("SSL_CERT_FILE", authority).output().unwrap().status.code(), Some(code));
    }

    serve(&folder, None);
    hold(
        db,
        &folder,
        "
        fails    plain@name/postgres PGSSLMODE=require
        fails    plain@name/postgres PGREQUIRESSL=1
        fails    plain@name/postgres?requiressl=1 PGSSLMODE=disable
        fails    plain@name/postgres?sslnegotiation=direct
        connects plain@/postgres?host=SOCKETS&sslmode=verify-full PGPORT=PORT_NUMBER",
    );
}

on!(the_certificates_of_the_manual_serve: postgres);
fn the_certificates_of_the_manual_serve(db: Db) {
    let folder = home();
    for (certificate, authority) in [("plain.crt", "ca.crt"), ("self.crt", "self.crt")] {
        serve(&folder, Some(certificate));
        hold(
            db,
            &folder,
            &format!(
                "
            connects tls@address/postgres
            connects tls@address/postgres?ssl_max_protocol_version=TLSv1.2
            connects tls@address/postgres?sslmode=verify-ca&sslrootcert={authority}
            connects tls@name/postgres?sslmode=verify-full&sslrootcert={authority}
            fails    tls@address/postgres?sslmode=verify-full&sslrootcert={authority}
            fails    tls@name/postgres?sslmode=verify-ca&sslrootcert=stranger.crt"
            ),
        );
    }
    serve(&folder, Some("expired.crt"));
    hold(db, &folder, "fails tls@name/postgres?sslmode=verify-ca&sslrootcert=ca.crt");
    serve(&folder, None);
}

on!(options_come_from_where_libpq_looks: postgres);
fn options_come_from_where_libpq_looks(db: Db) {
    let folder = home();
    let service = format!("[lab]\nhost=localhost\nport={}\nuser=plain\ndbname=postgres\n", port(db));
    folder.write(
        ".pg_service.conf",
        format!("{service}\n{}sslmode=require\n", service.replace("lab", "strict")),
    );
    // psql reads only a password file that is private, as the key is.
    folder.write("client.key", "localhost:*:*:other:wrong\r\nlocalhost:*:postgres:guarded:a+b\\:c@d\r\n");
    hold(
        db,
        &folder,
        "
        connects / PGHOST=localhost PGPORT=PORT_NUMBER PGUSER=plain PGDATABASE=postgres
        connects /?service=lab PGUSER=tls
        fails    / PGSERVICE=strict
        fails    guarded@name/postgres
        connects guarded:a+b%3Ac%40d@name/postgres
        connects guarded@name/postgres?password=a+b:c@d&client_encoding=UTF8
        connects guarded@name/postgres PGPASSWORD=a+b:c@d
        connects guarded@name/postgres PGPASSFILE=client.key
        connects plain@/postgres?host=SOCKETS/none,localhost&port=PORT_NUMBER&connect_timeout=2&keepalives_idle=5
        connects plain@name/postgres?target_session_attrs=read-write
        fails    plain@name/postgres?target_session_attrs=read-write&options=-cdefault_transaction_read_only%3Don
        fails    plain@name/postgres?target_session_attrs=read-only
        fails    plain@name/postgres?hostaddr=127.0.0.1,127.0.0.1
        fails    plain@name/postgres?sslmode=disable&channel_binding=require
        fails    plain@name/postgres?chanel_binding=require",
    );
}

on!(tls_follows_the_mysql_client: mysql);
fn tls_follows_the_mysql_client(db: Db) {
    let folder = home();
    hold(
        db,
        &folder,
        "
        connects tls@name/
        fails    tls@name/?ssl-mode=DISABLED
        connects tls@name/?ssl-mode=REQUIRED
        connects tls@address/?ssl-ca=a+b.crt
        fails    tls@name/?ssl-ca=stranger.crt
        fails    tls@name/?root_cert_path=stranger.crt
        fails    tls@name/?ssl-mode=VERIFY_CA
        connects tls@address/?ssl-mode=VERIFY_CA&ssl-ca=ca.crt
        fails    tls@address/?ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.crt
        connects tls@name/?ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.crt
        fails    tls@name/?ssl-mode=VERIFY_IDENTITY
        fails    tls@name/?ssl-ca=ca.crt&ssl-crl=revoked.crl
        fails    certified@name/
        connects certified@name/?ssl-cert=client.crt&ssl-key=client.key
        connects root@/?socket=SOCKETS/mariadb",
    );
    folder.write(".my.cnf", "[client]\n!include tls.cnf\n[mysqld]\nssl-ca = ca.crt");
    folder.write("tls.cnf", "[client]\r\nssl_mode = VERIFY_CA # always\r\nssl-ca = \"stranger.crt\"\r\n");
    hold(
        db,
        &folder,
        "
        fails    tls@name/
        connects tls@name/?ssl-ca=ca.crt",
    );
}
