//! Where results go: standard output, and files.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use super::exit::Failure;
use crate::report::{Format, Report};
use crate::source::Diagnostic;

/// Prints a report, in colour if a terminal wants it. A reader that stops early, as `head` does, is no error.
pub fn print(report: &Report, format: Format) -> Result<(), Failure> {
    write(&report.render(format))
}

pub fn write(text: &str) -> Result<(), Failure> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::unusable(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// A file for a report, known to be writable before the work that fills it starts.
pub struct ReportFile<'a>(&'a Path);

impl<'a> ReportFile<'a> {
    pub fn new(path: &'a Path) -> Result<Self, Failure> {
        if is_scenario(path) {
            let error = Diagnostic::new(format!("{} is a scenario's name, not a report's", path.display()));
            return Err(Failure::bad_input(
                error.help("give the flag a file of its own, such as report.xml"),
            ));
        }
        let trial = if path.exists() {
            OpenOptions::new().append(true).open(path)
        } else {
            tempfile::tempfile_in(path.with_file_name("."))
        };
        trial.map(|_| Self(path)).map_err(|error| cannot_write(path, error))
    }

    pub fn write(&self, content: &str) -> Result<(), Failure> {
        fs::write(self.0, content).map_err(|error| cannot_write(self.0, error))
    }
}

pub fn is_scenario(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// Gives a user's file new content all at once, so that no failure leaves half of it.
pub fn replace(path: &Path, content: &str) -> Result<(), Failure> {
    let attempt = || -> io::Result<()> {
        let target = fs::canonicalize(path)?;
        let permissions = OpenOptions::new().append(true).open(&target)?.metadata()?.permissions();
        let mut draft = tempfile::NamedTempFile::new_in(target.with_file_name("."))?;
        draft.write_all(content.as_bytes())?;
        draft.as_file().set_permissions(permissions)?;
        draft.as_file().sync_all()?;
        draft.persist(target)?;
        Ok(())
    };
    attempt().map_err(|error| cannot_write(path, error))
}

pub fn cannot_write(path: &Path, error: io::Error) -> Failure {
    Failure::unusable(format!("cannot write {}: {error}", path.display()))
}
