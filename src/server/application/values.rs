//! What the placeholders stand for.

use indexmap::IndexMap;
use serde_json::Value as Json;

use crate::handler::program::ITERATION;
use crate::handler::{Interpreter, Program};
use crate::sql::{Dialect, Value};

/// Inputs and parameters keep their types. All else is text.
#[derive(Clone, Default)]
pub struct Values(IndexMap<String, Value>);

impl Values {
    pub fn of(params: &IndexMap<String, Value>) -> Self {
        Self(params.clone())
    }

    pub fn set(&mut self, name: &str, text: impl ToString) {
        self.0.insert(name.to_owned(), text.to_string().into());
    }

    /// Adds what a request has drawn.
    pub fn add_inputs(&mut self, program: &Program, handler: &Interpreter) {
        self.set("iteration", &handler.variables()[ITERATION]);
        for &(variable, _) in &program.inputs {
            self.0.insert(program.variables[variable].clone(), handler.variables()[variable].clone());
        }
    }

    pub fn text(&self, name: &str) -> String {
        match &self.0[name] {
            Value::Null => String::new(),
            Value::Bool(truth) => truth.to_string(),
            other => other.to_text(Dialect::Postgres).to_string(),
        }
    }

    pub fn json(&self, name: &str) -> Json {
        match &self.0[name] {
            Value::Null => Json::Null,
            Value::Bool(_) | Value::Int(_) | Value::Decimal(_) | Value::Float(_) | Value::Json(_) => {
                self.text(name).parse().unwrap_or_else(|_| self.text(name).into())
            }
            _ => self.text(name).into(),
        }
    }
}
