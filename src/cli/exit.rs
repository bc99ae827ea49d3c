//! How a command ends.

use std::fmt::Display;
use std::io::Write;

use crate::scenario::FileError;
use crate::source::{Diagnostic, Sources};

/// The exit codes. Of several outcomes, the highest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    /// Something is broken, or an expectation does not hold.
    Failed = 1,
    BadInput = 2,
    Unknown = 3,
    /// A database or a file could not be used.
    Unusable = 4,
    Interrupted = 130,
}

/// Why a command could not do its job.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// The message with its source line and its help, in colour.
    pub rendered: String,
}

impl Failure {
    pub fn in_sources(sources: &Sources, error: Diagnostic) -> Self {
        Self { exit: Exit::BadInput, rendered: sources.render_in_colour(&error), message: error.message }
    }

    pub fn bad_input(error: Diagnostic) -> Self {
        Self::in_sources(&Sources::default(), error)
    }

    pub fn unusable(message: impl Display) -> Self {
        Self { exit: Exit::Unusable, ..Self::bad_input(Diagnostic::new(message.to_string())) }
    }

    pub fn print(&self) {
        // If standard error is closed, the exit code is all that is left to tell.
        writeln!(anstream::stderr(), "{}", self.rendered).ok();
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        let exit = if error.is_bad_input() { Exit::BadInput } else { Exit::Unusable };
        Self { exit, ..Self::unusable(error) }
    }
}
