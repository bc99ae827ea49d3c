//! The virtual clock: it jumps from one event to the next, so a run takes as long as its work,
//! and the same seed gives the same result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Progress;
use super::load::{ClientId, Load, Wait};
use crate::analysis::{Nanos, RunResult};
use crate::experiment::Experiment;
use crate::source::Diagnostic;

/// How many events pass between two reports of progress.
const EVENTS_PER_REPORT: u32 = 4096;

pub fn run(experiment: &Experiment, seed: u64, progress: &Progress) -> Result<RunResult, Diagnostic> {
    let result = run_while(experiment, seed, |ended| {
        progress.report(ended);
        !progress.is_cancelled()
    });
    result.inspect(|result| progress.report(result.requests)).ok_or_else(|| Diagnostic::new("interrupted"))
}

/// `goes_on` is told now and then how many requests have ended. If it says no, there is no result.
pub(super) fn run_while(
    experiment: &Experiment,
    seed: u64,
    mut goes_on: impl FnMut(u64) -> bool,
) -> Option<RunResult> {
    let (mut load, mut is_wanted) = (Load::new(experiment, seed, false), true);
    drive(&mut load, |load| {
        is_wanted = goes_on(load.ended());
        is_wanted
    });
    is_wanted.then(|| load.conclude())
}

/// Runs a load until nobody can move, or until `goes_on`, asked now and then, says no.
pub(super) fn drive(load: &mut Load, mut goes_on: impl FnMut(&Load) -> bool) {
    let mut agenda = Agenda::default();
    load.waits().enumerate().for_each(|(client, wait)| agenda.add(client, wait));
    let mut next = agenda.pop(load);
    let mut events = 0_u32;
    while let Some((now, client)) = next {
        let wait = load.resume(client, now);
        while let Some(woken) = load.next_woken() {
            agenda.add(woken, Wait::Until(now));
        }
        events = events.wrapping_add(1);
        if load.is_stuck() || (events.is_multiple_of(EVENTS_PER_REPORT) && !goes_on(load)) {
            return;
        }
        next = agenda.add_and_pop(client, wait, load);
    }
}

/// A time, then a ticket that keeps ties in order of arrival, then a client: one integer compares
/// all three.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event(u128);

impl Event {
    const CLIENT_BITS: u32 = 23;

    fn time(self) -> Nanos {
        (self.0 >> 64) as Nanos
    }

    fn client(self) -> ClientId {
        self.0 as ClientId & ((1 << Self::CLIENT_BITS) - 1)
    }
}

#[derive(Default)]
struct Agenda {
    events: BinaryHeap<Reverse<Event>>,
    /// The deadlines of lock waits. Few of them are ever met, so they are kept out of the way, and
    /// a client has only its earliest here.
    deadlines: BinaryHeap<Reverse<Event>>,
    earliest_deadline: Vec<Option<Nanos>>,
    tickets: u64,
}

impl Agenda {
    #[inline]
    fn event(&mut self, time: Nanos, client: ClientId) -> Reverse<Event> {
        self.tickets += 1;
        Reverse(Event(
            u128::from(time) << 64 | u128::from(self.tickets << Event::CLIENT_BITS | client as u64),
        ))
    }

    #[inline]
    fn add(&mut self, client: ClientId, wait: Wait) {
        match wait {
            Wait::Until(time) => {
                let event = self.event(time, client);
                self.events.push(event);
            }
            Wait::Woken { deadline: Some(time) } => {
                self.earliest_deadline.resize(self.earliest_deadline.len().max(client + 1), None);
                if self.earliest_deadline[client].is_none_or(|earliest| time < earliest) {
                    self.earliest_deadline[client] = Some(time);
                    let event = self.event(time, client);
                    self.deadlines.push(event);
                }
            }
            Wait::Woken { deadline: None } | Wait::Done => {}
        }
    }

    /// Swapping the new event for the first takes one pass through the heap, not two.
    #[inline]
    fn add_and_pop(&mut self, client: ClientId, wait: Wait, load: &Load) -> Option<(Nanos, ClientId)> {
        if let (Wait::Until(time), false) = (wait, self.deadline_comes_first()) {
            let mut event = self.event(time, client);
            if let Some(mut first) = self.events.peek_mut().filter(|first| first.0 < event.0) {
                std::mem::swap(&mut *first, &mut event);
            }
            return Some((event.0.time(), event.0.client()));
        }
        self.add(client, wait);
        self.pop(load)
    }

    #[inline]
    fn deadline_comes_first(&self) -> bool {
        self.deadlines.peek() > self.events.peek()
    }

    fn pop(&mut self, load: &Load) -> Option<(Nanos, ClientId)> {
        while self.deadline_comes_first() {
            let Reverse(event) = self.deadlines.pop()?;
            let (time, client) = (event.time(), event.client());
            if self.earliest_deadline[client].take_if(|earliest| *earliest == time).is_some() {
                match load.wait_of(client) {
                    Wait::Woken { deadline } if deadline == Some(time) => return Some((time, client)),
                    later @ Wait::Woken { .. } => self.add(client, later),
                    Wait::Until(_) | Wait::Done => {}
                }
            }
        }
        self.events.pop().map(|Reverse(event)| (event.time(), event.client()))
    }
}
