//! A position in a script's tokens.

use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::split::first_statement;
use super::tokens::{is_one_of, phrase_length, span_of};
use super::{Opaque, syntax};
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::Dialect;

pub(super) struct Cursor<'a> {
    tokens: &'a [TokenWithSpan],
    pub position: usize,
    pub dialect: Dialect,
    /// The script's text, if its statements are to stay opaque.
    pub opaque_text: Option<&'a Snippet>,
}

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [TokenWithSpan], dialect: Dialect) -> Self {
        Self { tokens, position: 0, dialect, opaque_text: None }
    }

    pub fn is_opaque(&self) -> bool {
        self.opaque_text.is_some()
    }

    /// Moves past the next statement, or only past `length` tokens, and returns that SQL as it was written.
    pub fn opaque(&mut self, length: Option<usize>) -> Option<Opaque> {
        let snippet = self.opaque_text?;
        let offset = |location| snippet.offset_of(location);
        // A hint may stand before the first token.
        let start = self.tokens[..self.position].last().map_or(0, |last| offset(last.span.end));
        let next = length.and_then(|length| self.rest().get(length));
        let end = next.map_or(snippet.text.len(), |next| offset(next.span.start));
        let written = first_statement(&snippet.text[start..end], self.dialect);
        let (start, end) = (start + written.start, start + written.end);
        self.position += self.rest().iter().take_while(|next| offset(next.span.start) < end).count().max(1);
        Some(Opaque { text: snippet.text[start..end].to_owned(), dialect: self.dialect })
    }

    fn rest(&self) -> &'a [TokenWithSpan] {
        &self.tokens[self.position..]
    }

    /// The tokens from here to the next semicolon.
    pub fn rest_of_statement(&self) -> &'a [TokenWithSpan] {
        self.rest().split(|next| next.token == Token::SemiColon).next().unwrap_or_default()
    }

    pub fn peek(&self) -> &'a Token {
        self.peek_ahead(0)
    }

    pub fn peek_ahead(&self, distance: usize) -> &'a Token {
        self.rest().get(distance).map_or(&Token::EOF, |next| &next.token)
    }

    pub fn at_one_of(&self, words: &str) -> bool {
        is_one_of(self.peek(), words)
    }

    pub fn at_end_of_statement(&self) -> bool {
        matches!(self.peek(), Token::SemiColon | Token::EOF)
    }

    /// Moves past the words of `phrase` if they are next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        phrase_length(self.rest(), phrase).map(|length| self.position += length).is_some()
    }

    pub fn eat_one_of(&mut self, words: &str) -> bool {
        self.advance_if(self.at_one_of(words))
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.advance_if(self.peek() == token)
    }

    fn advance_if(&mut self, found: bool) -> bool {
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result<(), Diagnostic> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(&format!("`{phrase}`"))) }
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<(), Diagnostic> {
        if self.eat_token(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn end_statement(&mut self) -> Result<(), Diagnostic> {
        match self.rest().first() {
            None => Ok(()),
            Some(next) if syntax::starts_statement(&next.token) => {
                Err(syntax::missing_semicolon(&self.tokens[self.position - 1], next))
            }
            Some(_) => self.expect_token(&Token::SemiColon),
        }
    }

    pub fn ident(&mut self, what: &str) -> Result<Ident, Diagnostic> {
        let Some(TokenWithSpan { token: Token::Word(word), span }) = self.rest().first() else {
            return Err(self.expected(what));
        };
        self.position += 1;
        Ok(Ident { value: word.value.clone(), quote_style: word.quote_style, span: *span })
    }

    pub fn expr(&mut self) -> Result<Box<Expr>, Diagnostic> {
        if self.at_one_of("SELECT") {
            return Err(Diagnostic::new("outside SQL statements an expression cannot read tables")
                .at(self.next_span())
                .help("run the query as a statement: `SELECT a AS x FROM …;` sets `:x`"));
        }
        if self.at_end_of_statement() || self.at_one_of("THEN DO") {
            return Err(self.expected("an expression"));
        }
        let (expr, used) = syntax::leading_expr(self.rest_of_statement(), self.dialect)?;
        self.position += used;
        Ok(Box::new(expr))
    }

    /// One or more items with commas between them.
    pub fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, Diagnostic>,
    ) -> Result<Vec<T>, Diagnostic> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        syntax::expected(what, self.rest().first(), self.tokens)
    }

    pub fn next_span(&self) -> Option<Span> {
        Span::from_sql(self.rest().first()?.span)
    }

    /// The span of the tokens that have been read from `start` on.
    pub fn span_since(&self, start: usize) -> Option<Span> {
        span_of(&self.tokens[start..self.position])
    }
}
