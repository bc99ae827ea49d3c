//! `FOR EACH` loops: the rows that they have yet to reach, and how far a script has got with them.

use smallvec::SmallVec;

use super::program::{Address, Assign};
use super::{Interpreter, Program};
use crate::model::Reply;
use crate::paged::Stack;
use crate::sql::Value;
use crate::sql::expr::VariableId;

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Loop {
    query: Address,
    /// The next row is on top.
    rows: Stack<Vec<(VariableId, Value)>>,
}

/// How far a script has got. It grows with each step down the script and each turn of a `FOR EACH`, and
/// cannot do so for ever. Only a `WHILE`, a retry or a new request sets it back.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Headway(SmallVec<[usize; 3]>);

impl Interpreter {
    pub fn headway(&self, program: &Program) -> Headway {
        let turns =
            self.open_loops(program).iter().flat_map(|each| [each.query, usize::MAX - each.rows.len()]);
        Headway(turns.chain([self.address]).collect())
    }

    /// The rows that the loops around its instruction have yet to reach. `None` outside any.
    pub fn rows_to_come(&self, program: &Program) -> Option<usize> {
        self.open_loops(program).iter().map(|each| each.rows.len()).reduce(usize::saturating_add)
    }

    fn open_loops(&self, program: &Program) -> &[Loop] {
        &self.loops[..program.code[self.address].depth.loops]
    }

    #[inline(never)]
    pub(super) fn enter_loop(&mut self, program: &Program, assigns: &[Assign], reply: &Reply, width: usize) {
        let bound = |row: &[Value]| {
            assigns.iter().map(|assign| (assign.variable, row[assign.column].clone())).collect()
        };
        self.loops.truncate(program.code[self.address].depth.loops);
        self.loops
            .push(Loop { query: self.address, rows: reply.values.chunks(width).rev().map(bound).collect() });
    }

    /// Gives the address to go on from, which is `exit` if the loop at this `depth` has no row left.
    pub(super) fn bind_next_row(&mut self, program: &Program, depth: usize, exit: Address) -> Address {
        let Some(row) = self.loops[depth].rows.pop() else {
            self.answered(program, exit, []);
            return exit;
        };
        row.iter().for_each(|(variable, value)| self.variables[*variable] = value.clone());
        let remaining = self.loops[depth].rows.len();
        let (at, reads) = self.position(program);
        reads.enter_row(at, remaining);
        reads.answered(at, at.address + 1, row.iter().map(|&(variable, _)| variable));
        self.address + 1
    }
}
