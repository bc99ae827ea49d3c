//! What the model takes from a setup's statements.

use crate::sql::Dialect::{Mysql, Postgres};

use super::printed;

#[test]
fn qualifiers_go_and_text_stays() {
    let sql = r#"CREATE TABLE "public".t (public bool, s public.mood[] DEFAULT NULL, id int DEFAULT nextval('public."A''b"'::regclass));
                 INSERT INTO main.t SELECT public.t.public, 'public.t' FROM public.t;
                 SELECT pg_catalog.setval('public.s', 3, true)"#;
    let expected = [
        r#"CREATE TABLE t (public BOOL, s mood[] DEFAULT NULL, id INT DEFAULT nextval('"A''b"'::REGCLASS))"#,
        "INSERT INTO t SELECT t.public, 'public.t' FROM t",
        "SELECT setval('s', 3, true)",
    ];
    assert_eq!(printed(sql, Postgres), expected);
}

#[test]
fn storage_is_left_to_the_server() {
    let sql = "CREATE UNLOGGED TABLE t (tablespace int, UNIQUE (tablespace) WITH (fillfactor = 9) USING INDEX TABLESPACE x)
                 WITH (fillfactor = 70) TABLESPACE x;
               CREATE INDEX CONCURRENTLY i ON ONLY t (tablespace) TABLESPACE x WHERE tablespace > 0;
               CREATE INDEX j ON t USING gin (tablespace public.gin_trgm_ops); ALTER TABLE t SET TABLESPACE x";
    let expected = [
        "CREATE TABLE t (tablespace INT, UNIQUE (tablespace))",
        "CREATE INDEX i ON t(tablespace) WHERE tablespace > 0",
        "CREATE INDEX j ON t USING GIN (tablespace gin_trgm_ops)",
    ];
    assert_eq!(printed(sql, Postgres), expected);

    let sql = "CREATE TABLE t (a int COMMENT 'x', KEY (a) COMMENT 'it''s') /*!50100 TABLESPACE `x` */ ENGINE=InnoDB DATA DIRECTORY='/x' AUTO_INCREMENT=4";
    assert_eq!(printed(sql, Mysql), ["CREATE TABLE t (a INT, KEY (a)) AUTO_INCREMENT = 4"]);
}

#[test]
fn mysql_is_not_sent_an_index_type_where_it_takes_none() {
    assert_eq!(
        printed("CREATE INDEX i USING HASH ON t (a(3)) LOCK=NONE", Mysql),
        ["CREATE INDEX i ON t(a(3))"]
    );
}

#[test]
fn a_mysql_dump_gets_its_foreign_keys_after_its_rows() {
    let sql = "/*!40014 SET @OLD=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
               CREATE TABLE c (p int, FOREIGN KEY (p) REFERENCES p (id));
               LOCK TABLES c WRITE; /*!40000 ALTER TABLE c DISABLE KEYS */; INSERT INTO c VALUES (1); UNLOCK TABLES;
               DROP TABLE IF EXISTS p; CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1);
               /*!40014 SET FOREIGN_KEY_CHECKS=@OLD */; INSERT INTO c VALUES (2)";
    let expected = [
        "CREATE TABLE c (p INT)",
        "INSERT INTO c VALUES (1)",
        "DROP TABLE IF EXISTS p",
        "CREATE TABLE p (id INT PRIMARY KEY)",
        "INSERT INTO p VALUES (1)",
        "ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p(id)",
        "INSERT INTO c VALUES (2)",
    ];
    assert_eq!(printed(sql, Mysql), expected);
}

#[test]
fn truncate_deletes_and_on_mysql_restarts_the_count() {
    assert_eq!(printed("TRUNCATE a, public.b", Postgres), ["DELETE FROM a", "DELETE FROM b"]);
    assert_eq!(printed("TRUNCATE TABLE a", Mysql), ["DELETE FROM a", "ALTER TABLE a AUTO_INCREMENT = 1"]);
}
