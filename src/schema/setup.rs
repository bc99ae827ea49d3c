//! The statements of a scenario's setup.

use sqlparser::ast::Statement;

use crate::source::Span;

#[derive(Clone, Debug)]
pub struct SetupStatement {
    pub sql: Statement,
    pub span: Option<Span>,
}

impl SetupStatement {
    /// Whether it reads or writes rows, and so is run by a database and not applied to a catalog.
    pub fn is_data(&self) -> bool {
        matches!(
            self.sql,
            Statement::Query(_) | Statement::Insert(_) | Statement::Update(_) | Statement::Delete(_)
        )
    }
}
