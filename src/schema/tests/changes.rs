//! What a catalog's places, identities and expressions are after things move.

use crate::sql::Dialect::{Mysql, Postgres};
use crate::sql::Value::{self, Int, Null};
use crate::sql::expr::{Expr, Special};

use super::{apply, load};

#[test]
fn a_check_follows_its_columns_through_drops_and_renames() {
    let sql = "CREATE TABLE t (gone int, a int, b int, CHECK (a + :limit < b))";
    let mut catalog = load(sql, Postgres).unwrap();
    let before = catalog.tables[0].clone();
    let swap = "ALTER TABLE t DROP gone; ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a;
                ALTER TABLE t RENAME c TO b; ALTER TABLE t RENAME TO u; ALTER TABLE u ADD gone int";
    apply(&mut catalog, swap).unwrap();

    let table = &catalog.tables[0];
    assert_eq!(table.identity, before.identity);
    assert_eq!(table.columns[0].identity, before.columns[1].identity);
    assert_ne!(table.columns[2].identity, before.columns[0].identity);
    let holds = |a, b| table.checks[0].condition.eval_on(&[&[Int(a), Int(b), Null]]).unwrap();
    assert_eq!([holds(1, 7), holds(1, 6)], [Value::Bool(true), Value::Bool(false)]);
}

#[test]
fn places_are_right_after_a_table_and_its_sequence_are_dropped() {
    let sql = "CREATE TABLE gone (id serial PRIMARY KEY); CREATE TABLE p (x int, id serial PRIMARY KEY);
               CREATE TABLE c (id serial, g int REFERENCES gone, p int REFERENCES p);
               DROP TABLE gone CASCADE; ALTER TABLE p DROP x";
    let catalog = load(sql, Postgres).unwrap();
    let [parent, child] = catalog.tables.as_slice() else { panic!("two tables are left") };
    assert_eq!(parent.referenced_by, [(1, 0)]);
    assert_eq!((child.foreign_keys[0].parent, &child.foreign_keys[0].parent_columns), (0, &vec![0]));
    for (table, sequence) in [(parent, "p_id_seq"), (child, "public.\"c_id_seq\"")] {
        let next = Special::NextVal(catalog.sequence(sequence).unwrap());
        assert_eq!(table.columns[0].default, Some(Expr::Special(next, Vec::new())));
    }
}

#[test]
fn tables_that_are_dropped_together_may_share_a_sequence() {
    let sql =
        "CREATE TABLE t (id serial); CREATE TABLE u (n int DEFAULT nextval('t_id_seq')); DROP TABLE t, u";
    assert!(load(sql, Postgres).unwrap().sequences.is_empty());
}

#[test]
fn only_a_restart_makes_a_sequence_a_new_one() {
    let mut catalog = load("CREATE SEQUENCE s START 3", Postgres).unwrap();
    let first = catalog.sequences[0].identity;
    apply(&mut catalog, "ALTER SEQUENCE s START WITH 9 INCREMENT -2").unwrap();
    assert_eq!((catalog.sequences[0].identity, catalog.sequences[0].start), (first, 3));
    apply(&mut catalog, "ALTER SEQUENCE s RESTART").unwrap();
    assert_ne!(catalog.sequences[0].identity, first);
    assert_eq!((catalog.sequences[0].start, catalog.sequences[0].increment), (9, -2));
    apply(&mut catalog, "ALTER SEQUENCE s RESTART WITH :limit CACHE 1").unwrap();
    assert_eq!(catalog.sequences[0].start, 5);
}

#[test]
fn an_exclusion_compares_two_rows_that_its_where_covers() {
    let sql = "CREATE TABLE t (room int, a int, b int, EXCLUDE USING gist (room WITH =, int4range(a, b) WITH &&) WHERE (a > 0))";
    let catalog = load(sql, Postgres).unwrap();
    let conflict = &catalog.tables[0].exclusions[0].conflict;
    let clashes = |other: [i64; 3]| {
        conflict.eval_on(&[&[1, 2, 5].map(Int), &other.map(Int)]).unwrap() == Value::Bool(true)
    };
    assert_eq!([[1, 4, 6], [1, 5, 6], [2, 4, 6], [1, 0, 6]].map(clashes), [true, false, false, false]);
}

#[test]
fn a_unique_prefix_ignores_the_rest_of_the_text() {
    let catalog = load("CREATE TABLE t (s varchar(9), UNIQUE (s(2)))", Mysql).unwrap();
    let [unique, lookup] = catalog.tables[0].indexes.as_slice() else { panic!("two indexes") };
    assert_eq!(unique.keys[0].0.eval_on(&[&["abc".into()]]).unwrap(), "ab".into());
    assert_eq!((unique.unique, lookup.unique, lookup.columns()), (true, false, Some(vec![0])));
}

#[test]
fn a_column_takes_the_nearest_collation() {
    let sql = "CREATE DATABASE d DEFAULT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin; USE d;
               CREATE TABLE a (x text, y text CHARACTER SET latin1, z text COLLATE utf8mb4_unicode_ci);
               CREATE TABLE b (x text, y text COLLATE utf8mb4_0900_as_cs) CHARSET utf8mb4";
    let catalog = load(sql, Mysql).unwrap();
    let columns = catalog.tables.iter().flat_map(|table| &table.columns);
    let ignores_case: Vec<bool> =
        columns.map(|column| column.ty.key("a".into()) == column.ty.key("A".into())).collect();
    assert_eq!(ignores_case, [false, true, true, true, false]);
}

#[test]
fn innodb_makes_an_index_for_a_foreign_key_only_when_none_serves() {
    let sql = "CREATE TABLE p (id int PRIMARY KEY, a int, b int, UNIQUE (b, a));
               CREATE TABLE c (x int, y int, z int, FOREIGN KEY (x) REFERENCES p (id), KEY (y),
                 FOREIGN KEY (x, y) REFERENCES p (b, a), FOREIGN KEY (y) REFERENCES p (id), KEY (z))";
    let child = &load(sql, Mysql).unwrap().tables[1];
    assert_eq!(child.indexes.iter().map(|index| index.name.as_str()).collect::<Vec<_>>(), ["y", "x", "z"]);
    assert_eq!(child.foreign_keys.iter().map(|key| key.child_index).collect::<Vec<_>>(), [1, 1, 0].map(Some));
}

#[test]
fn a_mysql_foreign_key_may_wait_for_its_parent() {
    let mut catalog = crate::schema::Catalog::new(Mysql);
    apply(&mut catalog, "CREATE TABLE c (p int, FOREIGN KEY (p) REFERENCES p (id))").unwrap();
    assert!(catalog.finish().is_err());
    apply(&mut catalog, "CREATE TABLE p (id int PRIMARY KEY)").unwrap();
    assert_eq!((catalog.finish(), &catalog.tables[1].referenced_by), (Ok(()), &vec![(0, 0)]));
}
