//! The violations of one run, as they turn up.

use std::collections::BTreeMap;

use super::Finding;
use crate::handler::{Ending, Failure};
use crate::source::{Diagnostic, Span};
use crate::sql::Condition;

pub const LOST_UPDATE: &str = "lost_update";
pub const STUCK: &str = "stuck";

/// A run that met one of racelab's limits, or a value that it does not model, says nothing about the handler, so it gets no verdict.
pub fn refuse_past_limits<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Result<(), Diagnostic> {
    match findings.into_iter().find(|finding| finding.is_a_refusal()) {
        Some(finding) => Err(Diagnostic {
            is_unsupported: finding.condition == Some(Condition::FeatureNotSupported),
            ..Diagnostic::new(finding.message.trim_end_matches('.')).at(finding.span)
        }),
        None => Ok(()),
    }
}

impl Finding {
    pub(crate) fn new(violation: impl Into<String>, message: String) -> Self {
        Self { violation: violation.into(), message, span: None, condition: None }
    }

    pub(crate) fn of_error(condition: Condition, message: String, span: Option<Span>) -> Self {
        Self { violation: condition.to_string(), message, span, condition: Some(condition) }
    }

    pub(crate) fn is_a_refusal(&self) -> bool {
        self.condition.is_some_and(Condition::is_a_refusal)
    }
}

/// What has broken so far: the first case of each kind, and how many there were.
#[derive(Clone, Debug, Default)]
pub struct Findings(BTreeMap<String, (Finding, u64)>);

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, violation: &str) -> bool {
        self.0.contains_key(violation)
    }

    /// The finding that makes any further work pointless.
    pub fn refusal(&self) -> Option<&Finding> {
        self.0.values().map(|(finding, _)| finding).find(|finding| finding.is_a_refusal())
    }

    pub fn add(&mut self, finding: Finding) {
        self.0.entry(finding.violation.clone()).or_insert((finding, 1));
    }

    pub fn extend(&mut self, findings: Vec<Finding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    pub fn merge(&mut self, other: &Self) {
        for (violation, (finding, count)) in &other.0 {
            self.0.entry(violation.clone()).or_insert_with(|| (finding.clone(), 0)).1 += count;
        }
    }

    /// Takes in how a request ended. An injected fault is no violation.
    pub fn add_ending(&mut self, request: &str, ending: &Ending) {
        match ending {
            Ending::Stuck => self.add_stuck(&format!("{request} goes round a loop for ever")),
            Ending::Failed(failure) if failure.error.condition() != Condition::ConnectionFailure => {
                self.add_failure(request, failure);
            }
            _ => {}
        }
    }

    fn add_failure(&mut self, request: &str, failure: &Failure) {
        let condition = failure.error.condition();
        if let Some((_, count)) = self.0.get_mut(<&str>::from(condition)) {
            return *count += 1;
        }
        let message = format!("{request} failed with {condition}: {}.", failure.error);
        self.add(Finding::of_error(condition, message, failure.span));
    }

    pub fn add_lost_updates(&mut self, count: u64) {
        let message = match count {
            0 => return,
            1 => "1 update was lost: a request overwrote a change that it had not seen.".to_owned(),
            _ => format!("{count} updates were lost: requests overwrote changes that they had not seen."),
        };
        self.add(Finding::new(LOST_UPDATE, message));
    }

    pub fn add_stuck(&mut self, why: &str) {
        self.add(Finding::new(STUCK, format!("Work can never end: {why}.")));
    }

    /// Those that `allow` does not name, in the order of their names.
    pub fn except(self, allow: &[String]) -> Vec<Finding> {
        let kept = self.0.into_values().filter(|(finding, _)| !allow.contains(&finding.violation));
        let counted = kept.map(|(finding, count)| match count {
            1 => finding,
            _ => Finding { message: format!("{} That happened {count} times.", finding.message), ..finding },
        });
        counted.collect()
    }
}
