//! Expectations against a result's JSON, so that any field of it can be expected.

use itertools::Itertools;
use serde_json::{Map, Value};

use super::bless::{self, Edit};
use crate::scenario::{Expectation, Scenario, ScenarioFile, Wanted};
use crate::source::Diagnostic;

/// The fields that come from a search of all interleavings, and not from a run.
const CHECKED: [&str; 2] = ["check", "check_violations"];

/// Where a result keeps what the search has said, such as why it cannot tell. No expectation can name it.
pub const CHECK_NOTES: &str = "check notes";

/// An expectation that does not hold.
#[derive(Clone, Debug)]
pub struct Difference {
    pub error: Diagnostic,
    /// The edits that would make the expectation hold. There are none if only the user can say.
    pub edits: Vec<Edit>,
    /// The message for when the edits are made, if not the error itself.
    pub when_blessed: Option<String>,
}

/// How one strategy's `result` differs from its table. An expectation that no result could meet is an error.
pub fn strategy(
    file: &ScenarioFile,
    scenario: &Scenario,
    result: &Value,
) -> Result<Vec<Difference>, Diagnostic> {
    let name = result["strategy"].as_str().unwrap_or_default();
    let table = scenario.expectations.iter().find(|table| table.key == name);
    let doubt = result[CHECK_NOTES].as_str().filter(|_| result["check"] == "unknown");
    let fields = match table.map(|table| &table.wanted) {
        Some(Wanted::Table(fields)) if !fields.is_empty() => fields,
        _ => {
            let header = table.and_then(|table| table.span);
            let error = Diagnostic::new(format!("{} expects nothing of `{name}`", file.name()));
            let error = error.at(header).help(format!("`--bless` writes [expect.{name}]"));
            let edits = vec![bless::new_table(file, header, name, result)];
            let left_out = doubt.map(|doubt| format!(", without `check`, which is unknown. {doubt}"));
            let when_blessed = Some(format!("wrote [expect.{name}]{}", left_out.unwrap_or_default()));
            return Ok(vec![Difference { error, edits, when_blessed }]);
        }
    };
    let mut result = result.clone();
    result.as_object_mut().and_then(|fields| fields.shift_remove(CHECK_NOTES));
    for effect in &scenario.effects {
        if result["effects"].get(effect).is_none() {
            result["effects"][effect] = 0.into();
        }
    }
    let mut comparison = Comparison { file, strategy: name, differences: Vec::new() };
    for field in fields {
        if result["verdict"] == "n/a" && field.key != "verdict" {
            let why = result["notes"][0].as_str().unwrap_or_default();
            comparison.differ(
                field,
                format!("`{}` has no value, as the strategy is n/a. {why}", field.key),
                Vec::new(),
            );
        } else if let Some(doubt) = doubt.filter(|_| CHECKED.contains(&field.key.as_str())) {
            // Blessing would pin a verdict that was never reached.
            comparison.differ(field, format!("`{}` is unknown. {doubt}", field.key), Vec::new());
        } else if let Value::Object(result) = &result {
            comparison.field(field, &field.key, result)?;
        }
    }
    Ok(comparison.differences)
}

struct Comparison<'a> {
    file: &'a ScenarioFile,
    strategy: &'a str,
    differences: Vec<Difference>,
}

impl Comparison<'_> {
    fn field(
        &mut self,
        expected: &Expectation,
        path: &str,
        among: &Map<String, Value>,
    ) -> Result<(), Diagnostic> {
        let Some(actual) = among.get(&expected.key) else {
            let known =
                among.keys().map(String::as_str).chain(CHECKED.into_iter().filter(|_| path == expected.key));
            return Err(Diagnostic::unknown("result field", &expected.key, known).at(expected.key_span));
        };
        let holds = match (&expected.wanted, actual) {
            (Wanted::Table(fields), Value::Object(nested)) if fields.is_empty() => {
                nested.values().all(|count| *count == 0)
            }
            (Wanted::Table(fields), Value::Object(nested)) => {
                return fields
                    .iter()
                    .try_for_each(|field| self.field(field, &format!("{path}.{}", field.key), nested));
            }
            (Wanted::Table(bounds), _) if let Some(number) = actual.as_f64() => {
                return self.range(expected, bounds, path, number);
            }
            (Wanted::Number(wanted, decimals), _) if let Some(number) = actual.as_f64() => match *decimals {
                Some(decimals) if actual.is_f64() => format!("{number:.decimals$}").parse() == Ok(*wanted),
                _ => number == *wanted,
            },
            (Wanted::Text(wanted), Value::String(text)) => wanted == text,
            (Wanted::Names(wanted), Value::Array(names)) if names.iter().all(Value::is_string) => {
                names == wanted
            }
            _ => {
                let error = Diagnostic::new(format!("`{path}` cannot be compared with this kind of value"));
                return Err(error.at(expected.span).help(format!("it is {}", bless::to_toml(actual))));
            }
        };
        if !holds {
            let (actual, wanted) =
                (bless::to_toml(actual), self.written(expected).split_whitespace().join(" "));
            let what = format!("`{path}` is {actual}, expected {wanted}");
            self.differ(expected, what, Vec::from_iter(Edit::replace(expected, actual)));
        }
        Ok(())
    }

    fn range(
        &mut self,
        expected: &Expectation,
        bounds: &[Expectation],
        path: &str,
        number: f64,
    ) -> Result<(), Diagnostic> {
        let (mut min, mut max) = (f64::NEG_INFINITY, f64::INFINITY);
        for bound in bounds {
            match (bound.key.as_str(), &bound.wanted) {
                ("min", Wanted::Number(limit, _)) => min = *limit,
                ("max", Wanted::Number(limit, _)) => max = *limit,
                ("min" | "max", _) => return Err(Diagnostic::new("a bound must be a number").at(bound.span)),
                (other, _) => {
                    return Err(Diagnostic::unknown("bound", other, ["min", "max"]).at(bound.key_span));
                }
            }
        }
        if bounds.is_empty() || min > max {
            let error = Diagnostic::new(format!("the range of `{path}` is empty"));
            return Err(error.at(expected.span).help("write one such as { min = 1, max = 3 }"));
        }
        if !(min..=max).contains(&number) {
            let actual = if number.fract() == 0.0 { Value::from(number as i64) } else { Value::from(number) };
            let edits = if self.written(expected).starts_with('{') {
                Edit::replace(expected, bless::to_toml(&actual)).into_iter().collect()
            } else {
                bounds.iter().filter_map(|bound| Edit::replace(bound, actual.to_string())).collect()
            };
            let wanted =
                bounds.iter().map(|bound| format!("{} = {}", bound.key, self.written(bound))).join(", ");
            self.differ(
                expected,
                format!("`{path}` is {}, expected {{ {wanted} }}", bless::to_toml(&actual)),
                edits,
            );
        }
        Ok(())
    }

    fn written(&self, expected: &Expectation) -> &str {
        expected.span.map_or("", |span| self.file.sources().text(span))
    }

    fn differ(&mut self, expected: &Expectation, what: String, edits: Vec<Edit>) {
        let error = Diagnostic::new(format!("{}: {what}", self.strategy)).at(expected.span);
        self.differences.push(Difference { error, edits, when_blessed: None });
    }
}
