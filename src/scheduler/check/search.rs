//! Breadth-first search over all states.
//!
//! States are expanded in batches. Threads only read while they expand, and their results are
//! merged in order, so the outcome does not depend on how many there are.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use rayon::prelude::*;

use super::budget::growth;
use super::coverage::Coverage;
use super::graph::{BEYOND, Edges, Graph, StateId};
use super::store::{Moves, Process, State, Store, Transition, ViolationId};
use super::stubborn::{self, Candidates};
use super::{Budget, Limit};
use crate::analysis::{STUCK, refuse_past_limits};
use crate::fingerprint::Fingerprint;
use crate::scheduler::serial::Yardstick;
use crate::scheduler::stepwise::World;
use crate::source::Diagnostic;

/// A batch is small while most of its moves are new, so that their worlds stay in the processor's cache.
const SMALLEST_BATCH: usize = 64;
const LARGEST_BATCH: usize = 8192;
const CHUNK: usize = 256;

/// Once something is broken, the search looks at this many more states for other violations, or at
/// as many again as it has seen.
const STATES_AFTER_A_FIND: usize = 10_000;

/// Shared states that no waiting state needs are dropped when there may be this many.
const SPARE_SHARED: usize = 2_000;

/// The limits are looked at again after this many moves have been worked out.
const MOVES_AT_ONCE: usize = 256;

/// What a search found.
pub struct SearchResult {
    pub graph: Graph,
    /// For each violation, the first state in which, or in a step from which, it happens.
    pub witnesses: BTreeMap<String, StateId>,
    pub has_livelock: bool,
    /// Whether there is a loop that a job might end, if the scope gave it one more run.
    pub may_await_a_job: bool,
    pub coverage: Coverage,
    pub is_complete: bool,
    pub limit: Option<Limit>,
    pub is_reduced: bool,
}

/// The parent state's place in its chunk, and the move that led from it.
type Origin<'p> = (usize, Process, &'p Transition);

/// The successors of a chunk of states.
#[derive(Default)]
struct Expansion<'p> {
    edges: Edges,
    /// The edges whose target was not known: the edge's place, its target, and where it comes from.
    open: Vec<(usize, Fingerprint, Origin<'p>)>,
    /// The edges that need a fault, and where each comes from.
    faults: Vec<(usize, usize)>,
    violations: Vec<(ViolationId, usize)>,
}

struct Search<'e> {
    store: Store<'e>,
    graph: Graph,
    waiting: VecDeque<State>,
    /// The number of the first waiting state.
    expanded: usize,
    witnesses: BTreeMap<ViolationId, StateId>,
    batch_size: usize,
}

pub fn run<'e>(
    world: &World<'e>,
    yardstick: &mut Yardstick<'e>,
    reduces: bool,
    mut most_states: usize,
    budget: &Budget,
) -> Result<SearchResult, Diagnostic> {
    let rules = world.rules.0;
    let (store, start) = Store::new(world.clone(), reduces);
    let mut search = Search {
        store,
        graph: Graph::default(),
        waiting: VecDeque::new(),
        expanded: 0,
        witnesses: BTreeMap::new(),
        batch_size: SMALLEST_BATCH,
    };
    search.graph.add(start.identity, 0);
    search.waiting.push_back(start);
    let (mut limit, mut shared_needed) = (None, 0);
    let (mut depth, mut end_of_level) = (0, 0);
    while !search.waiting.is_empty()
        && search.graph.len() < most_states
        && search.store.coverage.refusal.is_none()
    {
        if search.expanded >= end_of_level {
            (depth, end_of_level) = (depth + 1, search.graph.len());
        }
        limit = if depth <= budget.depth {
            search.expand_batch(yardstick, budget).err()
        } else {
            Some(Limit::Depth)
        };
        if limit.is_some() {
            break;
        }
        if !search.witnesses.is_empty() && budget.options.stops_early {
            most_states = most_states.min(search.graph.len() + search.graph.len().max(STATES_AFTER_A_FIND));
        }
        if search.store.shared_kept() > shared_needed + shared_needed / 4 + SPARE_SHARED {
            search.store.keep_only(search.waiting.iter());
            shared_needed = search.store.shared_kept();
        }
    }
    refuse_past_limits(&search.store.coverage.refusal)?;
    let Search { mut store, graph, waiting, witnesses, .. } = search;
    store.coverage.gaps.gave_up |= yardstick.gave_up;
    let mut witnesses: BTreeMap<_, _> =
        witnesses.into_iter().map(|(id, state)| (store.violations[id].clone(), state)).collect();
    let livelock = graph.first_livelock();
    let loop_found = livelock.filter(|_| !rules.experiment.strategy.allows(STUCK));
    if let Some(livelock) = loop_found.filter(|_| !rules.has_jobs) {
        witnesses.entry(STUCK.to_owned()).or_insert(livelock);
    }
    Ok(SearchResult {
        graph,
        witnesses,
        has_livelock: livelock.is_some(),
        may_await_a_job: loop_found.is_some() && rules.has_jobs,
        coverage: store.coverage,
        is_complete: waiting.is_empty() && limit.is_none(),
        limit,
        is_reduced: reduces,
    })
}

