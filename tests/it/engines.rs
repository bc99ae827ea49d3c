//! The shipped scenarios, and what the virtual clock and real threads must agree on.

use serde_json::json;

use crate::cli::Folder;

const DOUBLE_SUBMIT: &str = include_str!("../../scenarios/double_submit.toml");
const ENGINES: [&str; 2] = ["--engine sim", "--engine threads --speed 5"];

#[test]
fn the_shipped_scenarios_meet_their_expectations() {
    let mut command = Folder::with("").command("test scenarios");
    let output = command.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn an_edited_count_fails_the_test() {
    let folder = Folder::with(&DOUBLE_SUBMIT.replace("lost_updates = 1", "lost_updates = 2"));
    assert_eq!(folder.racelab("test a.toml").code, 1);
}

#[test]
fn of_seven_submits_six_are_lost_or_rejected() {
    for engine in ENGINES {
        let report = Folder::with(DOUBLE_SUBMIT)
            .json(&format!("run a.toml -w 7 -s naive,pessimistic,occ,queue {engine}"));
        let counts = [0, 1, 2, 3].map(|row| {
            ["ok", "rejected", "lost_updates", "retries"].map(|field| &report["results"][row][field])
        });
        assert_eq!(
            json!(counts),
            json!([[7, 0, 6, 0], [1, 6, 0, 0], [1, 6, 0, 6], [1, 6, 0, 0]]),
            "{engine}"
        );
    }
}

#[test]
fn only_a_broken_run_tells_how_often_its_effects_happened() {
    let output = Folder::with(DOUBLE_SUBMIT).output("run a.toml --engine sim -s naive,occ");
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("'bonus mail' happened 2 times."), "{output}");
    assert_eq!(words.matches("bonus mail").count(), 1, "{output}");
}

#[track_caller]
fn ends_with(violations: &[&str], ok: u64, requests: &str) {
    let folder = Folder::with(&format!(
        "setup = 'CREATE TABLE job (done BOOLEAN); INSERT INTO job VALUES (false);'\n{requests}"
    ));
    for engine in ENGINES {
        let result = &folder.json(&format!("run a.toml -s naive {engine}"))["results"][0];
        assert_eq!(json!([result["violations"], result["ok"]]), json!([violations, ok]), "{engine}");
    }
}

const POLL: &str = "request.poll.script = '''
    SELECT done FROM job; WHILE NOT :done DO SLEEP 100ms; SELECT done FROM job; END WHILE;'''";

#[test]
fn a_poll_that_nobody_answers_is_stuck() {
    ends_with(&["stuck"], 0, POLL);
}

#[test]
fn a_poll_that_is_answered_late_is_not() {
    let answer = "request.finish = { workers = 1, start = '3s', script = 'UPDATE job SET done = true;' }";
    ends_with(&[], 3, &format!("{POLL}\n{answer}"));
}

#[test]
fn a_leaked_advisory_lock_leaves_the_next_request_stuck() {
    ends_with(&["stuck"], 1, "request.leak.script = 'SELECT pg_advisory_lock(1);'");
    ends_with(&[], 2, "request.tidy.script = 'SELECT pg_advisory_lock(1); SELECT pg_advisory_unlock(1);'");
}
