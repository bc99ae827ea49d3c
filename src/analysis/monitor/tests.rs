//! Views are held to the executor, after each of many random changes.

use itertools::Itertools;

use super::Monitor;
use crate::analysis::Ledger;
use crate::backend::Cluster;
use crate::experiment::Experiment;
use crate::handler::{Draw, EPOCH, Environment, Plain, RandomSource};
use crate::model::Reply;
use crate::scenario::{Scenario, When};
use crate::sql::Value;

const SETUP: &str = "CREATE TABLE a (id INT PRIMARY KEY, n INT, name VARCHAR(9));
    CREATE TABLE b (id INT PRIMARY KEY, a_id INT NOT NULL, n INT, price DECIMAL(9, 2));
    INSERT INTO a VALUES (1, 1, 'x'); INSERT INTO b VALUES (1, 1, 2, 0.5);";

/// `:worker` and `:iteration` stand for two numbers from 0 to 4.
const WRITES: &str = "INSERT INTO a VALUES (:worker, :iteration, 'x');
    INSERT INTO b VALUES (:worker, :iteration, 1, 1.25);
    INSERT INTO b VALUES (:worker + 2, :iteration, :worker, NULL);
    UPDATE a SET n = nullif(:iteration, 4) WHERE id = :worker;
    UPDATE a SET name = CASE WHEN :iteration < 2 THEN 'X' ELSE 'y' END WHERE id = :worker;
    UPDATE b SET n = nullif(:iteration, 0) WHERE a_id <= :worker;
    UPDATE b SET a_id = :iteration WHERE id = :worker;
    DELETE FROM a WHERE id = :worker;
    DELETE FROM b WHERE id > :worker + :iteration OR id = :worker;";

const ASSERTIONS: &[&str] = &[
    "(SELECT coalesce(sum(n), 0) FROM b) <= 5",
    "(SELECT sum(n) FROM a) < (SELECT sum(price * n) FROM b)",
    "(SELECT avg(n) FROM b) BETWEEN 1 AND 2",
    "(SELECT min(n) FROM a) < (SELECT max(n) FROM b WHERE a_id > 1)",
    "(SELECT count(DISTINCT name) = count(n) FROM a)",
    "(SELECT sum(DISTINCT n) FROM b) = 3",
    "(SELECT n FROM a WHERE id = 2) > 1",
    "NOT EXISTS (SELECT 1 FROM b GROUP BY a_id HAVING count(*) > 1)",
    "(SELECT count(*) FROM (SELECT DISTINCT a_id FROM b) d) = 2",
    "(SELECT sum(n) FROM (SELECT n FROM a UNION ALL SELECT n FROM b) u) > 8",
    "(SELECT count(*) FROM lab.effects) % 3 < (SELECT count(*) FROM a)",
];

const QUERIES: &[&str] = &[
    "SELECT id FROM a WHERE n = 2 LIMIT 1",
    "SELECT name FROM a GROUP BY name HAVING count(*) = 2",
    "SELECT sum(n) FROM b HAVING sum(n) > 4",
    "SELECT a.id FROM a JOIN b ON b.a_id = a.id WHERE b.n > a.n",
    "SELECT a.id FROM a LEFT JOIN b ON b.a_id = a.id AND b.n > 1 WHERE b.id IS NULL AND a.n = 1",
    "SELECT a.id FROM a LEFT JOIN b ON b.a_id = a.id GROUP BY a.id HAVING a.n = count(b.id)",
    "SELECT 1 FROM b x, b y WHERE x.n = y.n AND x.id < y.id AND x.a_id = y.a_id",
    "SELECT id FROM a WHERE n = (SELECT coalesce(sum(n), 0) FROM b WHERE a_id = a.id)",
    "SELECT id FROM a WHERE (SELECT count(*) FROM b WHERE a_id = a.id) BETWEEN 2 AND 3",
    "SELECT id FROM b WHERE n > (SELECT n FROM a WHERE id = b.a_id)",
    "SELECT id FROM b WHERE n > 1 AND NOT EXISTS (SELECT 1 FROM a WHERE a.id = b.a_id)",
    "SELECT id FROM b x WHERE EXISTS (SELECT 1 FROM b WHERE a_id = x.a_id AND n > x.n)",
    "SELECT id FROM a WHERE n = 1 AND id NOT IN (SELECT a_id FROM b)",
    "WITH t AS (SELECT a_id, max(n) AS n FROM b GROUP BY a_id) SELECT 1 FROM a JOIN t ON a_id = id WHERE t.n = a.n",
];

