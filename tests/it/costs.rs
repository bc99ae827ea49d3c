//! The cost model, against arithmetic, queueing theory and a published simulator.

use serde_json::Value;

use crate::cli::Folder;

const RETRY_STORM: &str = include_str!("../../scenarios/retry_storm.toml");
const FREE: &str = "latency = 0\nstatement = 0\ncommit = 0\ndeadlock_check = 0";
const READ: &str = "SELECT n FROM t WHERE id = 1;";
const WRITE: &str = "UPDATE t SET n = n + 1 WHERE id = 1;";

/// The result of a script on a database where only what the flags name takes time.
fn run(script: &str, flags: &str) -> Value {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0);";
    let file = format!(
        "setup = '{setup}'\nstrategies = ['naive']\n[database]\n{FREE}\n[request.r]\nscript = '''{script}'''"
    );
    Folder::with(&file).json(&format!("run a.toml {flags}"))["results"][0].take()
}

fn figure(result: &Value, path: &str) -> f64 {
    path.split('.').fold(result, |value, key| &value[key]).as_f64().unwrap()
}

#[track_caller]
fn assert_within(share: f64, found: f64, wanted: f64) {
    assert!((found - wanted).abs() <= share * wanted, "{found} is not within {share} of {wanted}");
}

#[track_caller]
fn assert_figures(result: &Value, figures: &[(&str, f64)]) {
    for &(path, wanted) in figures {
        assert_within(1e-9, figure(result, path), wanted);
    }
}

#[test]
fn a_connection_is_held_for_a_transaction_or_else_for_a_statement() {
    let flags = "-w 6 --set connections=2";
    let held = run(&format!("BEGIN; {READ} SLEEP 1s; COMMIT;"), flags);
    assert_figures(&held, &[("elapsed_s", 3.0), ("time_s.pool_wait", 2.0 * (1.0 + 2.0))]);
    let returned = run(&format!("{READ} SLEEP 1s; {READ}"), flags);
    assert_figures(&returned, &[("elapsed_s", 1.0), ("time_s.pool_wait", 0.0)]);
}

#[test]
fn statements_share_the_cores_but_not_the_network() {
    let result = run(READ, "-w 12 --set cores=4 --set statement=1s --set latency=10s");
    assert_figures(&result, &[("elapsed_s", 10.0 + 3.0), ("latency_s.mean", 10.0 + 2.0)]);
}

#[test]
fn a_flush_holds_its_locks_and_a_plain_read_has_none() {
    let flags = "-w 4 --set commit=1s";
    assert_figures(&run(WRITE, flags), &[("elapsed_s", 4.0), ("time_s.lock_wait", 1.0 + 2.0 + 3.0)]);
    assert_figures(&run("UPDATE t SET n = 1 WHERE id = :worker;", flags), &[("elapsed_s", 1.0)]);
    assert_figures(&run("SELECT n FROM t WHERE id = 1 FOR UPDATE;", flags), &[("elapsed_s", 4.0)]);
    assert_figures(&run(READ, flags), &[("elapsed_s", 0.0)]);
}

#[test]
fn a_deadlock_lasts_until_its_timer() {
    let script = "BEGIN; UPDATE t SET n = 1 WHERE id = :worker; SLEEP 2s; UPDATE t SET n = 1 WHERE id = 3 - :worker; COMMIT;";
    for (flags, timer) in [("", 1.0), ("--set deadlock_timeout=5s", 5.0), ("--model mysql", 0.0)] {
        assert_figures(&run(script, flags), &[("elapsed_s", 2.0 + timer), ("deadlocks", 1.0), ("ok", 1.0)]);
    }
}

#[test]
fn a_waiting_room_admits_so_many_at_a_time() {
    let result = run("SLEEP 1s;", "-w 9 --set admit=3");
    assert_figures(&result, &[("elapsed_s", 3.0), ("time_s.queue_wait", 3.0 * (1.0 + 2.0))]);
}

#[test]
fn the_hottest_row_has_all_the_waits() {
    let hot = run(WRITE, "-w 4 --set commit=1s")["hot_rows"][0].take();
    assert_figures(&hot, &[("waits", 3.0), ("wait_s", 1.0 + 2.0 + 3.0)]);
}

#[test]
fn every_second_of_latency_is_booked_once() {
    let script = format!("{READ} SLEEP 1s; UPDATE t SET n = :n + 1 WHERE id = 1;");
    let costs = "--set latency=10ms --set commit=50ms --set connections=2 --set admit=4";
    let result = run(&script, &format!("-s occ -w 6 --set backoff=full_jitter {costs}"));
    let parts = ["working", "lock_wait", "pool_wait", "queue_wait", "backoff", "wasted"];
    let parts = parts.map(|part| figure(&result["time_s"], part));
    assert!(parts.iter().all(|&seconds| seconds > 0.0), "{parts:?}");
    assert_within(1e-9, parts.iter().sum(), 6.0 * figure(&result, "latency_s.mean"));
    // An attempt that counts is two round trips, the sleep and the flush.
    assert_within(1e-9, parts[0], 6.0 * 1.07);
}

#[test]
fn poisson_arrivals_at_a_queue_match_m_m_1() {
    let (arrivals, services) = (50.0, 100.0);
    // The requests wait in the queue when there are many workers, and for the worker when there is one.
    for load in ["-s queue -w 100 --repeat 1000", "-w 1 --repeat 100000"] {
        let result = run("SLEEP exponential(10ms);", &format!("{load} --set rate={arrivals}"));
        assert_within(0.03, figure(&result, "latency_s.mean"), 1.0 / (services - arrivals));
        assert_within(0.03, figure(&result, "throughput"), arrivals);
    }
}

#[test]
fn zipf_favours_the_first_by_the_harmonic_number() {
    let result = run("IF zipf(4, 1) > 1 THEN REJECT 'cold'; END IF;", "-w 1 --repeat 20000");
    assert_within(0.03, figure(&result, "ok"), 20_000.0 / (1.0 + 1.0 / 2.0 + 1.0 / 3.0 + 1.0 / 4.0));
}

/// The expected figures are means of 100 trials of aws-samples/aws-arch-backoff-simulator.
#[test]
fn the_backoffs_match_the_reference_simulator() {
    let folder = Folder::with(RETRY_STORM);
    for (strategy, writes, seconds) in [
        ("occ", 2426.0, 2.03),
        ("exponential", 1846.0, 63.3),
        ("equal_jitter", 813.0, 6.54),
        ("full_jitter", 796.0, 4.91),
        ("decorrelated", 999.0, 4.78),
    ] {
        let report = folder.json(&format!("run a.toml -s {strategy} --set retries=1000 --trials 30"));
        let trials = &report["results"][0]["trials"];
        assert_within(0.1, 100.0 + figure(trials, "retries.mean"), writes);
        assert_within(0.1, figure(trials, "elapsed_s.mean"), seconds);
    }
}
