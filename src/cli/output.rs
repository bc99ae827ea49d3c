//! Where results go: standard output, and files.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::exit::Failure;
use crate::report::{Format, Report};
use crate::scenario::ScenarioFile;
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

/// Refuses a report's file, before the work that fills it, if it is unwritable or an input of the scenario.
pub fn check_report(path: &Path, scenario: &Path) -> Result<(), Failure> {
    // Only regular files are opened here: a pipe can be read just once.
    let is_report =
        |input: &PathBuf| input.is_file() && same_file::is_same_file(input, path).unwrap_or(false);
    let inputs =
        if path.is_file() && scenario.is_file() { ScenarioFile::paths(scenario) } else { Vec::new() };
    let problem = if is_scenario(path) {
        "is a scenario's name, not a report's".to_owned()
    } else if let Some(input) = inputs.into_iter().find(is_report) {
        format!("would replace the input {}", input.display())
    } else {
        let trial = if path.exists() {
            OpenOptions::new().append(true).open(path)
        } else {
            tempfile::tempfile_in(path.with_file_name("."))
        };
        return trial.map(drop).map_err(|error| cannot_write(path, error));
    };
    let error = Diagnostic::new(format!("{} {problem}", path.display()));
    Err(Failure::bad_input(error.help("give the flag a file of its own, such as report.xml")))
}

pub fn write_report(path: &Path, content: &str) -> Result<(), Failure> {
    fs::write(path, content).map_err(|error| cannot_write(path, error))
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
