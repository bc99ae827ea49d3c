//! What a statement's text and its plan tell of the things that it depends on.

use itertools::Itertools;

use crate::analysis::{Dependencies, Operand, Search, StepKind, Verb};
use crate::handler::program::{Op, ROWS};
use crate::handler::{Interpreter, Program, RandomSource};
use crate::plan::{Plan, Query};
use crate::schema::Table;
use crate::script::lexer::{Class, Lexeme, after, starts};
use crate::sql::Value;
use crate::sql::expr::{ColumnRef, Expr, VariableId};

/// Notes the kind of a statement, the tables that it names, and the constants that it gives their columns.
pub fn note_text(dependencies: &mut Dependencies, sql: &[Lexeme]) {
    dependencies.kind = match () {
        () if starts(sql, "BEGIN|START") => StepKind::Begin,
        () if starts(sql, "ROLLBACK WORK|TRANSACTION? TO") => StepKind::Statement,
        () if starts(sql, "COMMIT|ROLLBACK|END|ABORT") || starts(sql, "PREPARE TRANSACTION") => StepKind::End,
        () => StepKind::Statement,
    };
    let verbs = [("INSERT", Verb::Insert), ("UPDATE", Verb::Update), ("COMMIT|END", Verb::Commit)];
    dependencies.verb =
        verbs.into_iter().find(|(word, _)| starts(sql, word)).map_or(Verb::Other, |(_, verb)| verb);
    let (head, conditions) = sql.split_at(sql.iter().position(|word| word.is("WHERE")).unwrap_or(sql.len()));
    dependencies.equalities = equations(conditions)
        .filter_map(|(column, value)| Some((column, value.constant()?.clone())))
        .collect();
    dependencies.assignments = equations(head).filter(|_| dependencies.verb == Verb::Update).collect();
    for at in 0..sql.len() {
        let is_clause = at > 0 && sql[at - 1].is("FOR|DO|KEY|ON");
        let written =
            ["INTO", "DELETE FROM", "UPDATE IGNORE?"].into_iter().find_map(|verb| after(&sql[at..], verb));
        let target = written.filter(|_| !is_clause).and_then(table_name);
        dependencies.tables.extend(target.clone().or_else(|| table_name(after(&sql[at..], "FROM|JOIN")?)));
        dependencies.targets.extend(target);
    }
    dependencies.tables = dependencies.tables.drain(..).unique().collect();
}

/// Each name before a `=`, with what follows it.
fn equations(sql: &[Lexeme]) -> impl Iterator<Item = (String, Operand)> {
    let operand = |lexemes: &[Lexeme]| {
        let value = lexemes
            .iter()
            .take_while(|word| !word.is(",|)|::|;|AND|OR|LIMIT|ORDER|GROUP|FOR|RETURNING"))
            .collect_vec();
        let text = value.iter().map(|word| word.content()).join("");
        let is_one_word =
            matches!(value[..], [word] if word.class == Class::String || word.is("TRUE|FALSE|NULL"));
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        if is_one_word || is_number(&text) {
            Operand::Constant(text)
        } else if text.split(['+', '-', '*', '/']).filter(|term| !term.is_empty()).all(is_number) {
            Operand::Arithmetic
        } else {
            Operand::Other
        }
    };
    (0..sql.len()).filter_map(move |at| Some((sql[at].name()?, operand(after(&sql[at..], "_ =")?))))
}

/// The last part of the name that the lexemes start with.
fn table_name(lexemes: &[Lexeme]) -> Option<String> {
    let lexemes = after(lexemes, "ONLY?")?;
    after(lexemes, "_ .").map_or_else(|| lexemes.first()?.name(), table_name)
}

