//! Row-lock clauses, including those that sqlparser lacks.
//!
//! sqlparser knows `FOR UPDATE` and `FOR SHARE`, with one dotted name after `OF`. That name carries
//! the rest: `FOR NO KEY UPDATE OF a, b` is parsed as `FOR UPDATE OF <weaker>.a.b`.

use itertools::Itertools;
use sqlparser::ast::{Ident, LockClause, LockType, NonBlock, ObjectName, Query};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::foreign;
use super::tokens::{phrase_length, span_of};
use crate::source::Diagnostic;
use crate::sql::{Dialect, LockStrength, WaitPolicy};

/// An unquoted name that no text tokenizes to.
const WEAKER: &str = "<weaker>";

/// Each spelling, with the only dialect that has it.
const SPELLINGS: [(&str, LockStrength, Option<Dialect>); 5] = [
    ("FOR UPDATE", LockStrength::Update, None),
    ("FOR SHARE", LockStrength::Share, None),
    ("FOR NO KEY UPDATE", LockStrength::NoKeyUpdate, Some(Dialect::Postgres)),
    ("FOR KEY SHARE", LockStrength::KeyShare, Some(Dialect::Postgres)),
    ("LOCK IN SHARE MODE", LockStrength::Share, Some(Dialect::Mysql)),
];

#[derive(Clone, Debug, PartialEq)]
pub struct RowLock {
    pub strength: LockStrength,
    /// The tables or aliases to lock. An empty list locks every table.
    pub of: Vec<Ident>,
    pub wait: WaitPolicy,
}

impl RowLock {
    /// The clauses of this query itself, not those of its subqueries.
    pub fn all_in(query: &Query) -> Vec<Self> {
        query.locks.iter().map(Self::from_clause).collect()
    }

    /// Adds this clause after any that the query has.
    pub fn attach(&self, query: &mut Query) {
        let (lock_type, weaker) = encoding(self.strength);
        let names = weaker.then(|| Ident::new(WEAKER)).into_iter().chain(self.of.clone()).collect_vec();
        query.locks.push(LockClause {
            lock_type,
            of: (!names.is_empty()).then(|| ObjectName::from(names)),
            nonblock: match self.wait {
                WaitPolicy::Wait => None,
                WaitPolicy::NoWait => Some(NonBlock::Nowait),
                WaitPolicy::SkipLocked => Some(NonBlock::SkipLocked),
            },
        });
    }

    fn from_clause(clause: &LockClause) -> Self {
        let mut names = clause.of.iter().flat_map(|of| &of.0).filter_map(|part| part.as_ident()).peekable();
        let weaker = names.next_if(|name| name.value == WEAKER && name.quote_style.is_none()).is_some();
        Self {
            strength: match (clause.lock_type, weaker) {
                (LockType::Share, true) => LockStrength::KeyShare,
                (LockType::Share, false) => LockStrength::Share,
                (LockType::Update, true) => LockStrength::NoKeyUpdate,
                (LockType::Update, false) => LockStrength::Update,
            },
            of: names.cloned().collect(),
            wait: match clause.nonblock {
                None => WaitPolicy::Wait,
                Some(NonBlock::Nowait) => WaitPolicy::NoWait,
                Some(NonBlock::SkipLocked) => WaitPolicy::SkipLocked,
            },
        }
    }

    pub fn to_text(&self, dialect: Dialect) -> String {
        let of =
            if self.of.is_empty() { String::new() } else { format!(" OF {}", self.of.iter().join(", ")) };
        let wait = match self.wait {
            WaitPolicy::Wait => "",
            WaitPolicy::NoWait => " NOWAIT",
            WaitPolicy::SkipLocked => " SKIP LOCKED",
        };
        let clause = match self.strength {
            // MariaDB has only this spelling, and MySQL takes it only without options.
            LockStrength::Share if dialect == Dialect::Mysql && of.is_empty() && wait.is_empty() => {
                "LOCK IN SHARE MODE"
            }
            LockStrength::KeyShare => "FOR KEY SHARE",
            LockStrength::Share => "FOR SHARE",
            LockStrength::NoKeyUpdate => "FOR NO KEY UPDATE",
            LockStrength::Update => "FOR UPDATE",
        };
        format!("{clause}{of}{wait}")
    }
}

/// The clause that stands for a strength, and whether it needs the marker.
fn encoding(strength: LockStrength) -> (LockType, bool) {
    match strength {
        LockStrength::KeyShare => (LockType::Share, true),
        LockStrength::Share => (LockType::Share, false),
        LockStrength::NoKeyUpdate => (LockType::Update, true),
        LockStrength::Update => (LockType::Update, false),
    }
}

/// Rewrites every row-lock clause into tokens that sqlparser takes.
pub(super) fn encode(tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let mut encoded = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter();
    loop {
        let ahead = rest.as_slice();
        let found = SPELLINGS.iter().find_map(|entry| Some((phrase_length(ahead, entry.0)?, entry)));
        let Some((length, &(spelling, strength, only))) = found else {
            match rest.next() {
                Some(token) => encoded.push(token),
                None => return Ok(encoded),
            }
            continue;
        };
        if only.is_some_and(|owner| owner != dialect) {
            let cure = format!("write `FOR {}`", encoding(strength).0);
            return Err(foreign::syntax(spelling, dialect, &cure).at(span_of(&ahead[..length])));
        }
        let span = ahead[0].span.union(&ahead[length - 1].span);
        let made = |token| TokenWithSpan { token, span };
        let (lock_type, weaker) = encoding(strength);
        encoded.extend(["FOR", &lock_type.to_string()].map(|word| made(Token::make_keyword(word))));

        let written = names_after_of(&ahead[length..])?;
        let consumed = length + 2 * written.len();
        let marker = weaker.then(|| made(Token::make_word(WEAKER, None)));
        for (index, name) in marker.into_iter().chain(written).enumerate() {
            encoded.extend([made(if index == 0 { Token::make_keyword("OF") } else { Token::Period }), name]);
        }
        rest.nth(consumed - 1);
    }
}

fn names_after_of(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let mut names = Vec::new();
    if phrase_length(tokens, "OF").is_none() {
        return Ok(names);
    }
    for at in (1..).step_by(2) {
        let next = tokens.get(at + 1).map(|next| &next.token);
        match tokens.get(at) {
            Some(name) if matches!(name.token, Token::Word(_)) && next != Some(&Token::Period) => {
                names.push(name.clone());
            }
            _ => {
                return Err(Diagnostic::new("`OF` takes the names or aliases of tables, without a schema")
                    .at(span_of(&tokens[..tokens.len().min(at + 1)]))
                    .help("for example `FOR UPDATE OF orders, items`"));
            }
        }
        if next != Some(&Token::Comma) {
            break;
        }
    }
    Ok(names)
}
