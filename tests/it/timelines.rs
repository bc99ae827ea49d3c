//! What a timeline says: the anomaly's name and rows, the step that did the damage, and what is folded.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::cli::{COUNTER, Folder};

const TABLES: &str = "CREATE TABLE item (id INT PRIMARY KEY, stock INT, seen INT); INSERT INTO item VALUES (1, 1, 0), (2, 1, 0);
CREATE TABLE total (id INT PRIMARY KEY, n INT); INSERT INTO total VALUES (1, 0);
CREATE TABLE sale (who INT PRIMARY KEY, code INT UNIQUE)";

fn scenario(script: &str, invariant: &str) -> String {
    let invariant =
        if invariant.is_empty() { String::new() } else { format!("invariant.holds.assert = '{invariant}'") };
    format!("setup = '''{TABLES}'''\nload.workers = 2\nrequest.a.script = '''{script}'''\n{invariant}\n")
}

/// A lost update, with `padding` reads that play no part before it, in it and after it.
pub fn long_request(padding: usize) -> String {
    let reads = "SELECT seen FROM item WHERE id = 1; SELECT n FROM total;".repeat(padding / 2);
    let script = format!(
        "{reads} SELECT stock FROM item WHERE id = 1; {reads} UPDATE item SET stock = :stock - 1 WHERE id = 1; {reads}"
    );
    scenario(&script, "")
}

/// The replay of the counterexample that `check` finds.
fn counterexample(folder: &Folder, arguments: &str) -> Value {
    let checked: Value =
        serde_json::from_str(&folder.racelab(&format!("check {arguments} --format json")).stdout).unwrap();
    let schedule = checked["results"][0]["schedule"].as_str().expect("it breaks");
    folder.json(&format!("replay {arguments} --schedule {schedule}"))["results"][0].clone()
}

/// The statements that have a violation's mark.
fn marked<'a>(run: &'a Value, violation: &str) -> Vec<&'a str> {
    let has_mark =
        |step: &&Value| step["damage"].as_array().is_some_and(|damage| damage.contains(&json!(violation)));
    run["steps"]
        .as_array()
        .unwrap()
        .iter()
        .filter(has_mark)
        .map(|step| step["sql"].as_str().unwrap())
        .collect()
}

