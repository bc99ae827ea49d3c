//! The state store: the parts that states are made of, each stored once (as in SPIN's COLLAPSE), and
//! the moves between them, each worked out once.
//!
//! A state is a *shared state* (the databases, and the workers that are attached to them) and a bag
//! of *detached* workers. What a detached worker does depends on the shared state alone, not on the
//! other detached ones, so one run of the interpreter serves every state that has both.

use std::borrow::Cow;

use indexmap::IndexSet;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::budget::growth;
use super::coverage::Coverage;
use super::dependence::{Dependence, HeldUp};
use super::footprint::Footprint;
use super::transition::{Transitions, Way};
use crate::analysis::Findings;
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::runtime::State::Blocked;
use crate::runtime::{Label, Worker};
use crate::scenario::When;
use crate::scheduler::serial::Yardstick;
use crate::scheduler::stepwise::{Report, Rules, World};
use crate::sql::Condition;

pub type SharedId = u32;
pub type DetachedId = u32;
pub type DetachedIds = SmallVec<[DetachedId; 10]>;

/// A violation's place in [`Store::violations`].
pub type ViolationId = usize;

#[derive(Clone)]
pub struct State {
    pub identity: Fingerprint,
    pub shared: SharedId,
    /// In order, so that equal ones are neighbours.
    pub detached: DetachedIds,
}

/// Who moves: a process, in the sense of model checkers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Process {
    Attached(u32),
    Detached(DetachedId),
    Replicas,
    /// Nobody can, in the state of this number. So the background jobs go round, or it is an end.
    Nobody(u32),
}

pub struct SharedState<'e> {
    world: World<'e>,
    identity: Fingerprint,
    pub processes: Vec<Process>,
}

pub struct Detached {
    worker: Worker,
    identity: Fingerprint,
    pub is_timeout: bool,
}

/// All that one process can do in one shared state.
#[derive(Clone, Default)]
pub struct Moves {
    pub can_move: bool,
    /// Whether it waits for no lock, so that nobody else's step can move it.
    pub is_ready: bool,
    /// Left empty at first for a narrow step, which the search may well never take here.
    pub transitions: SmallVec<[Transition; 1]>,
    pub next: Footprint,
    pub future: Footprint,
    pub held_up: Option<HeldUp>,
    /// Breaks ties between equally good sets of processes in the same way from state to state.
    pub rank: Label,
    /// For an end, what is wrong with it.
    pub violations: Vec<ViolationId>,
}

impl Moves {
    pub fn lacks_transitions(&self) -> bool {
        self.can_move && self.transitions.is_empty()
    }
}

#[derive(Clone)]
pub struct Transition {
    /// What it adds to a state's identity.
    pub difference: Fingerprint,
    pub shared: SharedId,
    pub detached: SmallVec<[DetachedId; 2]>,
    pub is_fault: bool,
    /// Whether its statement stops half way, where going on would have woken nobody.
    pub only_pauses: bool,
    /// Whether the search does not follow it.
    pub is_beyond_scope: bool,
    pub violations: Vec<ViolationId>,
}

pub struct Store<'e> {
    rules: &'e Rules<'e>,
    /// `None` turns partial-order reduction off.
    dependence: Option<Dependence<'e>>,
    shared_states: Vec<Option<Box<SharedState<'e>>>>,
    shared_ids: FxHashMap<Fingerprint, SharedId>,
    pub detached: Vec<Detached>,
    detached_ids: FxHashMap<Fingerprint, DetachedId>,
    moves: FxHashMap<(SharedId, Process), Box<Moves>>,
    /// The narrow moves of the present batch, as far as they are worked out.
    postponed: FxHashMap<(SharedId, Process), Draft<'e>>,
    pub violations: IndexSet<String>,
    pub coverage: Coverage,
}

/// A world taken apart, but not yet stored.
struct Split<'e> {
    /// `None` if it is stored already.
    shared: (Fingerprint, Option<Box<World<'e>>>),
    detached: Vec<(Fingerprint, Option<Worker>)>,
}

