//! The rows that a transaction has inserted itself, and names by the id that the insert returned. Nobody
//! else can meet such a row before the commit, so nothing that is done to it until then conflicts.

use itertools::Itertools;

use crate::handler::program::{Address, Op, Program};
use crate::plan::{Command, Query};
use crate::scheduler::stepwise::Site;
use crate::schema::{Catalog, TableId};
use crate::script::Control;
use crate::sql::expr::{Expr, VariableId};

/// Whether a variable is NULL at `site`, or the primary key of such a row of `table`.
pub fn names_own_row(
    program: &Program,
    catalog: &Catalog,
    site: Site,
    table: TableId,
    variable: VariableId,
) -> bool {
    let setters =
        program.code.iter().positions(|instruction| instruction.may_set(program).contains(&variable));
    let Ok(insertion) = setters.exactly_one() else { return false };
    let returns_key = program.code[insertion].forms().all(|(_, form)| {
        let Some(Query::Insert(insert)) = form.command.plan().map(|plan| &plan.root) else { return false };
        let mut assigns = form.assigns.iter().filter(|assign| assign.variable == variable);
        let is_key = |value: &Expr| {
            matches!(value, Expr::Column(key) if catalog.tables[table].primary_columns() == Some(vec![key.column]))
        };
        insert.target.table == table
            && insert.only_adds()
            && assigns.all(|assign| is_key(&insert.target.returning[assign.column]))
    });
    variable >= program.kept
        && !program.has_loops
        && returns_key
        && share_a_transaction(program, insertion, site.address)
}

/// Whether every way to `last` passes one `BEGIN` before `first`, and ends no transaction from there on.
fn share_a_transaction(program: &Program, first: Address, last: Address) -> bool {
    let is_begin = |&address: &Address| {
        matches!(program.command_at(address), Some(Command::Control(Control::Begin { .. })))
    };
    let Some(begin) = (0..first).rfind(is_begin) else { return false };
    let inside = begin + 1..=last;
    let goes_on = |address: Address| match program.command_at(address) {
        Some(command) => matches!(
            command,
            Command::Data(_) | Command::Control(Control::Savepoint(_) | Control::Release(_))
        ),
        None => !matches!(program.code[address].op, Op::Use(_)),
    };
    let leads_inside = |address: Address| {
        program
            .successors(address)
            .into_iter()
            .chain(program.handlers(address))
            .any(|next| inside.contains(&next))
    };
    let mut outside = (0..begin).chain(last + 1..program.code.len());
    first < last
        && program.handlers(begin).next().is_none()
        && inside.clone().all(goes_on)
        && !outside.any(leads_inside)
}
