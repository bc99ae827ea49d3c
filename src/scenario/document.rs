//! TOML text as a tree of nodes, in which every byte of a string still knows its place in the file.

use std::ops::Range;

use toml_edit::{Document, Item, TableLike, TomlError, Value};

use super::node::{Data, Node, Text};
use crate::source::{Diagnostic, Snippet, Span};

pub const BACKSLASH_HELP: &str =
    "TOML reads backslashes inside \"…\" itself: write `\\\\`, or put the text between ''' and '''";

pub fn parse(source: &str) -> Result<Node, Diagnostic> {
    let document = Document::parse(source).map_err(|error| syntax_error(source, &error))?;
    let root = Node { span: Some(span(0..0)), key_span: Some(span(0..0)), ..Node::table("") };
    Ok(Node { data: table(source, document.as_table(), &root), ..root })
}

/// The value of a flag: TOML if it reads as such, and otherwise bare text.
pub fn parse_flag(text: &str) -> Data {
    match text.parse::<Value>() {
        Ok(Value::String(quoted)) => Data::text(quoted.value()),
        Ok(Value::Integer(number)) => Data::Integer(*number.value()),
        Ok(Value::Float(_)) => Data::Decimal(text.replace('_', "")),
        Ok(Value::Boolean(truth)) => Data::Bool(*truth.value()),
        _ => Data::text(text),
    }
}

fn span(range: Range<usize>) -> Span {
    Span::new(0, range)
}

fn syntax_error(source: &str, error: &TomlError) -> Diagnostic {
    let message = error.message();
    let diagnostic = Diagnostic::new(format!("this is not valid TOML: {message}")).at(error.span().map(span));
    let start = source.floor_char_boundary(error.span().map_or(0, |range| range.start));
    let (before, after) = source.split_at(start);
    let line_start = before.rfind('\n').map_or(0, |end| end + 1);
    let line = source[line_start..start + after.find('\n').unwrap_or(after.len())].trim_start_matches(' ');
    if before.ends_with('\\') || message.contains("unicode") {
        diagnostic.help(BACKSLASH_HELP)
    } else if let Some(space) = line.chars().find(|c| c.is_whitespace() && !matches!(c, ' ' | '\t')) {
        let code = u32::from(space);
        diagnostic
            .help(format!("this line holds the invisible U+{code:04X}: type a plain space or line end there"))
    } else if line.starts_with("```") {
        diagnostic.help("remove the Markdown fence")
    } else if ["must be quoted", "number", "boolean", "float"].iter().any(|hint| message.contains(hint)) {
        diagnostic.help("text and durations go in straight quotes, such as \"5s\"")
    } else {
        diagnostic
    }
}

fn table(source: &str, table: &dyn TableLike, parent: &Node) -> Data {
    let entries = table.iter().map(|(key, item)| {
        let key_span = table.key(key).and_then(|key| key.span()).map(span);
        let node = Node { key_span, span: item.span().map(span).or(key_span), ..Node::table(key) };
        let node = Node { path: parent.path_of(key), ..node };
        (key.to_owned(), Node { data: self::item(source, item, &node), ..node })
    });
    Data::Table(entries.collect())
}

fn item(source: &str, item: &Item, node: &Node) -> Data {
    match item {
        Item::Value(inner) => value(source, inner, node),
        Item::Table(inner) => table(source, inner, node),
        // The calls of `before` are the only list of tables that a scenario has.
        Item::ArrayOfTables(tables) if node.key == "before" => {
            let element = |inner: &toml_edit::Table| Node {
                data: table(source, inner, node),
                span: inner.span().map(span),
                ..node.clone()
            };
            Data::List(tables.iter().map(element).collect())
        }
        Item::ArrayOfTables(_) | Item::None => Data::Other("a list of tables, as [[…]] makes"),
    }
}

fn value(source: &str, value: &Value, node: &Node) -> Data {
    let range = value.span().unwrap_or_default();
    match value {
        Value::String(text) => Data::Text(string(text.value(), &source[range.clone()], range.start)),
        Value::Integer(number) => Data::Integer(*number.value()),
        Value::Float(_) => Data::Decimal(source[range].replace('_', "")),
        Value::Boolean(truth) => Data::Bool(*truth.value()),
        Value::Datetime(_) => Data::Other("a date without quotes"),
        Value::InlineTable(inner) => table(source, inner, node),
        Value::Array(items) => {
            let element = |item: &Value| {
                let node = Node { span: item.span().map(span), ..node.clone() };
                Node { data: self::value(source, item, &node), ..node }
            };
            Data::List(items.iter().map(element).collect())
        }
    }
}

/// Walks a string as `written` at `origin` beside its `text`, and notes each place where they part.
fn string(text: &str, written: &str, origin: usize) -> Text {
    let is_multiline = written.starts_with("\"\"\"") || written.starts_with("'''");
    let mut in_file = if is_multiline { 3 + usize::from(written[3..].starts_with('\n')) } else { 1 };
    let mut in_text = 0;
    let mut anchors = Vec::new();
    let mut anchor =
        |in_text: usize, in_file: usize| anchors.push((in_text as u32, (origin + in_file) as u32));
    let mut control_escapes = Vec::new();
    anchor(in_text, in_file);
    while let Some(plain) = written[in_file..].find('\\').filter(|_| written.starts_with('"')) {
        in_text += plain;
        in_file += plain;
        let escape = &written[in_file + 1..];
        if escape.starts_with([' ', '\t', '\n']) {
            anchor(in_text, in_file);
            in_file = written.len() - escape.trim_start_matches([' ', '\t', '\n']).len();
        } else {
            if escape.starts_with(['b', 'e', 'f', 'n', 'r', 't']) {
                control_escapes.push(in_text);
            }
            in_text = text.ceil_char_boundary(in_text + 1);
            in_file += match escape.as_bytes()[0] {
                b'x' => r"\xHH".len(),
                b'u' => r"\uHHHH".len(),
                b'U' => r"\UHHHHHHHH".len(),
                _ => r"\n".len(),
            };
        }
        anchor(in_text, in_file);
    }
    Text { snippet: Snippet { text: text.to_owned(), file: 0, anchors }, control_escapes }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the file holds at the place of `word` in the string `s`.
    fn written<'a>(source: &'a str, word: &str) -> &'a str {
        let document = parse(source).unwrap();
        let snippet = document.get("s").unwrap().sql().unwrap();
        let start = snippet.text.find(word).unwrap();
        &source[snippet.span(start..start + word.len()).unwrap().range()]
    }

    #[test]
    fn words_map_back_through_every_kind_of_string() {
        for source in [
            r#"s = "a word""#,
            r"s = 'a \ word'",
            "s = '''\na \\n word'''",
            "s = \"\"\"\n\n\"a\" word\"\"\"",
            r#"s = "\"\\\t\u00e9\U0001F600\x41é word\n""#,
            "s = \"\"\"a \\  \n\n   word\\\n   \\\n b\"\"\"",
        ] {
            assert_eq!(written(source, "word"), "word", "in {source}");
        }
    }

    #[test]
    fn a_range_covers_the_escapes_inside_it() {
        assert_eq!(written(r#"s = "a \"caf\u00e9\" b""#, "\"café\""), r#"\"caf\u00e9\""#);
    }
}
