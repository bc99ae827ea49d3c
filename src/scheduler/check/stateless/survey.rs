//! The search of a server as the ladder of scopes calls it, and all that it gathers on the way.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::commits::Commits;
use super::order::Order;
use super::stage::Stage;
use super::transactions::Habits;
use super::tree::{Order as _, Tree};
use super::yardstick::{Judgement, Yardstick};
use crate::analysis::{Finding, Findings, ReplayResult, Verdict, refuse_past_limits};
use crate::runtime::Label;
use crate::scenario::When;
use crate::scheduler::check::Budget;
use crate::scheduler::check::choices::Gaps;
use crate::scheduler::ladder::{Candidate, End, Rung, Search, Start};
use crate::scheduler::schedule::{Entry, Mark, Schedule};
use crate::scheduler::serial;
use crate::scheduler::stepwise::{Rules, Seeded, World};
use crate::server::{Error, Result};

/// The most requests that are run one at a time, to reach a guard or to try the load.
const MOST_SERIAL_REQUESTS: usize = 50;

pub struct Survey<'a, 's, 'scope> {
    pub stage: Stage<'s, 'scope>,
    /// Those of the usual scope.
    rules: &'a Rules<'a>,
    load: Rung,
    budget: Budget<'a>,
    pub habits: Habits,
    pub violations: BTreeSet<String>,
    pub counterexample: Option<ReplayResult>,
    /// Why the verdict cannot be `safe`.
    pub doubts: Vec<String>,
    pub gaps: Gaps,
    pub ended_ok: bool,
    /// Whether some retry after a deadlock was made to wait for the other requests.
    pub has_held_a_retry: bool,
    /// The `sometimes` invariants that held at some end.
    pub fulfilled: BTreeSet<String>,
    /// The first thing that went wrong where the ladder takes no error.
    pub failure: Option<Error>,
}

impl<'a, 's, 'scope> Survey<'a, 's, 'scope> {
    pub fn new(stage: Stage<'s, 'scope>, rules: &'a Rules<'a>, load: Rung, budget: Budget<'a>) -> Self {
        let experiment = rules.experiment;
        let mut habits =
            Habits::new(experiment.settings(0).isolation, experiment.strategy.lock_timeout.is_some());
        habits.levels.extend(stage.sandbox.application.iter().flat_map(|application| application.levels()));
        let (violations, counterexample, doubts, gaps, ended_ok, fulfilled, failure) = Default::default();
        Self {
            stage,
            rules,
            load,
            budget,
            habits,
            violations,
            counterexample,
            doubts,
            gaps,
            ended_ok,
            has_held_a_retry: false,
            fulfilled,
            failure,
        }
    }

    /// Follows a schedule, lets the workers finish, and gives the timeline.
    pub fn replay(
        &mut self,
        rules: &Rules,
        schedule: &Schedule,
        yardstick: &mut Yardstick,
    ) -> Result<ReplayResult> {
        let mut order =
            Order::new(&mut self.stage, rules, self.habits.clone(), self.budget.options.seed, true)?;
        let followed = order.replay.follow(schedule);
        while let Some(&worker) = order.enabled().first() {
            order.take(worker, None);
        }
        let (history, mut result) = (order.history(), order.replay.conclude());
        order.close()?;
        followed?;
        let changes = self.stage.changes()?;
        if rules.experiment.is_opaque() {
            for mut table in self.stage.tables(&changes)? {
                table.rows.sort();
                result.tables.insert(table.name.clone(), table.rows.iter().map(|row| row.to_vec()).collect());
                result.columns.insert(table.name, table.columns);
            }
        }
        if let Some(history) = history.filter(|_| result.findings.is_empty())
            && let Judgement::NotSerial(finding) = yardstick.judge(&mut self.stage, &(changes, history))?
        {
            result.break_with(finding);
        }
        refuse_past_limits(&result.findings)?;
        Ok(result)
    }

