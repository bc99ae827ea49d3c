//! Which texts count as equal, and in which order the others come.

use std::borrow::Cow;
use std::cmp::Ordering;

use unicode_normalization::UnicodeNormalization;

use crate::source::Diagnostic;
use crate::sql::Dialect;

/// The differences that a comparison ignores, and how it orders what is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collation {
    pub ignores_case: bool,
    pub ignores_accents: bool,
    pub ignores_trailing_spaces: bool,
    pub sorting: Sorting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sorting {
    CodePoint,
    /// MySQL's older collations that ignore case compare capitals, which come before `_`.
    Capitals,
    /// The Unicode Collation Algorithm, as far as Latin letters go: punctuation, digits and letters
    /// decide first, then accents, then case.
    Unicode,
    /// A language's own rules, which the model lacks.
    Tailored,
}

/// The locales that sort as Unicode's root locale does.
const UNTAILORED: [&str; 9] = ["und", "unicode", "en", "de", "fr", "id", "it", "nl", "pt"];

/// ASCII's punctuation in Unicode's order. In a sort key it has the places just below `0`.
const PUNCTUATION: &str = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";
const FIRST_WEIGHT: u8 = b'0' - PUNCTUATION.len() as u8;

impl Collation {
    pub const EXACT: Self = Self {
        ignores_case: false,
        ignores_accents: false,
        ignores_trailing_spaces: false,
        sorting: Sorting::CodePoint,
    };

    pub fn default_in(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Postgres => Self::EXACT,
            Dialect::Mysql => {
                Self { ignores_case: true, ignores_accents: true, sorting: Sorting::Unicode, ..Self::EXACT }
            }
        }
    }

    pub(super) fn named(name: &str) -> Result<Self, Diagnostic> {
        let lower = name.to_ascii_lowercase();
        let ignores_case = lower.ends_with("_ci");
        if ignores_case || lower.ends_with("_cs") || lower.ends_with("_bin") {
            let sorting = match ["_0900_", "_unicode_", "_uca"].iter().any(|part| lower.contains(part)) {
                true if !lower.ends_with("_bin") => Sorting::Unicode,
                false if ignores_case => Sorting::Capitals,
                _ => Sorting::CodePoint,
            };
            return Ok(Self {
                sorting,
                ignores_case,
                ignores_accents: ignores_case && !lower.contains("_as_"),
                ignores_trailing_spaces: !lower.contains("_0900_") && !lower.contains("_nopad_"),
            });
        }
        // The collations that PostgreSQL ships with hold two texts equal only if their bytes are.
        if lower.starts_with("c.")
            || ["binary", "c", "posix", "default", "ucs_basic", "pg_c_utf8"].contains(&&*lower)
        {
            return Ok(Self::EXACT);
        }
        if lower.as_bytes().get(2) == Some(&b'_') || lower.ends_with("-x-icu") || lower == "unicode" {
            let is_plain =
                lower.split(['_', '-']).next().is_some_and(|language| UNTAILORED.contains(&language));
            return Ok(Self {
                sorting: if is_plain { Sorting::Unicode } else { Sorting::Tailored },
                ..Self::EXACT
            });
        }
        Err(Diagnostic::unsupported(format!("the collation `{name}`"))
            .help("for text that ignores case, use `citext` on PostgreSQL or a `_ci` collation on MySQL"))
    }

    /// The collation for `LIKE` and for searches, to which trailing spaces always count.
    pub(crate) fn keeping_spaces(self) -> Self {
        Self { ignores_trailing_spaces: false, ..self }
    }

    /// The sort key of `text`, which all equal texts share.
    pub(crate) fn fold(self, text: &str) -> Cow<'_, str> {
        let text = if self.ignores_trailing_spaces { text.trim_end_matches(' ') } else { text };
        if !self.ignores_case || text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
            return text.into();
        }
        let lower = text.to_lowercase();
        if !self.ignores_accents || lower.is_ascii() {
            return lower.into();
        }
        lower.replace('ß', "ss").nfd().filter(|char| !is_accent(char)).nfc().collect()
    }

    /// A text whose code points are in this collation's order. Its levels are parted by NULs.
    pub(crate) fn sort_key(self, text: &str) -> Cow<'_, str> {
        let folded = self.fold(text);
        match self.sorting {
            Sorting::CodePoint => return folded,
            Sorting::Capitals => return folded.to_ascii_uppercase().into(),
            _ if self.ignores_accents && folded.chars().all(char::is_alphanumeric) => return folded,
            Sorting::Unicode | Sorting::Tailored => {}
        }
        let letters = Self::default_in(Dialect::Mysql).fold(&folded);
        let weight = |char| PUNCTUATION.find(char).map_or(char, |place| (FIRST_WEIGHT + place as u8).into());
        let mut key: String = letters.chars().map(weight).collect();
        if !self.ignores_accents {
            let accents = folded.nfd().map(|char| if is_accent(&char) { char } else { '.' });
            let cases = folded.chars().map(|char| if char.is_uppercase() { 'u' } else { 'l' });
            key.extend(itertools::chain!(['\0'], accents, ['\0'], cases, ['\0'], folded.chars()));
        }
        key.into()
    }

    /// The folded text that a sort key was made of.
    pub(crate) fn text_of(self, key: &str) -> String {
        let symbol = |char: char| PUNCTUATION.chars().nth((char as usize).checked_sub(FIRST_WEIGHT.into())?);
        match key.rsplit_once('\0') {
            _ if self.sorting == Sorting::CodePoint => key.to_owned(),
            _ if self.sorting == Sorting::Capitals => key.to_ascii_lowercase(),
            Some((_, text)) => text.to_owned(),
            None => key.chars().map(|char| symbol(char).unwrap_or(char)).collect(),
        }
    }

    pub(crate) fn order(self, a: &str, b: &str) -> Ordering {
        if a == b { Ordering::Equal } else { self.sort_key(a).cmp(&self.sort_key(b)) }
    }
}

fn is_accent(char: &char) -> bool {
    ('\u{300}'..='\u{36f}').contains(char)
}
