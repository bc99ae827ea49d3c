//! The calls that run alone, before any race: each worker's `before`, and then its request once, so that
//! caches are warm and racelab knows the application's habits.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::exchange::{Answer, Standing};
use super::statement::{Role, Sent};
use super::step::Step;
use super::values::Values;
use super::visit::Visit;
use super::{Application, Copy, elsewhere, lock};
use crate::handler::{Interpreter, RandomSource};
use crate::limits;
use crate::proxy::{Connection, Status};
use crate::scenario::application::{Call, Endpoint, Target};
use crate::scenario::parse_word;
use crate::server::{ObjectKind, Result, Snapshot};
use crate::source::Diagnostic;
use crate::sql::{Dialect, Isolation};

/// How long a request that runs alone is watched after its answer.
const AFTERWARDS: Duration = Duration::from_millis(40);

/// What the requests have shown when they ran alone.
#[derive(Clone, Default)]
pub struct Habits {
    /// The tables that some request writes, in lower case.
    pub written: BTreeSet<String>,
    /// The strongest level that any asks for.
    pub isolation: Option<Isolation>,
    /// The default levels of its connections.
    pub session_levels: BTreeSet<Isolation>,
    /// Whether any goes on after its answer.
    pub lingers: bool,
    longest_step: Duration,
}

impl Habits {
    /// A silence longer than this is taken for a wait, and not for work.
    pub fn patience(&self) -> Duration {
        (self.longest_step * 4).max(Duration::from_secs(2))
    }

    fn learn(&mut self, sent: &Sent, connection: &Connection) {
        let question = match sent.dialect {
            Dialect::Postgres => "SHOW default_transaction_isolation",
            Dialect::Mysql => {
                "SHOW VARIABLES WHERE variable_name IN ('transaction_isolation', 'tx_isolation')"
            }
        };
        if connection.status() == Status::Idle {
            let rows = connection.inject(question).unwrap_or_default().rows;
            let levels =
                rows.iter().filter_map(|row| parse_word::<Isolation>("level", &row.last()?.to_string()).ok());
            self.session_levels.extend(levels);
        }
        self.written.extend(sent.written_tables());
        self.isolation = self.isolation.max(sent.isolation());
    }
}

/// A call that has run alone. Its visit lasts, so that an error can show a command's output.
struct Solo<'s> {
    visit: Visit<'s>,
    answer: Answer,
    statements: usize,
}

impl Application<'_> {
    fn run_alone<'s>(&'s self, mut visit: Visit<'s>, habits: &mut Habits) -> Result<Solo<'s>> {
        let mut statements = 0;
        while let Some(step) = visit.steps.front() {
            if let Step::Send(statement, sent) = step {
                habits.learn(sent, statement.connection());
                habits.lingers |= visit.answer.is_some() && sent.role == Role::Write;
                statements += 1;
            }
            if statements > limits::TIMELINE_STEPS {
                return Err(visit
                    .exchange()
                    .failure(&format!("sends more than {} statements", limits::TIMELINE_STEPS)));
            }
            let start = Instant::now();
            visit.run()?;
            habits.longest_step = habits.longest_step.max(start.elapsed());
        }
        Ok(Solo { answer: visit.answer.take().expect("the request has ended"), visit, statements })
    }

    /// Makes a worker's `before` calls, and returns its values with all that they have captured.
    pub(super) fn introduce(&self, copy: &Copy, endpoint: &Endpoint) -> Result<Values> {
        let mut values = copy.values.clone();
        for call in &endpoint.before {
            let Solo { visit, answer, .. } =
                self.run_alone(Visit::new(self, copy, call, values.clone()), &mut Habits::default())?;
            let fail = |problem: &str| Err(visit.exchange().failure(problem));
            let is_expected = answer.standing == Standing::Ok
                || !call.rejects.is_empty() && answer.standing == Standing::Rejected;
            if !is_expected {
                return fail(&format!("{}, in `before`", answer.describe()));
            } else if copy.proxy.statements() == 0 && !only_looks(call) {
                return fail(&elsewhere());
            }
            for (name, capture) in &call.captures {
                match answer
                    .response
                    .as_ref()
                    .and_then(|response| response.capture(capture, &lock(&copy.cookies)))
                {
                    Some(value) => values.set(name, value),
                    None => {
                        return fail(&format!(
                            "{}, which has nothing to capture as `{name}`",
                            answer.describe()
                        ));
                    }
                }
            }
        }
        Ok(values)
    }

    /// Runs each worker's request once, and puts the rows back after each.
    pub fn rehearse(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let mut habits = self.habits.clone();
        for (kind, endpoint) in self.endpoints() {
            let (program, mut refusals) = (&self.experiment.programs[kind], Vec::new());
            for (place, copy) in self.copies[kind].iter().enumerate() {
                let (mut handler, mut values) = (Interpreter::new(program, place + 1), copy.values.clone());
                handler.begin(program, 1, &Default::default(), &mut RandomSource::new(0, place as u64));
                values.add_inputs(program, &handler);
                let mut visit = Visit::new(self, copy, &endpoint.call, values);
                visit.lingering = if place == 0 || habits.lingers { AFTERWARDS } else { Duration::ZERO };
                let Solo { visit, answer, statements } = self.run_alone(visit, &mut habits)?;
                if copy.proxy.statements() == 0 || statements == 0 && place == 0 {
                    return Err(visit.exchange().failure(&format!(
                        "{} and {}",
                        answer.describe(),
                        elsewhere()
                    )));
                }
                refusals.extend(
                    (answer.standing != Standing::Ok).then(|| copy.without_password(&answer.describe())),
                );
                drop(visit);
                self.put_back(snapshot)?;
            }
            if let Some(refusal) = refusals.first().filter(|_| refusals.len() == self.copies[kind].len()) {
                self.note(format!("Even when it runs alone, `{}` {refusal}.", endpoint.call.target));
            }
        }
        self.habits = habits;
        Ok(())
    }

    fn put_back(&self, snapshot: &mut Snapshot) -> Result<()> {
        match snapshot.restore(&snapshot.structure.of_kind(ObjectKind::Table).collect())? {
            true => Ok(()),
            false => {
                Err(Diagnostic::new("the rows cannot be put back after a request of this application").into())
            }
        }
    }
}

/// A page that hands out a token may need no database, and can have harmed none.
fn only_looks(call: &Call) -> bool {
    matches!(&call.target, Target::Http(http) if ["GET", "HEAD"].contains(&http.method.as_str()))
}
