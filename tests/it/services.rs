//! Faults, messages, timeouts, jobs and replicas, each held to arithmetic in every engine.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::cli::Folder;

const ADD: &str = "UPDATE counter SET n = n + 1;";

/// One worker of each kind, and a counter that should end at `total`. A statement takes 1 ms.
fn counter(total: u32, rest: &str) -> Folder {
    Folder::with(&format!(
        "setup = 'CREATE TABLE counter (n INT NOT NULL); INSERT INTO counter VALUES (0);'
        strategies = ['naive']
        load.workers = 1
        database = {{ latency = '1ms', statement = 0, commit = 0 }}
        invariant.total.assert = '(SELECT n FROM counter) = {total}'
        {rest}"
    ))
}

fn results(folder: &Folder, command: &str) -> Vec<Value> {
    let ended = folder.racelab(&format!("{command} --format json"));
    let mut report: Value = serde_json::from_str(&ended.stdout).expect(&ended.stderr);
    serde_json::from_value(report["results"].take()).unwrap()
}

/// Some fields of the first result.
fn fields(folder: &Folder, command: &str, names: &[&str]) -> Value {
    let result = results(folder, command).swap_remove(0);
    names.iter().map(|name| result[name].clone()).collect()
}

fn run(folder: &Folder, names: &[&str]) -> Value {
    fields(folder, "run a.toml", names)
}

fn check(folder: &Folder) -> Value {
    fields(folder, "check a.toml", &["verdict", "violations"])
}

/// The counter at the end of a schedule.
fn after(folder: &Folder, schedule: &str) -> Value {
    results(folder, &format!("replay a.toml --schedule {schedule}"))[0]["final"]["counter"][0][0].clone()
}

#[test]
fn a_crash_keeps_what_was_committed_and_no_more() {
    let script = format!("{ADD} BEGIN; {ADD} COMMIT;");
    let folder = counter(2, &format!("request.a = {{ faults.crash = 1, repeat = 1, script = '{script}' }}"));
    assert_eq!(run(&folder, &["ok", "crashed"]), json!([0, 1]));
    assert_eq!(["a!crash", "a,a,a,a!crash", "a"].map(|schedule| after(&folder, schedule)), [0, 1, 2]);
    assert_eq!(check(&folder), json!(["broken", ["total"]]));
}

#[test]
fn a_redelivery_does_the_committed_part_again() {
    let folder = counter(
        2,
        &format!(
            "request.a = {{ faults.crash = 1, on_crash = 'retry', script = '{ADD} {ADD}' }}
            strategy.naive.retries = 4"
        ),
    );
    assert_eq!(after(&folder, "a,a!crash"), 3);
    assert_eq!(run(&folder, &["retries", "crashed"]), json!([4, 1]));
}

#[test]
fn a_prepared_transaction_keeps_its_locks_through_a_crash() {
    let folder = counter(
        2,
        &format!(
            "request.a = {{ faults.crash = 1e-9, script = \"BEGIN; {ADD} PREPARE TRANSACTION 't'; COMMIT PREPARED 't';\" }}
            request.b.script = '{ADD}'"
        ),
    );
    let violations =
        |schedule| fields(&folder, &format!("replay a.toml --schedule {schedule}"), &["violations"]);
    assert_eq!([violations("a,a,a,a!crash"), violations("a,a,a,b")], [json!([["stuck"]]), json!([[]])]);
}

/// Stores how many whole seconds its clock moved over one step.
const STOPWATCH: &str = "SELECT clock_timestamp() AS first; SELECT clock_timestamp() AS second; \
    UPDATE counter SET n = round(abs(extract(epoch FROM :second - :first)));";

#[test]
fn a_pause_comes_before_each_step_and_moves_the_clock() {
    let folder = counter(
        7,
        &format!("request.a = {{ faults = {{ pause = 1, pause_for = '7s' }}, script = '{STOPWATCH}' }}"),
    );
    assert_eq!(run(&folder, &["elapsed_s", "violations"]), json!([21.003, []]));
    assert_eq!([after(&folder, "a,a!pause"), after(&folder, "a")], [7, 0]);
}

#[test]
fn a_clock_steps_back_for_its_worker() {
    let faults = "faults = { clock_step = 1, clock_step_by = '4s' }";
    let folder = counter(4, &format!("request.a = {{ {faults}, script = '{STOPWATCH}' }}"));
    assert_eq!(run(&folder, &["elapsed_s", "violations"]), json!([0.003, []]));
    assert_eq!(after(&folder, "a,a!clock_step"), 4);
}

#[test]
fn a_skewed_clock_is_behind_the_others() {
    let folder = counter(
        9,
        "request.a = { clock_skew = '-9s', script = 'SEND b(sent = now());' }
        request.b = { on = 'message', script = 'UPDATE counter SET n = round(extract(epoch FROM now() - :sent));' }",
    );
    assert_eq!(json!([run(&folder, &["violations"]), check(&folder)]), json!([[[]], ["safe", []]]));
}

