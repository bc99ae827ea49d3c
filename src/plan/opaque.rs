//! A statement that is bound to no catalog: only the server's answer tells which variables it sets.

use crate::script::Opaque;
use crate::source::Diagnostic;
use crate::sql::Value;
use crate::sql::expr::{Expr, VariableId};

#[derive(Clone, Debug)]
pub struct OpaqueCommand {
    pub statement: Opaque,
    /// What its `:names` stand for.
    pub inputs: Vec<Expr>,
    /// The variables that it sets if it returns a column of their name.
    pub outputs: Vec<(String, VariableId)>,
    /// The names that the script reads later, and that nothing else could have set.
    pub required: Vec<String>,
    /// The inputs and parameters that the script reads later, which no column may replace.
    pub guarded: Vec<(String, Expr)>,
}

impl OpaqueCommand {
    pub fn new(statement: Opaque, inputs: Vec<Expr>) -> Self {
        Self { statement, inputs, outputs: Vec::new(), required: Vec::new(), guarded: Vec::new() }
    }

    /// Refuses the uses of names that the compiler would have refused, had it known the `columns`.
    pub fn check_result(
        &self,
        columns: &[String],
        rows: &[Vec<Value>],
        variables: &[Value],
    ) -> Result<(), Diagnostic> {
        let places = |name: &str| -> Vec<usize> {
            (0..columns.len()).filter(|&place| columns[place].to_lowercase() == name).collect()
        };
        let unclear = |name: &str, readings: &str| {
            Diagnostic::new(format!("`:{name}` could be {readings}"))
                .help(format!("rename the column: `{name} AS other_name`"))
        };
        if let Some(name) = self.required.iter().find(|name| places(name).is_empty()) {
            let known = columns.iter().map(|column| format!(":{column}"));
            return Err(Diagnostic::unknown("variable", &format!(":{name}"), known));
        }
        if let Some((name, _)) = self.outputs.iter().find(|(name, _)| places(name).len() > 1) {
            return Err(unclear(name, "either of this query's two columns of that name"));
        }
        for (name, meaning) in &self.guarded {
            let own = match meaning {
                Expr::Variable(variable) => &variables[*variable],
                Expr::Const(value) => value,
                _ => continue,
            };
            let differs = |value: &Value| value != own && value.to_string() != own.to_string();
            if places(name).into_iter().any(|place| rows.first().is_some_and(|row| differs(&row[place]))) {
                return Err(unclear(name, "the value that it had, or the column that this query returns"));
            }
        }
        Ok(())
    }
}
