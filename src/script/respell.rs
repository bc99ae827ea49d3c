//! SQL that the servers take and sqlparser does not, said again in a way that both understand.
//!
//! | Written | Parsed |
//! |---|---|
//! | `a = BINARY 'x' AND b`, `!a` | `a = (BINARY 'x') AND b`, `(NOT a)` |
//! | `a MOD 2` | `a % 2` |
//! | `UPDATE a, b SET` | `UPDATE a CROSS JOIN b SET` |
//! | `DELETE FROM a USING a, b` | `DELETE a FROM a, b` |
//! | `SELECT 1 ON CONFLICT` | `SELECT 1 WHERE TRUE ON CONFLICT` |
//! | `ON CONFLICT (lower(a))` | the key as one unquoted name, which prints as it was written |

use itertools::Itertools;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::text::quote;
use super::tokens::{bare_word, is_one_of, phrase_length};
use crate::sql::Dialect;

pub(super) fn all(tokens: &[TokenWithSpan], dialect: Dialect) -> Vec<TokenWithSpan> {
    let tokens = clauses(tokens, dialect);
    match dialect {
        Dialect::Postgres => conflict_keys(&tokens),
        Dialect::Mysql => mysql_operators(&tokens),
    }
}

fn standing_for(token: Token, written: &TokenWithSpan) -> TokenWithSpan {
    TokenWithSpan { token, span: written.span }
}

fn clauses(tokens: &[TokenWithSpan], dialect: Dialect) -> Vec<TokenWithSpan> {
    const OPENERS: &str = "SELECT FROM WHERE GROUP HAVING ORDER LIMIT UPDATE SET";
    let is_mysql = dialect == Dialect::Mysql;
    let mut respelt: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    // The keyword that opened the current clause, and the keywords of the enclosing clauses.
    let (mut clause, mut outer) = (&Token::EOF, Vec::new());
    for (at, written) in tokens.iter().enumerate() {
        let words = |words: [&str; 2]| words.map(|word| standing_for(Token::make_keyword(word), written));
        let starts = |from: usize, phrase| phrase_length(&tokens[from..], phrase).is_some();
        let follows = |words| at > 0 && is_one_of(&tokens[at - 1].token, words);
        match &written.token {
            Token::LParen => outer.push(std::mem::replace(&mut clause, &Token::EOF)),
            Token::RParen => clause = outer.pop().unwrap_or(clause),
            Token::SemiColon => clause = &Token::EOF,
            Token::Comma if is_mysql && is_one_of(clause, "UPDATE") => {
                respelt.extend(words(["CROSS", "JOIN"]));
                continue;
            }
            _ if is_mysql && at >= 3 && starts(at, "USING") && starts(at - 3, "DELETE FROM") => {
                let length = respelt.len();
                respelt.swap(length - 2, length - 1);
                respelt[length - 1].span = written.span;
                continue;
            }
            _ if is_one_of(clause, "SELECT") && (starts(at, "ON CONFLICT") || starts(at, "ON DUPLICATE")) => {
                respelt.extend(words(["WHERE", "TRUE"]));
            }
            word if is_one_of(word, OPENERS) => {
                clause = if follows("FOR KEY") { &Token::EOF } else { word };
            }
            _ => {}
        }
        respelt.push(written.clone());
    }
    respelt
}

fn mysql_operators(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let mut respelt = Vec::with_capacity(tokens.len());
    // The depths of the prefixes whose operand has not ended yet.
    let (mut depth, mut prefixes) = (0_isize, Vec::new());
    for (at, written) in tokens.iter().enumerate() {
        let token_at = |at: usize| tokens.get(at).map_or(&Token::EOF, |found| &found.token);
        let (previous, token, next) = (token_at(at.wrapping_sub(1)), &written.token, token_at(at + 1));
        let is = |word| is_one_of(token, word) && *previous != Token::Period;
        let names_type = is_one_of(previous, "AS USING COLLATE SET")
            || matches!((next, token_at(at + 2)), (Token::RParen, _) | (Token::LParen, Token::Number(..)));
        if *token == Token::ExclamationMark || is("BINARY") && !names_type {
            let prefix = if is("BINARY") { token.clone() } else { Token::make_keyword("NOT") };
            respelt.extend([Token::LParen, prefix].map(|token| standing_for(token, written)));
            prefixes.push(depth);
            continue;
        }
        let is_infix_mod = is("MOD") && *next != Token::LParen;
        respelt.push(if is_infix_mod { standing_for(Token::Mod, written) } else { written.clone() });
        depth += isize::from(*token == Token::LParen) - isize::from(*token == Token::RParen);
        let joins = |token: &Token| matches!(token, Token::Period | Token::Arrow | Token::LongArrow);
        let goes_on = joins(token)
            || joins(next)
            || matches!(token, Token::Minus | Token::Plus | Token::Tilde)
            || bare_word(token).is_some() && matches!(next, Token::LParen | Token::SingleQuotedString(_));
        while !goes_on && prefixes.pop_if(|opened_at| *opened_at == depth).is_some() {
            respelt.push(standing_for(Token::RParen, written));
        }
    }
    respelt
}

fn conflict_keys(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let mut respelt = Vec::with_capacity(tokens.len());
    // While inside the list of keys: where the current one starts, and the depth within it.
    let mut key: Option<(usize, usize)> = None;
    for (at, written) in tokens.iter().enumerate() {
        match (&written.token, &mut key) {
            (Token::LParen, None) if at >= 2 && phrase_length(&tokens[at - 2..], "ON CONFLICT").is_some() => {
                key = Some((respelt.len() + 1, 0));
            }
            (Token::Comma | Token::RParen, Some((start, 0))) => {
                let whole = as_one_name(&respelt[*start..]);
                if let Some(name) = whole {
                    respelt.truncate(*start);
                    respelt.push(name);
                }
                key = (written.token == Token::Comma).then_some((respelt.len() + 1, 0));
            }
            (Token::LParen, Some((_, depth))) => *depth += 1,
            (Token::RParen, Some((_, depth))) => *depth -= 1,
            _ => {}
        }
        respelt.push(written.clone());
    }
    respelt
}

/// An expression key of `ON CONFLICT` as one name token, or `None` if the key is no expression.
fn as_one_name(key: &[TokenWithSpan]) -> Option<TokenWithSpan> {
    let last = key.last().filter(|last| last.token == Token::RParen)?;
    let piece = |(at, written): (usize, &TokenWithSpan)| {
        let is_tight = at == 0
            || matches!(written.token, Token::LParen | Token::RParen | Token::Comma)
            || key[at - 1].token == Token::LParen;
        let text = match &written.token {
            Token::SingleQuotedString(text) => quote(text, '\'', Dialect::Postgres),
            Token::Word(word) if word.quote_style.is_some() => quote(&word.value, '"', Dialect::Postgres),
            other => other.to_string(),
        };
        if is_tight { text } else { format!(" {text}") }
    };
    let text = key.iter().enumerate().map(piece).join("");
    Some(TokenWithSpan { token: Token::make_word(&text, None), span: key[0].span.union(&last.span) })
}