const INSIST: &str =
    "TRY UPDATE counter SET n = n + 1; CATCH connection_failure THEN SLEEP 1s; RETRY; END TRY;";

#[test]
fn a_statement_whose_answer_is_lost_has_acted() {
    let folder = counter(1, &format!("request.a = {{ faults.unreachable = 0.5, script = '{INSIST}' }}"));
    assert_eq!([after(&folder, "a!unreachable"), after(&folder, "a!unreachable_after")], [1, 2]);
    assert_eq!(check(&folder), json!(["broken", ["total"]]));
}

#[test]
fn a_partition_ends_once_sleeps_outlast_it() {
    let script = "TRY SELECT n FROM counter; CATCH connection_failure THEN SLEEP 1s; RETRY; END TRY;";
    let faults = "faults = { unreachable = 0.5, unreachable_for = '2500ms' }";
    let folder = counter(0, &format!("request.a = {{ {faults}, script = '{script}' }}"));
    assert_eq!(check(&folder), json!(["safe", []]));
    let steps = results(&folder, "replay a.toml --schedule a!unreachable")[0]["steps"].clone();
    let failures = steps.as_array().unwrap().iter().filter(|step| step["outcome"] == "connection_failure");
    assert_eq!(failures.count(), 3, "at 0, 1 and 2 seconds");
}

fn messages(total: u32, faults: &str) -> Folder {
    counter(
        total,
        &format!(
            "request.a = {{ repeat = 2, script = 'BEGIN; SEND add(); ROLLBACK;' }}
            request.add = {{ on = 'message', delay = '20ms', faults = {{ {faults} }}, script = '{ADD}' }}"
        ),
    )
}

#[test]
fn a_message_comes_once_never_or_twice_on_either_engine() {
    for (faults, delivered) in [("", 2), ("drop = 1", 0), ("duplicate = 1", 4)] {
        for engine in ["sim", "threads"] {
            let command = format!("run a.toml --engine {engine}");
            let counts = fields(&messages(delivered, faults), &command, &["ok", "violations"]);
            assert_eq!(counts, json!([2 + delivered, []]), "{faults} on {engine}");
        }
    }
}

#[test]
fn a_schedule_drops_or_doubles_one_message() {
    let folder = messages(2, "drop = 0.1, duplicate = 0.1");
    assert_eq!([after(&folder, "a,a,add#1!drop"), after(&folder, "a,a,add#1!duplicate")], [1, 3]);
}

#[test]
fn a_timeout_waits_for_every_request() {
    let folder = counter(
        10,
        &format!(
            "request.a.script = 'SEND late(); SLEEP 1h; {ADD}'
            request.late = {{ on = 'message', when = 'idle', script = 'UPDATE counter SET n = n * 10;' }}"
        ),
    );
    assert_eq!(run(&folder, &["violations", "elapsed_s"]), json!([[], 3600.002]));
    assert_eq!(check(&folder), json!(["safe", []]));
}

#[test]
fn a_timeout_does_not_wait_for_a_job() {
    let folder = counter(
        5,
        "request.a.script = 'SEND late();'
        request.late = { on = 'message', when = 'idle', script = 'UPDATE counter SET n = 5;' }
        request.job = { every = '1s', script = 'SELECT n FROM counter; IF :n = 0 THEN UPDATE counter SET n = 1; END IF;' }",
    );
    assert_eq!(check(&folder), json!(["broken", ["lost_update", "total"]]));
}

