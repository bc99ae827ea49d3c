//! The parts that states are made of, each stored once, and the moves between them, each worked out
//! once.
//!
//! A state is a *core* (the databases, and the actors that are connected to them) and a bag of
//! *pieces* (all other actors). What a piece does depends on the core alone, not on the other
//! pieces, so one run of the interpreter serves every state that has this core and this piece.

use std::borrow::Cow;

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::choices::{Gaps, Outcome, for_each_outcome, moves_of};
use super::footprint::Footprint;
use super::surveyor::Surveyor;
use crate::analysis::{Finding, Findings};
use crate::engine::world::{Actor, Label, Report, Rules, World};
use crate::fingerprint::{Fingerprint, fingerprint};
use crate::scenario::When;

pub type CoreId = u32;
pub type PieceId = u32;
pub type Pieces = SmallVec<[PieceId; 10]>;

/// A violation's place in [`Parts::violations`].
pub type ViolationId = usize;

#[derive(Clone)]
pub struct State {
    pub identity: Fingerprint,
    pub core: CoreId,
    /// In order, so that equal ones are neighbours.
    pub pieces: Pieces,
}

/// Who moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mover {
    Attached(u32),
    Piece(PieceId),
    Replicas,
    /// Nobody can, in the state of this number. So the background jobs go round, or it is an end.
    Nobody(u32),
}

pub struct Core<'e> {
    world: World<'e>,
    identity: Fingerprint,
    pub movers: Vec<Mover>,
}

pub struct Piece {
    actor: Actor,
    identity: Fingerprint,
    pub is_timeout: bool,
}

/// All that one mover can do on one core.
#[derive(Default)]
pub struct Moves {
    pub can_move: bool,
    /// Left empty at first for a narrow step, which the search may well never take here.
    pub transitions: SmallVec<[Transition; 1]>,
    pub next: Footprint,
    pub future: Footprint,
    /// Breaks ties between equally good sets of movers in the same way from state to state.
    pub rank: Label,
    /// For an end, what is wrong with it.
    pub violations: Vec<ViolationId>,
}

impl Moves {
    pub fn lacks_transitions(&self) -> bool {
        self.can_move && self.transitions.is_empty()
    }
}

pub struct Transition {
    /// What it adds to a state's identity.
    pub difference: Fingerprint,
    pub core: CoreId,
    pub pieces: SmallVec<[PieceId; 2]>,
    pub is_fault: bool,
    pub violations: Vec<ViolationId>,
}

/// What the search has come across, anywhere.
#[derive(Clone, Debug, Default)]
pub struct Sightings {
    pub gaps: Gaps,
    pub ended_ok: bool,
    pub latest_clock: i64,
    /// The `sometimes` invariants that held at some end.
    pub fulfilled: IndexSet<String>,
    pub refusal: Option<Finding>,
}

impl Sightings {
    fn note_refusal(&mut self, refusal: Option<&Finding>) {
        if self.refusal.is_none() {
            self.refusal = refusal.cloned();
        }
    }
}

pub struct Parts<'e> {
    rules: &'e Rules<'e>,
    /// `None` turns partial-order reduction off.
    surveyor: Option<Surveyor<'e>>,
    cores: Vec<Option<Box<Core<'e>>>>,
    core_ids: FxHashMap<Fingerprint, CoreId>,
    pub pieces: Vec<Piece>,
    piece_ids: FxHashMap<Fingerprint, PieceId>,
    moves: FxHashMap<(CoreId, Mover), Moves>,
    pub violations: IndexSet<String>,
    pub sightings: Sightings,
}

/// A world taken apart, but not yet stored.
struct Split<'e> {
    /// `None` if it is stored already.
    core: (Fingerprint, Option<Box<World<'e>>>),
    pieces: Vec<(Fingerprint, Option<Actor>)>,
}

/// [`Moves`] as a thread has worked them out.
#[derive(Default)]
struct Draft<'e> {
    moves: Moves,
    outcomes: Vec<(Split<'e>, Findings, bool)>,
    at_the_end: Findings,
    sightings: Sightings,
}

impl<'e> Parts<'e> {
    pub fn new(start: World<'e>, reduces: bool) -> (Self, State) {
        let rules = start.rules.0;
        let mut parts = Self {
            rules,
            surveyor: reduces.then(|| Surveyor::new(rules)),
            cores: Vec::new(),
            core_ids: FxHashMap::default(),
            pieces: Vec::new(),
            piece_ids: FxHashMap::default(),
            moves: FxHashMap::default(),
            violations: IndexSet::new(),
            sightings: Sightings::default(),
        };
        let Transition { difference, core, pieces, .. } =
            parts.store(parts.split(start), 0, Findings::default());
        let mut pieces = Pieces::from_slice(&pieces);
        pieces.sort_unstable();
        (parts, State { identity: difference, core, pieces })
    }

