//! Scenario files, their defaults, and what flags change in them.

mod errors;
mod json_schema;

use std::fs;
use std::time::Duration;

use crate::scenario::{Backoff, Base, Engine, LockKind, Overrides, Scenario, ScenarioFile, Trigger};
use crate::script::Delay;
use crate::sql::{Condition, Dialect, Isolation, Value, WaitPolicy};

const REQUEST: &str = "\n[request.a]\nscript = 'SELECT 1'\n";

fn with_flags(text: &str, overrides: &Overrides) -> Scenario {
    ScenarioFile::from_text("shop.toml", &format!("{text}{REQUEST}")).scenario(overrides).unwrap()
}

fn read(text: &str) -> Scenario {
    with_flags(text, &Overrides::default())
}

fn set(assignments: &[(&str, &str)]) -> Overrides {
    let set = assignments.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Overrides { set, ..Overrides::default() }
}

fn strategies(scenario: &Scenario) -> Vec<&str> {
    scenario.strategies.iter().map(|strategy| strategy.name.as_str()).collect()
}

fn loads(scenario: &Scenario) -> Vec<(usize, u64)> {
    scenario.requests.iter().map(|request| (request.load.workers, request.load.repeat)).collect()
}

fn millis(count: u64) -> Delay {
    Delay::Fixed(Duration::from_millis(count))
}

#[test]
fn one_request_is_a_whole_scenario() {
    let scenario = read("");
    assert_eq!((scenario.title.as_str(), scenario.engine), ("shop", Engine::Sim));
    assert_eq!(strategies(&scenario), ["naive", "pessimistic", "occ", "queue"]);
    assert_eq!(loads(&scenario), [(2, 1)]);
    assert_eq!(scenario.databases[0].isolation, Isolation::ReadCommitted);
    assert_eq!(scenario.databases[0].costs.deadlock_timeout, Duration::from_secs(1));
    assert_eq!(scenario.strategies[0].retry_on, []);
    assert!(scenario.strategies[1].retry_on.contains(&Condition::DeadlockDetected));
}

#[test]
fn the_model_brings_its_own_defaults() {
    let scenario = with_flags("", &Overrides { model: Some(Dialect::Mysql), ..Overrides::default() });
    assert_eq!(scenario.databases[0].isolation, Isolation::RepeatableRead);
    assert_eq!(scenario.databases[0].costs.deadlock_timeout, Duration::ZERO);
}

#[test]
fn words_ignore_case_and_separators() {
    for level in ["REPEATABLE READ", "repeatable_read", " Repeatable-Read "] {
        assert_eq!(
            read(&format!("database.isolation = '{level}'")).databases[0].isolation,
            Isolation::RepeatableRead
        );
    }
    let scenario =
        read("strategies = ['Mine']\nstrategy.mine = { base = 'PESSIMISTIC', wait = 'SKIP_LOCKED' }");
    let base = Base::Pessimistic { lock: LockKind::Row, ordered: false, wait: WaitPolicy::SkipLocked };
    assert_eq!(scenario.strategies[0].base, base);
}

#[test]
fn variants_follow_the_four_and_any_built_in_can_be_asked_for() {
    let text =
        "allow = ['stuck']\nstrategy.z.allow = ['lost_update']\nstrategy.occ.retries = 3\nstrategy.b = {}";
    let scenario = read(text);
    assert_eq!(strategies(&scenario), ["naive", "pessimistic", "occ", "queue", "z", "b"]);
    assert_eq!(scenario.strategies[2].retries, 3);
    assert_eq!(scenario.strategies[4].allow, ["stuck", "lost_update"]);
    let asked = Overrides { strategies: vec!["serializable".into(), "b".into()], ..Overrides::default() };
    assert_eq!(strategies(&with_flags(text, &asked)), ["serializable", "b"]);
}

#[test]
fn parameters_keep_their_kind() {
    let params = read("[params]\nN = 1\nprice = 0.123456789012345678900\nnap = '5s'\ncode = '0'\nspread = 'exponential(1ms)'").params;
    assert_eq!(params["n"], Value::from(1));
    assert_eq!(params["price"].to_string(), "0.123456789012345678900");
    assert_eq!(params["nap"], Value::interval(Duration::from_secs(5)));
    assert_eq!(
        [&params["code"], &params["spread"]].map(Value::as_str),
        [Some("0"), Some("exponential(1ms)")]
    );
}