/// Notes what a finished statement has looked at, as far as that can matter to its request.
pub fn note_plan(
    dependencies: &mut Dependencies,
    plan: &Plan,
    tables: &[Table],
    handler: &Interpreter,
    program: &Program,
) {
    let Some(unused) = unused_outputs(plan, handler, program) else { return dependencies.reads.clear() };
    let mut columns = Vec::new();
    plan.visit(&mut |node| {
        columns.extend(if let Expr::Column(column) = node { Some(*column) } else { None })
    });
    for column in unused.into_iter().flat_map(Expr::columns) {
        columns.iter().position(|&other| other == column).map(|place| columns.swap_remove(place));
    }
    let in_table = |ColumnRef { slot, column }| Some(((*plan.slots.get(slot)?)?, column));
    dependencies.columns_read = columns.into_iter().filter_map(in_table).unique().collect();

    dependencies.is_tested = is_tested(handler, program);

    // A scan that finds its row changed looks at it again, and only that second look counts.
    let has_one_scan = |table| plan.scans().filter(|scan| scan.table == table).count() == 1;
    let latest = dependencies.reads.drain(..).enumerate().rev();
    let latest =
        latest.unique_by(|(place, read)| (read.key(), (!has_one_scan(read.table)).then_some(*place)));
    dependencies.reads = latest.map(|(_, read)| read).collect();
    dependencies.reads.reverse();

    let variables = (0..program.variables.len())
        .map(|variable| value_of(handler, &Expr::Variable(variable)))
        .collect_vec();
    let searches = plan.sources().filter_map(|source| {
        let scan = source.scan()?;
        let is_own = |column: &ColumnRef| {
            column.slot == source.slot && column.column < tables[scan.table].columns.len()
        };
        let conditions = source.conditions().filter(|condition| condition.columns().iter().all(is_own));
        let has_its_row =
            scan.access.is_single_row() && dependencies.reads.iter().any(|read| read.table == scan.table);
        (!has_its_row).then(|| Search {
            table: scan.table,
            conditions: conditions.cloned().collect(),
            variables: variables.clone(),
        })
    });
    dependencies.searches = searches.collect();
}

/// The outputs of a query that its script never uses. `None` if it uses nothing that the query found.
fn unused_outputs<'p>(plan: &'p Plan, handler: &Interpreter, program: &Program) -> Option<Vec<&'p Expr>> {
    let (Some(Op::Sql(statement)), Query::Select(select)) =
        (handler.instruction(program).map(|instruction| &instruction.op), &plan.root)
    else {
        return Some(Vec::new());
    };
    if statement.is_loop || plan.writes {
        return Some(Vec::new());
    }
    let is_live = |variable| is_live(handler, program, variable);
    let assigns = statement.forms.iter().flatten().flat_map(|form| &form.assigns);
    let used = assigns.filter(|assign| is_live(assign.variable)).map(|assign| assign.column).collect_vec();
    let unused = select.outputs.iter().enumerate().filter(|(column, _)| !used.contains(column));
    (!used.is_empty() || is_live(ROWS) || !plan.never_waits)
        .then(|| unused.map(|(_, output)| output).collect())
}

fn is_tested(handler: &Interpreter, program: &Program) -> bool {
    let Some(instruction) = handler.instruction(program) else { return false };
    let results =
        instruction.forms().flat_map(|(_, form)| &form.assigns).map(|assign| assign.variable).chain([ROWS]);
    let results = results.filter(|&variable| is_live(handler, program, variable)).collect_vec();
    let mut branches = program.code.iter().filter(|branch| matches!(branch.op, Op::JumpUnless { .. }));
    branches.any(|branch| branch.uses.iter().any(|variable| results.contains(variable)))
}

/// Whether a variable can matter after the statement that a handler is at.
fn is_live(handler: &Interpreter, program: &Program, variable: VariableId) -> bool {
    program.successors(handler.address()).into_iter().any(|address| program.code[address].live[variable])
}

/// The value of an expression that needs neither the clock nor chance.
pub fn value_of(handler: &Interpreter, value: &Expr) -> Value {
    handler.evaluate(value, &mut RandomSource::new(0, 0)).unwrap_or_default()
}