#[test]
fn a_timeout_does_not_wait_for_a_replica() {
    let folder = counter(
        1,
        &format!(
            "databases.copy = {{ follows = 'main', lag = '1s' }}
            request.a.script = '{ADD} SEND late();'
            request.late = {{ on = 'message', when = 'idle', script = \"USE copy; SELECT n FROM counter; IF :n = 0 THEN USE main; {ADD} END IF;\" }}"
        ),
    );
    assert_eq!(
        json!([run(&folder, &["violations"]), check(&folder)]),
        json!([[["total"]], ["broken", ["total"]]])
    );
}

#[test]
fn a_replica_is_as_far_behind_as_its_lag() {
    let poll = "USE copy; LET n = 0; WHILE :n = 0 DO EFFECT 'look'; SELECT n FROM counter; END WHILE;";
    let folder = counter(
        1,
        &format!(
            "databases.copy = {{ follows = 'main', lag = '9500us' }}\nrequest.a.script = \"{ADD} {poll}\""
        ),
    );
    // The write acts at 0.5 ms and shows from 10 ms. The looks act at 1.5, 2.5, … 10.5 ms.
    assert_eq!(run(&folder, &["effects"]), json!([{ "look": 10 }]));
    let steps = results(&folder, "replay a.toml --schedule a,a,a,copy,a,a")[0]["steps"].clone();
    let seen: Vec<_> =
        steps.as_array().unwrap().iter().filter_map(|step| step["rows"][0][0].as_i64()).collect();
    assert_eq!(seen, [0, 1]);
}

#[test]
fn a_job_goes_round_until_it_changes_nothing() {
    let folder = counter(
        5,
        "request.a.script = 'SLEEP 2500ms;'
        request.job = { every = '1s', script = \"EFFECT 'run'; UPDATE counter SET n = n + 1 WHERE n < 5;\" }",
    );
    // Five runs add one each, one finds nothing to do, and so does one after a last leap of the clock.
    assert_eq!(run(&folder, &["requests", "effects", "violations"]), json!([1, { "run": 7 }, []]));
    assert_eq!(check(&folder), json!(["safe", []]));
}

#[test]
fn a_job_s_last_rounds_come_after_every_deadline_and_lag() {
    let folder = counter(
        2,
        &format!(
            "databases.copy = {{ follows = 'main', lag = '1h' }}
            request.a.script = '{ADD}'
            request.job = {{ every = '1s', script = 'USE copy; SELECT n AS m FROM counter; USE main; UPDATE counter SET n = 2 WHERE n = 1 AND :m = 1;' }}"
        ),
    );
    assert_eq!(json!([run(&folder, &["violations"]), check(&folder)]), json!([[[]], ["safe", []]]));
}

#[test]
fn two_workers_of_a_job_race() {
    let script = "SELECT n FROM counter; IF :n = 0 THEN UPDATE counter SET n = n + 1; END IF;";
    let folder = counter(
        1,
        &format!(
            "request.a.script = 'SLEEP 1ms;'\nrequest.job = {{ every = '1s', workers = 2, script = '{script}' }}"
        ),
    );
    assert_eq!(
        json!([run(&folder, &["violations"]), check(&folder)]),
        json!([[["total"]], ["broken", ["total"]]])
    );
}

#[test]
fn a_loop_that_waits_for_a_job_is_not_called_stuck() {
    let folder = counter(
        2,
        &format!(
            "request.a.script = '{ADD} LET n = 1; WHILE :n = 1 DO SLEEP 1s; SELECT n FROM counter; END WHILE;'
            request.job = {{ every = '1s', script = 'UPDATE counter SET n = 2 WHERE n = 1;' }}"
        ),
    );
    assert_eq!(json!([run(&folder, &["violations"]), check(&folder)]), json!([[[]], ["unknown", []]]));
    assert_eq!(after(&folder, "job"), 2);
}

const VARIED: &str = "params.step = 1\nrequest.a.script = 'UPDATE counter SET n = n + :step;'";

#[test]
fn a_strategy_has_its_own_parameters_and_faults() {
    let folder = counter(
        3,
        &format!(
            "{VARIED}\nstrategy.big.params.step = 3\nstrategy.frail = {{ params.step = 3, faults.a.crash = 1 }}"
        ),
    );
    for (command, holds) in [("run", "ok"), ("check", "safe")] {
        let results = results(&folder, &format!("{command} a.toml -s naive,big,frail"));
        let verdicts: Vec<_> = results.iter().map(|result| &result["verdict"]).collect();
        assert_eq!(verdicts, ["broken", holds, "broken"]);
    }
}

#[test]
fn a_strategy_s_mistaken_parameters_and_faults_are_refused() {
    for (mistake, message) in [
        ("strategy.naive.params.stop = 3", "unknown parameter"),
        ("strategy.naive.params.step = 3\ncheck.params.step = 2", "is set in [check.params] too"),
        ("strategy.naive.faults.b.crash = 1", "unknown request"),
        ("strategy.naive.faults.a.drop = 1", "applies only to a request that has"),
    ] {
        let ended = counter(3, &format!("{VARIED}\n{mistake}")).racelab("run a.toml");
        assert!(ended.code == 2 && ended.stderr.contains(message), "{}", ended.stderr);
    }
}

#[test]
fn each_shipped_counterexample_replays_as_broken() {
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios/services")).unwrap() {
        let folder = Folder::with(&fs::read_to_string(file.unwrap().path()).unwrap());
        for found in results(&folder, "check a.toml").iter().filter(|found| found["verdict"] == "broken") {
            let [strategy, schedule] = ["strategy", "schedule"].map(|name| found[name].as_str().unwrap());
            let command = format!("replay a.toml -s {strategy} --schedule {schedule}");
            assert_eq!(fields(&folder, &command, &["verdict"]), json!(["broken"]), "{command}");
        }
    }
}

#[test]
fn the_corners_of_time_faults_and_jobs_get_the_verdicts_that_their_first_lines_argue() {
    let ended = Folder::with("").racelab(&format!("test {}/tests/data/corners", env!("CARGO_MANIFEST_DIR")));
    assert_eq!(ended.code, 0, "{}{}", ended.stdout, ended.stderr);
}

#[test]
fn a_counterexample_is_found_again_after_a_partition_has_ended() {
    let file =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/corners/partition_ends_in_anothers_sleep.toml");
    assert_eq!(results(&Folder::with(""), &format!("check {file}"))[0]["schedule"], "a!unreachable,b,a,a");
}
