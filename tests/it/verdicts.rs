//! Ordinary handlers, and what `check` makes of them with no help from `[check]`.

use racelab::{CheckResult, Lab, Verdict};
use serde_json::json;

use crate::cli::{COUNTER, Folder};

const SHOP: &str = "
    CREATE TABLE item (id INT PRIMARY KEY, stock INT NOT NULL, changed TIMESTAMP(6));
    CREATE TABLE orders (id SERIAL PRIMARY KEY, token UUID DEFAULT gen_random_uuid(), who INT, made TIMESTAMP DEFAULT now());
    CREATE TABLE log (id SERIAL PRIMARY KEY, order_id INT, payload JSONB);
    INSERT INTO item VALUES (1, 5, '2000-01-01'), (2, 5, '2000-01-01');
    INSERT INTO orders (who) VALUES (0);";

fn file(script: &str, rest: &str) -> String {
    format!("setup = '''{SHOP}'''\nrequest.a.script = '''{script} '''\n{rest}")
}

fn check(script: &str, rest: &str) -> CheckResult {
    Lab::from_text(&file(script, rest)).check("naive").unwrap()
}

/// The violations, having made sure that the schedule replays to the first of them.
fn violations(script: &str, rest: &str) -> Vec<String> {
    let result = check(script, rest);
    assert_ne!(result.verdict, Verdict::Unknown, "{:?}", result.notes);
    if let Some(schedule) = &result.schedule {
        let replayed =
            Folder::with(&file(script, rest)).json(&format!("replay a.toml -s naive --schedule {schedule}"));
        assert_eq!(replayed["results"][0]["violations"][0], json!(result.violations[0]), "{schedule}");
    }
    result.violations
}

const TWO: &str = "load.workers = 2";
const NONE: [&str; 0] = [];

#[test]
fn another_databases_keyword_is_a_name() {
    let script = "SELECT stock top, id sort FROM item settings WHERE settings.id = 1;
        SELECT top FROM (SELECT :top AS top) sample; UPDATE item SET stock = :top - :sort WHERE id = 1;";
    assert_eq!(violations(script, TWO), ["lost_update"]);
}

#[test]
fn ids_tokens_and_times_in_another_order_are_no_race() {
    let script = "INSERT INTO orders (who) VALUES (:worker) RETURNING id, token; SLEEP 1s;
        INSERT INTO log (order_id, payload) VALUES (:id, jsonb_build_object('token', :token, 'at', now()));";
    assert_eq!(violations(script, TWO), NONE);
}

/// The two workers differ only in what their sessions remember, so a search may have them in either order.
#[test]
fn a_violation_has_its_timeline_though_workers_tie_in_the_canonical_order() {
    let result = Lab::from_text(
        "database.model = 'mysql'\ndatabase.isolation = 'read uncommitted'
        setup = '''CREATE TABLE item (id INT PRIMARY KEY, n INT); INSERT INTO item VALUES (1, 1), (2, 2);
            CREATE TABLE entry (id SERIAL PRIMARY KEY, item_id INT, n INT, FOREIGN KEY (item_id) REFERENCES item (id));'''
        request.add = { workers = 2, script = '''INSERT INTO entry (item_id, n) VALUES (1, 3); SELECT LAST_INSERT_ID() AS id;
            UPDATE entry SET n = 4 WHERE id = :id; SELECT n FROM item WHERE id = 2 FOR UPDATE; RETURN :n;''' }
        request.look = { workers = 1, script = 'SELECT n FROM item WHERE id = 1 FOR UPDATE;' }
        invariant.one_entry.assert = '(SELECT count(*) FROM entry) < 2'",
    );
    assert!(result.check("naive").unwrap().schedule.is_some());
}

#[test]
fn a_reference_to_another_requests_row_is_a_race() {
    let script =
        "INSERT INTO orders (who) VALUES (:worker); INSERT INTO log (order_id) SELECT max(id) FROM orders;";
    assert_eq!(violations(script, TWO), ["not_serializable"]);
    assert_eq!(violations(script, &format!("{TWO}\nallow = ['not_serializable']")), NONE);
}

#[test]
fn a_rejection_without_a_trace_is_no_race() {
    let script =
        "BEGIN; SELECT pg_try_advisory_xact_lock(1) AS mine; IF NOT :mine THEN REJECT 'busy'; END IF;
        UPDATE item SET stock = stock + 1 WHERE id = 1; COMMIT;";
    assert_eq!(violations(script, TWO), NONE);
}

