//! Works out which part of an index a scan reads, once its values are known.

use itertools::Itertools;

use super::query::check_size;
use super::{Executor, Step};
use crate::model::Rules;
use crate::model::index::{Key, KeyRange, Part};
use crate::plan::{Direction, IndexRange, Probe, Scan};
use crate::schema::{IndexId, TableId};
use crate::sql::expr::QueryId;
use crate::sql::{Row, Type, Value};

/// One row of a subquery.
type Given = (QueryId, Row);

/// The part of a table that a scan reads, now that its values are known.
pub enum Extent<'k> {
    /// One whole unique key.
    Point(IndexId, &'k [Part]),
    /// Ranges of an index, in the order in which to read them.
    Ranges(IndexId, Vec<KeyRange>),
    Everything,
}

impl Executor<'_, '_> {
    /// A point's key is built in `key`, which is empty.
    #[inline(always)]
    pub fn extent<'k>(&mut self, scan: &Scan, key: &'k mut Key) -> Step<Extent<'k>> {
        let (access, dialect) = (&scan.access, self.catalog.dialect);
        let table = &self.catalog.tables[scan.table];
        let Some(index) = access.index else { return Ok(self.everything(scan)) };
        let keys = &table.indexes[index].keys;
        if let Some(point) = &access.point {
            for (place, (value, (_, ty))) in point.iter().zip(keys).enumerate() {
                match value.with_value(self, |value| ty.search_key(value, dialect))? {
                    Some(Value::Null) => return Ok(Extent::Ranges(index, Vec::new())),
                    Some(value) => key.push(Part::Is(value).turned(self.descends(scan.table, index, place))),
                    None => return Ok(self.everything(scan)),
                }
            }
            return Ok(Extent::Point(index, key));
        }
        match self.ranges(scan, index)? {
            Some(ranges) => Ok(Extent::Ranges(index, ranges)),
            None => Ok(self.everything(scan)),
        }
    }

    /// Only InnoDB's locks can tell which way a key is stored.
    #[inline(always)]
    fn descends(&self, table: TableId, index: IndexId, place: usize) -> bool {
        let entry = || self.catalog.tables[table].entry_of(index, self.catalog.dialect);
        self.rules().locks_entries() && entry().flat_map(|index| &index.descending).nth(place) == Some(&true)
    }

    /// The whole table, in the order that the plan relies on. InnoDB's table is its primary key.
    #[inline(never)]
    fn everything(&self, scan: &Scan) -> Extent<'static> {
        let clustered =
            self.catalog.tables[scan.table].primary_key().filter(|_| self.rules().clusters_rows());
        match scan.access.direction.and(scan.access.index).or(clustered) {
            Some(index) => Extent::Ranges(index, vec![KeyRange::prefix(Key::new())]),
            None => Extent::Everything,
        }
    }

    /// `None` if a value cannot be looked up, as when MySQL compares a text key with a number.
    #[inline(never)]
    fn ranges(&mut self, scan: &Scan, index: IndexId) -> Step<Option<Vec<KeyRange>>> {
        for waiver in &scan.access.waivers {
            if waiver.test(self)? {
                return Ok(None);
            }
        }
        let Some(mut ranges) = self.union(&scan.access.ranges, scan.table, index)? else {
            return Ok(None);
        };
        for stretch in &scan.access.within {
            if let Some(others) = self.union(std::slice::from_ref(stretch), scan.table, index)? {
                ranges = ranges.iter().flat_map(|range| range.parts_within(&others)).collect();
            }
        }
        if scan.access.direction == Some(Direction::Backward) {
            ranges.reverse();
        }
        Ok(Some(ranges))
    }

    /// The ranges of all the alternatives, in ascending order and without overlaps.
    fn union(
        &mut self,
        stretches: &[IndexRange],
        table: TableId,
        index: IndexId,
    ) -> Step<Option<Vec<KeyRange>>> {
        let mut ranges = Vec::new();
        for stretch in stretches {
            for given in self.driving_rows(stretch)? {
                let Some(more) = self.ranges_of(stretch, given.as_ref(), table, index)? else {
                    return Ok(None);
                };
                ranges.extend(more);
            }
        }
        // MySQL sees that a range is empty, and never goes to the index for it.
        if self.rules().locks_entries() {
            ranges.retain(|range| range.start < range.end);
        }
        ranges.sort_by(|one, other| one.start.cmp(&other.start));
        Ok(Some(ranges.into_iter().coalesce(KeyRange::merge).collect()))
    }

    /// Each row of the first subquery that a stretch looks up, or one turn without any.
    fn driving_rows(&mut self, stretch: &IndexRange) -> Step<Vec<Option<Given>>> {
        let query = stretch.equal.iter().flatten().find_map(|probe| match *probe {
            Probe::Rows(query, _) => Some(query),
            _ => None,
        });
        let Some(query) = query else { return Ok(vec![None]) };
        Ok(self.subquery_rows(query, usize::MAX)?.rows.iter().map(|row| Some((query, row.clone()))).collect())
    }

    fn ranges_of(
        &mut self,
        stretch: &IndexRange,
        given: Option<&Given>,
        table: TableId,
        index: IndexId,
    ) -> Step<Option<Vec<KeyRange>>> {
        let (definition, dialect) = (&self.catalog.tables[table], self.catalog.dialect);
        let search_key = |place, value: &Value| {
            let (_, ty) = definition.entry_of(index, dialect).flat_map(|index| &index.keys).nth(place)?;
            ty.search_key(value, dialect)
        };
        let is_out_of_range = |place: usize, key: &Value| {
            let ty = definition.indexes[index].keys.get(place).map(|(_, ty)| ty);
            Rules(dialect).locks_entries()
                && !key.is_null()
                && matches!(ty, Some(ty @ Type::Int(_)) if ty.assign(key.clone(), dialect).is_err())
        };
        let mut prefixes = vec![Key::new()];
        for (place, probes) in stretch.equal.iter().enumerate() {
            let mut parts = Vec::new();
            for probe in probes {
                let Some(values) = self.values_of(probe, given)? else { return Ok(None) };
                for value in values.iter().filter(|value| !value.is_null() || matches!(probe, Probe::Null)) {
                    let Some(key) = search_key(place, value) else { return Ok(None) };
                    if !is_out_of_range(place, &key) {
                        parts.push(Part::new(key, self.rules()).turned(self.descends(table, index, place)));
                    }
                }
            }
            parts.sort_unstable();
            parts.dedup();
            check_size(prefixes.len().saturating_mul(parts.len()))?;
            let longer = |(prefix, part): (&Key, &Part)| prefix.iter().chain([part]).cloned().collect();
            prefixes = itertools::iproduct!(&prefixes, &parts).map(longer).collect();
        }
        let place = stretch.equal.len();
        let descends = self.descends(table, index, place);
        let mut bounds = [None, None];
        for (bound, limit) in bounds.iter_mut().zip(self.limits_of(stretch)?) {
            let Some((value, inclusive)) = limit else {
                continue;
            };
            *bound = match search_key(place, &value) {
                Some(Value::Null) => return Ok(Some(Vec::new())),
                key => key.map(|key| (Part::Is(key).turned(descends), inclusive)),
            };
        }
        if descends {
            bounds.reverse();
        }
        let range = |prefix| match bounds.clone() {
            [None, None] if !stretch.skips_nulls => KeyRange::prefix(prefix),
            [lower, upper] => KeyRange::between(&prefix, lower, upper),
        };
        Ok(Some(prefixes.into_iter().map(range).collect()))
    }

    /// The values that a probe looks up, or `None` for an array that is still text.
    fn values_of(&mut self, probe: &Probe, given: Option<&Given>) -> Step<Option<Vec<Value>>> {
        Ok(match probe {
            Probe::Value(value) => Some(vec![value.eval(self)?]),
            Probe::Null => Some(vec![Value::Null]),
            Probe::Elements(array) => array.eval(self)?.as_array().map(<[Value]>::to_vec),
            Probe::Rows(query, place) if let Some((_, row)) = given.filter(|(driver, _)| driver == query) => {
                Some(vec![row[*place].clone()])
            }
            Probe::Rows(query, place) => Some(
                self.subquery_rows(*query, usize::MAX)?.rows.iter().map(|row| row[*place].clone()).collect(),
            ),
        })
    }

    /// The lowest and the highest value of the key after the equal ones.
    fn limits_of(&mut self, stretch: &IndexRange) -> Step<[Option<(Value, bool)>; 2]> {
        if let Some(pattern) = &stretch.pattern
            && let Some(start) =
                pattern.eval(self)?.as_str().and_then(|text| text.split(['%', '_', '\\']).next())
            && !start.is_empty()
        {
            return Ok([Some((start.into(), true)), Some((format!("{start}{}", char::MAX).into(), true))]);
        }
        let mut limits = [None, None];
        for (limit, given) in limits.iter_mut().zip([&stretch.lower, &stretch.upper]) {
            if let Some((value, inclusive)) = given {
                *limit = Some((value.eval(self)?, *inclusive));
            }
        }
        Ok(limits)
    }
}