    /// Runs the tree's next order, and says what broke in it and by which steps, unless it is too large to judge.
    fn try_order(
        &mut self,
        rules: &Rules,
        tree: &mut Tree<super::order::Way>,
        commits: &mut Commits,
        yardstick: &mut Yardstick,
    ) -> Result<Option<(Vec<Finding>, Schedule)>> {
        let mut order = Order::new(&mut self.stage, rules, self.habits.clone(), 1, false)?;
        if self.budget.options.reduces {
            order.take_shortcuts(std::mem::take(commits));
        }
        tree.explore(&mut order);
        *commits = order.transactions.commits.take().unwrap_or_default();
        let (is_judged, schedule) = (!order.is_void && !order.is_cut_short(), order.replay.taken.clone());
        let mut findings = if is_judged { order.replay.verdict() } else { Vec::new() };
        let history = order.history().filter(|_| is_judged && findings.is_empty());
        if order.is_cut_short() {
            self.doubts.push(
                "A loop goes on for so long that the search cannot tell whether it ends. Give it a limit."
                    .to_owned(),
            );
        } else if order.replay.world.runtime.is_finished() {
            let unmet = order.replay.world.broken(When::Sometimes);
            let names =
                rules.experiment.invariants.at(When::Sometimes).map(|invariant| invariant.name.clone());
            self.fulfilled
                .extend(names.filter(|name| unmet.iter().all(|finding| finding.violation != *name)));
        }
        self.gaps |= order.gaps;
        self.ended_ok |= order.ended_ok;
        self.has_held_a_retry |= order.has_held_a_retry();
        self.habits = order.transactions.habits.clone();
        order.close()?;
        if let Some(history) = history {
            let changes = self.stage.changes()?;
            match yardstick.judge(&mut self.stage, &(changes, history))? {
                Judgement::Serial => {}
                Judgement::NotSerial(finding) => findings.push(finding),
                Judgement::Unknown(why) => self.doubts.push(why),
                Judgement::TooManyOrders => return Ok(None),
            }
        }
        refuse_past_limits(&findings)?;
        Ok(Some((findings, schedule)))
    }

    /// Whether a scope that breaks with no overlap does so only because the invariants count on the whole load.
    fn is_tied_to_load(&mut self, rules: &Rules, broken: &[Finding]) -> Result<bool> {
        if rules.rung == self.load || rules.experiment.scenario.scope.is_pinned {
            return Ok(false);
        } else if rules.rung != self.rules.rung {
            return Ok(true);
        } else if self.load.requests().nth(MOST_SERIAL_REQUESTS).is_some() {
            return Ok(false);
        }
        let (mut world, mut findings) =
            (World::without_load(rules, self.stage.reset(false)?), Findings::default());
        for (kind, number, iteration) in self.load.requests() {
            let solo = world.run_alone(Label { kind, number }, iteration, &mut Seeded::new(&[], 0));
            findings.merge(&solo.unwrap_or_default().findings);
        }
        world.judge_end(&mut findings);
        self.stage.clear(world.runtime)?;
        Ok(broken.iter().all(|finding| !findings.has(&finding.violation)))
    }

    /// A counterexample is reported only once it has broken again, and with its commits in one piece if it can be.
    fn reproduce(
        &mut self,
        rules: &Rules,
        schedule: &Schedule,
        yardstick: &mut Yardstick,
    ) -> Result<Option<ReplayResult>> {
        let merged = Schedule { entries: with_whole_commits(&schedule.entries), ..schedule.clone() };
        for schedule in [&merged, schedule, schedule, schedule] {
            match self.replay(rules, schedule, yardstick) {
                Ok(result) if result.verdict == Verdict::Broken => return Ok(Some(result)),
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(other) => return Err(other),
            }
        }
        Ok(None)
    }

    /// Guards come first, since the starts share a budget.
    fn find_starts(&mut self) -> Result<Vec<Candidate>> {
        let (mut turns, mut fresh) = (Vec::new(), Vec::new());
        for kind in self.rules.rung.crews.iter().positions(|crew| crew.workers > 0) {
            let longest = Start { kind, requests: MOST_SERIAL_REQUESTS, inputs: Vec::new() };
            let mut world = World::without_load(self.rules, self.stage.reset(false)?);
            turns.extend(serial::turns(&mut world, &longest, usize::MAX));
            self.stage.clear(world.runtime)?;
            if self.stage.may_have_changed() {
                fresh.extend(serial::fresh_time(self.rules, kind, &turns));
            }
        }
        turns.append(&mut fresh);
        Ok(turns)
    }
}

