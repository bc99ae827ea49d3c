//! Commands to paste into a shell.

use itertools::Itertools;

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