    pub fn core(&self, id: CoreId) -> &Core<'e> {
        self.cores[id as usize].as_ref().expect("the cores of unexpanded states are kept")
    }

    /// Whether a mover is a job or the replicas, for which no timeout waits.
    pub fn is_background(&self, core: CoreId, mover: Mover) -> bool {
        match mover {
            Mover::Attached(actor) => self.core(core).world.actors[actor as usize].is_job(self.rules),
            Mover::Piece(piece) => self.pieces[piece as usize].actor.is_job(self.rules),
            Mover::Replicas | Mover::Nobody(_) => true,
        }
    }

    pub fn cores_kept(&self) -> usize {
        self.core_ids.len()
    }

    #[inline]
    pub fn moves(&self, core: CoreId, mover: Mover) -> Option<&Moves> {
        self.moves.get(&(core, mover))
    }

    /// Works out these moves, on all cores. The ids that come of it depend only on their order.
    pub fn learn(&mut self, wanted: &[(Mover, &State)]) {
        let drafts: Vec<Draft> =
            wanted.par_iter().with_min_len(8).map(|&(mover, state)| self.draft(mover, state)).collect();
        for (&(mover, state), Draft { mut moves, outcomes, at_the_end, sightings }) in
            wanted.iter().zip(drafts)
        {
            let left_behind = match mover {
                Mover::Nobody(_) => state.identity,
                Mover::Piece(piece) => {
                    self.core(state.core).identity.wrapping_add(self.pieces[piece as usize].identity)
                }
                Mover::Attached(_) | Mover::Replicas => self.core(state.core).identity,
            };
            moves.transitions = outcomes
                .into_iter()
                .map(|(split, findings, is_fault)| Transition {
                    is_fault,
                    ..self.store(split, left_behind, findings)
                })
                .collect();
            moves.violations = self.violation_ids(at_the_end);
            self.moves.insert((state.core, mover), moves);
            self.sightings.gaps |= sightings.gaps;
            self.sightings.ended_ok |= sightings.ended_ok;
            self.sightings.latest_clock = self.sightings.latest_clock.max(sightings.latest_clock);
            self.sightings.fulfilled.extend(sightings.fulfilled);
            self.sightings.note_refusal(sightings.refusal.as_ref());
        }
    }

    /// Forgets all moves, and all cores but those of these states. Whatever is needed again is
    /// worked out again.
    pub fn keep_only<'a>(&mut self, states: impl Iterator<Item = &'a State>) {
        let mut is_needed = vec![false; self.cores.len()];
        states.for_each(|state| is_needed[state.core as usize] = true);
        self.moves.clear();
        self.core_ids.retain(|_, id| is_needed[*id as usize]);
        self.cores
            .par_iter_mut()
            .zip(is_needed)
            .filter(|(_, is_needed)| !is_needed)
            .for_each(|(core, _)| *core = None);
    }

    fn draft(&self, mover: Mover, state: &State) -> Draft<'e> {
        let mut world = Cow::Borrowed(&self.core(state.core).world);
        let mut draft = Draft::default();
        let actor = match mover {
            Mover::Nobody(_) => return self.draft_standstill(world.into_owned(), state),
            Mover::Replicas => None,
            Mover::Attached(actor) => Some(actor as usize),
            Mover::Piece(piece) => {
                world.to_mut().actors.push(self.pieces[piece as usize].actor.clone());
                Some(world.actors.len() - 1)
            }
        };
        (draft.moves.next, draft.moves.future) =
            match (&self.surveyor, actor.map(|actor| (actor, &world.actors[actor]))) {
                (None, _) => (Footprint::EVERYTHING, Footprint::EVERYTHING),
                (Some(_), None) => (Footprint::REPLICATION, Footprint::REPLICATION),
                (Some(surveyor), Some((id, actor))) => {
                    (surveyor.obstacle(actor), surveyor.future(actor) | surveyor.held(&world, id))
                }
            };
        draft.moves.rank = actor.map(|actor| *world.actors[actor].label).unwrap_or_default();
        let steps: Vec<_> =
            actor.map_or_else(|| world.replica_moves().collect(), |actor| moves_of(&world, actor).collect());
        let mut outcomes = Vec::new();
        for step in steps {
            let gaps = for_each_outcome(&world, step, &mut |Outcome { world: next, report, .. }| {
                if let Some(surveyor) = &self.surveyor {
                    draft.moves.next = draft.moves.next | surveyor.step(&world, &next, &report);
                }
                if report.is_possible() {
                    draft.sightings.note_refusal(report.findings.refusal());
                    outcomes.push((next, report));
                }
            });
            draft.sightings.gaps |= gaps;
        }
        draft.moves.can_move = !outcomes.is_empty();
        // Taking a world apart and storing it costs several times what the step did.
        if !draft.moves.next.is_narrow() || self.moves(state.core, mover).is_some() {
            outcomes.into_iter().for_each(|(next, report)| draft.add(self, next, report));
        }
        draft
    }

    fn draft_standstill(&self, mut world: World<'e>, state: &State) -> Draft<'e> {
        let mut draft = Draft::default();
        world.actors.extend(state.pieces.iter().map(|&piece| self.pieces[piece as usize].actor.clone()));
        if world.start_round() {
            draft.add(self, world, Report::default());
            return draft;
        }
        world.judge_end(&mut draft.at_the_end);
        draft.sightings.note_refusal(draft.at_the_end.refusal());
        if world.is_finished() {
            let unfulfilled = world.broken(When::Sometimes);
            draft.sightings.note_refusal(unfulfilled.iter().find(|finding| finding.is_a_refusal()));
            let names =
                self.rules.experiment.invariants.at(When::Sometimes).map(|invariant| invariant.name.clone());
            draft.sightings.fulfilled =
                names.filter(|name| unfulfilled.iter().all(|finding| finding.violation != *name)).collect();
        }
        draft
    }

    fn split(&self, mut world: World<'e>) -> Split<'e> {
        let piece = |actor: Actor| {
            let identity = fingerprint(&actor);
            (identity, (!self.piece_ids.contains_key(&identity)).then_some(actor))
        };
        let pieces = world.detach().into_iter().map(piece).collect();
        let identity = fingerprint(&world);
        Split { core: (identity, (!self.core_ids.contains_key(&identity)).then(|| Box::new(world))), pieces }
    }

    fn store(
        &mut self,
        Split { core: (identity, world), pieces }: Split<'e>,
        left_behind: Fingerprint,
        findings: Findings,
    ) -> Transition {
        let difference = pieces
            .iter()
            .fold(identity.wrapping_sub(left_behind), |sum, (piece, _)| sum.wrapping_add(*piece));
        let core = *self.core_ids.entry(identity).or_insert_with(|| {
            let world = *world.expect("a core that is not stored is passed along");
            let attached = (0..world.actors.len() as u32).map(Mover::Attached);
            let movers = attached.chain(world.replica_moves().next().map(|_| Mover::Replicas)).collect();
            self.cores.push(Some(Box::new(Core { world, identity, movers })));
            self.cores.len() as CoreId - 1
        });
        let pieces = pieces.into_iter().map(|(identity, actor)| {
            *self.piece_ids.entry(identity).or_insert_with(|| {
                let actor = actor.expect("a piece that is not stored is passed along");
                self.pieces.push(Piece { is_timeout: actor.is_timeout(self.rules), actor, identity });
                self.pieces.len() as PieceId - 1
            })
        });
        Transition {
            difference,
            core,
            pieces: pieces.collect(),
            is_fault: false,
            violations: self.violation_ids(findings),
        }
    }

    fn violation_ids(&mut self, findings: Findings) -> Vec<ViolationId> {
        let findings = findings.except(&self.rules.experiment.strategy.allow);
        findings.into_iter().map(|finding| self.violations.insert_full(finding.violation).0).collect()
    }
}

impl<'e> Draft<'e> {
    fn add(&mut self, parts: &Parts<'e>, world: World<'e>, report: Report) {
        self.sightings.ended_ok |= report.ended_ok;
        self.sightings.latest_clock = self.sightings.latest_clock.max(world.clock_before_leaps());
        self.moves.can_move = true;
        self.outcomes.push((parts.split(world), report.findings, report.is_fault));
    }
}

impl State {
    /// The state after `mover` has made a transition.
    pub fn after(&self, mover: Mover, transition: &Transition) -> Self {
        let mut pieces = match mover {
            Mover::Nobody(_) => Pieces::new(),
            _ => Pieces::from_slice(&self.pieces),
        };
        if let Mover::Piece(piece) = mover {
            pieces.remove(pieces.partition_point(|&other| other < piece));
        }
        for &piece in &transition.pieces {
            pieces.insert(pieces.partition_point(|&other| other < piece), piece);
        }
        Self { identity: self.identity.wrapping_add(transition.difference), core: transition.core, pieces }
    }
}
