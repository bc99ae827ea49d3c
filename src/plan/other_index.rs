//! Searches that PostgreSQL answers from an index that is no B-tree. They find the same rows as a scan, but lock
//! less at serializable.

use std::mem::discriminant;

use itertools::Itertools;

use super::access::is_pure;
use super::planner::Planner;
use super::{Access, GistSearch, Plan, Slot};
use crate::schema::{Catalog, OtherIndex};
use crate::sql::Type;
use crate::sql::expr::{Comparison, Expr};

const GIST_OPERATORS: [&str; 4] = ["&&", "@>", "<@", "-|-"];

impl Planner<'_, '_> {
    /// An access path through each GiST index that answers some of the conditions.
    pub fn gist_paths(&self) -> Vec<Access> {
        let bounds = self.reader.bounds(self.conditions);
        let holds = |predicate: &Expr| {
            self.conditions.iter().any(|condition| is_same(condition, self.slot, predicate))
                || self.implies(&bounds, predicate)
        };
        let applies = |index: &OtherIndex| match &index.predicate {
            _ if !index.is_gist => false,
            Some(Expr::And(all)) => all.iter().all(holds),
            predicate => predicate.iter().all(holds),
        };
        let indexes = self.table.other_indexes.iter().enumerate().filter(|(_, index)| applies(index));
        let searches = indexes.map(|(id, index)| {
            let answered = self.conditions.iter().filter(|condition| self.gist_answers(index, condition));
            GistSearch { index: id, conditions: answered.cloned().collect() }
        });
        let searches = searches.filter(|search| !search.conditions.is_empty());
        searches.map(|search| Access { gist: Some(search.into()), ..Access::default() }).collect()
    }

    fn gist_answers(&self, index: &OtherIndex, condition: &Expr) -> bool {
        let has_operator = match condition {
            Expr::Compare { op, .. } => *op != Comparison::NotEq,
            Expr::Call(call, _) => GIST_OPERATORS.contains(&call.name()),
            _ => true,
        };
        let unknown = operands(condition).into_iter().filter(|operand| !self.reader.is_known(operand));
        has_operator
            && is_pure(condition)
            && unknown
                .exactly_one()
                .is_ok_and(|value| index.keys.iter().any(|(key, _)| is_same(value, self.slot, key)))
    }

    /// Whether the server may be unable to take a path. GiST compares an integer only with one of its own size, and
    /// the size of a value is up to the driver.
    pub fn may_lack_operator(&self, path: &Access) -> bool {
        let mut keys = path.gist.iter().flat_map(|search| &self.table.other_indexes[search.index].keys);
        keys.any(|(_, ty)| matches!(ty, Type::Int(int) if int.bits != 32))
    }
}

/// The name of an index that a server may search for this statement, and whose locks the model lacks.
pub fn unmodelled_index(plan: &Plan, catalog: &Catalog) -> Option<String> {
    plan.sources().find_map(|source| {
        let scan =
            source.scan().filter(|scan| !scan.access.is_single_row() && !scan.access.ignores_indexes)?;
        let table = &catalog.tables[scan.table];
        // A B-tree that is searched by the same key is cheaper.
        let btree = scan.access.index.filter(|_| scan.access.is_bounded());
        let btree = btree.map(|index| &table.indexes[index].keys[0].0);
        let is_searched = |index: &&OtherIndex| {
            let mut keys = index.keys.iter().map(|(key, _)| key).filter(|&key| btree != Some(key));
            keys.any(|key| source.conditions().any(|condition| tests(condition, source.slot, key)))
        };
        let index = table.other_indexes.iter().filter(|index| !index.is_gist).find(is_searched);
        Some(index?.name.clone())
    })
}

fn tests(condition: &Expr, slot: Slot, key: &Expr) -> bool {
    match condition {
        Expr::And(parts) | Expr::Or(parts) => parts.iter().any(|part| tests(part, slot, key)),
        _ => operands(condition).into_iter().any(|operand| is_same(operand, slot, key)),
    }
}

/// The values that a condition compares.
fn operands(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Compare { left, right, .. } | Expr::AnyElement { value: left, array: right, .. } => {
            vec![left, right]
        }
        Expr::InList { value, list, .. } => list.iter().chain([&**value]).collect(),
        Expr::Call(_, arguments) => arguments.iter().collect(),
        _ => Vec::new(),
    }
}

/// Whether an expression on the row in `slot` is one of the catalog's, which has the row in slot 0.
fn is_same(value: &Expr, slot: Slot, of_catalog: &Expr) -> bool {
    let nodes = |value: &Expr| {
        let mut nodes = Vec::new();
        value.visit(&mut |node| nodes.push(node.clone()));
        nodes
    };
    let is_alike = |pair: (&Expr, &Expr)| match pair {
        (Expr::Column(one), Expr::Column(other)) => (one.slot, one.column) == (slot, other.column),
        (Expr::Const(one), Expr::Const(other)) => one == other,
        (Expr::Call(one, _), Expr::Call(other, _)) => one.name() == other.name(),
        (Expr::Compare { op: one, .. }, Expr::Compare { op: other, .. }) => one == other,
        (Expr::Arithmetic(one, ..), Expr::Arithmetic(other, ..)) => one == other,
        (one, other) => discriminant(one) == discriminant(other),
    };
    let (one, other) = (nodes(value), nodes(of_catalog));
    one.len() == other.len() && one.iter().zip(&other).all(is_alike)
}