impl<'e> Search<'e> {
    fn expand_batch(&mut self, yardstick: &mut Yardstick<'e>, budget: &Budget) -> Result<(), Limit> {
        let batch = self.waiting.drain(..self.waiting.len().min(self.batch_size)).collect_vec();
        self.store.forget_postponed();
        let mut learned = 0;
        let first = self.expanded;
        self.expanded += batch.len();
        let chosen = loop {
            let store = &self.store;
            let chunks = batch.par_chunks(CHUNK).enumerate();
            let attempts: Vec<_> = chunks
                .map(|(chunk, states)| choose_processes(store, states, first + chunk * CHUNK))
                .collect();
            let (chosen, missing): (Vec<_>, Vec<_>) = attempts.into_iter().partition_result();
            if missing.is_empty() {
                break chosen;
            }
            let wanted = missing
                .into_iter()
                .flatten()
                .unique_by(|(process, state)| (*process, state.shared))
                .collect_vec();
            drop(chosen);
            learned += wanted.len();
            for wanted in wanted.chunks(MOVES_AT_ONCE) {
                budget.allows(self.graph.len(), self.store.growth(wanted.len()))?;
                self.store.learn(wanted, yardstick);
            }
            if self.store.coverage.refusal.is_some() {
                return Ok(());
            }
        };
        let next_size = if learned > MOVES_AT_ONCE { self.batch_size / 2 } else { self.batch_size * 2 };
        self.batch_size = next_size.clamp(SMALLEST_BATCH, LARGEST_BATCH);
        let edges = chosen.iter().flatten().map(|(.., moves)| moves.transitions.len()).sum();
        let more_bytes =
            self.graph.growth(edges) + growth::<State>(self.waiting.len(), self.waiting.capacity(), edges);
        budget.allows(self.graph.len(), more_bytes)?;
        let expansions: Vec<_> = batch
            .par_chunks(CHUNK)
            .zip(chosen)
            .map(|(states, chosen)| expand(&self.graph, states, &chosen))
            .collect();
        let mut discoveries = Vec::new();
        for (chunk, Expansion { mut edges, open, faults, violations }) in expansions.into_iter().enumerate() {
            let id_of = |place: usize| (first + chunk * CHUNK + place) as StateId;
            for (edge, identity, (place, process, transition)) in open {
                let is_new;
                (edges.targets[edge], is_new) = self.graph.add(identity, id_of(place));
                if is_new {
                    discoveries.push((chunk * CHUNK + place, process, transition));
                }
            }
            // A loop is endless even if a crash would end it, so such an edge counts as leading nowhere.
            faults.into_iter().for_each(|(edge, place)| edges.targets[edge] = id_of(place));
            self.graph.add_edges(edges);
            for (violation, place) in violations {
                self.witnesses.entry(violation).or_insert(id_of(place));
            }
        }
        let discoveries = discoveries.into_par_iter().with_min_len(CHUNK);
        self.waiting.par_extend(
            discoveries.map(|(place, process, transition)| batch[place].after(process, transition)),
        );
        Ok(())
    }
}

/// The processes to try in each of some states, by the state's place among them.
type Chosen<'p> = Vec<(usize, Process, &'p Moves)>;

