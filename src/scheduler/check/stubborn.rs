//! Partial-order reduction: picks, in each state, a few processes that it is enough to try.
//!
//! A set is enough if nothing that the others can ever do, as long as the set stands still,
//! conflicts with what it does next. Whatever the others could do first, they can then do
//! afterwards, to the same effect. Such *stubborn sets* keep every end of the search reachable, and
//! with them every step, provided that the search finds no loop without an exit.

use smallvec::SmallVec;

use super::store::{Moves, Process};

pub type Candidates<'a> = SmallVec<[(Process, &'a Moves); 16]>;

/// Drops the candidates that need not be tried.
#[inline]
pub fn reduce(candidates: &mut Candidates) {
    let written_by_all = candidates.iter().fold(u128::MAX, |bits, (_, moves)| bits & moves.future.writes);
    let needs_everyone = |moves: &Moves| moves.next.touches() & written_by_all != 0;
    let mut best: Option<((usize, _), Vec<usize>)> = None;
    for (seed, &(_, moves)) in candidates.iter().enumerate() {
        if !moves.can_move || needs_everyone(moves) {
            continue;
        }
        let set = closure(candidates, seed);
        let cost = (set.iter().filter(|&&member| candidates[member].1.can_move).count(), moves.rank);
        if best.as_ref().is_none_or(|(least, _)| cost < *least) {
            best = Some((cost, set));
        }
    }
    if let Some((_, set)) = best {
        *candidates = set.into_iter().map(|member| candidates[member]).collect();
    }
}

fn closure(candidates: &Candidates, seed: usize) -> Vec<usize> {
    let (mut set, mut next) = (vec![seed], candidates[seed].1.next);
    let mut outside: SmallVec<[usize; 16]> = (0..candidates.len()).filter(|&other| other != seed).collect();
    while let Some(place) = outside.iter().position(|&other| next.conflicts_with(candidates[other].1.future))
    {
        let member = outside.swap_remove(place);
        next = next | candidates[member].1.next;
        set.push(member);
    }
    set
}
