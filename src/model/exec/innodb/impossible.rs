//! MySQL's "Impossible WHERE": conditions that it sees no row could meet, so that it reads and locks nothing.

use crate::model::exec::{Executor, Step};
use crate::plan::{Demand, Scan};
use crate::schema::Column;
use crate::sql::expr::Comparison;
use crate::sql::{Type, Value};

impl Executor<'_, '_> {
    pub(super) fn is_impossible(&mut self, scan: &Scan) -> Step<bool> {
        let demands = &scan.access.demands;
        for (place, demand) in demands.iter().enumerate() {
            if self.is_ruled_out(scan, demand)?
                || demands[..place].iter().any(|earlier| self.contradict(scan, [earlier, demand]))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a key is compared with NULL, or the column's type rules the value out, as with `id = 1.5`, or
    /// `n < 0` if `n` is unsigned.
    fn is_ruled_out(&mut self, scan: &Scan, demand: &Demand) -> Step<bool> {
        let (Column { ty, not_null, .. }, dialect) =
            (&self.catalog.tables[scan.table].columns[demand.column], self.catalog.dialect);
        let Some(value) = &demand.value else { return Ok(*not_null) };
        if demand.is_planned && value.with_value(self, Value::is_null)? {
            // A constant table is read before MySQL looks for ranges.
            return Ok(!scan.access.is_constant);
        } else if !matches!(ty, Type::Int(_) | Type::Decimal { .. } | Type::Date) {
            return Ok(false);
        }
        let Some(key) = self.demanded_key(scan, demand) else { return Ok(false) };
        Ok(match (demand.op, ty) {
            (Comparison::Eq, _) => !ty.assign(key.clone(), dialect).is_ok_and(|stored| ty.key(stored) == key),
            (op, Type::Int(ty)) => key
                .as_int()
                .is_some_and(|key| ![ty.min(), ty.max()].iter().any(|end| op.holds(end.cmp(&key.into())))),
            _ => false,
        })
    }

    /// Whether one column must equal two constants that differ.
    fn contradict(&mut self, scan: &Scan, pair: [&Demand; 2]) -> bool {
        let fixes_column = |demand: &&Demand| {
            demand.op == Comparison::Eq && demand.value.iter().all(|value| value.columns().is_empty())
        };
        pair[0].column == pair[1].column
            && pair.iter().all(fixes_column)
            && matches!(pair.map(|demand| self.demanded_key(scan, demand)), [Some(one), Some(other)] if one != other)
    }

    fn demanded_key(&mut self, scan: &Scan, demand: &Demand) -> Option<Value> {
        let (ty, dialect) =
            (&self.catalog.tables[scan.table].columns[demand.column].ty, self.catalog.dialect);
        let key = demand.value.as_ref()?.with_value(self, |value| ty.search_key(value, dialect));
        key.ok().flatten().filter(|key| !key.is_null())
    }
}
