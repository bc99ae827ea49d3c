//! The forms of `ALTER` that sqlparser has no node for: reading them and printing them.

use itertools::Itertools;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    AlterTable, AlterTableOperation, ConstraintCharacteristics, DeferrableInitial, Expr, Ident, ObjectName,
    SequenceOptions, Statement,
};
use sqlparser::tokenizer::TokenWithSpan;

use super::Result;
use super::pattern::{after, find, ident, keywords, length, span_of, starts, text};
use super::triage::ALTER_TABLE;
use crate::script::{parse_tokens, sql_text};
use crate::source::Diagnostic;
use crate::sql::Dialect;

#[derive(Clone, Debug)]
pub(in crate::schema) enum Alteration {
    /// `ALTER SEQUENCE`.
    Sequence(SequenceChange),
    /// `ALTER COLUMN`, about its identity.
    Identity(Ident, IdentityChange),
    /// `ALTER CONSTRAINT`.
    Constraint(Ident, ConstraintCharacteristics),
    RenameIndex {
        from: Ident,
        to: Ident,
    },
    /// `SET (fillfactor = n)`.
    FillFactor(u8),
}

#[derive(Clone, Debug)]
pub(in crate::schema) struct SequenceChange {
    pub options: Vec<SequenceOptions>,
    /// `RESTART`, with its value if it has one.
    pub restart: Option<Option<Box<Expr>>>,
}

#[derive(Clone, Debug)]
pub(in crate::schema) enum IdentityChange {
    Add { always: bool, sequence: Option<Ident>, options: Vec<SequenceOptions> },
    Drop { if_exists: bool },
    SetAlways(bool),
    Restart(SequenceChange),
}

/// What is altered and how, if the statement is of one of these forms.
pub(super) fn parse(tokens: &[TokenWithSpan], dialect: Dialect) -> Result<Option<(AlterTable, Alteration)>> {
    let Some([name, rest @ ..]) = after(tokens, "ALTER TABLE|SEQUENCE IF? EXISTS? ONLY?") else {
        return Ok(None);
    };
    let alteration = match dialect {
        Dialect::Postgres if starts(tokens, "ALTER SEQUENCE") => {
            Some(Alteration::Sequence(sequence_change(rest, name)?))
        }
        _ if let Some([constraint, change @ ..]) = after(rest, "ALTER CONSTRAINT|CHECK") => ident(constraint)
            .zip(characteristics(change))
            .map(|(name, change)| Alteration::Constraint(name, change)),
        Dialect::Postgres if let Some(percent) = fill_factor(tokens) => Some(Alteration::FillFactor(percent)),
        Dialect::Postgres => match after(rest, "ALTER COLUMN?") {
            Some([column, change @ ..]) => ident(column)
                .zip(identity_change(change, name)?)
                .map(|(column, change)| Alteration::Identity(column, change)),
            _ => None,
        },
        Dialect::Mysql => match rest {
            [_, _, from, _, to] if starts(rest, "RENAME INDEX|KEY _ TO") => {
                ident(from).zip(ident(to)).map(|(from, to)| Alteration::RenameIndex { from, to })
            }
            _ => None,
        },
    };
    let target = ident(name).map(|name| alter_table(name, Vec::new()));
    Ok(target
        .map(|target| AlterTable { if_exists: starts(tokens, "_ _ IF EXISTS"), ..target })
        .zip(alteration))
}

/// The `fillfactor` among the storage options that an `ALTER TABLE` sets.
pub(super) fn fill_factor(tokens: &[TokenWithSpan]) -> Option<u8> {
    let options = after(after(tokens, ALTER_TABLE)?, "SET").filter(|options| starts(options, "(…) $"))?;
    text(&options[find(options, "fillfactor = _")?.end - 1]).trim_matches('\'').parse().ok()
}

pub(super) fn alter_table(name: impl Into<ObjectName>, operations: Vec<AlterTableOperation>) -> AlterTable {
    AlterTable {
        name: name.into(),
        if_exists: false,
        only: false,
        operations,
        location: None,
        on_cluster: None,
        table_type: None,
        end_token: AttachedToken::empty(),
    }
}

fn characteristics(tokens: &[TokenWithSpan]) -> Option<ConstraintCharacteristics> {
    let stated = Some(!starts(tokens, "NOT"));
    if starts(tokens, "NOT? ENFORCED $") {
        return Some(ConstraintCharacteristics { enforced: stated, ..Default::default() });
    }
    let initially = find(tokens, "DEFERRED").map(|_| DeferrableInitial::Deferred);
    starts(tokens, "NOT? DEFERRABLE INITIALLY? DEFERRED|IMMEDIATE? $").then_some(ConstraintCharacteristics {
        deferrable: stated,
        initially,
        enforced: None,
    })
}

