//! Takes the steps of a replay on a real server too, and compares the two timelines.

use std::thread;

use itertools::{EitherOrBoth, Itertools};

use super::replay::Replay;
use super::schedule::{Entry, Mark, Schedule};
use super::stepwise::World;
use super::{Progress, heading};
use crate::analysis::{Confirmation, ReplayResult, Step, StepOutcome};
use crate::backend::Lockstep;
use crate::experiment::Experiment;
use crate::schema::TableId;
use crate::server::{Purpose, Result, Sandbox, Server};
use crate::sql::expr::Special;
use crate::sql::{Condition, Value};

pub fn run(
    server: &Server,
    experiment: &Experiment,
    schedule: &Schedule,
    seed: u64,
    progress: &Progress,
) -> Result<Confirmation> {
    let rules = heading::read(experiment, schedule)?;
    let mut on_model = Replay::whole(&rules, schedule, seed)?;
    let (taken, model) = (on_model.taken.clone(), on_model.conclude());
    if let Some(why) = obstacle(experiment, &model.steps) {
        return Ok(Confirmation::Impossible(why));
    }
    let has_mark = |mark| taken.entries.iter().any(|entry| entry.marks.contains(&mark));
    if has_mark(Mark::First) {
        let why = "`!first` decides a race between woken statements, and a server cannot be made to";
        return Ok(Confirmation::Impossible(why.to_owned()));
    }
    let sandbox = Sandbox::create(server, experiment, Purpose::Replay)?;
    let outcome = thread::scope(|scope| {
        let _snapshot = has_mark(Mark::LatePurge).then(|| sandbox.hold_back_purge()).transpose()?;
        let mut replay = Replay::new(World::new(&rules, Lockstep::new(&sandbox, scope)?), seed, true);
        let difference =
            Comparison { experiment, model: &model }.first_difference(&mut replay, &taken.entries, progress);
        replay.world.runtime.backend.take_failure()?;
        Ok(difference.map_or(Confirmation::Agrees, Confirmation::Differs))
    });
    sandbox.remove(outcome)
}

/// Why a server cannot be made to take these steps.
fn obstacle(experiment: &Experiment, steps: &[Step]) -> Option<String> {
    let draws = |function| matches!(function, Special::Random | Special::Zipf);
    if experiment.plans().any(|(_, plan)| plan.calls(draws)) {
        return Some(
            "a statement draws a number, which it would draw anew; move the draw to `inputs`".to_owned(),
        );
    }
    let partial = steps.iter().position(|step| step.outcome == StepOutcome::Partial)?;
    Some(format!("step {} stops a statement half way, and a server cannot be made to", partial + 1))
}

struct Comparison<'a> {
    experiment: &'a Experiment,
    model: &'a ReplayResult,
}

