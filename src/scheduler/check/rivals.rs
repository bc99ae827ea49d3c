//! What is *private* to a request within one scope, because none of its rivals there can ever touch it. The
//! rivals are the workers that can run at the same time. A batch job beside a request for account 1 has every
//! other account to itself.

use rustc_hash::FxHashMap;

use super::footprint::{Footprint, GATES, union};
use super::table_bits::TableBits;
use crate::experiment::Experiment;
use crate::handler::program::Address;
use crate::scenario::Trigger;
use crate::scheduler::stepwise::{FinishedRow, Rules};
use crate::schema::{ColumnId, Table};
use crate::sql::expr::Expr;
use crate::sql::{Type, Value};

#[derive(Default)]
pub struct Rivals {
    /// By kind of request: all that its rivals may touch.
    footprints: Vec<Footprint>,
    /// The statements that only go through one table row by row, by program, address and database.
    walks: FxHashMap<(usize, Address, usize), Walk>,
}

struct Walk {
    bits: TableBits,
    primary_key: Vec<(ColumnId, Type)>,
}

impl Rivals {
    /// `whole_requests` has all that a request of each kind may touch.
    pub fn new(rules: &Rules, whole_requests: &[Footprint]) -> Self {
        let workers = |kind: usize| match rules.experiment.scenario.requests[kind].trigger {
            Trigger::Load => rules.rung.crews[kind].workers,
            _ => usize::MAX,
        };
        let kinds = 0..whole_requests.len();
        let footprints = kinds.clone().map(|own| {
            let others = kinds.clone().filter(|&kind| workers(kind) > usize::from(kind == own));
            let met = others.map(|kind| match take_turns(rules.experiment, own, kind) {
                true => Footprint::writing(GATES),
                false => whole_requests[kind],
            });
            union(met) | Footprint::REPLICATION
        });
        Self { footprints: footprints.collect(), walks: FxHashMap::default() }
    }

    pub fn add_walk(&mut self, site: (usize, Address, usize), table: &Table, bits: &TableBits) {
        if let Some(columns) = table.primary_columns() {
            let primary_key = columns.into_iter().map(|id| (id, table.columns[id].ty.clone())).collect();
            self.walks.insert(site, Walk { bits: bits.clone(), primary_key });
        }
    }

    pub fn is_private(&self, kind: usize, footprint: Footprint) -> bool {
        !footprint.meets(self.footprints[kind])
    }

    /// Whether all that a statement has done since its last chance to stop was private. A stop here then
    /// shows the others nothing that a stop there would not.
    pub fn has_finished_in_private(&self, finished: &FinishedRow) -> bool {
        let FinishedRow { kind, address, database, row } = *finished;
        self.walks.get(&(kind, address, database)).is_some_and(|Walk { bits, primary_key }| {
            let key: Vec<_> = primary_key.iter().map(|(column, ty)| ty.key(row[*column].clone())).collect();
            self.is_private(kind, Footprint::writing(bits.row(&key)))
        })
    }
}

/// Whether admission control never has requests of these two kinds in at once.
fn take_turns(experiment: &Experiment, one: usize, other: usize) -> bool {
    let fixed_queue = |kind: usize| match &experiment.programs[kind].key {
        _ if !experiment.queues(kind) => None,
        None => Some(&Value::Null),
        Some(Expr::Const(key)) => Some(key),
        Some(_) => None,
    };
    let has_one_place = |kind| experiment.controls_admission(kind) && experiment.strategy.admit == Some(1);
    (has_one_place(one) && has_one_place(other))
        || fixed_queue(one).is_some_and(|key| fixed_queue(other) == Some(key))
}
