//! Chooses in which order tables are joined. The first one's rows decide the order of all locks.

use std::cmp::Reverse;

use itertools::Itertools;

use super::cost::{MARGIN, ROW_EVALUATION};
use super::{Access, Binder, Query, Relation, Selection, Slot, Source};
use crate::sql::Dialect;
use crate::sql::expr::Expr;

/// To PostgreSQL, one look-up in an index costs as much as hashing this many rows.
const ROWS_PER_LOOK_UP: f64 = 400.0;

impl Binder<'_> {
    /// Only the inner joins at the head of the list move. All conditions are still in the selection's own filter.
    pub(super) fn choose_join_order(&self, selection: &mut Selection) {
        let movable = self.movable(&selection.sources);
        if movable < 2 {
            return;
        }
        let by_rule = self.ordered_by_rule(selection.sources.clone(), 0..movable, &selection.filter);
        let is_locking = by_rule.iter().any(Source::locks);
        let optimizer = self.optimizer.filter(|_| self.plan_shows(is_locking));
        // A source with one row at most is read first, whatever the others cost.
        let is_fixed = |&place: &usize| self.has_one_row(&by_rule[place..], &selection.filter);
        let lead = (0..movable).take_while(is_fixed).count();
        let Some(optimizer) = optimizer.filter(|_| lead + 1 < movable) else {
            selection.sources = by_rule;
            return;
        };
        let orders = (lead..movable).map(|first| {
            let mut sources = by_rule.clone();
            sources[lead..=first].rotate_right(1);
            self.ordered_by_rule(sources, lead + 1..movable, &selection.filter)
        });
        let mut orders = orders.collect_vec();
        match self.catalog.dialect {
            Dialect::Mysql => orders = self.close_in_cost(orders, lead, selection),
            Dialect::Postgres => {
                let rows = |order: &[Source]| self.rows_read(&order[lead..], &selection.filter);
                let most = rows(&orders[0]).max(1.0) * ROWS_PER_LOOK_UP;
                orders.retain(|order| rows(order) <= most);
            }
        }
        let name = |source: &Source| match source.scan() {
            Some(scan) => format!("`{}`", self.catalog.tables[scan.table].name),
            None => "a list of rows".to_owned(),
        };
        // A table that is joined to itself is told apart by its place.
        let place = |source: &Source| by_rule.iter().filter(|other| other.slot <= source.slot).count();
        let describe =
            |first: &Source| format!("starts a join with {}, its item {}", name(first), place(first));
        selection.sources =
            optimizer.variant.choose(orders.into_iter().map(|order| (describe(&order[lead]), order)));
    }

    fn movable(&self, sources: &[Source]) -> usize {
        let slots = slots_of(sources);
        let can_move = |source: &&Source| {
            source.outer_on.is_none()
                && match &source.relation {
                    Relation::Table(_) => true,
                    Relation::Query(query) => !self.subqueries[*query].is_correlated(),
                    Relation::Unnest { arrays, .. } => {
                        arrays.iter().all(|array| self.is_known(array, &slots))
                    }
                    Relation::Series(_) | Relation::External(_) => false,
                }
        };
        sources.iter().take_while(can_move).count()
    }

    /// Fills each of the `places` with the source that the conditions narrow most. A list of rows counts as a list of keys.
    fn ordered_by_rule(
        &self,
        mut sources: Vec<Source>,
        places: std::ops::Range<usize>,
        conditions: &[Expr],
    ) -> Vec<Source> {
        for place in places.clone() {
            let later = slots_of(&sources[place..]);
            let access = |source: &Source, later: &[Slot]| match source.scan() {
                Some(scan) => self.planner(scan, source.slot, conditions, later).best(),
                None => Access { unique: true, ..Access::default() },
            };
            // Among equals, one that would be scanned anyway goes first, so that it is scanned once.
            let rank = |source: &Source| {
                (Reverse(access(source, &later).merit()), access(source, &[source.slot]).is_bounded())
            };
            let best = (place..places.end).min_by_key(|&other| rank(&sources[other]));
            sources[place..=best.unwrap_or(place)].rotate_right(1);
        }
        sources
    }

    /// Whether the first of `sources` has one row at most.
    fn has_one_row(&self, sources: &[Source], conditions: &[Expr]) -> bool {
        match &sources[0].relation {
            Relation::Table(scan) => {
                self.planner(scan, sources[0].slot, conditions, &slots_of(sources)).best().is_single_row()
            }
            Relation::Query(query) => self.subqueries[*query].query.has_one_row(),
            _ => false,
        }
    }

    /// How many rows the first of `sources` reads. A list of rows is taken to be short.
    fn rows_read(&self, sources: &[Source], conditions: &[Expr]) -> f64 {
        sources[0].scan().map_or(1.0, |scan| {
            let later = slots_of(sources);
            let planner = self.planner(scan, sources[0].slot, conditions, &later);
            planner.estimate(&planner.best(), &self.rows_of_setup(scan.table)).fewest
        })
    }

    /// MySQL's cheapest order, those that come close, and the first, which suits tables that have grown large.
    fn close_in_cost(
        &self,
        orders: Vec<Vec<Source>>,
        lead: usize,
        selection: &Selection,
    ) -> Vec<Vec<Source>> {
        let costs: Option<Vec<f64>> =
            orders.iter().map(|order| self.join_cost(&order[lead..], selection)).collect();
        let Some(costs) = costs else { return orders.into_iter().take(1).collect() };
        let least = costs.iter().copied().fold(f64::INFINITY, f64::min);
        let close = orders.into_iter().zip(costs).enumerate();
        let close =
            close.filter(|&(place, (_, cost))| place == 0 || cost <= least * MARGIN).map(|(_, order)| order);
        close.sorted_by(|one, other| one.1.total_cmp(&other.1)).map(|(order, _)| order).collect()
    }

    /// What it costs MySQL to read a semijoin's `inner` tables first, as a multiple of reading the `outer` one first.
    pub(super) fn cost_from_inside(&self, outer: &Source, inner: &Selection) -> f64 {
        let cost = |sources: Vec<Source>| {
            let filter = sources.iter().flat_map(|source| source.filter.clone()).collect();
            self.join_cost(&sources, &Selection { filter, ..inner.clone() })
        };
        let (outer, inner) = (std::slice::from_ref(outer), &inner.sources[..]);
        let costs = cost([inner, outer].concat()).zip(cost([outer, inner].concat()));
        costs.map_or(1.0, |(inside, outside)| inside / outside)
    }

    /// `None` unless each source is a table with rows.
    fn join_cost(&self, sources: &[Source], selection: &Selection) -> Option<f64> {
        let (mut total, mut joined) = (0.0, 1.0);
        for (place, source) in sources.iter().enumerate() {
            let (scan, later) = (source.scan()?, slots_of(&sources[place..]));
            let rows = Some(self.rows_of_setup(scan.table)).filter(|rows| !rows.is_empty())?;
            let conditions = source.outer_on.as_ref().unwrap_or(&selection.filter);
            let planner = self.planner(scan, source.slot, conditions, &later);
            let (cost, found) = planner.cost_in_join(&rows);
            // Without an index, a hash join reads the table once.
            let is_hashed = place > 0 && !planner.best().is_bounded();
            total += if is_hashed { cost + joined * found * ROW_EVALUATION } else { cost * joined };
            joined *= if is_hashed { (found * ROW_EVALUATION).max(1.0) } else { found };
        }
        let rest = slots_of(&sources[1..]);
        let sorts_all = selection.order.iter().any(|key| !self.is_known(&key.value, &rest));
        Some(total + if sorts_all { joined } else { 0.0 })
    }
}

impl Query {
    pub(super) fn has_one_row(&self) -> bool {
        match self {
            Self::Values(rows) => rows.len() <= 1,
            Self::Select(select)
                if select.grouping.as_ref().is_some_and(|grouping| grouping.keys.is_empty()) =>
            {
                true
            }
            _ => self.selection().is_some_and(|selection| {
                let is_single =
                    |source: &Source| source.scan().is_some_and(|scan| scan.access.is_single_row());
                selection.limit == Some(Expr::Const(1.into())) || selection.sources.iter().all(is_single)
            }),
        }
    }
}

fn slots_of(sources: &[Source]) -> Vec<Slot> {
    sources.iter().map(|source| source.slot).collect()
}