/// For each claim, its view's verdict and the executor's after each change.
fn verdicts(model: &str, claims: &[(&str, &str)]) -> Vec<Vec<(bool, bool)>> {
    let invariants = claims.iter().enumerate().map(|(number, (kind, sql))| {
        format!("invariant.i{number} = {{ at = 'always', {kind} = {sql:?} }}\n")
    });
    let head = format!(
        "database.model = '{model}'\nsetup = \"\"\"{SETUP}\"\"\"\nrequest.r.script = \"\"\"{WRITES} EFFECT 'e';\"\"\""
    );
    let scenario = Scenario::parse(&format!("{head}\n{}", invariants.format(""))).unwrap();
    let experiment = Experiment::prepare(&scenario, &scenario.strategies[0]).unwrap().unwrap();
    let (invariants, writes) = (&experiment.invariants, experiment.programs[0].forms().collect_vec());
    let (mut cluster, mut monitor) = (Cluster::new(&experiment), Monitor::new(invariants, When::Always));
    let mut ledger: Ledger = invariants.ledger.clone();
    let mut host = Plain { environment: RandomSource::new(1, 0), externals: &[] };
    let mut verdicts = vec![Vec::new(); claims.len()];
    for _ in 0..300 {
        // Several commits may come between two looks.
        for _ in 0..2 {
            let mut draw = |high| host.environment.pick(Draw { low: 0, high, skew: 0.0 });
            let (_, write) = writes[draw(writes.len() as i64 - 1) as usize];
            let (variables, database) = ([0, draw(4), draw(4)].map(Value::Int), &mut cluster.databases[0]);
            let session = database.connect();
            if database.execute(session, &write.command, &variables, &mut host, &mut Reply::default()).is_ok()
            {
                database.commit(session).unwrap();
                ledger.effect("e", 0, &Value::Null);
            }
            database.disconnect(session);
        }
        monitor.update(&mut cluster.databases, &ledger, &|_| false);
        let mut observer = invariants.observer(&mut cluster.databases, &ledger, EPOCH);
        for (invariant, verdicts) in invariants.all.iter().zip(&mut verdicts) {
            verdicts.push((
                monitor.holds(&invariant.name) == Some(true),
                invariant.holds(&mut observer) == Ok(true),
            ));
        }
    }
    verdicts
}

#[test]
fn a_view_vouches_for_an_invariant_exactly_when_it_holds() {
    let assertions = ASSERTIONS.iter().map(|&sql| ("assert", sql));
    let claims = assertions.chain(QUERIES.iter().map(|&sql| ("no_rows", sql))).collect_vec();
    for model in ["postgres", "mysql"] {
        for (verdicts, (_, sql)) in verdicts(model, &claims).iter().zip(&claims) {
            assert!(verdicts.iter().all(|(vouches, holds)| vouches == holds), "{model}: {sql}");
            assert!(!verdicts.iter().all_equal(), "{model} never turns: {sql}");
        }
    }
}

#[test]
fn a_view_that_cannot_follow_vouches_for_nothing_false() {
    let claims = [
        ("no_rows", "SELECT id FROM a WHERE 1 NOT IN (SELECT n FROM b)"),
        ("no_rows", "SELECT id FROM a WHERE n = 2 AND now() > to_timestamp(0)"),
        ("no_rows", "SELECT 1 FROM a JOIN b ON a.n = b.price * 4 - 4"),
        ("no_rows", "SELECT 1 FROM a WHERE 1 / n > 1"),
        ("no_rows", "SELECT 1 FROM a OFFSET 3"),
        ("assert", "(SELECT n FROM b ORDER BY id LIMIT 1) = 1"),
        ("assert", "(SELECT n FROM a WHERE id > 2) = 1"),
        ("assert", "(SELECT sum(n::float8 / 10) FROM b) = 0.3"),
    ];
    for (verdicts, (_, sql)) in verdicts("postgres", &claims).iter().zip(&claims) {
        assert!(verdicts.iter().all(|&(vouches, holds)| holds || !vouches), "{sql}");
    }
}
