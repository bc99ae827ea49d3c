//! Small questions about names and syntax that every layer asks.

use sqlparser::ast::{Expr, Function, Ident, ObjectName};

/// A name without its qualifiers.
pub fn last_part(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

/// A function's name, in lower case and without its schema.
pub fn function_name(function: &Function) -> String {
    last_part(&function.name).map(|name| name.value.to_lowercase()).unwrap_or_default()
}

/// Compares the names that a scenario gives its databases and requests, in any case and alphabet.
pub fn same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_uppercase).eq(other.chars().flat_map(char::to_uppercase))
}

/// An expression without the parentheses around it.
pub fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}