#[test]
fn the_scope_caps_the_load_unless_it_is_raised() {
    let text = "load = { workers = 50, repeat = 9, rate = 10 }\nparams.stock = 30\ncheck.params.stock = 1
        request.few = { script = 'SELECT 1', workers = 1, repeat = 1 }
        request.many = { script = 'SELECT 1', workers = 8, repeat = 8 }
        request.a.script = 'SELECT 1'";
    let file = ScenarioFile::from_text("shop.toml", text);
    let scoped = file.scenario(&Overrides::default()).unwrap().at_check_scope();
    assert_eq!(loads(&scoped), [(1, 1), (3, 2), (3, 2)]);
    assert_eq!((scoped.load.workers, scoped.requests[2].load.rate), (3, None));
    assert_eq!(scoped.params["stock"], Value::from(1));

    let raised =
        file.scenario(&Overrides { workers: Some(5), repeat: Some(1), ..Overrides::default() }).unwrap();
    assert_eq!(loads(&raised), [(1, 1), (8, 8), (5, 1)]);
    assert_eq!(loads(&raised.at_check_scope()), [(1, 1), (5, 2), (5, 1)]);
}

#[test]
fn set_reaches_every_kind_of_setting() {
    let scenario = with_flags(
        "params = { stock = 30, user = 'u1' }\ncheck.params.stock = 1\ndatabases.cache.latency = '9ms'",
        &set(&[
            ("stock", "4"),
            ("user", "7"),
            ("think", "5ms"),
            ("latency", "2ms"),
            ("backoff", "full_jitter"),
            ("batch", "8"),
            ("occ.retries", "3"),
            ("request.a.faults.crash", "0.5"),
        ]),
    );
    assert_eq!([&scenario.params["stock"], &scenario.scope.params["stock"]], [&Value::from(4); 2]);
    assert_eq!(scenario.params["user"].as_str(), Some("7"));
    assert_eq!((scenario.requests[0].load.think, scenario.requests[0].faults.crash), (millis(5), 0.5));
    assert!(scenario.databases.iter().all(|database| database.costs.latency == millis(2)));
    assert!(scenario.strategies.iter().all(|strategy| strategy.backoff == Backoff::FullJitter));
    assert_eq!(
        scenario.strategies.iter().map(|strategy| strategy.retries).collect::<Vec<_>>(),
        [100, 100, 3, 100]
    );
    assert_eq!(scenario.strategies[3].base, Base::Queue { batch: 8 });
}

#[test]
fn databases_messages_and_faults() {
    let scenario = read(
        "database.commit = '7ms'
        databases.bank.setup = 'CREATE TABLE t (a INT)'
        databases.copy = { follows = 'bank', lag = '3ms' }
        [request.pay]
        script = 'SELECT 1'
        on = 'message'
        delay = '2ms'
        on_crash = 'retry'
        faults = { drop = 0.25, clock_skew = '-2s', unreachable = 1, unreachable_database = 'bank' }
        [request.sweep]
        script = 'SELECT 1'
        every = '3s'",
    );
    assert_eq!(scenario.databases[1].costs.commit, millis(7));
    assert_eq!(scenario.databases[2].follows, Some((1, millis(3))));
    assert_eq!(scenario.requests[0].trigger, Trigger::Message { delay: millis(2), when_idle: false });
    assert_eq!(scenario.requests[1].trigger, Trigger::Every(Duration::from_secs(3)));
    let faults = &scenario.requests[0].faults;
    assert_eq!((faults.drop, faults.clock_skew, faults.retry_on_crash), (0.25, -2_000_000, true));
    assert_eq!(faults.unreachable_database, Some(1));
    assert_eq!(loads(&scenario.at_check_scope()), [(1, 1), (1, 1), (2, 1)]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "title = 'Café'\n[request.a]\nscript = '''\nSELECT 'two\nlines';\n'''\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.toml");
    for bytes in [windows.into_bytes(), utf16] {
        fs::write(&path, bytes).unwrap();
        let saved = ScenarioFile::read(&path).unwrap().scenario(&Overrides::default()).unwrap();
        assert_eq!(format!("{saved:?}"), format!("{:?}", Scenario::parse(clean).unwrap()));
    }
}

#[test]
fn a_setup_file_runs_first_and_keeps_its_own_lines() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.toml");
    fs::write(folder.path().join("schema.sql"), "-- Dumped\r\nCREATE TABLE t (a INT);\r\n").unwrap();
    fs::write(&path, format!("setup = 'INSERT INTO t VALUES (1)'\nsetup_file = 'schema.sql'{REQUEST}"))
        .unwrap();
    let file = ScenarioFile::read(&path).unwrap();
    let setup = &file.scenario(&Overrides::default()).unwrap().databases[0].setup;
    let places: Vec<String> = setup.iter().map(|step| file.sources().location(step.span.unwrap())).collect();
    assert!(places[0].ends_with("schema.sql:2") && places[1].ends_with("shop.toml:1"), "{places:?}");
}

#[test]
fn the_reference_starts_with_a_valid_scenario() {
    let example = include_str!("../../../docs/scenarios.md").split("```").nth(1).unwrap();
    assert_eq!(Scenario::parse(example.trim_start_matches("toml")).unwrap().title, "Last item");
}
