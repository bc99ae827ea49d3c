//! One interleaving, step by step: what each worker did, saw and waited for.

use indexmap::IndexMap;
use serde::Serialize;

use super::{Anomaly, Finding, Verdict};
use crate::model::RowId;
use crate::schema::TableId;
use crate::source::Span;
use crate::sql::{Condition, Value};

/// One strategy under one schedule.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ReplayResult {
    pub strategy: String,
    pub verdict: Verdict,
    pub violations: Vec<String>,
    /// Each table's committed rows at the end, in key order.
    #[serde(rename = "final")]
    pub tables: IndexMap<String, Vec<Vec<Value>>>,
    /// The names of each table's columns.
    pub columns: IndexMap<String, Vec<String>>,
    pub steps: Vec<Step>,
    /// Every choice that was made, also after the last entry that was given.
    pub schedule: String,
    #[serde(flatten)]
    pub anomaly: Option<Anomaly>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// Whether the requests ran one at a time, with no fault or message among them.
    #[serde(skip)]
    pub is_serial: bool,
    /// What a real server made of the same steps.
    #[serde(flatten)]
    pub confirmation: Option<Confirmation>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "confirmation", content = "reason", rename_all = "lowercase")]
pub enum Confirmation {
    Agrees,
    /// The first difference, as what the server did.
    Differs(String),
    Impossible(String),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Step {
    pub worker: String,
    /// The statement with its variables filled in, or what else happened.
    pub sql: String,
    pub outcome: StepOutcome,
    /// Why it failed, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<Vec<Value>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The step that let it finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_until: Option<usize>,
    /// Who it waited for, and for what.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_for: Option<String>,
    /// The rows that it wrote, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// The violations that it caused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub damage: Vec<String>,
    /// How its attempt ended, if this was the last step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<String>,
    #[serde(skip)]
    pub span: Option<Span>,
    #[serde(skip)]
    pub dependencies: Dependencies,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum StepOutcome {
    #[default]
    Ok,
    #[strum(transparent)]
    Failed(Condition),
    /// It stopped half way.
    Partial,
    /// It never finished.
    Waiting,
}

impl Serialize for StepOutcome {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What a step read and wrote, from which an anomaly gets its name.
#[derive(Clone, Debug, Default)]
pub struct Dependencies {
    /// Tells the attempts of all requests apart.
    pub attempt: usize,
    pub database: usize,
    /// The rows that passed its conditions, as it saw them.
    pub reads: Vec<Touch>,
    pub writes: Vec<Write>,
    /// The tables that it searched by a condition which another row could have met.
    pub searched: Vec<TableId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Touch {
    pub table: TableId,
    pub id: RowId,
    pub values: Vec<Value>,
    /// The row, in words.
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Write {
    /// The row as it was written, or before it was deleted.
    pub row: Touch,
    pub is_delete: bool,
    /// The step that committed it, if any did.
    pub committed_at: Option<usize>,
}
