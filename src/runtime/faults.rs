//! What a fault does to a worker. Whether one strikes, and for how long, is the scheduler's choice.

use super::{Event, Runtime, Scheduler, WorkerId};
use crate::analysis::{Nanos, micros};
use crate::backend::Backend;
use crate::script::Delay;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The worker stands still for this long.
    Pause(Delay),
    /// Its clock steps back.
    ClockStep,
    /// It loses its connection in its next statement, and cannot get through again before `until`.
    Partition { loss: Loss, until: Option<Nanos> },
}

/// Which half of a round trip the network loses. If it is the response, the statement has acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    Request,
    Response,
}

/// How a worker stands with the database that its statement goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Its request's partitions spare this database.
    Safe,
    /// A partition could begin now.
    Exposed,
    CutOff,
}

impl<B: Backend> Runtime<'_, B> {
    /// A crash is no fault of this kind: it is an [`Ending`](crate::handler::Ending) like any other.
    pub fn inject(&mut self, worker: WorkerId, fault: Fault, scheduler: &mut impl Scheduler<B>) {
        let (faults, this) = (&self.request(worker).faults, &mut self.workers[worker]);
        match fault {
            Fault::Pause(_) => {}
            Fault::ClockStep => this.clock_error -= micros(faults.clock_step_by),
            Fault::Partition { loss, until } => (this.loss, this.partitioned_until) = (Some(loss), until),
        }
        scheduler.observe(self, worker, Event::Injected(fault));
    }

    /// Ends a worker's partition if its time is up.
    pub fn heal(&mut self, worker: WorkerId, time: Nanos) {
        self.workers[worker].partitioned_until.take_if(|end| *end <= time);
    }

    /// Sends a worker's statement over the network at `time`, which loses it if the worker is cut
    /// off. No partition lasts into the wind-down.
    pub fn transmit(&mut self, worker: WorkerId, time: Nanos) -> Reach {
        self.heal(worker, time);
        let (faults, this) = (&self.request(worker).faults, &mut self.workers[worker]);
        if faults.unreachable_database.is_some_and(|only| only != this.handler.database()) {
            Reach::Safe
        } else if this.partitioned_until.is_some() && self.wind_down.is_none() {
            this.loss = Some(Loss::Request);
            Reach::CutOff
        } else {
            Reach::Exposed
        }
    }
}