fn identity_change(tokens: &[TokenWithSpan], table: &TokenWithSpan) -> Result<Option<IdentityChange>> {
    const WHEN: &str = "GENERATED ALWAYS|BY DEFAULT?";
    let always = starts(tokens, "_ GENERATED ALWAYS");
    Ok(Some(if starts(tokens, &format!("ADD {WHEN} AS IDENTITY (…)? $")) {
        let mut options =
            find(tokens, "(…)").map_or(Vec::new(), |group| tokens[group.start + 1..group.end - 1].to_vec());
        let sequence = find(&options, "SEQUENCE NAME name")
            .and_then(|clause| ident(&options.drain(clause).next_back()?));
        IdentityChange::Add { always, sequence, options: sequence_options(&options, table)? }
    } else if starts(tokens, "DROP IDENTITY IF? EXISTS? $") {
        IdentityChange::Drop { if_exists: starts(tokens, "_ _ IF") }
    } else if starts(tokens, &format!("SET {WHEN} $")) {
        IdentityChange::SetAlways(always)
    } else if starts(tokens, "RESTART WITH? _? $") {
        IdentityChange::Restart(sequence_change(tokens, table)?)
    } else {
        return Ok(None);
    }))
}

fn sequence_change(tokens: &[TokenWithSpan], name: &TokenWithSpan) -> Result<SequenceChange> {
    let Some(word) = find(tokens, "RESTART") else {
        if tokens.is_empty() {
            return Err(Diagnostic::new("expected what to alter after the sequence's name"));
        }
        return Ok(SequenceChange { options: sequence_options(tokens, name)?, restart: None });
    };
    // `RESTART` with a value has the syntax of `START`, so sqlparser can read it as `START`.
    let (before, rest) = (&tokens[..word.start], &tokens[word.end..]);
    let value = length(rest, "WITH?").unwrap_or(0);
    let end = (value..rest.len()).find(|&at| ident(&rest[at]).is_some()).unwrap_or(rest.len());
    let start = if end == 0 { Vec::new() } else { [&keywords("START", name), &rest[..end]].concat() };
    let restart = match sequence_options(&start, name)?.pop() {
        Some(SequenceOptions::StartWith(value, _)) => Some(Box::new(value)),
        _ => None,
    };
    Ok(SequenceChange {
        options: sequence_options(&[before, &rest[end..]].concat(), name)?,
        restart: Some(restart),
    })
}

fn sequence_options(options: &[TokenWithSpan], name: &TokenWithSpan) -> Result<Vec<SequenceOptions>> {
    if let Some(found) = find(options, "AS _")
        && !starts(&options[found.start..], "AS smallint|int|integer|bigint")
    {
        return Err(
            Diagnostic::new("a sequence is `smallint`, `integer` or `bigint`").at(span_of(&options[found]))
        );
    }
    Ok(match parse_tokens([&keywords("CREATE SEQUENCE s", name), options].concat(), Dialect::Postgres)? {
        Statement::CreateSequence { sequence_options, .. } => sequence_options,
        _ => Vec::new(),
    })
}

impl Alteration {
    pub(super) fn to_text(&self, target: &AlterTable, dialect: Dialect) -> String {
        let name = |name: &Ident| sql_text(name, dialect);
        let (kind, change) = match self {
            Self::Sequence(change) => ("SEQUENCE", change.to_text()),
            Self::Identity(column, change) => {
                ("TABLE", format!(" ALTER COLUMN {}{}", name(column), change.to_text()))
            }
            Self::Constraint(constraint, change) => {
                ("TABLE", format!(" ALTER CONSTRAINT {} {change}", name(constraint)))
            }
            Self::RenameIndex { from, to } => {
                ("TABLE", format!(" RENAME INDEX {} TO {}", name(from), name(to)))
            }
            Self::FillFactor(percent) => ("TABLE", format!(" SET (fillfactor = {percent})")),
        };
        let if_exists = if target.if_exists { " IF EXISTS" } else { "" };
        format!("ALTER {kind}{if_exists} {}{change}", sql_text(&target.name, dialect))
    }
}

impl SequenceChange {
    /// The text has a space in front, as sqlparser prints each option.
    fn to_text(&self) -> String {
        let restart = match &self.restart {
            Some(Some(value)) => format!(" RESTART WITH {value}"),
            Some(None) => " RESTART".to_owned(),
            None => String::new(),
        };
        options_text(&self.options) + &restart
    }
}

impl IdentityChange {
    fn to_text(&self) -> String {
        let when = |always| if always { "ALWAYS" } else { "BY DEFAULT" };
        match self {
            Self::Add { always, sequence, options } => {
                let sequence = sequence
                    .iter()
                    .map(|name| format!("SEQUENCE NAME {}", sql_text(name, Dialect::Postgres)))
                    .join("");
                let options = sequence + &options_text(options);
                let options =
                    if options.is_empty() { options } else { format!(" ({})", options.trim_start()) };
                format!(" ADD GENERATED {} AS IDENTITY{options}", when(*always))
            }
            Self::Drop { if_exists } => {
                format!(" DROP IDENTITY{}", if *if_exists { " IF EXISTS" } else { "" })
            }
            Self::SetAlways(always) => format!(" SET GENERATED {}", when(*always)),
            Self::Restart(change) => change.to_text(),
        }
    }
}

fn options_text(options: &[SequenceOptions]) -> String {
    options.iter().map(|option| sql_text(option, Dialect::Postgres)).collect()
}
