//! What the runtime relies on in every backend. The same scripts run on the model and on servers,
//! and the expected answers are those that any SQL database must give.

use std::thread;

use super::{Backend, Cluster, Connection, Dispatch, Execution, Lockstep, Moment, Remote};
use crate::analysis::Ledger;
use crate::experiment::Experiment;
use crate::handler::{Action, Interpreter, RandomSource, Response};
use crate::scenario::Scenario;
use crate::server::{Address, Durability, Purpose, Sandbox, Server, Timeouts};
use crate::sql::{Condition, Dialect, SqlError, Value};

const SCENARIO: &str = r#"
    strategies = ["naive"]
    setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO t VALUES (1, 0);"
    invariant.untouched.assert = "(SELECT n FROM t) = 0"
    request.add.script = "BEGIN; UPDATE t SET n = n + 1 WHERE id = 1; COMMIT;"
    request.look.script = "SELECT n FROM t WHERE id = 1;"
    request.clash.script = "INSERT INTO t VALUES (1, 5);"
"#;
const ADD: usize = 0;
const LOOK: usize = 1;
const CLASH: usize = 2;

struct Bench<'e, B> {
    experiment: &'e Experiment,
    backend: B,
    /// Carries out what the backend has left pending.
    carry: fn(&mut B),
}

struct Client {
    kind: usize,
    handler: Interpreter,
    connection: Connection,
}

/// What a finished statement returned, and whether its session is still needed.
type Finished = (Result<Vec<Value>, Condition>, bool);

impl<B: Backend> Bench<'_, B> {
    fn client(&mut self, kind: usize) -> Client {
        let handler = Interpreter::new(&self.experiment.programs[kind], 1);
        Client { kind, handler, connection: self.backend.connect(0) }
    }

    /// Runs a client's next statement, or goes on with it. `None` means that it is blocked.
    fn step(&mut self, Client { kind, handler, connection }: &mut Client) -> Option<Finished> {
        let (program, random) = (&self.experiment.programs[*kind], &mut RandomSource::new(0, 0));
        assert!(matches!(handler.next(program, random), Action::Sql { .. }));
        let mut response = Response::default();
        let result = loop {
            match self.backend.execute(*connection, *kind, handler, random, &mut response) {
                Ok(Execution::Pending | Execution::Paused) => (self.carry)(&mut self.backend),
                Ok(Execution::Blocked) => return None,
                Ok(Execution::Commits { .. }) => break self.backend.commit(*connection),
                other => break other.map(drop),
            }
        };
        let aftermath = self.backend.take_aftermath(*connection);
        let seen = result.as_ref().map(|()| response.reply.values.clone()).map_err(SqlError::condition);
        handler.answer(program, result.map(|()| &mut response), aftermath.transaction);
        Some((seen, aftermath.needs_connection))
    }

    fn steps(&mut self, client: &mut Client, count: usize) -> Vec<Option<Finished>> {
        (0..count).map(|_| self.step(client)).collect()
    }

    fn hang_up(&mut self, client: Client) {
        while !self.backend.prepare_to_disconnect(client.connection) {
            (self.carry)(&mut self.backend);
        }
        self.backend.disconnect(client.connection);
    }

    fn committed(&mut self) -> i64 {
        let mut look = self.client(LOOK);
        let (seen, is_needed) = self.step(&mut look).unwrap();
        self.hang_up(look);
        assert!(!is_needed);
        assert_eq!(seen.as_ref().unwrap()[0], self.backend.committed_rows(0, 0)[0][1]);
        seen.unwrap()[0].as_int().unwrap()
    }

    fn keeps_transactions(&mut self) {
        let (open, closed) = (Some((Ok(Vec::new()), true)), Some((Ok(Vec::new()), false)));
        let moment = Moment { ledger: &Ledger::default(), now: 0 };
        let mut abandoned = self.client(ADD);
        assert_eq!(self.steps(&mut abandoned, 2), [open.clone(), open.clone()]);
        assert_eq!(self.committed(), 0);
        assert!(self.backend.violated_if_ended(moment).is_empty());
        self.hang_up(abandoned);

        let mut add = self.client(ADD);
        assert_eq!(self.steps(&mut add, 3), [open.clone(), open, closed]);
        assert_eq!(self.committed(), 1);
        assert_eq!(self.backend.violated_if_ended(moment), ["untouched"]);

        let mut clash = self.client(CLASH);
        assert_eq!(self.step(&mut clash), Some((Err(Condition::UniqueViolation), false)));
    }

    fn shows_waits(&mut self) {
        let before = self.committed();
        let [mut holder, mut patient, mut impatient] = [ADD; 3].map(|kind| self.client(kind));
        self.steps(&mut holder, 2);
        assert_eq!(self.steps(&mut impatient, 2)[1], None);
        assert!(self.backend.describe_wait(impatient.connection).is_some());
        assert_eq!(self.backend.find_deadlock(impatient.connection), None);
        assert_eq!(self.backend.next_woken(0), None);

        self.backend.interrupt(impatient.connection, Condition::LockNotAvailable);
        assert_eq!(self.backend.next_woken(0), Some(impatient.connection));
        assert_eq!(self.step(&mut impatient).unwrap().0, Err(Condition::LockNotAvailable));
        self.hang_up(impatient);

        assert_eq!(self.steps(&mut patient, 2)[1], None);
        self.step(&mut holder);
        assert_eq!(self.backend.next_woken(0), Some(patient.connection));
        assert!(self.steps(&mut patient, 2).iter().all(Option::is_some));
        assert_eq!(self.committed(), before + 2);
    }
}

fn experiment(dialect: Dialect) -> Experiment {
    let scenario = Scenario::parse(&format!("database.model = '{dialect}'\n{SCENARIO}")).unwrap();
    Experiment::stepwise(&scenario, &scenario.strategies[0]).unwrap().unwrap()
}

fn on_a_server(url: &str) {
    let server = Server::at(Address::parse(url).unwrap(), Durability::None).unwrap();
    let experiment = &experiment(server.kind.dialect());
    let sandbox = Sandbox::create(&server, experiment, Purpose::Replay).unwrap();
    let carry = |remote: &mut Remote| {
        let mut call = remote.next_call(&Ledger::default()).unwrap();
        Remote::carry_out(&mut call);
        assert!(remote.complete(call, &Ledger::default()));
    };
    let backend = Remote::new(&sandbox, Timeouts::Withheld).unwrap();
    Bench { experiment, backend, carry }.keeps_transactions();

    let sandbox = Sandbox::create(&server, experiment, Purpose::Replay).unwrap();
    thread::scope(|scope| {
        let mut bench = Bench { experiment, backend: Lockstep::new(&sandbox, scope).unwrap(), carry: |_| () };
        bench.keeps_transactions();
        bench.shows_waits();
    });
}

#[test]
fn the_models() {
    for experiment in &[Dialect::Postgres, Dialect::Mysql].map(experiment) {
        let mut bench = Bench { experiment, backend: Cluster::new(experiment), carry: |_| () };
        bench.keeps_transactions();
        bench.shows_waits();
    }
}

#[test]
fn sqlite() {
    on_a_server("sqlite:");
}

#[test]
#[ignore = "needs servers"]
fn real_servers() {
    for variable in ["RACELAB_TEST_POSTGRES", "RACELAB_TEST_MYSQL"] {
        on_a_server(&std::env::var(variable).unwrap());
    }
}
