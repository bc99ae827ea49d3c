//! The choices within one step: read from a schedule's entry, and written back into one.

use std::collections::VecDeque;

use crate::handler::{Draw, Environment, RandomSource};
use crate::runtime::Label;
use crate::scheduler::schedule::{DRAW, DURATION, Entry, Mark, PASSES};
use crate::scheduler::stepwise::{Chooser, FinishedRow};
use crate::source::Diagnostic;
use crate::sql::Value;

/// Answers from one entry of a schedule, and where that is silent, by chance.
pub struct Reader<'a> {
    inputs: Vec<(String, Value)>,
    draws: VecDeque<Value>,
    durations: VecDeque<Value>,
    /// For each stop, the chances that are still to be passed before it.
    passes: VecDeque<Value>,
    standing: &'a mut Standing,
    error: Option<String>,
}

/// The answers that outlast one entry.
#[derive(Clone)]
pub struct Standing {
    /// The workers that the schedule wants to lose their next deadlock, or to go on first.
    pub chosen: Vec<(Mark, Label)>,
    pub purge_lags: bool,
    random: RandomSource,
}

impl Standing {
    pub fn new(seed: u64) -> Self {
        Self { chosen: Vec::new(), purge_lags: false, random: RandomSource::new(seed, 0) }
    }
}

impl<'a> Reader<'a> {
    pub fn new(values: &[(String, Value)], standing: &'a mut Standing) -> Self {
        let mut inputs = values.to_vec();
        let [draws, durations, passes] = [DRAW, DURATION, PASSES].map(|wanted| {
            inputs.extract_if(.., |(name, _)| name == wanted).map(|(_, value)| value).collect()
        });
        Self { inputs, draws, durations, passes, standing, error: None }
    }

    /// Fails if the entry gave something that the step could not use.
    pub fn conclude(self) -> Result<(), Diagnostic> {
        Err(match (self.error, self.inputs.first()) {
            (Some(error), _) => Diagnostic::new(error),
            (_, Some((name, _))) => Diagnostic::new(format!("this step sets no input `{name}`"))
                .help("an input is given on the first step of its request"),
            _ if !self.draws.is_empty() => Diagnostic::new("this step does not draw that many numbers"),
            _ if !self.durations.is_empty() => Diagnostic::new("no more time can pass in this step"),
            _ if self.passes.iter().any(|left| *left != Value::Int(0)) => {
                Diagnostic::new("this step does not have that many chances to stop")
            }
            _ => return Ok(()),
        })
    }
}

impl Chooser for Reader<'_> {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64 {
        let Some(given) = self.draws.pop_front_if(|_| !is_for_input) else {
            return self.standing.random.pick(draw);
        };
        given.as_int().filter(|number| (draw.low..=draw.high).contains(number)).unwrap_or_else(|| {
            self.error = Some(format!("{given} is not a number from {} to {}", draw.low, draw.high));
            draw.low
        })
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        let given = self.inputs.iter().position(|(other, _)| other == name);
        given.map_or(value, |place| self.inputs.remove(place).1)
    }

    fn duration(&mut self, usual: i64, [least, most]: [i64; 2]) -> i64 {
        let Some(given) = self.durations.pop_front() else { return usual };
        given.as_int().filter(|micros| (least..=most).contains(micros)).unwrap_or_else(|| {
            self.error = Some(format!("from {least} to {most} microseconds can pass here, not {given}"));
            usual
        })
    }

    fn one_of(&mut self, mark: Mark, workers: &[Label]) -> usize {
        let named = self
            .standing
            .chosen
            .extract_if(.., |(other, worker)| *other == mark && workers.contains(worker))
            .next();
        workers.iter().position(|&worker| named == Some((mark, worker))).unwrap_or(0)
    }

    fn purge_lags(&mut self) -> bool {
        self.standing.purge_lags
    }

    fn passes(&mut self, _: Option<&FinishedRow>) -> bool {
        if let Some(Value::Int(left @ 1..)) = self.passes.front_mut() {
            *left -= 1;
            return true;
        }
        self.passes.pop_front_if(|left| *left == Value::Int(0));
        false
    }
}

/// Notes another chooser's answers.
pub struct Recorder<'a> {
    chooser: &'a mut dyn Chooser,
    values: Vec<(String, Value)>,
    /// Whether the input being worked out depends on chance.
    has_drawn: bool,
    /// Each worker that was given a mark, and whether that was the usual choice.
    chosen: Vec<(Mark, Label, bool)>,
    purge_lags: bool,
    /// Each duration, and whether it is the usual one.
    durations: Vec<(i64, bool)>,
    /// How many chances to stop were passed before each that was not, and how many since.
    passes: Vec<i64>,
    passed: i64,
}

impl<'a> Recorder<'a> {
    pub fn new(chooser: &'a mut dyn Chooser) -> Self {
        let (values, has_drawn, chosen, purge_lags, durations, passes, passed) = Default::default();
        Self { chooser, values, has_drawn, chosen, purge_lags, durations, passes, passed }
    }

    /// Writes what was unusual into the step's `entry`, and returns the workers that need entries of their own.
    pub fn conclude(mut self, entry: &mut Entry, has_stopped: bool) -> Vec<(Mark, Label)> {
        self.passes.push(self.passed);
        while self.passes.pop_if(|passed| *passed == 0 || !has_stopped).is_some() {}
        while self.durations.pop_if(|(_, is_usual)| *is_usual).is_some() {}
        while self.chosen.pop_if(|(.., is_usual)| *is_usual).is_some() {}
        entry.values = self.values;
        entry.values.extend(self.durations.iter().map(|&(micros, _)| (DURATION.to_owned(), micros.into())));
        entry.values.extend(self.passes.iter().map(|&passed| (PASSES.to_owned(), passed.into())));
        entry.marks.extend(has_stopped.then_some(Mark::Part));
        entry.marks.extend(self.purge_lags.then_some(Mark::LatePurge));
        self.chosen.into_iter().map(|(mark, worker, _)| (mark, worker)).collect()
    }
}

impl Chooser for Recorder<'_> {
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

    fn duration(&mut self, usual: i64, extremes: [i64; 2]) -> i64 {
        let micros = self.chooser.duration(usual, extremes);
        self.durations.push((micros, micros == usual));
        micros
    }

    fn one_of(&mut self, mark: Mark, workers: &[Label]) -> usize {
        let place = self.chooser.one_of(mark, workers);
        self.chosen.push((mark, workers[place], place == 0));
        place
    }

    fn purge_lags(&mut self) -> bool {
        let lags = self.chooser.purge_lags();
        self.purge_lags |= lags;
        lags
    }

    fn passes(&mut self, finished: Option<&FinishedRow>) -> bool {
        let passes = self.chooser.passes(finished);
        match passes {
            true => self.passed += 1,
            false => self.passes.push(std::mem::take(&mut self.passed)),
        }
        passes
    }
}
