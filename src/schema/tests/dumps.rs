//! Real dumps, held to what the servers' own catalogs say of them.

use std::fs;
use std::path::Path;

use crate::schema::{Catalog, ForeignKey, Index, Table, Timing};
use crate::sql::Dialect::{self, Mysql, Postgres};
use crate::sql::expr::Expr;
use itertools::Itertools;
use sqlparser::ast::ReferentialAction;

use super::{load, printed};

const DUMPS: &[(&str, &str, Dialect)] = &[
    ("django.postgres.sql", "django.postgres.keys", Postgres),
    ("django.mysql.sql", "django.mysql.keys", Mysql),
    ("django.mariadb.sql", "django.mysql.keys", Mysql),
    ("rails.postgres.sql", "rails.postgres.keys", Postgres),
    ("rails.mysql.sql", "rails.mysql.keys", Mysql),
    ("shop.postgres.migration.sql", "shop.postgres.keys", Postgres),
    ("shop.postgres.sql", "shop.postgres.keys", Postgres),
    ("shop.postgres18.sql", "shop.postgres18.keys", Postgres),
    ("shop.mysql.migration.sql", "shop.mysql.keys", Mysql),
    ("shop.mysql.sql", "shop.mysql.keys", Mysql),
    ("shop.mariadb.sql", "shop.mariadb.keys", Mysql),
];

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/dumps").join(name)).unwrap()
}

fn assert_keys(change: impl Fn(String, Dialect) -> String) {
    for &(dump, keys, dialect) in DUMPS {
        let catalog =
            load(&change(read(dump), dialect), dialect).unwrap_or_else(|error| panic!("{dump}: {error:?}"));
        assert_eq!(listing(&catalog), read(keys).lines().collect_vec(), "{dump}");
    }
}

#[test]
fn dumps_have_the_keys_that_their_servers_list() {
    assert_keys(|sql, _| sql);
}

#[test]
fn printed_statements_have_the_same_keys() {
    assert_keys(|sql, dialect| printed(&sql, dialect).join(";\n"));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    assert_keys(|sql, _| format!("\u{feff}{}", sql.lines().join("\r\n")));
}

#[test]
fn indexes_are_in_the_order_of_show_create_table() {
    let catalog = load(&read("shop.mysql.migration.sql"), Mysql).unwrap();
    let names = catalog
        .tables
        .iter()
        .map(|table| own_indexes(table).map(|index| &index.name).join(" "))
        .collect_vec();
    assert_eq!(
        names,
        ["PRIMARY email_2 email nick seen_at", "by_sku by_name", "PRIMARY one_each helped_by by_qty sku"]
    );
    assert_eq!(catalog.tables[1].primary_key(), Some(0), "InnoDB clusters by a unique key without NULLs");
}

/// Without the look-up index that stands beside a unique prefix.
fn own_indexes(table: &Table) -> impl Iterator<Item = &Index> {
    table.indexes.iter().unique_by(|index| &index.name)
}

/// The catalog in the form of `keys.postgres.sql` and `keys.mysql.sql`.
fn listing(catalog: &Catalog) -> Vec<String> {
    let mut lines = Vec::new();
    for table in &catalog.tables {
        let mut columns =
            table.columns.iter().map(|column| column.name.clone() + if column.not_null { "!" } else { "" });
        let counters = table.columns.iter().filter_map(|column| column.auto_increment);
        let facts = [format!("columns {}", columns.join(","))]
            .into_iter()
            .chain(own_indexes(table).map(|index| describe_index(catalog, table, index)))
            .chain(table.checks.iter().map(|check| format!("check {}", check.name)))
            .chain(table.exclusions.iter().map(|exclusion| format!("exclusion {}", exclusion.name)))
            .chain(table.foreign_keys.iter().map(|key| describe_foreign_key(catalog, table, key)))
            .chain(counters.map(|counter| format!("counts-from {}", catalog.sequences[counter].start)));
        lines.extend(facts.map(|fact| format!("{} {fact}", table.name)));
    }
    if catalog.dialect == Postgres {
        lines.extend(
            catalog.sequences.iter().map(|it| format!("{} sequence {} {}", it.name, it.start, it.increment)),
        );
        lines.extend(catalog.enums.iter().map(|it| format!("{} enum {}", it.name, it.labels.join(","))));
    }
    lines.sort();
    lines
}

fn describe_index(catalog: &Catalog, table: &Table, index: &Index) -> String {
    let is_declared_primary = index.primary && (catalog.dialect == Postgres || index.name == "PRIMARY");
    let kind = if is_declared_primary {
        "primary"
    } else if index.unique {
        "unique"
    } else {
        "index"
    };
    let mut keys = index.keys.iter().map(|(key, _)| match key {
        Expr::Column(reference) => &table.columns[reference.column].name,
        _ => "?",
    });
    let flags = flags([
        (index.predicate.is_some(), "partial"),
        (!index.nulls_distinct, "nulls-not-distinct"),
        (index.timing != Timing::NotDeferrable, "deferrable"),
    ]);
    format!("{kind} {} {}{flags}", index.name, keys.join(","))
}

fn describe_foreign_key(catalog: &Catalog, table: &Table, key: &ForeignKey) -> String {
    let parent = &catalog.tables[key.parent];
    assert_eq!(parent.indexes[key.parent_index].columns().as_ref(), Some(&key.parent_columns));
    assert!(
        parent.referenced_by.iter().any(|&(child, place)| catalog.tables[child].foreign_keys[place] == *key)
    );
    let pairs = key.columns.iter().zip(&key.parent_columns);
    let pairs =
        pairs.map(|(&own, &theirs)| format!("{}={}", table.columns[own].name, parent.columns[theirs].name));
    let flags = flags([
        (key.on_delete == ReferentialAction::Cascade, "delete-cascade"),
        (key.on_delete == ReferentialAction::SetNull, "delete-set-null"),
        (key.on_update == ReferentialAction::Cascade, "update-cascade"),
        (key.on_update == ReferentialAction::SetNull, "update-set-null"),
        (key.timing == Timing::InitiallyDeferred, "deferred"),
        (key.timing == Timing::InitiallyImmediate, "deferrable"),
    ]);
    format!("foreign {} {} {}{flags}", key.name, parent.name, pairs.sorted().join(","))
}

fn flags<const N: usize>(flags: [(bool, &str); N]) -> String {
    flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| format!(" {word}")).collect()
}
