//! Ctrl-C, and SIGTERM and SIGHUP, which count as Ctrl-C.
//! It ends the process at once, unless a command has something to report or clean up first.

use std::io::{self, IsTerminal, Write};
use std::process;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::exit::Exit;
use crate::scheduler::Progress;
use crate::server::IS_INTERRUPTED as HAS_COME;

/// `timeout` and a terminal that closes send their signal twice, and mean it once.
const ECHO: Duration = Duration::from_millis(250);

static IS_DEFERRED: AtomicBool = AtomicBool::new(false);

pub fn listen() {
    let is_under_nohup = ignore_hangups();
    // Without a handler Ctrl-C still ends the process, by its signal.
    ctrlc::set_handler(handle).ok();
    if is_under_nohup {
        ignore_hangups();
    }
}

/// Returns whether SIGHUP was ignored already.
fn ignore_hangups() -> bool {
    cfg_select! {
        unix => {
            use nix::sys::signal::{SigHandler, Signal, signal};
            // SAFETY: no handler is installed, and the old one is not called.
            matches!(unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }, Ok(SigHandler::SigIgn))
        }
        _ => false,
    }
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
    static FIRST: OnceLock<Instant> = OnceLock::new();
    HAS_COME.store(true, Relaxed);
    if FIRST.get_or_init(Instant::now).elapsed() > ECHO || !IS_DEFERRED.load(Relaxed) {
        leave_progress_line();
        process::exit(Exit::Interrupted as i32);
    }
}

/// For a process that ends while its progress bars still show.
pub fn leave_progress_line() {
    if io::stderr().is_terminal() {
        writeln!(io::stderr()).ok();
    }
}