/// Fails with the moves that must be worked out first.
fn choose_processes<'p, 's>(
    store: &'p Store,
    states: &'s [State],
    first: usize,
) -> Result<Chosen<'p>, Vec<(Process, &'s State)>> {
    let (mut chosen, mut missing) = (Vec::with_capacity(states.len() * 8), Vec::new());
    let mut candidates = Candidates::new();
    for (place, state) in states.iter().enumerate() {
        let was_missing = missing.len();
        // Says whether the matter is settled: some can move, or that is not known yet.
        let mut consider = |processes: &mut dyn Iterator<Item = Process>, candidates: &mut Candidates<'p>| {
            for process in processes {
                match store.moves(state.shared, process) {
                    Some(moves) => candidates.push((process, moves)),
                    None => missing.push((process, state)),
                }
            }
            missing.len() > was_missing || candidates.iter().any(|(_, moves)| moves.can_move)
        };
        let detached = |timeouts| {
            state
                .detached
                .iter()
                .dedup()
                .filter(move |&&worker| store.detached[worker as usize].is_timeout == timeouts)
                .map(|&worker| Process::Detached(worker))
        };
        candidates.clear();
        let is_settled = consider(
            &mut store.shared(state.shared).processes.iter().copied().chain(detached(false)),
            &mut candidates,
        );
        let holds_timeouts_back = |&(process, moves): &(Process, &Moves)| {
            moves.can_move && !store.is_background(state.shared, process)
        };
        if is_settled && (detached(true).next().is_none() || candidates.iter().any(holds_timeouts_back)) {
            stubborn::reduce(&mut candidates);
        } else if !consider(&mut detached(true), &mut candidates) {
            candidates.clear();
            consider(&mut std::iter::once(Process::Nobody((first + place) as StateId)), &mut candidates);
        }
        if missing.len() == was_missing {
            missing.extend(
                candidates
                    .iter()
                    .filter(|(_, moves)| moves.lacks_transitions())
                    .map(|&(process, _)| (process, state)),
            );
        }
        chosen.extend(candidates.iter().map(|&(process, moves)| (place, process, moves)));
    }
    if missing.is_empty() { Ok(chosen) } else { Err(missing) }
}

fn expand<'p>(graph: &Graph, states: &[State], chosen: &Chosen<'p>) -> Expansion<'p> {
    let mut expansion = Expansion::default();
    let Expansion { edges, open, faults, violations } = &mut expansion;
    edges.ends.resize(states.len(), 0);
    let (mut identities, mut origins) = (Vec::with_capacity(chosen.len()), Vec::with_capacity(chosen.len()));
    let is_alone = |tried: &[(usize, Process, &Moves)]| {
        let able = tried.iter().filter(|(.., moves)| moves.can_move).exactly_one();
        able.is_ok_and(|&(place, process, _)| !states[place].has_twin_of(process))
    };
    let tried = chosen.chunk_by(|one, next| one.0 == next.0).map(|tried| (tried, is_alone(tried)));
    for (&(place, process, moves), is_alone) in
        tried.flat_map(|(tried, is_alone)| tried.iter().map(move |one| (one, is_alone)))
    {
        violations.extend(moves.violations.iter().map(|&violation| (violation, place)));
        // Nobody can get in the way of a process that is tried alone, so it need not stop half way.
        for transition in moves.transitions.iter().filter(|transition| !(is_alone && transition.only_pauses))
        {
            violations.extend(transition.violations.iter().map(|&violation| (violation, place)));
            faults.extend(transition.is_fault.then_some((identities.len(), place)));
            origins.push((place, process, transition));
            identities.push(states[place].identity.wrapping_add(transition.difference));
        }
        edges.ends[place] = identities.len() as u32;
    }
    // A loop of nothing but look-ups lets the processor wait for several cache misses at once.
    edges.targets = identities.iter().map(|&identity| graph.find(identity).unwrap_or(StateId::MAX)).collect();
    for edge in origins.iter().positions(|(.., transition)| transition.is_beyond_scope) {
        edges.targets[edge] = BEYOND;
    }
    let unknown = edges.targets.iter().positions(|&target| target == StateId::MAX);
    open.extend(unknown.map(|edge| (edge, identities[edge], origins[edge])));
    expansion
}
