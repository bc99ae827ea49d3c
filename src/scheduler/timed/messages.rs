//! Messages and background jobs: the work that the load's own requests leave behind.

use std::collections::VecDeque;
use std::ops::ControlFlow::Continue;

use super::client::{Client, Flow, Phase};
use super::{ClientId, Cutoff, Load, Site, Wait};
use crate::analysis::Nanos;
use crate::limits;
use crate::scenario::Trigger;
use crate::scheduler::cluster::{LEAP, LEAPS};
use crate::sql::Value;
use crate::sql::expr::VariableId;

#[derive(Clone)]
pub struct Message {
    kind: usize,
    pub arguments: Vec<(VariableId, Value)>,
    /// How many messages led to this one.
    hops: u32,
}

#[derive(Clone)]
pub struct Post {
    outgoing: Vec<Message>,
    /// Those that wait until nothing else can move.
    timeouts: VecDeque<Message>,
    /// How many of each kind have been delivered.
    counts: Vec<usize>,
    /// The clients whose message is dealt with, and who can take another.
    pub vacant: Vec<ClientId>,
    /// The clients, jobs apart, that are due to move.
    pub busy: usize,
    /// Those that move only if someone wakes them.
    blocked: usize,
}

/// The end of a run, when only background jobs are left.
#[derive(Clone, Default)]
pub struct WindDown {
    pub jobs: Vec<ClientId>,
    /// The clock, which from now on moves only by leaps and sleeps.
    pub clock: Option<i64>,
    leaps: u32,
    /// Whether the last round changed anything, and whether any since the last leap did.
    pub has_changed: bool,
    leap_helped: bool,
}

impl WindDown {
    #[inline]
    pub fn pass(&mut self, length: Nanos) {
        if let Some(clock) = &mut self.clock {
            *clock = clock.saturating_add((length / 1000) as i64);
        }
    }
}

impl Post {
    pub fn new(kinds: usize) -> Self {
        Self {
            outgoing: Vec::new(),
            timeouts: VecDeque::new(),
            counts: vec![0; kinds],
            vacant: Vec::new(),
            busy: 0,
            blocked: 0,
        }
    }

    /// The requests and messages that have yet to end.
    pub fn pending(&self) -> usize {
        self.busy + self.blocked + self.timeouts.len() + self.outgoing.len()
    }

    /// Sets what a client waits for, and keeps the counts in step.
    #[inline]
    pub fn note_wait(&mut self, client: &mut Client, wait: Wait) {
        let before = std::mem::replace(&mut client.wait, wait);
        if !client.is_job {
            let is_blocked = |wait| usize::from(wait == Wait::Woken);
            let is_busy = |wait| usize::from(Wait::is_due(wait));
            self.busy = self.busy + is_busy(wait) - is_busy(before);
            self.blocked = self.blocked + is_blocked(wait) - is_blocked(before);
        }
    }
}

impl Client {
    pub fn send(&mut self, site: &mut Site, kind: usize, arguments: Vec<(VariableId, Value)>) -> Flow {
        let receiver = &site.experiment.scenario.requests[kind];
        let hops = self.message.as_ref().map_or(0, |message| message.hops + 1);
        if hops > limits::MESSAGE_HOPS || site.post.pending() > site.workers + site.messages_at_once() {
            site.cutoff = Some(Cutoff::Messages);
            return self.park(Phase::Ready, Wait::Woken);
        }
        let copies = if site.strikes(receiver.faults.drop) {
            0
        } else {
            1 + usize::from(site.strikes(receiver.faults.duplicate))
        };
        let messages = std::iter::repeat_n(Message { kind, arguments, hops }, copies);
        match receiver.trigger {
            Trigger::Message { when_idle: true, .. } => site.post.timeouts.extend(messages),
            _ => site.post.outgoing.extend(messages),
        }
        Continue(())
    }
}

impl Load<'_> {
    /// Starts the messages that are due, and the next round of the background jobs.
    pub(super) fn deliver_messages(&mut self) {
        let post = &mut self.site.post;
        if post.busy == 0 && post.outgoing.is_empty() && self.site.woken.is_empty() {
            post.outgoing.extend(post.timeouts.pop_front());
        }
        for message in std::mem::take(&mut post.outgoing) {
            self.deliver(message);
        }
        let Site { post, wind_down, woken, .. } = &self.site;
        let is_resting = |&job: &ClientId| matches!(self.clients[job].phase, Phase::Resting);
        if !wind_down.jobs.is_empty()
            && post.busy == 0
            && woken.is_empty()
            && wind_down.jobs.iter().all(is_resting)
        {
            self.next_round();
        }
    }

    fn deliver(&mut self, message: Message) {
        let site = &mut self.site;
        let Trigger::Message { delay, .. } = site.experiment.scenario.requests[message.kind].trigger else {
            unreachable!("only requests that take messages are sent any")
        };
        let start = site.now.saturating_add(site.draw(delay));
        site.post.counts[message.kind] += 1;
        let id = site.post.vacant.pop().unwrap_or(self.clients.len());
        let mut client = Client::new(id, message.kind, site.post.counts[message.kind], start, site);
        client.message = Some(Box::new(message));
        match self.clients.get_mut(id) {
            Some(vacant) => *vacant = client,
            None => self.clients.push(client),
        }
        site.post.busy += 1;
        site.woken.push_back(id);
    }

    fn next_round(&mut self) {
        let clock = self.site.clock(self.site.now);
        let wind_down = &mut self.site.wind_down;
        if std::mem::take(&mut wind_down.has_changed) && wind_down.clock.is_some() {
            wind_down.leap_helped = true;
        } else if wind_down.clock.is_none()
            || (std::mem::take(&mut wind_down.leap_helped) && wind_down.leaps < LEAPS)
        {
            (wind_down.clock, wind_down.leaps) = (Some(clock + LEAP), wind_down.leaps + 1);
        } else {
            return wind_down.jobs.clear();
        }
        self.site.woken.extend(&wind_down.jobs);
        self.site.cluster.catch_up(Nanos::MAX);
    }
}
