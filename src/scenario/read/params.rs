//! `[params]`: named values that any SQL can read.

use indexmap::IndexMap;
use rust_decimal::Decimal;

use super::sql_names;
use crate::scenario::node::{Data, Node};
use crate::script::Delay;
use crate::source::Diagnostic;
use crate::sql::Value;

/// The variables that every script has.
pub const BUILT_IN: &[&str] = &["worker", "workers", "iteration", "repeat", "rows"];

pub fn read(table: &Node) -> Result<IndexMap<String, Value>, Diagnostic> {
    sql_names(table, BUILT_IN)?.into_iter().map(|(name, node)| Ok((name, value(node)?))).collect()
}

/// Other values for some of the `known` parameters.
pub fn changes(table: &Node, known: &IndexMap<String, Value>) -> Result<IndexMap<String, Value>, Diagnostic> {
    if let Some(stray) = table.entries()?.iter().find(|node| !known.contains_key(&node.key.to_lowercase())) {
        let mut error = Diagnostic::unknown("parameter", &stray.key, known.keys()).at(stray.key_span);
        error.help.get_or_insert_with(|| "give it a value under [params] too".into());
        return Err(error);
    }
    read(table)
}

fn value(node: &Node) -> Result<Value, Diagnostic> {
    match &node.data {
        Data::Integer(number) => Ok(Value::from(*number)),
        Data::Bool(truth) => Ok(Value::from(*truth)),
        Data::Decimal(written) => {
            let exact =
                if written.contains(['e', 'E']) { Decimal::from_scientific } else { Decimal::from_str_exact };
            exact(written).map(Value::from).map_err(|_| node.must_be("a number of at most 28 digits"))
        }
        Data::Text(_) => {
            let text = node.text()?;
            Ok(match text.parse() {
                Ok(Delay::Fixed(duration)) if text.ends_with(['s', 'm', 'h']) => Value::interval(duration),
                _ => Value::from(text),
            })
        }
        _ => Err(node.must_be("a number, text, a duration, true or false")),
    }
}
