//! Random interleavings, as `scripts/record.py` recorded them.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Case {
    id: String,
    model: String,
    isolation: String,
    setup: Vec<String>,
    scripts: IndexMap<String, Vec<String>>,
    steps: Vec<Value>,
    #[serde(rename = "final")]
    tables: Value,
}

impl Case {
    fn difference(&self) -> Option<String> {
        let scripts = self.scripts.iter().map(|(name, script)| (name.as_str(), script.join("; ")));
        let schedule = self.steps.iter().filter_map(|step| step["worker"].as_str()).join(",");
        let result = super::scenario(&self.model, &self.isolation, &self.setup.join("; "), scripts)
            .and_then(|scenario| super::replay(&scenario, &schedule));
        let result = match result {
            Ok(result) => json!(result),
            Err(error) => return Some(error.to_string()),
        };
        for (place, real) in self.steps.iter().enumerate() {
            for field in ["worker", "outcome", "waited_until", "rows", "count"] {
                let (model, real) = (&result["steps"][place][field], &real[field]);
                if model != real {
                    return Some(format!("{field} of step {place} is {model}, really {real}"));
                }
            }
        }
        if result["steps"].get(self.steps.len()).is_some() {
            return Some("the model takes more steps".to_owned());
        }
        (result["final"] != self.tables)
            .then(|| format!("the tables end as {}, really {}", result["final"], self.tables))
    }
}

fn hold_to(name: &str, variable: &str) {
    let text = super::answers(name, variable);
    let cases = text.lines().map(|line| serde_json::from_str::<Case>(line).unwrap());
    let differences = cases.filter_map(|case| Some(format!("{}: {}", case.id, case.difference()?)));
    super::assert_none_differ(&differences.collect_vec(), text.lines().count());
}

#[test]
fn postgres() {
    hold_to("postgres.jsonl", "RACELAB_POSTGRES_CASES");
}

#[test]
fn mysql() {
    hold_to("mysql.jsonl", "RACELAB_MYSQL_CASES");
}
