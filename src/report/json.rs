//! A report for programs.

use serde_json::{Map, Value};

use super::Report;
use crate::source::commands_terminal;

/// Rises when a field changes its meaning or goes away.
const FORMAT: u32 = 1;

pub fn render(report: &Report) -> String {
    let mut document = Map::from_iter([("format".to_owned(), FORMAT.into())]);
    document.extend(report.context.clone());
    document.insert("results".to_owned(), report.results.clone().into());
    // JSON must escape only ASCII's controls. Those left can stand only in strings, where an escape is the same.
    let mut output = String::new();
    for character in format!("{:#}\n", Value::Object(document)).chars() {
        if commands_terminal(character) {
            output += &format!("\\u{:04x}", u32::from(character));
        } else {
            output.push(character);
        }
    }
    output
}
