//! Patterns over tokens, for the statements and clauses that sqlparser cannot read.
//!
//! A pattern is a list of items with spaces between them:
//!
//! | Item | Matches |
//! |---|---|
//! | `TABLE`, `=` | that keyword, in any case, or that symbol |
//! | `KEY\|INDEX` | either |
//! | `ONLY?` | the item or nothing |
//! | `_` | any one token |
//! | `name` | a name, with any qualifiers |
//! | `(…)` | parentheses and all that is between them |
//! | `$` | the end |

use std::ops::Range;

use sqlparser::ast::Ident;
use sqlparser::tokenizer::{self, Token, TokenWithSpan};

use crate::source::Span;

/// How many tokens at the start match the pattern.
pub(super) fn length(tokens: &[TokenWithSpan], pattern: &str) -> Option<usize> {
    pattern.split_ascii_whitespace().try_fold(0, |at, item| match item.strip_suffix('?') {
        Some(item) => Some(at + item_length(&tokens[at..], item).unwrap_or(0)),
        None => Some(at + item_length(&tokens[at..], item)?),
    })
}

pub(super) fn starts(tokens: &[TokenWithSpan], pattern: &str) -> bool {
    length(tokens, pattern).is_some()
}

/// What follows the pattern.
pub(super) fn after<'a>(tokens: &'a [TokenWithSpan], pattern: &str) -> Option<&'a [TokenWithSpan]> {
    Some(&tokens[length(tokens, pattern)?..])
}

/// The first match anywhere. The pattern's first item cannot be optional.
pub(super) fn find(tokens: &[TokenWithSpan], pattern: &str) -> Option<Range<usize>> {
    let first = pattern.split_ascii_whitespace().next()?;
    let mut candidates = (0..tokens.len()).filter(|&at| item_length(&tokens[at..], first).is_some());
    candidates.find_map(|at| Some(at..at + length(&tokens[at..], pattern)?))
}

fn item_length(tokens: &[TokenWithSpan], item: &str) -> Option<usize> {
    let Some(first) = tokens.first() else { return (item == "$").then_some(0) };
    match (item, &first.token) {
        ("$", _) => None,
        ("_", _) => Some(1),
        ("name", Token::Word(_)) => {
            Some(1 + 2 * tokens[1..].chunks(2).take_while(|part| starts(part, ". _")).count())
        }
        ("(…)", Token::LParen) => {
            let mut depth = 0;
            let closing = tokens.iter().position(|next| {
                depth += i32::from(next.token == Token::LParen) - i32::from(next.token == Token::RParen);
                depth == 0
            });
            closing.map(|closing| closing + 1)
        }
        (_, token) => {
            let text = spelling(token)?;
            item.as_bytes()
                .split(|&byte| byte == b'|')
                .any(|choice| choice.eq_ignore_ascii_case(text.as_bytes()))
                .then_some(1)
        }
    }
}

fn spelling(token: &Token) -> Option<&str> {
    Some(match token {
        Token::Word(word) if word.quote_style.is_none() => &word.value,
        Token::LParen => "(",
        Token::RParen => ")",
        Token::Comma => ",",
        Token::Period => ".",
        Token::Eq => "=",
        Token::Mul => "*",
        Token::DoubleColon => "::",
        _ => return None,
    })
}

pub(super) fn ident(token: &TokenWithSpan) -> Option<Ident> {
    match &token.token {
        Token::Word(word) => Some(word.to_ident(token.span)),
        _ => None,
    }
}

/// A word or a string without its quotes, and any other token as it is written.
pub(super) fn text(token: &TokenWithSpan) -> String {
    match &token.token {
        Token::Word(word) => word.value.clone(),
        Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Keywords that racelab puts in at the place of the user's `token`.
pub(super) fn keywords(words: &str, token: &TokenWithSpan) -> Vec<TokenWithSpan> {
    words.split_whitespace().map(|word| TokenWithSpan::new(Token::make_keyword(word), token.span)).collect()
}

pub(super) fn span_of(tokens: &[TokenWithSpan]) -> Option<Span> {
    Span::from_sql(tokenizer::Span::new(tokens.first()?.span.start, tokens.last()?.span.end))
}
