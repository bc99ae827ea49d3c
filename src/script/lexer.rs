//! Cuts any SQL into words, strings and symbols, as the servers' own clients do. It never fails, so it
//! serves where sqlparser cannot: to find the ends and the `:names` of SQL that only a server reads.

use std::ops::Range;

use crate::sql::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A keyword, a plain name or a number.
    Word,
    QuotedName,
    String,
    /// `:name`.
    Variable,
    /// One character, or `::`.
    Symbol,
    Comment,
    /// A comment that the server obeys: a hint, or either end of MySQL's `/*!80001 … */`, which holds SQL.
    Directive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lexeme<'a> {
    pub class: Class,
    pub text: &'a str,
    pub start: usize,
}

impl Lexeme<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// Whether it is one of these keywords or symbols, which have `|` between them.
    pub fn is(&self, choices: &str) -> bool {
        matches!(self.class, Class::Word | Class::Symbol)
            && choices.split('|').any(|choice| choice.eq_ignore_ascii_case(self.text))
    }

    /// A name or a variable, in lower case and without its quotes or colon.
    pub fn name(&self) -> Option<String> {
        matches!(self.class, Class::Word | Class::QuotedName | Class::Variable)
            .then(|| self.content().to_lowercase())
    }

    /// The text without its quotes or colon. Only doubled quotes are undone.
    pub fn content(&self) -> String {
        let quoted = self.text.trim_start_matches(['e', 'E']);
        match (self.class, quoted.chars().next()) {
            (Class::Variable, _) => self.text[1..].to_owned(),
            (Class::String, Some('$')) => {
                let tag = dollar_tag(quoted).unwrap_or_default();
                quoted[tag.len()..].strip_suffix(tag).unwrap_or_default().to_owned()
            }
            (Class::String | Class::QuotedName, Some(quote)) => {
                let inside = quoted[1..].strip_suffix(quote).unwrap_or_default();
                inside.replace(&format!("{quote}{quote}"), &quote.to_string())
            }
            _ => self.text.to_owned(),
        }
    }
}

/// The lexemes of some SQL, without comments and directives.
pub fn lex(text: &str, dialect: Dialect) -> Vec<Lexeme<'_>> {
    let lexer = Lexer::new(text, dialect);
    lexer.filter(|lexeme| !matches!(lexeme.class, Class::Comment | Class::Directive)).collect()
}

/// What follows `phrase`, if the lexemes start with it. In a phrase, `A|B` is either word, `A?` is optional,
/// `_` is any one lexeme and `$` is the end.
pub fn after<'l, 'a>(lexemes: &'l [Lexeme<'a>], phrase: &str) -> Option<&'l [Lexeme<'a>]> {
    phrase.split(' ').try_fold(lexemes, |rest, item| match rest.split_first() {
        None if item == "$" => Some(rest),
        Some((next, others)) if item == "_" || next.is(item.trim_end_matches('?')) => Some(others),
        _ => item.ends_with('?').then_some(rest),
    })
}

pub fn starts(lexemes: &[Lexeme], phrase: &str) -> bool {
    after(lexemes, phrase).is_some()
}

/// Where `phrase` first stands.
pub fn find(lexemes: &[Lexeme], phrase: &str) -> Option<Range<usize>> {
    (0..lexemes.len()).find_map(|at| Some(at..lexemes.len() - after(&lexemes[at..], phrase)?.len()))
}

/// The items of the list in parentheses that the lexemes start with, and how many lexemes the list takes.
pub fn list<'l, 'a>(lexemes: &'l [Lexeme<'a>]) -> Option<(Vec<&'l [Lexeme<'a>]>, usize)> {
    after(lexemes, "(")?;
    let (mut items, mut start, mut depth) = (Vec::new(), 1, 0);
    for (at, lexeme) in lexemes.iter().enumerate() {
        depth += i32::from(lexeme.is("(|[")) - i32::from(lexeme.is(")|]"));
        if depth == 0 || depth == 1 && lexeme.is(",") {
            items.extend((start < at).then(|| &lexemes[start..at]));
            start = at + 1;
        }
        if depth == 0 {
            return Some((items, start));
        }
    }
    None
}

