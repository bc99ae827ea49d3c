//! `racelab advise`.

use insta::assert_snapshot;
use serde_json::json;

use crate::cli::{COUNTER, Folder};
use crate::run_command::column;

/// `occ` needs one retry fewer than there are workers, and `in_sql` lets all of them sleep at once.
fn folder() -> Folder {
    let in_sql = "script.add = 'SLEEP 100ms; UPDATE counter SET n = n + 1;'";
    let counter = COUNTER.replace(":workers", "(SELECT count(*) FROM lab.requests WHERE outcome = 'ok')");
    Folder::with(&format!("{counter}[strategy.occ]\nretries = 4\n[strategy.in_sql]\n{in_sql}"))
}

#[test]
fn the_fastest_safe_strategy_wins_and_the_others_have_reasons() {
    assert_snapshot!(folder().transcript("advise a.toml -w 10"));
}

#[test]
fn what_breaks_or_starves_has_no_rank() {
    let folder = folder();
    let report = folder.json("advise a.toml -w 300 -s naive,occ,queue");
    assert_eq!(column(&report, "strategy"), json!(["queue", "naive", "occ"]));
    assert_eq!(column(&report, "rank"), json!([1, null, null]));
    assert_eq!(report["results"][2]["load"]["verdict"], "starved");
    assert_eq!(report["winner"], folder.json("show a.toml -s queue")["results"][0]);
}

#[test]
fn a_lucky_load_does_not_excuse_a_race() {
    let ended = folder().racelab("advise a.toml -s naive --set stagger=1s");
    assert!(ended.code == 1 && ended.stdout.contains("-s serializable"), "{}", ended.stdout);
}

#[test]
fn what_is_not_proved_is_not_advised() {
    assert_eq!(folder().racelab("advise a.toml -s occ -w 3 --max-states 1").code, 3);
}

#[test]
fn more_is_considered_unless_the_strategies_are_named() {
    let considered =
        |text: &str| column(&Folder::with(text).json("advise a.toml"), "strategy").as_array().unwrap().len();
    assert_eq!(
        [considered(COUNTER), considered(&format!("strategies = ['occ', 'queue']\n{COUNTER}"))],
        [7, 2]
    );
}

#[test]
fn a_tie_goes_to_the_smaller_change() {
    let report =
        Folder::with(COUNTER).json("advise a.toml -s queue,occ,ordered,pessimistic,atomic --set stagger=1s");
    assert_eq!(column(&report, "strategy"), json!(["atomic", "pessimistic", "ordered", "occ", "queue"]));
}

#[test]
fn the_winner_comes_with_its_migration_and_duties() {
    let change = &Folder::with(COUNTER).json("advise a.toml -s occ")["change"];
    assert_eq!(
        change["migration"],
        json!(["ALTER TABLE counter ADD COLUMN version INT NOT NULL DEFAULT 0;"])
    );
    assert!(change["duties"].to_string().contains("start the request again"), "{change}");
    assert!(change["orms"][0].as_str().unwrap().contains("`lock_version`"), "{change}");
}

/// With two workers, the second waits for as long as one request works: a third of all their time.
#[test]
fn a_reason_names_the_time_that_the_winner_does_not_spend() {
    let report = folder().json("advise a.toml -w 2 -s in_sql,queue");
    let reason = report["results"][1]["reason"].as_str().unwrap();
    assert!(reason.ends_with("33% of its time goes to waits for its turn."), "{reason}");
}

#[test]
fn an_index_that_the_model_lacks_at_serializable_costs_only_that_level() {
    let folder = Folder::with(
        "setup = '''CREATE TABLE doc (id INT PRIMARY KEY, slug TEXT, n INT); CREATE INDEX ON doc USING hash (slug);
            INSERT INTO doc VALUES (1, 'a', 0)'''
        request.a.script = '''BEGIN; SELECT id, n FROM doc WHERE slug = 'a'; UPDATE doc SET n = :n + 1 WHERE id = :id'''",
    );
    let advice = folder.json("advise a.toml -s serializable,pessimistic");
    assert_eq!(column(&advice, "rank"), json!([1, null]));
    assert!(advice["results"][1]["reason"].as_str().unwrap().contains("--db postgres:"));
    let levels = folder.json("check a.toml -s pessimistic --isolation all");
    assert_eq!(column(&levels, "verdict"), json!(["safe", "safe", "n/a"]));
    assert_eq!(folder.racelab("check a.toml -s serializable").code, 2);
}
