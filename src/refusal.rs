//! Refuses a scenario whose scripts or invariants reach something that the model left out of its setup.

use itertools::Itertools;

use crate::analysis::Invariants;
use crate::plan::{Binder, External, omissions_reached};
use crate::scenario::{Claim, Scenario};
use crate::schema::{Catalog, Omission, Words};
use crate::script::lexer::{Class, Lexeme, lex};
use crate::script::{self, Block, Kind, Sql, sql_text};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::Expr;

/// One error names all that is reached. `invariants` is `None` if they could not be bound.
pub fn refuse_omissions(
    scenario: &Scenario,
    scripts: &[Block],
    catalogs: &[&Catalog],
    invariants: Option<&Invariants>,
) -> Result<(), Diagnostic> {
    if catalogs.iter().all(|catalog| catalog.omissions.all.is_empty()) {
        return Ok(());
    }
    let dialect = scenario.dialect;
    let words_of = |text: &str| lex(text, dialect).iter().filter_map(Lexeme::name).collect::<Words>();
    let mut reached: Vec<(&Omission, Option<Span>)> = Vec::new();
    for block in scripts {
        let text = script::print(block, dialect);
        let variables = lex(&text, dialect).into_iter().filter(|lexeme| lexeme.class == Class::Variable);
        let variables: Words = variables.filter_map(|variable| variable.name()).collect();
        script::walk(block, &mut |statement| {
            for catalog in catalogs {
                let found = match (&statement.kind, statement.kind.data()) {
                    (_, Some(data)) => {
                        let mut variable =
                            |name: &str| Ok(scenario.constant(name).map_or(Expr::Variable(0), Expr::Const));
                        let externals = External::of_scripts();
                        let plan = Binder::new(catalog, &externals, &mut variable).plan_statement(data).ok();
                        let mut words = words_of(&sql_text(data, dialect));
                        words.extend(variables.iter().filter(|_| plan.is_some()).cloned());
                        omissions_reached(catalog, plan.as_ref(), &words)
                    }
                    (Kind::Sql(sql @ Sql::LockTables { .. }), _) => {
                        omissions_reached(catalog, None, &words_of(&sql.to_text(dialect)))
                    }
                    _ => Vec::new(),
                };
                reached.extend(found.into_iter().map(|omission| (omission, statement.span)));
            }
        });
    }
    for (place, invariant) in scenario.invariants.iter().enumerate() {
        let words = words_of(&match &invariant.claim {
            Claim::Assert(claim) => sql_text(&**claim, dialect),
            Claim::NoRows(query) => sql_text(&**query, dialect),
            Claim::Opaque { .. } => continue,
        });
        for (database, catalog) in catalogs.iter().enumerate() {
            // The other databases' tables are external to the plan.
            let plan = invariants.filter(|_| database == 0).map(|bound| &bound.all[place].plan);
            reached.extend(
                omissions_reached(catalog, plan, &words)
                    .into_iter()
                    .map(|omission| (omission, invariant.span)),
            );
        }
    }
    let mut reached =
        reached.into_iter().unique_by(|(omission, _)| (omission.error.span, &omission.error.message));
    let Some((first, place)) = reached.next() else { return Ok(()) };
    let mut notes = vec![("it is reached from here".to_owned(), place)];
    notes.extend(
        reached.map(|(other, _)| (format!("also reached: {}", other.error.message), other.error.span)),
    );
    Err(Diagnostic { notes, ..first.error.clone() })
}
