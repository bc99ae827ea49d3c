//! The rules of the game: the moves so far, and what the checker makes of them.

use itertools::Itertools;

use crate::analysis::Finding;
use crate::runtime::State;
use crate::scheduler::check::{self, Hint};
use crate::scheduler::replay::Replay;
use crate::scheduler::schedule::{Entry, Mark, Schedule};
use crate::scheduler::stepwise::{Move, Rules, World};

pub struct Game<'e> {
    /// Each position so far, with what can still come of it. The last is the present one.
    history: Vec<(Replay<'e>, Hint)>,
    /// The worker that the step keys move.
    pub selected: usize,
    /// The answer to the last key, if it has one.
    pub remark: Option<String>,
}

/// How the game stands.
pub enum Status {
    Open,
    /// No move can break it any more.
    Hopeless,
    Won(Vec<Finding>),
    Lost,
}

impl<'e> Game<'e> {
    pub fn new(rules: &'e Rules<'e>, seed: u64) -> Self {
        let mut game = Self { history: Vec::new(), selected: 0, remark: None };
        game.advance(Replay::on_model(rules, seed, true));
        game
    }

    pub fn position(&self) -> &Replay<'e> {
        &self.present().0
    }

    pub fn world(&self) -> &World<'e> {
        &self.position().world
    }

    pub fn schedule(&self) -> &Schedule {
        &self.position().taken
    }

    fn present(&self) -> &(Replay<'e>, Hint) {
        self.history.last().expect("the first position is never undone")
    }

    /// What there is to break, as far as the checker sees from the start.
    pub fn goal(&self) -> String {
        let invariants =
            self.world().experiment().invariants.all.iter().map(|invariant| &invariant.name).collect_vec();
        let targets = match &self.history[0].1 {
            Hint::Breakable { violations, .. }
                if !invariants.iter().any(|name| violations.contains(name)) =>
            {
                return format!("cause {}", violations.join(" or "));
            }
            Hint::Breakable { violations, .. } => {
                invariants.into_iter().filter(|name| violations.contains(name)).collect()
            }
            _ => invariants,
        };
        if targets.is_empty() {
            "break it".to_owned()
        } else {
            format!("break {}", targets.iter().join(" or "))
        }
    }

    pub fn status(&self) -> Status {
        let (position, hint) = self.present();
        let is_over = position.is_at_a_standstill();
        let allow = &position.world.experiment().strategy.allow;
        let findings = if is_over {
            position.clone().judged().verdict()
        } else {
            position.findings.clone().except(allow)
        };
        match (findings.is_empty(), is_over, hint) {
            (false, ..) => Status::Won(findings),
            (true, true, _) => Status::Lost,
            (true, false, Hint::Safe) => Status::Hopeless,
            (true, false, _) => Status::Open,
        }
    }

    /// The workers on the screen: all but the messages that are dealt with.
    pub fn lanes(&self) -> Vec<usize> {
        let world = self.world();
        let is_past = |&worker: &usize| {
            matches!(world.runtime.workers[worker].state, State::Done)
                && world.rules.is_message(&world.runtime.workers[worker])
        };
        (0..world.runtime.workers.len()).filter(|worker| !is_past(worker)).collect()
    }

    pub fn select_next(&mut self, direction: isize) {
        let lanes = self.lanes();
        let place = lanes.partition_point(|&worker| worker < self.selected) as isize + direction;
        self.selected =
            lanes.get(place.rem_euclid(lanes.len().max(1) as isize) as usize).copied().unwrap_or(0);
    }

    pub fn step_lane(&mut self, lane: usize) {
        if let Some(&worker) = self.lanes().get(lane) {
            self.selected = worker;
            self.step(None);
        }
    }

    pub fn step(&mut self, mark: Option<Mark>) {
        let Some(worker) = self.world().runtime.workers.get(self.selected) else { return };
        let entry = Entry {
            marks: mark.into_iter().collect(),
            ..Entry::new(worker.label.name(self.world().experiment()))
        };
        if mark.is_some_and(Mark::is_fault) && !self.world().options(self.selected).contains(&mark) {
            self.remark = Some(format!(
                "{} cannot have that fault now: see its `faults`, and `[check] faults`.",
                entry.name
            ));
        } else {
            self.take(&[entry]);
        }
    }

    pub fn replicate(&mut self) {
        let Some(Move::Replica(replica)) = self.world().replica_moves().next() else {
            return self.remark = Some("No replica has a commit to apply.".to_owned());
        };
        self.take(&[Entry::new(&self.world().experiment().scenario.databases[replica].name)]);
    }

    fn take(&mut self, entries: &[Entry]) {
        let (mut next, name) = (self.position().clone(), entries[0].name.clone());
        self.remark = match next.take_all(entries) {
            Err((_, error)) => Some(format!("{name} cannot move: {}.", error.message)),
            Ok(()) if !next.is_searchable => Some(format!("{name} must wait for its turn.")),
            Ok(()) => return self.advance(next),
        };
    }

    fn advance(&mut self, mut position: Replay<'e>) {
        if position.is_at_a_standstill()
            && !position.world.runtime.workers.iter().any(|worker| position.world.rules.is_timeout(worker))
        {
            position.world.start_round();
        }
        let hint = check::hint(&position);
        self.history.push((position, hint));
        self.remark = None;
    }

    pub fn undo(&mut self) {
        self.remark = (self.history.len() == 1).then(|| "There is nothing to undo.".to_owned());
        self.history.truncate((self.history.len() - 1).max(1));
        self.selected = self.selected.min(self.world().runtime.workers.len().saturating_sub(1));
    }

    pub fn hint(&mut self) {
        self.remark = Some(match self.next_move() {
            Ok(entries) => {
                format!(
                    "Hint: {}. Press f to make that move.",
                    Schedule { entries, dialect: self.schedule().dialect, ..Schedule::default() }
                )
            }
            Err(why) => why.to_owned(),
        });
    }

    pub fn follow_hint(&mut self) {
        match self.next_move() {
            Ok(entries) => self.take(&entries),
            Err(why) => self.remark = Some(why.to_owned()),
        }
    }

    /// One entry, with those that name workers for the choices in its step.
    fn next_move(&self) -> Result<Vec<Entry>, &'static str> {
        match &self.present().1 {
            Hint::Breakable { entries, .. } if !entries.is_empty() => {
                let choices = entries[1..].iter().take_while(|entry| entry.is_choice()).count();
                Ok(entries[..=choices].to_vec())
            }
            Hint::Unknown => Err("There are too many ways from here for a quick hint."),
            _ => Err("There is no move left that breaks anything."),
        }
    }
}
