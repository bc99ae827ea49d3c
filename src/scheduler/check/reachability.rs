//! What a script may still do from each of its instructions, as far as its text tells.

use std::collections::BTreeSet;

use crate::handler::program::{Address, Op, Program};
use crate::sql::expr::{Expr, VariableId};

/// What can follow one instruction within the same request.
pub struct Reachability {
    pub reachable: Vec<Address>,
    /// The variables that may get another value on the way.
    pub unsteady: BTreeSet<VariableId>,
}

pub fn reachability(program: &Program, start: Address) -> Reachability {
    let mut reachable = BTreeSet::from([start]);
    let mut unsteady = BTreeSet::new();
    let mut to_visit = vec![start];
    while let Some(address) = to_visit.pop() {
        let instruction = &program.code[address];
        let restarts = program.may_restart || matches!(instruction.op, Op::Retry);
        unsteady.extend(instruction.may_set(program));
        unsteady.extend((program.kept..program.variables.len()).filter(|_| restarts));
        let next = program
            .successors(address)
            .into_iter()
            .chain(program.handlers(address))
            .chain(restarts.then_some(0));
        to_visit.extend(next.filter(|&next| reachable.insert(next)));
    }
    Reachability { reachable: reachable.into_iter().collect(), unsteady }
}

pub fn chancy_inputs(program: &Program) -> BTreeSet<VariableId> {
    let mut chancy = BTreeSet::new();
    for (variable, input) in &program.inputs {
        let mut depends = input.calls(|_| true);
        input.visit(&mut |node| depends |= matches!(node, Expr::Variable(other) if chancy.contains(other)));
        chancy.extend(depends.then_some(*variable));
    }
    chancy
}