impl Comparison<'_> {
    /// What the server did otherwise than the model.
    fn first_difference(
        &self,
        replay: &mut Replay<Lockstep>,
        entries: &[Entry],
        progress: &Progress,
    ) -> Option<String> {
        let moves = entries.chunk_by(|_, next| next.is_choice());
        let mut unfinished = Vec::new();
        for (now, entries) in moves.enumerate().take_while(|_| !progress.is_cancelled()) {
            let taken = replay.take_first(entries);
            let steps = replay.steps();
            unfinished.extend((now < steps.len()).then_some(now));
            for &place in &unfinished {
                if let Some(difference) = self.compare(place, now, &steps[place]) {
                    return Some(format!("step {} {difference}", place + 1));
                }
            }
            unfinished.retain(|&place| steps[place].outcome == StepOutcome::Waiting);
            if let Err(error) = taken {
                return Some(format!("step {} cannot be taken: {}", now + 1, error.message));
            }
        }
        let tables = if unfinished.is_empty() { replay.tables() } else { return None };
        let mut written =
            self.experiment.named_tables().filter(|&(_, database, table)| self.is_written(database, table));
        written.find_map(|(name, ..)| {
            let difference =
                self.difference(&self.model.columns[&name], &tables[&name], &self.model.tables[&name])?;
            Some(format!("at the end, {name} holds {difference}"))
        })
    }

    /// The other tables say nothing about the steps.
    fn is_written(&self, database: usize, table: TableId) -> bool {
        let catalog = &self.experiment.settings(database).catalog;
        let plans = self.experiment.plans().filter(|&(own, _)| own == database);
        plans.flat_map(|(_, plan)| plan.changes(catalog)).any(|change| change.table == table)
    }

    /// Compares the server's step at `place`, as it stands after step `now`, with the model's.
    fn compare(&self, place: usize, now: usize, server: &Step) -> Option<String> {
        let model = &self.model.steps[place];
        let model_waits = model.outcome == StepOutcome::Waiting || model.waited_until.unwrap_or(place) > now;
        let outcome = server.outcome;
        match (outcome == StepOutcome::Waiting, model_waits) {
            (true, true) => None,
            (true, false) => Some(format!("still waits after step {}, and not in the model", now + 1)),
            (false, true) => Some(format!("ends with {outcome} at step {}, and waits in the model", now + 1)),
            _ if outcome != model.outcome => {
                let is_victim = model.outcome == StepOutcome::Failed(Condition::DeadlockDetected);
                let hint = if is_victim {
                    "; it may have picked another victim, which `!victim` can name"
                } else {
                    ""
                };
                Some(format!("ends with {outcome}, and with {} in the model{hint}", model.outcome))
            }
            _ => match server.count.zip(model.count).filter(|(counted, expected)| counted != expected) {
                Some((counted, expected)) => {
                    Some(format!("counts {counted} rows, and {expected} in the model"))
                }
                None => Some(format!(
                    "returns {}",
                    self.difference(&model.columns, server.rows.as_ref()?, model.rows.as_ref()?)?
                )),
            },
        }
    }

    /// The order of rows is left out, and so are the times and UUIDs that a server makes for itself, and the
    /// columns that the model omits.
    fn difference(&self, columns: &[String], server: &[Vec<Value>], model: &[Vec<Value>]) -> Option<String> {
        let experiment = self.experiment;
        let tables = || experiment.databases.iter().flat_map(|(settings, _)| &settings.catalog.tables);
        let defaults = || tables().flat_map(|table| &table.columns).flat_map(|column| &column.default);
        let makes = |function| {
            experiment.calls(|called| called == function)
                || defaults().any(|value| value.calls(|called| called == function))
        };
        let (makes_times, makes_ids) = (makes(Special::Now) || makes(Special::Clock), makes(Special::Uuid));
        let text = |value: &Value| match value {
            Value::Timestamp(_) if makes_times => "a time".to_owned(),
            Value::Uuid(_) if makes_ids => "a UUID".to_owned(),
            Value::Decimal(decimal) => decimal.normalize().to_string(),
            other => other.as_sent_by(experiment.scenario.dialect).to_string(),
        };
        let is_omitted = |name: &String| {
            experiment.databases.iter().any(|(settings, _)| settings.catalog.omits_column(name))
        };
        let compared = columns.iter().positions(|name| !is_omitted(name)).collect_vec();
        let line = |row: &Vec<Value>| {
            format!("({})", compared.iter().filter_map(|&place| row.get(place)).map(text).join(", "))
        };
        let [server, model] = [server, model].map(|rows| rows.iter().map(line).sorted().collect_vec());
        (server != model)
            .then(|| format!("{}, and {} in the model", surplus(&server, &model), surplus(&model, &server)))
    }
}

/// The first few of the sorted `rows` that `others` lack.
fn surplus(rows: &[String], others: &[String]) -> String {
    const MOST_SHOWN: usize = 3;
    let own = rows.iter().merge_join_by(others, Ord::cmp).filter_map(EitherOrBoth::just_left).collect_vec();
    match own.len() {
        0 if rows.is_empty() => "no rows".to_owned(),
        0 => "fewer rows".to_owned(),
        1..=MOST_SHOWN => own.iter().join(" "),
        count => format!("{} and {} more", own[..MOST_SHOWN].iter().join(" "), count - MOST_SHOWN),
    }
}
