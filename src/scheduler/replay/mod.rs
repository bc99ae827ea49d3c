//! Follows one schedule through a world, and then lets everyone finish.

mod choices;
mod finish;

use indexmap::IndexMap;
use itertools::Itertools;

use super::heading;
use super::schedule::{Entry, Mark, Schedule};
use super::serial::Yardstick;
use super::stepwise::{Chooser, Move, Report, Rules, Trace, World};
use crate::analysis::outcome::NOT_SERIALIZABLE;
use crate::analysis::{self, Diagnosis, Findings, ReplayResult, Step, Verdict};
use crate::backend::{Backend, Cluster};
use crate::experiment::Experiment;
use crate::limits;
use crate::runtime::{State, Worker, WorkerId};
use crate::scenario::{Scenario, When};
use crate::source::Diagnostic;
use crate::sql::{Value, same_name};
use choices::{Reader, Recorder, Standing};

/// Choices that the schedule leaves open are drawn from `seed`.
pub fn run(experiment: &Experiment, schedule: &Schedule, seed: u64) -> Result<ReplayResult, Diagnostic> {
    if schedule.plan_variant >= experiment.chosen.variants {
        return Err(Diagnostic::new(format!("these statements have no plan {}", schedule.plan_variant + 1)));
    }
    let result = Replay::whole(&heading::read(experiment, schedule)?, schedule, seed)?.judged().conclude();
    analysis::refuse_past_limits(&result.findings).map(|()| result)
}

/// A world, and the path that led to it.
#[derive(Clone)]
pub struct Replay<'e, B = Cluster<'e>> {
    pub world: World<'e, B>,
    trace: Option<Trace>,
    pub findings: Findings,
    /// The steps taken so far, with every choice spelled out.
    pub taken: Schedule,
    standing: Standing,
    starved: bool,
    is_cut_short: bool,
    /// Whether a search could have come this way. A schedule may take more liberties.
    pub is_searchable: bool,
}

impl<'e> Replay<'e> {
    pub fn on_model(rules: &'e Rules<'e>, seed: u64, keeps_timeline: bool) -> Self {
        Self::new(World::on_model(rules), seed, keeps_timeline)
    }

    /// Follows a schedule on the model, and goes on to the end.
    pub fn whole(rules: &'e Rules<'e>, schedule: &Schedule, seed: u64) -> Result<Self, Diagnostic> {
        let mut replay = Self::on_model(rules, seed, true);
        replay.follow(schedule)?;
        replay.finish();
        Ok(replay)
    }

    /// Holds a run that has ended against the serial orders of its requests.
    pub fn judged(mut self) -> Self {
        Yardstick::new(self.world.rules.0).judge(&mut self.world, &mut self.findings, true);
        self
    }
}

impl<'e, B: Backend> Replay<'e, B> {
    pub fn new(mut world: World<'e, B>, seed: u64, keeps_timeline: bool) -> Self {
        let mut findings = Findings::default();
        findings.extend(world.broken(When::Always));
        let Scenario { plan_variant, dialect, .. } = world.experiment().scenario;
        Self {
            taken: Schedule {
                plan_variant,
                heading: heading::write(world.rules.0),
                entries: Vec::new(),
                dialect,
            },
            trace: keeps_timeline.then(|| Trace::new(world.broken(When::End))),
            world,
            findings,
            standing: Standing::new(seed),
            starved: false,
            is_cut_short: false,
            is_searchable: true,
        }
    }

    /// The timeline so far, if it keeps one.
    pub fn steps(&self) -> &[Step] {
        self.trace.as_ref().map_or(&[], |trace| &trace.steps)
    }

    pub fn follow(&mut self, schedule: &Schedule) -> Result<(), Diagnostic> {
        self.take_all(&schedule.entries).map_err(|(place, error)| schedule.blame(place, error))
    }

    /// Fails with the place of the entry that cannot be taken.
    pub fn take_all(&mut self, entries: &[Entry]) -> Result<(), (usize, Diagnostic)> {
        let mut place = 0;
        while place < entries.len() && self.findings.refusal().is_none() {
            place += self.take_first(&entries[place..]).map_err(|error| (place, error))?;
        }
        Ok(())
    }

    /// Takes the first of these entries, and says how many that has used up. A victim, or the first to
    /// go on, is named after its step, but must be known during it.
    pub fn take_first(&mut self, entries: &[Entry]) -> Result<usize, Diagnostic> {
        let named = entries[1..].iter().take_while(|next| next.is_choice());
        let named = named.filter_map(|next| Some((next.marks[0], self.find_worker(&next.name)?)));
        let named =
            named.map(|(mark, worker)| (mark, *self.world.runtime.workers[worker].label)).collect_vec();
        self.standing.chosen.extend(&named);
        self.take(&entries[0])?;
        let served = named.iter().take_while(|choice| !self.standing.chosen.contains(choice)).count();
        self.standing.chosen.retain(|choice| !named.contains(choice));
        Ok(1 + served)
    }

