//! A search with no shortcut to hold the real one to: no reduction, no canonical form, no stored
//! moves, and a way of its own to go through the choices.

use std::collections::{BTreeSet, HashSet};

use crate::analysis::Findings;
use crate::fingerprint::fingerprint;
use crate::handler::Draw;
use crate::runtime::Label;
use crate::scenario::When;
use crate::scheduler::schedule::Mark;
use crate::scheduler::stepwise::{Chooser, Move, Rules, World};

/// Gives some answers, and then the first to each further question, noting the ways not taken.
struct Answers {
    given: Vec<usize>,
    asked: usize,
    others: Vec<Vec<usize>>,
}

impl Answers {
    fn choose(&mut self, options: usize) -> usize {
        if self.asked == self.given.len() {
            self.others.extend((1..options).map(|other| [&self.given[..], &[other]].concat()));
            self.given.push(0);
        }
        self.asked += 1;
        self.given[self.asked - 1]
    }
}

impl Chooser for Answers {
    fn pick(&mut self, draw: Draw, _: bool) -> i64 {
        draw.low + self.choose((draw.high - draw.low) as usize + 1) as i64
    }

    fn duration(&mut self, _: i64, extremes: [i64; 2]) -> i64 {
        extremes[self.choose(2)]
    }

    fn one_of(&mut self, _: Mark, workers: &[Label]) -> usize {
        self.choose(workers.len())
    }

    fn purge_lags(&mut self) -> bool {
        self.choose(2) == 1
    }
}

/// Every violation that some run has, or `None` if there are more than `most_states`.
pub fn violations(rules: &Rules, most_states: usize) -> Option<BTreeSet<String>> {
    let (mut start, mut findings) = (World::on_model(rules), Findings::default());
    findings.extend(start.broken(When::Always));
    let (mut seen, mut open) = (HashSet::new(), vec![start]);
    while let Some(mut world) = open.pop() {
        if !seen.insert(fingerprint(&world)) {
            continue;
        } else if seen.len() > most_states {
            return None;
        }
        let workers = &world.runtime.workers;
        let (timeouts, others): (Vec<_>, Vec<_>) =
            (0..workers.len()).partition(|&id| rules.is_timeout(&workers[id]));
        let (jobs, requests): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|&id| rules.is_job(&workers[id]));
        let mut expand = |movers: Vec<usize>, replicas: Vec<Move>| {
            let moves = movers.into_iter().flat_map(|worker| world.moves_of(worker)).chain(replicas);
            moves.flat_map(|step| successors(&world, step, &mut findings)).collect::<Vec<_>>()
        };
        let mut next = expand(requests, Vec::new());
        next.extend(expand(if next.is_empty() { timeouts } else { Vec::new() }, Vec::new()));
        next.extend(expand(jobs, world.replica_moves().collect()));
        if next.is_empty() && world.start_round() {
            next.push(world);
        } else if next.is_empty() {
            world.judge_end(&mut findings);
        }
        open.extend(next);
    }
    Some(
        findings
            .except(&rules.experiment.strategy.allow)
            .into_iter()
            .map(|finding| finding.violation)
            .collect(),
    )
}

fn successors<'e>(world: &World<'e>, step: Move, findings: &mut Findings) -> Vec<World<'e>> {
    let in_part = match step {
        Move::Worker { worker, mark, .. } => Some(Move::Worker { worker, mark, part: true }),
        Move::Replica(_) => None,
    };
    let mut ways: Vec<_> = [step].into_iter().chain(in_part).map(|step| (step, Vec::new())).collect();
    let mut worlds = Vec::new();
    while let Some((step, given)) = ways.pop() {
        let (mut next, mut answers) = (world.clone(), Answers { given, asked: 0, others: Vec::new() });
        let report = next.step(step, &mut answers, None);
        ways.extend(answers.others.into_iter().map(|given| (step, given)));
        if report.is_possible() {
            findings.merge(&report.findings);
            worlds.push(next);
        }
    }
    worlds
}
