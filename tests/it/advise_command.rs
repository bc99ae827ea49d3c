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
