//! Which access path MySQL takes for one table. The figures are the defaults of its tables
//! `mysql.server_cost` and `mysql.engine_cost`, for pages that are in memory.

use itertools::Itertools;

use super::estimate::{Estimate, GUESSED_SHARE};
use super::planner::Planner;
use super::{Access, Probe};
use crate::sql::{Row, Value};

const PAGE_READ: f64 = 0.25;
pub const ROW_EVALUATION: f64 = 0.1;
/// What the range optimizer adds to a table scan, so that the smallest tables are read by index.
const SCAN_HANDICAP: f64 = 2.1;

/// How far a server's count of rows may be from the setup's, as a factor.
pub const MARGIN: f64 = 1.15;

/// What the server believes about one table while it plans.
struct Beliefs<'a> {
    rows: f64,
    pages: f64,
    /// Each access path through an index, and the rows that it reads.
    paths: Vec<(&'a Access, f64)>,
}

impl Beliefs<'_> {
    fn scan_cost(&self) -> f64 {
        self.pages * PAGE_READ + self.rows * ROW_EVALUATION
    }

    /// The page reads of a look-up by equal keys, which are taken to be few however many rows it finds.
    fn look_up_reads(&self, rows: f64) -> f64 {
        rows.min((self.rows / 10.0).min(self.pages * 3.0).max(2.0)) * PAGE_READ
    }
}

impl Planner<'_, '_> {
    /// The cheapest access path, and then each that would be so with other values in the variables, or with
    /// statistics a little off, and the one for a table that has grown large.
    pub fn close_paths(&self, rows: &[Row]) -> Vec<Access> {
        let by_rule = self.best();
        let is_settled = rows.is_empty() || by_rule.is_single_row() || by_rule.follows_a_list();
        let mut close = if is_settled { Vec::new() } else { self.cheap_paths(rows) };
        close.push(by_rule);
        if close.iter().any(|path| !path.waivers.is_empty()) {
            close.extend(self.paths_past_waivers());
        }
        close
    }

    fn cheap_paths(&self, rows: &[Row]) -> Vec<Access> {
        let paths = self.paths();
        let estimates = paths.iter().map(|path| self.estimate(path, rows)).collect_vec();
        let cheapest = |pages: f64, count: &dyn Fn(usize, Estimate) -> f64| {
            let rows = rows.len() as f64;
            let counts = estimates.iter().enumerate().map(|(place, &found)| count(place, found).min(rows));
            self.cheapest(&Beliefs { rows, pages, paths: paths.iter().zip(counts).collect() })
        };
        let pages = pages_of(rows);
        let mut close = vec![cheapest(pages, &|_, estimate| estimate.likely)];
        // Until InnoDB has analysed a table, it takes it to have one page. The place past the paths favours none.
        for (pages, favoured) in [pages, 1.0].into_iter().cartesian_product(0..=paths.len()) {
            close.push(cheapest(pages, &|place, estimate| {
                if place == favoured { estimate.fewest / MARGIN } else { estimate.most * MARGIN }
            }));
        }
        close.extend(self.intersection(&paths, &estimates, rows.len()));
        close
    }

    /// The path by rule, and each close one that gives rows in another order, which is all that a plain read shows.
    pub fn paths_of_other_orders(&mut self, rows: &[Row]) -> Vec<Access> {
        let by_rule = self.best();
        self.plan_shows = true;
        // Entries with one key are in the order of the primary key, as the table is.
        let order = |path: &Access| {
            path.index.filter(|&index| {
                let index = &self.table.indexes[index];
                let has_one_key =
                    matches!(&path.ranges[..], [range] if range.fixed().count() >= index.keys.len());
                !index.primary && !has_one_key
            })
        };
        std::iter::once(by_rule).chain(self.close_paths(rows)).unique_by(order).collect()
    }

    /// The two narrowest look-ups at once, if the second spares the first some rows. MySQL then locks the rows of both.
    fn intersection(&self, paths: &[Access], estimates: &[Estimate], rows: usize) -> Option<Access> {
        const ROWS_SPARED: f64 = 2.0;
        let is_whole_key = |path: &Access| {
            let index = path.index.map(|index| &self.table.indexes[index]);
            path.is_look_up()
                && index.is_some_and(|index| !index.primary && index.keys.len() == path.ranges[0].equal.len())
        };
        let look_ups = paths.iter().zip(estimates).filter(|(path, _)| is_whole_key(path));
        let (first, second) =
            look_ups.sorted_by(|one, other| one.1.likely.total_cmp(&other.1.likely)).next_tuple()?;
        let leading = |path: &Access| path.index.map(|index| &self.table.indexes[index].keys[0].0);
        let spared = first.1.most * (1.0 - second.1.fewest / rows as f64);
        (self.limit.is_none() && leading(first.0) != leading(second.0) && spared >= ROWS_SPARED).then(|| {
            Access {
                merged: [first.0, second.0].map(|path| self.part_of_merge(path.clone())).into(),
                ..Access::default()
            }
        })
    }

    /// The cost of reading the table once as a part of a join, and the rows that come of it.
    pub fn cost_in_join(&self, rows: &[Row]) -> (f64, f64) {
        let access = self.close_paths(rows).swap_remove(0);
        let count = self.estimate(&access, rows).likely;
        let beliefs = Beliefs { rows: rows.len() as f64, pages: pages_of(rows), paths: Vec::new() };
        match () {
            () if access.is_look_up() => (beliefs.look_up_reads(count) + count * ROW_EVALUATION, count),
            () if access.is_bounded() => (self.range_cost(&access, count), count),
            () if self.has_filter() => (beliefs.scan_cost(), (count * GUESSED_SHARE).max(1.0)),
            () => (beliefs.scan_cost(), count),
        }
    }

