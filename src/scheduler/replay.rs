//! Follows one schedule through a world, and then lets everyone finish.

use std::collections::VecDeque;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::schedule::{DRAW, Entry, Mark, Schedule};
use super::stepwise::{Actor, Chooser, Label, Move, Report, Rules, State, Trace, World};
use crate::analysis::{self, Findings, ReplayResult, Verdict};
use crate::experiment::Experiment;
use crate::handler::{Draw, Environment, RandomSource};
use crate::limits;
use crate::scenario::When;
use crate::source::Diagnostic;
use crate::sql::{Value, same_name};

/// A worker that has taken this many steps in a row lets the next one have a go.
const STEPS_IN_A_ROW: usize = 500;

/// Choices that the schedule leaves open are drawn from `seed`.
pub fn run(experiment: &Experiment, schedule: &Schedule, seed: u64) -> Result<ReplayResult, Diagnostic> {
    let rules = Rules::new(experiment);
    let mut replay = Replay::new(&rules, seed, true);
    replay.follow(schedule)?;
    replay.finish();
    let result = replay.conclude();
    analysis::refuse_past_limits(&result.findings).map(|()| result)
}

/// A world, and the path that led to it.
#[derive(Clone)]
pub struct Replay<'e> {
    pub world: World<'e>,
    pub trace: Option<Trace>,
    pub findings: Findings,
    /// The steps taken so far, with every choice spelled out.
    pub taken: Schedule,
    /// The workers that the schedule wants to lose their next deadlock.
    victims: Vec<Label>,
    random: RandomSource,
    starved: bool,
    is_cut_short: bool,
    /// Whether a search could have come this way. A schedule may take more liberties.
    pub is_searchable: bool,
}

impl<'e> Replay<'e> {
    pub fn new(rules: &'e Rules<'e>, seed: u64, keeps_timeline: bool) -> Self {
        let mut world = World::new(rules);
        let mut findings = Findings::default();
        world.broken(When::Always).into_iter().for_each(|finding| findings.add(finding));
        let taken = Schedule { entries: Vec::new(), dialect: rules.experiment.scenario.dialect };
        let trace = keeps_timeline.then(|| Trace::new(&mut world));
        Self {
            world,
            trace,
            findings,
            taken,
            victims: Vec::new(),
            random: RandomSource::new(seed, 0),
            starved: false,
            is_cut_short: false,
            is_searchable: true,
        }
    }

    pub fn follow(&mut self, schedule: &Schedule) -> Result<(), Diagnostic> {
        self.take_all(&schedule.entries).map_err(|(place, error)| schedule.blame(place, error))
    }

    /// Fails with the place of the entry that cannot be taken.
    pub fn take_all(&mut self, entries: &[Entry]) -> Result<(), (usize, Diagnostic)> {
        let mut entries = entries.iter().enumerate();
        while let Some((place, entry)) = entries.next().filter(|_| self.findings.refusal().is_none()) {
            // A victim is named after the step that closes the cycle, but must be known during it.
            let named = entries.clone().take_while(|(_, next)| next.marks == [Mark::Victim]);
            let named = named
                .filter_map(|(_, next)| self.find_actor(&next.name))
                .map(|actor| *self.world.actors[actor].label)
                .collect_vec();
            self.victims.extend(&named);
            self.take(entry).map_err(|error| (place, error))?;
            let served = named.iter().take_while(|label| !self.victims.contains(label)).count();
            self.victims.retain(|label| !named.contains(label));
            entries.by_ref().take(served).for_each(drop);
        }
        Ok(())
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
        let actor = self.find_actor(&entry.name).ok_or_else(|| self.unknown_worker(&entry.name))?;
        if matches!(self.world.actors[actor].state, State::Resting) {
            self.is_searchable &= self.is_at_a_standstill();
            self.world.start_round();
        }
        let this = &self.world.actors[actor];
        if entry.marks.contains(&Mark::Victim) {
            self.victims.push(*this.label);
            if matches!(this.state, State::Waiting) {
                return Ok(());
            }
        }
        let Ok(mark) = entry
            .marks
            .iter()
            .copied()
            .filter(|mark| !matches!(mark, Mark::Part | Mark::Victim))
            .at_most_one()
        else {
            return Err(Diagnostic::new("a step can have only one fault"));
        };
        self.check_can_move(actor, mark)?;
        self.is_searchable &= !this.is_timeout(&self.world.rules) || self.is_idle();
        self.step(Move::Actor { actor, mark, part: entry.marks.contains(&Mark::Part) }, &entry.values)
    }

