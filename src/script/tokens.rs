//! Text to tokens that know their place in the user's file.

use sqlparser::dialect::{self, MySqlDialect, PostgreSqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{self, Location, Token, TokenWithSpan, Tokenizer, Whitespace, Word};

use super::{respell, row_lock};
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::Dialect;

/// sqlparser takes these for other databases' clauses in every dialect, while here they are plain names.
const FOREIGN_KEYWORDS: &[Keyword] = {
    use Keyword::*;
    &[ANTI, ASOF, DISTRIBUTE, MINUS, OUTPUT, PIVOT, PREWHERE, SAMPLE, SEMI, SETTINGS, SORT, TOP, UNPIVOT]
};

pub(super) fn grammar(dialect: Dialect) -> &'static dyn dialect::Dialect {
    match dialect {
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::Mysql => &MySqlDialect {},
    }
}

/// The tokens of a snippet, without white space and comments. MySQL's optimizer hints stay.
///
/// Strings hold their values, with escapes undone. A variable is one placeholder, in lower case.
/// Row-lock clauses are in the form that [`RowLock`](super::RowLock) reads.
pub fn tokenize(snippet: &Snippet, dialect: Dialect) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    if let Some(offset) = snippet.text.find('\0') {
        let error = Diagnostic::new("SQL cannot hold a NUL character").help("save the file as UTF-8");
        return Err(error.at(snippet.span(offset..offset + 1)));
    }
    let text = snippet.text.trim_start_matches('\u{feff}');
    let offsets = Offsets::new(text, snippet.text.len() - text.len());
    let range = |start, end| offsets.of(start)..offsets.of(end);
    let raw = Tokenizer::new(grammar(dialect), text)
        .with_unescape(dialect == Dialect::Postgres)
        .tokenize_with_location()
        .map_err(|error| {
            let next = Location::new(error.location.line, error.location.column + 1);
            unreadable(&error.message).at(snippet.span(range(error.location, next)))
        })?;

    let placed = |token, start, end| TokenWithSpan {
        token,
        span: snippet.position(range(start, end)).map_or(tokenizer::Span::empty(), Span::to_sql),
    };
    let mut tokens = Vec::new();
    let mut raw = raw.into_iter().peekable();
    while let Some(TokenWithSpan { mut token, mut span }) = raw.next() {
        match token {
            Token::Whitespace(Whitespace::MultiLineComment(ref comment))
                if dialect == Dialect::Mysql && is_hint(comment, tokens.last()) => {}
            Token::Whitespace(_) => continue,
            Token::Word(ref mut word) if FOREIGN_KEYWORDS.contains(&word.keyword) => {
                word.keyword = Keyword::NoKeyword;
            }
            Token::Colon => {
                if let Some(name) = raw.next_if(|next| bare_word(&next.token).is_some()) {
                    token = Token::Placeholder(format!(":{}", name.token).to_lowercase());
                    span.end = name.span.end;
                }
            }
            Token::CustomBinaryOperator(ref operator) => {
                if let Some((first, sign)) = operator_and_sign(operator) {
                    let middle = Location::new(span.end.line, span.end.column - 1);
                    tokens.push(placed(first, span.start, middle));
                    (token, span.start) = (sign, middle);
                }
            }
            _ if dialect == Dialect::Mysql => unescape_mysql(&mut token),
            _ => {}
        }
        tokens.push(placed(token, span.start, span.end));
    }
    row_lock::encode(tokens, dialect)
}

/// The tokens of queries and expressions. In a schema, words such as `BINARY` mean something else.
pub fn tokenize_queries(snippet: &Snippet, dialect: Dialect) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    Ok(respell::all(&tokenize(snippet, dialect)?, dialect))
}

fn is_hint(comment: &str, previous: Option<&TokenWithSpan>) -> bool {
    comment.starts_with('+')
        && previous.is_some_and(|keyword| is_one_of(&keyword.token, "SELECT INSERT REPLACE UPDATE DELETE"))
}

