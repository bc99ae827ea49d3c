//! What a worker asks of the outside in the middle of a step, and who answers.

use crate::handler::{Draw, Environment};
use crate::model::{RowChange, RowId};
use crate::scheduler::stepwise::{Label, Trace};
use crate::schema::TableId;
use crate::sql::Value;

/// Answers the questions that come up in the middle of a step.
pub trait Chooser {
    fn pick(&mut self, draw: Draw, is_for_input: bool) -> i64;

    /// The value that an input gets, given the one that its expression came to.
    fn input(&mut self, _name: &str, value: Value) -> Value {
        value
    }

    /// Which member of a deadlock loses. The server's own choice is the first.
    fn victim(&mut self, cycle: &[Label]) -> usize;
}

pub(super) struct Senses<'t> {
    pub chooser: &'t mut dyn Chooser,
    pub trace: Option<&'t mut Trace>,
    pub now: i64,
    pub ids_drawn: u64,
    pub is_beginning: bool,
    pub splits: bool,
    pub could_pause: bool,
}

impl Environment for Senses<'_> {
    fn now(&self) -> i64 {
        self.now
    }

    fn pick(&mut self, draw: Draw) -> i64 {
        self.chooser.pick(draw, self.is_beginning)
    }

    fn fresh_id(&mut self) -> u128 {
        self.ids_drawn += 1;
        xxhash_rust::xxh3::xxh3_128(&self.ids_drawn.to_le_bytes())
    }

    fn input(&mut self, name: &str, value: Value) -> Value {
        self.chooser.input(name, value)
    }

    fn is_stepwise(&self) -> bool {
        true
    }

    fn pauses(&mut self) -> bool {
        self.could_pause = true;
        self.splits
    }

    fn matched(&mut self, table: TableId, id: RowId, row: &[Value]) {
        if let Some(trace) = &mut self.trace {
            trace.matched(table, id, row);
        }
    }

    fn wrote(&mut self, change: &RowChange) {
        if let Some(trace) = &mut self.trace {
            trace.wrote(change);
        }
    }
}
