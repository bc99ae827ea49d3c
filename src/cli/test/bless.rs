//! New expectations as edits of the file's text, which leave every other byte of it alone.

use std::ops::Range;

use itertools::{Either, Itertools};
use serde_json::Value;

use crate::scenario::{Expectation, ScenarioFile};
use crate::source::Span;

/// What a new table pins: the outcome, and no timing.
const PINNED: [&str; 9] =
    ["verdict", "violations", "ok", "rejected", "failed", "lost_updates", "retries", "effects", "check"];

#[derive(Clone, Debug)]
pub enum Edit {
    Replace(Range<usize>, String),
    AddTable(String),
}

impl Edit {
    pub fn replace(expected: &Expectation, text: String) -> Option<Self> {
        Some(Self::Replace(expected.span?.range(), text))
    }
}

/// Fills the empty table at `header`, or adds one at the end of the file.
pub fn new_table(file: &ScenarioFile, header: Option<Span>, strategy: &str, result: &Value) -> Edit {
    let pinned = if result["verdict"] == "n/a" { &PINNED[..1] } else { &PINNED };
    let pinned = pinned.iter().filter(|field| {
        !result[field].is_null() && result[field].as_object().is_none_or(|nested| !nested.is_empty())
    });
    let pinned = pinned
        .filter(|&&field| field != "check" || matches!(result[field].as_str(), Some("safe" | "broken")));
    let entries = pinned.map(|field| format!("{field} = {}", to_toml(&result[field]))).collect_vec();
    let lines = format!("\n{}", entries.join("\n"));
    let Some(header) = header.map(Span::range) else {
        return Edit::AddTable(format!("[expect.{}]{lines}", key(strategy)));
    };
    if file.text()[header.clone()].starts_with('{') {
        return Edit::Replace(header, format!("{{ {} }}", entries.join(", ")));
    }
    let end = header.end;
    let line_end = file.text()[end..].find('\n').map_or(file.text().len(), |rest| end + rest);
    Edit::Replace(line_end..line_end, lines)
}

/// The file's text after the `edits`, with its own line ends.
pub fn apply<'a>(file: &ScenarioFile, edits: impl Iterator<Item = &'a Edit>) -> String {
    let (replacements, tables): (Vec<_>, Vec<_>) = edits.partition_map(|edit| match edit {
        Edit::Replace(range, text) => Either::Left((range, text)),
        Edit::AddTable(table) => Either::Right(table),
    });
    let mut text = file.text().to_owned();
    for (range, new) in replacements.into_iter().sorted_by_key(|(range, _)| range.start).rev() {
        text.replace_range(range.clone(), new);
    }
    for table in tables {
        text = format!("{}\n\n{table}\n", text.trim_end());
    }
    text.replace('\n', file.line_end())
}

/// A result's field as an expectation that it meets. Measured numbers keep four digits.
pub fn to_toml(value: &Value) -> String {
    match value {
        Value::Number(number) if let Some(measured) = number.as_f64().filter(|_| number.is_f64()) => {
            let decimals =
                if measured == 0.0 { 1.0 } else { (3.0 - measured.abs().log10().floor()).max(1.0) };
            format!("{measured:.0$}", decimals as usize)
        }
        Value::String(text) => toml_edit::Value::from(text).to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(to_toml).format(", ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("{} = {}", key(name), to_toml(value)));
            format!("{{ {} }}", fields.format(", "))
        }
        _ => value.to_string(),
    }
}

fn key(name: &str) -> String {
    toml_edit::Key::new(name).to_string()
}