/// [`Moves`] as a thread has worked them out.
#[derive(Default)]
struct Draft<'e> {
    moves: Moves,
    /// Where they lead, before and after those worlds are taken apart.
    ways: Vec<Way<'e>>,
    outcomes: Vec<(Split<'e>, Report, bool)>,
    /// The world, if it goes no further and has an outcome to judge.
    end: Option<Box<World<'e>>>,
    at_the_end: Findings,
    coverage: Coverage,
}

impl<'e> Store<'e> {
    pub fn new(start: World<'e>, reduces: bool) -> (Self, State) {
        let rules = start.rules.0;
        let mut store = Self {
            rules,
            dependence: reduces.then(|| Dependence::new(rules)),
            shared_states: Vec::new(),
            shared_ids: FxHashMap::default(),
            detached: Vec::new(),
            detached_ids: FxHashMap::default(),
            moves: FxHashMap::default(),
            postponed: FxHashMap::default(),
            violations: IndexSet::new(),
            coverage: Coverage::default(),
        };
        let Transition { difference, shared, detached, .. } =
            store.store(store.split(start), 0, Findings::default());
        let mut detached = DetachedIds::from_slice(&detached);
        detached.sort_unstable();
        (store, State { identity: difference, shared, detached })
    }

    pub fn shared(&self, id: SharedId) -> &SharedState<'e> {
        self.shared_states[id as usize].as_ref().expect("the shared parts of unexpanded states are kept")
    }

    /// Whether a process is a job or the replicas, for which no timeout waits.
    pub fn is_background(&self, shared: SharedId, process: Process) -> bool {
        match process {
            Process::Attached(worker) => {
                self.rules.is_job(&self.shared(shared).world.runtime.workers[worker as usize])
            }
            Process::Detached(worker) => self.rules.is_job(&self.detached[worker as usize].worker),
            Process::Replicas | Process::Nobody(_) => true,
        }
    }

    pub fn shared_kept(&self) -> usize {
        self.shared_ids.len()
    }

    /// The memory that its table of moves takes at once if `more` come.
    pub fn growth(&self, more: usize) -> usize {
        growth::<((SharedId, Process), Box<Moves>)>(self.moves.len(), self.moves.capacity(), more)
    }

    #[inline]
    pub fn moves(&self, shared: SharedId, process: Process) -> Option<&Moves> {
        self.moves.get(&(shared, process)).map(|moves| &**moves)
    }

    /// Works out these moves, in parallel. The ids that come of it depend only on their order.
    pub fn learn(&mut self, wanted: &[(Process, &State)], yardstick: &mut Yardstick<'e>) {
        let begun = wanted.iter().map(|&(process, state)| self.postponed.remove(&(state.shared, process)));
        let begun: Vec<_> = begun.collect();
        // A move is too small a job to hand to another thread, unless it may stride through a loop.
        let at_once =
            if self.rules.experiment.programs.iter().any(|program| program.has_loops) { 1 } else { 4 };
        let drafts = wanted.par_iter().zip(begun).with_min_len(at_once).map(|(&(process, state), begun)| {
            let mut draft = begun.unwrap_or_else(|| self.draft(process, state));
            // Taking a world apart and storing it costs several times what the step did.
            if !draft.moves.next.is_narrow() || self.moves(state.shared, process).is_some() {
                let ways = std::mem::take(&mut draft.ways);
                let moves_one = ways.iter().all(|way| way.report.moved.iter().map(|&(id, _)| id).all_equal());
                for way in ways {
                    draft.add(self, moves_one && way.has_paused(), way.world, way.report);
                }
            }
            draft
        });
        let drafts: Vec<Draft> = drafts.collect();
        for (&(process, state), draft) in wanted.iter().zip(drafts) {
            let Draft { mut moves, ways, outcomes, end, mut at_the_end, coverage } = draft;
            if !ways.is_empty() {
                self.postponed.insert(
                    (state.shared, process),
                    Draft { moves: moves.clone(), ways, ..Draft::default() },
                );
            }
            let left_behind = match process {
                Process::Nobody(_) => state.identity,
                Process::Detached(worker) => {
                    self.shared(state.shared).identity.wrapping_add(self.detached[worker as usize].identity)
                }
                Process::Attached(_) | Process::Replicas => self.shared(state.shared).identity,
            };
            moves.transitions = outcomes
                .into_iter()
                .map(|(split, report, only_pauses)| Transition {
                    is_fault: report.is_fault,
                    is_beyond_scope: report.is_beyond_scope,
                    only_pauses,
                    ..self.store(split, left_behind, report.findings)
                })
                .collect();
            if let Some(mut world) = end {
                yardstick.judge(&mut world, &mut at_the_end, false);
            }
            moves.violations = self.violation_ids(at_the_end);
            self.moves.insert((state.shared, process), Box::new(moves));
            self.coverage.merge(coverage);
        }
    }

    pub fn forget_postponed(&mut self) {
        self.postponed.par_drain().for_each(drop);
    }

    /// Forgets all moves, and all shared states but those of these states. Whatever is needed again is
    /// worked out again.
    pub fn keep_only<'a>(&mut self, states: impl Iterator<Item = &'a State>) {
        let mut is_needed = vec![false; self.shared_states.len()];
        states.for_each(|state| is_needed[state.shared as usize] = true);
        self.moves.clear();
        self.shared_ids.retain(|_, id| is_needed[*id as usize]);
        self.shared_states
            .par_iter_mut()
            .zip(is_needed)
            .filter(|(_, is_needed)| !is_needed)
            .for_each(|(shared, _)| *shared = None);
    }

    fn draft(&self, process: Process, state: &State) -> Draft<'e> {
        let mut world = Cow::Borrowed(&self.shared(state.shared).world);
        let mut draft = Draft::default();
        let worker = match process {
            Process::Nobody(_) => return self.draft_standstill(world.into_owned(), state),
            Process::Replicas => None,
            Process::Attached(worker) => Some(worker as usize),
            Process::Detached(worker) => {
                world.to_mut().runtime.workers.push(self.detached[worker as usize].worker.clone());
                Some(world.runtime.workers.len() - 1)
            }
        };
        let Transitions { ways, footprint, gaps, .. } =
            Transitions::of(&world, worker, self.dependence.as_ref());
        let moves = &mut draft.moves;
        (moves.next, moves.future) = match (&self.dependence, worker) {
            (None, _) => (Footprint::EVERYTHING, Footprint::EVERYTHING),
            (Some(_), None) => (footprint | Footprint::REPLICATION, Footprint::REPLICATION),
            (Some(dependence), Some(id)) => {
                moves.held_up = dependence.held_up(&world, id, &ways, footprint);
                (footprint | dependence.obstacle(&world.runtime.workers[id]), dependence.future(&world, id))
            }
        };
        moves.rank = worker.map(|worker| *world.runtime.workers[worker].label).unwrap_or_default();
        moves.can_move = !ways.is_empty();
        moves.is_ready = worker.is_some_and(|worker| world.runtime.workers[worker].state != Blocked);
        draft.coverage.gaps |= gaps;
        ways.iter().for_each(|way| draft.coverage.note_refusal(way.report.findings.refusal()));
        Draft { ways, ..draft }
    }

    fn draft_standstill(&self, mut world: World<'e>, state: &State) -> Draft<'e> {
        let mut draft = Draft::default();
        world
            .runtime
            .workers
            .extend(state.detached.iter().map(|&worker| self.detached[worker as usize].worker.clone()));
        if world.start_round() {
            draft.add(self, false, world, Report::default());
            return draft;
        }
        world.judge_end(&mut draft.at_the_end);
        draft.coverage.note_refusal(draft.at_the_end.refusal());
        if world.runtime.is_finished() {
            let unfulfilled = world.broken(When::Sometimes);
            draft.coverage.note_refusal(unfulfilled.iter().find(|finding| finding.is_a_refusal()));
            let names =
                self.rules.experiment.invariants.at(When::Sometimes).map(|invariant| invariant.name.clone());
            draft.coverage.fulfilled =
                names.filter(|name| unfulfilled.iter().all(|finding| finding.violation != *name)).collect();
        }
        draft.end = world.history.is_some().then(|| Box::new(world));
        draft
    }

    fn split(&self, mut world: World<'e>) -> Split<'e> {
        let identified = |worker: Worker| {
            let identity = fingerprint(&worker);
            (identity, (!self.detached_ids.contains_key(&identity)).then_some(worker))
        };
        let detached = world.detach().into_iter().map(identified).collect();
        let identity = fingerprint(&world);
        Split {
            shared: (identity, (!self.shared_ids.contains_key(&identity)).then(|| Box::new(world))),
            detached,
        }
    }

    fn store(
        &mut self,
        Split { shared: (identity, world), detached }: Split<'e>,
        left_behind: Fingerprint,
        findings: Findings,
    ) -> Transition {
        let difference = detached
            .iter()
            .fold(identity.wrapping_sub(left_behind), |sum, (worker, _)| sum.wrapping_add(*worker));
        let shared = *self.shared_ids.entry(identity).or_insert_with(|| {
            let world = *world.expect("a shared state that is not stored is passed along");
            let attached = (0..world.runtime.workers.len() as u32).map(Process::Attached);
            let processes = attached.chain(world.replica_moves().next().map(|_| Process::Replicas)).collect();
            self.shared_states.push(Some(Box::new(SharedState { world, identity, processes })));
            self.shared_states.len() as SharedId - 1
        });
        let detached = detached.into_iter().map(|(identity, worker)| {
            *self.detached_ids.entry(identity).or_insert_with(|| {
                let worker = worker.expect("a worker that is not stored is passed along");
                self.detached.push(Detached { is_timeout: self.rules.is_timeout(&worker), worker, identity });
                self.detached.len() as DetachedId - 1
            })
        });
        Transition {
            difference,
            shared,
            detached: detached.collect(),
            is_fault: false,
            only_pauses: false,
            is_beyond_scope: false,
            violations: self.violation_ids(findings),
        }
    }

    fn violation_ids(&mut self, findings: Findings) -> Vec<ViolationId> {
        let allow = &self.rules.experiment.strategy.allow;
        self.coverage.tolerated.extend(allow.iter().filter(|allowed| findings.has(allowed)).cloned());
        let findings = findings.except(allow);
        findings.into_iter().map(|finding| self.violations.insert_full(finding.violation).0).collect()
    }
}

impl<'e> Draft<'e> {
    fn add(&mut self, store: &Store<'e>, only_pauses: bool, world: World<'e>, report: Report) {
        self.coverage.ended_ok |= report.ended_ok;
        self.coverage.latest_clock = self.coverage.latest_clock.max(world.clock_before_leaps());
        self.coverage
            .retried_on
            .extend(report.retried_on.iter().copied().map(<&str as From<Condition>>::from));
        self.coverage.repeated_effect = self.coverage.repeated_effect.or(report.repeated_effect);
        self.coverage.cut_retries_short |= report.is_beyond_scope;
        self.moves.can_move = true;
        self.outcomes.push((store.split(world), report, only_pauses));
    }
}

impl State {
    /// Whether a process stands for several equal workers.
    pub fn has_twin_of(&self, process: Process) -> bool {
        self.detached.iter().filter(|&&worker| process == Process::Detached(worker)).nth(1).is_some()
    }

    /// The state after `process` has made a transition.
    pub fn after(&self, process: Process, transition: &Transition) -> Self {
        let mut detached = match process {
            Process::Nobody(_) => DetachedIds::new(),
            _ => DetachedIds::from_slice(&self.detached),
        };
        if let Process::Detached(worker) = process {
            detached.remove(detached.partition_point(|&other| other < worker));
        }
        for &worker in &transition.detached {
            detached.insert(detached.partition_point(|&other| other < worker), worker);
        }
        Self {
            identity: self.identity.wrapping_add(transition.difference),
            shared: transition.shared,
            detached,
        }
    }
}
