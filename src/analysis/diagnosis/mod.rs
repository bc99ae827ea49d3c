//! Explains a finished timeline: which anomaly it holds, which steps did the damage, and which play a
//! part in it. No name decides a verdict by itself.

mod anomaly;
mod blame;
mod by_text;
mod conflicts;
mod relevance;

use std::collections::BTreeSet;

pub use anomaly::Anomaly;
pub use by_text::shows_lost_update;
pub use relevance::Relevance;

use super::outcome::NOT_SERIALIZABLE;
use super::{Finding, Step};
use conflicts::Conflicts;

/// A violation, with what is known of its cause.
pub struct Symptom<'a> {
    pub finding: &'a Finding,
    /// The SQL of its invariant, if it has one.
    pub claim: Option<String>,
    /// The step at which an invariant on the end last turned false.
    pub turned_at: Option<usize>,
}

/// The words in which the names of a violation's tables and columns are found.
#[derive(Clone, Debug, Default)]
pub struct Subject(BTreeSet<String>);

impl Subject {
    fn of<'a>(symptoms: impl IntoIterator<Item = &'a Symptom<'a>>) -> Self {
        let texts = symptoms.into_iter().filter_map(|Symptom { finding, claim, .. }| {
            let differences = finding.message.split_once('.').map(|(_, differences)| differences);
            claim.as_deref().or(differences.filter(|_| finding.violation == NOT_SERIALIZABLE))
        });
        let words =
            texts.flat_map(|text| text.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
        Self(words.map(str::to_lowercase).collect())
    }

    pub fn names(&self, name: &str) -> bool {
        self.0.contains(&name.to_lowercase())
    }

    fn is_written_by(&self, step: &Step) -> bool {
        step.has_written() && step.dependencies.targets.iter().any(|table| self.names(table))
    }
}

/// Where lost updates are allowed, nobody looks for stale writes. This takes for one any update that sets a
/// number which its request has read and another has changed since, without building on it.
pub fn guess_stale_writes(steps: &mut [Step]) {
    let stale = Conflicts::new(steps, &[], &Subject::default()).blind_overwrites();
    for (place, row) in stale {
        let writes = steps[place].dependencies.writes.iter_mut();
        writes.filter(|write| write.row.key() == row).for_each(|write| write.is_stale = true);
    }
}

fn knows_rows(steps: &[Step]) -> bool {
    steps.iter().any(|step| !step.dependencies.reads.is_empty() || !step.dependencies.writes.is_empty())
}

pub struct Diagnosis {
    pub anomaly: Option<Anomaly>,
    pub subject: Subject,
}

/// Sets each step's `damage` and `relevance`. The steps come with the damage that showed as they ran.
pub fn diagnose(steps: &mut [Step], symptoms: &[Symptom]) -> Diagnosis {
    blame::keep_real_damage(steps, symptoms);
    let subject = Subject::of(symptoms);
    let conflicts = Conflicts::new(steps, symptoms, &subject);
    let by_text =
        || (!symptoms.is_empty() && !knows_rows(steps)).then(|| by_text::find(steps, symptoms, &subject))?;
    let anomaly = anomaly::find(&conflicts, symptoms).or_else(by_text);
    let conflicting = conflicts.steps(anomaly.is_some());
    blame::mark_the_rest(steps, symptoms, anomaly.as_ref());
    relevance::rate(steps, symptoms, &subject, anomaly.as_ref(), &conflicting);
    Diagnosis { anomaly, subject }
}
