//! `racelab sweep`.

use insta::assert_snapshot;
use serde_json::json;

use crate::cli::{COUNTER, Folder};
use crate::run_command::column;

/// Nobody waits for `steady`, which serves 4 a second for each worker. A queue serves 10 in all.
fn folder() -> Folder {
    Folder::with(&format!(
        "{COUNTER}[strategy.steady]\nscript.add = 'SLEEP 250ms; UPDATE counter SET n = n + 1;'"
    ))
}

#[test]
fn table_chart_and_sentences() {
    assert_snapshot!(folder().output("sweep a.toml -s naive,queue,steady --vary workers=1..8:x2"));
}

#[test]
fn the_lead_changes_where_arithmetic_says_and_never_goes_to_a_broken_run() {
    let report = folder().json("sweep a.toml -s naive,queue,steady --vary workers=2..4");
    let overtaking = json!({"strategy": "steady", "overtaken": "queue", "behind_at": {"workers": 2}, "ahead_at": {"workers": 3}});
    assert_eq!(report["overtakes"], json!([overtaking]));
    assert_eq!(column(&report, "best"), json!([false, true, false, false, false, true, false, false, true]));
}

#[test]
fn for_latency_less_is_better() {
    let report = folder().json("sweep a.toml -s queue,steady --vary workers=2,3 --metric p99");
    assert_eq!(column(&report, "best"), json!([true, false, false, true]));
}

#[test]
fn each_point_is_the_run_of_its_settings() {
    let folder = folder();
    let mut report =
        folder.json("sweep a.toml -s occ --seed 3 --vary workers=2,5 --vary backoff=none,full_jitter");
    let last = report["results"][3].as_object_mut().unwrap();
    assert_eq!(last.remove("point").unwrap(), json!({"workers": 5, "backoff": "full_jitter"}));
    last.remove("best");
    assert_eq!(
        json!(last),
        folder.json("run a.toml -s occ --seed 3 -w 5 --set backoff=full_jitter")["results"][0]
    );
}

#[test]
fn csv_has_a_column_for_each_axis() {
    let output =
        folder().output("sweep a.toml -s occ --vary model=postgres,mysql --vary repeat=1 --format csv");
    let starts: Vec<_> =
        output.lines().map(|line| line.split(',').take(2).collect::<Vec<_>>().join(",")).collect();
    assert_eq!(starts, ["point.model,point.repeat", "postgres,1", "mysql,1"]);
}

#[test]
fn bad_axes() {
    let folder = folder();
    let axes = [
        "workers",
        "workers=8..1",
        "wrokers=1",
        "workers=1,0",
        "cores=1 --vary cores=2",
        "cores=1..50 --vary repeat=1..50",
    ];
    assert_snapshot!(axes.map(|axis| folder.transcript(&format!("sweep a.toml --vary {axis}"))).join("\n"));
}
