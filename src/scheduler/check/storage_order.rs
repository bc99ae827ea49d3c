//! PostgreSQL stores a row's new version after all others. So where a scan shows that order, two writes to
//! different rows do not commute, unless no such scan can follow one of them.

use crate::handler::Program;
use crate::handler::program::{Address, Op};
use crate::plan::Command;
use crate::scenario::Trigger;
use crate::scheduler::stepwise::{Rules, Site};
use crate::schema::TableId;
use crate::script::Control;

/// Whether anyone can tell where a write at `site` has stored its rows. Nobody can if only its own request
/// scans the table in that order, and only before the write.
pub fn is_seen(rules: &Rules, site: Site, table: TableId) -> bool {
    let (usage, program) =
        (rules.influence.table(site.database, table), &rules.experiment.programs[site.kind]);
    let request = &rules.experiment.scenario.requests[site.kind];
    let is_alone = request.trigger == Trigger::Load
        && rules.rung.crews[site.kind].members().map(|(_, requests)| requests).sum::<u64>() <= 1;
    let is_earlier = |scan: &Option<(usize, Address)>| {
        scan.is_some_and(|(kind, address)| {
            kind == site.kind && address <= site.address && !is_in_loop(program, address)
        })
    };
    // The answer to a commit may get lost.
    let survives_a_retry =
        rules.may_retry[site.kind] && (request.faults.unreachable > 0.0 || !is_one_transaction(program));
    usage.shows_order() && (!is_alone || survives_a_retry || !usage.order_shown_by.iter().all(is_earlier))
}

fn is_in_loop(program: &Program, address: Address) -> bool {
    program.code[address..].iter().any(|instruction| matches!(instruction.op, Op::Jump(to) if to <= address))
}

/// Whether a retry can only come after all that its attempt wrote has been rolled back.
fn is_one_transaction(program: &Program) -> bool {
    let ends = |address: &Address| {
        matches!(
            program.command_at(*address),
            Some(
                Command::Control(Control::Begin { .. } | Control::Commit | Control::Rollback)
                    | Command::TwoPhase(..)
            )
        )
    };
    let Some(begin) = program.opening_begin() else { return false };
    let after_the_end =
        (begin + 1..program.code.len()).find(ends).map_or(&[][..], |end| &program.code[end + 1..]);
    program.databases.len() == 1
        && after_the_end.iter().all(|instruction| matches!(instruction.op, Op::Return(_)))
}
