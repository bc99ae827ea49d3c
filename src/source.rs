//! Positions in users' files, and errors that point at them.

use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer};
use sqlparser::ast::Spanned;
use sqlparser::tokenizer::{self, Location};

/// A range of bytes in one of a scenario's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

/// The file number of text that a flag gave. Its tokens have positions, but no error can point at them.
const NO_FILE: u32 = u32::MAX;

impl Span {
    pub fn new(file: u32, range: Range<usize>) -> Self {
        Self { file, start: range.start as u32, end: range.end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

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
            file: Some(span.start.line.checked_sub(1)? as u32).filter(|&file| file != NO_FILE)?,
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
    /// Other places that have a part in it.
    pub notes: Vec<(String, Option<Span>)>,
    /// Whether the input may be right, and only the model lacks something.
    pub is_unsupported: bool,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None, help: None, notes: Vec::new(), is_unsupported: false }
    }

    /// A feature that racelab does not model, and so cannot ignore.
    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self { is_unsupported: true, ..Self::new(format!("racelab does not model {what}")) }
    }

    /// Adds the cure for what the model lacks. `server` is a server's name in `--db`.
    pub fn or_run_on(self, server: impl std::fmt::Display) -> Self {
        if !self.is_unsupported {
            return self;
        }
        let cure = format!("run the file on a real server, with `--db {server}:`");
        let help = self.help.as_ref().map_or(cure.clone(), |help| format!("{help}\nor {cure}"));
        self.help(help)
    }

    /// A name that is not among the `known` ones, with the nearest as a suggestion.
    pub fn unknown(kind: &str, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        const WORTH_LISTING: usize = 12;
        const MOST_TYPOS: usize = 3;
        let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let distance = |other: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
        let nearest = known.iter().min_by_key(|other| distance(other));
        let error = Self::new(format!("unknown {kind} `{name}`"));
        match nearest {
            Some(near) if distance(near) <= name.chars().count().div_ceil(3).min(MOST_TYPOS) => {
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

    /// The user's text from the command line.
    pub fn from_flag(text: &str) -> Self {
        Self { text: text.to_owned(), file: NO_FILE, anchors: vec![(0, 0)] }
    }

    /// A part of the text, which keeps its place in the file.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (start, end) = (range.start as u32, range.end as u32);
        let first = self.position(range.start..range.start).map(|span| (0, span.start));
        let later = &self.anchors[self.anchors.partition_point(|anchor| anchor.0 <= start)..];
        let inside =
            later.iter().take_while(|anchor| anchor.0 <= end).map(|&(text, file)| (text - start, file));
        Self {
            text: self.text[range].to_owned(),
            file: self.file,
            anchors: first.into_iter().chain(inside).collect(),
        }
    }

    /// The offset in `text` of a token's start or end.
    pub fn offset_of(&self, location: Location) -> usize {
        let in_file = location.column.saturating_sub(1) as u32;
        let (text, file) =
            self.anchors.iter().rfind(|anchor| anchor.1 <= in_file).copied().unwrap_or_default();
        self.text.floor_char_boundary((text + in_file - file) as usize)
    }

    /// The place in the file of a range of `text`.
    pub fn span(&self, range: Range<usize>) -> Option<Span> {
        self.position(range).filter(|span| span.file != NO_FILE)
    }

    /// Tells a range of the user's text from every other, whether or not the text is in a file.
    pub fn position(&self, range: Range<usize>) -> Option<Span> {
        let shifted = |offset: usize, (text, file): (u32, u32)| file + (offset as u32 - text);
        let up_to = |offset: usize| &self.anchors[..self.anchors.partition_point(|a| a.0 as usize <= offset)];
        let start = shifted(range.start, *up_to(range.start).last()?);
        // Around text that the file has and `text` lacks, two anchors share an offset. An end takes the first.
        let before_end = up_to(range.end);
        let at_end = before_end.iter().rev().take_while(|a| a.0 as usize == range.end).last();
        let end = shifted(range.end, *at_end.or(before_end.last())?);
        Some(Span { file: self.file, start, end: end.max(start) })
    }
}

/// The files of one scenario, which its spans point into.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    files: Vec<SourceFile>,
}

