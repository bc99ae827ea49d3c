//! Which attempts leave a mark that their rollback does not take away, such as a used id or a mail. The retry of
//! any other attempt comes back to a state that the search knows, and so needs no limit.

use super::Influence;
use crate::handler::Program;
use crate::handler::program::{Address, Instruction, Op};
use crate::plan::Command;
use crate::script::Control;

/// An attempt that fails before this address has left no mark.
pub fn first_mark(program: &Program, influence: &Influence, reads_clock: bool) -> Address {
    let command = |instruction| Instruction::forms(instruction).next().map(|(_, form)| &form.command);
    let first_step = program.code.iter().position(|instruction| instruction.op.is_step());
    let begins = first_step.is_some_and(|first| {
        program.code[..first].iter().all(|instruction| matches!(instruction.op, Op::Let { .. }))
            && matches!(command(&program.code[first]), Some(Command::Control(Control::Begin { .. })))
    });
    let leaves_mark = |(address, instruction): (Address, &Instruction)| match &instruction.op {
        Op::Sql(_) => match instruction.forms().next().map(|(_, form)| &form.command) {
            Some(Command::Data(_)) => !influence.draws_unseen(program.id, address),
            Some(Command::Control(Control::Begin { .. })) => Some(address) != first_step,
            _ => true,
        },
        Op::Sleep(_) | Op::SleepFor(_) => reads_clock,
        Op::Effect { .. } | Op::Send { .. } | Op::Use(_) => true,
        _ => instruction.draws,
    };
    match begins && !(program.has_loops || program.is_batched) {
        true => program.code.iter().enumerate().position(leaves_mark).unwrap_or(Address::MAX),
        false => 0,
    }
}
