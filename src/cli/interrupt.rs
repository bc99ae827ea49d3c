//! Ctrl-C. It ends the process at once, unless a command has something to report or clean up first.

use std::io::{self, IsTerminal, Write};
use std::process;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::exit::Exit;
use crate::scheduler::Progress;

static IS_DEFERRED: AtomicBool = AtomicBool::new(false);
static HAS_COME: AtomicBool = AtomicBool::new(false);

pub fn listen() {
    // Without a handler Ctrl-C still ends the process, by its signal.
    ctrlc::set_handler(handle).ok();
}

/// From now on the first Ctrl-C only sets this flag. A second one still ends the process.
pub fn defer() -> &'static AtomicBool {
    IS_DEFERRED.store(true, Relaxed);
    &HAS_COME
}

/// A progress counter that a deferred Ctrl-C cancels.
pub fn progress() -> Progress {
    Progress::cancelled_by(&HAS_COME)
}

pub fn has_come() -> bool {
    HAS_COME.load(Relaxed)
}

fn handle() {
    if HAS_COME.swap(true, Relaxed) || !IS_DEFERRED.load(Relaxed) {
        if io::stderr().is_terminal() {
            // Leaves the line of the last progress bar.
            writeln!(io::stderr()).ok();
        }
        process::exit(Exit::Interrupted as i32);
    }
}
