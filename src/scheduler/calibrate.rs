//! Measures a server's costs, by running small loads on it and solving the simulator's sums for them.
//!
//! Alone, a request takes `latency + statement` for each statement and `commit` for each commit. In a
//! crowd that shares no rows, statements end at the rate of `cores / statement`.
//!
//! The lone requests pause now and then, as real ones do. A processor that has been idle is slow to
//! wake and has cold caches, so statements that are sent back to back would look too cheap.

use std::time::Duration;

use super::{Progress, live};
use crate::experiment::Experiment;
use crate::scenario::Scenario;
use crate::server::{Purpose, Result, Sandbox, Server};

/// Enough workers to keep a server busy, and few enough for its stock limit on connections.
const CROWD: usize = 48;

/// How long each load should run.
const SPAN: f64 = 1.0;

/// What `SLEEP :pause` takes in a lone request, in seconds.
const PAUSE: f64 = 0.002;

const TRIVIAL: &str = "SELECT 1;";
const WRITE: &str = "SLEEP :pause; UPDATE probe SET n = n + 1 WHERE id = :worker;";
/// The same work, but with nothing to flush.
const MISS: &str = "SLEEP :pause; UPDATE probe SET n = n + 1 WHERE id = -:worker;";

/// A read and a write, as they come and then in a transaction: six statements, two commits and two pauses.
const MIX: &str = "SELECT n FROM probe WHERE id = :worker; SLEEP :pause; \
    UPDATE probe SET n = :n + 1 WHERE id = :worker; \
    BEGIN; SELECT n FROM probe WHERE id = :worker FOR UPDATE; SLEEP :pause; \
    UPDATE probe SET n = :n + 1 WHERE id = :worker; COMMIT;";

/// Mean times.
pub struct Calibration {
    pub latency: Duration,
    pub statement: Duration,
    pub cores: usize,
    pub commit: Duration,
    pub deadlock_timeout: Duration,
}

pub fn run(server: &Server, progress: &Progress) -> Result<Calibration> {
    // The seconds from one request's end to the next.
    let pace = |script: &str, workers| -> Result<f64> {
        let timed = |repeat| live::run(server, &probe(server, script, workers, repeat), 1, 1.0, progress);
        let repeat = (timed(10)?.throughput * SPAN / workers as f64) as u64;
        Ok(1.0 / timed(repeat.max(10))?.throughput.max(f64::EPSILON))
    };
    let commit = (pace(WRITE, 1)? - pace(MISS, 1)?).max(0.0);
    let alone = (pace(MIX, 1)? - 2.0 * (commit + PAUSE)).max(0.0) / 6.0;
    let unpaused = MIX.replace("SLEEP :pause;", "");
    let (warm, crowded) = ((pace(&unpaused, 1)? - 2.0 * commit) / 6.0, pace(&unpaused, CROWD)? / 6.0);
    // What a statement takes beyond a bare round trip is work, and tells how many are served at once.
    let cores = ((warm - pace(TRIVIAL, 1)?) / crowded).floor().max(1.0);
    let statement = cores * crowded;

    let experiment = probe(server, TRIVIAL, 1, 1);
    let sandbox = Sandbox::create(server, &experiment, Purpose::Load)?;
    let deadlock_timeout = sandbox.deadlock_timeout();
    let time = |seconds: f64| Duration::from_micros((seconds * 1e6).round() as u64);
    Ok(Calibration {
        latency: time((alone - statement).max(0.0)),
        statement: time(statement),
        cores: cores as usize,
        commit: time(commit),
        deadlock_timeout: sandbox.remove(deadlock_timeout)?,
    })
}

fn probe(server: &Server, script: &str, workers: usize, repeat: u64) -> Experiment {
    let rows = (1..=1000).map(|id| format!("({id}, 0)")).collect::<Vec<_>>().join(", ");
    let text = format!(
        "strategies = ['naive']\nparams.pause = {PAUSE}\n\
         setup = 'CREATE TABLE probe (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO probe VALUES {rows};'\n\
         database.model = '{}'\nload = {{ workers = {workers}, repeat = {repeat} }}\nrequest.probe.script = '{script}'",
        server.kind.dialect()
    );
    let prepared =
        Scenario::parse(&text).and_then(|scenario| Experiment::prepare(&scenario, &scenario.strategies[0]));
    prepared.expect("the probes are valid").expect("naive applies to every script")
}
