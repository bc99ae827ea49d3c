//! Commands to paste into a shell.

use itertools::Itertools;

use crate::scenario::{Overrides, Scenario};

/// Another command on the same scenario, with the same settings.
pub struct Rerun {
    pub command: &'static str,
    pub file: String,
    pub overrides: Overrides,
    /// The value of `--db`, which must hold no password.
    pub db: Option<String>,
}

impl Rerun {
    /// Its command line for one strategy, with `more` flags.
    pub fn line(&self, scenario: &Scenario, strategy: &str, more: &[&str]) -> String {
        let Overrides { workers, repeat, model, isolation, .. } = self.overrides;
        let flags = [
            ("--db", self.db.clone()),
            ("-w", workers.map(|workers| workers.to_string())),
            ("--repeat", repeat.map(|repeat| repeat.to_string())),
            ("--model", model.map(|model| model.to_string())),
            ("--isolation", isolation.map(|level| level.to_string().replace(' ', "-"))),
        ];
        let settings = self.overrides.settings_of(scenario, strategy);
        let settings = settings.map(|(name, value)| ("--set", Some(format!("{name}={value}"))));
        let given = flags.into_iter().chain(settings).collect_vec();
        let given = given.iter().filter_map(|(flag, value)| Some([*flag, value.as_ref()?])).flatten();
        let words = ["racelab", self.command, &self.file].into_iter().chain(given);
        command_line(words.chain(["-s", strategy]).chain(more.iter().copied()))
    }
}

/// `!` is special only to an interactive shell, so `shell_words` leaves it bare.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = |word: &str| match shell_words::quote(word) {
        bare if bare == word && word.contains('!') => format!("'{word}'"),
        quoted => quoted.into_owned(),
    };
    words.into_iter().map(|word| quoted(word.as_ref())).join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mark_is_kept_from_the_shells_history() {
        assert_eq!(super::command_line(["a,b", "a!crash", "a(x=1)!part"]), "a,b 'a!crash' 'a(x=1)!part'");
    }
}
