//! The scenarios that are built into the binary.

use include_dir::{Dir, include_dir};

use super::ScenarioFile;

static FOLDER: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// The name and text of each built-in scenario.
pub fn all() -> Vec<(&'static str, &'static str)> {
    let folders = std::iter::once(&FOLDER).chain(FOLDER.dirs());
    let files = folders
        .flat_map(Dir::files)
        .filter(|file| file.path().extension().is_some_and(|ending| ending == "toml"));
    files.filter_map(|file| Some((file.path().file_stem()?.to_str()?, file.contents_utf8()?))).collect()
}

pub fn find(name: &str) -> Option<ScenarioFile> {
    let (name, text) = all().into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    Some(ScenarioFile::from_text(name, text))
}
