//! What users should know about a rewritten script, whatever the strategy.

use itertools::Itertools;

use super::flow::{Flow, Step};
use super::inspect;
use super::subject::{Subject, is_sql};
use crate::script::{Control, Kind, Sql};

/// Warns of what a retry repeats, for a strategy that starts a request again when any statement fails.
pub fn of_retrying(subject: &mut Subject) {
    let script = subject.script.clone();
    let flow = Flow::new(&script);
    of_repeating(subject, &flow, |step| is_sql(flow.kind(step)));
    let uses_tables =
        |step| flow.kind(step).opaque().is_some() || !subject.bindings.of(flow.kind(step)).tables.is_empty();
    if commits_before(&flow, uses_tables) {
        subject.warn("has more than one transaction, so a retry repeats the writes that it has committed");
    }
}

/// Warns of each effect or message, which no rollback undoes, that comes before a step at which the request `may_retry`.
pub fn of_repeating(subject: &mut Subject, flow: &Flow, may_retry: impl Fn(Step) -> bool) {
    for step in flow.steps() {
        let action = match flow.kind(step) {
            Kind::Effect { name, .. } => format!("EFFECT '{name}'"),
            Kind::Send { request, .. } => format!("SEND {request}"),
            _ => continue,
        };
        if flow.leads_to(step, &may_retry) {
            subject.warn(format!("runs `{action}` before its work is committed, so a retry repeats it"));
        }
    }
}

/// Whether a write can be committed before a `goal` is reached.
pub fn commits_before(flow: &Flow, goal: impl Fn(Step) -> bool) -> bool {
    let commits =
        |step| matches!(flow.kind(step), Kind::Sql(Sql::Control(Control::Commit) | Sql::TwoPhase(..)));
    let writes = flow.steps().filter(|&step| inspect::writes(flow.kind(step)));
    let rolls_back = |step| matches!(flow.kind(step), Kind::Sql(Sql::Control(Control::Rollback)));
    flow.from(writes, rolls_back).into_iter().any(|step| commits(step) && flow.leads_to(step, &goal))
}

/// For a strategy whose `guards` are on rows: names the tables that are read and can gain rows.
pub fn of_absent_rows(subjects: &mut [Subject], guards: &str) {
    let growing = subjects.iter().flat_map(Subject::growing_tables).collect_vec();
    for subject in subjects {
        for table in subject.usages().flat_map(|usage| usage.tables_read.clone()).collect_vec() {
            if growing.contains(&(subject.database_index, table)) {
                let name = subject.table_name(table);
                subject
                    .warn(format!("reads `{name}`, and {guards} cannot guard a row that is not there yet"));
            }
        }
    }
}
