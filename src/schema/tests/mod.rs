//! Setups and schema dumps, loaded into a catalog.

mod changes;
mod dumps;
mod errors;
mod statements;

use crate::schema::{Catalog, SetupStatement, parse_setup};
use crate::source::{Diagnostic, Snippet};
use crate::sql::{Dialect, Value};

fn parse(sql: &str, dialect: Dialect) -> Result<Vec<SetupStatement>, Diagnostic> {
    parse_setup(&Snippet { text: sql.to_owned(), file: 0, anchors: vec![(0, 0)] }, dialect)
}

fn apply(catalog: &mut Catalog, sql: &str) -> Result<(), Diagnostic> {
    let params = |name: &str| (name == "limit").then_some(Value::Int(5));
    let statements = parse(sql, catalog.dialect)?;
    let mut definitions = statements.iter().filter(|statement| !statement.is_data());
    definitions.try_for_each(|statement| catalog.apply(statement, &params))
}

/// Fails if anything is left out.
fn load(sql: &str, dialect: Dialect) -> Result<Catalog, Diagnostic> {
    let mut catalog = Catalog::new(dialect);
    apply(&mut catalog, sql)?;
    catalog.finish()?;
    match catalog.omissions.all.first() {
        Some(omission) => Err(omission.error.clone()),
        None => Ok(catalog),
    }
}

/// The statements that the model takes from `sql`.
fn printed(sql: &str, dialect: Dialect) -> Vec<String> {
    parse(sql, dialect).unwrap().iter().map(|statement| statement.to_text(dialect)).collect()
}
