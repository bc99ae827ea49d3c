//! Enumerates every way in which one move can turn out.

use std::sync::Arc;

use super::rivals::Rivals;
use crate::handler::{Draw, Environment, RandomSource};
use crate::runtime::Label;
use crate::scheduler::schedule::Mark;
use crate::scheduler::stepwise::{Call, Chooser, Counters, FinishedRow, Keys, Move, Report, World};
use crate::sql::Value;

/// Past this many choices in one step, or ways for one move to go, the enumeration gives up.
const MOST_CHOICES: usize = 32;
const MOST_OUTCOMES: usize = 20_000;

/// What an enumeration left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    pub sampled_a_range: bool,
    pub gave_up: bool,
}

impl std::ops::BitOrAssign for Gaps {
    fn bitor_assign(&mut self, other: Self) {
        self.sampled_a_range |= other.sampled_a_range;
        self.gave_up |= other.gave_up;
    }
}

/// Counts through all sequences of answers, learning the questions as they are asked.
#[derive(Clone)]
pub struct Odometer {
    /// Each choice so far, and how many options it had.
    digits: Vec<(usize, usize)>,
    asked: usize,
    pub gaps: Gaps,
    keys: Arc<Keys>,
    /// What has been drawn so far, if scripts draw afresh.
    afresh: Option<Counters>,
    /// The request whose inputs and draws are to be had again.
    call: Option<Call>,
    /// If they are known, a statement stops only where they could tell.
    rivals: Option<Arc<Rivals>>,
}

impl Odometer {
    pub fn new<B>(world: &World<B>, call: Option<&Call>) -> Self {
        let (digits, asked, gaps) = Default::default();
        let afresh = world.rules.draws_afresh.then_some(world.counters);
        Self {
            digits,
            asked,
            gaps,
            keys: world.rules.keys.clone(),
            afresh,
            call: call.cloned(),
            rivals: None,
        }
    }

    pub fn beside(self, rivals: Option<&Arc<Rivals>>) -> Self {
        Self { rivals: rivals.cloned(), ..self }
    }

    fn choose(&mut self, options: usize) -> usize {
        if self.asked == self.digits.len() {
            self.digits.push((0, options));
        }
        self.asked += 1;
        // A server may not ask the same questions again.
        self.digits[self.asked - 1].0.min(options - 1)
    }

    pub fn was_asked(&self) -> bool {
        self.asked > 0
    }

    /// The same answers again.
    pub fn rewound(&self) -> Self {
        Self { asked: 0, ..self.clone() }
    }

    pub fn advance(&mut self) -> bool {
        self.asked = 0;
        while self.digits.pop_if(|(choice, options)| *choice + 1 == *options).is_some() {}
        self.digits.last_mut().map(|(choice, _)| *choice += 1).is_some()
    }
}

impl Chooser for Odometer {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64 {
        if self.asked >= MOST_CHOICES {
            self.gaps.gave_up = true;
            self.asked += 1;
            return RandomSource::new(0, self.asked as u64).pick(draw);
        }
        let again: Vec<i64> = match &self.call {
            Some(call) if is_for_input && !call.inputs.is_empty() => return draw.low,
            Some(call) if !is_for_input => call.draws.range(draw.low..=draw.high).copied().collect(),
            _ => Vec::new(),
        };
        if !again.is_empty() {
            return again[self.choose(again.len())];
        }
        let Some(sample) = self.keys.sample(draw, self.afresh.filter(|_| !is_for_input)) else {
            return draw.low + self.choose(draw.high.abs_diff(draw.low) as usize + 1) as i64;
        };
        self.gaps.sampled_a_range = true;
        sample[self.choose(sample.len())]
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        let mut given = self.call.iter().flat_map(|call| &call.inputs);
        given.find(|(other, _)| other == name).map_or(value, |(_, given)| given.clone())
    }

    fn duration(&mut self, _: i64, extremes: [i64; 2]) -> i64 {
        extremes[self.choose(extremes.len())]
    }

    fn one_of(&mut self, _: Mark, workers: &[Label]) -> usize {
        if self.asked >= MOST_CHOICES {
            self.gaps.gave_up = true;
            return 0;
        }
        self.choose(workers.len())
    }

    fn purge_lags(&mut self) -> bool {
        self.asked < MOST_CHOICES && self.choose(2) == 1
    }

    fn passes(&mut self, finished: Option<&FinishedRow>) -> bool {
        self.rivals.as_ref().zip(finished).is_some_and(|(rivals, row)| rivals.has_finished_in_private(row))
    }
}

/// One way in which a move went.
pub struct Outcome<'a, 'e> {
    pub answers: &'a Odometer,
    pub world: World<'e>,
    pub report: Report,
}

/// Takes a move with each sequence of `answers`.
pub fn for_each_answer<'e>(
    world: &World<'e>,
    step: Move,
    mut answers: Odometer,
    visit: &mut dyn FnMut(Outcome<'_, 'e>),
) -> Gaps {
    for count in 1.. {
        let mut next = world.clone();
        let report = next.step(step, &mut answers, None);
        visit(Outcome { answers: &answers, world: next, report });
        answers.gaps.gave_up |= count == MOST_OUTCOMES;
        if answers.gaps.gave_up || !answers.advance() {
            break;
        }
    }
    answers.gaps
}