    fn movers(&self) -> impl Iterator<Item = &Actor> {
        let actors = self.world.actors.iter().enumerate();
        actors.filter(|&(id, _)| !self.world.options(id).is_empty()).map(|(_, actor)| actor)
    }

    /// Whether a timeout may fire.
    fn is_idle(&self) -> bool {
        self.movers().all(|actor| actor.is_timeout(&self.world.rules) || actor.is_job(&self.world.rules))
    }

    pub fn is_at_a_standstill(&self) -> bool {
        self.world.replica_moves().next().is_none() && self.movers().next().is_none()
    }

    fn find_actor(&self, name: &str) -> Option<usize> {
        let is_named = |own: String| [own.clone(), format!("{own}.1")].iter().any(|own| same_name(own, name));
        self.world.actors.iter().position(|actor| is_named(self.world.name_of(*actor.label)))
    }

    fn unknown_worker(&self, name: &str) -> Diagnostic {
        let known = self.world.actors.iter().map(|actor| self.world.name_of(*actor.label)).collect_vec();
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

    fn check_can_move(&self, actor: usize, mark: Option<Mark>) -> Result<(), Diagnostic> {
        let this = &self.world.actors[actor];
        let is_message = self.world.is_message(actor);
        let problem = match (&this.state, mark) {
            (State::Waiting, Some(Mark::Timeout)) if !self.world.options(actor).is_empty() => return Ok(()),
            (State::Waiting, Some(Mark::Timeout)) => "it has no `lock_timeout`".to_owned(),
            (State::Waiting, _) => {
                format!("it is still waiting for {}", this.awaited(&self.world.cluster).unwrap_or_default())
            }
            (State::Queued, _) => "it is still waiting for its turn".to_owned(),
            (State::InBatch, _) => "it is still waiting for its batch's commit".to_owned(),
            (State::Done | State::Resting, _) => "it has no step left".to_owned(),
            (_, None) => return Ok(()),
            (_, Some(Mark::Timeout)) => "it is not waiting for a lock".to_owned(),
            (_, Some(Mark::Begin)) if !self.world.options(actor).contains(&mark) => {
                "it does not read the clock before this step".to_owned()
            }
            (State::Paused | State::Committing(_), _) => {
                "no fault can strike in the middle of a statement".to_owned()
            }
            (State::Idle, Some(Mark::Drop | Mark::Duplicate)) if is_message => return Ok(()),
            (_, Some(Mark::Drop | Mark::Duplicate)) => "it is no message on its way".to_owned(),
            _ => return Ok(()),
        };
        Err(Diagnostic::new(problem))
    }

    fn step(&mut self, step: Move, values: &[(String, Value)]) -> Result<(), Diagnostic> {
        let (draws, inputs): (Vec<_>, Vec<_>) = values.iter().cloned().partition(|(name, _)| name == DRAW);
        let draws = draws.into_iter().map(|(_, value)| value).collect();
        let mut reader = Reader {
            inputs,
            draws,
            victims: std::mem::take(&mut self.victims),
            random: self.random.clone(),
            error: None,
        };
        let report = self.step_with(step, &mut reader);
        (self.victims, self.random) = (reader.victims, reader.random);
        match (reader.error, reader.inputs.first(), reader.draws.is_empty()) {
            (Some(error), ..) => Err(Diagnostic::new(error)),
            (_, Some((name, _)), _) => Err(Diagnostic::new(format!("this step sets no input `{name}`"))
                .help("an input is given on the first step of its request")),
            (_, _, false) => Err(Diagnostic::new("this step does not draw that many numbers")),
            _ if report.is_void => Err(Diagnostic::new("that fault cannot strike this step")),
            _ => Ok(()),
        }
    }

    /// Takes a step, and writes down the choices that `chooser` makes in it.
    pub fn step_with(&mut self, step: Move, chooser: &mut dyn Chooser) -> Report {
        let mut entry = match step {
            Move::Replica(replica) => Entry::new(&self.world.experiment().scenario.databases[replica].name),
            Move::Actor { actor, mark, .. } => Entry {
                marks: mark.into_iter().collect(),
                ..Entry::new(self.world.name_of(*self.world.actors[actor].label))
            },
        };
        let mut scribe = Scribe { chooser, values: Vec::new(), has_drawn: false, victims: Vec::new() };
        let report = self.world.step(step, &mut scribe, self.trace.as_mut());
        entry.values = scribe.values;
        entry.marks.extend(
            (report.could_pause && matches!(step, Move::Actor { part: true, .. })).then_some(Mark::Part),
        );
        self.taken.entries.push(entry);
        let unusual = scribe.victims.iter().rposition(|&(_, is_usual)| !is_usual).map_or(0, |last| last + 1);
        let victims = scribe.victims[..unusual].iter().map(|&(victim, _)| self.world.name_of(victim));
        self.taken
            .entries
            .extend(victims.map(|name| Entry { marks: vec![Mark::Victim], ..Entry::new(name) }));
        self.findings.merge(&report.findings);
        self.starved |= report.starved;
        self.is_searchable &= report.is_possible();
        report
    }

    /// Lets the workers finish in order, until none can move or they only go round in circles.
    pub fn finish(&mut self) {
        let mut seen = FxHashSet::default();
        let budget = self.taken.entries.len() + limits::TIMELINE_STEPS;
        while self.taken.entries.len() < budget
            && self.findings.refusal().is_none()
            && (seen.insert(self.world.identity()) || self.world.start_round())
        {
            let before = self.taken.entries.len();
            for actor in 0..self.world.actors.len() {
                self.run_out(actor);
            }
            while let Some(step) = { self.world.replica_moves().next() } {
                self.step_freely(step);
            }
            if self.taken.entries.len() == before && !self.nudge() {
                return;
            }
        }
        self.is_cut_short = self.taken.entries.len() >= budget && !self.world.is_finished();
    }

    fn run_out(&mut self, actor: usize) {
        let mut seen = FxHashSet::default();
        for _ in 0..STEPS_IN_A_ROW {
            if self.findings.refusal().is_some()
                || self.world.actors[actor].is_timeout(&self.world.rules)
                || !self.world.options(actor).contains(&None)
            {
                return;
            }
            let address = self.world.actors[actor].worker.address();
            self.step_freely(Move::Actor { actor, mark: None, part: false });
            if self.world.actors[actor].worker.address() <= address && !seen.insert(self.world.identity()) {
                return;
            }
        }
    }

    /// When nobody can move, a lock wait runs out, a timeout fires, or the background jobs go round.
    fn nudge(&mut self) -> bool {
        let actors = 0..self.world.actors.len();
        let moves = actors.filter_map(|actor| Some((actor, *self.world.options(actor).first()?)));
        match moves.min_by_key(|(_, mark)| mark.is_none()) {
            Some((actor, mark)) => self.step_freely(Move::Actor { actor, mark, part: false }),
            None => return self.world.start_round(),
        }
        true
    }

    fn step_freely(&mut self, step: Move) {
        self.step(step, &[]).expect("a step without demands cannot fail to meet them");
    }

    /// What is broken once the run has ended.
    pub fn verdict(&mut self) -> Vec<analysis::Finding> {
        let mut findings = self.findings.clone();
        if self.is_cut_short {
            findings.add_stuck(&format!("a loop goes on past the limit of {} steps", limits::TIMELINE_STEPS));
        } else {
            self.world.judge_end(&mut findings);
        }
        findings.except(&self.world.experiment().strategy.allow)
    }

    pub fn conclude(mut self) -> ReplayResult {
        let (experiment, findings) = (self.world.experiment(), self.verdict());
        let steps = self.trace.map(|trace| trace.blame(&findings)).unwrap_or_default();
        let mut result = ReplayResult {
            strategy: experiment.strategy.name.clone(),
            verdict: Verdict::of_run(&findings, self.starved),
            violations: findings.iter().map(|finding| finding.violation.clone()).collect(),
            schedule: self.taken.to_string(),
            anomaly: if findings.is_empty() { None } else { analysis::name_anomaly(&steps, &findings) },
            notes: experiment.advice(&findings),
            steps,
            findings,
            ..ReplayResult::default()
        };
        for (id, (database, definition)) in
            self.world.cluster.databases.iter().zip(&experiment.scenario.databases).enumerate()
        {
            for (table, layout) in database.settings().catalog.tables.iter().enumerate() {
                let name = if id == 0 {
                    layout.name.clone()
                } else {
                    format!("{}.{}", definition.name, layout.name)
                };
                result.tables.insert(
                    name.clone(),
                    database.committed_rows(table).iter().map(|row| row.to_vec()).collect(),
                );
                result
                    .columns
                    .insert(name, layout.columns.iter().map(|column| column.name.clone()).collect());
            }
        }
        result
    }
}

/// Answers from one entry of a schedule, and where that is silent, by chance.
struct Reader {
    inputs: Vec<(String, Value)>,
    draws: VecDeque<Value>,
    victims: Vec<Label>,
    random: RandomSource,
    error: Option<String>,
}

impl Chooser for Reader {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64 {
        let Some(given) = self.draws.pop_front_if(|_| !is_for_input) else { return self.random.pick(draw) };
        given.as_int().filter(|number| (draw.low..=draw.high).contains(number)).unwrap_or_else(|| {
            self.error = Some(format!("{given} is not a number from {} to {}", draw.low, draw.high));
            draw.low
        })
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        let given = self.inputs.iter().position(|(other, _)| other == name);
        given.map_or(value, |place| self.inputs.remove(place).1)
    }

    fn victim(&mut self, cycle: &[Label]) -> usize {
        let named = self
            .victims
            .iter()
            .position(|victim| cycle.contains(victim))
            .map(|place| self.victims.remove(place));
        cycle.iter().position(|&member| Some(member) == named).unwrap_or(0)
    }
}

/// Notes another chooser's answers.
struct Scribe<'a> {
    chooser: &'a mut dyn Chooser,
    values: Vec<(String, Value)>,
    /// Whether the input being worked out depends on chance.
    has_drawn: bool,
    /// Each victim, and whether the server would have picked it too.
    victims: Vec<(Label, bool)>,
}

impl Chooser for Scribe<'_> {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64 {
        let number = self.chooser.pick(draw, is_for_input);
        self.has_drawn |= is_for_input;
        self.values.extend((!is_for_input).then(|| (DRAW.to_owned(), number.into())));
        number
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        let chosen = self.chooser.input(name, value.clone());
        if std::mem::take(&mut self.has_drawn) || chosen != value {
            self.values.push((name.to_owned(), chosen.clone()));
        }
        chosen
    }

    fn victim(&mut self, cycle: &[Label]) -> usize {
        let place = self.chooser.victim(cycle);
        self.victims.push((cycle[place], place == 0));
        place
    }
}