    /// Takes the step that one entry names.
    pub fn take(&mut self, entry: &Entry) -> Result<(), Diagnostic> {
        let databases = &self.world.experiment().scenario.databases;
        if let Some(replica) = databases
            .iter()
            .position(|database| database.follows.is_some() && same_name(&database.name, &entry.name))
        {
            let step = self.world.replica_moves().find(|&step| step == Move::Replica(replica));
            return self
                .step(step.ok_or_else(|| Diagnostic::new("the replica has no commit to apply"))?, &[]);
        }
        let worker = self.find_worker(&entry.name).ok_or_else(|| self.unknown_worker(&entry.name))?;
        if matches!(self.world.runtime.workers[worker].state, State::Resting) {
            self.is_searchable &= self.is_at_a_standstill();
            self.world.start_round();
        }
        let this = &self.world.runtime.workers[worker];
        self.standing.purge_lags |= entry.marks.contains(&Mark::LatePurge);
        if entry.marks.contains(&Mark::First) {
            return Err(Diagnostic::new("the step before does not wake it together with others"));
        }
        if entry.marks.contains(&Mark::Victim) {
            self.standing.chosen.push((Mark::Victim, *this.label));
            if matches!(this.state, State::Blocked) {
                return Ok(());
            }
        }
        let Ok(mark) = entry
            .marks
            .iter()
            .copied()
            .filter(|mark| !matches!(mark, Mark::Part | Mark::Victim | Mark::LatePurge))
            .at_most_one()
        else {
            return Err(Diagnostic::new("a step can have only one fault"));
        };
        self.check_can_move(worker, mark)?;
        self.is_searchable &= !self.world.rules.is_timeout(this) || self.is_idle();
        self.step(Move::Worker { worker, mark, part: entry.marks.contains(&Mark::Part) }, &entry.values)
    }

    fn able_to_move(&self) -> impl Iterator<Item = &Worker> {
        let workers = self.world.runtime.workers.iter().enumerate();
        workers.filter(|&(id, _)| !self.world.options(id).is_empty()).map(|(_, worker)| worker)
    }

    /// Whether a timeout may fire.
    fn is_idle(&self) -> bool {
        self.able_to_move()
            .all(|worker| self.world.rules.is_timeout(worker) || self.world.rules.is_job(worker))
    }

    pub fn is_at_a_standstill(&self) -> bool {
        self.world.replica_moves().next().is_none() && self.able_to_move().next().is_none()
    }

    fn find_worker(&self, name: &str) -> Option<WorkerId> {
        let is_named = |own: String| [own.clone(), format!("{own}.1")].iter().any(|own| same_name(own, name));
        self.world
            .runtime
            .workers
            .iter()
            .position(|worker| is_named(worker.label.name(self.world.experiment())))
    }

    fn unknown_worker(&self, name: &str) -> Diagnostic {
        let known = self
            .world
            .runtime
            .workers
            .iter()
            .map(|worker| worker.label.name(self.world.experiment()))
            .collect_vec();
        let error = Diagnostic::unknown("worker", name, &known);
        match name.rsplit_once(['.', '#']) {
            Some(_) if name.contains('#') => error.help("no such message has been sent by then"),
            Some((kind, number))
                if number.parse::<usize>().is_ok()
                    && known.iter().any(|other| other.split('.').next() == Some(kind)) =>
            {
                error.help(format!("the workers are {}; `-w {number}` makes more", known.join(", ")))
            }
            _ => error,
        }
    }

    fn check_can_move(&self, worker: WorkerId, mark: Option<Mark>) -> Result<(), Diagnostic> {
        let this = &self.world.runtime.workers[worker];
        let is_message = self.world.rules.is_message(this);
        let problem = match (&this.state, mark) {
            (State::Blocked, Some(Mark::Timeout)) if !self.world.options(worker).is_empty() => return Ok(()),
            (State::Blocked, Some(Mark::Timeout)) => "it has no `lock_timeout`".to_owned(),
            (State::Blocked, _) => {
                format!("it is still waiting for {}", self.world.runtime.awaited(worker).unwrap_or_default())
            }
            (State::Queued, _) => "it is still waiting for its turn".to_owned(),
            (State::InBatch, _) => "it is still waiting for its batch's commit".to_owned(),
            (State::Done | State::Resting, _) => "it has no step left".to_owned(),
            (_, None) => return Ok(()),
            (_, Some(Mark::Timeout)) => "it is not waiting for a lock".to_owned(),
            (_, Some(Mark::Begin)) if !self.world.options(worker).contains(&mark) => {
                "it does not read the clock before this step".to_owned()
            }
            (State::Paused | State::Committing, _) => {
                "no fault can strike in the middle of a statement".to_owned()
            }
            (State::Idle, Some(Mark::Drop | Mark::Duplicate)) if is_message => return Ok(()),
            (_, Some(Mark::Drop | Mark::Duplicate)) => "it is no message on its way".to_owned(),
            _ => return Ok(()),
        };
        Err(Diagnostic::new(problem))
    }

