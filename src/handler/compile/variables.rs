//! What each `:name` means at each point of a script.

use std::ops::ControlFlow;

use indexmap::{IndexMap, IndexSet};
use sqlparser::ast::{self, BinaryOperator, Visit};

use crate::handler::program::Address;
use crate::plan::OpaqueCommand;
use crate::source::{Diagnostic, Span};
use crate::sql::expr::{Expr, VariableId};
use crate::sql::{Value, traverse};

#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    /// A parameter.
    Constant(Value),
    /// An input, a built-in or a loop's variable, which no column may replace.
    Guarded(&'static str),
    Ordinary,
    /// A query has returned a column of this name, and equated it with the guarded variable.
    Equated(Box<Meaning>),
    /// A query has returned a column of this name, which now hides this kind of thing.
    Hidden(&'static str),
    /// A query has returned two columns of this name.
    Twice,
}

#[derive(Clone, Default)]
pub struct Variables {
    /// The names that have a value so far.
    pub meanings: IndexMap<String, Meaning>,
    /// The names that need a place at run time.
    pub slots: IndexSet<String>,
    /// The opaque statements so far, each with what the script has come to expect of its columns.
    opaque: IndexMap<Address, OpaqueCommand>,
}

impl Variables {
    pub fn define(&mut self, name: &str, meaning: Meaning) -> VariableId {
        self.meanings.insert(name.to_owned(), meaning);
        self.slots.insert_full(name.to_owned()).0
    }

    pub fn resolve(&mut self, name: &str) -> Result<Expr, Diagnostic> {
        self.expect_of_opaque(name);
        let Some(mut meaning) = self.meanings.get(name) else {
            let known =
                self.meanings.keys().filter(|name| !name.contains(' ')).map(|name| format!(":{name}"));
            return Err(Diagnostic::unknown("variable", &format!(":{name}"), known));
        };
        if let Meaning::Equated(before) = meaning {
            meaning = before;
        }
        let unclear = |readings: String| {
            Diagnostic::new(format!("`:{name}` could be {readings}"))
                .help(format!("rename the column: `{name} AS other_name`"))
        };
        match meaning {
            Meaning::Constant(value) => Ok(Expr::Const(value.clone())),
            Meaning::Hidden(kind) => {
                Err(unclear(format!("the {kind} or the column that a query has returned since")))
            }
            Meaning::Twice => Err(unclear("either of a query's two columns of that name".to_owned())),
            _ => Ok(Expr::Variable(self.slots.insert_full(name.to_owned()).0)),
        }
    }

    /// Takes in the columns of a query, and says for each whether it becomes a variable.
    pub fn take_columns(&mut self, names: &[String], query: &ast::Statement, meaning: &Meaning) -> Vec<bool> {
        let take = |name: &String| {
            let before = match self.meanings.get(name) {
                Some(Meaning::Equated(before)) => before,
                other => other.unwrap_or(&Meaning::Ordinary),
            };
            let now = match before {
                Meaning::Constant(_) | Meaning::Guarded(_) if equates(query, name) => {
                    Meaning::Equated(Box::new(before.clone()))
                }
                Meaning::Constant(_) => Meaning::Hidden("parameter"),
                Meaning::Guarded(kind) | Meaning::Hidden(kind) => Meaning::Hidden(kind),
                _ if names.iter().filter(|other| *other == name).count() > 1 => Meaning::Twice,
                _ => meaning.clone(),
            };
            let is_variable = now == *meaning;
            self.meanings.insert(name.clone(), now);
            is_variable
        };
        names.iter().map(take).collect()
    }

    /// Takes in a statement whose columns are not known until it runs.
    pub fn take_opaque(&mut self, address: Address, command: &OpaqueCommand) {
        for (name, meaning) in &mut self.meanings {
            if matches!(meaning, Meaning::Constant(_) | Meaning::Guarded(_)) && command.statement.lists(name)
            {
                *meaning = Meaning::Equated(Box::new(meaning.clone()));
            }
        }
        self.opaque.insert(address, command.clone());
    }

    /// Notes that a name is read here, which an opaque statement above may have returned.
    fn expect_of_opaque(&mut self, name: &str) {
        let mut sources: Vec<_> =
            self.opaque.values_mut().filter(|command| command.statement.may_return(name)).collect();
        let meaning = match self.meanings.get(name) {
            Some(Meaning::Equated(before)) => Some(&**before),
            other => other,
        };
        let own = match (meaning, self.slots.get_index_of(name)) {
            _ if sources.is_empty() => return,
            (Some(Meaning::Constant(value)), _) => Expr::Const(value.clone()),
            (Some(Meaning::Guarded(_)), Some(variable)) => Expr::Variable(variable),
            (_, slot) => {
                if let ([only], None) = (&mut sources[..], slot) {
                    only.required.push(name.to_owned());
                }
                self.meanings.entry(name.to_owned()).or_insert(Meaning::Ordinary);
                return;
            }
        };
        sources.into_iter().for_each(|source| source.guarded.push((name.to_owned(), own.clone())));
    }

    /// An opaque statement, once the whole script has shown which variables it can set.
    pub fn finished_opaque(&self, address: Address) -> OpaqueCommand {
        let command = self.opaque[&address].clone();
        let is_set = |name: &String| {
            matches!(self.meanings.get(name), None | Some(Meaning::Ordinary))
                && command.statement.may_return(name)
        };
        let outputs = self.slots.iter().cloned().zip(0..).filter(|(name, _)| is_set(name)).collect();
        OpaqueCommand { outputs, ..command }
    }

    /// After branches: a name is known if any of them set it, and unclear if any left it so.
    pub fn merge(&mut self, other: IndexMap<String, Meaning>) {
        for (name, meaning) in other {
            if matches!(meaning, Meaning::Hidden(_) | Meaning::Twice | Meaning::Equated(_))
                || !self.meanings.contains_key(&name)
            {
                self.meanings.insert(name, meaning);
            }
        }
    }

    /// An equated variable keeps its value when no row is found, so testing it for NULL would
    /// silently ask the wrong question.
    pub fn refuse_null_tests(&self, condition: &ast::Expr) -> Result<(), Diagnostic> {
        let found = traverse::expressions(condition, |node| match node {
            ast::Expr::IsNull(tested) | ast::Expr::IsNotNull(tested) => match placeholder(tested) {
                Some(name) if matches!(self.meanings.get(&name), Some(Meaning::Equated(_))) => {
                    let error = Diagnostic::new(format!(
                        "`:{name}` keeps its own value even when the query finds no row"
                    ));
                    ControlFlow::Break(error.at(Span::of(&**tested)).help("test `:rows = 0`"))
                }
                _ => ControlFlow::Continue(()),
            },
            _ => ControlFlow::Continue(()),
        });
        found.break_value().map_or(Ok(()), Err)
    }
}

/// Whether a statement says `name = :name` somewhere.
fn equates(statement: &impl Visit, name: &str) -> bool {
    let is_column = |expr: &ast::Expr| match expr {
        ast::Expr::Identifier(column) => column.value.to_lowercase() == name,
        ast::Expr::CompoundIdentifier(parts) => {
            parts.last().is_some_and(|column| column.value.to_lowercase() == name)
        }
        _ => false,
    };
    let search = traverse::expressions(statement, |node| {
        let found = match node {
            ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                (is_column(left) && placeholder(right).as_deref() == Some(name))
                    || (is_column(right) && placeholder(left).as_deref() == Some(name))
            }
            ast::Expr::In { expr, target: ast::InTarget::List(list), negated: false, .. }
                if list.len() == 1 =>
            {
                is_column(expr) && placeholder(&list[0]).as_deref() == Some(name)
            }
            _ => false,
        };
        if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    search.is_break()
}

/// The name of the variable that an expression is, casts and parentheses aside.
fn placeholder(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::Cast { expr: inner, .. } => placeholder(inner),
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => {
            name.strip_prefix(':').map(str::to_lowercase)
        }
        _ => None,
    }
}
