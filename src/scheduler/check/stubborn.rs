//! Partial-order reduction by stubborn sets (Valmari, "Stubborn sets for reduced state space
//! generation", 1989): picks, in each state, a few processes that it is enough to try.
//!
//! If A's next step reads row 1, and B can from now on touch only row 2, then "A, then B" and "B,
//! then A" end in the same state, and the search takes only the first.
//!
//! A set of processes is *stubborn* if nothing that the others can ever do, for as long as the set
//! stands still, conflicts with what its members do next. A blocked member stands for whatever could
//! unblock it. Take any run from this state to an end. It must move some member, or else an enabled
//! member would still be enabled at its end. The steps before that move commute with it, so the run
//! can be reordered to begin with it, and has the same steps and the same end. By induction, trying
//! only the set keeps every end reachable, and with it every violation that a step or an end has.
//!
//! A process that has to wait for a member's lock gets no further while the set stands still, so only
//! what it touches up to that lock counts. Nobody then queues for a lock just to be woken again. Nor does the
//! holder mind the request, whatever it does to that row, until it lets go.
//!
//! The argument needs runs that end. Round an endless loop the others could be put off for ever (the
//! "ignoring problem"), so a search that meets a livelock is run again without the reduction. And it
//! needs footprints that are never too narrow: when in doubt, `dependence` says that steps conflict.

use smallvec::SmallVec;

use super::footprint::Footprint;
use super::store::{Moves, Process};

pub type Candidates<'a> = SmallVec<[(Process, &'a Moves); 16]>;

/// Drops the candidates that need not be tried.
#[inline]
pub fn reduce(candidates: &mut Candidates) {
    let written_by =
        |moves: &Moves| moves.held_up.map_or(moves.future, |held_up| held_up.beside_holder).writes();
    let written_by_all = candidates.iter().fold(u128::MAX, |bits, (_, moves)| bits & written_by(moves));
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
    while let Some(place) = outside.iter().position(|&other| gets_in_the_way(candidates, other, &set, next)) {
        let member = outside.swap_remove(place);
        next = next | candidates[member].1.next;
        set.push(member);
    }
    set
}

/// Whether a candidate can conflict with the `next` steps of a `set` for as long as that stands still.
fn gets_in_the_way(candidates: &Candidates, candidate: usize, set: &[usize], next: Footprint) -> bool {
    let moves = candidates[candidate].1;
    let Some(held_up) = moves.held_up else { return next.conflicts_with(moves.future) };
    let blocker = |&waiter: &usize| {
        let process = Process::Attached(candidates[waiter].1.held_up?.by as u32);
        candidates.iter().position(|&(other, _)| other == process)
    };
    // A member that waits may be woken, or lose a deadlock, in another's step.
    let stands_still = |member: usize| set.contains(&member) && candidates[member].1.is_ready;
    let holder = blocker(&candidate);
    if !std::iter::successors(holder, blocker).take(candidates.len()).any(stands_still) {
        return next.conflicts_with(moves.future);
    }
    set.iter().any(|&member| {
        let next = candidates[member].1.next;
        let keeps_the_row = Some(member) == holder && stands_still(member) && next.releases == 0;
        next.conflicts_with(if keeps_the_row { held_up.beside_holder } else { held_up.reach })
    })
}
