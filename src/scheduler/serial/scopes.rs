//! What running requests one at a time tells about a scope: whether the invariants are meant for it, and
//! from which other states it is worth searching.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::seq::SliceRandom;
use rustc_hash::FxHashSet;

use super::orders::{EFFORT, Orders, is_violation};
use crate::analysis::Findings;
use crate::backend::Backend;
use crate::handler::program::Op;
use crate::handler::{Program, RandomSource};
use crate::limits;
use crate::plan::{Plan, Selection};
use crate::runtime::Label;
use crate::scheduler::check::choices::{Odometer, for_each_answer};
use crate::scheduler::ladder::{Candidate, Rung, Start};
use crate::scheduler::replay::Replay;
use crate::scheduler::stepwise::{Call, Move, Rules, Seeded, World};
use crate::sql::Value;
use crate::sql::expr::{Comparison, Expr};

/// How many random orders stand for all those of the usual scope.
const ORDERS_TRIED: u64 = 8;

/// A load of more requests than this is not run one at a time.
const LARGEST_LOAD: usize = 20_000;

/// Of one kind of request: the most choices of inputs to repeat it with, and the most turns of each.
const MOST_INPUTS: usize = 12;
const MOST_TURNS: usize = 3;

/// The requests of one kind that are run in search of turns, shared among its choices of inputs.
const REQUESTS_PER_KIND: usize = 2 * limits::REQUESTS_BEFORE_A_START;

/// The rows that those requests may read. A count that grows with each request uses this up after about 500.
const ROWS_PER_KIND: usize = 130_000;

/// The requests that are run of a kind that compares nothing by size, and so turns at once if at all.
const REQUESTS_WITHOUT_A_LIMIT: usize = 8;

/// After this many requests in a row that write nothing, no guard is going to turn.
const IDLE_REQUESTS: usize = 10;

/// Whether the scope of these rules breaks only because the invariants, or the requests themselves, count on
/// the whole `load`. A fault that needs no overlap must still be reported somewhere, so the usual scope is
/// given up only if it breaks in every order while the load does not.
pub fn is_tied_to_load(rules: &Rules, load: &Rung) -> bool {
    let rules = Rules { keeps_history: false, ..rules.clone() };
    if rules.rung == *load {
        return false;
    } else if rules.rung == Rung::of_load(&rules.experiment.scenario) {
        let tied = |seed| {
            let violations = violations_in_order(&rules, &rules.rung, seed);
            !violations.is_empty()
                && violations_in_order(&rules, load, 0).iter().all(|other| !violations.contains(other))
        };
        return load.requests().nth(LARGEST_LOAD).is_none()
            && (1..ORDERS_TRIED).all(|seed| !violations_in_order(&rules, &rules.rung, seed).is_empty())
            && tied(0);
    }
    let calls = rules.rung.requests().map(|request| Call::new(&rules, request)).sorted().collect_vec();
    let Ok(ends) = Orders::new(World::without_load_on_model(&rules), EFFORT).ends(&calls) else {
        return true;
    };
    ends.is_empty()
        || ends.into_iter().any(|mut end| {
            let mut findings = Findings::default();
            end.world.judge_end(&mut findings);
            end.is_broken || is_violation(&end.world, findings)
        })
}

/// What a scope's requests violate in one random order, with random inputs.
fn violations_in_order(rules: &Rules, rung: &Rung, seed: u64) -> Vec<String> {
    let mut requests = rung.requests().collect_vec();
    requests.shuffle(&mut RandomSource::new(seed, 1).generator);
    requests.sort_by_key(|&(.., iteration)| iteration);
    let (mut world, mut chooser) = (World::without_load_on_model(rules), Seeded::new(&[], seed));
    let mut findings = Findings::default();
    for (kind, number, iteration) in requests {
        // Requests that wait for each other have no such order.
        let Some(solo) = world.run_alone(Label { kind, number }, iteration, &mut chooser) else {
            return Vec::new();
        };
        findings.merge(&solo.findings);
    }
    let mut rest = Replay::new(world, seed, false);
    rest.findings.merge(&findings);
    rest.finish();
    rest.verdict().into_iter().map(|finding| finding.violation).collect()
}

/// The states in which one more request of some kind does as those before it did, and the next does not.
pub fn starts(rules: &Rules) -> Vec<Candidate> {
    let rules = Rules { keeps_history: false, ..rules.clone() };
    let mut starts = Vec::new();
    for kind in rules.rung.crews.iter().positions(|crew| crew.workers > 0) {
        let choices = choices_of_inputs(&rules, kind);
        let requests = (REQUESTS_PER_KIND / choices.len()).min(limits::REQUESTS_BEFORE_A_START);
        let requests = if may_have_a_limit(&rules.experiment.programs[kind]) {
            requests
        } else {
            REQUESTS_WITHOUT_A_LIMIT
        };
        let rows = ROWS_PER_KIND / choices.len();
        for inputs in choices {
            let longest = Start { kind, requests, inputs };
            starts.extend(turns(&mut World::without_load_on_model(&rules), &longest, rows));
        }
        starts.extend(fresh_time(&rules, kind, &starts));
    }
    starts.sort_by_key(|found| found.start.requests);
    starts
}

