//! A client's prepared statements and portals, and the messages about them that the server has yet to get.

use std::collections::{HashMap, VecDeque};
use std::io;

use super::message::{Fields, Message, put};
use super::values::literal;
use crate::proxy::literals::bind;
use crate::proxy::statement::Text;
use crate::proxy::wire::{LIMIT, within};
use crate::script::lexer::{Class, after, lex, starts};
use crate::sql::Dialect;

type Name = Vec<u8>;

#[derive(Default)]
pub struct Batch {
    statements: HashMap<Name, Prepared>,
    portals: HashMap<Name, Text>,
    /// The types of the parameters of some recent SQL. A client may prepare it again without asking for them.
    described: HashMap<String, Vec<u32>>,
    unsent: Vec<u8>,
    /// The messages that the server has not answered, sent or not.
    unanswered: VecDeque<Step>,
}

struct Prepared {
    text: Text,
    types: Vec<u32>,
}

enum Step {
    /// With the statement that had the name before, and keeps it if this one fails.
    Parse(Name, Option<Prepared>),
    Bind,
    DescribeStatement(Name),
    DescribePortal(Name),
    /// A description that only the proxy has asked for.
    OwnDescribe,
    Close,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn binds(&self) -> bool {
        self.unanswered.iter().any(|step| matches!(step, Step::Bind))
    }

    pub fn parses(&self) -> bool {
        self.unanswered.iter().any(|step| matches!(step, Step::Parse(..) | Step::DescribeStatement(_)))
    }

    /// Takes a Parse, Bind, Describe or Close.
    pub fn push(&mut self, message: &Message) -> io::Result<()> {
        const MOST_STEPS: usize = 1 << 20;
        within(self.unsent.len() + message.body.len(), LIMIT)?;
        within(self.unanswered.len(), MOST_STEPS)?;
        let mut fields = message.fields();
        let is_statement = matches!(message.tag, b'D' | b'C') && fields.bytes(1)? == b"S";
        let name = fields.string()?.to_vec();
        let step = match message.tag {
            b'P' => {
                let (text, types) = (Text::from_bytes(fields.string()?), fields.list(Fields::u32)?);
                let known = self.described.get(&text.sql).filter(|_| types.is_empty()).cloned();
                let prepared = Prepared { text, types: known.unwrap_or(types) };
                Step::Parse(name.clone(), self.statements.insert(name, prepared))
            }
            b'B' => {
                self.portals.insert(name, self.bound(fields)?);
                Step::Bind
            }
            b'D' if is_statement => Step::DescribeStatement(name),
            b'D' => Step::DescribePortal(name),
            _ => {
                if is_statement {
                    self.statements.remove(&name);
                } else {
                    self.portals.remove(&name);
                }
                Step::Close
            }
        };
        self.unanswered.push_back(step);
        message.write(&mut self.unsent);
        Ok(())
    }

    fn bound(&self, mut fields: Fields) -> io::Result<Text> {
        let (name, formats, values) =
            (fields.string()?, fields.list(Fields::u16)?, fields.list(Fields::value)?);
        let Some(prepared) = self.statements.get(name) else {
            return Ok(Text::inexact(format!("EXECUTE {}", String::from_utf8_lossy(name))));
        };
        let literals = values.into_iter().enumerate().map(|(place, raw)| {
            let is_binary = formats.get(place).or(formats.first()) == Some(&1);
            literal(prepared.types.get(place).copied().unwrap_or(0), is_binary, raw)
        });
        Ok(bind(&prepared.text, &literals.collect::<Vec<_>>(), Dialect::Postgres))
    }

    /// What the portal runs. One that the client has not bound is a cursor.
    pub fn sql(&self, portal: &[u8]) -> &str {
        self.portals.get(portal).map_or("FETCH", |text| &text.sql)
    }

    /// What an Execute of the portal runs. Only the first one runs it from the start.
    pub fn execute(&mut self, portal: &[u8]) -> Text {
        let Some(text) = self.portals.get_mut(portal) else {
            return Text::inexact(format!("FETCH ALL FROM \"{}\"", String::from_utf8_lossy(portal)));
        };
        let whole = text.clone();
        text.is_exact = false;
        whole
    }

    /// Makes sure that the reply names the portal's columns.
    pub fn describe(&mut self, portal: &[u8]) {
        if !matches!(self.unanswered.back(), Some(Step::DescribePortal(name)) if name == portal) {
            put(&mut self.unsent, b'D', &[b"P", portal, b"\0"]);
            self.unanswered.push_back(Step::OwnDescribe);
        }
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsent)
    }

    /// Notes a message of the server's, and tells whether the client should get it.
    pub fn note(&mut self, message: &Message) -> io::Result<bool> {
        const MOST_DESCRIBED: usize = 256;
        match (message.tag, self.unanswered.front()) {
            (b't', Some(Step::DescribeStatement(name))) => {
                if let Some(prepared) = self.statements.get_mut(name) {
                    prepared.types = message.fields().list(Fields::u32)?;
                    if self.described.len() == MOST_DESCRIBED {
                        self.described.clear();
                    }
                    self.described.insert(prepared.text.sql.clone(), prepared.types.clone());
                }
            }
            (b'1' | b'2' | b'3' | b'T' | b'n', _) => {
                return Ok(!matches!(self.unanswered.pop_front(), Some(Step::OwnDescribe)));
            }
            _ => {}
        }
        Ok(true)
    }

    /// Takes back the messages that are unanswered, as the server skips all that follows an error.
    pub fn abandon(&mut self) {
        self.unsent.clear();
        while let Some(step) = self.unanswered.pop_back() {
            match step {
                Step::Parse(name, Some(earlier)) => self.statements.insert(name, earlier),
                Step::Parse(name, None) => self.statements.remove(&name),
                _ => None,
            };
        }
    }

    pub fn end_transaction(&mut self) {
        self.portals.clear();
    }

    /// Forgets the statements that some SQL has removed.
    pub fn deallocate(&mut self, sql: &str) {
        if !sql.trim_start().starts_with(['D', 'd']) {
            return;
        }
        let lexemes = &lex(sql, Dialect::Postgres);
        if starts(lexemes, "DEALLOCATE|DISCARD PREPARE? ALL") {
            self.statements.retain(|name, _| name.is_empty());
        } else if let Some([name, ..]) = after(lexemes, "DEALLOCATE PREPARE?") {
            let name = if name.class == Class::Word { name.text.to_lowercase() } else { name.content() };
            self.statements.remove(name.as_bytes());
        }
    }
}
