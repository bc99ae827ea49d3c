//! One value of a scenario file, and the ways to read it. Each refusal names the key and points at it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use indexmap::IndexMap;
use strum::VariantNames;

use super::document::BACKSLASH_HELP;
use crate::limits;
use crate::script::Delay;
use crate::source::{Diagnostic, Snippet, Span};

#[derive(Clone, Debug)]
pub struct Node {
    pub key: String,
    /// The keys from the top of the file, with dots between them.
    pub path: String,
    pub data: Data,
    /// The value's span in the file, or `None` if a flag set it.
    pub span: Option<Span>,
    pub key_span: Option<Span>,
}

#[derive(Clone, Debug)]
pub enum Data {
    Text(Text),
    Integer(i64),
    /// The number as written, so that no digit is lost.
    Decimal(String),
    Bool(bool),
    List(Vec<Node>),
    Table(IndexMap<String, Node>),
    /// The content of the file that the value named.
    File(Snippet),
    /// A kind of TOML value that no key takes, as an error would describe it.
    Other(&'static str),
}

#[derive(Clone, Debug)]
pub struct Text {
    pub snippet: Snippet,
    /// The offsets of the control characters that escapes such as `\t` made.
    pub control_escapes: Vec<usize>,
}

impl Data {
    pub fn text(text: &str) -> Self {
        Self::Text(Text { snippet: Snippet::from_flag(text), control_escapes: Vec::new() })
    }
}

/// The spelling under which enumerated words are compared.
fn fold_word(word: &str) -> String {
    word.replace(['_', '-'], " ").split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

/// The word among `known` that `word` spells, in any case and with any of ` `, `_` and `-` between its parts.
pub fn find_word<'a>(kind: &str, word: &str, known: &[&'a str]) -> Result<&'a str, Diagnostic> {
    let exact = known.iter().find(|other| **other == word);
    let found = exact.or_else(|| known.iter().find(|other| fold_word(other) == fold_word(word)));
    found.copied().ok_or_else(|| Diagnostic::unknown(kind, word, known))
}

/// The variant of an enumeration that `word` spells, as [`find_word`] compares them.
pub fn parse_word<T: FromStr + VariantNames>(kind: &str, word: &str) -> Result<T, Diagnostic> {
    find_word(kind, word, T::VARIANTS)?.parse().map_err(|_| Diagnostic::unknown(kind, word, T::VARIANTS))
}

impl Node {
    /// An empty table that stands nowhere in the file.
    pub fn table(key: &str) -> Self {
        Self {
            key: key.into(),
            path: key.into(),
            data: Data::Table(IndexMap::new()),
            span: None,
            key_span: None,
        }
    }

    pub fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    pub fn error(&self, problem: impl Display) -> Diagnostic {
        let origin = if self.span.is_some() { "" } else { " on the command line" };
        Diagnostic::new(format!("`{}`{origin} {problem}", self.path)).at(self.span)
    }

    /// As [`Node::error`], when the key is at fault and not its value.
    pub fn key_error(&self, problem: impl Display) -> Diagnostic {
        Diagnostic { span: self.key_span, ..self.error(problem) }
    }

    pub fn must_be(&self, wanted: impl Display) -> Diagnostic {
        let found = match &self.data {
            Data::Text(_) | Data::File(_) => "text".to_owned(),
            Data::Integer(number) => number.to_string(),
            Data::Decimal(number) => number.clone(),
            Data::Bool(truth) => truth.to_string(),
            Data::List(_) => "a list".to_owned(),
            Data::Table(_) => "a table".to_owned(),
            Data::Other(what) => (*what).to_owned(),
        };
        self.error(format!("must be {wanted}, not {found}"))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        match &self.data {
            Data::Table(entries) => entries.get(key),
            _ => None,
        }
    }

