//! The comma-separated text inside PostgreSQL's arrays and ranges.

use itertools::Itertools;

use super::Value;
use crate::sql::SqlError;

/// The items of `text`. One that is spelt `absent`, without quotes, is NULL.
pub fn split(text: &str, absent: &str) -> Option<Vec<Value>> {
    let mut items = Vec::new();
    let mut chars = text.chars();
    let (mut item, mut quoted, mut in_quotes) = (String::new(), false, false);
    loop {
        match chars.next() {
            None if in_quotes => return None,
            Some('\\') => item.push(chars.next()?),
            Some('"') => (quoted, in_quotes) = (true, !in_quotes),
            Some(char) if in_quotes => item.push(char),
            Some('{' | '}') => return None,
            Some(' ') if quoted || item.is_empty() => {}
            end @ (Some(',') | None) => {
                let text = if quoted { &item } else { item.trim() };
                items.push((quoted || !text.eq_ignore_ascii_case(absent)).then_some(text).into());
                if end.is_none() {
                    return Some(items);
                }
                (item, quoted) = (String::new(), false);
            }
            Some(char) => item.push(char),
        }
    }
}

/// An item, in quotes if `split` would not otherwise read it back.
pub fn quote(item: String) -> String {
    let special = |char: char| char.is_ascii_whitespace() || "{},\"\\".contains(char);
    if item.is_empty() || item.eq_ignore_ascii_case("null") || item.contains(special) {
        format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        item
    }
}

/// The elements of `{a,b}`, as text.
pub fn parse_array(text: &str) -> Result<Vec<Value>, SqlError> {
    let inside = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map(str::trim);
    match inside {
        Some("") => Some(Vec::new()),
        Some(inside) if inside.starts_with('{') => return Err(SqlError::unsupported("arrays of arrays")),
        Some(inside) => split(inside, "null"),
        None => None,
    }
    .ok_or_else(|| SqlError::invalid_text("array", text))
}

pub fn array_text(elements: &[Value], text: &dyn Fn(&Value) -> String) -> String {
    let elements = elements.iter().map(|element| match element {
        Value::Null => "NULL".to_owned(),
        Value::Bool(value) => if *value { "t" } else { "f" }.to_owned(),
        _ => quote(text(element)),
    });
    format!("{{{}}}", elements.format(","))
}
