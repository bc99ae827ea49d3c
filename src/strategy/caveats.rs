//! What users should know about a rewritten script, whatever the strategy.

use itertools::Itertools;

use super::flow::{Flow, Step, flatten};
use super::inspect;
use super::subject::{Subject, is_sql};
use super::write::Write;
use crate::script::{Control, Kind, Sql};

/// For a strategy that starts a request again when any statement fails.
pub fn of_retrying(subject: &mut Subject) {
    let script = subject.script.clone();
    let flow = Flow::new(&script);
    of_repeating(subject, &flow, |step| is_sql(flow.kind(step)));
    let uses_tables =
        |step| flow.kind(step).data().is_some_and(|data| !inspect::tables(data, subject.catalog).is_empty());
    if commits_before(subject, &flow, uses_tables) {
        subject.warn("has more than one transaction, so a retry repeats the writes that it has committed");
    }
}

/// Names what no rollback undoes, if it comes before a step at which the request `may_retry`.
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
pub fn commits_before(subject: &Subject, flow: &Flow, goal: impl Fn(Step) -> bool) -> bool {
    let commits =
        |step| matches!(flow.kind(step), Kind::Sql(Sql::Control(Control::Commit) | Sql::TwoPhase(..)));
    let writes = flow.steps().filter(|&step| !Write::all_in(flow.kind(step), subject.catalog).is_empty());
    let rolls_back = |step| matches!(flow.kind(step), Kind::Sql(Sql::Control(Control::Rollback)));
    flow.from(writes, rolls_back).into_iter().any(|step| commits(step) && flow.leads_to(step, &goal))
}

/// For a strategy whose `guards` are on rows: names the tables that are read and can gain rows.
pub fn of_absent_rows(subjects: &mut [Subject], guards: &str) {
    let growing = subjects.iter().flat_map(Subject::growing_tables).collect_vec();
    for subject in subjects {
        let mut read = Vec::new();
        for data in flatten(&subject.script).into_iter().filter_map(|statement| statement.kind.data()) {
            read.extend(inspect::tables_read(data, subject.catalog));
        }
        for table in read {
            if growing.contains(&(subject.database_index, table)) {
                let name = subject.table_name(table);
                subject
                    .warn(format!("reads `{name}`, and {guards} cannot guard a row that is not there yet"));
            }
        }
    }
}
