//! Names the anomaly of a timeline on a server, where the rows are not known. It looks for two patterns
//! that the statements' text shows beyond much doubt, and says nothing of any other.

use itertools::Itertools;

use super::{Anomaly, Subject, Symptom};
use crate::analysis::{Operand, Step, StepKind, StepOutcome, Verb};
use crate::sql::Condition;

/// Each pair of writes is tried.
const MOST_WRITES: usize = 200;

/// A request's write, after its last look at that table.
#[derive(Clone, Copy)]
struct Act<'a> {
    table: &'a str,
    look: Option<usize>,
    write: usize,
    commit: Option<usize>,
}

/// Whether one request has set a number over another's change, which came after its read of that row.
pub fn shows_lost_update(steps: &[Step]) -> bool {
    patterns(&with_whole_statements(steps)).iter().any(|(_, anomaly)| anomaly.is_lost_update())
}

pub fn find(steps: &[Step], symptoms: &[Symptom], subject: &Subject) -> Option<Anomaly> {
    let steps = &with_whole_statements(steps);
    let (near, far): (Vec<_>, Vec<_>) = patterns(steps)
        .into_iter()
        .partition(|(own, _)| subject.names(own.table) || !steps[own.write].damage.is_empty());
    // A race in another table is to blame only if there is no rival, and an error has its own statement.
    let is_far_enough = far.iter().map(|(own, _)| own.table).all_equal()
        && symptoms.iter().any(|symptom| symptom.finding.condition.is_none());
    near.into_iter().chain(far.into_iter().filter(|_| is_far_enough)).map(|(_, anomaly)| anomaly).next()
}

/// A statement whose commit is a step of its own gets its answer there. This moves it back, as if it had waited.
fn with_whole_statements(steps: &[Step]) -> Vec<Step> {
    let whole = |(place, step): (usize, &Step)| {
        let mut rest = steps.iter().enumerate().skip(place + 1);
        let commit = rest.find(|(_, later)| later.worker == step.worker);
        match commit.filter(|_| step.outcome == StepOutcome::Partial) {
            Some((commit, answered)) => Step {
                dependencies: step.dependencies.clone(),
                waited_until: Some(commit),
                ..answered.clone()
            },
            None => step.clone(),
        }
    };
    steps.iter().enumerate().map(whole).collect()
}

/// Each anomaly that the text shows, with the write that completes it.
fn patterns(steps: &[Step]) -> Vec<(Act<'_>, Anomaly)> {
    let acts = (0..steps.len()).filter_map(|place| Act::at(steps, place)).take(MOST_WRITES).collect_vec();
    let pairs = acts.iter().cartesian_product(&acts).filter(|(own, other)| {
        own.table == other.table
            && steps[own.write].dependencies.attempt != steps[other.write].dependencies.attempt
    });
    let found = pairs.filter_map(|(own, other)| {
        let look = own
            .look
            .filter(|&look| other.commit.is_some_and(|commit| steps[look].finished_at(look) < commit))?;
        Some((*own, overtaken(steps, own, look, other).or_else(|| phantom(steps, own, look, other))?))
    });
    found.collect()
}

impl<'a> Act<'a> {
    fn at(steps: &'a [Step], write: usize) -> Option<Self> {
        let step = &steps[write];
        let [table] = &step.dependencies.targets[..] else { return None };
        if !step.has_written() && step.outcome != StepOutcome::Failed(Condition::UniqueViolation) {
            return None;
        }
        let is_own = |&place: &usize| steps[place].dependencies.attempt == step.dependencies.attempt;
        let (before, mut after) =
            ((0..write).rev().filter(is_own), (write + 1..steps.len()).filter(is_own).peekable());
        let kind = |&place: &usize| steps[place].dependencies.kind;
        let boundary = before
            .clone()
            .map(|place| kind(&place))
            .find(|kind| matches!(kind, StepKind::Begin | StepKind::End));
        let commit = match boundary == Some(StepKind::Begin) || after.peek().map(kind) == Some(StepKind::End)
        {
            true => after
                .find(|place| kind(place) == StepKind::End)
                .filter(|&end| steps[end].dependencies.verb == Verb::Commit),
            false => Some(step.finished_at(write)),
        };
        let look = before.into_iter().find(|&place| steps[place].dependencies.tables.contains(table));
        Some(Self {
            table,
            look: look.filter(|&look| !steps[look].has_written()),
            write,
            commit: commit.filter(|_| step.has_written()),
        })
    }
}

/// Two updates under the same conditions, of which the later rests on a read of that row from before the other.
fn overtaken(steps: &[Step], own: &Act, look: usize, other: &Act) -> Option<Anomaly> {
    let (read, [mine, theirs]) = (&steps[look], [own, other].map(|act| &steps[act.write].dependencies));
    let value_read = |column: &str| {
        let place = read.columns.iter().position(|name| name.eq_ignore_ascii_case(column))?;
        Some(read.rows.as_ref()?.first()?[place].to_string())
    };
    let is_read = |(column, value): &(String, String)| {
        read.dependencies.equalities.contains(&(column.clone(), value.clone()))
            || value_read(column).is_some_and(|seen| seen.replace('-', "") == value.replace('-', ""))
    };
    let is_same_row = !mine.equalities.is_empty()
        && mine.equalities == theirs.equalities
        && mine.equalities.iter().all(is_read);
    if [mine.verb, theirs.verb] != [Verb::Update; 2] || !is_same_row || other.commit >= own.commit {
        return None;
    }
    let is_changed = |(column, value): &&(String, Operand)| {
        value_read(column).is_some_and(|seen| {
            !value.constant().is_some_and(|value| value.eq_ignore_ascii_case(&seen) || is_time(value))
        })
    };
    let missed = theirs.assignments.iter().filter(is_changed).map(|(column, _)| column).collect_vec();
    // A new number is taken to be computed from the one that was read.
    let is_lost = mine.assignments.iter().any(|(column, value)| {
        missed.contains(&column) && (value.is_number() || value.constant() == value_read(column).as_ref())
    });
    let row = format!(
        "{}({})",
        own.table,
        mine.equalities.iter().map(|(column, value)| format!("{column} = {value}")).join(", ")
    );
    let (reader, writer) = (&read.worker, &steps[other.write].worker);
    (!missed.is_empty())
        .then(|| Anomaly::overtaken(reader, &row, writer, is_lost, vec![look, other.write, own.write]))
}

fn is_time(value: &str) -> bool {
    value.split_once('-').is_some_and(|(year, _)| year.len() == 4 && year.parse::<u16>().is_ok())
}

/// Two inserts, each after the same search.
fn phantom(steps: &[Step], own: &Act, look: usize, other: &Act) -> Option<Anomaly> {
    let their_look = other.look?;
    let is_same_search = steps[look].dependencies.equalities == steps[their_look].dependencies.equalities
        && (&steps[look].rows, steps[look].count) == (&steps[their_look].rows, steps[their_look].count);
    let are_inserts = [own, other].iter().all(|act| steps[act.write].dependencies.verb == Verb::Insert);
    let has_effect = own.commit > other.commit || !steps[own.write].damage.is_empty();
    let story = format!(
        "{}'s search of {} missed the row that {} inserted",
        steps[look].worker, own.table, steps[other.write].worker
    );
    (is_same_search && are_inserts && has_effect)
        .then(|| Anomaly::phantom(&story, vec![their_look, other.write, look, own.write]))
}