    fn cheapest(&self, beliefs: &Beliefs) -> Access {
        let narrowest = self.cheapest_bounded(beliefs);
        let sorted = match narrowest {
            // A write keeps its range, even if it must then sort.
            Some((path, ..)) if path.direction.is_some() || self.is_target => None,
            _ => self.cheaper_in_order(beliefs, narrowest.map(|(_, rows, reads)| (rows, reads))),
        };
        sorted.or(narrowest.map(|(path, ..)| path)).cloned().unwrap_or_else(|| self.whole_table())
    }

    /// The bounded path that beats a table scan, with its rows and the cost of reading them.
    fn cheapest_bounded<'p>(&self, beliefs: &Beliefs<'p>) -> Option<(&'p Access, f64, f64)> {
        let least = |one: &(_, _, f64), other: &(_, _, f64)| one.2.total_cmp(&other.2);
        let stops_early =
            self.limit.is_some_and(|limit| limit < beliefs.rows) && (self.is_target || self.order.is_empty());
        let shuns_scan = stops_early || self.is_forced;
        let bounded = || beliefs.paths.iter().filter(|(path, _)| path.is_bounded());
        let ranges = bounded().map(|&(path, rows)| (path, rows, self.range_cost(path, rows)));
        let range =
            ranges.min_by(least).filter(|range| shuns_scan || range.2 < beliefs.scan_cost() + SCAN_HANDICAP);

        // Only a query has look-ups. One replaces a range on the same index.
        let look_ups = bounded().filter(|(path, _)| path.is_look_up() && !self.is_target);
        let to_beat = range.map_or(beliefs.scan_cost(), |(_, rows, cost)| cost + rows * ROW_EVALUATION);
        let look_up =
            look_ups.map(|&(path, rows)| (path, rows, beliefs.look_up_reads(rows) + rows * ROW_EVALUATION));
        let look_up = look_up.min_by(least).filter(|(path, _, cost)| {
            *cost <= to_beat || range.is_some_and(|(other, ..)| other.index == path.index)
        });
        look_up.map(|(path, rows, _)| (path, rows, beliefs.look_up_reads(rows))).or(range)
    }

    fn range_cost(&self, path: &Access, rows: f64) -> f64 {
        let fetches = match path.index {
            Some(index) if self.table.indexes[index].primary || self.covers(index) => 0.0,
            _ => rows,
        };
        (path.range_count() as f64 + fetches) * PAGE_READ + rows * ROW_EVALUATION
    }

    /// A path that gives the query's order, if following it is cheaper than sorting what another path finds.
    fn cheaper_in_order<'p>(&self, beliefs: &Beliefs<'p>, other: Option<(f64, f64)>) -> Option<&'p Access> {
        let (found, reads) = other.unwrap_or_else(|| {
            let narrowed = beliefs.paths.iter().filter(|(path, _)| path.is_bounded()).map(|&(_, rows)| rows);
            let narrowed = narrowed.reduce(f64::min);
            let found = narrowed.unwrap_or(beliefs.rows);
            let is_filtered = narrowed.is_none() && self.has_filter() && !self.is_target;
            let kept = if is_filtered { found * GUESSED_SHARE } else { found };
            (found, beliefs.pages * PAGE_READ + (beliefs.rows - kept) * ROW_EVALUATION)
        });
        let pays =
            self.limit.is_some_and(|limit| (limit / found).min(1.0) * beliefs.rows * PAGE_READ < reads);
        let replaces_scan = |path: &Access| {
            let is_cheap = |index: usize| self.table.indexes[index].primary || self.covers(index);
            other.is_none() && (self.is_forced || path.index.is_some_and(is_cheap))
        };
        let sorted = beliefs.paths.iter().filter(|(path, _)| path.direction.is_some());
        let worthwhile = sorted.filter(|(path, _)| pays || replaces_scan(path));
        worthwhile.min_by(|one, other| one.1.total_cmp(&other.1)).map(|&(path, _)| path)
    }

    /// Whether a condition on this table alone drops rows.
    fn has_filter(&self) -> bool {
        self.conditions.iter().any(|condition| {
            let columns = condition.columns();
            !columns.is_empty() && columns.iter().all(|column| column.slot == self.slot)
        })
    }
}

impl Access {
    /// Whether the path looks up one value of an index's leading keys, which MySQL calls `ref`.
    fn is_look_up(&self) -> bool {
        matches!(&self.ranges[..], [range] if !range.has_bounds())
            && self.is_bounded()
            && self.range_count() == 1
    }

    fn range_count(&self) -> usize {
        let own = self.ranges.iter().map(|range| {
            range.equal.iter().fold(1, |product: usize, probes| product.saturating_mul(probes.len()))
        });
        own.chain(self.merged.iter().map(|scan| scan.access.range_count())).fold(0, usize::saturating_add)
    }

    /// Whether the path looks up the rows of a subquery or an array, whose number only a run can tell.
    fn follows_a_list(&self) -> bool {
        let mut probes = self.ranges.iter().flat_map(|range| range.equal.iter().flatten());
        probes.any(|probe| matches!(probe, Probe::Rows(..) | Probe::Elements(_)))
    }
}

/// About how many of InnoDB's pages the rows fill.
fn pages_of(rows: &[Row]) -> f64 {
    const PAGE_BYTES: usize = 15_000;
    const ROW_HEADER_BYTES: usize = 20;
    let bytes = |value: &Value| value.as_str().map_or(4, str::len);
    let total: usize = rows.iter().map(|row| ROW_HEADER_BYTES + row.iter().map(bytes).sum::<usize>()).sum();
    // Two leaves or more have a root above them.
    (total.div_ceil(PAGE_BYTES) + usize::from(total > PAGE_BYTES)) as f64
}
