//! Writes bound values into SQL.

use super::statement::Text;
use super::wire::LIMIT;
use crate::script::lexer::{Class, Lexeme, lex};
use crate::sql::Dialect;

/// The SQL with a literal in place of each `$1` or `?`.
pub fn bind(template: &Text, literals: &[Text], dialect: Dialect) -> Text {
    if literals.is_empty() {
        return template.clone();
    }
    let (mut bound, mut copied, mut marks) = (Text { sql: String::new(), ..*template }, 0, 0..);
    let joins = |next: char| next.is_alphanumeric() || "_$'\"".contains(next);
    for lexeme in lex(&template.sql, dialect) {
        let place = match (dialect, lexeme.class) {
            (Dialect::Postgres, Class::Word) => number(&lexeme).map(|number| number.wrapping_sub(1)),
            (Dialect::Mysql, Class::Symbol) if lexeme.text == "?" => marks.next(),
            _ => None,
        };
        let Some(place) = place else { continue };
        let Some(literal) =
            literals.get(place).filter(|literal| bound.sql.len() + literal.sql.len() <= LIMIT)
        else {
            return Text::inexact(&*template.sql);
        };
        bound.sql += &template.sql[copied..lexeme.start];
        copied = lexeme.end();
        bound.sql.extend(bound.sql.ends_with(joins).then_some(' '));
        bound.sql += &literal.sql;
        bound.sql.extend(template.sql[copied..].starts_with(joins).then_some(' '));
        bound.is_exact &= literal.is_exact;
    }
    bound.sql += &template.sql[copied..];
    bound
}

fn number(lexeme: &Lexeme) -> Option<usize> {
    lexeme.text.strip_prefix('$')?.parse().ok()
}

/// Whether the text is a plain number, and so needs no quotes.
pub fn is_number(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    [whole, fraction].iter().all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether the lexemes hold no statement, like some drivers' pings.
pub fn is_empty(lexemes: &[Lexeme]) -> bool {
    lexemes.iter().all(|lexeme| lexeme.is(";"))
}
