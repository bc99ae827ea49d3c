//! The search's shortcuts change no answer: on random scripts, the reduced search finds what the
//! unreduced one finds, what a search with no shortcut at all finds, and whatever a simulation finds.

use std::collections::BTreeSet;

use super::plain_search;
use crate::analysis::{CheckResult, LOST_UPDATE, STUCK, Verdict};
use crate::experiment::Experiment;
use crate::handler::EPOCH;
use crate::scenario::Scenario;
use crate::scheduler::check::{self, Options};
use crate::scheduler::schedule::Schedule;
use crate::scheduler::stepwise::Rules;
use crate::scheduler::timed::Load;
use crate::scheduler::{Progress, replay, sim};
use crate::sql::Dialect;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

pub const SETUP: &str =
    "CREATE TABLE item (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO item VALUES (1, 1), (2, 2), (3, 4);
    CREATE TABLE tag (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO tag VALUES (2, 1);
    CREATE TABLE stamp (id INT PRIMARY KEY, at TIMESTAMP(6) NULL); INSERT INTO stamp VALUES (1, NULL);";

/// `?` stands for a row's key.
pub const ON_ROWS: &[&str] = &[
    "SELECT n FROM item WHERE id = ?;",
    "SELECT n FROM item WHERE id = ? FOR UPDATE;",
    "SELECT n FROM item WHERE id = ? FOR UPDATE;",
    "SELECT n FROM item WHERE id = ? FOR SHARE;",
    "SELECT n FROM item WHERE id = ? FOR KEY SHARE;",
    "UPDATE item SET n = :n * 2 + 1 WHERE id = ?;",
    "UPDATE item SET n = :n + 5 WHERE id = ?;",
    "UPDATE item SET n = n * 3 WHERE id = ?;",
    "UPDATE item SET n = n + 7 WHERE id = ? AND n < 4;",
    "SELECT n FROM item WHERE id = ? FOR UPDATE; UPDATE item SET n = :n * 2 WHERE id = ?;",
];

pub const ON_TABLES: &[&str] = &[
    "SELECT sum(n) AS n FROM item;",
    "UPDATE item SET n = n + 1 WHERE n > 1;",
    "SELECT n FROM item WHERE n < 3 ORDER BY id FOR UPDATE;",
    "SELECT n FROM item LIMIT 1 OFFSET 1;",
    "UPDATE item SET n = n * 2 WHERE id IN (SELECT id FROM tag);",
    "INSERT INTO item VALUES (? + 3, 1);",
    "INSERT INTO tag VALUES (?, :n);",
    "DELETE FROM tag WHERE id = ?;",
    "SELECT n AS m FROM tag WHERE id = ? FOR UPDATE;",
    "INSERT INTO tag SELECT ? + 10, 3 WHERE NOT EXISTS (SELECT 1 FROM tag WHERE n = 3);",
    "IF :n > 2 THEN REJECT 'large'; END IF;",
    "LET n = :n + random(0, 1);",
    "SLEEP 1ms;",
];

/// For a `tag` whose `n` is unique, so that one row's write is several steps.
const ON_TWO_KEYS: &[&str] = &[
    "INSERT INTO tag VALUES (?, ?);",
    "INSERT INTO tag VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET n = tag.n + 1;",
    "UPDATE tag SET n = ? + 1 WHERE id = 2;",
    "UPDATE tag SET n = 3 WHERE n = 1;",
    "DELETE FROM tag WHERE id = ?;",
    "DELETE FROM tag WHERE n = ?;",
    "UPDATE item SET n = n * 3 WHERE id = ?;",
];

/// For `entry`, whose rows have serial ids and refer to `item`, and for `token` and `audit`, which may be logs.
const ON_RELATIONS: &[&str] = &[
    "INSERT INTO entry (item_id, n) VALUES (?, :n + 1);",
    "INSERT INTO entry (item_id, n) VALUES (?, 2);",
    "INSERT INTO entry (item_id, n) VALUES (?, 1), (2, :n);",
    "INSERT INTO entry (item_id, n) VALUES (?, 3) RETURNING id; UPDATE entry SET n = 4 WHERE id = :id;",
    "INSERT INTO token VALUES (gen_random_uuid(), :n);",
    "LET t = gen_random_uuid(); INSERT INTO token VALUES (:t, 1); SELECT n FROM token WHERE id = :t;",
    "INSERT INTO audit (n) VALUES (:n);",
    "INSERT INTO vote (item_id) VALUES (?) ON CONFLICT DO NOTHING; LET n = :n + :rows;",
    "TRY INSERT INTO vote (item_id) VALUES (?); CATCH unique_violation THEN REJECT 'again'; END TRY;",
    "SELECT item_id AS n FROM vote LIMIT 1 FOR UPDATE;",
    "SELECT max(id) AS n FROM vote;",
    "SELECT count(*) AS n FROM entry WHERE item_id = ?;",
    "SELECT coalesce(sum(n), 0) AS n FROM token;",
    "SELECT n FROM entry ORDER BY id DESC LIMIT 1;",
    "SELECT id AS unused, n AS unneeded FROM entry;",
    "SELECT label AS n, n AS unused FROM item WHERE id = ?;",
    "UPDATE entry SET item_id = ? WHERE id = 1;",
    "DELETE FROM item WHERE id = 3;",
    "INSERT INTO item (id, n) VALUES (4, 1); INSERT INTO entry (item_id, n) VALUES (4, 1);",
];

const RELATIONS: &str = "ALTER TABLE item ADD COLUMN label INT NOT NULL DEFAULT 1;
    CREATE TABLE entry (id SERIAL PRIMARY KEY, item_id INT, n INT, at TIMESTAMP DEFAULT now(),
        FOREIGN KEY (item_id) REFERENCES item (id) ACTION);
    INSERT INTO entry (item_id, n) VALUES (1, 1);
    CREATE TABLE token (id UUID PRIMARY KEY, n INT); CREATE TABLE audit (id SERIAL PRIMARY KEY, n INT);
    CREATE TABLE vote (id SERIAL PRIMARY KEY, item_id INT UNIQUE);";

/// For an `item` of ten rows, most of which only these touch. Row 9 takes no more than 20.
const IN_BATCHES: &[&str] = &[
    "FOR EACH SELECT id, n FROM item ORDER BY id DO UPDATE item SET n = :n + 1 WHERE id = :id; END FOR;",
    "FOR EACH SELECT id FROM item ORDER BY id DESC DO UPDATE item SET n = n * 3 WHERE id = :id; END FOR;",
    "FOR EACH SELECT id FROM item ORDER BY id FOR UPDATE DO UPDATE item SET n = n + :id WHERE id = :id; END FOR;",
    "FOR EACH SELECT id FROM item ORDER BY id DO SELECT n + :n AS n FROM item WHERE id = :id FOR SHARE; END FOR;",
    "FOR EACH SELECT id, n FROM item DO UPDATE item SET n = :n + 2 WHERE id = :id; END FOR;",
    "UPDATE item SET n = n + 1 WHERE id > 1; SELECT n FROM item LIMIT 1 OFFSET 8;",
    "SELECT n FROM item ORDER BY id DESC FOR UPDATE;",
    "SELECT n FROM item WHERE n < 4 ORDER BY id FOR UPDATE SKIP LOCKED; LET n = :rows;",
    "UPDATE item SET n = n * 3 WHERE n > 1;",
];

const WITHOUT_WAITING: &[&str] = &[
    "SELECT n FROM item WHERE id = ? FOR UPDATE NOWAIT;",
    "SELECT 1 FROM item WHERE id = ? FOR UPDATE SKIP LOCKED; LET n = :n * 2 + :rows;",
];

const ACROSS_SERVICES: &[&str] = &[
    "SEND note(k = ?, m = :n);",
    "SEND late(k = ?);",
    "USE side; UPDATE box SET n = n * 2 + :n WHERE id = 1; USE main;",
    "USE side; SELECT n FROM box WHERE id = 1; USE main;",
    "USE side; BEGIN; SELECT n AS m FROM box WHERE id = 1; SELECT n + :m AS n FROM box WHERE id = 2; USE main;",
    "USE side; UPDATE box SET n = n + 3 WHERE id = 2; USE main;",
    "USE copy; SELECT n FROM item WHERE id = ?; USE main;",
];

const SERVICES: &str = r#"
databases.side.setup = "CREATE TABLE box (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO box VALUES (1, 1), (2, 1);"
databases.copy = { follows = "main", lag = "2ms" }
request.note = { on = "message", script = "UPDATE item SET n = n * 2 + 1 WHERE id = :k;" }
request.late = { on = "message", when = "idle", script = "UPDATE item SET n = n * 5 WHERE id = :k;" }
request.never = { start = "1s", script = "IF 1 = 0 THEN SEND note(k = 1, m = 1); SEND late(k = 1); END IF;" }
"#;

/// `SECONDS` stands for the seconds since the run began, up to 5.
const IN_TIME: &[&str] = &[
    "SLEEP 1s;",
    "LET n = :n + SECONDS;",
    "SELECT n + SECONDS AS n FROM item WHERE id = ?;",
    "UPDATE item SET n = n * 2 + SECONDS WHERE id = ?;",
];

/// These tell one tick of the clock from the next, and a short sleep from a long one.
const IN_FINE_TIME: &[&str] = &[
    "SLEEP uniform(1s, 2s);",
    "UPDATE stamp SET at = current_timestamp(6) WHERE id = 1;",
    "LET t = current_timestamp(6); SELECT count(*) AS n FROM stamp WHERE at > :t;",
];

const JOBS_AND_CLOCK_FAULTS: &[&str] = &[
    "request.r0.faults = { pause = 0.1, pause_for = '2s' }",
    "request.r1.faults = { clock_step = 0.1, clock_step_by = '1s' }",
    "request.job = { every = '1s', script = 'UPDATE item SET n = n * 2 WHERE id = 1 AND n % 2 = 1;' }",
    "request.job = { every = '1s', faults.crash = 0.1, script = 'SELECT n FROM item WHERE id = 2; \
        IF :n % 2 = 1 THEN UPDATE item SET n = :n + 1 WHERE id = 2; UPDATE item SET n = n + 1 WHERE id = 3; END IF;' }",
];

/// Each end state falls into one of this many classes, and breaks the invariant of its class. So
/// the violations tell which ends were reached.
const CLASSES: usize = 11;

/// Larger cases are drawn again, so that the tests stay quick.
const UNREDUCED_STATES: usize = 4000;

/// A search with no shortcut meets so many more states that it has to leave the larger cases out.
const PLAIN_STATES: usize = 1500;

pub fn script(statements: Vec<&'static str>) -> impl Strategy<Value = String> {
    let statement = (select(statements), select(vec!["1", "1", "2", "3", ":worker"]));
    let statement = statement.prop_map(|(sql, key)| sql.replace('?', key));
    (prop::collection::vec(statement, 1..=3), any::<bool>()).prop_map(|(statements, is_transaction)| {
        let (begin, commit) = if is_transaction { ("BEGIN;", "COMMIT;") } else { ("", "") };
        format!("LET n = 0; {begin} {} {commit} RETURN :n;", statements.join(" "))
    })
}

fn scenario(statements: Vec<&'static str>, extra: &'static [&'static str]) -> impl Strategy<Value = String> {
    let levels = select(vec![
        "read uncommitted",
        "read committed",
        "read committed",
        "read committed",
        "repeatable read",
        "serializable",
    ]);
    let scripts = prop::collection::vec(script(statements), 2..=3);
    (scripts, select(vec!["postgres", "mysql"]), levels, any::<bool>(), select(extra)).prop_map(|(scripts, model, level, has_twin, extra)| {
        let requests = scripts.iter().enumerate().map(|(place, script)| {
            let workers = 1 + usize::from(has_twin && place == 0 && scripts.len() == 2);
            format!("request.r{place}.workers = {workers}\nrequest.r{place}.script = \"{script}\"")
        });
        let side = if extra.contains("databases.side") { "+ (SELECT sum(n) FROM side.box)" } else { "" };
        let class = format!(
            "((SELECT sum(id * n) FROM item) + (SELECT coalesce(sum(id * 3 + n), 0) FROM tag) {side} \
             + (SELECT coalesce(sum(ascii(value) * 2), 0) FROM lab.requests)) % {CLASSES}"
        );
        let invariants = (0..CLASSES).map(|k| format!("invariant.class_{k}.assert = \"{class} <> {k}\""));
        let text = format!(
            "setup = '''{SETUP}'''\nstrategies = ['naive']\nload.workers = 1\ncheck.repeat = 1\ndatabase = {{ model = '{model}', isolation = '{level}', latency = 'exponential(1ms)' }}\n{}\n{extra}",
            requests.chain(invariants).join("\n"),
        );
        if model == "mysql" { text.replace("KEY SHARE", "SHARE") } else { text }
    })
}

/// A scenario `is_simulated` if a load of it can go nowhere that its scope leaves out.
fn agree(text: &str, is_simulated: bool) -> Result<(), TestCaseError> {
    let scenario = Scenario::parse(text).unwrap();
    let strategy = &scenario.strategies[0];
    let search = |reduces| {
        let options =
            Options { reduces, stops_early: false, max_states: UNREDUCED_STATES, ..Options::default() };
        check::run(&scenario, strategy, &options, &Progress::default()).unwrap()
    };
    let plain: CheckResult = search(false);
    prop_assume!((plain.states as usize) < UNREDUCED_STATES);
    let reduced = search(true);
    prop_assert_eq!((reduced.verdict, &reduced.violations), (plain.verdict, &plain.violations), "{}", text);
    prop_assert!(reduced.states <= plain.states);

    let stepwise = Experiment::stepwise(&scenario.at_check_scope(), strategy).unwrap().unwrap();
    let schedule =
        Schedule::parse(reduced.schedule.as_ref().expect("every end breaks its class"), scenario.dialect)
            .unwrap();
    prop_assert_eq!(replay::run(&stepwise, &schedule, 7).unwrap().verdict, Verdict::Broken);

    // Only `check` excuses a lost update that ends as a serial order does.
    let is_found = |violation: &String| reduced.violations.contains(violation) || violation == LOST_UPDATE;
    if let Some(all) = plain_search::violations(&Rules::new(&stepwise), PLAIN_STATES) {
        let is_real = |violation: &String| all.contains(violation);
        prop_assert!(
            all.iter().all(is_found) && reduced.violations.iter().all(is_real),
            "{:?} in {}",
            all,
            text
        );
    }

    let experiment = Experiment::prepare(&scenario, strategy).unwrap().unwrap();
    // Where `check` is stuck, a run on MySQL goes on after the server's lock timeout.
    let times_out = scenario.dialect == Dialect::Mysql && reduced.violations.iter().any(|name| name == STUCK);
    let runs = (0..if is_simulated && !times_out { 12 } else { 0 }).map(|seed| {
        let load = Load::on_model(&experiment, seed, false).with_faults_up_to(scenario.scope.faults.into());
        sim::run_while(load, |_| true).unwrap()
    });
    let simulated: BTreeSet<String> = runs.flat_map(|run| run.violations).collect();
    prop_assert!(simulated.iter().all(is_found), "{:?} in {}", simulated, text);
    Ok(())
}

/// A longer run, which `PROPTEST_CASES` asks for, has fresh seeds.
pub fn config(cases: u32) -> ProptestConfig {
    let asked_for = std::env::var("PROPTEST_CASES").ok().map(|given| given.parse().unwrap());
    ProptestConfig {
        cases: asked_for.unwrap_or(cases),
        rng_seed: if asked_for.is_some() { RngSeed::Random } else { RngSeed::Fixed(4) },
        failure_persistence: None,
        max_shrink_iters: 40,
        ..ProptestConfig::default()
    }
}

fn extend_setup(text: &str, more: &str) -> String {
    text.replace(SETUP, &format!("{SETUP} {more}"))
}

fn with_two_keys() -> impl Strategy<Value = String> {
    scenario(ON_TWO_KEYS.to_vec(), &[""]).prop_map(|text| {
        let text = text.replace("NOT NULL); INSERT INTO tag", "NOT NULL UNIQUE); INSERT INTO tag");
        match text.contains("'mysql'") {
            true => text.replace("ON CONFLICT (id) DO UPDATE SET", "ON DUPLICATE KEY UPDATE"),
            false => text,
        }
    })
}

/// Each case has only a few kinds of statement, since what is a log or a dead read depends on them all.
fn with_relations() -> impl Strategy<Value = String> {
    let statements = (subsequence(ON_ROWS, 1..=3), subsequence(ON_RELATIONS, 1..=3));
    let texts =
        statements.prop_flat_map(|(on_rows, on_relations)| scenario([on_rows, on_relations].concat(), &[""]));
    let actions = select(vec!["", "", "ON DELETE CASCADE", "DEFERRABLE INITIALLY DEFERRED"]);
    let judged = select(vec!["item_id * n", "item_id * n", "id * n", "0"]);
    (texts, actions, judged).prop_map(|(text, action, judged)| {
        let rows = format!(
            "(SELECT coalesce(sum({judged}), 0) FROM entry) + (SELECT coalesce(sum(n + 1), 0) FROM token)"
        );
        let text = extend_setup(&text, &RELATIONS.replace("ACTION", action));
        let text = text.replace("assert = \"(", &format!("assert = \"({rows} + "));
        match text.contains("'mysql'") {
            true => text
                .replace("DEFERRABLE INITIALLY DEFERRED", "")
                .replace("ON CONFLICT DO NOTHING", "ON DUPLICATE KEY UPDATE item_id = item_id")
                .replace("id UUID", "id CHAR(36)")
                .replace("gen_random_uuid", "uuid")
                .replace(" RETURNING id;", "; SELECT LAST_INSERT_ID() AS id;"),
            false => text,
        }
    })
}

fn with_a_batch_job() -> impl Strategy<Value = String> {
    const MORE_ROWS: &str = "INSERT INTO item SELECT g, g FROM generate_series(4, 10) g;
        ALTER TABLE item ADD CHECK (id <> 9 OR n <= 20);";
    let requests = scenario([ON_ROWS, WITHOUT_WAITING].concat(), &[""]);
    (requests, select(IN_BATCHES), any::<bool>()).prop_map(|(text, batch, is_transaction)| {
        let begin = if is_transaction { "BEGIN;" } else { "" };
        let text = extend_setup(&text, MORE_ROWS).replace(":worker", "2");
        let text = text.lines().filter(|line| !line.starts_with("request.r0")).join("\n");
        format!("{text}\nrequest.job.script = 'LET n = 0; {begin} {batch} RETURN :n;'")
    })
}

/// Requests that each lock one row first, as under `pessimistic`, so that most wait for a holder.
fn behind_one_lock() -> impl Strategy<Value = String> {
    let statements = (subsequence(ON_ROWS, 1..=2), subsequence(ON_TABLES, 2..=4));
    statements.prop_flat_map(|(on_rows, on_tables)| scenario([on_rows, on_tables].concat(), &[""])).prop_map(
        |text| {
            let text = text.replace("BEGIN;", "BEGIN; SELECT n FROM item WHERE id = 1 FOR UPDATE;");
            let text = text.replace("LET n = 0;  ", "BEGIN; SELECT n FROM item WHERE id = 2 FOR UPDATE; ");
            text.replace("repeatable read", "read committed").replace("serializable", "read committed")
        },
    )
}

/// Write skew on PostgreSQL, among reads of `tag`, which nobody writes. Any read that finds a row can meet a doom.
fn among_idle_reads() -> impl Strategy<Value = String> {
    const STATEMENTS: &[&str] = &[
        "SELECT sum(n) AS n FROM item; UPDATE item SET n = :n WHERE id = ?; IDLE",
        "IDLE SELECT n FROM item WHERE id = ?; IDLE UPDATE item SET n = :n + 5 WHERE id = ? + 1;",
        "IDLE INSERT INTO item VALUES (nextval('ids'), 1);",
        "IDLE IF :n > 2 THEN REJECT 'large'; END IF;",
        "TRY IDLE LET n = :n + 1; CATCH serialization_failure THEN REJECT 'doomed'; END TRY;",
    ];
    let reads = prop::collection::vec(select(vec![1, 2]), 2..=3).prop_map(|keys| {
        keys.iter().map(|key| format!("SELECT n AS m FROM tag WHERE id = {key};")).join(" ")
    });
    (scenario(STATEMENTS.to_vec(), &[""]), reads).prop_map(|(text, reads)| {
        let text = text.lines().filter(|line| !line.starts_with("database")).join("\n");
        let text = extend_setup(&text, "CREATE SEQUENCE ids START 10;");
        text.replace("IDLE", &reads)
            + "\ndatabase = { isolation = 'serializable', latency = 'exponential(1ms)' }"
    })
}

/// The load's requests take turns, while their messages do not.
fn taking_turns() -> impl Strategy<Value = String> {
    (prop_oneof![with_services(), with_a_batch_job(), in_time()], any::<bool>()).prop_map(|(text, queues)| {
        if queues { text.replace("['naive']", "['queue']") } else { text + "\nstrategy.naive.admit = 1" }
    })
}

fn with_services() -> impl Strategy<Value = String> {
    const FAULTS: &[&str] = &[
        "",
        "request.r0.faults = { crash = 0.1 }",
        "request.r0.faults = { crash = 0.1 }\nrequest.r0.on_crash = 'retry'",
        "request.r1.faults = { unreachable = 0.1 }",
        "request.r1.faults = { unreachable = 0.1, unreachable_for = '1s', unreachable_database = 'side' }",
    ];
    (scenario([ON_ROWS, ACROSS_SERVICES].concat(), &[SERVICES]), select(FAULTS), any::<bool>()).prop_map(
        |(text, faults, is_lossy)| {
            let mishaps = if is_lossy { "faults = { drop = 0.1, duplicate = 0.1 }, " } else { "" };
            text.replace("request.note = { ", &format!("request.note = {{ {mishaps}")) + faults
        },
    )
}

/// A job that acts in no more runs than the scope has, or one worker whose sleeps and faults move the clock.
fn in_simulated_time() -> impl Strategy<Value = String> {
    const JOBS: &[&str] = &[
        "request.job = { every = '2ms', script = 'IF :iteration = 1 THEN UPDATE item SET n = n * 2 WHERE id = 1; END IF;' }",
        "request.job = { every = '1ms', faults.crash = 0.3, script = 'IF :iteration = 1 THEN \
            SELECT n FROM item WHERE id = 2; UPDATE item SET n = :n + 1 WHERE id = 2; END IF;' }",
    ];
    const CLOCKS: &[&str] = &[
        "request.late.script = 'SLEEP 1s; UPDATE item SET n = n * 3 + SECONDS WHERE id = 1;'",
        "request.r1.faults = { pause = 0.3, pause_for = '2s' }",
        "request.r1.faults = { clock_step = 0.3, clock_step_by = '1s' }",
    ];
    let reading_clocks = scenario([&ON_ROWS[4..], &IN_TIME[1..]].concat(), CLOCKS).prop_map(with_seconds);
    prop_oneof![scenario(ON_ROWS.to_vec(), JOBS), reading_clocks]
}

fn in_time() -> impl Strategy<Value = String> {
    (scenario([&ON_ROWS[4..], IN_TIME, IN_FINE_TIME].concat(), JOBS_AND_CLOCK_FAULTS)).prop_map(with_seconds)
}

fn with_seconds(text: String) -> String {
    let epoch =
        if text.contains("'mysql'") { "unix_timestamp(now())" } else { "extract(epoch FROM now())::int" };
    text.replace("SECONDS", &format!("least({epoch} - {}, 5)", EPOCH / 1_000_000))
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn on_single_rows(text in scenario(ON_ROWS.to_vec(), &[""])) {
        agree(&text, true)?;
    }

    #[test]
    fn on_whole_tables(text in scenario([ON_ROWS, ON_TABLES].concat(), &["", "", "strategy.naive.admit = 2", "invariant.small = { at = 'always', assert = '(SELECT sum(n) FROM item) <> 12' }"])) {
        agree(&text, true)?;
    }

    #[test]
    fn on_a_table_with_two_keys(text in with_two_keys()) {
        agree(&text, true)?;
    }
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn with_foreign_keys_sequences_and_uuids(text in with_relations()) {
        agree(&text, false)?;
    }

    #[test]
    fn while_most_wait_for_a_lock(text in behind_one_lock()) {
        agree(&text, true)?;
    }

    #[test]
    fn with_long_loops_and_private_rows(text in with_a_batch_job()) {
        agree(&text, true)?;
    }
}

// Clocks, faults and serializable's locks multiply the states of a case.
proptest! {
    #![proptest_config(config(5))]

    #[test]
    fn with_jobs_pauses_and_clock_steps(text in in_time()) {
        agree(&text, false)?;
    }

    #[test]
    fn with_jobs_and_clocks_as_a_load_meets_them(text in in_simulated_time()) {
        agree(&text, true)?;
    }

    #[test]
    fn at_serializable_with_reads_of_unwritten_tables(text in among_idle_reads()) {
        agree(&text, true)?;
    }

    #[test]
    fn when_requests_take_turns(text in taking_turns()) {
        agree(&text, false)?;
    }

    #[test]
    fn with_faults_messages_and_several_databases(text in with_services()) {
        agree(&text, true)?;
    }
}
