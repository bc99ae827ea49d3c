//! The middle of a run on a server, for someone who chooses its steps by hand. A server cannot go back,
//! so each position is reached from the start.

use super::order::Order;
use super::survey::Survey;
use super::tree::Order as _;
use super::yardstick::Yardstick;
use super::{Budget, Options, on_server, survey};
use crate::analysis::outcome::Table;
use crate::analysis::{Finding, Step};
use crate::experiment::Experiment;
use crate::runtime::State;
use crate::scheduler::Progress;
use crate::scheduler::schedule::{Entry, Schedule};
use crate::scheduler::stepwise::Rules;
use crate::server::{Result, Server};
use crate::source::Diagnostic;

pub struct Position {
    pub taken: Schedule,
    pub steps: Vec<Step>,
    pub lanes: Vec<Lane>,
    /// The committed rows of the tables that have been written.
    pub tables: Vec<Table>,
    /// What is broken, once nobody can move.
    pub verdict: Option<Vec<Finding>>,
}

pub struct Lane {
    pub name: String,
    pub state: State,
    /// The statement or the call that its next step is.
    pub next: Option<String>,
}

/// Fails on the inside for a step that cannot be taken.
pub type Reach<'a> = dyn FnMut(&[Entry]) -> Result<std::result::Result<Position, Diagnostic>> + 'a;

/// Sets an experiment up, and gives `play` the way to its positions.
pub fn with_positions<T>(
    server: &Server,
    experiment: &Experiment,
    seed: u64,
    play: impl FnOnce(&mut Reach) -> T,
) -> Result<T> {
    let (rules, progress) = (on_server(Rules::new(experiment)), Progress::default());
    let options = Options { seed, ..Options::default() };
    survey(server, &rules, rules.rung.clone(), Budget::new(&options, &progress), |survey| {
        let mut yardstick = Yardstick::new(&rules);
        Ok(play(&mut |entries| reach(survey, &rules, &mut yardstick, entries, seed)))
    })
}

fn reach(
    survey: &mut Survey,
    rules: &Rules,
    yardstick: &mut Yardstick,
    entries: &[Entry],
    seed: u64,
) -> Result<std::result::Result<Position, Diagnostic>> {
    let mut order = Order::new(&mut survey.stage, rules, survey.habits.clone(), seed, true)?;
    let followed = order.replay.take_all(entries);
    let (is_over, tables) = (order.enabled().is_empty(), order.tables());
    let runtime = &order.replay.world.runtime;
    let lane = |id: usize| {
        let (worker, program) = (&runtime.workers[id], runtime.program(id));
        let call = || Some(worker.handler.describe_call(program, runtime.request(id).endpoint.as_ref()?));
        let next = worker.handler.statement_text(program, rules.experiment.scenario.dialect).or_else(call);
        let is_ready = matches!(worker.state, State::Idle | State::Arrived | State::Ready);
        Lane { name: runtime.name_of(id), state: worker.state, next: next.filter(|_| is_ready) }
    };
    let lanes = (0..runtime.workers.len()).map(lane).collect();
    let (taken, steps) = (order.replay.taken.clone(), order.replay.steps().to_vec());
    order.close()?;
    if let Err((_, error)) = followed {
        return Ok(Err(error));
    }
    let verdict =
        is_over.then(|| survey.replay(rules, &taken, yardstick)).transpose()?.map(|run| run.findings);
    Ok(Ok(Position { taken, steps, lanes, tables: tables?, verdict }))
}
