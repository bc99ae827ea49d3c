//! The serial yardstick on a server. Each serial order is really run, and only once it is needed.
//!
//! Nothing says which values an application makes by chance or by the clock, so that is learnt by running
//! the same orders again: at once, with the sequences moved on, and more than a second later.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::stage::{Changes, Stage};
use crate::analysis::Finding;
use crate::analysis::outcome::{Cause, Made, Outcome};
use crate::fingerprint::Fingerprint;
use crate::runtime::Label;
use crate::scheduler::check::choices::Odometer;
use crate::scheduler::stepwise::{Call, History, Rules, World};
use crate::server::Result;
use crate::sql::Value;

/// As many as five different requests have.
const MOST_ORDERS: usize = 120;

/// After this long, a time that is kept in whole seconds has changed.
const NEXT_SECOND: Duration = Duration::from_millis(1100);

/// Chance makes tokens and codes, and no numbers as small as this.
const SMALL_NUMBERS: u64 = 100;

pub enum Judgement {
    Serial,
    NotSerial(Finding),
    /// Why it cannot tell.
    Unknown(String),
    TooManyOrders,
}

#[derive(Clone, Copy, PartialEq)]
enum Rerun {
    AtOnce,
    Shifted,
    Later,
}

/// How one run has ended.
type Ending = (Changes, History);

pub struct Yardstick<'e> {
    rules: &'e Rules<'e>,
    /// For each sorted list of requests.
    standards: FxHashMap<Vec<Call>, Standard>,
    /// What the reruns have taught, and how many tables had been written by then.
    made: Option<(Made, usize)>,
}

struct Standard {
    since: Instant,
    endings: Vec<Ending>,
    reruns: Vec<Vec<Ending>>,
    identities: Option<FxHashSet<Fingerprint>>,
}

impl<'e> Yardstick<'e> {
    pub fn new(rules: &'e Rules<'e>) -> Self {
        Self { rules, standards: FxHashMap::default(), made: None }
    }

    pub fn judge(&mut self, stage: &mut Stage, ending: &Ending) -> Result<Judgement> {
        let lists = ending.1.lists_of_calls();
        let all = lists.last().expect("one list has all the requests");
        if orders(all).is_none() {
            return Ok(Judgement::TooManyOrders);
        }
        for (round, rerun) in
            [None, Some(Rerun::AtOnce), Some(Rerun::Shifted), Some(Rerun::Later)].into_iter().enumerate()
        {
            for calls in lists.iter().rev() {
                if self.standards.get(calls).is_none_or(|standard| standard.reruns.len() < round)
                    && let Some(difference) = self.run(stage, calls, rerun)?
                {
                    return Ok(Judgement::Unknown(format!(
                        "One serial order gives two outcomes, so some state lives outside the database: {difference}."
                    )));
                }
                if self.is_like(stage, ending, calls)? {
                    return Ok(Judgement::Serial);
                }
            }
        }
        let serial = lists.iter().rev().flat_map(|calls| &self.standards[calls].endings);
        let serial: Vec<_> = serial.map(|other| self.outcome(stage, other)).try_collect()?;
        let (outcome, made) = (self.outcome(stage, ending)?, self.made(stage)?);
        Ok(match self.standards[all].endings.is_empty() {
            true => Judgement::Serial,
            false => Judgement::NotSerial(outcome.not_serializable(&serial, &made)),
        })
    }

