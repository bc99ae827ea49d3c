//! What happens to a worker. Counts, timelines and footprints are all made from these events.

use super::Fault;
use crate::backend::Aftermath;
use crate::handler::{Arguments, Ending, Response};
use crate::script::Delay;
use crate::sql::{SqlError, Value};

pub enum Event<'a> {
    /// It has been let in from a scheduler's line.
    Admitted,
    Slept(Delay),
    Effect {
        name: usize,
        value: &'a Value,
    },
    /// The scheduler carries the message, and [delivers](super::Runtime::deliver) it or not.
    Sent(Message),
    Injected(Fault),
    /// Its statement starts, or goes on after a stop.
    Executing,
    /// Its statement has stopped: for a lock, half way, or before its commit.
    Stopped,
    /// Its statement has lost a deadlock.
    Deadlocked,
    /// Its statement has ended. The handler has yet to hear of it.
    Answered(Answer<'a>),
    /// Its attempt has ended with a connection to this database still open, which is now closed.
    Disconnected(usize),
    /// Another worker has committed or lost the batch that it is in.
    BatchSettled,
    /// Its attempt has ended, and its request begins again.
    Retried(&'a Ending),
    /// Its request has ended.
    Ended(&'a Ending),
    /// Something that an invariant can see has changed.
    Published,
}

#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub database: usize,
    pub result: Result<&'a Response, &'a SqlError>,
    pub aftermath: Aftermath,
}

#[derive(Clone)]
pub struct Message {
    /// The kind of request that takes it.
    pub kind: usize,
    pub arguments: Arguments,
}
