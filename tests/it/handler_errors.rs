//! Mistakes in a handler that show only against the schema, with the message that each gets.

use insta::assert_snapshot;
use itertools::Itertools;
use racelab::Lab;

const SHOP: &str = r#"setup = '''
CREATE TABLE item (id INT PRIMARY KEY, stock INT NOT NULL, name TEXT);
CREATE TABLE sale (id INT PRIMARY KEY, item_id INT NOT NULL);
'''
params.price = 5
request.buy.inputs.id = "1""#;

fn refusals(model: &str, scripts: &[&str]) -> String {
    let refusal = |script: &&str| {
        let text = format!("{SHOP}\ndatabase.model = '{model}'\nrequest.buy.script = '''\n{script}\n'''");
        Lab::from_text(&text).run("naive", 1).expect_err(script).to_string()
    };
    scripts.iter().map(refusal).join("\n\n")
}

#[test]
fn names() {
    assert_snapshot!(refusals(
        "postgres",
        &[
            "SELECT stok FROM item;",
            "SELECT stock FROM items;",
            "SELECT i.stock FROM item it;",
            "SELECT id FROM item JOIN sale ON item_id = item.id;",
            "SELECT 1 FROM item, item;",
            "SELECT main.id FROM item AS main;",
            "UPDATE item SET stok = 1;",
            "UPDATE item SET stock = price;",
            "SELECT stock FROM item WHERE name = \"pen\";",
            "INSERT INTO sale (id, item) VALUES (1, 1);",
        ]
    ));
}

#[test]
fn rarer_sql_on_postgres() {
    assert_snapshot!(refusals(
        "postgres",
        &include_str!("refused_scripts.postgres.sql").lines().collect_vec()
    ));
}

#[test]
fn rarer_sql_on_mysql() {
    assert_snapshot!(refusals("mysql", &include_str!("refused_scripts.mysql.sql").lines().collect_vec()));
}

#[test]
fn variables() {
    assert_snapshot!(refusals(
        "postgres",
        &[
            "SELECT stock FROM item; UPDATE item SET stock = :stok - 1;",
            "UPDATE item SET stock = :stock - 1;",
            "SELECT stock FROM item; IF stock > 0 THEN RETURN; END IF;",
            "SELECT * FROM sale WHERE item_id = :id; DELETE FROM item WHERE id = :id;",
            "SELECT stock AS price FROM item; RETURN :price;",
            "SELECT id FROM item WHERE id = :id; IF :id IS NULL THEN REJECT 'none'; END IF;",
            "LET n = (SELECT stock FROM item);",
            "LET got = pg_try_advisory_lock(1);",
            "FOR EACH DELETE FROM sale DO RETURN; END FOR;",
            "SEND buy(id = 1);",
        ]
    ));
}

#[test]
fn statements() {
    assert_snapshot!(refusals(
        "postgres",
        &[
            "INSERT INTO sale (id, item_id) VALUES (1);",
            "INSERT INTO sale VALUES (1, 1) ON CONFLICT (item_id) DO NOTHING;",
            "INSERT INTO sale VALUES (1, 1) ON DUPLICATE KEY UPDATE item_id = 2;",
            "UPDATE item SET stock = 1, stock = 2;",
            "DELETE FROM sale LIMIT 1;",
            "SELECT count(*) FROM sale FOR UPDATE;",
            "SELECT stock FROM item WHERE count(*) > 1;",
            "SELECT name, count(*) FROM item;",
            "SELECT stock FROM item FULL JOIN sale ON item_id = item.id;",
            "SELECT stock INTO n FROM item;",
            "CREATE TABLE log (id INT);",
        ]
    ));
}

#[test]
fn pasted_from_a_log() {
    let postgres = [
        "SELECT stock FROM item WHERE id = %s;",
        "DELETE FROM item WHERE ctid IN (SELECT ctid FROM item);",
        "INSERT INTO item VALUES (1, 1, 'a') ON CONFLICT (lower(name)) DO NOTHING;",
        "UPDATE item SET (stock, name) = (SELECT 1);",
    ];
    let mysql = ["SELECT stock FROM item FORCE INDEX (primry);", "UPDATE IGNORE item SET id = 2;"];
    assert_snapshot!(format!("{}\n\n{}", refusals("postgres", &postgres), refusals("mysql", &mysql)));
}

#[test]
fn postgres_syntax_on_mysql() {
    assert_snapshot!(refusals(
        "mysql",
        &[
            "UPDATE item SET stock = 0 RETURNING id;",
            "INSERT INTO sale VALUES (1, 1) ON CONFLICT DO NOTHING;"
        ]
    ));
}
