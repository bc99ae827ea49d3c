//! Which values of an outcome the database, the clock or chance made.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Outcome, Table};
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::sql::{Json, Value};

const MINUTE: i64 = 60_000_000;
const DAY: i64 = 24 * 60 * MINUTE;

/// A made time is compared by the day, counted from this long before the runs began. No deadline is
/// that long, so none falls on the edge of a day.
const DAY_BEGINS_EARLY_BY: i64 = 67 * MINUTE;

/// A number this large that follows the clock is a time: the seconds since 1970, or a finer unit.
const EPOCH_SECONDS: f64 = 1e9;

/// A table, and a column or a path into one, such as `payload.order` or `tags[]`.
type Field = (String, String);

/// What made the values in which two runs of one serial order differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Sequences or chance, and perhaps the clock too.
    Ids,
    /// The clock alone, so that a small number which follows it is an amount and no id.
    Clock,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    /// Compared by the rows that share it, within the fields that have the same key.
    Id { key: Field },
    /// Compared by the day if it is a timestamp, and else only by whether it is there.
    Time,
    /// Worked out from the clock, as a rate limiter's tokens are, and compared in whole numbers.
    Amount,
}

#[derive(Clone, Debug)]
pub struct Made {
    kinds: BTreeMap<Field, Kind>,
    /// The ids that were there before any request, with their keys. These are no request's making.
    old_ids: BTreeSet<(Field, Value)>,
    start: Outcome,
    began: Option<i64>,
}

/// A row as far as it is compared as it is, and the made ids in it.
pub(super) struct Masked {
    pub colour: Fingerprint,
    pub ids: Vec<Fingerprint>,
}

impl Made {
    /// Nothing is made yet. The runs begin from `start` when the clock says `began`, in microseconds
    /// since 1970. If that is not given, because the clock leaps, made times are not compared.
    pub fn new(start: Outcome, began: Option<i64>) -> Self {
        Self { kinds: BTreeMap::new(), old_ids: BTreeSet::new(), start, began }
    }

    /// Says that a table's column holds made ids: those of `key`, which is that column itself or the
    /// one that it refers to.
    pub fn declare_ids(&mut self, (table, column): (&str, &str), key: (&str, &str)) {
        let (field, key) = ((table.to_owned(), column.to_owned()), (key.0.to_owned(), key.1.to_owned()));
        for table in self.start.tables.iter().filter(|other| other.name == table) {
            let old = table.rows.iter().flat_map(|row| table.leaves(row)).filter(|(path, _)| path == column);
            self.old_ids.extend(old.map(|(_, value)| (key.clone(), value)));
        }
        self.kinds.insert(field, Kind::Id { key });
    }

    /// Learns from the outcomes of some serial orders, and of the same orders run `again`: the fields
    /// whose values differ are made, and those that have a new id in common refer to each other. So
    /// for the second time, each sequence should be moved on by an amount of its own. Says whether
    /// any of this is news, which changes the identities of outcomes.
    pub fn learn(&mut self, first: &[Outcome], again: &[Outcome], cause: Cause) -> bool {
        let known = self.kinds.clone();
        let (first, mut keys) = (values_by_field(first), Vec::<(Vec<Field>, BTreeSet<Value>)>::new());
        for (field, values) in values_by_field(again) {
            let Some(before) = first.get(&field).filter(|before| !before.is_subset(&values)) else {
                continue;
            };
            let mut new: BTreeSet<Value> = values.difference(before).cloned().collect();
            match new.first() {
                None => {}
                Some(value) if is_a_time(value) => drop(self.kinds.insert(field, Kind::Time)),
                Some(value) if cause == Cause::Clock => {
                    self.kinds
                        .insert(field, if value.as_f64().is_some() { Kind::Amount } else { Kind::Time });
                }
                Some(_) => {
                    let mut fields = vec![field];
                    for (others, ids) in keys.extract_if(.., |(_, ids)| !ids.is_disjoint(&new)).collect_vec()
                    {
                        fields.extend(others);
                        new.extend(ids);
                    }
                    keys.push((fields, new));
                }
            }
        }
        for (fields, _) in keys {
            let key = fields.iter().find_map(|field| match self.kinds.get(field) {
                Some(Kind::Id { key }) => Some(key.clone()),
                _ => None,
            });
            let key = key.unwrap_or_else(|| fields[0].clone());
            fields.iter().for_each(|(table, path)| self.declare_ids((table, path), (&key.0, &key.1)));
        }
        self.kinds != known
    }

