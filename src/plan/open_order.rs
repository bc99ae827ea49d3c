//! Orders that SQL leaves open, and that PostgreSQL's plan settles. A statement locks rows in the order in
//! which it meets them, so each of these orders is a variant.

use super::planner::Planner;
use super::{Access, Binder, Direction, Optimizer, Probe, SortKey};
use crate::schema::TableId;
use crate::sql::expr::Expr;
use crate::sql::{Dialect, Type};

/// Autovacuum analyses no smaller table, and until then PostgreSQL trusts any index.
const ROWS_BEFORE_ANALYSIS: usize = 50;
/// From this share of a table's rows on, a sequential scan may be cheaper than an index.
const SHARE_FOR_A_SCAN: f64 = 0.25;

impl Optimizer<'_> {
    /// Whether the planner passes over a small table's indexes. One choice serves all such tables.
    fn scans_all_of(&self, table: TableId) -> bool {
        let ways = [
            ("uses the indexes of small tables", false),
            ("scans the tables that it knows to be small", true),
        ];
        self.small_tables.contains(&table)
            && self.variant.choose(ways.map(|(way, scans)| (way.to_owned(), scans)))
    }
}

impl Binder<'_> {
    /// The order of rows that went through a hash table. Both directions together put any two rows in both
    /// orders, and one choice serves all statements, since equal keys hash alike.
    pub(super) fn hash_order(&self) -> Option<Direction> {
        let optimizer =
            self.optimizer.filter(|_| self.order_shows && self.catalog.dialect == Dialect::Postgres)?;
        let ways = [
            ("as they were found", None),
            ("in ascending order", Some(Direction::Forward)),
            ("in descending order", Some(Direction::Backward)),
        ];
        let describe = |way| format!("gives hashed rows (`GROUP BY`, `DISTINCT`, `UNION`, `IN`) {way}");
        optimizer.variant.choose(ways.map(|(way, direction)| (describe(way), direction)))
    }

    /// The order of the groups with these keys, where the query asks for none.
    pub(super) fn order_of_groups(&self, keys: &[(Expr, Type)]) -> Vec<SortKey> {
        // MySQL groups by walking an index if there is one, and else keeps the order in which it finds rows.
        let leads_an_index = |key: &Expr| {
            let Expr::Column(key) = key else { return false };
            let indexes =
                self.slots[key.slot].0.iter().flat_map(|&table| &self.catalog.tables[table].indexes);
            indexes.filter_map(|index| index.columns()).any(|columns| columns[0] == key.column)
        };
        let direction = match (keys.first(), self.catalog.dialect) {
            (None, _) => None,
            (_, Dialect::Postgres) => self.hash_order(),
            (Some((key, _)), Dialect::Mysql) => {
                let optimizer = self.optimizer.filter(|_| self.order_shows && leads_an_index(key));
                let ways = [("by an index", Some(Direction::Forward)), ("in a temporary table", None)];
                let ways = ways.map(|(way, direction)| (format!("groups rows {way}"), direction));
                optimizer.and_then(|optimizer| optimizer.variant.choose(ways))
            }
        };
        let Some(descending) = direction.map(|direction| direction == Direction::Backward) else {
            return Vec::new();
        };
        let sort_key = |(value, ty): (Expr, Type)| SortKey { value, ty, descending, nulls_first: descending };
        keys.iter().cloned().map(sort_key).collect()
    }

    /// The ways in which PostgreSQL may read a table.
    pub(super) fn postgres_paths(&self, planner: &Planner, order_shows: bool) -> Vec<Access> {
        let best = planner.best();
        let serializable = self.optimizer.filter(|optimizer| optimizer.is_serializable);
        if serializable.is_some_and(|optimizer| optimizer.scans_all_of(planner.id)) {
            return vec![Access { ignores_indexes: true, ..Access::default() }];
        }
        if best.is_single_row() || serializable.is_none() {
            return self.btree_paths(planner, best, order_shows);
        }
        let mut paths = planner.gist_paths();
        if best.index.is_some() {
            return [self.btree_paths(planner, best, order_shows), paths].concat();
        }
        if paths.iter().all(|path| planner.may_lack_operator(path))
            || self.rows_of_setup(planner.id).len() > ROWS_BEFORE_ANALYSIS
        {
            paths.push(best);
        }
        paths
    }

    /// The ways to read what an index finds. A sequential or a bitmap scan meets rows as they are stored, and an
    /// index scan in the order of their keys.
    fn btree_paths(&self, planner: &Planner, best: Access, order_shows: bool) -> Vec<Access> {
        let Some(index) = best.index.filter(|_| !best.is_single_row() && best.direction.is_none()) else {
            return vec![best];
        };
        let lists = || best.ranges.iter().flat_map(|range| range.equal.iter().flatten());
        let subquery =
            lists().find_map(|probe| if let Probe::Rows(id, _) = probe { Some(*id) } else { None });
        let has_one_key = best.ranges.len() == 1
            && best.ranges[0].fixed().count() == planner.table.indexes[index].keys.len();
        let mut paths = vec![best.clone()];
        match subquery {
            _ if !order_shows || !planner.order.is_empty() || has_one_key => {}
            Some(id) if self.subqueries[id].query.has_one_row() => {}
            Some(_) => paths[0].direction = self.hash_order(),
            None => paths.push(Access { direction: Some(Direction::Forward), ..best.clone() }),
        }
        // Only the serializable level can tell a sequential scan from a bitmap scan.
        if self.optimizer.is_some_and(|optimizer| optimizer.is_serializable) {
            let rows = self.rows_of_setup(planner.id);
            let share = planner.estimate(&best, &rows).most / rows.len() as f64;
            paths.extend(
                (rows.len() > ROWS_BEFORE_ANALYSIS && share >= SHARE_FOR_A_SCAN).then(Access::default),
            );
        }
        paths
    }
}
