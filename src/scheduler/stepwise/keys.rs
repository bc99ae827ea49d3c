//! The numbers that stand for a range too large to try in full.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Counters;
use crate::backend::{Backend, Cluster};
use crate::experiment::Experiment;
use crate::handler::Draw;
use crate::plan::Source;
use crate::sql::expr::{Expr, Special};
use crate::sql::{Row, Value};

/// A range of up to this many numbers is tried in full.
const SMALL_RANGE: u64 = 10;

/// How often scripts that draw afresh may get the same number. A loop that could for ever would not end.
const COLLISIONS: u8 = 3;

/// The most keys that are added to a sample.
const MOST_KEYS: usize = 6;

/// A column with more different values than this sets only its least and its greatest apart.
const FEW_VALUES: usize = 5;

/// The keys by which the scripts look rows up, in classes whose rows are alike, the smallest first.
#[derive(Debug, Default)]
pub struct Keys(Vec<Vec<i64>>);

impl Keys {
    pub fn of(experiment: &Experiment) -> Self {
        if !experiment.calls(|function| matches!(function, Special::Random | Special::Zipf)) {
            return Self::default();
        }
        let looked_up = experiment.plans().flat_map(|(database, plan)| {
            let conditions =
                plan.sources().flat_map(Source::conditions).filter(|condition| is_a_look_up(condition));
            let columns = conditions.flat_map(Expr::columns);
            columns.filter_map(move |column| Some((database, plan.slots[column.slot]?, column.column)))
        });
        let mut cluster = Cluster::new(experiment);
        let classes = looked_up
            .unique()
            .flat_map(|(database, table, key)| classes(&cluster.committed_rows(database, table), key));
        Self(classes.sorted_by_key(Vec::len).collect())
    }

    /// Of a large range: the lowest two and the highest, which let two workers collide or not and a
    /// threshold go both ways, and a key of each class that these leave out. If scripts draw `afresh`, it is
    /// a fresh number, and for the first few times one that may collide.
    pub fn sample(&self, draw @ Draw { low, high, .. }: Draw, afresh: Option<Counters>) -> Option<Vec<i64>> {
        let fresh = fresh_number(draw, afresh.unwrap_or_default().ids_drawn)?;
        if let Some(counters) = afresh {
            return Some(
                [fresh].into_iter().chain((counters.collisions < COLLISIONS).then_some(low)).collect(),
            );
        }
        let mut sample = vec![low, low + 1, high];
        let most = sample.len() + MOST_KEYS;
        for class in &self.0 {
            if sample.len() < most && sample.iter().all(|number| class.binary_search(number).is_err()) {
                sample.extend(class.get(class.partition_point(|&key| key < low)).filter(|&&key| key <= high));
            }
        }
        Some(sample)
    }
}

/// A number from the inside of a large range, another for each count of those `drawn` until all have been.
pub fn fresh_number(Draw { low, high, .. }: Draw, drawn: u64) -> Option<i64> {
    let span = high.abs_diff(low);
    (span >= SMALL_RANGE).then(|| low.wrapping_add_unsigned(1 + (span / 2 + drawn) % (span - 1)))
}

/// Whether a condition holds a column against a variable, a draw or another column.
fn is_a_look_up(condition: &Expr) -> bool {
    let mut varies = condition.columns().len() > 1;
    condition.visit(&mut |node| varies |= matches!(node, Expr::Variable(_) | Expr::Special(..)));
    varies
}

/// Two keys are in one class if they have as many rows, with the same values where values are few.
fn classes(rows: &[Row], key: usize) -> Vec<Vec<i64>> {
    let width = rows.first().map_or(0, |row| row.len());
    let telling = (0..width).filter(|&column| column != key).map(|column| {
        let counts = rows.iter().map(|row| &row[column]).counts();
        let numbers = counts.keys().filter(|value| value.as_f64().is_some());
        let values: Vec<&Value> = match counts.len() {
            // Names and the like differ in every row, and decide nothing.
            count if count == rows.len() && count > 1 && numbers.clone().count() == 0 => Vec::new(),
            ..=FEW_VALUES => counts.keys().copied().collect(),
            _ => numbers.clone().min().into_iter().chain(numbers.max()).copied().collect(),
        };
        (column, values)
    });
    let telling = telling.collect_vec();
    let mut traits = BTreeMap::<i64, Vec<Vec<Option<&Value>>>>::new();
    for row in rows {
        let Value::Int(number) = row[key] else { continue };
        let shown = |(column, values): &(usize, Vec<&Value>)| {
            Some(&row[*column]).filter(|value| value.is_null() || values.contains(value))
        };
        traits.entry(number).or_default().push(telling.iter().map(shown).collect());
    }
    let mut classes = BTreeMap::<_, Vec<i64>>::new();
    for (number, mut rows) in traits {
        rows.sort_unstable();
        classes.entry(rows).or_default().push(number);
    }
    classes.into_values().collect()
}
