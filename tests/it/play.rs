//! `racelab play`, in a real terminal.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::cli::Folder;

/// A tmux server of its own, with one shell in it.
struct Terminal(Folder);

impl Terminal {
    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.current_dir(self.0.0.path()).args(["-u", "-f", "/dev/null", "-S", "socket"]).args(arguments);
        String::from_utf8(tmux.output().unwrap().stdout).unwrap()
    }

    #[track_caller]
    fn press(&self, keys: &str, expected: &str) {
        self.tmux(&["send-keys", "-l", keys]);
        let mut screen = String::new();
        for _ in 0..600 {
            screen = self.tmux(&["capture-pane", "-p", "-J"]);
            if screen.contains(expected) {
                return;
            }
            sleep(Duration::from_millis(50));
        }
        panic!("after `{keys}`, `{expected}` is not on the screen:\n{screen}");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
#[ignore = "needs tmux on the PATH"]
fn the_double_submit_breaks_naively_and_holds_under_locks() {
    let terminal = Terminal(Folder::with(""));
    terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh"]);
    let start = format!("'{}' play double_submit\n", env!("CARGO_BIN_EXE_racelab"));
    terminal.press(&start, "Goal: break paid_once");
    terminal.press("h", "Hint: submit.");
    terminal.press("12121212", "You broke it: lost_update, paid_once");
    terminal.press("uuuuuuu11", "No move can break it any more");
    terminal.tmux(&["resize-window", "-x", "12", "-y", "4"]);
    terminal.press("", "No move can\nbreak it");
    terminal.tmux(&["resize-window", "-x", "80", "-y", "24"]);
    terminal.press("s", "pessimistic");
    terminal.press("1212", "submit.2 waits for");
    terminal.press("2", "submit.2 cannot move");
    terminal.press("11112", "It held");
    terminal.press("q", "racelab replay double_submit -s pessimistic --schedule submit.1,submit.2,submit.1,");
    terminal.press("echo $((6 * 7))\n", "42");
}

#[test]
fn it_needs_a_terminal() {
    let ended = Folder::with("").racelab("play double_submit");
    assert_eq!((ended.code, ended.stderr.contains("needs a terminal")), (2, true));
}
