//! How many of the setup's rows an access path reads.

use itertools::Itertools;

use super::planner::Planner;
use super::{Access, IndexRange, Probe};
use crate::schema::ColumnId;
use crate::sql::expr::Expr;
use crate::sql::{Row, Value};

/// A count of rows. It is exact where a condition has constants, and spans what variables could make it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub fewest: f64,
    pub likely: f64,
    pub most: f64,
}

/// The share of rows that is taken to pass a condition about which nothing is known.
pub const GUESSED_SHARE: f64 = 0.1;

impl Estimate {
    fn exactly(rows: usize) -> Self {
        Self { fewest: rows as f64, likely: rows as f64, most: rows as f64 }
    }

    fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { fewest: change(self.fewest), likely: change(self.likely), most: change(self.most) }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            fewest: self.fewest + other.fewest,
            likely: self.likely + other.likely,
            most: self.most + other.most,
        }
    }
}

impl Planner<'_, '_> {
    pub fn estimate(&self, access: &Access, rows: &[Row]) -> Estimate {
        let parts = match access.index {
            _ if access.is_single_row() => return Estimate::exactly(1),
            Some(index) => {
                let columns = self.sorted_by(index).into_iter().map(|(column, _)| column).collect_vec();
                access.ranges.iter().map(|range| self.rows_in(range, &columns, rows)).collect_vec()
            }
            None if access.merged.is_empty() => return Estimate::exactly(rows.len()),
            None => access.merged.iter().map(|scan| self.estimate(&scan.access, rows)).collect(),
        };
        let total = parts.into_iter().fold(Estimate::default(), Estimate::plus);
        total.map(|count| count.min(rows.len() as f64).max(1.0))
    }

    fn rows_in(&self, range: &IndexRange, columns: &[ColumnId], rows: &[Row]) -> Estimate {
        let key = |row: &Row, column: ColumnId| self.table.columns[column].ty.key(row[column].clone());
        let constant = |value: &Expr, column: ColumnId| match value {
            Expr::Const(value) => self.table.columns[column].ty.search_key(value, self.dialect),
            _ => None,
        };
        let mut rows = rows.iter().collect_vec();
        // The keys whose values are variables, and how many combinations of values are looked up.
        let (mut open, mut look_ups) = (Vec::new(), 1);
        for (probes, &column) in range.equal.iter().zip(columns) {
            let values = probes.iter().map(|probe| match probe {
                Probe::Value(value) => constant(value, column),
                Probe::Null => Some(Value::Null),
                Probe::Elements(_) | Probe::Rows(..) => None,
            });
            match values.collect::<Option<Vec<_>>>() {
                Some(values) => rows.retain(|row| values.contains(&key(row, column))),
                None => {
                    open.push(column);
                    look_ups = probes.len().saturating_mul(look_ups);
                }
            }
        }
        let mut has_open_bound = range.pattern.is_some();
        if let Some(&column) = columns.get(range.equal.len()).filter(|_| range.has_bounds()) {
            rows.retain(|row| !row[column].is_null());
            for (bound, is_lower) in [(&range.lower, true), (&range.upper, false)] {
                let Some((value, inclusive)) = bound else { continue };
                match constant(value, column) {
                    Some(limit) => rows.retain(|row| {
                        let order = key(row, column).cmp(&limit);
                        if order.is_eq() { *inclusive } else { order.is_gt() == is_lower }
                    }),
                    None => has_open_bound = true,
                }
            }
        }
        let groups = rows.iter().counts_by(|row| open.iter().map(|&column| key(row, column)).collect_vec());
        let (fewest, most) = groups.values().copied().minmax().into_option().unwrap_or_default();
        let likely = rows.len() as f64 / groups.len().max(1) as f64;
        let one = if has_open_bound {
            Estimate { fewest: 0.0, likely: likely * GUESSED_SHARE, most: most as f64 }
        } else {
            Estimate { fewest: fewest as f64, likely, most: most as f64 }
        };
        one.map(|count| (count * look_ups as f64).min(rows.len() as f64))
    }
}