#[test]
fn the_anomaly_is_named_by_the_rows_of_the_damage() {
    let sell = "SELECT stock FROM item WHERE id = 1; IF :stock < 1 THEN REJECT 'sold out'; END IF;";
    let recount =
        "INSERT INTO sale (who) VALUES (:worker); SELECT count(*) AS n FROM sale; UPDATE total SET n = :n;";
    let is_counted = "(SELECT n FROM total) = (SELECT count(*) FROM sale)";
    let sells_once = "(SELECT count(*) FROM sale) <= 1";
    let cases = [
        (format!("{sell} UPDATE item SET stock = :stock - 1 WHERE id = 1"), "", "lost update", "item(id = 1)"),
        // A decrement loses nothing.
        (format!("{sell} UPDATE item SET stock = stock - 1 WHERE id = 1"), "(SELECT min(stock) FROM item) >= 0", "check-then-act race", "item(id = 1)"),
        // The second delete finds nothing, and the other row that is overtaken decides nothing.
        (
            "SELECT id FROM total; IF :rows = 0 THEN RETURN; END IF; SELECT seen FROM item WHERE id = 2; EFFECT 'run';
            UPDATE item SET seen = seen + 1 WHERE id = 2; DELETE FROM total; RETURN :seen".to_owned(),
            "(SELECT count(*) FROM lab.effects) <= 1",
            "check-then-act race",
            "total(id = 1)",
        ),
        (
            "UPDATE item SET seen = seen + 1 WHERE id = 1; SELECT seen FROM item WHERE id = 1; UPDATE total SET n = :seen".to_owned(),
            "(SELECT n FROM total) = (SELECT max(seen) FROM item)",
            "stale read",
            "total(id = 1)",
        ),
        // Both write one row, which write skew never does.
        (
            "UPDATE item SET seen = :worker WHERE id = (SELECT min(id) FROM item WHERE seen = 0)".to_owned(),
            "(SELECT min(seen) FROM item) > 0",
            "check-then-act race",
            "item(id = 1)",
        ),
        // Another row is overtaken too, whether its value is used or not.
        (format!("SELECT seen FROM item WHERE id = 2; {recount} UPDATE item SET seen = 1 WHERE id = 2"), is_counted, "phantom", "total(id = 1)"),
        (format!("SELECT seen FROM item WHERE id = 2; {recount} UPDATE item SET seen = 1 WHERE id = 2; RETURN :seen"), is_counted, "phantom", "total(id = 1)"),
        // The search for a sale of one's own cannot miss the other's.
        (
            format!("SELECT who FROM sale WHERE who = :worker; IF :rows > 0 THEN RETURN; END IF; {sell} INSERT INTO sale (who) VALUES (:worker); UPDATE item SET stock = stock - 1 WHERE id = 1"),
            sells_once,
            "check-then-act race",
            "item(id = 1)",
        ),
        (
            "SELECT sum(stock) AS n FROM item; IF :n > 1 THEN UPDATE item SET stock = 0 WHERE id = :worker; END IF; UPDATE total SET n = n + 1".to_owned(),
            "(SELECT sum(stock) FROM item) > 0",
            "write skew",
            "item(id = 2)",
        ),
        ("SELECT who FROM sale WHERE code = 7; IF :rows = 0 THEN INSERT INTO sale VALUES (:worker, 7); END IF".to_owned(), "", "phantom", "ran into that row"),
        (
            "IF :worker = 1 THEN UPDATE total SET n = n + 1; RETURN 0; END IF; SELECT n AS one FROM total; SELECT n FROM total; RETURN :n - :one".to_owned(),
            "(SELECT max(value::int) FROM lab.requests) = 0",
            "non-repeatable read",
            "total(id = 1)",
        ),
    ];
    for (script, invariant, anomaly, words) in cases {
        let run = counterexample(&Folder::with(&scenario(&script, invariant)), "a.toml -s naive");
        assert_eq!(run["anomaly"], anomaly, "{script}");
        assert!(run["explanation"].as_str().unwrap().contains(words), "{script}: {}", run["explanation"]);
    }
}

#[test]
fn a_lost_update_keeps_its_name_where_it_is_allowed() {
    let run = counterexample(&Folder::with(&format!("allow = 'lost_update'\n{COUNTER}")), "a.toml -s naive");
    assert_eq!(run["anomaly"], "lost update");
}

#[test]
fn a_second_read_does_not_hide_a_write_skew() {
    assert_eq!(counterexample(&Folder::with(""), "quota_exceeded -s naive")["anomaly"], "write skew");
}

#[test]
fn rows_of_two_databases_are_told_apart() {
    let run = counterexample(&Folder::with(""), "lease_lock -s naive");
    assert!(run["explanation"].as_str().unwrap().contains("read file(id = 1)"), "{}", run["explanation"]);
}

#[test]
fn the_mark_is_on_the_step_that_did_the_damage() {
    let cases = [
        ("two_phase_commit -s give_up", "money_is_kept", "[west] ROLLBACK PREPARED"),
        ("two_phase_commit -s naive", "money_is_kept", "crashes"),
        ("two_phase_commit -s no_log", "stuck", "crashes"),
        ("outbox -s best_effort", "every_order_ships", "the message is lost"),
        // The sum is also wrong between any debit and its credit.
        ("bank_transfer -s naive", "money_is_kept", "UPDATE account SET balance = 100 + "),
    ];
    for (arguments, violation, statement) in cases {
        let run = counterexample(&Folder::with(""), arguments);
        assert!(
            marked(&run, violation)[0].starts_with(statement),
            "{arguments}: {:?}",
            marked(&run, violation)
        );
    }
    let in_transaction = scenario("BEGIN; INSERT INTO sale VALUES (:worker, 7); COMMIT", "");
    let run = counterexample(&Folder::with(&in_transaction), "a.toml -s naive");
    assert!(matches!(marked(&run, "unique_violation")[..], [sql] if sql.starts_with("INSERT")));
    let without_invariant = scenario(
        "SELECT count(*) AS n FROM sale; IF :n = 0 THEN INSERT INTO sale (who) VALUES (:worker); END IF",
        "",
    );
    let run = counterexample(&Folder::with(&without_invariant), "a.toml -s naive");
    assert!(matches!(marked(&run, "not_serializable")[..], [sql] if sql.starts_with("INSERT")));
}

