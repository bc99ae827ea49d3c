//! A load's answers to the runtime, and what it makes of each event: time passed, workers woken, counts.

use super::backoff;
use super::mailbox::Envelope;
use super::site::{Cutoff, Site};
use super::timing::Timing;
use crate::analysis::Outcome;
use crate::backend::Backend;
use crate::handler::{Draw, Ending, Environment};
use crate::runtime::{Event, Fault, Gate, Label, Message, Runtime, Scheduler, WorkerId};
use crate::scenario::Trigger;
use crate::sql::Condition;

/// The moving worker's timing, and all that is shared.
pub struct Context<'a, 'e> {
    pub timing: &'a mut Timing,
    pub site: &'a mut Site<'e>,
    /// How far the worker's clock is off, in microseconds.
    pub clock_error: i64,
}

impl Environment for Context<'_, '_> {
    #[inline]
    fn now(&self) -> i64 {
        self.site.clock(self.timing.time) + self.clock_error
    }

    #[inline]
    fn pick(&mut self, draw: Draw) -> i64 {
        self.timing.random.pick(draw)
    }

    fn fresh_id(&mut self) -> u128 {
        self.timing.random.fresh_id()
    }

    fn next_serial(&mut self) -> u64 {
        self.timing.random.next_serial()
    }
}

impl<B: Backend> Scheduler<B> for Context<'_, '_> {
    type Environment = Self;

    const PICKS_VICTIMS: bool = false;

    #[inline]
    fn environment(&mut self, clock_error: i64) -> &mut Self {
        self.clock_error = clock_error;
        self
    }

    #[inline]
    fn retry_limit(&self) -> Option<u32> {
        Some(self.site.experiment.strategy.retries)
    }

    #[inline]
    fn next_in_line(&mut self, gate: Gate) -> Option<WorkerId> {
        self.site.lines.next(gate)
    }

    fn victim(&mut self, _: &[Label]) -> usize {
        0
    }

    /// Inlined, so that each of the runtime's calls keeps only its own arm.
    #[inline(always)]
    fn observe(&mut self, runtime: &mut Runtime<B>, worker: WorkerId, event: Event) {
        let Self { timing, site, .. } = self;
        match event {
            Event::Admitted | Event::BatchSettled => site.woken.push_back(worker),
            Event::Slept(length) => {
                let length = site.draw(length);
                timing.pass(length);
                if let Some(clock) = &mut site.stopped_clock {
                    *clock = clock.saturating_add((length / 1000) as i64);
                }
            }
            Event::Injected(Fault::Pause(length)) => timing.pass(site.draw(length)),
            Event::Effect { name, .. } => site.tally.effects[name] += 1,
            Event::Sent(message) => self.post(message),
            Event::Deadlocked => site.tally.deadlocks += 1,
            Event::Answered(answer) => site.tally.lost_updates += answer.aftermath.lost_updates,
            Event::Disconnected(database) => {
                site.propagate(runtime, database);
                site.return_connection(database);
            }
            Event::Retried(_) => self.back_off(runtime.workers[worker].retries),
            Event::Ended(ending) => self.count(runtime.workers[worker].kind, ending),
            Event::Published => site.monitor(runtime),
            Event::Injected(_) | Event::Executing | Event::Stopped => {}
        }
    }
}

impl Context<'_, '_> {
    /// The network may lose a message, or deliver it twice.
    #[inline(never)]
    fn post(&mut self, message: Message) {
        let site = &mut *self.site;
        let receiver = &site.experiment.scenario.requests[message.kind];
        let is_lost = site.strikes(receiver.faults.drop);
        let copies = if is_lost { 0 } else { 1 + usize::from(site.strikes(receiver.faults.duplicate)) };
        let envelopes = std::iter::repeat_n(Envelope { message, hops: self.timing.hops }, copies);
        match receiver.trigger {
            Trigger::Message { when_idle: true, .. } => site.mailbox.timeouts.extend(envelopes),
            _ => site.mailbox.outgoing.extend(envelopes),
        }
    }

    #[inline(never)]
    fn back_off(&mut self, retry: u32) {
        let Self { timing, site, .. } = self;
        timing.backoff = backoff::wait(&site.experiment.strategy, retry, timing.backoff, &mut site.random);
        site.tally.retries += 1;
        if !timing.is_job {
            site.tally.waits.wasted += u128::from(timing.time - timing.idle_until);
            site.tally.waits.backoff += u128::from(timing.backoff);
        }
        timing.pass(timing.backoff);
        timing.idle_until = timing.time;
    }

    #[inline]
    fn count(&mut self, kind: usize, ending: &Ending) {
        let Self { timing, site, .. } = self;
        let outcome = Outcome::of(ending);
        if outcome == Outcome::Failed {
            site.tally.starved += u64::from(matches!(ending, Ending::Retry(_)));
            site.tally.findings.add_ending(&site.experiment.programs[kind].name, ending);
            if ending.condition().is_some_and(Condition::is_a_refusal) {
                site.watchdog.cutoff = Some(Cutoff::Refusal);
            }
        }
        if !timing.is_job {
            site.tally.request(kind, outcome, timing.arrived, timing.time);
            site.watchdog.note_progress();
        }
    }
}