    fn step(&mut self, step: Move, values: &[(String, Value)]) -> Result<(), Diagnostic> {
        let mut standing = self.standing.clone();
        let mut reader = Reader::new(values, &mut standing);
        let report = self.step_with(step, &mut reader);
        reader.conclude()?;
        self.standing = standing;
        if report.is_void { Err(Diagnostic::new("that fault cannot strike this step")) } else { Ok(()) }
    }

    /// Takes a step, and writes down the choices that `chooser` makes in it.
    pub fn step_with(&mut self, step: Move, chooser: &mut dyn Chooser) -> Report {
        let mut entry = match step {
            Move::Replica(replica) => Entry::new(&self.world.experiment().scenario.databases[replica].name),
            Move::Worker { worker, mark, .. } => {
                Entry { marks: mark.into_iter().collect(), ..Entry::new(self.world.runtime.name_of(worker)) }
            }
        };
        let mut recorder = Recorder::new(chooser);
        let report = self.world.step(step, &mut recorder, self.trace.as_mut());
        let has_stopped = report.could_pause && matches!(step, Move::Worker { part: true, .. });
        let chosen = recorder.conclude(&mut entry, has_stopped);
        self.taken.entries.push(entry);
        for (mark, worker) in chosen {
            let name = worker.name(self.world.experiment());
            self.taken.entries.push(Entry { marks: vec![mark], ..Entry::new(name) });
        }
        self.findings.merge(&report.findings);
        self.starved |= report.starved;
        self.is_searchable &= report.is_possible();
        report
    }

    /// What is broken once the run has ended.
    pub fn verdict(&mut self) -> Vec<analysis::Finding> {
        let mut findings = self.findings.clone();
        if self.is_cut_short {
            findings.add_stuck(&format!("a loop goes on past the limit of {} steps", limits::TIMELINE_STEPS));
        } else {
            self.world.judge_end(&mut findings);
        }
        let mut findings = findings.except(&self.world.experiment().strategy.allow);
        if findings.len() > 1 {
            findings.retain(|finding| finding.violation != NOT_SERIALIZABLE);
        }
        findings
    }

    /// Each table's name, with its committed rows.
    pub fn tables(&mut self) -> IndexMap<String, Vec<Vec<Value>>> {
        let rows = self.world.experiment().named_tables().map(|(name, database, table)| {
            let rows = self.world.runtime.backend.committed_rows(database, table);
            (name, rows.iter().map(|row| row.to_vec()).collect())
        });
        rows.collect()
    }

    pub fn conclude(&mut self) -> ReplayResult {
        let (experiment, findings, tables) = (self.world.experiment(), self.verdict(), self.tables());
        let columns = experiment.named_tables().map(|(name, database, table)| {
            let columns = &experiment.settings(database).catalog.tables[table].columns;
            (name, columns.iter().map(|column| column.name.clone()).collect())
        });
        let (steps, Diagnosis { anomaly, subject }) =
            self.trace.take().unwrap_or_default().diagnose(experiment, &findings);
        let is_plain = self.taken.entries.iter().all(|entry| entry.marks.is_empty())
            && !self.world.runtime.workers.iter().any(|worker| self.world.rules.is_message(worker));
        let start = self.world.rules.0.rung.start.iter().map(|start| {
            format!("Before step 1, {} ran one at a time.", start.describe(&experiment.scenario))
        });
        ReplayResult {
            strategy: experiment.strategy.name.clone(),
            verdict: Verdict::of_run(&findings, self.starved),
            violations: findings.iter().map(|finding| finding.violation.clone()).collect(),
            tables,
            columns: columns.collect(),
            table_ids: experiment.named_tables().map(|(_, database, table)| (database, table)).collect(),
            schedule: self.taken.to_string(),
            is_serial: is_plain && steps.iter().map(|step| step.dependencies.attempt).dedup().all_unique(),
            anomaly,
            subject,
            notes: start.chain(experiment.advice(&findings)).collect(),
            steps,
            findings,
            confirmation: None,
        }
    }
}
