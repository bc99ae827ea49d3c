//! Sequences, whether they stand alone or count for a column.

use sqlparser::ast::{self, ObjectName, SequenceOptions, UnaryOperator};

use super::definition::SequenceDefinition;
use super::{Builder, Result};
use crate::schema::lookup::local_name;
use crate::schema::setup::SequenceChange;
use crate::schema::{Identity, Sequence};
use crate::source::{Diagnostic, Span};
use crate::sql::Value;
use crate::sql::expr::SequenceId;

impl Builder<'_> {
    pub(super) fn create_sequence(
        &mut self,
        name: &ObjectName,
        if_not_exists: bool,
        options: &[SequenceOptions],
    ) -> Result {
        if !(if_not_exists && self.exists(name)) {
            self.add_sequence(self.new_relation_name(local_name(name, self.dialect)?)?, None, options)?;
        }
        Ok(())
    }

    pub(super) fn add_sequence(
        &mut self,
        name: String,
        owner: Option<Identity>,
        options: &[SequenceOptions],
    ) -> Result<Identity> {
        let (identity, sequence) = (self.new_identity(), self.catalog.sequences.len());
        self.catalog.sequences.push(Sequence { identity, name, start: 1, increment: 1 });
        self.catalog.definitions.sequences.push(SequenceDefinition { identity, owner, start: 1 });
        // A sequence that is left out must not stay behind as a plain one.
        self.set_options(sequence, options).inspect_err(|_| {
            self.catalog.sequences.pop();
            self.catalog.definitions.sequences.pop();
        })?;
        let stated = options.iter().find_map(|option| match option {
            SequenceOptions::StartWith(start, _) => Some(start),
            _ => None,
        });
        let rises = self.catalog.sequences[sequence].increment > 0;
        let bound = options.iter().find_map(|option| match option {
            SequenceOptions::MinValue(bound) if rises => bound.as_ref(),
            SequenceOptions::MaxValue(bound) if !rises => bound.as_ref(),
            _ => None,
        });
        let start = stated.or(bound).map_or(Ok(if rises { 1 } else { -1 }), |start| self.integer(start))?;
        self.catalog.sequences[sequence].start = start;
        self.catalog.definitions.sequences[sequence].start = start;
        Ok(identity)
    }

    pub(super) fn sequence_named(&self, name: &ObjectName) -> Result<SequenceId> {
        self.catalog.sequence_named(local_name(name, self.dialect)?)
    }

    pub(super) fn alter_sequence(&mut self, sequence: SequenceId, change: &SequenceChange) -> Result {
        self.set_options(sequence, &change.options)?;
        match &change.restart {
            Some(Some(start)) => self.restart(sequence, self.integer(start)?),
            Some(None) => self.restart(sequence, self.catalog.definitions.sequences[sequence].start),
            None => {}
        }
        Ok(())
    }

    /// To whoever keeps count, a restarted sequence is a new one.
    pub(super) fn restart(&mut self, sequence: SequenceId, start: i64) {
        self.catalog.sequences[sequence].identity = self.new_identity();
        self.catalog.sequences[sequence].start = start;
    }

    fn set_options(&mut self, sequence: SequenceId, options: &[SequenceOptions]) -> Result {
        for option in options {
            match option {
                SequenceOptions::IncrementBy(step, _) => match self.integer(step)? {
                    0 => return Err(Diagnostic::new("a sequence cannot go up by 0").at(Span::of(step))),
                    step => self.catalog.sequences[sequence].increment = step,
                },
                SequenceOptions::StartWith(start, _) => {
                    self.catalog.definitions.sequences[sequence].start = self.integer(start)?;
                }
                SequenceOptions::OwnedBy(column) => {
                    let owner = column.as_ref().map(|column| self.owner(column)).transpose()?;
                    self.catalog.definitions.sequences[sequence].owner = owner;
                }
                SequenceOptions::Cache(size) if self.integer(size)? != 1 => {
                    return Err(
                        Diagnostic::unsupported("a sequence that each session caches").at(Span::of(size))
                    );
                }
                // sqlparser's flag stands for the word `NO`.
                SequenceOptions::Cycle(false) => {
                    return Err(Diagnostic::unsupported("a sequence that cycles"));
                }
                _ => {}
            }
        }
        self.refuse_near_end(sequence, options)
    }

    /// A sequence never runs out here, so it must not be able to on a server.
    fn refuse_near_end(&self, sequence: SequenceId, options: &[SequenceOptions]) -> Result {
        let rises = self.catalog.sequences[sequence].increment > 0;
        let end = options.iter().find_map(|option| match option {
            SequenceOptions::MaxValue(end) if rises => end.as_ref(),
            SequenceOptions::MinValue(end) if !rises => end.as_ref(),
            _ => None,
        });
        match end {
            Some(end) if self.integer(end)?.unsigned_abs() < i32::MAX as u64 => {
                Err(Diagnostic::unsupported("a sequence that runs out").at(Span::of(end)))
            }
            _ => Ok(()),
        }
    }

    /// The `table.column` of `OWNED BY`.
    fn owner(&self, name: &ObjectName) -> Result<Identity> {
        let [table, column] = name.0.as_slice() else {
            return Err(Diagnostic::new("a sequence is owned by `table.column`").at(Span::of(name)));
        };
        let [table, column] = [table, column].map(|part| ObjectName(vec![part.clone()]));
        let table = self.table(self.catalog.table(&table)?);
        Ok(table.columns[table.column(local_name(&column, self.dialect)?, self.dialect)?].identity)
    }

    /// A literal or a parameter, where a statement takes no expression.
    pub(super) fn integer(&self, sql: &ast::Expr) -> Result<i64> {
        let text = match sql {
            ast::Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                format!("{op}{expr}")
            }
            _ => sql.to_string(),
        };
        let number = match text.strip_prefix(':') {
            Some(name) => match self.param(&name.to_lowercase()).map_err(|error| error.at(Span::of(sql)))? {
                Value::Int(number) => Some(number),
                _ => None,
            },
            None => text.parse().ok(),
        };
        number.ok_or_else(|| Diagnostic::new(format!("`{sql}` is not a 64-bit integer")).at(Span::of(sql)))
    }

    pub(super) fn param(&self, name: &str) -> Result<Value> {
        (self.params)(name).ok_or_else(|| {
            Diagnostic::new(format!("unknown parameter `:{name}`"))
                .help("a schema can read only `[params]`, `:workers` and `:repeat`")
        })
    }
}
