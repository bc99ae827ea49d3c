//! Runs sqlparser on tokens, and turns its errors into ones with a caret and a cure.

use sqlparser::ast::{Expr, Query, Statement, Visit};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{grammar, is_one_of, span_of, tokenize_queries};
use super::{foreign, limits};
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::Dialect;

/// Words that can stand alone after a statement, where sqlparser would take them for an alias.
const ALIAS_LIKE: &str = "BEGIN COMMIT ROLLBACK RETURN REJECT RETRY BREAK CONTINUE RAISE SLEEP ELSE END";
/// The other words that can follow a semicolon.
const STARTERS: &str = "SELECT INSERT UPDATE DELETE WITH CREATE ALTER DROP START SET SAVEPOINT RELEASE LOCK \
                        UNLOCK PREPARE LET IF ELSIF ELSEIF WHILE FOR TRY CATCH EFFECT USE SEND";

pub(super) fn starts_statement(token: &Token) -> bool {
    is_one_of(token, ALIAS_LIKE) || is_one_of(token, STARTERS)
}

/// Exactly one expression.
pub fn parse_expr(snippet: &Snippet, dialect: Dialect) -> Result<Expr, Diagnostic> {
    let tokens = tokenize_queries(snippet, dialect)?;
    let tokens = without_last_semicolon(&tokens);
    if tokens.first().is_some_and(|first| is_one_of(&first.token, "SELECT")) {
        return Err(Diagnostic::new("expected an expression, found a query")
            .at(span_of(tokens))
            .help("put the query in parentheses: `(SELECT …)`"));
    }
    let (expr, used) = leading_expr(tokens, dialect).map_err(|error| error.at(whole(snippet)))?;
    match tokens.get(used) {
        None => Ok(expr),
        extra => Err(expected("the end of the expression", extra, tokens)),
    }
}

/// Exactly one query.
pub fn parse_query(snippet: &Snippet, dialect: Dialect) -> Result<Query, Diagnostic> {
    match parse_tokens(tokenize_queries(snippet, dialect)?, dialect)
        .map_err(|error| error.at(whole(snippet)))?
    {
        Statement::Query(query) => Ok(*query),
        _ => Err(Diagnostic::new("expected a query").at(whole(snippet)).help("start it with `SELECT`")),
    }
}

/// Exactly one statement, with or without its semicolon.
pub fn parse_tokens(tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Statement, Diagnostic> {
    let tokens = without_last_semicolon(&tokens);
    limits::check_tokens(tokens)?;
    foreign::check_tokens(tokens, dialect)?;
    let parsed = whole_statement(tokens, dialect);
    if let Some(at) = next_statement(tokens, parsed.as_ref().err(), dialect) {
        return Err(missing_semicolon(&tokens[at - 1], &tokens[at]));
    }
    let statement = parsed?;
    foreign::check_statement(&statement, dialect).map_err(|error| error.at(span_of(tokens)))?;
    Ok(statement)
}

/// The expression that the tokens start with, and how many of them it takes.
pub(super) fn leading_expr(tokens: &[TokenWithSpan], dialect: Dialect) -> Result<(Expr, usize), Diagnostic> {
    limits::check_tokens(tokens)?;
    foreign::check_tokens(tokens, dialect)?;
    leading(tokens, dialect, Parser::parse_expr)
}

fn whole(snippet: &Snippet) -> Option<Span> {
    snippet.span(0..snippet.text.len())
}

fn without_last_semicolon(tokens: &[TokenWithSpan]) -> &[TokenWithSpan] {
    match tokens {
        [rest @ .., last] if last.token == Token::SemiColon => rest,
        _ => tokens,
    }
}

fn whole_statement(tokens: &[TokenWithSpan], dialect: Dialect) -> Result<Statement, Diagnostic> {
    let (statement, used) = leading(tokens, dialect, Parser::parse_statement)?;
    match tokens.get(used) {
        None => Ok(statement),
        Some(extra) if extra.token == Token::SemiColon => {
            Err(Diagnostic::new("only one statement can stand here").at(span_of(&tokens[used..])))
        }
        extra => Err(expected("the end of the statement", extra, tokens)),
    }
}

fn leading<T: Visit>(
    tokens: &[TokenWithSpan],
    dialect: Dialect,
    parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
) -> Result<(T, usize), Diagnostic> {
    // A subquery takes two of the parser's levels.
    let mut parser = Parser::new(grammar(dialect))
        .with_recursion_limit(2 * limits::NESTING)
        .with_tokens_with_locations(tokens.to_vec());
    let tree = parse(&mut parser).map_err(|error| explain(error, tokens))?;
    let used = parser.index().min(tokens.len());
    limits::check_tree(&tree).map_err(|error| error.at(span_of(&tokens[..used])))?;
    Ok((tree, used))
}

/// Where a second statement starts for want of a semicolon: at a keyword, shortly before any error,
/// that follows a complete statement.
fn next_statement(tokens: &[TokenWithSpan], error: Option<&Diagnostic>, dialect: Dialect) -> Option<usize> {
    const TRIES: usize = 3;
    let stop = error.and_then(|error| error.span).map(|span| span.to_sql().start);
    let suspect = |&at: &usize| {
        let TokenWithSpan { token, span } = &tokens[at];
        (is_one_of(token, ALIAS_LIKE) || error.is_some() && starts_statement(token))
            && stop.is_none_or(|stop| span.start <= stop)
            && !is_one_of(&tokens[at - 1].token, "AS SELECT DISTINCT ALL")
    };
    let suspects = (1..tokens.len()).rev().filter(suspect).take(TRIES);
    suspects.filter(|&at| whole_statement(&tokens[..at], dialect).is_ok()).last()
}

pub(super) fn missing_semicolon(last: &TokenWithSpan, next: &TokenWithSpan) -> Diagnostic {
    Diagnostic::new(format!("missing `;` before `{}`", next.token))
        .at(Span::from_sql(last.span))
        .help("end each statement with a semicolon")
}

/// The error for finding a token, or else the end of the `tokens`, in place of `what`.
pub(super) fn expected(what: &str, found: Option<&TokenWithSpan>, tokens: &[TokenWithSpan]) -> Diagnostic {
    match (found, tokens.last()) {
        (Some(found), _) if found.token == Token::Question => foreign::positional(found),
        (Some(found), _) => Diagnostic::new(format!("expected {what}, found `{}`", found.token))
            .at(Span::from_sql(found.span)),
        (None, Some(last)) => {
            Diagnostic::new(format!("expected {what} after `{}`", last.token)).at(Span::from_sql(last.span))
        }
        (None, None) => Diagnostic::new(format!("expected {what}, found nothing")),
    }
}

/// sqlparser gives the place of an error only as the end of its message.
fn explain(error: ParserError, tokens: &[TokenWithSpan]) -> Diagnostic {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return limits::too_deep().at(span_of(tokens));
    };
    let place = message.rfind(" at Line: ").map(|at| message.split_at(at));
    let found =
        place.and_then(|(_, place)| tokens.iter().find(|token| token.span.start.to_string() == place));
    let message = place.map_or(message.as_str(), |(message, _)| message);
    match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
        Some((what, seen)) if found.is_some() || seen == "EOF" => {
            let is_literal = !what.contains(|character: char| character.is_lowercase() || character == ' ');
            expected(&if is_literal { format!("`{what}`") } else { what.to_owned() }, found, tokens)
        }
        _ => Diagnostic::new(format!("cannot read this SQL: {message}"))
            .at(span_of(found.map_or(tokens, std::slice::from_ref))),
    }
}
