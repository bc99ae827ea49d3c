//! The JSON Schema against the reader and the built-in scenarios.

use serde_json::Value;

use crate::scenario::{JSON_SCHEMA, Scenario, built_in};

/// The dotted path of each key that a schema names, with `x` for the names that users choose.
fn keys(schema: &Value, root: &Value, path: &str) -> Vec<String> {
    let schema = schema["$ref"].as_str().map_or(schema, |reference| root.pointer(&reference[1..]).unwrap());
    let named =
        schema["properties"].as_object().into_iter().flatten().map(|(key, inner)| (key.as_str(), inner));
    let chosen = Some(("x", &schema["additionalProperties"])).filter(|(_, inner)| inner.is_object());
    let below = named.chain(chosen).flat_map(|(key, inner)| keys(inner, root, &format!("{path}.{key}")));
    below.chain(path.strip_prefix('.').map(str::to_owned)).collect()
}

#[test]
fn the_schema_and_the_reader_know_the_same_keys() {
    let schema: Value = serde_json::from_str(JSON_SCHEMA).unwrap();
    let known = keys(&schema, &schema, "");
    for key in known.iter().filter(|key| {
        !key.starts_with("request.x.script") && key.as_str() != "request.x" && key.as_str() != "request"
    }) {
        let error = Scenario::parse(&format!("request.x.script = 'RETURN'\n{key} = 1")).err();
        assert!(!error.is_some_and(|error| error.message.starts_with("unknown key")), "{key}");
    }
    fn assert_known(table: &dyn toml_edit::TableLike, path: &str, known: &[String]) {
        for (key, item) in table.iter().filter(|(key, _)| *key != "expect") {
            let found =
                [key, "x"].map(|key| format!("{path}{key}")).into_iter().find(|path| known.contains(path));
            let found = found.unwrap_or_else(|| panic!("the schema lacks {path}{key}"));
            item.as_table_like()
                .into_iter()
                .for_each(|inner| assert_known(inner, &format!("{found}."), known));
        }
    }
    for (_, text) in built_in::all() {
        assert_known(text.parse::<toml_edit::DocumentMut>().unwrap().as_table(), "", &known);
    }
}