/// PostgreSQL reads `a>-1` as `a > -1`, where sqlparser finds one operator.
fn operator_and_sign(operator: &str) -> Option<(Token, Token)> {
    let head = operator.strip_suffix(['-', '+'])?;
    let known = [Token::Neq, Token::Lt, Token::LtEq, Token::Gt, Token::GtEq, Token::Minus];
    let first = known.into_iter().find(|token| token.to_string() == head)?;
    Some((first, if operator.ends_with('-') { Token::Minus } else { Token::Plus }))
}

fn unreadable(message: &str) -> Diagnostic {
    if message.starts_with("Unterminated") {
        Diagnostic::new("this string is never closed")
            .help("end it with a quote, and double any quote inside it: 'it''s'")
    } else if message.starts_with("Expected close delimiter") {
        Diagnostic::new("this quoted name is never closed").help("end it with the quote that opens it")
    } else if message.contains("multi-line comment") {
        Diagnostic::new("a comment is never closed").help("end it with `*/`")
    } else {
        Diagnostic::new(format!("cannot read this SQL: {message}"))
    }
}

/// sqlparser reads `\a` and `\f` as C does, while to MySQL they are plain letters.
fn unescape_mysql(token: &mut Token) {
    let (text, quote) = match token {
        Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => (text, '\''),
        Token::DoubleQuotedString(text) => (text, '"'),
        Token::Word(Word { value, quote_style: Some('`'), .. }) => return *value = value.replace("``", "`"),
        _ => return,
    };
    let written = std::mem::take(text);
    let mut characters = written.chars();
    while let Some(character) = characters.next() {
        if character != '\\' && character != quote {
            text.push(character);
            continue;
        }
        match characters.next() {
            Some('0') => text.push('\0'),
            Some('b') => text.push('\u{8}'),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some('Z') => text.push('\u{1a}'),
            Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
            other => text.extend(other),
        }
    }
}

/// Turns the tokenizer's lines and columns, which count characters, into byte offsets.
struct Offsets {
    /// The offset of each character, and of the end.
    characters: Vec<u32>,
    /// The index of each line's first character.
    lines: Vec<usize>,
}

impl Offsets {
    fn new(text: &str, base: usize) -> Self {
        let starts = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
        let breaks = text.chars().enumerate().filter(|&(_, character)| character == '\n');
        Self {
            characters: starts.map(|offset| (base + offset) as u32).collect(),
            lines: [0].into_iter().chain(breaks.map(|(index, _)| index + 1)).collect(),
        }
    }

    fn of(&self, location: Location) -> usize {
        let line = (location.line as usize).clamp(1, self.lines.len()) - 1;
        let index = self.lines[line] + (location.column as usize).saturating_sub(1);
        self.characters[index.min(self.characters.len() - 1)] as usize
    }
}

/// The text of a keyword or an unquoted name.
pub(super) fn bare_word(token: &Token) -> Option<&str> {
    match token {
        Token::Word(Word { value, quote_style: None, .. }) => Some(value),
        _ => None,
    }
}

/// Whether the token is one of the `words`, which are separated by spaces.
pub(super) fn is_one_of(token: &Token, words: &str) -> bool {
    bare_word(token).is_some_and(|word| words.split(' ').any(|known| known.eq_ignore_ascii_case(word)))
}

/// The number of words in `phrase`, if the tokens start with those words.
pub(super) fn phrase_length(tokens: &[TokenWithSpan], phrase: &str) -> Option<usize> {
    bare_word(&tokens.first()?.token)?;
    phrase.split(' ').try_fold(0, |at, word| is_one_of(&tokens.get(at)?.token, word).then_some(at + 1))
}

/// The span from the first token to the last.
pub(super) fn span_of(tokens: &[TokenWithSpan]) -> Option<Span> {
    Span::from_sql(tokenizer::Span::new(tokens.first()?.span.start, tokens.last()?.span.end))
}