    /// Runs every order of some requests. A rerun fails with a difference that chance does not explain.
    fn run(&mut self, stage: &mut Stage, calls: &[Call], rerun: Option<Rerun>) -> Result<Option<String>> {
        if let (Some(Rerun::Later), Some(standard)) = (rerun, self.standards.get(calls)) {
            thread::sleep(NEXT_SECOND.saturating_sub(standard.since.elapsed()));
        }
        let mut endings = Vec::new();
        for order in orders(calls).expect("a list has no more orders than that of all requests") {
            let mut world = World::without_load(self.rules, stage.reset(rerun == Some(Rerun::Shifted))?);
            let has_ended = order.into_iter().all(|call| {
                let (label, mut answers) =
                    (Label { kind: call.kind, number: call.worker }, Odometer::new(&world, Some(call)));
                world.run_alone(label, call.iteration, &mut answers).is_some()
            });
            let history = world.history.as_deref().cloned().unwrap_or_default();
            stage.clear(world.runtime)?;
            endings.extend(has_ended.then_some((stage.changes()?, history)));
        }
        let Some(standard) = self.standards.get(calls) else {
            let standard = Standard { since: Instant::now(), endings, reruns: Vec::new(), identities: None };
            self.standards.insert(calls.to_vec(), standard);
            return Ok(None);
        };
        for (first, again) in standard.endings.iter().zip(&endings).filter(|_| rerun == Some(Rerun::AtOnce)) {
            let (first, again) = (self.outcome(stage, first)?, self.outcome(stage, again)?);
            if skeleton(&first) != skeleton(&again) {
                return Ok(Some(again.differences(&first, &self.made(stage)?).join("; ")));
            }
        }
        self.standards.get_mut(calls).expect("it was just found").reruns.push(endings);
        self.made = None;
        Ok(None)
    }

    fn is_like(&mut self, stage: &mut Stage, ending: &Ending, calls: &[Call]) -> Result<bool> {
        let made = self.made(stage)?;
        if self.standards[calls].identities.is_none() {
            let identities = self.standards[calls]
                .endings
                .iter()
                .map(|other| Ok(self.outcome(stage, other)?.identity(&made)));
            let identities = identities.collect::<Result<_>>()?;
            self.standards.get_mut(calls).expect("it has been run").identities = Some(identities);
        }
        let identity = self.outcome(stage, ending)?.identity(&made);
        Ok(self.standards[calls].identities.as_ref().is_some_and(|identities| identities.contains(&identity)))
    }

    /// Learns anew whenever there are more reruns or more tables, since either changes every identity.
    fn made(&mut self, stage: &mut Stage) -> Result<Made> {
        if let Some((made, _)) = self.made.as_ref().filter(|(_, tables)| *tables == stage.written.len()) {
            return Ok(made.clone());
        }
        let mut made = Made::new(self.outcome(stage, &Ending::default())?, None);
        for standard in self.standards.values() {
            let mut outcomes = |endings: &[Ending]| {
                endings.iter().map(|ending| self.outcome(stage, ending)).collect::<Result<Vec<_>>>()
            };
            let first = outcomes(&standard.endings)?;
            for rerun in &standard.reruns {
                made.learn(&first, &outcomes(rerun)?, Cause::Ids);
            }
        }
        self.standards.values_mut().for_each(|standard| standard.identities = None);
        Ok(self.made.insert((made, stage.written.len())).0.clone())
    }

    fn outcome(&self, stage: &mut Stage, (changes, history): &Ending) -> Result<Outcome> {
        Ok(history.outcome(self.rules.experiment, stage.tables(changes)?))
    }
}

/// The orders of some requests, if they are few enough. Equal requests that change places make no new order.
fn orders(calls: &[Call]) -> Option<Vec<Vec<&Call>>> {
    calls.iter().try_fold(vec![Vec::new()], |orders: Vec<Vec<&Call>>, call| {
        let longer = orders.iter().flat_map(|order| {
            let after_its_equals =
                order.iter().rposition(|other| *other == call).map_or(0, |place| place + 1);
            (after_its_equals..=order.len()).map(|place| [&order[..place], &[call], &order[place..]].concat())
        });
        Some(longer.collect_vec()).filter(|longer| longer.len() <= MOST_ORDERS)
    })
}

/// What two runs of one order have in common, whatever chance and the clock do: the requests' ends, and
/// each column's number of rows, truth values and small numbers.
fn skeleton(outcome: &Outcome) -> (&BTreeMap<String, u64>, Vec<Vec<Option<Value>>>) {
    let is_plain = |value: &&Value| match value {
        Value::Int(number) => number.unsigned_abs() < SMALL_NUMBERS,
        other => matches!(other, Value::Bool(_) | Value::Null),
    };
    let columns = outcome.tables.iter().flat_map(|table| {
        let column = |place: usize| {
            table.rows.iter().map(|row| Some(&row[place]).filter(is_plain).cloned()).sorted().collect()
        };
        (0..table.columns.len()).map(column)
    });
    (&outcome.succeeded, columns.collect())
}
