//! A batch job beside a request for one account: `check` spends states only on the row that they share.

use serde_json::{Value, json};

use crate::cli::Folder;

const EACH: &str = "FOR EACH SELECT id, n FROM account DO
    UPDATE account SET n = :n + 1 WHERE id = :id; END FOR;";

fn scenario(model: &str, rows: usize, job: &str, request: &str, rest: &str) -> Folder {
    Folder::with(&format!(
        "database.model = '{model}'\nload.workers = 1\nrequest.job.script = '''{job}'''\n\
         request.one.script = '''{request}'''\nsetup = '''CREATE TABLE account (id INT PRIMARY KEY, n INT CHECK (n < 9));
         INSERT INTO account SELECT g, 0 FROM generate_series(1, {rows}) g'''\n{rest}"
    ))
}

fn first_result(folder: &Folder, command: &str) -> Value {
    let ended = folder.racelab(&format!("{command} --format json"));
    serde_json::from_str::<Value>(&ended.stdout).expect(&ended.stderr)["results"][0].take()
}

#[test]
fn rows_that_only_the_job_touches_add_no_states() {
    let add = "SELECT n FROM account WHERE id = 20; UPDATE account SET n = :n + 1 WHERE id = 20;";
    for model in ["postgres", "mysql"] {
        for (strategy, verdict) in [("naive", "broken"), ("pessimistic", "safe"), ("occ", "safe")] {
            let [few, many] = [30, 60].map(|rows| {
                first_result(
                    &scenario(model, rows, EACH, add, ""),
                    &format!("check a.toml -s {strategy} --repeat 1"),
                )
            });
            assert_eq!((&many["verdict"], &many["states"]), (&json!(verdict), &few["states"]), "{strategy}");
        }
    }
}

/// Both requests move rows to the end of the table, but the queue never has them in together.
#[test]
fn a_job_that_has_the_queue_to_itself_adds_no_states() {
    let job = "FOR EACH SELECT id, n FROM account DO
        UPDATE account SET n = :n + 1 WHERE id = :id; SELECT max(n) FROM account; END FOR;";
    let [few, many] = [30, 60].map(|rows| {
        let folder = scenario("postgres", rows, job, "UPDATE account SET n = n + 1 WHERE n < 1", "");
        first_result(&folder, "check a.toml -s queue --repeat 1")
    });
    assert_eq!((&many["verdict"], &many["states"]), (&json!("safe"), &few["states"]));
}

/// Only a job that stops between rows 20 and 30 has locked the one and not the other. After its first stop, it
/// goes past the 19 chances that follow rows 1 to 19.
#[test]
fn a_stop_in_the_middle_of_a_long_statement_is_found_and_replays() {
    let job = "BEGIN; SELECT id FROM account ORDER BY id FOR UPDATE; RETURN;";
    let request = "SELECT 1 FROM account WHERE id = 20 FOR UPDATE SKIP LOCKED; LET first = :rows;
        SELECT 1 FROM account WHERE id = 30 FOR UPDATE SKIP LOCKED; LET second = :rows;
        SELECT 1 FROM account WHERE id = 20 FOR UPDATE SKIP LOCKED; RETURN :second * (2 - :first - :rows);";
    let never = "invariant.order.no_rows = \"SELECT 1 FROM lab.requests WHERE value = '2'\"";
    for model in ["postgres", "mysql"] {
        let folder = scenario(model, 40, job, request, never);
        let found = first_result(&folder, "check a.toml -s naive");
        assert_eq!(found["violations"], json!(["order"]), "{model}");
        let schedule = found["schedule"].as_str().unwrap();
        assert!(schedule.contains("job(@passes=19)!part"), "{schedule}");
        let replayed = first_result(&folder, &format!("replay a.toml -s naive --schedule {schedule}"));
        assert_eq!(replayed["violations"], found["violations"]);
    }
}

/// The job fails at row 30, which is private, and until then holds the lock on row 20.
#[test]
fn a_lock_that_is_held_only_within_a_failing_statement_is_met() {
    let job =
        "TRY UPDATE account SET n = CASE id WHEN 30 THEN 9 ELSE 1 END; CATCH check_violation THEN END TRY;";
    let folder = scenario("mysql", 40, job, "SELECT n FROM account WHERE id = 20 FOR UPDATE NOWAIT", "");
    assert_eq!(first_result(&folder, "check a.toml -s naive")["violations"], json!(["lock_not_available"]));
}

#[test]
fn a_replay_follows_a_loop_past_the_steps_at_which_others_are_stuck() {
    let job = format!("FOR EACH SELECT id FROM account DO {} END FOR;", "SLEEP 1ms; ".repeat(21));
    let replayed =
        first_result(&scenario("postgres", 1_000, &job, "SLEEP 1ms", ""), "replay a.toml -s naive");
    assert_eq!((&replayed["verdict"], replayed["steps"].as_array().unwrap().len()), (&json!("ok"), 21_002));
}
