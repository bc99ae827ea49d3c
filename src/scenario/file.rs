//! A scenario's files: read once, then made into a scenario under any overrides.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::node::{Data, Node};
use super::{Overrides, Scenario, document, read};
use crate::limits;
use crate::source::{Diagnostic, Sources};
use crate::sql::Dialect;

#[derive(Clone, Debug)]
pub struct ScenarioFile {
    name: String,
    text: String,
    sources: Sources,
    /// A syntax error waits here, because only the holder of the sources can show it.
    document: Result<Node, Diagnostic>,
    has_crlf: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is a folder; name a file in it", .0.display())]
    Folder(PathBuf),
    #[error("{} is larger than the limit of {} MiB", .0.display(), limits::FILE_BYTES >> 20)]
    TooLarge(PathBuf),
    #[error("{}:{line} is not UTF-8 text; save the file as UTF-8", .path.display())]
    NotText { path: PathBuf, line: usize },
    #[error("{cause}, for the `setup_file` at {location}")]
    SetupFile { location: String, cause: Box<FileError> },
}

impl FileError {
    /// Whether the user's input is at fault, and not access to it.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Unreadable { .. } | Self::Folder(_) => false,
            Self::TooLarge(_) | Self::NotText { .. } => true,
            Self::SetupFile { cause, .. } => cause.is_bad_input(),
        }
    }
}

impl ScenarioFile {
    /// A file or, if there is none of that name, the built-in scenario.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let built_in = path.to_str().filter(|_| !path.is_file()).and_then(super::built_in::find);
        built_in.map_or_else(|| Self::read(path), Ok)
    }

    /// Reads a scenario file and each `setup_file` that it names.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let mut file = Self::from_text(&path.to_string_lossy(), &read_text(path)?);
        for node in file.document.iter_mut().flat_map(read::setup_files) {
            let (Ok(name), Some(span)) = (node.text(), node.span) else { continue };
            let path = path.with_file_name(name);
            let text = read_text(&path).map_err(|cause| FileError::SetupFile {
                location: file.sources.location(span),
                cause: Box::new(cause),
            })?;
            node.data = Data::File(file.sources.add(&path.to_string_lossy(), &text));
        }
        Ok(file)
    }

    /// The paths that [`ScenarioFile::read`] opens, even if some of them cannot be read.
    pub fn paths(path: &Path) -> Vec<PathBuf> {
        let mut document = read_text(path).ok().and_then(|text| Self::from_text("", &text).document.ok());
        let names = document.iter_mut().flat_map(read::setup_files);
        let setups = names.filter_map(|node| Some(path.with_file_name(node.text().ok()?)));
        setups.chain([path.to_owned()]).collect()
    }

    /// A scenario that is not on disk. Errors call it `name`.
    pub fn from_text(name: &str, text: &str) -> Self {
        let mut sources = Sources::default();
        let whole = sources.add(name, &text.replace("\r\n", "\n"));
        let document = document::parse(&whole.text);
        Self { name: name.to_owned(), text: whole.text, sources, document, has_crlf: text.contains("\r\n") }
    }

    pub fn scenario(&self, overrides: &Overrides) -> Result<Scenario, Diagnostic> {
        let title = Path::new(&self.name).file_stem().unwrap_or_default().to_string_lossy();
        let mut scenario = read::scenario(self.document.clone()?, overrides, &title)?;
        if let Some(app) = &mut scenario.app {
            app.folder = Path::new(&self.name).with_file_name(".");
        }
        Ok(scenario)
    }

    /// The key `db`, which decides the overrides and so is read before the scenario.
    pub fn db(&self) -> Result<Option<&'static str>, Diagnostic> {
        read::database::db(self.document.as_ref().map_err(Diagnostic::clone)?)
    }

    /// The dialect of the server that the file's application needs, if it has one.
    pub fn app_dialect(&self) -> Option<Dialect> {
        let root = self.document.as_ref().ok().filter(|root| read::application::is_in(root))?;
        Some(read::database::dialect(root).unwrap_or_default())
    }

    pub fn is_toml(&self) -> bool {
        self.document.is_ok()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The TOML, as spans count it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The line ending that the file on disk uses.
    pub fn line_end(&self) -> &'static str {
        if self.has_crlf { "\r\n" } else { "\n" }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }
}

fn read_text(path: &Path) -> Result<String, FileError> {
    if path.is_dir() {
        return Err(FileError::Folder(path.into()));
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| FileError::Unreadable { path: path.into(), cause })?;
    if bytes.len() as u64 > limits::FILE_BYTES {
        return Err(FileError::TooLarge(path.into()));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(FileError::NotText { path: path.into(), line });
    }
    Ok(text.into_owned())
}