    /// Reads the value of `key`, if there is one.
    pub fn read<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self) -> Result<T, Diagnostic>,
    ) -> Result<Option<T>, Diagnostic> {
        self.get(key).map(read).transpose()
    }

    pub fn require(&self, key: &str) -> Result<&Self, Diagnostic> {
        self.get(key).ok_or_else(|| self.key_error(format!("needs `{key}`")))
    }

    /// The table under `key`, which is empty if the file leaves it out.
    pub fn section(&self, key: &str) -> Self {
        self.get(key).cloned().unwrap_or_else(|| Self { path: self.path_of(key), ..Self::table(key) })
    }

    /// The values of a table whose keys the user chooses.
    pub fn entries(&self) -> Result<Vec<&Self>, Diagnostic> {
        match &self.data {
            Data::Table(entries) if entries.len() > limits::TABLE_ENTRIES => {
                Err(self.key_error(format!("has more than the limit of {} entries", limits::TABLE_ENTRIES)))
            }
            Data::Table(entries) => Ok(entries.values().collect()),
            _ => Err(self.must_be("a table")),
        }
    }

    /// Refuses anything but a table whose keys are all in one of the `groups`.
    pub fn allow_only(&self, groups: &[&[&str]]) -> Result<(), Diagnostic> {
        let known = groups.concat();
        let Some(stray) = self.entries()?.into_iter().find(|entry| !known.contains(&entry.key.as_str()))
        else {
            return Ok(());
        };
        let mut error = Diagnostic::unknown("key", &stray.key, &known).at(stray.key_span);
        if !self.path.is_empty() {
            error.message += &format!(" in [{}]", self.path);
        }
        error.help.get_or_insert_with(|| format!("expected one of `{}`", known.join("`, `")));
        Err(error)
    }

    /// The elements of a list. One value alone is a list of one.
    pub fn list(&self) -> &[Self] {
        match &self.data {
            Data::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Result<&str, Diagnostic> {
        match &self.data {
            Data::Text(text) => Ok(&text.snippet.text),
            _ => Err(self.must_be("text in quotes")),
        }
    }

    /// Text that is SQL. In `'C:\temp'` the user meant a backslash, and TOML has made a tab of it.
    pub fn sql(&self) -> Result<&Snippet, Diagnostic> {
        let Data::Text(Text { snippet, control_escapes }) = &self.data else {
            return Err(self.must_be("SQL in quotes"));
        };
        let (mut in_quotes, mut in_comment) = (false, false);
        for (offset, character) in snippet.text.char_indices() {
            match character {
                _ if in_quotes && control_escapes.binary_search(&offset).is_ok() => {
                    let error = Diagnostic::new("TOML takes this backslash out of the SQL string");
                    return Err(error.at(snippet.span(offset..offset + 1)).help(BACKSLASH_HELP));
                }
                '\n' => (in_quotes, in_comment) = (false, false),
                '\'' if !in_comment => in_quotes = !in_quotes,
                '-' if !in_quotes => in_comment |= snippet.text[offset..].starts_with("--"),
                _ => {}
            }
        }
        Ok(snippet)
    }

    pub fn bool(&self) -> Result<bool, Diagnostic> {
        match self.data {
            Data::Bool(truth) => Ok(truth),
            _ => Err(self.must_be("true or false")),
        }
    }

    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Result<T, Diagnostic>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let number = if let Data::Integer(number) = self.data { T::try_from(number).ok() } else { None };
        let wanted = || self.must_be(format!("a whole number from {} to {}", range.start(), range.end()));
        number.filter(|number| range.contains(number)).ok_or_else(wanted)
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Result<f64, Diagnostic> {
        let number = match &self.data {
            Data::Integer(number) => Some(*number as f64),
            Data::Decimal(number) => number.parse().ok(),
            _ => None,
        };
        let wanted = || self.must_be(format!("a number from {} to {}", range.start(), range.end()));
        number.filter(|number| range.contains(number)).ok_or_else(wanted)
    }

    pub fn delay(&self) -> Result<Delay, Diagnostic> {
        match &self.data {
            Data::Integer(0) => Ok(Delay::ZERO),
            Data::Text(text) => {
                text.snippet.text.parse().map_err(|why| self.error("is not a duration").help(why))
            }
            _ => Err(self.must_be("a duration with its unit, such as \"5s\" or \"20ms\"")),
        }
    }

    pub fn duration(&self) -> Result<Duration, Diagnostic> {
        match self.delay()? {
            Delay::Fixed(duration) => Ok(duration),
            _ => Err(self.error("must be a fixed duration, such as \"5s\", not a distribution")),
        }
    }

    pub fn one_of<'a>(&self, kind: &str, known: &[&'a str]) -> Result<&'a str, Diagnostic> {
        find_word(kind, self.text()?, known).map_err(|error| error.at(self.span))
    }

    pub fn word<T: FromStr + VariantNames>(&self, kind: &str) -> Result<T, Diagnostic> {
        parse_word(kind, self.text()?).map_err(|error| error.at(self.span))
    }
}
