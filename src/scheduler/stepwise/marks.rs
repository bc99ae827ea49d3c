//! Which attempts leave a mark that their rollback does not take away, such as a used id or a mail. The retry of
//! any other attempt comes back to a state that the search knows, and so needs no limit.

use super::Influence;
use crate::handler::Program;
use crate::handler::program::{Address, Instruction, Op};
use crate::plan::Command;

/// An attempt that fails before this address has left no mark.
pub fn first_mark(program: &Program, influence: &Influence, reads_clock: bool) -> Address {
    let Some(begin) = program.opening_begin().filter(|_| !(program.has_loops || program.is_batched)) else {
        return 0;
    };
    let leaves_mark = |(address, instruction): (Address, &Instruction)| match &instruction.op {
        Op::Sql(_) => match program.command_at(address) {
            Some(Command::Data(_)) => !influence.draws_unseen(program.id, address),
            _ => address != begin,
        },
        Op::Sleep(_) | Op::SleepFor(_) => reads_clock,
        Op::Effect { .. } | Op::Send { .. } | Op::Use(_) => true,
        _ => instruction.draws,
    };
    program.code.iter().enumerate().position(leaves_mark).unwrap_or(Address::MAX)
}
