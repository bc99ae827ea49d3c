//! Where a copy's statements go: to the request that it is serving, or else straight on to the server.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use super::exchange::Event;
use super::lock;
use super::statement::{Role, Sent};
use crate::limits;
use crate::proxy::{self, Statement};
use crate::sql::Dialect;

pub struct Gate {
    dialect: Dialect,
    listener: Mutex<Option<Sender<Event>>>,
    /// Whether the application has an HTTP request to answer, even one that nobody listens to any more.
    pub is_serving: AtomicBool,
    /// The first write that came while it had none.
    pub stray_write: Mutex<Option<String>>,
    /// The statements that have passed without a step, whose changes must be put back too.
    pub unheld: Mutex<Vec<String>>,
}

impl Gate {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            listener: Mutex::default(),
            is_serving: false.into(),
            stray_write: Mutex::default(),
            unheld: Mutex::default(),
        }
    }

    /// Holds statements from now on, unless another request has the gate.
    pub fn close(&self) -> Option<(Sender<Event>, Receiver<Event>)> {
        let (mut listener, (sender, receiver)) = (lock(&self.listener), mpsc::channel());
        listener.is_none().then(|| (listener.insert(sender).clone(), receiver))
    }

    pub fn open(&self) {
        *lock(&self.listener) = None;
    }

    pub fn admit(&self, event: proxy::Event) {
        if let Some(listener) = &*lock(&self.listener) {
            return drop(listener.send(Event::Proxy(event)));
        }
        if let proxy::Event::Statement(statement) = event {
            self.note(&statement, !self.is_serving.load(SeqCst));
            pass(statement);
        }
    }

    /// Lets go of a statement that was held for a request which has been given up.
    pub fn release(&self, statement: Statement) {
        self.note(&statement, false);
        thread::spawn(|| pass(statement));
    }

    fn note(&self, statement: &Statement, is_stray: bool) {
        let (sent, mut unheld) = (Sent::read(statement.sql(), self.dialect), lock(&self.unheld));
        if is_stray && sent.role == Role::Write {
            lock(&self.stray_write).get_or_insert(sent.shown.clone());
        }
        if matches!(sent.role, Role::Read | Role::Write | Role::Other)
            && unheld.len() < limits::TIMELINE_STEPS
        {
            unheld.push(sent.shown);
        }
    }
}

/// Lets a statement go as if there were no proxy.
pub fn pass(mut statement: Statement) {
    statement.run(0).ok();
    statement.deliver();
}