#[test]
fn an_outcome_is_held_against_the_same_inputs() {
    // With a 1 and a 2, a serial order would leave two rows as well.
    let script =
        "SELECT count(*) AS taken FROM log; IF :taken = 0 THEN INSERT INTO log (order_id) VALUES (1); END IF;
        IF :n = 2 THEN INSERT INTO log (order_id) VALUES (1); END IF;";
    let folder = Folder::with(&file(script, "request.a.inputs.n = 'random(1, 2)'"));
    let replayed = folder.json("replay a.toml -s naive --schedule a.1(n=1),a.2(n=1)");
    assert_eq!(replayed["results"][0]["violations"], json!(["not_serializable"]));
}

#[test]
fn a_stale_write_that_ends_like_a_serial_order_is_no_lost_update() {
    let script =
        "SELECT stock FROM item WHERE id = 1; UPDATE item SET stock = greatest(:stock, 9) WHERE id = 1;";
    for rest in ["", "invariant.filled.assert = '(SELECT stock FROM item WHERE id = 1) = 9'"] {
        assert_eq!(violations(script, rest), NONE);
    }
}

#[test]
fn a_message_that_overlaps_its_twin_is_judged_too() {
    let mail = "request.mail = { on = 'message', script = '''SELECT stock FROM item WHERE id = 1;
        IF :stock > 0 THEN EFFECT 'mail'; UPDATE item SET stock = 0 WHERE id = 1; END IF; ''' }";
    assert_eq!(violations("SEND mail();", mail), ["not_serializable"]);
}

#[test]
fn a_stale_replica_or_a_late_message_is_no_serial_order() {
    let from_replica =
        "USE copy; SELECT stock FROM item WHERE id = 1; USE main; UPDATE item SET stock = 0 WHERE id = 1;
        IF :stock > 0 THEN EFFECT 'ship'; END IF;";
    assert_eq!(
        check(from_replica, "databases.copy.follows = 'main'\nload = { workers = 1, repeat = 2 }").verdict,
        Verdict::Broken
    );
    let by_message = "SELECT stock FROM item WHERE id = 1; IF :stock > 0 THEN SEND ship(); END IF;";
    let ship = "request.ship = { on = 'message', script = \"UPDATE item SET stock = 0 WHERE id = 1; EFFECT 'ship'\" }";
    assert_eq!(violations(by_message, ship), ["not_serializable"]);
}

#[test]
fn an_invariant_that_counts_on_the_load_is_held_to_the_load() {
    let add = "UPDATE item SET stock = stock + 1 WHERE id = 1;";
    for (workers, stock) in [("", 7), ("load.workers = 5", 10)] {
        let result = check(
            add,
            &format!("{workers}\ninvariant.all.assert = '(SELECT max(stock) FROM item) = {stock}'"),
        );
        assert_eq!(
            (result.verdict, result.scope),
            (Verdict::Safe, format!("{} workers × 1 request", stock - 5))
        );
    }
    assert_eq!(
        violations(add, "load.workers = 5\ninvariant.never.assert = '(SELECT max(stock) FROM item) = 5'"),
        ["never"]
    );
}

#[test]
fn a_request_that_waits_for_another_kind_is_not_stuck_without_it() {
    let poll = "LET id = NULL; WHILE :id IS NULL DO SELECT id FROM item WHERE stock = 0; END WHILE;";
    assert_eq!(violations(poll, "request.b.script = 'UPDATE item SET stock = 0 WHERE id = 1'"), NONE);
}

#[test]
fn a_loop_that_draws_codes_and_uses_up_ids_ends() {
    let script =
        "WHILE true DO INSERT INTO orders (who) VALUES (random(100000, 999999)) ON CONFLICT DO NOTHING;
        IF :rows = 1 THEN BREAK; END IF; END WHILE;";
    let rest = format!("{TWO}\nstrategy.naive.setup = 'CREATE UNIQUE INDEX code ON orders (who)'");
    assert_eq!(violations(script, &rest), NONE);
}

#[test]
fn safe_names_the_guard_that_never_turned() {
    let script = "SELECT stock FROM item WHERE id = 1; IF :stock > 9 THEN REJECT 'full'; END IF;";
    assert!(check(script, "").notes[0].contains("`REJECT 'full'` in a"));
}

#[test]
fn a_time_is_a_token_only_in_microseconds() {
    let script = |stamp: &str| {
        format!(
            "SELECT stock, changed FROM item WHERE id = 1;
            UPDATE item SET stock = :stock + 1, changed = {stamp} WHERE id = 1 AND changed = :changed;
            IF :rows = 0 THEN RETRY; END IF;"
        )
    };
    assert_eq!(violations(&script("now()"), TWO), NONE);
    assert_eq!(violations(&script("date_trunc('second', now())"), TWO), ["lost_update"]);
}

#[test]
fn two_readings_may_fall_in_different_seconds() {
    let script = "UPDATE item SET changed = date_trunc('second', now()) WHERE id = :worker;";
    let rest = format!("{TWO}\ninvariant.same.assert = '(SELECT count(DISTINCT changed) FROM item) = 1'");
    assert_eq!(violations(script, &rest), ["same"]);
}

#[test]
fn a_schedule_without_a_heading_keeps_the_clock_still() {
    let folder =
        Folder::with(&file("UPDATE item SET changed = now() WHERE id = :worker AND changed < now();", ""));
    let are_equal = |schedule: &str| {
        let rows = &folder.json(&format!("replay a.toml -s naive --schedule {schedule}"))["results"][0]["final"]
            ["item"];
        rows[0][2] == rows[1][2]
    };
    assert_eq!(["a.1,a.2", "@clock,a.1,a.2"].map(are_equal), [true, false]);
}

#[test]
fn a_heading_is_held_to_the_scenario() {
    for (heading, complaint) in
        [("@workers(b=2)", "request"), ("@after(a=0)", "from 1 to"), ("@worker", "@workers")]
    {
        let ended =
            Folder::with(&file("SLEEP 1s;", "")).racelab(&format!("replay a.toml --schedule {heading}"));
        assert!(ended.code == 2 && ended.stderr.contains(complaint), "{}", ended.stderr);
    }
}

#[test]
fn endless_retries_that_use_up_ids_still_get_a_verdict() {
    let order = |first, second| {
        format!(
            "BEGIN; INSERT INTO log (order_id) VALUES (1); UPDATE item SET stock = stock + 1 WHERE id = {first};
            UPDATE item SET stock = stock + 1 WHERE id = {second}; COMMIT;"
        )
    };
    let rest = format!(
        "load.workers = 1\nrequest.b.script = '''{}'''\nstrategy.naive.retry_on = ['deadlock_detected']",
        order(2, 1)
    );
    let result = check(&order(1, 2), &rest);
    assert_eq!(
        (result.verdict, result.rests_on),
        (Verdict::Safe, vec!["retries on deadlock_detected".to_owned()])
    );
}

#[test]
fn a_retry_that_charges_again_is_never_advised() {
    let script = "SELECT stock FROM item WHERE id = 1; EFFECT 'charge'; UPDATE item SET stock = :stock + 1 WHERE id = 1;";
    let invariants = ["(SELECT min(stock) FROM item) > 0", "(SELECT count(*) FROM lab.effects) > 0"];
    for (claim, verdict) in invariants.into_iter().zip(["broken", "safe"]) {
        let folder = Folder::with(&file(script, &format!("{TWO}\ninvariant.other.assert = '{claim}'")));
        let occ = &folder.json("advise a.toml -s queue,occ")["results"][1];
        assert_eq!((&occ["strategy"], &occ["rank"]), (&json!("occ"), &json!(null)));
        assert_eq!(occ["check"]["verdict"], verdict);
    }
}

#[test]
fn an_unknown_is_neither_blessed_nor_passed_over() {
    let folder = Folder::with(COUNTER);
    let blessed = folder.racelab("test a.toml -s queue --bless --max-states 1").stdout;
    assert!(blessed.contains("without `check`"), "{blessed}");
    let pinned = Folder::with(&format!("{COUNTER}[expect.queue]\ncheck = 'safe'"));
    assert_eq!(pinned.racelab("test a.toml --bless --max-states 1").code, 1);
    assert_eq!(pinned.racelab("test a.toml").code, 0);
    let advised = folder.racelab("advise a.toml -s queue --max-states 1").stdout;
    assert!(advised.contains("could not tell") && !advised.contains("No strategy is safe"), "{advised}");
}
