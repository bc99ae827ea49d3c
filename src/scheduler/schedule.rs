//! Schedules: every choice of one interleaving, in a form that people can read and type.
//!
//! ```text
//! plan=2,book.1(seat=2),book.2!part,pay#1!crash,book.1!victim,replica
//! ```

use std::fmt::{self, Display};
use std::iter::{RepeatN, repeat_n};
use std::num::NonZeroUsize;

use itertools::Itertools;
use strum::VariantNames;

use crate::limits;
use crate::script::parse_expr;
use crate::source::{Diagnostic, Snippet};
use crate::sql::expr;
use crate::sql::{Dialect, Value};

/// The name under which a schedule gives the numbers that a script draws.
pub const DRAW: &str = "random";

/// The name under which it gives the microseconds that pass in a step, where that is a choice.
pub const DURATION: &str = "@micros";

/// The name under which it gives the chances to stop that a statement goes past before it takes one.
pub const PASSES: &str = "@passes";

const PLAN: &str = "plan=";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// See [`Scenario::plan_variant`](crate::scenario::Scenario). The text counts from 1, and leaves the first out.
    pub plan_variant: usize,
    /// The entries whose names begin with `@`, which give the scope and take no step.
    pub heading: Vec<Entry>,
    pub entries: Vec<Entry>,
    pub dialect: Dialect,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    /// A worker, a message or a replica.
    pub name: String,
    /// Inputs by name, and draws under [`DRAW`].
    pub values: Vec<(String, Value)>,
    pub marks: Vec<Mark>,
}

/// What is unusual about a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Mark {
    /// Each statement that runs in this step stops at its next chance.
    Part,
    /// Its request reads the clock, as its inputs or first lines do, and takes no step yet.
    Begin,
    /// This worker loses the deadlock that the step before has closed.
    Victim,
    /// This worker goes on first, of those that the step before has woken.
    First,
    /// InnoDB does not purge what this step and those after it delete.
    LatePurge,
    /// Its wait for a lock runs out.
    Timeout,
    Crash,
    Pause,
    ClockStep,
    /// Its statement does not reach the database.
    Unreachable,
    /// Its statement acts, but the answer is lost.
    UnreachableAfter,
    Drop,
    Duplicate,
}

impl Mark {
    pub fn is_fault(self) -> bool {
        !matches!(
            self,
            Self::Part | Self::Begin | Self::Victim | Self::First | Self::LatePurge | Self::Timeout
        )
    }
}

impl Schedule {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, Diagnostic> {
        let mut parts = split(text).into_iter().map(str::trim).filter(|part| !part.is_empty()).peekable();
        let plan = parts.next_if(|first| first.starts_with(PLAN)).map(|first| {
            let number = first[PLAN.len()..].parse::<NonZeroUsize>();
            number.map_err(|_| in_entry(0, first, Diagnostic::new("plans are numbered from 1")))
        });
        let plan_variant = plan.transpose()?.map_or(0, |number| number.get() - 1);
        let entries = parts
            .enumerate()
            .map(|(place, part)| repeated(part, dialect).map_err(|error| in_entry(place, part, error)));
        let mut heading: Vec<Entry> = entries.flatten_ok().try_collect()?;
        let entries =
            heading.split_off(heading.iter().take_while(|entry| entry.name.starts_with('@')).count());
        Ok(Self { plan_variant, heading, entries, dialect })
    }

    /// An error about one of its entries.
    pub fn blame(&self, place: usize, error: Diagnostic) -> Diagnostic {
        in_entry(self.heading.len() + place, &self.entries[place].text(self.dialect), error)
    }
}