/// The start after one request of a kind that may store the time, unless that start is `known`. The setup's
/// times are long past, while one that a request has just stored may equal the next request's.
pub fn fresh_time(rules: &Rules, kind: usize, known: &[Candidate]) -> Option<Candidate> {
    // An application has a clock of its own, and opaque SQL may reach the server's through a default or a trigger.
    let mut may_store_time = rules.experiment.is_opaque() || rules.reading_statements[kind].contains(&true);
    rules.experiment.programs[kind].visit(&mut |node| {
        may_store_time |= matches!(node, Expr::Special(function, _) if function.reads_clock())
    });
    let is_known = known.iter().any(|Candidate { start, .. }| start.kind == kind && start.requests == 1);
    let start = Start { kind, requests: 1, inputs: Vec::new() };
    (may_store_time && !is_known).then_some(Candidate { start, is_near_limit: false })
}

/// Whether a request branches, sends a message that may, or writes under a condition other than an
/// equality. The guard of a retry is no limit.
fn may_have_a_limit(Program { code, tries, .. }: &Program) -> bool {
    let is_equality = |condition: &Expr| matches!(condition, Expr::Compare { op: Comparison::Eq, .. });
    let is_guarded = |plan: &Plan| {
        let mut conditions = plan
            .selections()
            .flat_map(Selection::conditions)
            .chain(plan.update_sites().flat_map(|site| site.conditions));
        !plan.subqueries.is_empty()
            || plan.selections().any(|rows| rows.limit.is_some())
            || !conditions.all(is_equality)
    };
    !tries.is_empty()
        || code.iter().enumerate().any(|(address, instruction)| match instruction.op {
            Op::JumpUnless { .. } => !matches!(code[address + 1].op, Op::Retry),
            Op::NextRow { .. } | Op::Send { .. } => true,
            _ => instruction
                .forms()
                .filter_map(|(_, form)| form.command.plan())
                .any(|plan| plan.writes && is_guarded(plan)),
        })
}

/// The inputs that a search tries for a request, and lastly none, which leaves each request its own.
fn choices_of_inputs(rules: &Rules, kind: usize) -> Vec<Vec<(String, Value)>> {
    let rules = Rules { keeps_history: true, ..rules.clone() };
    let (mut world, mut choices) = (World::without_load_on_model(&rules), Vec::new());
    let worker = world.hire(Label { kind, number: 1 }, 1, 1);
    let step = Move::plain(worker);
    for_each_answer(&world, step, Odometer::new(&world, None), &mut |next| choices.push(next.report.inputs));
    let choices = choices.into_iter().filter(|inputs| !inputs.is_empty()).unique().collect_vec();
    let stride = choices.len().div_ceil(MOST_INPUTS).max(1);
    choices.into_iter().step_by(stride).chain([Vec::new()]).collect()
}

/// The starts around each turn of a guard, on the way to a later one.
pub fn turns(world: &mut World<impl Backend>, start: &Start, mut rows_left: usize) -> Vec<Candidate> {
    let (mut paths, mut turns, mut idle) = (FxHashSet::default(), BTreeMap::new(), 0);
    for (before, solo) in world.approach(start).enumerate() {
        idle = if solo.path.iter().any(|&(.., has_written)| has_written) { 0 } else { idle + 1 };
        rows_left = rows_left.saturating_sub(solo.rows_matched);
        // A write that took a second try, as when a random code is taken, is no new way.
        let counts = |&(kind, address, has_written): &(_, _, bool)| {
            has_written || !solo.path.contains(&(kind, address, true))
        };
        if paths.insert((solo.path.iter().copied().filter(counts).collect_vec(), solo.ended_ok)) && before > 0
        {
            turns.insert(before - 1, true);
            // A request that is the first to take a new way and succeed may have a twin.
            turns.extend(solo.ended_ok.then_some((before, false)));
        }
        if idle == IDLE_REQUESTS || rows_left == 0 || paths.len() > MOST_TURNS || !solo.findings.is_empty() {
            break;
        }
    }
    turns.remove(&0);
    turns
        .into_iter()
        .map(|(requests, is_near_limit)| Candidate {
            start: Start { requests, ..start.clone() },
            is_near_limit,
        })
        .collect()
}
