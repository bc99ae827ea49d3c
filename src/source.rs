//! Positions in users' files, and errors that point at them.

use sqlparser::ast::Spanned;
use sqlparser::tokenizer::{self, Location};

/// A range of bytes in one of a scenario's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Where a node of parsed SQL stands, unless a rewrite made it.
    pub fn of(node: &impl Spanned) -> Option<Self> {
        Self::from_sql(node.span())
    }

    /// Tokens carry the file in place of a line and the byte offset in place of a column, so every
    /// node that sqlparser builds from them knows its place in the user's file.
    pub fn to_sql(self) -> tokenizer::Span {
        let at = |offset| Location::new(u64::from(self.file) + 1, u64::from(offset) + 1);
        tokenizer::Span::new(at(self.start), at(self.end))
    }

    /// The inverse of [`Span::to_sql`].
    pub fn from_sql(span: tokenizer::Span) -> Option<Self> {
        Some(Self {
            file: span.start.line.checked_sub(1)? as u32,
            start: span.start.column.checked_sub(1)? as u32,
            end: span.end.column.checked_sub(1)? as u32,
        })
    }
}

/// Something wrong with the input: its cause, its place and its cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    pub message: String,
    pub span: Option<Span>,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None, help: None }
    }

    /// A feature that racelab does not model, and so cannot ignore.
    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(format!("racelab does not model {what}"))
    }

    /// A name that is not among the `known` ones, with the nearest as a suggestion.
    pub fn unknown(kind: &str, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        const WORTH_LISTING: usize = 12;
        let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let distance = |other: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
        let nearest = known.iter().min_by_key(|other| distance(other));
        let error = Self::new(format!("unknown {kind} `{name}`"));
        match nearest {
            Some(near) if distance(near) <= name.chars().count().div_ceil(3) => {
                error.help(format!("did you mean `{near}`?"))
            }
            Some(_) if known.len() <= WORTH_LISTING => {
                error.help(format!("expected one of `{}`", known.join("`, `")))
            }
            _ => error,
        }
    }

    /// Sets the place unless one is known already: the innermost caller knows it best.
    pub fn at(mut self, span: impl Into<Option<Span>>) -> Self {
        self.span = self.span.or(span.into());
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

/// SQL taken from a file, which remembers where each of its bytes came from.
#[derive(Clone, Debug, Default)]
pub struct Snippet {
    pub text: String,
    pub file: u32,
    /// Pairs of an offset in `text` and its offset in the file, one wherever an escape shifts them.
    pub anchors: Vec<(u32, u32)>,
}

impl Snippet {
    /// Text that racelab wrote itself, and so has no place in a file.
    pub fn detached(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The place in the file of a range of `text`.
    pub fn span(&self, range: std::ops::Range<usize>) -> Option<Span> {
        let in_file = |offset: usize| {
            let after = self.anchors.partition_point(|&(text, _)| text as usize <= offset);
            let (text, file) = self.anchors[after.checked_sub(1)?];
            Some(file + (offset as u32 - text))
        };
        Some(Span { file: self.file, start: in_file(range.start)?, end: in_file(range.end)? })
    }
}