    pub(super) fn mask(&self, table: &Table) -> Vec<Masked> {
        let of_table = self.kinds.iter().filter(|((name, _), _)| *name == table.name);
        let kinds: BTreeMap<&str, &Kind> = of_table.map(|((_, path), kind)| (path.as_str(), kind)).collect();
        let mask_row = |row: &[Value]| {
            if kinds.is_empty() {
                return Masked { colour: fingerprint(row), ids: Vec::new() };
            }
            let (mut leaves, mut ids) = (table.leaves(row), Vec::new());
            for (path, value) in leaves.iter_mut().filter(|(_, value)| !value.is_null()) {
                match kinds.get(path.as_str()) {
                    Some(Kind::Id { key }) if !self.old_ids.contains(&(key.clone(), value.clone())) => {
                        ids.push(fingerprint(&(key, std::mem::replace(value, true.into()))));
                    }
                    Some(Kind::Time) => *value = self.day_of(value).unwrap_or(0).into(),
                    Some(Kind::Amount) => *value = value.as_f64().map(|amount| amount.round() as i64).into(),
                    Some(Kind::Id { .. }) | None => {}
                }
            }
            Masked { colour: fingerprint(&(&table.name, leaves)), ids }
        };
        table.rows.iter().map(|row| mask_row(row)).collect()
    }

    fn day_of(&self, value: &Value) -> Option<i64> {
        let Value::Timestamp(time) = value else { return None };
        Some(time.saturating_sub(self.began? - DAY_BEGINS_EARLY_BY).div_euclid(DAY))
    }
}

fn is_a_time(value: &Value) -> bool {
    matches!(value, Value::Timestamp(_) | Value::Date(_) | Value::Time(_) | Value::Range(_))
        || value.as_f64().is_some_and(|number| number >= EPOCH_SECONDS)
}

fn values_by_field(outcomes: &[Outcome]) -> BTreeMap<Field, BTreeSet<Value>> {
    let mut fields = BTreeMap::<_, BTreeSet<_>>::new();
    let tables = outcomes.iter().flat_map(|outcome| &outcome.tables);
    let rows = tables.flat_map(|table| table.rows.iter().map(move |row| (table, row)));
    for (table, row) in rows.unique_by(|&(table, row)| (&table.name, row)) {
        for (path, value) in table.leaves(row).into_iter().filter(|(_, value)| !value.is_null()) {
            fields.entry((table.name.clone(), path)).or_default().insert(value);
        }
    }
    fields
}

impl Table {
    /// A row's values by their paths, with documents and arrays taken apart. A time stamp inside a
    /// document would otherwise hide the counter beside it.
    fn leaves(&self, row: &[Value]) -> Vec<(String, Value)> {
        let mut leaves = Vec::new();
        self.columns
            .iter()
            .zip(row)
            .for_each(|(column, value)| add_value(column.clone(), value, &mut leaves));
        leaves
    }
}

fn add_value(path: String, value: &Value, leaves: &mut Vec<(String, Value)>) {
    match value {
        Value::Json(json) => add_json(path, json, leaves),
        Value::Array(elements) => {
            elements.iter().for_each(|element| add_value(format!("{path}[]"), element, leaves));
            leaves.push((path, "[]".into()));
        }
        _ => leaves.push((path, value.clone())),
    }
}

fn add_json(path: String, json: &Json, leaves: &mut Vec<(String, Value)>) {
    let value = match json {
        Json::Object(members) => {
            members.iter().for_each(|(key, member)| add_json(format!("{path}.{key}"), member, leaves));
            "{}".into()
        }
        Json::Array(elements) => {
            elements.iter().for_each(|element| add_json(format!("{path}[]"), element, leaves));
            "[]".into()
        }
        Json::Number(number) => Value::from(*number).as_int().map_or_else(|| (*number).into(), Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Null | Json::Bool(_) => json.clone().into(),
    };
    leaves.push((path, value));
}
