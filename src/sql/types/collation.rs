//! Which texts count as equal.

use std::borrow::Cow;
use std::cmp::Ordering;

use unicode_normalization::UnicodeNormalization;

use crate::source::Diagnostic;
use crate::sql::Dialect;

/// The differences that a comparison ignores. What is left is ordered by code point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collation {
    pub ignores_case: bool,
    pub ignores_accents: bool,
    pub ignores_trailing_spaces: bool,
}

impl Collation {
    pub const EXACT: Self =
        Self { ignores_case: false, ignores_accents: false, ignores_trailing_spaces: false };

    pub fn default_in(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Postgres => Self::EXACT,
            Dialect::Mysql => Self { ignores_case: true, ignores_accents: true, ..Self::EXACT },
        }
    }

    pub(super) fn named(name: &str) -> Result<Self, Diagnostic> {
        let lower = name.to_ascii_lowercase();
        let ignores_case = lower.ends_with("_ci");
        if ignores_case || lower.ends_with("_cs") || lower.ends_with("_bin") {
            return Ok(Self {
                ignores_case,
                ignores_accents: ignores_case && !lower.contains("_as_"),
                ignores_trailing_spaces: !lower.contains("_0900_") && !lower.contains("_nopad_"),
            });
        }
        // The collations that PostgreSQL ships with hold two texts equal only if their bytes are.
        let locale =
            lower.as_bytes().get(2) == Some(&b'_') || lower.ends_with("-x-icu") || lower.starts_with("c.");
        if locale
            || ["binary", "c", "posix", "default", "ucs_basic", "unicode", "pg_c_utf8"].contains(&&*lower)
        {
            return Ok(Self::EXACT);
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
        let is_accent = |char: &char| ('\u{300}'..='\u{36f}').contains(char);
        lower.replace('ß', "ss").nfd().filter(|char| !is_accent(char)).nfc().collect()
    }

    pub(crate) fn order(self, a: &str, b: &str) -> Ordering {
        self.fold(a).cmp(&self.fold(b))
    }
}