/// The bytes from the first lexeme to the last.
pub fn extent(lexemes: &[Lexeme]) -> Range<usize> {
    lexemes.first().map_or(0, |first| first.start)..lexemes.last().map_or(0, Lexeme::end)
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    pub position: usize,
    dialect: Dialect,
    is_in_directive: bool,
    /// How many `[` are open.
    brackets: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { text, position: 0, dialect, is_in_directive: false, brackets: 0 }
    }

    /// The class and the length of the lexeme that `rest` starts with. What is never closed runs to the end.
    fn measure(&mut self, rest: &str, first: char) -> (Class, usize) {
        let is_mysql = self.dialect == Dialect::Mysql;
        let line = || rest.find('\n').unwrap_or(rest.len());
        let tail = &rest[first.len_utf8()..];
        match first {
            '-' if tail.starts_with('-') && !(is_mysql && tail[1..].starts_with(|next| next > ' ')) => {
                (Class::Comment, line())
            }
            '#' if is_mysql => (Class::Comment, line()),
            '/' if tail.starts_with('*') => self.comment(rest),
            '*' if self.is_in_directive && tail.starts_with('/') => {
                self.is_in_directive = false;
                (Class::Directive, 2)
            }
            '\'' => (Class::String, quoted_length(rest, is_mysql)),
            '"' if is_mysql => (Class::String, quoted_length(rest, true)),
            '"' | '`' => (Class::QuotedName, quoted_length(rest, false)),
            'e' | 'E' if !is_mysql && tail.starts_with('\'') => {
                (Class::String, 1 + quoted_length(tail, true))
            }
            '$' if !is_mysql && let Some(tag) = dollar_tag(rest) => {
                (Class::String, rest[tag.len()..].find(tag).map_or(rest.len(), |end| end + 2 * tag.len()))
            }
            ':' if tail.starts_with(':') => (Class::Symbol, 2),
            ':' if tail.starts_with(starts_name) && !self.separates() => {
                (Class::Variable, 1 + word_length(tail))
            }
            _ if is_in_word(first) => (Class::Word, word_length(rest)),
            _ => {
                self.brackets =
                    (self.brackets + usize::from(first == '[')).saturating_sub((first == ']').into());
                (Class::Symbol, first.len_utf8())
            }
        }
    }

    /// Whether the colon here stands between two values, as in `list[low:high]` and `JSON_OBJECT('key':value)`.
    fn separates(&self) -> bool {
        let before = &self.text[..self.position];
        before.ends_with('\'')
            || self.brackets > 0 && before.ends_with(|last| is_in_word(last) || last == ')')
    }

    fn comment(&mut self, rest: &str) -> (Class, usize) {
        let is_mysql = self.dialect == Dialect::Mysql;
        if is_mysql && let Some(versioned) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) {
            let sql = versioned.trim_start_matches(|digit: char| digit.is_ascii_digit());
            // MariaDB's dumps start with a command for the client, in a comment for a version that none has.
            if !sql.starts_with('\\') {
                self.is_in_directive = true;
                return (Class::Directive, rest.len() - sql.len());
            }
        }
        let (bytes, mut at, mut depth) = (rest.as_bytes(), 2, 1);
        while depth > 0 && at < bytes.len() {
            let change = match &bytes[at..] {
                [b'*', b'/', ..] => -1,
                [b'/', b'*', ..] if !is_mysql => 1,
                _ => 0,
            };
            depth += change;
            at += if change == 0 { 1 } else { 2 };
        }
        // An open comment must reach whoever reads the statement, who reports it.
        (if rest.starts_with("/*+") || depth > 0 { Class::Directive } else { Class::Comment }, at)
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Lexeme<'a>;

    fn next(&mut self) -> Option<Lexeme<'a>> {
        let rest = self.text[self.position..]
            .trim_start_matches(|next: char| next.is_whitespace() || next == '\u{feff}');
        let start = self.text.len() - rest.len();
        self.position = start;
        let (class, length) = self.measure(rest, rest.chars().next()?);
        self.position += length;
        Some(Lexeme { class, text: &rest[..length], start })
    }
}

fn starts_name(character: char) -> bool {
    character.is_alphabetic() || character == '_'
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn word_length(text: &str) -> usize {
    text.find(|next| !is_in_word(next)).unwrap_or(text.len())
}

/// `$$` or `$name$`, if the text starts with one.
fn dollar_tag(text: &str) -> Option<&str> {
    let rest = text[1..].trim_start_matches(|next| next != '$' && is_in_word(next));
    let is_parameter = text[1..].starts_with(|digit: char| digit.is_ascii_digit());
    (rest.starts_with('$') && !is_parameter).then(|| &text[..=text.len() - rest.len()])
}

fn quoted_length(text: &str, has_escapes: bool) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while let Some(&byte) = bytes.get(at) {
        let is_quote = byte == bytes[0];
        if is_quote && bytes.get(at + 1) != Some(&byte) {
            return at + 1;
        }
        at += if is_quote || has_escapes && byte == b'\\' { 2 } else { 1 };
    }
    text.len()
}