/// The entries that `a*3` stands for, or the one of any other text.
fn repeated(text: &str, dialect: Dialect) -> Result<RepeatN<Entry>, Diagnostic> {
    let Some((entry, times)) = text.rsplit_once('*').filter(|(_, times)| !times.contains(')')) else {
        return Ok(repeat_n(Entry::parse(text, dialect)?, 1));
    };
    let times = times.trim().parse().ok().filter(|times| (1..=limits::LOOP_STEPS).contains(times));
    let error = || Diagnostic::new(format!("`*` takes a number of steps from 1 to {}", limits::LOOP_STEPS));
    Ok(repeat_n(Entry::parse(entry.trim(), dialect)?, times.ok_or_else(error)?))
}

/// A schedule's text, with `a*3` for `a,a,a` if it is long.
pub fn abridged(text: &str) -> String {
    const SHORT: usize = 20;
    let entries = split(text);
    if entries.len() <= SHORT {
        return text.to_owned();
    }
    let runs = entries.into_iter().dedup_with_count();
    runs.map(|(times, entry)| if times == 1 { entry.to_owned() } else { format!("{entry}*{times}") })
        .join(",")
}

fn in_entry(place: usize, text: &str, error: Diagnostic) -> Diagnostic {
    Diagnostic {
        message: format!("entry {} of the schedule, `{text}`: {}", place + 1, error.message),
        span: None,
        ..error
    }
}

impl Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let plan = (self.plan_variant > 0).then(|| format!("{PLAN}{}", self.plan_variant + 1));
        let entries = self.heading.iter().chain(&self.entries).map(|entry| entry.text(self.dialect));
        formatter.write_str(&plan.into_iter().chain(entries).join(","))
    }
}

impl Entry {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Whether it is no step, and only names a worker for a choice in the step before.
    pub fn is_choice(&self) -> bool {
        matches!(self.marks[..], [Mark::Victim | Mark::First])
    }

    fn parse(text: &str, dialect: Dialect) -> Result<Self, Diagnostic> {
        let (head, values, tail) = match (text.find('('), text.rfind(')')) {
            (None, None) => (text, "", ""),
            (Some(open), Some(close)) if open < close => {
                (&text[..open], &text[open + 1..close], &text[close + 1..])
            }
            _ => return Err(Diagnostic::new("its parentheses do not match")),
        };
        let words = format!("{head}{tail}");
        let mut words = words.split('!').map(str::trim);
        let name = words.next().unwrap_or_default().to_owned();
        let marks =
            words.map(|word| word.parse().map_err(|_| Diagnostic::unknown("mark", word, Mark::VARIANTS)));
        let values = split(values).into_iter().filter(|pair| !pair.trim().is_empty()).map(|pair| {
            let (input, value) =
                pair.split_once('=').ok_or_else(|| Diagnostic::new("a value is given as `name=value`"))?;
            Ok((input.trim().trim_start_matches(':').to_lowercase(), constant(value.trim(), dialect)?))
        });
        Ok(Self { name, values: values.collect::<Result<_, Diagnostic>>()?, marks: marks.try_collect()? })
    }

    fn text(&self, dialect: Dialect) -> String {
        let values =
            self.values.iter().map(|(name, value)| format!("{name}={}", value.literal(dialect))).join(",");
        let values = if values.is_empty() { values } else { format!("({values})") };
        format!("{}{values}{}", self.name, self.marks.iter().map(|mark| format!("!{mark}")).join(""))
    }
}

/// Splits at the commas that are outside quotes and brackets.
fn split(text: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0_usize, false);
    let is_separator = |character| {
        match character {
            '\'' => is_quoted = !is_quoted,
            '(' | '[' if !is_quoted => depth += 1,
            ')' | ']' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0 && !is_quoted
    };
    text.split(is_separator).collect()
}

/// An SQL constant, or a bare word as text, since a shell would eat its quotes.
fn constant(text: &str, dialect: Dialect) -> Result<Value, Diagnostic> {
    let parsed = parse_expr(&Snippet::detached(text), dialect)?;
    if let sqlparser::ast::Expr::Identifier(word) = parsed {
        return Ok(word.value.into());
    }
    expr::evaluate_constant(&parsed, dialect)
}
