//! Notices a server that has frozen.
//!
//! A statement may rightly take for ever, and a thread cannot be called back from one.
//! So an idle connection asks the server now and then whether it is still there.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::{Connection, Error, Login, PATIENCE, Server};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// A server that has stopped answering. Every thread that waits for it will wait for ever.
pub struct Freeze {
    pub error: Error,
    /// Removes the server, if it is a throwaway one.
    pub clean_up: Box<dyn FnOnce()>,
}

impl Server {
    /// Watches for as long as this server or a clone of it is in use.
    pub(super) fn watch(&self, connection: Box<dyn Connection>, on_freeze: fn(Freeze)) {
        let (driver, (beat, beats)) = (Arc::downgrade(&self.driver), mpsc::channel());
        thread::spawn(move || {
            let mut kept = Some(connection);
            while beat.send(()).is_ok() {
                thread::sleep(HEARTBEAT);
                let Some(driver) = driver.upgrade() else { return };
                // An error is an answer too, and the run meets it for itself.
                let connection = kept.or_else(|| driver.connect(&Login::of_visitor()).ok());
                kept = connection
                    .and_then(|mut connection| connection.run("SELECT 1").ok().and(Some(connection)));
            }
        });
        let (place, throwaway) = (self.place.clone(), self.throwaway.as_ref().map(Arc::downgrade));
        thread::spawn(move || {
            // Beats are counted in place of time, which also passes while racelab is suspended.
            let mut missed = 0;
            while HEARTBEAT * missed < PATIENCE {
                missed = match beats.recv_timeout(HEARTBEAT) {
                    Ok(()) => 0,
                    Err(RecvTimeoutError::Timeout) => missed + 1,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
            }
            let cure = match throwaway {
                Some(_) => "see whether this machine is short of memory or disk space",
                None => "see the server's log; the next run prints how to remove what this one has left",
            };
            let error =
                Error::unusable(format!("{place} did not answer within {} s", PATIENCE.as_secs()), cure);
            let throwaway = throwaway.and_then(|throwaway| throwaway.upgrade());
            on_freeze(Freeze {
                error,
                clean_up: Box::new(move || throwaway.iter().for_each(|own| own.stop())),
            });
        });
    }
}
