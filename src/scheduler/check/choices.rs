//! Enumerates every way in which one move can turn out.

use crate::handler::{Draw, Environment, RandomSource};
use crate::runtime::Label;
use crate::scheduler::schedule::Mark;
use crate::scheduler::stepwise::{Chooser, Move, Report, World};

/// A range of up to this many numbers is tried in full. Of a larger one, the lowest two and the
/// highest are: enough for two workers to collide or not, and for a threshold to go both ways.
pub const SMALL_RANGE: u64 = 10;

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
#[derive(Clone, Default)]
pub struct Odometer {
    /// Each choice so far, and how many options it had.
    digits: Vec<(usize, usize)>,
    asked: usize,
    gaps: Gaps,
}

impl Odometer {
    fn choose(&mut self, options: usize) -> usize {
        if self.asked == self.digits.len() {
            self.digits.push((0, options));
        }
        self.asked += 1;
        self.digits[self.asked - 1].0
    }

    /// The same answers again.
    pub fn rewound(&self) -> Self {
        Self { asked: 0, ..self.clone() }
    }

    fn advance(&mut self) -> bool {
        self.asked = 0;
        while self.digits.pop_if(|(choice, options)| *choice + 1 == *options).is_some() {}
        self.digits.last_mut().map(|(choice, _)| *choice += 1).is_some()
    }
}

impl Chooser for Odometer {
    fn pick(&mut self, draw: Draw, _: bool) -> i64 {
        if self.asked >= MOST_CHOICES {
            self.gaps.gave_up = true;
            self.asked += 1;
            return RandomSource::new(0, self.asked as u64).pick(draw);
        }
        let span = draw.high.abs_diff(draw.low);
        if span < SMALL_RANGE {
            return draw.low + self.choose(span as usize + 1) as i64;
        }
        self.gaps.sampled_a_range = true;
        [draw.low, draw.low + 1, draw.high][self.choose(3)]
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
}

/// One way in which a move went.
pub struct Outcome<'a, 'e> {
    pub step: Move,
    pub answers: &'a Odometer,
    pub world: World<'e>,
    pub report: Report,
}

/// Takes a move in every way, whole and in part. Outcomes that cannot happen are visited too.
pub fn for_each_outcome<'e>(world: &World<'e>, step: Move, visit: &mut dyn FnMut(Outcome<'_, 'e>)) -> Gaps {
    let (mut answers, mut could_pause) = (Odometer::default(), false);
    for count in 1.. {
        let mut next = world.clone();
        let report = next.step(step, &mut answers, None);
        could_pause |= report.could_pause;
        visit(Outcome { step, answers: &answers, world: next, report });
        answers.gaps.gave_up |= count == MOST_OUTCOMES;
        if answers.gaps.gave_up || !answers.advance() {
            break;
        }
    }
    if let (Move::Worker { worker, mark, part: false }, true) = (step, could_pause) {
        answers.gaps |= for_each_outcome(world, Move::Worker { worker, mark, part: true }, visit);
    }
    answers.gaps
}
