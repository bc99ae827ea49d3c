//! A report for spreadsheets: one row for each result, with nested fields under dotted names.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde_json::Value;

use super::Report;
use crate::source::printable;

type Row = IndexMap<String, String>;

pub fn render(report: &Report) -> String {
    let rows = report.results.iter().map(|result| fields("", result)).collect_vec();
    let titles: IndexSet<&String> = rows.iter().flat_map(Row::keys).collect();
    let mut output = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut output);
    let mut write =
        |record: Vec<&str>| writer.write_record(record).expect("records of one length, in memory");
    write(titles.iter().map(|title| title.as_str()).collect());
    for row in &rows {
        write(titles.iter().map(|title| row.get(*title).map_or("", String::as_str)).collect());
    }
    drop(writer);
    printable(&String::from_utf8_lossy(&output))
}

fn fields(name: &str, value: &Value) -> Row {
    let one = |text: String| Row::from([(as_text(name), text)]);
    match value {
        Value::Object(nested) => {
            let path = |key: &String| if name.is_empty() { key.clone() } else { format!("{name}.{key}") };
            nested.iter().flat_map(|(key, value)| fields(&path(key), value)).collect()
        }
        Value::Array(items) => {
            let item = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            one(as_text(&items.iter().map(item).join("; ")))
        }
        Value::String(text) => one(as_text(text)),
        Value::Null => one(String::new()),
        Value::Bool(_) | Value::Number(_) => one(value.to_string()),
    }
}

/// A spreadsheet would run text that starts like a formula, unless an apostrophe leads it.
fn as_text(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_formula_stays_text_and_a_negative_number_stays_a_number() {
        let report = Report::new([json!({"name": "=1+1", "list": ["@a", "b"], "n": -1})]);
        assert_eq!(render(&report), "name,list,n\n'=1+1,'@a; b,-1\n");
    }

    #[test]
    fn rows_with_different_fields_share_their_columns() {
        let report = Report::new([json!({"effects": {"a,b": 1}}), json!({"effects": {"c": 2}})]);
        assert_eq!(render(&report), "\"effects.a,b\",effects.c\n1,\n,2\n");
    }
}