impl Search for Survey<'_, '_, '_> {
    type Error = Error;

    fn starts(&mut self) -> Vec<Candidate> {
        self.find_starts().map_err(|error| self.failure = Some(error)).unwrap_or_default()
    }

    /// The budget counts orders, each weighted by the requests that lead to its start.
    fn search(&mut self, rung: &Rung, budget: Option<usize>) -> Result<(End, usize)> {
        let options = self.budget.options;
        if !self.violations.is_empty() && options.stops_early {
            return Ok((End::OverBudget, 0));
        }
        let rules = Rules { rung: rung.clone(), ..self.rules.clone() };
        // Footprints foresee neither a batch's handing on of its locks, nor a timeout between two steps of a job.
        let reduces = options.reduces
            && rules.experiment.strategy.batch_size() == 1
            && !(rules.has_jobs && rules.has_timeouts);
        let (mut tree, mut commits, mut yardstick) =
            (Tree::new(reduces), Commits::default(), Yardstick::new(&rules));
        let (weight, mut cost, mut is_broken) =
            (1 + rung.start.as_ref().map_or(0, |start| start.requests / 2), 0, false);
        while !tree.is_finished() && self.doubts.is_empty() && !(is_broken && options.stops_early) {
            if let Err(limit) = self.budget.allows(self.stage.orders, 0) {
                self.doubts.push(format!(
                    "The search stopped {limit}, after {} orders in which nothing broke.",
                    self.stage.orders
                ));
                break;
            } else if budget.is_some_and(|budget| cost >= budget) && !is_broken {
                return Ok((End::OverBudget, cost));
            }
            let habits = self.habits.clone();
            let Some((findings, schedule)) =
                self.try_order(&rules, &mut tree, &mut commits, &mut yardstick)?
            else {
                if budget.is_some() && !is_broken {
                    return Ok((End::OverBudget, cost + weight));
                }
                self.doubts.push("These requests have too many serial orders to run on a server.".to_owned());
                break;
            };
            // The first order takes one request after another.
            if cost == 0 && !findings.is_empty() && self.is_tied_to_load(&rules, &findings)? {
                return Ok((End::Skipped, weight));
            }
            cost += weight;
            if !findings.is_empty() && self.counterexample.is_none() {
                self.counterexample = self.reproduce(&rules, &schedule, &mut yardstick)?;
                let unrepeated = format!(
                    "{} That did not happen again in the same order, {schedule}.",
                    findings[0].message
                );
                self.doubts.extend(self.counterexample.is_none().then_some(unrepeated));
            }
            if let Some(counterexample) = self.counterexample.as_ref().filter(|_| !findings.is_empty()) {
                is_broken = true;
                self.violations.extend(
                    findings
                        .into_iter()
                        .map(|finding| finding.violation)
                        .chain(counterexample.violations.clone()),
                );
            }
            if commits.retract() || self.habits != habits {
                tree = Tree::new(reduces);
            }
        }
        if tree.is_erratic && !is_broken {
            self.doubts.push("The same steps do not always get the same answers, so some orders could not be tried. Something outside the database, or chance, decides what a request does.".to_owned());
        }
        self.doubts.extend(
            self.gaps.gave_up.then(|| "One step has more random choices than the search can try.".to_owned()),
        );
        let end = if self.doubts.is_empty() { End::Safe } else { End::Unknown };
        Ok((if is_broken { End::Broken } else { end }, cost))
    }
}

/// The same steps, with each commit that follows its statement at once made part of it.
fn with_whole_commits(entries: &[Entry]) -> Vec<Entry> {
    let mut whole: Vec<Entry> = Vec::new();
    let mut is_open = false;
    for entry in entries {
        match whole.last_mut().filter(|last| is_open && last.name == entry.name) {
            Some(last) => {
                last.marks.retain(|&mark| mark != Mark::Part);
                last.values.extend(entry.values.iter().cloned());
                is_open = false;
            }
            None => {
                whole.push(entry.clone());
                is_open = entry.marks.contains(&Mark::Part);
            }
        }
    }
    whole
}