#[derive(Clone, Debug)]
struct SourceFile {
    name: String,
    text: String,
}

impl Sources {
    /// Adds a file, and returns all of it as a snippet. Its line ends stay, since a string may hold some.
    pub fn add(&mut self, name: &str, text: &str) -> Snippet {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        self.files.push(SourceFile { name: name.to_owned(), text: text.clone() });
        Snippet { text, file: self.files.len() as u32 - 1, anchors: vec![(0, 0)] }
    }

    pub fn text(&self, span: Span) -> &str {
        let (file, range) = self.find(span);
        &file.text[range]
    }

    /// The whole line on which `span` starts.
    pub fn line(&self, span: Span) -> &str {
        let (file, range) = self.find(span);
        &file.text[file.line_around(range.start)]
    }

    /// `file:line`.
    pub fn location(&self, span: Span) -> String {
        let (file, range) = self.find(span);
        format!("{}:{}", file.name, file.line_number(range.start))
    }

    /// The error as people read it, with its file, line and caret.
    pub fn render(&self, error: &Diagnostic) -> String {
        self.render_with(Renderer::plain(), error)
    }

    /// As [`Sources::render`], with a terminal's colours.
    pub fn render_in_colour(&self, error: &Diagnostic) -> String {
        self.render_with(Renderer::styled(), error)
    }

    fn render_with(&self, renderer: Renderer, error: &Diagnostic) -> String {
        const WIDTH: usize = 120;
        let group = Group::with_title(Level::ERROR.primary_title(printable(&error.message)))
            .elements(error.span.map(|span| self.excerpt(span)));
        let notes = error.notes.iter().map(|(note, span)| {
            Group::with_title(Level::NOTE.secondary_title(printable(note)))
                .elements(span.map(|span| self.excerpt(span)))
        });
        let mut groups: Vec<_> = std::iter::once(group).chain(notes).collect();
        let help = error.help.iter().map(|help| Level::HELP.message(printable(help)));
        let last = groups.pop().map(|last| last.elements(help));
        groups.extend(last);
        renderer.term_width(WIDTH).render(&groups)
    }

    /// The line on which `span` starts, with a caret.
    fn excerpt(&self, span: Span) -> annotate_snippets::Snippet<'static, Annotation<'static>> {
        let (file, range) = self.find(span);
        let line = file.line_around(range.start);
        let shown = |end: usize| printable(&file.text[line.start..end.min(line.end)]);
        let caret = AnnotationKind::Primary.span(shown(range.start).len()..shown(range.end).len());
        annotate_snippets::Snippet::source(shown(line.end))
            .path(printable(&file.name))
            .line_start(file.line_number(range.start))
            .annotation(caret)
    }

    fn find(&self, span: Span) -> (&SourceFile, Range<usize>) {
        let file = &self.files[span.file as usize];
        let start = file.text.floor_char_boundary(span.start as usize);
        (file, start..file.text.ceil_char_boundary(span.end as usize).max(start))
    }
}

impl SourceFile {
    fn line_number(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }

    fn line_around(&self, offset: usize) -> Range<usize> {
        let start = self.text[..offset].rfind('\n').map_or(0, |end_of_last| end_of_last + 1);
        start..start + self.text[start..].lines().next().map_or(0, str::len)
    }
}

/// Users' text with nothing left in it that a terminal would obey, but for line ends and tabs.
pub fn printable(text: &str) -> String {
    text.replace(commands_terminal, "\u{fffd}")
}

/// Whether a terminal would act on `character` in a way that hides or reorders text.
pub fn commands_terminal(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (character.is_control() && !matches!(character, '\n' | '\t'))
}
