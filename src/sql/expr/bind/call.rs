//! Function calls.

use itertools::Itertools;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::literal::as_number;
use super::{Binder, Bound, aggregate, special};
use crate::source::{Diagnostic, Span};
use crate::sql::expr::function::{Function, Kind};
use crate::sql::expr::{Call, CompareRules, Expr, SubqueryUse, Typed};
use crate::sql::{Dialect, Type, Value, function_name};

pub(super) fn arguments(function: &ast::Function) -> &[FunctionArg] {
    match &function.args {
        FunctionArguments::List(list) => &list.args,
        _ => &[],
    }
}

pub(super) fn positional(function: &ast::Function) -> Result<Vec<&ast::Expr>, Diagnostic> {
    let plain = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Ok(expr),
        _ => Err(Diagnostic::new(format!("`{}` does not take the argument `{argument}`", function.name))),
    };
    arguments(function).iter().map(plain).collect()
}

/// The rules for comparing `values`. A `COLLATE` clause outranks the collation of a column.
pub(super) fn rules<'a>(values: impl Iterator<Item = &'a Typed> + Clone, dialect: Dialect) -> CompareRules {
    let mut rules = CompareRules::between(values.clone().map(|value| &value.ty), dialect);
    let is_explicit = |value: &&Typed| matches!(&value.expr, Expr::Cast(cast) if cast.explicit_collation);
    if let Some(collation) = values.filter(is_explicit).find_map(|value| value.ty.collation()) {
        rules.collation = collation;
    }
    rules
}

fn named(name: &str, dialect: Dialect) -> impl Iterator<Item = &'static Function> {
    Function::all(dialect).filter(move |function| function.names().contains(name))
}

fn exists(name: &str, dialect: Dialect) -> bool {
    known_names(dialect).contains(name)
}

fn known_names(dialect: Dialect) -> impl Iterator<Item = &'static str> {
    Function::all(dialect)
        .flat_map(Function::names)
        .chain(special::names(dialect))
        .chain(aggregate::names(dialect))
}

fn unknown(name: &str, dialect: Dialect) -> Diagnostic {
    let is_word =
        |name: &&str| name.chars().all(|char| char.is_lowercase() || char.is_numeric() || char == '_');
    if exists(name, dialect.other()) {
        dialect.other().foreign(format!("`{name}`"))
    } else if is_word(&name) {
        let error = Diagnostic::unknown("function", name, known_names(dialect).filter(is_word));
        // With no name near it, it is likelier a function of the server's than a slip.
        Diagnostic { is_unsupported: error.help.is_none(), ..error }
    } else {
        Diagnostic::unsupported(format!("the operator `{name}`"))
    }
}

/// Calls the pure function or operator `name`.
pub(super) fn apply(name: &str, arguments: Vec<Typed>, dialect: Dialect) -> Bound {
    let types = arguments.iter().map(|argument| argument.ty.clone()).collect_vec();
    let fits = |function: &&Function| {
        let accepts = |(place, ty)| dialect == Dialect::Mysql || function.parameter(place).accepts(ty);
        function.takes(types.len()) && types.iter().enumerate().all(accepts)
    };
    let Some(function) = named(name, dialect).find(fits) else {
        let signatures = named(name, dialect).map(Function::signature).join(" or ");
        if signatures.is_empty() {
            return Err(unknown(name, dialect));
        }
        return Err(Diagnostic::new(format!("`{name}` cannot take ({})", types.iter().format(", ")))
            .help(format!("it takes {signatures}")));
    };
    let width = match types.first() {
        Some(Type::Int(ty)) if dialect == Dialect::Postgres => ty.bits,
        _ => 64,
    };
    let call = Call { function, rules: rules(arguments.iter(), dialect).for_elements(), width };
    // MySQL rounds to no more places than it shows of a quotient.
    let rounds_finely =
        name == "round" && matches!(arguments.get(1), Some(Typed { expr: Expr::Const(Value::Int(5..)), .. }));
    // Only here is it known that a timestamp has a zone to print.
    let print = |(place, argument): (usize, Typed)| match (function.parameter(place), &argument.ty) {
        (Kind::Text | Kind::Printed, Type::Timestamp { .. } | Type::Time { .. } | Type::Float { .. }) => {
            argument.cast(Type::TEXT, dialect).expr
        }
        (Kind::Number, _) if rounds_finely => argument.expr,
        (Kind::Int | Kind::Number | Kind::Float, _) => as_number(argument, dialect).expr.unrounded(),
        _ => argument.expr,
    };
    Ok(Typed::new(
        Expr::Call(call, arguments.into_iter().enumerate().map(print).collect()),
        (function.returns)(&types).collated_in(dialect),
    ))
}

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &ast::Function) -> Bound {
        let name = function_name(function);
        if function.over.is_some() {
            return Err(Diagnostic::unsupported("window functions"));
        }
        if !function.within_group.is_empty() || function.null_treatment.is_some() {
            return Err(Diagnostic::unsupported(format!("this form of `{name}`")));
        }
        if let FunctionArguments::Subquery(query) = &function.args {
            if name != "array" {
                return Err(Diagnostic::new("a subquery needs parentheses of its own here"));
            }
            self.only_in(Dialect::Postgres, "`ARRAY(…)`")?;
            let (query, mut types) = self.subquery(query, 1)?;
            return Ok(Typed::new(
                Expr::Subquery(query, SubqueryUse::Array),
                Type::Array(Box::new(types.remove(0))),
            ));
        }
        if let Some(refusal) = special::refusal(&name) {
            return Err(refusal);
        }
        if !exists(&name, self.dialect) {
            return Err(unknown(&name, self.dialect).at(Span::of(&function.name)));
        }
        if let Some(fold) = aggregate::fold(&name) {
            return self.aggregate(fold, &name, function);
        }
        let has_clauses = matches!(&function.args, FunctionArguments::List(list)
            if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if has_clauses || function.filter.is_some() {
            return Err(Diagnostic::new(format!(
                "`{name}` is not an aggregate, and takes only plain arguments"
            )));
        }
        if special::names(self.dialect).contains(&*name) {
            return self.special(&name, function);
        }
        let arguments = self.bind_all(positional(function)?)?;
        apply(&name, arguments, self.dialect)
    }
}