#[test]
fn a_long_timeline_is_folded_and_its_command_still_replays_it() {
    let folder = Folder::with(&long_request(10));
    let report = folder.racelab("check a.toml -s naive").stdout;
    assert!(report.lines().count() <= 60 && !report.contains("SELECT seen"), "{report}");
    assert_eq!(["SELECT stock", "UPDATE item"].map(|sql| report.matches(sql).count()), [2, 2], "{report}");

    let command = shell_words::split(report.lines().last().unwrap()).unwrap().into_iter().skip(1).join(" ");
    assert!(command.contains('*'), "{command}");
    let run = &folder.json(&command)["results"][0];
    assert_eq!(
        (&run["violations"], run["steps"].as_array().unwrap().len()),
        (&json!(["lost_update"]), 2 * 32)
    );
    for command in [&command, "check a.toml -s naive"] {
        assert_eq!(
            folder.racelab(&format!("{command} --full")).stdout.matches("SELECT seen").count(),
            2 * 15
        );
    }
}

#[test]
fn a_short_timeline_stays_whole() {
    let report = Folder::with(COUNTER).racelab("check a.toml -s naive").stdout;
    assert_eq!((report.matches("SLEEP").count(), report.contains("--full")), (2, false), "{report}");
}

#[test]
fn a_repeated_entry_needs_a_count_within_the_limit() {
    for times in ["0", "x", "99999999999"] {
        let ended = Folder::with(COUNTER).racelab(&format!("replay a.toml --schedule add.1*{times}"));
        assert!(ended.code == 2 && ended.stderr.contains("from 1 to 500000"), "{}", ended.stderr);
    }
}

#[test]
fn a_strategy_with_its_own_level_has_a_verdict_at_that_level_alone() {
    let report = Folder::with(COUNTER).racelab("check a.toml -s serializable --isolation all").stdout;
    let row = report.lines().find(|line| line.starts_with(" serializable")).unwrap();
    assert_eq!(row.split_whitespace().take(4).collect_vec(), ["serializable", "*", "-", "-"], "{report}");
    assert!(report.contains("serializable fixes its own level"), "{report}");
}

#[test]
fn on_a_server_the_text_names_the_anomaly() {
    let read = "SELECT stock FROM item WHERE id = 1; IF :stock < 1 THEN REJECT 'sold out'; END IF;";
    let cases = [
        (format!("{read} LET left = :stock - 1; UPDATE item SET stock = :left WHERE id = 1"), "lost update"),
        (format!("{read} UPDATE item SET stock = :stock - 1 WHERE id = 1"), "lost update"),
        (format!("{read} UPDATE item SET stock = stock - 1 WHERE id = 1"), "check-then-act race"),
        (
            "SELECT count(*) AS n FROM sale; IF :n = 0 THEN INSERT INTO sale (who) VALUES (:worker); END IF"
                .to_owned(),
            "phantom",
        ),
    ];
    for (script, anomaly) in cases {
        let folder = Folder::with(&scenario(&script, ""));
        let run =
            &folder.json("replay a.toml -s naive --db sqlite: --schedule @server,a.1,a.2")["results"][0];
        assert_eq!(run["anomaly"], anomaly, "{script}");
        assert_eq!(marked(run, "not_serializable").len(), 1, "{script}");
    }
}
