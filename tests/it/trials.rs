//! `racelab run --trials`.

use insta::assert_snapshot;
use serde_json::json;

use crate::cli::{COUNTER, Folder};

/// Each of two workers picks one of four rows, so they collide in a quarter of the runs.
const COLLISION: &str = r#"
setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT id, 0 FROM generate_series(1, 4) AS id;"
[request.add]
inputs.id = "random(1, 4)"
script = "SELECT n FROM t WHERE id = :id; SLEEP 1s; UPDATE t SET n = :n + 1 WHERE id = :id;"
"#;

#[test]
fn the_rate_approaches_the_true_chance() {
    let report = Folder::with(COLLISION).json("run a.toml -s naive,occ --trials 1000");
    let [naive, occ] = [0, 1].map(|row| &report["results"][row]["trials"]);
    let [low, high] = ["low", "high"].map(|end| naive["broken_interval"][end].as_f64().unwrap());
    let (rate, standard_error) = (naive["broken_rate"].as_f64().unwrap(), (0.25 * 0.75 / 1000.0_f64).sqrt());
    assert!((rate - 0.25).abs() < 4.0 * standard_error, "{naive}");
    assert!((low..high).contains(&rate) && high - low < 5.0 * standard_error, "{naive}");
    assert_eq!(naive["violations"], json!({"lost_update": naive["broken"]}));
    assert_eq!(json!([occ["broken"], occ["first_broken_seed"]]), json!([0, null]));
    assert_eq!(occ["retries"]["mean"], rate);
}

#[test]
fn each_trial_is_the_run_of_its_seed() {
    let folder = Folder::with(COLLISION);
    let alone = |seed: u64| folder.json(&format!("run a.toml -s naive --seed {seed}"))["results"][0].take();
    let mut result = folder.json("run a.toml -s naive --seed 7 --trials 40")["results"][0].take();
    let trials = result.as_object_mut().unwrap().remove("trials").unwrap();
    assert_eq!(result, alone(7));
    assert_eq!(
        trials["first_broken_seed"],
        (7..47).find(|&seed| alone(seed)["verdict"] == "broken").unwrap()
    );
}

#[test]
fn table_and_refusals() {
    let folder = Folder::with(&format!("engine = 'threads'\n{COUNTER}"));
    let flags = ["20", "1 -s occ --format markdown", "0", "5 --engine threads"];
    assert_snapshot!(
        flags.map(|flags| folder.transcript(&format!("run a.toml --trials {flags}"))).join("\n")
    );
}
